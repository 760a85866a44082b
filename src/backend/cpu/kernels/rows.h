/* Norms and gates on one row, and their backward passes. Contracts are in backend/cpu/kernels.h. */
#ifndef DF_BACKEND_CPU_KERNELS_ROWS_H
#define DF_BACKEND_CPU_KERNELS_ROWS_H

#include <math.h>

#include "backend/cpu/kernels/simd.h"
#include "backend/cpu/loops.h"

/* The sum of (x - centre), or of its squares, in the order that every reduction uses. */
DF_INLINE float sum_of(const float *x, float centre, bool squares, int64_t n)
{
    enum { VECTORS = DF_PARTIALS / DF_LANES };
    df_vf sums[VECTORS] = {{0}};
    int64_t i = 0;
    for (; i + DF_PARTIALS <= n; i += DF_PARTIALS) {
        UNROLL
        for (int64_t v = 0; v < VECTORS; v++) {
            const df_vf value = load(x + i + v * DF_LANES) - centre;
            sums[v] += squares ? value * value : value;
        }
    }
    float partial[DF_PARTIALS];
    UNROLL
    for (int64_t v = 0; v < VECTORS; v++)
        store(partial + v * DF_LANES, sums[v]);
    for (; i < n; i++)
        partial[i % DF_PARTIALS] += squares ? (x[i] - centre) * (x[i] - centre) : x[i] - centre;
    UNROLL
    for (int half = DF_PARTIALS / 2; half > 0; half /= 2)
        for (int j = 0; j < half; j++)
            partial[j] += partial[j + half];
    return partial[0];
}

DF_INLINE float row_centre(const df_row *row)
{
    return row->centre ? sum_of(row->x, 0, false, row->n) / (float)row->n : 0;
}

DF_INLINE float inverse_rms(const float *x, float centre, float epsilon, int64_t n)
{
    return 1.0f / sqrtf(sum_of(x, centre, true, n) / (float)n + epsilon);
}

DF_INLINE void put_result(float *p, df_vf v, int64_t len, bool streams)
{
    if (streams && len == DF_LANES)
        store_past_caches(p, v);
    else
        put(p, v, len);
}

/* Kernels copy the description, so that their stores cannot alias it. While they work on a row in
 * the cache they fetch what follows it, which is usually the next row. */
static void ada_norm(const df_row *row)
{
    const df_row r = *row;
    const float centre = row_centre(&r), factor = inverse_rms(r.x, centre, r.epsilon, r.n);
    EACH_VECTOR(r.n, {
        fetch(r.x + r.n + i);
        df_vf y = (get(r.x + i, len) - centre) * factor;
        if (r.weight)
            y *= get(r.weight + i, len);
        if (r.scale)
            y = y * (get(r.scale + i, len) + 1.0f) + get(r.shift + i, len);
        put_result(r.out + i, y, len, r.streams);
    });
}

static void gated_residual(const df_row *row)
{
    const df_row r = *row;
    EACH_VECTOR(r.n,
                put_result(r.out + i, get(r.x + i, len) + get(r.scale + i, len) * get(r.y + i, len),
                           len, r.streams));
}

DF_INLINE float lane_sum(df_vf v)
{
    float lanes[DF_LANES];
    store(lanes, v);
    UNROLL
    for (int half = DF_LANES / 2; half > 0; half /= 2)
        for (int j = 0; j < half; j++)
            lanes[j] += lanes[j + half];
    return lanes[0];
}

DF_INLINE void add_to(float *p, df_vf v, int64_t len)
{
    put(p, get(p, len) + v, len);
}

DF_INLINE void norm_backward(const df_row r, const df_row_sums sums, bool weighted)
{
    const float centre = row_centre(&r);
    df_vf squares = {0}, h_sum = {0}, along = {0};
    EACH_VECTOR(r.n, {
        fetch(r.x + r.n + i);
        /* Lanes beyond the row must add nothing. */
        df_vf c = get(r.x + i, len) - centre;
        c = len == DF_LANES ? c : load_some(&c, len);
        df_vf h = get(r.y + i, len) * (get(r.scale + i, len) + 1.0f);
        if (weighted)
            h *= get(r.weight + i, len);
        squares = multiply_add(c, c, squares);
        along = multiply_add(h, c, along);
        h_sum += h;
    });
    const float factor = 1.0f / sqrtf(lane_sum(squares) / (float)r.n + r.epsilon);
    const float h_mean = r.centre ? lane_sum(h_sum) / (float)r.n : 0;
    const float hn_mean = factor * lane_sum(along) / (float)r.n;
    EACH_VECTOR(r.n, {
        fetch(r.y + r.n + i);
        const df_vf dout = get(r.y + i, len), n = (get(r.x + i, len) - centre) * factor;
        const df_vf scaled = dout * (get(r.scale + i, len) + 1.0f);
        const df_vf w = weighted ? get(r.weight + i, len) : df_vsplat(1);
        put_result(r.out + i, (scaled * w - h_mean - n * hn_mean) * factor, len, r.streams);
        add_to(sums.scale + i, dout * n * w, len);
        add_to(sums.shift + i, dout, len);
        if (weighted)
            add_to(sums.weight + i, scaled * n, len);
    });
}

static void ada_norm_backward(const df_row *row, const df_row_sums *sums)
{
    if (row->weight)
        norm_backward(*row, *sums, true);
    else
        norm_backward(*row, *sums, false);
}

static void gated_residual_backward(const df_row *row, const df_row_sums *sums)
{
    const df_row r = *row;
    float *const gate_sum = sums->scale;
    EACH_VECTOR(r.n, {
        const df_vf dout = get(r.x + i, len);
        put_result(r.out + i, dout * get(r.scale + i, len), len, r.streams);
        add_to(gate_sum + i, dout * get(r.y + i, len), len);
    });
}

static void qk_norm_rope(float *out, const float *x, const float *weight, const float *cosines,
                         const float *sines, int64_t pairs, float epsilon, int64_t n)
{
    const float factor = inverse_rms(x, 0, epsilon, n);
    EACH_VECTOR(pairs, {
        const df_vf low = get(x + i, len) * factor * get(weight + i, len);
        const df_vf high = get(x + pairs + i, len) * factor * get(weight + pairs + i, len);
        const df_vf cos = get(cosines + i, len), sin = get(sines + i, len);
        put(out + i, low * cos - high * sin, len);
        put(out + pairs + i, high * cos + low * sin, len);
    });
    const int64_t rest = 2 * pairs;
    EACH_VECTOR(n - rest, put(out + rest + i,
                              get(x + rest + i, len) * factor * get(weight + rest + i, len), len));
}

static void scale_sums(float *out, const void *sums, const int32_t *offsets, float row_scale,
                       const float *scales, const float *biases, int64_t n)
{
    EACH_VECTOR(n, {
        df_vf sum = get((const float *)sums + i, len);
        if (offsets)
            sum =
                __builtin_convertvector((df_vi)((df_vu)sum + (df_vu)get(offsets + i, len)), df_vf);
        put(out + i, sum * (row_scale * get(scales + i, len)) + get(biases + i, len), len);
    });
}

static void swiglu(float *restrict out, const float *gate, const float *up, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        out[i] = gate[i] * df_sigmoid_f32(gate[i]) * up[i];
}

#endif
