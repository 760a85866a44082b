/* A thread that brings mapped bytes into the page cache before they are used. */
#ifndef DF_BASE_READ_AHEAD_H
#define DF_BASE_READ_AHEAD_H

#include "base/common.h"

typedef struct df_read_ahead df_read_ahead;

/* NULL if memory ran out. The other calls take that too, and then nothing is read ahead. */
df_read_ahead *df_read_ahead_new(void);
/* Drops the requests that are left, and waits only for the few megabytes in hand. */
void df_read_ahead_free(df_read_ahead *reader);

/* Returns at once. Requests are served in order, and are hints: one that finds no room or no thread
 * is dropped, and its mapping may be closed at any time. */
void df_read_ahead_request(df_read_ahead *reader, df_bytes range);
/* Waits until the system has been asked for all that was requested. */
void df_read_ahead_flush(df_read_ahead *reader);

#endif
