/* Writes the cubins of the kernels that have a main loop, as the product chooses and builds them
 * for the card at hand, to "FOLDER/NAME VARIANT". Usage: write_cubins FOLDER */
#include <stdio.h>
#include <string.h>

#include "backend/cuda/device.h"
#include "graph/ops.h"
#include "runtime/trial.h"

#define OWN_PATHS "all,-cublaslt,-cudnn"
#define ATTENTION(mode)                                                                            \
    {                                                                                              \
        df_trial_attention, 70, 128, 70, NULL, DF_PRECISION_BF16,                                  \
        {                                                                                          \
            mode                                                                                   \
        }                                                                                          \
    }

static const char *const wanted[] = {"df_gemm",           "df_hopper_gemm",
                                     "df_convolution",    "df_flash_attention",
                                     "df_fast_attention", "df_hopper_attention"};

/* The MLPs have every epilogue, and are of sizes that take each of Hopper's tiles. */
static const df_trial trials[] = {
    {df_trial_linear, 70, 256, 256, &df_format_bf16, DF_PRECISION_BF16},
    {df_trial_linear, 70, 256, 256, &df_format_int8, DF_PRECISION_NATIVE},
    {df_trial_mlp, 70, 256, 512, &df_format_int8, DF_PRECISION_NATIVE},
    {df_trial_mlp, 16384, 768, 1536, &df_format_int8, DF_PRECISION_NATIVE},
    {df_trial_convolution, 9, 27L * 8, 72, &df_format_bf16, DF_PRECISION_BF16},
    ATTENTION(DF_ATTENTION_EXACT),
    ATTENTION(DF_ATTENTION_INT8),
    ATTENTION(DF_ATTENTION_SOL_INT8),
};

static bool is_wanted(const df_cuda_kernel *kernel)
{
    for (size_t i = 0; i < DF_COUNT(wanted); i++)
        if (strcmp(kernel->name, wanted[i]) == 0)
            return true;
    return false;
}

static df_status write_cubin(const df_cuda *cuda, const df_cuda_kernel *kernel, const char *folder,
                             df_error *err)
{
    const df_text path = df_format("%.300s/%.50s %.150s", folder, kernel->name, kernel->variant);
    df_cached cubin;
    DF_TRY(df_cuda_cubin_of(cuda, kernel, &cubin, err));
    FILE *file = fopen(path.text, "wb");
    bool written = file && fwrite(cubin.binary.data, cubin.binary.size, 1, file) == 1;
    written &= file && fclose(file) == 0;
    df_buffer_free(&cubin.binary);
    if (cubin.remark.message[0])
        return df_failed(err, "%s: %s", path.text, cubin.remark.message);
    return written ? DF_OK : df_failed(err, "cannot write %s", path.text);
}

static df_status write_all(df_device *gpu, const char *folder, df_error *err)
{
    const df_cuda *cuda = (const df_cuda *)gpu;
    const df_engine_options options = {.compile.fusions = DF_FUSE_ALL};
    unsigned paths = 0;
    DF_TRY(df_cuda_parse_paths(OWN_PATHS, &paths, err));
    df_cuda_set_paths(gpu, df_cuda_offer_paths(gpu, paths));
    for (size_t i = 0; i < DF_COUNT(trials); i++)
        DF_TRY(df_survey_trial(gpu, &trials[i], options, err));
    df_tiling tiling = df_tiling_new(4, 4, 4);
    df_tiling_add_prefix(&tiling, 70);
    const df_trial tiled = {df_trial_normed_attention,
                            70,
                            128,
                            70,
                            NULL,
                            DF_PRECISION_BF16,
                            {DF_ATTENTION_VSA_INT8, .tiling = &tiling}};
    DF_TRY(df_survey_trial(gpu, &tiled, options, err));
    for (const df_cuda_kernel *kernel = cuda->kernels; kernel; kernel = kernel->next)
        if (is_wanted(kernel))
            DF_TRY(write_cubin(cuda, kernel, folder, err));
    return DF_OK;
}

int main(int argc, char **argv)
{
    df_error error;
    df_device *gpu = NULL;
    df_status status = argc == 2 ? df_cuda_open(0, 1, NULL, &gpu, &error)
                                 : df_bad_input(&error, "usage: write_cubins FOLDER");
    if (status == DF_OK)
        status = write_all(gpu, argv[1], &error);
    df_device_close(gpu);
    if (status != DF_OK)
        fprintf(stderr, "write_cubins: %s\n", error.message);
    return (int)status;
}
