#include "models/dit/dit.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "models/dit/checks.h"
#include "models/dit/step_heads.h"

#define MAX_BLOCKS 4096
#define JUDGED_QKV_LAYERS 4

typedef struct loader {
    df_dit *dit;
    bool *used; /* by tensor of the checkpoint */
    df_error *err;
} loader;

/* What pruned models in diffusers' layout call a tensor, by the end of its usual name. */
static const char *const pruned_spellings[][2] = {
    {"adaln_t_table", "time_embedder.table"},
    {"adaln_proj.linear.bias", "adaln_proj.folded_bias"},
    {"norm_out.linear.bias", "norm_out.folded_bias"},
};

static const df_stored *find_tensor(const df_dit *dit, const char *name)
{
    const df_stored *found = df_checkpoint_find(dit->checkpoint, "%s", name);
    for (size_t i = 0; !found && dit->identity.diffusers && i < DF_COUNT(pruned_spellings); i++)
        if (df_ends_with(name, pruned_spellings[i][0]))
            found = df_checkpoint_find(dit->checkpoint, "%.*s%s",
                                       (int)(strlen(name) - strlen(pruned_spellings[i][0])), name,
                                       pruned_spellings[i][1]);
    return found;
}

static df_text full_name(const df_dit *dit, const char *block, df_layer layer)
{
    return df_format("%s%s%s", dit->identity.prefix.text, block,
                     dit->identity.diffusers ? layer.diffusers : layer.native);
}

static df_text block_name(const df_dit *dit, bool refiner, int index)
{
    return df_format("%s%d.", df_block_stem(refiner, dit->identity.diffusers), index);
}

static void mark_used(const loader *l, const df_stored *tensor)
{
    if (tensor)
        l->used[tensor - l->dit->checkpoint->tensors] = true;
}

static df_status bind_bias(const loader *l, const char *layer, df_weight *weight)
{
    const df_stored *bias = find_tensor(l->dit, df_format("%s.bias", layer).text);
    if (!bias)
        return df_bad_input(l->err, "the tensor %s.bias is missing", layer);
    if (!df_dtype_is_plain_float(bias->array.dtype) ||
        !df_shape_equal(&bias->shape, &DF_SHAPE(weight->rows)))
        return df_bad_input(l->err, "%s is %s, but must be F32, F16 or BF16 [%" PRId64 "]",
                            bias->name, df_stored_text(bias).text, weight->rows);
    mark_used(l, bias);
    weight->parts[0].bias = bias->array;
    return DF_OK;
}

/* Binds a layer as it is stored, whatever its shape. */
static df_status bind_stored(const loader *l, const char *name, df_layer_kind kind, df_weight *out)
{
    const df_checkpoint *c = l->dit->checkpoint;
    if (kind == DF_LAYER_LINEAR || kind == DF_LAYER_BIASED_LINEAR) {
        DF_TRY(df_weight_take(c, name, l->used, out, l->err));
        if (kind == DF_LAYER_BIASED_LINEAR && !out->parts[0].bias.data)
            return bind_bias(l, name, out);
        return DF_OK;
    }
    const char *suffix = kind == DF_LAYER_NORM ? ".weight" : "";
    const df_stored *tensor = find_tensor(l->dit, df_format("%s%s", name, suffix).text);
    if (!tensor)
        return df_bad_input(l->err, "the tensor %s%s is missing", name, suffix);
    mark_used(l, tensor);
    return df_weight_bind_plain(tensor, out, l->err);
}

static df_status bind_layer(const loader *l, const char *block, df_layer layer, df_weight *out)
{
    if (layer.rows == 0 || layer.cols == 0)
        return DF_OK;
    const df_text name = full_name(l->dit, block, layer);
    DF_TRY(bind_stored(l, name.text, layer.kind, out));
    if (df_weight_fit(out, layer.rows, layer.cols))
        return DF_OK;
    return df_bad_input(l->err, "%s is %s, but the model's other tensors call for %s", name.text,
                        df_shape_text(&DF_SHAPE(out->rows, out->cols)).text,
                        df_shape_text(&DF_SHAPE(layer.rows, layer.cols)).text);
}

