#include "models/text/encoder.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "models/config_facts.h"
#include "models/identify.h"
#include "models/leftovers.h"
#include "models/text/config.h"

#define WANTED                                                                                     \
    "H3 needs Qwen3-VL-32B, as in FL2VA/text_encoder or qwen3vl_32b_minimax_h3_*.safetensors"
#define MAX_BLOCKS 256
#define REAL_VISION_BLOCKS 27
#define MAX_SPARE_IDS 1024 /* tables are padded beyond the last id, but not by much */

typedef struct loader {
    df_text_encoder *encoder;
    const df_text_spelling *spelling; /* of the network being bound */
    json_t *config, *metadata;        /* config.json and minimax_h3_te; either may be NULL */
    bool *used;                       /* by tensor of the checkpoint */
    df_arena *arena;
    df_error *err;
} loader;

static df_text_weights weights_of(const loader *l, df_text_unit unit)
{
    return df_text_weights_of(&l->encoder->size, unit, l->spelling->llama_cpp);
}

static bool is_linear(const df_text_weight *w)
{
    return w->kind == DF_TEXT_LINEAR || w->kind == DF_TEXT_BIASED_LINEAR;
}

static df_status take(const loader *l, const char *name, const char *suffix, const df_stored **out)
{
    const df_checkpoint *c = l->encoder->checkpoint;
    *out = df_checkpoint_find(c, "%s%s", name, suffix);
    if (!*out)
        return df_bad_input(l->err, "the tensor %s%s is missing", name, suffix);
    l->used[*out - c->tensors] = true;
    return DF_OK;
}

/* `found` gets the shape, where the weight does not keep it. */
static df_status bind_plain(const loader *l, const char *name, const df_text_weight *wanted,
                            const df_stored *bias, df_shape *found, df_weight *out)
{
    const df_stored *stored = NULL;
    DF_TRY(take(l, name, wanted->kind == DF_TEXT_KERNEL ? ".weight" : "", &stored));
    df_stored tensor = *stored;
    const int64_t *dims = wanted->shape.dims;
    /* ggml has four axes, so some GGUF files join a kernel's first two. */
    if (wanted->shape.rank == 5 &&
        df_shape_equal(&tensor.shape, &DF_SHAPE(dims[0] * dims[1], dims[2], dims[3], dims[4])))
        tensor.shape = wanted->shape;
    *found = tensor.shape;
    return wanted->kind == DF_TEXT_TENSOR ? df_weight_bind_plain(&tensor, out, l->err)
                                          : df_weight_bind_kernel(&tensor, bias, out, l->err);
}

