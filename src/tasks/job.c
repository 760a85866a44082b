#include "tasks/job.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/cuda.h"
#include "ditfuse/tasks.h"
#include "models/text/encoder.h"
#include "pipeline/ranks.h"
#include "stages/denoise/attention_policy.h"

static const char *report_path(const df_job *job)
{
    return job->options.json[0] ? job->options.json : NULL;
}

enum { OUTPUTS = 5 };

static const char *output_at(const df_job *job, int index)
{
    return (const char *[OUTPUTS]){report_path(job), job->options.save_latents,
                                   job->options.save_trace, job->options.chrome_trace,
                                   df_job_leads(job) ? job->output : NULL}[index];
}

static df_status check_outputs(const df_job *job)
{
    static const char *const flags[OUTPUTS] = {"--json", "--save-latents", "--save-trace",
                                               "--chrome-trace", "-o"};
    for (int i = 0; i < OUTPUTS; i++) {
        const char *path = output_at(job, i);
        if (path)
            DF_TRY(df_output_check(path, job->err));
        for (int earlier = 0; path && earlier < i; earlier++)
            if (output_at(job, earlier) && df_path_same_file(path, output_at(job, earlier)))
                return df_bad_input(job->err, "%s and %s both name %s", flags[earlier], flags[i],
                                    path);
    }
    return DF_OK;
}

static bool has_own_memory(const df_job *job)
{
    return job->engine.device->backend->own_memory != NULL;
}

static json_t *memory_json(df_job *job)
{
    df_engine *e = &job->engine;
    json_t *memory = json_pack("{s:I, s:I, s:I}", "budget_bytes", (json_int_t)e->options.budget,
                               "planned_bytes", (json_int_t)e->most_planned_bytes, "observed_bytes",
                               (json_int_t)df_engine_observe(e));
    if (has_own_memory(job))
        json_object_set_new(memory, "device",
                            json_pack("{s:I, s:I, s:I, s:I, s:I}", "budget_bytes",
                                      (json_int_t)e->options.device_budget, "planned_bytes",
                                      (json_int_t)e->most_device_bytes, "observed_bytes",
                                      (json_int_t)e->observed_device_bytes, "resident_weight_bytes",
                                      (json_int_t)e->residency.resident_bytes,
                                      "streamed_weight_bytes",
                                      (json_int_t)e->residency.streamed_bytes));
    return memory;
}

static json_t *libraries_json(const df_job *job)
{
    json_t *versions = json_pack("{s:s}", "jansson", JANSSON_VERSION), *library;
    json_t *found = has_own_memory(job) ? df_cuda_libraries_json(~job->options.paths_off) : NULL;
    const char *name;
    json_object_foreach(found, name, library)
    {
        json_object_set(versions, name, json_object_get(library, "version"));
    }
    json_decref(found);
    return versions;
}

void df_job_report_engine(df_job *job)
{
    const df_options *o = &job->options;
    df_engine *engine = &job->engine;
    const df_device *device = engine->device;
    json_t *options = json_pack(
        "{s:s, s:s, s:s, s:s, s:I, s:I}", "precision", df_options_word(o, "precision").text,
        "fusion", df_fusions_text(o->fusions).text, "attention",
        df_options_word(o, "attention").text, "qk_layout", df_options_word(o, "qk-layout").text,
        "mlp_chunk", (json_int_t)o->mlp_chunk, "query_chunk", (json_int_t)o->query_chunk);
    if (df_attention_is_sparse((df_attention_mode)o->attention))
        json_object_update_new(options,
                               json_pack("{s:f, s:s}", "sparse_tau", o->sparse_tau, "sparse_rule",
                                         df_options_word(o, "sparse-rule").text));
    json_t *kernels = json_pack("{s:s, s:s, s:I}", "table", device->instruction_set, "activations",
                                df_engine_activations(engine).text, "chunk_rows",
                                (json_int_t)engine->chunk_limit);
    if (has_own_memory(job))
        json_object_set_new(kernels, "paths", json_string(device->kernels.text));
    df_chosen_describe(&job->chosen, device, false, kernels);
    const df_kernel_counts *generated = &device->generated;
    json_object_set_new(kernels, "generated",
                        json_pack("{s:i, s:i, s:f, s:b}", "compiled", generated->compiled, "cached",
                                  generated->cached, "build_s", generated->seconds,
                                  "interpreted_instead", generated->fallbacks > 0));
    df_job_report(job, "environment",
                  json_pack("{s:s, s:s, s:o, s:s, s:i, s:i, s:o, s:o, s:o}", "version",
                            df_version(), "device", device->backend->name, "device_name",
                            df_json_text(device->name.text), "instruction_set",
                            device->instruction_set, "threads", device->threads, "ranks",
                            df_team_size(job->team), "libraries", libraries_json(job), "options",
                            options, "kernels", kernels));
    df_job_report(job, "memory", memory_json(job));
    const df_spot_counts *checks = &device->spot_checks;
    if (has_own_memory(job) && engine->options.spot_checks)
        df_job_report(job, "spot_checks",
                      json_pack("{s:I, s:f, s:f}", "launches", (json_int_t)checks->launches,
                                "worst_share_of_limit", checks->worst_share, "total_s",
                                checks->seconds));
}

