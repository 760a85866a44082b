/* H3's video VAE or MiniMax-H3-Image's, bound to the tensors of a mapped checkpoint in any
 * published layout. They differ only in their decoders. */
#ifndef DF_MODELS_VIDEO_VAE_H
#define DF_MODELS_VIDEO_VAE_H

#include "models/dit/synth.h"
#include "models/video/layers.h"

/* The networks see (value / 255 - mean) / deviation. */
extern const float df_pixel_means[3], df_pixel_deviations[3];

typedef struct df_video_vae {
    const df_checkpoint *checkpoint;
    const char *layout; /* "official", "diffusers" or "comfyui" */
    /* QKV's rows are all q, all k, all v in that layout, and q, k, v of each head in the others. */
    bool diffusers;
    df_vae_size size;
    /* A still is this frame of what the decoder gives, for the latent frame alone or else for a
     * chunk of copies of it. */
    int still_frame;
    bool decodes_alone;
    /* The sampler sees (latent - mean) / deviation. */
    float means[DF_VIDEO_CHANNELS], deviations[DF_VIDEO_CHANNELS];
    df_weight decoder[DF_VAE_DECODER_LAYERS];
    df_weight (*blocks)[DF_VAE_BLOCK_LAYERS];
    /* DF_VAE_ENCODER_LAYERS, then each residual block's layers. NULL if the file has no sound
     * encoder, and `encoder_problem` says why. */
    df_weight *encoder;
    df_error encoder_problem;
} df_video_vae;

/* Takes every size from the tensors and checks every layer against them, reading no weights. The
 * latents' statistics come from the metadata, else from tensors, else from a config.json beside the
 * weights or one folder up, else they are H3's. The result lies in `arena`, and `checkpoint` must
 * outlive it. */
df_status df_video_vae_open(const df_checkpoint *checkpoint, const df_observer *observer,
                            df_arena *arena, df_video_vae **out, df_error *err);

/* Where a residual block's layers start in `encoder`. */
static inline int df_vae_residual_slot(const df_vae_size *size, int level, int block)
{
    return DF_VAE_ENCODER_LAYERS + (level * size->level_blocks + block) * DF_VAE_RESIDUAL_LAYERS;
}

df_vae_size df_video_vae_preset(df_preset preset);
df_vae_size df_image_vae_preset(df_preset preset);

/* Adds a VAE with random weights, stored as ComfyUI's files are. A plain `format` applies to every
 * tensor. A quantised one applies to the four linears of each decoder block, and leaves convolution
 * kernels in F16 and the rest in F32. */
void df_video_vae_synthesise(df_writer *writer, df_preset preset, const df_weight_format *format,
                             uint64_t seed);
void df_video_vae_synthesise_sized(df_writer *writer, const df_vae_size *size,
                                   const df_weight_format *format, uint64_t seed);

#endif
