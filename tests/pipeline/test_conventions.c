/* What --like comfyui changes, a convention at a time. */
#include <math.h>
#include <string.h>

#include "pipeline/long_waveform.h"
#include "pipeline/scene.h"
#include "support/resident.h"
#include "support/small_models.h"
#include "support/tensors.h"

#define DRY "generate -d models -p fox --like comfyui --frames 5 --dry-run "
#define CLIP "generate " ANEW "-d models -p fox -W 32 -H 32 --frames 5 --steps 3 "

static void its_defaults_give_way_to_options_and_recipes(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"-W 64 --ref-image wide.png",
         "--sampler res_multistep --schedule simple --ref-size match"},
        {"-W 64 --ref-image wide.png --ref-size max --sampler euler --schedule even",
         "--sampler euler --schedule even --ref-size max"},
        {"-W 64 --recipe dmad", "--sampler renoise --schedule even"},
        {"-W 64 --sigmas 1,0.5,0", "res_multistep on listed sigmas"},
        {"-W 64 -H 32 --last-frame tall.png", "scaled and cropped"},
        {"-W 64 -H 32 --last-frame tall.png --first-frame-fit stretch", "stretched"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_holds(run_ok(DRY "%s", cases[i][0]).err, cases[i][1]);
    run_refused("--schedule does not apply with --sigmas", DRY "--schedule simple --sigmas 1,0");
}

static void the_default_canvas_has_the_templates_area(void **state)
{
    (void)state;
    static const int sizes[][4] = {{160, 90, 864, 480}, {90, 160, 480, 864}, {50, 50, 640, 640}};
    df_options *o = options_from(DF_TASK_CLIP, "--like comfyui");
    df_arena arena = {0};
    for (size_t i = 0; i < DF_COUNT(sizes); i++) {
        df_scene s;
        if (i > 0)
            o->first_frame.pictures = (df_pictures){1, sizes[i][1], sizes[i][0],
                                                    scratch_new(uint8_t, INT64_C(160) * 90 * 3)};
        assert_ok(df_scene_load(o, "fox", NULL, NULL, &arena, &s, &test_error));
        assert_true(s.width == sizes[i][2] && s.height == sizes[i][3]);
    }
    df_arena_free(&arena);
    df_options_free(o);
}

static void the_simple_schedule_takes_thousandths(void **state)
{
    (void)state;
    double sigmas[4];
    df_simple_sigmas(3, 1, sigmas);
    assert_true(sigmas[0] == 1 && fabs(sigmas[1] - 0.667) < 1e-12 &&
                fabs(sigmas[2] - 0.334) < 1e-12 && sigmas[3] == 0);
}

static void noise_is_drawn_in_its_order(void **state)
{
    (void)state;
    enum { VIDEO = DF_PATCH_VALUES, LENGTH = 3, AUDIO = 2 * DF_AUDIO_CHANNELS * LENGTH };
    const df_media both = {{1, 2, 2}, LENGTH};
    df_request r = {.target = both,
                    .conditions = {{DF_CONDITION_GUIDE, both}},
                    1,
                    .noise_order = DF_NOISE_COMFYUI,
                    {1, 0.5f}};
    float memory[2 * (VIDEO + AUDIO)], stream[VIDEO + AUDIO + 16], next[AUDIO], resumed[16];
    df_torch_random random;
    assert_int_equal(df_request_noise_words(&r), DF_COUNT(memory));
    df_request_draw_noise(&r, 7, memory);
    df_torch_seed(&random, 7);
    df_torch_randn(&random, stream, DF_COUNT(stream));
    df_torch_seed(&random, 8);
    df_torch_randn(&random, next, AUDIO);
    assert_memory_equal(r.target.video.data, stream, sizeof(float) * VIDEO);
    assert_memory_equal(r.conditions[0].media.video_noise.data, stream, sizeof(float) * VIDEO);
    const int at = (DF_AUDIO_CHANNELS + 5) * LENGTH + 2; /* right, channel 5, latent 2 */
    assert_true(df_array_get(r.target.audio, at) == stream[VIDEO + (5 * 2 + 1) * LENGTH + 2]);
    assert_true(df_array_get(r.conditions[0].media.audio_noise, at) ==
                next[(LENGTH + 2) * DF_AUDIO_CHANNELS + 5]);
    df_request_resume_noise(&r, 0, &random);
    df_torch_randn(&random, resumed, 16);
    assert_memory_equal(resumed, stream + VIDEO + AUDIO, sizeof resumed);
}

