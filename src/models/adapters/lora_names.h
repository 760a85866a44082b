/* Which layer of a DiT a LoRA's module is for, in any of the published spellings. */
#ifndef DF_MODELS_ADAPTERS_LORA_NAMES_H
#define DF_MODELS_ADAPTERS_LORA_NAMES_H

#include "models/dit/dit.h"

/* The rows of a weight that a module's B covers. */
typedef struct df_lora_target {
    df_weight *weight; /* NULL if the model has no such layer */
    int64_t first_row, rows;
    df_row_order order; /* of B */
    bool is_qkv, is_adaln;
} df_lora_target;

typedef struct df_lora_module {
    df_text stem; /* what its tensors' names start with */
    df_text up;   /* B's name */
    df_lora_target target;
} df_lora_module;

/* Whether `name` is that of some module's A. If so, fills `out`. */
bool df_lora_module_of(df_dit *dit, const char *name, df_lora_module *out);

#endif
