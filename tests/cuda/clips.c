/* Whole jobs on a GPU. */
#include "base/random.h"
#include "cuda/suite.h"
#include "support/clip_case.h"
#include "support/default_set.h"
#include "support/layouts.h"
#include "support/resident.h"
#include "support/tensors.h"

static void clips_match_upstream(void **state)
{
    (void)state;
    const outcome result = check_clip_case(
        "fixtures", "end_to_end/1",
        scratch_printf("-d %s --device cuda", lay_out_comfyui("fixtures")), BF16_CLIP);
    assert_holds(result.err, "device: cuda");
}

static void clips_of_the_default_set_fit_a_small_card(void **state)
{
    (void)state;
    write_default_set();
    run_ok("doctor"); /* for verdicts that kernels which really ran have earned */
    setenv("GPUSIM_VRAM", "12000000000", 1);
    const json_t *report = plan_default_clip("--device cuda --max-memory 4000000000");
    const json_t *picture = plan_large_picture("--device cuda --max-memory 4000000000");
    unsetenv("GPUSIM_VRAM");
    assert_in_range(report_integer(picture, "plan/device_bytes"), 1, 12000000000);
    assert_in_range(report_integer(report, "plan/device_bytes"), 1, 12000000000);
    assert_in_range(report_integer(report, "plan/host_bytes"), 1, 4000000000);
}

static void clips_with_guides_match_the_cpu(void **state)
{
    (void)state;
    static const char *const devices[] = {"cpu", "cuda"};
    uint8_t rgb[32 * 48 * 3];
    float samples[4000];
    for (size_t i = 0; i < sizeof rgb; i++)
        rgb[i] = (uint8_t)(i * 7);
    df_random_floats(&(df_random){1}, 0, 0.2f, samples, DF_COUNT(samples));
    const df_guide guide = {
        2, {NULL, {1, 32, 48, rgb}, {1, DF_SAMPLE_RATE, DF_COUNT(samples), samples}}};
    for (int i = 0; i < 2; i++) {
        df_pipeline *pipeline = open_pipeline(
            "fixtures/pipeline/tiny-h3/FL2VA",
            scratch_printf("--diffusion-model fixtures/dit/comfy_pruned.safetensors --like comfyui "
                           "--cond-strength-audio 0.8 --precision f32 --device %s",
                           devices[i]));
        df_options *options =
            options_from(DF_TASK_CLIP, scratch_printf("--overwrite --save-latents %s", devices[i]));
        const df_clip_settings clip = {
            sizeof clip,      "fox",           1, 32, 32, 5, .steps = 2, .options = options,
            .guides = &guide, .guide_count = 1};
        assert_ok(df_pipeline_generate(pipeline, &clip, &(df_sink){"guided.safetensors"}, NULL,
                                       NULL, &test_error));
        df_options_free(options);
        df_pipeline_close(pipeline);
    }
    require_close_latents("cuda", "cpu", 2e-5, "guides");
}

static const struct CMUnitTest tests[] = {
    with_pictures(clips_match_upstream),
    cmocka_unit_test(clips_with_guides_match_the_cpu),
    only_if(on_simulator, with_pictures(clips_of_the_default_set_fit_a_small_card)),
};
const test_list clip_tests = {tests, DF_COUNT(tests)};
