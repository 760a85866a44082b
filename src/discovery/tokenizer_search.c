#include "discovery/tokenizer_search.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* A tokenizer.json lists its added tokens before its vocabulary. */
#define GLANCE_BYTES (64 * DF_KIB)
#define COMFYUI_TOKENIZER "comfy/text_encoders/qwen25_tokenizer"
#define MAX_LEVELS_UP 4

static bool holds_file(const char *folder, const char *name)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return df_path_exists(path);
}

static bool mentions(const char *folder, const char *name, int64_t within, const char *text)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    df_mapping file = {0};
    const bool found = df_mapping_open(path, &file, NULL) == DF_OK && file.data &&
                       memmem(file.data, (size_t)df_min(file.size, within), text, strlen(text));
    df_mapping_close(&file);
    return found;
}

static bool declares(const char *folder, const char *text)
{
    return mentions(folder, "tokenizer_config.json", GLANCE_BYTES, text) ||
           mentions(folder, "tokenizer.json", GLANCE_BYTES, text);
}

df_tokenizer_kind df_tokenizer_kind_of(const char *folder)
{
    const bool whole = holds_file(folder, "tokenizer.json");
    if (!whole && !(holds_file(folder, "vocab.json") && holds_file(folder, "merges.txt")))
        return DF_TOKENIZER_NONE;
    if (declares(folder, "<|lyrics_start|>"))
        return DF_TOKENIZER_H3;
    /* Later Qwen models have the token at another id. Qwen's first merge is two spaces. */
    const bool is_qwen = whole || holds_file(folder, "tokenizer_config.json")
                             ? declares(folder, "<|vision_start|>") && declares(folder, "151652")
                             : mentions(folder, "merges.txt", 24, "\xc4\xa0 \xc4\xa0");
    return is_qwen ? DF_TOKENIZER_QWEN : DF_TOKENIZER_OTHER;
}

typedef struct search {
    char best[PATH_MAX];
    df_tokenizer_kind kind;
} search;

/* Of equals, the first stays. */
static void consider(search *s, const char *folder, int length, const char *below)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s%s", length, folder, length && below[0] ? "/" : "", below);
    const df_tokenizer_kind kind = df_tokenizer_kind_of(path);
    if (kind > s->kind) {
        s->kind = kind;
        memcpy(s->best, path, sizeof path);
    }
}

static int parent_length(const char *path, int length)
{
    while (length > 0 && path[length - 1] == '/')
        length--;
    while (length > 0 && path[length - 1] != '/')
        length--;
    return length > 0 ? length - 1 : 0;
}

static void consider_above(search *s, const char *path, const char *below, int levels)
{
    for (int length = (int)strlen(path); length > 0 && levels-- >= 0;) {
        consider(s, path, length, below);
        length = parent_length(path, length);
        if (length == 0 && levels >= 0)
            consider(s, path, 0, below);
    }
}

/* `models` is often a link out of the install, or a relative path inside it: try both readings. */
static void consider_comfyui(search *s, const char *path)
{
    char real[PATH_MAX];
    consider_above(s, path, COMFYUI_TOKENIZER, MAX_LEVELS_UP);
    if (df_path_resolve(path, real))
        consider_above(s, real, COMFYUI_TOKENIZER, MAX_LEVELS_UP);
}

df_status df_search_tokenizer(const df_found *found, const char *folder, const char *encoder,
                              df_arena *arena, const char **out, df_error *err)
{
    search s = {.kind = DF_TOKENIZER_OTHER};
    if (encoder) {
        consider_above(&s, encoder, "tokenizer", 2);
        consider_above(&s, encoder, "processor", 2);
        consider_above(&s, encoder, "", 1);
    }
    for (; found; found = found->next)
        if (found->is_tokenizer)
            consider(&s, found->path, (int)strlen(found->path), "");
    if (folder)
        consider_comfyui(&s, folder);
    if (encoder)
        consider_comfyui(&s, encoder);
    *out = s.best[0] ? df_arena_printf(arena, "%s", s.best) : NULL;
    return s.best[0] && !*out ? df_out_of_memory(err) : DF_OK;
}
