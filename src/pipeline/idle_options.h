/* Options that have nothing to act on in a scene. */
#ifndef DF_PIPELINE_IDLE_OPTIONS_H
#define DF_PIPELINE_IDLE_OPTIONS_H

#include "pipeline/scene.h"

/* Refuses those that the clip was given. Those that are only a pipeline's defaults are reset, so
 * that the clip's settings hold nothing that --from would refuse. */
df_status df_drop_idle_options(const df_scene *scene, df_options *options, df_error *err);

#endif
