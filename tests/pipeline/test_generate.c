/* What `generate` takes, and what it makes. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cache.h"
#include "base/process.h"
#include "ditfuse/ditfuse.h"
#include "models/dit/synth.h"
#include "support/small_models.h"
#include "support/tensors.h"

#define DRY "generate -d models -p a --dry-run "
#define SHORT_CLIP "generate -d models -W 64 -H 32 --frames 5 --steps 1 "

static void a_prompt_gives_an_mp4_with_sound_and_its_settings(void **state)
{
    (void)state;
    const outcome result =
        run_ok(SMALL_CLIP "-p it's\"a\":fox\n$(x) --seed 7 --embed-settings -o -a:b.mp4");
    static const char *const shown[] = {
        SMALL_DIT,        SMALL_TEXT, "the weights are random", "plan: 64x32, 22 frames",
        "decoding video", "step 3/3", "wrote -a:b.mp4"};
    for (size_t i = 0; i < DF_COUNT(shown); i++)
        assert_holds(result.err, shown[i]);
    assert_string_equal(result.out, "");
    assert_null(find_files("-a:b.mp4.*")[0]);

    copy_file("-a:b.mp4", "clip.mp4");
    const json_t *probe = ffprobe("clip.mp4");
    assert_string_equal(report_text(probe, "streams/0/nb_read_frames"), "22");
    assert_string_equal(report_text(probe, "streams/0/avg_frame_rate"), "24/1");
    assert_int_equal(report_integer(probe, "streams/0/width"), 64);
    assert_int_equal(report_integer(probe, "streams/1/channels"), 2);
    const json_t *settings =
        scratch_keep(json_loads(report_text(probe, "format/tags/comment"), 0, NULL));
    assert_string_equal(report_text(settings, "settings/prompt"), "it's\"a\":fox\n$(x)");
    assert_string_equal(report_text(settings, "settings/seed"), "7");
}

static void a_prompt_is_text_however_it_comes(void **state)
{
    (void)state;
    run_ok(SHORT_CLIP "-p --help\n\xc3\xa9 -o clean.safetensors");
    write_text("prompt", "\xef\xbb\xbf--help\r\n\xc3\xa9\r\n");
    run_ok(SHORT_CLIP "--prompt-file prompt -o clip.safetensors");
    assert_true(same_bytes("clip.safetensors", "clean.safetensors"));
    assert_holds(run_ok("generate -d models --dry-run -p --help").out, "plan: 1344x768");
    assert_holds(run_ok("generate -d models --dry-run --prompt=").err, "the prompt is empty");
}

static void sizes_are_rounded_by_one_rule(void **state)
{
    (void)state;
    static const struct {
        const char *options;
        int width, height, frames;
    } cases[] = {
        {"", 1344, 768, 124},
        {"--first-frame square.png --frames 5", 768, 768, 5},
        {"-W 48 -H 80 --frames 2 --first-frame wide.png", 64, 64, 5},
        {"-W 592 -H 33 --frames 6 --first-frame wide.png --last-frame tall.png", 576, 32, 22},
        {"-W 640 --frames 23", 640, 352, 39},
        {"-H 320 --seconds 15 --last-frame tall.png", 192, 320, 362},
        {"--first-frame tall.png --seconds 0.01", 768, 1344, 5},
    };
    ffmpeg("-f lavfi -i testsrc=size=64x64 -frames:v 1 square.png");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report = run_report(DRY "%s", cases[i].options);
        assert_int_equal(report_integer(report, "width"), cases[i].width);
        assert_int_equal(report_integer(report, "height"), cases[i].height);
        assert_int_equal(report_integer(report, "frames"), cases[i].frames);
    }
    run_ok("generate -d models -p a -W 48 -H 80 --frames 2 --steps 1 --first-frame tall.png " ANEW
           "-o clip.safetensors");
    assert_true(df_shape_equal(&tensors_get(tensors_load("clip.safetensors"), "frames")->shape,
                               &DF_SHAPE(5, 64, 64, 3)));
}

static void write_dit_for_wider_text(const char *path)
{
    df_writer writer = {0};
    df_dit_size size = df_dit_preset(DF_PRESET_TINY, true);
    size.text_dim *= 2;
    df_dit_synthesise(&writer, &size, &df_format_bf16, 0);
    assert_ok(df_writer_save_as(&writer, path, NULL, &test_error));
    df_writer_free(&writer);
}

static void bad_requests_are_refused_before_any_work(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"-o c.mp4", "give the prompt"},
        {"-p a --prompt-file prompt -o c.mp4", "not both"},
        {"-p a", "needs -o"},
        {"-p a -o c.avi", ".mp4"},
        {"-p a -o nowhere/c.mp4", "nowhere"},
        {"-p a -o c.mp4 --save-latents c.mp4", "both name c.mp4"},
        {"-p a -o " SMALL_VIDEO, "is never replaced"},
        {"-p a -o film.mp4 --ref-video film.mp4", "would replace an input"},
        {"-p \xff -o c.safetensors", "UTF-8"},
        {"-p a -o c.safetensors -W 0", "from 1 to"},
        {"-p a -o c.safetensors --frames -5", "from 1 to"},
        {"-p a -o c.safetensors --seconds nan", "above 0"},
        {"-p a -o c.safetensors --seconds 2 --frames 5", "does not apply with --frames"},
        {"-p a -o c.safetensors -H 16384", "a side is at most"},
        {"-p a -o c.safetensors -W 16384 -H 16384 --frames 10000", "rows"},
        {"-p a -o c.safetensors --first-frame strip.png", "aspect ratios"},
        {"-p a -o c.safetensors --first-frame missing.png", "missing.png"},
        {"-p a -o c.safetensors --first-frame wide.png --ref-image wide.png", "cannot mix"},
        {"-p a -o c.safetensors --ref-audio film.mp4", "beside it"},
        {"-p a -o c.safetensors --ref-video a --ref-video b --ref-video c --ref-video d",
         "at most 9"},
        {"-p a -o c.safetensors --ref-video film.mp4", "5"},
        {"-p a -o c.safetensors --still", "does not apply to generate"},
        {"-p a -o c.safetensors --dry-run --diffusion-model wide.safetensors", "not of one model"},
    };
    write_dit_for_wider_text("wide.safetensors");
    ffmpeg("-f lavfi -i testsrc=size=200x20 -frames:v 1 strip.png");
    ffmpeg("-f lavfi -i testsrc=size=64x64:rate=24 -frames:v 3 -pix_fmt yuv420p film.mp4");
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_lacks(run_refused(cases[i][1], "generate -d models %s", cases[i][0]).err, "plan:");
}

static void each_part_is_refused_in_each_other_place(void **state)
{
    (void)state;
    static const char *const parts[][3] = {{"--diffusion-model", SMALL_DIT, "DiT"},
                                           {"--llm", SMALL_TEXT, "text encoder"},
                                           {"--vae", SMALL_VIDEO, "video VAE"},
                                           {"--audio-vae", SMALL_AUDIO, "audio VAE"}};
    for (int i = 0; i < 16; i++)
        if (i / 4 != i % 4)
            assert_holds(
                run_refused(parts[i % 4][2], DRY "%s %s", parts[i / 4][0], parts[i % 4][1]).err,
                parts[i / 4][0]);
}

static void references_enter_the_plan(void **state)
{
    (void)state;
    ffmpeg(
        "-f lavfi -i testsrc=size=64x64:rate=24 -f lavfi -i sine -t 1 -pix_fmt yuv420p both.mp4");
    ffmpeg("-f lavfi -i sine -t 0.5 tone.wav");
    const json_t *report = run_report(DRY "-W 64 -H 64 --frames 5 --ref-audio tone.wav "
                                          "--ref-video both.mp4 --ref-image wide.png");
    /* The film is 768x768 and the picture 3072x2048; each is at least that many cells of text. */
    assert_true(report_integer(report, "text_tokens") > 24 * 24 + 96 * 64);
    assert_string_equal(report_text(report, "plan/stages/1/name"), "encoding inputs");
}

