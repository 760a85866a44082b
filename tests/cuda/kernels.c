/* Every kernel and fallback against the CPU, on ragged shapes. */
#include <inttypes.h>
#include <math.h>

#include "cuda/suite.h"
#include "graph/build.h"
#include "graph/ops.h"
#include "runtime/evaluate.h"
#include "runtime/trial.h"
#include "runtime/trial_bias.h"
#include "support/convolution.h"
#include "support/evaluate.h"

/* The worst row's error from F32 sums, from BF16 operands, and from codes that these move. */
#define SUMS 2e-5
#define HALVES 8e-3
#define CODES 4e-2
#define ON_ALL ((df_engine_options){.compile.fusions = DF_FUSE_ALL})

static void check_with(df_trial trial, const char *paths, df_engine_options options, double limit)
{
    double error = NAN;
    use_paths(paths);
    assert_ok(df_run_trial(gpu, &trial, options, &error, &test_error));
    require(error <= limit,
            "%s [%" PRId64 ", %" PRId64 ", %" PRId64
            "], precision %d, fusions %#x, paths %s: a row "
            "is off by %g, and the limit is %g",
            trial.format ? trial.format->name : "", trial.rows, trial.width, trial.inner,
            trial.precision, options.compile.fusions, paths, error, limit);
}

static void check(df_trial trial, const char *paths, double limit)
{
    check_with(trial, paths, ON_ALL, limit);
}

/* Where the card has the path, the last trial must have run on it. */
static void require_used(df_cuda_path path)
{
    require(!(gpu_paths >> path & 1) || df_cuda_used_paths(gpu) >> path & 1, "%s did not run",
            df_cuda_path_name(path));
}

static void kernels_pass_their_self_tests(void **state)
{
    (void)state;
    assert_int_equal(gpu_paths,
                     df_cuda_offer_paths(gpu, DF_ALL_PATHS) % (1u << DF_PATH_FIRST_ON_DEMAND));
}

static void kernels_never_emulate_fp8_or_give_an_rtx_cards_int8_to_cublaslt(void **state)
{
    (void)state;
    const int architecture = ((df_cuda *)gpu)->architecture;
    const bool h100_or_b200 = architecture == 90 || architecture / 10 == 10;
    const unsigned unfused = 1u << DF_PATH_CUBLASLT_INT8 | 1u << DF_PATH_CUBLASLT_BIAS;
    assert_int_equal(gpu_paths & (h100_or_b200 ? 1u << DF_PATH_GEMM_FP8 : unfused), 0);
    assert_true(!h100_or_b200 || gpu->lacks_fp8);
}

static void kernels_multiply_every_format(void **state)
{
    (void)state;
    static const char *const choices[] = {"all", "all,-cublaslt", "rows"};
    for (int id = 0; id <= DF_FORMAT_FP8; id++) {
        const df_weight_format *format = df_weight_formats[id];
        df_trial t = {df_trial_linear, 131, 192, 288, format, DF_PRECISION_F32};
        if (small && id != DF_FORMAT_BF16 && df_format_is_plain(format))
            continue;
        check(t, "all", SUMS);
        for (size_t i = 0; i < (small ? 1 : DF_COUNT(choices)); i++) {
            t.precision = DF_PRECISION_BF16;
            check(t, choices[i], HALVES);
            t.precision = DF_PRECISION_NATIVE;
            /* The same codes as the CPU's give its sums, but for an FP8 unit's short ones. */
            const bool short_sums = id == DF_FORMAT_FP8 && !simulator_symbol("gpusim_reset");
            if (!df_format_is_plain(format))
                check(t, choices[i], short_sums ? 2e-3 : SUMS);
        }
    }
}

