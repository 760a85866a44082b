/* Measuring the machine, and from that the time of each stage of a clip. */
#include <math.h>
#include <stdlib.h>

#include "base/host.h"
#include "pipeline/fast.h"
#include "pipeline/film/film.h"
#include "pipeline/plan/plan.h"

#define UPLOADS 32
#define LEAST_UPLOADED_BYTES DF_GIB      /* of weights; fewer take no time worth measuring */
#define MOST_COPIED_BYTES (512 * DF_MIB) /* several times any GPU's cache */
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

/* A brief copy on a GPU shows only how long one takes to start. This stays within the plan. */
static int64_t copied_bytes(const df_clip *c)
{
    df_device *gpu = c->pipeline->device;
    const df_memory_left left = gpu->backend->own_memory->left(gpu);
    const int64_t spare =
        df_min(df_plan_total(c).device_bytes - c->pipeline->weights.bytes, left.device) -
        left.overhead;
    return df_max(df_min(spare / 2, MOST_COPIED_BYTES), DF_BRIEF_MEASURE_BYTES);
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
    const int64_t bytes = wants_uploads ? copied_bytes(c) : DF_BRIEF_MEASURE_BYTES;
    DF_TRY(device->backend->allocate(device, bytes, &buffer, err));
    rates->peak = device->backend->measure(device, buffer, bytes);
    const df_status status =
        wants_uploads ? measure_uploads(device, buffer, &rates->upload, err) : DF_OK;
    device->backend->release(device, buffer);
    return status;
}

static const df_denoiser *denoiser_of(const df_clip *c, df_clip_stage stage)
{
    return stage == DF_STAGE_DENOISE ? &c->sampling.denoiser : NULL;
}

/* `*saved` gets the seconds by which `fast`, unless it is NULL, shortens the denoising. */
static df_status estimate_stages(df_clip *c, const df_options *fast,
                                 df_stage_load loads[DF_STAGE_COUNT], double *saved)
{
    const df_ceilings peak = c->pipeline->rates.peak;
    df_linear_timing *linears = c->pipeline->rates.linears;
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        df_estimate estimate = {peak, linears, &c->openings[stage], denoiser_of(c, stage),
                                stage == DF_STAGE_DENOISE ? fast : NULL};
        if (df_clip_has(c, stage))
            DF_TRY(df_film_plan_stage(c, stage, &estimate));
        loads[stage] = estimate.load;
        /* A simulated device's clock may stand still. */
        if (isfinite(estimate.load.compute_seconds))
            *saved += estimate.saved_seconds;
        else
            loads[stage].compute_seconds = 0;
    }
    while (linears && df_linear_timing_next_round(linears))
        for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
            df_estimate again = {peak, linears, .denoiser = denoiser_of(c, stage)};
            if (df_clip_has(c, stage))
                DF_TRY(df_film_plan_stage(c, stage, &again));
            loads[stage].compute_seconds = again.load.compute_seconds;
        }
    const df_latents *resumed = &c->sampling.state.resumed;
    const double done = resumed->steps ? (double)resumed->step / resumed->steps : 0;
    const double left =
        1 - (resumed->window ? (resumed->window - 1 + done) / resumed->windows : done);
    loads[DF_STAGE_DENOISE].compute_seconds *= left;
    loads[DF_STAGE_DENOISE].rounds *= left;
    *saved *= left;
    return DF_OK;
}

/* Returns their sum. */
static df_forecast forecast_stages(const df_clip *c, const df_stage_load loads[DF_STAGE_COUNT],
                                   df_forecast stages[DF_STAGE_COUNT])
{
    const df_device *device = c->pipeline->device;
    const bool on_cpu = !device->backend->own_memory;
    df_forecaster forecaster = {.upload_rate = c->pipeline->rates.upload,
                                .intake_rate = on_cpu ? CORE_INTAKE_RATE * device->threads : 0};
    df_forecast total = {0};
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++)
        forecaster.disk_rate = fmax(forecaster.disk_rate, loads[stage].disk_rate);
    for (df_clip_stage stage = 0; stage < DF_STAGE_COUNT; stage++) {
        forecaster.cache_bytes = df_host_cache_room(c->costs[stage].host_bytes);
        stages[stage] = df_clip_has(c, stage) ? df_forecast_stage(&forecaster, &loads[stage])
                                              : (df_forecast){0};
        total.seconds += stages[stage].seconds;
        total.compute_seconds += stages[stage].compute_seconds;
        total.disk_bytes += stages[stage].disk_bytes;
        total.disk_seconds += stages[stage].disk_seconds;
    }
    return total;
}

static bool would_differ_with_fast(const df_clip *c, df_options *fast)
{
    const df_pipeline *p = c->pipeline;
    const df_options *asked = p->call.options;
    if (!p->device->backend->own_memory || !df_clip_has(c, DF_STAGE_DENOISE) ||
        df_options_were_set(asked, "fast"))
        return false;
    *fast = *asked;
    df_fast_suppose(p->device, &c->dit->dit, fast);
    return fast->attention != asked->attention || fast->precision != asked->precision;
}

df_status df_plan_time(df_clip *c, df_plan_times *out)
{
    df_stage_load loads[DF_STAGE_COUNT];
    df_forecast unused[DF_STAGE_COUNT];
    double saved = 0;
    *out = (df_plan_times){0};
    out->has_fast = would_differ_with_fast(c, &out->fast);
    DF_TRY(measure_device(c));
    DF_TRY(estimate_stages(c, out->has_fast ? &out->fast : NULL, loads, &saved));
    out->total = forecast_stages(c, loads, out->stages);
    loads[DF_STAGE_DENOISE].compute_seconds -= saved;
    if (out->has_fast)
        out->fast_total = forecast_stages(c, loads, unused);
    return DF_OK;
}
