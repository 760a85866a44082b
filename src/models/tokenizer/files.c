/* Reading a tokenizer's files. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/json.h"
#include "models/tokenizer/tokenizer.h"

#define MAX_ID (1 << 24)
/* What jansson takes for an entry of the vocabulary, and for a merge as an array of two strings. */
#define PARSED_TOKEN_BYTES 200
#define PARSED_MERGE_BYTES 360
#define FETCH_AGAIN "the download is probably incomplete, so fetch it again"

/* In the order of their ids. The last seven are H3's, which no published file numbers. */
static const char *const known_tokens[] = {"<|endoftext|>",
                                           "<|im_start|>",
                                           "<|im_end|>",
                                           "<|object_ref_start|>",
                                           "<|object_ref_end|>",
                                           "<|box_start|>",
                                           "<|box_end|>",
                                           "<|quad_start|>",
                                           "<|quad_end|>",
                                           "<|vision_start|>",
                                           "<|vision_end|>",
                                           "<|vision_pad|>",
                                           "<|image_pad|>",
                                           "<|video_pad|>",
                                           "<tool_call>",
                                           "</tool_call>",
                                           "<|fim_prefix|>",
                                           "<|fim_middle|>",
                                           "<|fim_suffix|>",
                                           "<|fim_pad|>",
                                           "<|repo_name|>",
                                           "<|file_sep|>",
                                           "<tool_response>",
                                           "</tool_response>",
                                           "<think>",
                                           "</think>",
                                           "<d>",
                                           "</d>",
                                           "<|cutoff|>",
                                           "<|lyrics_start|>",
                                           "<|lyrics_end|>",
                                           "<|caption_start|>",
                                           "<|caption_end|>"};

typedef struct loader {
    df_tokenizer *tokenizer;
    json_t *main, *config; /* vocab.json or tokenizer.json; tokenizer_config.json or NULL */
    json_t *vocabulary;    /* within `main` */
    df_buffer merges;
    df_error *err;
} loader;

/* -1 for anything else. */
static int32_t as_id(const json_t *value)
{
    const json_int_t id = json_is_integer(value) ? json_integer_value(value) : -1;
    return id >= 0 && id < MAX_ID ? (int32_t)id : -1;
}

static int32_t id_of(const loader *l, const char *spelling)
{
    return as_id(json_object_get(l->vocabulary, spelling));
}

static df_status read_vocabulary(const loader *l)
{
    df_tokenizer *t = l->tokenizer;
    const char *spelling;
    json_t *id;
    json_object_foreach(l->vocabulary, spelling, id)
    {
        if (as_id(id) < 0)
            return df_bad_input(l->err, "the vocabulary gives no id for %s", spelling);
        t->id_count = (int32_t)df_max(t->id_count, as_id(id) + 1);
        t->parsed_bytes += PARSED_TOKEN_BYTES;
    }
    for (int byte = 0; byte < 256; byte++) {
        t->pairs.byte_ids[byte] = id_of(l, df_byte_spelling(byte).text);
        if (t->pairs.byte_ids[byte] < 0)
            return df_bad_input(
                l->err, "the vocabulary lacks the byte %d, so this is not Qwen's tokenizer", byte);
    }
    return DF_OK;
}

/* Takes "left right". */
static df_status add_merge(const loader *l, df_text pair)
{
    const size_t space = strcspn(pair.text, " ");
    df_text left = pair, merged = pair;
    const char *right = pair.text + space + (pair.text[space] != '\0');
    left.text[space] = '\0';
    memcpy(merged.text + space, right, strlen(right) + 1);
    const int32_t ids[] = {id_of(l, left.text), id_of(l, right), id_of(l, merged.text)};
    if (ids[0] < 0 || ids[1] < 0 || ids[2] < 0)
        return df_bad_input(l->err,
                            "merge %d, \"%.60s\", is not two tokens of the vocabulary that make a "
                            "third; the files are damaged or from different tokenizers",
                            l->tokenizer->pairs.count + 1, pair.text);
    df_byte_pairs_add(&l->tokenizer->pairs, ids[0], ids[1], ids[2]);
    return DF_OK;
}

