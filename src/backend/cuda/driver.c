#include "backend/cuda/driver.h"

#include <string.h>

#include "base/graphics.h"
#include "base/host.h"
#include "base/loader.h"
#include "base/lock.h"

#define LEAST_VERSION 12000

df_cuda_driver df_cu;

static void load(void)
{
#define SYMBOL(name, suffix, parameters) {"cu" #name #suffix, &df_cu.name},
    const df_symbol symbols[] = {DF_EACH_DRIVER_FUNCTION(SYMBOL)};
    df_cu.library = df_cuda_library(&(df_library_query){"cuda", 1, symbols, DF_COUNT(symbols)});
    if (df_cu.library.handle)
        df_cu.DriverGetVersion(&df_cu.library.version);
    void *hook = df_cu.library.handle
                     ? df_loader_symbol(df_cu.library.handle, "dfDeclareSpans", NULL)
                     : NULL;
    memcpy(&df_cu.declare_spans, &hook, sizeof hook);
}

const char *df_cuda_result_text(int result)
{
    const char *text = NULL;
    return df_cu.GetErrorString(result, &text) == 0 && text ? text : "unknown error";
}

/* Whether the user has asked for no GPU, in the way that all CUDA programs take. */
static bool gpus_are_hidden(void)
{
    const char *visible = df_host_variable("CUDA_VISIBLE_DEVICES");
    return visible && (!visible[0] || visible[0] == '-');
}

static df_status no_gpu(const char *why, df_error *err)
{
    if (!gpus_are_hidden() && df_graphics_has_nvidia_card(DF_PCI_DEVICES))
        return df_failed(err, "this machine has an NVIDIA GPU, but %s", why);
    return df_bad_input(err, "%s", why);
}

df_status df_cuda_driver_start(int *device_count, df_error *err)
{
    DF_STATIC_ONCE(once);
    df_run_once(&once, load);
    *device_count = 0;
    int result = df_cu.library.handle ? df_cu.Init(0) : DF_CUDA_ERROR_STUB_LIBRARY;
    if (result == 0)
        result = df_cu.DeviceGetCount(device_count);
    if (result == DF_CUDA_ERROR_STUB_LIBRARY)
        return no_gpu("NVIDIA's driver (libcuda.so.1) was not found; install version 525 or "
                      "later, and give a container the GPU with --gpus all",
                      err);
    if (result == DF_CUDA_ERROR_NO_DEVICE || (result == 0 && *device_count == 0) ||
        (result != 0 && gpus_are_hidden()))
        return no_gpu("NVIDIA's driver sees no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES",
                      err);
    if (result != 0)
        return df_failed(err, "NVIDIA's driver does not start: %s (error %d); check nvidia-smi",
                         df_cuda_result_text(result), result);
    const int version = df_cu.library.version;
    if (version < LEAST_VERSION)
        return df_failed(err, "NVIDIA's driver is for CUDA %d.%d; update it to 525 or later",
                         version / 1000, version % 1000 / 10);
    return DF_OK;
}
