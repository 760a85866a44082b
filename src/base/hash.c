#include "base/hash.h"

#include <stdio.h>
#include <string.h>

/* The direct interface: OpenSSL 3's general one takes milliseconds and a megabyte to start. */
#define OPENSSL_API_COMPAT 0x10101000L
#include <openssl/sha.h>

#include "base/mapping.h"

#define PASSED_BYTES (256 * DF_KIB) /* at a time */

static df_digest hash_parts(const df_bytes *parts, int count, bool passes)
{
    SHA256_CTX state;
    df_digest digest;
    SHA256_Init(&state);
    for (int i = 0; i < count; i++) {
        SHA256_Update(&state, &parts[i].size, sizeof parts[i].size);
        for (int64_t at = 0; at < parts[i].size; at += PASSED_BYTES) {
            const char *piece = (const char *)parts[i].data + at;
            const int64_t size = df_min(PASSED_BYTES, parts[i].size - at);
            SHA256_Update(&state, piece, (size_t)size);
            if (passes)
                df_mapping_pass(piece, size);
        }
    }
    SHA256_Final(digest.bytes, &state);
    return digest;
}

df_digest df_sha256(const df_bytes *parts, int count)
{
    return hash_parts(parts, count, false);
}

df_digest df_sha256_plain(const void *data, int64_t size)
{
    SHA256_CTX state;
    df_digest digest;
    SHA256_Init(&state);
    SHA256_Update(&state, data, (size_t)size);
    SHA256_Final(digest.bytes, &state);
    return digest;
}

df_digest df_digest_add(df_digest digest, const void *data, int64_t size)
{
    return df_sha256((const df_bytes[]){{&digest, sizeof digest}, {data, size}}, 2);
}

df_digest df_digest_add_passing(df_digest digest, const void *data, int64_t size)
{
    return hash_parts((const df_bytes[]){{&digest, sizeof digest}, {data, size}}, 2, true);
}

df_digest df_digest_add_text(df_digest digest, const char *text)
{
    return df_digest_add(digest, text, (int64_t)strlen(text));
}

df_text df_digest_text(const df_digest *digest)
{
    df_text hex;
    for (size_t i = 0; i < sizeof digest->bytes; i++)
        snprintf(hex.text + 2 * i, 3, "%02x", digest->bytes[i]);
    return hex;
}
