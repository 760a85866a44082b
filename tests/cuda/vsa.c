/* VSA against its definition, and in the commands. */
#include "support/vsa.h"

#include <math.h>
#include <string.h>

#include "cuda/attention.h"

enum { C = DF_FAST_HEAD };

/* Of the worst row: the rounding to BF16, or INT8's own error. */
static double limit_of(df_attention_mode mode)
{
    return mode == DF_ATTENTION_VSA ? 0.01 : 0.035;
}

static void check_modes(vsa_problem p)
{
    const vsa_result want = vsa_model(&p);
    EACH_VSA_MODE (mode) {
        p.mode = mode;
        const vsa_result got = vsa_run(&p, gpu, (evaluation){0});
        assert_true(require_vsa(&p, &got, &want, limit_of(mode)) <= limit_of(mode) / 2);
    }
    assert_true(gpu->spot_checks.launches > 0 && gpu->spot_checks.worst_share < 0.5);
}

static void attention_in_tiles_takes_every_kind_of_layout(void **state)
{
    (void)state;
    static const vsa_layout layouts[] = {
        {{{1, 1, 1}}, 0.9},
        /* Several videos, of which one starts within a word of routes and ends in the next. */
        {{{0, 0, 3}, {1, 5, 41}, {0, 0, 65}, {2, 1, 57}, {3, 2, 1}}, 0.8},
        /* Tiles of two blocks, of which the second is whole, short or empty. */
        {{{0, 0, 20}, {5, 4, 13}}, 0.6, true},
    };
    for (size_t i = 0; i < DF_COUNT(layouts); i++)
        check_modes(vsa_problem_new(layouts[i], i ? 1 : 2));
    assert_int_equal(df_cuda_used_paths(gpu) >> DF_PATH_ATTENTION_WGMMA & 1, has_wgmma());
}

/* The kernels that score and weigh tiles take 128 at a time. Most keys are zeros, which tie. */
static void attention_in_tiles_chooses_among_many(void **state)
{
    (void)state;
    const vsa_problem p = vsa_problem_new((vsa_layout){{{1, 1, 521}}, 0.98}, 1);
    memset(p.k + INT64_C(8) * C, 0, sizeof(float) * 508 * C);
    const vsa_result got = vsa_run(&p, gpu, (evaluation){0}), want = vsa_model(&p);
    require_vsa(&p, &got, &want, limit_of(p.mode));
}

static void attention_in_tiles_takes_any_list_and_no_empty_slot(void **state)
{
    (void)state;
    vsa_problem p = vsa_problem_new((vsa_layout){{{0, 0, 129}, {5, 7, 4}, {0, 0, 63}}, 0.9}, 1);
    vsa_give_lists(&p);
    vsa_make_logits_far(&p);
    p.gate = NULL;
    check_modes(p);
    if (has_wgmma()) {
        leave_out_wgmma();
        p.mode = DF_ATTENTION_VSA_INT8;
        const vsa_result got = vsa_run(&p, gpu, (evaluation){0}), want = vsa_model(&p);
        require_vsa(&p, &got, &want, limit_of(p.mode));
    }
}

static void attention_in_tiles_gives_the_same_bytes_in_chunks_and_keeps_a_nan(void **state)
{
    (void)state;
    EACH_VSA_MODE (mode) {
        vsa_problem p = vsa_problem_new((vsa_layout){{{0, 0, 9}, {5, 4, 5}}, 0.5}, 1);
        p.mode = mode;
        assert_memory_equal(vsa_run(&p, gpu, (evaluation){.chunk_rows = 70}).out,
                            vsa_run(&p, gpu, (evaluation){0}).out, sizeof(float) * 109 * C);
        p.k[100 * C + 5] = NAN;
        assert_true(isnan(vsa_run(&p, gpu, (evaluation){0}).out[20 * C + 5]));
    }
}

