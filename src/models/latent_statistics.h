/* The mean and the deviation of each channel of a VAE's latents. */
#ifndef DF_MODELS_LATENT_STATISTICS_H
#define DF_MODELS_LATENT_STATISTICS_H

#include "formats/checkpoint.h"

#define DF_LATENT_MEANS "latents_mean"
#define DF_LATENT_DEVIATIONS "latents_std"

typedef struct df_latent_statistics {
    int channels;
    const float *published[2]; /* H3's means and deviations */
    float *out[2];
} df_latent_statistics;

/* From `config`, which may be NULL, since a file of narrow floats has rounded its tensors; else
 * from those. A VAE that has neither gets the published ones, with a note. */
df_status df_latent_statistics_read(const df_checkpoint *checkpoint, const json_t *config,
                                    df_latent_statistics statistics, const df_observer *observer,
                                    df_error *err);

#endif
