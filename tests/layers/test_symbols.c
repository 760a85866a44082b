/* What includes do not show, from the symbols of the library's object files: files that call each
 * other in a circle, and calls to the operating system that ISO C's headers declare. */
#include <stdio.h>
#include <string.h>

#include "base/process.h"
#include "support/scratch.h"

enum { MAX_FILES = 128 };

static const char *const acyclic_folders[] = {"backend/cuda/", "stages/", "pipeline/"};

static const char *const system_calls[] = {"fdopen",   "fileno",  "fopen",         "getenv",
                                           "mkdtemp",  "mkstemp", "popen",         "posix_memalign",
                                           "realpath", "remove",  "rename",        "setenv",
                                           "system",   "tmpfile", "clock_gettime", "nanosleep"};

typedef struct symbol {
    const char *file; /* under src/ */
    const char *name;
    bool is_defined; /* rather than needed */
} symbol;

typedef struct symbols {
    symbol *all;
    int count;
} symbols;

/* From lines of `nm -A -P`, such as "build/src/base/file.c.o: fopen U". */
static symbols parse(const char *listing)
{
    symbols s = {scratch_new(symbol, (int64_t)strlen(listing) / 8 + 1)};
    char *rest = NULL, name[256], type;
    for (char *line = strtok_r(scratch_printf("%s", listing), "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest)) {
        char *end = strstr(line, ".o: ");
        require(end && sscanf(end, ".o: %255s %c", name, &type) == 2, "nm printed %s", line);
        *end = '\0';
        const char *file = NULL;
        for (const char *at = line; (at = strstr(at, "/src/")) != NULL; at++)
            file = at + strlen("/src/");
        if (file)
            s.all[s.count++] = (symbol){file, scratch_printf("%s", name), type != 'U'};
    }
    return s;
}

static symbols of_the_library(void)
{
    const char *const words[] = {DITFUSE_NM, "-A", "-P", "-g", ("@" DITFUSE_OBJECT_LIST), NULL};
    df_child nm;
    df_buffer text;
    assert_ok(df_child_start(words, NULL, 0, &nm, &test_error));
    assert_ok(df_child_collect(&nm, INT64_MAX, &text, &test_error));
    assert_ok(df_child_wait(&nm, &test_error));
    df_child_close(&nm);
    const symbols s = parse(text.data);
    df_buffer_free(&text);
    return s;
}

typedef struct call_graph {
    const char *files[MAX_FILES];
    int count;
    const char *uses[MAX_FILES][MAX_FILES]; /* a symbol that one file needs of another, or NULL */
    bool reaches[MAX_FILES][MAX_FILES];
} call_graph;

static int index_of(call_graph *g, const char *file)
{
    for (int i = 0; i < g->count; i++)
        if (strcmp(g->files[i], file) == 0)
            return i;
    require(g->count < MAX_FILES, "raise MAX_FILES");
    g->files[g->count] = file;
    return g->count++;
}

static const call_graph *graph_of(symbols s, const char *folder)
{
    call_graph *g = scratch_new(call_graph, 1);
    for (const symbol *need = s.all; need < s.all + s.count; need++) {
        if (need->is_defined || !df_starts_with(need->file, folder))
            continue;
        for (const symbol *has = s.all; has < s.all + s.count; has++)
            if (has->is_defined && strcmp(has->name, need->name) == 0 &&
                df_starts_with(has->file, folder)) {
                const int from = index_of(g, need->file), to = index_of(g, has->file);
                g->uses[from][to] = need->name;
                g->reaches[from][to] = true;
            }
    }
    for (int via = 0; via < g->count; via++)
        for (int from = 0; from < g->count; from++)
            for (int to = 0; to < g->count; to++)
                g->reaches[from][to] |= g->reaches[from][via] && g->reaches[via][to];
    return g;
}

/* A line for each step of each circle. */
static const char *circles_in(const call_graph *g)
{
    const char *found = "";
    for (int from = 0; from < g->count; from++)
        for (int to = 0; to < g->count; to++)
            if (g->uses[from][to] && g->reaches[to][from])
                found = scratch_printf("%s%s uses %s of %s\n", found, g->files[from],
                                       g->uses[from][to], g->files[to]);
    return found;
}

static const char *system_calls_outside_base(symbols s)
{
    const char *found = "";
    for (const symbol *need = s.all; need < s.all + s.count; need++)
        for (size_t i = 0; i < DF_COUNT(system_calls); i++)
            if (strcmp(need->name, system_calls[i]) == 0 && !df_starts_with(need->file, "base/"))
                found = scratch_printf("%s%s calls %s\n", found, need->file, need->name);
    return found;
}

static void no_files_call_each_other_in_a_circle(void **state)
{
    (void)state;
    const symbols s = of_the_library();
    const char *circles = "";
    for (size_t i = 0; i < DF_COUNT(acyclic_folders); i++) {
        const call_graph *g = graph_of(s, acyclic_folders[i]);
        require(g->count > 0, "no calls were found in %s", acyclic_folders[i]);
        circles = scratch_printf("%s%s", circles, circles_in(g));
    }
    assert_string_equal(circles, "");
}

static void only_base_calls_the_system(void **state)
{
    (void)state;
    const symbols s = of_the_library();
    assert_true(s.count > 1000);
    assert_string_equal(system_calls_outside_base(s), "");
}

static void the_rules_catch_violations(void **state)
{
    (void)state;
    const symbols s = parse("/src/build/src/stages/a.c.o: a T 0 1\n"
                            "/src/build/src/stages/a.c.o: b U\n"
                            "/src/build/src/stages/b.c.o: b T 0 1\n"
                            "/src/build/src/stages/b.c.o: c U\n"
                            "/src/build/src/stages/c.c.o: c R 0 1\n"
                            "/src/build/src/stages/c.c.o: a U\n"
                            "/src/build/src/stages/above.c.o: a U\n"
                            "/src/build/src/stages/above.c.o: getenv U\n"
                            "/src/build/src/base/host.c.o: getenv U\n");
    assert_string_equal(circles_in(graph_of(s, "stages/")), "stages/a.c uses b of stages/b.c\n"
                                                            "stages/b.c uses c of stages/c.c\n"
                                                            "stages/c.c uses a of stages/a.c\n");
    assert_string_equal(system_calls_outside_base(s), "stages/above.c calls getenv\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_files_call_each_other_in_a_circle),
                                       cmocka_unit_test(only_base_calls_the_system),
                                       cmocka_unit_test(the_rules_catch_violations)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
