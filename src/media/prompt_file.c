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

typedef enum encoding { UTF8, UTF16_LITTLE, UTF16_BIG } encoding;

typedef struct source {
    uint8_t *bytes;
    int64_t size, at;
    encoding encoding;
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

/* Without a mark, UTF-16 shows by a zero in one half of most of its units. */
static encoding guess_encoding(const source *s)
{
    if (s->size >= 2 && memcmp(s->bytes, "\xff\xfe", 2) == 0)
        return UTF16_LITTLE;
    if (s->size >= 2 && memcmp(s->bytes, "\xfe\xff", 2) == 0)
        return UTF16_BIG;
    int64_t zeros[2] = {0};
    for (int64_t i = 0; i < s->size; i++)
        zeros[i % 2] += s->bytes[i] == 0;
    if (s->size < 4 || s->size % 2 || 4 * df_max(zeros[0], zeros[1]) <= s->size)
        return UTF8;
    return zeros[1] > zeros[0] ? UTF16_LITTLE : UTF16_BIG;
}

static int32_t next_unit(source *s)
{
    if (s->at + 2 > s->size)
        return -1;
    const uint8_t *b = s->bytes + s->at;
    s->at += 2;
    return s->encoding == UTF16_LITTLE ? b[1] << 8 | b[0] : b[0] << 8 | b[1];
}

/* Negative if what follows is not a character. */
static int32_t next_character(source *s)
{
    int32_t c = -1;
    if (s->encoding == UTF8) {
        s->at += df_max(1, utf8proc_iterate(s->bytes + s->at, s->size - s->at, &c));
        return c;
    }
    c = next_unit(s);
    if (c < 0xd800 || c > 0xdfff)
        return c;
    const int32_t low = next_unit(s);
    return c < 0xdc00 && low >= 0xdc00 && low <= 0xdfff
               ? 0x10000 + ((c - 0xd800) << 10) + (low - 0xdc00)
               : -1;
}

/* `text` is zeroed, and has room for twice the source's bytes and one more. */
static df_status convert(source *s, uint8_t *text, df_error *err)
{
    int64_t length = 0, line = 1;
    for (int32_t c = 0, previous = 0; s->at < s->size; previous = c) {
        c = next_character(s);
        if (c <= 0)
            return df_bad_input(err, "line %" PRId64 " %s; save the prompt as plain UTF-8 text",
                                line,
                                c == 0                ? "holds a NUL"
                                : s->encoding == UTF8 ? "is not valid UTF-8"
                                                      : "is not valid UTF-16");
        if ((c == BYTE_ORDER_MARK && length == 0) || (c == '\n' && previous == '\r'))
            continue;
        line += c == '\r' || c == '\n';
        length += utf8proc_encode_char(c == '\r' ? '\n' : c, text + length);
    }
    while (length > 0 && text[length - 1] == '\n')
        text[--length] = 0;
    return DF_OK;
}

static df_status read_prompt(const char *path, df_arena *scratch, df_arena *arena, const char **out,
                             df_error *err)
{
    source s = {df_arena_new(scratch, uint8_t, MAX_BYTES + 1)};
    if (!s.bytes)
        return df_out_of_memory(err);
    DF_TRY(read_all(path, &s, err));
    s.encoding = guess_encoding(&s);
    uint8_t *text = df_arena_new(arena, uint8_t, 2 * s.size + 1);
    if (!text)
        return df_out_of_memory(err);
    DF_TRY(convert(&s, text, err));
    if (!text[0])
        return df_bad_input(err, "is empty; write the prompt in it");
    if (df_starts_with((const char *)text, "{\\rtf1"))
        return df_bad_input(err, "is a rich-text document; save the prompt as plain UTF-8 text");
    *out = (const char *)text;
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
