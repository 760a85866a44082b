/* Clips that are made window by window.
 *
 * The film is a df_clip, with the whole scene, the outputs and the saved state, and it runs the two
 * decoders. Each window is a df_clip of its own that runs the stages before them, with the end of
 * the film so far as a guide. Between windows nothing stays in memory: latents go to the reel. */
#ifndef DF_PIPELINE_FILM_FILM_H
#define DF_PIPELINE_FILM_FILM_H

#include "pipeline/clip.h"

static inline int df_film_windows(const df_clip *film)
{
    return df_timeline_count(film->scene.film.timeline, film->scene.frames);
}

/* parts.c */

/* A film's parts are the pieces in which --extend encodes, if it does, and then its windows. Those
 * count from 0, and the pieces up to -1. */
int df_film_first_part(const df_clip *film);
/* With its sizes and, if it `reads`, its stretch of what is edited. Free `*out` after a failure
 * too. */
df_status df_film_open_part(const df_clip *film, int index, bool reads, df_clip **out);
/* Equal for two parts that have the same plan. */
df_digest df_film_part_kind(const df_clip *film, int index);
/* After df_clip_tokenize: checks each window's prompt. Does nothing to a single clip. */
df_status df_film_tokenize(df_clip *clip);

/* Once the scene is read: reads the last window's stretch of what is edited, which decodes all
 * before it, and with a mask that moves every window's. So a damaged file is refused before any
 * work, and the plan knows the mask's levels. */
df_status df_film_try_edit(df_clip *clip);

/* planning.c */

/* df_clip_plan_stage for any clip. A film's costs are its parts' peaks, and the sum of their work.
 */
df_status df_film_plan_stage(df_clip *clip, df_clip_stage stage, df_estimate *estimate);

/* given_sound.c */

/* On the first rank: puts a sound that the film is given on disk, as `sampling.sound`. */
df_status df_film_keep_sound(df_clip *film);

/* making.c */

/* What df_film_make needs on the disk, for df_state_check_room. */
int64_t df_film_state_bytes(const df_clip *film);
int64_t df_film_lasting_bytes(const df_clip *film);
/* Makes the windows that are left, and the full reel the result. */
df_status df_film_make(df_clip *film);

#endif
