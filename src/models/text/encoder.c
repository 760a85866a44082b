#include "models/text/encoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/identify.h"
#include "models/text/config.h"

#define OFFICIAL "model.language_model."
#define WANTED                                                                                     \
    "H3 needs Qwen3-VL-32B, as in FL2VA/text_encoder or qwen3vl_32b_minimax_h3_*.safetensors"
#define MAX_BLOCKS 256
#define REAL_VISION_BLOCKS 27
#define MAX_SPARE_IDS 1024 /* tables are padded beyond the last id, but not by much */

typedef struct loader {
    df_text_encoder *encoder;
    const char *prefix;        /* of the part being bound */
    json_t *config, *metadata; /* config.json and minimax_h3_te; either may be NULL */
    df_arena *arena;
    df_error *err;
} loader;

bool df_text_encoder_needs(const char *tensor)
{
    if (df_starts_with(tensor, OFFICIAL "layers."))
        return strtol(tensor + strlen(OFFICIAL "layers."), NULL, 10) < DF_TEXT_LAYERS;
    return strcmp(tensor, OFFICIAL "norm.weight") != 0 && strcmp(tensor, "lm_head.weight") != 0;
}

static df_status require(const loader *l, const char *name, const char *suffix,
                         const df_stored **out)
{
    *out = df_checkpoint_find(l->encoder->checkpoint, "%s%s", name, suffix);
    return *out ? DF_OK : df_bad_input(l->err, "the tensor %s%s is missing", name, suffix);
}

static df_status bind(const loader *l, const char *name, const df_text_weight *wanted,
                      df_weight *out)
{
    const df_stored *tensor = NULL, *bias = NULL;
    DF_TRY(require(l, name, wanted->kind == DF_TEXT_TENSOR ? "" : ".weight", &tensor));
    if (wanted->kind == DF_TEXT_BIASED_LINEAR || wanted->kind == DF_TEXT_KERNEL)
        DF_TRY(require(l, name, ".bias", &bias));
    df_shape found = tensor->shape;
    if (wanted->kind == DF_TEXT_TENSOR) {
        DF_TRY(df_weight_bind_plain(tensor, out, l->err));
    } else if (wanted->kind == DF_TEXT_KERNEL) {
        DF_TRY(df_weight_bind_kernel(tensor, bias, out, l->err));
    } else {
        DF_TRY(df_weight_bind(l->encoder->checkpoint, name, out, l->err));
        df_weight_fit(out, wanted->shape.dims[0], wanted->shape.dims[1]);
        found = DF_SHAPE(out->rows, out->cols);
    }
    out->full_precision = true;
    if (df_shape_equal(&found, &wanted->shape))
        return DF_OK;
    return df_bad_input(l->err, "%s is %s, but the model's other tensors call for %s", name,
                        df_shape_text(&found).text, df_shape_text(&wanted->shape).text);
}

static df_status bind_units(const loader *l, df_text_unit unit)
{
    df_text_encoder *e = l->encoder;
    const df_text_weights wanted = df_text_weights_of(&e->size, unit);
    const int count = df_text_unit_count(&e->size, unit);
    e->units[unit] = df_arena_new(l->arena, df_text_row, count);
    if (!e->units[unit])
        return df_out_of_memory(l->err);
    for (int i = 0; i < count; i++)
        for (int slot = 0; slot < wanted.count; slot++)
            DF_TRY(bind(l, df_text_weight_name(l->prefix, &wanted, i, slot).text, &wanted.of[slot],
                        &e->units[unit][i].weights[slot]));
    return DF_OK;
}

/* One more than the highest number, so that a missing one is an error. */
static int count_units(const loader *l, df_text_unit unit)
{
    const df_checkpoint *c = l->encoder->checkpoint;
    const df_text stem =
        df_format("%s%s", l->prefix, df_text_weights_of(&l->encoder->size, unit).stem);
    int64_t count = 0;
    for (const df_stored *t = c->tensors; t < c->tensors + c->count; t++)
        if (df_starts_with(t->name, stem.text))
            count = df_max(count,
                           1 + df_min(strtoll(t->name + strlen(stem.text), NULL, 10), MAX_BLOCKS));
    return (int)count;
}

/* A weight's rows in the first unit, in multiples of `step`. */
static df_status read_rows(const loader *l, df_text_unit unit, int slot, int64_t step, int64_t *out)
{
    const df_text_weights weights = df_text_weights_of(&l->encoder->size, unit);
    const df_text name = df_text_weight_name(l->prefix, &weights, 0, slot);
    const unsigned kind = weights.of[slot].kind;
    const df_stored *tensor = NULL;
    DF_TRY(require(l, name.text, kind == DF_TEXT_TENSOR ? "" : ".weight", &tensor));
    df_weight w = {.rows = tensor->shape.rank && tensor->array.count ? tensor->shape.dims[0] : 0};
    if (w.rows > 0 && (kind == DF_TEXT_LINEAR || kind == DF_TEXT_BIASED_LINEAR))
        DF_TRY(df_weight_bind(l->encoder->checkpoint, name.text, &w, l->err));
    const int64_t rows = w.rows;
    *out = rows / step;
    if (rows > 0 && rows % step == 0)
        return DF_OK;
    return df_bad_input(
        l->err, "%s is %s, but its rows must be a positive multiple of %" PRId64 "; " WANTED,
        tensor->name, df_stored_text(tensor).text, step);
}

