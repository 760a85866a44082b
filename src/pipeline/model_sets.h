/* A pipeline's models for clips and for stills, which are the same unless its folder has
 * MiniMax-H3-Image or a VAE that is tuned for stills. */
#ifndef DF_PIPELINE_MODEL_SETS_H
#define DF_PIPELINE_MODEL_SETS_H

#include "pipeline/models.h"

/* The set in use is the pipeline's `models`, and the other waits here. A set points into itself, so
 * it is opened, used and closed only in that one place. Zeroed, there is no other. */
typedef struct df_model_sets {
    bool differ;
    bool stills_in_use;
    bool makes_clips; /* false until it is open, and with MiniMax-H3-Image alone */
    df_models waiting;
    df_error
        problem; /* if no set is waiting, why not; it is kept for the first clip that needs it */
} df_model_sets;

/* Fails only if the set that `options` ask for cannot be opened. */
df_status df_model_sets_open(df_model_sets *sets, df_models *in_use, const char *folder,
                             const df_options *options, const df_observer *observer, df_error *err);
df_status df_model_sets_choose(df_model_sets *sets, df_models *in_use, bool still, df_error *err);
/* Closes both. */
void df_model_sets_close(df_model_sets *sets, df_models *in_use);

#endif
