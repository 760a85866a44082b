/* A failed check is the headline: on the console, in the JSON and on the page. */
#include <string.h>

#include "base/text.h"
#include "support/lab.h"

#define TINY "--threads 1 --repeats 2 --preset tiny --heads 2 --rows 24 "
#define IDLE TINY "--a=--fusion=on --b=--kernel-plugin=rigged.so "
#define ZEROS "0000000000000000000000000000000000000000000000000000000000000000"

static int enter(void **state)
{
    scratch_enter(state);
    return !copy_plugins();
}

/* Returns the HTML of the report `r`. */
static const char *require_failed_pages(const char *cause)
{
    run_ok("report r -o page.md");
    run_ok("report r -o page.html");
    const char *markdown = read_file("page.md").data, *html = read_file("page.html").data;
    assert_true(df_starts_with(markdown, "# FAILED: "));
    assert_true(df_starts_with(strstr(markdown, "\n## "), "\n## Failed checks"));
    assert_holds(html, "<h1>FAILED: ");
    assert_holds(html, "</header>\n<section class=\"wide\"><h2>Failed checks");
    assert_holds(html, cause);
    assert_lacks(html, "<span>speed-up");
    assert_lacks(html, ">faster<");
    assert_lacks(html, "<h2>Speed-up");
    return html;
}

static const char *require_failure(const char *cause, const char *arguments)
{
    const outcome result = run("%s --json r", arguments);
    assert_int_equal(result.status, DF_CHECK_FAILED);
    assert_true(df_starts_with(result.out, "FAILED: "));
    assert_holds(result.out, cause);
    assert_lacks(result.out, "(95%");
    const json_t *report = scratch_keep(json_load_file("r", 0, NULL));
    assert_string_equal(report_text(report, "verdict"), "failed");
    assert_string_equal(report_dump(report, "passed"), "false");
    assert_holds(report_text(report, "failure"), cause);
    return require_failed_pages(cause);
}

static void a_plugin_that_computes_nothing_fails_without_a_limit(void **state)
{
    (void)state;
    unsetenv("RIGGED");
    run_ok("compare block " IDLE "--format int8-convrot --json r");
    run_ok("report r -o page.html");
    const char *passed = read_file("page.html").data;
    assert_lacks(passed, "FAILED");
    assert_holds(passed, "<td>--fusion=on</td><td>--kernel-plugin=rigged.so</td>");

    setenv("RIGGED", "idle", 1);
    static const char *const commands[] = {"compare qk-rope " IDLE "--precision f32",
                                           "compare block " IDLE "--precision f32"};
    for (size_t i = 0; i < DF_COUNT(commands); i++)
        assert_holds(require_failure("beyond the limit of 0.002 (--max-rel-l2)", commands[i]),
                     "<td>--fusion=on</td><td>--kernel-plugin=rigged.so</td><td>failed: ");
    require_failure("beyond the limit of 0.006", "compare block " IDLE "--precision bf16");
    run_ok("compare qk-rope " IDLE "--max-rel-l2 1");
}

static void a_wrong_hash_is_the_headline(void **state)
{
    (void)state;
    require_failure("not the expected",
                    "profile attention --rows 8 --heads 1 --threads 1 --iterations 1 "
                    "--skip-tail-study --expected-output-sha256 " ZEROS);
}

static void a_replay_that_is_far_off_fails(void **state)
{
    (void)state;
    unsetenv("RIGGED");
    run_ok(LAB_DENOISE "-o latents --save-trace t --kernel-plugin rigged.so");
    setenv("RIGGED", "idle", 1);
    require_failure("differs from the traced one",
                    "profile block --threads 1 --iterations 1 --diffusion-model " LAB_MODEL
                    " --trace t --kernel-plugin rigged.so --chrome-trace timeline");
    assert_true(df_ends_with(read_file("timeline").data, "]}\n"));
}

#define SIDE(plugin)                                                                               \
    "{'options': 'x', 'environment': {'device': 'cpu', 'options': {'precision': 'auto', "          \
    "'attention': 'exact'}, 'kernels': {" plugin "}}}"
#define FASTER                                                                                     \
    "'speedup': 110, 'speedup_ci95': [100, 120], 'verdict': 'faster', 'error': {'rel_l2': 1}, "    \
    "'sides': {'a': " SIDE("") ", 'b': " SIDE("'kernel_plugin': {'sha256': '12ab'}") "}"

/* Their checks show only in their figures, and their verdicts are the clock's. */
static void reports_without_a_failure_field_are_judged_too(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"compare block", FASTER ", 'max_rel_l2': 1e-5, 'passed': false", "limit of 1e-05"},
        {"compare block", FASTER ", 'max_rel_l2': null, 'passed': true", "limit of 0.002"},
        {"compare finalists",
         "'comparisons': [{'name': 'fused', " FASTER ", 'max_rel_l2': 0, 'passed': false}]",
         "<td>fused</td><td>x</td><td>x</td><td>failed: "},
        {"tune",
         "'kernels': [{'candidates': [{'speedup': 9, 'rejected': true}]}], "
         "'confirmation': {" FASTER ", 'max_rel_l2': 0.02, 'passed': false}",
         "<td>confirmation</td>"},
        {"profile attention", "'differences': {'direct_v_bytes': {'equal': false}}",
         "direct_v_bytes must give the same bytes"},
        {"doctor", "'self_tests': {'flash': {'outcome': 'failed', 'detail': 'row 3 is off'}}",
         "a self-test failed: row 3 is off"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        char *json = scratch_printf("{'format': 'ditfuse-report', 'command': '%s', %s}",
                                    cases[i][0], cases[i][1]);
        for (char *c = json; (c = strchr(c, '\'')) != NULL;)
            *c = '"';
        write_text("r", json);
        require_failed_pages(cases[i][2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_plugin_that_computes_nothing_fails_without_a_limit),
        cmocka_unit_test(a_wrong_hash_is_the_headline),
        cmocka_unit_test(a_replay_that_is_far_off_fails),
        cmocka_unit_test(reports_without_a_failure_field_are_judged_too),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
