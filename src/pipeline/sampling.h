/* All the steps of a run, with the state saved after each. */
#ifndef DF_PIPELINE_SAMPLING_H
#define DF_PIPELINE_SAMPLING_H

#include "pipeline/saved_state.h"
#include "stages/denoise/denoiser.h"

/* The model and the options that decide the sampler's result, for df_state_open, once the denoiser
 * is planned. NULL if there is no memory. */
json_t *df_sampling_settings(const df_job *job, const df_dit *dit, const df_sigmas *sigmas);
/* The most that a saved state of this target takes. */
int64_t df_sampling_state_bytes(const df_media *target);

/* Takes the steps that are left. `request` is the denoiser's; if there is a state to resume from,
 * it replaces the target's noise. `out` borrows the result from the denoiser. */
df_status df_sample(df_denoiser *denoiser, df_request *request, df_saved_state *state,
                    df_media *out);

/* Passes on `status`, and if that is a failure, adds how to go on from the saved state. */
df_status df_sampling_advise(const df_saved_state *state, df_status status);

#endif
