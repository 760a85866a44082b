/* The blocked, threaded linear and attention of every table, against sums in double. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "support/check.h"
#include "support/evaluate.h"
#include "support/weights.h"

typedef struct layer {
    df_weight weight;
    int64_t rows;
    df_epilogue epilogue;
    float *x, *residual, *gate;
    int32_t *index;
} layer;

static df_weight random_weight(check *c, const df_weight_format *format, int64_t n, int64_t k)
{
    if (format->id > DF_FORMAT_FP8) {
        df_weight packed = synthetic_weight(format, df_round_up(n, 32), k);
        packed.rows = packed.parts[0].rows = n;
        packed.rotation = 0;
        packed.rounding = DF_ROUND_NONE;
        return packed;
    }
    df_weight w = {format, n, k, {{.rows = n, .row_bytes = k * format->code_bits / 8}}, 1};
    df_weight_part *part = &w.parts[0];
    uint8_t *codes = check_bytes(c, n * part->row_bytes);
    /* A float's top byte gets a moderate exponent, and an E4M3 no NaN. */
    const int64_t size = format->code_bits / 8,
                  scale_count = df_round_up(n, 128) * df_round_up(k / 16, 4);
    for (int64_t i = size - 1; size > 1 && i < n * part->row_bytes; i += size)
        codes[i] = (uint8_t)((codes[i] & 0x81) | 0x3c);
    for (int64_t i = 0; format == &df_format_fp8 && i < n * part->row_bytes; i++)
        codes[i] &= 0xbf;
    uint8_t *scales = check_bytes(c, scale_count);
    for (int64_t i = 0; i < scale_count; i++)
        scales[i] = (uint8_t)(0x30 | (scales[i] & 15));
    part->codes = codes;
    part->block_scales = (df_array){scales, DF_E4M3, scale_count};
    part->row_scales = (df_array){check_floats(c, n, 0.02f), DF_F32, n};
    part->bias = (df_array){check_floats(c, n, 0.1f), DF_F32, n};
    w.order = n % 2 ? DF_ROWS_IN_ORDER : DF_ROWS_SWAPPED_HALVES;
    return w;
}

static void run_layer(const layer *l, evaluation how, float *out)
{
    const int64_t n = l->weight.rows;
    df_graph g = df_graph_new(&l->weight, 1);
    g.label.chunk = DF_CHUNK_ROWS;
    const df_value x = df_input(&g, DF_F32, DF_SHAPE(l->rows, l->weight.cols));
    const df_value residual = df_input(&g, DF_F32, DF_SHAPE(l->rows, n));
    const df_value gate = df_input(&g, DF_F32, DF_SHAPE(3, n));
    const df_value index = df_input(&g, DF_I32, DF_SHAPE(l->rows));
    df_value y = df_linear(&g, x, 0);
    if (l->epilogue == DF_EPILOGUE_SWIGLU)
        y = df_unary(&g, DF_OP_SWIGLU, y);
    else if (l->epilogue == DF_EPILOGUE_GATED_RESIDUAL)
        y = df_gated_residual(&g, residual, y, gate, index);
    df_graph_output(&g, y);
    evaluate(how, &g, BUFFERS(l->x, l->residual, l->gate, l->index), BUFFERS(out));
}

static double as_multiplied(float x, bool bf16)
{
    return bf16 ? df_bf16_to_f32(df_f32_to_bf16(x)) : x;
}

static double *plain_layer(check *c, const layer *l, bool bf16)
{
    const int64_t n = l->weight.rows, k = l->weight.cols;
    double *y = check_poisoned(c, l->rows * n, 8);
    float *w = check_poisoned(c, k, 4);
    for (int64_t col = 0; col < n; col++) {
        const df_weight_row source = df_weight_locate(&l->weight, col);
        l->weight.format->decode(source, 0, k, w);
        for (int64_t row = 0; row < l->rows; row++) {
            double sum = 0;
            for (int64_t i = 0; i < k; i++)
                sum += as_multiplied(l->x[row * k + i], bf16) * as_multiplied(w[i], bf16);
            sum = sum * df_weight_row_scale(source) + df_weight_row_bias(source);
            if (l->epilogue == DF_EPILOGUE_GATED_RESIDUAL)
                sum = l->residual[row * n + col] + l->gate[l->index[row] * n + col] * sum;
            y[row * n + col] = sum;
        }
    }
    for (int64_t row = 0; l->epilogue == DF_EPILOGUE_SWIGLU && row < l->rows; row++)
        for (int64_t col = 0; col < n / 2; col++) {
            const double *gate = y + row * n + col;
            y[row * n / 2 + col] = *gate / (1 + exp(-*gate)) * gate[n / 2];
        }
    return y;
}

