/* Copies of weights in a device's own memory, which can outlive the programs that read them.
 *
 * A copy holds the weights of one block. Its key is which weights they are and how they are laid
 * out, so any program that wants that layout finds it, whatever the size of its activations. One
 * stage at a time uses a store. */
#ifndef DF_RUNTIME_WEIGHT_STORE_H
#define DF_RUNTIME_WEIGHT_STORE_H

#include "backend/backend.h"
#include "base/hash.h"

typedef struct df_weight_key {
    const void *identity; /* an address within the opened model, which stands for these weights */
    df_digest layout;
} df_weight_key;

/* What the current stage wants with a copy, from the first to be evicted to the last. */
typedef enum df_claim {
    DF_UNCLAIMED,
    DF_CLAIMED_IF_ROOM, /* it could be streamed instead */
    DF_CLAIMED          /* only df_weight_store_evict_all takes it */
} df_claim;

typedef struct df_weight_copy {
    struct df_weight_copy *next;
    df_weight_key key;
    void *memory;
    int64_t bytes;
    df_claim claim;
    bool loaded;
    bool reused; /* within a stage, so that streaming it would cost more than one upload */
} df_weight_copy;

/* Zeroed but for the device, it is empty. */
typedef struct df_weight_store {
    df_device *device;
    df_weight_copy *copies; /* the most recently claimed first */
    int64_t bytes;
    int64_t evictions; /* while this stays the same, pointers to its copies stay good */
    struct df_weight_store *next_idle;
} df_weight_store;

/* The device memory that a copy of `bytes` takes. */
int64_t df_weight_copy_footprint(int64_t bytes);

/* NULL if there is none. */
df_weight_copy *df_weight_store_find(const df_weight_store *store, const df_weight_key *key);
/* Allocates a copy, which is yet to be loaded. */
df_status df_weight_store_add(df_weight_store *store, const df_weight_key *key, int64_t bytes,
                              df_weight_copy **out, df_error *err);
void df_weight_store_claim(df_weight_store *store, df_weight_copy *copy, df_claim claim);
void df_weight_store_unclaim_all(df_weight_store *store);

/* Frees at least `bytes` if it can, and returns what it freed. Among copies with equal claims,
 * those that are not reused go first, and then those that were claimed longest ago. */
int64_t df_weight_store_evict(df_weight_store *store, int64_t bytes);
void df_weight_store_evict_all(df_weight_store *store);

#endif
