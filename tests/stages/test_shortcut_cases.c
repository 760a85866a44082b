/* Masks and the step cache, against the results of other implementations. */
#include <math.h>

#include "support/program.h"
#include "support/tensors.h"

#define DENOISE                                                                                    \
    "denoise " ANEW "--precision f32 --diffusion-model cases/dit/comfy.safetensors -o out "
#define LIMIT 2e-5

static void the_mask_case_matches(void **state)
{
    (void)state;
    run_ok(DENOISE "--steps 4 --request cases/shortcuts/mask.request.safetensors");
    require_close_latents("out", "cases/shortcuts/mask.expected.safetensors", LIMIT, "mask");
}

static void the_cache_case_matches(void **state)
{
    (void)state;
    const json_t *want = scratch_keep(json_load_file("cases/shortcuts/cache.json", 0, NULL));
    const json_t *got =
        run_report(DENOISE "--request cases/dit/t2va.request.safetensors --step-cache %g",
                   report_number(want, "threshold"));
    require_close_latents("out", "cases/shortcuts/cache.expected.safetensors", LIMIT, "cache");
    for (int step = 0; step < report_integer(want, "steps"); step++) {
        const json_t *theirs = report_at(want, scratch_printf("log/%d", step));
        const json_t *ours = report_at(got, scratch_printf("step_cache/steps/%d", step));
        assert_string_equal(report_dump(ours, "skipped"), report_dump(theirs, "skipped"));
        for (int audio = 0; audio < 2 && step > 0; audio++) {
            const char *key = audio ? "d_audio" : "d_video";
            require(fabs(report_number(ours, key) - report_number(theirs, key)) <= LIMIT,
                    "%s of step %d", key, step);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_mask_case_matches),
        cmocka_unit_test(the_cache_case_matches),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
