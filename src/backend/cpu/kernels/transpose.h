/* Transposing words. The contract is in backend/cpu/kernels.h. */
#ifndef DF_BACKEND_CPU_KERNELS_TRANSPOSE_H
#define DF_BACKEND_CPU_KERNELS_TRANSPOSE_H

#include "backend/cpu/kernels/simd.h"

/* DF_LANES words of as many rows, from word `first`. The loads move whole quads to their places,
 * which leaves only shuffles within quads. A row is read at one go, since the rows of a matrix may
 * all lie in one set of the cache. */
DF_INLINE void transpose_square(float *out, int64_t stride, const char *const *rows, int64_t first)
{
    enum { L = DF_LANES, QUADS = DF_LANES / 4 };
    df_vf in[4][QUADS];
    EACH_OF (r, 4)
        EACH_OF (q, QUADS)
            in[r][q] = load_quads(rows + r, 4 * (first + 4 * q));
    EACH_OF (q, QUADS) {
        const df_vf a = in[0][q], b = in[1][q], c = in[2][q], d = in[3][q];
        const df_vf ab01 = __builtin_shufflevector(a, b, IN_QUADS(0, L, 1, L + 1));
        const df_vf ab23 = __builtin_shufflevector(a, b, IN_QUADS(2, L + 2, 3, L + 3));
        const df_vf cd01 = __builtin_shufflevector(c, d, IN_QUADS(0, L, 1, L + 1));
        const df_vf cd23 = __builtin_shufflevector(c, d, IN_QUADS(2, L + 2, 3, L + 3));
        float *to = out + (first + 4 * q) * stride;
        store(to, __builtin_shufflevector(ab01, cd01, IN_QUADS(0, 1, L, L + 1)));
        store(to + stride, __builtin_shufflevector(ab01, cd01, IN_QUADS(2, 3, L + 2, L + 3)));
        store(to + 2 * stride, __builtin_shufflevector(ab23, cd23, IN_QUADS(0, 1, L, L + 1)));
        store(to + 3 * stride, __builtin_shufflevector(ab23, cd23, IN_QUADS(2, 3, L + 2, L + 3)));
    }
}

static void transpose(void *out, int64_t stride, const void *const *rows, int64_t count,
                      int64_t depth)
{
    const int64_t square_rows = count - count % DF_LANES, square_words = depth - depth % DF_LANES;
    for (int64_t c = 0; c < square_rows; c += DF_LANES) {
        const char *from[DF_LANES];
        EACH_OF (r, DF_LANES)
            from[r] = rows[c + r];
        for (int64_t k = 0; k < square_words; k += DF_LANES)
            transpose_square((float *)out + c, stride, from, k);
    }
    for (int64_t c = 0; c < count; c++)
        for (int64_t k = c < square_rows ? square_words : 0; k < depth; k++)
            memcpy((float *)out + k * stride + c, (const char *)rows[c] + 4 * k, sizeof(float));
}

#endif
