#include "pipeline/opened_loras.h"

#include <inttypes.h>
#include <string.h>

#include "base/host.h"
#include "base/pool.h"
#include "models/dit/graphs.h"
#include "options/files.h"

df_lora *df_opened_loras_add(df_opened_loras *loras, df_lora_choice choice, const df_options *o)
{
    df_lora *lora = &loras->each[loras->count++].lora;
    lora->choice = choice;
    lora->choice.qkv_layout = choice.qkv_layout ? choice.qkv_layout : o->lora_qkv_layout;
    loras->threads = (int)(o->threads ? o->threads : df_min(df_host_cores(), DF_MAX_THREADS));
    return lora;
}

df_status df_opened_loras_open(df_opened_loras *out, const df_options *o,
                               const df_observer *observer, df_arena *arena, df_error *err)
{
    if (o->lora_count == 0) /* A transformer may get its adapters later. */
        return df_options_refuse(
            o,
            o->task == DF_TASK_TRANSFORMER
                ? "lora-alpha"
                : "lora-alpha lora-allow-unused lora-qkv-layout time-embedding",
            "without --lora", err);
    while (out->count < o->lora_count) {
        df_lora *lora = df_opened_loras_add(out, o->loras[out->count], o);
        lora->choice.alpha = lora->choice.alpha != 0 ? lora->choice.alpha : o->lora_alpha;
        DF_TRY(df_checkpoint_open(lora->choice.path, observer, &lora->file, err));
        DF_TRY(df_lora_config_read(&lora->file, arena, &lora->config, err));
    }
    return DF_OK;
}

static void announce(const df_opened_lora *l, const df_observer *observer)
{
    const df_lora_result *r = &l->result;
    const df_lora_choice *choice = &l->lora.choice;
    const struct {
        int count;
        const char *what;
    } others[] = {{r->diffs, "diffs"},
                  {r->replaced, "tensors set"},
                  {r->heads, "steps with their own heads"}};
    df_text text = df_format("%d module%s bound", r->modules, r->modules == 1 ? "" : "s");
    if (r->scaled)
        text = df_format("%.100s, at scale %g%.40s", text.text, r->least_scale,
                         r->most_scale > r->least_scale ? df_format(" to %g", r->most_scale).text
                                                        : "");
    text = df_format("%.200s (strength %g)", text.text, choice->strength);
    for (size_t i = 0; i < DF_COUNT(others); i++)
        if (others[i].count)
            text = df_format("%.300s; %s: %d", text.text, others[i].what, others[i].count);
    df_note(observer, DF_NOTE_INFO, "LoRA: %s: %s", choice->path, text.text);
    if (r->assumed)
        df_note(observer, DF_NOTE_INFO,
                "LoRA: %s gives no alpha for %d of its modules, so alpha = rank is assumed; if its "
                "author names another, pass --lora-alpha",
                choice->path, r->assumed);
}

static df_status check_left_out(const df_opened_lora *l, const df_options *options,
                                const df_observer *observer, df_error *err)
{
    const df_lora_result *r = &l->result;
    const char *path = l->lora.choice.path, *setting = l->lora.config.unknown;
    if (r->unused && !options->lora_allow_unused)
        return df_bad_input(err,
                            "%s: %" PRId64 " of its tensors cannot be applied: %.600s. "
                            "--lora-allow-unused goes on without them",
                            path, r->unused, r->first_unused.message);
    if (setting && !options->lora_allow_unused)
        return df_bad_input(err,
                            "%s: its configuration sets %.100s, which this version does not know. "
                            "If that does not change its layers, pass --lora-allow-unused",
                            path, setting);
    if (r->unused)
        df_note(observer, DF_NOTE_WARNING, "%s: leaving out %" PRId64 " tensors: %.600s", path,
                r->unused, r->first_unused.message);
    if (setting)
        df_note(observer, DF_NOTE_WARNING, "%s: ignoring its setting %.100s", path, setting);
    return DF_OK;
}

/* Gives a pruned model the full time embedding, if `lora` needs that. */
static df_status widen(df_opened_loras *loras, const df_lora *lora, df_time_search search,
                       df_dit *dit, const df_observer *observer, df_error *err)
{
    df_error advice;
    DF_TRY(df_lora_full_width(dit, lora, &search.width, err));
    if (!search.width || df_dit_embedding_width(dit) > dit->size.time_dim)
        return DF_OK;
    DF_TRY(df_time_embedding_find(&search, &loras->time, &advice, err));
    if (loras->time.path) {
        dit->layers[DF_DIT_TIME_TABLE] = loras->time.curve.table;
        df_note(observer, DF_NOTE_INFO, "time embedding: %s", loras->time.path);
        return DF_OK;
    }
    df_error_prefix(&advice,
                    "%s has full-width AdaLN modules, and this pruned model lacks the time "
                    "embedding that they read",
                    lora->choice.path);
    if (!search.options->lora_allow_unused || df_lora_is_distilled(&lora->file))
        return df_bad_input(err, "%s", advice.message);
    df_note(observer, DF_NOTE_WARNING, "%s", advice.message);
    return DF_OK;
}

