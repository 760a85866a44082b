#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/c_locale.h"

df_text df_format(const char *format, ...)
{
    df_text out;
    va_list args;
    va_start(args, format);
    vsnprintf(out.text, sizeof out.text, format, args);
    va_end(args);
    return out;
}

void df_text_list_add(df_text *list, const char *item)
{
    *list = df_format("%s%s%s", list->text, list->text[0] ? ", " : "", item);
}

df_text df_format_shape(int rank, const int64_t *shape)
{
    df_text list = {""};
    for (int i = 0; i < rank; i++)
        df_text_list_add(&list, df_format("%" PRId64, shape[i]).text);
    return df_format("[%s]", list.text);
}

df_text df_format_bytes(int64_t bytes)
{
    if (bytes >= DF_GIB)
        return df_format("%.2f GiB", (double)bytes / (double)DF_GIB);
    if (bytes >= DF_MIB)
        return df_format("%.1f MiB", (double)bytes / (double)DF_MIB);
    if (bytes >= DF_KIB)
        return df_format("%.1f KiB", (double)bytes / (double)DF_KIB);
    return df_format("%" PRId64 " bytes", bytes);
}

double df_read_number(const char *text, char **end)
{
    df_c_locale locale;
    const bool entered = df_c_locale_enter(&locale);
    const double value = strtod(text, end);
    if (entered)
        df_c_locale_leave(&locale);
    return value;
}

bool df_read_seed(const char *text, uint64_t *out)
{
    char *end = NULL;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && !*end && !errno;
}

bool df_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool df_ends_with(const char *text, const char *suffix)
{
    const size_t length = strlen(text), tail = strlen(suffix);
    return length >= tail && strcmp(text + length - tail, suffix) == 0;
}

static bool within_edits(const char *a, const char *b, int edits)
{
    while (*a && tolower((unsigned char)*a) == tolower((unsigned char)*b))
        a++, b++;
    if (!*a && !*b)
        return true;
    if (edits == 0)
        return false;
    return (*a && within_edits(a + 1, b, edits - 1)) || (*b && within_edits(a, b + 1, edits - 1)) ||
           (*a && *b && within_edits(a + 1, b + 1, edits - 1));
}

bool df_is_near_miss(const char *a, const char *b)
{
    return within_edits(a, b, 2);
}

df_text df_shell_word(const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+.,/:@%";
    if (text[0] && !text[strspn(text, plain)])
        return df_format("%s", text);
    df_text word = {"'"};
    for (; *text; text++) {
        const unsigned char c = (unsigned char)*text;
        word = c == '\''              ? df_format("%s'\\''", word.text)
               : c < ' ' || c == 0x7f ? df_format("%s'$'\\%03o''", word.text, c)
                                      : df_format("%s%c", word.text, c);
    }
    return df_format("%s'", word.text);
}
