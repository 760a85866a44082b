#include "pipeline/ranks.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/host.h"
#include "ditfuse/tasks.h"
#include "formats/fingerprint.h"
#include "options/table.h"

static bool pass_on_progress(void *user, const df_progress *progress)
{
    const df_job *job = user;
    df_progress own = *progress;
    own.rank = job->team->rank;
    return job->callers_observer->progress(job->callers_observer->user, &own);
}

df_status df_ranks_join(df_job *job)
{
    df_options *o = &job->options;
    if (o->alone || !df_option_applies("ranks", o->task))
        return DF_OK;
    DF_TRY(df_team_begin(&job->team, job->err));
    if (!job->team)
        return DF_OK;
    o->threads = o->threads ? o->threads : df_max(df_host_cores() / job->team->neighbours, 1);
    if (!df_job_leads(job)) {
        o->json[0] = '\0';
        o->save_latents = o->chrome_trace = NULL;
        job->callers_observer = job->observer;
        job->quiet_observer = (df_observer){job, pass_on_progress};
        job->observer = job->observer && job->observer->progress ? &job->quiet_observer : NULL;
    }
    return df_options_refuse(o, "save-trace trace", "to several ranks", job->err);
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

static df_status compare_with_first(df_job *job, json_t *facts, const char *own)
{
    int64_t size = (int64_t)strlen(own);
    DF_TRY(df_team_broadcast(job->team, &size, sizeof size, job->err));
    char *text = df_arena_new(&job->arena, char, size);
    json_t *first = NULL;
    if (!text)
        return df_out_of_memory(job->err);
    if (df_job_leads(job))
        memcpy(text, own, (size_t)size);
    DF_TRY(df_team_broadcast(job->team, text, size, job->err));
    DF_TRY(df_json_parse(text, size, &first, job->err));
    const char *key = first_difference(facts, first);
    const df_status status =
        key ? df_bad_input(job->err,
                           "it differs from rank 0 in %s. Ranks share one job; for a job on each, "
                           "pass --ranks off",
                           key)
            : DF_OK;
    json_decref(first);
    return status == DF_OK ? df_team_agree(job->team, 0, job->err) : status;
}

df_status df_ranks_compare(df_job *job, json_t *facts)
{
    char *own = job->team ? json_dumps(facts, JSON_COMPACT) : NULL;
    df_status status = DF_OK;
    if (job->team)
        status = own ? compare_with_first(job, facts, own) : df_out_of_memory(job->err);
    free(own);
    json_decref(facts);
    return status;
}

/* What describes a machine may differ. So may paths: what they lead to is compared instead. */
static bool must_match(const df_option *option)
{
    static const char own[] = " device threads max-memory max-vram cuda-paths tuned json ranks "
                              "save-latents chrome-trace ";
    return option->parse != df_parse_file && option->parse != df_parse_reference &&
           option->parse != df_parse_lora &&
           !strstr(own, df_format(" %s ", option->info.name).text);
}

static df_status compare_jobs(df_job *job)
{
    static const char *const files[DF_JOB_INPUTS] = {"its diffusion model",
                                                     "its request or latents", "its text encoder",
                                                     "its video VAE", "its audio VAE"};
    json_t *facts = json_pack("{s:s, s:s, s:s}", "its version of ditfuse", df_version(),
                              "its command", df_task_name(job->options.task), "its kind of device",
                              job->engine.device->backend->name);
    for (size_t i = 0; i < df_option_count; i++)
        if (job->options.given[i] && must_match(&df_option_table[i]))
            json_object_set_new(facts, df_format("--%s", df_option_table[i].info.name).text,
                                json_integer(job->options.given[i]));
    for (int i = 0; i < DF_JOB_INPUTS; i++) {
        const df_digest digest = df_checkpoint_fingerprint(&job->inputs[i]);
        json_object_set_new(facts, files[i], json_string(df_digest_text(&digest).text));
    }
    json_object_set_new(facts, "its LoRAs", df_job_lora_settings(job));
    return df_ranks_compare(job, facts);
}

df_status df_ranks_connect(df_job *job, df_engine_options options)
{
    df_engine *engine = &job->engine;
    DF_TRY(compare_jobs(job));
    DF_TRY(df_device_connect(engine->device, job->team, job->err));
    /* Connecting takes memory, and ranks on one machine all see the same free memory. */
    df_engine_borrow(options, engine->device, engine);
    engine->borrowed = false;
    if (!options.budget)
        engine->options.budget =
            engine->memory.host + df_host_available_memory() / job->team->local_size;
    return DF_OK;
}

typedef struct described {
    df_rank_load load;
    char host[64], device[96];
} described;

static void say(const df_job *job, json_t *lines, df_text line)
{
    json_array_append_new(lines, df_json_text(line.text));
    if (!job->options.dry_run)
        df_note(job->observer, DF_NOTE_INFO, "%s", line.text);
}

df_status df_ranks_report(df_job *job, df_rank_load load, json_t *lines)
{
    if (!job->team)
        return DF_OK;
    described *all = df_arena_new(&job->arena, described, job->team->size);
    if (!all)
        return df_out_of_memory(job->err);
    described *own = all + job->team->rank;
    own->load = load;
    (void)gethostname(own->host, sizeof own->host - 1);
    const df_device *device = job->engine.device;
    const df_text name =
        device->backend->own_memory
            ? df_format("%s:%d, %.80s", device->backend->name, device->ordinal, device->name.text)
            : df_job_device_text(job);
    snprintf(own->device, sizeof own->device, "%.95s", name.text);
    DF_TRY(df_team_merge(job->team, all, job->team->size * (int64_t)sizeof *all, job->err));

    json_t *list = json_array();
    say(job, lines,
        df_format("  rank    rows heads  host memory   GPU memory  sent a step  device"));
    for (int r = 0; r < job->team->size; r++) {
        const df_rank_load *l = &all[r].load;
        say(job, lines,
            df_format("  %4d %7" PRId64 " %5" PRId64 " %12s %12s %12s  %s: %s", r, l->rows,
                      l->heads, df_format_bytes(l->host_bytes).text,
                      df_format_bytes(l->device_bytes).text,
                      df_format_bytes(l->step_sent_bytes).text, all[r].host, all[r].device));
        json_array_append_new(list, json_pack("{s:i, s:o, s:o, s:I, s:I, s:I, s:I, s:I, s:I, s:I}",
                                              "rank", r, "host", df_json_text(all[r].host),
                                              "device", df_json_text(all[r].device), "rows",
                                              (json_int_t)l->rows, "heads", (json_int_t)l->heads,
                                              "host_bytes", (json_int_t)l->host_bytes,
                                              "device_bytes", (json_int_t)l->device_bytes,
                                              "activation_bytes", (json_int_t)l->activation_bytes,
                                              "block_sent_bytes", (json_int_t)l->block_sent_bytes,
                                              "step_sent_bytes", (json_int_t)l->step_sent_bytes));
    }
    df_job_report(job, "ranks", list);
    return DF_OK;
}