static void kernels_expand_every_packed_format(void **state)
{
    (void)state;
    for (int id = DF_FORMAT_E5M2; id < DF_FORMAT_COUNT; id += small ? 9 : 1)
        check((df_trial){df_trial_linear, 5, 192, 32, df_weight_formats[id], DF_PRECISION_AUTO},
              "all", 2 * HALVES);
    if (small)
        return;
    /* More rows than a panel; rows that start within a run; INT8 with epilogues. */
    check((df_trial){df_trial_linear, 2, 32, 8224, &df_format_q6_k, DF_PRECISION_BF16}, "all",
          HALVES);
    check((df_trial){df_trial_linear, 3, 20, 64, &df_format_q4_k, DF_PRECISION_F32}, "all", SUMS);
    check((df_trial){df_trial_mlp, 9, 64, 128, &df_format_w6a8, DF_PRECISION_NATIVE}, "all", CODES);
}

static void kernels_choose_the_documented_gemm(void **state)
{
    (void)state;
    static const struct {
        const df_weight_format *format;
        const char *paths;
        df_cuda_path path;
    } cases[] = {
        {&df_format_bf16, "all", DF_PATH_CUBLASLT_BF16},
        {&df_format_bf16, "all,-cublaslt", DF_PATH_GEMM_BF16},
        {&df_format_int8, "all", DF_PATH_GEMM_INT8_WGMMA},
        {&df_format_int8, "all,-gemm_int8_wgmma", DF_PATH_CUBLASLT_INT8},
        {&df_format_int8, "all,-gemm_int8_wgmma,-cublaslt", DF_PATH_GEMM_INT8},
        {&df_trial_biased_bf16, "all", DF_PATH_CUBLASLT_BIAS},
        {&df_trial_biased_bf16, "all,-cublaslt_bias", DF_PATH_GEMM_BF16},
        {&df_format_fp8, "all", DF_PATH_CUBLASLT_FP8},
        {&df_format_fp8, "all,-cublaslt", DF_PATH_GEMM_FP8},
        {&df_format_nvfp4, "all", DF_PATH_CUBLASLT_NVFP4},
        {&df_format_nvfp4, "all,-cublaslt_nvfp4", DF_PATH_CUBLASLT_BF16},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        check((df_trial){df_trial_linear, 16, 64, 64, cases[i].format, DF_PRECISION_AUTO},
              cases[i].paths, 0.2);
        require_used(cases[i].path);
    }
}

static void kernels_multiply_around_tile_edges(void **state)
{
    (void)state;
    /* One element; widths that no tensor core takes; tile edges; more than a band of tiles; and
     * more than a panel of decoded weights. */
    static const int64_t shapes[][3] = {{1, 16, 8},     {3, 36, 24},     {127, 80, 248},
                                        {128, 64, 256}, {129, 336, 264}, {2177, 16, 264},
                                        {2, 32, 8200}};
    static const df_weight_format *const formats[] = {&df_format_bf16, &df_format_int8,
                                                      &df_format_fp8};
    for (size_t i = 0; i < (small ? 3 : DF_COUNT(shapes)); i++)
        for (size_t k = 0; k < DF_COUNT(formats); k++) {
            const int64_t *s = shapes[i];
            df_trial t = {df_trial_linear, s[0], s[1], s[2], formats[k], DF_PRECISION_NATIVE};
            check(t, "all,-cublaslt", 2 * HALVES);
            t.precision = DF_PRECISION_BF16;
            check(t, "all", 2 * HALVES);
        }
    if (!small)
        check((df_trial){df_trial_linear, 3, 80, 8224, &df_format_nvfp4, DF_PRECISION_NATIVE},
              "all,-cublaslt", SUMS);
}

