/* A film survives a kill anywhere, and takes no more memory as it grows. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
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

/* With the pages of mapped files, which the plan leaves out. */
static int64_t peak_of(int windows)
{
    df_options *options = options_from(
        DF_TASK_GENERATE, scratch_printf(ANEW "-W 256 -H 256 --window 124 --overlap 5 --steps 1 "
                                              "--save-latents long --frames %d",
                                         5 + 119 * windows));
    const pid_t child = fork();
    if (child == 0) {
        const df_status status =
            df_generate("models", "fox", "long.mp4", options, NULL, NULL, NULL);
        FILE *file = fopen("peak", "w");
        _exit(status || !file ||
              fputs(df_host_read_field("/proc/self/status", "VmHWM:").text, file) < 0 ||
              fclose(file));
    }
    df_options_free(options);
    assert_int_equal(wait_for_program(child), 0);
    return DF_KIB * strtol(read_file("peak").data, NULL, 10);
}

static void ten_windows_peak_within_a_tenth_of_two(void **state)
{
    (void)state;
    const int64_t two = peak_of(2), ten = peak_of(10);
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

static bool measures_memory(void)
{
    return runs_whole() && !SANITIZED;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        only_if(measures_memory, cmocka_unit_test(ten_windows_peak_within_a_tenth_of_two)),
        cmocka_unit_test(a_kill_in_any_window_loses_at_most_a_step),
        cmocka_unit_test(unfinished_or_damaged_work_is_never_taken_for_a_film),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
