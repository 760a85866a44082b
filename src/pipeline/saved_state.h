/* The sampler's state on disk, so that a run that stops loses at most one step, and the same
 * command goes on by itself. Only --restart discards a state.
 *
 * It is OUTPUT.state.safetensors, or, where that cannot be written, a file in the user's state
 * folder. Whoever opens it must hold the output's lock. Of several ranks only the first has it; the
 * others learn just the step that was resumed.
 *
 * A film's state is that of one window. The windows before it are in a reel beside it, which is
 * always written first. */
#ifndef DF_PIPELINE_SAVED_STATE_H
#define DF_PIPELINE_SAVED_STATE_H

#include "pipeline/film/reel.h"
#include "pipeline/pipeline.h"

enum {
    DF_STATE_BESIDE_OUTPUT,
    DF_STATE_IN_OWN_FOLDER,
    DF_STATE_IN_CACHE, /* only read: the first release fell back to it */
    DF_STATE_PLACES
};

/* Zeroed, it is closed. */
typedef struct df_saved_state {
    df_pipeline *pipeline;
    df_arena arena;
    struct df_state_place {
        const char *path, *reel_path; /* may be NULL */
        df_checkpoint file;
        df_latents found; /* its `step` is 0 if nothing was */
    } places[DF_STATE_PLACES];
    df_latents resumed; /* the furthest of those */
    const char *path;   /* of this run's latest state; NULL until there is one */
    int step, steps;    /* that it holds, of how many */
    df_origin origin;   /* this run's */
    char *rounding;     /* see df_latents */
    int warned;         /* the last place that could not be written, from 1 */

    /* Of a film. */
    df_reel reel;
    const char *reel_path; /* NULL for a scratch file */
    int window, windows;   /* of the latest state, from 1 */
    int current_window;    /* that is being sampled */
} df_saved_state;

/* Finds the places for the call's output, and loads what they hold. Writes nothing. Close `out`
 * after a failure too. */
df_status df_state_open(df_pipeline *pipeline, df_saved_state *out);
/* The seed of the run that is resumed, as text; empty if there is none. */
df_text df_state_seed(const df_saved_state *state);

/* These take over an object, and set their part of `origin`. A key that a later version adds to the
 * settings must be left out where it has the value that earlier versions implied. */
df_status df_state_set_settings(df_saved_state *state, json_t *settings);
df_status df_state_set_sources(df_saved_state *state, json_t *sources);
/* Refuses if a state that was found differs from what has been set so far. */
df_status df_state_check(const df_saved_state *state, df_error *err);
/* Once that has passed: says whether the run goes on, and from where. */
void df_state_announce(const df_saved_state *state);

/* On the first rank, once the settings and sources are set: opens `reel` for a film of that size.
 * `finished` is 0, or the frames that the resumed run had put there. */
df_status df_state_open_reel(df_saved_state *state, const df_media *film, int64_t finished);

/* Before step 1: refuses if there is no room for the state and `output_bytes`. */
df_status df_state_check_room(const df_saved_state *state, int64_t state_bytes,
                              int64_t output_bytes);
/* df_pipeline_check_files on every rank, and the same for the state that was resumed. `state` may
 * be closed. */
df_status df_state_check_files(const df_saved_state *state, const df_pipeline *pipeline);
/* Fails if that check does. Trouble with the disk only warns, as the run itself
 * can go on. */
df_status df_state_save(df_saved_state *state, df_latents latents);
/* Once the output is safe. */
void df_state_remove(df_saved_state *state);
/* "run the same command again" */
const char *df_state_way_on(const df_saved_state *state);
/* Passes on `status`, and if that is a failure, adds how to go on from the saved state. */
df_status df_state_advise(const df_saved_state *state, df_status status);
void df_state_close(df_saved_state *state);

#endif
