/* Building, keeping and launching kernels.
 *
 * A compile takes up to a second, and a first run needs about a hundred. So a survey lists what a
 * stage will launch, and the first kernel that is then needed has all of them built side by side.
 */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/device.h"
#include "base/hash.h"
#include "base/host.h"
#include "codegen/nvrtc.h"
#include "codegen/source.h"

#define STATIC_SHARED_LIMIT (48 * 1024)
#define MAX_LAYERS 65535

/* The files of backend/cuda/kernels, embedded by the build. */
extern const char df_cu_common[], df_cu_gemm[], df_cu_plain_gemm[], df_cu_decode[], df_cu_expand[],
    df_cu_flash[], df_cu_plain_attention[], df_cu_prepare[], df_cu_route[], df_cu_fast[],
    df_cu_rows[], df_cu_rope[], df_cu_gate[], df_cu_backward[], df_cu_move[], df_cu_unfold[],
    df_cu_snake[], df_cu_spin[], df_cu_spot_epilogue[], df_cu_spot_attention[], df_cu_hopper_gemm[],
    df_cu_epilogue[], df_cu_convolution[], df_cu_hopper_attention[];
extern const char df_cu_hopper_spin[], df_cu_tiles[], df_cu_spot_tiles[], df_maths_text[];

static const struct {
    const char *text;
    bool for_hopper;
} files[DF_CU_FILE_COUNT] = {
    [DF_CU_GEMM] = {df_cu_gemm},
    [DF_CU_HOPPER_GEMM] = {df_cu_hopper_gemm, true},
    [DF_CU_EPILOGUE] = {df_cu_epilogue},
    [DF_CU_CONVOLUTION] = {df_cu_convolution},
    [DF_CU_PLAIN_GEMM] = {df_cu_plain_gemm},
    [DF_CU_DECODE] = {df_cu_decode},
    [DF_CU_EXPAND] = {df_cu_expand},
    [DF_CU_FLASH] = {df_cu_flash},
    [DF_CU_PLAIN_ATTENTION] = {df_cu_plain_attention},
    [DF_CU_PREPARE] = {df_cu_prepare},
    [DF_CU_ROUTE] = {df_cu_route},
    [DF_CU_TILES] = {df_cu_tiles},
    [DF_CU_FAST] = {df_cu_fast},
    [DF_CU_HOPPER_ATTENTION] = {df_cu_hopper_attention, true},
    [DF_CU_ROWS] = {df_cu_rows},
    [DF_CU_ROPE] = {df_cu_rope},
    [DF_CU_GATE] = {df_cu_gate},
    [DF_CU_BACKWARD] = {df_cu_backward},
    [DF_CU_MOVE] = {df_cu_move},
    [DF_CU_UNFOLD] = {df_cu_unfold},
    [DF_CU_SNAKE] = {df_cu_snake},
    [DF_CU_SPIN] = {df_cu_spin},
    [DF_CU_HOPPER_SPIN] = {df_cu_hopper_spin, true},
    [DF_CU_SPOT_EPILOGUE] = {df_cu_spot_epilogue},
    [DF_CU_SPOT_ATTENTION] = {df_cu_spot_attention},
    [DF_CU_SPOT_TILES] = {df_cu_spot_tiles},
};

static const char foreign[] = "";

/* Without a `file`, the variant is a generated kernel's whole text; if it is `foreign`, a
 * plug-in's. */
static void print_source(const char *file, const char *variant, FILE *out)
{
    if (file != foreign)
        df_print_prelude(DF_DIALECT_CUDA, out);
    if (!file || file == foreign) {
        fputs(variant, out);
        return;
    }
    fputs(df_cu_common, out);
    for (; *variant; variant += strspn(variant, " ")) {
        const int name = (int)strcspn(variant, "="), length = (int)strcspn(variant, " ");
        fprintf(out, "#define %.*s %.*s\n", name, variant, length - name - 1, variant + name + 1);
        variant += length;
    }
    fputs(file, out);
}

/* Any thread may call it. */
static df_status build_cubin(const df_cuda *cuda, const char *file, const char *variant,
                             bool for_hopper, df_cached *out, df_error *err)
{
    df_buffer source;
    DF_TRY(df_buffer_open(&source, err));
    print_source(file, variant, source.stream);
    DF_TRY(df_buffer_finish(&source, DF_OK, err));
    const df_status status =
        df_nvrtc_build(source.data, for_hopper ? "sm_90a" : cuda->target.text, out, err);
    df_buffer_free(&source);
    return status;
}

