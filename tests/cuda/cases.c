/* The commands on a GPU, against upstream's results. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "cuda/suite.h"
#include "support/modulation_case.h"
#include "support/tensors.h"

#define BF16_LIMIT 0.015
#define DENOISE                                                                                    \
    "denoise --overwrite --device cuda --steps 4 --diffusion-model cases/dit/%s --request "        \
    "cases/dit/%s.request.safetensors"

static void denoise(const char *model, const char *request, const char *options,
                    const char *expected, double limit)
{
    const outcome result = run_ok(DENOISE " -o out %s", model, request, options);
    assert_lacks(result.err, "warning");
    require_close_latents("out", scratch_printf("cases/dit/%s.expected.safetensors", expected),
                          limit, result.arguments);
}

static void cases_denoise(void **state)
{
    (void)state;
    static const char *const names[] = {"tiny", "outlier", "first_last"};
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        denoise("comfy.safetensors", names[i], "", names[i], BF16_LIMIT);
        denoise("comfy_pruned.safetensors", names[i], "--cuda-paths all,-cublaslt,-cudnn",
                scratch_printf("%s.pruned", names[i]), BF16_LIMIT);
    }
}

static void variants_denoise_in_every_way(void **state)
{
    (void)state;
    denoise("official", "tiny", "--qk-layout token --mlp-chunk 10 --query-chunk 15", "tiny",
            BF16_LIMIT);
    denoise("diffusers", "tiny", "--precision f32", "tiny", 2e-5);
    denoise("comfy.safetensors", "tiny", "--fusion generated", "tiny", BF16_LIMIT);
    denoise("comfy.safetensors", "tiny", "--fusion off", "tiny", BF16_LIMIT);
    denoise("comfy.safetensors", "tiny", "--precision int8", "tiny", 0.02);
    denoise("quantised/pruned_int8_convrot.safetensors", "t2va", "", "quantised/t2va.int8_convrot",
            BF16_LIMIT);
    denoise("quantised/pruned_nvfp4.safetensors", "t2va", "--precision bf16",
            "quantised/t2va.nvfp4", BF16_LIMIT);
}

static int64_t streamed(const json_t *report)
{
    return report_integer(report, "memory/device/streamed_weight_bytes");
}

/* Lowers the budget to just under each plan in turn, until nothing fits. Returns the last plan's
 * bytes, at which every weight is streamed. */
static int64_t walk_plans(const char *command, int64_t planned, bool compare)
{
    const json_t *report = NULL;
    int plans = 0;
    for (;; plans++) {
        const outcome result =
            run("%s -o streamed --max-vram %" PRId64 " --json -", command, planned - 1);
        if (result.status != 0) {
            assert_int_equal(result.status, DF_BAD_INPUT);
            assert_holds(result.err, "the minimum for this job is");
            break;
        }
        report = scratch_keep(json_loads(result.out, 0, NULL));
        require(!compare || same_bytes("resident", "streamed"), "%s: other latents",
                result.arguments);
        assert_true(report_integer(report, "memory/device/planned_bytes") < planned);
        planned = report_integer(report, "memory/device/planned_bytes");
    }
    assert_true(plans > 1);
    assert_int_equal(report_integer(report, "memory/device/resident_weight_bytes"), 0);
    return planned;
}

static void check_streaming(bool every_plan)
{
    static const char *const ways[][2] = {
        {"int8-convrot", ""}, {"bf16", "--precision int8"}, {"nvfp4", ""}};
    run_ok("synth --request -W 64 -H 64 --frames 5 --text-tokens 3 -o request");
    for (size_t i = 0; i < DF_COUNT(ways); i++) {
        run_ok("synth --blocks 5 --format %s -o model", ways[i][0]);
        const char *command = scratch_printf("denoise --overwrite --device cuda --steps 2 "
                                             "--diffusion-model model --request request %s",
                                             ways[i][1]);
        const json_t *report = run_report("%s -o resident", command);
        const int64_t planned = report_integer(report, "memory/device/planned_bytes");
        assert_int_equal(streamed(report), 0);
        if (every_plan) {
            walk_plans(command, planned, true);
            continue;
        }
        setenv("GPUSIM_SKIP_KERNELS", "1", 1);
        const int64_t least = walk_plans(command, planned, false);
        unsetenv("GPUSIM_SKIP_KERNELS");
        assert_int_equal(remove("streamed"), 0);
        report = run_report("%s -o streamed --max-vram %" PRId64, command, least);
        assert_int_equal(report_integer(report, "memory/device/resident_weight_bytes"), 0);
        require(same_bytes("resident", "streamed"), "%s: other latents", command);
    }
}

