/* What a written clip holds, and what a failure leaves. */
#include <math.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "media/clip_writer.h"
#include "support/media.h"
#include "support/tensors.h"

enum { WIDTH = 128, HEIGHT = 96, FRAMES = 22, SAMPLES = 29600, FRAME_BYTES = WIDTH * HEIGHT * 3 };

static uint8_t frames[FRAMES][HEIGHT][WIDTH][3];
static float waveform[2][SAMPLES];
static df_clip_format format = {WIDTH, HEIGHT, FRAMES, {SAMPLES, waveform[0]}};

/* The tone is on the left only. */
static int make_clip(void **state)
{
    scratch_enter(state);
    paint_bars((df_pictures){FRAMES, HEIGHT, WIDTH}, 12, frames[0][0][0]);
    play_tone(SAMPLES, waveform[0]);
    /* Longer than an argument may be. */
    format.settings = "{\"prompt\": \"private\"}";
    format.label = scratch_printf(
        "{\n\"prompt\": \"-y; a=b #c \\\"d\\\" \\\\ 'e' %%s \xe7\x8b\x90 [CHAPTER]%0200000d\"}", 7);
    return 0;
}

static df_status write_clip(const char *path, df_clip_format f)
{
    df_clip_file *clip = NULL;
    df_status status = df_clip_file_open(path, f, &clip, &test_error);
    for (int i = 0; i < FRAMES && status == DF_OK; i++)
        status = df_clip_file_add_frame(clip, frames[i][0][0], &test_error);
    if (status == DF_OK)
        status = df_clip_file_finish(clip, &test_error);
    df_clip_file_close(clip);
    return status;
}

static void an_mp4_is_tagged_for_every_player(void **state)
{
    (void)state;
    static const char *const facts[][2] = {
        {"0/codec_name", "h264"},      {"0/profile", "High"},
        {"0/pix_fmt", "yuv420p"},      {"0/nb_read_frames", "22"},
        {"0/r_frame_rate", "24/1"},    {"0/avg_frame_rate", "24/1"},
        {"0/color_range", "tv"},       {"0/color_space", "bt709"},
        {"0/color_transfer", "bt709"}, {"0/color_primaries", "bt709"},
        {"0/start_time", "0.000000"},  {"1/codec_name", "aac"},
        {"1/sample_rate", "32000"},    {"1/channel_layout", "stereo"},
        {"1/start_time", "0.000000"},
    };
    assert_ok(df_clip_file_check("clip.mp4", DF_QUALITY_AUTO, &test_error));
    assert_ok(write_clip("clip.mp4", format));
    const json_t *probe = ffprobe("clip.mp4");
    for (size_t i = 0; i < DF_COUNT(facts); i++)
        assert_string_equal(report_text(report_at(probe, "streams"), facts[i][0]), facts[i][1]);
    assert_true(strcmp(report_text(probe, "format/tags/comment"), format.label) == 0);
    const file_bytes file = read_file("clip.mp4");
    assert_non_null(memmem(file.data, 64, "moov", 4));
    assert_null(memmem(file.data, (size_t)file.size, "private", 7));
}

static void the_mp4_holds_the_colours_and_each_side(void **state)
{
    (void)state;
    ffmpeg("-i clip.mp4 -f rawvideo planes -f f32le samples");
    const file_bytes planes = read_file("planes"), samples = read_file("samples");
    assert_int_equal(planes.size, FRAMES * FRAME_BYTES / 2);
    for (int64_t f = 0; f < FRAMES; f++) {
        const uint8_t *luma = (const uint8_t *)planes.data + f * FRAME_BYTES / 2;
        const uint8_t *blue = luma + FRAME_BYTES / 3, *red = blue + FRAME_BYTES / 12;
        for (int x = 16; x < WIDTH; x += 32) {
            const uint8_t *rgb = frames[f][0][x];
            const int half = x / 2;
            const double y = 0.2126 * rgb[0] + 0.7152 * rgb[1] + 0.0722 * rgb[2];
            assert_true(fabs(luma[x] - (16 + y * 219 / 255)) <= 2);
            assert_true(fabs(blue[half] - (128 + (rgb[2] - y) / 1.8556 * 224 / 255)) <= 2);
            assert_true(fabs(red[half] - (128 + (rgb[0] - y) / 1.5748 * 224 / 255)) <= 2);
        }
    }
    assert_in_range(samples.size / 8, SAMPLES, SAMPLES + 1024);
    const float *pairs = (const float *)samples.data;
    for (int64_t i = 1024; i < SAMPLES - 1024; i++)
        assert_true(fabsf(pairs[2 * i] - waveform[0][i]) <= 0.03f &&
                    fabsf(pairs[2 * i + 1]) <= 0.003f);
}