static df_status bind_separate_qkv(const loader *l, const char *block, df_layer layer,
                                   df_weight *out)
{
    layer.rows /= 3;
    DF_TRY(bind_layer(l, block, layer, out));
    for (size_t i = 1; i < DF_COUNT(df_separate_qkv); i++) {
        df_weight more = {0};
        layer.diffusers = df_separate_qkv[i];
        DF_TRY(bind_layer(l, block, layer, &more));
        DF_TRY_IN(df_weight_append(out, &more, l->err), l->err, "layer %s%s", block,
                  df_separate_qkv[i]);
    }
    return DF_OK;
}

static df_status bind_block(const loader *l, bool refiner, int index, df_dit_block *out)
{
    const df_dit *dit = l->dit;
    const df_text block = block_name(dit, refiner, index);
    for (int i = 0; i < df_block_layer_count(refiner); i++) {
        const df_layer layer = df_block_layer(&dit->size, i);
        DF_TRY(i == DF_BLOCK_QKV && dit->identity.diffusers
                   ? bind_separate_qkv(l, block.text, layer, &out->layers[i])
                   : bind_layer(l, block.text, layer, &out->layers[i]));
    }
    if (dit->identity.diffusers)
        out->layers[DF_BLOCK_FC1].order = DF_ROWS_SWAPPED_HALVES;
    return DF_OK;
}

/* The blocks' and then the refiner's. */
static df_weight *qkv_layer(const df_dit *dit, int index)
{
    const int blocks = dit->size.blocks;
    return &(index < blocks ? dit->blocks + index : dit->refiner + (index - blocks))
                ->layers[DF_BLOCK_QKV];
}

static void order_qkv_rows(const df_dit *dit)
{
    for (int i = 0; i < dit->size.blocks + dit->size.refiner_blocks; i++)
        qkv_layer(dit, i)->order =
            dit->qkv.order == DF_QKV_INTERLEAVED ? DF_ROWS_INTERLEAVED_QKV : DF_ROWS_IN_ORDER;
}

/* One more than the highest block number, so that a missing block is an error. */
static int count_blocks(const df_dit *dit, bool refiner)
{
    const df_checkpoint *c = dit->checkpoint;
    const df_text stem = df_format("%s%s", dit->identity.prefix.text,
                                   df_block_stem(refiner, dit->identity.diffusers));
    int64_t count = 0;
    for (const df_stored *t = c->tensors; t < c->tensors + c->count; t++)
        if (df_starts_with(t->name, stem.text))
            count = df_max(count,
                           1 + df_min(strtoll(t->name + strlen(stem.text), NULL, 10), MAX_BLOCKS));
    return (int)count;
}

static df_status peek(const loader *l, const char *block, df_layer layer, df_weight *out)
{
    return bind_stored(l, full_name(l->dit, block, layer).text, layer.kind, out);
}

static df_status read_time_sizes(const loader *l)
{
    df_dit_size *size = &l->dit->size;
    const df_checkpoint *c = l->dit->checkpoint;
    const df_layer table = df_outer_layer(size, DF_DIT_TIME_TABLE);
    const df_layer time_in = df_outer_layer(size, DF_DIT_TIME_IN);
    df_weight w = {0};
    if (find_tensor(l->dit, full_name(l->dit, "", table).text)) {
        DF_TRY(peek(l, "", table, &w));
        if (w.rows < 2)
            return df_bad_input(l->err, "adaln_t_table needs at least two rows");
        size->table_rows = w.rows;
        size->time_dim = w.cols;
        return DF_OK;
    }
    if (!df_weight_codes(c, full_name(l->dit, "", time_in).text))
        return df_bad_input(l->err, "it has neither time_embedder nor adaln_t_table; packs with "
                                    "modulation baked for one schedule are not supported");
    DF_TRY(peek(l, "", time_in, &w));
    size->time_hidden = w.rows;
    DF_TRY(peek(l, "", df_outer_layer(size, DF_DIT_TIME_OUT), &w));
    size->time_dim = w.rows;
    return DF_OK;
}

