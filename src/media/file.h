/* An open picture, film or sound file, and what its headers say. */
#ifndef DF_MEDIA_FILE_H
#define DF_MEDIA_FILE_H

#include "formats/media_container.h"
#include "media/ffmpeg.h"
#include "media/input.h"

/* Zeroed, it is closed. */
typedef struct df_media_file {
    const char *path;
    FILE *file;
    df_media_container container;
    df_media_info info;
    int picture_stream, sound_stream;
    bool is_still, is_animation; /* a GIF or APNG serves as a still too */
    bool is_hdr;
    int64_t sample_rate, channels;
} df_media_file;

/* Close `out` after a failure too. */
df_status df_media_open(const char *path, df_media_file *out, df_error *err);
/* The same, but quicker for a PNG, JPEG or WebP still, whose `info` then lacks its size. */
df_status df_media_open_still(const char *path, df_media_file *out, df_error *err);
void df_media_close(df_media_file *media);
/* "a film", for sentences. */
const char *df_media_description(const df_media_file *media);

/* Starts ffmpeg on the file, with options from before and after the input's name; we read its
 * output. Close `out` after a failure too. */
df_status df_media_decode(const df_media_file *media, const char *before, const char *after,
                          df_child *out, df_error *err);
/* Waits for the decoder. Errors that it survived become a warning, if `got_some` output came. */
df_status df_media_finish(const df_media_file *media, df_child *decoder, bool got_some,
                          const df_observer *observer, df_error *err);

#endif
