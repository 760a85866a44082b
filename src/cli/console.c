/* On a terminal the progress bar is redrawn in place; in a log it is a line now and then. */
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/cli.h"

#define BAR_WIDTH 24
#define REDRAW_SECONDS 0.1
#define LOG_SECONDS 30

static struct {
    bool quiet, verbose, terminal, bar_shown;
    char stage[64];
    int step;
    double stage_start, first_fraction, last_shown; /* a resumed stage does not start at 0 */
} console;

static atomic_bool interrupted;

/* A signal ends a wait for a pipe. The alarm ends one that began just after it, or that it missed
 * by going to another thread. */
static void on_interrupt(int number)
{
    (void)number;
    interrupted = true;
    alarm(1);
}

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void erase_bar(void)
{
    if (!console.bar_shown) /* so that a server's threads, which draw none, only read it */
        return;
    fputs("\r\033[K", stderr);
    console.bar_shown = false;
}

static void print_duration(double seconds)
{
    const long whole = (long)(seconds + 0.5);
    if (whole >= 3600)
        fprintf(stderr, "%ld:%02ld:%02ld", whole / 3600, whole / 60 % 60, whole % 60);
    else
        fprintf(stderr, "%ld:%02ld", whole / 60, whole % 60);
}

static void draw(const df_progress *progress, double elapsed)
{
    char bar[BAR_WIDTH + 1] = "";
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < progress->fraction * BAR_WIDTH - 0.5 ? '#' : '.';
    erase_bar();
    fprintf(stderr, "%s [%s] %3.0f%%", progress->stage, bar, 100 * progress->fraction);
    if (progress->steps)
        fprintf(stderr, "  step %d/%d", progress->step, progress->steps);
    const double done = progress->fraction - console.first_fraction;
    if (done > 0) {
        fputs("  ", stderr);
        print_duration(elapsed * (1 - progress->fraction) / done);
        fputs(" left", stderr);
    }
    if (!console.terminal)
        fputc('\n', stderr);
    console.bar_shown = console.terminal;
}

static void show_plan(const char *text)
{
    json_t *report = json_loads(text, 0, NULL);
    erase_bar();
    cli_print_plan(stderr, report);
    json_decref(report);
}

static bool on_progress(void *user, const df_progress *progress)
{
    (void)user;
    if (progress->plan && !console.quiet)
        show_plan(progress->plan);
    if (progress->plan)
        return !interrupted;
    const double time = now();
    if (strcmp(progress->stage, console.stage) != 0 || progress->fraction == 0) {
        snprintf(console.stage, sizeof console.stage, "%s", progress->stage);
        console.stage_start = time;
        console.first_fraction = progress->steps ? progress->fraction : 0;
    }
    const double pause = console.terminal ? REDRAW_SECONDS : LOG_SECONDS;
    const bool new_step = progress->steps && progress->step != console.step;
    if (!console.quiet && progress->rank == 0 && (new_step || time - console.last_shown >= pause)) {
        draw(progress, time - console.stage_start);
        console.last_shown = time;
    }
    console.step = progress->step;
    return !interrupted;
}

static void on_note(void *user, df_note_level level, const char *text)
{
    (void)user;
    if (level != DF_NOTE_WARNING &&
        (console.quiet || (level == DF_NOTE_DETAIL && !console.verbose)))
        return;
    erase_bar();
    fprintf(stderr, "%s%s\n", level == DF_NOTE_WARNING ? "ditfuse: warning: " : "", text);
}

const df_observer *cli_console_open(bool quiet, bool verbose)
{
    static const df_observer observer = {NULL, on_progress, on_note};
    console.quiet = quiet;
    console.verbose = verbose;
    console.terminal = isatty(STDERR_FILENO);
    console.last_shown = now();

    /* The first signal stops at the next kernel; a second one kills at once. A terminal that closes
     * can send two of its own, and under nohup they are to be ignored. */
    const struct sigaction once = {.sa_handler = on_interrupt, .sa_flags = (int)SA_RESETHAND};
    const struct sigaction always = {.sa_handler = on_interrupt};
    struct sigaction hang_up;
    sigaction(SIGALRM, &always, NULL);
    sigaction(SIGINT, &once, NULL);
    sigaction(SIGTERM, &once, NULL);
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaction(SIGHUP, &always, NULL);
    return &observer;
}

bool cli_console_is_interrupted(void)
{
    return interrupted;
}

df_status cli_console_finish(df_status status, df_error *err)
{
    signal(SIGALRM, SIG_IGN);
    erase_bar();
    if (!interrupted || status == DF_OK || !strstr(err->message, strerror(EINTR)))
        return status;
    snprintf(err->message, sizeof err->message, "interrupted");
    return DF_CANCELLED;
}
