/* The products of AMX, in BF16 and INT8. Every CPU that has it has AVX-512 with VNNI and BF16. */
#define DF_WITH_VNNI
#define DF_WITH_BF16
#define DF_FOR_INTEL
#include "backend/cpu/kernels/avx512.h"

#include "backend/cpu/kernels/amx_attention.h"
#include "backend/cpu/kernels/gemm.h"

/* A tile's rows then take 28 of the first-level cache's 48 KiB. */
#define PASS (DF_GEMM_DEPTH / 2)
#define SUM_ROWS_A_STEP 3 /* to fetch, so that a pass fetches a whole square */

/* The sums go on from where they were, so how the depth is cut does not change them. */
DF_INLINE void gemm_square(square_kind kind, float *sums, int64_t stride, const df_gemm_rows rows,
                           const float *panel, int64_t depth, bool add, df_gemm_ahead ahead)
{
    start_square(sums, stride, add);
    for (int64_t line = 0, k = 0; k < depth; line++, k += TILE_SIDE) {
        if (rows.source) {
            square_step(kind, STREAM_LEFT | STREAM_RIGHT, rows.source + 4 * k, rows.source_stride,
                        panel + k * SQUARE, 4 * SQUARE);
            keep_left(rows.words + k, DF_GEMM_DEPTH);
        } else {
            square_step(kind, STREAM_RIGHT, rows.words + k, INT64_C(4) * DF_GEMM_DEPTH,
                        panel + k * SQUARE, 4 * SQUARE);
        }
        fetch_ahead(&ahead);
        /* The next call starts by loading the sums to the right of these. */
        EACH_OF (i, SUM_ROWS_A_STEP) {
            const float *next = sums + df_min(line * SUM_ROWS_A_STEP + i, SQUARE - 1) * stride;
            fetch(next + SQUARE);
            fetch(next + SQUARE + TILE_SIDE);
        }
    }
    store_square(sums, stride);
}

static void gemm_bf16(void *sums, int64_t stride, const df_gemm_rows *rows, const void *panel,
                      int64_t depth, bool add, const df_gemm_ahead *ahead)
{
    gemm_square(SQUARE_BF16, sums, stride, *rows, panel, depth, add, *ahead);
}

static void gemm_int8(void *sums, int64_t stride, const df_gemm_rows *rows, const void *panel,
                      int64_t depth, bool add, const df_gemm_ahead *ahead)
{
    gemm_square(SQUARE_INT8, sums, stride, *rows, panel, depth, add, *ahead);
}

/* A round is one product, which is about as long as a round of the vector kernels. The operands are
 * varied, since on zeros the unit draws less power and the clock stays higher. */
DF_INLINE double spin_tiles(square_kind kind, int64_t rounds)
{
    _Alignas(DF_CACHE_LINE) float words[SQUARE * TILE_SIDE];
    for (uint32_t i = 0; i < DF_COUNT(words); i++)
        words[i] = df_literal_f32((i * 0x9e3779b9u & 0x80ff80ffu) | 0x3c003c00u);
    start_square(words, 0, false);
    square_step(kind, 0, words, 4 * TILE_SIDE, words, 4 * SQUARE);
    for (int64_t round = 4; round < rounds; round += 4) {
        SQUARE_DOT(kind, 0, 4, 6);
        SQUARE_DOT(kind, 1, 4, 7);
        SQUARE_DOT(kind, 2, 5, 6);
        SQUARE_DOT(kind, 3, 5, 7);
    }
    return 2.0 * (double)(rounds * TILE_SIDE * TILE_SIDE * TILE_SIDE) *
           (kind == SQUARE_BF16 ? 2 : 4);
}

static double spin_bf16(int64_t rounds)
{
    return spin_tiles(SQUARE_BF16, rounds);
}

static double spin_int8(int64_t rounds)
{
    return spin_tiles(SQUARE_INT8, rounds);
}

const df_cpu_products NAMED(products_amx) = {
    .f32 = F32_GEMM,
    .bf16 = {SQUARE, SQUARE, 2, TILE_SIDE, PASS, gemm_bf16, .spin = spin_bf16, .is_faster = true,
             .copies_rows = true},
    .int8 = {SQUARE, SQUARE, 4, TILE_SIDE, PASS, gemm_int8, .spin = spin_int8, .is_faster = true,
             .copies_rows = true},
    .round_bf16 = round_bf16,
    .pair_bf16 = pair_bf16,
    .bf16_queries = BF16_QUERIES,
    .attention_rows = SQUARE,
    .attend_bf16 = attend_bf16,
    .attend_int8 = attend_int8,
    .softmax_bound = true,
    .begin = configure_tiles,
    .end = release_tiles,
};
