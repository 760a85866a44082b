#include "models/adapters/lora_names.h"

#include <stdlib.h>
#include <string.h>

#define MOST_TIME_WIDTH 65536 /* a table of that width is allocated */
#define LOHA "LoHa, which is not supported"

/* An ending comes before any shorter one that it ends with. */
static const df_lora_ending endings[] = {
    {".lora_A.default.weight", DF_LORA_A, ".lora_B.default.weight"},
    {".lora_B.default.weight", DF_LORA_B},
    {".lora_A.weight", DF_LORA_A, ".lora_B.weight"},
    {".lora_B.weight", DF_LORA_B},
    {".lora_down.weight", DF_LORA_A, ".lora_up.weight"},
    {".lora_up.weight", DF_LORA_B},
    {".lora_down", DF_LORA_A, ".lora_up"},
    {".lora_up", DF_LORA_B},
    {".alpha", DF_LORA_ALPHA},
    {".lora_alpha", DF_LORA_ALPHA},
    {".lora_magnitude_vector", DF_LORA_MAGNITUDE},
    {".lora_magnitude_vector.weight", DF_LORA_MAGNITUDE},
    {".lora_magnitude_vector.default.weight", DF_LORA_MAGNITUDE},
    {".lokr_w1", DF_LOKR_W1},
    {".lokr_w1_a", DF_LOKR_W1_A},
    {".lokr_w1_b", DF_LOKR_W1_B},
    {".lokr_w2", DF_LOKR_W2},
    {".lokr_w2_a", DF_LOKR_W2_A},
    {".lokr_w2_b", DF_LOKR_W2_B},
    {".diff", DF_LORA_DIFF},
    {".diff_b", DF_LORA_DIFF_BIAS},
    {".set_weight", DF_LORA_SET},
    {".weight", DF_LORA_SET},
    {".bias", DF_LORA_SET_BIAS},
    {".dora_scale", DF_LORA_UNSUPPORTED,
     "ComfyUI's form of DoRA, which tools divide by different norms; only PEFT's "
     "lora_magnitude_vector is supported"},
    {".lokr_t2", DF_LORA_UNSUPPORTED, "a Tucker factor, which only convolutions have"},
    {".hada_w1_a", DF_LORA_UNSUPPORTED, LOHA},
    {".hada_w1_b", DF_LORA_UNSUPPORTED, LOHA},
    {".hada_w2_a", DF_LORA_UNSUPPORTED, LOHA},
    {".hada_w2_b", DF_LORA_UNSUPPORTED, LOHA},
};

const df_lora_ending *df_lora_ending_of(const char *name)
{
    static const df_lora_ending bare = {"", DF_LORA_SET};
    for (size_t i = 0; i < DF_COUNT(endings); i++)
        if (df_ends_with(name, endings[i].text))
            return &endings[i];
    return df_ends_with(name, "adaln_t_table") ? &bare : NULL;
}

