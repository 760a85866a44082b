/* Each fast path against what stands in for it, on every row of the standard clip. Both run on the
 * GPU, as the CPU would take minutes. The simulator runs small problems, unless it skips kernels.
 */
#include <math.h>

#include "backend/cuda/cublaslt.h"
#include "cuda/cards.h"
#include "graph/passes.h"
#include "runtime/device.h"
#include "runtime/self_test.h"
#include "runtime/trial.h"
#include "runtime/trial_bias.h"
#include "support/vsa.h"

enum { ROWS = 37810, WIDTH = 5376, INNER = 7168, FFN = 14336, HEAD = 128 };

/* The worst row's error. These are the limits that hold against the CPU at small sizes. */
#define SUMS 1e-4
#define HALVES 1.6e-2
#define CODES 4e-2
#define E4M3_CODES 0.1
#define E2M1_CODES 0.25

static df_trial sized(df_trial trial)
{
    if (!on_simulator() || SIMULATOR(current_profile)().skip_kernels)
        return trial;
    const bool attends =
        trial.build == df_trial_attention || trial.build == df_trial_normed_attention;
    trial.rows = 70;
    trial.width = attends ? HEAD : trial.build == df_trial_convolution ? 27 * 8 : 2 * HEAD;
    trial.inner = attends ? 70 : df_min(trial.inner, 512);
    return trial;
}

/* The reference has exact attention, and neither `path` nor those in `also_off`. */
static void compare(df_cuda_path path, unsigned also_off, df_trial trial, double limit)
{
    const df_engine_options options = {.compile.fusions = DF_FUSE_ALL};
    df_device *second = NULL;
    double error = NAN;
    trial = sized(trial);
    const df_tiling tiling =
        vsa_tiling(trial.rows == ROWS ? &(vsa_layout){{{0, 0, 514}, {37, 24, 42}}}
                                      : &(vsa_layout){{{0, 0, 10}, {5, 3, 4}}});
    trial.attention.tiling = df_attention_is_tiled(trial.attention.mode) ? &tiling : NULL;
    df_trial reference = trial;
    reference.attention = (df_attention_method){DF_ATTENTION_EXACT};
    if (path >= DF_PATH_FIRST_ON_DEMAND)
        assert_ok(df_self_test_attention(gpu, trial.attention.mode, NULL, &test_error));
    if (df_cuda_path_obstacle(gpu, path))
        skip_because("%s", df_cuda_path_obstacle(gpu, path));
    require(df_cuda_paths(gpu) >> path & 1, "%s has failed its self-test", df_cuda_path_name(path));
    df_cuda_set_paths(gpu, df_cuda_paths(gpu) & ~also_off);
    assert_ok(df_device_open_with(&(df_device_options){"cuda", .paths_off = also_off | 1u << path},
                                  &second, &test_error));
    const df_status status =
        df_run_trials(gpu, &trial, second, &reference, options, &error, &test_error);
    df_device_close(second);
    assert_ok(status);
    print_message("the worst of %ld rows is off by %.2g\n", (long)trial.rows, error);
    require(df_cuda_used_paths(gpu) >> path & 1, "%s did not run", df_cuda_path_name(path));
    require(error <= limit, "the limit is %g", limit);
}

