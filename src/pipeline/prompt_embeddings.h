/* Reading the embeddings that a prompt names. */
#ifndef DF_PIPELINE_PROMPT_EMBEDDINGS_H
#define DF_PIPELINE_PROMPT_EMBEDDINGS_H

#include "pipeline/models.h"
#include "pipeline/scene.h"

/* The scene's sequence. Unless the prompt is to be taken literally, its tags are checked, and its
 * embeddings are copied into `arena`, so that nothing done to their files afterwards matters. */
df_status df_prompt_sequence(const df_models *models, const df_options *options,
                             const df_scene *scene, df_arena *arena, df_sequence *out,
                             df_error *err);
/* Notes each embedding's file. */
void df_prompt_announce(const df_sequence *sequence, const df_observer *observer);

#endif
