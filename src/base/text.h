/* Short strings for names and messages, returned by value. */
#ifndef DF_BASE_TEXT_H
#define DF_BASE_TEXT_H

#include "base/common.h"

/* `df_format(...).text` lives until the end of the full expression that made it. */
typedef struct df_text {
    char text[512];
} df_text;

df_text df_format(const char *format, ...) DF_PRINTF(1, 2);
/* Adds `item` to a comma-separated list. */
void df_text_list_add(df_text *list, const char *item);
/* "[24, 7, 8]" */
df_text df_format_shape(int rank, const int64_t *shape);
/* "1.5 GiB" */
df_text df_format_bytes(int64_t bytes);

/* The text as one word of a shell's command line, with only printable characters. */
df_text df_shell_word(const char *text);

/* strtod with a decimal point, whatever locale the application has set. */
double df_read_number(const char *text, char **end);

/* Whether all of the text is a whole number from 0 to 2^64 - 1. */
bool df_read_seed(const char *text, uint64_t *out);

bool df_starts_with(const char *text, const char *prefix);
bool df_ends_with(const char *text, const char *suffix);
/* Whether at most two insertions, deletions or substitutions, ignoring case, make `a` into `b`. */
bool df_is_near_miss(const char *a, const char *b);

#endif
