/* Clips that are made window by window. */
#include <inttypes.h>
#include <string.h>

#include "models/dit/request.h"
#include "pipeline/film/timeline.h"
#include "support/films.h"

#define DRY "generate -d models -W 32 -H 32 --steps 1 --dry-run "

static df_array array_of(const tensor *t)
{
    return (df_array){t->data, t->dtype, t->count};
}

/* The third window has frames 34 to 55, and so one audio latent fewer than a clip of 22 frames. */
static void a_window_is_a_clip_with_the_films_end_as_its_guide(void **state)
{
    (void)state;
    const tensor_file *film = film_latents("fox", TINY_WINDOWS "--frames 56 --seed 7", "film");
    const tensor_file *clip = film_latents(
        "fox", "-W 32 -H 32 --frames 22 --steps 2 --seed 7 --save-trace trace", "clip");
    assert_true(start_alike(film, clip, 22));
    assert_int_equal(tensors_get(film, "video")->shape.dims[1], 17);
    assert_int_equal(tensors_get(film, "audio")->shape.dims[2], 93);

    const tensor_file *trace = tensors_load("trace");
    const tensor *text = tensors_get(trace, "conditioning");
    const df_media guide = {{2, 2, 2},
                            65 - 57,
                            array_of(latents_excerpt(film, "video", 10, 2)),
                            array_of(latents_excerpt(film, "audio", 57, 65 - 57))};
    df_request request = {text->shape.dims[0],
                          text->shape.dims[1],
                          array_of(text),
                          array_of(tensors_get(trace, "text_tags")),
                          {{7, 2, 2}, 93 - 57},
                          {{DF_CONDITION_GUIDE, guide}},
                          1};
    df_request_draw_noise(&request, 7 + 39 * UINT64_C(0x9E3779B97F4A7C15),
                          scratch_new(float, df_request_noise_words(&request)));
    df_writer writer = {0};
    df_request_write(&request, &writer);
    assert_ok(df_writer_save_as(&writer, "request", NULL, &test_error));
    df_writer_free(&writer);
    run_ok("denoise --diffusion-model " SMALL_DIT " --request request --steps 2 -o third");
    const tensor_file *third = tensors_load("third");
    assert_true(tensor_error(latents_excerpt(film, "video", 12, 5),
                             latents_excerpt(third, "video", 2, 5)) == 0);
    assert_true(tensor_error(latents_excerpt(film, "audio", 65, 28),
                             latents_excerpt(third, "audio", 8, 28)) == 0);
}

/* Each change must leave the frames before its window alone, and reach that window. */
static void inputs_go_to_their_own_windows(void **state)
{
    (void)state;
    static const struct {
        const char *prompt, *words;
        int64_t untouched;
    } cases[] = {
        {NULL, "--window-prompts prompts.txt", 39},
        {"fox", "--frames 56 --last-frame wide.png", 39},
        {"fox", "--frames 56 --guide 22:wide.png", 22},
        {"fox", "--frames 56 --guide -1:wide.png", 39},
        {"fox", "--frames 56 --guide 30:tone.wav", 22},
    };
    write_text("prompts.txt", "\xef\xbb\xbf"
                              "fox\r\n\r\nfox\r\ndog\r\n");
    ffmpeg("-f lavfi -i sine=d=0.8 tone.wav");
    const tensor_file *plain = film_latents("fox", TINY_WINDOWS "--frames 56", "plain");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        if (!in_sample((int64_t)i, 5))
            continue;
        const tensor_file *film = film_latents(
            cases[i].prompt, scratch_printf(TINY_WINDOWS "%s", cases[i].words), "film");
        require(start_alike(film, plain, cases[i].untouched) &&
                    !start_alike(film, plain, cases[i].untouched + 17),
                "%s", cases[i].words);
    }
}

static void keyframes_are_in_one_window_and_references_in_all(void **state)
{
    (void)state;
    /* The rows that each window has beyond those of the prompt alone. */
    static const struct {
        const char *words;
        bool has_more[3];
    } cases[] = {
        {"--first-frame wide.png --last-frame tall.png", {true, false, true}},
        {"--ref-image wide.png --ref-size match", {true, true, true}},
    };
    film_latents("fox", TINY_WINDOWS "--frames 56", "film");
    const char *plain = notes;
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        film_latents("fox", scratch_printf(TINY_WINDOWS "--frames 56 %s", cases[i].words), "film");
        const char *own = notes, *other = plain;
        for (int window = 0; window < 3; window++) {
            own = strstr(own, "request: ") + strlen("request: ");
            other = strstr(other, "request: ") + strlen("request: ");
            assert_int_equal(strtol(own, NULL, 10) > strtol(other, NULL, 10),
                             cases[i].has_more[window]);
        }
    }
}

