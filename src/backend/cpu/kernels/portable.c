/* 128-bit vectors in plain C: SSE2 on x86-64, NEON on AArch64. */
#define DF_LANES 4
#include "backend/cpu/kernels/simd.h"

#ifdef __aarch64__
#include <arm_neon.h>
#elif defined(__SSE__)
#include <xmmintrin.h>
#endif

#define COMPILER_FLAGS ""
#define GEMM_ROWS 4
#define GEMM_VECTORS 3
#define BF16_ROWS 2
#define FLOAT_UNROLL 2
#define INT8_UNROLL 2
#define ATTENTION_ROWS 4
#define FAST_VECTORS 2
#define INT8_PER_WORD 2
#define INT8_IS_FASTER false

DF_INLINE df_vf multiply_add(df_vf a, df_vf b, df_vf c)
{
#ifdef __aarch64__
    return (df_vf)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return a * b + c;
#endif
}

DF_INLINE df_vf larger(df_vf a, df_vf b)
{
    const df_vi first = a > b;
    return (df_vf)((first & (df_vi)a) | (~first & (df_vi)b));
}

DF_INLINE df_vi dot_add(df_vi sums, df_vi rows, df_vi weights)
{
    const df_vi low = ((df_vi)((df_vu)rows << 16) >> 16) * ((df_vi)((df_vu)weights << 16) >> 16);
    return (df_vi)((df_vu)sums + (df_vu)low + (df_vu)((rows >> 16) * (weights >> 16)));
}

DF_INLINE df_vf load_quads(const char *const *rows, int64_t at)
{
    return load(rows[0] + at);
}

DF_INLINE df_vi widen_u8(const uint8_t *p)
{
    return (df_vi){p[0], p[1], p[2], p[3]};
}

DF_INLINE df_vi widen_u16(const uint8_t *p)
{
    df_vhalves halves;
    memcpy(&halves, p, sizeof halves);
    return __builtin_convertvector(halves, df_vi);
}

DF_INLINE df_vi widen_nibbles(const uint8_t *p)
{
    return (df_vi){p[0] >> 4, p[0], p[1] >> 4, p[1]};
}

DF_INLINE df_vf from_f16(const uint8_t *p)
{
    return unpack_lanes(df_unpack_f16, widen_u16(p));
}

DF_INLINE df_vf from_e2m1(df_vi codes)
{
    static const float values[] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                                   -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    return look_up(values, codes);
}

DF_INLINE df_vf look_up(const float *table, df_vi codes)
{
    codes &= 15;
    return (df_vf){table[codes[0]], table[codes[1]], table[codes[2]], table[codes[3]]};
}

DF_INLINE void store_past_caches(void *p, df_vf v)
{
#ifdef __SSE__
    _mm_stream_ps(p, v);
#else
    store(p, v);
#endif
}

#include "backend/cpu/kernels/table.h"

const df_cpu_kernels df_kernels_portable = TABLE("portable", &products);
