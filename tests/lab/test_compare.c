/* `compare` through the program. No test depends on a speed. */
#include <math.h>

#include "ditfuse/ditfuse.h"
#include "support/lab.h"

/* 4 text rows, 16 of audio and 8 of video. */
#define SIZE "--threads 1 --repeats 2 -W 64 -H 64 --frames 5 --text-tokens 4 "
#define TINY SIZE "--preset tiny --heads 2 "
#define AUDIO_ROW 9
#define RIGGED TINY "--b=--kernel-plugin=rigged.so "

static const char *const subjects[] = {"block", "step", "attention", "qk-rope", "linear"};

static int enter(void **state)
{
    scratch_enter(state);
    return !copy_plugins();
}

static bool holds(const json_t *report, const char *path)
{
    return json_is_true(report_at(report, path));
}

static void a_against_a_is_equal_in_alternating_pairs(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(subjects); i++) {
        const json_t *report =
            run_report("compare %s " TINY "--repeats 3 --max-rel-l2 0", subjects[i]);
        assert_string_equal(report_text(report, "subject"), subjects[i]);
        assert_true(holds(report, "passed") && holds(report, "error/equal") &&
                    holds(report, "error/audio/equal") && holds(report, "error/video/equal"));
        assert_true((json_object_get(report_at(report, "error"), "text") == NULL) == (i == 1));
        assert_int_equal(json_array_size(report_at(report, "pairs")), 3);
        double least = INFINITY, most = 0, sum = 0;
        for (int k = 0; k < 3; k++) {
            const json_t *pair = report_at(report, scratch_printf("pairs/%d", k));
            const double a = report_number(pair, "a_s"), b = report_number(pair, "b_s");
            assert_string_equal(report_text(pair, "first"), k % 2 ? "b" : "a");
            assert_true(a > 0 &&
                        a == report_number(report, scratch_printf("timings/a/samples_s/%d", k)));
            assert_true(b > 0 &&
                        b == report_number(report, scratch_printf("timings/b/samples_s/%d", k)));
            least = fmin(least, a / b);
            most = fmax(most, a / b);
            sum += a / b;
        }
        const double speedup = report_number(report, "speedup");
        assert_true(fabs(sum - least - most - speedup) <= 1e-6 * most);
        assert_true(report_number(report, "speedup_ci95/0") <= speedup &&
                    speedup <= report_number(report, "speedup_ci95/1"));
    }
}

static void each_side_runs_with_its_own_options(void **state)
{
    (void)state;
    static const struct {
        const char *subject, *words, *field, *value;
        bool equal;
    } cases[] = {
        {"block", "--fusion=off", "options/fusion", "'off'", true},
        {"block", "--mlp-chunk=5", "options/mlp_chunk", "5", true},
        {"block", "--threads=2", "threads", "2", true},
        {"block", "--attention=sage2", "options/attention", "'sage2'", false},
        {"block", "--precision=native", "kernels/activations", "'nvfp4'", false},
        {"step", "--attention=int8", "options/attention", "'int8'", false},
        {"step", "--query-chunk=3", "options/query_chunk", "3", true},
        {"attention", "--attention=sol-int8", "options/attention", "'sol-int8'", false},
        {"attention", "--qk-layout=token", "options/qk_layout", "'token'", true},
        {"qk-rope", "--fusion=off", "options/fusion", "'off'", true},
        {"linear", "--precision=native", "kernels/activations", "'nvfp4'", false},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report =
            run_report("compare %s " TINY "--format nvfp4 --max-rel-l2 0.3 --b %s",
                       cases[i].subject, cases[i].words);
        const json_t *a = report_at(report, "sides/a/environment");
        assert_string_equal(report_text(report, "sides/b/options"), cases[i].words);
        assert_string_equal(report_dump(report_at(report, "sides/b/environment"), cases[i].field),
                            cases[i].value);
        assert_string_not_equal(report_dump(a, cases[i].field), cases[i].value);
        require(holds(report, "error/equal") == cases[i].equal, "%s: wrong error", cases[i].words);
    }
}

