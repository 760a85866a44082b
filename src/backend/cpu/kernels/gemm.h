/* The GEMM tile in vector registers, for each kind of product. Contracts are in
 * backend/cpu/gemm_kernels.h. */
#ifndef DF_BACKEND_CPU_KERNELS_GEMM_H
#define DF_BACKEND_CPU_KERNELS_GEMM_H

#include "backend/cpu/kernels/bf16.h"

#define GEMM_COLS ((int64_t)GEMM_VECTORS * DF_LANES)
/* A tile of AVX-512 reads 16 bytes a cycle of its panel, and Intel's first-level prefetcher runs
 * only a line or two ahead. With DF_FOR_INTEL the tile asks for each row of the panel so many rows
 * early. On AMD's CPUs that costs time. */
#define PANEL_LEAD 8

/* Without instructions for BF16, its words take registers to be unpacked in. */
DF_INLINE int64_t gemm_rows(df_product kind)
{
    const int64_t rows[] = {GEMM_ROWS, BF16_ROWS, GEMM_ROWS};
    return rows[kind];
}

/* Integer sums have variables of their own, or GCC copies each at every step. */
typedef struct gemm_sums {
    df_vf floats[GEMM_ROWS][GEMM_VECTORS];
    df_vi integers[GEMM_ROWS][GEMM_VECTORS];
} gemm_sums;

DF_INLINE void gemm_step(df_product kind, gemm_sums *tile, const float *rows, const float *panel)
{
    df_vf weights[GEMM_VECTORS];
    EACH_OF (v, GEMM_VECTORS) {
        weights[v] = load(panel + v * DF_LANES);
#ifdef DF_FOR_INTEL
        __builtin_prefetch(panel + PANEL_LEAD * GEMM_COLS + v * DF_LANES, 0, 3);
#endif
    }
    EACH_OF (r, gemm_rows(kind)) {
        const df_vf word = broadcast_word(rows + r * DF_GEMM_DEPTH);
        EACH_OF (v, GEMM_VECTORS) {
            if (kind == DF_PRODUCT_INT8)
                tile->integers[r][v] =
                    dot_add(tile->integers[r][v], (df_vi)word, (df_vi)weights[v]);
            else
                tile->floats[r][v] = float_step(kind, word, weights[v], tile->floats[r][v]);
        }
    }
}

DF_INLINE void gemm_tile(df_product kind, float *sums, int64_t stride, const float *rows,
                         const float *panel, int64_t depth, bool add, const df_gemm_ahead *ahead)
{
    const bool int8 = kind == DF_PRODUCT_INT8;
    const int64_t height = gemm_rows(kind);
    gemm_sums tile;
    EACH_OF (r, height)
        EACH_OF (v, GEMM_VECTORS) {
            tile.floats[r][v] = df_vsplat(0);
            tile.integers[r][v] = (df_vi){0};
        }

    df_gemm_ahead next = *ahead;
    /* GCC 12 drops the requests to unroll if a branch comes before them, which costs 8%. */
    for (int64_t line = 0; depth >= 16; line++, depth -= 16) {
        fetch_ahead(&next);
        /* The sums are far away by now, and are needed only at the end. */
        EACH_OF (i, (GEMM_COLS + 15) / 16)
            fetch(sums + df_min(line, height - 1) * stride + 16 * i);
        if (int8)
            UNROLL_BY(INT8_UNROLL)
        for (int k = 0; k < 16; k++, rows++, panel += GEMM_COLS)
            gemm_step(kind, &tile, rows, panel);
        else UNROLL_BY(FLOAT_UNROLL) for (int k = 0; k < 16; k++, rows++, panel += GEMM_COLS)
            gemm_step(kind, &tile, rows, panel);
    }
    for (; depth > 0; depth--, rows++, panel += GEMM_COLS)
        gemm_step(kind, &tile, rows, panel);

    EACH_OF (r, height)
        EACH_OF (v, GEMM_VECTORS) {
            float *at = sums + r * stride + v * DF_LANES;
            df_vf sum = int8 ? (df_vf)tile.integers[r][v] : tile.floats[r][v];
            if (add)
                sum = int8 ? (df_vf)((df_vu)sum + (df_vu)load(at)) : sum + load(at);
            store(at, sum);
        }
}

DF_INLINE double spin_on(df_product kind, int64_t rounds)
{
    enum { CHAINS = GEMM_ROWS * GEMM_VECTORS };
    static const int per_word[] = {1, 2, INT8_PER_WORD};
    const bool int8 = kind == DF_PRODUCT_INT8;
    /* Volatile, so that the compiler can neither fold the work nor drop it. Both its halves are
     * small BF16. */
    volatile float seed = 0x1.0074p-10f;
    const df_vf factor = df_vsplat(seed);
    df_vf floats[CHAINS];
    df_vi integers[CHAINS];
    for (int i = 0; i < CHAINS; i++) {
        floats[i] = df_vsplat(seed);
        integers[i] = (df_vi)df_vsplat(seed);
    }
    for (int64_t round = 0; round < rounds; round++) {
        _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++)
        {
            if (int8)
                integers[i] = dot_add(integers[i], integers[i], (df_vi)factor);
            else if (kind == DF_PRODUCT_BF16)
                floats[i] = dot_bf16(factor, factor, floats[i]);
            else
                floats[i] = multiply_add(floats[i], factor, factor);
        }
    }
    df_vu all = {0};
    _Pragma("GCC unroll 24") for (int i = 0; i < CHAINS; i++) all ^=
        int8 ? (df_vu)integers[i] : (df_vu)floats[i];
    for (int i = 0; i < DF_LANES; i++)
        seed = (float)all[i];
    return 2.0 * (double)rounds * CHAINS * DF_LANES * per_word[kind];
}

static void gemm_f32(void *sums, int64_t stride, const df_gemm_rows *rows, const void *panel,
                     int64_t depth, bool add, const df_gemm_ahead *ahead)
{
    gemm_tile(DF_PRODUCT_F32, sums, stride, rows->words, panel, depth, add, ahead);
}

static double spin_f32(int64_t rounds)
{
    return spin_on(DF_PRODUCT_F32, rounds);
}

#define F32_GEMM                                                                                   \
    {                                                                                              \
        GEMM_ROWS, GEMM_COLS, 1, 1, DF_GEMM_DEPTH, gemm_f32, .spin = spin_f32                      \
    }

#endif
