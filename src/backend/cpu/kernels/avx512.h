/* The primitives of AVX-512 F, BW, DQ and VL. The including file may first define DF_WITH_VNNI, and
 * with that DF_WITH_BF16. */
#ifndef DF_BACKEND_CPU_KERNELS_AVX512_H
#define DF_BACKEND_CPU_KERNELS_AVX512_H

#define DF_LANES 16
#include "backend/cpu/kernels/simd.h"
#include "backend/cpu/kernels/x86.h"

#ifdef DF_WITH_VNNI
#define INT8_PER_WORD 4
#else
#define INT8_PER_WORD 2
#endif
#ifdef DF_WITH_BF16
#define BF16_ROWS 8
#else
#define BF16_ROWS 6
#endif
#define COMPILER_FLAGS "-mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma -mprefer-vector-width=512"
#define GEMM_ROWS 8
#define GEMM_VECTORS 3
#define FLOAT_UNROLL 2
#define INT8_UNROLL 2
#define ATTENTION_ROWS 8
#define FAST_VECTORS 4
#define INT8_IS_FASTER true

extern const df_cpu_products NAMED(products_avx512_bf16), NAMED(products_amx);

DF_INLINE df_vf multiply_add(df_vf a, df_vf b, df_vf c)
{
    return (df_vf)_mm512_fmadd_ps((__m512)a, (__m512)b, (__m512)c);
}

DF_INLINE df_vf larger(df_vf a, df_vf b)
{
    return (df_vf)_mm512_max_ps((__m512)a, (__m512)b);
}

DF_INLINE df_vi dot_add(df_vi sums, df_vi rows, df_vi weights)
{
#if !defined(DF_WITH_VNNI)
    return (df_vi)((df_vu)sums + (df_vu)_mm512_madd_epi16((__m512i)rows, (__m512i)weights));
#elif defined(DF_EMULATE_X86)
    return (df_vi)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)rows, (__m512i)weights);
#else
    /* Around the intrinsic, GCC 12 copies and spills every accumulator. */
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(rows), "v"(weights));
    return sums;
#endif
}

DF_INLINE df_vf load_quads(const char *const *rows, int64_t at)
{
    __m512 all = _mm512_castps128_ps512((__m128)load_quad(rows[0] + at));
    all = _mm512_insertf32x4(all, (__m128)load_quad(rows[4] + at), 1);
    all = _mm512_insertf32x4(all, (__m128)load_quad(rows[8] + at), 2);
    return (df_vf)_mm512_insertf32x4(all, (__m128)load_quad(rows[12] + at), 3);
}

/* SIMDe 0.7 lacks the 512-bit widening conversions. */
#ifdef DF_EMULATE_X86
#define WIDEN(intrinsic, type, bytes)                                                              \
    __builtin_convertvector(*(type *)memcpy(&(type){0}, &(bytes), sizeof(type)), df_vi)
#else
#define WIDEN(intrinsic, type, bytes) (df_vi) intrinsic(bytes)
#endif

DF_INLINE df_vi widen_u8(const uint8_t *p)
{
    const __m128i bytes = load_bytes(p, 16);
    return WIDEN(_mm512_cvtepu8_epi32, df_vbytes, bytes);
}

DF_INLINE df_vi widen_u16(const uint8_t *p)
{
    const __m256i bytes = _mm256_loadu_si256((const void *)p);
    return WIDEN(_mm512_cvtepu16_epi32, df_vhalves, bytes);
}

DF_INLINE df_vi widen_nibbles(const uint8_t *p)
{
    const __m128i once = load_bytes(p, 8), twice = _mm_unpacklo_epi8(once, once);
    return WIDEN(_mm512_cvtepu8_epi32, df_vbytes, twice) >>
           (df_vi){4, 0, 4, 0, 4, 0, 4, 0, 4, 0, 4, 0, 4, 0, 4, 0};
}

DF_INLINE df_vf from_f16(const uint8_t *p)
{
#ifdef DF_EMULATE_X86
    return unpack_lanes(df_unpack_f16, widen_u16(p));
#else
    return (df_vf)_mm512_cvtph_ps(_mm256_loadu_si256((const void *)p));
#endif
}

DF_INLINE df_vf from_e2m1(df_vi codes)
{
    const df_vf values = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6, -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    return (df_vf)_mm512_permutexvar_ps((__m512i)codes, (__m512)values);
}

DF_INLINE df_vf look_up(const float *table, df_vi codes)
{
    return (df_vf)_mm512_permutexvar_ps((__m512i)codes, (__m512)load(table));
}

DF_INLINE void store_past_caches(void *p, df_vf v)
{
#ifdef DF_EMULATE_X86
    store(p, v);
#else
    _mm512_stream_ps(p, v);
#endif
}

#endif
