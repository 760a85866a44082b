/* A clip's plan, in its report. */
#include <math.h>

#include "pipeline/fast.h"
#include "pipeline/plan/plan.h"
#include "pipeline/plan/references.h"
#include "pipeline/ranks.h"
#include "pipeline/report.h"

static json_t *cost_json(const df_cost *cost, df_forecast time)
{
    return json_pack("{s:I, s:I, s:f, s:I, s:I, s:f, s:f, s:f}", "host_bytes",
                     (json_int_t)cost->host_bytes, "device_bytes", (json_int_t)cost->device_bytes,
                     "operations", cost->operations, "weight_bytes", (json_int_t)cost->weight_bytes,
                     "disk_bytes", (json_int_t)time.disk_bytes, "disk_s", time.disk_seconds,
                     "compute_s", time.compute_seconds, "estimated_s", time.seconds);
}

static json_t *stages_json(const df_clip *c, const df_plan_times *times)
{
    json_t *stages = json_array();
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        if (!df_clip_has(c, stage))
            continue;
        json_t *entry = cost_json(&c->costs[stage], times->stages[stage]);
        json_object_set_new(entry, "name", json_string(df_clip_stage_name(stage)));
        json_array_append_new(stages, entry);
    }
    return stages;
}

df_status df_plan_announce(df_clip *c)
{
    df_pipeline *p = c->pipeline;
    json_t *report = p->call.report;
    const bool dry_run = p->call.options->dry_run;
    df_plan_times times;
    DF_TRY(df_plan_time(c, &times));
    const df_cost total = df_plan_total(c);

    json_t *plan = cost_json(&total, times.total);
    json_object_set_new(
        plan, "peak_operations_per_s",
        json_real(fmax(p->rates.peak.float_operations, p->rates.peak.bf16_operations)));
    if (p->rates.upload > 0)
        json_object_set_new(plan, "upload_bytes_per_s", json_real(p->rates.upload));
    json_object_set_new(plan, "stages", stages_json(c, &times));
    if (times.has_fast) {
        json_t *fast = df_fast_json(&times.fast);
        json_object_set_new(fast, "compute_s", json_real(times.fast_total.compute_seconds));
        json_object_set_new(fast, "estimated_s", json_real(times.fast_total.seconds));
        json_object_set_new(plan, "with_fast", fast);
    }
    const df_status status = df_plan_add_references(c, plan);
    df_json_set(report, "plan", plan);
    DF_TRY(status);
    df_json_set(report, "width", json_integer(df_scene_final_size(&c->scene).width));
    df_json_set(report, "height", json_integer(df_scene_final_size(&c->scene).height));
    df_json_set(report, "frames", json_integer(c->scene.frames));
    df_json_set(report, "dry_run", json_boolean(dry_run));
    p->usage.planned_bytes = df_max(p->usage.planned_bytes, total.host_bytes);
    p->usage.device_bytes = df_max(p->usage.device_bytes, total.device_bytes);

    df_rank_load load = c->sampling.denoiser.load;
    load.host_bytes = total.host_bytes;
    load.device_bytes = total.device_bytes;
    DF_TRY(df_ranks_report(p, load));
    return dry_run || c->follows_another ? DF_OK : df_report_show_plan(p);
}

void df_plan_report_outcome(df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    json_t *times = json_object();
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++)
        if (df_clip_has(c, stage))
            json_object_set_new(times, df_clip_stage_name(stage), json_real(c->seconds[stage]));
    df_json_set(call->report, "stage_s", times);
    if (call->output)
        df_json_set(call->report, "output", df_json_text(call->output));
}
