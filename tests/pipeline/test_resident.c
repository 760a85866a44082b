/* A pipeline that stays loaded gives the clips that `generate` does. */
#include <pthread.h>
#include <spawn.h>
#include <string.h>
#include <unistd.h>

#include "support/resident.h"
#include "support/small_models.h"

#define SMALL "-W 64 -H 32 --frames 5 --steps 2"
#define ONE "a.safetensors"
#define FRESH "fresh.safetensors"

static df_pipeline *pipeline;

static int open_small(void **state)
{
    (void)state;
    unlink(ONE);
    unlink(ONE ".state.safetensors");
    pipeline = open_pipeline("models", SMALL " --overwrite");
    return 0;
}

static int close_small(void **state)
{
    (void)state;
    df_pipeline_close(pipeline);
    return is_mapped("synthetic_dit") ? -1 : 0;
}

#define with_pipeline(test) cmocka_unit_test_setup_teardown(test, open_small, close_small)

static void require_fresh_bytes(const char *path, const char *prompt, const char *words)
{
    run_ok("generate -d models " SMALL " -p %s %s " ANEW "-o " FRESH, prompt, words);
    require(same_bytes(path, FRESH), "'%s' %s differs from a fresh run", prompt, words);
}

/* Each is unlike the one before in what a pipeline might wrongly keep. */
static const char *const mixed[][2] = {
    {"fox", "--seed 1"},
    {"a,longer,prompt,than,that", "-W 32 -H 64"},
    {"fox", "--attention int8 --sampler res_multistep --steps 3"},
    {"fox", "--first-frame wide.png --frames 22"},
    {"wolf", "--precision native --fusion off"},
    {"fox", "--attention sol --dense-blocks 0 --sigmas 1,0.7,0.2,0 --steps 3"},
    {"fox", ""},
};

static void later_clips_have_the_bytes_of_fresh_runs(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(mixed); i++) {
        assert_ok(generate_file(pipeline, mixed[i][0], mixed[i][1], ONE, NULL));
        require_fresh_bytes(ONE, mixed[i][0], mixed[i][1]);
    }
    assert_null(find_files("*.state.safetensors")[0]);
}

static void typed_settings_replace_the_pipelines_own(void **state)
{
    (void)state;
    df_clip_settings clip = {sizeof clip, "fox", 7, 32, 64, .seconds = 0.9, .steps = 1};
    assert_ok(df_pipeline_generate(pipeline, &clip, &(df_sink){ONE}, NULL, NULL, &test_error));
    require_fresh_bytes(ONE, "fox", "--seed 7 -W 32 -H 64 --frames 22 --steps 1");
    df_options *options = options_from(DF_TASK_CLIP, "--seed 8");
    clip.options = options;
    assert_refused(df_pipeline_generate(pipeline, &clip, &(df_sink){ONE}, NULL, NULL, &test_error),
                   "its seed both");
    df_options_free(options);
}

typedef struct collection {
    df_clip_info info;
    uint8_t *rgb;
    int64_t frames, stop_at;
} collection;

static bool keep_sound(void *user, const df_clip_info *info)
{
    collection *c = user;
    c->info = *info;
    c->info.waveform =
        memcpy(scratch_new(float, 2 * info->samples), info->waveform, (size_t)(8 * info->samples));
    c->info.settings = scratch_printf("%s", info->settings);
    c->info.label = scratch_printf("%s", info->label);
    c->rgb = scratch_new(uint8_t, info->frames * info->height * info->width * 3);
    return true;
}

static bool keep_frame(void *user, int64_t index, const uint8_t *rgb)
{
    collection *c = user;
    const int64_t bytes = c->info.height * c->info.width * 3;
    assert_int_equal(index, c->frames);
    memcpy(c->rgb + index * bytes, rgb, (size_t)bytes);
    return ++c->frames != c->stop_at;
}

