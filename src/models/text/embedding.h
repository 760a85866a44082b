/* ComfyUI's prompt embeddings: how a prompt names one, and what its file holds. */
#ifndef DF_MODELS_TEXT_EMBEDDING_H
#define DF_MODELS_TEXT_EMBEDDING_H

#include "formats/checkpoint.h"

#define DF_EMBEDDING_TAG "embedding:"
#define DF_EMBEDDING_KEY "qwen3vl_32b"

typedef struct df_prompt_cut {
    const char *words; /* before the name */
    const char *name;  /* NULL in the last cut */
} df_prompt_cut;

/* Cuts a prompt as ComfyUI does. A tag starts the prompt or follows white space, and its name ends
 * at white space, `<`, `[` or trailing commas. From there to the next tag, single spaces join the
 * words. A tag after punctuation, which ComfyUI reads as words, is refused. */
df_status df_prompt_cut_up(const char *prompt, df_arena *arena, df_prompt_cut **out, int *count,
                           df_error *err);

/* The file's rows, which must be finite and `width` wide. */
df_status df_embedding_bind(const df_checkpoint *file, int64_t width, df_array *out, df_error *err);

#endif
