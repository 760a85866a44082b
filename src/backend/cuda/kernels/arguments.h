/* The kernels' arguments, shared by the host's C and the device's CUDA. Each kernel takes one of
 * these structures by value. Pitches and steps count bytes, and `long` has 64 bits. */
#ifndef DF_BACKEND_CUDA_KERNELS_ARGUMENTS_H
#define DF_BACKEND_CUDA_KERNELS_ARGUMENTS_H

/* How a matrix is stored. NVFP4's nibbles put the even column high. */
typedef enum df_codes {
    DF_CODES_F32,
    DF_CODES_F16,
    DF_CODES_BF16,
    DF_CODES_INT8,
    DF_CODES_E4M3,
    DF_CODES_NVFP4_TILED, /* nibbles; `block_pitch` leads to the tiles of the next 128 rows */
    DF_CODES_NVFP4_ROWS,  /* nibbles, and block scales row by row */
    DF_CODES_NVFP4_BYTES, /* the same with a code a byte */
    DF_CODES_PACKED       /* only df_expand reads it */
} df_codes;

typedef struct df_rows_view {
    char *data;
    long pitch;
} df_rows_view;

/* Element [r, k] is its code's value, times any block scale, times any scale of row r. */
typedef struct df_matrix {
    df_rows_view codes, blocks, scales;
} df_matrix;

/* The I32 of each row, where rows count through an outer and an inner axis. */
typedef struct df_index_view {
    const char *data;
    long outer_step, inner_step;
    unsigned inner, unused;
} df_index_view;

enum { DF_GEMM_PLAIN, DF_GEMM_SWIGLU, DF_GEMM_GATED_RESIDUAL };
enum { DF_GEMM_ROWS = 128, DF_GEMM_COLS = 256, DF_GEMM_THREADS = 256, DF_GEMM_SHARED = 96 * 1024 };
enum { DF_PLAIN_TILE = 64, DF_SAMPLED_TILE = 16 };

/* out [m, n] = epilogue(x w^T + bias + side). With SwiGLU, w has 2n rows. There may be no bias
 * and no side. With a `sample`, which only the plain kernel takes, row i of `out` is made from row
 * sample[i] of x and of the side. */
typedef struct df_gemm_arguments {
    df_matrix x, w;
    const float *bias;
    df_rows_view out, residual, gate, side;
    df_index_view index;
    long m, n, k;
    const int *sample;
} df_gemm_arguments;

typedef struct df_decode_arguments {
    df_matrix from;
    df_rows_view out;
    long rows, cols;
    /* For a spot check, which takes these rows along y, and only reads `out`. */
    const int *sample;
    struct df_spot_value *values;
} df_decode_arguments;

/* Puts activations' block scales in cuBLASLt's tiles, and sets its alpha and beta. */
typedef struct df_tile_arguments {
    df_rows_view blocks;
    char *tiles;
    const float *x_scale, *w_scale;
    float *alpha, *beta;
    long rows, block_count, has_side;
} df_tile_arguments;

enum { DF_FLASH_QUERIES = 128, DF_FLASH_MAX_HEAD = 256, DF_FLASH_SHARED = 64 * 1024 };
/* The DiT's head size, the only one that cuDNN and the rotation's kernel are given. */
enum { DF_FLASH_HEAD = 128 };

typedef struct df_heads_view {
    char *data;
    long row_step, head_step;
} df_heads_view;

typedef struct df_attention_arguments {
    df_heads_view q, k, v, out;
    long queries, keys;
    long seen; /* query i sees at most the first `seen` + i keys */
} df_attention_arguments;

/* Quantised and sparse attention, as graph/attention.h lays its tensors out. */

