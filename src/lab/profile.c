#include "lab/profile.h"

#include "base/host.h"
#include "lab/timing.h"

#define GPU_WARMUP 3
#define GPU_ITERATIONS 10
#define PAGE_BYTES (4 * DF_KIB)
/* A sample is a double, a JSON node and then text. */
#define SAMPLE_BYTES 128
#define USUAL_TIMINGS 64

void df_profile_reserve(df_job *job, int more)
{
    df_options *o = &job->options;
    const bool gpu = job->pipeline.device->backend->own_memory != NULL;
    if (gpu && !df_options_given(o, "warmup"))
        o->warmup = GPU_WARMUP;
    if (gpu && !df_options_given(o, "iterations"))
        o->iterations = GPU_ITERATIONS;
    df_stage_count(job->stage, (o->iterations + 16) * SAMPLE_BYTES * (USUAL_TIMINGS + more));
}

static void touch(const df_weight *weight)
{
    for (const df_weight_part *p = weight->parts; p < weight->parts + weight->part_count; p++)
        for (int64_t at = 0; at < p->rows * p->row_bytes; at += PAGE_BYTES)
            (void)*(const volatile uint8_t *)(p->codes + at);
}

df_status df_profile_load(df_profile *p, int first, int end)
{
    const df_denoiser *d = &p->workload->denoiser;
    df_job *job = p->workload->job;
    df_device *device = job->pipeline.device;
    const double start = df_host_seconds();
    for (int b = first; b < end; b++) {
        const df_program *program = df_denoiser_block_program(d, (int)job->options.sampler_step, b);
        df_bindings bindings = {.weights = df_stack_weights(&d->blocks, b)};
        const df_progress progress = {"loading", 0, 0, (double)(b - first) / (end - first)};
        DF_TRY(df_report_progress(job->observer, progress, job->err));
        /* Streamed blocks share two slots, so only a run may bring in the next. */
        if (end - first == 1 ||
            df_residency_keeps(&job->stage->engine.residency, program, bindings.weights))
            DF_TRY(df_engine_load(&job->stage->engine, program, &bindings, job->err));
        for (int i = 0; i < d->blocks.spec.weight_count && !device->backend->own_memory; i++)
            touch(&bindings.weights[i]);
    }
    device->backend->record(device, 0);
    device->backend->record(device, 1);
    (void)device->backend->seconds_between(device, 0, 1);
    df_job_report(job, "compile_s", json_real(p->workload->compile_seconds));
    df_job_report(job, "load_s", json_real(df_host_seconds() - start));
    return DF_OK;
}

/* Sets `seconds` only for a run without hooks, which use the same events. */
static df_status run_once(df_profile *p, const df_hooks *hooks, double *seconds)
{
    df_job *job = p->workload->job;
    const df_options *o = &job->options;
    df_device *device = job->pipeline.device;
    DF_TRY(df_report_progress(job->observer, p->progress, job->err));
    if (p->prepare)
        DF_TRY(p->prepare(p));
    /* Ranks start together, and a run lasts until the last has ended. */
    DF_TRY(df_team_agree(job->pipeline.team, 0, job->err));
    device->backend->record(device, 0);
    DF_TRY(p->run(p, hooks));
    DF_TRY(df_team_agree(job->pipeline.team, 0, job->err));
    device->backend->record(device, 1);
    if (seconds)
        *seconds = device->backend->seconds_between(device, 0, 1);
    p->progress.fraction += 1 / (double)(1 + o->warmup + o->iterations * (o->skip_stages ? 1 : 2));
    return DF_OK;
}

static df_status run_rounds(df_profile *p, double *totals, df_ceilings *ceilings)
{
    df_job *job = p->workload->job;
    const df_options *o = &job->options;
    p->progress = (df_progress){"timing"};
    for (int i = 0; i < o->warmup; i++)
        DF_TRY(run_once(p, NULL, NULL));
    /* Not sooner: the workspace's pages must be first touched by the threads that use them. */
    df_raise_ceilings(&job->stage->engine, ceilings);
    if (o->chrome_trace)
        DF_TRY(df_timeline_open(o->chrome_trace, &p->timeline, job->err));
    for (int i = 0; i < o->iterations; i++) {
        DF_TRY(run_once(p, NULL, &totals[i]));
        if (o->skip_stages)
            continue;
        p->stages.iteration = i;
        df_timeline_begin(&p->timeline, df_format("iteration %d", i).text);
        DF_TRY(run_once(p, &p->hooks, NULL));
        df_timeline_end(&p->timeline);
    }
    return df_report_progress(job->observer, (df_progress){"timing", 0, 0, 1}, job->err);
}

static void report_timings(df_profile *p, const char *name, double *totals,
                           const df_ceilings *ceilings)
{
    df_job *job = p->workload->job;
    const int iterations = (int)job->options.iterations;
    json_t *timings = json_object();
    for (int i = 0; i < p->stages.count && !job->options.skip_stages; i++)
        json_object_set_new(timings, p->stages.stages[i].name,
                            df_stage_time_json(&p->stages.stages[i], iterations, ceilings));
    df_stage_time total = df_stage_times_total(&p->stages);
    total.samples = totals;
    json_object_set_new(timings, name, df_stage_time_json(&total, iterations, ceilings));
    df_job_report(job, "timings", timings);
    df_job_report(job, "ceilings", df_ceilings_json(ceilings));
}

df_status df_profile_measure(df_profile *p, const char *total, int first, int end)
{
    df_denoiser *d = &p->workload->denoiser;
    df_job *job = p->workload->job;
    const df_options *o = &job->options;
    double *totals = df_arena_new(&job->arena, double, o->iterations);
    if (!totals)
        return df_out_of_memory(job->err);
    df_ceilings ceilings = {0};
    p->stages.timeline = &p->timeline;
    DF_TRY(run_rounds(p, totals, &ceilings));
    df_raise_ceilings(&job->stage->engine, &ceilings);

    df_sparsity sparsity = {0};
    DF_TRY(df_denoiser_count_routes(d, (int)o->sampler_step, first, end, &sparsity));
    df_sparsity_report(&sparsity, o, job->observer, job->report);
    df_stage_times_route(&p->stages, df_sparsity_density(&sparsity));

    df_job_report(job, "sampler_step", json_integer(o->sampler_step));
    df_job_report(job, "hidden_shape",
                  df_shape_json(DF_SHAPE(d->packing.rows, d->dit->size.width)));
    df_job_report(job, "activation_bytes", json_integer(d->load.activation_bytes));
    df_job_report(job, "segments", df_segments_json(&d->packing));
    df_job_report(job, "attention", json_string(df_options_word(o, "attention").text));
    df_job_report(job, "warmup", json_integer(o->warmup));
    df_job_report(job, "iterations", json_integer(o->iterations));
    report_timings(p, total, totals, &ceilings);
    return DF_OK;
}
