#include "graph/attention_method.h"

const df_attention_traits df_attention_modes[DF_ATTENTION_MODES] = {
    [DF_ATTENTION_EXACT] = {.dense = DF_ATTENTION_EXACT},
    [DF_ATTENTION_SAGE2] = {.cuda_path = "attention_sage2",
                            .quantises = true,
                            .values = DF_E4M3,
                            .int8_share = 0.5, /* only the first of its two products */
                            .dense = DF_ATTENTION_SAGE2},
    [DF_ATTENTION_INT8] = {.cuda_path = "attention_int8",
                           .quantises = true,
                           .rotates = true,
                           .values = DF_I8,
                           .int8_share = 1,
                           .dense = DF_ATTENTION_INT8},
    [DF_ATTENTION_SOL] = {.cuda_path = "attention_sol_bf16",
                          .sparse = true,
                          .values = DF_I8,
                          .dense = DF_ATTENTION_EXACT},
    [DF_ATTENTION_SOL_INT8] = {.cuda_path = "attention_sol_int8",
                               .sparse = true,
                               .quantises = true,
                               .rotates = true,
                               .values = DF_I8,
                               .int8_share = 1,
                               .dense = DF_ATTENTION_INT8},
};
