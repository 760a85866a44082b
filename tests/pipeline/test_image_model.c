/* MiniMax-H3-Image from a prompt, or from pictures to edit, to a picture. */
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "models/image_model.h"
#include "support/image_model.h"
#include "support/layouts.h"
#include "support/media.h"
#include "support/resident.h"
#include "support/video.h"

#define LIMITS ((clip_limits){5e-5, 1})
#define STRIP "fixtures/stills/strip.png"
#define SMALL "fixtures/stills/small.png"
#define SIZE "-W 45 -H 31 --min-canvas 64 "
#define PICTURE "generate -d " IMAGE_COMFYUI " -p fox " SIZE
#define EDIT_OPTIONS "--width 45 --height 31 --min-canvas 64 --ref-size max --ref-image " SMALL " "
#define EDIT "generate -d " IMAGE_COMFYUI " -p fox " EDIT_OPTIONS
#define DRY "generate -d " IMAGE_COMFYUI " -p fox --dry-run -o dry.png "

static int enter(void **state)
{
    const int failure = scratch_enter(state);
    lay_out_image_model();
    return failure;
}

static void pictures_match_diffusers_in_both_layouts(void **state)
{
    (void)state;
    static const char *const names[] = {"prompt", "edit"};
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        check_picture_case(names[i], "--precision f32 -d " IMAGE_REPOSITORY, LIMITS);
        check_picture_case(names[i], "--precision f32 -d " IMAGE_COMFYUI, LIMITS);
    }
}

static void an_edit_at_the_makers_sizes_matches_diffusers(void **state)
{
    (void)state;
    check_picture_case("defaults", "--precision f32 -d " IMAGE_REPOSITORY, LIMITS);
}

static const char *size_text(df_pictures p)
{
    return scratch_printf("%" PRId64 "x%" PRId64, p.width, p.height);
}

static void sizes_match_diffusers(void **state)
{
    (void)state;
    const json_t *sizes =
        report_at(scratch_keep(json_load_file("fixtures/stills/cases.json", 0, NULL)), "sizes");
    assert_true(json_array_size(sizes) > 0);
    for (size_t i = 0; i < json_array_size(sizes); i++) {
        const char *want = json_string_value(json_array_get(sizes, i));
        const df_pictures p = {1, strtol(strchr(want, 'x') + 1, NULL, 10), strtol(want, NULL, 10)};
        assert_string_equal(
            scratch_printf(
                "%s %s %s %s", size_text(p),
                size_text(df_image_canvas(p.width, p.height, INT64_C(2048) * 2048)),
                size_text(df_image_bound(p, DF_IMAGE_REFERENCE_LEAST, DF_IMAGE_VAE_MOST)),
                size_text(df_image_bound(p, DF_IMAGE_REFERENCE_LEAST, DF_IMAGE_TOWER_MOST))),
            want);
    }
    assert_holds(run_ok(DRY).err, "size: 2048x2048, a picture by MiniMax-H3-Image\n");
    const outcome edit = run_ok(DRY "-W 210 --ref-image fixtures/stills/large.png");
    assert_holds(edit.err, "size: 210x220, a picture by MiniMax-H3-Image, scaled from 2016x2112");
    assert_holds(edit.err, "scaled from 1050x1100 to 1024x1088");
    assert_holds(edit.err, "the VAE takes its top left 1040x1088");
}

static void a_png_has_the_pixels_and_decode_gives_its_bytes(void **state)
{
    (void)state;
    run_ok(PICTURE "--frames 1 -o raw.safetensors");
    const json_t *report = run_report(PICTURE "--save-latents kept -o fox.png");
    assert_int_equal(report_integer(report, "width"), 45);
    assert_string_equal(report_dump(report, "settings/image_canvas"), "[64, 64]");
    const tensor *want = tensors_get(tensors_load("raw.safetensors"), "frames");
    const file_bytes got = ffmpeg("-i fox.png -f rawvideo -pix_fmt rgb24 -");
    assert_int_equal(got.size, 45 * 31 * 3);
    assert_memory_equal(got.data, want->data, (size_t)want->count);

    run_ok("decode -d " IMAGE_COMFYUI " --latents kept -o again.png");
    assert_true(same_bytes("fox.png", "again.png"));
    assert_holds(run_ok(PICTURE "-o fox.png").err, "is this clip already");
    run_refused("--overwrite", PICTURE "--min-canvas 96 -o fox.png");
}

