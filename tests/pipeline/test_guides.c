/* --guide and --first-frame-fit. A trace shows what the DiT was given. */
#include "pipeline/guides.h"
#include "support/resident.h"
#include "support/small_models.h"
#include "support/tensors.h"

#define SIZE "-W 32 -H 32 --frames 5 --steps 2 "
#define CLIP "generate -d models -p fox " SIZE
#define TRACED CLIP ANEW "--save-trace trace -o traced.safetensors "
#define GUIDED "--guide 2:wide.png --like comfyui --sampler renoise --cond-strength-video 0.9 "

static int enter(void **state)
{
    const int failure = enter_with_models(state);
    if (!failure)
        ffmpeg("-f lavfi -i testsrc=size=48x32:rate=24:duration=0.375 -f lavfi -i "
               "sine=duration=2:sample_rate=32000 "
               "-c:v ffv1 -c:a pcm_s16le nine.mkv -map 1 tone.wav -map 0 -frames:v 3 three.gif");
    return failure;
}

static const char *shape_in(const tensor_file *file, const char *name)
{
    return scratch_printf("%s", df_shape_text(&tensors_get(file, name)->shape).text);
}

static void a_picture_is_encoded_as_a_cropped_keyframe_and_is_not_seen(void **state)
{
    (void)state;
    assert_holds(run_ok(TRACED "--first-frame tall.png --first-frame-fit crop").err,
                 "scaled and cropped");
    const tensor_file *keyframe = tensors_load("trace");
    const json_t *report = run_report(TRACED "--guide -2:tall.png");
    const tensor_file *guided = tensors_load("trace");
    assert_true(tensor_error(tensors_get(guided, "guide.0.video"),
                             tensors_get(keyframe, "first_frame")) == 0);
    assert_int_equal(*(const int64_t *)tensors_get(guided, "guide.0.frame")->data, 3);
    assert_int_equal(report_integer(report, "text_tokens"),
                     report_integer(run_report(CLIP "--dry-run"), "text_tokens"));
    run_refused("0 pictures were given",
                "generate -d models -p <Picture_1> --guide 0:tall.png --dry-run");
    run_refused("--first-frame-fit does not apply", CLIP "--first-frame-fit crop --dry-run");
    run_refused("--cond-strength-video does not apply", CLIP "--cond-strength-video .5 --dry-run");
}

static void clips_and_sounds_are_fitted_by_a_printed_rule(void **state)
{
    (void)state;
    const outcome result = run_ok(TRACED "--frames 22 --guide 17:nine.mkv --guide 4:tone.wav "
                                         "--guide 21:three.gif --ref-image wide.png "
                                         "--ref-size match --cond-strength-audio 0.5");
    assert_holds(result.err, "guide at frame 17 (0.71 s): nine.mkv, the first 5 of its 9 frames");
    assert_holds(result.err, "tone.wav, the first 0.75 s of its 2.00 s of sound");
    assert_holds(result.err, "three.gif, the first of its 3 frames");
    const tensor_file *trace = tensors_load("trace");
    assert_string_equal(shape_in(trace, "guide.0.video"), "[24, 2, 2, 2]");
    assert_string_equal(shape_in(trace, "guide.0.audio_noise"), "[2, 32, 8]"); /* 37 - 28.3 */
    assert_string_equal(shape_in(trace, "guide.1.audio"), "[2, 32, 30]");
    assert_string_equal(shape_in(trace, "guide.2.video"), "[24, 1, 2, 2]");
    assert_null(tensors_find(trace, "guide.1.video"));
    assert_non_null(tensors_find(trace, "ref.0.image"));
    assert_true(tensor_floats(tensors_get(trace, "condition_strengths"))[1] == 0.5f);
}

/* Shown at 48x16, with a green square in the middle, but stored at 24x16. */
static void a_clip_with_wide_pixels_is_cropped_as_it_is_shown(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i color=lime:size=8x16:rate=24,format=rgb24,pad=24:16:8:0:red,setsar=2 "
           "-frames:v 1 -c:v ffv1 wide.mkv");
    df_arena arena = {0};
    df_probed_source source;
    assert_ok(df_source_probe_any((df_fitter){"it", .err = &test_error}, &(df_source){"wide.mkv"},
                                  &source));
    for (int cuts_first = 0; cuts_first < 2; cuts_first++) {
        df_fitted fitted = {
            {1, 16, 16}, .cover = true, 1, .cuts_first = cuts_first, .is_excerpt = true};
        assert_ok(df_source_read(&source, &arena, NULL, &fitted, &test_error));
        assert_in_range(fitted.pictures.rgb[3 * 2 + 1], 200, 255);
    }
    df_arena_free(&arena);
}

