#include "models/audio/layers.h"

#include <stdarg.h>
#include <stdio.h>

const int df_audio_decoder_rates[DF_AUDIO_STAGES] = {5, 5, 2, 2, 2, 2, 2};
const int df_audio_encoder_rates[DF_AUDIO_BLOCKS] = {2, 4, 4, 5, 5};
const int df_audio_decoder_dilations[DF_AUDIO_UNITS] = {1, 3, 5};

typedef struct list {
    df_audio_layer *layers;
    int count;
} list;

static DF_PRINTF(3, 4) void add(list *l, df_audio_layer layer, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(layer.name, sizeof layer.name, format, args);
    va_end(args);
    l->layers[l->count++] = layer;
}

static df_audio_layer plain(df_audio_kind kind, int64_t in, int64_t out)
{
    return (df_audio_layer){"", kind, in, out, .taps = 1, .rate = 1, .dilation = 1};
}

static df_audio_layer convolution(int64_t in, int64_t out, int taps, int dilation)
{
    return (df_audio_layer){"", DF_AUDIO_CONVOLUTION, in, out, taps, 1, dilation};
}

static void add_stage(list *l, const df_audio_size *size, int stage)
{
    static const int taps[DF_AUDIO_BRANCHES] = {3, 7, 11};
    const int rate = df_audio_decoder_rates[stage];
    const int64_t width = size->decoder[stage + 1];
    add(l,
        (df_audio_layer){"", DF_AUDIO_UPSAMPLER, size->decoder[stage], width, 2 * rate - rate % 2,
                         rate, 1},
        "decoder.ups.%d.0", stage);
    for (int branch = 0; branch < DF_AUDIO_BRANCHES; branch++)
        for (int i = 0; i < 2 * DF_AUDIO_UNITS; i++) {
            const int block = stage * DF_AUDIO_BRANCHES + branch;
            const int dilation = i % 2 ? 1 : df_audio_decoder_dilations[i / 2];
            add(l, plain(DF_AUDIO_SMOOTHED_SNAKE, width, width),
                "decoder.resblocks.%d.activations.%d", block, i);
            add(l, convolution(width, width, taps[branch], dilation),
                "decoder.resblocks.%d.convs%d.%d", block, i % 2 + 1, i / 2);
        }
}

static void add_coarse(list *l, const df_audio_size *size)
{
    add(l, convolution(DF_AUDIO_CHANNELS, size->trunk, 1, 1), "dec_in_proj");
    add(l, convolution(size->trunk, size->decoder[0], 7, 1), "decoder.conv_pre");
    add_stage(l, size, 0);
}

static void add_fine(list *l, const df_audio_size *size)
{
    const int64_t width = size->decoder[DF_AUDIO_STAGES];
    df_audio_layer last = convolution(width, 1, 7, 1);
    last.unbiased = true;
    for (int stage = 1; stage < DF_AUDIO_STAGES; stage++)
        add_stage(l, size, stage);
    add(l, plain(DF_AUDIO_SMOOTHED_SNAKE, width, width), "decoder.activation_post");
    add(l, last, "decoder.conv_post");
}

static void add_block(list *l, const df_audio_size *size, int block)
{
    static const int dilations[DF_AUDIO_UNITS] = {1, 3, 9};
    const int64_t width = size->encoder[block - 1];
    const int rate = df_audio_encoder_rates[block - 1];
    const df_audio_layer snake = plain(DF_AUDIO_SNAKE, width, width);
    for (int unit = 0; unit < DF_AUDIO_UNITS; unit++) {
        add(l, snake, "encoder.block.%d.block.%d.block.0.alpha", block, unit);
        add(l, convolution(width, width, 7, dilations[unit]), "encoder.block.%d.block.%d.block.1",
            block, unit);
        add(l, snake, "encoder.block.%d.block.%d.block.2.alpha", block, unit);
        add(l, convolution(width, width, 1, 1), "encoder.block.%d.block.%d.block.3", block, unit);
    }
    add(l, snake, "encoder.block.%d.block.3.alpha", block);
    add(l,
        (df_audio_layer){"", DF_AUDIO_CONVOLUTION, width, size->encoder[block], 2 * rate, rate, 1},
        "encoder.block.%d.block.4", block);
}

static void add_trunk(list *l, const df_audio_size *size)
{
    const int64_t width = size->encoder[DF_AUDIO_BLOCKS];
    add(l, convolution(1, size->encoder[0], 7, 1), "encoder.block.0");
    for (int block = 1; block <= DF_AUDIO_BLOCKS; block++)
        add_block(l, size, block);
    add(l, plain(DF_AUDIO_SNAKE, width, width), "encoder.block.6.alpha");
    add(l, convolution(width, size->trunk, 3, 1), "encoder.block.7");
}

static void add_norm(list *l, int64_t width, const char *name)
{
    add(l, plain(DF_AUDIO_VECTOR, width, width), "pre_block.%s.weight", name);
    add(l, plain(DF_AUDIO_VECTOR, width, width), "pre_block.%s.bias", name);
}

static void add_head(list *l, const df_audio_size *size)
{
    const int64_t wide = size->trunk, narrow = DF_AUDIO_CHANNELS;
    add_norm(l, wide, "norm1");
    add(l, plain(DF_AUDIO_QKV, wide, 3 * wide), "pre_block.attn.qkv");
    add(l, plain(DF_AUDIO_POOL, wide, narrow), "pre_block.attn.pool");
    add(l, plain(DF_AUDIO_LINEAR, narrow, narrow), "pre_block.attn.proj");
    add_norm(l, wide, "norm3");
    add(l, plain(DF_AUDIO_LINEAR, wide, narrow), "pre_block.proj");
    add_norm(l, narrow, "norm2");
    add_norm(l, narrow, "mlp.norm");
    add(l, plain(DF_AUDIO_LINEAR, narrow, size->mlp), "pre_block.mlp.w0");
    add(l, plain(DF_AUDIO_LINEAR, narrow, size->mlp), "pre_block.mlp.w1");
    add(l, plain(DF_AUDIO_LINEAR, size->mlp, narrow), "pre_block.mlp.w2");
    add(l, convolution(narrow, narrow, 1, 1), "mean_proj");
}

int df_audio_list_layers(const df_audio_size *size, df_audio_part part, df_audio_layer *out)
{
    static void (*const adders[DF_AUDIO_PARTS])(list *, const df_audio_size *) = {
        add_coarse, add_fine, add_trunk, add_head};
    list l = {out, 0};
    adders[part](&l, size);
    return l.count;
}