static df_status save_text(const char *path, const char *text, df_error *err)
{
    df_output file = {0};
    df_status status = df_output_open(path, &file, err);
    if (status == DF_OK)
        status = df_output_write(&file, text, (int64_t)strlen(text), err);
    if (status == DF_OK)
        status = df_output_write(&file, "\n", 1, err);
    if (status == DF_OK)
        status = df_output_commit(&file, err);
    df_output_close(&file);
    return status;
}

static json_t *new_report(df_task task)
{
    return json_pack("{s:s, s:i, s:s}", "format", "ditfuse-report", "format_version",
                     DF_REPORT_VERSION, "command", df_task_name(task));
}

static df_status deliver_report(df_job *job, char **out)
{
    json_t *memory = json_object_get(job->report, "memory");
    if (!df_job_leads(job)) {
        json_decref(job->report);
        job->report = new_report(job->options.task);
        df_job_report(job, "rank", json_integer(job->team->rank));
    } else if (memory && job->engine.device)
        json_object_set_new(memory, "observed_bytes",
                            json_integer(df_engine_observe(&job->engine)));
    else if (job->engine.device)
        df_job_report_engine(job);
    char *text = json_dumps(job->report, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    if (!text)
        return df_out_of_memory(job->err);
    const df_status status = report_path(job) ? save_text(report_path(job), text, job->err) : DF_OK;
    if (status == DF_OK)
        *out = text;
    else
        free(text);
    return status;
}

static df_status check_call(const df_call *call)
{
    if (call->options && call->options->task != call->task)
        return df_bad_input(call->err, "%s was given options made for %s", df_task_name(call->task),
                            df_task_name(call->options->task));
    bool missing = call->writes && !call->output;
    for (int i = 0; i < call->required_paths; i++)
        missing |= !call->paths[i];
    return missing
               ? df_bad_input(call->err, "%s was given NULL for a path", df_task_name(call->task))
               : DF_OK;
}

void df_job_close(df_job *job)
{
    json_decref(job->report);
    df_writer_free(&job->writer);
    df_engine_close(&job->engine);
    df_chosen_close(&job->chosen);
    for (int i = 0; i < DF_JOB_INPUTS; i++)
        df_checkpoint_close(&job->inputs[i]);
    for (int i = 0; i < DF_MAX_LORAS; i++)
        df_checkpoint_close(&job->loras[i]);
    df_arena_free(&job->arena);
}

df_status df_job_run(df_call call, df_status (*work)(df_job *job))
{
    DF_TRY(check_call(&call));
    df_job job = {
        .options = call.options ? *call.options : df_options_default(call.task),
        .observer = call.observer,
        .output = call.output,
        .err = call.err,
        .report = new_report(call.task),
    };
    memcpy(job.paths, call.paths, sizeof job.paths);

    df_status status = df_ranks_join(&job);
    if (status == DF_OK)
        status = df_attention_check_options(&job.options, job.err);
    if (status == DF_OK)
        status = check_outputs(&job);
    if (status == DF_OK)
        status = df_job_protect(&job, job.options.kernel_plugin);
    if (status == DF_OK)
        status = work(&job);
    char *report = NULL;
    if (status == DF_OK || status == DF_CHECK_FAILED) {
        const df_status delivery = deliver_report(&job, &report);
        status = delivery == DF_OK ? status : delivery;
    }
    status = df_team_end(job.team, status, job.err);
    if (report && call.report && (status == DF_OK || status == DF_CHECK_FAILED))
        *call.report = report;
    else
        free(report);

    df_job_close(&job);
    return status;
}

void df_report_free(char *report)
{
    free(report);
}

df_status df_job_protect(const df_job *job, const char *input)
{
    for (int i = 0; i < OUTPUTS; i++)
        if (input && output_at(job, i) && df_path_same_file(input, output_at(job, i)))
            return df_bad_input(job->err, "the output %s would replace an input; name another file",
                                output_at(job, i));
    return DF_OK;
}

df_status df_job_open(df_job *job, int index)
{
    df_checkpoint *input = &job->inputs[index];
    DF_TRY(df_checkpoint_open_needed(job->paths[index], df_text_encoder_needs, job->observer, input,
                                     job->err));
    for (int i = 0; i < input->file_count; i++)
        DF_TRY(df_job_protect(job, input->files[i].path));
    if (input->folder)
        DF_TRY(df_job_protect(job, df_arena_printf(&job->arena, "%s/config.json", input->folder)));
    return df_job_protect(job, input->index_path);
}

df_status df_job_open_engine(df_job *job)
{
    df_engine_options options = df_options_engine(&job->options);
    options.compile.observer = options.device.observer = job->observer;
    options.device.local_rank = job->team ? job->team->local_rank : 0;
    DF_TRY(df_engine_open(options, &job->engine, job->err));
    return job->team ? df_ranks_connect(job, options) : DF_OK;
}

int64_t df_job_host_bytes(const df_job *job)
{
    int64_t bytes = job->arena.bytes + job->promised_bytes;
    for (int i = 0; i < DF_JOB_INPUTS; i++)
        bytes += df_checkpoint_heap_bytes(&job->inputs[i]);
    for (int i = 0; i < DF_MAX_LORAS; i++)
        bytes += df_checkpoint_heap_bytes(&job->loras[i]);
    return bytes;
}

df_text df_job_device_text(const df_job *job)
{
    const df_device *d = job->engine.device;
    if (has_own_memory(job))
        return df_format("%s, %.200s, %s", d->backend->name, d->name.text, d->instruction_set);
    return df_format("%s, %s, %d thread%s", d->backend->name, d->instruction_set, d->threads,
                     d->threads == 1 ? "" : "s");
}

df_text df_job_arithmetic(const df_job *job)
{
    const df_device *d = job->engine.device;
    if (!has_own_memory(job))
        return df_format("%s, %s", d->backend->name, d->instruction_set);
    return df_format("%.200s (%.200s)", df_job_device_text(job).text, d->kernels.text);
}

static void note_device_memory(const df_job *job)
{
    const df_engine *e = &job->engine;
    df_note(job->observer, DF_NOTE_INFO, "kernels: %s",
            e->device->kernels.text[0] ? e->device->kernels.text : "plain");
    df_note(job->observer, DF_NOTE_INFO,
            "GPU memory: %s planned, of a budget of %s; weights: %s resident, %s streamed",
            df_format_bytes(df_engine_device_bytes(e)).text,
            df_format_bytes(e->options.device_budget).text,
            df_format_bytes(e->residency.resident_bytes).text,
            df_format_bytes(e->residency.streamed_bytes).text);
}

df_status df_job_allocate(df_job *job)
{
    df_engine *engine = &job->engine;
    const df_text activations = df_engine_activations(engine);
    df_note(job->observer, DF_NOTE_INFO, "device: %s%s%s", df_job_device_text(job).text,
            activations.text[0] ? "; activations: " : "", activations.text);
    if (has_own_memory(job))
        note_device_memory(job);
    df_note(job->observer, DF_NOTE_INFO, "memory: %s planned, of a budget of %s",
            df_format_bytes(df_engine_planned_bytes(engine)).text,
            df_format_bytes(engine->options.budget).text);
    df_note(job->observer, DF_NOTE_DETAIL, "workspace: %s, in chunks of at most %" PRId64 " rows",
            df_format_bytes(engine->workspace_bytes).text, engine->chunk_limit);
    return df_engine_allocate(engine, job->err);
}

df_status df_job_save(df_job *job, const char *format, int version, bool show_progress)
{
    if (!df_job_leads(job))
        return DF_OK;
    df_writer_metadata(&job->writer, "ditfuse.format", format);
    df_writer_metadata(&job->writer, "ditfuse.format_version", df_format("%d", version).text);
    df_job_report(job, "output", df_json_text(job->output));
    return df_writer_save_as(&job->writer, job->output, show_progress ? job->observer : NULL,
                             job->err);
}

void df_job_report(df_job *job, const char *key, json_t *value)
{
    /* Only a lack of memory can fail here; without a report, the job then fails as a whole. */
    if (json_object_set_new(job->report, key, value) != 0) {
        json_decref(job->report);
        job->report = NULL;
    }
}

json_t *df_shape_json(df_shape shape)
{
    json_t *dims = json_array();
    for (int i = 0; i < shape.rank; i++)
        json_array_append_new(dims, json_integer(shape.dims[i]));
    return dims;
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