static bool stop_in_step_three(void *user, const df_progress *progress)
{
    (void)user;
    return progress->step < 3;
}

static void an_edit_is_the_same_in_a_batch_from_a_file_and_after_a_stop(void **state)
{
    (void)state;
    run_ok(EDIT "--seed 1 --encoding-cache off --embed-settings -o one.png");
    assert_holds(run_ok(EDIT "--count 2 --embed-settings -o batch.png").err,
                 "picture 1: using the cached encoding");
    assert_true(same_bytes("one.png", "batch-002.png"));
    assert_false(same_bytes("one.png", "batch-001.png"));

    copy_file(SMALL, "small.png");
    run_ok("generate -d " IMAGE_COMFYUI " --from one.png --embed-settings -o from.png");
    assert_true(same_bytes("one.png", "from.png"));

    df_options *options = options_from(DF_TASK_GENERATE, EDIT_OPTIONS "--seed 1 --embed-settings");
    assert_int_equal(df_generate(IMAGE_COMFYUI, "fox", "stopped.png", options,
                                 &(df_observer){.progress = stop_in_step_three}, NULL, &test_error),
                     DF_CANCELLED);
    df_options_free(options);
    run_refused("keyframes_or_references", EDIT "--seed 1 --ref-image " STRIP " -o stopped.png");
    assert_true(report_integer(run_report(EDIT "--seed 1 --embed-settings -o stopped.png"),
                               "resumed_steps") > 0);
    assert_true(same_bytes("one.png", "stopped.png"));
}

static void ranks_share_an_edit_and_its_tiles(void **state)
{
    (void)state;
    run_ok(EDIT "-W 480 -o alone.png");
    use_ranks(2);
    run_ok(EDIT "-W 480 -o shared.png");
    assert_true(same_bytes("alone.png", "shared.png"));
}

static void a_folder_with_both_models_serves_both(void **state)
{
    (void)state;
    const char *both = lay_out_official("fixtures");
    assert_int_equal(symlink("../" IMAGE_REPOSITORY, "official/image"), 0);
    const outcome picture = run_ok("generate -d %s -p fox " SIZE "-o chosen.png", both);
    assert_holds(picture.err, "MiniMax-H3-Image goes before the video model");
    assert_holds(picture.err, "text encoder: official/image/text_encoder");
    assert_holds(picture.err, "image VAE: official/image/vae_diffusers");
    assert_lacks(picture.err, "audio VAE");
    const outcome clip =
        run_ok("generate -d %s -p fox -W 32 -H 32 --frames 5 --steps 1 -o clip.safetensors", both);
    assert_lacks(clip.err, "official/image");
    assert_holds(
        run_ok("generate -d %s -p a --diffusion-model FL2VA/transformer --dry-run -o a.png", both)
            .err,
        "video VAE: official/FL2VA/video_vae");
    run_refused("2 candidates for the diffusion model",
                "generate -d %s -p a --lora fixtures/dit/quantised/lora.safetensors -o a.png",
                both);

    df_pipeline *pipeline = open_pipeline(both, "");
    for (int round = 0; round <= runs_whole(); round++) {
        assert_ok(generate_file(pipeline, "fox", ANEW "--width 45 --height 31 --min-canvas 64",
                                "kept.png", NULL));
        assert_true(same_bytes("kept.png", "chosen.png"));
        assert_ok(generate_file(pipeline, "fox", ANEW "--width 32 --height 32 --frames 5 --steps 1",
                                "kept.safetensors", NULL));
        assert_true(same_bytes("kept.safetensors", "clip.safetensors"));
    }
    df_pipeline_close(pipeline);
}

static void a_pipeline_of_this_model_alone_makes_pictures(void **state)
{
    (void)state;
    const json_t *report = NULL;
    df_pipeline *pipeline = open_pipeline(IMAGE_COMFYUI, "");
    assert_ok(generate_file(pipeline, "fox", "--dry-run", NULL, &report));
    assert_int_equal(report_integer(report, "frames"), 1);
    assert_refused(generate_file(pipeline, "fox", "", "no.mp4", NULL), "makes one picture");
    assert_refused(generate_file(pipeline, "", "", "no.png", NULL), "a prompt that is not empty");
    df_pipeline_close(pipeline);
}

