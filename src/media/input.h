/* Pictures, films and sound from the user's files, as the model takes them. ffmpeg decodes.
 *
 * Only local regular files are opened. Errors name the file. What the loaders give lives in the
 * arena; their observer hears what was changed on the way, and may cancel. */
#ifndef DF_MEDIA_INPUT_H
#define DF_MEDIA_INPUT_H

#include "media/fit.h"

typedef struct df_media_info {
    bool has_picture, has_sound; /* a song's cover is not a picture */
    int64_t width, height;       /* as shown, after any rotation */
    /* From the headers, so a loader may give slightly more or fewer. A still has 1 frame. */
    int64_t frames;  /* at 24 a second */
    int64_t samples; /* at DF_SAMPLE_RATE */
} df_media_info;

df_status df_media_probe(const char *path, df_media_info *out, df_error *err);

/* A still, stretched to the canvas or, with `cover`, scaled to cover it and cropped. */
df_status df_load_keyframe(const char *path, int64_t width, int64_t height, bool cover,
                           df_arena *arena, const df_observer *observer, df_pictures *out,
                           df_error *err);

/* A still with a short side of 2048. */
df_status df_load_image_reference(const char *path, df_arena *arena, const df_observer *observer,
                                  df_pictures *out, df_error *err);

/* At least 5 and at most `max_frames` frames, on the default canvas of the film's aspect ratio,
 * and its sound as df_load_sound_reference gives it, or no samples if it has none. */
df_status df_load_video_reference(const char *path, int64_t max_frames, df_arena *arena,
                                  const df_observer *observer, df_pictures *out, df_sound *sound,
                                  df_error *err);

/* Stereo at DF_SAMPLE_RATE, no longer than `max_frames` frames. */
df_status df_load_sound_reference(const char *path, int64_t max_frames, df_arena *arena,
                                  const df_observer *observer, df_sound *out, df_error *err);

#endif
