/* Models with VSA's gates, in whole jobs. */
#include "support/resident.h"
#include "support/vsa.h"
#include "support/weights.h"

#define DENOISE "denoise " ANEW "--precision f32 --recipe none "
#define PLAIN "fixtures/dit/comfy.safetensors"
#define T2VA "--request fixtures/dit/t2va.request.safetensors "
#define GATED DENOISE T2VA "--steps 1 --diffusion-model gated "
#define SYNTHETIC DENOISE "--request request --steps 1 --attention vsa --diffusion-model "
#define CLIP "generate -d models -W 160 -H 32 --frames 5 --steps 1 -p fox "

static int set_up(void **state)
{
    scratch_enter(state);
    write_gated(PLAIN, "gated");
    run_ok("synth --attention vsa --heads 2 -o synthetic");
    run_ok("synth --request -W 160 -H 96 --frames 22 --text-tokens 9 -o request");
    return 0;
}

/* Keyframes share their tiles, and each reference's video is a region of its own. */
static void prompts_keyframes_and_references_match_the_formulas(void **state)
{
    (void)state;
    static const char *const cases[] = {"t2va", "first_last", "ref2va_video"};
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        run_ok(DENOISE "--diffusion-model gated --attention vsa --vsa-sparsity 0.6 --steps 4 "
                       "--request fixtures/dit/%s.request.safetensors -o out",
               cases[i]);
        require_close_latents("out",
                              scratch_printf("fixtures/dit/%s.vsa.expected.safetensors", cases[i]),
                              2e-5, cases[i]);
    }
}

static void dropping_nothing_with_zero_gates_is_the_dense_model(void **state)
{
    (void)state;
    rewrite(PLAIN, "zeros",
            EDITS(PUT("blocks.0.attn.to_gate_compress.weight", DF_BF16, 256, 32),
                  PUT("blocks.1.attn.to_gate_compress.weight", DF_BF16, 256, 32)));
    run_ok(DENOISE T2VA
           "--steps 4 --diffusion-model zeros --attention vsa --vsa-sparsity 0 -o out");
    require_close_latents("out", "fixtures/dit/t2va.expected.safetensors", 2e-5, "zeros");
}

static void budgets_chunks_and_fusion_change_no_byte(void **state)
{
    (void)state;
    static const char *const modes[] = {"vsa", "vsa-int8"};
    for (size_t i = 0; i < DF_COUNT(modes); i++) {
        const char *command = scratch_printf(GATED "--attention %s", modes[i]);
        run_ok("%s -o %s", command, modes[i]);
        run_ok("%s -o out --fusion on,-attention_prep --query-chunk 37 --qk-layout token", command);
        assert_true(same_bytes("out", modes[i]));
        const int64_t least = least_budget(scratch_printf("%s -o out --threads 3", command));
        const json_t *report = run_report("%s -o out --threads 3 --max-memory %ld", command, least);
        assert_true(same_bytes("out", modes[i]));
        assert_true(SANITIZED || report_integer(report, "memory/observed_bytes") <= least);
    }
    assert_false(same_bytes("vsa", "vsa-int8"));
    run_ok(GATED "--attention vsa --fusion off -o out");
    require_close_latents("out", "vsa", 2e-5, "no fusion");
}

static bool stop_in_the_second_step(void *user, const df_progress *progress)
{
    (void)user;
    return progress->step < 2;
}

static void a_stopped_run_resumes_to_the_same_bytes(void **state)
{
    (void)state;
    const char *words = "--recipe none --steps 3 --attention vsa-int8 --vsa-sparsity 0.5";
    const char *command = scratch_printf("denoise --diffusion-model gated " T2VA "%s", words);
    df_options *options = options_from(DF_TASK_DENOISE, words);
    assert_int_equal(df_denoise("gated", "fixtures/dit/t2va.request.safetensors", "stopped",
                                options, &(df_observer){NULL, stop_in_the_second_step}, NULL,
                                &test_error),
                     DF_CANCELLED);
    df_options_free(options);
    assert_true(report_integer(run_report("%s -o stopped", command), "resumed_steps") > 0);
    run_ok("%s -o whole", command);
    assert_true(same_bytes("stopped", "whole"));
}

