/* Pictures and sound as the models take them. Neither owns its values. */
#ifndef DF_MODELS_MEDIA_H
#define DF_MODELS_MEDIA_H

#include "base/common.h"
#include "ditfuse/media.h"

#define DF_SAMPLES_PER_LATENT 800

/* Stereo, at DF_SAMPLE_RATE. */
typedef struct df_sound {
    int64_t samples;
    const float *values; /* [2, samples], left first */
} df_sound;

#endif
