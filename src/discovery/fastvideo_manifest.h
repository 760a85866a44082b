/* fastvideo_inference.json, in which FastVideo's folders say how their DiT is to be sampled. */
#ifndef DF_DISCOVERY_FASTVIDEO_MANIFEST_H
#define DF_DISCOVERY_FASTVIDEO_MANIFEST_H

#include "formats/checkpoint.h"
#include "models/dit/recipes.h"

/* Loads the one in the checkpoint's folder, or above a folder named `transformer`, and sets its
 * `path`. Changes neither if there is none. */
df_status df_fastvideo_manifest_find(const df_checkpoint *checkpoint, json_t **out, df_text *path,
                                     df_error *err);
/* Lays what it states over `recipe`, which may be none: then only a list of steps makes one.
 * Refuses settings that ditfuse cannot follow. */
df_status df_fastvideo_manifest_apply(const json_t *manifest, df_recipe *recipe, df_error *err);

#endif
