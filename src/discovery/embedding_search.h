/* Finding the file that a prompt's `embedding:NAME` stands for. Prompts may come from anyone, so a
 * name leads only downwards from the folders of embeddings. */
#ifndef DF_DISCOVERY_EMBEDDING_SEARCH_H
#define DF_DISCOVERY_EMBEDDING_SEARCH_H

#include "base/arena.h"
#include "base/error.h"

/* Those folders are `embeddings` in `folder` or in its `models`, and any that its ComfyUI install
 * adds. NAME is a path from one of them or, failing that, from a folder below, with or without its
 * extension. Only a safetensors file is accepted. `folder` may be NULL. */
df_status df_search_embedding(const char *folder, const char *name, df_arena *arena,
                              const char **out, df_error *err);

#endif
