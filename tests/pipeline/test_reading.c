/* Reading the weights of a whole job: its time in the plan, and ahead of the stages. */
#include <math.h>

#include "ditfuse/tasks.h"
#include "formats/checkpoint.h"
#include "pipeline/plan/forecast.h"
#include "support/eviction.h"
#include "support/layouts.h"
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

static void reading_takes_time_from_the_cores_that_compute(void **state)
{
    (void)state;
    df_forecaster f = {16 * DF_GIB, RATE, .intake_rate = 5 * RATE};
    require_forecast(&f, (df_stage_load){60, 20 * DF_GIB, 20 * DF_GIB, 20 * DF_GIB, 2},
                     2 * (30 + 4), 40);
}

static void streamed_weights_wait_for_the_link(void **state)
{
    (void)state;
    df_forecaster f = {64 * DF_GIB, .upload_rate = 4 * RATE};
    require_forecast(&f, (df_stage_load){10, 20 * DF_GIB, 0, 12 * DF_GIB, 10}, 5 + 9 * 3, 0);
}

#define PLAN "generate -d models -p a -W 64 -H 64 --frames 5 --dry-run"

static bool plan_reads_nothing(void)
{
    for (const char **file = find_files("models/*/*.safetensors"); *file; file++)
        read_file(*file);
    const json_t *report = run_report(PLAN);
    return report_integer(report, "plan/disk_bytes") == 0 &&
           report_number(report, "plan/disk_s") == 0;
}

static bool plan_reads_only_the_dit(void)
{
    require_in_some_attempt(plan_reads_nothing());
    evict("models/diffusion_models/synthetic_dit.safetensors");
    const char *table = run_ok(PLAN " --json cold.json").out;
    const json_t *cold = scratch_keep(json_load_file("cold.json", 0, NULL)),
                 *stage = report_at(cold, "plan/stages/1");
    const int64_t bytes = report_integer(stage, "weight_bytes");
    /* The system reads around the header. */
    assert_in_range(report_integer(stage, "disk_bytes"), bytes / 2, bytes + bytes / 100);
    assert_true(report_number(stage, "disk_s") > 0);
    assert_holds(table, "GB/s");
    return report_integer(cold, "plan/disk_bytes") == report_integer(stage, "disk_bytes");
}

static void the_plan_sees_which_files_are_cached(void **state)
{
    (void)state;
    run_ok("synth --part all --heads 256 -o models");
    require_in_some_attempt(plan_reads_only_the_dit());
}

#define VAE "small/vae/synthetic_video_vae.safetensors"

static void evict_after_the_plan(void *user, df_note_level level, const char *text)
{
    (void)level;
    const df_bytes *last_layer = user;
    if (!df_starts_with(text, "plan:"))
        return;
    evict(VAE);
    assert_true(cached_bytes(*last_layer) < last_layer->size / 2);
}

static bool came;

static bool stop_at_the_first_step(void *user, const df_progress *progress)
{
    if (progress->step == 1)
        came = becomes_cached(*(const df_bytes *)user);
    return progress->step == 0;
}

static bool has_the_decoder_after_a_step(void)
{
    static const char *const given[][2] = {
        {"width", "64"}, {"height", "64"}, {"frames", "5"}, {"device", "cpu"}};
    came = false;
    df_checkpoint vae = {0};
    assert_ok(df_checkpoint_open(VAE, NULL, &vae, &test_error));
    const df_stored *t = df_checkpoint_find(&vae, "decoder.transformer_blocks.1.ff.w2.weight");
    require(t, "the VAE has no such layer");
    df_bytes last_layer = {t->array.data, df_stored_bytes(t)};
    const df_observer observer = {&last_layer, stop_at_the_first_step, evict_after_the_plan};
    df_options *options = NULL;
    assert_ok(df_options_new(DF_TASK_GENERATE, &options, &test_error));
    for (size_t i = 0; i < DF_COUNT(given); i++)
        assert_ok(df_options_set(options, given[i][0], given[i][1], &test_error));
    assert_int_equal(
        df_generate("small", "a", "clip.safetensors", options, &observer, NULL, &test_error),
        DF_CANCELLED);
    df_options_free(options);
    df_checkpoint_close(&vae);
    return came;
}

static void the_decoder_is_read_while_the_dit_runs(void **state)
{
    (void)state;
    run_ok("synth --part all -o small");
    require_in_some_attempt(has_the_decoder_after_a_step());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_and_computing_overlap),
        cmocka_unit_test(what_the_cache_cannot_keep_is_read_again),
        cmocka_unit_test(reading_takes_time_from_the_cores_that_compute),
        cmocka_unit_test(streamed_weights_wait_for_the_link),
        cmocka_unit_test(the_plan_sees_which_files_are_cached),
        cmocka_unit_test(the_decoder_is_read_while_the_dit_runs),
    };
    return cmocka_run_group_tests(tests, enter_on_disk, scratch_leave);
}