static bool is_cached(const char *options)
{
    const json_t *report = run_report(SHORT_CLIP ANEW "-o clip.safetensors %s", options);
    return json_is_true(report_at(report, "prompt_cached"));
}

static void an_encoding_is_reused_only_for_the_same_input(void **state)
{
    (void)state;
    assert_false(is_cached("-p cached --first-frame wide.png"));
    copy_file("clip.safetensors", "cold");
    assert_true(is_cached("-p cached --first-frame wide.png"));
    assert_true(same_bytes("clip.safetensors", "cold"));
    assert_true(is_cached("-p cached --first-frame wide.png --seed 1"));
    assert_false(is_cached("-p cache --first-frame wide.png"));
    assert_false(is_cached("-p cached --first-frame tall.png"));
    copy_file(SMALL_TEXT, "text");
    assert_false(is_cached("-p cached --llm text"));
    rewrite(SMALL_TEXT, "text", EDITS(SET("model.layers.0.input_layernorm.weight", 3)));
    assert_false(is_cached("-p cached --llm text"));
}

static void an_encoding_that_cannot_be_cached_is_noted(void **state)
{
    (void)state;
    char kernels[PATH_MAX];
    const char *usual = getenv("DITFUSE_CACHE_DIR");
    usual = scratch_printf("%s", usual ? usual : "");
    assert_ok(df_cache_folder(DF_CACHE_C_KERNEL, kernels, &test_error));
    make_folder("cache");
    assert_int_equal(symlink(kernels, "cache/kernels"), 0);
    write_text("cache/encodings", "");
    setenv("DITFUSE_CACHE_DIR", "cache", 1);
    const outcome result = run(SHORT_CLIP ANEW "-o clip.safetensors -p a");
    setenv("DITFUSE_CACHE_DIR", usual, 1);
    assert_int_equal(result.status, DF_OK);
    assert_holds(result.err, "the encoding is not cached: ");
}

