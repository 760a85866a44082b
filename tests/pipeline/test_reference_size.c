/* --ref-size, and what the plan says of it. */
#include "media/fit.h"
#include "support/small_models.h"

#define DRY "generate -d models -p fox --frames 5 -W 864 -H 480 --dry-run --ref-image hd.png "

static void each_rule_gives_its_size(void **state)
{
    (void)state;
    static const struct {
        df_reference_size rule;
        int64_t width, height, wanted_width, wanted_height;
    } cases[] = {
        {DF_REFERENCE_SIZE_AUTO, 1920, 1080, 3648, 2048},
        {DF_REFERENCE_SIZE_FULL, 6000, 4000, 3072, 2048},
        {DF_REFERENCE_SIZE_MAX, 1920, 1080, 1920, 1088},
        {DF_REFERENCE_SIZE_MAX, 4000, 6000, 2048, 3072},
        {DF_REFERENCE_SIZE_MATCH, 1920, 1080, 864, 480},
        {DF_REFERENCE_SIZE_MATCH, 1000, 1000, 640, 640},
        {DF_REFERENCE_SIZE_MATCH, 400, 240, 384, 256}, /* ties go to the even multiple */
        {DF_REFERENCE_SIZE_MATCH, 9, 7, 32, 32},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const df_pictures got =
            df_scale_reference(cases[i].width, cases[i].height, cases[i].rule, INT64_C(864) * 480);
        assert_int_equal(got.width, cases[i].wanted_width);
        assert_int_equal(got.height, cases[i].wanted_height);
    }
}

static void the_plan_says_what_match_would_save(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i testsrc=size=1920x1080 -frames:v 1 hd.png");
    const json_t *full = run_report(DRY), *matched = run_report(DRY "--ref-size match");
    const int64_t fewer = 7296 - 405;
    assert_int_equal(report_integer(full, "text_tokens") - report_integer(matched, "text_tokens"),
                     fewer);
    assert_int_equal(report_integer(full, "plan/references/rows") -
                         report_integer(full, "plan/references/rows_with_match"),
                     2 * fewer);
    assert_null(json_object_get(report_at(matched, "plan"), "references"));
    assert_holds(run_ok(DRY).out, "The references dominate: with --ref-size match");
    assert_lacks(run_ok(DRY "-W 1344 -H 768 --frames 362").out, "dominate");
    run_refused("--ref-size match", DRY "--max-memory %ld",
                (long)(least_budget(DRY "--ref-size match") + 8 * DF_MIB));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(each_rule_gives_its_size),
                                       cmocka_unit_test(the_plan_says_what_match_would_save)};
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