static void fill_layer(check *c, layer *l, const df_weight_format *format, int64_t n, int64_t k)
{
    l->weight = random_weight(c, format, n, k);
    l->x = check_floats(c, l->rows * k, 1);
    l->residual = check_floats(c, l->rows * n, 1);
    l->gate = check_floats(c, 3 * n, 1);
    l->index = check_poisoned(c, l->rows, 4);
    for (int64_t row = 0; row < l->rows; row++)
        l->index[row] = (int32_t)check_range(c, 0, 2);
}

static int64_t results_of(const layer *l)
{
    return l->rows * l->weight.rows / (l->epilogue == DF_EPILOGUE_SWIGLU ? 2 : 1);
}

/* Neither threads, chunks nor fusions may change a bit. */
static float *check_layer(check *c, const layer *l, df_precision precision, const double *want,
                          double limit)
{
    const int64_t count = results_of(l);
    float *got = check_poisoned(c, count, 4), *again = check_poisoned(c, count, 4);
    run_layer(l, (evaluation){c->kernels, 1, {precision, DF_FUSE_ALL}}, got);
    check_close(c, got, want, count, limit);
    run_layer(l, (evaluation){c->kernels, 3, {precision, 0}, l->rows > 100 ? 700 : l->rows / 2},
              again);
    check_same_floats(c, again, got, count);
    return got;
}

static void check_linear(check *c)
{
    /* Rows, columns and depth: single, ragged, deeper than a slice, wider than a block, tall,
     * and several of AMX's tiles each way. */
    static const int64_t shapes[][3] = {{1, 2, 16},    {13, 50, 48},  {9, 26, 1840},
                                        {5, 1570, 32}, {2200, 6, 16}, {67, 34, 1091}};
    for (size_t i = 0; i < DF_COUNT(shapes) * DF_FORMAT_COUNT; i++) {
        const df_weight_format *format = df_weight_formats[i % DF_FORMAT_COUNT];
        const int64_t *shape = shapes[i / DF_FORMAT_COUNT];
        layer l = {.rows = shape[0],
                   .epilogue = (df_epilogue)((i % DF_FORMAT_COUNT + i / DF_FORMAT_COUNT) % 3)};
        const int64_t n = shape[1] + (l.epilogue != DF_EPILOGUE_SWIGLU);
        const bool packed = format->id > DF_FORMAT_FP8;
        const int64_t k =
            packed ? df_round_up(shape[2], 64) : shape[2] - (format->padding == 1 ? 3 : 0);
        if ((packed && shape != shapes[2]) ||
            (shape == shapes[5] && format != &df_format_bf16 && format != &df_format_int8))
            continue;
        check_case(c, "linear %s %" PRId64 "x%" PRId64 "x%" PRId64 " epilogue %d", format->name,
                   l.rows, n, k, l.epilogue);
        fill_layer(c, &l, format, n, k);

        static const double limits[] = {[DF_OPERAND_FLOAT] = 1e-5,
                                        [DF_OPERAND_INT8] = 0.03,
                                        [DF_OPERAND_NVFP4] = 0.4,
                                        [DF_OPERAND_FP8] = 0.1};
        const double *want = plain_layer(c, &l, false);
        if (c->own_vectors && shape != shapes[5])
            check_layer(c, &l, DF_PRECISION_F32, want, 1e-5);
        if (c->own_vectors || format->operand == DF_OPERAND_INT8)
            check_layer(c, &l, DF_PRECISION_NATIVE, want, limits[format->operand]);
        /* These F32 weights are thin, and so keep their precision. */
        if (check_takes_bf16(c, i))
            check_layer(c, &l, DF_PRECISION_BF16, plain_layer(c, &l, format != &df_format_f32),
                        1e-5);
    }
}

