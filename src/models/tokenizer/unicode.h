/* What the tokenizer does to text before it looks at the vocabulary. Text is in code points. */
#ifndef DF_MODELS_TOKENIZER_UNICODE_H
#define DF_MODELS_TOKENIZER_UNICODE_H

#include "base/arena.h"

/* The offset of the first byte that is not part of a UTF-8 character, or -1. */
int64_t df_find_invalid_utf8(const char *text, int64_t size);

/* The bytes of the white-space character that starts a string of UTF-8; 0 if none does. */
int df_space_bytes(const char *text);

/* Brings valid UTF-8 to NFC and returns how many code points that gave; -1 without memory. */
int64_t df_to_nfc(const char *text, int64_t size, df_arena *arena, int32_t **out);

/* The length of the piece that starts the text, which is not empty, by Qwen's pattern:
 *
 *   (?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|
 *   \s*[\r\n]+|\s+(?!\S)|\s+ */
int64_t df_piece_length(const int32_t *text, int64_t count);

#endif