static void a_sink_gets_the_clip_without_a_file(void **state)
{
    (void)state;
    const df_clip_settings clip = {sizeof clip, "fox"};
    const char *before = list_folder(".");
    collection c = {0};
    assert_ok(df_pipeline_generate(pipeline, &clip, &(df_sink){NULL, &c, keep_sound, keep_frame},
                                   NULL, NULL, &test_error));
    assert_string_equal(list_folder("."), before);
    assert_int_equal(c.frames, 5);
    assert_ok(df_clip_save(ONE, &c.info, c.rgb, false, &test_error));
    require_fresh_bytes(ONE, "fox", "");
    assert_ok(df_clip_save(ONE, &c.info, c.rgb, false, &test_error));
    c.info.label = "{\"digest\": \"another\"}";
    assert_refused(df_clip_save(ONE, &c.info, c.rgb, false, &test_error), "overwrite");
    assert_refused(df_clip_save(SMALL_DIT, &c.info, c.rgb, true, &test_error), "never replaced");
    assert_ok(df_clip_save(ONE, &c.info, c.rgb, true, &test_error));

    c = (collection){.stop_at = 2};
    assert_int_equal(
        df_pipeline_generate(pipeline, &clip,
                             &(df_sink){"stopped.safetensors", &c, keep_sound, keep_frame}, NULL,
                             NULL, &test_error),
        DF_CANCELLED);
    assert_null(find_files("stopped.safetensors")[0]);
    assert_ok(generate_file(pipeline, "fox", "", "stopped.safetensors", NULL));
    assert_true(same_bytes("stopped.safetensors", FRESH));
}

static df_pictures decoded(const char *path, int64_t count, int64_t height, int64_t width)
{
    const file_bytes raw = ffmpeg("-i %s -f rawvideo -pix_fmt rgb24 -", path);
    assert_int_equal(raw.size, count * height * width * 3);
    return (df_pictures){count, height, width, (const uint8_t *)raw.data};
}

static void keyframes_in_memory_are_as_their_files(void **state)
{
    (void)state;
    const df_clip_settings clip = {sizeof clip, "fox",
                                   .first_frame.pictures = decoded("wide.png", 1, 64, 96),
                                   .last_frame.pictures = decoded("tall.png", 1, 160, 90)};
    assert_ok(df_pipeline_generate(pipeline, &clip, &(df_sink){ONE}, NULL, NULL, &test_error));
    require_fresh_bytes(ONE, "fox", "--first-frame wide.png --last-frame tall.png");
}

/* A whole clip with references takes a minute, so this stops at what the encoders get. */
static void references_in_memory_are_as_their_files(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i testsrc=size=64x48:rate=24 -frames:v 5 -c:v png film.mkv");
    ffmpeg("-f lavfi -i aevalsrc=sin(2000*t)|t:s=44100:d=0.5 -c:a pcm_f32le sound.wav");
    const float *pairs = (const float *)ffmpeg("-i sound.wav -f f32le -").data;
    enum { SAMPLES = 22050 };
    float *planes = scratch_new(float, INT64_C(2) * SAMPLES);
    for (int i = 0; i < 2 * SAMPLES; i++)
        planes[i % 2 * SAMPLES + i / 2] = pairs[i];
    const df_reference pairs_of_references[][2] = {
        {{DF_REFERENCE_IMAGE, {"wide.png"}},
         {DF_REFERENCE_IMAGE, {.pictures = decoded("wide.png", 1, 64, 96)}}},
        {{DF_REFERENCE_VIDEO, {"film.mkv"}},
         {DF_REFERENCE_VIDEO, {.pictures = decoded("film.mkv", 5, 48, 64)}}},
        {{DF_REFERENCE_AUDIO, {"sound.wav"}},
         {DF_REFERENCE_AUDIO, {.audio = {2, 44100, SAMPLES, planes}}}},
    };
    for (size_t i = 0; i < DF_COUNT(pairs_of_references); i++) {
        df_arena arena = {0};
        df_pictures pictures[2] = {0};
        df_sound sounds[2] = {0};
        for (int k = 0; k < 2; k++)
            assert_ok(read_reference(&pairs_of_references[i][k], 5, &arena, NULL, &pictures[k],
                                     &sounds[k]));
        assert_true(pictures[0].count + sounds[0].samples > 0);
        assert_memory_equal(&pictures[0], &pictures[1], offsetof(df_pictures, rgb));
        assert_int_equal(sounds[0].samples, sounds[1].samples);
        assert_memory_equal(
            pictures[0].rgb, pictures[1].rgb,
            (size_t)(pictures[0].count * pictures[0].height * pictures[0].width * 3));
        assert_memory_equal(sounds[0].values, sounds[1].values, (size_t)(8 * sounds[0].samples));
        df_arena_free(&arena);
    }
}

