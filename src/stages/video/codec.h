/* The stages that run the video VAE. Latents are normalised, as the sampler sees them. */
#ifndef DF_STAGES_VIDEO_CODEC_H
#define DF_STAGES_VIDEO_CODEC_H

#include "models/media.h"
#include "models/video/vae.h"
#include "runtime/stage.h"

/* Takes the next frame, [H, W, 3], which lasts until it returns. A failure stops the stage. */
typedef df_status df_frame_sink(void *user, const uint8_t *rgb, df_error *err);

/* Each gets every frame, in order. */
typedef struct df_frame_sinks {
    df_frame_sink *foreground; /* on the calling thread */
    void *user;
    /* NULL, or for slow work such as encoding. It runs beside the first, on a thread that no signal
     * interrupts, and holds up the decoding only when it falls a chunk of frames behind. */
    df_frame_sink *background;
} df_frame_sinks;

/* Decodes `latents` [24, T, h, w] to frames of 16 w by 16 h: 17n + 5 of them for T = 5n + 2, and
 * one for T = 1. Memory does not grow with T. A non-finite value fails the stage before its frame
 * is given out, and frames of one flat colour get a warning. */
df_status df_decode_video(const df_stage_context *context, const df_video_vae *vae,
                          df_latent_size size, const float *latents, df_frame_sinks sinks);
/* The same for a long film. Only the first rank needs `latents`, which must be finite. If they are
 * mapped, no more than a few chunks of them are resident at a time. */
df_status df_decode_long_video(const df_stage_context *context, const df_video_vae *vae,
                               df_latent_size size, const float *latents, df_frame_sinks sinks);
/* One latent frame as a picture with the sides of `to`, to which it is scaled by Lanczos. */
df_status df_decode_picture(const df_stage_context *context, const df_video_vae *vae,
                            df_latent_size size, const float *latents, df_pictures to,
                            df_frame_sinks sinks);
/* The same as df_decode_video, without the conversion to pixels: `rgb` points to floats, as the
 * network gives them. */
df_status df_decode_video_raw(const df_stage_context *context, const df_video_vae *vae,
                              df_latent_size size, const float *latents, df_frame_sink *sink,
                              void *user);

/* [T, H/16, W/16]: one latent frame for an image, and 5m + 2 for 17m + 5 frames. */
df_latent_size df_encoded_size(df_pictures pictures);
/* Encodes one image or 17m + 5 frames, with sides that are multiples of 32, to `latents` [24, T, h,
 * w]. Planning already refuses a VAE without a sound encoder. */
df_status df_encode_pictures(const df_stage_context *context, const df_video_vae *vae,
                             df_pictures pictures, float *latents);
/* The same, but with `means` it takes the middle of the posterior in place of a sample. */
df_status df_encode_pictures_as(const df_stage_context *context, const df_video_vae *vae,
                                df_pictures pictures, bool means, float *latents);
/* The same up to the means and log-variances that the latents are drawn from, [48, T, h, w].
 * An image's sides may be any multiples of 16 from 32 on. */
df_status df_encode_moments(const df_stage_context *context, const df_video_vae *vae,
                            df_pictures pictures, float *moments);
/* The rest, for `count` latent pixels and with a generator of the caller's. */
df_status df_draw_encoded(const df_video_vae *vae, const float *moments, int64_t count,
                          df_torch_random *random, float *latents, df_error *err);

#endif