static const char *without_prefixes(const char *name)
{
    static const char *const prefixes[] = {
        "base_model.",      "model.",     "pipe.dit.",         "diffusion_model.", "transformer.",
        "transformer_ref.", "lora_unet_", "lora_transformer_", "lycoris_"};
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

static df_lora_target whole(df_layer layer, df_lora_layer which, df_weight *weight)
{
    const bool linear = layer.kind == DF_LAYER_LINEAR || layer.kind == DF_LAYER_BIASED_LINEAR;
    return (df_lora_target){weight, which, linear, 0, layer.rows, layer.cols};
}

static df_lora_target in_block(df_dit *dit, bool refiner, int64_t index, const char *name)
{
    static const df_lora_layer special[DF_BLOCK_LAYERS] = {[DF_BLOCK_QKV] = DF_LORA_FUSED_QKV,
                                                           [DF_BLOCK_GATE] = DF_LORA_GATE,
                                                           [DF_BLOCK_ADALN] = DF_LORA_ADALN};
    df_weight *layers = (refiner ? dit->refiner : dit->blocks)[index].layers;
    df_weight *qkv = &layers[DF_BLOCK_QKV];
    df_dit_size size = dit->size;
    size.gated = true;
    for (int i = 0; i < 3; i++)
        if (is_named(name, df_separate_qkv[i]))
            return (df_lora_target){qkv,           DF_LORA_OTHER, true, i * qkv->rows / 3,
                                    qkv->rows / 3, qkv->cols};
    for (int i = 0; i < df_block_layer_count(refiner); i++) {
        const df_layer layer = df_block_layer(&size, i);
        if (!is_named(name, layer.native) && !is_named(name, layer.diffusers))
            continue;
        df_lora_target target = whole(layer, special[i], &layers[i]);
        if (i == DF_BLOCK_FC1 && is_named(name, layer.diffusers))
            target.order = DF_ROWS_SWAPPED_HALVES;
        return target;
    }
    return (df_lora_target){0};
}

static df_lora_target find_target(df_dit *dit, const char *name)
{
    static const df_lora_layer special[DF_DIT_LAYERS] = {
        [DF_DIT_TIME_IN] = DF_LORA_TIME_EMBEDDER, [DF_DIT_TIME_OUT] = DF_LORA_TIME_EMBEDDER,
        [DF_DIT_TIME_TABLE] = DF_LORA_TIME_TABLE, [DF_DIT_FINAL_ADALN] = DF_LORA_ADALN,
        [DF_DIT_VIDEO_OUT] = DF_LORA_VIDEO_OUT,   [DF_DIT_AUDIO_OUT] = DF_LORA_AUDIO_OUT};
    for (int kind = 0; kind < 4; kind++) {
        const bool refiner = kind / 2;
        const char *number = after(name, df_block_stem(refiner, kind % 2));
        if (!number || *number < '0' || *number > '9')
            continue;
        char *end = NULL;
        const int64_t index = strtoll(number, &end, 10);
        if (after(end, ".") && index < (refiner ? dit->size.refiner_blocks : dit->size.blocks))
            return in_block(dit, refiner, index, end + 1);
    }
    for (int i = 0; i < DF_DIT_LAYERS; i++) {
        const df_layer layer = df_outer_layer(&dit->size, i);
        if (is_named(name, layer.native) || is_named(name, layer.diffusers))
            return whole(layer, special[i], &dit->layers[i]);
    }
    return (df_lora_target){0};
}

const char *df_lora_name_of(const df_lora_module *m)
{
    int role = DF_LORA_ROLES - 1;
    while (!m->of[role])
        role--;
    return m->of[role]->name;
}

bool df_lora_is_lokr(const df_lora_module *m)
{
    for (int role = DF_LOKR_W1; role <= DF_LOKR_W2_B; role++)
        if (m->of[role])
            return true;
    return false;
}

int64_t df_lora_rank_of(const df_lora_module *m)
{
    static const df_lora_role downs[] = {DF_LORA_A, DF_LOKR_W2_B, DF_LOKR_W1_B};
    for (size_t i = 0; i < DF_COUNT(downs); i++)
        if (m->of[downs[i]])
            return m->of[downs[i]]->shape.dims[0];
    return 0;
}

bool df_lora_order_is_unknown(const df_lora_module *m)
{
    const df_stored *b = m->of[DF_LORA_B];
    return m->target.layer == DF_LORA_FUSED_QKV && b && df_ends_with(b->name, ".default.weight");
}

/* The columns of the layer that the module is for; 0 if its tensors do not say. */
static int64_t width_of(const df_lora_module *m)
{
    const df_stored *const *of = m->of;
    const df_stored *w1 = of[DF_LOKR_W1] ? of[DF_LOKR_W1] : of[DF_LOKR_W1_B];
    const df_stored *w2 = of[DF_LOKR_W2] ? of[DF_LOKR_W2] : of[DF_LOKR_W2_B];
    const df_stored *one = of[DF_LORA_A] ? of[DF_LORA_A] : of[DF_LORA_DIFF];
    if (one)
        return one->shape.rank == 2 ? one->shape.dims[1] : 0;
    if (!w1 || !w2 || w1->shape.rank != 2 || w2->shape.rank != 2)
        return 0;
    return df_min(w1->shape.dims[1], INT32_MAX) * df_min(w2->shape.dims[1], INT32_MAX);
}

static void place(df_dit *dit, df_lora_module *m)
{
    df_lora_target *t = &m->target;
    m->name = without_prefixes(m->stem);
    *t = find_target(dit, m->name);
    if (df_lora_order_is_unknown(m))
        t->order = DF_ROWS_INTERLEAVED_QKV;
    const int64_t width = width_of(m);
    t->full_width = t->layer == DF_LORA_ADALN && dit->size.table_rows && width > t->cols &&
                    width <= MOST_TIME_WIDTH;
    if (t->full_width)
        t->cols = width;
}

/* `places` has the index of each stem so far. */
static df_status group(const df_checkpoint *file, json_t *places, df_arena *arena,
                       df_lora_module *modules, df_error *err)
{
    for (const df_stored *t = file->tensors; t < file->tensors + file->count; t++) {
        const df_lora_ending *ending = df_lora_ending_of(t->name);
        if (!ending)
            continue;
        const int length = (int)(strlen(t->name) - strlen(ending->text));
        const char *stem = df_arena_printf(arena, "%.*s", length, t->name);
        if (!stem || (!json_object_get(places, stem) &&
                      json_object_set_new_nocheck(
                          places, stem, json_integer((json_int_t)json_object_size(places))) != 0))
            return df_out_of_memory(err);
        df_lora_module *m = &modules[json_integer_value(json_object_get(places, stem))];
        m->stem = stem;
        if (!m->of[ending->role])
            m->of[ending->role] = t;
    }
    return DF_OK;
}

df_status df_lora_list_modules(df_dit *dit, const df_checkpoint *file, df_arena *arena,
                               df_lora_module **out, int *count, df_error *err)
{
    json_t *places = json_object();
    *out = df_arena_new(arena, df_lora_module, file->count);
    const df_status status =
        places && *out ? group(file, places, arena, *out, err) : df_out_of_memory(err);
    *count = status == DF_OK ? (int)json_object_size(places) : 0;
    json_decref(places);
    for (int i = 0; i < *count; i++)
        place(dit, &(*out)[i]);
    return status;
}
