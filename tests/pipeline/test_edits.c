/* --audio, and --video with --mask or --strength. */
#include <math.h>
#include <string.h>

#include "media/excerpt.h"
#include "pipeline/edit.h"
#include "support/resident.h"
#include "support/small_models.h"

#define PLAIN "generate -d models -p a --steps 2 --threads 1 " ANEW
#define EDIT PLAIN "--video film.mkv "

enum { WIDTH = 64, HEIGHT = 32, FRAMES = 22, LATENTS = 7, CELLS = 8, SAMPLES = 37 * 800 };

static uint8_t film[FRAMES][HEIGHT][WIDTH][3];
static float song[2][SAMPLES];

typedef struct colour {
    uint8_t rgba[4];
} colour;

static const colour white = {{255, 255, 255, 255}}, black = {{0, 0, 0, 255}},
                    clear = {{9, 200, 30, 0}};

/* `inside` covers the second column of cells and two pixels of the third, in the upper row. An
 * `outside` of NULL is the film's first frame. */
static void write_mask(const char *path, const char *options, colour inside, const colour *outside)
{
    colour pixels[HEIGHT][WIDTH];
    for (int y = 0; y < HEIGHT; y++)
        for (int x = 0; x < WIDTH; x++) {
            const uint8_t *p = film[0][y][x];
            pixels[y][x] = y < 16 && x >= 16 && x < 34 ? inside
                           : outside                   ? *outside
                                                       : (colour){{p[0], p[1], p[2], 255}};
        }
    write_file("mask.raw", pixels, sizeof pixels);
    ffmpeg("-y -f rawvideo -pix_fmt rgba -s 64x32 -r 24 -i mask.raw %s %s", options, path);
}

static int enter(void **state)
{
    enter_with_models(state);
    df_random random = {1};
    float pairs[SAMPLES][2];
    for (size_t i = 0; i < sizeof film; i++)
        ((uint8_t *)film)[i] = (uint8_t)(df_random_next(&random) >> 9);
    for (int i = 0; i < SAMPLES; i++)
        for (int side = 0; side < 2; side++)
            pairs[i][side] = song[side][i] = 0.5f * sinf((float)(i * (side + 1)) / 20);
    write_file("film.raw", film, sizeof film);
    write_file("song.raw", pairs, sizeof pairs);
    ffmpeg(
        "-f rawvideo -pix_fmt rgb24 -s 64x32 -r 24 -i film.raw -f f32le -ar 32000 -ac 2 -i "
        "song.raw -map 0 -map 1 -c:v ffv1 -c:a pcm_f32le film.mkv -map 1 -c:a pcm_f32le song.wav "
        "-map 1 -af atrim=end_sample=0 empty.wav");
    write_mask("mask.png", "", white, &black);
    run_ok(PLAIN "-W 64 -H 32 --frames 22 -o plain.safetensors --save-latents plain");
    return 0;
}

static const float *floats(const char *path, const char *name)
{
    return tensors_get(tensors_load(path), name)->data;
}

static void a_given_sound_sets_the_length_and_is_the_clip_s_own(void **state)
{
    (void)state;
    assert_holds(
        run_ok(PLAIN "-W 64 -H 32 --audio song.wav -o a.safetensors --save-latents latents").err,
        "sound: that of song.wav is kept\n");
    assert_int_equal(tensors_get(tensors_load("a.safetensors"), "frames")->shape.dims[0], FRAMES);
    assert_memory_equal(floats("a.safetensors", "waveform"), song, sizeof song);
    run_ok("decode -d models --latents latents -o b.safetensors");
    assert_true(same_bytes("a.safetensors", "b.safetensors"));
    assert_string_equal(report_text(tensors_load("latents")->metadata, "ditfuse.format_version"),
                        "2");

    assert_true(file_error("latents", "plain", "video") > 1e-3);
}

/* Edits the film in memory, which starts no ffmpeg. `mask` may be NULL. */
static df_status edit_in_memory(const uint8_t *mask, const char *words, const char *path,
                                const df_observer *observer)
{
    df_options *options = options_from(DF_TASK_CLIP, words);
    df_clip_settings clip = {sizeof clip, "a", .steps = 2, .options = options};
    clip.video =
        (df_source){NULL, {FRAMES, HEIGHT, WIDTH, film[0][0][0]}, {2, 32000, SAMPLES, song[0]}};
    if (mask)
        clip.mask.pictures = (df_pictures){1, HEIGHT, WIDTH, mask};
    df_pipeline *pipeline = open_pipeline("models", "--threads 1");
    const df_status status =
        df_pipeline_generate(pipeline, &clip, &(df_sink){path}, observer, NULL, &test_error);
    df_pipeline_close(pipeline);
    df_options_free(options);
    return status;
}

