/* Masks and the step cache, against the CPU. */
#include <math.h>
#include <string.h>

#include "cuda/suite.h"
#include "support/masks.h"

#define DENOISE                                                                                    \
    "denoise " ANEW "--request masked --steps 3 --step-cache 999 --step-cache-warmup 1 "           \
    "--diffusion-model fixtures/dit/"
#define BF16_LIMIT 0.015

/* One run has rows at many timesteps, a full step, a skipped one and another full one. */
static void check_against_the_cpu(const char *model, const char *options, double limit)
{
    WRITE_MASKED("fixtures/dit/tiny.request.safetensors", "masked", 0, 0.3f, 1, 0.7f, 0.1f);
    const json_t *want = run_report(DENOISE "%s --device cpu --precision f32 -o want", model);
    const json_t *got = run_report(DENOISE "%s --device cuda %s -o out", model, options);
    assert_int_equal(report_integer(got, "step_cache/skipped"), 1);
    require_close_latents("out", "want", limit, options);
    for (int i = 0; i < 4; i++) {
        const char *d =
            scratch_printf("step_cache/steps/%d/d_%s", 1 + i / 2, i % 2 ? "audio" : "video");
        require(fabs(report_number(got, d) / report_number(want, d) - 1) <= 10 * limit, "%s", d);
    }
}

static void shortcuts_match_the_cpu(void **state)
{
    (void)state;
    check_against_the_cpu("comfy.safetensors", "", BF16_LIMIT);
}

static void shortcuts_match_in_f32_in_8_bits_and_with_streamed_weights(void **state)
{
    (void)state;
    check_against_the_cpu("comfy.safetensors", "--precision f32", 2e-5);
    check_against_the_cpu("quantised/pruned_int8_convrot.safetensors", "--fast", 2 * BF16_LIMIT);

    const char *words = DENOISE "comfy.safetensors --device cuda";
    const char *said = run_failing(DF_BAD_INPUT, "minimum", "%s --max-vram 1K -o out", words).err;
    run_ok("%s -o want", words);
    run_ok("%s --max-vram %ldM -o out", words, strtol(strstr(said, "job is ") + 7, NULL, 10));
    assert_true(same_bytes("out", "want"));
}

static bool has_time(void)
{
    return runs_whole() || !on_simulator();
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(shortcuts_match_the_cpu),
    only_if(has_time, cmocka_unit_test(shortcuts_match_in_f32_in_8_bits_and_with_streamed_weights)),
};
const test_list shortcut_tests = {tests, DF_COUNT(tests)};
