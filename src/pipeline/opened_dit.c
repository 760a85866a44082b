#include "pipeline/opened_dit.h"

#include <inttypes.h>
#include <string.h>

#include "formats/fingerprint.h"
#include "models/text/encoder.h"
#include "options/files.h"
#include "pipeline/admission.h"
#include "pipeline/recipe.h"

static df_status admit_heads(const char *path, const df_options *options, df_error *err)
{
    df_checkpoint file;
    df_status status = df_checkpoint_open(path, NULL, &file, err);
    if (status == DF_OK)
        status = df_admit_weights(&file, options, err);
    df_checkpoint_close(&file);
    return status;
}

static df_text formats_text(const df_dit *dit)
{
    df_text list = {""};
    json_t *counts = df_dit_count_formats(dit), *count;
    const char *name;
    json_object_foreach(counts, name, count)
    {
        df_text_list_add(&list, df_format("%d %s", (int)json_integer_value(count), name).text);
    }
    json_decref(counts);
    return list;
}

df_status df_opened_dit_open(const char *path, const df_options *options, bool refiner_optional,
                             const df_observer *observer, df_opened_dit *out, df_error *err)
{
    const df_dit_options binding = {(df_qkv_order)options->qkv_layout, refiner_optional};
    const df_dit *dit = &out->dit;
    const char *own_path = df_arena_printf(&out->arena, "%s", path);
    if (!own_path)
        return df_out_of_memory(err);
    DF_TRY(df_checkpoint_open_needed(own_path, df_text_encoder_needs, observer, &out->file, err));
    DF_TRY(df_dit_bind(&out->file, binding, observer, &out->arena, &out->dit, err));
    DF_TRY(df_admit_weights(&out->file, options, err));
    if (dit->heads.file)
        DF_TRY(admit_heads(dit->heads.file, options, err));
    if (!options->trace) /* a replay reads no other block */
        DF_TRY(df_dit_settle_qkv(&out->dit, err));
    df_note(observer, DF_NOTE_INFO,
            "model: %s layout%s, %d blocks of width %" PRId64 "; QKV %s (%s); fc1 %s; linears: %s",
            dit->layout, dit->size.table_rows ? ", pruned" : "", dit->size.blocks, dit->size.width,
            df_qkv_order_name(dit->qkv.order), dit->qkv.reason,
            dit->identity.diffusers ? "up then gate" : "gate then up", formats_text(dit).text);
    DF_TRY(df_opened_loras_open(&out->loras, options, observer, &out->arena, err));
    DF_TRY(df_recipe_choose(out, options, err));
    DF_TRY(df_opened_loras_attach(&out->loras, &out->dit, options, observer, &out->arena, err));
    for (int i = 0; i < out->loras.count; i++)
        DF_TRY(df_admit_weights(&out->loras.each[i].lora.file, options, err));
    return DF_OK;
}

void df_opened_dit_close(df_opened_dit *d)
{
    json_decref(d->few_step.manifest);
    d->few_step.manifest = NULL;
    df_opened_loras_close(&d->loras);
    df_checkpoint_close(&d->file);
    df_arena_free(&d->arena);
}

df_status df_opened_dit_rebind(const df_opened_dit *d, df_qkv_order order,
                               const df_observer *observer, df_arena *arena, df_dit **out,
                               df_error *err)
{
    df_dit *dit = df_arena_new(arena, df_dit, 1);
    if (!dit)
        return df_out_of_memory(err);
    DF_TRY(df_dit_bind(&d->file, (df_dit_options){order, true}, observer, arena, dit, err));
    DF_TRY(df_opened_loras_attach_again(&d->loras, dit, arena, err));
    *out = dit;
    return DF_OK;
}

df_status df_opened_dit_protect(const df_opened_dit *d, const df_options *options,
                                const char *output, df_error *err)
{
    DF_TRY(df_opened_loras_protect(&d->loras, options, output, err));
    DF_TRY(df_options_protect(options, output, d->dit.heads.file, err));
    return df_options_protect_checkpoint(options, output, &d->file, err);
}

df_status df_opened_dit_check_unchanged(const df_opened_dit *d, df_error *err)
{
    DF_TRY(df_opened_loras_check_unchanged(&d->loras, err));
    return df_checkpoint_check_unchanged(&d->file, err);
}

void df_opened_dit_report(const df_opened_dit *d, json_t *report)
{
    df_json_set(report, "model", df_dit_json(&d->dit));
    df_opened_loras_report(&d->loras, report);
}

int64_t df_opened_dit_heap_bytes(const df_opened_dit *d)
{
    return d->arena.bytes + df_checkpoint_heap_bytes(&d->file) +
           df_opened_loras_heap_bytes(&d->loras);
}

json_t *df_dit_json(const df_dit *dit)
{
    const df_dit_size *s = &dit->size;
    return json_pack(
        "{s:s, s:b, s:b, s:o, s:s, s:s, s:s, s:i, s:i, s:I, s:I, s:I, s:I, s:I, s:i, s:o}",
        "layout", dit->layout, "pruned", s->table_rows != 0, "synthetic",
        df_checkpoint_metadata(dit->checkpoint, "ditfuse.synthetic") != NULL, "prefix",
        df_json_text(dit->identity.prefix.text), "qkv_order", df_qkv_order_name(dit->qkv.order),
        "qkv_order_from", dit->qkv.reason, "fc1_order",
        dit->identity.diffusers ? "up, gate" : "gate, up", "blocks", s->blocks, "refiner_blocks",
        s->refiner_blocks, "hidden_size", (json_int_t)s->width, "heads", (json_int_t)s->heads,
        "ffn_size", (json_int_t)s->ffn, "text_dim", (json_int_t)s->text_dim, "time_dim",
        (json_int_t)s->time_dim, "step_heads", dit->heads.count, "formats",
        df_dit_count_formats(dit));
}

void df_check_qkv_order(const df_dit *dit, const df_observer *observer)
{
    const df_qkv_order seen = df_qkv_other_order(dit->qkv.order);
    if (!dit->qkv.is_guess && df_dit_judge_qkv(dit) != DF_QKV_STANDS)
        df_note(observer, DF_NOTE_WARNING,
                "qkv_proj is read as %s, but its values look %s; if the result is noise, pass "
                "--qkv-layout %s",
                df_qkv_order_name(dit->qkv.order), df_qkv_order_name(seen),
                df_qkv_order_name(seen));
}
