/* AVX2 with FMA and F16C. */
#define DF_LANES 8
#include "backend/cpu/kernels/simd.h"
#include "backend/cpu/kernels/x86.h"

#define COMPILER_FLAGS "-mavx2 -mfma -mf16c"
#define GEMM_ROWS 6
#define GEMM_VECTORS 2
#define BF16_ROWS 4
#define FLOAT_UNROLL 8
#define INT8_UNROLL 16
#define ATTENTION_ROWS 4
#define FAST_VECTORS 2
#define INT8_PER_WORD 2
#define INT8_IS_FASTER true

DF_INLINE df_vf multiply_add(df_vf a, df_vf b, df_vf c)
{
    return (df_vf)_mm256_fmadd_ps((__m256)a, (__m256)b, (__m256)c);
}

DF_INLINE df_vf larger(df_vf a, df_vf b)
{
    return (df_vf)_mm256_max_ps((__m256)a, (__m256)b);
}

/* On 16-bit pairs: the 8-bit instruction saturates, and so is not exact. */
DF_INLINE df_vi dot_add(df_vi sums, df_vi rows, df_vi weights)
{
#ifdef DF_EMULATE_X86
    return (df_vi)((df_vu)sums + (df_vu)_mm256_madd_epi16((__m256i)rows, (__m256i)weights));
#else
    /* One unit, or compilers start many products at once and spill the sums. */
    df_vi products;
    __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
            : "+x"(sums), "=&x"(products)
            : "x"(rows), "x"(weights));
    return sums;
#endif
}

DF_INLINE df_vf load_quads(const char *const *rows, int64_t at)
{
    const __m256 first = _mm256_castps128_ps256((__m128)load_quad(rows[0] + at));
    return (df_vf)_mm256_insertf128_ps(first, (__m128)load_quad(rows[4] + at), 1);
}

DF_INLINE df_vi widen_u8(const uint8_t *p)
{
    return (df_vi)_mm256_cvtepu8_epi32(load_bytes(p, 8));
}

DF_INLINE df_vi widen_u16(const uint8_t *p)
{
    return (df_vi)_mm256_cvtepu16_epi32(load_bytes(p, 16));
}

DF_INLINE df_vi widen_nibbles(const uint8_t *p)
{
    uint32_t word;
    memcpy(&word, p, sizeof word);
    return (df_vi)(((df_vu){0} + word) >> (df_vu){4, 0, 12, 8, 20, 16, 28, 24});
}

DF_INLINE df_vf from_f16(const uint8_t *p)
{
#ifdef DF_EMULATE_X86
    return unpack_lanes(df_unpack_f16, widen_u16(p));
#else
    return (df_vf)_mm256_cvtph_ps(load_bytes(p, 16));
#endif
}

DF_INLINE df_vf from_e2m1(df_vi codes)
{
    const df_vf sizes = {0, 0.5f, 1, 1.5f, 2, 3, 4, 6};
    const df_vu size = (df_vu)_mm256_permutevar8x32_ps((__m256)sizes, (__m256i)codes);
    return (df_vf)(size | (df_vu)codes >> 3 << 31);
}

DF_INLINE df_vf look_up(const float *table, df_vi codes)
{
    const __m256 low = _mm256_permutevar8x32_ps((__m256)load(table), (__m256i)codes);
    const __m256 high = _mm256_permutevar8x32_ps((__m256)load(table + 8), (__m256i)codes);
    return (df_vf)_mm256_blendv_ps(low, high, (__m256)((df_vu)codes << 28));
}

DF_INLINE void store_past_caches(void *p, df_vf v)
{
#ifdef DF_EMULATE_X86
    store(p, v);
#else
    _mm256_stream_ps(p, v);
#endif
}

#include "backend/cpu/kernels/table.h"

const df_cpu_kernels NAMED(kernels_avx2) = TABLE("avx2", &products);
