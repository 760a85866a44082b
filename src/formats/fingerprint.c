#include "formats/fingerprint.h"

#include "base/file_info.h"
#include "base/page_cache.h"

#define SMALL_BYTES (64 * DF_MIB)
#define SAMPLE_BYTES (4 * DF_KIB)

static df_bytes sample_of(const df_stored *t, int64_t total)
{
    const int64_t bytes = df_stored_bytes(t);
    const int64_t taken = total <= SMALL_BYTES ? bytes : df_min(bytes, SAMPLE_BYTES);
    return (df_bytes){(const char *)t->array.data + (bytes - taken) / 2, taken};
}

df_digest df_checkpoint_fingerprint(const df_checkpoint *checkpoint)
{
    const df_stored *end = checkpoint->tensors + checkpoint->count;
    int64_t total = 0;
    for (const df_stored *t = checkpoint->tensors; t < end; t++)
        total += df_stored_bytes(t);
    /* Page faults would wait for the samples one by one, and read far around each. */
    for (const df_stored *t = checkpoint->tensors; t < end; t++)
        df_page_cache_advise(sample_of(t, total));
    df_digest digest = {{0}};
    for (const df_stored *t = checkpoint->tensors; t < end; t++) {
        const df_bytes sample = sample_of(t, total);
        digest = df_digest_add_text(digest, t->name);
        digest = df_digest_add_text(digest, df_stored_type(t));
        digest = df_digest_add(digest, t->shape.dims, t->shape.rank * (int64_t)sizeof(int64_t));
        digest = df_digest_add(digest, sample.data, sample.size);
    }
    return digest;
}

df_digest df_checkpoint_stamp(const df_checkpoint *checkpoint)
{
    df_digest digest = {{0}};
    for (int i = 0; i < checkpoint->file_count; i++) {
        df_file_info info = {0};
        (void)df_file_info_read(checkpoint->files[i].path, &info, NULL);
        const int64_t facts[] = {(int64_t)info.id.number, info.size,
                                 info.modified.seconds,   info.modified.nanoseconds,
                                 info.changed.seconds,    info.changed.nanoseconds};
        digest = df_digest_add(digest, facts, sizeof facts);
    }
    return digest;
}
