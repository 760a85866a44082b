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

/* Sound, padded with silence, to normalised `latents` [2, 32, ceil(samples / 800)]. */
df_status df_encode_audio(const df_stage_context *context, const df_audio_vae *vae, df_sound sound,
                          float *latents);

#endif