/* A line that starts with # is a merge like any other, but for a first one with the version. */
static df_status read_merge_lines(const loader *l)
{
    const char *line = l->merges.data;
    int64_t lines = 1;
    for (const char *c = line; *c; c++)
        lines += *c == '\n' || *c == '\r';
    if (!df_byte_pairs_reserve(&l->tokenizer->pairs, lines, &l->tokenizer->arena))
        return df_out_of_memory(l->err);
    l->tokenizer->parsed_bytes += (int64_t)l->merges.size;
    line += df_starts_with(line, "\xEF\xBB\xBF") ? 3 : 0;
    line += df_starts_with(line, "#version") ? strcspn(line, "\r\n") : 0;
    for (line += strspn(line, "\r\n"); *line; line += strspn(line, "\r\n")) {
        const size_t length = strcspn(line, "\r\n");
        DF_TRY_IN(
            add_merge(l, df_format("%.*s", (int)df_min((int64_t)length, sizeof(df_text)), line)),
            l->err, "merges.txt");
        line += length;
    }
    return DF_OK;
}

static const char *text_of(const json_t *value)
{
    return json_is_string(value) ? json_string_value(value) : "";
}

static df_status read_merge_list(const loader *l, const json_t *list)
{
    const size_t count = json_array_size(list);
    if (!df_byte_pairs_reserve(&l->tokenizer->pairs, (int64_t)count, &l->tokenizer->arena))
        return df_out_of_memory(l->err);
    l->tokenizer->parsed_bytes += (int64_t)count * PARSED_MERGE_BYTES;
    for (size_t i = 0; i < count; i++) {
        const json_t *m = json_array_get(list, i);
        DF_TRY(add_merge(l, json_is_string(m) ? df_format("%s", text_of(m))
                                              : df_format("%s %s", text_of(json_array_get(m, 0)),
                                                          text_of(json_array_get(m, 1)))));
    }
    return DF_OK;
}

static df_status add_token(const loader *l, const char *text, int64_t id)
{
    df_tokenizer *t = l->tokenizer;
    if (!text[0] || id < 0 || id >= MAX_ID)
        return df_bad_input(l->err, "an added token lacks its text or its id");
    if (df_tokenizer_added_id(t, text) >= 0)
        return DF_OK;
    text = df_arena_printf(&t->arena, "%s", text);
    if (!text)
        return df_out_of_memory(l->err);
    t->added[t->added_count++] = (df_added_token){text, (int32_t)id};
    t->id_count = (int32_t)df_max(t->id_count, id + 1);
    return DF_OK;
}

static df_status read_added_tokens(const loader *l, const json_t *list)
{
    df_tokenizer *t = l->tokenizer;
    json_t *numbered = json_object_get(l->config, "added_tokens_decoder"), *token;
    const size_t most = json_array_size(list) + json_object_size(numbered) + DF_COUNT(known_tokens);
    t->added = df_arena_new(&t->arena, df_added_token, (int64_t)most);
    if (!t->added)
        return df_out_of_memory(l->err);
    for (size_t i = 0; i < json_array_size(list); i++) {
        token = json_array_get(list, i);
        DF_TRY(add_token(l, text_of(json_object_get(token, "content")),
                         as_id(json_object_get(token, "id"))));
    }
    const char *number;
    json_object_foreach(numbered, number, token)
    {
        DF_TRY(add_token(l, text_of(json_object_get(token, "content")), strtoll(number, NULL, 10)));
    }
    for (size_t i = 0; i < DF_COUNT(known_tokens); i++) {
        const int32_t id = id_of(l, known_tokens[i]);
        DF_TRY(add_token(l, known_tokens[i], id < 0 ? t->id_count : id));
    }
    return DF_OK;
}

