#include "lab/attention/accuracy.h"

#include <math.h>
#include <string.h>

#include "base/floats.h"

enum { C = DF_HEAD_SIZE, SAMPLES = 64, LANES = 8, KEYS_AHEAD = 4 };

static double value_at(df_array array, int64_t i)
{
    if (array.dtype == DF_F32)
        return ((const float *)array.data)[i];
    if (array.dtype == DF_I8)
        return ((const int8_t *)array.data)[i];
    return array.dtype == DF_E4M3 ? df_e4m3_to_f32(((const uint8_t *)array.data)[i])
                                  : df_array_get(array, i);
}

/* JSON has no NaN. */
static json_t *number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *df_equality_json(df_array a, df_array b)
{
    const bool equal = memcmp(a.data, b.data, (size_t)(a.count * df_dtype_size(a.dtype))) == 0;
    double peak = 0, sum = 0;
    for (int64_t i = 0; !equal && i < a.count; i++) {
        const double difference = fabs(value_at(a, i) - value_at(b, i));
        peak = fmax(peak, difference);
        sum += difference;
    }
    return json_pack("{s:b, s:o, s:o}", "equal", equal, "max_abs", number(isnan(sum) ? sum : peak),
                     "mean_abs", number(sum / (double)a.count));
}

static double dot(const float *a, const float *b)
{
    double sums[LANES] = {0}, sum = 0;
    for (int c = 0; c < C; c += LANES)
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += (double)a[c + lane] * b[c + lane];
    for (int lane = 0; lane < LANES; lane++)
        sum += sums[lane];
    return sum;
}

/* A head's keys lie pages apart, which the processor does not foresee. */
static void prefetch_key(const df_qkv *qkv, int64_t key, int64_t head)
{
    for (int c = 0; key < qkv->keys && c < C; c += DF_CACHE_LINE / 4)
        for (int i = 1; i < 3; i++)
            __builtin_prefetch(qkv->values[i] + (key * qkv->heads + head) * C + c);
}

static void attend(const df_qkv *qkv, int64_t row, int64_t head, double out[C])
{
    const float *q = qkv->values[0] + (row * qkv->heads + head) * C;
    double peak = -INFINITY, total = 0;
    memset(out, 0, C * sizeof *out);
    for (int64_t key = 0; key < qkv->keys; key++) {
        const int64_t at = (key * qkv->heads + head) * C;
        prefetch_key(qkv, key + KEYS_AHEAD, head);
        const double logit = dot(q, qkv->values[1] + at) / sqrt(C);
        const double keep = logit > peak ? exp(peak - logit) : 1;
        peak = fmax(peak, logit);
        const double weight = exp(logit - peak);
        total = total * keep + weight;
        for (int c = 0; c < C; c++)
            out[c] = out[c] * keep + weight * qkv->values[2][at + c];
    }
    for (int c = 0; c < C; c++)
        out[c] /= total;
}

typedef struct sample {
    int64_t row, head;
    double want[C];
} sample;

typedef struct sampling {
    const df_qkv *qkv;
    sample *samples;
} sampling;

static void attend_sample(const void *context, int64_t item, int thread)
{
    (void)thread;
    const sampling *s = context;
    attend(s->qkv, s->samples[item].row, s->samples[item].head, s->samples[item].want);
}

json_t *df_sampled_error_json(const df_qkv *qkv, const float *out, int64_t first, int64_t end)
{
    const int64_t samples = df_min(SAMPLES, end - first);
    sample all[SAMPLES];
    for (int64_t i = 0; i < samples; i++)
        all[i] = (sample){end - 1 - i * (end - first) / samples, i % qkv->heads};
    df_pool_run(qkv->pool, samples, attend_sample, &(sampling){qkv, all});

    double wrong = 0, wanted = 0, found = 0, along = 0, peak = 0;
    for (const sample *s = all; s < all + samples; s++) {
        const float *got = out + (s->row * qkv->heads + s->head) * C;
        const double *want = s->want;
        for (int c = 0; c < C; c++) {
            wrong += (got[c] - want[c]) * (got[c] - want[c]);
            wanted += want[c] * want[c];
            found += (double)got[c] * got[c];
            along += got[c] * want[c];
            peak = fmax(peak, fabs(got[c] - want[c]));
        }
    }
    return json_pack("{s:I, s:o, s:o, s:o}", "samples", (json_int_t)samples, "rel_l2",
                     number(wrong == 0 ? 0 : sqrt(wrong / wanted)), "max_abs", number(peak),
                     "cosine", number(wrong == 0 ? 1 : along / sqrt(wanted * found)));
}
