/* Stills from the video model. */
#include <unistd.h>

#include "support/layouts.h"
#include "support/resident.h"
#include "support/video.h"

#define OPTIONS "--width 64 --height 32 --steps 2 "
#define STILL "generate -d official -p fox " OPTIONS
#define TUNED "official/tuned.safetensors"

static int enter(void **state)
{
    const int failure = scratch_enter(state);
    lay_out_official("fixtures");
    vae_save_as_comfy("fixtures/" VIDEO_VAE, "usual");
    return failure;
}

static void tune(const char *path, const char *slice)
{
    rewrite("usual", path,
            EDITS(METADATA("h3_t1_direct", "true"), METADATA("h3_t1_output_slice", slice)));
}

static void a_still_is_one_latent_frame_without_sound(void **state)
{
    (void)state;
    const outcome result = run_ok(STILL "--save-latents latents -o fox.png");
    assert_holds(result.err, "size: 64x32, a still by the video model");
    assert_lacks(result.err, "audio VAE");
    const tensor_file *latents = tensors_load("latents");
    assert_true(df_shape_equal(&tensors_get(latents, "video")->shape, &DF_SHAPE(24, 1, 2, 4)));
    assert_null(tensors_find(latents, "audio"));

    run_ok("decode -d official --latents latents -o decoded.png");
    assert_true(same_bytes("fox.png", "decoded.png"));
    run_ok("generate -d official --from latents --frames 5 --dry-run");
    /* Defaults that a still has no use for leave no mark on it. */
    df_pipeline *pipeline = open_pipeline(
        "official", "--first-frame-fit crop --cond-strength-video 0.5 --cond-strength-audio 0.5 "
                    "--step-cache-audio 0.1");
    assert_ok(generate_file(pipeline, "fox", OPTIONS "--frames 1", "kept.png", NULL));
    df_pipeline_close(pipeline);
    assert_true(same_bytes("fox.png", "kept.png"));
    run_refused("--min-canvas does not apply to the video model", STILL "--min-canvas 64 -o a.png");
    run_refused("--min-canvas does not apply to a clip", STILL "--min-canvas 64 -o a.mp4");
}

static void a_vae_for_stills_decodes_the_latent_frame_alone(void **state)
{
    (void)state;
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    tune("third", "2");
    vae_file *file = vae_open("third");
    const double error =
        decoding_error(video_setting(cpu), file, "fixtures/pipeline/video_alone.safetensors");
    require(error <= 5e-5, "%g", error);
    vae_close(file);
    df_device_close(cpu);

    tune("unsaid", NULL);
    file = vae_open("unsaid");
    assert_int_equal(file->vae->still_frame, 3);
    vae_close(file);
    tune("beyond", "4");
    run_refused("h3_t1_output_slice '4'", STILL "--vae beyond -o a.png");
}

static void that_vae_is_preferred_for_stills_only(void **state)
{
    (void)state;
    tune(TUNED, "3");
    const outcome still = run_ok(STILL "-o tuned.png");
    assert_holds(still.err, "video VAE: " TUNED);
    assert_lacks(still.err, "decodes films worse");
    assert_lacks(run_ok(STILL "--frames 5 --dry-run").err, TUNED);
    df_pipeline *pipeline = open_pipeline("official", "");
    assert_ok(generate_file(pipeline, "fox", OPTIONS, "tuned_kept.png", NULL));
    df_pipeline_close(pipeline);
    assert_true(same_bytes("tuned.png", "tuned_kept.png"));
    assert_int_equal(unlink(TUNED), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_still_is_one_latent_frame_without_sound),
        cmocka_unit_test(a_vae_for_stills_decodes_the_latent_frame_alone),
        cmocka_unit_test(that_vae_is_preferred_for_stills_only),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