df_status df_opened_loras_attach(df_opened_loras *loras, df_dit *dit, const df_options *options,
                                 const df_observer *observer, df_arena *arena, df_error *err)
{
    const df_time_search search = {dit, 0, loras->folder, options, loras->threads, arena};
    for (df_opened_lora *l = loras->each; l < loras->each + loras->count; l++) {
        DF_TRY(widen(loras, &l->lora, search, dit, observer, err));
        DF_TRY(df_lora_attach(dit, &l->lora, loras->threads, arena, &l->result, err));
        DF_TRY(check_left_out(l, options, observer, err));
        announce(l, observer);
    }
    if (loras->count && options->time_embedding &&
        df_dit_embedding_width(dit) == dit->size.time_dim)
        df_note(observer, DF_NOTE_INFO, "--time-embedding is not needed for these files");
    return DF_OK;
}

df_status df_opened_loras_attach_again(const df_opened_loras *loras, df_dit *dit, df_arena *arena,
                                       df_error *err)
{
    df_lora_result result;
    if (loras->time.path)
        dit->layers[DF_DIT_TIME_TABLE] = loras->time.curve.table;
    for (const df_opened_lora *l = loras->each; l < loras->each + loras->count; l++)
        DF_TRY(df_lora_attach(dit, &l->lora, loras->threads, arena, &result, err));
    return DF_OK;
}

void df_opened_loras_close(df_opened_loras *loras)
{
    for (int i = 0; i < loras->count; i++) {
        df_lora_config_close(&loras->each[i].lora.config);
        df_checkpoint_close(&loras->each[i].lora.file);
    }
    loras->count = 0;
}

df_status df_opened_loras_protect(const df_opened_loras *loras, const df_options *options,
                                  const char *output, df_error *err)
{
    for (int i = 0; i < loras->count; i++) {
        DF_TRY(df_options_protect_checkpoint(options, output, &loras->each[i].lora.file, err));
        DF_TRY(df_options_protect(options, output, loras->each[i].lora.config.path, err));
    }
    return df_options_protect(options, output, loras->time.path, err);
}

df_status df_opened_loras_check_unchanged(const df_opened_loras *loras, df_error *err)
{
    for (int i = 0; i < loras->count; i++)
        DF_TRY(df_checkpoint_check_unchanged(&loras->each[i].lora.file, err));
    return DF_OK;
}

void df_opened_loras_report(const df_opened_loras *loras, json_t *report)
{
    if (loras->count == 0)
        return;
    json_t *list = json_array();
    for (const df_opened_lora *l = loras->each; l < loras->each + loras->count; l++)
        json_array_append_new(list, json_pack("{s:o, s:f, s:i, s:f, s:f, s:I}", "path",
                                              df_json_text(l->lora.choice.path), "strength",
                                              l->lora.choice.strength, "modules", l->result.modules,
                                              "least_scale", l->result.least_scale, "most_scale",
                                              l->result.most_scale, "unused_tensors",
                                              (json_int_t)l->result.unused));
    df_json_set(report, "loras", list);
    if (loras->time.path)
        df_json_set(report, "time_embedding", df_json_text(loras->time.path));
}

json_t *df_opened_loras_digest(const df_opened_loras *loras)
{
    df_digest digest = {{0}};
    for (const df_opened_lora *l = loras->each; l < loras->each + loras->count; l++) {
        const df_digest file = df_checkpoint_fingerprint(&l->lora.file);
        const char *alpha = df_checkpoint_metadata(&l->lora.file, "alpha");
        if (!alpha)
            alpha = df_checkpoint_metadata(&l->lora.file, "lora_adapter_metadata");
        const double factors[] = {l->lora.choice.strength, l->lora.choice.alpha};
        digest = df_digest_add(df_digest_add(digest, &file, sizeof file), factors, sizeof factors);
        digest = df_digest_add_text(digest, alpha ? alpha : "");
        if (memcmp(&l->result.reading, &(df_digest){{0}}, sizeof digest) != 0)
            digest = df_digest_add(digest, &l->result.reading, sizeof digest);
    }
    if (loras->time.path)
        digest = df_digest_add(digest, &loras->time.curve.digest, sizeof digest);
    return df_json_digest(digest);
}

df_status df_opened_loras_contents(const df_opened_loras *loras, df_reading reading, df_digest *out,
                                   df_error *err)
{
    *out = (df_digest){{0}};
    for (int i = 0; i < loras->count; i++) {
        df_digest file;
        DF_TRY(df_checkpoint_contents(&loras->each[i].lora.file, reading, &file, err));
        *out = df_digest_add(*out, &file, sizeof file);
    }
    return DF_OK;
}

int64_t df_opened_loras_heap_bytes(const df_opened_loras *loras)
{
    int64_t bytes = 0;
    for (int i = 0; i < loras->count; i++)
        bytes += df_checkpoint_heap_bytes(&loras->each[i].lora.file);
    return bytes;
}
