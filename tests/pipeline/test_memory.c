/* The plan is a hard limit, made from the headers, and linear in the rows. */
#include <inttypes.h>

#include "support/program.h"

#define DENOISE "denoise --overwrite --diffusion-model m --request r -o out --steps 1 --threads 2"

static json_t *run_within(int64_t budget)
{
    json_t *report = run_report(DENOISE " --max-memory %" PRId64, budget);
    const int64_t planned = report_integer(report, "memory/planned_bytes");
    assert_int_equal(report_integer(report, "memory/budget_bytes"), budget);
    assert_in_range(planned, 1, budget);
    if (!SANITIZED)
        assert_in_range(report_integer(report, "memory/observed_bytes"), 1, planned);
    return report;
}

static void the_minimum_that_is_named_is_the_minimum(void **state)
{
    (void)state;
    run_ok("synth -o m --blocks 1");
    run_ok("synth --request -o r");
    const int64_t least = least_budget(DENOISE);
    run_within(least);
    const outcome result =
        run_refused("--max-memory", DENOISE " --max-memory %" PRId64, least - DF_MIB);
    assert_lacks(result.err, "denoising");
}

static void a_checkpoint_four_times_the_budget_runs_inside_it(void **state)
{
    (void)state;
    run_ok("synth -o m --format f32 --blocks 12");
    run_ok("synth --request -o r -W 64 -H 64 --frames 5");
    const int64_t budget = report_integer(run_report("inspect m"), "file_bytes") / 4;
    assert_int_equal(report_integer(run_within(budget), "model/blocks"), 12);
}

/* An attention matrix of the largest would take 270 MB for each head. */
static void memory_is_linear_in_the_rows(void **state)
{
    (void)state;
    int64_t least[3];
    run_ok("synth -o m --blocks 1 --heads 1 --format nvfp4");
    for (int i = 0; i < 3; i++) {
        run_ok("synth --request -o r --still -W 1024 -H %d", 2048 << i);
        least[i] = least_budget(DENOISE " --precision native");
    }
    /* Each figure is rounded up to a MiB. */
    const int64_t growth = least[1] - least[0];
    assert_true(growth > 4 * DF_MIB);
    assert_in_range(least[2] - least[1], 2 * growth - 3 * DF_MIB, 2 * growth + 3 * DF_MIB);
}

static void the_plan_holds_for_several_shapes(void **state)
{
    (void)state;
    static const char *const sizes[] = {
        "--still -W 32 -H 32 --text-tokens 1",
        "--still -W 64 -H 64 --text-tokens 700",
        "-W 32 -H 64 --frames 362",
    };
    run_ok("synth -o m --blocks 1 --format int8-convrot");
    for (size_t i = 0; i < DF_COUNT(sizes); i++) {
        run_ok("synth --request -o r %s", sizes[i]);
        run_within(least_budget(DENOISE));
        run_within(DF_GIB);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_minimum_that_is_named_is_the_minimum),
        cmocka_unit_test(a_checkpoint_four_times_the_budget_runs_inside_it),
        cmocka_unit_test(memory_is_linear_in_the_rows),
        cmocka_unit_test(the_plan_holds_for_several_shapes),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
