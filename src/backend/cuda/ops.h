/* The CUDA back end's drivers of ops. Each `supports` looks at a graph's node, and holds for any
 * chunk of its rows. */
#ifndef DF_BACKEND_CUDA_OPS_H
#define DF_BACKEND_CUDA_OPS_H

#include "backend/cuda/device.h"
#include "base/hash.h"

/* views.c: tensors as the kernels take them. */

/* Whether all axes but the last act as one, and the last is dense. */
bool df_is_rows(const df_layout *layout);
/* Whether every run along the value's last axis is dense and starts on 16 bytes, even as BF16. */
bool df_is_aligned(const df_graph *graph, df_value value);
/* Whether an index fits a df_index_view. */
bool df_is_index(const df_layout *layout);
df_rows_view df_rows_view_of(const df_tensor *tensor);
df_heads_view df_heads_view_of(const df_tensor *tensor);
/* Of a tensor [H, blocks, ...], whose blocks count as rows. */
df_heads_view df_blocks_view_of(const df_tensor *tensor);
df_index_view df_index_view_of(const df_tensor *tensor);
/* `table` is the tile table of the launch's tiling. */
df_table_view df_table_view_of(const df_launch *launch, const df_tensor *table);
/* From a Q/K norm's (w) or (w, cos, sin), which are the launch's inputs from `first` on. */
df_rope_tables df_rope_tables_of(const df_launch *launch, int first);
int64_t df_row_count(const df_layout *layout);
/* The kernels' name for F32 or BF16. */
const char *df_kernel_type(df_dtype dtype);
/* The same for the codes of a quantised V. */
df_codes df_value_codes(df_dtype values);

/* A block that holds a row of `runs` runs, `each` a thread. */
typedef struct df_row_block {
    int threads, each;
} df_row_block;

enum { DF_MOST_RUNS = 4 * DF_ROW_THREADS };
df_row_block df_row_block_for(int64_t runs);

/* weights.c */

typedef struct df_device_matrix {
    df_codes codes;
    df_matrix view;
    const df_weight *packed; /* with DF_CODES_PACKED */
} df_device_matrix;

typedef struct df_device_weight {
    df_device_matrix matrix;
    const float *bias, *pre_quant_scale, *input_scale; /* the first is NULL if there is none */
    const uint16_t *bf16_bias; /* cuBLASLt wants a bias of the result's type */
} df_device_weight;

df_weight_room df_cuda_weight_room(const df_weight *weight, const df_node *user);
df_status df_cuda_load_weight(df_device *device, const df_weight *weight, const df_node *user,
                              void *copy, void *spare, df_error *err);
df_device_weight df_cuda_weight_of(const df_launch *launch);
/* Rows from `first` on, which is a multiple of 128. */
df_device_matrix df_matrix_from(df_device_matrix matrix, int64_t first);
void df_cuda_decode(df_cuda *cuda, df_device_matrix from, int64_t rows, int64_t cols,
                    df_dtype dtype, void *out);

/* expand.c */

static inline bool df_is_expanded(const df_weight *weight)
{
    return weight->format->id > DF_FORMAT_FP8;
}

/* The most that a row takes of `codes` and of `blocks`, and what goes there. */
int64_t df_expanded_code_bytes(const df_weight *weight);
int64_t df_expanded_block_bytes(const df_weight *weight);
df_bytes df_expanded_codes(const df_weight *weight, df_weight_row row);
void df_fill_expanded_blocks(const df_weight *weight, df_weight_row row, char *out);
/* To F32, BF16 or, from a matrix without row scales, I8. */
void df_cuda_expand(df_cuda *cuda, df_device_matrix from, int64_t rows, df_dtype dtype, void *out);

/* gemm.c */

/* n counts the result's columns, and `arguments` holds the rest. */
typedef struct df_gemm {
    df_codes x_codes, w_codes;
    df_dtype out;
    int epilogue;
    df_gemm_arguments arguments;
    df_dtype side;
    const df_weight *packed;
    const uint16_t *bf16_bias; /* beside any bias in `arguments` */
} df_gemm;

static inline int64_t df_gemm_weight_rows(const df_gemm *gemm)
{
    return gemm->arguments.n * (gemm->epilogue == DF_GEMM_SWIGLU ? 2 : 1);
}

/* The macros of epilogue.cuh. */
df_text df_epilogue_variant(const df_gemm *gemm);

