/* `tune` and its file on the CPU. Which plan wins is the clock's to say, so the tests store their
 * own; the simulator's tests, whose clock is fixed, follow a win from end to end. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "runtime/device.h"
#include "runtime/tuning.h"
#include "support/lab.h"

#define TUNE "tune --threads 1 --iterations 1 --repeats 2 "
#define DENOISE LAB_DENOISE "--threads 1 "

static df_device *cpu;
static char path[PATH_MAX];
static const json_t *kernels; /* of the model that DENOISE runs */
static int64_t rows;

static int enter(void **state)
{
    scratch_enter(state);
    setenv("DITFUSE_CACHE_DIR", "cache", 1);
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    assert_ok(df_tuning_path(cpu, path, &test_error));
    rows = report_integer(run_report(DENOISE "-o plain"), "rows");
    kernels =
        report_at(run_report(TUNE "--diffusion-model " LAB_MODEL " --rows %ld", rows), "kernels");
    return 0;
}

static int leave(void **state)
{
    df_device_close(cpu);
    return scratch_leave(state);
}

static void store(const char *plan, int64_t at_rows)
{
    const df_tuning tuning = {scratch_keep(json_array())};
    for (size_t i = 0; i < json_array_size(kernels); i++)
        json_array_append_new(tuning.entries,
                              json_pack("{s:s, s:I, s:s}", "shape",
                                        report_text(json_array_get(kernels, i), "shape"), "rows",
                                        (json_int_t)at_rows, "plan", plan));
    assert_ok(df_tuning_save(&tuning, cpu, &test_error));
}

static void every_candidate_gives_the_same_bits(void **state)
{
    (void)state;
    static const char *const stages[] = {"attn_qkv_proj", "attention_kernel", "attn_out_proj",
                                         "mlp_fc1", "mlp_fc2"};
    unlink(path);
    const json_t *report =
        run_report(TUNE "--preset tiny --heads 1 --rows 1100 --format int8-convrot");
    for (size_t i = 0; i < DF_COUNT(stages); i++) {
        const json_t *kernel = report_at(report, scratch_printf("kernels/%zu", i));
        const char *candidates = report_dump(kernel, "candidates");
        assert_string_equal(report_text(kernel, "stage"), stages[i]);
        assert_string_equal(report_text(kernel, "candidates/0/plan"), "default");
        assert_holds(candidates, i == 1 ? "'cache-50'" : "'rows-528'");
        assert_lacks(candidates, "'equal': false");
        assert_lacks(candidates, "'rejected': true");
    }
    const json_t *confirmation = report_at(report, "confirmation");
    const bool faster =
        !json_is_null(confirmation) && strcmp(report_text(confirmation, "verdict"), "faster") == 0;
    assert_true(json_is_true(report_at(report, "stored")) == faster);
    assert_true((access(path, F_OK) == 0) == faster);
}

static void later_runs_use_stored_plans_and_say_so(void **state)
{
    (void)state;
    unlink(path);
    assert_lacks(run_ok(DENOISE "-o out").err, "tuned");
    run_refused("no plan is stored for any kernel", DENOISE "-o out --tuned on");
    run_refused("no plan is stored for fc2", DENOISE "-o out --tuned fc2");
    run_refused("a list of qkv|out|fc1|fc2|attention", DENOISE "-o out --tuned fc2,");

    store("cache-50", rows + rows / 8);
    assert_holds(run_ok(DENOISE "-o out").err,
                 "tuned plans: qkv cache-50, out cache-50, fc1 cache-50, "
                 "fc2 cache-50, attention cache-50");
    assert_true(same_bytes("out", "plain"));
    assert_lacks(run_ok(DENOISE "-o out --tuned off").err, "tuned");
    assert_lacks(run_ok(DENOISE "-o out --threads 2").err, "tuned");
    assert_string_equal(report_text(run_report(DENOISE "-o out --tuned fc2,qkv"),
                                    "environment/kernels/tuned_plans"),
                        "qkv cache-50, fc2 cache-50");
    const json_t *report =
        run_report("compare linear --diffusion-model " LAB_MODEL " --rows %ld --threads 1 "
                   "--repeats 2 --a=--tuned=off --b=--tuned=on",
                   rows);
    assert_lacks(report_dump(report, "sides/a"), "tuned_plans");
    assert_string_equal(report_text(report, "sides/b/environment/kernels/tuned_plans"),
                        "fc2 cache-50");

    /* These plans round alike, so a run may begin without them and end with them. */
    denoise_halfway("tuned", "off");
    assert_holds(run_ok(DENOISE "-o out --resume").err, "tuned plans");
    assert_true(same_bytes("out", "plain"));

    store("cache-50", 2 * rows);
    assert_lacks(run_ok(DENOISE "-o out").err, "tuned");
    run_ok(TUNE "--diffusion-model " LAB_MODEL " --rows %ld", rows);
    assert_holds(read_file(path).data, scratch_printf("\"rows\": %ld", 2 * rows));
}

static void expect_ignored(const char *cause)
{
    const char *notes = run_ok(DENOISE "-o out -q").err;
    assert_holds(notes, scratch_printf("ignoring the tuned plans in %s: %s", path, cause));
    assert_true(same_bytes("out", "plain"));
    run_refused("no plan is stored", DENOISE "-o out --tuned on");
}

static void a_stale_or_damaged_file_is_ignored_with_a_note(void **state)
{
    (void)state;
    static const char *const edits[][3] = {
        {"cache-50", "cache-75", "it is damaged"},
        {"\"format_version\": 1", "\"format_version\": 2", "it is stale"},
        {"\"software\": \"", "\"software\": \"9", "it is stale"},
        {"ditfuse-tuning", "ditfuse-report", "it is not a tuning file"},
        {"\"plans\"", "\"plants\"", "it is damaged"},
        {"{", "<html>", "it is damaged"},
    };
    store("cache-50", rows);
    const file_bytes good = read_file(path);
    for (size_t i = 0; i < DF_COUNT(edits); i++) {
        const char *at = strstr(good.data, edits[i][0]);
        require(at, "the file lacks %s", edits[i][0]);
        write_text(path, scratch_printf("%.*s%s%s", (int)(at - good.data), good.data, edits[i][1],
                                        at + strlen(edits[i][0])));
        expect_ignored(edits[i][2]);
    }
    write_file(path, good.data, 0);
    expect_ignored("it is damaged");
    store("cache-0", rows);
    expect_ignored("it is stale");
    run_ok(TUNE "--diffusion-model " LAB_MODEL " --rows %ld", rows);
    assert_lacks(run_ok(DENOISE "-o out").err, "ignoring");

    store("cache-50", rows);
    assert_int_equal(chmod("cache/tuning", 0777), 0);
    assert_holds(run_ok(DENOISE "-o out -q").err, "ignoring any tuned plans");
    run_failing(DF_FAILED, "cannot store plans", TUNE "--preset tiny --rows 8");
    assert_int_equal(chmod("cache/tuning", 0700), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_candidate_gives_the_same_bits),
        cmocka_unit_test(later_runs_use_stored_plans_and_say_so),
        cmocka_unit_test(a_stale_or_damaged_file_is_ignored_with_a_note),
    };
    return cmocka_run_group_tests(tests, enter, leave);
}
