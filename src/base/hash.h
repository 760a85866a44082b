/* SHA-256. */
#ifndef DF_BASE_HASH_H
#define DF_BASE_HASH_H

#include "base/text.h"

typedef struct df_digest {
    uint8_t bytes[32];
} df_digest;

/* Each part goes in after its 64-bit length, so that no two lists give the same input. */
df_digest df_sha256(const df_bytes *parts, int count);
/* Of the bytes alone, as sha256sum gives it. */
df_digest df_sha256_plain(const void *data, int64_t size);
/* The digest of `digest` and then `data`, for keys that are made a part at a time. */
df_digest df_digest_add(df_digest digest, const void *data, int64_t size);
/* The same with df_mapping_pass, so that a long file does not stay resident. */
df_digest df_digest_add_passing(df_digest digest, const void *data, int64_t size);
df_digest df_digest_add_text(df_digest digest, const char *text);
df_text df_digest_text(const df_digest *digest);

#endif
