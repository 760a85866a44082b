/* Quantised and sparse attention against upstream's results, and in the commands. */
#include <string.h>

#include "cuda/attention.h"
#include "support/tensors.h"

static double error_of(const attention_result *r, const tensor_file *file, const char *name)
{
    const tensor *want = tensors_get(file, name);
    return relative_error(r->out, tensor_floats(want), want->count);
}

static void require_mask(const attention_result *r, const tensor *mask, const char *name)
{
    const int64_t blocks = mask->shape.dims[2], words = df_route_words(blocks * DF_FAST_BLOCK);
    for (int64_t row = 0; row < mask->count / blocks; row++) {
        const int32_t *routes = r->routes + row * words;
        int count = 0;
        for (int64_t j = 0; j < blocks; j++) {
            const int exact = (int)((uint32_t)routes[1 + j / 32] >> j % 32 & 1);
            require(exact == ((const uint8_t *)mask->data)[row * blocks + j],
                    "%s: block %d of row %d is routed wrongly", name, (int)j, (int)row);
            count += exact;
        }
        assert_int_equal(routes[0], count);
    }
}

static void check_case(const char *name, const json_t *facts)
{
    const tensor_file *file = tensors_load(scratch_printf("cases/attention/%s.safetensors", name));
    const int64_t rows = report_integer(facts, "S");
    attention_problem p = {
        {.tau = 1, .prefix_rows = report_integer(facts, "prefix_rows"), rows, rows},
        report_integer(facts, "H"),
        {tensor_floats(tensors_get(file, "q")), tensor_floats(tensors_get(file, "k")),
         tensor_floats(tensors_get(file, "v"))}};
    attention_result r[DF_ATTENTION_SOL_INT8 + 1];
    EACH_MODE (mode) {
        p.method.mode = mode;
        r[mode] = attend_on(gpu, &p);
    }
    const double sage = 1.15 * report_number(facts, "errors/sage2/rel_l2") + 0.001;
    const double int8 = 1.2 * report_number(facts, "errors/int8_pv_rotated/rel_l2") + 0.001;
    const double sol = strcmp(name, "k_bias") == 0 ? 0.01 : 0.005;
    const struct {
        df_attention_mode mode;
        const char *against;
        double limit;
    } checks[] = {
        {DF_ATTENTION_SAGE2, "exact", sage},
        {DF_ATTENTION_INT8, "exact", int8},
        {DF_ATTENTION_SOL, "sol", sol},
        {DF_ATTENTION_SOL_INT8, "sol", sage + sol}, /* the limit for any 8-bit kernel, and Sol's */
        {DF_ATTENTION_SAGE2, "sage2", 0.005},       /* which has E4M3 values */
    };
    double errors[DF_COUNT(checks)];
    for (size_t i = 0; i < DF_COUNT(checks); i++) {
        errors[i] = error_of(&r[checks[i].mode], file, checks[i].against);
        require(errors[i] <= checks[i].limit || (i == 4 && gpu->lacks_fp8),
                "%s, mode %d: %g from %s", name, checks[i].mode, errors[i], checks[i].against);
    }
    print_message("%-10s sage2 %.4f, int8 %.4f; from sol: sol %.4f, sol-int8 %.4f; from the sage2 "
                  "model %.4f\n",
                  name, errors[0], errors[1], errors[2], errors[3], errors[4]);
    require_mask(&r[DF_ATTENTION_SOL], tensors_get(file, "sol_mask"), name);
    require_mask(&r[DF_ATTENTION_SOL_INT8], tensors_get(file, "sol_mask"), name);
}

static void attention_matches_the_cases(void **state)
{
    (void)state;
    json_t *cases =
        report_at(scratch_keep(json_load_file("cases/attention/errors.json", 0, NULL)), "cases");
    const char *name;
    json_t *facts;
    assert_true(json_object_size(cases) > 0);
    json_object_foreach(cases, name, facts) check_case(name, facts);
}

#define DENOISE                                                                                    \
    "denoise --overwrite --device cuda --steps 4 --diffusion-model "                               \
    "fixtures/dit/comfy.safetensors --request "                                                    \
    "fixtures/dit/tiny.request.safetensors -o out"

static void attention_runs_in_the_commands(void **state)
{
    (void)state;
    const json_t *report = run_report(DENOISE " --attention sol-int8 --dense-blocks 1");
    assert_holds(report_dump(report, "environment/kernels"), "attention_sol_int8");
    require_close_latents("out", "fixtures/dit/tiny.expected.safetensors", 0.015, "sol-int8");
    assert_int_equal(rename("out", "fused"), 0);
    run_ok(DENOISE " --attention sol-int8 --dense-blocks 1 --fusion on,-attention_prep");
    assert_true(same_bytes("out", "fused"));
    run_refused("attention_sage2, which is left out",
                DENOISE " --attention sage2 --cuda-paths -attention");
    run_refused("only with --attention exact", DENOISE " --attention int8 --precision f32");

    report = run_report("profile attention --device cuda --attention int8 --preset tiny --rows 130 "
                        "--warmup 0 --iterations 1 --skip-tail-study --cuda-profiler-capture");
    const bool wgmma = has_wgmma();
    assert_string_equal(report_text(report, "schedule/kernel"),
                        wgmma ? "attention_wgmma" : "attention_int8");
    assert_int_equal(report_integer(report, "schedule/query_tile"), wgmma ? 64 : 128);
    assert_int_equal(report_integer(report, "schedule/shared_bytes"), wgmma ? 73984 : 49216);
    assert_lacks(report_dump(report, "differences"), "false");
}

/* The first fault is beyond the end of any self-test's result. */
static void attention_on_wgmma_is_checked_and_can_be_avoided(void **state)
{
    (void)state;
    run_ok("synth -o model --blocks 1 --heads 2");
    run_ok("synth --request -o request -W 192 -H 128 --frames 22 --text-tokens 16");
    const char *command =
        "denoise --overwrite --device cuda --diffusion-model model --request request "
        "--steps 1 --attention int8";
    setenv("GPUSIM_PLANT", "df_hopper_attention:100000", 1);
    const outcome wrong = run_failing(DF_FAILED, "the kernel attention_wgmma gives wrong results",
                                      "%s -o out", command);
    assert_holds(wrong.err, "--cuda-paths all,-attention_wgmma avoids it");
    run_ok("%s -o avoided --cuda-paths all,-attention_wgmma", command);

    setenv("GPUSIM_PLANT", "df_hopper_attention:0", 1);
    assert_int_equal(run("doctor").status, 3);
    assert_holds(run_ok("%s -o fallen", command).err, "attention_wgmma failed its self-test");
    assert_true(same_bytes("fallen", "avoided"));
}

static const struct CMUnitTest tests[] = {
    only_if(
        on_simulator,
        only_if(has_wgmma, with_own_verdicts(attention_on_wgmma_is_checked_and_can_be_avoided))),
    with_gpu(attention_matches_the_cases),
    cmocka_unit_test(attention_runs_in_the_commands),
};
const test_list attention_case_tests = {tests, DF_COUNT(tests)};