static void each_clip_takes_the_dit_for_its_task(void **state)
{
    (void)state;
    const json_t *report = NULL;
    run_ok("synth --part all --blocks 1 -o both");
    assert_int_equal(rename("both/diffusion_models/synthetic_dit.safetensors",
                            "both/diffusion_models/fl2va.safetensors"),
                     0);
    run_ok("synth --blocks 1 --seed 1 -o both/diffusion_models/ref2va.safetensors");
    df_pipeline *both = open_pipeline("both", SMALL);
    assert_ok(generate_file(both, "fox", "--ref-image wide.png --dry-run", NULL, &report));
    assert_holds(report_text(report, "files/diffusion_model"), "ref2va");
    assert_ok(generate_file(both, "fox", "--dry-run", NULL, &report));
    assert_holds(report_text(report, "files/diffusion_model"), "fl2va");
    df_pipeline_close(both);
#define REF2VA "generate -d both --diffusion-model ref2va.safetensors -p fox --dry-run " SMALL
    run_refused("--ignore-model-name", REF2VA);
    run_refused("--ignore-model-name", REF2VA " --first-frame wide.png");
    run_ok(REF2VA " --ignore-model-name");
    run_refused("references need Ref2VA", "generate -d both --diffusion-model fl2va.safetensors "
                                          "-p fox --ref-image wide.png --dry-run " SMALL);
}

static void the_example_chains_its_clips(void **state)
{
    (void)state;
    const char *const words[] = {DITFUSE_EXAMPLE, "models", "64", "32", "5", "2",
                                 "fox",           "wolf",   NULL};
    pid_t child = 0;
    assert_int_equal(posix_spawn(&child, words[0], NULL, NULL, (char *const *)words, environ), 0);
    assert_int_equal(wait_for_program(child), 0);
    run_ok("generate -d models " SMALL " -p fox " ANEW "-o " FRESH);
    const uint8_t *frames = tensors_get(tensors_load(FRESH), "frames")->data;
    const df_clip_settings clip = {
        sizeof clip, "wolf",
        .first_frame.pictures = {1, 32, 64, frames + INT64_C(4) * 32 * 64 * 3}};
    assert_ok(
        df_pipeline_generate(pipeline, &clip, &(df_sink){"second.mp4"}, NULL, NULL, &test_error));
    assert_true(same_bytes("shot-2.mp4", "second.mp4"));
}

static void *generate_on_thread(void *path)
{
    const df_clip_settings clip = {sizeof clip, "fox", .seed = (uint64_t)(*(char *)path - '0')};
    return df_pipeline_generate(pipeline, &clip, &(df_sink){path}, NULL, NULL, NULL) == DF_OK
               ? path
               : NULL;
}

static void threads_take_turns(void **state)
{
    (void)state;
    static char paths[][16] = {"1.safetensors", "2.safetensors", "3.safetensors"};
    pthread_t threads[DF_COUNT(paths)];
    void *results[DF_COUNT(paths)];
    for (size_t i = 0; i < DF_COUNT(paths); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, generate_on_thread, paths[i]), 0);
    for (size_t i = 0; i < DF_COUNT(paths); i++)
        pthread_join(threads[i], &results[i]);
    for (size_t i = 0; i < DF_COUNT(paths); i++) {
        assert_non_null(results[i]);
        require_fresh_bytes(paths[i], "fox", scratch_printf("--seed %zu", i + 1));
    }
}

static bool count_down(void *user, const df_progress *progress)
{
    (void)progress;
    return --*(int *)user != 0;
}

static void make_mixed_clip(int round)
{
    const df_clip_settings clip = {sizeof clip, "fox"};
    const df_text prompt = df_format("%s %d", mixed[round % DF_COUNT(mixed)][0], round % 3);
    const df_text words =
        df_format("%s --seed %d --frames 5 --restart", mixed[round % DF_COUNT(mixed)][1], round);
    int calls = 1 + round * 5 % 60;
    assert_ok(generate_file(pipeline, prompt.text, words.text, ONE, NULL));
    assert_int_equal(df_pipeline_generate(pipeline, &clip, &(df_sink){ONE},
                                          &(df_observer){&calls, count_down}, NULL, &test_error),
                     DF_CANCELLED);
    assert_refused(generate_file(pipeline, "fox", "--last-frame absent.png", ONE, NULL),
                   "absent.png");
}

