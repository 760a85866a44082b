/* The stages between sound and its latents. Both compute in F32, whatever the job's precision, and
 * work on overlapping windows, which change no bit of the result. */
#ifndef DF_STAGES_AUDIO_CODEC_H
#define DF_STAGES_AUDIO_CODEC_H

#include "models/audio/vae.h"
#include "models/media.h"
#include "runtime/stage.h"

/* Normalised `latents` [2, 32, length] to a `waveform` [2, 800 * length] within [-1, 1]. A value
 * that is not finite is an error; clamping and silence are noted. */
df_status df_decode_audio(const df_stage_context *context, const df_audio_vae *vae, int64_t length,
                          const float *latents, float *waveform);

/* Takes `count` values of such a waveform, from its value `first` on. */
typedef df_status df_sample_sink(void *user, int64_t first, const float *values, int64_t count,
                                 df_error *err);
/* The same a few seconds at a time, in memory that does not grow with `length`. */
df_status df_decode_long_audio(const df_stage_context *context, const df_audio_vae *vae,
                               int64_t length, const float *latents, df_sample_sink *sink,
                               void *user);

/* Sound, padded with silence, to normalised `latents` [2, 32, ceil(samples / 800)]. */
df_status df_encode_audio(const df_stage_context *context, const df_audio_vae *vae, df_sound sound,
                          float *latents);

#endif
