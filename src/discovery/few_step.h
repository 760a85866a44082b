/* Telling few-step models and adapters from others. Their tensors seldom show it, so this goes by
 * names, metadata and the files beside them. */
#ifndef DF_DISCOVERY_FEW_STEP_H
#define DF_DISCOVERY_FEW_STEP_H

#include "models/dit/dit.h"
#include "models/dit/recipes.h"

/* Where `convert` keeps what identified its source, as the text of a FastVideo manifest. */
#define DF_MANIFEST_KEY "fastvideo_inference"

/* Zeroed, the file is an ordinary one. */
typedef struct df_few_step {
    df_recipe recipe;
    const char *doubt; /* why it has no recipe, though it needs one; else NULL */
    df_text evidence;  /* "the name of FILE" */
    json_t *manifest;  /* of a FastH3 checkpoint; the caller frees it */
} df_few_step;

static inline bool df_is_few_step(const df_few_step *found)
{
    return found->recipe.title || found->doubt;
}

/* Fails for a FastH3 that ditfuse cannot run. */
df_status df_few_step_of_model(const df_dit *dit, df_few_step *out, df_error *err);
/* `size` is that of the model that it is for. */
df_status df_few_step_of_adapter(const df_checkpoint *file, const df_dit_size *size,
                                 df_few_step *out, df_error *err);

/* The steps that a file's name speaks of, as in `_4step`; 0 if none. */
int df_steps_in_name(const char *path);
/* Whether its name says that a Turbo adapter's scale is in its values already: it is a copy of
 * another rank, or a checkpoint that one was merged into. */
bool df_name_says_scaled(const char *path, bool is_adapter);

#endif
