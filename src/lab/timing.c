#include "lab/timing.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static int ascending(const void *a, const void *b)
{
    const double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double df_quantile(const double *samples, int count, double fraction)
{
    assert(count >= 1 && count <= DF_MAX_SAMPLES);
    double sorted[DF_MAX_SAMPLES];
    memcpy(sorted, samples, (size_t)count * sizeof *samples);
    qsort(sorted, (size_t)count, sizeof *sorted, ascending);
    const double place = fraction * (count - 1);
    const int below = (int)place, above = (int)df_min(below + 1, count - 1);
    return sorted[below] + (place - below) * (sorted[above] - sorted[below]);
}

json_t *df_timing_json(const double *samples, int count)
{
    json_t *list = json_array();
    double sum = 0;
    for (int i = 0; i < count; i++) {
        json_array_append_new(list, json_real(samples[i]));
        sum += samples[i];
    }
    return json_pack("{s:f, s:f, s:f, s:f, s:o}", "mean_s", sum / count, "p50_s",
                     df_quantile(samples, count, 0.5), "p95_s", df_quantile(samples, count, 0.95),
                     "min_s", df_quantile(samples, count, 0), "samples_s", list);
}

void df_raise_ceilings(const df_engine *engine, df_ceilings *ceilings)
{
    const df_ceilings now = engine->device->backend->measure(engine->device, engine->workspace,
                                                             engine->workspace_bytes);
    ceilings->float_operations = fmax(ceilings->float_operations, now.float_operations);
    ceilings->int8_operations = fmax(ceilings->int8_operations, now.int8_operations);
    ceilings->mma_float_operations = fmax(ceilings->mma_float_operations, now.mma_float_operations);
    ceilings->mma_int8_operations = fmax(ceilings->mma_int8_operations, now.mma_int8_operations);
    ceilings->bf16_operations = fmax(ceilings->bf16_operations, now.bf16_operations);
    ceilings->copy_bytes = fmax(ceilings->copy_bytes, now.copy_bytes);
}

json_t *df_ceilings_json(const df_ceilings *ceilings)
{
    json_t *all = json_pack("{s:f, s:f, s:f}", "float_operations_per_s", ceilings->float_operations,
                            "int8_operations_per_s", ceilings->int8_operations, "copy_bytes_per_s",
                            ceilings->copy_bytes);
    if (ceilings->bf16_operations > 0)
        json_object_set_new(all, "bf16_operations_per_s", json_real(ceilings->bf16_operations));
    if (ceilings->mma_float_operations > 0)
        json_object_update_new(all, json_pack("{s:f, s:f}", "mma_sync_float_operations_per_s",
                                              ceilings->mma_float_operations,
                                              "mma_sync_int8_operations_per_s",
                                              ceilings->mma_int8_operations));
    return all;
}
