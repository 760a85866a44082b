#include "models/audio/weights.h"

#include <math.h>
#include <string.h>

#include "graph/graph.h"

#define SNAKE_EPSILON 1e-9f
enum { PIECE = 1024, LANES = 8 };

/* From a NULL `base` it only measures. */
typedef struct supply {
    float *base;
    int64_t used;
} supply;

static float *take(supply *s, int64_t count)
{
    float *values = s->base ? s->base + s->used : NULL;
    s->used += df_round_up(count, DF_CACHE_LINE / 4);
    return values;
}

static df_array floats(const float *values, int64_t count)
{
    return (df_array){values, DF_F32, count};
}

/* The shapes and types were checked when the model was opened. */
static df_weight matrix(df_array values, int64_t rows)
{
    const df_stored tensor = {"", DF_SHAPE(rows, values.count / rows), values};
    df_weight weight = {0};
    df_error unused;
    (void)df_weight_bind_plain(&tensor, &weight, &unused);
    return weight;
}

/* What turns index `i` of the first stored axis into its weights. */
static float norm_scale(const df_audio_bound *b, int64_t i)
{
    if (!b->lengths)
        return 1;
    const int64_t count = b->values->array.count / b->values->shape.dims[0];
    double sums[LANES] = {0}, sum = 0;
    for (int64_t first = 0; first < count; first += PIECE) {
        float piece[PIECE + LANES];
        const int64_t n = df_min(PIECE, count - first);
        df_array_read(b->values->array, i * count + first, n, piece);
        memset(piece + n, 0, LANES * sizeof *piece);
        for (const float *p = piece; p < piece + n; p += LANES)
            for (int lane = 0; lane < LANES; lane++)
                sums[lane] += (double)p[lane] * p[lane];
    }
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return (float)(df_array_get(b->lengths->array, i) / sqrt(sum));
}

static df_weight stored(const df_audio_bound *b, supply *s)
{
    const int64_t rows = b->layer.out;
    df_weight w = matrix(b->values->array, rows);
    w.parts[0].bias = b->bias ? b->bias->array : (df_array){0};
    if (!b->lengths)
        return w;
    float *scales = take(s, rows);
    for (int64_t row = 0; scales && row < rows; row++)
        scales[row] = norm_scale(b, row);
    w.parts[0].row_scales = floats(scales, rows);
    return w;
}

/* Tap j of input t lands on result t * rate + j: that is phase j % rate of row t + j / rate. A few
 * inputs go together, so that whole cache lines are written. */
static void spread_phases(const df_audio_bound *b, float *values)
{
    enum { GROUP = 16 };
    const df_audio_layer *l = &b->layer;
    const int64_t taps = df_audio_phase_taps(l), cols = l->in * taps;
    for (int64_t first = 0; first < l->in; first += GROUP) {
        const int64_t count = df_min(GROUP, l->in - first);
        float scales[GROUP], kernels[GROUP][2 * DF_MAX_TAPS] = {0};
        for (int64_t i = 0; i < count; i++)
            scales[i] = norm_scale(b, first + i);
        for (int64_t o = 0; o < l->out; o++) {
            for (int64_t i = 0; i < count; i++)
                df_array_read(b->values->array, ((first + i) * l->out + o) * l->taps, l->taps,
                              kernels[i]);
            for (int64_t phase = 0; phase < l->rate; phase++) {
                float *to = values + (phase * l->out + o) * cols + first * taps;
                for (int64_t i = 0; i < count; i++)
                    for (int64_t tap = taps - 1; tap >= 0; tap--)
                        *to++ = scales[i] * kernels[i][tap * l->rate + phase];
            }
        }
    }
}

static df_weight upsampler(const df_audio_bound *b, supply *s)
{
    const df_audio_layer *l = &b->layer;
    const int64_t rows = l->rate * l->out, count = rows * l->in * df_audio_phase_taps(l);
    float *values = take(s, count), *bias = take(s, rows);
    if (values)
        spread_phases(b, values);
    for (int phase = 0; bias && phase < l->rate; phase++)
        df_array_read(b->bias->array, 0, l->out, bias + phase * l->out);
    df_weight w = matrix(floats(values, count), rows);
    w.parts[0].bias = floats(bias, rows);
    return w;
}

/* Keys have no bias. */
static df_weight qkv(const df_audio_bound *b, supply *s)
{
    const int64_t width = b->layer.in;
    df_weight w = matrix(b->values->array, 3 * width);
    float *bias = take(s, 3 * width);
    if (bias) {
        df_array_read(b->bias->array, 0, width, bias);
        memset(bias + width, 0, (size_t)width * sizeof *bias);
        df_array_read(b->second->array, 0, width, bias + 2 * width);
    }
    w.parts[0].bias = floats(bias, 3 * width);
    return w;
}

/* The mean over the heads, and then PyTorch's adaptive average over a head's channels. */
static df_weight pool(const df_audio_layer *l, supply *s)
{
    const int64_t head = l->in / DF_AUDIO_HEADS;
    float *values = take(s, l->out * l->in);
    for (int64_t o = 0; values && o < l->out; o++) {
        const int64_t first = o * head / l->out, end = df_div_up((o + 1) * head, l->out);
        const float share = 1 / (float)(DF_AUDIO_HEADS * (end - first));
        for (int64_t i = 0; i < l->in; i++)
            values[o * l->in + i] = i % head >= first && i % head < end ? share : 0;
    }
    return matrix(floats(values, l->out * l->in), l->out);
}

/* The table of DF_OP_SNAKE, without the filters for a plain snake. A smoothed one is stored as
 * logarithms. */
static df_weight snake(const df_audio_bound *b, supply *s)
{
    const int64_t width = b->layer.out, count = 2 * (width + (b->second ? DF_SNAKE_TAPS : 0));
    float *table = take(s, count);
    for (int64_t c = 0; table && c < width; c++) {
        const float alpha = df_array_get(b->values->array, c);
        const float beta =
            b->second ? (float)exp((double)df_array_get(b->second->array, c)) : alpha;
        table[c] = b->second ? (float)exp((double)alpha) : alpha;
        table[width + c] = 1 / (beta + SNAKE_EPSILON);
    }
    for (int64_t i = 0; table && b->second && i < 2; i++)
        df_array_read(b->filters[i]->array, 0, DF_SNAKE_TAPS,
                      table + 2 * width + i * DF_SNAKE_TAPS);
    return matrix(floats(table, count), 1);
}

static df_weight derive(const df_audio_bound *b, supply *s)
{
    switch (b->layer.kind) {
    case DF_AUDIO_UPSAMPLER:
        return upsampler(b, s);
    case DF_AUDIO_QKV:
        return qkv(b, s);
    case DF_AUDIO_POOL:
        return pool(&b->layer, s);
    case DF_AUDIO_SNAKE:
    case DF_AUDIO_SMOOTHED_SNAKE:
        return snake(b, s);
    case DF_AUDIO_VECTOR:
        return matrix(b->values->array, 1);
    default:
        return stored(b, s);
    }
}

int64_t df_audio_weights(const df_audio_layers *layers, float *memory, df_weight *weights)
{
    supply s = {memory, 0};
    for (int i = 0; i < layers->count; i++)
        weights[i] = derive(&layers->bound[i], &s);
    return s.used;
}
