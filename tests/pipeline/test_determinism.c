/* Threads, budgets, chunks and storage order change speed, never a byte of the result. */
#include <inttypes.h>

#include "support/program.h"

#define DENOISE "denoise --overwrite --diffusion-model m --request r --precision native --steps 2 "

static json_t *same_as_reference(const char *options)
{
    json_t *report = run_report(DENOISE "-o out %s", options);
    require(same_bytes("out", "reference"), "%s changes the result", options);
    const int64_t planned = report_integer(report, "memory/planned_bytes");
    assert_in_range(planned, 1, report_integer(report, "memory/budget_bytes"));
    if (!SANITIZED)
        assert_in_range(report_integer(report, "memory/observed_bytes"), 1, planned);
    return report;
}

static int64_t chunk_rows(const json_t *report)
{
    return report_integer(report, "environment/kernels/chunk_rows");
}

static void check_budgets(const char *fusion)
{
    const char *options = scratch_printf("--threads 2 --fusion %s", fusion);
    const json_t *ample = run_report(DENOISE "-o reference %s", options);
    const int64_t least = least_budget(scratch_printf(DENOISE "-o out %s", options));
    const int64_t middle = (least + report_integer(ample, "memory/planned_bytes")) / 2;
    const json_t *tight =
        same_as_reference(scratch_printf("%s --max-memory %" PRId64, options, least));
    const json_t *medium =
        same_as_reference(scratch_printf("%s --max-memory %" PRId64, options, middle));
    assert_true(chunk_rows(tight) < chunk_rows(medium));
    assert_true(chunk_rows(medium) < report_integer(ample, "rows"));
    assert_true(report_integer(ample, "rows") <= chunk_rows(ample));
}

/* The state is the weight format. */
static void one_result(void **state)
{
    static const char *const settings[] = {
        "--threads 1",       "--threads 3",
        "--mlp-chunk 37",    "--query-chunk 50",
        "--qk-layout token", "--qk-layout token --mlp-chunk 100000 --query-chunk 7 --threads 3",
    };
    run_ok("synth -o m --format %s --adaln full", (const char *)*state);
    run_ok("synth --request -o r -W %d -H 288 --frames 22 --text-tokens 19",
           runs_whole() ? 352 : 224);
    check_budgets("off");
    same_as_reference("--fusion off --threads 3 --qk-layout token --mlp-chunk 37");
    check_budgets("on");
    check_budgets("generated");
    for (size_t i = 0; i < DF_COUNT(settings); i++)
        same_as_reference(settings[i]);
}

/* With many steps, the least budget has no room for all their modulation at once. */
static void tabulating_modulation_in_parts_changes_nothing(void **state)
{
    (void)state;
    const char *command = "denoise --overwrite --diffusion-model m --request r --steps 37 -v "
                          "--sampler res_multistep --threads 2";
    run_ok("synth -o m --blocks 3 --heads 1 --adaln full");
    copy_file("fixtures/dit/ref2va.request.safetensors", "r");
    assert_holds(run_ok("%s -o reference", command).err, "for 37 steps at a time");
    const int64_t least = least_budget(scratch_printf("%s -o out", command));
    for (int64_t budget = least; budget <= least + 4 * DF_MIB; budget += 4 * DF_MIB) {
        const outcome result = run_ok("%s -o out --max-memory %" PRId64, command, budget);
        assert_holds(result.err, "steps at a time");
        assert_lacks(result.err, "for 37 steps at a time");
        assert_true(same_bytes("out", "reference"));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"one_result_in_int8", one_result, NULL, NULL, "int8-convrot"},
        only_if(runs_whole, {"one_result_in_bf16", one_result, NULL, NULL, "bf16"}),
        only_if(runs_whole, {"one_result_in_nvfp4", one_result, NULL, NULL, "nvfp4"}),
        cmocka_unit_test(tabulating_modulation_in_parts_changes_nothing),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
