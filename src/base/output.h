/* Output files that appear whole or not at all, and the lock that gives one to a single run.
 *
 * Until it is committed a file has no name, so a killed run leaves nothing of it. On a disk that
 * cannot do that, such as NFS or exFAT, it is a hidden `.ditfuse-*.tmp`. A lock is an empty
 * `.ditfuse-*.lock`. The owner holds either locked, and the next run that writes to the folder
 * removes those that nobody holds. */
#ifndef DF_BASE_OUTPUT_H
#define DF_BASE_OUTPUT_H

#include <stdio.h>

#include "base/mapping.h"

/* A file that appears at its path on commit. A path that is a device or a pipe is written in place
 * instead. Zeroed, it is closed. */
typedef struct df_output {
    FILE *file;
    char *path;
    bool pending;    /* it is not at its path yet */
    char *temporary; /* its name until then, if it has one */
} df_output;

/* Finds out, before long work, whether `path` could be written, and clears its folder of what
 * killed runs left. */
df_status df_output_check(const char *path, df_error *err);
df_status df_output_open(const char *path, df_output *out, df_error *err);
/* A nameless file in shared memory. Once committed, `out->path` opens it until it is closed. */
df_status df_output_open_in_memory(df_output *out, df_error *err);
df_status df_output_write(df_output *output, const void *data, int64_t size, df_error *err);
/* Maps what the file holds so far, which a child that was given it may have written. */
df_status df_output_map(const df_output *output, df_mapping *out, df_error *err);
df_status df_output_commit(df_output *output, df_error *err);
/* Discards whatever was not committed. */
void df_output_close(df_output *output);

/* Files that appear together. They are written in a hidden `.ditfuse-*.set`, which is held and
 * swept as the other hidden files are, and then renamed one by one. Zeroed, it is closed. */
typedef struct df_output_set {
    char *folder;
    int descriptor;
} df_output_set;

/* They will be in the folder of `beside`. */
df_status df_output_set_open(const char *beside, df_output_set *out, df_error *err);
/* Opens one, which joins the set when it is committed. */
df_status df_output_set_add(const df_output_set *set, const char *name, df_output *out,
                            df_error *err);
df_status df_output_set_commit(const df_output_set *set, df_error *err);
/* Discards whatever was not committed. */
void df_output_set_close(df_output_set *set);
/* Refuses a file that exists, and that one of a set should not replace. */
df_status df_output_check_replaceable(const char *path, df_error *err);

/* Zeroed, it is released. A process that dies releases it too. */
typedef struct df_output_lock {
    char *path;
    int descriptor;
} df_output_lock;

/* Refuses if another call, of any process, has the lock of `output`. A device or a pipe has none.
 */
df_status df_output_lock_take(const char *output, df_output_lock *out, df_error *err);
void df_output_lock_release(df_output_lock *lock);

#endif
