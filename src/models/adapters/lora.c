#include "models/adapters/lora.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "models/adapters/lora_names.h"

#define MAX_SCALE 1e6

typedef struct loader {
    df_dit *dit;
    const df_checkpoint *file;
    df_lora_choice choice;
    double file_alpha; /* 0 if the metadata has none */
    bool *used;
    json_t *taken; /* the targets so far */
    df_arena *arena;
    df_lora_result *result;
    df_error *err;
} loader;

/* diffusers keeps PEFT's configuration, with its component's name before each key. */
static df_status read_peft_alpha(loader *l, json_t *config)
{
    const char *key;
    json_t *value;
    json_object_foreach(config, key, value)
    {
        if (df_ends_with(key, "lora_alpha"))
            l->file_alpha = json_number_value(value);
        if ((df_ends_with(key, "alpha_pattern") && json_object_size(value) > 0) ||
            (df_ends_with(key, "use_rslora") && json_is_true(value)))
            return df_bad_input(l->err, "its metadata sets %.100s, which is not supported", key);
    }
    return DF_OK;
}

static df_status read_file_alpha(loader *l)
{
    const char *alpha = df_checkpoint_metadata(l->file, "alpha");
    const char *peft = df_checkpoint_metadata(l->file, "lora_adapter_metadata");
    json_t *json = NULL;
    df_status status = DF_OK;
    if (l->choice.alpha != 0)
        return DF_OK;
    if (alpha) {
        json = json_loads(df_format("%s", alpha).text, JSON_DECODE_ANY, NULL);
        l->file_alpha = json_number_value(json);
        if (!(l->file_alpha > 0))
            status = df_bad_input(l->err, "the alpha in its metadata is not a positive number; "
                                          "give one with --lora-alpha");
    } else if (peft) {
        DF_TRY_IN(df_json_parse(peft, (int64_t)strlen(peft), &json, l->err), l->err,
                  "its lora_adapter_metadata");
        status = read_peft_alpha(l, json);
    }
    json_decref(json);
    return status;
}

/* Whether a fused qkv is three adapters side by side: then q's first row uses only the first third
 * of the rank, and v's last row only the last. */
static bool is_three_adapters(const df_lora_module *m, const df_stored *up)
{
    const int64_t rank = up->shape.dims[1];
    bool three = m->target.is_qkv && rank % 3 == 0;
    for (int64_t i = rank / 3; three && i < rank; i++)
        three = df_array_get(up->array, i) == 0 &&
                df_array_get(up->array, up->array.count - 1 - i) == 0;
    return three;
}

static df_status find_scale(const loader *l, const df_lora_module *m, const df_stored *up,
                            double *out)
{
    const double rank = (double)up->shape.dims[1];
    const df_stored *stored = df_checkpoint_find(l->file, "%s.alpha", m->stem.text);
    double alpha = l->file_alpha != 0 ? l->file_alpha : rank;
    if (stored) {
        const df_array a = stored->array;
        const bool integer = a.dtype == DF_I32 || a.dtype == DF_I64;
        l->used[stored - l->file->tensors] = true;
        alpha = NAN;
        if (a.count == 1 && a.dtype == DF_F64)
            memcpy(&alpha, a.data, sizeof alpha);
        else if (a.count == 1 && (integer || df_dtype_is_plain_float(a.dtype)))
            alpha = integer ? (double)df_array_get_integer(a, 0) : df_array_get(a, 0);
    }
    if (l->choice.alpha != 0)
        alpha = l->choice.alpha * (is_three_adapters(m, up) ? 3 : 1);
    *out = l->choice.strength * alpha / rank;
    if (fabs(*out) <= MAX_SCALE)
        return DF_OK;
    return df_bad_input(l->err, "the alpha of %s is not one number of a sensible size",
                        m->stem.text);
}

/* Lays `patch` over the weight, which grows to hold it. */
static df_status add_patch(const loader *l, df_weight *w, df_weight_patch patch, int64_t least_rows)
{
    df_weight_part *part = w->parts;
    df_weight_patch *copy = df_arena_new(l->arena, df_weight_patch, 1);
    if (!copy)
        return df_out_of_memory(l->err);
    const df_weight_format *format = df_plain_format(patch.values.dtype);
    *copy = patch;
    copy->next = part->patches;
    w->format = !w->format || w->format == format ? format : &df_format_f32;
    w->rows = part->rows = df_max(least_rows, patch.first_row + patch.rows);
    w->cols = patch.first_col + patch.cols;
    w->part_count = 1;
    part->codes = patch.values.data;
    part->patches = copy;
    return DF_OK;
}

