#include "support/unit.h"

#include <fnmatch.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

df_error test_error;

void check_status(df_status got, df_status wanted, const char *fragment, const char *file, int line)
{
    if (got == wanted && (!fragment || strstr(test_error.message, fragment)))
        return;
    print_error("wanted status %d and \"%s\", but got %d and \"%s\"\n", wanted,
                fragment ? fragment : "", got, got == DF_OK ? "" : test_error.message);
    _fail(file, line);
}

static bool is_set(const char *variable)
{
    const char *value = getenv(variable);
    return value && value[0];
}

bool runs_whole(void)
{
    return is_set("DITFUSE_TEST_WHOLE");
}

bool has_larger_cases(void)
{
    return is_set("DITFUSE_TEST_CASES");
}

static bool has_skipped;

int skip_program(const char *reason)
{
    const bool fatal = is_set("DITFUSE_TEST_NO_SKIPS");
    print_message("%s: %s\n", fatal ? "DITFUSE_TEST_NO_SKIPS forbids this skip" : "skipped",
                  reason);
    return fatal ? EXIT_FAILURE : EXIT_SKIPPED;
}

void skip_because(const char *format, ...)
{
    char reason[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    if (skip_program(reason) != EXIT_SKIPPED)
        fail();
    has_skipped = true;
    _skip(__FILE__, __LINE__);
}

int run_tests_that_apply(const struct CMUnitTest *tests, size_t count, const char *pattern,
                         CMFixtureFunction setup, CMFixtureFunction teardown)
{
    struct CMUnitTest *chosen = calloc(count, sizeof *chosen);
    if (!chosen)
        return EXIT_FAILURE;
    size_t matching = 0, kept = 0;
    for (const struct CMUnitTest *test = tests; test < tests + count; test++) {
        const char *unmet = NULL;
        for (; !test->test_func; test++) {
            const test_condition *condition = test->initial_state;
            if (!condition->applies())
                unmet = condition->name;
        }
        if (pattern && fnmatch(pattern, test->name, 0) != 0)
            continue;
        matching++;
        if (unmet)
            print_message("left out: %s, which runs only if %s\n", test->name, unmet);
        else
            chosen[kept++] = *test;
    }
    if (!matching)
        print_error("no test is named like %s\n", pattern);
    const bool failed =
        !matching || _cmocka_run_group_tests("tests", chosen, kept, setup, teardown) != 0;
    free(chosen);
    return failed ? EXIT_FAILURE : has_skipped ? EXIT_SKIPPED : EXIT_SUCCESS;
}

bool in_sample(int64_t index, int every)
{
    return runs_whole() || index % every == 0;
}

double relative_error(const float *got, const float *want, int64_t count)
{
    double difference = 0, size = 0;
    for (int64_t i = 0; i < count; i++) {
        difference += ((double)got[i] - want[i]) * ((double)got[i] - want[i]);
        size += (double)want[i] * want[i];
    }
    return difference == 0 ? 0 : sqrt(difference / size);
}
