/* A production's plan, for people and for its report. */
#include <inttypes.h>

#include "pipeline/plan/plan.h"

static df_text duration(double seconds)
{
    if (seconds < 100)
        return df_format("%.*f s", seconds < 10, seconds);
    return seconds < 6000 ? df_format("%.0f min", seconds / 60)
                          : df_format("%.1f h", seconds / 3600);
}

static void say(const df_job *job, json_t *lines, df_text line)
{
    json_array_append_new(lines, df_json_text(line.text));
    if (!job->options.dry_run)
        df_note(job->observer, DF_NOTE_INFO, "%s", line.text);
}

static df_text row(const df_job *job, const char *name, const char *host, const char *device,
                   const char *work, const char *disk, const char *time)
{
    const bool gpu = job->engine.device->backend->own_memory != NULL;
    return df_format("  %-16s %12s%*s %10s %11s %9s", name, host, gpu ? 12 : 0, gpu ? device : "",
                     work, disk, time);
}

static df_text cost_row(const df_job *job, const char *name, const df_cost *cost, df_forecast time)
{
    return row(job, name, df_format_bytes(cost->host_bytes).text,
               df_format_bytes(cost->device_bytes).text,
               df_format("%.*f", cost->operations < 1e14 ? 3 : 0, cost->operations / 1e12).text,
               df_format_bytes(time.disk_bytes).text, duration(time.seconds).text);
}

static json_t *cost_json(const df_cost *cost, df_forecast time)
{
    return json_pack("{s:I, s:I, s:f, s:I, s:I, s:f, s:f}", "host_bytes",
                     (json_int_t)cost->host_bytes, "device_bytes", (json_int_t)cost->device_bytes,
                     "operations", cost->operations, "weight_bytes", (json_int_t)cost->weight_bytes,
                     "disk_bytes", (json_int_t)time.disk_bytes, "disk_s", time.disk_seconds,
                     "estimated_s", time.seconds);
}

static df_text basis(const df_plan_times *times)
{
    const df_forecast *total = &times->total;
    const df_text disk = df_format(" and the disk's %.3g GB/s",
                                   (double)total->disk_bytes / total->disk_seconds / 1e9);
    return df_format(
        "  Times are estimates from this device's measured speed (at most %.3g TFLOP/s)%s.",
        times->peak.float_operations / 1e12, total->disk_seconds > 0 ? disk.text : "");
}

df_status df_plan_announce(df_clip *p)
{
    df_job *job = p->job;
    const df_scene *s = &p->scene;
    const df_engine_options *budgets = &job->engine.options;
    df_plan_times times;
    DF_TRY(df_plan_time(p, &times));
    const df_cost total = df_plan_total(p);

    json_t *lines = json_array(), *stages = json_array();
    say(job, lines,
        df_format("plan: %" PRId64 "x%" PRId64 ", %" PRId64 " frames (%.2f s), on %s", s->width,
                  s->height, s->frames, (double)s->frames / DF_FRAME_RATE,
                  df_job_device_text(job).text));
    say(job, lines, row(job, "stage", "host memory", "GPU memory", "TFLOP", "from disk", "time"));
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        if (!df_clip_has(p, stage))
            continue;
        const df_forecast time = times.stages[stage];
        json_t *entry = cost_json(&p->costs[stage], time);
        json_object_set_new(entry, "name", json_string(df_clip_stage_name(stage)));
        json_array_append_new(stages, entry);
        say(job, lines, cost_row(job, df_clip_stage_name(stage), &p->costs[stage], time));
    }
    say(job, lines, cost_row(job, "whole job", &total, times.total));
    say(job, lines,
        row(job, "budget", df_format_bytes(budgets->budget).text,
            df_format_bytes(budgets->device_budget).text, "", "", ""));
    say(job, lines, basis(&times));

    df_rank_load load = p->denoiser.load;
    load.host_bytes = total.host_bytes;
    load.device_bytes = total.device_bytes;
    const df_status status = df_ranks_report(job, load, lines);

    json_t *plan = cost_json(&total, times.total);
    if (times.upload_rate > 0)
        json_object_set_new(plan, "upload_bytes_per_s", json_real(times.upload_rate));
    json_object_set_new(plan, "stages", stages);
    json_object_set_new(plan, "lines", lines);
    df_job_report(job, "plan", plan);
    df_job_report(job, "width", json_integer(s->width));
    df_job_report(job, "height", json_integer(s->height));
    df_job_report(job, "frames", json_integer(s->frames));
    df_job_report(job, "dry_run", json_boolean(job->options.dry_run));
    job->engine.most_planned_bytes = total.host_bytes;
    job->engine.most_device_bytes = total.device_bytes;
    return status;
}

void df_plan_report_outcome(df_clip *p)
{
    json_t *times = json_object();
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++)
        if (df_clip_has(p, stage))
            json_object_set_new(times, df_clip_stage_name(stage), json_real(p->seconds[stage]));
    df_job_report(p->job, "stage_s", times);
    df_job_report(p->job, "output", df_json_text(p->job->output));
}
