/* Words that hold two BF16: making them and multiplying them. With DF_WITH_BF16 that takes the
 * instructions of AVX-512 BF16. Elsewhere the plain code does the same in the same order, but for
 * keeping subnormals, and so is their emulation too. */
#ifndef DF_BACKEND_CPU_KERNELS_BF16_H
#define DF_BACKEND_CPU_KERNELS_BF16_H

#include "backend/cpu/kernels/simd.h"

#if defined(DF_WITH_BF16) && !defined(DF_EMULATE_X86)
#define BF16_INSTRUCTIONS
#endif

#define HIGH_HALF 0xffff0000u

/* Adds to each lane of `sums` the dot product of its two pairs. */
DF_INLINE df_vf dot_bf16(df_vf a, df_vf b, df_vf sums)
{
#ifdef BF16_INSTRUCTIONS
    /* As with VNNI, the intrinsic makes GCC 12 copy every accumulator. */
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
#else
    sums = multiply_add((df_vf)((df_vu)a & HIGH_HALF), (df_vf)((df_vu)b & HIGH_HALF), sums);
    return multiply_add((df_vf)((df_vu)a << 16), (df_vf)((df_vu)b << 16), sums);
#endif
}

/* A step of a product whose sums are floats. */
DF_INLINE df_vf float_step(df_product kind, df_vf a, df_vf b, df_vf sums)
{
    return kind == DF_PRODUCT_BF16 ? dot_bf16(a, b, sums) : multiply_add(a, b, sums);
}

/* The nearest BF16, as a float's bits; df_pack_bf16 on vectors. */
DF_INLINE df_vu nearest_bf16(df_vf x)
{
    const df_vu bits = (df_vu)x, nan = (df_vu)((df_vi)(bits & 0x7fffffff) > 0x7f800000);
    return ((nan & (bits | 0x400000)) | (~nan & (bits + 0x7fff + (bits >> 16 & 1)))) & HIGH_HALF;
}

static void round_bf16(void *words, const float *values, int64_t n)
{
    uint16_t *halves = words;
    int64_t i = 0;
#ifdef BF16_INSTRUCTIONS
    for (; i + INT64_C(2) * DF_LANES <= n; i += INT64_C(2) * DF_LANES)
        store(halves + i,
              (df_vf)_mm512_cvtne2ps_pbh(load(values + i + DF_LANES), load(values + i)));
#endif
    for (; i < n; i++)
        halves[i] = (uint16_t)df_pack_bf16(values[i]);
    if (n % 2)
        halves[n] = 0;
}

static void pair_bf16(void *words, const float *low, const float *high, int64_t n)
{
    EACH_VECTOR(
        n, put((float *)words + i,
               (df_vf)(nearest_bf16(get(low + i, len)) >> 16 | nearest_bf16(get(high + i, len))),
               len));
}

#endif