static void kernels_fuse_producers_and_epilogues(void **state)
{
    (void)state;
    static const struct {
        const df_weight_format *format;
        df_precision precision;
        double limit;
    } cases[] = {
        {&df_format_int8, DF_PRECISION_NATIVE, CODES},
        {&df_format_bf16, DF_PRECISION_BF16, 2 * HALVES},
        {&df_format_bf16, DF_PRECISION_F32, SUMS},
        {&df_format_int8, DF_PRECISION_BF16, 2 * HALVES},
        {&df_format_fp8, DF_PRECISION_NATIVE, 0.08},
        /* A moved 4-bit code is a large step. */
        {&df_format_nvfp4, DF_PRECISION_NATIVE, 0.25},
    };
    const unsigned fusions[] = {DF_FUSE_ALL, DF_FUSE_ALL & ~DF_FUSE_EPILOGUE, DF_FUSE_REGIONS, 0};
    for (size_t i = 0; i < (small ? 2 : DF_COUNT(cases)); i++)
        for (size_t k = 0; k < (small ? 1 : DF_COUNT(fusions)); k++) {
            /* The last chunk has one row. */
            const df_engine_options options = {.compile.fusions = fusions[k],
                                               .fixed_chunks[DF_CHUNK_MLP] = 17};
            check_with((df_trial){df_trial_mlp, 35, 256, 384, cases[i].format, cases[i].precision},
                       "all", options, cases[i].limit);
        }
}

static bool takes_fp8(void)
{
    return ((df_cuda *)gpu)->architecture >= 89;
}

static void kernels_requantise_weights(void **state)
{
    (void)state;
    static const df_weight_format *const formats[] = {&df_format_bf16, &df_format_nvfp4,
                                                      &df_format_int8, &df_format_fp8};
    for (size_t i = 0; i < (small ? 1 : DF_COUNT(formats)); i++) {
        /* More rows than are converted at once. */
        const bool same = formats[i] == &df_format_int8, fp8 = formats[i] == &df_format_fp8;
        df_trial wide = {df_trial_linear, 5, 256, 1056, formats[i], DF_PRECISION_INT8};
        df_trial mlp = {df_trial_mlp, 9, 256, 256, formats[i], DF_PRECISION_INT8};
        check(wide, "all", same ? 0.01 : 0.015);
        assert_true(df_cuda_used_paths(gpu) &
                    (1u << DF_PATH_GEMM_INT8 | 1u << DF_PATH_CUBLASLT_INT8 |
                     1u << DF_PATH_GEMM_INT8_WGMMA));
        check(mlp, "all", 0.05);
        wide.precision = mlp.precision = DF_PRECISION_FP8;
        double error = 0;
        if (takes_fp8()) {
            check(wide, "all", 0.05);
            require_used(fp8 ? DF_PATH_CUBLASLT_FP8 : DF_PATH_GEMM_FP8);
            require_used(fp8 ? DF_PATH_CUBLASLT_FP8 : DF_PATH_CUBLASLT_FP8_ROWS);
            check(mlp, "all", 0.15);
        } else {
            assert_refused(df_run_trial(gpu, &wide, ON_ALL, &error, &test_error),
                           "--precision fp8 cannot run on");
        }
    }
}

static void kernels_attend(void **state)
{
    (void)state;
    static const int64_t lengths[][2] = {{1, 1},     {17, 63}, {129, 65}, {127, 64},
                                         {128, 128}, {2, 129}, {9, 200},  {130, 1}};
    for (size_t i = 0; i < (small ? 3 : DF_COUNT(lengths)); i++) {
        df_trial t = {df_trial_attention, lengths[i][0], 256,
                      lengths[i][1],      NULL,          DF_PRECISION_BF16};
        check(t, "flash", HALVES);
        require_used(DF_PATH_FLASH);
        check(t, "all", HALVES);
        if (t.rows > 1 && t.inner > 1)
            require_used(DF_PATH_CUDNN);
        t.rows = df_min(t.rows, 9);
        check(t, "none", HALVES);
        t.precision = DF_PRECISION_F32;
        check(t, "all", SUMS);
    }
}