/* Takes any codes and alignment, but no epilogue. */
void df_cuda_plain_gemm(df_cuda *cuda, const df_gemm *gemm);
/* For BF16, INT8 or E4M3 codes, in rows that start on 16 bytes. */
void df_cuda_tensor_core_gemm(df_cuda *cuda, const df_gemm *gemm);

/* hopper_gemm.c and library_gemm.c. These want the same alignment, and return false if another
 * kernel must make the result. */

/* For INT8 codes. */
bool df_cuda_hopper_gemm(df_cuda *cuda, const df_gemm *gemm);
/* For the function of that operand. */
int64_t df_library_gemm_scratch(df_operand operand, int64_t rows, const df_weight *weight);
/* Only the first takes an epilogue and a bias. */
bool df_library_gemm_int8(df_cuda *cuda, const df_gemm *gemm, char *scratch);
bool df_library_gemm_fp8_rows(df_cuda *cuda, const df_gemm *gemm, char *scratch);
bool df_library_gemm_nvfp4(df_cuda *cuda, const df_gemm *gemm, char *scratch);

/* linear.c */

bool df_cuda_supports_linear(const df_cuda *cuda, const df_graph *graph, const df_node *node);
int64_t df_cuda_linear_scratch(const df_cuda *cuda, const df_graph *graph, const df_node *node,
                               int64_t rows);
void df_cuda_linear(df_cuda *cuda, const df_launch *launch);

/* attention.c */

bool df_cuda_supports_attention(const df_graph *graph, const df_node *node);
void df_cuda_attention(df_cuda *cuda, const df_launch *launch);
/* How many heads of a result [queries, H, C] one launch may take; a multiple of `group`. */
int64_t df_cuda_heads_at_once(const df_cuda *cuda, const df_shape *out, int64_t keys,
                              int64_t group);

/* attention_phases.c */

bool df_cuda_supports_phase(const df_cuda *cuda, const df_graph *graph, const df_node *node);
void df_cuda_phase(df_cuda *cuda, const df_launch *launch);

/* tile_phases.c */

void df_cuda_tile_phase(df_cuda *cuda, const df_launch *launch);

/* rows.c: the forward composites, and producers. */

bool df_cuda_supports_rows(const df_cuda *cuda, const df_graph *graph, const df_node *node);
void df_cuda_rows(df_cuda *cuda, const df_launch *launch);

/* unfold.c */

bool df_cuda_supports_unfold(const df_node *node);
void df_cuda_unfold(df_cuda *cuda, const df_launch *launch);

/* snake.c */

void df_cuda_snake(df_cuda *cuda, const df_launch *launch);

/* backward.c */

bool df_cuda_supports_backward(const df_cuda *cuda, const df_graph *graph, const df_node *node);
int64_t df_cuda_backward_scratch(const df_graph *graph, const df_node *node);
void df_cuda_backward(df_cuda *cuda, const df_launch *launch);

/* move.c: sources, and the row ops that no region takes. */

bool df_cuda_supports_move(const df_graph *graph, const df_node *node);
void df_cuda_move(df_cuda *cuda, const df_launch *launch);

/* plugin.c */

void df_cuda_plugin(df_cuda *cuda, const df_launch *launch);

/* nccl.c */

df_status df_cuda_connect(df_device *device, df_error *err);
df_status df_cuda_exchange(df_device *device, const df_message *messages, int count, df_error *err);
void df_cuda_disconnect(df_cuda *cuda);

/* plans.c */

const df_tuned_plan *df_cuda_plan_at(int index);
/* The paths that are on under a plan, which may be NULL. */
unsigned df_cuda_planned_paths(const df_cuda *cuda, const df_tuned_plan *plan);
/* Sets the choice and takes away paths, which the caller gives back after the launch. */
void df_cuda_follow_plan(df_cuda *cuda, const df_tuned_plan *plan);
bool df_cuda_plan_differs(df_device *device, const df_graph *graph, const df_launch *launch);

/* generated.c */

df_status df_cuda_prepare(df_device *device, const df_graph *graph, const df_node *node,
                          const df_observer *observer, const void **kernel, df_error *err);
int64_t df_cuda_generated_scratch(const df_node *node);
void df_cuda_generated(df_cuda *cuda, const df_launch *launch);
void df_cuda_free_regions(df_cuda *cuda);

#endif