static void a_given_sound_is_the_films_own(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i anoisesrc=d=1.625:r=32000:a=0.3:seed=1 -c:a pcm_f32le exact.wav");
    const file_bytes samples = ffmpeg("-i exact.wav -f f32le -");
    const tensor *kept = tensors_get(
        film_latents("fox", TINY_WINDOWS "--steps 1 --audio exact.wav", "sung"), "sound");
    assert_int_equal(4 * kept->count, 2 * samples.size);
    for (int64_t side = 0; side < 2; side++)
        assert_memory_equal((char *)kept->data + side * samples.size, samples.data,
                            (size_t)samples.size);
}

static void a_song_drives_every_window(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i anoisesrc=d=1.6:r=44100:a=0.3:seed=1 song.wav");
    run_ok(TINY_FILM ANEW "-p fox --audio song.wav --save-latents sung -o film.safetensors");
    const tensor_file *sung = tensors_load("sung");
    const tensor_file *one = film_latents("fox", "-W 32 -H 32 --steps 1 --audio song.wav", "one");
    assert_true(tensor_error(tensors_get(tensors_load("film.safetensors"), "waveform"),
                             tensors_get(one, "sound")) <= 1e-6);
    run_ok("decode -d models --latents sung -o again.safetensors");
    assert_true(same_bytes("again.safetensors", "film.safetensors"));

    ffmpeg("-i song.wav -af volume=0.1:enable='gt(t\\,1.2)' other.wav");
    const tensor_file *other = film_latents("fox", TINY_WINDOWS "--audio other.wav", "other");
    assert_true(start_alike(other, sung, 22));
    assert_false(start_alike(other, sung, 39));
}

/* The mask is white in the last window alone, so all before that is the source's. */
static void each_window_edits_its_own_stretch(void **state)
{
    (void)state;
#define EDIT "--like comfyui --video source.mkv --video-sound new "
    ffmpeg("-f lavfi -i testsrc=size=32x32:rate=24 -frames:v 56 -c:v ffv1 source.mkv");
    ffmpeg("-f lavfi -i color=size=32x32:rate=24 -vf negate=enable='gte(n\\,43)' -frames:v 56 "
           "-c:v ffv1 mask.mkv");
    const tensor_file *film = film_latents("fox", TINY_WINDOWS EDIT "--mask mask.mkv", "film");
    const tensor_file *kept = film_latents("fox", "--steps 1 " EDIT "--strength 0", "kept");
    assert_true(tensor_error(latents_excerpt(film, "video", 0, 12),
                             latents_excerpt(kept, "video", 0, 12)) <= 1e-5);
    assert_true(tensor_error(latents_excerpt(film, "video", 14, 3),
                             latents_excerpt(kept, "video", 14, 3)) > 0.1);

    const char *hole = "drawbox=w=16:c=black@0:t=fill:replace=1:enable='lt(n\\,9)'";
    ffmpeg("-i mask.mkv -vf format=yuva444p,%s -c:v ffv1 holes.mkv", hole);
    run_refused("only white in others", TINY_FILM "-p a " EDIT "--mask holes.mkv -o c.safetensors");
    ffmpeg("-i mask.mkv -frames:v 40 -c:v ffv1 black.mkv");
    run_refused("has no white", TINY_FILM "-p a " EDIT "--mask black.mkv -o c.safetensors");
    ffmpeg("-i holes.mkv -vf lut=a=0 -c:v ffv1 clear.mkv");
    run_refused("transparent all over", TINY_FILM "-p a " EDIT "--mask clear.mkv -o c.safetensors");
}

static void the_rule_for_windows_is_printed(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"-p a --frames 379", "windows: 2 of up to 209 frames, each but the first taking 22"},
        {"-p a --seconds 60", "windows: 6 of up to 260 frames"},
        {"-p a --seconds 60", "--window off makes it in one piece"},
        {"-p a --frames 379 --window off", "H3 is made for clips of up to 15 seconds"},
        {"-p a --frames 300 --window 120 --overlap 30", "4 of up to 124 frames"},
        {"--window-prompts three.txt", "787 frames"},
        {"--window-prompts three.txt --seconds 20", "windows: 3 of up to 175 frames"},
    };
    write_text("three.txt", "a\nb\nc\n");
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        if (in_sample((int64_t)i, 7))
            assert_holds(run_ok(DRY "%s", cases[i][0]).err, cases[i][1]);
    assert_lacks(run_ok(DRY "-p a --frames 362").err, "windows");
}