df_status df_cuda_cubin_of(const df_cuda *cuda, const df_cuda_kernel *k, df_cached *out,
                           df_error *err)
{
    return build_cubin(cuda, k->file, k->variant, k->for_hopper, out, err);
}

static void count_cubin(df_cuda *cuda, const df_cached *cubin)
{
    df_kernel_counts *counts = &cuda->device.generated;
    if (cubin->problem.message[0] && counts->unsaved++ == 0)
        df_note(cuda->observer, DF_NOTE_WARNING,
                "the kernel cache cannot be used, so kernels are compiled on every run: %s",
                cubin->problem.message);
    if (cubin->remark.message[0])
        df_note(cuda->observer, DF_NOTE_WARNING,
                "NVRTC %s has built a kernel that is right but slow; a newer one may do better: %s",
                df_nvrtc_version().text, cubin->remark.message);
    ++*(cubin->built ? &counts->compiled : &counts->cached);
}

typedef struct batch {
    const df_cuda *cuda;
    df_cuda_kernel **kernels;
} batch;

/* A failure is left for the kernel's own launch to meet again, so that it blames no other. */
static void build_in_batch(const void *context, int64_t item, int thread)
{
    (void)thread;
    const batch *b = context;
    df_cuda_kernel *k = b->kernels[item];
    df_error unused;
    df_cuda_cubin_of(b->cuda, k, &k->cubin, &unused);
}

static df_status build_surveyed(df_cuda *cuda, df_error *err)
{
    int64_t count = 0;
    for (df_cuda_kernel *k = cuda->kernels; k; k = k->next)
        count += k->surveyed;
    if (count == 0)
        return DF_OK;
    const batch b = {cuda, malloc((size_t)count * sizeof(df_cuda_kernel *))};
    if (!b.kernels)
        return df_out_of_memory(err);
    count = 0;
    for (df_cuda_kernel *k = cuda->kernels; k; k = k->next) {
        if (k->surveyed)
            b.kernels[count++] = k;
        k->surveyed = false;
    }
    df_pool *pool = NULL;
    const df_status status = df_pool_new((int)df_min(count, cuda->compiling_threads), &pool, err);
    if (status == DF_OK)
        df_pool_run(pool, count, build_in_batch, &b);
    df_pool_free(pool);
    free(b.kernels);
    df_host_return_memory();
    return status;
}

static df_status build(df_cuda *cuda, df_cuda_kernel *k, df_error *err)
{
    const double start = df_host_seconds();
    DF_TRY(build_surveyed(cuda, err));
    if (!k->cubin.binary.data)
        DF_TRY(df_cuda_cubin_of(cuda, k, &k->cubin, err));
    count_cubin(cuda, &k->cubin);
    cuda->device.generated.seconds += df_host_seconds() - start;
    return DF_OK;
}

static void unload(df_cuda_kernel *k)
{
    if (k->module)
        df_cu.ModuleUnload(k->module);
    k->module = k->function = NULL;
}

bool df_cuda_load_kernel(df_cuda *cuda, df_cuda_kernel *k)
{
    if (!k || k->function || cuda->status != DF_OK)
        return k && k->function;
    if (cuda->surveying) {
        k->surveyed = !k->cubin.binary.data;
        return false;
    }
    cuda->status = build(cuda, k, &cuda->error);
    const bool loaded =
        DF_CU(cuda, ModuleLoadData, &k->module, k->cubin.binary.data) &&
        DF_CU(cuda, ModuleGetFunction, &k->function, k->module, k->name) &&
        DF_CU(cuda, FuncGetAttribute, &k->registers, DF_CU_FUNC_ATTRIBUTE_NUM_REGS, k->function) &&
        DF_CU(cuda, FuncGetAttribute, &k->local_bytes, DF_CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES,
              k->function);
    df_buffer_free(&k->cubin.binary);
    if (loaded)
        df_note(cuda->observer, DF_NOTE_DETAIL, "kernel %s %s: %s, %d registers", k->name,
                k->file && k->file != foreign ? k->variant : "",
                k->cubin.built ? "compiled" : "cached", k->registers);
    else
        unload(k);
    return loaded;
}

static void discard(df_cuda_kernel *k)
{
    unload(k);
    df_buffer_free(&k->cubin.binary);
    free(k->name);
    free(k->variant);
    free(k);
}

