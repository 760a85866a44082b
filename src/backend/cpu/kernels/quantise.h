/* The quantisers of linears and of attention, on one row. Contracts are in backend/cpu/kernels.h.
 */
#ifndef DF_BACKEND_CPU_KERNELS_QUANTISE_H
#define DF_BACKEND_CPU_KERNELS_QUANTISE_H

#include "backend/cpu/kernels/simd.h"
#include "base/floats.h"
#include "codegen/maths/functions.h"
#include "formats/nvfp4.h"

/* The ConvRot butterfly on four values of `type` that lie `stride` floats apart. */
#define BUTTERFLY(type, read, write, p, stride, factor)                                            \
    do {                                                                                           \
        const type a = read(p), b = read((p) + (stride));                                          \
        const type c = read((p) + 2 * (stride)), d = read((p) + 3 * (stride));                     \
        write(p, ((a + b) + (c - d)) * (factor));                                                  \
        write((p) + (stride), ((a + b) - (c - d)) * (factor));                                     \
        write((p) + 2 * (stride), ((c + d) + (a - b)) * (factor));                                 \
        write((p) + 3 * (stride), ((c + d) - (a - b)) * (factor));                                 \
    } while (0)

/* The same within each quad. */
DF_INLINE df_vf butterfly_in_quads(df_vf x)
{
    df_vf signs;
    EACH_OF (i, DF_LANES)
        signs[i] = i % 2 ? -1 : 1;
    const df_vf p = __builtin_shufflevector(x, x, IN_QUADS(1, 0, 3, 2)) + x * signs;
    return __builtin_shufflevector(p, p, IN_QUADS(0, 0, 2, 2)) +
           __builtin_shufflevector(p, p, IN_QUADS(3, 3, 1, 1)) * signs;
}

/* The same on the four quads at `p`. */
DF_INLINE void butterfly_of_quads(float *p, float factor)
{
#if DF_LANES == 16
#define QUAD(i) IN_QUAD(4 * (i), 0, 1, 2, 3)
    const df_vf x = load(p), signs = {1, 1, 1, 1, -1, -1, -1, -1, 1, 1, 1, 1, -1, -1, -1, -1};
    const df_vf q = __builtin_shufflevector(x, x, QUAD(1), QUAD(0), QUAD(3), QUAD(2)) + x * signs;
    const df_vf sums = __builtin_shufflevector(q, q, QUAD(0), QUAD(0), QUAD(2), QUAD(2));
    const df_vf differences = __builtin_shufflevector(q, q, QUAD(3), QUAD(3), QUAD(1), QUAD(1));
    store(p, (sums + differences * signs) * factor);
#else
    BUTTERFLY(df_quad, load_quad, store_quad, p, INT64_C(4), factor);
#endif
}

static void rotate(float *out, const float *x, int64_t group, int64_t n)
{
    const float last_factor = 1.0f / __builtin_sqrtf((float)group);
    for (float *y = out; y < out + n; y += group, x += group) {
        EACH_VECTOR(
            group,
            put(y + i, butterfly_in_quads(get(x + i, len)) * (group == 4 ? last_factor : 1), len));
        for (int64_t stride = 4; stride < group; stride *= 4) {
            const float factor = 4 * stride == group ? last_factor : 1;
            for (float *p = y; p < y + group; p += 4 * stride) {
                if (stride == 4)
                    butterfly_of_quads(p, factor);
                else
                    for (int64_t i = 0; i < stride; i += DF_LANES)
                        BUTTERFLY(df_vf, load, store, p + i, stride, factor);
            }
        }
    }
}

/* Without their signs, floats are ordered as integers are, with NaN above infinity. */
DF_INLINE float absmax(const float *x, int64_t n)
{
    int32_t peak = 0;
    for (int64_t i = 0; i < n; i++) {
        const int32_t size = (int32_t)(df_f32_bits(x[i]) & 0x7fffffff);
        peak = size > peak ? size : peak;
    }
    return df_f32_from_bits((uint32_t)peak);
}

static float row_absmax(const float *x, int64_t n)
{
    return absmax(x, n);
}

static void quantise_int8(int8_t *restrict out, const float *x, float scale, int64_t n)
{
    for (int64_t i = 0; i < n; i++)
        out[i] = df_cast_f32_i8(df_round_f32(x[i] / scale));
}

static void nvfp4_scales(uint8_t *restrict out, const float *x, float scale, int64_t n)
{
    for (int64_t block = 0; block < n / DF_NVFP4_BLOCK; block++)
        out[block] = (uint8_t)df_pack_e4m3(absmax(x + block * DF_NVFP4_BLOCK, DF_NVFP4_BLOCK) /
                                           DF_E2M1_MAX / scale);
}

static void quantise_nvfp4(uint8_t *restrict out, const float *x, const uint8_t *scales,
                           float scale, int64_t n)
{
    for (int64_t first = 0; first < n; first += DF_NVFP4_BLOCK) {
        const float step = df_e4m3_to_f32(scales[first / DF_NVFP4_BLOCK]) * scale;
        for (int i = 0; i < DF_NVFP4_BLOCK; i++)
            out[first + i] = (uint8_t)(df_pack_e2m1(x[first + i] / step) & (step == 0 ? 0u : 15u));
    }
}

static void hadamard(float *row)
{
    static const uint32_t signs[] = {DF_ROTATION_SIGNS};
    EACH_OF (word, DF_FAST_HEAD / 32)
        EACH_OF (quad, 8) {
            df_quad x = load_quad(row + 32 * word + 4 * quad), factor;
            EACH_OF (i, 4)
                factor[i] = signs[word] >> (4 * quad + i) & 1 ? 0.088388348f : -0.088388348f;
            x *= factor;
            x = __builtin_shufflevector(x, x, 1, 0, 3, 2) + x * (df_quad){1, -1, 1, -1};
            x = __builtin_shufflevector(x, x, 2, 3, 0, 1) + x * (df_quad){1, 1, -1, -1};
            store_quad(row + 32 * word + 4 * quad, x);
        }
    EACH_OF (level, 5) {
        const int64_t stride = INT64_C(4) << level;
        for (float *p = row; p < row + DF_FAST_HEAD; p += 2 * stride)
            for (int64_t i = 0; i < stride; i++) {
                const float a = p[i], b = p[stride + i];
                p[i] = a + b;
                p[stride + i] = a - b;
            }
    }
}

static void encode_row(uint8_t *restrict out, const float *x, const float *factors, df_dtype codes)
{
    if (codes == DF_E4M3)
        for (int64_t i = 0; i < DF_FAST_HEAD; i++)
            out[i] = (uint8_t)df_pack_e4m3(x[i] * factors[i]);
    else
        for (int64_t i = 0; i < DF_FAST_HEAD; i++)
            out[i] = (uint8_t)df_cast_f32_i8(df_round_f32(x[i] * factors[i]));
}

#endif
