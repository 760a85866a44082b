/* Spot checks: computing sampled rows of a fast kernel's launch again, with a plain kernel.
 *
 * The plain kernel reads the very operands that the fast one did, after any decoding or quantising.
 * So the two differ only in the order and the rounding of their sums, and the limits hold for any
 * weights. Checks work in the libraries' workspace, which is idle between launches. */
#ifndef DF_BACKEND_CUDA_SPOT_CHECK_H
#define DF_BACKEND_CUDA_SPOT_CHECK_H

#include "backend/cuda/ops.h"

typedef struct df_spot_check {
    df_row_sample rows;
    int64_t width; /* of a row, in values */
    /* On the device. */
    const int *sample;
    df_spot_value *values; /* [rows, width], for the plain kernels to fill */
    char *spare;
    double start;
} df_spot_check;

/* spot_check.c */

/* Makes room for as many of the rows as fit, each with `spare_bytes` more. False if none does, or
 * if `rows` is NULL. */
bool df_spot_begin(df_cuda *cuda, const df_row_sample *rows, int64_t width, int64_t spare_bytes,
                   df_spot_check *out);
/* Fails the device if a row is further from the plain kernel's than `path` may be. */
void df_spot_judge(df_cuda *cuda, const df_spot_check *check, df_cuda_path path);
/* The same for a kernel that no path stands in for. Rows are named counting from `first_row`. */
void df_spot_judge_only_kernel(df_cuda *cuda, const df_spot_check *check, const char *name,
                               int64_t first_row);
/* In place of that: brings the plain kernel's results, [rows, width], to the host. */
void df_spot_fetch(df_cuda *cuda, const df_spot_check *check, float *out);

/* spot_kernels.c, spot_attention.c and spot_tiles.c. Each follows the launch that it checks, and
 * does nothing unless the current op has rows to check. */

void df_spot_check_gemm(df_cuda *cuda, df_cuda_path path, const df_gemm *gemm);
/* `types` is the variant of df_decode or df_expand, without its RUN. */
void df_spot_check_decoding(df_cuda *cuda, df_cuda_file file, const char *types,
                            df_decode_arguments a);
void df_spot_check_attention(df_cuda *cuda, df_cuda_path path, const df_attention_arguments *a,
                             int64_t heads, int64_t group, int64_t size);
/* For a FAST_ATTENTION; its quantisers; and its BLOCK_STATS, HEAD_STATS and CENTROIDS. */
void df_spot_check_main_loop(df_cuda *cuda, df_cuda_path path, const df_launch *launch,
                             const df_fast_arguments *a);
void df_spot_check_quantiser(df_cuda *cuda, const df_launch *launch, const df_prepare_arguments *a);
void df_spot_check_summary(df_cuda *cuda, const df_launch *launch);

/* For TILE_ROWS, and the ops from TILE_MEANS to UNTILE. */
void df_spot_check_tiles(df_cuda *cuda, const df_launch *launch);

void df_cuda_exact_rows(df_cuda *cuda, const df_exact_rows *exact);

#endif
