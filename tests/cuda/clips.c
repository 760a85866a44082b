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

/* The decoder takes the tiles of both chunks in one batch there. */
static void clips_made_in_windows_match_the_cpu(void **state)
{
    (void)state;
    const char *job = scratch_printf("generate -d %s -p fox -W 32 -H 32 --frames 39 --window 22 "
                                     "--overlap 5 --steps 1 " ANEW,
                                     lay_out_comfyui("fixtures"));
    run_ok("%s --device cuda --save-latents gpu -o gpu.safetensors", job);
    run_ok("%s --device cpu --precision f32 --save-latents cpu -o cpu.safetensors", job);
    require_close_latents("gpu", "cpu", 2 * BF16_CLIP.error, "a film");
    const tensor *got = tensors_get(tensors_load("gpu.safetensors"), "frames"),
                 *want = tensors_get(tensors_load("cpu.safetensors"), "frames");
    assert_int_equal(got->count, want->count);
    for (int64_t i = 0; i < got->count; i++)
        assert_in_range(abs(((uint8_t *)got->data)[i] - ((uint8_t *)want->data)[i]), 0,
                        2 * BF16_CLIP.levels);
}

static const struct CMUnitTest tests[] = {
    with_pictures(clips_match_upstream),
    cmocka_unit_test(clips_with_guides_match_the_cpu),
    cmocka_unit_test(clips_made_in_windows_match_the_cpu),
    only_if(on_simulator, with_pictures(clips_of_the_default_set_fit_a_small_card)),
};
const test_list clip_tests = {tests, DF_COUNT(tests)};
