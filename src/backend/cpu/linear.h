/* What the files of the CPU's linear share. linear.c says how it works. */
#ifndef DF_BACKEND_CPU_LINEAR_H
#define DF_BACKEND_CPU_LINEAR_H

#include "backend/cpu/unfold.h"

/* The size of the blocks that a result is cut into, in whole tiles. */
typedef struct df_linear_cut {
    int64_t rows, cols;
} df_linear_cut;

/* What a thread's scratch holds: no block has more rows, columns or sums. */
typedef struct df_linear_room {
    int64_t rows, cols, sums;
} df_linear_room;

/* For any launch of `node` with at most `rows`. */
df_linear_room df_linear_room_for(const df_cpu *cpu, const df_node *node, const df_weight *weight,
                                  int64_t rows);
/* The blocks within that room with which all threads should finish soonest. */
df_linear_cut df_linear_cut_for(const df_cpu *cpu, const df_node *node, const df_weight *weight,
                                int64_t rows);

typedef struct df_linear_job {
    const df_cpu *cpu;
    const df_launch *launch;
    df_product product;
    const df_cpu_gemm *gemm;
    df_linear_cut cut;
    int64_t rows, row_blocks;
    /* With SwiGLU a block's columns are gates followed by their ups: two for each output. */
    int64_t outputs, per_output;
    int64_t slice;               /* elements of K */
    const df_unfolder *unfolder; /* NULL unless it is a convolution */
} df_linear_job;

/* One work item, and its thread's scratch. */
typedef struct df_linear_block {
    const df_linear_job *job;
    int64_t first_row, rows, first_output, outputs, cols;

    float *sums;      /* [cut rows, cut columns] */
    float *panels;    /* [cut columns / tile columns, DF_GEMM_DEPTH, tile columns] */
    float *tile_rows; /* [tile rows, DF_GEMM_DEPTH] */
    float *decoded;   /* [tile columns, DF_GEMM_DEPTH] */
    float *stored;    /* a convolution's panel in the order of W */
    float *scales, *biases;
    int32_t *offsets;
    df_weight_row *sources;         /* the row of W behind each column */
    const df_weight_format *format; /* of those */
    /* Only if the weight is requantised: the block's rows of it as INT8, and two rows of floats. */
    df_weight_part requantised;
    int8_t *codes;
    float *values;
} df_linear_block;

static inline const void *df_matrix_at(const df_tensor *matrix, int64_t row, int64_t column)
{
    return df_tensor_at(matrix, row * matrix->layout.strides[0] + column);
}

/* Finds the block's rows of W, with their scales and biases. */
void df_linear_find_columns(df_linear_block *b);
/* Packs elements [first, first + count) of those rows into the panels. */
void df_linear_pack_weights(const df_linear_block *b, int64_t first, int64_t count);
/* The same elements of a tile's rows of x, from the block's row `row` on. */
void df_linear_pack_rows(const df_linear_block *b, int64_t row, int64_t first, int64_t count);

#endif
