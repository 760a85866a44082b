/* The products in vector registers. VECTOR_PRODUCTS is their df_cpu_products. */
#ifndef DF_BACKEND_CPU_KERNELS_PRODUCTS_H
#define DF_BACKEND_CPU_KERNELS_PRODUCTS_H

#define BF16_VECTORS FAST_VECTORS
#include "backend/cpu/kernels/bf16_softmax.h"
#include "backend/cpu/kernels/fast_attention.h"
#include "backend/cpu/kernels/gemm.h"

static void gemm_bf16(void *sums, int64_t stride, const df_gemm_rows *rows, const void *panel,
                      int64_t depth, bool add, const df_gemm_ahead *ahead)
{
    gemm_tile(DF_PRODUCT_BF16, sums, stride, rows->words, panel, depth, add, ahead);
}

static void gemm_int8(void *sums, int64_t stride, const df_gemm_rows *rows, const void *panel,
                      int64_t depth, bool add, const df_gemm_ahead *ahead)
{
    gemm_tile(DF_PRODUCT_INT8, sums, stride, rows->words, panel, depth, add, ahead);
}

static double spin_bf16(int64_t rounds)
{
    return spin_on(DF_PRODUCT_BF16, rounds);
}

static double spin_int8(int64_t rounds)
{
    return spin_on(DF_PRODUCT_INT8, rounds);
}

/* out [rows, Q] = (add ? out : 0) + a [rows, depth] b [depth, Q] */
DF_INLINE void bf16_product(float *out, const float *a, const float *b, int64_t rows, int64_t depth,
                            bool add)
{
    for (int64_t row = 0; row < rows; row += FAST_ROWS) {
        df_vf sums[FAST_ROWS][FAST_VECTORS];
        fast_product(DF_PRODUCT_BF16, sums, a + row * depth, depth, 1, b, depth, NULL);
        EACH_OF (r, FAST_ROWS)
            EACH_OF (v, FAST_VECTORS) {
                float *at = out + (row + r) * FAST_QUERIES + v * DF_LANES;
                store(at, add ? load(at) + sums[r][v] : sums[r][v]);
            }
    }
}

static void attend_bf16(const df_bf16_panel *panels, int64_t count, const df_bf16_tile *tile)
{
    bf16_softmax s = softmax_of(tile);
    for (const df_bf16_panel *panel = panels; panel < panels + count; panel++) {
        bf16_product(tile->scores, tile->keys, panel->queries, s.keys, tile->channels / 2, false);
        start_softmax(&s, panel, tile->weights);
        finish_softmax(&s, panel);
        bf16_product(panel->out, tile->values, tile->weights, tile->channels, s.keys / 2, true);
    }
}

static void attend_int8(const df_fast_panel *panel, const df_fast_tile *tile)
{
    attend_block(FAST_INT8, *panel, *tile);
}

#ifdef DF_WITH_BF16
#define BF16_IS_FASTER true
#else
#define BF16_IS_FASTER false
#endif

/* clang-format off */
#define VECTOR_PRODUCTS {                                                                          \
    .f32 = F32_GEMM,                                                                               \
    .bf16 = {BF16_ROWS, GEMM_COLS, 2, 1, DF_GEMM_DEPTH, gemm_bf16, NULL, NULL, spin_bf16,          \
             BF16_IS_FASTER},                                                                      \
    .int8 = {GEMM_ROWS, GEMM_COLS, INT8_PER_WORD, 1, DF_GEMM_DEPTH, gemm_int8, pack_int8_row,      \
             pack_int8_weights, spin_int8, INT8_IS_FASTER},                                        \
    .round_bf16 = round_bf16,                                                                      \
    .pair_bf16 = pair_bf16,                                                                        \
    .bf16_queries = BF16_QUERIES,                                                                  \
    .attention_rows = FAST_ROWS,                                                                   \
    .attend_bf16 = attend_bf16,                                                                    \
    .attend_int8 = attend_int8,                                                                    \
}
/* clang-format on */

#endif