/* The weight as INT8, by the definition of ConvRot and of a scale for each row. */
static df_weight as_int8(check *c, const df_weight *from)
{
    const int64_t n = from->rows, k = from->cols, group = df_rotation_for(k);
    int8_t *codes = check_poisoned(c, n * k, 1);
    float *scales = check_poisoned(c, n, 4), *biases = check_poisoned(c, n, 4);
    float *values = check_poisoned(c, k, 4), *rotated = check_poisoned(c, k, 4);
    for (int64_t row = 0; row < n; row++) {
        const df_weight_row source = df_weight_locate(from, row);
        from->format->decode(source, 0, k, values);
        for (int64_t i = 0; i < k; i++)
            values[i] *= df_weight_row_scale(source);
        df_kernels_portable.rotate(rotated, values, group, k);
        scales[row] = df_kernels_portable.absmax(rotated, k) / 127;
        biases[row] = df_weight_row_bias(source);
        for (int64_t i = 0; i < k; i++)
            codes[row * k + i] = (int8_t)rintf(rotated[i] / scales[row]);
    }
    const df_weight_part part = {n, (const uint8_t *)codes, k, .row_scales = {scales, DF_F32, n},
                                 .bias = {biases, DF_F32, n}};
    return (df_weight){&df_format_int8, n, k, {part}, 1, .rotation = group};
}

static void check_requantised(check *c)
{
    static const df_weight_format *const formats[] = {&df_format_f32, &df_format_nvfp4,
                                                      &df_format_q4_k};
    for (size_t i = 0; i < DF_COUNT(formats); i++) {
        check_case(c, "requantised %s", formats[i]->name);
        layer l = {.rows = i ? 3 : 35, .epilogue = (df_epilogue)i};
        fill_layer(c, &l, formats[i], 130, i ? 2048 : 144);
        const float *got = check_layer(c, &l, DF_PRECISION_INT8, plain_layer(c, &l, false), 0.03);
        /* An F32 weight of this size is not thin. */
        if (i == 0)
            check_layer(c, &l, DF_PRECISION_BF16, plain_layer(c, &l, true), 1e-5);
        float *want = check_poisoned(c, results_of(&l), 4);
        l.weight = as_int8(c, &l.weight);
        run_layer(&l, (evaluation){&df_kernels_portable, 1, {DF_PRECISION_NATIVE}}, want);
        check_same_floats(c, got, want, results_of(&l));
    }
}

static void check_linear_keeps_nan(check *c)
{
    for (df_precision p = DF_PRECISION_BF16; p <= DF_PRECISION_INT8; p++) {
        check_case(c, "a NaN weight in precision %d", p);
        layer l = {.rows = 1};
        fill_layer(c, &l, &df_format_f32, 129, 128);
        memcpy((uint8_t *)l.weight.parts[0].codes + sizeof(float) * (7 * 128 + 5), &(float){NAN},
               4);
        float *got = check_floats(c, 129, 1);
        run_layer(&l, (evaluation){c->kernels, 1, {p}}, got);
        for (int i = 0; i < 129; i++)
            require(isnan(got[i]) == (i == 7), "%s: column %d", c->name.text, i);
    }
}

typedef struct attention {
    int64_t queries, keys, heads, channels, group;
    bool causal;
    float *q, *k, *v;
} attention;

/* Keys and values are the first rows of longer tensors whose other rows are NaN. */
#define PADDING 9