static void bad_guides_are_refused_before_any_work(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"22:wide.png", "the clip's frames are 0 to 21"},
        {"-23:wide.png", "the clip's frames are 0 to 21"},
        {"18:nine.mkv", "start it by frame 17, cut it, or give --frames 39"},
        {"-2:nine.mkv", "start it by frame -5, or cut it\n"},
        {"3:wide.png --cond-strength-audio 0.5", "without a reference or a guide that has sound"},
        {"3:wide.png --cond-strength-video 1e-60", "above 0"},
        {"wide.png", "a frame's number, a colon and a file"},
        {"1.5:wide.png", "a frame's number, a colon and a file"},
        {"99999999999:wide.png", "no clip has"},
        {"3:", "empty"},
        {"3:absent.png", "absent.png"},
        {"3:wide.png --save-latents wide.png", "would replace an input"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_lacks(run_refused(cases[i][1], CLIP "--frames 22 --guide %s -o refused.safetensors",
                                 cases[i][0])
                         .err,
                     "encoding");
}

static void a_short_sound_takes_little_memory_in_a_long_film(void **state)
{
    (void)state;
    df_probed_source source;
    df_scene film = {.frames = 86400, .sources = &source};
    assert_ok(df_guide_add(&film, (df_fitter){"it", .err = &test_error},
                           &(df_guide){0, {.audio = {1, 32000, 1, &(float){0}}}}, &source));
    const df_source_memory memory = df_scene_item_memory(&film, 0);
    assert_in_range(memory.kept + memory.transient, 1, DF_MIB);
}

static bool stop_at_second_step(void *user, const df_progress *progress)
{
    (void)user;
    return progress->step < 2;
}

static void a_guided_clip_is_resumed_and_remade(void **state)
{
    (void)state;
    run_ok(CLIP GUIDED "--save-latents latents -o whole.safetensors");
    df_options *options = options_from(DF_TASK_GENERATE, SIZE GUIDED);
    assert_int_equal(df_generate("models", "fox", "stopped.safetensors", options,
                                 &(df_observer){NULL, stop_at_second_step}, NULL, &test_error),
                     DF_CANCELLED);
    df_options_free(options);
    run_refused("keyframes_or_references", "%s",
                scratch_replace(CLIP GUIDED "-o stopped.safetensors", "2:", "1:"));
    assert_int_equal(
        report_integer(run_report(CLIP GUIDED "-o stopped.safetensors"), "resumed_steps"), 1);
    assert_true(same_bytes("stopped.safetensors", "whole.safetensors"));
    run_ok("generate -d models --from latents --count 1 -o again.safetensors");
    assert_true(same_bytes("again-001.safetensors", "whole.safetensors"));
}

static void ranks_give_the_same_bytes(void **state)
{
    (void)state;
    static const char command[] = CLIP GUIDED "--guide 0:nine.mkv --cond-strength-audio 0.5 "
                                              "--ref-image tall.png -o ";
    run_ok("%salone.safetensors", command);
    use_ranks(2);
    run_ok("%sshared.safetensors --encoding-cache off", command);
    assert_true(same_bytes("alone.safetensors", "shared.safetensors"));
    vary_last_rank("2:wide.png", "3:wide.png");
    run_refused("differs from rank 0 in its keyframes", CLIP GUIDED "-o other.safetensors");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_picture_is_encoded_as_a_cropped_keyframe_and_is_not_seen),
        cmocka_unit_test(clips_and_sounds_are_fitted_by_a_printed_rule),
        cmocka_unit_test(a_clip_with_wide_pixels_is_cropped_as_it_is_shown),
        cmocka_unit_test(bad_guides_are_refused_before_any_work),
        cmocka_unit_test(a_short_sound_takes_little_memory_in_a_long_film),
        cmocka_unit_test(a_guided_clip_is_resumed_and_remade),
        with_ranks(ranks_give_the_same_bytes),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
