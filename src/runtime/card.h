/* Sharing a GPU among the pipelines of one process.
 *
 * They take turns, a call at a time, so that the memory that one has planned with is still there
 * when it runs. Between its turns a pipeline lends out its weights: whoever has the turn counts
 * them as free, and evicts as many as it needs. */
#ifndef DF_RUNTIME_CARD_H
#define DF_RUNTIME_CARD_H

#include "runtime/weight_store.h"

typedef struct df_card df_card;

/* Waits for the turn on the store's device, and takes `store` back. The observer can cancel the
 * wait. `*out` is NULL for a CPU, on which the other calls do nothing. A thread that has a card's
 * turn gets it again at once. */
df_status df_card_take_turn(df_weight_store *store, const df_observer *observer, df_card **out,
                            df_error *err);
/* `store`, unless it is empty, is lent out and must stay where it is until its next turn. */
void df_card_end_turn(df_card *card, df_weight_store *store);

int64_t df_card_lent_bytes(const df_card *card);
/* Frees at least `bytes` of those, if there are so many. */
void df_card_reclaim(df_card *card, int64_t bytes);

#endif
