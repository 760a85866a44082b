/* Files of latents: finished ones, and the sampler's saved states, which are the same with more. */
#ifndef DF_PIPELINE_LATENTS_H
#define DF_PIPELINE_LATENTS_H

#include "models/dit/request.h"
#include "pipeline/origin.h"

#define DF_LATENTS_VERSION 1
#define DF_STATE_VERSION 1
/* Of either with a `sound`, or made with --like, which changes how the sound is decoded. An
 * earlier reader would pass over both. */
#define DF_LATENTS_WITH_SOUND_VERSION 2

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
} df_latents;

/* Adds the tensors and metadata, with the file's format and version. The arrays are F32. */
void df_latents_write(const df_latents *latents, df_writer *writer);
/* Checks the version, the shapes and the values. `out` borrows from the file. */
df_status df_latents_read(const df_checkpoint *file, df_latents *out, df_error *err);

#endif
