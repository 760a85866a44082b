/* What a scene has beyond a single clip's when it is made window by window. */
#ifndef DF_PIPELINE_FILM_LAYOUT_H
#define DF_PIPELINE_FILM_LAYOUT_H

#include "pipeline/edit.h"
#include "pipeline/film/earlier.h"
#include "pipeline/film/timeline.h"

enum { DF_EDITED_SOURCES = 3 };

typedef struct df_film_layout {
    df_timeline timeline;
    const df_earlier *earlier;  /* NULL without --extend */
    const char *const *prompts; /* one for each window; none if all have the scene's */
    int prompt_count;
    /* In place of the scene's own. It is never read whole: each window places a copy, which takes
     * over the levels of its video mask. */
    df_edit edit;
    df_source_identity edited[DF_EDITED_SOURCES]; /* its film, mask and soundtrack */
} df_film_layout;

static inline bool df_options_have_window_prompts(const df_options *o)
{
    return o->window_prompts_file || o->window_prompt_count;
}

/* Those of the options, if they have any, into the fitter's arena. */
df_status df_film_load_prompts(const df_options *options, df_fitter fitter, df_film_layout *layout);
/* The whole film's frames where --extend or the prompts have a say, and else 0. `asked` is from
 * --frames or --seconds, and `edited` is the length of what is edited; either may be 0. */
df_status df_film_choose_length(const df_options *options, const df_film_layout *layout,
                                int64_t asked, int64_t edited, int64_t *out, df_error *err);
/* Chooses the timeline. If that has windows, it takes over `edit`. */
df_status df_film_lay_out(const df_options *options, df_fitter fitter, int64_t frames,
                          df_edit *edit, df_film_layout *layout);

/* Adds what is edited to a digest of inputs. Nothing is added if nothing is. */
df_digest df_film_digest_inputs(df_digest digest, const df_film_layout *layout);
/* Adds to a clip's settings those of a film of `frames`. False without memory. */
bool df_film_describe(const df_film_layout *layout, const df_options *options, int64_t frames,
                      json_t *settings);
/* Fails if a file that the windows read has changed. */
df_status df_film_check_unchanged(const df_film_layout *layout, df_error *err);

#endif
