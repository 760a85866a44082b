/* A clip of one frame and no sound, by MiniMax-H3-Image or by the video model. */
#ifndef DF_PIPELINE_STILL_H
#define DF_PIPELINE_STILL_H

#include "pipeline/latents.h"
#include "pipeline/pipeline.h"
#include "pipeline/scene.h"

/* Has [width, height] in the settings of MiniMax-H3-Image's pictures. Their `width` and `height`
 * are the size that was asked for. */
#define DF_SETTINGS_IMAGE_CANVAS "image_canvas"

/* Decides whether the call makes a still, and if so sets its options' frames to 1. Refuses the
 * options that do not apply to what it makes. */
df_status df_still_decide(df_pipeline *pipeline, bool *is_still);
/* In place of df_scene_load, once the DiT is open. */
df_status df_still_load_scene(const df_pipeline *pipeline, const df_dit *dit, const char *prompt,
                              df_arena *arena, df_scene *out);
/* What decoding needs of the scene of MiniMax-H3-Image's latents. Leaves `out` alone for others. */
df_status df_still_recall_scene(const df_latents *latents, df_scene *out, df_error *err);

#endif