static void a_checkpoint_is_compared_at_a_later_block_and_step(void **state)
{
    (void)state;
#define LATER SIZE "--diffusion-model " LAB_MODEL " --steps 3 --sampler-step 1 "
    assert_true(holds(run_report("compare step " LATER "--sampler res_multistep"), "error/equal"));
    run_failed_check("beyond the limit", "compare block " LATER "--block-index 1 --max-rel-l2 1e-3 "
                                         "--b=--qkv-layout=interleaved");
    run_refused("side B: block 0 is dense at step 1", "compare block " LATER "--b=--attention=sol");
    assert_holds(run_ok("compare block " LATER "--attention sol").err,
                 "block 0 is dense at step 1");
    const json_t *sparse =
        run_report("compare block " LATER "--b=--attention=sol --b=--dense-blocks=0");
    assert_int_equal(report_integer(sparse, "sides/b/sparse_calls"), 1);
    run_refused("the blocks are 0 to 1", "compare block " LATER "--block-index 2");
    assert_string_equal(report_text(run_report("compare linear " LATER "--linear qkv"), "stage"),
                        "attn_qkv_proj");
}

static void one_spoilt_audio_row_is_caught(void **state)
{
    (void)state;
    unsetenv("RIGGED");
    run_ok("compare block " RIGGED "--max-rel-l2 1e-5");
    setenv("RIGGED", scratch_printf("spoil %d", AUDIO_ROW), 1);
    const json_t *report =
        run_failed_check("in the audio rows", "compare qk-rope " RIGGED "--max-rel-l2 1e-5");
    assert_true(report_number(report, "error/text/rel_l2") <= 1e-6 &&
                report_number(report, "error/video/rel_l2") <= 1e-6);
    assert_true(fabs(report_number(report, "error/worst_row_rel_l2") - 2) <= 1e-5);
    for (int i = 0; i < 2; i++) {
        report =
            run_failed_check("in the audio rows",
                             scratch_printf("compare %s " RIGGED "--max-rel-l2 1e-5", subjects[i]));
        assert_int_equal(report_integer(report, "error/audio/worst_row"), AUDIO_ROW);
        assert_false(holds(report, "passed"));
    }
}

static void nan_and_unsteady_results_fail_without_a_limit(void **state)
{
    (void)state;
    setenv("RIGGED", scratch_printf("nan %d", AUDIO_ROW), 1);
    static const char *const places[] = {"block", "step", "qk-rope"};
    for (size_t i = 0; i < DF_COUNT(places); i++) {
        const json_t *report =
            run_failed_check("B has non-finite", scratch_printf("compare %s " RIGGED, places[i]));
        assert_true(json_is_null(report_at(report, "error/rel_l2")) && !holds(report, "passed"));
    }
    run_failed_check("A has non-finite", "compare qk-rope " RIGGED "--a=--kernel-plugin=rigged.so");
    setenv("RIGGED", "drift", 1);
    const json_t *report =
        run_failed_check("side B gave different results", "compare qk-rope " RIGGED);
    assert_true(holds(report, "sides/a/repeatable") && !holds(report, "sides/b/repeatable"));
    unsetenv("RIGGED");
}

static void finalists_share_one_control(void **state)
{
    (void)state;
    const json_t *report =
        run_report("compare finalists --preset tiny --heads 1 --rows 24 --threads 1 "
                   "--repeats 2 --iterations 1 --max-rel-l2 0");
    assert_int_equal(json_array_size(report_at(report, "comparisons")), 5);
    for (int i = 0; i < 5; i++) {
        const json_t *entry = report_at(report, scratch_printf("comparisons/%d", i));
        assert_string_equal(report_text(entry, "subject"), i < 2 ? "qk-rope" : "block");
        /* Whether so narrow an fc2 has other block sizes depends on the cache. */
        if ((i == 2 || i == 4) && json_object_get(entry, "skipped"))
            continue;
        assert_true(holds(entry, "error/equal"));
        assert_lacks(report_dump(entry, "sides/a/environment"), "qk_rope");
        assert_lacks(report_dump(entry, "sides/a/environment"), "tuned_plans");
        const char *b = report_dump(entry, "sides/b/environment");
        check_holds(b, "qk_rope", i != 2, __FILE__, __LINE__);
        check_holds(b, "'tuned_plans': 'fc2 ", i == 2 || i == 4, __FILE__, __LINE__);
    }
}

