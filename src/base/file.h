/* Mapped input files and atomic output files. */
#ifndef DF_BASE_FILE_H
#define DF_BASE_FILE_H

#include <limits.h>
#include <stdio.h>

#include "base/error.h"

/* A whole regular file, read-only. Zeroed, it is closed; `data` is NULL for an empty file. */
typedef struct df_mapping {
    const uint8_t *data;
    int64_t size;
} df_mapping;

df_status df_mapping_open(const char *path, df_mapping *out, df_error *err);
void df_mapping_close(df_mapping *mapping);
/* Takes mapped bytes out of the process's resident memory. They stay readable. */
void df_mapping_release(const void *data, int64_t size);
/* If the file is one that people commonly get in place of the one they want, the rest of a
 * sentence about it, such as "is a web page..."; else NULL. */
const char *df_mapping_recognise(const df_mapping *file);

bool df_path_is_folder(const char *path);
bool df_path_exists(const char *path);
/* Whether something other than a regular file is there, such as a device or a pipe. */
bool df_path_is_special(const char *path);
/* The absolute path, without links, of something that exists. False if nothing does. */
bool df_path_resolve(const char *path, char out[PATH_MAX]);
/* False if it is unknown. */
bool df_working_folder(char out[PATH_MAX]);
/* The bytes that this user can still write on the disk of the file `path`; -1 if that is unknown.
 */
int64_t df_disk_room(const char *path);
/* The error holds only the system's reason. A file that is not there is as good as removed. */
df_status df_path_rename(const char *from, const char *to, df_error *err);
df_status df_path_remove(const char *path, df_error *err);
/* One that is there already will do. Its parent must be. */
df_status df_make_folder(const char *path, df_error *err);
/* Whether two paths, which need not exist yet, lead to one regular file. */
bool df_path_same_file(const char *a, const char *b);

/* For reading as a stream; close it with fclose. The error holds only the system's reason. */
df_status df_input_open(const char *path, FILE **out, df_error *err);

/* A file that appears at its path, whole, on commit. A path that is a device or a pipe is
 * written in place instead. Zeroed, it is closed. */
typedef struct df_output {
    FILE *file;
    char *path;
    char *temporary; /* NULL when writing in place */
} df_output;

/* Finds out, before long work, whether `path` could be written. Changes nothing. */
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

#endif
