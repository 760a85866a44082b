#include "models/adapters/lora_names.h"

#include <stdlib.h>
#include <string.h>

static const char *without_prefixes(const char *name)
{
    static const char *const prefixes[] = {"base_model.",      "model.",       "pipe.dit.",
                                           "diffusion_model.", "transformer.", "lora_unet_",
                                           "lora_transformer_"};
    for (size_t i = 0; i < DF_COUNT(prefixes); i++)
        if (df_starts_with(name, prefixes[i]))
            name += strlen(prefixes[i]);
    return name;
}

/* What follows `start` in `name`, or NULL. kohya writes `_` for every `.`. */
static const char *after(const char *name, const char *start)
{
    for (; *start; name++, start++)
        if (*name != *start && !(*name == '_' && *start == '.'))
            return NULL;
    return name;
}

static bool is_named(const char *name, const char *layer)
{
    const char *rest = layer ? after(name, layer) : NULL;
    return rest && !*rest;
}

static df_lora_target whole(df_layer layer, df_weight *weight)
{
    const bool linear = layer.kind == DF_LAYER_LINEAR || layer.kind == DF_LAYER_BIASED_LINEAR;
    return linear && weight->format ? (df_lora_target){weight, 0, weight->rows}
                                    : (df_lora_target){0};
}

static df_lora_target in_block(const df_dit *dit, df_dit_block *block, const char *name)
{
    df_weight *qkv = &block->layers[DF_BLOCK_QKV];
    for (int i = 0; i < 3; i++)
        if (is_named(name, df_separate_qkv[i]))
            return (df_lora_target){qkv, i * qkv->rows / 3, qkv->rows / 3};
    for (int i = 0; i < DF_BLOCK_LAYERS; i++) {
        const df_layer layer = df_block_layer(&dit->size, i);
        if (!is_named(name, layer.native) && !is_named(name, layer.diffusers))
            continue;
        df_lora_target target = whole(layer, &block->layers[i]);
        target.is_qkv = i == DF_BLOCK_QKV;
        target.is_adaln = i == DF_BLOCK_ADALN;
        if (i == DF_BLOCK_FC1 && is_named(name, layer.diffusers))
            target.order = DF_ROWS_SWAPPED_HALVES;
        return target;
    }
    return (df_lora_target){0};
}

static df_lora_target find_target(df_dit *dit, const char *name)
{
    for (int kind = 0; kind < 4; kind++) {
        const bool refiner = kind / 2;
        const char *number = after(name, df_block_stem(refiner, kind % 2));
        if (!number || *number < '0' || *number > '9')
            continue;
        char *end = NULL;
        const int64_t index = strtoll(number, &end, 10);
        if (after(end, ".") && index < (refiner ? dit->size.refiner_blocks : dit->size.blocks))
            return in_block(dit, (refiner ? dit->refiner : dit->blocks) + index, end + 1);
    }
    for (int i = 0; i < DF_DIT_LAYERS; i++) {
        const df_layer layer = df_outer_layer(&dit->size, i);
        /* With a head for each step, no one layer is the head. */
        if ((!is_named(name, layer.native) && !is_named(name, layer.diffusers)) ||
            (dit->heads.count && i >= DF_DIT_VIDEO_OUT))
            continue;
        df_lora_target target = whole(layer, &dit->layers[i]);
        target.is_adaln = i == DF_DIT_FINAL_ADALN;
        return target;
    }
    return (df_lora_target){0};
}

bool df_lora_module_of(df_dit *dit, const char *name, df_lora_module *out)
{
    static const char *const endings[][2] = {
        {".lora_A.default.weight", ".lora_B.default.weight"},
        {".lora_A.weight", ".lora_B.weight"},
        {".lora_down.weight", ".lora_up.weight"},
    };
    for (size_t i = 0; i < DF_COUNT(endings); i++) {
        if (!df_ends_with(name, endings[i][0]))
            continue;
        out->stem = df_format("%.*s", (int)(strlen(name) - strlen(endings[i][0])), name);
        out->up = df_format("%s%s", out->stem.text, endings[i][1]);
        out->target = find_target(dit, without_prefixes(out->stem.text));
        /* PEFT's ending on a fused layer is DiffSynth's, which stores it head by head. */
        if (i == 0 && out->target.is_qkv)
            out->target.order = DF_ROWS_INTERLEAVED_QKV;
        return true;
    }
    return false;
}
