#include "formats/fingerprint.h"

#include <string.h>

#include "base/cache.h"
#include "base/host.h"
#include "base/page_cache.h"
#include "base/pool.h"
#include "formats/gaps.h"

#define SMALL_BYTES (64 * DF_MIB)
#define SAMPLE_BYTES (4 * DF_KIB)
#define PIECE_BYTES (4 * DF_MIB)
#define ROUND_PIECES 64 /* between reports of progress */
#define ROUND_BYTES (ROUND_PIECES * PIECE_BYTES)

static df_bytes sample_of(const df_stored *t, int64_t total)
{
    const int64_t bytes = df_stored_bytes(t);
    const int64_t taken = total <= SMALL_BYTES ? bytes : df_min(bytes, SAMPLE_BYTES);
    return (df_bytes){(const char *)t->array.data + (bytes - taken) / 2, taken};
}

static df_digest take_fingerprint(const df_checkpoint *checkpoint)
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
    return df_quantisation_add(&checkpoint->quantisation, digest);
}

df_digest df_checkpoint_fingerprint(const df_checkpoint *checkpoint)
{
    df_known_digests *known = checkpoint->known;
    if (!known)
        return (df_digest){{0}};
    if (!known->has_fingerprint)
        known->fingerprint = take_fingerprint(checkpoint);
    known->has_fingerprint = true;
    return known->fingerprint;
}

typedef struct hashing_round {
    const uint8_t *data;
    int64_t size;
    df_digest *pieces;
} hashing_round;

static void hash_piece(const void *context, int64_t item, int thread)
{
    (void)thread;
    const hashing_round *r = context;
    const int64_t first = item * PIECE_BYTES;
    r->pieces[item] = df_sha256_plain(r->data + first, df_min(PIECE_BYTES, r->size - first));
}

static void ask_for_round(const df_mapping *file, int64_t first)
{
    if (first < file->size)
        df_page_cache_advise(
            (df_bytes){file->data + first, df_min(ROUND_BYTES, file->size - first)});
}

static df_status hash_file(const df_tensor_file *file, df_reading reading, df_pool *pool,
                           df_digest *out, df_error *err)
{
    const df_mapping *m = &file->mapping;
    const df_text stage = df_format("checking %s", df_path_name(file->path));
    df_digest pieces[ROUND_PIECES];
    *out = (df_digest){{0}};
    ask_for_round(m, 0);
    for (int64_t first = 0; first < m->size; first += ROUND_BYTES) {
        const hashing_round round = {m->data + first, df_min(ROUND_BYTES, m->size - first), pieces};
        const int64_t count = df_div_up(round.size, PIECE_BYTES);
        const df_progress progress = {stage.text, .fraction = (double)first / (double)m->size};
        DF_TRY(df_report_progress(m->size > SMALL_BYTES ? reading.observer : NULL, progress, err));
        ask_for_round(m, first + ROUND_BYTES);
        df_pool_run_interleaved(pool, count, hash_piece, &round);
        for (int64_t i = 0; i < count; i++)
            *out = df_digest_add(*out, &pieces[i], sizeof *pieces);
        if (!reading.allows_zeros)
            DF_TRY(df_gaps_check_range(file, first, first + round.size, err));
        df_mapping_release(round.data, round.size);
    }
    return DF_OK;
}

/* The device's number is left out, as it can change from one boot to the next. */
static df_digest add_stamp(df_digest digest, const df_tensor_file *file)
{
    const df_file_info info = df_mapping_info(&file->mapping);
    const int64_t facts[] = {(int64_t)info.id.number, info.size,
                             info.modified.seconds,   info.modified.nanoseconds,
                             info.changed.seconds,    info.changed.nanoseconds};
    return df_digest_add(digest, facts, sizeof facts);
}

df_digest df_checkpoint_stamp(const df_checkpoint *checkpoint)
{
    df_digest digest = df_checkpoint_fingerprint(checkpoint);
    for (int i = 0; i < checkpoint->file_count; i++)
        digest = add_stamp(digest, &checkpoint->files[i]);
    return digest;
}

static df_status contents_of(const df_checkpoint *checkpoint, const df_tensor_file *file,
                             df_reading reading, df_digest *out, df_error *err)
{
    const bool large = file->mapping.size > SMALL_BYTES;
    const df_cache_entry entry = {DF_CACHE_CONTENTS,
                                  add_stamp(df_checkpoint_fingerprint(checkpoint), file),
                                  reading.allows_zeros ? "unchecked" : NULL};
    if (large && df_cache_read(entry, out, sizeof *out))
        return DF_OK;
    const int threads = reading.threads ? reading.threads : df_host_cores();
    df_pool *pool = NULL;
    DF_TRY(df_pool_new(large ? (int)df_min(threads, ROUND_PIECES) : 1, &pool, err));
    const df_status status = hash_file(file, reading, pool, out, err);
    df_pool_free(pool);
    DF_TRY(df_checkpoint_check_unchanged(checkpoint, err));
    if (large && status == DF_OK)
        (void)df_cache_write(entry, out, sizeof *out, NULL);
    return status;
}

df_status df_checkpoint_contents(const df_checkpoint *checkpoint, df_reading reading,
                                 df_digest *out, df_error *err)
{
    df_known_digests *known = checkpoint->known;
    *out = known && known->has_contents ? known->contents : (df_digest){{0}};
    if (!known || known->has_contents)
        return DF_OK;
    for (int i = 0; i < checkpoint->file_count; i++) {
        df_digest file;
        DF_TRY(contents_of(checkpoint, &checkpoint->files[i], reading, &file, err));
        *out = df_digest_add(*out, &file, sizeof file);
    }
    known->contents = *out;
    known->has_contents = true;
    return DF_OK;
}

/* `cp -p` from a file of the same size and time shows no more than `mv` does, but in the values. */
static bool keeps_fingerprint(const df_checkpoint *checkpoint)
{
    if (!checkpoint->known->has_fingerprint)
        return true;
    const df_digest now = take_fingerprint(checkpoint);
    return memcmp(&now, &checkpoint->known->fingerprint, sizeof now) == 0;
}

df_status df_checkpoint_check_unchanged(const df_checkpoint *checkpoint, df_error *err)
{
    bool compared = false;
    for (int i = 0; i < checkpoint->file_count; i++) {
        const char *path = checkpoint->files[i].path;
        const df_mapping_fate fate = df_mapping_fate_of(&checkpoint->files[i].mapping);
        if (fate == DF_MAPPING_UNREADABLE)
            return df_failed(err, "%s became unreadable while it was in use; check its disk", path);
        if (fate == DF_MAPPING_WRITTEN ||
            (fate == DF_MAPPING_TOUCHED && !compared && !keeps_fingerprint(checkpoint)))
            return df_failed(err,
                             "%s was written to while it was in use, so nothing that was computed "
                             "since is kept; open it again once it is whole",
                             path);
        compared |= fate == DF_MAPPING_TOUCHED;
    }
    return DF_OK;
}
