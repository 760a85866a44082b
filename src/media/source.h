/* Keyframes and references from a file or from the caller's memory, alike. */
#ifndef DF_MEDIA_SOURCE_H
#define DF_MEDIA_SOURCE_H

#include "media/fit.h"

static inline bool df_source_is_given(const df_source *source)
{
    return source->path || source->pictures.rgb || source->pictures.count || source->audio.values ||
           source->audio.samples;
}

/* The fitter's name is for a source in memory. */

/* The size of its picture; zeros if it has none. */
df_status df_source_size(df_fitter fitter, const df_source *source, int64_t *width,
                         int64_t *height);
/* As df_fit_picture. */
df_status df_source_keyframe(df_fitter fitter, const df_source *source, int64_t width,
                             int64_t height, bool cover, df_pictures *out);
/* At most `max_frames` frames' worth of it. What it lacks is left empty. */
df_status df_source_reference(df_fitter fitter, const df_reference *reference, int64_t max_frames,
                              df_pictures *pictures, df_sound *sound);

#endif
