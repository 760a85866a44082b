/* cmocka, with the headers that it needs first, and assertions on ditfuse's statuses. */
#ifndef DF_TESTS_SUPPORT_UNIT_H
#define DF_TESTS_SUPPORT_UNIT_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/error.h"

/* Receives the message of the call under test: assert_ok(df_thing(..., &test_error)). */
extern df_error test_error;

void check_status(df_status got, df_status wanted, const char *fragment, const char *file,
                  int line);

#define assert_ok(call) check_status(call, DF_OK, NULL, __FILE__, __LINE__)
/* The call must give DF_BAD_INPUT, with a message that holds `fragment`. */
#define assert_refused(call, fragment)                                                             \
    check_status(call, DF_BAD_INPUT, fragment, __FILE__, __LINE__)

/* Fails the test unless `condition` holds. Analysers see that nothing after a failure runs. */
#define require(condition, ...)                                                                    \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            print_error(__VA_ARGS__);                                                              \
            print_error("\n");                                                                     \
            fail();                                                                                \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

/* Ends a test that applies to this run, but needs something that this machine lacks. The program
 * then exits with EXIT_SKIPPED unless another test fails. With DITFUSE_TEST_NO_SKIPS set, the test
 * fails instead. cmocka's skip() is withdrawn, as it gives no reason and counts as a pass. */
void skip_because(const char *format, ...) DF_PRINTF(1, 2);
#undef skip
#define EXIT_SKIPPED 77 /* CTest's SKIP_RETURN_CODE */
/* The same for a whole program, whose exit status it returns. */
int skip_program(const char *reason);

/* In a list of tests, leaves `test` out of each run for which `applies()` is false. These nest. */
#define only_if(applies, ...) {.initial_state = &(test_condition){applies, #applies}}, __VA_ARGS__
typedef struct test_condition {
    bool (*applies)(void);
    const char *name;
} test_condition;

/* `make test WHOLE=1` */
bool runs_whole(void);
/* `make test-cases`, where `cases` is a larger folder than the fixtures. */
bool has_larger_cases(void);

/* Runs the tests that apply, and returns the program's exit status: 0, 1 or EXIT_SKIPPED. Unless it
 * is NULL, `pattern` picks them by name as a shell would, and must match some name in the list. */
int run_tests_that_apply(const struct CMUnitTest *tests, size_t count, const char *pattern,
                         CMFixtureFunction setup, CMFixtureFunction teardown);
/* Only prints their names, one a line. */
int list_tests_that_apply(const struct CMUnitTest *tests, size_t count, const char *pattern);
#undef cmocka_run_group_tests
#define cmocka_run_group_tests(tests, setup, teardown)                                             \
    run_tests_that_apply(tests, DF_COUNT(tests), NULL, setup, teardown)

/* Whether to run case `index` of a slow sweep: each `every`th, or all in a whole run. */
bool in_sample(int64_t index, int every);

/* |got - want| / |want| over all elements; NaN if either holds one, so test it with `<=`. */
double relative_error(const float *got, const float *want, int64_t count);

#endif
