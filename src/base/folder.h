/* Listing folders, and temporary ones. An error holds only the system's reason. */
#ifndef DF_BASE_FOLDER_H
#define DF_BASE_FOLDER_H

#include <limits.h>

#include "base/arena.h"
#include "base/error.h"

typedef struct df_folder_entry {
    const char *name;
    bool is_plain_file; /* false for a link, and wherever the disk's listing does not say */
} df_folder_entry;

/* Zeroed, it is empty. */
typedef struct df_listing {
    df_folder_entry *entries;
    int count;
    df_arena memory;
} df_listing;

/* All but "." and "..", in strcmp's order. */
df_status df_folder_list(const char *path, df_listing *out, df_error *err);
void df_listing_free(df_listing *listing);

/* Visits each path that matches a shell's pattern, in order. If none does, it visits the pattern
 * itself, which may be a real path with a `[` in it. */
void df_folder_match(const char *pattern, void (*visit)(void *context, const char *path),
                     void *context);

/* A new folder, closed to other users, whose path leaves room for a name of 15 characters. */
#define DF_TEMPORARY_PATH_MAX (PATH_MAX - 16)
df_status df_folder_make_temporary(char path[DF_TEMPORARY_PATH_MAX], df_error *err);
/* Does nothing unless the folder is empty. */
void df_folder_remove(const char *path);

#endif
