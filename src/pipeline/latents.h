/* Files of latents: finished ones, and the sampler's saved states, which are the same with more. */
#ifndef DF_PIPELINE_LATENTS_H
#define DF_PIPELINE_LATENTS_H

#include "models/dit/request.h"
#include "pipeline/origin.h"

#define DF_LATENTS_VERSION 1
/* Of either with a `sound` or a `window`, or made with --like, which changes how the sound is
 * decoded. A reader of version 1 would pass over these. */
#define DF_LATER_LATENTS_VERSION 2

typedef struct df_latents {
    df_media media;
    int step, steps; /* of a saved state: how many are done, of how many; else both 0 */
    df_origin origin;
    /* Of a state: the options that change only how a GPU rounds, as JSON text; NULL for the
     * defaults. */
    const char *rounding;
    const char *trace;    /* of a state: the checksum of the trace that its run wrote, or NULL */
    df_array history[2];  /* a multistep sampler's, by stream, in packed rows */
    df_array sound;       /* F32 [2, 800 L]: a given sound, which replaces the decoded audio */
    df_array estimate[2]; /* of a state with steps left: see pipeline/unfinished.h */
    /* Of a film's state, which holds one window: its number from 1, of how many, and the digest of
     * the reel with all before it. Else zeros. */
    int window, windows;
    const char *reel;
} df_latents;

/* Whether no step is left: of finished latents, or of a state in its last window. */
static inline bool df_latents_are_done(const df_latents *l)
{
    return l->step == l->steps && l->window == l->windows;
}

/* " in window 2 of 5", to follow a step; empty for 0. */
df_text df_in_window(int window, int windows);

df_digest df_latents_digest(const df_media *latents);
int df_latents_version(const df_latents *latents);
/* Adds the tensors and metadata, with the file's format and version. The arrays are F32. */
void df_latents_write(const df_latents *latents, df_writer *writer);
/* Checks the version, the shapes and the values. `out` borrows from the file. */
df_status df_latents_read(const df_checkpoint *file, df_latents *out, df_error *err);
/* After that: refuses a file of ours that looks like an unfinished copy. */
df_status df_latents_check_copy(const df_checkpoint *file, const df_latents *latents,
                                bool allow_zeros, df_error *err);

#endif