static void encodings_are_private_and_can_be_switched_off(void **state)
{
    (void)state;
    struct stat info;
    const char *usual = scratch_printf("%s", getenv("DITFUSE_CACHE_DIR"));
    assert_int_equal(unlink("cache/encodings"), 0);
    assert_int_equal(mkdir("cache/encodings", 0755), 0);
    setenv("DITFUSE_CACHE_DIR", "cache", 1);
    const bool first = is_cached("-p a --first-frame wide.png --encoding-cache off");
    const char *left = list_folder("cache/encodings");
    const bool second = is_cached("-p a --first-frame wide.png");
    const bool third = is_cached("-p a --first-frame wide.png --encoding-cache off");
    setenv("DITFUSE_CACHE_DIR", usual, 1);
    assert_false(first || second || third);
    assert_string_equal(left, "");
    const char **kept = find_files("cache/encodings/*");
    require(kept[0] && kept[1] && !kept[2], "the prompt and the picture are not both cached");
    const char *const private[] = {"cache/encodings", kept[0], kept[1]};
    for (size_t i = 0; i < DF_COUNT(private); i++)
        assert_true(stat(private[i], &info) == 0 && (info.st_mode & 077) == 0);
}

static void with_standard_descriptors_closed_the_clip_is_the_same(void **state)
{
    (void)state;
    run_ok(SHORT_CLIP "-p a -o open.safetensors");
    const char *line = scratch_printf(
        "'%s' " SHORT_CLIP "-p a -v -o closed.safetensors <&- >&- 2>&-", DITFUSE_PROGRAM);
    assert_ok(df_run_program((const char *[]){"/bin/sh", "-c", line, NULL}, &(df_buffer){0},
                             &test_error));
    assert_true(same_bytes("closed.safetensors", "open.safetensors"));
}

static void a_text_encoder_that_may_be_another_model_is_refused(void **state)
{
    (void)state;
    rewrite(SMALL_TEXT, "blind", EDITS(DROP("visual.*"), METADATA("minimax_h3_te", NULL)));
    run_refused("--text-only-llm", DRY "--llm blind");
    run_ok(DRY "--llm blind --text-only-llm");
    rewrite(SMALL_TEXT, "blind", EDITS(DROP("visual.*")));
    run_ok(DRY "--llm blind");
}

static void the_same_request_gives_the_same_clip(void **state)
{
    (void)state;
    static const char *const settings[][2] = {
        {"width", "64"}, {"height", "32"}, {"frames", "5"}, {"steps", "1"}, {"threads", "1"}};
    df_options *options = NULL;
    assert_ok(df_options_new(DF_TASK_GENERATE, &options, &test_error));
    for (size_t i = 0; i < DF_COUNT(settings); i++)
        assert_ok(df_options_set(options, settings[i][0], settings[i][1], &test_error));
    static const char *const runs[][2] = {{"A", "a.mp4"}, {"B", "b.mp4"}, {"A", "again.mp4"}};
    for (size_t i = 0; i < DF_COUNT(runs); i++)
        assert_ok(df_generate("models", runs[i][0], runs[i][1], options, NULL, NULL, &test_error));
    df_options_free(options);
    copy_file(SMALL_TEXT, "text");
    assert_int_equal(rename("text", SMALL_TEXT), 0); /* which the cache has not seen */
    run_ok(SHORT_CLIP "-p A --threads 2 -o new.mp4");
    assert_true(same_bytes("a.mp4", "again.mp4"));
    assert_true(same_bytes("a.mp4", "new.mp4"));
    assert_false(same_bytes("a.mp4", "b.mp4"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_prompt_gives_an_mp4_with_sound_and_its_settings),
        cmocka_unit_test(a_prompt_is_text_however_it_comes),
        cmocka_unit_test(sizes_are_rounded_by_one_rule),
        cmocka_unit_test(bad_requests_are_refused_before_any_work),
        cmocka_unit_test(each_part_is_refused_in_each_other_place),
        cmocka_unit_test(references_enter_the_plan),
        cmocka_unit_test(an_encoding_is_reused_only_for_the_same_input),
        cmocka_unit_test(an_encoding_that_cannot_be_cached_is_noted),
        cmocka_unit_test(encodings_are_private_and_can_be_switched_off),
        cmocka_unit_test(with_standard_descriptors_closed_the_clip_is_the_same),
        cmocka_unit_test(a_text_encoder_that_may_be_another_model_is_refused),
        cmocka_unit_test(the_same_request_gives_the_same_clip),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