#define LIBRARIES (DF_CUBLASLT_PATHS | 1u << DF_PATH_CUDNN)
#define WGMMA (1u << DF_PATH_GEMM_INT8_WGMMA)
#define EQUAL 0
#define ON_ROWS(build, width, inner) ((df_trial){build, ROWS, width, inner, NULL, DF_PRECISION_F32})
#define MLP(format, precision)                                                                     \
    ((df_trial){df_trial_mlp, ROWS, WIDTH, 2L * FFN, &df_format_##format, DF_PRECISION_##precision})
#define EXACT(width) ((df_trial){df_trial_attention, ROWS, width, ROWS, NULL, DF_PRECISION_BF16})
/* A batch of four tiles of the video decoder. */
#define VAE_ATTENTION                                                                              \
    ((df_trial){df_trial_attention, 1797, 4L * 2048, 1797, NULL, DF_PRECISION_BF16, .head = 64})
#define VAE_MLP                                                                                    \
    ((df_trial){df_trial_mlp, 4L * 1797, 2048, 16384, &df_trial_biased_bf16, DF_PRECISION_BF16})
/* As many positions as a tile of the video encoder has, with its first layers' channels. */
#define VAE_CONVOLUTION                                                                            \
    ((df_trial){df_trial_convolution, ROWS, 27L * 128, 128, &df_format_bf16, DF_PRECISION_BF16})
/* With this tau Sol skips nothing, as VSA at sparsity 0, so that they can be held against exact
 * attention. */
#define FAST(mode)                                                                                 \
    ((df_trial){df_trial_normed_attention, ROWS, INNER, ROWS, NULL, DF_PRECISION_BF16,             \
                .attention = {DF_ATTENTION_##mode, .tau = -1000}})

/* X(name, path, the paths that are off on both sides, trial, limit). The plain attention takes a
 * second for each few heads. */
#define MODE(name) df_cuda_attention_path(DF_ATTENTION_##name)
#define EACH_COMPARISON(X)                                                                         \
    X(rows, DF_PATH_ROWS, 0, ON_ROWS(df_trial_norms, WIDTH, 0), SUMS)                              \
    X(quantisers, DF_PATH_ROWS, 0, MLP(int8, NATIVE), CODES)                                       \
    X(qk_rope, DF_PATH_QK_ROPE, 0, ON_ROWS(df_trial_rope, INNER, 0), SUMS)                         \
    X(gated_residual, DF_PATH_GATED_RESIDUAL, 0, ON_ROWS(df_trial_gate, WIDTH, 0), SUMS)           \
    X(backward, DF_PATH_BACKWARD, 0, ON_ROWS(df_trial_backward, WIDTH, 0), SUMS)                   \
    X(gemm_bf16, DF_PATH_GEMM_BF16, LIBRARIES, MLP(bf16, BF16), HALVES)                            \
    X(gemm_int8, DF_PATH_GEMM_INT8, LIBRARIES | WGMMA, MLP(int8, NATIVE), CODES)                   \
    X(gemm_int8_wgmma, DF_PATH_GEMM_INT8_WGMMA, LIBRARIES, MLP(int8, NATIVE), EQUAL)               \
    X(gemm_fp8, DF_PATH_GEMM_FP8, LIBRARIES, MLP(fp8, NATIVE), E4M3_CODES)                         \
    X(cublaslt_bf16, DF_PATH_CUBLASLT_BF16, 0, MLP(bf16, BF16), HALVES)                            \
    X(cublaslt_fp8, DF_PATH_CUBLASLT_FP8, 1u << DF_PATH_CUBLASLT_FP8_ROWS, MLP(fp8, NATIVE),       \
      E4M3_CODES)                                                                                  \
    X(cublaslt_nvfp4, DF_PATH_CUBLASLT_NVFP4, 0, MLP(nvfp4, NATIVE), E2M1_CODES)                   \
    X(cublaslt_bias, DF_PATH_CUBLASLT_BIAS, 0, VAE_MLP, HALVES)                                    \
    X(cublaslt_int8, DF_PATH_CUBLASLT_INT8, WGMMA, MLP(int8, NATIVE), EQUAL)                       \
    X(cublaslt_fp8_rows, DF_PATH_CUBLASLT_FP8_ROWS, 0, MLP(bf16, FP8), E4M3_CODES)                 \
    X(convolution, DF_PATH_CONVOLUTION, 0, VAE_CONVOLUTION, HALVES)                                \
    X(flash, DF_PATH_FLASH, LIBRARIES, EXACT(8L * HEAD), HALVES)                                   \
    X(cudnn, DF_PATH_CUDNN, 0, EXACT(INNER), HALVES)                                               \
    X(cudnn_64, DF_PATH_CUDNN_64, 0, VAE_ATTENTION, HALVES)                                        \
    X(attention_wgmma, DF_PATH_ATTENTION_WGMMA, 0, FAST(SOL_INT8), CODES)                          \
    X(attention_sage2, MODE(SAGE2), 0, FAST(SAGE2), E4M3_CODES)                                    \
    X(attention_int8, MODE(INT8), 1u << DF_PATH_ATTENTION_WGMMA, FAST(INT8), CODES)                \
    X(attention_sol_bf16, MODE(SOL), 0, FAST(SOL), HALVES)                                         \
    X(attention_sol_int8, MODE(SOL_INT8), 1u << DF_PATH_ATTENTION_WGMMA, FAST(SOL_INT8), CODES)    \
    X(attention_vsa_bf16, MODE(VSA), 0, FAST(VSA), HALVES)                                         \
    X(attention_vsa_int8, MODE(VSA_INT8), 0, FAST(VSA_INT8), CODES)

#define DEFINE(name, path, also_off, trial, limit)                                                 \
    static bool has_##name(void)                                                                   \
    {                                                                                              \
        return card_suits(path);                                                                   \
    }                                                                                              \
    static void scale_##name(void **state)                                                         \
    {                                                                                              \
        (void)state;                                                                               \
        compare(path, also_off, trial, limit);                                                     \
    }
EACH_COMPARISON(DEFINE)

#define LIST(name, ...) only_if(has_##name, with_gpu(scale_##name)),
static const struct CMUnitTest tests[] = {EACH_COMPARISON(LIST)};
const test_list scale_tests = {tests, DF_COUNT(tests)};