static void require_even_windows(int64_t earlier, int64_t frames, int prompts, int count)
{
    const df_options options = df_options_default(DF_TASK_GENERATE);
    df_timeline t;
    assert_ok(df_timeline_choose(&options, earlier, frames, prompts, NULL, &t, &test_error));
    assert_int_equal(df_timeline_count(t, frames), count);
    int64_t end = earlier;
    for (int i = 0; i < count; i++) {
        const df_film_window w = df_timeline_at(t, frames, i);
        assert_int_equal(w.fresh, end);
        assert_int_equal(w.first, end ? end - 22 : 0);
        assert_true(w.end > end &&
                    (w.end - w.first == t.window || (i > 0 && w.end - w.first == t.window - 17)));
        end = w.end;
    }
    assert_int_equal(end, frames);
}

static void automatic_windows_share_any_length_evenly(void **state)
{
    (void)state;
    for (int64_t earlier = 0; earlier <= 56; earlier += 56)
        for (int chunks = 21; chunks < 400; chunks++) {
            const int64_t frames = (earlier ? earlier : 22) + INT64_C(17) * chunks;
            require_even_windows(earlier, frames, 0, (chunks + 14) / 15);
            for (int prompts = (chunks + 19) / 20; prompts <= df_min(chunks, 30); prompts++)
                require_even_windows(earlier, frames, prompts, prompts);
        }
}

static void windows_of_two_lengths_are_made_again_from_the_settings(void **state)
{
    (void)state;
    write_text("four.txt", "a\nb\nc\nd\n");
    const tensor_file *film = film_latents(
        NULL, "-W 32 -H 32 --steps 1 --overlap 5 --frames 90 --window-prompts four.txt", "uneven");
    assert_holds(notes, "window 3 of 4: frames 56 to 72");
    assert_true(start_alike(film, film_latents(NULL, "--from uneven", "again"), 90));
    assert_lacks(run_ok(DRY "--from uneven -p a --frames 22").err, "windows:");
}

/* A film is decoded from the disk piece by piece, and these few latents alone from memory. */
static void a_film_is_decoded_as_a_single_clip_is(void **state)
{
    (void)state;
    run_ok("generate -d models -p fox -W 32 -H 32 --overlap 5 --steps 1 " ANEW
           "--window 124 --frames 243 --save-latents joined -o film.safetensors");
    run_ok("decode -d models --latents joined --overwrite -o single.safetensors");
    assert_true(same_bytes("single.safetensors", "film.safetensors"));
}

static void the_plan_has_one_windows_memory_and_all_windows_work(void **state)
{
    (void)state;
    const json_t *plans[2];
    for (int i = 0; i < 2; i++)
        plans[i] = report_at(run_report("generate -d models -W 256 -H 256 --window 124 --steps 1 "
                                        "--dry-run -p a --frames %d",
                                        22 + 102 * (2 + 100 * i)),
                             "plan");
    assert_in_range(report_integer(plans[1], "host_bytes"), 1,
                    report_integer(plans[0], "host_bytes") * 101 / 100);
    assert_string_equal(report_text(plans[0], "stages/1/name"), "denoising");
    const double work = report_number(plans[1], "stages/1/operations") /
                        report_number(plans[0], "stages/1/operations");
    assert_true(work > 51 && work < 60);
}

static void advice_on_memory_suits_the_prompts(void **state)
{
    (void)state;
#define TEN "generate -d models --dry-run --window-prompts ten.txt --seconds 30 --max-memory 100M "
    write_text("ten.txt", "0\n1\n2\n3\n4\n5\n6\n7\n8\n9\n");
    const char *advice = strstr(run(TEN "-W 1024 -H 1024").err, "-W ");
    assert_non_null(advice);
    assert_holds(run_ok(TEN "%.*s", (int)(strstr(advice, " would fit") - advice), advice).err,
                 "windows: 10 of up to 107 frames");
}

