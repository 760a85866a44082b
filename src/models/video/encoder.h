/* The video encoder's graph, and the drawing of latents from its moments. */
#ifndef DF_MODELS_VIDEO_ENCODER_H
#define DF_MODELS_VIDEO_ENCODER_H

#include "models/video/tiles.h"
#include "models/video/vae.h"

#define DF_GROUP_NORM_EPSILON 1e-6f

/* The latent frames of up to DF_CLIP_FRAMES frames. Each depends on no later frame than its own. */
static inline int64_t df_encoded_frames(int64_t frames)
{
    return df_div_up(frames, DF_VAE_FRAMES_PER_LATENT);
}

static inline int df_encoder_weight_count(const df_video_vae *vae)
{
    return df_vae_residual_slot(&vae->size, DF_VAE_LEVELS, 0);
}

/* The weights for clips of `frames` frames. Only zeros precede a lone frame, so its convolutions
 * are 2-D, on the last of their taps in time. */
void df_encoder_weights(const df_video_vae *vae, int64_t frames, df_weight *out);

/* On those weights: (normalised pixels [frames, H, W, 3]) -> moments [T, H/16, W/16, 48] */
void df_build_encoder(df_graph *g, const df_vae_size *size, int64_t frames, int64_t height,
                      int64_t width);

/* The video model draws every image's and video's latents from a new generator with this seed. */
#define DF_POSTERIOR_SEED 42

/* Normalised latents [24, count] from moments [48, count]. Without `random`, the means. */
void df_draw_latents(const df_video_vae *vae, const float *moments, int64_t count,
                     df_torch_random *random, float *latents);

#endif
