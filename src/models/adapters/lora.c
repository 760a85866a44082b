#include "models/adapters/lora.h"

#include <inttypes.h>
#include <math.h>

#include "models/adapters/dora.h"
#include "models/adapters/edits.h"
#include "models/adapters/lora_checks.h"
#include "models/adapters/pdd.h"
#include "models/adapters/side_terms.h"
#include "models/dit/step_heads.h"

typedef struct loader {
    df_dit *dit;
    const df_lora *lora;
    int threads;
    df_arena *arena; /* the DiT's */
    df_lora_result *result;
    df_error *err;
    df_arena scratch;
    df_lora_module *modules; /* one that is left out has no target */
    int count;
    bool as_trained; /* they have one rank */
    bool *used;
    json_t *taken; /* each third of a layer that has a module */
} loader;

static void mark_used(const loader *l, const df_stored *tensor)
{
    if (tensor)
        l->used[tensor - l->lora->file.tensors] = true;
}

static df_status claim_rows(const loader *l, const df_lora_module *m, df_error *why)
{
    const df_lora_target *t = &m->target;
    const bool is_third = t->rows < t->weight->rows;
    for (int64_t third = 0; third < 3; third++) {
        const df_text key = df_format("%p %" PRId64, (void *)t->weight, third);
        if (is_third && third != t->first_row / t->rows)
            continue;
        if (json_object_get(l->taken, key.text) || json_object_set(l->taken, key.text, json_null()))
            return df_bad_input(why, "%s is of a second module for its layer", df_lora_name_of(m));
    }
    return DF_OK;
}

/* All are judged before any is applied, so that the weights show only earlier adapters' work. */
static df_status choose_modules(const loader *l)
{
    const bool distilled = df_lora_is_distilled(&l->lora->file);
    for (df_lora_module *m = l->modules; m < l->modules + l->count; m++) {
        df_error why;
        if (df_pdd_is_bank(m) || (df_lora_check_module(l->dit, &l->lora->file, m, &why) == DF_OK &&
                                  claim_rows(l, m, &why) == DF_OK))
            continue;
        if (distilled || df_lora_is_essential(m))
            return df_bad_input(l->err, "%s", why.message);
        if (!l->result->first_unused.message[0])
            l->result->first_unused = why;
        m->target.weight = NULL;
    }
    return DF_OK;
}

static void add_to_reading(const loader *l, const df_lora_module *m, const char *what, double value)
{
    const df_digest named =
        df_digest_add_text(df_digest_add_text(l->result->reading, m->name), what);
    l->result->reading = df_digest_add(named, &value, sizeof value);
}

static df_status find_factor(const loader *l, const df_lora_module *m, double *out)
{
    df_lora_result *r = l->result;
    df_lora_scale scale = {1};
    if (df_lora_rank_of(m))
        DF_TRY(df_lora_scale_of(l->lora, m, l->as_trained, &scale, l->err));
    if (scale.is_derived)
        add_to_reading(l, m, "scale", scale.factor);
    const double whole = l->lora->choice.strength * scale.factor;
    r->least_scale = r->scaled ? fmin(r->least_scale, whole) : whole;
    r->most_scale = r->scaled ? fmax(r->most_scale, whole) : whole;
    r->scaled++;
    r->assumed += scale.is_assumed;
    *out = scale.factor;
    return DF_OK;
}

/* With gains g and strength s: W + s (g (W + c B A) - W) = (1 + s (g - 1)) W + g s c B A. */
static df_status add_dora(loader *l, const df_lora_module *m, double factor)
{
    const df_lora_target *t = &m->target;
    const double strength = l->lora->choice.strength;
    float *gains = df_arena_new(&l->scratch, float, t->rows);
    if (!gains)
        return df_out_of_memory(l->err);
    DF_TRY(df_dora_gains(m, factor, l->threads, gains, l->err));
    DF_TRY(df_side_add_pair(t, m->of[DF_LORA_A], m->of[DF_LORA_B], (float)(strength * factor),
                            gains, l->arena, l->err));
    for (int64_t row = 0; row < t->rows; row++)
        gains[row] = (float)(1 + strength * (gains[row] - 1));
    return df_edit_scale_rows(t, gains, l->arena, l->err);
}

static df_status add_update(loader *l, const df_lora_module *m)
{
    double factor = 0;
    mark_used(l, m->of[DF_LORA_ALPHA]);
    DF_TRY(find_factor(l, m, &factor));
    const float scale = (float)(l->lora->choice.strength * factor);
    if (m->of[DF_LORA_MAGNITUDE])
        return add_dora(l, m, factor);
    if (!m->of[DF_LORA_A])
        return df_side_add_kronecker(m, scale, l->arena, l->err);
    return df_side_add_pair(&m->target, m->of[DF_LORA_A], m->of[DF_LORA_B], scale, NULL, l->arena,
                            l->err);
}

static df_status replace(const loader *l, const df_lora_module *m)
{
    const df_stored *weight = m->of[DF_LORA_SET], *bias = m->of[DF_LORA_SET_BIAS];
    df_weight with;
    if (weight)
        DF_TRY(df_lora_bind_replacement(&l->lora->file, m, l->used, &with, l->err));
    if (l->lora->choice.strength == 0)
        return DF_OK;
    /* A gate has nothing to be mixed with, so it is whole at any strength. */
    if ((weight || bias) && l->lora->choice.strength != 1 && m->target.layer != DF_LORA_GATE)
        return df_bad_input(l->err, "it replaces the model's own, so the strength must be 1 or 0");
    l->result->replaced += (weight != NULL) + (bias != NULL);
    if (weight)
        DF_TRY(df_edit_set(&m->target, with, l->err));
    return bias ? df_edit_set_bias(m->target.weight, bias->array, l->err) : DF_OK;
}