static void what_cannot_be_done_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"-p a --window 22", "adds nothing to an overlap of 22"},
        {"-p a --window some", "auto or off"},
        {"-p a --seconds 500 --window off", "at once, and the limit is 10000"},
        {"-p a --overlap 5", "--overlap does not apply"},
        {"-p a --window-prompts three.txt", "give only one"},
        {"--prompts three.txt --window-prompts three.txt", "give only one"},
        {"--window-prompts blank.txt", "is empty"},
        {"--window-prompts three.txt --window 124 --frames 200", "has 3, but 209 frames make 2"},
        {"--window-prompts three.txt --frames 56", "has 3, but 56 frames make 2"},
        {"--window-prompts three.txt --window off", "--window off makes one piece"},
        {"-p a --window 22 --overlap 5 --seconds 8000", "at most 10000"},
        {"-p a --frames 379 --save-trace trace", "--save-trace does not apply"},
        {"-p a --frames 379 --guide 200:short.mp4", "ends at frame 208"},
        {"--window-prompts named.txt --first-frame wide.png", "window 2 of 2: the prompt has"},
    };
    write_text("three.txt", "a\nb\nc\n");
    write_text("blank.txt", "\n \n");
    write_text("named.txt", "<Picture 1> moves\n<Picture 1> stops\n");
    ffmpeg("-f lavfi -i testsrc=size=32x32:rate=24 -frames:v 22 short.mp4");
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        if (in_sample((int64_t)i, 4))
            run_refused(cases[i][1], "generate -d models -W 32 -H 32 -o c.safetensors %s",
                        cases[i][0]);
}

static void other_modes_work_in_every_window(void **state)
{
    (void)state;
    static const char *const modes[][2] = {
        {"--attention sol --dense-steps 0 --dense-blocks 0", "windows/1/density"},
        {"--attention int8", "windows/1/attention_error"},
        {"--steps 8 --step-cache 1000 --sampler renoise --preview p.gif", "windows/1/step_cache"},
    };
    for (size_t i = 0; i < DF_COUNT(modes); i++)
        report_at(run_report(TINY_FILM ANEW "-p a --frames 39 %s -o c.safetensors", modes[i][0]),
                  modes[i][1]);
    assert_string_equal(report_text(ffprobe("p.gif"), "streams/0/codec_name"), "gif");
}

static void two_ranks_agree_with_one(void **state)
{
    (void)state;
    film_latents("fox", "-W 32 -H 32 --frames 5 --steps 1", "start");
    const char *job = scratch_printf(TINY_FILM "-p fox --precision f32 --steps 1 %s",
                                     runs_whole() ? "--frames 56" : "--extend start --frames 17");
    run_ok("%s --save-latents alone -o alone.safetensors", job);
    use_ranks(2);
    run_ok("%s --save-latents shared -o shared.safetensors", job);
    require_close_latents("shared", "alone", 2e-5, "two ranks");
    const tensor *want = tensors_get(tensors_load("alone.safetensors"), "frames"),
                 *got = tensors_get(tensors_load("shared.safetensors"), "frames");
    assert_int_equal(got->count, want->count);
    for (int64_t i = 0; i < got->count; i++)
        assert_in_range(abs(((uint8_t *)got->data)[i] - ((uint8_t *)want->data)[i]), 0, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_window_is_a_clip_with_the_films_end_as_its_guide),
        cmocka_unit_test(inputs_go_to_their_own_windows),
        only_if(runs_whole, cmocka_unit_test(keyframes_are_in_one_window_and_references_in_all)),
        cmocka_unit_test(a_given_sound_is_the_films_own),
        only_if(runs_whole, cmocka_unit_test(a_song_drives_every_window)),
        only_if(runs_whole, cmocka_unit_test(each_window_edits_its_own_stretch)),
        cmocka_unit_test(the_rule_for_windows_is_printed),
        cmocka_unit_test(automatic_windows_share_any_length_evenly),
        cmocka_unit_test(windows_of_two_lengths_are_made_again_from_the_settings),
        only_if(runs_whole, cmocka_unit_test(a_film_is_decoded_as_a_single_clip_is)),
        cmocka_unit_test(the_plan_has_one_windows_memory_and_all_windows_work),
        only_if(runs_whole, cmocka_unit_test(advice_on_memory_suits_the_prompts)),
        cmocka_unit_test(what_cannot_be_done_is_refused),
        only_if(runs_whole, cmocka_unit_test(other_modes_work_in_every_window)),
        with_ranks(two_ranks_agree_with_one),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