static df_status choose_depth(const loader *l, const df_observer *observer)
{
    const df_checkpoint *c = l->encoder->checkpoint;
    const char *stated = df_checkpoint_metadata(c, DF_TEXT_LAYERS_KEY);
    const int64_t wanted = stated ? strtoll(stated, NULL, 10) : DF_TEXT_LAYERS;
    const int found = count_units(l, DF_TEXT_LAYER);
    if (wanted < 1 || wanted > found)
        return df_bad_input(
            l->err, "it has %d layers, but the result of layer %" PRId64 " is wanted; " WANTED,
            found, wanted);
    if (wanted != DF_TEXT_LAYERS && !df_checkpoint_metadata(c, "ditfuse.synthetic"))
        df_note(observer, DF_NOTE_WARNING,
                "%s: a test model that stops after %" PRId64 " layers; H3 was trained on %d",
                c->path, wanted, DF_TEXT_LAYERS);
    l->encoder->size.layers = (int)wanted;
    return DF_OK;
}

static df_status bind_table(const loader *l)
{
    df_text_encoder *e = l->encoder;
    const df_text name = df_format("%sembed_tokens", l->prefix);
    DF_TRY(df_weight_bind(e->checkpoint, name.text, &e->table, l->err));
    e->size.vocabulary = e->table.rows;
    DF_TRY(bind(l, name.text,
                &(df_text_weight){DF_TEXT_LINEAR, NULL, DF_SHAPE(e->table.rows, e->width)},
                &e->table));
    if (e->table.rotation || e->table.pre_quant_scale.data)
        return df_bad_input(
            l->err, "%s is stored with rotated or scaled columns, which only a linear layer may be",
            name.text);
    return DF_OK;
}

static df_status bind_language_model(const loader *l, const df_observer *observer)
{
    df_text_size *size = &l->encoder->size;
    DF_TRY(choose_depth(l, observer));
    DF_TRY(read_rows(l, DF_TEXT_LAYER, DF_TEXT_NORM1, 1, &size->width));
    DF_TRY(read_rows(l, DF_TEXT_LAYER, DF_TEXT_K, DF_TEXT_HEAD, &size->key_heads));
    DF_TRY(read_rows(l, DF_TEXT_LAYER, DF_TEXT_Q, size->key_heads * DF_TEXT_HEAD, &size->heads));
    DF_TRY(read_rows(l, DF_TEXT_LAYER, DF_TEXT_GATE, 1, &size->mlp));
    size->heads *= size->key_heads;
    l->encoder->width = size->width;
    DF_TRY(bind_table(l));
    DF_TRY(bind_units(l, DF_TEXT_LAYER));
    for (int i = 0; i < size->layers; i++) {
        df_weight *w = l->encoder->units[DF_TEXT_LAYER][i].weights;
        if (df_weight_append(&w[DF_TEXT_GATE], &w[DF_TEXT_UP], NULL) == DF_OK)
            w[DF_TEXT_UP] = (df_weight){0};
    }
    return DF_OK;
}

/* No shape tells which blocks are tapped. */
static df_status read_taps(const loader *l)
{
    df_text_size *size = &l->encoder->size;
    const json_t *source = l->config ? json_object_get(l->config, "vision_config") : l->metadata;
    const json_t *list = json_object_get(source, "deepstack_visual_indexes");
    if (!list && size->vision_blocks != REAL_VISION_BLOCKS)
        return df_bad_input(l->err,
                            "its vision tower has %d blocks, not %d, and neither config.json nor "
                            "its metadata gives deepstack_visual_indexes",
                            size->vision_blocks, REAL_VISION_BLOCKS);
    const size_t count = list ? json_array_size(list) : DF_MAX_DEEPSTACK;
    bool valid = count <= DF_MAX_DEEPSTACK && (int)count == count_units(l, DF_VISION_TAP) &&
                 (int)count < size->layers;
    for (size_t i = 0; i < count && valid; i++) {
        const json_int_t block =
            list ? json_integer_value(json_array_get(list, i)) : 8 * ((json_int_t)i + 1);
        valid = block > (i ? size->taps[i - 1] : -1) && block < size->vision_blocks;
        size->taps[size->tap_count++] = (int)block;
    }
    return valid ? DF_OK
                 : df_bad_input(l->err,
                                "deepstack_visual_indexes must give a block, in rising order, for "
                                "each of its %d DeepStack mergers",
                                count_units(l, DF_VISION_TAP));
}

