/* Video VAEs with random weights. */
#include <math.h>

#include "formats/format_support.h"
#include "models/video/config.h"

typedef struct maker {
    df_writer *writer;
    df_random seeds;
    df_dtype plain, kernels;
} maker;

df_vae_size df_video_vae_preset(df_preset preset)
{
    static const df_vae_size presets[] = {
        [DF_PRESET_TINY] = {256, 256, 2, {32, 32, 32, 32, 32, 64}, 1, DF_VAE_GROUPS},
        [DF_PRESET_H3] = {2048, 8192, 36, {128, 256, 256, 512, 512, 1024}, 2, DF_VAE_GROUPS},
    };
    return presets[preset];
}

df_vae_size df_image_vae_preset(df_preset preset)
{
    df_vae_size size = df_video_vae_preset(preset);
    size.is_flat = true;
    if (preset == DF_PRESET_H3) {
        size.width = 1024;
        size.ffn = 4096;
        size.blocks = 24;
    }
    return size;
}

static void add_floats(maker *m, const char *name, df_shape shape, float mean, float deviation)
{
    df_synthesise_floats(m->writer, name, shape.rank > 3 ? m->kernels : m->plain, shape, mean,
                         deviation, df_random_next(&m->seeds));
}

/* `format`, if any, is a linear's. */
static void add_layer(maker *m, df_vae_layer layer, const df_weight_format *format)
{
    const char *name = layer.name.text;
    if (layer.kind == DF_VAE_TENSOR)
        add_floats(m, name, layer.shape, df_ends_with(name, ".bias") ? 0 : 0.8f, 0.1f);
    if (layer.kind != DF_VAE_LINEAR && layer.kind != DF_VAE_KERNEL)
        return;
    const int64_t rows = layer.shape.dims[0], cols = df_shape_count(&layer.shape) / rows;
    const float deviation = 0.7f / sqrtf((float)cols);
    if (format)
        format->synthesise(m->writer, name, rows, cols, deviation, df_random_next(&m->seeds));
    else
        add_floats(m, df_format("%s.weight", name).text, layer.shape, 0, deviation);
    add_floats(m, df_format("%s.bias", name).text, DF_SHAPE(rows), 0, 0.1f);
}

/* Each is a tensor and a list in the metadata, and is exact in every plain type. */
static void add_statistics(maker *m, const df_vae_size *size)
{
    static const struct {
        const char *name, *text;
        float value;
    } statistics[] = {{"latents_mean", "0.25", 0.25f}, {"latents_std", "1.5", 1.5f}};
    df_text json = df_format("\"norm_num_groups\": %d", (int)size->groups);
    for (size_t i = 0; i < DF_COUNT(statistics); i++) {
        df_text list = {""};
        for (int c = 0; c < DF_VIDEO_CHANNELS; c++)
            df_text_list_add(&list, statistics[i].text);
        df_text_list_add(&json, df_format("\"%s\": [%s]", statistics[i].name, list.text).text);
        add_floats(m, statistics[i].name, DF_SHAPE(DF_VIDEO_CHANNELS), statistics[i].value, 0);
    }
    df_writer_metadata(m->writer, DF_VAE_METADATA, df_format("{%s}", json.text).text);
}

void df_video_vae_synthesise_sized(df_writer *writer, const df_vae_size *size,
                                   const df_weight_format *format, uint64_t seed)
{
    const df_dtype plain = format == &df_format_f16    ? DF_F16
                           : format == &df_format_bf16 ? DF_BF16
                                                       : DF_F32;
    maker m = {writer, {seed}, plain, !df_format_is_plain(format) ? DF_F16 : plain};
    df_writer_metadata(writer, "ditfuse.synthetic", "random weights");
    add_statistics(&m, size);
    add_floats(&m, "decoder.mask_token", DF_SHAPE(1, 1, size->width), 0, 0.1f);
    for (int i = 0; i < DF_VAE_DECODER_LAYERS; i++)
        add_layer(&m, df_vae_decoder_layer(size, false, i), NULL);
    for (int block = 0; block < size->blocks; block++)
        for (int i = 0; i < DF_VAE_BLOCK_LAYERS; i++)
            add_layer(&m, df_vae_block_layer(size, false, block, i), format);
    for (int i = 0; i < DF_VAE_ENCODER_LAYERS; i++)
        add_layer(&m, df_vae_encoder_layer(size, false, i), NULL);
    for (int level = 0; level < DF_VAE_LEVELS; level++)
        for (int block = 0; block < size->level_blocks; block++)
            for (int i = 0; i < DF_VAE_RESIDUAL_LAYERS; i++)
                add_layer(&m, df_vae_residual_layer(size, false, level, block, i), NULL);
}

void df_video_vae_synthesise(df_writer *writer, df_preset preset, const df_weight_format *format,
                             uint64_t seed)
{
    const df_vae_size size = df_video_vae_preset(preset);
    df_video_vae_synthesise_sized(writer, &size, format, seed);
}
