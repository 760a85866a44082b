#include "base/folder.h"

#include <dirent.h>
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int is_child(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

/* Not alphasort, which follows the host program's locale. */
static int by_name(const struct dirent **a, const struct dirent **b)
{
    return strcmp((*a)->d_name, (*b)->d_name);
}

static bool copy_entries(struct dirent *const *found, df_listing *listing)
{
    listing->entries = df_arena_new(&listing->memory, df_folder_entry, listing->count);
    for (int i = 0; i < listing->count; i++) {
        const char *name = df_arena_printf(&listing->memory, "%s", found[i]->d_name);
        if (!listing->entries || !name)
            return false;
        listing->entries[i] = (df_folder_entry){name, found[i]->d_type == DT_REG};
    }
    return true;
}

df_status df_folder_list(const char *path, df_listing *out, df_error *err)
{
    struct dirent **found = NULL;
    df_listing listing = {.count = scandir(path, &found, is_child, by_name)};
    if (listing.count < 0)
        return df_bad_input(err, "%s", strerror(errno));
    const bool copied = copy_entries(found, &listing);
    for (int i = 0; i < listing.count; i++)
        free(found[i]);
    free(found);
    if (!copied) {
        df_listing_free(&listing);
        return df_out_of_memory(err);
    }
    *out = listing;
    return DF_OK;
}

void df_listing_free(df_listing *listing)
{
    df_arena_free(&listing->memory);
    *listing = (df_listing){0};
}

void df_folder_match(const char *pattern, void (*visit)(void *context, const char *path),
                     void *context)
{
    glob_t matches = {0};
    if (glob(pattern, GLOB_NOCHECK, NULL, &matches) == 0)
        for (size_t i = 0; i < matches.gl_pathc; i++)
            visit(context, matches.gl_pathv[i]);
    globfree(&matches);
}

df_status df_folder_make_temporary(char path[DF_TEMPORARY_PATH_MAX], df_error *err)
{
    const char *const parents[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < DF_COUNT(parents); i++) {
        if (!parents[i] || !parents[i][0])
            continue;
        snprintf(path, DF_TEMPORARY_PATH_MAX, "%s/ditfuse-XXXXXX", parents[i]);
        if (mkdtemp(path))
            return DF_OK;
    }
    return df_failed(err, "%s", strerror(errno));
}

void df_folder_remove(const char *path)
{
    (void)rmdir(path);
}
