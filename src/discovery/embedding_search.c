#include "discovery/embedding_search.h"

#include <string.h>
#include <strings.h>

#include "base/file.h"
#include "base/folder.h"
#include "discovery/extra_paths.h"

#define SAFE ".safetensors"
#define MAX_DEPTH 8
#define MAX_FOLDERS 20000

typedef struct search {
    const char *name;
    df_arena scratch;
    df_error *err;
    const char *found;
    int folders;
} search;

static df_status try_folder(search *s, const char *folder)
{
    static const char *const extensions[] = {"", SAFE, ".pt", ".bin"};
    for (size_t i = 0; i < DF_COUNT(extensions); i++) {
        const char *path = df_arena_printf(&s->scratch, "%s/%s%s", folder, s->name, extensions[i]);
        df_file_info info;
        if (!path)
            return df_out_of_memory(s->err);
        if (df_file_info_read(path, &info, NULL) != DF_OK || !info.is_regular)
            continue;
        if (s->found && !df_path_same_file(s->found, path))
            return df_bad_input(s->err,
                                "it could be %s or %s. Give more of its path, or rename one",
                                s->found, path);
        s->found = s->found ? s->found : path;
        break;
    }
    return DF_OK;
}

/* Tries the folders that are `depth` levels below. */
static df_status try_level(search *s, const char *folder, int depth)
{
    if (!folder)
        return df_out_of_memory(s->err);
    if (!df_path_is_folder(folder) || ++s->folders > MAX_FOLDERS)
        return DF_OK;
    if (depth == 0)
        return try_folder(s, folder);
    df_listing listing;
    if (df_folder_list(folder, &listing, NULL) != DF_OK)
        return DF_OK;
    df_status status = DF_OK;
    for (const df_folder_entry *e = listing.entries;
         e < listing.entries + listing.count && status == DF_OK; e++)
        if (!e->is_plain_file && e->name[0] != '.')
            status =
                try_level(s, df_arena_printf(&s->scratch, "%s/%s", folder, e->name), depth - 1);
    df_listing_free(&listing);
    return status;
}

static df_status try_within(search *s, const char *folder, const char *inner, int depth)
{
    return try_level(s, df_arena_printf(&s->scratch, "%s%s", folder, inner), depth);
}

/* The shallowest match wins, so that every file has a name that means only it. */
static df_status try_all(search *s, const char *folder)
{
    df_extra_folder *extras = NULL;
    DF_TRY(df_read_extra_paths(folder, &s->scratch, &extras, s->err));
    for (int depth = 0; depth <= MAX_DEPTH && !s->found; depth++) {
        DF_TRY(try_within(s, folder, "/embeddings", depth));
        DF_TRY(try_within(s, folder, "/models/embeddings", depth));
        for (const df_extra_folder *e = extras; e; e = e->next)
            if (strcmp(e->kind, "embeddings") == 0)
                DF_TRY(try_level(s, e->path, depth));
            else if (strcmp(e->kind, "download_model_base") == 0)
                DF_TRY(try_within(s, e->path, "/embeddings", depth));
    }
    return DF_OK;
}

static bool leads_down(const char *name)
{
    for (const char *step = name;; step++) {
        const size_t length = strcspn(step, "/");
        if (length == 0 || (length == 2 && step[0] == '.' && step[1] == '.'))
            return false;
        step += length;
        if (!*step)
            return true;
    }
}

static df_status find(search *s, const char *folder)
{
    if (!leads_down(s->name))
        return df_bad_input(s->err, "that is no name of a file within the folder of embeddings");
    if (!folder)
        return df_bad_input(
            s->err, "embeddings are in embeddings/ under the folder of models. Give that with -d");
    DF_TRY(try_all(s, folder));
    if (!s->found)
        return df_bad_input(s->err,
                            "there is no such file in embeddings/ under %s. Put it there, and end "
                            "its name with a space or a comma",
                            folder);
    if (strcasecmp(s->found + strlen(s->found) - df_min((int64_t)strlen(s->found), sizeof SAFE - 1),
                   SAFE) != 0)
        return df_bad_input(s->err,
                            "%s is no " SAFE
                            " file, and pickles are never read, as they can run code. Convert it",
                            s->found);
    return DF_OK;
}

df_status df_search_embedding(const char *folder, const char *name, df_arena *arena,
                              const char **out, df_error *err)
{
    search s = {name, .err = err};
    const df_status status = find(&s, folder);
    *out = status == DF_OK ? df_arena_printf(arena, "%s", s.found) : NULL;
    df_arena_free(&s.scratch);
    return status == DF_OK && !*out ? df_out_of_memory(err) : status;
}
