/* What the kernels of every instruction set are written on. The file of an instruction set defines
 * DF_LANES, includes this, defines the primitives declared here and its tile sizes, and then
 * includes table.h. */
#ifndef DF_BACKEND_CPU_KERNELS_SIMD_H
#define DF_BACKEND_CPU_KERNELS_SIMD_H

#include <string.h>

#include "backend/cpu/kernels.h"
#include "codegen/maths/types.h"

#define DF_INLINE static inline __attribute__((always_inline))
#ifdef DF_EMULATE_X86 /* unrolled copies of SIMDe's loops take a minute to compile */
#define UNROLL_BY(count)
#else
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(GCC unroll count)
#endif
#define UNROLL UNROLL_BY(16)
#define EACH_OF(index, count) UNROLL for (int64_t index = 0; (index) < (count); (index)++)

/* The name of a table. Tests link an emulated copy beside the real one. */
#ifdef DF_EMULATE_X86
#define NAMED(name) emulated_##name
#else
#define NAMED(name) df_##name
#endif

/* The indices of a shuffle that does the same within each four lanes. */
#define IN_QUAD(at, a, b, c, d) (a) + (at), (b) + (at), (c) + (at), (d) + (at)
#if DF_LANES == 4
#define IN_QUADS(...) IN_QUAD(0, __VA_ARGS__)
#elif DF_LANES == 8
#define IN_QUADS(...) IN_QUAD(0, __VA_ARGS__), IN_QUAD(4, __VA_ARGS__)
#else
#define IN_QUADS(...)                                                                              \
    IN_QUAD(0, __VA_ARGS__), IN_QUAD(4, __VA_ARGS__), IN_QUAD(8, __VA_ARGS__),                     \
        IN_QUAD(12, __VA_ARGS__)
#endif

typedef float df_vf __attribute__((vector_size(4 * DF_LANES)));
typedef int32_t df_vi __attribute__((vector_size(4 * DF_LANES)));
typedef uint32_t df_vu __attribute__((vector_size(4 * DF_LANES)));
typedef uint8_t df_vbytes __attribute__((vector_size(DF_LANES)));
typedef uint16_t df_vhalves __attribute__((vector_size(2 * DF_LANES)));
typedef float df_quad __attribute__((vector_size(16)));

/* a * b + c, fused where the CPU can. */
DF_INLINE df_vf multiply_add(df_vf a, df_vf b, df_vf c);
/* a > b ? a : b, so a NaN in `b` survives. */
DF_INLINE df_vf larger(df_vf a, df_vf b);
/* Adds to each lane the dot product of its INT8_PER_WORD packed integers. */
DF_INLINE df_vi dot_add(df_vi sums, df_vi rows, df_vi weights);
/* Lanes 4j to 4j + 3 are the quad at byte `at` of rows[4j]. */
DF_INLINE df_vf load_quads(const char *const *rows, int64_t at);
/* These read DF_LANES elements. Nibbles come high one first, with anything above bit 3. */
DF_INLINE df_vi widen_u8(const uint8_t *p);
DF_INLINE df_vi widen_u16(const uint8_t *p);
DF_INLINE df_vi widen_nibbles(const uint8_t *p);
DF_INLINE df_vf from_f16(const uint8_t *p);
/* Ignores all but the low four bits. */
DF_INLINE df_vf from_e2m1(df_vi codes);
/* Likewise, in a table of 16. */
DF_INLINE df_vf look_up(const float *table, df_vi codes);

/* `p` is aligned to a vector. */
DF_INLINE void store_past_caches(void *p, df_vf v);

DF_INLINE df_vf df_vsplat(float x)
{
    return x - (df_vf){0}; /* subtracting keeps the sign of a zero */
}

/* For instruction sets that have no conversion of their own. */
DF_INLINE df_vf unpack_lanes(df_f32 (*unpack)(df_u32), df_vi codes)
{
    df_vf values = {0};
    for (int i = 0; i < DF_LANES; i++)
        values[i] = unpack((df_u32)codes[i]);
    return values;
}

/* Runs the statement for each vector of n elements, with `i` its first and `len` its length.
 * It is compiled twice, so that only the last, partial vector pays for being one. */
#define EACH_VECTOR(n, ...)                                                                        \
    do {                                                                                           \
        int64_t i = 0;                                                                             \
        for (; i + DF_LANES <= (n); i += DF_LANES) {                                               \
            const int64_t len = DF_LANES;                                                          \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        if (i < (n)) {                                                                             \
            const int64_t len = ((n)-i) % DF_LANES;                                                \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
    } while (0)

/* Lanes from `len` on are zero. */
DF_INLINE df_vf load_some(const void *p, int64_t len)
{
    df_vf v = {0};
    memcpy(&v, p, (size_t)len * sizeof(float));
    return v;
}

DF_INLINE void store_some(void *p, df_vf v, int64_t len)
{
    memcpy(p, &v, (size_t)len * sizeof(float));
}

/* Through a type, not memcpy, which GCC splits in two when it tunes for older CPUs. */
typedef float df_vf_anywhere __attribute__((vector_size(4 * DF_LANES), aligned(1), may_alias));

DF_INLINE df_vf load(const void *p)
{
    return *(const df_vf_anywhere *)p;
}

DF_INLINE void store(void *p, df_vf v)
{
    *(df_vf_anywhere *)p = v;
}

DF_INLINE df_vf get(const void *p, int64_t len)
{
    return len == DF_LANES ? load(p) : load_some(p, len);
}

DF_INLINE void put(void *p, df_vf v, int64_t len)
{
    if (len == DF_LANES)
        store(p, v);
    else
        store_some(p, v, len);
}

/* `p` itself for a whole vector of `size`-byte elements; else a zero-padded copy in `room`. */
DF_INLINE const uint8_t *whole(const void *p, int64_t len, size_t size, df_vhalves *room)
{
    if (len == DF_LANES)
        return p;
    *room = (df_vhalves){0};
    return memcpy(room, p, (size_t)len * size);
}

DF_INLINE df_quad load_quad(const void *p)
{
    df_quad q;
    memcpy(&q, p, sizeof q);
    return q;
}

DF_INLINE void store_quad(void *p, df_quad q)
{
    memcpy(p, &q, sizeof q);
}

/* Words travel as floats, of which only the bits matter until they are multiplied. */
DF_INLINE df_vf broadcast_word(const float *p)
{
    int32_t word;
    memcpy(&word, p, sizeof word);
    return (df_vf)((df_vi){0} + word);
}

/* Into the second-level cache. */
DF_INLINE void fetch(const void *p)
{
    __builtin_prefetch(p, 0, 2);
}

/* What a GEMM tile fetches for each 16 words of its depth. */
DF_INLINE void fetch_ahead(df_gemm_ahead *next)
{
    fetch(next->rows[0]);
    fetch(next->rows[1]);
    fetch(next->weights);
    next->rows[0] += next->row_step;
    next->rows[1] += next->row_step;
    next->weights += next->weight_step;
}

#endif