static void a_mask_of_ones_gives_the_clip_without_a_source(void **state)
{
    (void)state;
    const uint8_t *ones = memset(scratch_alloc(1, sizeof film[0]), 255, sizeof film[0]);
    assert_ok(edit_in_memory(ones, "--video-sound new --step-cache 0", "ones.safetensors", NULL));
    assert_true(same_bytes("ones.safetensors", "plain.safetensors"));
}

static bool stop_in_second_step(void *user, const df_progress *progress)
{
    (void)user;
    return progress->step < 2;
}

static void flip(uint8_t *pixel)
{
    for (int k = 0; k < 3; k++)
        pixel[k] ^= 255;
}

static void
a_mask_keeps_the_film_s_latents_from_files_and_from_memory_and_after_a_stop(void **state)
{
    (void)state;
    const char *said =
        run_ok(EDIT "--mask mask.png --strength 0.5 -o a.safetensors --save-latents edited").err;
    assert_holds(said, "size: 64x32, 22 frames");
    assert_holds(said, "what is white is regenerated: 25% of the picture");
    assert_memory_equal(floats("a.safetensors", "waveform"), song, sizeof song);
    assert_ok(edit_in_memory(NULL, "--strength 0 --video-sound new --save-latents source",
                             "source.safetensors", NULL));
    const float *source = floats("source", "video"), *edited = floats("edited", "video");
    for (int i = 0; i < DF_VIDEO_CHANNELS * LATENTS * CELLS; i++)
        assert_int_equal(edited[i] != source[i], i % CELLS == 1 || i % CELLS == 2);

    static uint8_t mask[HEIGHT][WIDTH][3];
    for (int y = 0; y < 16; y++)
        memset(mask[y][16], 255, sizeof mask[y][0] * 18);
    const char *words = "--strength 0.5", *path = "memory.safetensors";
    assert_int_equal(
        edit_in_memory(mask[0][0], words, path, &(df_observer){NULL, stop_in_second_step}),
        DF_CANCELLED);
    uint8_t *const changes[] = {film[21][0][0], mask[31][0], (uint8_t *)&song[1][99]};
    for (size_t i = 0; i < DF_COUNT(changes); i++) {
        flip(changes[i]);
        assert_refused(edit_in_memory(mask[0][0], words, path, NULL),
                       i == 1 ? "changed: mask_cells" : "the settings have changed");
        flip(changes[i]);
    }
    assert_ok(edit_in_memory(mask[0][0], words, path, listen_for_notes()));
    assert_holds(notes, "resuming after step 1");
    assert_true(same_bytes(path, "a.safetensors"));
}

static void from_makes_an_edit_again(void **state)
{
    (void)state;
    run_ok(EDIT "--mask mask.png --strength 0.7 --audio song.wav -o a.wav --save-latents first");
    run_ok("generate -d models --from first -o b.wav --save-latents again");
    assert_true(same_bytes("again", "first"));
}

static void from_misses_a_mask_that_had_no_file(void **state)
{
    (void)state;
    df_pipeline *pipeline = open_pipeline("models", "--threads 1");
    df_options *options = options_from(DF_TASK_CLIP, "--video film.mkv --save-latents masked");
    static uint8_t mask[HEIGHT][WIDTH][3] = {{{255, 255, 255}}};
    const df_clip_settings clip = {sizeof clip, "a", .steps = 1, .options = options,
                                   .mask.pictures = {1, HEIGHT, WIDTH, mask[0][0]}};
    assert_ok(
        df_pipeline_generate(pipeline, &clip, &(df_sink){"masked.wav"}, NULL, NULL, &test_error));
    df_pipeline_close(pipeline);
    df_options_free(options);
    run_refused("a mask that was no file",
                "generate -d models --from masked --strength 0.5 -o c.wav");
    run_ok("generate -d models --from masked --strength 0.5 --mask mask.png -o c.wav");
}

