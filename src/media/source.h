/* Keyframes and references from a file or from the caller's memory, alike.
 *
 * A source is probed first, which tells its sizes and the memory that it will take, and is read
 * only once that memory has been planned. Errors name it. */
#ifndef DF_MEDIA_SOURCE_H
#define DF_MEDIA_SOURCE_H

#include "base/text.h"
#include "media/input.h"

static inline bool df_source_is_given(const df_source *source)
{
    return source->path || source->pictures.rgb || source->pictures.count || source->audio.values ||
           source->audio.samples;
}

typedef struct df_probed_source {
    df_source source;
    df_reference_kind kind; /* a keyframe is an image */
    df_text label;          /* names one that is in memory */
    df_media_info info;
} df_probed_source;

/* Keeps the pointers in `source`. The fitter's name is for one in memory, and it needs no arena. */
df_status df_source_probe(df_fitter fitter, const df_source *source, df_reference_kind kind,
                          df_probed_source *out);
/* The same for a source of any kind. */
df_status df_source_probe_any(df_fitter fitter, const df_source *source, df_probed_source *out);
const char *df_source_name(const df_probed_source *source);

/* What the model gets of a source. Until it is read there are no values, and a file's counts of
 * frames and samples may be slightly off. What the source lacks is empty. */
typedef struct df_fitted {
    df_pictures pictures;
    df_sound sound;
    bool cover;           /* a still is scaled to cover the size and cropped, and not stretched */
    int64_t max_frames;   /* the clip's length, to which films and sound are cut */
    bool is_excerpt;      /* any length will do, and its user says what is left out */
    bool keeps_alpha;     /* of a file: see df_scaling */
    int64_t sound_frames; /* in place of that for the sound, unless it is 0 */
    bool cuts_first;      /* as df_scaling's */
} df_fitted;

/* About how many samples it gives when it is cut to so many frames; 0 without sound. */
int64_t df_source_samples(const df_probed_source *source, int64_t max_frames);
/* So many frames outlast all of its sound. */
int64_t df_source_sound_frames(const df_probed_source *source);

/* The sizes that it has as a reference. */
df_status df_source_size_reference(const df_probed_source *source, int64_t max_frames,
                                   df_fitted *out, df_error *err);

/* What the libraries that have probed these sources keep of the process's memory. */
int64_t df_sources_library_bytes(const df_probed_source *sources, int count);

/* Upper bounds for reading a source, in bytes. */
typedef struct df_source_memory {
    int64_t kept;      /* in the arena */
    int64_t transient; /* beside that while it is read, here and in ffmpeg */
} df_source_memory;

df_source_memory df_source_measure(const df_probed_source *source, const df_fitted *fitted);
/* Gives `fitted` its values, in the arena, and its exact counts. The observer hears what was
 * changed on the way, and may cancel. */
df_status df_source_read(const df_probed_source *source, df_arena *arena,
                         const df_observer *observer, df_fitted *fitted, df_error *err);

#endif