/* A list of merges that was cut short would give valid ids that the model never saw together. */
static df_status check_whole(const loader *l)
{
    const df_tokenizer *t = l->tokenizer;
    int64_t made = (int64_t)json_object_size(l->vocabulary) - 256;
    for (int i = 0; i < t->added_count; i++)
        made -= id_of(l, t->added[i].text) >= 0;
    if (t->pairs.count >= made)
        return DF_OK;
    return df_bad_input(l->err,
                        "there are %d merges, but the vocabulary needs %" PRId64 "; " FETCH_AGAIN,
                        t->pairs.count, made);
}

/* NULL if the tokenizer's folder has no such file. */
static const char *file_in_folder(const loader *l, const char *name)
{
    const char *path = df_arena_printf(&l->tokenizer->arena, "%s/%s", l->tokenizer->path, name);
    return path && df_path_exists(path) ? path : NULL;
}

static df_status read_files(loader *l)
{
    const char *path = l->tokenizer->path, *vocabulary = file_in_folder(l, "vocab.json");
    const char *merges = file_in_folder(l, "merges.txt"),
               *config = file_in_folder(l, "tokenizer_config.json");
    /* transformers writes a model_max_length of 10^30 for a tokenizer that has none. */
    if (config)
        DF_TRY(df_json_load_reals(config, &l->config, l->err));
    if (vocabulary && merges) {
        DF_TRY(df_json_load(vocabulary, &l->main, l->err));
        l->vocabulary = l->main;
        return df_buffer_read(merges, &l->merges, l->err);
    }
    const char *single = df_path_is_folder(path) ? file_in_folder(l, "tokenizer.json") : path;
    if (!single)
        return df_bad_input(
            l->err,
            "%s: a tokenizer's folder must hold vocab.json and merges.txt, or tokenizer.json",
            path);
    DF_TRY(df_json_load(single, &l->main, l->err));
    const json_t *model = json_object_get(l->main, "model");
    l->vocabulary = json_object_get(model, "vocab");
    if (json_is_object(l->vocabulary) && json_is_array(json_object_get(model, "merges")))
        return DF_OK;
    return df_bad_input(l->err,
                        "%s: has no vocabulary with merges; name Qwen's tokenizer.json, or the "
                        "folder that holds vocab.json and merges.txt",
                        single);
}

static df_status build(const loader *l)
{
    DF_TRY(read_vocabulary(l));
    DF_TRY(l->merges.data
               ? read_merge_lines(l)
               : read_merge_list(l, json_object_get(json_object_get(l->main, "model"), "merges")));
    DF_TRY(read_added_tokens(l, json_object_get(l->main, "added_tokens")));
    return check_whole(l);
}

static df_status load(loader *l, const char *path)
{
    l->tokenizer->path = df_arena_printf(&l->tokenizer->arena, "%s", path);
    if (!l->tokenizer->path)
        return df_out_of_memory(l->err);
    DF_TRY(read_files(l));
    DF_TRY_IN(build(l), l->err, "%s", path);
    return DF_OK;
}

df_status df_tokenizer_open(const char *path, df_tokenizer **out, df_error *err)
{
    loader l = {calloc(1, sizeof(df_tokenizer)), .err = err};
    const df_status status = l.tokenizer ? load(&l, path) : df_out_of_memory(err);
    json_decref(l.main);
    json_decref(l.config);
    df_buffer_free(&l.merges);
    if (status == DF_OK)
        *out = l.tokenizer;
    else
        df_tokenizer_close(l.tokenizer);
    return status;
}

void df_tokenizer_close(df_tokenizer *tokenizer)
{
    if (tokenizer)
        df_arena_free(&tokenizer->arena);
    free(tokenizer);
}

int64_t df_tokenizer_heap_bytes(const df_tokenizer *tokenizer)
{
    /* Freeing what was parsed need not shrink the heap. */
    return tokenizer->arena.bytes + tokenizer->parsed_bytes;
}
