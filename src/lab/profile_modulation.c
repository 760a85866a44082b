/* Forward plus backward of the modulation ops: packed, against unfused and then differentiated. */
#include <math.h>

#include "ditfuse/lab.h"
#include "graph/build.h"
#include "graph/ops.h"
#include "lab/modulation.h"
#include "lab/timing.h"
#include "models/dit/synth.h"
#include "tasks/job.h"

enum { FUSED, UNFUSED, SIDES };
enum { INPUTS = 4, OUTPUTS = 4 }; /* three variables and dout; the result and three gradients */

/* Sums over thousands of rows in two different orders, in f32. */
#define TOLERANCE 1e-5

typedef struct trial {
    df_job *job;
    df_modulation_op op;
    df_shape x, shapes[INPUTS];
    df_stack stacks[SIDES];
    df_block_call calls[SIDES]; /* on the same inputs */
    float *staging[SIDES];
} trial;

static df_status compile_side(trial *t, int side)
{
    df_stage *stage = t->job->stage;
    df_engine *engine = &stage->engine;
    df_graph g = df_graph_new(NULL, 0);
    df_modulation_inputs in = {.count = 3, .index = DF_NO_VALUE};
    g.free_outputs = true;
    for (int i = 0; i < INPUTS; i++)
        *(i < 3 ? &in.variables[i] : &in.dout) = df_input(&g, DF_F32, t->shapes[i]);
    engine->options.compile.fusions = side == FUSED ? t->job->options.fusions : 0;
    df_build_modulation(&g, t->op, &in, DF_NORM_EPSILON, engine->options.compile.fusions);
    DF_TRY(df_stage_add_graph(stage, &g, 1, &t->stacks[side]));
    DF_TRY(df_stage_reserve_call(stage, &t->stacks[side], side ? t->calls[0].inputs : NULL,
                                 &t->calls[side]));
    t->calls[side].hooks = &df_no_hooks;
    df_stage_reserve_host(stage, df_shape_count(&t->x), &t->staging[side]);
    return DF_OK;
}

static df_status prepare(trial *t)
{
    df_stage *stage = t->job->stage;
    df_stage_reset(stage);
    for (int i = 0; i < INPUTS; i++) {
        const bool full = i == 0 || i == 3 || (i == 1 && t->op == DF_GATED_RESIDUAL);
        t->shapes[i] = t->x;
        t->shapes[i].dims[1] = full ? t->x.dims[1] : 1;
    }
    for (int side = 0; side < SIDES; side++)
        DF_TRY(compile_side(t, side));
    DF_TRY(df_stage_start(stage));

    /* dout is random too: with all ones, a kernel that ignored it would pass. */
    df_random random = {t->job->options.seed};
    for (int i = 0; i < INPUTS; i++) {
        const int64_t count = df_shape_count(&t->shapes[i]);
        df_random_floats(&random, 0.1f, 1, t->staging[0], count);
        DF_TRY(df_stage_upload(stage, t->calls[0].inputs[i], t->staging[0]));
    }
    return DF_OK;
}

static df_status run_side(trial *t, int side, double *seconds)
{
    df_device *device = t->job->pipeline.device;
    device->backend->record(device, 0);
    DF_TRY(df_stage_run(t->job->stage, t->calls[side], 0));
    device->backend->record(device, 1);
    *seconds = device->backend->seconds_between(device, 0, 1);
    return DF_OK;
}

static df_status check_values(trial *t, double *worst)
{
    double seconds = 0;
    for (int side = 0; side < SIDES; side++)
        DF_TRY(run_side(t, side, &seconds));
    for (int output = 0; output < OUTPUTS; output++) {
        const int64_t count = df_call_result(&t->calls[UNFUSED], output).count;
        double difference = 0, size = 0;
        for (int side = 0; side < SIDES; side++)
            DF_TRY(df_stage_download(t->job->stage, t->staging[side],
                                     df_call_result(&t->calls[side], output)));
        for (int64_t i = 0; i < count; i++) {
            const double want = t->staging[UNFUSED][i], off = t->staging[FUSED][i] - want;
            difference += off * off;
            size += want * want;
        }
        const double error = sqrt(difference / size);
        if (!(error <= TOLERANCE))
            return df_failed(t->job->err,
                             "%s at %s: output %d of the fused form is %g from the unfused one",
                             df_modulation_name(t->op), df_shape_text(&t->x).text, output, error);
        *worst = fmax(*worst, error);
    }
    return DF_OK;
}

static df_status measure(trial *t, json_t *rows)
{
    const df_options *o = &t->job->options;
    const int iterations = (int)o->iterations;
    double samples[SIDES][DF_MAX_SAMPLES], error = 0;
    DF_TRY(prepare(t));
    DF_TRY(check_values(t, &error));
    for (int i = -(int)o->warmup; i < iterations; i++)
        for (int side = 0; side < SIDES; side++)
            DF_TRY(run_side(t, side, &samples[side][df_max(i, 0)]));

    const double fused = df_quantile(samples[FUSED], iterations, 0.5),
                 unfused = df_quantile(samples[UNFUSED], iterations, 0.5);
    /* Arrays of x's size that must be read or written: forward, then backward. */
    const double bytes =
        4.0 * (double)df_shape_count(&t->x) * (t->op == DF_GATED_RESIDUAL ? 3 + 3 : 2 + 3);
    json_array_insert_new(
        rows, 0,
        json_pack("{s:s, s:o, s:f, s:f, s:f, s:f, s:f, s:i, s:i}", "op", df_modulation_name(t->op),
                  "shape", df_shape_json(t->x), "fused_s", fused, "unfused_s", unfused, "speedup",
                  unfused / fused, "bytes", bytes, "rel_l2", error, "fused_kernels",
                  df_program_kernel_count(t->stacks[FUSED].programs[0]), "unfused_kernels",
                  df_program_kernel_count(t->stacks[UNFUSED].programs[0])));
    return DF_OK;
}

static df_status profile_modulation(df_job *job)
{
    static const int64_t shapes[][3] = {
        {2, 128, 64}, {4, 256, 128}, {8, 512, 256}, {1, 4096, 5376}};
    const int count =
        DF_MODULATION_OPS * ((int)DF_COUNT(shapes) - (job->options.preset == DF_PRESET_TINY));
    df_ceilings ceilings = {0};
    json_t *rows = json_array();
    df_job_report(job, "rows", rows);
    if (!json_object_get(job->report, "rows"))
        return df_out_of_memory(job->err);
    DF_TRY(df_job_use_device(job));
    /* Largest first, so that a budget that is too small is refused at once. */
    for (int i = count - 1; i >= 0; i--) {
        const int64_t *dims = shapes[i / DF_MODULATION_OPS];
        trial t = {job, (df_modulation_op)(i % DF_MODULATION_OPS),
                   DF_SHAPE(dims[0], dims[1], dims[2])};
        DF_TRY(df_report_progress(job->observer,
                                  (df_progress){"timing", 0, 0, 1 - (i + 1.0) / count}, job->err));
        DF_TRY(measure(&t, rows));

        if (i >= count - DF_MODULATION_OPS)
            df_raise_ceilings(&job->stage->engine, &ceilings);
    }
    df_job_report(job, "warmup", json_integer(job->options.warmup));
    df_job_report(job, "iterations", json_integer(job->options.iterations));
    df_job_report(job, "ceilings", df_ceilings_json(&ceilings));
    return DF_OK;
}

df_status df_profile_modulation(const df_options *options, const df_observer *observer,
                                char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_PROFILE_MODULATION, {NULL}, NULL, 0, false, options, observer, report, err},
        profile_modulation);
}
