/* ffmpeg and ffprobe on one input file, and who is to blame when they fail. Errors leave out the
 * file's path. */
#ifndef DF_MEDIA_DECODER_H
#define DF_MEDIA_DECODER_H

#include "media/ffmpeg.h"

/* An input option for a user's file. It allows the formats that hold their own data; playlists and
 * the like would open other files. */
#define DF_DECODER_FORMATS                                                                         \
    "-format_whitelist png_pipe,jpeg_pipe,webp_pipe,bmp_pipe,tiff_pipe,ppm_pipe,pgm_pipe,apng,"    \
    "gif,mov,matroska,avi,mpegts,mpeg,flv,asf,yuv4mpegpipe,wav,w64,mp3,flac,ogg,aac,ac3,aiff,caf," \
    "amr"
/* What ffmpeg takes before it holds any frame. */
#define DF_DECODER_BYTES (32 * DF_MIB)

/* Starts ffmpeg, with options from before and after the input's name; we read its output. Close
 * `out` after a failure too. */
df_status df_decoder_start(FILE *file, const char *before, const char *after, df_child *out,
                           df_error *err);
/* The same for ffprobe, which also logs its warnings. It may decode a frame, and does not if that
 * has more than df_prober_pixels. */
df_status df_prober_start(FILE *file, int64_t budget, const char *options, df_child *out,
                          df_error *err);
int64_t df_prober_pixels(int64_t budget);

/* Waits for ffmpeg. Unless it `got_some` output, the file is refused. With `strict`, so is one with
 * errors that ffmpeg survived, as it makes up what it could not decode. */
df_status df_decoder_finish(df_child *decoder, bool got_some, bool strict, df_error *err);
/* DF_FAILED, for a program that has ended through no fault of the file. */
df_status df_decoder_blame_program(const df_error *cause, df_error *err);

#endif
