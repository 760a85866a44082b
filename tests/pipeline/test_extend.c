/* --extend, from latents, from films and from memory. */
#include <string.h>

#include "support/films.h"

#define MORE "--overlap 5 --steps 2 --frames 17 "

static void extending_latents_gives_the_film_of_more_windows(void **state)
{
    (void)state;
    const tensor_file *film = film_latents("fox", TINY_WINDOWS "--frames 56", "film");
    film_latents("fox", TINY_WINDOWS "--frames 22", "first");
    film_latents("fox", MORE "--extend first", "second");
    assert_lacks(notes, "encoded anew");
    const tensor_file *third = film_latents("fox", MORE "--extend second", "third");
    assert_int_equal(tensors_get(third, "video")->count, tensors_get(film, "video")->count);
    assert_true(start_alike(third, film, 56));
}

static void earlier_latents_stay_under_another_prompt_and_seed(void **state)
{
    (void)state;
    const tensor_file *longer =
        film_latents("dog", "--steps 1 --frames 17 --seed 9 --extend second", "longer");
    assert_int_equal(tensors_get(longer, "video")->shape.dims[1], 17);
    assert_true(start_alike(longer, tensors_load("second"), 39));
    assert_false(start_alike(longer, tensors_load("third"), 56));
}

static void latents_without_sound_get_silence(void **state)
{
    (void)state;
    rewrite("first", "mute", EDITS(DROP("audio")));
    const tensor_file *heard = film_latents("fox", MORE "--extend mute", "heard");
    assert_holds(notes, "has no sound");
    assert_true(tensor_error(latents_excerpt(heard, "video", 0, 7),
                             latents_excerpt(tensors_load("first"), "video", 0, 7)) == 0);
    assert_int_equal(tensors_get(heard, "audio")->shape.dims[2], 65);
}

/* An edit that keeps everything gives the latents of the frames that it is given. */
static void a_film_is_encoded_without_its_first_frames(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i testsrc=size=38x30:rate=30:d=1.25 -f lavfi -i sine=d=0.7:r=44100 "
           "-c:v ffv1 -c:a pcm_s16le any.mkv");
    const tensor_file *film = film_latents("fox", MORE "--extend any.mkv", "film");
    assert_holds(notes, "30 frames at 24 a second, without its first 8");
    assert_holds(notes, "size: 32x32, 39 frames");
    assert_int_equal(tensors_get(film, "audio")->shape.dims[2], 65);
    if (!runs_whole())
        return;
    ffmpeg("-i any.mkv -vf fps=24,trim=start_frame=8 -an -c:v ffv1 cut.mkv");
    const tensor_file *kept = film_latents(
        "fox", "-W 32 -H 32 --steps 1 --frames 22 --video cut.mkv --strength 0", "kept");
    assert_true(tensor_error(latents_excerpt(film, "video", 0, 7), tensors_get(kept, "video")) <=
                1e-6);
}

/* ComfyUI's conventions draw no noise for a picture's latents, so the pieces must join exactly. */
static void a_long_film_is_encoded_in_pieces_that_join(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i testsrc=size=32x32:rate=24 -frames:v 141 -c:v ffv1 long.mkv");
    const tensor_file *film = film_latents("fox", MORE "--like comfyui --extend long.mkv", "film");
    assert_holds(notes, "piece 2 of 2");
    const tensor_file *kept = film_latents(
        "fox", "-W 32 -H 32 --steps 1 --like comfyui --video long.mkv --strength 0", "kept");
    assert_true(tensor_error(latents_excerpt(film, "video", 0, 42), tensors_get(kept, "video")) <=
                1e-5);
}

typedef struct collected {
    const tensor_file *want;
    int64_t frames;
} collected;

static bool compare_sound(void *user, const df_clip_info *info)
{
    const tensor *want = tensors_get(((collected *)user)->want, "waveform");
    return 2 * info->samples == want->count &&
           memcmp(info->waveform, want->data, (size_t)want->count * sizeof(float)) == 0;
}

static bool compare_frame(void *user, int64_t index, const uint8_t *rgb)
{
    collected *c = user;
    const size_t bytes = (size_t)32 * 32 * 3;
    c->frames++;
    return memcmp(rgb, (uint8_t *)tensors_get(c->want, "frames")->data + index * (int64_t)bytes,
                  bytes) == 0;
}

static void memory_and_callbacks_give_what_files_do(void **state)
{
    (void)state;
    run_ok("generate -d models -W 32 -H 32 --frames 5 --steps 1 -p fox -o clip.safetensors");
    run_ok("generate -d models -p dog --steps 1 --frames 17 --extend clip.safetensors "
           "--embed-settings -o longer.safetensors");
    if (runs_whole()) {
        copy_file("longer.safetensors", "copy.safetensors");
        assert_holds(run_ok("generate -d models --from copy.safetensors --embed-settings "
                            "-o longer.safetensors")
                         .err,
                     "is this clip already");
    }

    const tensor_file *clip = tensors_load("clip.safetensors");
    const tensor *sound = tensors_get(clip, "waveform");
    const df_clip_settings settings = {
        sizeof settings,
        .frames = 17,
        .steps = 1,
        .extend = {NULL,
                   {5, 32, 32, tensors_get(clip, "frames")->data},
                   {2, DF_SAMPLE_RATE, sound->count / 2, sound->data}},
        .window_prompts = (const char *const[]){"dog"},
        .window_prompt_count = 1};
    collected got = {tensors_load("longer.safetensors")};
    df_pipeline *pipeline = open_pipeline("models", "");
    assert_ok(df_pipeline_generate(pipeline, &settings,
                                   &(df_sink){NULL, &got, compare_sound, compare_frame}, NULL, NULL,
                                   &test_error));
    df_pipeline_close(pipeline);
    assert_int_equal(got.frames, 22);
}

static void what_cannot_be_extended_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--extend first -W 64", "cannot be scaled"},
        {"--extend first --first-frame wide.png", "--first-frame does not apply"},
        {"--extend first --guide 3:wide.png", "which --extend brings"},
        {"--extend first --save-latents first", "would replace an input"},
        {"--extend uneven", "40 audio latents a second"},
        {"--extend wide.png", "--first-frame"},
        {"--extend missing.mp4", "missing.mp4"},
        {"--extend " SMALL_DIT, "but latents have"},
    };
    tensor_file *uneven = tensors_load("first");
    tensor_randomise(tensors_put(uneven, "audio", DF_F32, DF_SHAPE(2, 32, 20)), 1);
    tensors_save(uneven, "uneven");
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        if (in_sample((int64_t)i, 4))
            run_refused(cases[i][1], "generate -d models -p a -o c.safetensors %s", cases[i][0]);
    run_refused(
        "would replace an input",
        "generate -d models -p a --extend clip.safetensors --overwrite -o clip.safetensors");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(extending_latents_gives_the_film_of_more_windows),
        cmocka_unit_test(earlier_latents_stay_under_another_prompt_and_seed),
        only_if(runs_whole, cmocka_unit_test(latents_without_sound_get_silence)),
        cmocka_unit_test(a_film_is_encoded_without_its_first_frames),
        only_if(runs_whole, cmocka_unit_test(a_long_film_is_encoded_in_pieces_that_join)),
        cmocka_unit_test(memory_and_callbacks_give_what_files_do),
        cmocka_unit_test(what_cannot_be_extended_is_refused),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
