#include "pipeline/transformer/description.h"

/* False without memory. */
static bool add_layer(json_t *layers, const char *block, df_layer layer)
{
    if (!layer.rows || !layer.cols || layer.kind == DF_LAYER_TABLE)
        return true;
    const json_int_t rows = layer.rows, cols = layer.cols;
    json_t *shape =
        layer.kind == DF_LAYER_NORM ? json_pack("[I]", cols) : json_pack("[II]", rows, cols);
    return json_object_set_new(layers, df_format("%s%s", block, layer.native).text, shape) == 0;
}

static bool add_blocks(json_t *layers, const df_dit_size *size, bool refiner)
{
    for (int b = 0; b < (refiner ? size->refiner_blocks : size->blocks); b++) {
        const df_text block = df_format("%s%d.", df_block_stem(refiner, false), b);
        for (int i = 0; i < df_block_layer_count(refiner); i++)
            if (!add_layer(layers, block.text, df_block_layer(size, i)))
                return false;
    }
    return true;
}

df_status df_description_write(const df_dit *dit, const char *attention, char **out, df_error *err)
{
    const df_dit_size *size = &dit->size;
    json_t *layers = json_object();
    bool whole = add_blocks(layers, size, true) && add_blocks(layers, size, false);
    for (int i = 0; whole && i < DF_DIT_LAYERS; i++)
        whole = add_layer(layers, "", df_outer_layer(size, i));
    json_t *all = json_pack("{s:I, s:b, s:i, s:s, s:o}", "text_dim", (json_int_t)size->text_dim,
                            "has_audio", !size->silent, "fixed_steps", dit->heads.count,
                            "attention", attention, "layers", layers);
    *out = whole && all ? json_dumps(all, JSON_COMPACT) : NULL;
    json_decref(all);
    return *out ? DF_OK : df_out_of_memory(err);
}