static void neither_the_name_nor_the_cores_change_the_bytes(void **state)
{
    (void)state;
    const char *name = "-y pipe:1 'a' \"b\"\n%03d.MP4";
    cpu_set_t all, one;
    CPU_ZERO(&one);
    CPU_SET((size_t)sched_getcpu(), &one);
    assert_int_equal(sched_getaffinity(0, sizeof all, &all), 0);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    const df_status status = write_clip(name, format);
    assert_int_equal(sched_setaffinity(0, sizeof all, &all), 0);
    assert_ok(status);
    assert_true(same_bytes(name, "clip.mp4"));
}

static void the_raw_file_is_exact(void **state)
{
    (void)state;
    assert_ok(write_clip("clip.safetensors", format));
    const tensor_file *file = tensors_load("clip.safetensors");
    const tensor *pixels = tensors_get(file, "frames"), *samples = tensors_get(file, "waveform");
    assert_true(pixels->dtype == DF_U8 && samples->dtype == DF_F32);
    assert_string_equal(df_shape_text(&pixels->shape).text, "[22, 96, 128, 3]");
    assert_string_equal(df_shape_text(&samples->shape).text, "[2, 29600]");
    assert_memory_equal(pixels->data, frames, sizeof frames);
    assert_memory_equal(samples->data, waveform, sizeof waveform);
    assert_string_equal(report_text(file->metadata, "ditfuse.format"), "clip");
    assert_string_equal(report_text(file->metadata, "ditfuse.format_version"), "1");
    assert_true(strcmp(report_text(file->metadata, "ditfuse.settings"), format.settings) == 0);
    assert_true(strcmp(report_text(file->metadata, "ditfuse.label"), format.label) == 0);
}

static void sound_and_settings_are_optional(void **state)
{
    (void)state;
    assert_ok(write_clip("mute.mp4", (df_clip_format){WIDTH, HEIGHT, FRAMES}));
    assert_int_equal(json_array_size(report_at(ffprobe("mute.mp4"), "streams")), 1);
    assert_ok(write_clip("mute.safetensors", (df_clip_format){WIDTH, HEIGHT, FRAMES}));
    assert_null(tensors_find(tensors_load("mute.safetensors"), "waveform"));
}

/* The real ffmpeg still reads back what the script wrote. */
static void fake_encoder(const char *script)
{
    fake_ffmpeg(scratch_printf("case $* in *'-c copy'*) exec ffmpeg \"$@\";; esac\n%s", script));
}

/* SIGPIPE has its default action here, so it would end this program. */
static void fails_cleanly(const char *name, df_clip_format f, const char *cause)
{
    const char *path = scratch_printf("out/%s", name);
    make_folder("out");
    write_text(path, "old");
    assert_int_equal(write_clip(path, f), DF_FAILED);
    assert_holds(test_error.message, cause);
    assert_holds(test_error.message, path);
    assert_string_equal(read_file(path).data, "old");
    assert_string_equal(list_folder("out"), scratch_printf("%s ", name));
    assert_int_equal(waitpid(-1, NULL, WNOHANG), -1);
}

static void a_failing_ffmpeg_harms_nothing(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"echo Unknown encoder >&2; exit 1", "exit status 1: Unknown encoder"},
        {"head -c 100000 >/dev/null; kill -9 $$", "signal 9"},
        {"exit 0", "stopped before the last frame"},
        {"cat >/dev/null; exit 3", "exit status 3"},
        {"cat >/dev/null; head -c 2000 clip.mp4 >&3", "did not leave a whole MP4"},
        {"cat >/dev/null; head -c -9 clip.mp4 >&3", "did not leave a whole MP4"},
        {"cat >/dev/null; cat clip.mp4 >&3; echo '[error] No space left' >&2", "No space left"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        fake_encoder(cases[i][0]);
        fails_cleanly("a.mp4", format, cases[i][1]);
    }
    fake_encoder("cat >/dev/null; cat clip.mp4 >&3; echo 'no version information available' >&2");
    assert_ok(write_clip("out/a.mp4", format));
    fake_ffmpeg(NULL);
}

static void a_full_disk_harms_nothing(void **state)
{
    (void)state;
    struct rlimit old;
    df_clip_format plain = {WIDTH, HEIGHT, FRAMES};
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &old), 0);
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, old.rlim_max}), 0);
    make_folder("out");
    const df_status encoded = write_clip("out/a.mp4", plain);
    const df_error cause = test_error;
    const df_status raw = write_clip("out/a.safetensors", plain);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &old), 0);
    assert_true(encoded == DF_FAILED && raw == DF_FAILED);
    assert_holds(cause.message, "File too large");
    assert_holds(test_error.message, "File too large");
    assert_string_equal(list_folder("out"), "");
}