/* A's rows go under those that there are, and carry the scale; B's columns go beside theirs. */
static df_status add_module(const loader *l, df_lora_target t, const df_stored *a,
                            const df_stored *b, float scale)
{
    df_weight *down = t.weight + DF_LORA_DOWN, *up = t.weight + DF_LORA_UP;
    const int64_t earlier = down->rows, rank = a->shape.dims[0];
    float *scales = df_arena_new(l->arena, float, earlier + rank);
    if (!scales)
        return df_out_of_memory(l->err);
    for (int64_t i = 0; i < earlier + rank; i++)
        scales[i] = i < earlier ? df_array_get(down->parts[0].row_scales, i) : scale;
    down->parts[0].row_scales = (df_array){scales, DF_F32, earlier + rank};
    t.weight->adapted = true;
    DF_TRY(
        add_patch(l, down, (df_weight_patch){NULL, a->array, earlier, rank, 0, t.weight->cols}, 0));
    return add_patch(l, up,
                     (df_weight_patch){NULL, b->array, t.first_row, t.rows, earlier, rank, t.order},
                     t.weight->rows);
}

static bool is_matrix(const df_stored *t)
{
    return df_dtype_is_plain_float(t->array.dtype) && t->shape.rank == 2 && t->array.count > 0;
}

/* Says in `why` if the module cannot be applied. */
static df_status check_module(const loader *l, const df_lora_module *m, const df_stored *a,
                              const df_stored *b, df_error *why)
{
    const df_lora_target *t = &m->target;
    if (!t->weight)
        return df_bad_input(why, "%s names no linear layer of this model", m->stem.text);
    if (!b)
        return df_bad_input(why, "%s is missing", m->up.text);
    if (!is_matrix(a) || !is_matrix(b) || a->shape.dims[0] != b->shape.dims[1])
        return df_bad_input(why, "%s has A %s and B %s, not F32, F16 or BF16 [r, K] and [N, r]",
                            m->stem.text, df_stored_text(a).text, df_stored_text(b).text);
    const int64_t rows = b->shape.dims[0], cols = a->shape.dims[1];
    if (t->is_adaln && l->dit->size.table_rows && cols > t->weight->cols)
        return df_bad_input(why,
                            "%s is a full-width AdaLN adapter (%" PRId64
                            " columns), but this model "
                            "is pruned (%" PRId64 "); use an unpruned model, or the LoRA's version "
                            "for pruned ones",
                            m->stem.text, cols, t->weight->cols);
    if (rows != t->rows || cols != t->weight->cols)
        return df_bad_input(why, "%s is for a layer of %s, but this model's is %s", m->stem.text,
                            df_shape_text(&DF_SHAPE(rows, cols)).text,
                            df_shape_text(&DF_SHAPE(t->rows, t->weight->cols)).text);
    const df_text key = df_format("%p %" PRId64 " %" PRId64, (void *)t->weight, t->first_row, rows);
    if (json_object_get(l->taken, key.text) || json_object_set(l->taken, key.text, json_null()))
        return df_bad_input(why, "%s is a second module for its layer", m->stem.text);
    return DF_OK;
}

static df_status take_module(const loader *l, const df_lora_module *m, const df_stored *a)
{
    df_lora_result *r = l->result;
    const df_stored *b = df_checkpoint_find(l->file, "%s", m->up.text);
    df_error why;
    double scale = 0;
    if (check_module(l, m, a, b, &why) != DF_OK) {
        if (!r->first_unused.message[0])
            r->first_unused = why;
        return DF_OK;
    }
    DF_TRY(find_scale(l, m, b, &scale));
    l->used[a - l->file->tensors] = l->used[b - l->file->tensors] = true;
    r->least_scale = r->modules ? fmin(r->least_scale, scale) : scale;
    r->most_scale = r->modules ? fmax(r->most_scale, scale) : scale;
    r->modules++;
    return add_module(l, m->target, a, b, (float)scale);
}

static df_status attach(loader *l)
{
    const df_checkpoint *c = l->file;
    df_lora_result *r = l->result;
    df_lora_module module;
    if (!l->used || !l->taken)
        return df_out_of_memory(l->err);
    const df_part part = df_identify(c).part;
    if (part != DF_PART_LORA && part != DF_PART_UNKNOWN)
        return df_bad_input(l->err, "it is %s, but --lora needs %s", df_part_description(part),
                            df_part_description(DF_PART_LORA));
    DF_TRY(read_file_alpha(l));
    for (const df_stored *t = c->tensors; t < c->tensors + c->count; t++)
        if (df_lora_module_of(l->dit, t->name, &module))
            DF_TRY(take_module(l, &module, t));
    for (int64_t i = 0; i < c->count; i++) {
        r->unused += !l->used[i];
        if (!l->used[i] && !r->first_unused.message[0])
            df_error_set(&r->first_unused,
                         "%s is no A, B or alpha of a whole module (DoRA, LoKr, LoHa and .diff "
                         "tensors are not supported)",
                         c->tensors[i].name);
    }
    if (r->modules > 0)
        return DF_OK;
    return df_bad_input(l->err, "none of it fits this model: %.800s",
                        c->count ? r->first_unused.message : "it has no tensors");
}

df_status df_lora_attach(df_dit *dit, const df_checkpoint *file, df_lora_choice choice,
                         df_arena *arena, df_lora_result *out, df_error *err)
{
    *out = (df_lora_result){0};
    loader l = {dit,           file,  choice, 0,  df_arena_new(arena, bool, file->count),
                json_object(), arena, out,    err};
    const df_status status = attach(&l);
    json_decref(l.taken);
    DF_TRY_IN(status, err, "%s", file->path);
    return DF_OK;
}