static void gates_may_be_in_any_format_and_survive_convert(void **state)
{
    (void)state;
    static const char *const formats[] = {"int8-convrot", "nvfp4", "q4_k"};
    const char *gates = "blocks.*.attn.to_gate_compress.weight";
    for (size_t i = 0; i < DF_COUNT(formats); i++) {
        if (i == 0)
            run_ok("convert synthetic --format %s -o model", formats[i]);
        else
            run_ok("synth --attention vsa --heads 2 --format %s -o model", formats[i]);
        run_ok(SYNTHETIC "model --vsa-sparsity 0 -o %s", formats[i]);
        if (i == 2) /* a GGUF file cannot be copied as safetensors */
            continue;
        assert_int_equal(write_decoded("model", "decoded", gates), 2);
        run_ok(SYNTHETIC "decoded --vsa-sparsity 0 -o out");
        require_close_latents(formats[i], "out", 2e-5, formats[i]);
    }
    run_ok(SYNTHETIC "synthetic --vsa-sparsity 0 -o out");
    require_close_latents(formats[0], "out", 0.01, "converted");
}

static void a_trace_replays_with_its_sparsity_and_its_gate(void **state)
{
    (void)state;
#define REPLAY "profile block --trace trace --warmup 0 --iterations 1 --diffusion-model "
    run_ok(GATED "--attention vsa --vsa-sparsity 0.5 -o out --save-trace trace");
    const json_t *report = run_report(REPLAY "gated");
    assert_string_equal(report_dump(report, "trace/matched"), "true");
    assert_true(report_number(report, "timings/attn_gate_proj/operations") == 2.0 * 261 * 256 * 32);
    assert_string_equal(report_dump(run_report(REPLAY "gated --vsa-sparsity 0.9"), "trace/matched"),
                        "false");
    run_refused("has other weights there", REPLAY PLAIN);
}

static void fast_keeps_to_vsa_and_the_plan_counts_what_it_drops(void **state)
{
    (void)state;
    run_ok("synth --part all --attention vsa -o models");
    const json_t *report = run_report(CLIP "--fast --vsa-sparsity 0.5 -o clip.safetensors");
    assert_true(df_starts_with(report_text(report, "fast/attention"), "vsa"));
    assert_true(report_number(report, "settings/vsa_sparsity") == 0.5);
    run_refused("--sparse-tau does not apply", CLIP "--fast --sparse-tau 2 --dry-run");
    report = run_report("generate -d models --from clip.safetensors -p fox --dry-run");
    assert_true(report_number(report, "environment/options/vsa_sparsity") == 0.5);

    df_pipeline *pipeline =
        open_pipeline("models", "--attention vsa --steps 1 --width 512 --height 512");
    const json_t *dense = NULL, *sparse = NULL;
    assert_ok(generate_file(pipeline, "fox", "--dry-run --vsa-sparsity 0", NULL, &dense));
    assert_ok(generate_file(pipeline, "fox", "--dry-run", NULL, &sparse));
    df_pipeline_close(pipeline);
    assert_true(report_number(sparse, "plan/stages/1/compute_s") <
                0.9 * report_number(dense, "plan/stages/1/compute_s"));
}

static void a_transformer_gives_the_velocity_of_denoise(void **state)
{
    (void)state;
    const char *words = "--precision f32 --recipe none --attention vsa --vsa-sparsity 0.5";
    df_transformer *transformer = open_transformer("gated", words);
    const dit_case *c = load_dit_case("fixtures/dit/t2va.request.safetensors");
    require_denoise_velocity(prepare_case(transformer, c), c,
                             scratch_printf("--diffusion-model gated %s", words), 0.7);
    df_dit_close(transformer);
}

static void what_does_not_suit_vsa_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {PLAIN " --attention vsa", "lacks their gates (to_gate_compress)"},
        {PLAIN " --vsa-sparsity 0.5", "--vsa-sparsity does not apply without --attention vsa"},
        {PLAIN " --attention sol --vsa-sparsity 0.5", "--vsa-sparsity does not apply"},
        {"gated --attention vsa --dense-steps 1", "--dense-steps does not apply"},
        {"gated --attention vsa --vsa-sparsity 1", "at least 0 and below 1"},
        {"gated --attention vsa --vsa-sparsity nan", "at least 0 and below 1"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], DENOISE T2VA "--steps 1 -o out --diffusion-model %s", cases[i][0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_keyframes_and_references_match_the_formulas),
        cmocka_unit_test(dropping_nothing_with_zero_gates_is_the_dense_model),
        cmocka_unit_test(budgets_chunks_and_fusion_change_no_byte),
        cmocka_unit_test(a_stopped_run_resumes_to_the_same_bytes),
        cmocka_unit_test(gates_may_be_in_any_format_and_survive_convert),
        cmocka_unit_test(a_trace_replays_with_its_sparsity_and_its_gate),
        cmocka_unit_test(fast_keeps_to_vsa_and_the_plan_counts_what_it_drops),
        cmocka_unit_test(a_transformer_gives_the_velocity_of_denoise),
        cmocka_unit_test(what_does_not_suit_vsa_is_refused),
    };
    return cmocka_run_group_tests(tests, set_up, scratch_leave);
}