static df_status bind_tower(const loader *l)
{
    df_text_size *size = &l->encoder->size;
    size->vision_blocks = count_units(l, DF_VISION_BLOCK);
    if (size->vision_blocks == 0)
        return df_bad_input(l->err, "it has no vision tower");
    DF_TRY(read_rows(l, DF_VISION_BLOCK, DF_VISION_NORM1, DF_VISION_HEAD, &size->vision_width));
    DF_TRY(read_rows(l, DF_VISION_BLOCK, DF_VISION_FC1, 1, &size->vision_mlp));
    DF_TRY(read_rows(l, DF_VISION_INPUT, DF_VISION_POSITIONS, 1, &size->vision_grid));
    size->vision_width *= DF_VISION_HEAD;
    size->vision_grid = llround(sqrt((double)size->vision_grid));
    DF_TRY(read_taps(l));
    for (df_text_unit unit = DF_VISION_INPUT; unit <= DF_VISION_MERGER; unit++)
        DF_TRY(bind_units(l, unit));
    return DF_OK;
}

static df_status read_configs(loader *l)
{
    const df_checkpoint *c = l->encoder->checkpoint;
    const char *metadata = df_checkpoint_metadata(c, "minimax_h3_te");
    if (metadata)
        DF_TRY_IN(df_json_parse(metadata, (int64_t)strlen(metadata), &l->metadata, l->err), l->err,
                  "minimax_h3_te in its metadata");
    const char *path = df_arena_printf(l->arena, "%s/config.json", c->folder ? c->folder : "");
    if (!path)
        return df_out_of_memory(l->err);
    if (c->folder && df_path_exists(path))
        DF_TRY(df_json_load(path, &l->config, l->err));
    /* The Qwen3 without vision has the same names and shapes. */
    const char *type = json_string_value(json_object_get(l->config, "model_type"));
    if (type && !df_starts_with(type, "qwen3_vl"))
        return df_bad_input(l->err, "its config.json describes a %s model; " WANTED, type);
    return df_text_config_read(l->config, &l->encoder->size, l->err);
}

static df_status bind_all(loader *l, const df_observer *observer)
{
    df_text_encoder *e = l->encoder;
    const df_checkpoint *c = e->checkpoint;
    const df_part part = df_identify(c).part;
    DF_TRY(df_checkpoint_check_whole(c, l->err));
    if (part != DF_PART_TEXT_ENCODER)
        return df_bad_input(l->err, "it is %s, not a text encoder; " WANTED,
                            df_part_description(part));
    DF_TRY(read_configs(l));
    l->prefix = df_checkpoint_search(c, OFFICIAL) ? OFFICIAL : "model.";
    DF_TRY(bind_language_model(l, observer));

    loader tower = *l;
    tower.prefix = df_checkpoint_search(c, "model.visual.") ? "model.visual." : "visual.";
    tower.err = &e->blindness;
    if (bind_tower(&tower) != DF_OK)
        df_note(observer, DF_NOTE_INFO, "%s: %s, so it cannot read pictures", c->path,
                e->blindness.message);
    const char *architecture = df_checkpoint_metadata(c, "general.architecture");
    e->may_be_other = !json_object_get(l->config, "model_type") && !l->metadata &&
                      !df_checkpoint_search(c, "visual.") && !df_checkpoint_search(c, OFFICIAL) &&
                      !(architecture && df_starts_with(architecture, "qwen3vl"));
    return DF_OK;
}

df_status df_text_encoder_open(const df_checkpoint *checkpoint, const df_observer *observer,
                               df_arena *arena, df_text_encoder **out, df_error *err)
{
    loader l = {df_arena_new(arena, df_text_encoder, 1), .arena = arena, .err = err};
    if (!l.encoder)
        return df_out_of_memory(err);
    l.encoder->checkpoint = checkpoint;
    const df_status status = bind_all(&l, observer);
    json_decref(l.config);
    json_decref(l.metadata);
    DF_TRY_IN(status, err, "%s", checkpoint->path);
    *out = l.encoder;
    return DF_OK;
}

df_digest df_text_encoder_add_config(const df_text_encoder *encoder, df_digest digest)
{
    const df_text_size *size = &encoder->size;
    const double numbers[] = {size->rope_theta, size->epsilon};
    return df_digest_add(df_digest_add(digest, numbers, sizeof numbers), size->taps,
                         size->tap_count * (int64_t)sizeof *size->taps);
}

df_status df_text_encoder_check(const df_text_encoder *encoder, const df_sequence *sequence,
                                df_error *err)
{
    const char *path = encoder->checkpoint->path;
    const int64_t spare = encoder->size.vocabulary - sequence->id_count;
    if (spare < 0 || spare > MAX_SPARE_IDS)
        return df_bad_input(err,
                            "%s: its table has %" PRId64
                            " tokens, but the tokenizer has %d; they are from different models",
                            path, encoder->size.vocabulary, sequence->id_count);
    if (sequence->grid_count > 0 && encoder->blindness.message[0])
        return df_bad_input(err, "%s: %s; keyframes and references need the whole of Qwen3-VL",
                            path, encoder->blindness.message);
    return DF_OK;
}
