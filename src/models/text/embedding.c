#include "models/text/embedding.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "models/leftovers.h"
#include "models/tokenizer/unicode.h"

#define MAX_QUOTED 60

static const char *skip_spaces(const char *text)
{
    for (int size; (size = df_space_bytes(text)) != 0;)
        text += size;
    return text;
}

static bool is_in_word(char c)
{
    return c == '_' || (c >= '0' && c <= '9') || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static bool follows_space(const char *prompt, const char *at)
{
    for (int size = 1; size <= 3 && size <= at - prompt; size++)
        if (df_space_bytes(at - size) == size)
            return true;
    return at == prompt;
}

/* The first from `from` on, or else the prompt's end. */
static df_status find_tag(const char *prompt, const char *from, const char **out, df_error *err)
{
    for (const char *tag = from; (tag = strstr(tag, DF_EMBEDDING_TAG)) != NULL; tag++) {
        *out = tag;
        if (follows_space(prompt, tag))
            return DF_OK;
        if (!is_in_word(tag[-1]))
            return df_bad_input(err,
                                "the prompt has %.*s with no space before it. Put one there; an "
                                "embedding takes no weight or brackets",
                                (int)df_min((int64_t)strcspn(tag, " \t\r\n"), MAX_QUOTED), tag);
    }
    *out = from + strlen(from);
    return DF_OK;
}

/* Returns where the name ends, commas and all. */
static const char *end_of_name(const char *name, const char *end)
{
    while (name < end && !df_space_bytes(name) && *name != '<' && *name != '[')
        name++;
    return name;
}

/* `commas` followed the name, and get a space after them. NULL without memory. */
static const char *rejoined(df_arena *arena, int64_t commas, const char *text, const char *end)
{
    char *all = df_arena_new(arena, char, commas + (end - text) + 2), *to = all;
    if (!all)
        return NULL;
    to = (char *)memset(to, ',', (size_t)commas) + commas;
    if (commas)
        *to++ = ' ';
    for (text = skip_spaces(text); text < end;) {
        const char *word = skip_spaces(text);
        if (word == text)
            *to++ = *text++;
        else if ((text = word) < end)
            *to++ = ' ';
    }
    return all;
}

df_status df_prompt_cut_up(const char *prompt, df_arena *arena, df_prompt_cut **out, int *count,
                           df_error *err)
{
    int most = 1;
    for (const char *tag = prompt; (tag = strstr(tag, DF_EMBEDDING_TAG)) != NULL; tag++)
        most++;
    df_prompt_cut *cut = *out = df_arena_new(arena, df_prompt_cut, most);
    const char *tag = NULL, *next = NULL;
    if (!cut)
        return df_out_of_memory(err);
    DF_TRY(find_tag(prompt, prompt, &tag, err));
    cut->words = df_arena_printf(arena, "%.*s", (int)(tag - prompt), prompt);
    for (; *tag && cut->words; tag = next, cut++) {
        const char *name = skip_spaces(tag + strlen(DF_EMBEDDING_TAG));
        DF_TRY(find_tag(prompt, name, &next, err));
        const char *end = end_of_name(name, next), *last = end;
        while (last > name && last[-1] == ',')
            last--;
        cut->name = df_arena_printf(arena, "%.*s", (int)(last - name), name);
        cut[1].words = cut->name ? rejoined(arena, end - last, end, next) : NULL;
    }
    *count = (int)(cut - *out) + 1;
    return cut->words ? DF_OK : df_out_of_memory(err);
}

static df_status refuse_others(const df_checkpoint *file, const df_stored *taken, df_error *err)
{
    bool *used = calloc((size_t)file->count, sizeof *used);
    if (!used)
        return df_out_of_memory(err);
    used[taken - file->tensors] = true;
    /* One file may serve several models' encoders. */
    df_excuse_tensors(file, "", DF_NAMES("clip_l", "clip_g", "t5xxl", "umt5xxl"), used);
    const df_status status = df_refuse_leftovers(file, used, "an embedding", err);
    free(used);
    return status;
}

df_status df_embedding_bind(const df_checkpoint *file, int64_t width, df_array *out, df_error *err)
{
    const df_stored *rows = NULL;
    const char *key = file->count == 1 ? file->tensors[0].name : DF_EMBEDDING_KEY;
    DF_TRY(df_checkpoint_input(file, key, 0, "[rows, width]", &rows, err));
    if (df_shape_last(&rows->shape) != width)
        return df_bad_input(err,
                            "%s is %s, but the text encoder is %" PRId64
                            " wide; it is another model's embedding",
                            rows->name, df_stored_text(rows).text, width);
    *out = rows->array;
    return refuse_others(file, rows, err);
}
