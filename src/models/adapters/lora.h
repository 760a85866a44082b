/* Attaching adapters to a DiT: terms beside its linears, and changes to its vectors, gates and
 * heads. The files stay mapped, and no matrix is merged. */
#ifndef DF_MODELS_ADAPTERS_LORA_H
#define DF_MODELS_ADAPTERS_LORA_H

#include "models/adapters/lora_config.h"

#define DF_MAX_LORAS 16

typedef struct df_lora_result {
    int modules;
    int scaled;                     /* those with a low-rank or LoKr update */
    double least_scale, most_scale; /* of these: strength * alpha / rank */
    int assumed;                    /* those of them for which nothing gives an alpha */
    int diffs, replaced, heads;     /* tensors that are added or put in place; steps with heads */
    int64_t unused;                 /* tensors */
    df_error first_unused;          /* which, and why */
    /* Of the scales and row orders that neither its tensors nor `alpha` tell; zeros if none. */
    df_digest reading;
} df_lora_result;

/* The width of the time embedding that its AdaLN modules need and a pruned `dit` lacks (see
 * time_curve.h); 0 if there are none, or if no embedding would do. */
df_status df_lora_full_width(df_dit *dit, const df_lora *lora, int64_t *out, df_error *err);

/* Adds the modules that fit to any adapters that `dit` has, and counts the other tensors. Fails if
 * none fits, or one that the model would be wrong without; `dit` is then of no use. `lora`'s file
 * and `arena` must outlive `dit`. */
df_status df_lora_attach(df_dit *dit, const df_lora *lora, int threads, df_arena *arena,
                         df_lora_result *out, df_error *err);

#endif
