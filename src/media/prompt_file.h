/* A prompt from a text file, however the editor saved it. */
#ifndef DF_MEDIA_PROMPT_FILE_H
#define DF_MEDIA_PROMPT_FILE_H

#include "base/arena.h"
#include "base/error.h"

/* Reads UTF-8 or UTF-16 from a file, a pipe or, for "-", standard input. Gives UTF-8 with "\n"
 * between lines, and without a byte-order mark or newlines at the end. No text is an error. */
df_status df_read_prompt_file(const char *path, df_arena *arena, const char **out, df_error *err);

#endif
