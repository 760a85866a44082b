/* Launching the plain kernels that stand beside a linear's in a spot check. */
#include "backend/cuda/spot_check.h"

void df_spot_check_gemm(df_cuda *cuda, df_cuda_path path, const df_gemm *gemm)
{
    const int64_t width = gemm->arguments.n;
    const int64_t sums = df_gemm_weight_rows(gemm);
    df_spot_check check;
    if (!df_spot_begin(cuda, cuda->spot_rows, width, 4 * sums, &check))
        return;
    df_spot_epilogue_arguments a = {gemm->arguments, {check.spare, 4 * sums}, check.values};
    a.gemm.sample = check.sample;
    df_gemm plain = *gemm;
    plain.out = DF_F32;
    plain.epilogue = DF_GEMM_PLAIN;
    plain.arguments = a.gemm;
    plain.arguments.out = a.sums;
    plain.arguments.m = check.rows.count;
    plain.arguments.n = sums;
    df_cuda_plain_gemm(cuda, &plain);

    const df_text variant =
        df_format("OUT=%s EPILOGUE=%d BF16_BIAS=%d", df_kernel_type(gemm->out), gemm->epilogue,
                  path == DF_PATH_CUBLASLT_BIAS && gemm->out == DF_BF16);
    df_grid grid = df_grid_for(width);
    grid.layers = check.rows.count;
    df_cuda_launch(cuda,
                   df_cuda_kernel_of(cuda, DF_CU_SPOT_EPILOGUE, "df_spot_epilogue", variant.text),
                   grid, &a, sizeof a);
    df_spot_judge(cuda, &check, path);
}

void df_spot_check_decoding(df_cuda *cuda, df_cuda_file file, const char *types,
                            df_decode_arguments a)
{
    const df_row_sample rows = {.rows = {0, (int32_t)(a.rows / 2), (int32_t)(a.rows - 1)},
                                .count = 3};
    const bool packed = file == DF_CU_EXPAND;
    df_spot_check check;
    if (!cuda->spot_rows || !df_spot_begin(cuda, &rows, a.cols, 0, &check))
        return;
    a.sample = check.sample;
    a.values = check.values;
    df_grid grid = df_grid_for(a.cols);
    grid.layers = check.rows.count;
    const df_text variant = df_format("%.400s RUN=1", types);
    df_cuda_launch(
        cuda,
        df_cuda_kernel_of(cuda, file, packed ? "df_spot_expand" : "df_spot_decode", variant.text),
        grid, &a, sizeof a);
    df_spot_judge_only_kernel(cuda, &check, packed ? "df_expand" : "df_decode", 0);
}
