/* Attaching LoRA files to a DiT, as side paths beside its linears. The files stay mapped. */
#ifndef DF_MODELS_ADAPTERS_LORA_H
#define DF_MODELS_ADAPTERS_LORA_H

#include "models/dit/dit.h"

#define DF_MAX_LORAS 16

typedef struct df_lora_choice {
    const char *path;
    double strength;
    double alpha;        /* in place of the file's; 0 if not given */
    double recipe_alpha; /* for modules of which the file gives none; 0 if no recipe does */
    int qkv_layout;      /* df_qkv_order of a fused qkv_proj's B, as the user states it */
} df_lora_choice;

typedef struct df_lora_result {
    int modules;
    double least_scale, most_scale; /* strength * alpha / rank */
    int64_t unused;                 /* tensors */
    df_error first_unused;          /* which, and why */
} df_lora_result;

/* Adds the modules of `file` that fit to any adapters that `dit` has, and counts the other tensors.
 * Fails if none fits. `file` and `arena` must outlive `dit`. */
df_status df_lora_attach(df_dit *dit, const df_checkpoint *file, df_lora_choice choice,
                         df_arena *arena, df_lora_result *out, df_error *err);

#endif
