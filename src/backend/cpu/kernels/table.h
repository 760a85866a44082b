/* Compiles the kernels for the including file's instruction set. TABLE(name, products) is their
 * table, and `products` are their own. */
#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/elementwise.h"
#include "backend/cpu/kernels/fast_attention.h"
#include "backend/cpu/kernels/packed_weights.h"
#include "backend/cpu/kernels/products.h"
#include "backend/cpu/kernels/quantise.h"
#include "backend/cpu/kernels/rows.h"
#include "backend/cpu/kernels/snake.h"
#include "backend/cpu/kernels/transpose.h"
#include "backend/cpu/kernels/weights.h"

#ifdef DF_EMULATE_X86
#define GENERATED_FLAGS "" /* generated kernels run natively, on a CPU that may lack the set */
#else
#define GENERATED_FLAGS COMPILER_FLAGS
#endif

static const df_cpu_products products = VECTOR_PRODUCTS;

/* clang-format off */
#define TABLE(table_name, table_products) {                                                        \
    .name = (table_name),                                                                          \
    .products = (table_products),                                                                  \
    .compiler_flags = GENERATED_FLAGS,                                                             \
    .transpose = transpose,                                                                        \
    .decode = {[DF_FORMAT_F32] = decode_f32,                                                       \
               [DF_FORMAT_F16] = decode_f16,                                                       \
               [DF_FORMAT_BF16] = decode_bf16,                                                     \
               [DF_FORMAT_INT8] = decode_int8,                                                     \
               [DF_FORMAT_NVFP4] = decode_nvfp4,                                                   \
               [DF_FORMAT_FP8] = decode_fp8,                                                       \
               [DF_FORMAT_E5M2] = decode_e5m2,                                                     \
               [DF_FORMAT_MXFP8] = decode_mxfp8,                                                   \
               [DF_FORMAT_W4A4] = decode_w4a4,                                                     \
               [DF_FORMAT_W4A8] = decode_w4a8,                                                     \
               [DF_FORMAT_W6A8] = decode_w6a8,                                                     \
               [DF_FORMAT_NF4] = decode_nf4,                                                       \
               [DF_FORMAT_MLX] = decode_mlx,                                                       \
               [DF_FORMAT_FP8_BLOCK] = decode_fp8_block,                                           \
               [DF_FORMAT_QUANTO] = decode_int8,                                                   \
               EACH_GGUF(GGUF_ENTRY)},                                                             \
    .decode_nvfp4_row = decode_nvfp4_row,                                                          \
    .int8_per_word = INT8_PER_WORD,                                                                \
    .pack_int8_row = pack_int8_row,                                                                \
    .pack_int8_weights = pack_int8_weights,                                                        \
    .scale_sums = scale_sums,                                                                      \
    .attention_queries = ATTENTION_QUERIES,                                                        \
    .attention_rows = ATTENTION_ROWS,                                                              \
    .attend = attend,                                                                              \
    .fast_queries = FAST_QUERIES,                                                                  \
    .attend_float = attend_float,                                                                  \
    .attend_sage = attend_sage,                                                                    \
    .hadamard = hadamard,                                                                          \
    .encode_row = encode_row,                                                                      \
    .ada_norm_backward = ada_norm_backward,                                                        \
    .gated_residual_backward = gated_residual_backward,                                            \
    .ada_norm = ada_norm,                                                                          \
    .gated_residual = gated_residual,                                                              \
    .qk_norm_rope = qk_norm_rope,                                                                  \
    .swiglu = swiglu,                                                                              \
    .rotate = rotate,                                                                              \
    .quantise_int8 = quantise_int8,                                                                \
    .nvfp4_scales = nvfp4_scales,                                                                  \
    .quantise_nvfp4 = quantise_nvfp4,                                                              \
    .absmax = row_absmax,                                                                          \
    .snake = snake,                                                                                \
    .f32_loops = {[DF_OP_SELECT] = loop_select_f32, DF_EACH_ELEMENTWISE(F32_ENTRY)},               \
    .f32_folds = {fold_add_f32, fold_maximum_f32, fold_minimum_f32},                               \
    .unpack = {[DF_BOOL] = unpack_bool,                                                            \
               [DF_F16] = unpack_f16,                                                              \
               [DF_BF16] = unpack_bf16,                                                            \
               [DF_E4M3] = unpack_e4m3,                                                            \
               [DF_E2M1] = unpack_e2m1},                                                           \
    .pack =                                                                                        \
        {[DF_F16] = pack_f16, [DF_BF16] = pack_bf16, [DF_E4M3] = pack_e4m3, [DF_E2M1] = pack_e2m1},\
    .copy = copy,                                                                                  \
    .copy_rows = copy_rows,                                                                        \
    .stream = stream,                                                                              \
}
/* clang-format on */
