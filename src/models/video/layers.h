/* The video VAE's sizes, and the names and shapes of its layers. */
#ifndef DF_MODELS_VIDEO_LAYERS_H
#define DF_MODELS_VIDEO_LAYERS_H

#include "base/shape.h"
#include "models/geometry.h"

enum {
    DF_VAE_HEAD_SIZE = 64,
    DF_VAE_REGISTERS = 4,
    DF_VAE_FRAMES_PER_LATENT = 4,
    /* A latent pixel's share of one frame: [3, 16, 16]. */
    DF_VAE_PATCH_VALUES = 3 * DF_PIXELS_PER_LATENT * DF_PIXELS_PER_LATENT,
    DF_VAE_MOMENTS = 2 * DF_VIDEO_CHANNELS, /* means, then log-variances */
    DF_VAE_LEVELS = 6,
    DF_VAE_HALVING_LEVELS = 4 /* the first ones, which end in a strided convolution */
};

typedef struct df_vae_size {
    int64_t width, ffn; /* of the decoder */
    int blocks;
    int64_t level_widths[DF_VAE_LEVELS]; /* of the encoder */
    int level_blocks;
    int64_t groups; /* of its norms */
    bool is_flat;   /* MiniMax-H3-Image's, whose decoder knows no time */
} df_vae_size;

static inline int64_t df_vae_frames_per_latent(const df_vae_size *size)
{
    return size->is_flat ? 1 : DF_VAE_FRAMES_PER_LATENT;
}

/* The decoder's layers outside its blocks. */
enum {
    DF_VAE_POST_QUANT,
    DF_VAE_EMBEDDER,
    DF_VAE_REGISTER_TOKENS,
    DF_VAE_OUT_NORM,
    DF_VAE_OUT_NORM_BIAS,
    DF_VAE_PIXELS_OUT,
    DF_VAE_DECODER_LAYERS
};

enum {
    DF_VAE_NORM1,
    DF_VAE_QKV,
    DF_VAE_ATTENTION_OUT,
    DF_VAE_SCALE1,
    DF_VAE_NORM2,
    DF_VAE_FC1,
    DF_VAE_FC2,
    DF_VAE_SCALE2,
    DF_VAE_BLOCK_LAYERS
};

/* The encoder's layers outside its residual blocks. */
enum {
    DF_VAE_CONV_IN,
    DF_VAE_DOWNSAMPLE, /* one for each halving level */
    DF_VAE_LAST_NORM = DF_VAE_DOWNSAMPLE + DF_VAE_HALVING_LEVELS,
    DF_VAE_LAST_NORM_BIAS,
    DF_VAE_CONV_OUT,
    DF_VAE_QUANT,
    DF_VAE_ENCODER_LAYERS
};

/* A residual block's. Each norm's weight is followed by its bias, and then by a convolution. */
enum {
    DF_VAE_FIRST_NORM,
    DF_VAE_FIRST_NORM_BIAS,
    DF_VAE_FIRST_CONV,
    DF_VAE_SECOND_NORM,
    DF_VAE_SECOND_NORM_BIAS,
    DF_VAE_SECOND_CONV,
    DF_VAE_SHORTCUT,
    DF_VAE_RESIDUAL_LAYERS
};

typedef enum df_vae_layer_kind {
    DF_VAE_ABSENT,
    DF_VAE_TENSOR, /* one plain tensor, named in full */
    DF_VAE_LINEAR, /* these two have a `.weight` and a `.bias` */
    DF_VAE_KERNEL
} df_vae_layer_kind;

typedef struct df_vae_layer {
    df_text name;
    df_vae_layer_kind kind;
    df_shape shape; /* of the weight */
} df_vae_layer;

#define DF_VAE_BLOCK_STEM "decoder.transformer_blocks."

/* `diffusers` asks for that library's names. Its QKV is three layers, of which this names the
 * first.
 */
df_vae_layer df_vae_decoder_layer(const df_vae_size *size, bool diffusers, int layer);
df_vae_layer df_vae_block_layer(const df_vae_size *size, bool diffusers, int block, int layer);
df_vae_layer df_vae_encoder_layer(const df_vae_size *size, bool diffusers, int layer);
df_vae_layer df_vae_residual_layer(const df_vae_size *size, bool diffusers, int level, int block,
                                   int layer);
/* What precedes a residual block's number in its names. */
df_text df_vae_residual_stem(bool diffusers, int level);

#endif
