/* The first-block cache, through `denoise`. */
#include <signal.h>
#include <unistd.h>

#include "support/masks.h"
#include "support/resident.h"
#include "support/vsa.h"

#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define TINY "fixtures/dit/tiny.request.safetensors"
#define STEPS "--overwrite --steps 8 --precision f32 --threads 1 "
#define DENOISE "denoise --diffusion-model " MODEL " --request " TINY " " STEPS
#define EARLY "--step-cache-warmup 1 "

static const json_t *step_of(const json_t *report, int step)
{
    return report_at(report, scratch_printf("step_cache/steps/%d", step));
}

/* A letter for each step: F for full, s for skipped. */
static const char *pattern_of(const json_t *report)
{
    const int count = (int)json_array_size(report_at(report, "step_cache/steps"));
    char *text = scratch_new(char, count + 1);
    for (int i = 0; i < count; i++)
        text[i] = json_is_true(report_at(step_of(report, i), "skipped")) ? 's' : 'F';
    return text;
}

static void a_cache_that_skips_nothing_changes_no_byte(void **state)
{
    (void)state;
    run_ok(DENOISE "-o plain");
    assert_lacks(run_ok(DENOISE "-o out --step-cache 0").err, "step cache");
    assert_true(same_bytes("out", "plain"));
    const char *said = run_ok(DENOISE "-o out --step-cache 1e-9").err;
    assert_holds(said, "step 2 is full; distance: video 0.");
    assert_holds(said, "nothing was skipped");
    assert_true(same_bytes("out", "plain"));
}

static void a_huge_threshold_leaves_it_to_the_limits(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"", "FFFFssFF"},
                                           {EARLY, "FssFssFF"},
                                           {"--step-cache-warmup 2 --step-cache-run 1", "FFsFsFsF"},
                                           {EARLY "--step-cache-run 9", "FssssssF"}};
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_string_equal(
            pattern_of(run_report(DENOISE "-o out --step-cache 999 %s", cases[i][0])), cases[i][1]);
}

/* Without its second block's output, a step is block 0 alone and the saved sum is 0. */
static void a_skipped_step_runs_block_0_and_the_final_layer_and_adds_the_rest(void **state)
{
    (void)state;
    tensor_file *model = tensors_load(MODEL);
    static const char *const layers[] = {"blocks.1.attn.out_proj.weight",
                                         "blocks.1.mlp.fc2.weight"};
    for (size_t i = 0; i < DF_COUNT(layers); i++)
        tensors_put(model, layers[i], DF_BF16, tensors_get(model, layers[i])->shape);
    tensors_save(model, "idle");
    const char *idle = "denoise --allow-zeros --diffusion-model idle --request " TINY " " STEPS;
    run_ok("%s -o first_alone", idle);
    run_ok("%s -o out --step-cache 999 " EARLY, idle);
    assert_true(same_bytes("out", "first_alone"));

    run_ok(DENOISE "-o plain");
    run_ok(DENOISE "-o out --step-cache 999 " EARLY);
    const double error = file_error("out", "plain", "video");
    assert_true(error > 0 && error < file_error("first_alone", "plain", "video") / 10);
}

static void either_stream_can_forbid_a_skip(void **state)
{
    (void)state;
    const json_t *second = step_of(run_report(DENOISE "-o out --step-cache 1e-9"), 1);
    const double video = report_number(second, "d_video"), audio = report_number(second, "d_audio");
    for (int above = 1; above < 4; above++) {
        const json_t *report =
            run_report(DENOISE "-o out " EARLY "--step-cache %.9g --step-cache-audio %.9g",
                       video * (above & 1 ? 1.001 : 0.999), audio * (above & 2 ? 1.001 : 0.999));
        assert_int_equal(pattern_of(report)[1], above == 3 ? 's' : 'F');
    }
}

static void a_stream_that_is_kept_has_no_say(void **state)
{
    (void)state;
    WRITE_MASKED(TINY, "masked", 0);
    rewrite("masked", "locked", EDITS(DROP("source_video"), DROP("video_mask")));
    const json_t *report =
        run_report("denoise --diffusion-model " MODEL " --request locked " STEPS EARLY
                   "-o out --step-cache 999 --step-cache-audio 1e-9");
    assert_string_equal(pattern_of(report), "FssFssFF");
    assert_string_equal(report_dump(step_of(report, 1), "d_audio"), "null");
}

static bool die_in_step(void *step, const df_progress *progress)
{
    if (progress->step == *(int *)step)
        raise(SIGKILL);
    return true;
}

/* The distances decide some steps, and the limits others. */
#define MIXED EARLY "--step-cache 0.6 --sampler res_multistep "

