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

/* Copies the tests that match and apply, and returns how many; -1 if the pattern matches none. */
static int choose(const struct CMUnitTest *tests, size_t count, const char *pattern, bool quiet,
                  struct CMUnitTest *chosen)
{
    int matching = 0, kept = 0;
    for (const struct CMUnitTest *test = tests; test < tests + count; test++) {
        const struct CMUnitTest *conditions = test;
        while (!test->test_func)
            test++;
        if (pattern && fnmatch(pattern, test->name, 0) != 0)
            continue;
        matching++;
        const test_condition *unmet = NULL;
        for (; conditions < test && !unmet; conditions++) {
            const test_condition *condition = conditions->initial_state;
            unmet = condition->applies() ? NULL : condition;
        }
        if (!unmet)
            chosen[kept++] = *test;
        else if (!quiet)
            print_message("left out: %s, which runs only if %s\n", test->name, unmet->name);
    }
    if (!matching)
        print_error("no test is named like %s\n", pattern);
    return matching ? kept : -1;
}

int run_tests_that_apply(const struct CMUnitTest *tests, size_t count, const char *pattern,
                         CMFixtureFunction setup, CMFixtureFunction teardown)
{
    struct CMUnitTest *chosen = calloc(count, sizeof *chosen);
    const int kept = chosen ? choose(tests, count, pattern, false, chosen) : -1;
    const bool failed =
        kept < 0 || _cmocka_run_group_tests("tests", chosen, (size_t)kept, setup, teardown) != 0;
    free(chosen);
    return failed ? EXIT_FAILURE : has_skipped ? EXIT_SKIPPED : EXIT_SUCCESS;
}

int list_tests_that_apply(const struct CMUnitTest *tests, size_t count, const char *pattern)
{
    struct CMUnitTest *chosen = calloc(count, sizeof *chosen);
    const int kept = chosen ? choose(tests, count, pattern, true, chosen) : -1;
    for (int i = 0; i < kept; i++)
        puts(chosen[i].name);
    free(chosen);
    return kept < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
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
