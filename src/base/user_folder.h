/* The folders that ditfuse keeps for each user. */
#ifndef DF_BASE_USER_FOLDER_H
#define DF_BASE_USER_FOLDER_H

#include <limits.h>

#include "base/error.h"

typedef enum df_user_folder {
    /* For what can be made again: DITFUSE_CACHE_DIR, by default under XDG_CACHE_HOME. */
    DF_CACHE_FOLDER,
    /* For unfinished work: DITFUSE_STATE_DIR, by default under XDG_STATE_HOME. */
    DF_STATE_FOLDER
} df_user_folder;

/* The path of the subfolder `name`, with a slash at its end and room for 128 more characters. */
df_status df_user_folder_find(df_user_folder kind, const char *name, char folder[PATH_MAX],
                              df_error *problem);
/* Also makes it, and closes it to other users. Fails if it is another user's, or if others could
 * have written to it. */
df_status df_user_folder_make(df_user_folder kind, const char *name, char folder[PATH_MAX],
                              df_error *problem);

#endif
