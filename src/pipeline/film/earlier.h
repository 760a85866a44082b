/* The film that --extend goes on from: saved latents, or frames and sound. */
#ifndef DF_PIPELINE_FILM_EARLIER_H
#define DF_PIPELINE_FILM_EARLIER_H

#include "media/source_identity.h"
#include "options/options.h"
#include "pipeline/latents.h"

/* Zeroed, it is closed, and there is no such film. */
typedef struct df_earlier {
    int64_t width, height; /* its own */
    int64_t frames;        /* that are used: 17k + 5 */
    int64_t dropped;       /* before those */
    bool has_sound;
    df_source_identity identity; /* of latents, only a digest of their values */

    df_media latents;        /* empty unless it is a file of them */
    df_probed_source source; /* otherwise */
    df_checkpoint tensors;   /* for latents and for a raw clip */
} df_earlier;

/* Finds the sizes of what the options name, if they name anything, and says how it is fitted. It
 * reads all of it once. Close `out` after a failure too. */
df_status df_earlier_open(const df_options *options, const df_observer *observer, df_earlier *out,
                          df_error *err);
void df_earlier_close(df_earlier *earlier);
/* Takes what has been read of its file out of the process's resident memory. */
void df_earlier_release(const df_earlier *earlier);
df_status df_earlier_check_unchanged(const df_earlier *earlier, df_error *err);

/* For latents, which have their canvas: refuses another -W or -H. */
df_status df_earlier_check_canvas(const df_earlier *earlier, const df_options *options,
                                  df_error *err);

/* Whether its pictures go through the video VAE. */
static inline bool df_earlier_is_encoded(const df_earlier *e)
{
    return e->frames && !e->latents.video.count;
}

/* Whether the audio VAE encodes its sound, or silence in place of that. */
static inline bool df_earlier_needs_sound(const df_earlier *e)
{
    return e->frames && !e->latents.audio.count;
}

#endif
