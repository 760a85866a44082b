/* A stretch of a source, of exactly the length that is asked for. */
#ifndef DF_MEDIA_EXCERPT_H
#define DF_MEDIA_EXCERPT_H

#include "base/team.h"
#include "media/source.h"

/* Frames from `first` on, scaled to cover `size` and cropped. Beyond the source's end, its last
 * frame is held. */
typedef struct df_film_excerpt {
    const df_probed_source *source;
    int64_t first;
    df_pictures size;
    bool keeps_alpha; /* as in df_scaling */
} df_film_excerpt;

df_source_memory df_film_excerpt_measure(df_film_excerpt excerpt);
/* Into the fitter's arena. `*own` is how many of the frames the source has. */
df_status df_film_excerpt_read(df_fitter fitter, df_film_excerpt excerpt, df_pictures *out,
                               int64_t *own);

/* Samples at DF_SAMPLE_RATE, clamped to [-1, 1], with silence beyond the source's end. Neighbouring
 * excerpts join to the very samples of one that spans them. */
df_source_memory df_sound_excerpt_measure(const df_probed_source *source, df_range samples);
df_status df_sound_excerpt_read(df_fitter fitter, const df_probed_source *source, df_range samples,
                                df_sound *out);

#endif