/* Of the film in memory, and the mask at `path`. The arena must grow by no more than is planned. */
static df_status read_edit(const char *path, int64_t first, int64_t frames, df_edit *out,
                           df_arena *arena)
{
    df_options options = df_options_default(DF_TASK_CLIP);
    options.video.pictures = (df_pictures){FRAMES, HEIGHT, WIDTH, film[0][0][0]};
    options.mask.path = path;
    const df_fitter fitter = {"", arena, listen_for_notes(), &test_error};
    const df_pictures clip = {frames, HEIGHT, WIDTH};
    DF_TRY(df_edit_probe(&options, fitter, out));
    DF_TRY(df_edit_announce(out, clip, fitter.observer, &test_error));
    df_edit_place(out, first, clip);
    const int64_t most = arena->bytes + df_edit_memory(out).kept;
    DF_TRY(df_edit_read(out, fitter));
    assert_true(arena->bytes <= most);
    return DF_OK;
}

static void masks_as_users_save_them_mean_the_same(void **state)
{
    (void)state;
    const colour grey = {{128, 128, 128, 255}}, low = {{16, 16, 16, 255}};
    const colour high = {{235, 235, 235, 255}}, red = {{255, 0, 0, 255}};
    const colour faint = {{255, 255, 255, 102}}, one = {{1, 1, 1, 255}}, nothing = {{0}};
    const struct {
        const char *path, *options;
        colour inside;
        const colour *outside;
        const char *refusal;
    } cases[] = {
        {"noisy.jpg", "-q:v 25 -vf scale=200:100:flags=neighbor", white, &black},
        {"hole.png", "", clear, NULL},
        {"strokes.png", "", white, &clear},
        {"range.mp4", "-vf tpad=stop=4:stop_mode=clone -pix_fmt yuv420p", high, &low},
        {"doubt.png", "", red, &clear, "it is not clear what is to be regenerated"},
        {"photo.png", "", white, NULL, "is in colour"},
        {"square.png", "-s 64x64", white, &black, "needs the shape of its film, which is 64x32"},
        {"faint.png", "", faint, &clear, "nothing that is even half opaque"},
        {"shades.png", "-vf format=ya8", clear, NULL, "beside shades of grey"},
        {"blank.png", "", clear, &clear, "is transparent all over"},
        {"labels.png", "", one, &black, "has no white"},
        {"fading.png", "-vf scale=128:64:flags=bilinear", white, &nothing},
        {"grey.png", "-pix_fmt gray", white, &black},
        {"deep.png", "-pix_fmt gray16be", white, &black},
        {"bits.png", "-pix_fmt monob", white, &black},
        {"alpha.png", "-pix_fmt ya8", clear, &black},
        {"plain.bmp", "-pix_fmt bgr24", white, &black},
        {"one.gif", "", white, &black},
        {"alpha.mov", "-vf tpad=stop=2:stop_mode=clone -c:v png", clear, NULL},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        if (i > 3 && !in_sample((int64_t)i, 6))
            continue;
        df_arena arena = {0};
        df_edit e;
        write_mask(cases[i].path, cases[i].options, cases[i].inside, cases[i].outside);
        const df_status status = read_edit(cases[i].path, 0, FRAMES, &e, &arena);
        if (cases[i].refusal)
            assert_refused(status, cases[i].refusal);
        else
            assert_ok(status);
        for (int k = 0; k < LATENTS * CELLS && status == DF_OK; k++)
            require(df_array_get(e.masks[0].values, k) == (k % CELLS == 1 || k % CELLS == 2),
                    "%s: cell %d", cases[i].path, k);
        df_arena_free(&arena);
    }
    df_arena arena = {0};
    df_edit e;
    assert_refused(read_edit("fixtures/media/animated.webp", 0, FRAMES, &e, &arena),
                   "animated.webp: is a");
    write_mask("soft.png", "", grey, &low);
    assert_ok(read_edit("soft.png", 0, FRAMES, &e, &arena));
    assert_memory_equal(e.masks[0].values.data, ((float[]){0, 0.5f, 0.125f, 0}), 4 * sizeof(float));
    df_arena_free(&arena);
}

