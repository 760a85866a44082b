/* --fast is the same as the choices that it makes, spelled out. */
#include <string.h>

#include "support/resident.h"
#include "support/small_models.h"

#define CLIP                                                                                       \
    "generate -d models -W 64 -H 32 --frames 5 --steps 2 -p fox --dense-blocks 0 "                 \
    "--embed-settings "
#define PLAIN "generate -d models -W 64 -H 32 --frames 5 --steps 1 -p fox "
#define BLOCK "--preset tiny --heads 1 --rows 12 --warmup 0 "

static const char *spelled(const json_t *report)
{
    return scratch_printf("--attention %s --precision %s", report_text(report, "fast/attention"),
                          report_text(report, "fast/precision"));
}

static void it_makes_the_clip_of_its_choices(void **state)
{
    (void)state;
    const json_t *report = run_report(CLIP "--fast -o fast.safetensors --save-trace trace");
    assert_true(report_integer(report, "sparse_calls") > 0);
    assert_string_equal(report_text(report, "settings/attention"),
                        report_text(report, "fast/attention"));
    assert_null(json_object_get(report_at(report, "settings"), "fast"));
    run_ok(CLIP "%s -o spelled.safetensors", spelled(report));
    assert_true(same_bytes("fast.safetensors", "spelled.safetensors"));
    assert_holds(run_ok(CLIP "--fast -o spelled.safetensors").err, "is this clip already");
    assert_holds(run_ok(CLIP "--fast --dry-run").out,
                 scratch_printf("--fast is %s here", spelled(report)));

    run_ok("generate -d models --from fast.safetensors --embed-settings -o again.safetensors");
    assert_true(same_bytes("fast.safetensors", "again.safetensors"));
    const json_t *replay =
        run_report("profile block --diffusion-model " SMALL_DIT " --trace trace --iterations 1");
    assert_string_equal(report_text(replay, "attention"), report_text(report, "fast/attention"));

    df_pipeline *pipeline =
        open_pipeline("models", "--fast --width 64 --height 32 --frames 5 --steps 2");
    assert_ok(generate_file(pipeline, "fox", "--dense-blocks 0 --embed-settings",
                            "piped.safetensors", NULL));
    df_pipeline_close(pipeline);
    assert_true(same_bytes("fast.safetensors", "piped.safetensors"));
}

static void it_follows_the_instruction_set(void **state)
{
    (void)state;
    const char *usual = getenv("DITFUSE_CPU");
    usual = usual ? scratch_printf("%s", usual) : NULL;
    const json_t *best = run_report(PLAIN "--fast --dry-run");
    const bool vectors = df_starts_with(report_text(best, "environment/instruction_set"), "avx");
    assert_string_equal(report_text(best, "fast/attention"), vectors ? "sol-int8" : "sol");
    const bool portable_is_best =
        strcmp(report_text(best, "environment/instruction_set"), "portable") == 0;
    assert_string_equal(report_text(best, "fast/precision"), portable_is_best ? "auto" : "int8");
    setenv("DITFUSE_CPU", "portable", 1);
    const json_t *portable = run_report(PLAIN "--fast --dry-run");
    assert_int_equal(usual ? setenv("DITFUSE_CPU", usual, 1) : unsetenv("DITFUSE_CPU"), 0);
    assert_string_equal(spelled(portable), "--attention sol --precision auto");
}

/* Both plans have the rates that the pipeline measured for the first. */
static void the_plan_counts_what_sol_skips(void **state)
{
    (void)state;
    df_pipeline *pipeline =
        open_pipeline("models", "--fast --dense-blocks 0 --steps 1 --width 512 --height 512");
    const json_t *dense = NULL, *sparse = NULL;
    assert_ok(generate_file(pipeline, "fox", "--dry-run --dense-steps 1", NULL, &dense));
    assert_ok(generate_file(pipeline, "fox", "--dry-run --dense-steps 0", NULL, &sparse));
    df_pipeline_close(pipeline);
    assert_true(report_number(sparse, "plan/stages/1/compute_s") <
                0.99 * report_number(dense, "plan/stages/1/compute_s"));
}

static void what_is_given_wins(void **state)
{
    (void)state;
    const json_t *report =
        run_report(PLAIN "--attention exact --fast --precision native --dry-run");
    assert_string_equal(spelled(report), "--attention exact --precision native");
    run_refused("--dense-blocks does not apply", CLIP "--fast --attention int8 --dry-run");

    df_pipeline *pipeline =
        open_pipeline("models", "--attention int8 --width 64 --height 32 --frames 5");
    assert_ok(generate_file(pipeline, "fox", "--fast --dry-run", NULL, &report));
    df_pipeline_close(pipeline);
    assert_string_equal(report_text(report, "fast/attention"), "int8");
}

static void it_wins_over_the_settings_of_from(void **state)
{
    (void)state;
    run_ok(PLAIN "--precision native -o exact.safetensors");
    const json_t *report =
        run_report("generate -d models --from exact.safetensors --fast --dry-run");
    assert_holds(report_text(report, "environment/options/attention"), "sol");
    assert_string_equal(report_text(report, "environment/options/precision"),
                        report_text(run_report(PLAIN "--fast --dry-run"), "fast/precision"));
}

static void a_side_of_a_comparison_may_have_it(void **state)
{
    (void)state;
    const json_t *report = run_report(
        "compare block " BLOCK "--repeats 2 --b=--fast --b=--dense-steps=0 --b=--dense-blocks=0");
    assert_string_equal(report_text(report, "sides/a/environment/options/attention"), "exact");
    assert_string_equal(report_text(report, "sides/b/environment/options/attention"),
                        report_text(report, "sides/b/fast/attention"));
    assert_holds(report_text(report, "sides/b/fast/attention"), "sol");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_makes_the_clip_of_its_choices),
        cmocka_unit_test(it_follows_the_instruction_set),
        cmocka_unit_test(the_plan_counts_what_sol_skips),
        cmocka_unit_test(what_is_given_wins),
        cmocka_unit_test(it_wins_over_the_settings_of_from),
        cmocka_unit_test(a_side_of_a_comparison_may_have_it),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