static df_cuda_kernel *find(df_cuda *cuda, const char *file, bool for_hopper, const char *name,
                            const char *variant)
{
    df_cuda_kernel *k = cuda->kernels;
    while (k && (strcmp(k->name, name) != 0 || strcmp(k->variant, variant) != 0))
        k = k->next;
    if (k || cuda->status != DF_OK)
        return k;
    k = malloc(sizeof *k);
    if (k)
        *k = (df_cuda_kernel){cuda->kernels, strdup(name),        strdup(variant),
                              file,          STATIC_SHARED_LIMIT, for_hopper};
    if (k && k->name && k->variant)
        return cuda->kernels = k;
    df_cuda_fail(cuda, "out of memory");
    if (k)
        discard(k);
    return NULL;
}

df_cuda_kernel *df_cuda_kernel_of(df_cuda *cuda, df_cuda_file file, const char *name,
                                  const char *variant)
{
    return find(cuda, files[file].text, files[file].for_hopper, name, variant);
}

df_cuda_kernel *df_cuda_generated_kernel(df_cuda *cuda, const char *name, const char *text)
{
    return find(cuda, NULL, false, name, text);
}

df_cuda_kernel *df_cuda_foreign_kernel(df_cuda *cuda, const char *name, const char *source)
{
    if (cuda->status != DF_OK)
        return NULL;
    df_cuda_kernel *k = find(cuda, foreign, false, name, source);
    if (!df_cuda_load_kernel(cuda, k)) {
        df_error_prefix(&cuda->error, "the plug-in's kernel %.100s", name);
        return NULL;
    }
    return k;
}

void df_cuda_build_foreign(df_cuda *cuda, const char *source)
{
    df_cached cubin;
    if (cuda->status != DF_OK || cuda->surveying)
        return;
    const double start = df_host_seconds();
    cuda->status = build_cubin(cuda, foreign, source, false, &cubin, &cuda->error);
    if (cuda->status != DF_OK) {
        df_error_prefix(&cuda->error, "the plug-in's cuda_source");
        return;
    }
    count_cubin(cuda, &cubin);
    cuda->device.generated.seconds += df_host_seconds() - start;
    df_buffer_free(&cubin.binary);
}

void df_cuda_launch(df_cuda *cuda, df_cuda_kernel *kernel, df_grid grid, const void *arguments,
                    size_t bytes)
{
    if (!df_cuda_load_kernel(cuda, kernel) || grid.blocks == 0)
        return;
    if (grid.blocks > INT32_MAX || grid.layers > MAX_LAYERS)
        df_cuda_fail(cuda, "%s would need a grid of %" PRId64 " by %" PRId64 ", too large for CUDA",
                     kernel->name, grid.blocks, df_max(grid.layers, 1));
    if (grid.shared_bytes > kernel->shared_bytes &&
        DF_CU(cuda, FuncSetAttribute, kernel->function,
              DF_CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, grid.shared_bytes))
        kernel->shared_bytes = grid.shared_bytes;
    /* Arguments go as a buffer, whose size the driver checks. But ptxas pads in front of those that
     * hold tensor maps, to align them, and only the driver knows by how much. */
    void *list[] = {(void *)arguments};
    void *extra[] = {DF_CU_LAUNCH_PARAM_BUFFER_POINTER, (void *)arguments,
                     DF_CU_LAUNCH_PARAM_BUFFER_SIZE, &bytes, NULL};
    if (df_cuda_begin_work(cuda))
        df_cuda_check(cuda,
                      df_cu.LaunchKernel(kernel->function, (unsigned)grid.blocks,
                                         (unsigned)df_max(grid.layers, 1), 1,
                                         (unsigned)grid.threads, 1, 1, (unsigned)grid.shared_bytes,
                                         cuda->stream, grid.has_tensor_maps ? list : NULL,
                                         grid.has_tensor_maps ? NULL : extra),
                      kernel->name);
}

void df_cuda_unload_kernels(df_cuda *cuda)
{
    while (cuda->kernels) {
        df_cuda_kernel *kernel = cuda->kernels;
        cuda->kernels = kernel->next;
        discard(kernel);
    }
}

df_text df_cuda_kernels_digest(void)
{
    df_bytes parts[DF_CU_FILE_COUNT + 2] = {{df_maths_text, (int64_t)strlen(df_maths_text)},
                                            {df_cu_common, (int64_t)strlen(df_cu_common)}};
    for (int i = 0; i < DF_CU_FILE_COUNT; i++)
        parts[i + 2] = (df_bytes){files[i].text, (int64_t)strlen(files[i].text)};
    const df_digest digest = df_sha256(parts, (int)DF_COUNT(parts));
    return df_digest_text(&digest);
}
