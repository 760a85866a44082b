/* The files that most users own are planned from their headers alone. */
#include "support/default_set.h"

/* A CPU holds the stream, q, k, v and attention's result in F32: 5.4 GB at these 39,700 rows. */
#define BUDGET 6000000000

/* Against TFLOP that were counted from the models' shapes. */
static void require_work(const json_t *report, int stage, double wanted)
{
    const double got =
        report_number(report, scratch_printf("plan/stages/%d/operations", stage)) / 1e12;
    require(got >= 0.95 * wanted && got <= 1.1 * wanted, "stage %d: %g TFLOP, not %g", stage, got,
            wanted);
}

static void the_default_clip_fits_a_small_computer(void **state)
{
    (void)state;
    write_default_set();
    const json_t *report = plan_default_clip(scratch_printf("--max-memory %ld", BUDGET));
    assert_in_range(report_integer(report, "plan/host_bytes"), 1, BUDGET);
    /* The label, the picture's 1008 tokens with their two marks, and the prompt. */
    assert_in_range(report_integer(report, "text_tokens"), 1017, 1030);
    require_work(report, 0, 0.0488 * report_number(report, "text_tokens") + 5.7);
    require_work(report, 1, 6.1);
    require_work(report, 3, 0.51);
    require_work(report, 4, 1893);
}

static void an_edit_of_16_megapixels_fits_it_too(void **state)
{
    (void)state;
    write_default_set();
    const json_t *report = plan_large_picture(scratch_printf("--max-memory %ld", BUDGET));
    assert_in_range(report_integer(report, "plan/host_bytes"), 1, BUDGET);
    /* 441 tiles of 261 rows, through 24 blocks of 16.8 million weights. */
    require_work(report, 3, 96);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_default_clip_fits_a_small_computer),
        only_if(runs_whole, cmocka_unit_test(an_edit_of_16_megapixels_fits_it_too)),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
