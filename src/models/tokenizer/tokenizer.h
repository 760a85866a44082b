/* Qwen's byte-level tokenizer, with H3's control tokens. */
#ifndef DF_MODELS_TOKENIZER_TOKENIZER_H
#define DF_MODELS_TOKENIZER_TOKENIZER_H

#include "base/error.h"
#include "models/dit/synth.h"
#include "models/tokenizer/byte_pairs.h"

/* Matched in the raw text, before anything else. */
typedef struct df_added_token {
    const char *text;
    int32_t id;
} df_added_token;

typedef struct df_tokenizer {
    df_arena arena;
    const char *path;
    df_byte_pairs pairs;
    df_added_token *added;
    int added_count;
    int32_t id_count; /* every id is below it */
    int64_t parsed_bytes;
} df_tokenizer;

/* `path` is a folder with vocab.json and merges.txt, or a tokenizer.json, or a folder with that.
 * Qwen's and H3's added tokens take the next free ids wherever the files do not number them. */
df_status df_tokenizer_open(const char *path, df_tokenizer **out, df_error *err);
void df_tokenizer_close(df_tokenizer *tokenizer);
/* An upper bound on the heap that opening took, for memory plans. */
int64_t df_tokenizer_heap_bytes(const df_tokenizer *tokenizer);

/* The id of an added token, or -1. */
int32_t df_tokenizer_added_id(const df_tokenizer *tokenizer, const char *text);

/* Zeroed, it is empty. `ids` is the caller's to free, after a failure too. */
typedef struct df_tokens {
    int32_t *ids;
    int count, capacity;
} df_tokens;

df_status df_tokens_add(df_tokens *tokens, int32_t id, df_error *err);
/* Appends the tokens of `size` bytes of UTF-8, and nothing around them. */
df_status df_tokenize(const df_tokenizer *tokenizer, const char *text, int64_t size,
                      df_tokens *tokens, df_error *err);

/* Writes the files of a tokenizer that suits the preset's text encoder into an existing folder. */
df_status df_tokenizer_synthesise(const char *folder, df_preset preset, df_error *err);
/* Whether the folder holds nothing but what that wrote. */
bool df_tokenizer_is_synthetic(const char *folder);

#endif
