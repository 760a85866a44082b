/* Exact attention for a few queries, as the measure of a fast mode. It is plain code: a handful of
 * rows costs little beside the attention that it measures. */
#include <math.h>

#include "backend/cpu/drivers.h"

enum { C = DF_FAST_HEAD };

typedef struct softmax {
    double peak, total, sums[C];
} softmax;

static const float *row_of(const df_tensor *tensor, int64_t row, int64_t head)
{
    return df_tensor_at(tensor, row * tensor->layout.strides[0] + head * tensor->layout.strides[1]);
}

static void read_row(const df_attention_operand *x, int64_t row, int64_t head, float out[C])
{
    const float *from = row_of(&x->rows, row, head), *weight = x->weight.data;
    float squares = 0;
    for (int c = 0; c < C; c++)
        squares += from[c] * from[c];
    const float factor = 1 / sqrtf(squares / C + x->epsilon);
    for (int c = 0; c < C; c++)
        out[c] = x->normed ? from[c] * factor * weight[c] : from[c];
    if (!x->normed)
        return;
    const int64_t pairs = x->cosines.layout.shape.dims[1];
    const float *cosines = row_of(&x->cosines, row, 0), *sines = row_of(&x->sines, row, 0);
    for (int64_t c = 0; c < pairs; c++) {
        const float low = out[c], high = out[c + pairs];
        out[c] = low * cosines[c] - high * sines[c];
        out[c + pairs] = high * cosines[c] + low * sines[c];
    }
}

static void add_key(softmax *s, const float *q, const float *k, const float *v)
{
    enum { LANES = 16 }; /* of separate sums, which the compiler vectorises */
    float parts[LANES] = {0};
    double score = 0;
    for (int first = 0; first < C; first += LANES)
        for (int i = 0; i < LANES; i++)
            parts[i] += q[first + i] * k[first + i];
    for (int i = 0; i < LANES; i++)
        score += parts[i];
    score /= sqrt(C);
    const double peak = fmax(s->peak, score);
    const double shrink = exp(s->peak - peak), weight = exp(score - peak);
    s->peak = peak;
    s->total = s->total * shrink + weight;
    for (int c = 0; c < C; c++)
        s->sums[c] = s->sums[c] * shrink + weight * v[c];
}

typedef struct job {
    const df_exact_rows *exact;
    int groups; /* of each head's queries */
} job;

static void attend_group(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const df_exact_rows *e = j->exact;
    const int64_t *dims = e->k.rows.layout.shape.dims, head = item / j->groups;
    const int first = (int)(item % j->groups);
    float q[DF_SAMPLE_ROWS][C], k[C];
    softmax states[DF_SAMPLE_ROWS];
    for (int i = first; i < e->sample->count; i += j->groups) {
        read_row(&e->q, e->sample->rows[i], head, q[i]);
        states[i] = (softmax){-INFINITY};
    }
    for (int64_t key = 0; key < dims[0]; key++) {
        read_row(&e->k, key, head, k);
        for (int i = first; i < e->sample->count; i += j->groups)
            add_key(&states[i], q[i], k, row_of(&e->v.rows, key, head));
    }
    for (int i = first; i < e->sample->count; i += j->groups)
        for (int c = 0; c < C; c++)
            e->out[(i * dims[1] + head) * C + c] = (float)(states[i].sums[c] / states[i].total);
}

void df_cpu_exact_rows(const df_cpu *cpu, const df_exact_rows *exact)
{
    /* Each group reads all the keys again, so there are more only for threads that would be idle.
     */
    const int64_t heads = exact->k.rows.layout.shape.dims[1];
    const job j = {exact,
                   (int)df_max(df_min(cpu->device.threads / heads, exact->sample->count), 1)};
    df_pool_run(cpu->pool, heads * j.groups, attend_group, &j);
}
