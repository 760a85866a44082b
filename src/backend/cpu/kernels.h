/* The micro-kernels of one instruction set. Blocking, packing and threading are written once, in
 * the drivers that call them. Unless a contract says otherwise, arrays have any alignment and any
 * length of at least 1, nothing outside them is touched, and `out` may not overlap an input. */
#ifndef DF_BACKEND_CPU_KERNELS_H
#define DF_BACKEND_CPU_KERNELS_H

#include "backend/cpu/attention_kernels.h"
#include "backend/cpu/gemm_kernels.h"

/* out = op(in[0], ...) on aligned elements of the loop's own types. `out` may be an input. */
typedef void df_loop_fn(void *out, const void *const *in, int64_t n);
/* Combines element i of `values` into partials[i mod 32]. */
typedef void df_fold_fn(void *partials, const void *values, int64_t n);

/* One row of a norm or gated residual, with the tables' rows for it; what an op lacks is NULL. */
typedef struct df_row {
    float *out;
    const float *x, *y; /* a norm's backward has dout in y; a gated residual's has it in x */
    const float *weight, *scale, *shift; /* a gate is in `scale` */
    int64_t n;
    float epsilon;
    bool centre;
    bool streams; /* write `out`, which is aligned to a cache line, past the caches */
} df_row;

/* Where a backward kernel adds its row's share of the parameters' gradients. */
typedef struct df_row_sums {
    float *scale, *shift, *weight;
} df_row_sums;

#define DF_SNAKE_ROWS 128

/* Rows [first, first + count) of DF_OP_SNAKE's result; at most DF_SNAKE_ROWS of them. */
typedef struct df_snake_rows {
    float *out;
    const float *x, *table;
    int64_t length, channels, x_stride;
    bool filtered;
    int64_t first, count;
} df_snake_rows;

/* The GEMMs, and attention on narrow values. Tables that share their vector instructions differ
 * only in these. */
typedef struct df_cpu_products {
    df_cpu_gemm f32, bf16, int8;
    /* Rounds to the nearest BF16, and zeroes the rest of the last word. */
    void (*round_bf16)(void *words, const float *values, int64_t n);
    /* words[i] = the BF16 nearest to low[i], then that nearest to high[i] */
    void (*pair_bf16)(void *words, const float *low, const float *high, int64_t n);

    int64_t bf16_queries;   /* divides 64 */
    int64_t attention_rows; /* of the sums that stay in registers */
    df_bf16_fn *attend_bf16;
    df_fast_fn *attend_int8;
    /* Attention waits for its softmax and not for its products, so INT8 gains nothing on BF16. */
    bool softmax_bound;

    /* A thread calls these around its use of the GEMMs and attention here. They may be NULL. */
    void (*begin)(void), (*end)(void);
} df_cpu_products;

typedef struct df_cpu_kernels {
    const char *name;
    const df_cpu_products *products;
    const char *compiler_flags; /* that give generated C this instruction set */

    /* out[k, c] = rows[c][k] in words, for c below `count`. Rows of `out` are `stride` apart. */
    void (*transpose)(void *out, int64_t stride, const void *const *rows, int64_t count,
                      int64_t depth);
    /* As df_weight_format.decode, for `first` a multiple of 64. */
    df_decode_fn *decode[DF_FORMAT_COUNT];
    /* out = E2M1 codes times their E4M3 block scales; n is a multiple of 16. */
    void (*decode_nvfp4_row)(float *out, const uint8_t *codes, const uint8_t *scales, int64_t n);

    /* out = sums * (row_scale * scales) + biases. If `offsets` is given the sums are int32, and
     * have those added first. `out` may be `sums`. */
    void (*scale_sums)(float *out, const void *sums, const int32_t *offsets, float row_scale,
                       const float *scales, const float *biases, int64_t n);

    int64_t attention_queries, attention_rows; /* the sums that stay in registers */
    void (*attend)(const df_attention_panel *panel, const df_attention_tile *tile);
    int64_t fast_queries; /* divides 64 */
    df_fast_fn *attend_float, *attend_sage;
    /* How these and attend_int8 want their codes, as in df_cpu_gemm. */
    int64_t int8_per_word;
    void (*pack_int8_row)(void *words, const int8_t *codes, int64_t n);
    int32_t (*pack_int8_weights)(void *words, const int8_t *codes, int64_t n);
    /* On one row of DF_FAST_HEAD: the rotation, in place, and I8 or E4M3 codes of x * factors. */
    void (*hadamard)(float *row);
    void (*encode_row)(uint8_t *out, const float *x, const float *factors, df_dtype codes);

    /* `out` gets dx or dy. */
    void (*ada_norm_backward)(const df_row *row, const df_row_sums *sums);
    void (*gated_residual_backward)(const df_row *row, const df_row_sums *sums);
    /* One row of each forward composite, bit for bit what its decomposition gives. `pairs` may be
     * 0. */
    void (*ada_norm)(const df_row *row);
    void (*gated_residual)(const df_row *row);
    void (*qk_norm_rope)(float *out, const float *x, const float *weight, const float *cosines,
                         const float *sines, int64_t pairs, float epsilon, int64_t n);
    void (*swiglu)(float *out, const float *gate, const float *up, int64_t n);
    void (*rotate)(float *out, const float *x, int64_t group, int64_t n);
    void (*quantise_int8)(int8_t *out, const float *x, float scale, int64_t n);
    void (*nvfp4_scales)(uint8_t *out, const float *x, float scale, int64_t n);
    void (*quantise_nvfp4)(uint8_t *out, const float *x, const uint8_t *scales, float scale,
                           int64_t n);
    float (*absmax)(const float *x, int64_t n); /* a NaN among the values gives NaN */

    void (*snake)(const df_snake_rows *rows);

    /* The interpreter's loops on f32: by op, and for sum, max and min. */
    df_loop_fn *f32_loops[DF_OP_COUNT];
    df_fold_fn *f32_folds[3];
    /* To and from the working type; NULL where elements are stored as they are worked on. */
    df_loop_fn *unpack[DF_DTYPE_COUNT], *pack[DF_DTYPE_COUNT];

    void (*copy)(float *out, const void *in, int64_t n);
    /* The same for `rows` rows, whose strides count floats. */
    void (*copy_rows)(float *out, int64_t out_stride, const float *in, int64_t in_stride,
                      int64_t rows, int64_t n);
    /* memcpy that writes past the caches. */
    void (*stream)(void *to, const void *from, long bytes);
} df_cpu_kernels;

extern const df_cpu_kernels df_kernels_portable, df_kernels_avx2, df_kernels_avx512,
    df_kernels_avx512_vnni, df_kernels_avx512_bf16, df_kernels_amx;

static inline const df_cpu_gemm *df_gemm_of(const df_cpu_kernels *kernels, df_product product)
{
    const df_cpu_gemm *const gemms[] = {&kernels->products->f32, &kernels->products->bf16,
                                        &kernels->products->int8};
    return gemms[product];
}

static inline void df_begin_products(const df_cpu_kernels *kernels)
{
    if (kernels->products->begin)
        kernels->products->begin();
}

static inline void df_end_products(const df_cpu_kernels *kernels)
{
    if (kernels->products->end)
        kernels->products->end();
}

#endif
