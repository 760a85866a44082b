/* Masks and the step cache, against the CPU, and with previews. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "cuda/suite.h"
#include "support/layouts.h"
#include "support/masks.h"
#include "support/media.h"
#include "support/resident.h"
#include "support/taeh3.h"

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

static bool stop_after_third_step(void *user, const df_preview *preview)
{
    (void)user;
    return preview->step != 3;
}

/* The steps are full, skipped, full, skipped and full. Like ComfyUI's, the source's latents are not
 * rounded to F16, which would magnify the devices' differences. */
static df_status edit_film(const char *models, const char *device, const char *path,
                           df_preview_callback preview)
{
    uint8_t film[5 * 32 * 64 * 3], mask[32 * 64 * 3];
    float samples[4000];
    for (size_t i = 0; i < sizeof film; i++)
        film[i] = (uint8_t)(i * 7);
    for (size_t i = 0; i < sizeof mask; i++)
        mask[i] = i / 3 % 64 < 16 ? 255 : 0;
    df_random_floats(&(df_random){1}, 0, 0.2f, samples, DF_COUNT(samples));
    df_pipeline *pipeline = open_pipeline(
        models, scratch_printf("--device %s --precision f32 --preview-vae taeh3 --step-cache 999 "
                               "--step-cache-warmup 1 --step-cache-run 1 --like comfyui",
                               device));
    df_options *options =
        options_from(DF_TASK_CLIP, scratch_printf("--save-latents %s.latents", path));
    const df_clip_settings clip = {
        sizeof clip,
        "fox",
        .steps = 5,
        .options = options,
        .preview = preview,
        .video = {NULL, {5, 32, 64, film}, {1, DF_SAMPLE_RATE, DF_COUNT(samples), samples}},
        .mask.pictures = {1, 32, 64, mask}};
    const df_status status =
        df_pipeline_generate(pipeline, &clip, &(df_sink){scratch_printf("%s.safetensors", path)},
                             listen_for_notes(), NULL, &test_error);
    df_options_free(options);
    df_pipeline_close(pipeline);
    return status;
}

static void shortcuts_edit_a_film_alike_with_previews_and_after_a_stop(void **state)
{
    (void)state;
    const char *models = lay_out_comfyui("fixtures");
    const df_preview_callback none = {0}, stop = {stop_after_third_step};
    taeh3_synthesise("taeh3");
    assert_ok(edit_film(models, "cpu", "edit_on_cpu", none));
    assert_ok(edit_film(models, "cuda", "edit", none));
    require_close_latents("edit.latents", "edit_on_cpu.latents", 2e-5, "an edit");
    assert_int_equal(edit_film(models, "cuda", "stopped", stop), DF_CANCELLED);
    assert_ok(edit_film(models, "cuda", "stopped", none));
    assert_holds(notes, "resuming after step 2");
    assert_true(same_bytes("stopped.safetensors", "edit.safetensors"));
}

static bool has_time(void)
{
    return runs_whole() || !on_simulator();
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(shortcuts_match_the_cpu),
    only_if(has_time, cmocka_unit_test(shortcuts_match_in_f32_in_8_bits_and_with_streamed_weights)),
    only_if(has_time, cmocka_unit_test(shortcuts_edit_a_film_alike_with_previews_and_after_a_stop)),
};
const test_list shortcut_tests = {tests, DF_COUNT(tests)};
