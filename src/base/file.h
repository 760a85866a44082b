/* Paths, and through the headers below, mapped inputs and atomic outputs. */
#ifndef DF_BASE_FILE_H
#define DF_BASE_FILE_H

#include <limits.h>
#include <stdio.h>

#include "base/mapping.h"
#include "base/output.h"
#include "base/text.h"

/* What follows its last slash. */
const char *df_path_name(const char *path);
/* Takes the last name off the path. It is empty when none is left. */
df_text df_path_pop(char *path);
bool df_path_is_folder(const char *path);
bool df_path_exists(const char *path);
/* Whether something other than a regular file is there, such as a device or a pipe. */
bool df_path_is_special(const char *path);
/* Whether it is a device or a pipe, which is written in place. */
bool df_path_is_stream(const char *path);
/* The malloc'd absolute path of a file that may not exist yet, with links followed, so that a
 * rename replaces a link's target and not the link. NULL, with errno set, if it has no folder. */
char *df_path_destination(const char *path);
/* The absolute path, without links, of something that exists. False if nothing does. */
bool df_path_resolve(const char *path, char out[PATH_MAX]);
/* False if it is unknown. */
bool df_working_folder(char out[PATH_MAX]);
/* The bytes that this user can still write on the disk of the file `path`; -1 if that is unknown.
 */
int64_t df_disk_room(const char *path);
/* The error holds only the system's reason. A file that is not there is as good as removed. */
df_status df_path_remove(const char *path, df_error *err);
/* One that is there already will do. Its parent must be. */
df_status df_make_folder(const char *path, df_error *err);
/* Whether two paths, which need not exist yet, lead to one regular file. */
bool df_path_same_file(const char *a, const char *b);

/* For reading as a stream; close it with fclose. The error holds only the system's reason. */
df_status df_input_open(const char *path, FILE **out, df_error *err);

/* In a process whose standard error is closed, a new descriptor takes its number, and whatever the
 * host prints would land in that file. This moves one that is below 3. It passes on -1 and errno.
 */
int df_descriptor_guard(int descriptor);

#endif
