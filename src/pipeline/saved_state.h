/* The sampler's state on disk, so that a run that stops loses at most one step.
 *
 * It is OUTPUT.state.safetensors, or, where that cannot be written, a file in the cache folder. Of
 * several ranks only the first has it; the others learn just the step that was resumed. */
#ifndef DF_PIPELINE_SAVED_STATE_H
#define DF_PIPELINE_SAVED_STATE_H

#include "pipeline/latents.h"
#include "tasks/job.h"

enum { DF_STATE_PLACES = 2 };

/* The key of settings that are for people, and may differ in a resumed run. */
#define DF_SETTINGS_NOTES "notes"

/* Zeroed, it is closed. */
typedef struct df_saved_state {
    df_job *job;
    const char *places[DF_STATE_PLACES]; /* either may be NULL */
    const char *path;                    /* of this run's latest state; NULL until there is one */
    int step, steps;                     /* that it holds, of how many */
    char *settings;
    df_checkpoint file;
    df_latents resumed; /* what --resume found; its `step` is 0 if nothing */
    int warned;         /* the last place that could not be written, from 1 */
} df_saved_state;

/* `settings`, which this takes over, is an object of all that decides the result. With --resume it
 * loads the state, and refuses one with other settings. A key that a later version adds must be
 * left out where it has the value that earlier versions implied. Writes nothing. Close `out`
 * after a failure too. */
df_status df_state_open(df_job *job, json_t *settings, df_saved_state *out);
/* Before step 1: refuses if there is no room for the state and `output_bytes`, and sets aside an
 * earlier run's state, in case --resume was forgotten. */
df_status df_state_begin(df_saved_state *state, int64_t state_bytes, int64_t output_bytes);
/* A failure only warns, as the run itself can go on. */
void df_state_save(df_saved_state *state, df_latents latents);
/* Once the output is safe. */
void df_state_remove(df_saved_state *state);
void df_state_close(df_saved_state *state);

#endif
