/* Each path's ceiling and estimate, and the choices of --fast. The simulator's clock says nothing
 * of a card's, so these tests give the ceilings themselves. */
#include <math.h>

#include "backend/cuda/rates.h"
#include "cuda/suite.h"
#include "graph/build.h"
#include "graph/ops.h"
#include "pipeline/pipeline.h"
#include "runtime/trial.h"
#include "runtime/work.h"
#include "support/default_set.h"
#include "support/layouts.h"
#include "support/resident.h"

#define BIT(path) (1u << DF_PATH_##path)

static const df_ceilings h100 = {989e12, 1979e12, 3e12, 613e12, 1227e12};
static const df_ceilings rtx_4090 = {165e12, 660e12, 0.9e12, 165e12, 660e12};

/* Enough of a card for the tables, with every path that it has but those that are `off`. */
static const df_device *card(int architecture, unsigned off)
{
    df_cuda *cuda = scratch_new(df_cuda, 1);
    cuda->architecture = architecture;
    for (df_cuda_path path = 0; path < DF_PATH_COUNT; path++)
        off |= (unsigned)!df_cuda_has_arithmetic(&cuda->device, path) << path;
    df_cuda_set_paths(&cuda->device, DF_ALL_PATHS & ~off);
    return &cuda->device;
}

static void require_ceiling(df_kernel_rate rate, const df_ceilings *ceilings, double tera)
{
    df_work work = {0};
    df_work_add(&work, tera * 1e12, rate);
    const double seconds = df_work_seconds(&work, ceilings);
    require(fabs(seconds - 1) < 1e-9, "the ceiling is %g T/s, not %g", tera / seconds, tera);
    assert_true(rate.share > 0 && rate.share < 1);
}

/* Of a format that takes `operand`, with one scale or with one for each row. */
static df_weight weight_of(df_operand operand, int64_t scales)
{
    static const float values[8] = {1, 2};
    static const df_weight_format *const formats[DF_OPERAND_COUNT] = {
        [DF_OPERAND_FLOAT] = &df_format_bf16,
        [DF_OPERAND_INT8] = &df_format_int8,
        [DF_OPERAND_FP8] = &df_format_fp8,
        [DF_OPERAND_NVFP4] = &df_format_nvfp4};
    df_weight weight = {formats[operand], 8, 8, .part_count = 1};
    weight.parts[0].row_scales = (df_array){values, DF_F32, scales};
    return weight;
}

static bool gains(const df_device *device, df_operand operand, int64_t scales)
{
    const df_weight weight = weight_of(operand, scales);
    return df_cuda_gains_by_int8(device, &weight);
}

static df_kernel_rate linear_on(const df_device *device, df_operand operand)
{
    const df_weight weight = weight_of(operand, 1);
    df_graph g = df_graph_new(&weight, 1);
    const df_node linear = {DF_OP_LINEAR, DF_INPUTS(df_input(&g, DF_BF16, DF_SHAPE(8, 8))),
                            .attrs.operand = operand};
    const df_kernel_rate rate = df_cuda_linear_rate(device, &g, &linear);
    df_graph_free(&g);
    return rate;
}

static df_kernel_rate attention_on(const df_device *device, df_attention_mode mode)
{
    const df_node node = {mode == DF_ATTENTION_EXACT ? DF_OP_ATTENTION : DF_OP_FAST_ATTENTION,
                          .attrs.attention.mode = mode,
                          .layout = df_layout_dense(DF_BF16, DF_SHAPE(8, 1, 128))};
    return df_cuda_attention_rate(device, &node);
}

