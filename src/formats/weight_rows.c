#include "formats/weight_rows.h"

#define LANES 16

df_weight df_weight_of_floats(const float *values, int64_t rows, int64_t cols)
{
    const df_weight_part part = {rows, (const uint8_t *)values, 4 * cols, .width = cols};
    return (df_weight){&df_format_f32, rows, cols, {part}, 1};
}

/* ConvRot's matrix is a Kronecker power of one of 4 x 4, and is its own inverse. */
static void rotate(float *x, int64_t count, int64_t group)
{
    for (int64_t step = 1; step < group; step *= 4)
        for (float *run = x; run < x + count; run += 4 * step)
            for (float *v = run; v < run + step; v++) {
                const float a = v[0], b = v[step], c = v[2 * step], d = v[3 * step];
                const float half = (a + b + c + d) / 2;
                v[0] = half - d;
                v[step] = half - c;
                v[2 * step] = half - b;
                v[3 * step] = half - a;
            }
}

void df_weight_read_row(const df_weight *weight, int64_t row, float *out)
{
    const df_weight_row stored = df_weight_locate(weight, row);
    const float scale = df_weight_row_scale(stored);
    weight->format->decode(stored, 0, weight->cols, out);
    for (int64_t k = 0; scale != 1 && k < weight->cols; k++)
        out[k] *= scale;
    rotate(out, weight->cols, weight->rotation);
    for (int64_t k = 0; weight->pre_quant_scale.data && k < weight->cols; k++)
        out[k] *= df_array_get(weight->pre_quant_scale, k);
}

double df_dot(const float *a, const float *b, int64_t count)
{
    float lanes[LANES] = {0};
    double sum = 0;
    int64_t k = 0;
    for (; k + LANES <= count; k += LANES)
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++)
            lanes[i] += a[k + i] * b[k + i];
    for (; k < count; k++)
        sum += (double)a[k] * b[k];
    for (int i = 0; i < LANES; i++)
        sum += lanes[i];
    return sum;
}
