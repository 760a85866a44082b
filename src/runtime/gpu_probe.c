#include "runtime/gpu_probe.h"

#include "runtime/device.h"
#include "runtime/self_test.h"

_Static_assert(DF_PATH_COUNT <= DF_MAX_GPU_PATHS, "each path has a verdict in the findings");

int df_gpu_count(void)
{
    return df_cuda_card_count();
}

static df_status examine(df_device *gpu, unsigned paths_off, const df_observer *observer,
                         df_gpu_findings *out, df_error *problem)
{
    df_verdict verdicts[DF_PATH_COUNT];
    out->name = gpu->name;
    out->instruction_set = df_format("%s", gpu->instruction_set);
    out->free_bytes = df_max(gpu->backend->own_memory->left(gpu).device, 0);
    const df_status status = df_self_test(gpu, ~paths_off, true, observer, verdicts, problem);
    out->path_count = DF_PATH_COUNT;
    for (df_cuda_path path = 0; path < DF_PATH_COUNT; path++) {
        out->paths[path].name = df_cuda_path_name(path);
        out->paths[path].verdict = verdicts[path];
    }
    return status;
}

df_status df_gpu_probe(int number, unsigned paths_off, const df_observer *observer,
                       df_gpu_findings *out, df_error *err)
{
    df_device *gpu = NULL;
    df_error problem;
    *out = (df_gpu_findings){df_format("cuda:%d", number), .whole = {DF_PASSED}};
    df_status status = df_cuda_open(number, 0, observer, &gpu, &problem);
    if (status == DF_OK)
        status = examine(gpu, paths_off, observer, out, &problem);
    df_device_close(gpu);
    if (status != DF_OK)
        out->whole = (df_verdict){DF_REJECTED, df_format("%.500s", problem.message)};
    if (status != DF_CANCELLED)
        return DF_OK;
    df_error_copy(err, &problem);
    return status;
}

json_t *df_gpu_probe_libraries(unsigned paths_off)
{
    return df_cuda_libraries_json(~paths_off);
}