static df_status bind(const loader *l, const char *name, const df_text_weight *wanted,
                      df_weight *out)
{
    const df_stored *bias = NULL;
    df_shape found = {0};
    if (wanted->kind == DF_TEXT_ABSENT)
        return DF_OK;
    if (wanted->kind == DF_TEXT_BIASED_LINEAR || wanted->kind == DF_TEXT_KERNEL)
        DF_TRY(take(l, name, ".bias", &bias));
    if (is_linear(wanted)) {
        DF_TRY(df_weight_take(l->encoder->checkpoint, name, l->used, out, l->err));
        df_weight_fit(out, wanted->shape.dims[0], wanted->shape.dims[1]);
        found = DF_SHAPE(out->rows, out->cols);
    } else {
        DF_TRY(bind_plain(l, name, wanted, bias, &found, out));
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
    const df_text_weights wanted = weights_of(l, unit);
    const int count = df_text_unit_count(&e->size, unit);
    e->units[unit] = df_arena_new(l->arena, df_text_row, count);
    if (!e->units[unit])
        return df_out_of_memory(l->err);
    for (int i = 0; i < count; i++) {
        /* llama.cpp numbers a tap by its block. */
        const int number = unit == DF_VISION_TAP && l->spelling->llama_cpp ? e->size.taps[i] : i;
        for (int slot = 0; slot < wanted.count; slot++)
            DF_TRY(bind(l, df_text_weight_name(l->spelling->prefix, &wanted, number, slot).text,
                        &wanted.of[slot], &e->units[unit][i].weights[slot]));
    }
    return DF_OK;
}

/* One more than the highest number, so that a missing one is an error. */
static int count_units(const loader *l, df_text_unit unit)
{
    const df_checkpoint *c = l->encoder->checkpoint;
    const df_text stem = df_format("%s%s", l->spelling->prefix, weights_of(l, unit).stem);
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
    const df_text_weights weights = weights_of(l, unit);
    const df_text name = df_text_weight_name(l->spelling->prefix, &weights, 0, slot);
    df_weight w = {0};
    if (is_linear(&weights.of[slot])) {
        DF_TRY(df_weight_bind(l->encoder->checkpoint, name.text, &w, l->err));
    } else {
        const df_stored *tensor = NULL;
        DF_TRY(take(l, name.text, "", &tensor));
        w.rows = tensor->shape.rank && tensor->array.count ? tensor->shape.dims[0] : 0;
    }
    *out = w.rows / step;
    if (w.rows > 0 && w.rows % step == 0)
        return DF_OK;
    return df_bad_input(
        l->err, "%s has %" PRId64 " rows, but needs a positive multiple of %" PRId64 "; " WANTED,
        name.text, w.rows, step);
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
    const df_text stem = df_format("%s%s", l->spelling->prefix, weights_of(l, DF_TEXT_LAYER).stem);
    for (int unused = (int)wanted; unused < found; unused++)
        df_excuse_tensors(c, stem.text, DF_NAMES(df_format("%d.*", unused).text), l->used);
    return DF_OK;
}

static df_status bind_table(const loader *l)
{
    df_text_encoder *e = l->encoder;
    const df_text name = df_format("%s%s", l->spelling->prefix, l->spelling->anchor);
    DF_TRY(df_weight_bind(e->checkpoint, name.text, &e->table, l->err));
    e->size.vocabulary = e->table.rows;
    DF_TRY(bind(l, name.text,
                &(df_text_weight){DF_TEXT_LINEAR, NULL, DF_SHAPE(e->table.rows, e->width)},
                &e->table));
    if (e->table.rotation || e->table.pre_quant_scale.data)
        return df_bad_input(
            l->err, "%s is stored with rotated or scaled columns, which only a linear layer may be",
            name.text);
    if (df_weight_has_bias(&e->table))
        return df_bad_input(l->err, "it has %s.bias, which only a linear layer may have",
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

static df_status read_numbered_taps(const loader *l)
{
    df_text_size *size = &l->encoder->size;
    const df_text_weights tap = weights_of(l, DF_VISION_TAP);
    for (int block = 0; block < size->vision_blocks; block++) {
        const df_text name = df_text_weight_name(l->spelling->prefix, &tap, block, DF_MERGER_NORM);
        if (!df_checkpoint_find(l->encoder->checkpoint, "%s", name.text))
            continue;
        if (size->tap_count == df_min(DF_MAX_DEEPSTACK, size->layers - 1))
            return df_bad_input(l->err, "%s is of one DeepStack merger too many", name.text);
        size->taps[size->tap_count++] = block;
    }
    return size->tap_count
               ? DF_OK
               : df_bad_input(l->err, "it has no v.deepstack tensors, as Qwen3-VL's tower has");
}

static df_status bind_tower(const loader *l)
{
    const df_checkpoint *c = l->encoder->checkpoint;
    const bool llama_cpp = l->spelling->llama_cpp;
    df_text_size *size = &l->encoder->size;
    size->vision_blocks = count_units(l, DF_VISION_BLOCK);
    if (size->vision_blocks == 0)
        return df_bad_input(l->err, "it has no vision tower");
    DF_TRY(read_rows(l, DF_VISION_BLOCK, DF_VISION_NORM1, DF_VISION_HEAD, &size->vision_width));
    DF_TRY(read_rows(l, DF_VISION_BLOCK, DF_VISION_FC1, 1, &size->vision_mlp));
    DF_TRY(read_rows(l, DF_VISION_INPUT, DF_VISION_POSITIONS, 1, &size->vision_grid));
    size->vision_width *= DF_VISION_HEAD;
    size->vision_grid = llround(sqrt((double)size->vision_grid));
    DF_TRY(llama_cpp ? read_numbered_taps(l) : read_taps(l));
    DF_TRY(df_tower_config_check(l->config, c->files,
                                 llama_cpp ? &c->files[c->file_count - 1] : NULL, size, l->err));
    for (df_text_unit unit = DF_VISION_INPUT; unit <= DF_VISION_MERGER; unit++)
        DF_TRY(bind_units(l, unit));
    return DF_OK;
}

/* An mmproj has its own. */
static const char *architecture_of(const df_checkpoint *c)
{
    return json_string_value(json_object_get(c->files[0].metadata, "general.architecture"));
}

static df_status read_configs(loader *l)
{
    const df_checkpoint *c = l->encoder->checkpoint;
    const char *metadata = df_checkpoint_metadata(c, "minimax_h3_te");
    if (metadata)
        DF_TRY_IN(df_json_parse(metadata, (int64_t)strlen(metadata), &l->metadata, l->err), l->err,
                  "minimax_h3_te in its metadata");
    DF_TRY(df_checkpoint_load_json(c, "config.json", &l->config, l->err));
    /* The Qwen3 without vision has the same names and shapes. */
    const char *type = json_string_value(json_object_get(l->config, "model_type"));
    if (type && !df_starts_with(type, "qwen3_vl"))
        return df_bad_input(l->err, "its config.json describes a %s model; " WANTED, type);
    /* For other architectures, llama.cpp's converter may reorder rows under the same names. */
    const char *architecture = architecture_of(c);
    if (l->spelling->llama_cpp && architecture && strcmp(architecture, DF_TEXT_ARCHITECTURE) != 0)
        return df_bad_input(
            l->err, "its general.architecture is %.40s, not " DF_TEXT_ARCHITECTURE "; " WANTED,
            architecture);
    return df_text_config_read(l->config, c->files, &l->encoder->size, l->err);
}

/* ComfyUI's files say which layer's output they are cut for. */
static df_status check_output(const loader *l)
{
    const int layers = l->encoder->size.layers;
    const df_text count = df_format("%d, %d", DF_TEXT_LAYERS, layers);
    const df_text output = df_format("\"unnormalized_hidden_after_layer_%d\", "
                                     "\"unnormalized_hidden_after_layer_%d\"",
                                     DF_TEXT_LAYERS, layers);
    const df_fact facts[] = {{"num_hidden_layers", count.text}, {"output", output.text}};
    return df_check_facts(l->metadata, "minimax_h3_te in its metadata", facts, DF_COUNT(facts),
                          l->err);
}

static df_status check_leftovers(const loader *l, const df_text_spelling *tower)
{
    const df_checkpoint *c = l->encoder->checkpoint;
    /* A tower that could not be bound never runs. */
    const bool blind = l->encoder->blindness.message[0];
    df_excuse_tensors(c, tower->prefix, blind ? tower->everything : tower->unused, l->used);
    df_excuse_tensors(c, l->spelling->prefix, l->spelling->unused, l->used);
    /* The last is ComfyUI's, for every encoder that it saves. */
    df_excuse_tensors(c, "", DF_NAMES("lm_head.*", "model.lm_head.*", "logit_scale"), l->used);
    return df_refuse_leftovers(c, l->used, tower->llama_cpp ? "Qwen3-VL or its mmproj" : "Qwen3-VL",
                               l->err);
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
    l->spelling = df_language_spelling(c);
    e->layout = l->spelling->layout;
    DF_TRY(read_configs(l));
    DF_TRY(bind_language_model(l, observer));
    DF_TRY(check_output(l));
    if (df_text_encoder_is_thinking(c))
        df_note(observer, DF_NOTE_WARNING,
                "%s is the Thinking model, but H3 is trained on Qwen3-VL-32B-Instruct", c->path);

    loader tower = *l;
    tower.spelling = df_tower_spelling(c);
    tower.err = &e->blindness;
    if (bind_tower(&tower) == DF_FAILED)
        return df_out_of_memory(l->err);
    if (e->blindness.message[0] && tower.spelling->llama_cpp)
        df_error_prefix(&e->blindness, "%s", df_path_name(c->files[c->file_count - 1].path));
    if (e->blindness.message[0])
        df_note(observer, DF_NOTE_INFO, "%s: %s, so it cannot read pictures", c->path,
                e->blindness.message);
    const char *architecture = architecture_of(c);
    e->may_be_other = !json_object_get(l->config, "model_type") && !l->metadata &&
                      !df_checkpoint_search(c, "visual.") &&
                      !df_checkpoint_search(c, "language_model.") &&
                      !(architecture && df_starts_with(architecture, DF_TEXT_ARCHITECTURE));
    return check_leftovers(l, tower.spelling);
}

df_status df_text_encoder_open(const df_checkpoint *checkpoint, const df_observer *observer,
                               df_arena *arena, df_text_encoder **out, df_error *err)
{
    loader l = {df_arena_new(arena, df_text_encoder, 1),
                .used = df_arena_new(arena, bool, checkpoint->count), .arena = arena, .err = err};
    if (!l.encoder || !l.used)
        return df_out_of_memory(err);
    l.encoder->checkpoint = checkpoint;
    const df_status status = bind_all(&l, observer);
    json_decref(l.config);
    json_decref(l.metadata);
    DF_TRY_IN(status, err, "%s", checkpoint->path);
    *out = l.encoder;
    return DF_OK;
}

json_t *df_text_encoder_json(const df_text_encoder *e)
{
    const df_text_weights slots = df_text_weights_of(&e->size, DF_TEXT_LAYER, false);
    json_t *formats = json_object();
    for (int layer = 0; layer < e->size.layers; layer++)
        for (int slot = 0; slot < slots.count; slot++) {
            const df_weight *w = &e->units[DF_TEXT_LAYER][layer].weights[slot];
            if (!is_linear(&slots.of[slot]) || !w->format)
                continue;
            const df_text name = df_weight_format_text(w);
            const json_int_t before = json_integer_value(json_object_get(formats, name.text));
            json_object_set_new(formats, name.text, json_integer(before + w->part_count));
        }
    return json_pack("{s:s, s:i, s:I, s:b, s:o}", "layout", e->layout, "layers", e->size.layers,
                     "hidden_size", (json_int_t)e->width, "reads_pictures",
                     !e->blindness.message[0], "formats", formats);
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
