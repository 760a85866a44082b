#include "pipeline/opened_loras.h"

#include <inttypes.h>

#include "options/files.h"
#include "pipeline/opened_dit.h"

df_status df_opened_loras_open(df_opened_loras *out, const df_options *o,
                               const df_observer *observer, df_error *err)
{
    if (o->lora_count == 0) /* A transformer may get its adapters later. */
        return df_options_refuse(
            o, o->task == DF_TASK_TRANSFORMER ? "lora-alpha" : "lora-alpha lora-allow-unused",
            "without --lora", err);
    while (out->count < o->lora_count) {
        df_opened_lora *lora = &out->each[out->count];
        lora->choice = o->loras[out->count++];
        lora->choice.alpha = lora->choice.alpha != 0 ? lora->choice.alpha : o->lora_alpha;
        DF_TRY(df_checkpoint_open(lora->choice.path, observer, &lora->file, err));
    }
    return DF_OK;
}

df_status df_attach_lora(df_dit *dit, df_opened_lora *lora, const df_options *options,
                         const df_observer *observer, df_arena *arena, df_error *err)
{
    const df_lora_choice choice = lora->choice;
    const df_lora_result *r = &lora->result;
    DF_TRY(df_lora_attach(dit, &lora->file, choice, arena, &lora->result, err));
    if (r->unused && !options->lora_allow_unused)
        return df_bad_input(err,
                            "%s: %" PRId64 " of its tensors cannot be applied: %.600s. "
                            "--lora-allow-unused goes on without them",
                            choice.path, r->unused, r->first_unused.message);
    if (r->unused)
        df_note(observer, DF_NOTE_WARNING, "%s: leaving out %" PRId64 " tensors: %.600s",
                choice.path, r->unused, r->first_unused.message);
    df_note(observer, DF_NOTE_INFO, "LoRA: %s: %d module%s bound, at scale %g%s (strength %g)",
            choice.path, r->modules, r->modules == 1 ? "" : "s", r->least_scale,
            r->most_scale > r->least_scale ? df_format(" to %g", r->most_scale).text : "",
            choice.strength);
    return DF_OK;
}

df_status df_opened_loras_attach(df_opened_loras *loras, df_dit *dit, const df_options *options,
                                 const df_observer *observer, df_arena *arena, df_error *err)
{
    for (df_opened_lora *l = loras->each; l < loras->each + loras->count; l++) {
        DF_TRY(df_attach_lora(dit, l, options, observer, arena, err));
        DF_TRY(df_admit_weights(&l->file, options, err));
    }
    return DF_OK;
}

df_status df_opened_loras_attach_again(const df_opened_loras *loras, df_dit *dit, df_arena *arena,
                                       df_error *err)
{
    df_lora_result result;
    for (const df_opened_lora *l = loras->each; l < loras->each + loras->count; l++)
        DF_TRY(df_lora_attach(dit, &l->file, l->choice, arena, &result, err));
    return DF_OK;
}

void df_opened_loras_close(df_opened_loras *loras)
{
    for (int i = 0; i < loras->count; i++)
        df_checkpoint_close(&loras->each[i].file);
    loras->count = 0;
}

df_status df_opened_loras_protect(const df_opened_loras *loras, const df_options *options,
                                  const char *output, df_error *err)
{
    for (int i = 0; i < loras->count; i++)
        DF_TRY(df_options_protect_checkpoint(options, output, &loras->each[i].file, err));
    return DF_OK;
}

df_status df_opened_loras_check_unchanged(const df_opened_loras *loras, df_error *err)
{
    for (int i = 0; i < loras->count; i++)
        DF_TRY(df_checkpoint_check_unchanged(&loras->each[i].file, err));
    return DF_OK;
}

void df_opened_loras_report(const df_opened_loras *loras, json_t *report)
{
    if (loras->count == 0)
        return;
    json_t *list = json_array();
    for (const df_opened_lora *l = loras->each; l < loras->each + loras->count; l++)
        json_array_append_new(
            list, json_pack("{s:o, s:f, s:i, s:f, s:f, s:I}", "path", df_json_text(l->choice.path),
                            "strength", l->choice.strength, "modules", l->result.modules,
                            "least_scale", l->result.least_scale, "most_scale",
                            l->result.most_scale, "unused_tensors", (json_int_t)l->result.unused));
    df_json_set(report, "loras", list);
}

json_t *df_opened_loras_digest(const df_opened_loras *loras)
{
    df_digest digest = {{0}};
    for (const df_opened_lora *l = loras->each; l < loras->each + loras->count; l++) {
        const df_digest file = df_checkpoint_fingerprint(&l->file);
        const char *alpha = df_checkpoint_metadata(&l->file, "alpha");
        if (!alpha)
            alpha = df_checkpoint_metadata(&l->file, "lora_adapter_metadata");
        const double factors[] = {l->choice.strength, l->choice.alpha};
        digest = df_digest_add(df_digest_add(digest, &file, sizeof file), factors, sizeof factors);
        digest = df_digest_add_text(digest, alpha ? alpha : "");
    }
    return df_json_digest(digest);
}

df_status df_opened_loras_contents(const df_opened_loras *loras, df_reading reading, df_digest *out,
                                   df_error *err)
{
    *out = (df_digest){{0}};
    for (int i = 0; i < loras->count; i++) {
        df_digest file;
        DF_TRY(df_checkpoint_contents(&loras->each[i].file, reading, &file, err));
        *out = df_digest_add(*out, &file, sizeof file);
    }
    return DF_OK;
}

int64_t df_opened_loras_heap_bytes(const df_opened_loras *loras)
{
    int64_t bytes = 0;
    for (int i = 0; i < loras->count; i++)
        bytes += df_checkpoint_heap_bytes(&loras->each[i].file);
    return bytes;
}