static void kernels_attend_causally_in_groups_at_every_head_size(void **state)
{
    (void)state;
    /* Queries, head size, keys, and queries in a chunk. */
    static const int64_t sizes[][4] = {
        {133, 128, 133, 0}, {70, 64, 70, 33}, {35, 256, 67, 0}, {67, 72, 67, 0}, {1, 8, 1, 0}};
    for (size_t i = 0; i < (small ? 2 : DF_COUNT(sizes)); i++) {
        const int64_t *s = sizes[i];
        df_trial t = {df_trial_grouped_attention, s[0], s[1], s[2], NULL, DF_PRECISION_BF16};
        df_engine_options options = ON_ALL;
        options.fixed_chunks[DF_CHUNK_QUERIES] = s[3];
        check_with(t, "all", options, HALVES);
        require_used(DF_PATH_FLASH);
        t.rows = df_min(t.rows, 9);
        t.inner = df_min(t.inner, 12);
        t.precision = DF_PRECISION_F32;
        options.fixed_chunks[DF_CHUNK_QUERIES] = 4;
        check_with(t, "all", options, SUMS);
    }
}

static void kernels_convolve(void **state)
{
    (void)state;
    use_paths("all");
    for (size_t i = 0; i < (small ? 2 : convolution_count); i++) {
        df_engine_options options = {.compile = {DF_PRECISION_F32, DF_FUSE_ALL},
                                     .fixed_chunks[DF_CHUNK_ROWS] = 37};
        const double sums = convolution_error(&convolutions[i], gpu, options, NULL);
        options.compile.precision = DF_PRECISION_BF16;
        const double halves = convolution_error(&convolutions[i], gpu, options, NULL);
        require(sums <= 1e-6 && halves <= HALVES, "case %zu is off by %g, and by %g in BF16", i,
                sums, halves);
    }
}

static void kernels_make_rows(void **state)
{
    (void)state;
    /* One run; H3's widths; the most runs; and one that only the decompositions take. */
    static const int64_t widths[] = {16, 5376, 14336, 32768, 67};
    for (size_t i = 0; i < (small ? 2 : DF_COUNT(widths)); i++) {
        df_trial t = {df_trial_norms, 3, widths[i], 0, NULL, DF_PRECISION_F32};
        check(t, "all", SUMS);
        assert_int_equal(df_cuda_used_paths(gpu) >> DF_PATH_ROWS & 1, widths[i] != 67);
        t.build = df_trial_gate;
        check(t, "all", SUMS);
        t.build = df_trial_backward;
        t.rows = 21;
        if (widths[i] <= 5376)
            check(t, "all", SUMS);
    }
    static const int64_t groups[] = {48, 192, 7168, 14336};
    for (size_t i = 0; i < DF_COUNT(groups); i++)
        check((df_trial){df_trial_linear, 3, groups[i], 16, &df_format_int8, DF_PRECISION_NATIVE},
              "all", SUMS);
    for (int64_t heads = 1; heads <= 56; heads += 55)
        check((df_trial){df_trial_rope, 3, 128 * heads, 0, NULL, DF_PRECISION_F32}, "all", SUMS);
    require_used(DF_PATH_QK_ROPE);
    if (!small)
        check((df_trial){df_trial_rope, 3, 256, 0, NULL, DF_PRECISION_F32}, "none", SUMS);
}

/* Integer codes cannot hold a NaN, so it must live on in the row's scale. */
static void kernels_keep_a_nan(void **state)
{
    (void)state;
    enum { ROWS = 3, WIDTH = 128 };
    float *weights = scratch_new(float, (int64_t)WIDTH *WIDTH),
          *x = scratch_new(float, (int64_t)ROWS *WIDTH);
    float *y = scratch_new(float, (int64_t)ROWS *WIDTH);
    df_random random = {1};
    df_random_floats(&random, 0, 1, weights, (int64_t)WIDTH * WIDTH);
    df_random_floats(&random, 0, 1, x, (int64_t)ROWS * WIDTH);
    x[WIDTH + 77] = NAN;
    const df_weight weight = f32_weight(weights, WIDTH, WIDTH);
    use_paths("all");
    for (df_precision p = DF_PRECISION_BF16; p <= DF_PRECISION_FP8; p++) {
        if (p == DF_PRECISION_FP8 && !takes_fp8())
            continue;
        df_graph g = df_graph_new(&weight, 1);
        g.label.chunk = DF_CHUNK_ROWS;
        df_graph_output(&g, df_linear(&g, df_input(&g, DF_F32, DF_SHAPE(ROWS, WIDTH)), 0));
        assert_ok(df_evaluate(gpu, (df_engine_options){.compile = {p, DF_FUSE_ALL}}, &g, BUFFERS(x),
                              BUFFERS(y), &test_error));
        for (int i = 0; i < ROWS * WIDTH; i++)
            assert_int_equal(isnan(y[i]) != 0, i / WIDTH == 1);
    }
}

