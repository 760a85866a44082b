/* Writing a clip, a frame at a time and in constant memory, in the format that its name says. */
#ifndef DF_MEDIA_CLIP_WRITER_H
#define DF_MEDIA_CLIP_WRITER_H

#include "base/error.h"
#include "ditfuse/pipeline.h"
#include "media/output_formats.h"
#include "models/media.h"

typedef struct df_clip_format {
    int64_t width, height, frames;
    df_sound sound;               /* no samples: none */
    const char *settings, *label; /* JSON text, or NULL; only a raw clip gets the settings */
    df_quality quality;
} df_clip_format;

static inline df_clip_format df_clip_format_of(const df_clip_info *info)
{
    return (df_clip_format){info->width,    info->height,
                            info->frames,   {info->samples, info->waveform},
                            info->settings, info->label};
}

typedef struct df_clip_file df_clip_file;

/* Finds out, before long work, whether a clip could be written: the extension, the place and, by
 * a small trial, the encoders. */
df_status df_clip_file_check(const char *path, df_quality quality, df_error *err);
/* Whether its format can hold a clip of that size, length and number of samples. */
df_status df_clip_file_check_shape(const char *path, const df_clip_format *format, df_error *err);
/* A generous guess of its size, for the check that the disk has room. `path` may be NULL. */
int64_t df_clip_file_bytes(const char *path, df_quality quality, int64_t pixels);
/* What this process takes to write it, or to read back what is there. `path` may be NULL. */
int64_t df_clip_file_memory(const char *path, int64_t width, int64_t height);

df_status df_clip_file_open(const char *path, df_clip_format format, df_clip_file **out,
                            df_error *err);
/* Whether its frames go to an encoder, which takes its time. Other files may be pipes, where only
 * a signal ends a write that nobody reads. */
bool df_clip_file_is_encoded(const df_clip_file *clip);
/* `clip` is a df_clip_file, and `rgb` is [height, width, 3]. */
df_status df_clip_file_add_frame(void *clip, const uint8_t *rgb, df_error *err);
/* After the last frame, though a sound needs none. Only now does the file appear at its path. */
df_status df_clip_file_finish(df_clip_file *clip, df_error *err);
/* Discards a clip that was not finished. Accepts NULL. */
void df_clip_file_close(df_clip_file *clip);

/* All of those, for `rgb` of [frames, height, width, 3]. */
df_status df_clip_file_write(const char *path, df_clip_format format, const uint8_t *rgb,
                             df_error *err);

#endif
