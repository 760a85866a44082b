#include "codegen/cuda_libraries.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "base/file_info.h"
#include "base/folder.h"
#include "base/host.h"
#include "base/isolate.h"
#include "base/loader.h"

#define OLDEST_MAJOR 12
#define REMEMBERED_FILES 32

typedef struct search {
    const df_library_query *query;
    int newest_major, oldest_major;
    df_library best; /* not loaded, if the library has parts */
    df_text problem;
    bool takes_first; /* that suits, rather than the newest */
    /* Links lead to one file from many places, and loading it takes time. */
    df_file_id tried[REMEMBERED_FILES];
    int tried_count;
} search;

static bool bind_all(const df_library_query *query, df_library *copy)
{
    for (size_t i = 0; i < query->symbol_count; i++) {
        void *symbol = df_loader_symbol(copy->handle, query->symbols[i].name, NULL);
        if (!symbol) {
            copy->problem = df_format("it lacks %s", query->symbols[i].name);
            return false;
        }
        const char *file = i == 0 ? df_loader_path_of(symbol) : NULL;
        if (file)
            copy->path = df_format("%.500s", file);
        memcpy(query->symbols[i].pointer, &symbol, sizeof symbol);
    }
    return true;
}

/* Loads and inspects the copy at `copy->path`. The handle stays only if the copy suits. */
static void open_copy(const void *query, void *result)
{
    const df_library_query *q = query;
    df_library *copy = result;
    df_error cause;
    copy->handle = df_loader_open(copy->path.text, &cause);
    if (!copy->handle) {
        if (strchr(copy->path.text, '/')) /* a bare name may just not be installed */
            copy->problem = df_format("%.400s", cause.message);
        return;
    }
    if (bind_all(q, copy) && q->inspect)
        q->inspect(copy);
    if (copy->problem.text[0]) {
        df_loader_close(copy->handle);
        copy->handle = NULL;
    }
}

/* False if there is no such file, or if it has been met before. */
static bool is_new(search *s, const char *path)
{
    df_file_info file;
    if (df_file_info_read(path, &file, NULL) != DF_OK)
        return false;
    for (int i = 0; i < s->tried_count; i++)
        if (df_file_id_equal(s->tried[i], file.id))
            return false;
    if (s->tried_count < REMEMBERED_FILES)
        s->tried[s->tried_count++] = file.id;
    return true;
}

static void note_problem(search *s, const df_library *copy)
{
    if (copy->problem.text[0] && !s->problem.text[0])
        s->problem =
            df_format("%.250s cannot be used: %.240s", copy->path.text, copy->problem.text);
}

/* `path` is a file, or a name for the loader to find. */
static void try_copy(void *context, const char *path)
{
    search *s = context;
    const df_library_query *q = s->query;
    const bool by_name = !strchr(path, '/');
    if ((s->best.handle && s->takes_first) || (!by_name && !is_new(s, path)))
        return;
    df_library copy = {.path = df_format("%.500s", path)};
    if (!q->has_parts)
        open_copy(q, &copy);
    else if (!df_run_isolated(open_copy, q, &copy, sizeof copy))
        copy.problem = df_format("loading it ends the process");
    if (by_name)
        is_new(s, copy.path.text);
    note_problem(s, &copy);
    if (!copy.handle)
        return;
    const bool better = !s->best.handle || copy.version > s->best.version;
    void *loser = better ? s->best.handle : copy.handle;
    /* Or cuDNN, which asks for NVRTC and cuBLASLt by name, would be given it. */
    if (!q->has_parts)
        df_loader_close(loser);
    if (better)
        s->best = copy;
}

static df_text file_name(const search *s, int major)
{
    return df_format("lib%s.so.%d", s->query->name, major);
}

/* Each folder that matches the first `length` characters of `prefix` and then `pattern`. */
static void try_folders(search *s, const char *prefix, size_t length, const char *pattern)
{
    for (int major = s->newest_major; major >= s->oldest_major; major--) {
        char files[PATH_MAX];
        snprintf(files, sizeof files, "%.*s%s/%s", (int)length, prefix, pattern,
                 file_name(s, major).text);
        df_folder_match(files, try_copy, s);
    }
}

/* The same under each absolute folder, or with `relative` any folder, that a variable lists. */
static void try_variable(search *s, const char *variable, bool relative, const char *pattern)
{
    for (const char *list = df_host_variable(variable); list && *list; list += strspn(list, ":")) {
        const size_t length = strcspn(list, ":");
        if (length > 0 && (relative || list[0] == '/'))
            try_folders(s, list, length, pattern);
        list += length;
    }
}

#define PIP "/lib/python3*/*-packages/nvidia/*/lib"

static void try_everywhere(search *s)
{
    static const char *const places[][2] = {
        {"CONDA_PREFIX", "/lib"},   {"CUDA_HOME", "/lib64"}, {NULL, "/usr/local/cuda*/lib64"},
        {NULL, "/usr/lib/wsl/lib"}, {"VIRTUAL_ENV", PIP},    {"CONDA_PREFIX", PIP},
        {"HOME", "/.local" PIP},    {"PATH", "/.." PIP},
    };
    s->takes_first = true;
    try_variable(s, "DITFUSE_CUDA_LIBS", true, "");
    if (s->best.handle)
        return;
    s->takes_first = !s->query->inspect;
    for (int major = s->newest_major; major >= s->oldest_major; major--)
        try_copy(s, file_name(s, major).text);
    for (size_t i = 0; i < DF_COUNT(places); i++)
        if (places[i][0])
            try_variable(s, places[i][0], false, places[i][1]);
        else
            try_folders(s, "", 0, places[i][1]);
}

df_library df_cuda_library(const df_library_query *query)
{
    search s = {query, query->major, query->major};
    if (query->major == DF_TOOLKIT_MAJOR) {
        s.newest_major = df_cuda_newest_major();
        s.oldest_major = OLDEST_MAJOR;
    }
    const df_text name = file_name(&s, s.newest_major);
    if (query->has_parts && df_loader_pin(name.text))
        try_copy(&s, name.text);
    else
        try_everywhere(&s);
    if (!s.best.handle)
        return (df_library){.problem = s.problem};
    /* Once more, as the symbols are those of the last copy that was tried. */
    df_library chosen = {.path = s.best.path};
    open_copy(query, &chosen);
    return chosen;
}

int df_cuda_newest_major(void)
{
    int (*driver_version)(int *) = NULL, version = 1000 * DF_NEWEST_CUDA_MAJOR;
    const df_symbol symbol = {"cuDriverGetVersion", &driver_version};
    if (df_cuda_library(&(df_library_query){"cuda", 1, &symbol, 1}).handle)
        driver_version(&version);
    return (int)df_min(df_max(version / 1000, OLDEST_MAJOR), DF_NEWEST_CUDA_MAJOR);
}

bool df_library_load_sibling(const df_library *copy, const char *name, df_error *err)
{
    const char *path = copy->path.text, *slash = strrchr(path, '/');
    const int folder = slash ? (int)(slash + 1 - path) : 0;
    return df_loader_open(df_format("%.*s%s", folder, path, name).text, err) != NULL;
}