static void a_long_prompt_is_cut_with_a_warning(void **state)
{
    (void)state;
    char *prompt = scratch_new(char, 4101);
    write_text("long", memset(prompt, '7', 4100)); /* each digit is a token */
    const outcome result = run_ok("generate -d " IMAGE_COMFYUI " --prompt-file long " SIZE
                                  "--dry-run --json report -o long.png");
    assert_holds(result.err, "the last 4 are dropped");
    assert_int_equal(report_integer(scratch_keep(json_load_file("report", 0, NULL)), "text_tokens"),
                     4096);
}

static void what_it_cannot_do_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--first-frame " SMALL, "--first-frame does not apply to one picture"},
        {"--guide 0:" SMALL, "--guide does not apply to one picture"},
        {"--extend " SMALL, "--extend does not apply to one picture"},
        {"--audio " SMALL, "--audio does not apply to one picture"},
        {"--ref-video " SMALL, "--ref-video does not apply to one picture"},
        {"--window 22", "--window does not apply to one picture"},
        {"--like comfyui", "--like comfyui does not apply"},
        {"--steps 20", "--steps does not apply to MiniMax-H3-Image"},
        {"--ref-image fixtures/pipeline/text_tall.png", "at least 32 pixels on each side"},
        {"-W 1 -H 100", "a side is at most 16384"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], DRY "%s", cases[i][0]);
    run_refused("makes one picture", "generate -d " IMAGE_COMFYUI " -p a -o a.mp4");
    run_refused("which decodes one picture",
                "generate -d fixtures/pipeline/tiny-h3 --diffusion-model fixtures/dit/official "
                "--vae " IMAGE_VAE " -p a -W 32 -H 32 --dry-run");
    run_refused("hf download Comfy-Org/MiniMax-H3-Image vae/",
                "generate -d fixtures/pipeline/tiny-h3 --diffusion-model " IMAGE_DIT
                " -p a -o a.png");

    const char *sixteen = "--ref-size max --min-canvas 32 -W 32 ";
    for (int i = 0; i < 16; i++)
        sixteen = scratch_printf("%s--ref-image " SMALL " ", sixteen);
    run_ok(DRY "%s", sixteen);
    run_refused("takes 16 images", DRY "%s--ref-image " SMALL, sixteen);
    run_refused("at most 9 images", "generate -p a --dry-run %s", strstr(sixteen, "-W"));
}

static void synth_makes_its_parts_and_convert_keeps_its_heads(void **state)
{
    (void)state;
    run_ok("synth --part all --still --blocks 1 -o random");
    assert_string_equal(list_folder("random/vae"), "synthetic_image_vae.safetensors ");
    rewrite("random/vae/synthetic_image_vae.safetensors", "bare",
            EDITS(DROP("latents_*"), METADATA("minimax_h3_video_vae", NULL)));
    assert_holds(run_ok("generate -d random --vae bare -p a " SIZE "-o random.png").err,
                 "H3's published ones are used");
    /* This case is also the one whose canvas is scaled. */
    run_ok("convert " IMAGE_REPOSITORY "/transformer_diffusers --format bf16 -o converted");
    check_picture_case("scaled", "--precision f32 --diffusion-model converted -d " IMAGE_COMFYUI,
                       LIMITS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pictures_match_diffusers_in_both_layouts),
        only_if(runs_whole, cmocka_unit_test(an_edit_at_the_makers_sizes_matches_diffusers)),
        cmocka_unit_test(sizes_match_diffusers),
        cmocka_unit_test(a_png_has_the_pixels_and_decode_gives_its_bytes),
        cmocka_unit_test(an_edit_is_the_same_in_a_batch_from_a_file_and_after_a_stop),
        with_ranks(ranks_share_an_edit_and_its_tiles),
        cmocka_unit_test(a_folder_with_both_models_serves_both),
        cmocka_unit_test(a_pipeline_of_this_model_alone_makes_pictures),
        cmocka_unit_test(a_long_prompt_is_cut_with_a_warning),
        cmocka_unit_test(what_it_cannot_do_is_refused),
        cmocka_unit_test(synth_makes_its_parts_and_convert_keeps_its_heads),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
