/* --from: the options that make a clip again, from what it, its latents or its report hold.
 *
 * The file may be a stranger's. It gives only options that change the result, and the bare names of
 * files to read; never a path, an output or a plug-in. */
#ifndef DF_TASKS_FROM_H
#define DF_TASKS_FROM_H

#include "options/options.h"

/* Zeroed, it is closed. */
typedef struct df_remake {
    df_options options; /* the file's, and over them the user's */
    const char *prompt; /* likewise */
    json_t *record, *expected;
} df_remake;

/* `given` has `from`, and `prompt` may be NULL. Close `out` after a failure too. */
df_status df_remake_open(const df_options *given, const char *prompt, df_remake *out,
                         df_error *err);
void df_remake_close(df_remake *remake);

#endif