static void a_moving_mask_counts_in_the_latent_frames_that_it_touches(void **state)
{
    (void)state;
    static uint8_t frames[19][HEIGHT][WIDTH];
    frames[4][0][0] = frames[5][0][16] = frames[17][0][32] = frames[18][31][63] = 255;
    write_file("mask.raw", frames, sizeof frames);
    ffmpeg("-y -f rawvideo -pix_fmt gray -s 64x32 -r 24 -i mask.raw -c:v ffv1 moving.mkv");
    df_arena arena = {0};
    df_edit whole, window;
    assert_ok(read_edit("moving.mkv", 0, 39, &whole, &arena));
    assert_holds(notes, "has 22 frames at 24 a second: the clip's last 17 are generated");
    assert_holds(notes, "its last is held for 20 more");
    const float *cells = whole.masks[0].values.data;
    for (int k = 0; k < 12 * CELLS; k++)
        assert_true(cells[k] ==
                    (k == CELLS || k == 2 * CELLS + 1 || k == 5 * CELLS + 2 || k >= 6 * CELLS + 7));
    assert_ok(read_edit("moving.mkv", 17, 22, &window, &arena));
    assert_memory_equal(window.masks[0].values.data, &cells[(int64_t)5 * CELLS],
                        sizeof(float) * LATENTS * CELLS);
    assert_memory_equal(window.pictures.rgb, whole.pictures.rgb + 17 * sizeof film[0], sizeof film);
    assert_ok(read_edit("moving.mkv", 34, 22, &window, &arena));
    assert_false(window.masks[0].is_set);
    df_arena_free(&arena);
}

static void excerpts_of_a_resampled_sound_join_without_a_seam_and_end_in_silence(void **state)
{
    (void)state;
    enum { CUT = 47200, ALL = 72000 };
    ffmpeg("-f lavfi -i sine=300:r=44100:d=2 tone.flac");
    df_arena arena = {0};
    const df_fitter fitter = {"", &arena, NULL, &test_error};
    df_probed_source source;
    df_sound whole, end;
    assert_ok(df_source_probe(fitter, &(df_source){"tone.flac"}, DF_REFERENCE_AUDIO, &source));
    assert_ok(df_sound_excerpt_read(fitter, &source, (df_range){0, ALL}, &whole));
    assert_ok(df_sound_excerpt_read(fitter, &source, (df_range){CUT, ALL - CUT}, &end));
    for (int i = 2 * DF_SAMPLE_RATE - 1; i < ALL; i++)
        assert_int_equal(whole.values[ALL + i] == 0, i >= 2 * DF_SAMPLE_RATE);
    assert_memory_equal(end.values, whole.values + CUT, sizeof(float) * (ALL - CUT));
    df_arena_free(&arena);
}

static void what_cannot_be_meant_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--mask mask.png", "--mask does not apply without --video"},
        {"--strength 0.5", "--strength does not apply without --video"},
        {"--video film.mkv", "--video needs --mask"},
        {"--video film.mkv --strength 1.5", "from 0 to 1"},
        {"--video film.mkv --strength 1 --audio song.wav --video-sound new", "with --audio"},
        {"--audio empty.wav", "its sound is empty"},
        {"--audio song.wav --save-latents song.wav", "would replace an input"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], PLAIN "%s -o refused.safetensors", cases[i][0]);
    assert_refused(edit_in_memory(NULL, "--strength 0", "refused.safetensors", NULL),
                   "nothing would be regenerated");
}

#define CACHED EDIT "--mask mask.png --steps 3 --step-cache 999 --step-cache-warmup 1 "

static void a_batch_on_ranks_gives_each_clip_s_own_bytes_and_previews(void **state)
{
    (void)state;
    const json_t *report = run_report(CACHED "--seed 1 --preview p.safetensors -o a.safetensors");
    assert_int_equal(report_integer(report, "step_cache/skipped"), 1);
    use_ranks(2);
    run_ok(CACHED "--count 2 --preview q.safetensors -o batch.safetensors");
    assert_true(same_bytes("batch-002.safetensors", "a.safetensors"));
    assert_true(same_bytes("q-002.safetensors", "p.safetensors"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_given_sound_sets_the_length_and_is_the_clip_s_own),
        cmocka_unit_test(
            a_mask_keeps_the_film_s_latents_from_files_and_from_memory_and_after_a_stop),
        cmocka_unit_test(a_mask_of_ones_gives_the_clip_without_a_source),
        only_if(runs_whole, cmocka_unit_test(from_makes_an_edit_again)),
        only_if(runs_whole, cmocka_unit_test(from_misses_a_mask_that_had_no_file)),
        cmocka_unit_test(masks_as_users_save_them_mean_the_same),
        cmocka_unit_test(a_moving_mask_counts_in_the_latent_frames_that_it_touches),
        cmocka_unit_test(excerpts_of_a_resampled_sound_join_without_a_seam_and_end_in_silence),
        cmocka_unit_test(what_cannot_be_meant_is_refused),
        only_if(runs_whole, with_ranks(a_batch_on_ranks_gives_each_clip_s_own_bytes_and_previews)),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