static void rates_hold_each_path_against_its_own_instructions(void **state)
{
    (void)state;
    const df_device *hopper = card(90, 0), *ada = card(89, 0);
    const df_device *bare =
        card(90, ~(BIT(GEMM_BF16) | BIT(GEMM_INT8) | BIT(FLASH)) & (BIT(FIRST_MODE) - 1));
    require_ceiling(linear_on(hopper, DF_OPERAND_FLOAT), &h100, 989);
    require_ceiling(linear_on(hopper, DF_OPERAND_INT8), &h100, 1979);
    require_ceiling(linear_on(hopper, DF_OPERAND_FP8), &h100, 1979);
    require_ceiling(attention_on(hopper, DF_ATTENTION_EXACT), &h100, 989);
    require_ceiling(attention_on(hopper, DF_ATTENTION_SOL_INT8), &h100, 1979);
    require_ceiling(attention_on(hopper, DF_ATTENTION_SOL), &h100, 613);
    require_ceiling(linear_on(bare, DF_OPERAND_FLOAT), &h100, 613);
    require_ceiling(linear_on(bare, DF_OPERAND_INT8), &h100, 1227);
    require_ceiling(attention_on(bare, DF_ATTENTION_EXACT), &h100, 613);
    require_ceiling(attention_on(bare, DF_ATTENTION_SOL_INT8), &h100, 1227);
    require_ceiling(linear_on(card(89, BIT(CUBLASLT_FP8)), DF_OPERAND_FP8), &rtx_4090, 330);
    require_ceiling(linear_on(card(120, 0), DF_OPERAND_NVFP4), &rtx_4090, 1320);
    require_ceiling(attention_on(ada, DF_ATTENTION_INT8), &rtx_4090, 660);
    require_ceiling(attention_on(card(86, 0), DF_ATTENTION_SAGE2), &rtx_4090, 440);
}