static void references_and_sounds_are_sized_as_there(void **state)
{
    (void)state;
    enum { SAMPLES = 50 * DF_SAMPLES_PER_LATENT + 300 };
    float *ramp = scratch_new(float, SAMPLES);
    for (int i = 0; i < SAMPLES; i++)
        ramp[i] = (float)i / 65536;
    const df_audio sound = {1, DF_SAMPLE_RATE, SAMPLES, ramp};
    const df_pictures film = {20, 60, 100, scratch_new(uint8_t, INT64_C(20) * 60 * 100 * 3)};
    df_options *o = options_from(DF_TASK_CLIP, "--like comfyui -W 64 -H 64 --frames 22");
    assert_ok(
        df_options_add_reference(o, (df_reference){DF_REFERENCE_AUDIO, {.audio = sound}}, NULL));
    assert_ok(
        df_options_add_reference(o, (df_reference){DF_REFERENCE_VIDEO, {.pictures = film}}, NULL));
    assert_ok(df_options_add_guide(o, (df_guide){0, {.audio = sound}}, NULL));
    df_arena arena = {0};
    df_scene s;
    df_conventions_order_references(o, NULL);
    assert_ok(df_scene_load(o, "fox", NULL, NULL, &arena, &s, &test_error));
    for (int is_read = 0; is_read < 2; is_read++) {
        const df_pictures *p = &s.shown[0].pictures;
        if (is_read)
            assert_ok(df_scene_read(&s, NULL, &test_error));
        assert_true(p->count == 5 && p->width == 96 && p->height == 64);
        assert_int_equal(s.sounds[1].samples, 50 * DF_SAMPLES_PER_LATENT);
        assert_int_equal(s.sounds[2].samples, 37 * DF_SAMPLES_PER_LATENT);
    }
    for (int i = 1; i < 3; i++)
        for (int64_t channel = 0; channel < 2; channel++)
            assert_memory_equal(s.sounds[i].values + channel * s.sounds[i].samples, ramp + 150,
                                (size_t)s.sounds[i].samples * sizeof *ramp);
    df_arena_free(&arena);
    df_options_free(o);
}

static void a_small_keyframe_keeps_its_size_and_its_posteriors_mean(void **state)
{
    (void)state;
    const json_t *plain =
        run_report(CLIP "--first-frame wide.png --save-trace plain -o a.safetensors");
    const json_t *like =
        run_report(CLIP "--first-frame wide.png --save-trace like -o a.safetensors --like comfyui "
                        "--schedule even --save-latents latents");
    assert_int_equal(report_integer(plain, "text_tokens") - report_integer(like, "text_tokens"),
                     8 * 8 - 2 * 2);
    assert_true(file_error("like", "plain", "first_frame") > 0);
    run_ok("generate -d models --from latents -o again.safetensors");
    assert_true(same_bytes("again.safetensors", "a.safetensors"));
}

static double deviation_of(const char *clip)
{
    const tensor *t = tensors_get(tensors_load(clip), "waveform");
    const float *values = tensor_floats(t);
    double mean = 0, squares = 0;
    for (int64_t i = 0; i < t->count; i++)
        mean += values[i] / (double)t->count;
    for (int64_t i = 0; i < t->count; i++)
        squares += pow(values[i] - mean, 2);
    return sqrt(squares / (double)(t->count - 1));
}

static void loud_sound_is_lowered_and_decode_lowers_it_too(void **state)
{
    (void)state;
    run_ok(CLIP "--like comfyui --save-latents latents -o made.safetensors");
    assert_string_equal(json_string_value(json_object_get(tensors_load("latents")->metadata,
                                                          "ditfuse.format_version")),
                        "2");
    run_ok("decode -d models --latents latents -o decoded.safetensors");
    assert_true(same_bytes("decoded.safetensors", "made.safetensors"));
    tensor_file *latents = tensors_load("latents");
    tensor *audio = tensors_get(latents, "audio");
    for (int64_t i = 0; i < audio->count; i++)
        ((float *)audio->data)[i] *= 8;
    tensors_save(latents, "louder");
    run_ok("decode -d models --latents louder -o lowered.safetensors");
    assert_float_equal(deviation_of("lowered.safetensors"), 0.2, 1e-6);
    rewrite("louder", "bare", EDITS(METADATA("settings", NULL)));
    run_ok("decode -d models --latents bare -o loud.safetensors");
    assert_true(deviation_of("loud.safetensors") > 0.21);
    assert_true(df_loudness_divisor(&(df_loudness){100, 0, 3}, 0.2, NULL) == 1);
}

static void a_long_sound_is_lowered_as_a_short_one(void **state)
{
    (void)state;
    enum { SAMPLES = 5000, COUNT = 2 * SAMPLES };
    float values[COUNT], *lowered = NULL;
    df_long_waveform waveform;
    df_random_floats(&(df_random){1}, 0, 0.5f, values, COUNT);
    assert_ok(df_long_waveform_open("clip", SAMPLES, &waveform, &test_error));
    for (int64_t first = 0; first < COUNT; first += 2500)
        assert_ok(df_long_waveform_write(&waveform, first, values + first, 2500, &test_error));
    assert_ok(df_long_waveform_limit(&waveform, 0.2, listen_for_notes(), &test_error));
    assert_holds(notes, "the sound is lowered");
    assert_ok(df_long_waveform_finish(&waveform, &lowered, &test_error));
    df_loudness_limit(values, COUNT, 0.2, NULL);
    assert_memory_equal(lowered, values, sizeof values);
    df_long_waveform_close(&waveform);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(its_defaults_give_way_to_options_and_recipes),
        cmocka_unit_test(the_default_canvas_has_the_templates_area),
        cmocka_unit_test(the_simple_schedule_takes_thousandths),
        cmocka_unit_test(noise_is_drawn_in_its_order),
        cmocka_unit_test(references_and_sounds_are_sized_as_there),
        cmocka_unit_test(a_small_keyframe_keeps_its_size_and_its_posteriors_mean),
        cmocka_unit_test(loud_sound_is_lowered_and_decode_lowers_it_too),
        cmocka_unit_test(a_long_sound_is_lowered_as_a_short_one),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