static void run_attention(const attention *a, evaluation how, float *out)
{
    df_graph g = df_graph_new(NULL, 0);
    g.label.chunk = DF_CHUNK_QUERIES;
    const df_shape padded = DF_SHAPE(a->keys + PADDING, a->heads / a->group, a->channels);
    const df_value q = df_input(&g, DF_F32, DF_SHAPE(a->queries, a->heads, a->channels));
    df_value k = df_slice(&g, df_input(&g, DF_F32, padded), 0, 0, a->keys);
    const df_value v = df_slice(&g, df_input(&g, DF_F32, padded), 0, 0, a->keys);
    if (how.chunk_rows)
        k = df_copy(&g, k, true);
    df_graph_output(&g, (a->causal ? df_causal_attention : df_attention)(&g, q, k, v));
    evaluate(how, &g, BUFFERS(a->q, a->k, a->v), BUFFERS(out));
}

static double *plain_attention(check *c, const attention *a, bool bf16)
{
    const int64_t n = a->channels, stride = a->heads * n;
    double *out = check_poisoned(c, a->queries * stride, 8),
           *logits = check_poisoned(c, a->keys, 8);
    for (int64_t at = 0; at < a->queries * stride; at += n) {
        const int64_t head = at % stride / n / a->group, step = stride / a->group;
        const int64_t keys = a->causal ? a->keys - a->queries + at / stride + 1 : a->keys;
        const float *k = a->k + head * n, *v = a->v + head * n;
        double peak = -INFINITY, total = 0;
        for (int64_t key = 0; key < keys; key++) {
            logits[key] = 0;
            for (int64_t i = 0; i < n; i++)
                logits[key] += as_multiplied(a->q[at + i], bf16) *
                               as_multiplied(k[key * step + i], bf16) / sqrt((double)n);
            peak = fmax(peak, logits[key]);
        }
        for (int64_t key = 0; key < keys; key++)
            total += logits[key] = exp(logits[key] - peak);
        for (int64_t i = 0; i < n; i++) {
            out[at + i] = 0;
            for (int64_t key = 0; key < keys; key++)
                out[at + i] += logits[key] / total * as_multiplied(v[key * step + i], bf16);
        }
    }
    return out;
}

static void check_attention(check *c, df_precision precision)
{
    /* Queries, keys, heads and channels; then heads in a group, and whether it is causal. */
    static const int64_t sizes[][6] = {
        {1, 1, 3, 128},          {9, 9, 2, 128},         {63, 63, 1, 128},
        {64, 64, 1, 128},        {65, 65, 2, 64},        {127, 127, 1, 128},
        {129, 129, 1, 128},      {17, 1001, 1, 128},     {1001, 9, 1, 72},
        {33, 256, 1, 256},       {1, 1, 2, 128, 2, 1},   {131, 131, 6, 16, 3, 1},
        {50, 300, 1, 256, 1, 1}, {300, 300, 1, 8, 1, 1}, {9, 70, 4, 72, 2},
    };
    for (size_t i = 0; i < DF_COUNT(sizes); i++) {
        if (precision == DF_PRECISION_BF16 && !check_takes_bf16(c, i + 3))
            continue;
        attention a = {sizes[i][0], sizes[i][1], sizes[i][2], sizes[i][3], df_max(sizes[i][4], 1),
                       sizes[i][5]};
        const int64_t row = a.heads / a.group * a.channels, count = a.queries * row * a.group;
        check_case(c, "attention %" PRId64 " by %" PRId64, a.queries, a.keys);
        a.q = check_floats(c, count, 1);
        a.k = check_floats(c, (a.keys + PADDING) * row, 1);
        a.v = check_floats(c, (a.keys + PADDING) * row, i % 2 ? 1e5f : 1);
        memset(a.k + a.keys * row, 0xff, (size_t)(PADDING * row) * sizeof(float));
        memset(a.v + a.keys * row, 0xff, (size_t)(PADDING * row) * sizeof(float));
        /* An all-zero query, and keys in which a few channels are very large. */
        memset(a.q, 0, (size_t)row * sizeof(float));
        for (int64_t at = 3; i % 3 == 1 && at < a.keys * row; at += 32)
            a.k[at] *= 60;

        float *got = check_poisoned(c, count, 4), *again = check_poisoned(c, count, 4);
        /* In BF16 each weight of the softmax is rounded as well, by up to 2^-8 of itself. */
        const bool bf16 = precision == DF_PRECISION_BF16;
        run_attention(&a, (evaluation){c->kernels, 1, {precision}}, got);
        check_close(c, got, plain_attention(c, &a, bf16), count, bf16 ? 0x1p-8 : 2e-5);
        run_attention(&a, (evaluation){c->kernels, 3, {precision}, 25}, again);
        check_same_floats(c, again, got, count);
    }
}