static void attention_in_tiles_matches_the_case(void **state)
{
    (void)state;
    require_vsa_case(DF_ATTENTION_VSA, gpu, (evaluation){0}, 0.005);
    require_vsa_case(DF_ATTENTION_VSA_INT8, gpu, (evaluation){0}, 0.018);
}

#define DENOISE                                                                                    \
    "denoise " ANEW "--recipe none --diffusion-model gated --steps 1 --vsa-sparsity 0.6 "          \
    "--request fixtures/dit/first_last.request.safetensors "
#define ON_GPU DENOISE "--device cuda -o out "

static void attention_in_tiles_runs_in_the_commands(void **state)
{
    (void)state;
    write_gated("fixtures/dit/comfy.safetensors", "gated");
    run_ok(DENOISE "--device cpu --precision f32 --attention vsa -o want");
    assert_holds(report_dump(run_report(ON_GPU "--attention vsa"), "environment/kernels"),
                 "attention_vsa_bf16");
    require_close_latents("out", "want", 0.015, "vsa");
    assert_string_equal(report_text(run_report(ON_GPU "--fast --precision bf16"), "fast/attention"),
                        "vsa-int8");
    require_close_latents("out", "want", 0.015, "vsa-int8");
    run_refused("attention_vsa_int8, which is left out",
                ON_GPU "--attention vsa-int8 --cuda-paths -attention_vsa");
    run_refused("VSA has no F32 kernels", ON_GPU "--attention vsa --precision f32");
}

/* The faults come once the self-tests have passed. That in the routes needs 16 tiles. */
static void spot_checks_stop_a_run_whose_tiles_are_wrong(void **state)
{
    (void)state;
    static const char *const cases[][4] = {
        {"df_tile_rows", "vsa", "df_tile_rows", "--device cpu"},
        {"df_tile_means", "vsa", "df_tile_means", "--device cpu"},
        {"df_tile_scores", "vsa", "df_tile_scores", "--device cpu"},
        {"df_keep_tiles", "vsa", "df_keep_tiles", "--device cpu"},
        {"df_coarse", "vsa", "df_coarse", "--device cpu"},
        {"df_untile", "vsa", "df_untile", "--device cpu"},
        {"df_fast_attention", "vsa", "attention_vsa_bf16", "--device cpu"},
        {"df_quantise_rows", "vsa-int8", "attention_vsa_int8", "--attention vsa"},
    };
    run_ok("synth --attention vsa --heads 1 --blocks 1 -o model");
    run_ok("synth --request -W 2048 -H 32 --still --text-tokens 9 -o request");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const char *command =
            scratch_printf("denoise " ANEW "--device cuda --diffusion-model model --request "
                           "request --steps 1 --attention %s -o out",
                           cases[i][1]);
        unsetenv("GPUSIM_PLANT");
        if (i == 0 || strcmp(cases[i][1], cases[i - 1][1]) != 0)
            run_ok("%s", command);
        setenv("GPUSIM_PLANT", scratch_printf("%s:0", cases[i][0]), 1);
        const outcome result =
            run_failing(DF_FAILED, scratch_printf("the kernel %s gives wrong results", cases[i][2]),
                        "%s", command);
        assert_holds(result.err, scratch_printf("%s avoids it", cases[i][3]));
    }
}

static const struct CMUnitTest tests[] = {
    with_gpu(attention_in_tiles_takes_every_kind_of_layout),
    with_gpu(attention_in_tiles_chooses_among_many),
    with_gpu(attention_in_tiles_takes_any_list_and_no_empty_slot),
    with_gpu(attention_in_tiles_gives_the_same_bytes_in_chunks_and_keeps_a_nan),
    only_if(has_larger_cases, with_gpu(attention_in_tiles_matches_the_case)),
    cmocka_unit_test(attention_in_tiles_runs_in_the_commands),
    only_if(on_simulator, with_staging(spot_checks_stop_a_run_whose_tiles_are_wrong)),
};
const test_list vsa_tests = {tests, DF_COUNT(tests)};