/* Generated kernels stay loaded, so every kind of clip comes once before. */
static void fifty_mixed_clips_leak_nothing(void **state)
{
    (void)state;
    require_no_leak(make_mixed_clip, (int)DF_COUNT(mixed), 50);
    assert_ok(generate_file(pipeline, "fox", "--restart", ONE, NULL));
    require_fresh_bytes(ONE, "fox", "");
}

static bool call_again(void *user, const df_progress *progress)
{
    (void)progress;
    (void)user;
    assert_refused(generate_file(pipeline, "fox", "", ONE, NULL), "within a callback");
    return false;
}

static void misuse_is_refused(void **state)
{
    (void)state;
    static const uint8_t pixel[3];
    const df_sink sink = {ONE};
    const df_clip_settings good = {sizeof good, "fox"};
    const struct {
        df_clip_settings clip;
        const char *cause;
    } cases[] = {
        {{0, "fox"}, "sizeof(df_clip_settings)"},
        {{sizeof good}, "give the prompt"},
        {{sizeof good, "fox", .width = -1}, "--width -1"},
        {{sizeof good, "fox", .frames = 5, .seconds = 1}, "--seconds"},
        {{sizeof good, "fox", .reference_count = 1}, "their count"},
        {{sizeof good, "fox", .first_frame.pictures = {1, 0, 1, pixel}}, "the first frame"},
        {{sizeof good, "fox", .last_frame = {"wide.png", {1, 1, 1, pixel}}}, "not both"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        assert_refused(
            df_pipeline_generate(pipeline, &cases[i].clip, &sink, NULL, NULL, &test_error),
            cases[i].cause);
        assert_false(test_error.out_of_memory);
    }
    assert_refused(df_pipeline_generate(pipeline, &good, NULL, NULL, NULL, &test_error),
                   "needs a sink");
    assert_refused(generate_file(pipeline, "fox", "", SMALL_DIT, NULL), "is never replaced");
    assert_int_equal(df_pipeline_generate(pipeline, &good, &sink, &(df_observer){NULL, call_again},
                                          NULL, &test_error),
                     DF_CANCELLED);
    df_pipeline *other = NULL;
    assert_refused(df_pipeline_open("fixtures/tokenizer", NULL, NULL, &other, &test_error),
                   "fixtures/tokenizer");
    static const char *const clashes[] = {"--steps 7 --sigmas 1,0", "--frames 5 --seconds 2"};
    for (size_t i = 0; i < DF_COUNT(clashes); i++) {
        df_options *options = options_from(DF_TASK_PIPELINE, clashes[i]);
        assert_refused(df_pipeline_open("models", options, NULL, &other, &test_error),
                       i ? "--seconds" : "--sigmas");
        df_options_free(options);
    }
    assert_null(other);
}

static void a_lack_of_memory_is_told_apart(void **state)
{
    (void)state;
    df_pipeline *tight = open_pipeline("models", SMALL " --max-memory 1M");
    assert_refused(generate_file(tight, "fox", "", ONE, NULL), "not enough memory");
    assert_true(test_error.out_of_memory);
    df_pipeline_close(tight);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        with_pipeline(later_clips_have_the_bytes_of_fresh_runs),
        with_pipeline(typed_settings_replace_the_pipelines_own),
        with_pipeline(a_sink_gets_the_clip_without_a_file),
        with_pipeline(keyframes_in_memory_are_as_their_files),
        cmocka_unit_test(references_in_memory_are_as_their_files),
        cmocka_unit_test(each_clip_takes_the_dit_for_its_task),
        with_pipeline(the_example_chains_its_clips),
        with_pipeline(threads_take_turns),
        with_pipeline(fifty_mixed_clips_leak_nothing),
        with_pipeline(misuse_is_refused),
        cmocka_unit_test(a_lack_of_memory_is_told_apart),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
