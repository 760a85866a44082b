#include "runtime/weight_store.h"

#include <stdlib.h>
#include <string.h>

/* A GPU's driver gives whole pages of this size to an allocation of over half of one. */
#define DEVICE_PAGE (2 * DF_MIB)

int64_t df_weight_copy_footprint(int64_t bytes)
{
    return bytes > DEVICE_PAGE / 2 ? df_round_up(bytes, DEVICE_PAGE) : bytes;
}

df_weight_copy *df_weight_store_find(const df_weight_store *store, const df_weight_key *key)
{
    df_weight_copy *copy = store->copies;
    while (copy && (copy->key.identity != key->identity ||
                    memcmp(&copy->key.layout, &key->layout, sizeof key->layout) != 0))
        copy = copy->next;
    return copy;
}

df_status df_weight_store_add(df_weight_store *store, const df_weight_key *key, int64_t bytes,
                              df_weight_copy **out, df_error *err)
{
    df_weight_copy *copy = malloc(sizeof *copy);
    if (!copy)
        return df_out_of_memory(err);
    *copy = (df_weight_copy){store->copies, *key, .bytes = df_weight_copy_footprint(bytes)};
    const df_status status =
        store->device->backend->allocate(store->device, bytes, &copy->memory, err);
    if (status != DF_OK) {
        free(copy);
        return status;
    }
    store->copies = *out = copy;
    store->bytes += copy->bytes;
    return DF_OK;
}

static void unlink_copy(df_weight_store *store, const df_weight_copy *copy)
{
    df_weight_copy **link = &store->copies;
    while (*link != copy)
        link = &(*link)->next;
    *link = copy->next;
}

void df_weight_store_claim(df_weight_store *store, df_weight_copy *copy, df_claim claim)
{
    unlink_copy(store, copy);
    copy->next = store->copies;
    store->copies = copy;
    copy->claim = claim;
}

void df_weight_store_unclaim_all(df_weight_store *store)
{
    for (df_weight_copy *copy = store->copies; copy; copy = copy->next)
        copy->claim = DF_UNCLAIMED;
}

static int worth(const df_weight_copy *copy)
{
    return 2 * (int)copy->claim + copy->reused;
}

int64_t df_weight_store_evict(df_weight_store *store, int64_t bytes)
{
    const int64_t before = store->bytes;
    while (before - store->bytes < bytes) {
        df_weight_copy *victim = NULL;
        for (df_weight_copy *copy = store->copies; copy; copy = copy->next)
            if (copy->claim != DF_CLAIMED && (!victim || worth(copy) <= worth(victim)))
                victim = copy;
        if (!victim)
            break;
        unlink_copy(store, victim);
        store->device->backend->release(store->device, victim->memory);
        store->bytes -= victim->bytes;
        store->evictions++;
        free(victim);
    }
    return before - store->bytes;
}

void df_weight_store_evict_all(df_weight_store *store)
{
    df_weight_store_unclaim_all(store);
    df_weight_store_evict(store, INT64_MAX);
}
