/* Measuring the machine, and from that the time of each stage of a production. */
#include <math.h>
#include <stdlib.h>

#include "base/host.h"
#include "pipeline/plan/plan.h"

#define UPLOADS 32
#define LEAST_UPLOADED_BYTES DF_GIB /* of weights; fewer take no time worth measuring */
/* Bytes a second that a core brings into the page cache and maps, as in a virtual machine. */
#define CORE_INTAKE_RATE 1.4e9

static df_status measure_uploads(df_engine *engine, void *buffer, double *rate, df_error *err)
{
    void *source = calloc(1, DF_BRIEF_MEASURE_BYTES);
    if (!source)
        return df_out_of_memory(err);
    df_status status = df_engine_upload(engine, buffer, source, DF_BRIEF_MEASURE_BYTES, err);
    const double start = df_host_seconds();
    for (int i = 0; i < UPLOADS && status == DF_OK; i++)
        status = df_engine_upload(engine, buffer, source, DF_BRIEF_MEASURE_BYTES, err);
    if (status == DF_OK) /* which waits for them */
        status = df_engine_download(engine, source, buffer, 4, err);
    *rate = (double)(UPLOADS * DF_BRIEF_MEASURE_BYTES) / (df_host_seconds() - start);
    free(source);
    return status;
}

static df_status measure_device(df_clip *p, df_plan_times *out)
{
    df_job *job = p->job;
    df_device *device = job->engine.device;
    void *buffer = NULL;
    DF_TRY(device->backend->allocate(device, DF_BRIEF_MEASURE_BYTES, &buffer, job->err));
    out->peak = device->backend->measure(device, buffer, DF_BRIEF_MEASURE_BYTES);
    df_status status = DF_OK;
    if (device->backend->own_memory && df_plan_total(p).weight_bytes >= LEAST_UPLOADED_BYTES)
        status = measure_uploads(&job->engine, buffer, &out->upload_rate, job->err);
    device->backend->release(device, buffer);
    return status;
}

static df_status estimate_stages(df_clip *p, df_ceilings peak, df_linear_timing *linears,
                                 df_stage_load loads[DF_STAGE_COUNT])
{
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        df_estimate estimate = {peak, linears, &p->openings[stage]};
        if (df_clip_has(p, stage))
            DF_TRY(df_clip_plan(p, stage, &estimate));
        loads[stage] = estimate.load;
        /* A simulated device's clock may stand still. */
        if (!isfinite(estimate.load.compute_seconds))
            loads[stage].compute_seconds = 0;
    }
    while (linears && df_linear_timing_next_round(linears))
        for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
            df_estimate again = {peak, linears};
            if (df_clip_has(p, stage))
                DF_TRY(df_clip_plan(p, stage, &again));
            loads[stage].compute_seconds = again.load.compute_seconds;
        }
    const df_latents *resumed = &p->state.resumed;
    const double left = resumed->steps ? 1 - (double)resumed->step / resumed->steps : 1;
    loads[DF_STAGE_DENOISE].compute_seconds *= left;
    loads[DF_STAGE_DENOISE].rounds *= left;
    return DF_OK;
}

df_status df_plan_time(df_clip *p, df_plan_times *out)
{
    df_job *job = p->job;
    df_stage_load loads[DF_STAGE_COUNT];
    *out = (df_plan_times){0};
    DF_TRY(measure_device(p, out));
    const df_device *device = job->engine.device;
    const bool on_cpu = !device->backend->own_memory;
    df_linear_timing *linears = on_cpu ? calloc(1, sizeof *linears) : NULL;
    const df_status status = estimate_stages(p, out->peak, linears, loads);
    free(linears);
    DF_TRY(status);

    df_forecaster forecaster = {.upload_rate = out->upload_rate,
                                .intake_rate = on_cpu ? CORE_INTAKE_RATE * device->threads : 0};
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++)
        forecaster.disk_rate = fmax(forecaster.disk_rate, loads[stage].disk_rate);
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        forecaster.cache_bytes = df_host_cache_room(p->costs[stage].host_bytes);
        if (df_clip_has(p, stage))
            out->stages[stage] = df_forecast_stage(&forecaster, &loads[stage]);
        out->total.seconds += out->stages[stage].seconds;
        out->total.disk_bytes += out->stages[stage].disk_bytes;
        out->total.disk_seconds += out->stages[stage].disk_seconds;
    }
    return DF_OK;
}
