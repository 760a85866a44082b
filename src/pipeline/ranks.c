#include "pipeline/ranks.h"

#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "formats/fingerprint.h"
#include "options/files.h"
#include "options/identity.h"

static const char *drop(void *user, const char *path)
{
    (void)user;
    (void)path;
    return NULL;
}

df_status df_ranks_join(df_pipeline *p)
{
    df_options *o = p->call.options;
    if (o->alone || !(o->task == DF_TASK_CLIP || df_option_applies("ranks", o->task)))
        return DF_OK;
    DF_TRY(df_team_begin(&p->team, p->call.err));
    if (!p->team)
        return DF_OK;
    if (!o->threads)
        o->threads = df_max(df_host_cores() / p->team->neighbours, 1);
    if (!df_pipeline_leads(p)) {
        df_options_change_outputs(o, drop, NULL);
        p->call.output = NULL;
    }
    return df_options_refuse(o, "save-trace trace", "to several ranks", p->call.err);
}

/* The first key that one of them lacks, or has another value for. */
static const char *first_difference(json_t *a, json_t *b)
{
    const char *key;
    json_t *value;
    json_object_foreach(a, key, value)
    {
        if (!json_equal(value, json_object_get(b, key)))
            return key;
    }
    json_object_foreach(b, key, value)
    {
        if (!json_object_get(a, key))
            return key;
    }
    return NULL;
}

static df_status compare_with_first(df_pipeline *p, json_t *facts, const char *own,
                                    df_arena *scratch)
{
    df_error *err = p->call.err;
    int64_t size = (int64_t)strlen(own);
    DF_TRY(df_team_broadcast(p->team, &size, sizeof size, err));
    char *text = df_arena_new(scratch, char, size);
    json_t *first = NULL;
    if (!text)
        return df_out_of_memory(err);
    if (df_pipeline_leads(p))
        memcpy(text, own, (size_t)size);
    DF_TRY(df_team_broadcast(p->team, text, size, err));
    DF_TRY(df_json_parse(text, size, &first, err));
    const char *key = first_difference(facts, first);
    const df_status status = key ? df_bad_input(err,
                                                "it differs from rank 0 in %s. Ranks share one "
                                                "job; for a job on each, pass --ranks off",
                                                key)
                                 : DF_OK;
    json_decref(first);
    return status == DF_OK ? df_team_agree(p->team, 0, err) : status;
}

df_status df_ranks_compare(df_pipeline *p, json_t *facts)
{
    df_arena scratch = {0};
    char *own = json_dumps(facts, JSON_COMPACT);
    const df_status status =
        own ? compare_with_first(p, facts, own, &scratch) : df_out_of_memory(p->call.err);
    df_arena_free(&scratch);
    free(own);
    json_decref(facts);
    return status;
}

static df_status add_file(const df_pipeline *p, const char *key, const df_checkpoint *file,
                          json_t *facts)
{
    df_digest digest = df_checkpoint_fingerprint(file);
    if (!p->call.options->dry_run)
        DF_TRY(df_checkpoint_contents(file, df_pipeline_reading(p), &digest, p->call.err));
    json_object_set_new(facts, key, df_json_digest(digest));
    return DF_OK;
}

static df_status add_files(const df_pipeline *p, const df_checkpoint *input, json_t *facts)
{
    const df_models *m = &p->models;
    const df_opened_dit *dit = p->call.options->reference_count ? m->reference_dit : m->dit;
    if (dit) {
        DF_TRY(add_file(p, "its diffusion model", &dit->file, facts));
        json_object_set_new(facts, "its LoRAs", df_opened_loras_digest(&dit->loras));
    }
    if (input) { /* whose zeros may be meant, and whose metadata may differ */
        const df_digest digest = df_checkpoint_fingerprint(input);
        json_object_set_new(facts, "its request or latents", df_json_digest(digest));
    }
    DF_TRY(add_file(p, "its text encoder", &m->files[DF_TEXT_ENCODER], facts));
    DF_TRY(add_file(p, "its video VAE", &m->files[DF_VIDEO_VAE], facts));
    return add_file(p, "its audio VAE", &m->files[DF_AUDIO_VAE], facts);
}

/* Paths may differ from one machine to the next, so what they lead to is compared instead. */
df_status df_ranks_connect(df_pipeline *p, const df_checkpoint *input)
{
    const df_options *o = p->call.options;
    json_t *facts =
        json_pack("{s:s, s:s, s:s}", "its version of ditfuse", df_version(), "its command",
                  df_task_name(o->task), "its kind of device", p->device->backend->name);
    json_object_set_new(facts,
                        "whether its CPU multiplies BF16, which --precision f32 or bf16 settles",
                        json_boolean(df_rounds_products(p->device, (df_precision)o->precision)));
    json_object_update_new(facts, df_options_shared_by_ranks(o));
    const df_status status = add_files(p, input, facts);
    if (status != DF_OK) {
        json_decref(facts);
        return status;
    }
    DF_TRY(df_ranks_compare(p, facts));
    return p->device->team ? DF_OK : df_device_connect(p->device, p->team, p->call.err);
}

typedef struct described {
    df_rank_load load;
    char host[64], device[96];
} described;

static json_t *rank_json(int rank, const described *d)
{
    const df_rank_load *l = &d->load;
    return json_pack("{s:i, s:o, s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:I}", "rank", rank, "host",
                     df_json_text(d->host), "device", df_json_text(d->device), "rows",
                     (json_int_t)l->rows, "heads", (json_int_t)l->heads, "host_bytes",
                     (json_int_t)l->host_bytes, "device_bytes", (json_int_t)l->device_bytes,
                     "activation_bytes", (json_int_t)l->activation_bytes, "block_sent_bytes",
                     (json_int_t)l->block_sent_bytes, "step_sent_bytes",
                     (json_int_t)l->step_sent_bytes);
}

df_status df_ranks_report(df_pipeline *p, df_rank_load load)
{
    if (!p->team)
        return DF_OK;
    const df_device *device = p->device;
    const df_text name =
        device->backend->own_memory
            ? df_format("%s:%d, %.80s", device->backend->name, device->ordinal, device->name.text)
            : df_device_text(device);
    described *all = calloc((size_t)p->team->size, sizeof *all);
    if (!all)
        return df_out_of_memory(p->call.err);
    described *own = all + p->team->rank;
    own->load = load;
    snprintf(own->host, sizeof own->host, "%.63s", df_host_name().text);
    snprintf(own->device, sizeof own->device, "%.95s", name.text);
    const df_status status =
        df_team_merge(p->team, all, p->team->size * (int64_t)sizeof *all, p->call.err);
    json_t *list = json_array();
    for (int r = 0; r < p->team->size; r++)
        json_array_append_new(list, rank_json(r, &all[r]));
    df_json_set(p->call.report, "ranks", list);
    free(all);
    return status;
}
