/* A layer includes only itself, the layers below it and the public headers. */
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "support/unit.h"

#define SOURCE DITFUSE_SOURCE_DIR "/src/"

static const char *const layers[] = {
    "base/",  "formats/", "graph/",  "codegen/",  "backend/", "runtime/", "models/",   "discovery/",
    "media/", "options/", "stages/", "pipeline/", "tasks/",   "lab/",     "function/", "cli/"};

static int layer_of(const char *path)
{
    for (int i = 0; i < (int)DF_COUNT(layers); i++)
        if (df_starts_with(path, layers[i]))
            return i;
    return -1;
}

static bool may_include(const char *file, const char *header)
{
    if (df_starts_with(header, "ditfuse/"))
        return true;
    if (layer_of(file) < 0 || layer_of(header) < 0 || strstr(header, ".."))
        return false;
    if (df_starts_with(file, "cli/"))
        return df_starts_with(header, "cli/");
    /* Models know no device, and only the runtime knows a particular one. */
    if (df_starts_with(file, "models/") && layer_of(header) > layer_of("graph/"))
        return df_starts_with(header, "models/");
    if (df_starts_with(header, "backend/cpu/"))
        return df_starts_with(file, "backend/cpu/") || strcmp(file, "runtime/device.c") == 0;
    return layer_of(header) <= layer_of(file);
}

static int includes_seen, violations;

static int visit(const char *path, const struct stat *info, int type)
{
    (void)info;
    FILE *file = type == FTW_F ? fopen(path, "r") : NULL;
    if (!file)
        return 0;
    char line[256], header[128];
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, " # include \"%127[^\"]\"", header) != 1)
            continue;
        includes_seen++;
        if (!may_include(path + strlen(SOURCE), header)) {
            print_error("%s may not include %s\n", path, header);
            violations++;
        }
    }
    fclose(file);
    return 0;
}

static void sources_keep_to_their_layers(void **state)
{
    (void)state;
    assert_int_equal(ftw(SOURCE, visit, 8), 0);
    assert_true(includes_seen > 100);
    assert_int_equal(violations, 0);
}

static void the_rule_catches_violations(void **state)
{
    (void)state;
    assert_true(may_include("runtime/plan.c", "graph/graph.h"));
    assert_false(may_include("graph/ops.c", "runtime/program.h"));
    assert_false(may_include("cli/main.c", "base/error.h"));
    assert_false(may_include("models/dit.c", "backend/backend.h"));
    assert_false(may_include("pipeline/job.c", "backend/cpu/cpu.h"));
    assert_false(may_include("elsewhere/file.c", "base/error.h"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(sources_keep_to_their_layers),
                                       cmocka_unit_test(the_rule_catches_violations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
