/* Telling H3's tokenizer from other models', and finding it near the weights. */
#ifndef DF_DISCOVERY_TOKENIZER_SEARCH_H
#define DF_DISCOVERY_TOKENIZER_SEARCH_H

#include "discovery/model_scan.h"

/* From worst to best. Qwen's vocabulary is H3's; the seven tokens that it lacks are built in. */
typedef enum df_tokenizer_kind {
    DF_TOKENIZER_NONE,
    DF_TOKENIZER_OTHER,
    DF_TOKENIZER_QWEN,
    DF_TOKENIZER_H3
} df_tokenizer_kind;

/* By a glance at the files in `folder`. */
df_tokenizer_kind df_tokenizer_kind_of(const char *folder);

/* The best of those in `found`, beside `encoder`, or in a ComfyUI install around `encoder` or
 * `folder`, either of which may be NULL. `*out` is NULL if there is none. */
df_status df_search_tokenizer(const df_found *found, const char *folder, const char *encoder,
                              df_arena *arena, const char **out, df_error *err);

#endif
