/* A film survives a kill anywhere, and takes no more memory as it grows. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/host.h"
#include "support/films.h"

#define WORDS TINY_WINDOWS "--sampler res_multistep --frames 56 "
#define JOB "generate -d models -p fox " WORDS
#define OUT "film.safetensors"
#define STATE OUT ".state.safetensors"
#define REEL OUT ".state.windows.safetensors"

/* With no stage, it is the moment at which that window is announced. */
typedef struct stop {
    int window;
    const char *stage;
    int step;
    int reached;
} stop;

static void count_windows(void *user, df_note_level level, const char *text)
{
    (void)level;
    stop *s = user;
    if (df_starts_with(text, "window "))
        s->reached = (int)strtol(text + strlen("window "), NULL, 10);
    if (!s->stage && s->reached == s->window)
        raise(SIGKILL);
}

static bool die_there(void *user, const df_progress *progress)
{
    const stop *s = user;
    if (s->stage && s->reached >= s->window && strcmp(progress->stage, s->stage) == 0 &&
        progress->step == s->step)
        raise(SIGKILL);
    return true;
}

static void kill_at(const char *words, stop where)
{
    df_options *options = options_from(DF_TASK_GENERATE, words);
    const pid_t child = fork();
    if (child == 0)
        _exit((int)df_generate("models", "fox", OUT, options,
                               &(df_observer){&where, die_there, count_windows}, NULL, NULL));
    df_options_free(options);
    assert_int_equal(wait_for_program(child), -SIGKILL);
}

static void require_state(int window, int step)
{
    const json_t *saved = tensors_load(STATE)->metadata;
    assert_string_equal(report_text(saved, "window"), scratch_printf("%d", window));
    assert_string_equal(report_text(saved, "step"), scratch_printf("%d", step));
}

static void a_kill_in_any_window_loses_at_most_a_step(void **state)
{
    (void)state;
    const int windows = runs_whole() ? 10 : 2, frames = 5 + 17 * windows;
    const char *words = scratch_printf(WORDS "--frames %d", frames);
    run_ok("generate -d models -p fox %s -o whole.safetensors", words);
    for (int window = 1; window <= windows; window++) {
        kill_at(words, (stop){window, "denoising", 2});
        require_state(window, 1);
        kill_at(words, window < windows ? (stop){window + 1} : (stop){0, "decoding audio"});
        require_state(window, 2);
    }
    if (runs_whole())
        kill_at(words, (stop){0, "decoding video"});
    assert_holds(run_ok("generate -d models -p fox %s -o " OUT, words).err,
                 scratch_printf("after step 2 of 2 in window %d of %d", windows, windows));
    assert_true(same_bytes(OUT, "whole.safetensors"));
    assert_null(find_files(OUT ".*")[0]);

    const tensor_file *film = tensors_load(OUT);
    const int64_t samples = tensors_get(film, "waveform")->shape.dims[1];
    assert_int_equal(tensors_get(film, "frames")->shape.dims[0], frames);
    assert_true(fabs((double)samples * 24 / DF_SAMPLE_RATE - frames) <= 0.5);
    unlink(OUT);
}

static void unfinished_or_damaged_work_is_never_taken_for_a_film(void **state)
{
    (void)state;
    kill_at(WORDS, (stop){3});
    run_refused("window (was 22, is 39)", JOB "--window 39 -o " OUT);
    run_refused("not finished",
                "decode -d models --allow-zeros --latents " REEL " -o x.safetensors");
    run_refused("not finished", "generate -d models -p a --extend " STATE " -o x.safetensors");

    tensor_file *reel = tensors_load(REEL);
    const file_bytes intact = read_file(REEL), damaged = read_file(REEL);
    damaged.data[damaged.size - 4 * tensors_get(reel, "audio")->count] ^= 1;
    write_file(REEL, damaged.data, damaged.size);
    run_refused("does not match its checksum", JOB "-o " OUT);
    write_file(REEL, intact.data, intact.size - 4);
    run_refused("does not have the film's size", JOB "-o " OUT);
    unlink(REEL);
    run_refused("no longer beside its state", JOB "-o " OUT);
    unlink(STATE);
}

static void an_extension_survives_a_kill_and_refuses_another_film(void **state)
{
    (void)state;
#define LONGER TINY_WINDOWS "--frames 34 --extend "
    ffmpeg("-f lavfi -i testsrc=size=32x32:rate=24 -f lavfi -i sine -t 1 first.mp4");
    ffmpeg("-i first.mp4 -vf negate other.mp4");
    run_ok("generate -d models -p fox " ANEW LONGER "first.mp4 -o whole.safetensors");
    kill_at(LONGER "first.mp4", (stop){1, "denoising", 2});
    run_refused("changed: extend", "generate -d models -p fox " LONGER "other.mp4 -o " OUT);
    kill_at(LONGER "first.mp4", (stop){2, "denoising", 2});
    run_ok("generate -d models -p fox " LONGER "first.mp4 -o " OUT);
    assert_true(same_bytes(OUT, "whole.safetensors"));
    unlink(OUT);
}

/* The first windows would follow one song, under the sound of the other. */
static void nothing_excuses_another_song(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i sine=d=2 song.wav -af volume=0.5 other.wav");
    kill_at(WORDS "--audio song.wav", (stop){2});
    assert_lacks(run_refused("sound_file", JOB "--audio other.wav --same-inputs -o " OUT).err,
                 "--same-inputs");
    unlink(STATE);
    unlink(REEL);
}

