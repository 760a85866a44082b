#include "codegen/nvrtc.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/lock.h"
#include "base/text.h"

#define LEAST_RELEASE 1204 /* the first that multiplies FP8 */
#define CURE                                                                                       \
    "install PyTorch for CUDA, the CUDA toolkit or `pip install -U nvidia-cuda-nvrtc` (with "      \
    "-cu12 for a driver before 580), or put the folder of libnvrtc.so.13 or .12 in "               \
    "DITFUSE_CUDA_LIBS"

typedef struct nvrtc_program *program;

/* The few functions used, declared here so that the build needs no toolkit. Each returns 0 on
 * success. */
static struct {
    int (*Version)(int *major, int *minor);
    int (*CreateProgram)(program *out, const char *source, const char *name, int header_count,
                         const char *const *headers, const char *const *header_names);
    int (*CompileProgram)(program, int option_count, const char *const *options);
    int (*DestroyProgram)(program *);
    int (*GetNumSupportedArchs)(int *count);
    int (*GetSupportedArchs)(int *architectures);
    struct getter {
        int (*size)(program, size_t *);
        int (*get)(program, char *);
    } log, ptx, cubin;
    df_library library;
} nvrtc;

static atomic_int wanted_architecture;

static void inspect(df_library *copy)
{
    const int architecture = wanted_architecture;
    int major = 0, minor = 0;
    nvrtc.Version(&major, &minor);
    copy->version = 100 * major + minor;
    if (copy->version < LEAST_RELEASE)
        copy->problem = df_format("it is NVRTC %d.%d, and the kernels need 12.4", major, minor);
    else if (architecture && df_nvrtc_target(architecture) == 0)
        copy->problem = df_format("NVRTC %d.%d does not know this card, which is sm_%d", major,
                                  minor, architecture);
}

static void search(void)
{
    const df_symbol symbols[] = {
        {"nvrtcGetNumSupportedArchs", &nvrtc.GetNumSupportedArchs},
        {"nvrtcGetSupportedArchs", &nvrtc.GetSupportedArchs},
        {"nvrtcVersion", &nvrtc.Version},
        {"nvrtcCreateProgram", &nvrtc.CreateProgram},
        {"nvrtcCompileProgram", &nvrtc.CompileProgram},
        {"nvrtcDestroyProgram", &nvrtc.DestroyProgram},
        {"nvrtcGetProgramLogSize", &nvrtc.log.size},
        {"nvrtcGetProgramLog", &nvrtc.log.get},
        {"nvrtcGetPTXSize", &nvrtc.ptx.size},
        {"nvrtcGetPTX", &nvrtc.ptx.get},
        {"nvrtcGetCUBINSize", &nvrtc.cubin.size},
        {"nvrtcGetCUBIN", &nvrtc.cubin.get},
    };
    nvrtc.library = df_cuda_library(
        &(df_library_query){"nvrtc", DF_TOOLKIT_MAJOR, symbols, DF_COUNT(symbols), inspect});
    /* pip's copy has no run path, and finds its builtins only if they are already loaded. */
    if (nvrtc.library.handle)
        df_library_load_sibling(&nvrtc.library,
                                df_format("libnvrtc-builtins.so.%s", df_nvrtc_version().text).text,
                                NULL);
}

df_status df_nvrtc_find_for(int architecture, df_error *err)
{
    DF_STATIC_ONCE(once);
    wanted_architecture = architecture;
    df_run_once(&once, search);
    if (nvrtc.library.handle)
        return DF_OK;
    if (nvrtc.library.problem.text[0])
        return df_failed(err, "%s; " CURE, nvrtc.library.problem.text);
    return df_failed(err, "NVRTC was not found; " CURE);
}

df_status df_nvrtc_find(df_error *err)
{
    return df_nvrtc_find_for(0, err);
}

const char *df_nvrtc_path(void)
{
    return nvrtc.library.path.text;
}

int df_nvrtc_release(void)
{
    return nvrtc.library.version;
}

df_text df_nvrtc_version(void)
{
    return df_format("%d.%d", df_nvrtc_release() / 100, df_nvrtc_release() % 100);
}

int df_nvrtc_target(int architecture)
{
    int known[128], count = 0, best = 0;
    if (nvrtc.GetNumSupportedArchs(&count) != 0 || count > (int)DF_COUNT(known) ||
        nvrtc.GetSupportedArchs(known) != 0)
        return 0;
    for (int i = 0; i < count; i++)
        if (known[i] / 10 == architecture / 10 && known[i] <= architecture && known[i] > best)
            best = known[i];
    return best;
}

static bool fetch(program p, const struct getter *getter, df_buffer *out)
{
    if (getter->size(p, &out->size) != 0)
        return false;
    out->data = calloc(out->size + 1, 1);
    return out->data && getter->get(p, out->data) == 0;
}

typedef struct compilation {
    const char *const *key; /* the source, then the options, the architecture first */
    df_error *remark;
} compilation;

static df_status compile(const void *context, df_buffer *binary, df_error *err)
{
    const compilation *c = context;
    const char *const *key = c->key;
    program p = NULL;
    if (nvrtc.CreateProgram(&p, key[0], "ditfuse.cu", 0, NULL, NULL) != 0)
        return df_failed(err, "NVRTC cannot create a program");
    df_status status = DF_OK;
    df_buffer log = {0};
    if (nvrtc.CompileProgram(p, 4, key + 1) != 0)
        status = df_failed(err, "NVRTC: %s", fetch(p, &nvrtc.log, &log) ? log.data : "failed");
    else if (!fetch(p, strstr(key[1], "=sm_") ? &nvrtc.cubin : &nvrtc.ptx, binary))
        status = df_failed(err, "NVRTC gave no output");
    /* Where ptxas adds waits for wgmma, the kernel is right but slow, and it only remarks so. */
    else if (fetch(p, &nvrtc.log, &log) && strstr(log.data, "(C75"))
        (void)df_failed(c->remark, "%s", strstr(log.data, "(C75"));
    df_buffer_free(&log);
    nvrtc.DestroyProgram(&p);
    return status;
}

df_status df_nvrtc_build(const char *source, const char *architecture, df_cached *out,
                         df_error *err)
{
    DF_TRY(df_nvrtc_find(err));
    const df_text target = df_format("-arch=%s", architecture), version = df_nvrtc_version();
    const char *const key[] = {source,
                               target.text,
                               "--fmad=false",
                               "-w",
                               df_starts_with(architecture, "sm_") ? "-lineinfo" : "-std=c++17",
                               version.text,
                               NULL};
    return df_cache_get(
        &(df_cache_recipe){DF_CACHE_CUDA_KERNEL, key, compile, &(compilation){key, &out->remark}},
        out, err);
}
