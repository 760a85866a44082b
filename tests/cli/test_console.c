/* What the program shows while it works, and stopping it. */
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/program.h"

#define DENOISE                                                                                    \
    "denoise --overwrite --diffusion-model fixtures/dit/comfy_pruned.safetensors "                 \
    "--request fixtures/dit/tiny.request.safetensors "

/* Reads until the writer is gone, or until the text holds `fragment` if that is given. */
static const char *read_until(int fd, const char *fragment)
{
    enum { ROOM = 1 << 20 };
    char *text = scratch_new(char, ROOM + 1);
    ssize_t length = 0, count = 0;
    while (!(fragment && strstr(text, fragment)) &&
           (count = read(fd, text + length, (size_t)df_min(256, ROOM - length))) > 0)
        length += count;
    return text;
}

static const char *run_on_terminal(const char *arguments)
{
    const int master = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    require(master >= 0 && grantpt(master) == 0 && unlockpt(master) == 0, "no pseudo-terminal");
    const int terminal = open(ptsname(master), O_RDWR | O_NOCTTY | O_CLOEXEC);
    const pid_t child = start_program(arguments, terminal, terminal);
    close(terminal);
    const char *text = read_until(master, NULL);
    assert_int_equal(wait_for_program(child), 0);
    close(master);
    return text;
}

static void a_terminal_gets_a_bar_with_the_time_left(void **state)
{
    (void)state;
    const char *text = run_on_terminal(DENOISE "-o out --steps 4");
    assert_holds(text, "\r\033[Kdenoising [############............]  50%  step 3/4  ");
    assert_holds(text, " left\r\033[Kwrote out");
    assert_lacks(text, " left\r\n");
    assert_lacks(run_on_terminal(DENOISE "-o out --steps 4 -q"), "denoising");
}

static void a_log_gets_plain_lines_and_the_choices_made(void **state)
{
    (void)state;
    const outcome result = run_ok(DENOISE "-o out --steps 4");
    static const char *const fragments[] = {
        "model: comfyui layout, pruned",
        "QKV planar",
        "device: cpu",
        "planned, of a budget",
        "31 rows",
        "4 steps of euler",
        "step 4/4",
        " left\nwrote out\n",
    };
    for (size_t i = 0; i < DF_COUNT(fragments); i++)
        assert_holds(result.err, fragments[i]);
    assert_string_equal(result.out, "");
    assert_null(strpbrk(result.err, "\r\033"));
    assert_lacks(result.err, "workspace");
    assert_holds(run_ok(DENOISE "-o out --steps 1 -v").err, "workspace");
    assert_string_equal(run_ok("synth --request -o request -q").err, "");
}

/* The log of a thousand steps does not fit in the pipe, so the run cannot end before the signal
 * comes, however fast the machine is. */
static void a_signal_stops_the_run_and_keeps_the_old_output(void **state)
{
    (void)state;
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP};
    make_folder("d");
    write_text("d/out", "older");
    for (size_t i = 0; i < DF_COUNT(signals); i++) {
        int ends[2];
        assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
        assert_true(fcntl(ends[0], F_SETPIPE_SZ, 4096) > 0);
        const pid_t child = start_program(DENOISE "-o d/out --steps 1000", ends[1], ends[1]);
        close(ends[1]);
        assert_holds(read_until(ends[0], "step 2/1000"), "step 2/1000");
        kill(child, signals[i]);
        assert_holds(read_until(ends[0], NULL), "ditfuse: interrupted. The work up to step");
        assert_int_equal(wait_for_program(child), DF_CANCELLED);
        close(ends[0]);
        assert_string_equal(read_file("d/out").data, "older");
        assert_string_equal(list_folder("d"), "out out.state.safetensors ");
        unlink("d/out.state.safetensors");
    }
}

static void a_hang_up_is_ignored_under_nohup(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    assert_true(fcntl(ends[0], F_SETPIPE_SZ, 4096) > 0);
    signal(SIGHUP, SIG_IGN);
    const pid_t child = start_program(DENOISE "-o hung --steps 150", ends[1], ends[1]);
    signal(SIGHUP, SIG_DFL);
    close(ends[1]);
    read_until(ends[0], "step 2/150");
    kill(child, SIGHUP);
    assert_holds(read_until(ends[0], NULL), "wrote hung");
    assert_int_equal(wait_for_program(child), DF_OK);
    close(ends[0]);
}

/* Opening the pipe's other end returns once the program has opened its own. */
static void the_first_signal_ends_a_wait_for_a_pipe(void **state)
{
    (void)state;
    assert_int_equal(mkfifo("prompt", 0600), 0);
    const int log = open("log", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    const pid_t child = start_program("generate --prompt-file prompt -o c.safetensors", log, log);
    const int writer = open("prompt", O_WRONLY | O_CLOEXEC);
    kill(child, SIGTERM);
    assert_int_equal(wait_for_program(child), DF_CANCELLED);
    assert_string_equal(read_file("log").data, "ditfuse: interrupted\n");
    close(writer);
    close(log);
}

static void a_closed_log_does_not_stop_the_run(void **state)
{
    (void)state;
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    close(ends[0]);
    assert_int_equal(wait_for_program(start_program(DENOISE "-o unlogged", ends[1], ends[1])), 0);
    assert_int_equal(wait_for_program(start_program("--version", ends[1], ends[1])), DF_FAILED);
    close(ends[1]);
    run_ok(DENOISE "-o out");
    assert_true(same_bytes("unlogged", "out"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_terminal_gets_a_bar_with_the_time_left),
        cmocka_unit_test(a_log_gets_plain_lines_and_the_choices_made),
        cmocka_unit_test(a_signal_stops_the_run_and_keeps_the_old_output),
        cmocka_unit_test(a_hang_up_is_ignored_under_nohup),
        cmocka_unit_test(the_first_signal_ends_a_wait_for_a_pipe),
        cmocka_unit_test(a_closed_log_does_not_stop_the_run),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