static outcome run_with_files_up_to(int64_t bytes)
{
    struct rlimit given;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &given), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)bytes, given.rlim_max}), 0);
    const outcome result = run(JOB "-o " OUT);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &given), 0);
    return result;
}

/* The latents take 30 KB, and the sound 600. */
static void a_full_disk_is_found_before_the_work_or_loses_none(void **state)
{
    (void)state;
    const outcome early = run_with_files_up_to(24 * DF_KIB);
    assert_holds(early.err, "/" REEL ": File too large");
    assert_lacks(early.err, "window 1 of");
    assert_null(find_files(OUT "*")[0]);
    if (!runs_whole())
        return;
    assert_holds(run_with_files_up_to(300 * DF_KIB).err, "--latents " REEL);
    run_ok("decode -d models --latents " REEL " -o decoded.safetensors");
    assert_holds(run_ok(JOB "-o " OUT).err, "after step 2 of 2 in window 3 of 3");
    assert_true(same_bytes(OUT, "decoded.safetensors"));
    unlink(OUT);
}

/* With the pages of mapped files, which the plan leaves out. */
static int64_t peak_of(const char *words, const df_observer *observer, df_status expected)
{
    df_options *options = options_from(DF_TASK_GENERATE, scratch_printf(ANEW "%s", words));
    const pid_t child = fork();
    if (child == 0) {
        const df_status status =
            df_generate("models", "fox", "long.mp4", options, observer, NULL, NULL);
        FILE *file = fopen("peak", "w");
        _exit(status != expected || !file ||
              fputs(df_host_read_field("/proc/self/status", "VmHWM:").text, file) < 0 ||
              fclose(file));
    }
    df_options_free(options);
    assert_int_equal(wait_for_program(child), 0);
    return DF_KIB * strtol(read_file("peak").data, NULL, 10);
}

static int64_t peak_of_windows(int windows)
{
    return peak_of(scratch_printf("-W 256 -H 256 --window 124 --overlap 5 --steps 1 "
                                  "--save-latents long --frames %d",
                                  5 + 119 * windows),
                   NULL, DF_OK);
}

static void ten_windows_peak_within_a_tenth_of_two(void **state)
{
    (void)state;
    const int64_t two = peak_of_windows(2), ten = peak_of_windows(10);
    print_message("peaks: %s and %s\n", df_format_bytes(two).text, df_format_bytes(ten).text);
    assert_in_range(ten, 1, two + two / 10);
    const json_t *probed = ffprobe("long.mp4");
    assert_string_equal(report_text(probed, "streams/0/nb_read_frames"), "1195");
    assert_true(fabs(strtod(report_text(probed, "streams/1/duration"), NULL) * 24 - 1195) <= 1);
    /* Holding the eight more windows' latents and sound would have shown, and so would the latents
     * alone. */
    const int64_t latents = read_file("long").size * 8 / 10;
    assert_true(latents + (int64_t)8 * 119 * 8 * DF_SAMPLE_RATE / 24 > two / 10);
    assert_true(ten - two < latents * 3 / 4);
}

static bool stop_at_denoising(void *user, const df_progress *progress)
{
    (void)user;
    return strcmp(progress->stage, "denoising") != 0;
}

static int64_t peak_of_extending(int frames)
{
    ffmpeg("-f lavfi -i testsrc=size=256x256 -frames:v %d -pix_fmt rgb24 -f rawvideo rgb", frames);
    const pid_t child = fork(); /* or the frames would count towards the peak */
    if (child == 0)
        _exit((int)df_clip_save("raw.safetensors", &(df_clip_info){256, 256, frames},
                                (const uint8_t *)read_file("rgb").data, true, NULL));
    assert_int_equal(wait_for_program(child), 0);
    return peak_of("-W 32 -H 32 --steps 1 --frames 17 --extend raw.safetensors",
                   &(df_observer){NULL, stop_at_denoising}, DF_CANCELLED);
}

static void a_raw_clip_to_extend_does_not_stay_in_memory(void **state)
{
    (void)state;
    const int64_t two = peak_of_extending(226), six = peak_of_extending(634);
    print_message("peaks: %s and %s\n", df_format_bytes(two).text, df_format_bytes(six).text);
    assert_true(six - two < (int64_t)(634 - 226) * 256 * 256 * 3 / 4);
}

static bool measures_memory(void)
{
    return runs_whole() && !SANITIZED;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        only_if(measures_memory, cmocka_unit_test(ten_windows_peak_within_a_tenth_of_two)),
        only_if(measures_memory, cmocka_unit_test(a_raw_clip_to_extend_does_not_stay_in_memory)),
        cmocka_unit_test(a_kill_in_any_window_loses_at_most_a_step),
        cmocka_unit_test(unfinished_or_damaged_work_is_never_taken_for_a_film),
        only_if(runs_whole,
                cmocka_unit_test(an_extension_survives_a_kill_and_refuses_another_film)),
        only_if(runs_whole, cmocka_unit_test(nothing_excuses_another_song)),
        cmocka_unit_test(a_full_disk_is_found_before_the_work_or_loses_none),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
