#include "models/adapters/lora_checks.h"

#include <inttypes.h>
#include <string.h>

#include "models/adapters/edits.h"
#include "models/adapters/lora_config.h"
#include "models/dit/graphs.h"

#define ROLE(role) (1u << (role))
#define PAIR (ROLE(DF_LORA_A) | ROLE(DF_LORA_B))
#define DIFFS (ROLE(DF_LORA_DIFF) | ROLE(DF_LORA_DIFF_BIAS))
#define SETS (ROLE(DF_LORA_SET) | ROLE(DF_LORA_SET_BIAS))

static unsigned roles_of(const df_lora_module *m)
{
    unsigned roles = 0;
    for (int role = 0; role < DF_LORA_ROLES; role++)
        roles |= m->of[role] ? ROLE(role) : 0;
    return roles;
}

bool df_lora_is_essential(const df_lora_module *m)
{
    return roles_of(m) & (DIFFS | SETS) || (m->of[DF_LORA_UNSUPPORTED] && m->target.weight);
}

/* The file */

static df_status check_kind(const df_checkpoint *file, const df_lora_module *modules, int count,
                            df_error *err)
{
    const df_part part = df_identify(file).part;
    const char *format = df_checkpoint_metadata(file, "format");
    DF_TRY(df_checkpoint_check_whole(file, err));
    if (part != DF_PART_LORA && part != DF_PART_UNKNOWN)
        return df_bad_input(err, "it is %s, but --lora needs %s", df_part_description(part),
                            df_part_description(DF_PART_LORA));
    const df_stored *reshaping = df_checkpoint_search(file, ".reshape_");
    if (reshaping)
        return df_bad_input(err,
                            "%s gives a layer another shape, as ComfyUI's form of PDD's heads "
                            "does, which is not supported; use alibaba-pai's own file",
                            reshaping->name);
    /* Else a piece of a checkpoint would pass for a patch. */
    for (int i = 0; i < count && part == DF_PART_UNKNOWN; i++)
        if (roles_of(&modules[i]) & SETS)
            return df_bad_input(err, "it has %s, as a checkpoint does, and no adapter's tensor",
                                df_lora_name_of(&modules[i]));
    if (format && df_starts_with(format, "fastvideo-lora") && !df_ends_with(format, "-lora-v2"))
        return df_bad_input(err, "the format in its metadata is %.100s, which is not supported",
                            format);
    return DF_OK;
}

/* FastVideo says how many tensors of each kind it wrote. */
static df_status check_counts(const df_checkpoint *file, df_error *err)
{
    static const struct {
        const char *key;
        unsigned roles;
    } counts[] = {{"low_rank_tensors", PAIR},
                  {"diff_tensors", DIFFS},
                  {"set_weight_tensors", ROLE(DF_LORA_SET)}};
    for (size_t i = 0; i < DF_COUNT(counts); i++) {
        int64_t found = 0;
        if (!df_checkpoint_metadata(file, counts[i].key))
            continue;
        for (const df_stored *t = file->tensors; t < file->tensors + file->count; t++) {
            const df_lora_ending *ending = df_lora_ending_of(t->name);
            found += ending && counts[i].roles & ROLE(ending->role);
        }
        if (df_lora_metadata_number(file, counts[i].key, 0) != (double)found)
            return df_bad_input(err,
                                "%s in its metadata is %.40s, but it has %" PRId64
                                " such tensors, so it is not as it was published",
                                counts[i].key, df_checkpoint_metadata(file, counts[i].key), found);
    }
    return DF_OK;
}

static bool is_changed(const df_weight *w)
{
    return w->edits || w[1].format;
}

static bool has_adapted_adaln(const df_dit *dit)
{
    bool changed = is_changed(&dit->layers[DF_DIT_FINAL_ADALN]);
    for (int b = 0; b < dit->size.blocks; b++)
        changed |= is_changed(&dit->blocks[b].layers[DF_BLOCK_ADALN]);
    return changed;
}

#define NO_TIME_EMBEDDER                                                                           \
    "%s changes time_embedder, which a pruned model has folded into its tables; use an unpruned "  \
    "model"

/* A pruned AdaLN means something only with the table that it was fitted to. */
static df_status check_time(const df_dit *dit, const df_checkpoint *file, const df_lora_module *m,
                            df_error *err)
{
    const bool is_widened = df_dit_embedding_width(dit) > dit->size.time_dim;
    if (!dit->size.table_rows)
        return DF_OK;
    if (m->target.layer == DF_LORA_TIME_EMBEDDER &&
        (df_lora_is_essential(m) || df_lora_is_distilled(file)))
        return df_bad_input(err, NO_TIME_EMBEDDER, df_lora_name_of(m));
    if (m->target.layer == DF_LORA_TIME_TABLE && (is_widened || has_adapted_adaln(dit)))
        return df_bad_input(err, "%s cannot be changed under another adapter's AdaLN modules",
                            df_lora_name_of(m));
    return DF_OK;
}