static void rates_say_when_int8_is_quicker(void **state)
{
    (void)state;
    static const struct {
        int architecture;
        unsigned off;
        bool gains[DF_OPERAND_COUNT];
    } cases[] = {
#define GAINS(floats, fp8, nvfp4)                                                                  \
    {[DF_OPERAND_FLOAT] = (floats), [DF_OPERAND_FP8] = (fp8), [DF_OPERAND_NVFP4] = (nvfp4)}
        {86, 0, GAINS(true, true, true)},
        {89, 0, GAINS(true, true, true)},
        {89, BIT(GEMM_INT8), GAINS(false, false, false)},
        {90, 0, GAINS(true, false, true)},
        {100, 0, GAINS(true, false, false)},
        {100, BIT(CUBLASLT_INT8), GAINS(false, false, false)},
        {103, 0, GAINS(false, false, false)},
        {120, 0, GAINS(true, true, false)},
        {120, BIT(CUBLASLT_NVFP4), GAINS(true, true, true)},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        for (df_operand operand = 0; operand < DF_OPERAND_COUNT; operand++)
            require(gains(card(cases[i].architecture, cases[i].off), operand, 1) ==
                        cases[i].gains[operand],
                    "case %zu is wrong for operand %d", i, operand);
    /* Of cuBLASLt's paths, only one takes several scales. */
    assert_false(gains(card(90, 0), DF_OPERAND_FP8, 8));
    assert_true(gains(card(90, BIT(CUBLASLT_FP8_ROWS)), DF_OPERAND_FP8, 8));
    assert_true(gains(card(120, 0), DF_OPERAND_NVFP4, 8));
    assert_false(df_cuda_gains_by_fast_attention(card(100, 0)));
    assert_true(df_cuda_gains_by_fast_attention(card(100, BIT(CUDNN))));
}

static void rates_are_those_of_the_paths_that_run(void **state)
{
    (void)state;
    static const char *const lists[] = {"all", "all,-gemm_int8_wgmma,-cublaslt_fp8_rows",
                                        "all,-cublaslt"};
    static const struct {
        const df_weight_format *format;
        df_precision precision;
        df_operand operand;
    } cases[] = {{&df_format_bf16, DF_PRECISION_BF16, DF_OPERAND_FLOAT},
                 {&df_format_int8, DF_PRECISION_NATIVE, DF_OPERAND_INT8},
                 {&df_format_fp8, DF_PRECISION_NATIVE, DF_OPERAND_FP8},
                 {&df_format_nvfp4, DF_PRECISION_NATIVE, DF_OPERAND_NVFP4},
                 {&df_format_bf16, DF_PRECISION_FP8, DF_OPERAND_FP8}};
    for (size_t i = 0; i < DF_COUNT(lists) * DF_COUNT(cases); i++) {
        const __auto_type c = cases[i % DF_COUNT(cases)];
        const df_weight weight = weight_of(c.format->operand, 1);
        const bool requantised = c.operand != c.format->operand;
        use_paths(lists[i / DF_COUNT(cases)]);
        if (requantised && !(gpu->requantises >> c.operand & 1))
            continue;
        double error;
        assert_ok(
            df_run_trial(gpu, &(df_trial){df_trial_linear, 5, 256, 128, c.format, c.precision},
                         (df_engine_options){.compile.fusions = DF_FUSE_ALL}, &error, &test_error));
        const df_cuda_path path = df_cuda_linear_path(gpu, &weight, c.operand, requantised);
        assert_int_equal(df_cuda_used_paths(gpu) & ~BIT(ROWS), 1u << path);
    }
}

static void rates_are_measured_for_each_instruction(void **state)
{
    (void)state;
    void *buffer = NULL;
    use_paths("all");
    assert_ok(gpu->backend->allocate(gpu, 4 * DF_KIB, &buffer, &test_error));
    const df_ceilings c = gpu->backend->measure(gpu, buffer, 4 * DF_KIB);
    gpu->backend->release(gpu, buffer);
    assert_ok(df_cuda_status((df_cuda *)gpu, &test_error));
    assert_true(c.mma_float_operations > 0 && c.float_operations >= c.mma_float_operations);
    assert_true(c.mma_int8_operations > 0 && c.int8_operations >= c.mma_int8_operations);
    unsigned spinners = 0;
    for (const df_cuda_kernel *k = ((df_cuda *)gpu)->kernels; k; k = k->next)
        spinners += k->function && df_starts_with(k->name, "df_hopper_spin");
    assert_int_equal(spinners, 2 * (gpu_paths >> DF_PATH_GEMM_INT8_WGMMA & 1));
}

#define TINY                                                                                       \
    "denoise --overwrite --device cuda --request fixtures/dit/tiny.request.safetensors --steps 2 " \
    "--diffusion-model fixtures/dit/"
#define BF16 TINY "comfy.safetensors "

static bool simulates_no_b200(void)
{
    return on_simulator() && SIMULATOR(current_profile)().architecture != 100;
}

static void require_choices(const char *command, const char *choices)
{
    assert_string_equal(report_dump(run_report("%s --fast -o fast", command), "fast"), choices);
}

static void fast_follows_the_format_and_the_paths(void **state)
{
    (void)state;
    require_choices(BF16 "--dense-blocks 1", "{'attention': 'sol-int8', 'precision': 'int8'}");
    run_ok(BF16 "--dense-blocks 1 --attention sol-int8 --precision int8 -o spelled");
    assert_true(same_bytes("fast", "spelled"));
    require_choices(TINY
                    "quantised/pruned_int8_convrot.safetensors --cuda-paths all,-attention_sol",
                    "{'attention': 'int8', 'precision': 'auto'}");
    require_choices(BF16 "--cuda-paths all,-attention_int8,-rows",
                    "{'attention': 'sol', 'precision': 'auto'}");
    require_choices(BF16 "--precision f32", "{'attention': 'exact', 'precision': 'f32'}");
}

static void fast_passes_over_modes_that_fail_their_self_tests(void **state)
{
    (void)state;
    setenv("GPUSIM_PLANT", "df_quantise_rows:0", 1);
    const outcome result = run_ok(BF16 "--fast --precision bf16 -o out");
    assert_holds(result.err, "--fast passes over a mode of attention: attention_sol_int8 failed");
    assert_holds(result.err, "--fast is --attention sol --precision bf16 here");
}

/* Of the default clip's arithmetic; `*with_fast` is NAN if the plan does not offer --fast. */
static double planned_seconds(df_pipeline *pipeline, const char *words, double *with_fast)
{
    const json_t *report = NULL;
    assert_ok(generate_file(pipeline, "fox", scratch_printf("--dry-run %s", words), NULL, &report));
    const double seconds = report_number(report, "plan/compute_s");
    *with_fast = json_object_get(report_at(report, "plan"), "with_fast")
                     ? report_number(report, "plan/with_fast/compute_s")
                     : NAN;
    print_message("'%s': %.0f s, and %.0f s with --fast; decoding video, %.1f s\n", words, seconds,
                  *with_fast, report_number(report, "plan/stages/3/compute_s"));
    return seconds;
}

/* No kernel can pass the card's peak, and a third of it would be a poor estimate. */
static void forecast_of_fast_is_that_of_its_own_plan(void **state)
{
    (void)state;
    const df_ceilings *peak = SIMULATOR(current_profile)().architecture == 90 ? &h100 : &rtx_4090;
    const double least = 1000 * (41e12 / peak->float_operations + 29.1e12 / peak->int8_operations);
    double offered = NAN, none = 0;
    write_default_set();
    df_pipeline *pipeline = open_pipeline(COMFYUI_MODELS, "--device cuda --allow-zeros");
    pipeline->rates = (df_rates){*peak, .upload = 25e9};
    const double exact = planned_seconds(pipeline, "", &offered);
    const double fast = planned_seconds(pipeline, "--fast", &none);
    df_pipeline_close(pipeline);
    assert_true(exact > least && exact < 3 * least);
    assert_true(fast < 0.75 * exact && fabs(offered / fast - 1) < 0.1);
    assert_true(isnan(none));
}

static void forecast_of_fast_counts_vsa_in_8_bits(void **state)
{
    (void)state;
    double offered = NAN, none = 0;
    run_ok("synth --part all --attention vsa -o gated");
    df_pipeline *pipeline =
        open_pipeline("gated", "--device cuda --precision bf16 --width 1344 --height 768");
    pipeline->rates = (df_rates){SIMULATOR(current_profile)().architecture == 90 ? h100 : rtx_4090};
    const double usual = planned_seconds(pipeline, "", &offered);
    const double fast = planned_seconds(pipeline, "--fast", &none);
    df_pipeline_close(pipeline);
    assert_true(offered < usual && fabs(offered / fast - 1) < 0.1);
}

static void forecast_with_fast_is_printed(void **state)
{
    (void)state;
    const char *command = scratch_printf(
        "generate --device cuda -d %s -W 32 -H 32 --frames 5 --steps 1 -p fox --dry-run",
        lay_out_comfyui("fixtures"));
    assert_holds(run_ok("%s", command).out, "With --fast, about");
    assert_lacks(run_ok("%s --attention exact --precision auto", command).out, "--fast");
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(rates_hold_each_path_against_its_own_instructions),
    cmocka_unit_test(rates_say_when_int8_is_quicker),
    with_gpu(rates_are_those_of_the_paths_that_run),
    with_gpu(rates_are_measured_for_each_instruction),
    only_if(simulates_no_b200, cmocka_unit_test(fast_follows_the_format_and_the_paths)),
    only_if(simulates_no_b200,
            with_own_verdicts(fast_passes_over_modes_that_fail_their_self_tests)),
    only_if(simulates_no_b200, cmocka_unit_test(forecast_with_fast_is_printed)),
    only_if(simulates_no_b200, cmocka_unit_test(forecast_of_fast_is_that_of_its_own_plan)),
    only_if(simulates_no_b200, cmocka_unit_test(forecast_of_fast_counts_vsa_in_8_bits)),
};
const test_list rate_tests = {tests, DF_COUNT(tests)};
