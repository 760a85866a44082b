/* What each format holds when it is read back, and what it says of itself. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "media/clip_writer.h"
#include "media/frame_files.h"
#include "media/label_reader.h"
#include "support/media.h"

enum { WIDTH = 128, HEIGHT = 32, FRAMES = 5, SAMPLES = 6400, FRAME_BYTES = WIDTH * HEIGHT * 3 };

static uint8_t frames[FRAMES][HEIGHT][WIDTH][3];
static float waveform[2][SAMPLES];
static df_clip_format format = {WIDTH, HEIGHT, FRAMES, {SAMPLES, waveform[0]}};

/* The tone is on the left only. */
static int make_clip(void **state)
{
    scratch_enter(state);
    paint_bars((df_pictures){FRAMES, HEIGHT, WIDTH}, 50, frames[0][0][0]);
    play_tone(SAMPLES, waveform[0]);
    /* Longer than a 16-bit length can say. */
    format.label = scratch_printf("{\"prompt\":\"a=b; #c \\\\ \xe7\x8b\x90 %070000d\"}", 7);
    return 0;
}

static df_status write_clip(const char *path, df_clip_format f)
{
    return df_clip_file_write(path, f, frames[0][0][0], &test_error);
}

/* The frames that it counts as a clip of our label, or -1 if it has another. */
static int64_t labelled_frames(const char *path)
{
    df_media_facts facts = {0};
    const bool read = df_media_facts_read(path, &facts, &test_error) == DF_OK && facts.label;
    json_t *found = json_loads(read ? facts.label : "", 0, NULL);
    json_t *own = json_loads(format.label, 0, NULL);
    const bool same = json_equal(found, own);
    json_decref(found);
    json_decref(own);
    free(facts.label);
    return same ? facts.frames : -1;
}

static void require_colours(const char *path, int most)
{
    const file_bytes rgb = read_file("rgb");
    require(rgb.size == sizeof frames, "%s has %lld bytes", path, (long long)rgb.size);
    for (int64_t i = 0; i < rgb.size; i++) {
        const int64_t from_edge = i / 3 % 32;
        if (most == 0 || (from_edge >= 8 && from_edge < 24))
            require(abs((uint8_t)rgb.data[i] - ((const uint8_t *)frames)[i]) <= most,
                    "%s differs at byte %lld", path, (long long)i);
    }
}

/* A lossy sound is padded to whole packets, and starts softly. */
static void require_sound(const char *path, float most)
{
    const file_bytes samples = read_file("samples");
    const int64_t margin = most > 1e-3f ? 1024 : 0;
    const float *pairs = (const float *)samples.data;
    assert_in_range(samples.size / 8, SAMPLES, SAMPLES + margin);
    for (int64_t i = margin; i < SAMPLES - margin; i++)
        require(fabsf(pairs[2 * i] - waveform[0][i]) <= most && fabsf(pairs[2 * i + 1]) <= most,
                "%s differs at sample %lld", path, (long long)i);
}

static void each_format_holds_the_frames_the_sound_and_the_label(void **state)
{
    (void)state;
    static const struct {
        const char *path;
        df_quality quality;
        int colour_error;  /* -1 without pictures */
        float sound_error; /* -1 without sound */
        bool only_whole;   /* another quality of a format above */
    } cases[] = {
        {"a.mov", DF_QUALITY_AUTO, 4, 0.03f},
        {"a.mkv", DF_QUALITY_AUTO, 4, 1e-6f},
        {"a.webm", DF_QUALITY_AUTO, 4, 0.05f},
        {"a.gif", DF_QUALITY_AUTO, 4, -1},
        {"a-%03d.png", DF_QUALITY_AUTO, 0, -1},
        {"a.wav", DF_QUALITY_AUTO, -1, 0},
        {"best.mov", DF_QUALITY_BEST, 2, 1e-6f, true},
        {"best.mkv", DF_QUALITY_BEST, 0, 0, true},
        {"best.mp4", DF_QUALITY_BEST, 4, 0.03f, true},
        {"best.gif", DF_QUALITY_BEST, 4, -1, true},
        {"draft.gif", DF_QUALITY_DRAFT, 12, -1, true},
        {"draft.webm", DF_QUALITY_DRAFT, 12, 0.05f, true},
        {"draft.mp4", DF_QUALITY_DRAFT, 12, 0.03f, true},
    };
    for (size_t i = 0; i < DF_COUNT(cases) && (!cases[i].only_whole || runs_whole()); i++) {
        const char *path = cases[i].path;
        df_clip_format f = format;
        f.quality = cases[i].quality;
        assert_ok(write_clip(path, f));
        /* At 24 frames a second, a wrong rate would show as another number of them. */
        ffmpeg("%s -i %s %s %s", df_frame_number_in(path) ? "-framerate 24" : "", path,
               cases[i].colour_error < 0 ? ""
                                         : "-vf fps=24,scale=flags=accurate_rnd+full_chroma_int -f "
                                           "rawvideo -pix_fmt rgb24 rgb",
               cases[i].sound_error < 0 ? "" : "-f f32le -ar 32000 samples");
        if (cases[i].colour_error >= 0)
            require_colours(path, cases[i].colour_error);
        if (cases[i].sound_error >= 0)
            require_sound(path, cases[i].sound_error);
        require(labelled_frames(path) == FRAMES, "%s does not know itself", path);
    }
}

/* What a PNG has before its pixels. */
static size_t head_bytes(file_bytes png)
{
    return (size_t)((char *)memmem(png.data, (size_t)png.size, "IDAT", 4) - 4 - png.data);
}

