/* A layer includes only itself, the layers below it and the public headers, and only src/base and
 * the front ends include the operating system's. */
#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "support/unit.h"

#define SOURCE DITFUSE_SOURCE_DIR "/src/"

/* From the bottom up. The folders of one layer may include each other. */
static const char *const layers[][4] = {
    {"base/"},
    {"formats/"},
    {"graph/"},
    {"codegen/"},
    {"backend/"},
    {"runtime/"},
    {"models/"},
    {"discovery/", "media/", "options/"},
    {"stages/"},
    {"pipeline/"},
    {"tasks/", "lab/", "function/"},
    {"server/"},
    {"cli/"},
};

static const char *const system_headers[] = {
    "sys/",    "linux/",   "dirent.h", "dlfcn.h",   "elf.h",    "fcntl.h", "ftw.h",
    "glob.h",  "libgen.h", "link.h",   "locale.h",  "malloc.h", "poll.h",  "pthread.h",
    "sched.h", "signal.h", "spawn.h",  "termios.h", "unistd.h", NULL};

/* `prefixes` ends in NULL. */
static bool starts_with_any(const char *text, const char *const *prefixes)
{
    while (*prefixes && !df_starts_with(text, *prefixes))
        prefixes++;
    return *prefixes;
}

static int layer_of(const char *path)
{
    for (int i = 0; i < (int)DF_COUNT(layers); i++)
        if (starts_with_any(path, layers[i]))
            return i;
    return -1;
}

static bool may_include_ours(const char *file, const char *header)
{
    if (df_starts_with(header, "ditfuse/"))
        return true;
    if (layer_of(file) < 0 || layer_of(header) < 0 || strstr(header, ".."))
        return false;
    if (df_starts_with(file, "cli/"))
        return df_starts_with(header, "cli/") || strcmp(header, "server/server.h") == 0;
    if (df_starts_with(file, "server/"))
        return df_starts_with(header, "server/");
    /* Models know no device, and only the runtime knows a particular one. */
    if (df_starts_with(file, "models/") && layer_of(header) > layer_of("graph/"))
        return df_starts_with(header, "models/");
    if (df_starts_with(header, "backend/cpu/"))
        return df_starts_with(file, "backend/cpu/") || strcmp(file, "runtime/device.c") == 0;
    if (df_starts_with(header, "backend/cuda/"))
        return df_starts_with(file, "backend/cuda/") || df_starts_with(file, "runtime/");
    return layer_of(header) <= layer_of(file);
}

/* True also for a line that includes nothing. */
static bool may_have_line(const char *file, const char *line)
{
    char opening, header[128];
    if (sscanf(line, " # include %c%127[^\">]", &opening, header) != 2)
        return true;
    if (opening == '"' || layer_of(header) >= 0)
        return may_include_ours(file, header);
    return !starts_with_any(header, system_headers) || df_starts_with(file, "base/") ||
           df_starts_with(file, "cli/") || df_starts_with(file, "server/");
}

static int includes_seen, violations;

static int visit(const char *path, const struct stat *info, int type)
{
    (void)info;
    FILE *file = type == FTW_F ? fopen(path, "r") : NULL;
    if (!file)
        return 0;
    char line[256];
    while (fgets(line, sizeof line, file)) {
        includes_seen += df_starts_with(line, "#include");
        if (!may_have_line(path + strlen(SOURCE), line)) {
            print_error("%s may not have %s", path, line);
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

static void the_rules_catch_violations(void **state)
{
    (void)state;
    static const struct {
        const char *header, *allowed_in, *refused_in;
    } cases[] = {
        {"\"runtime/program.h\"", "stages/text/encode.c", "graph/ops.c"},
        {"<runtime/program.h>", "stages/text/encode.c", "graph/ops.c"},
        {"\"options/options.h\"", "discovery/discovery.c", "models/identify.c"},
        {"\"stages/text/encode.h\"", "pipeline/clip.c", "options/options.c"},
        {"\"pipeline/clip.h\"", "tasks/generate.c", "stages/text/encode.c"},
        {"\"lab/profile.h\"", "tasks/job.c", "pipeline/clip.c"},
        {"\"cli/cli.h\"", "cli/main.c", "function/function.c"},
        {"\"base/error.h\"", "formats/gguf.c", "cli/main.c"},
        {"\"base/error.h\"", "formats/gguf.c", "server/server.c"},
        {"\"server/server.h\"", "cli/serve.c", "tasks/generate.c"},
        {"\"server/jobs/queue.h\"", "server/server.c", "cli/serve.c"},
        {"\"base/error.h\"", "base/file.c", "elsewhere/file.c"},
        {"\"backend/backend.h\"", "runtime/plan.c", "models/dit/dit.c"},
        {"\"runtime/stage.h\"", "stages/text/encode.c", "models/dit/dit.c"},
        {"\"backend/cpu/cpu.h\"", "runtime/device.c", "pipeline/clip.c"},
        {"\"backend/cuda/cuda.h\"", "runtime/tuning.c", "tasks/doctor.c"},
        {"\"backend/cuda/cuda.h\"", "backend/cuda/paths.c", "backend/cpu/cpu.c"},
        {"<unistd.h>", "base/file.c", "media/ffmpeg.c"},
        {"<sys/stat.h>", "cli/console.c", "runtime/tuning.c"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const df_text line = df_format("#include %s\n", cases[i].header);
        require(may_have_line(cases[i].allowed_in, line.text), "%s is refused in %s",
                cases[i].header, cases[i].allowed_in);
        require(!may_have_line(cases[i].refused_in, line.text), "%s is allowed in %s",
                cases[i].header, cases[i].refused_in);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(sources_keep_to_their_layers),
                                       cmocka_unit_test(the_rules_catch_violations)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
