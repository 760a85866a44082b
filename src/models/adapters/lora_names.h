/* An adapter's tensors as modules, and which layer of a DiT each is for, in any published spelling.
 */
#ifndef DF_MODELS_ADAPTERS_LORA_NAMES_H
#define DF_MODELS_ADAPTERS_LORA_NAMES_H

#include "models/dit/dit.h"

/* What a tensor is to its module. */
typedef enum df_lora_role {
    DF_LORA_ALPHA,
    DF_LORA_A,
    DF_LORA_B,
    DF_LORA_MAGNITUDE,
    DF_LOKR_W1, /* each is followed by its two low-rank factors */
    DF_LOKR_W1_A,
    DF_LOKR_W1_B,
    DF_LOKR_W2,
    DF_LOKR_W2_A,
    DF_LOKR_W2_B,
    DF_LORA_DIFF,
    DF_LORA_DIFF_BIAS,
    DF_LORA_SET, /* takes the place of the layer's weight */
    DF_LORA_SET_BIAS,
    DF_LORA_UNSUPPORTED,
    DF_LORA_ROLES
} df_lora_role;

typedef struct df_lora_ending {
    const char *text;
    df_lora_role role;
    const char *note; /* an A's is its B's ending; an unsupported one's says what it is */
} df_lora_ending;

/* NULL if the name has none that is known. */
const df_lora_ending *df_lora_ending_of(const char *name);

/* The layers that adapters treat unlike the others. */
typedef enum df_lora_layer {
    DF_LORA_OTHER,
    DF_LORA_FUSED_QKV,
    DF_LORA_ADALN,
    DF_LORA_GATE,
    DF_LORA_TIME_EMBEDDER,
    DF_LORA_TIME_TABLE,
    DF_LORA_VIDEO_OUT,
    DF_LORA_AUDIO_OUT
} df_lora_layer;

/* The rows of a weight that a module covers. */
typedef struct df_lora_target {
    /* NULL if the name is no layer's; without a format if only other forms of H3 have it. */
    df_weight *weight;
    df_lora_layer layer;
    bool is_linear;
    int64_t first_row, rows, cols;
    df_row_order order; /* of the module's rows */
    bool full_width;    /* it is for the AdaLN that a pruned one was made from */
} df_lora_target;

typedef struct df_lora_module {
    const char *stem; /* what its tensors' names start with */
    const char *name; /* that, without a tool's prefixes */
    const df_stored *of[DF_LORA_ROLES];
    df_lora_target target; /* with the order that such names usually have */
} df_lora_module;

/* In the order of their names. A tensor with no known ending, or whose role another has, is in
 * none. */
df_status df_lora_list_modules(df_dit *dit, const df_checkpoint *file, df_arena *arena,
                               df_lora_module **out, int *count, df_error *err);
/* Of the tensor that says most about it, for messages. */
const char *df_lora_name_of(const df_lora_module *module);
bool df_lora_is_lokr(const df_lora_module *module);
/* What a checked module's alpha is divided by; 0 if it has no low-rank factors. */
int64_t df_lora_rank_of(const df_lora_module *module);
/* PEFT's own ending on a fused qkv_proj. DiffSynth writes it, in its model file's order of rows. */
bool df_lora_order_is_unknown(const df_lora_module *module);

#endif
