/* All the steps of a run, with the state saved after each and any trace and previews on the way. */
#ifndef DF_PIPELINE_SAMPLING_H
#define DF_PIPELINE_SAMPLING_H

#include "pipeline/preview.h"
#include "pipeline/saved_state.h"
#include "pipeline/trace.h"

/* Zeroed, it is closed. df_state_close closes it. */
typedef struct df_sampling {
    df_denoiser denoiser;
    df_trace trace;
    df_previews previews;
    df_saved_state state;
    df_array sound; /* that the clip is given, which is saved with its latents */
} df_sampling;

/* Fits the denoiser to the pipeline's main stage. */
df_status df_sampling_plan(df_pipeline *pipeline, const df_dit *dit, const df_request *request,
                           df_sampling *sampling);
/* The model, the options and the kernels that decide the sampler's result. Tuned plans are among
 * them only once the denoiser is planned. NULL if there is no memory. */
json_t *df_sampling_settings(const df_pipeline *pipeline, const df_opened_dit *opened);
/* Adds the digests of every byte of the DiT and of its LoRAs, for the sources. */
df_status df_sampling_add_digests(const df_pipeline *pipeline, const df_opened_dit *opened,
                                  json_t *digests);
/* The most that a saved state of this target takes. */
int64_t df_sampling_state_bytes(const df_media *target);

/* Takes the steps that are left, on the allocated stage. `request` is the denoiser's; if there is a
 * state to resume from, it replaces the target's noise. `out` borrows the result from the denoiser.
 */
df_status df_sample(df_pipeline *pipeline, df_sampling *sampling, df_request *request,
                    df_media *out);

#endif
