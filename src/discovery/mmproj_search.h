/* Finding the file in which llama.cpp keeps a text encoder's vision tower. */
#ifndef DF_DISCOVERY_MMPROJ_SEARCH_H
#define DF_DISCOVERY_MMPROJ_SEARCH_H

#include "formats/checkpoint.h"

/* The one that suits `encoder` beside it or, if none does, under `folder`, which may be NULL. With
 * none or several, `*out` is NULL and `reason` says so, and what to do. */
df_status df_search_mmproj(const df_checkpoint *encoder, const char *folder, df_arena *arena,
                           const char **out, df_error *reason, df_error *err);

#endif
