/* Measuring the machine, and from that the time of each stage of a clip. */
#include <math.h>
#include <stdlib.h>

#include "base/host.h"
#include "pipeline/plan/plan.h"

#define UPLOADS 32
#define LEAST_UPLOADED_BYTES DF_GIB /* of weights; fewer take no time worth measuring */
/* Bytes a second that a core brings into the page cache and maps, as in a virtual machine. */
#define CORE_INTAKE_RATE 1.4e9

static df_status measure_uploads(df_device *device, void *buffer, double *rate, df_error *err)
{
    void *source = calloc(1, DF_BRIEF_MEASURE_BYTES);
    if (!source)
        return df_out_of_memory(err);
    df_status status = device->backend->upload(device, buffer, source, DF_BRIEF_MEASURE_BYTES, err);
    const double start = df_host_seconds();
    for (int i = 0; i < UPLOADS && status == DF_OK; i++)
        status = device->backend->upload(device, buffer, source, DF_BRIEF_MEASURE_BYTES, err);
    if (status == DF_OK) /* which waits for them */
        status = device->backend->download(device, source, buffer, 4, err);
    *rate = (double)(UPLOADS * DF_BRIEF_MEASURE_BYTES) / (df_host_seconds() - start);
    free(source);
    return status;
}

/* Only what the pipeline has not measured for an earlier clip. */
static df_status measure_device(df_clip *c)
{
    df_rates *rates = &c->pipeline->rates;
    df_device *device = c->pipeline->device;
    df_error *err = c->pipeline->call.err;
    const bool on_cpu = !device->backend->own_memory;
    const bool wants_uploads =
        !on_cpu && rates->upload == 0 && df_plan_total(c).weight_bytes >= LEAST_UPLOADED_BYTES;
    if (on_cpu && !rates->linears)
        rates->linears = calloc(1, sizeof *rates->linears);
    if (rates->peak.float_operations != 0 && !wants_uploads)
        return DF_OK;
    void *buffer = NULL;
    DF_TRY(device->backend->allocate(device, DF_BRIEF_MEASURE_BYTES, &buffer, err));
    rates->peak = device->backend->measure(device, buffer, DF_BRIEF_MEASURE_BYTES);
    const df_status status =
        wants_uploads ? measure_uploads(device, buffer, &rates->upload, err) : DF_OK;
    device->backend->release(device, buffer);
    return status;
}

static df_status estimate_stages(df_clip *c, df_ceilings peak, df_linear_timing *linears,
                                 df_stage_load loads[DF_STAGE_COUNT])
{
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        df_estimate estimate = {peak, linears, &c->openings[stage]};
        if (df_clip_has(c, stage))
            DF_TRY(df_clip_plan_stage(c, stage, &estimate));
        loads[stage] = estimate.load;
        /* A simulated device's clock may stand still. */
        if (!isfinite(estimate.load.compute_seconds))
            loads[stage].compute_seconds = 0;
    }
    while (linears && df_linear_timing_next_round(linears))
        for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
            df_estimate again = {peak, linears};
            if (df_clip_has(c, stage))
                DF_TRY(df_clip_plan_stage(c, stage, &again));
            loads[stage].compute_seconds = again.load.compute_seconds;
        }
    const df_latents *resumed = &c->sampling.state.resumed;
    const double left = resumed->steps ? 1 - (double)resumed->step / resumed->steps : 1;
    loads[DF_STAGE_DENOISE].compute_seconds *= left;
    loads[DF_STAGE_DENOISE].rounds *= left;
    return DF_OK;
}

df_status df_plan_time(df_clip *c, df_plan_times *out)
{
    const df_rates *rates = &c->pipeline->rates;
    const df_device *device = c->pipeline->device;
    const bool on_cpu = !device->backend->own_memory;
    df_stage_load loads[DF_STAGE_COUNT];
    *out = (df_plan_times){0};
    DF_TRY(measure_device(c));
    DF_TRY(estimate_stages(c, rates->peak, rates->linears, loads));

    df_forecaster forecaster = {.upload_rate = rates->upload,
                                .intake_rate = on_cpu ? CORE_INTAKE_RATE * device->threads : 0};
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++)
        forecaster.disk_rate = fmax(forecaster.disk_rate, loads[stage].disk_rate);
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        forecaster.cache_bytes = df_host_cache_room(c->costs[stage].host_bytes);
        if (df_clip_has(c, stage))
            out->stages[stage] = df_forecast_stage(&forecaster, &loads[stage]);
        out->total.seconds += out->stages[stage].seconds;
        out->total.disk_bytes += out->stages[stage].disk_bytes;
        out->total.disk_seconds += out->stages[stage].disk_seconds;
    }
    return DF_OK;
}
