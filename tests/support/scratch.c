#include "support/scratch.h"

#include <dirent.h>
#include <errno.h>
#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/file.h"

static char folder[PATH_MAX];
static df_arena arena;
static json_t *kept;

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info;
    (void)type;
    (void)walk;
    return remove(path);
}

/* Links are removed, not followed. */
static int remove_tree(const char *path)
{
    return nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

int scratch_enter(void **state)
{
    (void)state;
    const char *given = getenv("DITFUSE_TEST_CASES"), *temporary = getenv("TMPDIR");
    const char *source = getenv("DITFUSE_SOURCE_DIR");
    char fixtures[PATH_MAX], cases[PATH_MAX];
    snprintf(cases, sizeof cases, "%s/tests/fixtures", source ? source : DITFUSE_SOURCE_DIR);
    require(realpath(cases, fixtures) && realpath(given && given[0] ? given : fixtures, cases),
            "the folder of fixtures or of cases: %s", strerror(errno));
    snprintf(folder, sizeof folder, "%s/ditfuse-test-XXXXXX",
             temporary && temporary[0] == '/' ? temporary : "/tmp");
    require(mkdtemp(folder) && chdir(folder) == 0 && symlink(fixtures, "fixtures") == 0 &&
                symlink(cases, "cases") == 0,
            "%s: %s", folder, strerror(errno));
    /* A state that a test leaves there would stop a later run on the same output. */
    require(setenv("DITFUSE_STATE_DIR", scratch_printf("%s-state", folder), 1) == 0, "setenv");
    kept = json_array();
    return 0;
}

int scratch_leave(void **state)
{
    (void)state;
    json_decref(kept);
    df_arena_free(&arena);
    (void)remove_tree(df_format("%.480s-state", folder).text);
    return chdir("/") != 0 || remove_tree(folder) != 0;
}

void *scratch_alloc(int64_t count, size_t size)
{
    void *memory = df_arena_alloc(&arena, count, size);
    require(memory, "out of memory");
    return memory;
}

char *scratch_printf(const char *format, ...)
{
    char *text = NULL;
    va_list args;
    va_start(args, format);
    const int length = vasprintf(&text, format, args);
    va_end(args);
    require(length >= 0, "out of memory");
    char *copy = memcpy(scratch_new(char, length + 1), text, (size_t)length + 1);
    free(text);
    return copy;
}

const char *scratch_replace(const char *text, const char *old, const char *with)
{
    const char *at = strstr(text, old);
    return at ? scratch_printf("%.*s%s%s", (int)(at - text), text, with, at + strlen(old)) : text;
}

json_t *scratch_keep(json_t *json)
{
    require(json_array_append_new(kept, json) == 0, "no JSON value");
    return json;
}

file_bytes read_file(const char *path)
{
    df_mapping mapping = {0};
    assert_ok(df_mapping_open(path, &mapping, &test_error));
    const file_bytes file = {scratch_new(char, mapping.size + 1), mapping.size};
    if (mapping.data)
        memcpy(file.data, mapping.data, (size_t)file.size);
    df_mapping_close(&mapping);
    return file;
}

void write_file(const char *path, const void *data, int64_t size)
{
    FILE *file = fopen(path, "we");
    require(file, "%s: %s", path, strerror(errno));
    const size_t written = fwrite(data, 1, (size_t)size, file);
    require(fclose(file) == 0 && written == (size_t)size, "%s: %s", path, strerror(errno));
}

void write_text(const char *path, const char *text)
{
    write_file(path, text, (int64_t)strlen(text));
}

void copy_file(const char *from, const char *to)
{
    const file_bytes file = read_file(from);
    write_file(to, file.data, file.size);
}

bool same_bytes(const char *a, const char *b)
{
    const file_bytes first = read_file(a), second = read_file(b);
    return first.size == second.size && memcmp(first.data, second.data, (size_t)first.size) == 0;
}

void make_folder(const char *path)
{
    remove_tree(path);
    require(mkdir(path, 0700) == 0, "%s: %s", path, strerror(errno));
}

void copy_folder(const char *from, const char *to)
{
    make_folder(to);
    for (const char **path = find_files(scratch_printf("%s/*", from)); *path; path++)
        if (!df_path_is_folder(*path))
            copy_file(*path, scratch_printf("%s%s", to, *path + strlen(from)));
}

const char *list_folder(const char *path)
{
    struct dirent **entries = NULL;
    const int count = scandir(path, &entries, NULL, alphasort);
    require(count >= 0, "%s: %s", path, strerror(errno));
    const char *list = "";
    for (int i = 0; i < count; i++) {
        if (strcmp(entries[i]->d_name, ".") != 0 && strcmp(entries[i]->d_name, "..") != 0)
            list = scratch_printf("%s%s ", list, entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return list;
}

const char **find_files(const char *pattern)
{
    glob_t found = {0};
    const size_t count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    const char **paths = scratch_new(const char *, (int64_t)count + 1);
    for (size_t i = 0; i < count; i++)
        paths[i] = scratch_printf("%s", found.gl_pathv[i]);
    globfree(&found);
    return paths;
}
