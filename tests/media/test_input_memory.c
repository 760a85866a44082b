/* Keyframes and references are planned from their probed sizes, and read within the budget. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/small_models.h"

#define JOB "generate -d models -p a -W 64 -H 64 --steps 1 --threads 2 --dry-run "
#define FILM "--ref-video long.mkv "

static int make_files(void **state)
{
    enter_with_models(state);
    ffmpeg("-f lavfi -i color=s=32x16:r=24:d=6 -c:v ffv1 long.mkv");
    ffmpeg("-f lavfi -i color=s=32x16:r=24:d=0.25 -f lavfi -i sine=d=0.25 -c:v png film.mp4");
    return 0;
}

/* The most that the program or any child of it had resident, its mapped code included. */
static int64_t peak_of(const char *arguments, int wanted_status)
{
    struct rusage usage;
    int status = 0;
    const int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    const pid_t child = start_program(arguments, nowhere, nowhere);
    assert_int_equal(wait4(child, &status, 0, &usage), child);
    close(nowhere);
    assert_true(WIFEXITED(status));
    assert_int_equal(WEXITSTATUS(status), wanted_status);
    return usage.ru_maxrss * DF_KIB;
}

/* Decoded, it would take 360 MB. */
static void films_that_cannot_fit_are_refused_unread(void **state)
{
    (void)state;
    static const char *const jobs[] = {JOB FILM "--max-memory 50M",
                                       JOB FILM "--max-memory 50M --count 2"};
    assert_holds(run_refused("not enough memory", "%s", jobs[0]).err,
                 "; reading long.mkv (32x16) takes ");
    for (size_t i = 0; i < DF_COUNT(jobs); i++) {
        const int64_t peak = peak_of(jobs[i], DF_BAD_INPUT);
        if (!SANITIZED)
            assert_in_range(peak, 1, 150 * DF_MIB);
    }
}

/* Whole, each would take 64 MB. */
static void a_large_picture_is_streamed_or_refused(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i color=s=4000x4000,format=rgba -frames:v 1 -compression_level 1 large.png "
           "-frames:v 1 -compression_level 1 -flags +ildct interlaced.png");
    const json_t *report = run_report(JOB "--frames 5 --first-frame large.png --max-memory 60M");
    if (!SANITIZED)
        assert_in_range(report_integer(report, "memory/observed_bytes"), 1,
                        report_integer(report, "memory/planned_bytes"));
    run_refused("; reading interlaced.png (4000x4000) takes ",
                JOB "--frames 5 --first-frame interlaced.png --max-memory 60M");
    run_refused("large.png: not enough memory", JOB "--ref-video large.png --max-memory 60M");
}

/* AAC gives more samples than the file states, so the clip is planned twice. */
static void the_least_budget_holds_the_inputs(void **state)
{
    (void)state;
    static const char *const jobs[] = {JOB "--frames 22 --ref-video film.mp4",
                                       JOB "--frames 5 --first-frame wide.png --count 2"};
    for (size_t i = 0; i < DF_COUNT(jobs); i++) {
        const int64_t least = least_budget(jobs[i]);
        const json_t *report = run_report("%s --max-memory %ld", jobs[i], least);
        const int64_t planned = report_integer(report, "memory/planned_bytes");
        assert_in_range(planned, 1, least);
        if (!SANITIZED)
            assert_in_range(report_integer(report, "memory/observed_bytes"), 1, planned);
    }
}

static void a_dry_run_finds_damage(void **state)
{
    (void)state;
    const file_bytes png = read_file("wide.png");
    png.data[png.size / 2] ^= 1;
    write_file("damaged.png", png.data, png.size);
    run_refused("damaged.png: ", JOB "--first-frame damaged.png");
    run_refused("damaged.png: ", JOB "--first-frame damaged.png --count 2");
}

static void ranks_must_read_the_same_pixels(void **state)
{
    (void)state;
    ffmpeg("-i wide.png -vf hflip mirrored.png");
    use_ranks(2);
    vary_last_rank("wide.png", "mirrored.png");
    run_refused("differs from rank 0 in its keyframes", JOB "--frames 5 --first-frame wide.png");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(films_that_cannot_fit_are_refused_unread),
        cmocka_unit_test(a_large_picture_is_streamed_or_refused),
        cmocka_unit_test(the_least_budget_holds_the_inputs),
        cmocka_unit_test(a_dry_run_finds_damage),
        with_ranks(ranks_must_read_the_same_pixels),
    };
    return cmocka_run_group_tests(tests, make_files, scratch_leave);
}
