/* What an adapter says of itself beside its tensors: PEFT's configuration, and its metadata. */
#ifndef DF_MODELS_ADAPTERS_LORA_CONFIG_H
#define DF_MODELS_ADAPTERS_LORA_CONFIG_H

#include "models/adapters/lora_names.h"

typedef struct df_lora_choice {
    const char *path;
    double strength;
    double alpha;        /* in place of the file's; 0 if not given */
    double recipe_alpha; /* for modules of which the file gives none; 0 if no recipe does */
    int qkv_layout;      /* df_qkv_order of a fused qkv_proj's B, as the user states it */
} df_lora_choice;

/* Zeroed, there is none. */
typedef struct df_lora_config {
    json_t *peft;        /* the DiT's settings, without a component's name before them */
    const char *path;    /* of adapter_config.json; NULL if they are in the metadata */
    const char *unknown; /* a setting that is on, and that may or may not matter */
} df_lora_config;

/* Refuses settings that would need other arithmetic. Close `out` after a failure too. */
df_status df_lora_config_read(const df_checkpoint *file, df_arena *arena, df_lora_config *out,
                              df_error *err);
void df_lora_config_close(df_lora_config *config);

/* An adapter's file, with all that decides how it is read. */
typedef struct df_lora {
    df_checkpoint file;
    df_lora_config config;
    df_lora_choice choice;
} df_lora;

typedef struct df_lora_scale {
    double factor;   /* of the module's product, at a strength of 1 */
    bool is_assumed; /* nothing gives an alpha, and its format defines none */
    /* It is not 1, and no tensor, --lora-alpha, `alpha` or lora_adapter_metadata's lora_alpha tells
     * it, so a digest must have it too. */
    bool is_derived;
} df_lora_scale;

/* Whether the modules have one rank, as a trainer or a distiller leaves them. If not, a later tool
 * has resized or merged them, and the alpha that they were trained with is in their values. */
bool df_lora_ranks_agree(const df_lora_module *modules, int count);
/* `as_trained` is that. */
df_status df_lora_scale_of(const df_lora *lora, const df_lora_module *module, bool as_trained,
                           df_lora_scale *out, df_error *err);
/* The order of the module's rows. Refuses one that only the user can know. */
df_status df_lora_order_of(const df_lora *lora, const df_lora_module *module, df_row_order *out,
                           df_error *err);
/* Whether it is a whole distilled model, of which no part is optional. */
bool df_lora_is_distilled(const df_checkpoint *file);
/* A number in the metadata; NaN if it is none, and `absent` without the key. */
double df_lora_metadata_number(const df_checkpoint *file, const char *key, double absent);

#endif