static void a_run_killed_in_any_step_ends_as_an_unbroken_one(void **state)
{
    (void)state;
    const char *pattern = pattern_of(run_report(DENOISE MIXED "-o whole"));
    assert_string_equal(pattern, "FssFsFsF");
    for (int step = 1; step <= 8; step++) {
        unlink("out");
        const pid_t child = fork();
        if (child == 0) {
            df_denoise(MODEL, TINY, "out", options_from(DF_TASK_DENOISE, STEPS MIXED),
                       &(df_observer){&step, die_in_step}, NULL, NULL);
            _exit(0);
        }
        assert_int_equal(wait_for_program(child), -SIGKILL);
        if (step == 8)
            run_refused("step_cache (was 0.6, is 0.3)", DENOISE MIXED "--step-cache 0.3 -o out");
        const json_t *report = run_report(DENOISE MIXED "-o out");
        const int64_t first = report_integer(report, "resumed_steps");
        assert_true(first >= step - 3);
        assert_string_equal(pattern_of(report), pattern + first);
        assert_true(same_bytes("out", "whole"));
    }
}

static void a_trace_of_a_skipped_step_is_whole_and_changes_nothing(void **state)
{
    (void)state;
    run_ok(DENOISE MIXED "-o whole");
    run_ok(DENOISE MIXED "-o out --save-trace cached --trace-step 1 --trace-block 1");
    assert_true(same_bytes("out", "whole"));
    run_ok(DENOISE
           "--sampler res_multistep -o out --save-trace plain --trace-step 1 --trace-block 1");
    assert_true(file_error("cached", "plain", "trace.output_rows") == 0);
}

static void budgets_fusions_and_sparse_attention_decide_alike(void **state)
{
    (void)state;
    const json_t *want = run_report(DENOISE MIXED "-o whole");
    run_ok(DENOISE MIXED "-o out --max-memory %ld", least_budget(DENOISE MIXED "-o out"));
    assert_true(same_bytes("out", "whole"));
    assert_string_equal(pattern_of(run_report(DENOISE MIXED "-o out --fusion off")),
                        pattern_of(want));
    require_close_latents("out", "whole", 2e-5, "without fusion");
    write_gated(MODEL, "gated");
    static const char *const modes[] = {MODEL " --attention sol --dense-blocks 0",
                                        "gated --recipe none --attention vsa"};
    for (size_t i = 0; i < DF_COUNT(modes); i++)
        assert_string_equal(pattern_of(run_report("denoise --diffusion-model %s --request " TINY
                                                  " " STEPS "-o out --step-cache 999",
                                                  modes[i])),
                            "FFFFssFF");
}

/* The first rank holds none of the target's rows. */
static void ranks_measure_and_decide_as_one_process(void **state)
{
    (void)state;
    run_ok("synth --request -W 96 -H 64 --frames 5 --text-tokens 20 -o request");
    const char *words = "denoise --diffusion-model " MODEL " --request request " STEPS MIXED;
    const json_t *alone = run_report("%s -o alone", words);
    use_ranks(3);
    const json_t *shared = run_report("%s -o shared", words);
    assert_holds(pattern_of(alone), "s");
    assert_string_equal(pattern_of(shared), pattern_of(alone));
    for (int step = 1; step < 8; step++)
        for (int audio = 0; audio < 2; audio++)
            assert_string_equal(report_dump(step_of(shared, step), audio ? "d_audio" : "d_video"),
                                report_dump(step_of(alone, step), audio ? "d_audio" : "d_video"));
    assert_true(same_bytes("shared", "alone"));
}

static void it_is_refused_where_it_does_not_apply(void **state)
{
    (void)state;
    run_refused("--step-cache does not apply to DMAD",
                DENOISE "--recipe dmad --step-cache 0.1 -o out");
    run_refused("--step-cache-run does not apply without", DENOISE "--step-cache-run 3 -o out");
    run_refused("--step-cache nan", DENOISE "--step-cache nan -o out");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cache_that_skips_nothing_changes_no_byte),
        cmocka_unit_test(a_huge_threshold_leaves_it_to_the_limits),
        cmocka_unit_test(a_skipped_step_runs_block_0_and_the_final_layer_and_adds_the_rest),
        cmocka_unit_test(either_stream_can_forbid_a_skip),
        cmocka_unit_test(a_stream_that_is_kept_has_no_say),
        cmocka_unit_test(a_run_killed_in_any_step_ends_as_an_unbroken_one),
        cmocka_unit_test(a_trace_of_a_skipped_step_is_whole_and_changes_nothing),
        cmocka_unit_test(budgets_fusions_and_sparse_attention_decide_alike),
        cmocka_unit_test(it_is_refused_where_it_does_not_apply),
        with_ranks(ranks_measure_and_decide_as_one_process),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