static bool has_linear(const df_dit *dit, int layer)
{
    return df_weight_codes(dit->checkpoint,
                           full_name(dit, "", df_outer_layer(&dit->size, layer)).text);
}

/* The official release's own head is not used, and need not be there. */
static df_status read_head_sizes(const loader *l)
{
    df_dit *dit = l->dit;
    df_weight w = {0};
    if (!df_step_heads_are_apart(dit) || has_linear(dit, DF_DIT_VIDEO_OUT))
        DF_TRY(peek(l, "", df_outer_layer(&dit->size, DF_DIT_VIDEO_OUT), &w));
    if (w.rows > DF_PATCH_VALUES && w.rows % DF_PATCH_VALUES == 0)
        dit->size.head_rows = w.rows;
    dit->size.silent = !has_linear(dit, DF_DIT_AUDIO_IN) && !has_linear(dit, DF_DIT_AUDIO_OUT);
    if (dit->size.silent && !dit->size.head_rows && !df_step_heads_are_apart(dit))
        return df_bad_input(l->err, "it has no audio layers, as in MiniMax-H3-Image, but not that "
                                    "model's heads; name its folder, with " DF_HEADS_FILE " in it");
    return DF_OK;
}

static df_status read_sizes(const loader *l, df_dit_options options)
{
    df_dit *dit = l->dit;
    df_dit_size *size = &dit->size;
    const df_text block = block_name(dit, false, 0);
    df_weight w = {0};
    DF_TRY(peek(l, "", df_outer_layer(size, DF_DIT_TEXT_IN), &w));
    size->width = w.rows;
    size->text_dim = w.cols;
    DF_TRY(peek(l, block.text, df_block_layer(size, DF_BLOCK_QKV), &w));
    size->heads = df_div_up(w.rows, dit->identity.diffusers ? DF_HEAD_SIZE : 3 * DF_HEAD_SIZE);
    DF_TRY(peek(l, block.text, df_block_layer(size, DF_BLOCK_FC1), &w));
    size->ffn = df_div_up(w.rows, 2);
    size->gated = df_checkpoint_search(dit->checkpoint, df_block_layer(size, DF_BLOCK_GATE).native);
    size->blocks = count_blocks(dit, false);
    size->refiner_blocks = (int)df_max(count_blocks(dit, true), options.refiner_optional ? 0 : 1);
    DF_TRY(read_head_sizes(l));
    return read_time_sizes(l);
}

static df_status bind_all(df_dit *dit, df_dit_options options, const df_observer *observer,
                          df_arena *arena, df_error *err)
{
    const loader l = {dit, df_arena_new(arena, bool, dit->checkpoint->count), err};
    if (!l.used)
        return df_out_of_memory(err);
    DF_TRY(df_dit_check_supported(dit, err));
    DF_TRY(df_qkv_choose(dit->checkpoint, dit->identity.diffusers, options.qkv, &dit->qkv, err));
    df_step_heads_find(dit, arena);
    DF_TRY(read_sizes(&l, options));

    dit->blocks = df_arena_new(arena, df_dit_block, dit->size.blocks);
    dit->refiner = df_arena_new(arena, df_dit_block, dit->size.refiner_blocks);
    if (!dit->blocks || !dit->refiner)
        return df_out_of_memory(err);
    for (int i = 0; i < DF_DIT_LAYERS; i++)
        if (i != DF_DIT_VIDEO_OUT || !df_step_heads_are_apart(dit))
            DF_TRY(bind_layer(&l, "", df_outer_layer(&dit->size, i), &dit->layers[i]));
    for (int i = 0; i < dit->size.refiner_blocks; i++)
        DF_TRY(bind_block(&l, true, i, &dit->refiner[i]));
    for (int i = 0; i < dit->size.blocks; i++)
        DF_TRY(bind_block(&l, false, i, &dit->blocks[i]));
    order_qkv_rows(dit);
    if (df_step_heads_are_apart(dit) || dit->size.head_rows)
        DF_TRY(df_step_heads_read(dit, l.used, arena, err));
    DF_TRY(df_dit_check_leftovers(dit, l.used, observer, err));
    return df_dit_check_config(dit, err);
}

