/* From text to ids. files.c does the opening. */
#include "models/tokenizer/tokenizer.h"

#include <inttypes.h>
#include <string.h>
#include <utf8proc.h>

#include "models/tokenizer/unicode.h"

#define MAX_TEXT_BYTES (16 * DF_MIB)

int32_t df_tokenizer_added_id(const df_tokenizer *tokenizer, const char *text)
{
    for (int i = 0; i < tokenizer->added_count; i++)
        if (strcmp(tokenizer->added[i].text, text) == 0)
            return tokenizer->added[i].id;
    return -1;
}

df_status df_tokens_add(df_tokens *tokens, int32_t id, df_error *err)
{
    int32_t *ids = df_grow(tokens->ids, tokens->count, &tokens->capacity, sizeof id);
    if (!ids)
        return df_out_of_memory(err);
    tokens->ids = ids;
    ids[tokens->count++] = id;
    return DF_OK;
}

static df_status add_piece(const df_byte_pairs *pairs, const int32_t *piece, int64_t count,
                           df_tokens *tokens, df_error *err)
{
    const int first = tokens->count;
    for (int64_t i = 0; i < count; i++) {
        uint8_t bytes[4];
        const int64_t length = utf8proc_encode_char(piece[i], bytes);
        for (int64_t k = 0; k < length; k++)
            DF_TRY(df_tokens_add(tokens, pairs->byte_ids[bytes[k]], err));
    }
    const int32_t kept = df_byte_pairs_merge(pairs, tokens->ids + first, tokens->count - first);
    if (kept < 0)
        return df_out_of_memory(err);
    tokens->count = first + kept;
    return DF_OK;
}

/* Text without added tokens. */
static df_status add_stretch(const df_byte_pairs *pairs, const char *text, int64_t size,
                             df_tokens *tokens, df_error *err)
{
    df_arena arena = {0};
    int32_t *codes = NULL;
    const int64_t count = df_to_nfc(text, size, &arena, &codes);
    df_status status = count < 0 ? df_out_of_memory(err) : DF_OK;
    for (int64_t at = 0, length; at < count && status == DF_OK; at += length) {
        length = df_piece_length(codes + at, count - at);
        status = add_piece(pairs, codes + at, length, tokens, err);
    }
    df_arena_free(&arena);
    return status;
}

/* The length of the longest added token that starts the text; 0 if none does. */
static int64_t match_added(const df_tokenizer *t, const char *text, int64_t size, int32_t *id)
{
    int64_t longest = 0;
    for (const df_added_token *a = t->added; a < t->added + t->added_count; a++) {
        const int64_t length = a->text[0] == text[0] ? (int64_t)strlen(a->text) : 0;
        if (length > longest && length <= size && memcmp(a->text, text, (size_t)length) == 0) {
            longest = length;
            *id = a->id;
        }
    }
    return longest;
}

df_status df_tokenize(const df_tokenizer *tokenizer, const char *text, int64_t size,
                      df_tokens *tokens, df_error *err)
{
    if (size > MAX_TEXT_BYTES)
        return df_bad_input(err, "the prompt is %s long, far more than the text encoder takes",
                            df_format_bytes(size).text);
    const int64_t bad = df_find_invalid_utf8(text, size);
    if (bad >= 0)
        return df_bad_input(
            err, "the prompt is not valid UTF-8 at byte %" PRId64 " (0x%02X); convert it to UTF-8",
            bad, (uint8_t)text[bad]);
    int64_t first = 0;
    for (int64_t at = 0; at < size;) {
        int32_t id = 0;
        const int64_t length = match_added(tokenizer, text + at, size - at, &id);
        if (length) {
            DF_TRY(add_stretch(&tokenizer->pairs, text + first, at - first, tokens, err));
            DF_TRY(df_tokens_add(tokens, id, err));
            first = at + length;
        }
        at += df_max(length, 1);
    }
    return add_stretch(&tokenizer->pairs, text + first, size - first, tokens, err);
}