static attention small_attention(check *c, int64_t queries, int64_t keys, bool causal)
{
    return (attention){queries,
                       keys,
                       1,
                       8,
                       1,
                       causal,
                       check_floats(c, queries * 8, 1),
                       check_floats(c, (keys + PADDING) * 8, 1),
                       check_floats(c, (keys + PADDING) * 8, 1)};
}

static void check_attention_keeps_nan(check *c, df_precision precision)
{
    for (int i = 0; i < 2; i++) {
        check_case(c, "attention with a NaN %s", i ? "value" : "key");
        const attention a = small_attention(c, 5, 200, false);
        (i ? a.v : a.k)[77] = df_f32_from_bits(0x7fffffff);
        float *got = check_floats(c, a.queries * 8, 1);
        run_attention(&a, (evaluation){c->kernels, 2, {precision}}, got);
        for (int64_t at = 0; at < a.queries * 8; at++)
            require(isnan(got[at]) == (!i || at % 8 == 77 % 8), "%s", c->name.text);
    }
}

static void check_later_values_have_no_weight(check *c, df_precision precision)
{
    check_case(c, "causal attention before a huge value");
    const attention a = small_attention(c, 20, 20, true);
    float *before = check_poisoned(c, a.queries * 8, 4),
          *after = check_poisoned(c, a.queries * 8, 4);
    run_attention(&a, (evaluation){c->kernels, 2, {precision}}, before);
    const int64_t last = (a.keys - 1) * 8;
    a.k[last] = a.v[last] = 1e38f;
    run_attention(&a, (evaluation){c->kernels, 2, {precision}}, after);
    check_same_floats(c, after, before, last);
}

/* From tile to tile the logits fall or rise, for some queries by a little and for some by hundreds.
 */
static void check_drifting_logits(check *c, df_precision precision)
{
    check_case(c, "attention on drifting logits");
    const attention a = small_attention(c, 70, 700, false);
    for (int64_t key = 0; key < a.keys; key++)
        a.k[8 * key] = (float)(int)(key / DF_ATTENTION_KEYS);
    for (int64_t query = 0; query < a.queries; query++)
        a.q[8 * query] = ldexpf(query % 3 ? 1 : -1, (int)(query % 11));
    float *got = check_poisoned(c, a.queries * 8, 4);
    const bool bf16 = precision == DF_PRECISION_BF16;
    run_attention(&a, (evaluation){c->kernels, 2, {precision}}, got);
    /* A logit of 1,800 has lost 1e-4 in its float. */
    check_close(c, got, plain_attention(c, &a, bf16), a.queries * 8, bf16 ? 0x1p-8 : 5e-4);

    /* However the weights are rounded, they add up to 1. */
    double *ones = check_poisoned(c, a.keys * 8, 8);
    for (int64_t i = 0; i < a.keys * 8; i++)
        ones[i] = a.v[i] = 1;
    run_attention(&a, (evaluation){c->kernels, 2, {precision}}, got);
    check_close(c, got, ones, a.queries * 8, 1e-5);
}

static void check_attention_in(check *c, df_precision precision)
{
    check_attention(c, precision);
    check_attention_keeps_nan(c, precision);
    check_later_values_have_no_weight(c, precision);
    check_drifting_logits(c, precision);
}

static void check_f32_attention(check *c)
{
    check_attention_in(c, DF_PRECISION_F32);
}

static void check_bf16_attention(check *c)
{
    check_attention_in(c, DF_PRECISION_BF16);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PRODUCTS_TEST(check_linear), PRODUCTS_TEST(check_requantised),
        PRODUCTS_TEST(check_linear_keeps_nan), KERNEL_TEST(check_f32_attention),
        PRODUCTS_TEST(check_bf16_attention)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