df_status df_lora_check_file(const df_dit *dit, const df_checkpoint *file,
                             const df_lora_module *modules, int count, df_error *err)
{
    DF_TRY(check_kind(file, modules, count, err));
    for (int i = 0; i < count; i++)
        DF_TRY(check_time(dit, file, &modules[i], err));
    return check_counts(file, err);
}

/* A module */

static bool is_matrix(const df_stored *t)
{
    return df_dtype_is_plain_float(t->array.dtype) && t->shape.rank == 2 && t->array.count > 0;
}

static df_status check_size(const df_lora_module *m, const char *name, int64_t rows, int64_t cols,
                            df_error *why)
{
    const df_lora_target *t = &m->target;
    if (rows == t->rows && cols == t->cols)
        return DF_OK;
    return df_bad_input(why, "%s is for a layer of %s, but this model's is %s", name,
                        df_shape_text(&DF_SHAPE(rows, cols)).text,
                        df_shape_text(&DF_SHAPE(t->rows, t->cols)).text);
}

/* A vector may also be one row or one column. `t` may be NULL. */
static df_status check_vector(const df_stored *t, int64_t count, df_error *why)
{
    if (!t || (df_dtype_is_plain_float(t->array.dtype) && t->array.count == count &&
               t->shape.rank <= 2 && (t->shape.dims[0] == 1 || t->shape.dims[0] == count)))
        return DF_OK;
    return df_bad_input(why, "%s is %s, but must be F32, F16 or BF16 [%" PRId64 "]", t->name,
                        df_stored_text(t).text, count);
}

/* Gives the shape of left * right. */
static df_status check_product(const df_stored *left, const df_stored *right, df_shape *out,
                               df_error *why)
{
    if (!is_matrix(left) || !is_matrix(right) || left->shape.dims[1] != right->shape.dims[0])
        return df_bad_input(why, "%s is %s and %s is %s, not F32, F16 or BF16 [r, K] and [N, r]",
                            right->name, df_stored_text(right).text, left->name,
                            df_stored_text(left).text);
    *out = DF_SHAPE(left->shape.dims[0], right->shape.dims[1]);
    return DF_OK;
}

static df_status check_pair(const df_lora_module *m, df_error *why)
{
    const df_stored *a = m->of[DF_LORA_A], *b = m->of[DF_LORA_B];
    df_shape shape;
    if (!a)
        return df_bad_input(why, "%s lacks its A matrix", df_lora_name_of(m));
    const char *partner = df_lora_ending_of(a->name)->note;
    if (!b || !df_ends_with(b->name, partner))
        return df_bad_input(why, "%s%s is missing beside %s", m->stem, partner, a->name);
    DF_TRY(check_product(b, a, &shape, why));
    return check_size(m, m->stem, shape.dims[0], shape.dims[1], why);
}

static df_status check_dora(const df_lora_module *m, df_error *why)
{
    const df_lora_target *t = &m->target;
    const char *name = m->of[DF_LORA_MAGNITUDE]->name;
    if (t->full_width)
        return df_bad_input(why, "%s needs the full-width AdaLN's weights; use an unpruned model",
                            name);
    if (t->weight->edits & DF_EDIT_SCALED || m->of[DF_LORA_DIFF])
        return df_bad_input(why, "%s cannot share its layer with another DoRA or its own .diff",
                            name);
    return check_vector(m->of[DF_LORA_MAGNITUDE], t->rows, why);
}

/* `of` is one side of a Kronecker product: a whole matrix, and then its two factors. */
static df_status check_lokr_side(const df_lora_module *m, const df_stored *const of[3], int which,
                                 df_shape *out, df_error *why)
{
    if (!of[0] && of[1] && of[2])
        return check_product(of[1], of[2], out, why);
    if (!of[0] || of[1] || of[2] || !is_matrix(of[0]))
        return df_bad_input(why, "%s needs either a plain matrix lokr_w%d or its two factors",
                            df_lora_name_of(m), which);
    *out = of[0]->shape;
    return DF_OK;
}

static df_status check_lokr(const df_lora_module *m, df_error *why)
{
    df_shape p, q;
    if (roles_of(m) & (PAIR | ROLE(DF_LORA_MAGNITUDE)))
        return df_bad_input(why, "%s is of a module that mixes LoKr with LoRA or DoRA",
                            df_lora_name_of(m));
    DF_TRY(check_lokr_side(m, m->of + DF_LOKR_W1, 1, &p, why));
    DF_TRY(check_lokr_side(m, m->of + DF_LOKR_W2, 2, &q, why));
    return check_size(m, m->stem, df_min(p.dims[0], INT32_MAX) * df_min(q.dims[0], INT32_MAX),
                      df_min(p.dims[1], INT32_MAX) * df_min(q.dims[1], INT32_MAX), why);
}