static void kernels_have_no_bank_conflicts(void **state)
{
    (void)state;
    static const df_trial trials[] = {
        {df_trial_linear, 128, 256, 256, &df_format_bf16, DF_PRECISION_BF16},
        {df_trial_linear, 128, 256, 256, &df_format_int8, DF_PRECISION_NATIVE},
        {df_trial_linear, 128, 256, 256, &df_format_fp8, DF_PRECISION_NATIVE},
        {df_trial_attention, 128, 128, 192, NULL, DF_PRECISION_BF16},
        {df_trial_grouped_attention, 16, 64, 64, NULL, DF_PRECISION_BF16},
    };
    for (size_t i = 0; i < DF_COUNT(trials); i++) {
        SIMULATOR(reset_statistics)();
        check(trials[i], "all,-cublaslt,-cudnn,-gemm_int8_wgmma", HALVES);
        const gpusim_statistics s = SIMULATOR(read_statistics)();
        assert_true(s.ldmatrix.ideal > 0 && s.cp_async.ideal > 0);
        assert_int_equal(s.ldmatrix.needed, s.ldmatrix.ideal);
        assert_int_equal(s.cp_async.needed, s.cp_async.ideal);
        assert_int_equal(s.plain.needed, s.plain.ideal);
    }
}

static void kernels_move_sixteen_bytes(void **state)
{
    (void)state;
    static const df_trial trials[] = {
        {df_trial_norms, 8, 5376, 0, NULL, DF_PRECISION_F32},
        {df_trial_gate, 8, 5376, 0, NULL, DF_PRECISION_F32},
        {df_trial_rope, 8, 7168, 0, NULL, DF_PRECISION_F32},
    };
    for (size_t i = 0; i < DF_COUNT(trials); i++) {
        SIMULATOR(reset_statistics)();
        check(trials[i], "all", SUMS);
        const gpusim_statistics s = SIMULATOR(read_statistics)();
        /* Only a row's index is read narrowly. */
        assert_true(s.global_stores[4] > 0 && s.global_loads[2] < s.global_loads[4] / 4);
        for (int width = 0; width < 4; width++)
            assert_int_equal(s.global_stores[width] + (width == 2 ? 0 : s.global_loads[width]), 0);
    }
}

static const struct CMUnitTest tests[] = {
    with_gpu(kernels_pass_their_self_tests),
    with_gpu(kernels_never_emulate_fp8_or_give_an_rtx_cards_int8_to_cublaslt),
    with_gpu(kernels_multiply_every_format),
    with_gpu(kernels_expand_every_packed_format),
    with_gpu(kernels_choose_the_documented_gemm),
    with_gpu(kernels_multiply_around_tile_edges),
    with_gpu(kernels_fuse_producers_and_epilogues),
    with_gpu(kernels_requantise_weights),
    with_gpu(kernels_attend),
    with_gpu(kernels_attend_causally_in_groups_at_every_head_size),

    with_gpu(kernels_convolve),
    with_gpu(kernels_make_rows),
    with_gpu(kernels_keep_a_nan),
    only_if(on_simulator, with_gpu(kernels_have_no_bank_conflicts)),
    only_if(on_simulator, with_gpu(kernels_move_sixteen_bytes)),
};
const test_list kernel_tests = {tests, DF_COUNT(tests)};
