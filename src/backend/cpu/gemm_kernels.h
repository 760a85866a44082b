/* The contracts of a table's GEMM kernels; see backend/cpu/kernels.h. */
#ifndef DF_BACKEND_CPU_GEMM_KERNELS_H
#define DF_BACKEND_CPU_GEMM_KERNELS_H

#include "base/common.h"

/* What is multiplied. Sums are floats, or with INT8 int32 that wrap. A product of two BF16 is
 * exact, but subnormal operands and sums may count as zero. */
typedef enum df_product {
    DF_PRODUCT_F32,
    DF_PRODUCT_BF16,
    DF_PRODUCT_INT8,
    DF_PRODUCT_COUNT
} df_product;

/* GEMM works on 32-bit words: one float, or several narrower values that are neighbours along K.
 * It takes K in slices of DF_GEMM_DEPTH words, which with K fixes the order of its sums. */
#define DF_GEMM_DEPTH 448
#define DF_GEMM_MOST_COLS 48
#define DF_GEMM_MOST_PASSES 4 /* of a slice */

/* Memory that later calls will need: two rows of x and one of W. For every 16 words of depth a
 * tile fetches from each and moves on by its step, in bytes. Nothing is read, so it may overrun. */
typedef struct df_gemm_ahead {
    const char *rows[2], *weights;
    int64_t row_step, weight_step;
} df_gemm_ahead;

/* A tile's rows of x. */
typedef struct df_gemm_rows {
    float *words; /* [rows, DF_GEMM_DEPTH] */
    /* NULL, or where the words still are, for a tile that `copies_rows` as it multiplies them. */
    const char *source;
    int64_t source_stride; /* in bytes */
} df_gemm_rows;

/* sums[r, c] = (add ? sums[r, c] : 0) + the sum over k < depth of rows[r, k] * panel[k, c]
 *
 * panel is [depth, cols], and rows of sums are `stride` words apart. */
typedef void df_gemm_tile_fn(void *sums, int64_t stride, const df_gemm_rows *rows,
                             const void *panel, int64_t depth, bool add,
                             const df_gemm_ahead *ahead);

/* One kind of product, and how its operands are packed. */
typedef struct df_cpu_gemm {
    int64_t rows, cols; /* of a tile; there are no more rows than columns */
    int64_t per_word;
    int64_t step; /* a depth is padded with zeros to a multiple of this */
    /* The most words of a tile's rows that stay in the first-level cache. Where that is less than a
     * slice, sums go on from call to call, so that half of it gives the same bits. */
    int64_t pass;
    df_gemm_tile_fn *tile;
    /* Put n codes into words, zeroing the rest of the last. Packing a weight row returns what must
     * be added to each of its sums to make them exact. NULL where values are taken as they lie. */
    void (*pack_row)(void *words, const int8_t *codes, int64_t n);
    int32_t (*pack_weights)(void *words, const int8_t *codes, int64_t n);
    /* Runs `rounds` of products on registers alone and returns how many operations that was. */
    double (*spin)(int64_t rounds);
    bool is_faster;   /* than the same table's F32 */
    bool copies_rows; /* vector tiles gain nothing by that */
} df_cpu_gemm;

#endif
