/* The latents that a round of tiles needs, taken from a film that is too long to hold. */
#ifndef DF_STAGES_VIDEO_LATENT_FEED_H
#define DF_STAGES_VIDEO_LATENT_FEED_H

#include "models/geometry.h"
#include "runtime/stage.h"

typedef struct df_latent_feed {
    const df_stage_context *context;
    const float *film; /* [24, T, h, w]; only the first rank's is read */
    df_latent_size film_size;
    /* The excerpt, from latent frame `first` of the film. */
    float *values;
    df_latent_size size;
    int64_t first;
} df_latent_feed;

/* Reserves room for `most_frames` latent frames, so `out` must stay where it is. */
void df_latent_feed_plan(df_stage *stage, const float *film, df_latent_size size,
                         int64_t most_frames, df_latent_feed *out);
/* Makes those latent frames the excerpt. All ranks call it together. */
df_status df_latent_feed_turn_to(df_latent_feed *feed, df_range frames);

#endif