static void a_cut_or_edited_copy_is_no_whole_clip(void **state)
{
    (void)state;
    static const char *const paths[] = {"a.mkv", "a.gif", "a-001.png", "a.wav"};
    for (size_t i = 0; i < DF_COUNT(paths); i++) {
        const file_bytes whole = read_file(paths[i]);
        write_file("cut", whole.data, whole.size - 100);
        require(labelled_frames("cut") <= 0, "%s passes when it is cut", paths[i]);
    }
    ffmpeg("-i a.webm -c copy edited.webm");
    assert_int_equal(labelled_frames("edited.webm"), 0);
    /* One frame's comments, and another's pixels. */
    const file_bytes one = read_file("a-001.png"), other = read_file("a-002.png");
    const size_t head = head_bytes(one), tail = (size_t)other.size - head_bytes(other);
    char *edited = scratch_new(char, (int64_t)(head + tail));
    memcpy(mempcpy(edited, one.data, head), other.data + head_bytes(other), tail);
    write_file("edited.png", edited, (int64_t)(head + tail));
    assert_int_equal(labelled_frames("edited.png"), 0);
}

static void a_png_is_exact_at_any_size_and_needs_no_ffmpeg(void **state)
{
    (void)state;
    enum { ODD_WIDTH = 201, ODD_HEIGHT = 131, BYTES = ODD_WIDTH * ODD_HEIGHT * 3 };
    uint8_t *noise = scratch_new(uint8_t, BYTES); /* which needs several chunks */
    for (uint32_t i = 0, x = 1; i < BYTES; i++)
        noise[i] = (uint8_t)((x = x * 1664525 + 1013904223) >> 24);
    fake_ffmpeg("exit 1");
    assert_ok(df_clip_file_check("50%.png", DF_QUALITY_AUTO, &test_error));
    assert_ok(df_clip_file_write("50%.png",
                                 (df_clip_format){ODD_WIDTH, ODD_HEIGHT, 1, .label = format.label},
                                 noise, &test_error));
    fake_ffmpeg(NULL);
    assert_int_equal(labelled_frames("50%.png"), 1);
    df_media_facts facts;
    assert_ok(df_media_facts_read("50%.png", &facts, &test_error));
    assert_holds(facts.label, "\\u72D0");
    free(facts.label);
    df_arena arena = {0};
    df_pictures read;
    assert_ok(read_keyframe("50%.png", ODD_WIDTH, ODD_HEIGHT, false, &arena, NULL, &read));
    assert_memory_equal(read.rgb, noise, BYTES);
    df_arena_free(&arena);
}

static void numbered_pngs_appear_together(void **state)
{
    (void)state;
    const char *pattern = "set/%s %02d.png";
    df_clip_file *file = NULL;
    df_clip_format shorter = format;
    shorter.frames = 2;
    make_folder("set");
    assert_ok(df_clip_file_open(pattern, format, &file, &test_error));
    assert_ok(df_clip_file_add_frame(file, frames[0][0][0], &test_error));
    assert_ok(df_clip_file_check(pattern, DF_QUALITY_AUTO, &test_error)); /* which sweeps */
    assert_ok(df_clip_file_add_frame(file, frames[1][0][0], &test_error));
    assert_int_equal(df_output_kind(pattern), DF_FILE_NONE);
    assert_int_equal(df_clip_file_finish(file, &test_error), DF_FAILED);
    df_clip_file_close(file);
    make_folder("set/.ditfuse-1-0.set"); /* as a killed run leaves it */
    write_text("set/.ditfuse-1-0.set/01.png", "left");
    assert_ok(df_clip_file_check(pattern, DF_QUALITY_AUTO, &test_error));
    assert_string_equal(list_folder("set"), "");

    assert_ok(write_clip(pattern, format));
    write_text("set/%s 09.png", "not ours");
    write_text("set/%s 3.png", "of another pattern");
    assert_int_equal(labelled_frames(pattern), 0);
    assert_ok(write_clip(pattern, shorter));
    assert_string_equal(list_folder("set"), "%s 01.png %s 02.png %s 09.png %s 3.png ");
    assert_true(df_output_covers(pattern, "./set/%s 02.png"));
    assert_false(df_output_covers(pattern, "set/%s 3.png"));
    assert_false(df_output_covers(pattern, "%s 02.png"));
    make_folder("set/%s 04.png");
    assert_refused(df_clip_file_check(pattern, DF_QUALITY_AUTO, &test_error), "is no plain file");
}

static void what_a_format_cannot_hold_is_refused(void **state)
{
    (void)state;
    assert_refused(write_clip("many.png", format), "put %04d in the name");
    assert_refused(write_clip("mute.wav", (df_clip_format){WIDTH, HEIGHT, FRAMES}), "has none");
    fake_ffmpeg("echo \"[fatal] Unknown encoder 'libopus'\" >&2; exit 1");
    assert_refused(df_clip_file_check("a.webm", DF_QUALITY_AUTO, &test_error),
                   "WebM needs the encoders libvpx-vp9 and libopus");
    fake_ffmpeg(NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_format_holds_the_frames_the_sound_and_the_label),
        cmocka_unit_test(a_cut_or_edited_copy_is_no_whole_clip),
        cmocka_unit_test(a_png_is_exact_at_any_size_and_needs_no_ffmpeg),
        cmocka_unit_test(numbered_pngs_appear_together),
        cmocka_unit_test(what_a_format_cannot_hold_is_refused),
    };
    return cmocka_run_group_tests(tests, make_clip, scratch_leave);
}