static void bad_sides_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--b=--rows=9", "in --b: --rows must be the same for both sides"},
        {"--a=--seed=1", "in --a: --seed must be the same"},
        {"--a=--format=fp8", "--format must be the same"},
        {"--b=--steps=2", "--steps must be the same"},
        {"--b=--b=x", "--b must be the same"},
        {"--b=--fuson=off", "did you mean --fusion"},
        {"--b=--fusion", "--fusion needs a value"},
        {"--b=--resume", "does not apply to compare block"},
        {"--b=--sparse-tau=2", "without --attention sol"},
        {"--b=off", "'off' is not an option"},
        {"--b=--fusion='off", "a quote is not closed"},
        {"--b=--max-memory=1K", "side B: not enough memory"},
        {"--b=--precision=fp8", "side B: --precision fp8 needs a GPU"},
        {"--repeats 1", "from 2 to 1000"},
        {"--max-rel-l2 nan", "it must be a number"},
        {"--linear fc1", "does not apply to compare block"},
        {"--b", "--b needs a value"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], "compare block " TINY "%s", cases[i][0]);
    run_refused("which sets it", "compare finalists --fusion off");
}

static bool stop_comparing(void *user, const df_progress *progress)
{
    (void)user;
    return progress->stage[0] != 'c';
}

static void the_library_takes_quoted_words_and_can_be_cancelled(void **state)
{
    (void)state;
    static const char *const settings[][2] = {
        {"preset", "tiny"}, {"rows", "8"},
        {"threads", "1"},   {"repeats", "2"},
        {"a", ""},          {"b", "  --kernel-plugin 'my plug'\"-in.so\"\t--qk-layout token "}};
    df_options *options = NULL;
    char *report = NULL;
    copy_file("example.so", "my plug-in.so");
    assert_ok(df_options_new(DF_TASK_COMPARE_BLOCK, &options, &test_error));
    for (size_t i = 0; i < DF_COUNT(settings); i++)
        assert_ok(df_options_set(options, settings[i][0], settings[i][1], &test_error));
    assert_ok(df_compare(DF_TASK_COMPARE_BLOCK, NULL, options, NULL, &report, NULL));
    assert_holds(report, "\"path\": \"my plug-in.so\"");
    assert_holds(report, "\"qk_layout\": \"token\"");
    df_report_free(report);
    assert_int_equal(df_compare(DF_TASK_COMPARE_BLOCK, NULL, options,
                                &(df_observer){NULL, stop_comparing}, NULL, NULL),
                     DF_CANCELLED);
    assert_refused(df_compare(DF_TASK_COMPARE_STEP, NULL, options, NULL, NULL, &test_error),
                   "made for compare block");
    assert_refused(df_compare(DF_TASK_DENOISE, NULL, NULL, NULL, NULL, &test_error),
                   "DF_TASK_COMPARE");
    df_options_free(options);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_against_a_is_equal_in_alternating_pairs),
        cmocka_unit_test(each_side_runs_with_its_own_options),
        cmocka_unit_test(a_checkpoint_is_compared_at_a_later_block_and_step),
        cmocka_unit_test(one_spoilt_audio_row_is_caught),
        cmocka_unit_test(nan_and_unsteady_results_fail_without_a_limit),
        cmocka_unit_test(finalists_share_one_control),
        cmocka_unit_test(bad_sides_are_refused),
        cmocka_unit_test(the_library_takes_quoted_words_and_can_be_cancelled),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
