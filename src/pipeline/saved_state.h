/* The sampler's state on disk, so that a run that stops loses at most one step.
 *
 * It is OUTPUT.state.safetensors, or, where that cannot be written, a file in the cache folder. Of
 * several ranks only the first has it; the others learn just the step that was resumed. */
#ifndef DF_PIPELINE_SAVED_STATE_H
#define DF_PIPELINE_SAVED_STATE_H

#include "pipeline/latents.h"
#include "pipeline/pipeline.h"

enum { DF_STATE_PLACES = 2 };

/* The key of settings that are for people, and may differ in a resumed run. */
#define DF_SETTINGS_NOTES "notes"

/* Zeroed, it is closed. */
typedef struct df_saved_state {
    df_pipeline *pipeline;
    df_arena arena;
    const char *places[DF_STATE_PLACES]; /* either may be NULL */
    const char *path;                    /* of this run's latest state; NULL until there is one */
    int step, steps;                     /* that it holds, of how many */
    char *settings;
    char *rounding; /* see df_latents */
    df_checkpoint file;
    df_latents resumed; /* what --resume found; its `step` is 0 if nothing */
    int warned;         /* the last place that could not be written, from 1 */
} df_saved_state;

/* Finds the places for the call's output, and with --resume loads the state. Writes nothing. Close
 * `out` after a failure too. */
df_status df_state_open(df_pipeline *pipeline, df_saved_state *out);
/* Whether the call's output has a sound state with these settings, which this takes over. Tuned
 * plans are not compared, so the denoiser need not be planned. */
bool df_state_matches(df_pipeline *pipeline, json_t *settings);
/* The seed of the run that is resumed, as text; empty if there is none. */
df_text df_state_seed(const df_saved_state *state);
/* `settings`, which this takes over, is an object of all that decides the result. Refuses a resumed
 * state that has others. A key that a later version adds must be left out where it has the value
 * that earlier versions implied. */
df_status df_state_settle(df_saved_state *state, json_t *settings);
/* Before step 1: refuses if there is no room for the state and `output_bytes`, and sets aside an
 * earlier run's state, in case --resume was forgotten. */
df_status df_state_begin(df_saved_state *state, int64_t state_bytes, int64_t output_bytes);
/* A failure only warns, as the run itself can go on. */
void df_state_save(df_saved_state *state, df_latents latents);
/* Once the output is safe. */
void df_state_remove(df_saved_state *state);
/* Passes on `status`, and if that is a failure, adds how to go on from the saved state. */
df_status df_state_advise(const df_saved_state *state, df_status status);
void df_state_close(df_saved_state *state);

#endif