static df_status add_diffs(const loader *l, const df_lora_module *m)
{
    const df_lora_target *t = &m->target;
    const df_stored *weight = m->of[DF_LORA_DIFF], *bias = m->of[DF_LORA_DIFF_BIAS];
    const float strength = (float)l->lora->choice.strength;
    l->result->diffs += (weight != NULL) + (bias != NULL);
    if (weight)
        DF_TRY(t->is_linear ? df_side_add_matrix(t, weight, strength, l->arena, l->err)
                            : df_edit_add(t->weight, weight->array, strength, l->arena, l->err));
    return bias ? df_edit_add_bias(t, bias->array, strength, l->arena, l->err) : DF_OK;
}

static df_status apply(loader *l, df_lora_module *m)
{
    const df_row_order usual = m->target.order;
    DF_TRY(df_lora_order_of(l->lora, m, &m->target.order, l->err));
    if (m->target.order != usual)
        add_to_reading(l, m, "order", m->target.order);
    for (int role = DF_LORA_ALPHA + 1; role < DF_LORA_ROLES; role++)
        mark_used(l, m->of[role]);
    l->result->modules++;
    DF_TRY_IN(replace(l, m), l->err, "%s", m->stem);
    DF_TRY_IN(add_diffs(l, m), l->err, "%s", m->stem);
    return m->of[DF_LORA_A] || df_lora_is_lokr(m) ? add_update(l, m) : DF_OK;
}

/* VSA has a gate in every block. */
static df_status settle_gates(df_dit *dit, df_error *err)
{
    for (int b = 0; b < dit->size.blocks; b++)
        dit->size.gated |= dit->blocks[b].layers[DF_BLOCK_GATE].format != NULL;
    for (int b = 0; b < dit->size.blocks && dit->size.gated; b++)
        if (!dit->blocks[b].layers[DF_BLOCK_GATE].format)
            return df_bad_input(err, "it has gates, but block %d's to_gate_compress is missing", b);
    return DF_OK;
}

static df_status count_unused(const loader *l)
{
    const df_checkpoint *c = &l->lora->file;
    df_lora_result *r = l->result;
    for (int64_t i = 0; i < c->count; i++) {
        r->unused += !l->used[i];
        if (!l->used[i] && !r->first_unused.message[0])
            df_error_set(&r->first_unused, "%s is no part of a module of a known kind",
                         c->tensors[i].name);
    }
    if (r->unused && df_lora_is_distilled(c))
        return df_bad_input(l->err, "%s", r->first_unused.message);
    if (r->modules > 0 || r->unused < c->count)
        return DF_OK;
    return df_bad_input(l->err, "none of it fits this model: %.800s",
                        c->count ? r->first_unused.message : "it has no tensors");
}

static df_status attach(loader *l)
{
    const df_checkpoint *file = &l->lora->file;
    l->used = df_arena_new(&l->scratch, bool, file->count);
    if (!l->used || !l->taken)
        return df_out_of_memory(l->err);
    DF_TRY(df_lora_list_modules(l->dit, file, &l->scratch, &l->modules, &l->count, l->err));
    DF_TRY(df_lora_check_file(l->dit, file, l->modules, l->count, l->err));
    DF_TRY(choose_modules(l));
    l->as_trained = df_lora_ranks_agree(l->modules, l->count);
    for (df_lora_module *m = l->modules; m < l->modules + l->count; m++)
        if (m->target.weight && !df_pdd_is_bank(m))
            DF_TRY(apply(l, m));
    const int heads = l->dit->heads.count;
    DF_TRY(df_pdd_attach(l->dit, l->lora, l->modules, l->count, l->used, l->arena, l->err));
    l->result->heads = l->dit->heads.count - heads;
    df_step_heads_update(l->dit);
    DF_TRY(settle_gates(l->dit, l->err));
    return count_unused(l);
}

df_status df_lora_attach(df_dit *dit, const df_lora *lora, int threads, df_arena *arena,
                         df_lora_result *out, df_error *err)
{
    *out = (df_lora_result){0};
    loader l = {dit, lora, threads, arena, out, err, .taken = json_object()};
    const df_status status = attach(&l);
    json_decref(l.taken);
    df_arena_free(&l.scratch);
    DF_TRY_IN(status, err, "%s", lora->file.path);
    return DF_OK;
}

df_status df_lora_full_width(df_dit *dit, const df_lora *lora, int64_t *out, df_error *err)
{
    df_arena arena = {0};
    df_lora_module *modules = NULL;
    int count = 0;
    const df_status status = df_lora_list_modules(dit, &lora->file, &arena, &modules, &count, err);
    bool edits_time = dit->layers[DF_DIT_TIME_TABLE].edits;
    int64_t width = 0;
    for (int i = 0; i < count; i++) {
        const df_lora_target *t = &modules[i].target;
        edits_time |= t->layer == DF_LORA_TIME_EMBEDDER || t->layer == DF_LORA_TIME_TABLE;
        width = t->full_width && !width ? t->cols : width;
    }
    *out = edits_time ? 0 : width;
    df_arena_free(&arena);
    return status;
}
