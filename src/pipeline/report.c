#include "pipeline/report.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/host.h"
#include "ditfuse/tasks.h"
#include "options/identity.h"

/* A pipeline's clip has the report that `generate` gives. */
json_t *df_report_new(df_task task)
{
    return json_pack("{s:s, s:i, s:s}", "format", "ditfuse-report", "format_version",
                     DF_REPORT_VERSION, "command",
                     df_task_name(task == DF_TASK_CLIP ? DF_TASK_GENERATE : task));
}

void df_report_free(char *report)
{
    free(report);
}

static df_stage_summary summary_of(const df_engine *e)
{
    return (df_stage_summary){true, df_engine_activations(e), e->chunk_limit,
                              e->residency.resident_bytes, e->residency.streamed_bytes};
}

void df_report_summarise_stage(df_pipeline *p)
{
    p->summary = summary_of(&p->stage.engine);
}

static json_t *memory_json(df_pipeline *p, const df_stage_summary *stage)
{
    if (p->stage.engine.device)
        df_engine_observe(&p->stage.engine);
    const int64_t observed = df_max(p->device->observed_bytes, df_host_resident_memory());
    json_t *memory =
        json_pack("{s:I, s:I, s:I}", "budget_bytes", (json_int_t)p->engine.budget, "planned_bytes",
                  (json_int_t)p->usage.planned_bytes, "observed_bytes", (json_int_t)observed);
    if (p->device->backend->own_memory)
        json_object_set_new(memory, "device",
                            json_pack("{s:I, s:I, s:I, s:I, s:I}", "budget_bytes",
                                      (json_int_t)p->engine.device_budget, "planned_bytes",
                                      (json_int_t)p->usage.device_bytes, "observed_bytes",
                                      (json_int_t)p->usage.observed_device_bytes,
                                      "resident_weight_bytes", (json_int_t)stage->resident_bytes,
                                      "streamed_weight_bytes", (json_int_t)stage->streamed_bytes));
    return memory;
}

static json_t *kernels_json(const df_pipeline *p, const df_stage_summary *stage)
{
    const df_device *device = p->device;
    const df_kernel_counts *generated = &device->generated;
    json_t *kernels =
        json_pack("{s:s, s:s, s:I}", "table", device->instruction_set, "activations",
                  stage->activations.text, "chunk_rows", (json_int_t)stage->chunk_rows);
    if (device->backend->own_memory)
        json_object_set_new(kernels, "paths", json_string(device->kernels.text));
    df_chosen_describe(&p->kernels, device, false, kernels);
    json_object_set_new(kernels, "generated",
                        json_pack("{s:i, s:i, s:f, s:b}", "compiled", generated->compiled, "cached",
                                  generated->cached, "build_s", generated->seconds,
                                  "interpreted_instead", generated->fallbacks > 0));
    return kernels;
}

void df_report_add_environment(df_pipeline *p)
{
    const df_options *o = p->call.options;
    const df_device *device = p->device;
    if (!p->engine.usage)
        return;
    const df_stage_summary stage = p->summary.taken ? p->summary : summary_of(&p->stage.engine);
    json_t *libraries = json_pack("{s:s}", "jansson", JANSSON_VERSION);
    json_object_update_new(libraries, df_device_library_versions(device, o->paths_off));
    df_json_set(
        p->call.report, "environment",
        json_pack("{s:s, s:s, s:o, s:s, s:i, s:i, s:o, s:o, s:o}", "version", df_version(),
                  "device", device->backend->name, "device_name", df_json_text(device->name.text),
                  "instruction_set", device->instruction_set, "threads", device->threads, "ranks",
                  df_team_size(p->team), "libraries", libraries, "options",
                  df_options_describe(o, DF_CHANGES_BLOCK), "kernels", kernels_json(p, &stage)));
    df_json_set(p->call.report, "memory", memory_json(p, &stage));
    const df_spot_counts *checks = &device->spot_checks;
    if (device->backend->own_memory && p->engine.spot_checks)
        df_json_set(p->call.report, "spot_checks",
                    json_pack("{s:I, s:f, s:f}", "launches", (json_int_t)checks->launches,
                              "worst_share_of_limit", checks->worst_share, "total_s",
                              checks->seconds));
}

/* NULL if memory ran out, now or while it was filled. */
static char *text_of(const json_t *report)
{
    return json_object_get(report, "format")
               ? json_dumps(report, JSON_INDENT(2) | JSON_REAL_PRECISION(9))
               : NULL;
}

df_status df_report_show_plan(df_pipeline *p)
{
    if (!df_pipeline_leads(p))
        return DF_OK;
    df_report_add_environment(p);
    char *text = text_of(p->call.report);
    const df_status status =
        text ? df_report_progress(&p->observer,
                                  (df_progress){"planning", .fraction = 1, .plan = text},
                                  p->call.err)
             : df_out_of_memory(p->call.err);
    free(text);
    return status;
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

df_status df_report_deliver(df_pipeline *p, char **out)
{
    df_call *call = &p->call;
    if (df_pipeline_leads(p)) {
        df_report_add_environment(p);
    } else {
        json_decref(call->report);
        call->report = df_report_new(call->options->task);
        df_json_set(call->report, "rank", json_integer(p->team->rank));
    }
    char *text = text_of(call->report);
    if (!text)
        return df_out_of_memory(call->err);
    const df_status status =
        call->options->json ? save_text(call->options->json, text, call->err) : DF_OK;
    if (status == DF_OK)
        *out = text;
    else
        free(text);
    return status;
}

json_t *df_shape_json(df_shape shape)
{
    json_t *dims = json_array();
    for (int i = 0; i < shape.rank; i++)
        json_array_append_new(dims, json_integer(shape.dims[i]));
    return dims;
}

json_t *df_segments_json(const df_packing *packing)
{
    json_t *list = json_array();
    for (const df_segment *s = packing->segments; s < packing->segments + packing->segment_count;
         s++)
        json_array_append_new(list, json_pack("{s:s, s:I, s:I}", "kind", df_segment_name(s->kind),
                                              "start", (json_int_t)s->first, "rows",
                                              (json_int_t)s->rows));
    return list;
}
