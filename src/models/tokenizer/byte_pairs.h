/* Byte-pair encoding: a table of merges, and applying it to a piece of text. */
#ifndef DF_MODELS_TOKENIZER_BYTE_PAIRS_H
#define DF_MODELS_TOKENIZER_BYTE_PAIRS_H

#include "base/arena.h"
#include "base/text.h"

typedef struct df_byte_pairs {
    int32_t byte_ids[256];
    struct df_merge *merges; /* a hash table that is at most half full */
    int64_t slots;
    int32_t count;
} df_byte_pairs;

/* How vocabularies spell a byte, in UTF-8. */
df_text df_byte_spelling(int byte);

/* Makes room for `most` merges; false if there is no memory. */
bool df_byte_pairs_reserve(df_byte_pairs *pairs, int64_t most, df_arena *arena);
/* Merges apply in the order in which they are added. */
void df_byte_pairs_add(df_byte_pairs *pairs, int32_t left, int32_t right, int32_t merged);

/* Merges the ids of a piece's bytes in place, in n log n time. Returns how many are left; -1 if
 * there is no memory. */
int32_t df_byte_pairs_merge(const df_byte_pairs *pairs, int32_t *ids, int32_t count);

#endif
