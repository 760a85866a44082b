/* Prompts as text. */
#ifndef DF_MEDIA_PROMPT_FILE_H
#define DF_MEDIA_PROMPT_FILE_H

#include "base/arena.h"
#include "base/error.h"

/* Refuses what is not UTF-8, and control characters other than tabs and line ends. The error
 * starts with the line. */
df_status df_check_prompt_text(const char *text, int64_t size, df_error *err);

/* Such text, from a file or from standard input for "-". It comes with \n line ends, and without a
 * leading byte-order mark or final newlines. */
df_status df_read_prompt_file(const char *path, df_arena *arena, const char **out, df_error *err);
/* The lines of such a file that are not blank. */
df_status df_read_prompt_lines(const char *path, df_arena *arena, const char *const **out,
                               int *count, df_error *err);

#endif
