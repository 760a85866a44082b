/* Reading time in the plan. */
#include <math.h>

#include "pipeline/forecast.h"
#include "support/eviction.h"
#include "support/program.h"

#define RATE ((double)DF_GIB)

static void require_forecast(df_forecaster *f, df_stage_load load, double seconds, int64_t disk_gib)
{
    const df_forecast got = df_forecast_stage(f, &load);
    require(fabs(got.seconds - seconds) < 1e-9 && got.disk_bytes == disk_gib * DF_GIB,
            "%g s and %ld bytes, not %g s and %ld GiB", got.seconds, got.disk_bytes, seconds,
            disk_gib);
}

static void reading_and_computing_overlap(void **state)
{
    (void)state;
    const df_forecaster large = {64 * DF_GIB};
    df_forecaster f = large;
    require_forecast(&f, (df_stage_load){3, 15 * DF_GIB, 0, 0, 1, 0}, 3, 0);
    f = large;
    require_forecast(&f, (df_stage_load){3, 15 * DF_GIB, 15 * DF_GIB, 0, 1, RATE}, 15, 15);
    /* Only the first of ten steps waits, and the disk had no time for it before. */
    require_forecast(&f, (df_stage_load){50, 20 * DF_GIB, 20 * DF_GIB, 20 * DF_GIB, 10, RATE},
                     20 + 9 * 5, 20);
    /* Now it had, and has read a window. */
    require_forecast(&f, (df_stage_load){1, 5 * DF_GIB, 5 * DF_GIB, 0, 1, RATE}, 5 - 2, 5);
}

static void what_the_cache_cannot_keep_is_read_again(void **state)
{
    (void)state;
    df_forecaster f = {16 * DF_GIB, RATE};
    require_forecast(&f, (df_stage_load){50, 20 * DF_GIB, 20 * DF_GIB, 18 * DF_GIB, 10},
                     20 + 9 * 18, 20 + 9 * 18);
    /* This one was in the cache when the plan was made. */
    require_forecast(&f, (df_stage_load){1, 5 * DF_GIB, 0, 0, 1}, 5, 5);
}

static void streamed_weights_wait_for_the_link(void **state)
{
    (void)state;
    df_forecaster f = {64 * DF_GIB, .upload_rate = 4 * RATE};
    require_forecast(&f, (df_stage_load){10, 20 * DF_GIB, 0, 12 * DF_GIB, 10}, 5 + 9 * 3, 0);
}

static void the_plan_sees_which_files_are_cached(void **state)
{
    (void)state;
    static const char dit[] = "models/diffusion_models/synthetic_dit.safetensors";
    static const char plan[] = "generate -d models -p a -W 64 -H 64 --frames 5 --dry-run";
    run_ok("synth --part all --heads 256 -o models");
    const json_t *warm = run_report(plan);
    assert_int_equal(report_integer(warm, "plan/disk_bytes"), 0);
    assert_true(report_number(warm, "plan/disk_s") == 0);

    evict(dit);
    const json_t *cold = run_report(plan), *stage = report_at(cold, "plan/stages/1");
    const int64_t bytes = report_integer(stage, "weight_bytes");
    /* The system reads around the header. */
    assert_in_range(report_integer(stage, "disk_bytes"), bytes / 2, bytes + bytes / 100);
    assert_int_equal(report_integer(cold, "plan/disk_bytes"), report_integer(stage, "disk_bytes"));
    assert_true(report_number(stage, "disk_s") > 0);
    assert_holds(report_dump(cold, "plan/lines"), "GB/s");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_and_computing_overlap),
        cmocka_unit_test(what_the_cache_cannot_keep_is_read_again),
        cmocka_unit_test(streamed_weights_wait_for_the_link),
        cmocka_unit_test(the_plan_sees_which_files_are_cached),
    };
    return cmocka_run_group_tests(tests, enter_on_disk, scratch_leave);
}
