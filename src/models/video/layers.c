#include "models/video/layers.h"

typedef struct entry {
    df_vae_layer_kind kind;
    df_shape shape;
    const char *name, *diffusers; /* the latter only where it differs */
} entry;

#define VECTOR(width) DF_VAE_TENSOR, DF_SHAPE(width)
#define LINEAR(rows, cols) DF_VAE_LINEAR, DF_SHAPE(rows, cols)
#define KERNEL(out, in, side) DF_VAE_KERNEL, DF_SHAPE(out, in, side, side, side)

static df_vae_layer named(const char *prefix, const entry *e, bool diffusers)
{
    return (df_vae_layer){
        df_format("%s%s", prefix, diffusers && e->diffusers ? e->diffusers : e->name), e->kind,
        e->shape};
}

df_vae_layer df_vae_decoder_layer(const df_vae_size *size, bool diffusers, int layer)
{
    const int64_t d = size->width, z = DF_VIDEO_CHANNELS;
    const int64_t pixels = df_vae_frames_per_latent(size) * DF_VAE_PATCH_VALUES;
    const entry layers[DF_VAE_DECODER_LAYERS] = {
        [DF_VAE_POST_QUANT] = {DF_VAE_KERNEL,
                               size->is_flat ? DF_SHAPE(z, z, 1, 1) : DF_SHAPE(z, z, 1, 1, 1),
                               "post_quant_conv"},
        [DF_VAE_EMBEDDER] = {LINEAR(d, z), "decoder.x_embedder", "decoder.proj_in"},
        [DF_VAE_REGISTER_TOKENS] = {DF_VAE_TENSOR, DF_SHAPE(1, DF_VAE_REGISTERS, d),
                                    "decoder.register_tokens"},
        [DF_VAE_OUT_NORM] = {VECTOR(d), "decoder.norm_out.weight"},
        [DF_VAE_OUT_NORM_BIAS] = {VECTOR(d), "decoder.norm_out.bias"},
        [DF_VAE_PIXELS_OUT] = {LINEAR(pixels, d), "decoder.proj_out"},
    };
    return named("", &layers[layer], diffusers);
}

df_vae_layer df_vae_block_layer(const df_vae_size *size, bool diffusers, int block, int layer)
{
    const int64_t d = size->width, m = size->ffn;
    const entry layers[DF_VAE_BLOCK_LAYERS] = {
        [DF_VAE_NORM1] = {VECTOR(d), "norm1.weight"},
        [DF_VAE_QKV] = {LINEAR(diffusers ? d : 3 * d, d), "attn.to_qkv", "attn.to_q"},
        [DF_VAE_ATTENTION_OUT] = {LINEAR(d, d), "attn.to_out", "attn.to_out.0"},
        [DF_VAE_SCALE1] = {VECTOR(d), "scale1"},
        [DF_VAE_NORM2] = {VECTOR(d), "norm2.weight"},
        [DF_VAE_FC1] = {LINEAR(2 * m, d), "ff.w1", "ff.net.0.proj"},
        [DF_VAE_FC2] = {LINEAR(d, m), "ff.w2", "ff.net.2"},
        [DF_VAE_SCALE2] = {VECTOR(d), "scale2"},
    };
    return named(df_format(DF_VAE_BLOCK_STEM "%d.", block).text, &layers[layer], diffusers);
}

df_vae_layer df_vae_encoder_layer(const df_vae_size *size, bool diffusers, int layer)
{
    const int64_t *widths = size->level_widths, last = widths[DF_VAE_LEVELS - 1];
    const int level = layer - DF_VAE_DOWNSAMPLE;
    if (level >= 0 && level < DF_VAE_HALVING_LEVELS)
        return (df_vae_layer){df_format(diffusers ? "encoder.down_blocks.%d.downsamplers.0.conv"
                                                  : "encoder.down.%d.downsample.conv",
                                        level),
                              KERNEL(widths[level], widths[level], 3)};
    const entry layers[DF_VAE_ENCODER_LAYERS] = {
        [DF_VAE_CONV_IN] = {KERNEL(widths[0], 3, 3), "encoder.conv_in"},
        [DF_VAE_LAST_NORM] = {VECTOR(last), "encoder.norm_out.weight"},
        [DF_VAE_LAST_NORM_BIAS] = {VECTOR(last), "encoder.norm_out.bias"},
        [DF_VAE_CONV_OUT] = {KERNEL(DF_VAE_MOMENTS, last, 3), "encoder.conv_out"},
        [DF_VAE_QUANT] = {KERNEL(DF_VAE_MOMENTS, DF_VAE_MOMENTS, 1), "quant_conv"},
    };
    return named("", &layers[layer], diffusers);
}

df_text df_vae_residual_stem(bool diffusers, int level)
{
    return df_format(diffusers ? "encoder.down_blocks.%d.resnets." : "encoder.down.%d.block.",
                     level);
}

df_vae_layer df_vae_residual_layer(const df_vae_size *size, bool diffusers, int level, int block,
                                   int layer)
{
    const int64_t out = size->level_widths[level];
    const int64_t in = size->level_widths[level > 0 && block == 0 ? level - 1 : level];
    const entry layers[DF_VAE_RESIDUAL_LAYERS] = {
        [DF_VAE_FIRST_NORM] = {VECTOR(in), "norm1.weight"},
        [DF_VAE_FIRST_NORM_BIAS] = {VECTOR(in), "norm1.bias"},
        [DF_VAE_FIRST_CONV] = {KERNEL(out, in, 3), "conv1"},
        [DF_VAE_SECOND_NORM] = {VECTOR(out), "norm2.weight"},
        [DF_VAE_SECOND_NORM_BIAS] = {VECTOR(out), "norm2.bias"},
        [DF_VAE_SECOND_CONV] = {KERNEL(out, out, 3), "conv2"},
        [DF_VAE_SHORTCUT] = {KERNEL(out, in, 1), "nin_shortcut", "conv_shortcut"},
    };
    if (layer == DF_VAE_SHORTCUT && in == out)
        return (df_vae_layer){.kind = DF_VAE_ABSENT};
    const df_text stem = df_vae_residual_stem(diffusers, level);
    return named(df_format("%s%d.", stem.text, block).text, &layers[layer], diffusers);
}
