/* The memory of a clip's keyframes and references, and reading them within it. */
#ifndef DF_PIPELINE_PLAN_INPUTS_H
#define DF_PIPELINE_PLAN_INPUTS_H

#include "pipeline/clip.h"

/* The process's host memory at its peak while the unread scene is read. */
int64_t df_inputs_peak(const df_clip *c);
/* For a refusal: a clause on the input of the unread scene that takes the most. */
df_text df_inputs_describe_largest(const df_scene *scene);
/* Reads the scene, and counts it as held. `resized` tells whether any count of frames or samples
 * differs from what was probed. */
df_status df_inputs_read(df_clip *c, bool *resized);

#endif
