#include "models/dit/synth.h"

#include <math.h>

#include "formats/format_support.h"

df_dit_size df_dit_preset(df_preset preset, bool pruned)
{
    static const df_dit_size presets[] = {
        [DF_PRESET_TINY] = {.width = 256,
                            .heads = 4,
                            .ffn = 512,
                            .text_dim = 64,
                            .time_dim = 16,
                            .time_hidden = 48,
                            .blocks = 2,
                            .refiner_blocks = 1},
        [DF_PRESET_H3] = {.width = 5376,
                          .heads = 56,
                          .ffn = 14336,
                          .text_dim = 5120,
                          .time_dim = 2688,
                          .time_hidden = 5376,
                          .blocks = 50,
                          .refiner_blocks = 2},
    };
    df_dit_size size = presets[preset];
    if (pruned) {
        size.time_hidden = 0;
        size.time_dim = 8;
        size.table_rows = 1025;
    }
    return size;
}

/* `format` is NULL for the layer's usual plain type. */
static void add_layer(df_writer *writer, const char *block, df_layer layer,
                      const df_weight_format *format, df_random *seeds)
{
    if (layer.rows == 0 || layer.cols == 0)
        return;
    const df_text name = df_format("%s%s", block, layer.native);
    const df_text weight = df_format("%s.weight", name.text);
    const df_shape shape = DF_SHAPE(layer.rows, layer.cols);
    const float deviation = 0.7f / sqrtf((float)layer.cols);
    const uint64_t seed = df_random_next(seeds);
    if (layer.kind == DF_LAYER_TABLE)
        df_synthesise_floats(writer, name.text, layer.dtype, shape, 0, 0.5f, seed);
    else if (layer.kind == DF_LAYER_NORM)
        df_synthesise_floats(writer, weight.text, layer.dtype, DF_SHAPE(layer.cols), 1, 0.1f, seed);
    else if (layer.kind == DF_LAYER_LINEAR && format)
        format->synthesise(writer, name.text, layer.rows, layer.cols, deviation, seed);
    else
        df_synthesise_floats(writer, weight.text, layer.dtype, shape, 0, deviation, seed);
    if (layer.kind == DF_LAYER_BIASED_LINEAR)
        df_synthesise_floats(writer, df_format("%s.bias", name.text).text, layer.dtype,
                             DF_SHAPE(layer.rows), 0, 0.1f, df_random_next(seeds));
}

/* ditfuse computes these, but ComfyUI takes them from the file. */
static void add_frequencies(df_writer *writer)
{
    float *frequencies = df_arena_new(&writer->arena, float, DF_ROPE_FREQUENCIES);
    writer->failed |= !frequencies;
    if (frequencies)
        df_rope_frequencies(frequencies);
    df_writer_add(writer, "rope.inv_freq", DF_F32, DF_SHAPE(DF_ROPE_FREQUENCIES), frequencies);
}

void df_dit_synthesise(df_writer *writer, const df_dit_size *size, const df_weight_format *format,
                       uint64_t seed)
{
    df_random seeds = {seed};
    df_writer_metadata(writer, "qkv_layout", "global-qkv-slabs");
    df_writer_metadata(writer, "ditfuse.synthetic", "random weights");
    add_frequencies(writer);
    for (int i = 0; i < DF_DIT_LAYERS; i++)
        add_layer(writer, "", df_outer_layer(size, i), NULL, &seeds);
    for (int block = 0; block < size->refiner_blocks; block++)
        for (int i = 0; i < df_block_layer_count(true); i++)
            add_layer(writer, df_format("%s%d.", df_block_stem(true, false), block).text,
                      df_block_layer(size, i), !df_format_is_plain(format) ? NULL : format, &seeds);
    for (int block = 0; block < size->blocks; block++)
        for (int i = 0; i < DF_BLOCK_LAYERS; i++)
            add_layer(writer, df_format("%s%d.", df_block_stem(false, false), block).text,
                      df_block_layer(size, i), format, &seeds);
}