enum {
    DF_BLOCK_ROWS = 64,
    DF_BLOCK_THREADS = 128,
    DF_STATS_BYTES = 1024,
    DF_PACKED_SCALES = 512,
    DF_PACKED_CODES = 768,
    DF_PACKED_BYTES = 8960,
    DF_SCALE_BYTES = 32, /* of the first eight keys, which cover all of a block's groups */
    DF_HOPPER_ATTENTION_SHARED = 72 * 1024 + 256,
    DF_HOPPER_ENTRIES_SHARED = 64, /* more, for VSA */
    DF_SUMMING_THREADS = 512,
    DF_ROUTED_BLOCKS = 16, /* of queries, by a warp */
    DF_SCORED_TILES = 16   /* of queries, by a thread block */
};
/* Which blocks of keys a main loop takes: all; a list, and the others' centroids; or a list of
 * blocks that may each be short. */
enum { DF_TAKES_ALL, DF_TAKES_CENTROIDS, DF_TAKES_TILES };
enum { DF_READ_ROWS, DF_READ_NORMED, DF_READ_SLOTS };

typedef struct df_rope_tables {
    df_rows_view cosines, sines;
    const float *weight;
    int pairs;
    float epsilon;
} df_rope_tables;

/* VSA's tile table; see graph/tiling.h. Other modes leave it zeroed. */
typedef struct df_block_entry {
    int rows, part_tiles, kept, tile_rows;
} df_block_entry;

typedef struct df_table_view {
    df_block_entry *blocks;
    int *row_in_slot, *slot_of_row;
} df_table_view;

/* One part of a tiling. */
typedef struct df_table_arguments {
    df_table_view table;
    int grid[3], box[3];
    int first_row, first_block, tile_blocks, part_tiles, kept, unused;
} df_table_arguments;

/* An op on the tiles' means or scores, with its two dense inputs. Each kernel uses a part. */
typedef struct df_select_arguments {
    df_heads_view sums;
    df_table_view table;
    const float *first, *second;
    void *out;
    int tiles, tile_blocks;
} df_select_arguments;

/* `out`, `gate` and `slot_of_row` start at the launch's first row. */
typedef struct df_untile_arguments {
    df_heads_view fine, out, gate, coarse;
    const int *slot_of_row;
    long rows;
    int heads, tile_slots;
} df_untile_arguments;

/* `out` has `blocks` blocks for each head. Slots are read from `x.data` alone. */
typedef struct df_prepare_arguments {
    df_heads_view x;
    df_rope_tables rope;
    const float *head_stats;
    char *out;
    long rows, blocks;
    int heads;
    float limit, least_peak;
    unsigned signs[4], slots; /* the latter of `table` */
    df_table_view table;
} df_prepare_arguments;

/* The summaries of blocks, and what is made from them. Each kernel uses a part. */
typedef struct df_route_arguments {
    df_heads_view blocks, centroids;
    float *moments, *head_stats;
    int *routes;
    long queries, keys, prefix_blocks;
    float tau;
    int real_keys; /* that a head's mean is over */
} df_route_arguments;

/* A row of a quantised tensor is a block. `out` holds `rows` rows from `first_row` on. */
typedef struct df_fast_arguments {
    df_heads_view q, k, v, k_centroids, v_centroids, routes, out;
    const float *v_stats;
    int queries, keys, first_row, rows;
    int blocks, tiles; /* of keys, and of keys and centroids together */
    float limit;
    unsigned zero;
    df_table_view table;
} df_fast_arguments;

/* Spot checks. */

#define DF_BF16_STEP 0x1p-7f /* the most between neighbours, as a share of the value */

/* The tested kernel's result, the plain kernel's, and how far rounding alone may part them. */
typedef struct df_spot_value {
    float got, want, slack;
} df_spot_value;

typedef struct df_spot_epilogue_arguments {
    df_gemm_arguments gemm;
    df_rows_view sums;
    df_spot_value *values;
} df_spot_epilogue_arguments;

/* Row sample[i] of `out` is query `first_row` + sample[i], which sees at most `seen` keys more than
 * its number. What a mode lacks is zero. A phase before the main loop has its `keys` rows or its
 * blocks in `k`, and its result in `out`.
 */