static df_status check_plain(const df_lora_module *m, const df_stored *t, df_error *why)
{
    if (m->target.rows == 1 && !m->target.is_linear)
        return check_vector(t, m->target.cols, why);
    if (!is_matrix(t))
        return df_bad_input(why, "%s is %s, but must be an F32, F16 or BF16 matrix", t->name,
                            df_stored_text(t).text);
    return check_size(m, t->name, t->shape.dims[0], t->shape.dims[1], why);
}

df_status df_lora_bind_replacement(const df_checkpoint *file, const df_lora_module *m, bool *used,
                                   df_weight *out, df_error *err)
{
    const df_lora_target *t = &m->target;
    df_stored tensor = *m->of[DF_LORA_SET];
    if (t->rows < t->weight->rows)
        return df_bad_input(err, "%s would replace a third of qkv_proj, which is not supported",
                            tensor.name);
    if (!t->is_linear || !df_ends_with(tensor.name, ".weight")) {
        DF_TRY(check_plain(m, &tensor, err));
        tensor.shape = DF_SHAPE(t->rows, t->cols);
        return df_weight_bind_plain(&tensor, out, err);
    }
    DF_TRY(used ? df_weight_take(file, m->stem, used, out, err)
                : df_weight_bind(file, m->stem, out, err));
    return df_weight_fit(out, t->rows, t->cols)
               ? DF_OK
               : check_size(m, tensor.name, out->rows, out->cols, err);
}

static df_status check_edits(const df_checkpoint *file, const df_lora_module *m, df_error *why)
{
    const df_stored *const biases[] = {m->of[DF_LORA_DIFF_BIAS], m->of[DF_LORA_SET_BIAS]};
    for (size_t i = 0; i < DF_COUNT(biases); i++) {
        if (biases[i] && !df_weight_has_bias(m->target.weight))
            return df_bad_input(why, "%s is for a bias, but that layer has none", biases[i]->name);
        DF_TRY(check_vector(biases[i], m->target.rows, why));
    }
    if (m->of[DF_LORA_DIFF])
        DF_TRY(check_plain(m, m->of[DF_LORA_DIFF], why));
    if (m->of[DF_LORA_SET] && m->target.full_width)
        return df_bad_input(why, "%s cannot replace a pruned AdaLN", m->of[DF_LORA_SET]->name);
    return m->of[DF_LORA_SET] ? df_lora_bind_replacement(file, m, NULL, &(df_weight){0}, why)
                              : DF_OK;
}

static df_status check_target(const df_dit *dit, const df_lora_module *m, df_error *why)
{
    const df_lora_target *t = &m->target;
    const char *name = df_lora_name_of(m);
    const bool is_new_gate = t->layer == DF_LORA_GATE && m->of[DF_LORA_SET];
    const bool is_update = roles_of(m) & ~(DIFFS | SETS | ROLE(DF_LORA_ALPHA));
    const int64_t full_width = df_dit_embedding_width(dit) - dit->size.time_dim;
    if (t->layer == DF_LORA_TIME_EMBEDDER && dit->size.table_rows)
        return df_bad_input(why, NO_TIME_EMBEDDER, name);
    if (t->layer == DF_LORA_TIME_TABLE && !dit->size.table_rows)
        return df_bad_input(why, "%s is for a pruned model, which this is not", name);
    if ((t->layer == DF_LORA_VIDEO_OUT || t->layer == DF_LORA_AUDIO_OUT) && dit->heads.count)
        return df_bad_input(why, "%s is for an output layer, but the heads of %.400s replace those",
                            name, dit->heads.owner);
    if (!t->weight || (!t->weight->format && !is_new_gate) || (is_update && !t->is_linear))
        return df_bad_input(why, "%s names no %slayer of this model", name,
                            is_update ? "linear " : "");
    if (t->layer == DF_LORA_ADALN && dit->layers[DF_DIT_TIME_TABLE].edits)
        return df_bad_input(why, "%s is not made for the adaln_t_table of an earlier adapter",
                            name);
    if (t->full_width && t->cols != full_width)
        return df_bad_input(
            why,
            "%s is a full-width AdaLN adapter, but this model is pruned, and has no "
            "time embedding of %" PRId64 " columns",
            m->stem, t->cols);
    return DF_OK;
}

df_status df_lora_check_module(const df_dit *dit, const df_checkpoint *file,
                               const df_lora_module *m, df_error *why)
{
    const df_stored *other = m->of[DF_LORA_UNSUPPORTED];
    if (other)
        return df_bad_input(why, "%s is %s", other->name, df_lora_ending_of(other->name)->note);
    DF_TRY(check_target(dit, m, why));
    if (df_lora_is_lokr(m))
        DF_TRY(check_lokr(m, why));
    else if (roles_of(m) & (PAIR | ROLE(DF_LORA_MAGNITUDE)) || !(roles_of(m) & (DIFFS | SETS)))
        DF_TRY(check_pair(m, why));
    if (m->of[DF_LORA_MAGNITUDE])
        DF_TRY(check_dora(m, why));
    return check_edits(file, m, why);
}
