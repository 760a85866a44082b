#include "media/prompt_file.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#include "base/file.h"
#include "base/text.h"

#define MAX_BYTES DF_MIB
#define BYTE_ORDER_MARK 0xfeff

#define ADVICE "save the prompt as plain UTF-8 text, not UTF-16 or a legacy encoding"

typedef struct source {
    char *bytes;
    int64_t size;
} source;

static df_status read_all(const char *path, source *s, df_error *err)
{
    FILE *file = stdin;
    if (strcmp(path, "-") != 0)
        DF_TRY(df_input_open(path, &file, err));
    s->size = (int64_t)fread(s->bytes, 1, MAX_BYTES + 1, file);
    const int failure = ferror(file) ? errno : 0;
    if (file != stdin)
        fclose(file);
    if (failure)
        return df_bad_input(err, "%s", strerror(failure));
    if (s->size > MAX_BYTES)
        return df_bad_input(err, "is larger than 1 MiB, so it is not a prompt");
    return DF_OK;
}

df_status df_check_prompt_text(const char *text, int64_t size, df_error *err)
{
    int64_t line = 1;
    for (int64_t at = 0, length = 0; at < size; at += length) {
        int32_t c = 0;
        length = utf8proc_iterate((const uint8_t *)text + at, size - at, &c);
        if (length < 0)
            return df_bad_input(err, "line %" PRId64 " is not valid UTF-8 (byte 0x%02X); " ADVICE,
                                line, (uint8_t)text[at]);
        if (c == 0)
            return df_bad_input(err, "line %" PRId64 " holds a NUL; " ADVICE, line);
        if (c == BYTE_ORDER_MARK && at > 0)
            return df_bad_input(
                err, "line %" PRId64 " holds a stray byte-order mark (U+FEFF); take it out", line);
        if (utf8proc_category(c) == UTF8PROC_CATEGORY_CC && c != '\t' && c != '\n' && c != '\r')
            return df_bad_input(err, "line %" PRId64 " holds the control character U+%04X; " ADVICE,
                                line, (unsigned)c);
        line += c == '\n';
    }
    return DF_OK;
}

/* `text` is zeroed, and has room for the source and a NUL. */
static void tidy(const source *s, char *text)
{
    int64_t length = 0;
    for (int64_t i = df_starts_with(s->bytes, "\xef\xbb\xbf") ? 3 : 0; i < s->size; i++) {
        const bool is_return = s->bytes[i] == '\r';
        text[length++] = (char)(is_return ? '\n' : s->bytes[i]);
        i += is_return && s->bytes[i + 1] == '\n';
    }
    while (length > 0 && text[length - 1] == '\n')
        text[--length] = '\0';
}

static df_status read_prompt(const char *path, df_arena *scratch, df_arena *arena, const char **out,
                             df_error *err)
{
    source s = {df_arena_new(scratch, char, MAX_BYTES + 1)};
    if (!s.bytes)
        return df_out_of_memory(err);
    DF_TRY(read_all(path, &s, err));
    DF_TRY(df_check_prompt_text(s.bytes, s.size, err));
    char *text = df_arena_new(arena, char, s.size + 1);
    if (!text)
        return df_out_of_memory(err);
    tidy(&s, text);
    if (!text[strspn(text, " \t\n")])
        return df_bad_input(err, "is empty; write the prompt in it");
    if (df_starts_with(text, "{\\rtf1"))
        return df_bad_input(err, "is a rich-text document; save the prompt as plain UTF-8 text");
    *out = text;
    return DF_OK;
}

df_status df_read_prompt_file(const char *path, df_arena *arena, const char **out, df_error *err)
{
    df_arena scratch = {0};
    const df_status status = read_prompt(path, &scratch, arena, out, err);
    df_arena_free(&scratch);
    if (status != DF_OK)
        df_error_prefix(err, "%s", strcmp(path, "-") == 0 ? "standard input" : path);
    return status;
}

df_status df_read_prompt_lines(const char *path, df_arena *arena, const char *const **out,
                               int *count, df_error *err)
{
    const char *text = NULL;
    DF_TRY(df_read_prompt_file(path, arena, &text, err));
    int64_t most = 1;
    for (const char *c = text; (c = strchr(c, '\n')) != NULL; c++)
        most++;
    const char **lines = df_arena_new(arena, const char *, most);
    if (!lines)
        return df_out_of_memory(err);
    *count = 0;
    /* The text is the arena's. */
    for (char *rest = NULL, *line = strtok_r((char *)text, "\n", &rest); line;
         line = strtok_r(NULL, "\n", &rest))
        if (line[strspn(line, " \t")])
            lines[(*count)++] = line;
    *out = lines;
    return DF_OK;
}
