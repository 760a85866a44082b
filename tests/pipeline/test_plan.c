/* The plan of a whole job is made from the headers, and is a hard limit. */
#include <string.h>

#include "support/small_models.h"
#include "support/tensors.h"

#define JOB "generate -d models -p a --steps 1 --threads 2 -o clip.safetensors " ANEW

static json_t *run_within(const char *arguments, int64_t budget)
{
    json_t *report = run_report("%s --max-memory %ld", arguments, budget);
    const int64_t planned = report_integer(report, "plan/host_bytes");
    assert_in_range(planned, 1, budget);
    assert_in_range(report_integer(report, "memory/planned_bytes"), planned, budget);
    if (!SANITIZED)
        assert_in_range(report_integer(report, "memory/observed_bytes"), 1, planned);
    return report;
}

static void a_dry_run_prints_the_plan_and_writes_nothing(void **state)
{
    (void)state;
    const char *before = list_folder(".");
    const outcome result = run_ok(JOB "--dry-run --first-frame wide.png --save-latents l");
    static const char *const shown[] = {"plan: 1152x768, 124 frames",
                                        "encoding text",
                                        "encoding inputs",
                                        "denoising",
                                        "decoding audio",
                                        "decoding video",
                                        "whole job",
                                        "measured"};
    for (size_t i = 0; i < DF_COUNT(shown); i++)
        assert_holds(result.out, shown[i]);
    assert_lacks(result.err, "wrote");
    assert_string_equal(list_folder("."), before);

    const json_t *one = run_report(JOB "--dry-run"), *four = run_report(JOB "--dry-run --steps 4");
    const double ratio = report_number(four, "plan/stages/1/operations") /
                         report_number(one, "plan/stages/1/operations");
    assert_true(ratio > 3.9 && ratio <= 4);
    assert_true(report_number(one, "plan/estimated_s") > 0);
}

static void the_least_budget_holds_and_changes_no_byte(void **state)
{
    (void)state;
    static const char *const jobs[] = {
        JOB "-W 288 -H 64 --frames 22",
        JOB "-W 64 -H 96 --frames 5 --first-frame tall.png --last-frame wide.png"};
    for (size_t i = 0; i < DF_COUNT(jobs); i++) {
        const int64_t least = least_budget(jobs[i]);
        run_within(jobs[i], least);
        copy_file("clip.safetensors", "tight");
        run_within(jobs[i], DF_GIB);
        assert_true(same_bytes("clip.safetensors", "tight"));
        run_refused("the minimum for this job", "%s --max-memory %ld", jobs[i], least - DF_MIB);
    }
}

static void a_job_that_does_not_fit_names_ones_that_do(void **state)
{
    (void)state;
    const int64_t budget = least_budget(JOB "--dry-run") / 2;
    const char *advice = run_refused(" would fit", JOB "--max-memory %ld", budget).err;
    int found = 0;
    for (; (advice = strstr(advice + 1, "-W ")) != NULL; found++) {
        const char *frames = strstr(advice, "--frames ") + strlen("--frames ");
        const int length = (int)(frames + strspn(frames, "0123456789") - advice);
        run_ok(JOB "--dry-run --max-memory %ld %.*s", budget, length, advice);
    }
    assert_int_equal(found, 2);
}

/* At one whole tile. The sound is all that is held whole. */
static void decoding_a_long_clip_takes_little_more_memory(void **state)
{
    (void)state;
    double planned[2];
    for (int i = 0; i < 2; i++) {
        tensor_file *latents = tensors_new();
        tensors_put(latents, "video", DF_F32, DF_SHAPE(24, i ? 107 : 17, 16, 16));
        tensors_put(latents, "audio", DF_F32, DF_SHAPE(2, 32, i ? 603 : 93));
        tensors_save(latents, "latents");
        const json_t *report = run_report("decode -d models --latents latents -o c.mp4 --dry-run");
        assert_int_equal(report_integer(report, "frames"), i ? 362 : 56);
        planned[i] = report_number(report, "plan/host_bytes");
    }
    require(planned[1] <= 1.1 * planned[0], "%g and %g bytes", planned[0], planned[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dry_run_prints_the_plan_and_writes_nothing),
        cmocka_unit_test(the_least_budget_holds_and_changes_no_byte),
        cmocka_unit_test(a_job_that_does_not_fit_names_ones_that_do),
        cmocka_unit_test(decoding_a_long_clip_takes_little_more_memory),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
