/* Telling checkpoints apart, and telling that one is still what was opened. Saved files hold
 * fingerprints and contents, so their methods must not change. A copy has the same of both. */
#ifndef DF_FORMATS_FINGERPRINT_H
#define DF_FORMATS_FINGERPRINT_H

#include "formats/checkpoint.h"

/* Of every tensor's name, type and shape, and of its values: all of them in a small checkpoint, and
 * a page from each tensor in a large one. It tells models apart at once, but not a damaged copy
 * from a sound one. The first call's result is kept. */
df_digest df_checkpoint_fingerprint(const df_checkpoint *checkpoint);

/* For caches. It is of the files that are mapped, as they were opened, and changes whenever one is
 * written, replaced or copied. */
df_digest df_checkpoint_stamp(const df_checkpoint *checkpoint);

typedef struct df_reading {
    int threads;       /* 0 for every core */
    bool allows_zeros; /* else a gap is refused, as in formats/gaps.h */
    const df_observer *observer;
} df_reading;

/* Of every byte of its files. A large file is read once in its life: the disk cache keeps the
 * result under its inode, size and times. */
df_status df_checkpoint_contents(const df_checkpoint *checkpoint, df_reading reading,
                                 df_digest *out, df_error *err);

/* Fails if a file has been written or cut since it was opened, so that what was computed from it
 * must not be kept. Moving, replacing by rename or deleting it does no harm. */
df_status df_checkpoint_check_unchanged(const df_checkpoint *checkpoint, df_error *err);

#endif
