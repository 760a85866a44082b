/* Files that are written in any order, for values that would not fit in memory. */
#ifndef DF_BASE_SPOOL_H
#define DF_BASE_SPOOL_H

#include "base/output.h"

/* A file that is never committed, and so goes when it is closed. It is on the disk of the file
 * `near`, which may be NULL, or else in the state folder or a temporary one. */
df_status df_spool_open(const char *near, df_output *out, df_error *err);
/* A file that was committed earlier, to be changed in place. */
df_status df_spool_reopen(const char *path, df_output *out, df_error *err);

/* These take any output that is a regular file. */

/* Hands what df_output_write has buffered to the file, without committing it. */
df_status df_spool_flush(df_output *file, df_error *err);
/* Makes it so long, and takes the room on the disk now. */
df_status df_spool_reserve(df_output *file, int64_t bytes, df_error *err);
df_status df_spool_write(const df_output *file, int64_t at, const void *data, int64_t size,
                         df_error *err);
/* Returns once what was written would survive a power cut. */
df_status df_spool_sync(const df_output *file, df_error *err);

#endif
