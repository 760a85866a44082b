/* Pictures and sound in the caller's memory. A call reads them only while it runs. */
#ifndef DITFUSE_MEDIA_H
#define DITFUSE_MEDIA_H

#include <stdbool.h>
#include <stdint.h>

#include "ditfuse/status.h"

#define DF_FRAME_RATE 24
#define DF_SAMPLE_RATE 32000 /* of a clip's sound */

/* An image, or frames at DF_FRAME_RATE. */
typedef struct df_pictures {
    int64_t count, height, width;
    const uint8_t *rgb; /* [count, height, width, 3], sRGB */
} df_pictures;

/* What the model expects the clip to be, after a step. Made by the library; later versions may add
 * fields at the end. */
typedef struct df_preview {
    int step, steps;      /* `step` of them are done */
    df_pictures pictures; /* smaller than the clip's, and as many */
} df_preview;

/* It runs on the calling thread of the first rank, and `preview` lasts until it returns. Returning
 * false stops the clip with DF_CANCELLED. */
typedef struct df_preview_callback {
    bool (*show)(void *user, const df_preview *preview);
    void *user;
} df_preview_callback;

typedef struct df_audio {
    int channels; /* 1 or 2, left first */
    int rate;     /* samples a second */
    int64_t samples;
    const float *values; /* [channels, samples]; full scale is 1 */
} df_audio;

/* A file, or else what is in memory. Either is scaled and cut in the same way. */
typedef struct df_source {
    const char *path;
    df_pictures pictures;
    df_audio audio;
} df_source;

typedef enum df_reference_kind {
    DF_REFERENCE_IMAGE,
    DF_REFERENCE_VIDEO, /* with or without audio */
    DF_REFERENCE_AUDIO
} df_reference_kind;

typedef struct df_media_file {
    df_reference_kind kind;
    int64_t width, height; /* as shown; 0 for a sound */
    bool has_sound;
    bool is_animated; /* an image, such as a GIF, that may also serve as a video */
} df_media_file;

/* Tells by its content what the file at `path` is. */
DF_API df_status df_media_examine(const char *path, df_media_file *out, df_error *err);

typedef struct df_reference {
    df_reference_kind kind;
    df_source source;
} df_reference;

/* A picture, a clip with or without sound, or a sound, which starts at that frame of the result. */
typedef struct df_guide {
    int64_t frame; /* from 0; -1 is the last */
    df_source source;
} df_guide;

#endif