typedef struct df_spot_attention_arguments {
    df_heads_view q, k, v, out, k_centroids, v_centroids, routes;
    df_rope_tables q_rope, k_rope;
    const float *head_stats;
    const int *sample;
    df_spot_value *values;
    long first_row, keys, seen;
    unsigned group, signs[4];
    float limit, least_peak;
    int together; /* the blocks of keys that share a row's maximum */
    df_table_view table;
    long real_keys;
} df_spot_attention_arguments;

/* Of one of VSA's own phases: its inputs but for the table, and its result. */
typedef struct df_spot_tiles_arguments {
    df_heads_view in[3], out;
    df_table_view table;
    const int *sample;
    df_spot_value *values;
    long first_row;
    int tiles, tile_blocks;
} df_spot_tiles_arguments;

enum { DF_SOURCE_COPY, DF_SOURCE_NORM, DF_SOURCE_SWIGLU };
enum {
    DF_SINK_F32,
    DF_SINK_BF16,
    DF_SINK_ABSMAX,
    DF_SINK_INT8,
    DF_SINK_FP8_BY_ROW,
    DF_SINK_FP8,
    DF_SINK_NVFP4
};
enum { DF_ROW_RUN = 16, DF_ROW_THREADS = 512 };

typedef struct df_row_arguments {
    df_rows_view x, scale, shift, out;
    df_index_view index;
    const float *weight, *tensor_scale;
    int width, scales_at; /* the latter as in df_packed_row */
    float epsilon;
    int centre;
} df_row_arguments;

typedef struct df_rope_arguments {
    df_heads_view x, out;
    df_rope_tables rope;
    long heads;
} df_rope_arguments;

typedef struct df_gate_arguments {
    df_rows_view x, y, gate, out;
    df_index_view index;
    long width;
} df_gate_arguments;

/* A block takes `segment_rows` rows, and sums its share of the tables' gradients in `partials`.
 * Bit r of its word in `touched` says whether it met table row r. */
typedef struct df_backward_arguments {
    df_rows_view x, dout, table; /* for a gated residual, x is y and the table is the gate */
    df_index_view index;
    const float *weight;
    float *dx, *sums, *partials;
    unsigned long *touched;
    long rows, segment_rows, sum_count;
    int width, table_rows, segments, centre;
    float epsilon;
    int unused;
} df_backward_arguments;

enum { DF_UNFOLD_ROWS = 8 };

typedef struct df_unfold_axis {
    long length, step, results;
    int taps, stride, dilation, before, reflects, unused;
} df_unfold_axis;

/* `out` is dense [rows, width], and holds the unfolded rows from `first_row` on. */
typedef struct df_unfold_arguments {
    const char *x;
    char *out;
    long first_row, rows, width;
    df_unfold_axis axes[3];
} df_unfold_arguments;

enum { DF_SNAKE_RUN = 16 };

typedef struct df_snake_arguments {
    df_rows_view x;
    const float *table;
    float *out;
    long length, channels;
} df_snake_arguments;

enum { DF_MOVE_RANK = 8 };

/* Visits `count` positions of `shape`. A reduction reads `length` values at each. */
typedef struct df_move_arguments {
    const char *from;
    char *to;
    long count, rank, shape[DF_MOVE_RANK], from_steps[DF_MOVE_RANK], to_steps[DF_MOVE_RANK];
    long length, step;
} df_move_arguments;

typedef struct df_scatter_arguments {
    df_rows_view from;
    df_index_view index;
    float *to;
    long rows, width, count;
} df_scatter_arguments;

typedef struct df_bytes_arguments {
    char *to;
    long count;
    char bytes[256];
} df_bytes_arguments;

enum { DF_SPIN_CHAINS = 8 };

typedef struct df_count_arguments {
    int *to;
    long count;
} df_count_arguments;

#endif