df_status df_dit_bind(const df_checkpoint *checkpoint, df_dit_options options,
                      const df_observer *observer, df_arena *arena, df_dit *out, df_error *err)
{
    *out = (df_dit){.checkpoint = checkpoint, .identity = df_identify(checkpoint)};
    out->layout = checkpoint->index_path ? "official" : "comfyui";
    if (checkpoint->files[0].is_gguf)
        out->layout = "gguf";
    if (out->identity.diffusers)
        out->layout = "diffusers";
    DF_TRY_IN(bind_all(out, options, observer, arena, err), err, "%s", checkpoint->path);
    return DF_OK;
}

df_qkv_verdict df_dit_judge_qkv(const df_dit *dit)
{
    const df_weight *layers[JUDGED_QKV_LAYERS];
    const int count = (int)df_min(JUDGED_QKV_LAYERS, dit->size.blocks + dit->size.refiner_blocks);
    if (df_checkpoint_metadata(dit->checkpoint, "ditfuse.synthetic"))
        return DF_QKV_STANDS;
    for (int i = 0; i < count; i++)
        layers[i] = qkv_layer(dit, i);
    return df_qkv_judge(layers, count, dit->qkv.order);
}

df_status df_dit_settle_qkv(df_dit *dit, df_error *err)
{
    const df_qkv_verdict verdict = dit->qkv.is_guess ? df_dit_judge_qkv(dit) : DF_QKV_STANDS;
    const df_qkv_order other = df_qkv_other_order(dit->qkv.order);
    if (verdict == DF_QKV_DOUBTED)
        return df_bad_input(err,
                            "%s: qkv_proj would be read as %s (%s), but the values of some blocks "
                            "look %s, and the wrong order gives noise; pass --qkv-layout %s or %s",
                            dit->checkpoint->path, df_qkv_order_name(dit->qkv.order),
                            dit->qkv.reason, df_qkv_order_name(other), df_qkv_order_name(other),
                            df_qkv_order_name(dit->qkv.order));
    if (verdict == DF_QKV_OVERTURNED) {
        dit->qkv = (df_qkv_choice){other, "by its values", true};
        order_qkv_rows(dit);
    }
    return DF_OK;
}

static void list_layer(json_t *list, const char *block, df_layer layer, const df_weight *weight)
{
    if (weight->format && (layer.kind == DF_LAYER_LINEAR || layer.kind == DF_LAYER_BIASED_LINEAR))
        json_object_set_new(list, df_format("%s%s", block, layer.native).text,
                            json_string(df_weight_format_text(weight).text));
}

static void list_blocks(json_t *list, const df_dit *dit, bool refiner)
{
    for (int b = 0; b < (refiner ? dit->size.refiner_blocks : dit->size.blocks); b++)
        for (int i = 0; i < DF_BLOCK_LAYERS; i++)
            list_layer(list, df_format("%s%d.", df_block_stem(refiner, false), b).text,
                       df_block_layer(&dit->size, i),
                       &(refiner ? dit->refiner : dit->blocks)[b].layers[i]);
}

json_t *df_dit_list_formats(const df_dit *dit)
{
    json_t *list = json_object();
    for (int i = 0; i < DF_DIT_LAYERS; i++)
        list_layer(list, "", df_outer_layer(&dit->size, i), &dit->layers[i]);
    list_blocks(list, dit, true);
    list_blocks(list, dit, false);
    return list;
}

json_t *df_dit_count_formats(const df_dit *dit)
{
    json_t *list = df_dit_list_formats(dit), *counts = json_object(), *format;
    const char *layer;
    json_object_foreach(list, layer, format)
    {
        const char *name = json_string_value(format);
        json_object_set_new(counts, name,
                            json_integer(json_integer_value(json_object_get(counts, name)) + 1));
    }
    json_decref(list);
    return counts;
}
