/* Writing a film, a GIF or a sound through ffmpeg. */
#ifndef DF_MEDIA_FFMPEG_ENCODER_H
#define DF_MEDIA_FFMPEG_ENCODER_H

#include "base/process.h"
#include "media/clip_writer.h"

/* Starts an encoder that fills `file`, which must be seekable. Close `out` after a failure too. */
df_status df_encoder_start(const df_output_format *kind, const df_clip_format *format,
                           const df_output *file, df_child *out, df_error *err);
df_status df_encoder_add_frame(df_child *encoder, const uint8_t *rgb, int64_t bytes, df_error *err);
/* Waits for the encoder, and checks that it left a whole file. */
df_status df_encoder_finish(const df_output_format *kind, df_child *encoder, const df_output *file,
                            df_error *err);

/* Encodes a tiny clip in memory. */
df_status df_encoder_try(const df_output_format *kind, df_quality quality, df_error *err);

#endif
