/* Making and examining media files with ffmpeg, and hearing the library's notes. */
#ifndef DF_TESTS_SUPPORT_MEDIA_H
#define DF_TESTS_SUPPORT_MEDIA_H

#include "media/source.h"
#include "support/program.h"

/* Arguments are a printf format, whose result is split at spaces. Returns what it printed. */
file_bytes ffmpeg(const char *format, ...) DF_PRINTF(1, 2);
/* The `streams` and `format` of a file, with its frames counted as `nb_read_frames`. */
json_t *ffprobe(const char *path);

/* Bars, 32 wide, of red, green, blue and a grey that rises by `step` with each frame. */
void paint_bars(df_pictures shape, int step, uint8_t *rgb);
/* One channel of 440 Hz, at half of full scale. */
void play_tone(int64_t samples, float *values);

/* Makes `bin`, with a shell script named `ffmpeg`, the start of the PATH; NULL undoes that. */
void fake_ffmpeg(const char *script);

/* These probe and read a source as a scene does, with errors in `test_error`. The arena must grow
 * by no more than was promised. */
df_status read_keyframe(const char *path, int64_t width, int64_t height, bool cover,
                        df_arena *arena, const df_observer *observer, df_pictures *out);
df_status read_reference(const df_reference *reference, int64_t max_frames, df_arena *arena,
                         const df_observer *observer, df_pictures *pictures, df_sound *sound);

/* Forgets earlier notes, and returns an observer that adds each new one to `notes` as a line.
 * A warning's line starts with "warning: ". */
const df_observer *listen_for_notes(void);
extern const char *notes;

#endif
