/* The formats that a clip can be written in, by the extension of its path. */
#ifndef DF_MEDIA_OUTPUT_FORMATS_H
#define DF_MEDIA_OUTPUT_FORMATS_H

#include "base/error.h"

/* In the order of the words of --quality. */
typedef enum df_quality {
    DF_QUALITY_AUTO, /* high */
    DF_QUALITY_LOW,
    DF_QUALITY_MEDIUM,
    DF_QUALITY_HIGH,
    DF_QUALITY_BEST,
    DF_QUALITY_DRAFT, /* has no word: the quickest to encode, for small previews */
    DF_QUALITIES
} df_quality;
#define DF_QUALITY_WORDS "auto|low|medium|high|best"

/* ffmpeg's options for the streams of a file. */
typedef struct df_encoding {
    const char *video, *sound; /* NULL if the format has no such stream */
    int h264_quantiser;        /* if set, `video` lacks the encoder, which depends on the build */
    int pixels_per_byte;       /* generous, for the check that the disk has room; 0 if lossless */
    const char *spare_sound;   /* for a build without the encoder of `sound`; may be NULL */
} df_encoding;

typedef enum df_output_writer {
    DF_WRITES_RAW,
    DF_WRITES_BY_FFMPEG,
    DF_WRITES_GIF, /* by ffmpeg, which writes no label there */
    DF_WRITES_PNG,
    DF_WRITES_NUMBERED_PNGS
} df_output_writer;

typedef struct df_output_format {
    const char *extension, *name;
    df_output_writer writer;
    bool has_pictures, has_qualities, needs_even_sides;
    /* For ffmpeg: the file's options, the demuxer that reads it back, and the encoders' names. */
    const char *muxer, *demuxer, *encoders;
    df_encoding encodings[DF_QUALITIES]; /* without qualities, only the high one */
} df_output_format;

/* The error lists the extensions. */
df_status df_output_format_of(const char *path, const df_output_format **out, df_error *err);
const df_encoding *df_output_encoding(const df_output_format *format, df_quality quality);
/* The one in force: high for auto, and in a format without qualities. `path` may be NULL. */
df_quality df_output_quality(const char *path, df_quality asked);

#endif