static void cases_give_the_same_latents_resident_and_streamed(void **state)
{
    (void)state;
    check_streaming(false);
}

/* The plans between those two ends do not depend on the card. */
static void jobs_give_the_same_latents_under_every_budget(void **state)
{
    (void)state;
    check_streaming(true);
}

static void cases_of_attention(void **state)
{
    (void)state;
    static const char *const choices[] = {"all", "flash"};
    int count = 0;
    for (const char **path = find_files("cases/attention/*.safetensors"); *path; path++, count++)
        for (size_t i = 0; i < DF_COUNT(choices); i++) {
            run_ok("op attention --device cuda --input %s -o result --cuda-paths %s", *path,
                   choices[i]);
            const double error = tensor_error(tensors_get(tensors_load("result"), "out"),
                                              tensors_get(tensors_load(*path), "exact"));
            require(error <= 0.004, "%s on %s: %g from exact", *path, choices[i], error);
        }
    assert_true(count >= 10);
}

static void jobs_modulate(void **state)
{
    (void)state;
    const json_t *cases = scratch_keep(json_load_file("cases/fusion/cases.json", 0, NULL));
    assert_true(json_array_size(cases) > 0);
    for (size_t i = 0; i < json_array_size(cases); i++)
        require_modulation_case(json_array_get(cases, i), "--device cuda");
}

static void jobs_are_profiled(void **state)
{
    (void)state;
    const json_t *report =
        run_report("profile block --device cuda --preset tiny --rows 48 --iterations 1");
    assert_string_equal(report_text(report, "environment/device"), "cuda");
    assert_holds(report_text(report, "environment/kernels/activations"), "bf16");
    assert_true(report_number(report, "timings/attention_kernel/p50_s") > 0);
    assert_true(report_number(report, "ceilings/int8_operations_per_s") > 0);
    assert_int_equal(report_integer(report, "warmup"), 3);
    if (on_simulator()) /* on a card, other processes move the free memory too */
        assert_true(report_integer(report, "memory/device/observed_bytes") > 0);
    assert_non_null(report_text(report, "environment/libraries/nvrtc"));
}

static void jobs_are_traced_and_replayed(void **state)
{
    (void)state;
#define ON_GPU "--device cuda --diffusion-model fixtures/dit/comfy_pruned.safetensors "
    run_ok("denoise --overwrite " ON_GPU
           "--request fixtures/dit/tiny.request.safetensors --steps 2 -o out "
           "--save-trace trace --trace-step 1 --trace-block 1");
    const json_t *report = run_report("profile block " ON_GPU "--trace trace --skip-stages");
    assert_true(json_is_true(report_at(report, "trace/matched")));
    assert_int_equal(report_integer(report, "iterations"), 10);

    report = run_report("profile block " ON_GPU "--trace trace --skip-stages --device cpu");
    assert_string_equal(report_text(report, "trace/changed"), "device");
    assert_true(report_number(report, "trace/rel_l2") <= 0.01);
    report = run_report("profile step " ON_GPU "--rows 8 --warmup 0 --iterations 1 "
                        "--chrome-trace timeline");
    assert_true(report_number(report, "blocks/1/timing/p50_s") > 0);
    scratch_keep(json_load_file("timeline", 0, NULL));
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(cases_denoise),
    cmocka_unit_test(variants_denoise_in_every_way),
    cmocka_unit_test(cases_give_the_same_latents_resident_and_streamed),
    cmocka_unit_test(cases_of_attention),
    cmocka_unit_test(jobs_give_the_same_latents_under_every_budget),
    cmocka_unit_test(jobs_modulate),
    cmocka_unit_test(jobs_are_profiled),
    cmocka_unit_test(jobs_are_traced_and_replayed),
};
const test_list case_tests = {tests, DF_COUNT(tests)};