static void a_clip_that_is_not_whole_does_not_appear(void **state)
{
    (void)state;
    df_clip_format wrong = format;
    wrong.frames = FRAMES + 1;
    fails_cleanly("a.mp4", wrong, "cannot finish with 22 of 23 frames");
    wrong.frames = FRAMES - 1;
    fails_cleanly("a.safetensors", wrong, "takes no more frames");
    waveform[1][7] = NAN;
    fails_cleanly("a.mp4", format, "non-finite value at sample 7");
    waveform[1][7] = 0;
    wrong.width = 127;
    assert_refused(write_clip("odd.mp4", wrong), "even sides");
}

static void what_a_host_prints_to_a_closed_log_is_no_frame(void **state)
{
    (void)state;
    df_clip_file *clip = NULL;
    const int log = dup(STDERR_FILENO);
    close(STDERR_FILENO);
    df_status status = df_clip_file_open("closed.mp4", format, &clip, &test_error);
    for (int i = 0; i < FRAMES && status == DF_OK; i++) {
        fputs("50%", stderr);
        status = df_clip_file_add_frame(clip, frames[i][0][0], &test_error);
    }
    if (status == DF_OK)
        status = df_clip_file_finish(clip, &test_error);
    df_clip_file_close(clip);
    dup2(log, STDERR_FILENO);
    close(log);
    assert_ok(status);
    assert_true(same_bytes("closed.mp4", "clip.mp4"));
}

static void ctrl_c_does_not_reach_ffmpeg(void **state)
{
    (void)state;
    fake_encoder("cut -d' ' -f5 /proc/$$/stat >group; cat >/dev/null; cat clip.mp4 >&3");
    assert_ok(write_clip("a.mp4", format));
    fake_ffmpeg(NULL);
    const long group = strtol(read_file("group").data, NULL, 10);
    assert_true(group > 0 && group != getpgrp());
}

/* `make test-ffmpeg` runs the tests above on real builds without x264. */
static void openh264_is_only_for_a_missing_x264(void **state)
{
    (void)state;
    const char *script = "case $* in *libx264*) echo '[fatal] %s' >&2; exit 1;; esac\n"
                         "echo $* >arguments; cat >/dev/null; cat clip.mp4 >&3";
    fake_encoder(scratch_replace(script, "%s", "Unknown encoder"));
    assert_ok(write_clip("a.mp4", format));
    assert_holds(read_file("arguments").data, "-c:v libopenh264");
    fake_ffmpeg(scratch_replace(script, "%s", "Cannot allocate memory"));
    fails_cleanly("a.mp4", format, "Cannot allocate memory");
    fake_ffmpeg(NULL);
}

static void the_check_says_what_to_do(void **state)
{
    (void)state;
    assert_refused(df_clip_file_check("clip.avi", DF_QUALITY_AUTO, &test_error),
                   "must end in .mp4");
    assert_refused(df_clip_file_check("absent/a.mp4", DF_QUALITY_AUTO, &test_error),
                   "cannot write absent/a.mp4");
    assert_int_equal(mkfifo("pipe.mp4", 0600), 0);
    assert_refused(df_clip_file_check("pipe.mp4", DF_QUALITY_AUTO, &test_error), "is a pipe");
    fake_ffmpeg("echo \"[fatal] Unknown encoder 'libx264'\" >&2; exit 1");
    assert_refused(df_clip_file_check("a.mp4", DF_QUALITY_AUTO, &test_error),
                   "Unknown encoder 'libx264'");
    assert_holds(test_error.message, "apt install ffmpeg");
    fake_ffmpeg("kill -9 $$");
    assert_int_equal(df_clip_file_check("a.mp4", DF_QUALITY_AUTO, &test_error), DF_FAILED);
    assert_holds(test_error.message, "it was killed");
    setenv("PATH", "absent", 1);
    assert_refused(df_clip_file_check("a.mp4", DF_QUALITY_AUTO, &test_error),
                   "ffmpeg is not on the PATH; install");
    assert_ok(df_clip_file_check("a.safetensors", DF_QUALITY_AUTO, &test_error));
    fake_ffmpeg(NULL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_mp4_is_tagged_for_every_player),
        cmocka_unit_test(the_mp4_holds_the_colours_and_each_side),
        cmocka_unit_test(neither_the_name_nor_the_cores_change_the_bytes),
        cmocka_unit_test(the_raw_file_is_exact),
        cmocka_unit_test(sound_and_settings_are_optional),
        cmocka_unit_test(a_failing_ffmpeg_harms_nothing),
        cmocka_unit_test(a_full_disk_harms_nothing),
        cmocka_unit_test(a_clip_that_is_not_whole_does_not_appear),
        cmocka_unit_test(what_a_host_prints_to_a_closed_log_is_no_frame),
        cmocka_unit_test(ctrl_c_does_not_reach_ffmpeg),
        cmocka_unit_test(openh264_is_only_for_a_missing_x264),
        cmocka_unit_test(the_check_says_what_to_do),
    };
    signal(SIGPIPE, SIG_DFL);
    return cmocka_run_group_tests(tests, make_clip, scratch_leave);
}
