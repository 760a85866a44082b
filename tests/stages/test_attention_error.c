/* What a run says of its fast attention's error against exact attention. */
#include <math.h>

#include "support/program.h"

#define DENOISE                                                                                    \
    "denoise --overwrite --precision f32 --diffusion-model model --request request -o out "
#define ALWAYS_SPARSE "--steps 1 --dense-steps 0 --dense-blocks 0 "

/* 90 rows of text and audio before 448 of video. */
static int set_up(void **state)
{
    scratch_enter(state);
    run_ok("synth -o model --blocks 5 --heads 2");
    run_ok("synth --request -o request -W 256 -H 256 --frames 22 --text-tokens 16");
    return 0;
}

static const char *places(const json_t *report)
{
    const char *text = "";
    const json_t *list = report_at(report, "attention_error");
    for (size_t i = 0; i < json_array_size(list); i++)
        text =
            scratch_printf("%s%d/%d ", text, (int)report_integer(json_array_get(list, i), "step"),
                           (int)report_integer(json_array_get(list, i), "block"));
    return text;
}

static void the_first_middle_and_last_calls_of_the_mode_are_measured(void **state)
{
    (void)state;
    assert_string_equal(places(run_report(DENOISE "--steps 5 --attention sol-int8")),
                        "1/2 1/3 1/4 2/2 2/3 2/4 4/2 4/3 4/4 ");
    assert_string_equal(places(run_report(DENOISE "--steps 1 --attention sage2")), "0/0 0/2 0/4 ");
    assert_null(json_object_get(run_report(DENOISE "--steps 1"), "attention_error"));
    assert_holds(run_ok(DENOISE "--steps 1 --attention int8").err,
                 "error against exact in step 1, at blocks 0, 2, 4: video ");
}

static void the_errors_are_those_of_each_mode(void **state)
{
    (void)state;
    static const struct {
        const char *options;
        double video[2], audio[2];
    } cases[] = {
        {ALWAYS_SPARSE "--attention sol --sparse-tau -1000", {0, 1e-5}, {0, 1e-5}},
        {ALWAYS_SPARSE "--attention sol", {0.05, 1}, {0, 1e-5}}, /* audio is never sparse */
        {ALWAYS_SPARSE "--attention sol-int8", {0.05, 1}, {0.002, 0.025}},
        {"--steps 1 --attention int8", {0.002, 0.025}, {0.002, 0.025}},
        {"--steps 1 --attention sage2", {0.005, 0.05}, {0.005, 0.05}},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report = run_report(DENOISE "%s", cases[i].options);
        const double video = report_number(report, "attention_error/0/video");
        const double audio = report_number(report, "attention_error/0/audio");
        require(video >= cases[i].video[0] && video <= cases[i].video[1] &&
                    audio >= cases[i].audio[0] && audio <= cases[i].audio[1],
                "%s: %g and %g", cases[i].options, video, audio);
    }
}

static void require_same_errors(const json_t *got, const json_t *want)
{
    for (int i = 0; i < 6; i++) {
        const char *path =
            scratch_printf("attention_error/%d/%s", i / 2, i % 2 ? "audio" : "video");
        assert_true(fabs(report_number(got, path) / report_number(want, path) - 1) < 1e-3);
    }
}

static void chunks_fusions_and_ranks_change_no_error(void **state)
{
    (void)state;
    const char *command = DENOISE ALWAYS_SPARSE "--attention sol-int8";
    const json_t *want = run_report("%s", command);
    require_same_errors(run_report("%s --query-chunk 100", command), want);
    require_same_errors(run_report("%s --fusion on,-attention_prep", command), want);
    use_ranks(2);
    require_same_errors(run_report("%s", command), want);
}

static void measuring_changes_no_byte(void **state)
{
    (void)state;
    run_ok(DENOISE ALWAYS_SPARSE "--attention sol-int8 --spot-checks off");
    copy_file("out", "unmeasured");
    run_ok(DENOISE ALWAYS_SPARSE "--attention sol-int8");
    assert_true(same_bytes("out", "unmeasured"));
}

static void a_still_has_no_error_of_audio(void **state)
{
    (void)state;
    run_ok("synth --request --still -o still");
    const json_t *report = run_report("denoise --overwrite --diffusion-model model --request still "
                                      "-o out --steps 1 --attention int8");
    assert_true(report_number(report, "attention_error/0/video") > 0);
    assert_true(json_is_null(report_at(report, "attention_error/0/audio")));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_middle_and_last_calls_of_the_mode_are_measured),
        cmocka_unit_test(the_errors_are_those_of_each_mode),
        with_ranks(chunks_fusions_and_ranks_change_no_error),
        cmocka_unit_test(measuring_changes_no_byte),
        cmocka_unit_test(a_still_has_no_error_of_audio),
    };
    return cmocka_run_group_tests(tests, set_up, scratch_leave);
}
