/* 8-bit codes as the words that dot_add takes. Contracts are in backend/cpu/gemm_kernels.h. */
#ifndef DF_BACKEND_CPU_KERNELS_INT8_H
#define DF_BACKEND_CPU_KERNELS_INT8_H

#include "backend/cpu/kernels/simd.h"

#if INT8_PER_WORD == 4
/* The instruction wants one side unsigned, so 128 is added to each activation, and 128 times the
 * sum of the weights is taken back afterwards. */
typedef int8_t packed_code;
#define ACTIVATION_OFFSET 128
#else
typedef int16_t packed_code;
#define ACTIVATION_OFFSET 0
#endif

static inline void pack_int8_row(void *words, const int8_t *restrict codes, int64_t n)
{
    packed_code *restrict packed = words;
    for (int64_t i = 0; i < n; i++)
        packed[i] = (packed_code)(codes[i] + ACTIVATION_OFFSET);
    for (int64_t i = n; i % INT8_PER_WORD; i++)
        packed[i] = 0;
}

static inline int32_t pack_int8_weights(void *words, const int8_t *restrict codes, int64_t n)
{
    packed_code *restrict packed = words;
    df_vi sums = {0};
    for (int64_t i = 0; i < n; i++)
        packed[i] = (packed_code)codes[i];
    for (int64_t i = n; i % INT8_PER_WORD; i++)
        packed[i] = 0;
    if (ACTIVATION_OFFSET == 0)
        return 0;
    EACH_VECTOR(df_div_up(n, 4),
                sums = dot_add(sums, (df_vi){0} + 0x01010101, (df_vi)get((float *)words + i, len)));
    int32_t sum = 0;
    for (int i = 0; i < DF_LANES; i++)
        sum += sums[i];
    return -ACTIVATION_OFFSET * sum;
}

#endif
