/* Running the `ditfuse` program from a scratch folder, and reading its reports.
 *
 * Arguments are a printf format, whose result is split at spaces. There is no shell. */
#ifndef DF_TESTS_SUPPORT_PROGRAM_H
#define DF_TESTS_SUPPORT_PROGRAM_H

#include <sys/types.h>

#include "support/scratch.h"

/* A sanitizer's shadow memory makes the resident size meaningless. */
#if defined(__SANITIZE_ADDRESS__)
#define SANITIZED 1
#elif defined(__has_feature)
#define SANITIZED __has_feature(address_sanitizer)
#else
#define SANITIZED 0
#endif

/* For a clip that is to be made whatever its output holds. */
#define ANEW "--overwrite --restart "

typedef struct outcome {
    const char *arguments;
    int status;
    const char *out, *err;
} outcome;

/* Fails the test only if the program dies of a signal or a sanitizer reports. */
outcome run(const char *format, ...) DF_PRINTF(1, 2);
/* The program must exit 0. */
outcome run_ok(const char *format, ...) DF_PRINTF(1, 2);
/* The same with `--json -`; returns the report. */
json_t *run_report(const char *format, ...) DF_PRINTF(1, 2);
/* The program must exit with `status` and an error that holds `cause`. The file `out`, which this
 * writes first, must be intact afterwards, and the folder must hold nothing new. */
outcome run_failing(int status, const char *cause, const char *format, ...) DF_PRINTF(3, 4);
#define run_refused(cause, ...) run_failing(DF_BAD_INPUT, cause, __VA_ARGS__)
/* The bytes of the minimum that the program names when it refuses a budget of 1K. */
int64_t least_budget(const char *arguments);

/* From now on the program runs as that many ranks under mpirun; 1 ends that. Skips the test if the
 * build found no MPI. */
void use_ranks(int ranks);
/* Until the next such call, the last rank's arguments have `with` in place of `old`. */
void vary_last_rank(const char *old, const char *with);
/* A teardown for tests that call those. */
int use_one_rank(void **state);
#define with_ranks(test) cmocka_unit_test_teardown(test, use_one_rank)

/* For tests that watch the program while it runs. `out` and `err` are file descriptors. */
pid_t start_program(const char *arguments, int out, int err);
/* Returns the exit status, or minus the signal that ended it. */
int wait_for_program(pid_t child);

void check_holds(const char *text, const char *fragment, bool wanted, const char *file, int line);
#define assert_holds(text, fragment) check_holds(text, fragment, true, __FILE__, __LINE__)
#define assert_lacks(text, fragment) check_holds(text, fragment, false, __FILE__, __LINE__)

/* The value at a path such as "memory/planned_bytes" or "segments/0/rows", which must exist. */
json_t *report_at(const json_t *report, const char *path);
double report_number(const json_t *report, const char *path);
int64_t report_integer(const json_t *report, const char *path);
const char *report_text(const json_t *report, const char *path);
/* The value as JSON on one line with sorted keys and single quotes: "{'a': [1, 2]}". */
const char *report_dump(const json_t *report, const char *path);

#endif
