#include "runtime/card.h"

#include "base/lock.h"

#define MOST_CARDS 64 /* any more share the turns of these */
#define POLL_SECONDS 0.1

struct df_card {
    bool known;
    df_lock turn;
    df_weight_store *idle; /* guarded by `turn` */
};

static df_card *card_of(const df_device *device)
{
    static df_card cards[MOST_CARDS];
    DF_STATIC_LOCK(lock);
    df_card *card = &cards[device->ordinal % MOST_CARDS];
    df_lock_take(&lock);
    if (!card->known)
        *card = (df_card){.known = true, .turn = DF_LOCK_INIT};
    df_lock_release(&lock);
    return card;
}

df_status df_card_take_turn(df_weight_store *store, const df_observer *observer, df_card **out,
                            df_error *err)
{
    *out = NULL;
    if (!store->device->backend->own_memory)
        return DF_OK;
    df_card *card = card_of(store->device);
    while (!df_lock_take_within(&card->turn, POLL_SECONDS))
        DF_TRY(df_report_progress(observer, (df_progress){"waiting for the GPU"}, err));
    df_weight_store **link = &card->idle;
    while (*link && *link != store)
        link = &(*link)->next_idle;
    if (*link)
        *link = store->next_idle;
    *out = card;
    return DF_OK;
}

void df_card_end_turn(df_card *card, df_weight_store *store)
{
    if (!card)
        return;
    if (store->copies) {
        df_weight_store_unclaim_all(store);
        store->next_idle = card->idle;
        card->idle = store;
    }
    df_lock_release(&card->turn);
}

int64_t df_card_lent_bytes(const df_card *card)
{
    int64_t bytes = 0;
    for (const df_weight_store *store = card ? card->idle : NULL; store; store = store->next_idle)
        bytes += store->bytes;
    return bytes;
}

void df_card_reclaim(df_card *card, int64_t bytes)
{
    for (df_weight_store *store = card ? card->idle : NULL; store; store = store->next_idle)
        bytes -= df_weight_store_evict(store, bytes);
}
