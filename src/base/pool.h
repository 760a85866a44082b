/* The thread pool. */
#ifndef DF_BASE_POOL_H
#define DF_BASE_POOL_H

#include "base/error.h"

#define DF_MAX_THREADS 1024

typedef struct df_pool df_pool;

/* `thread` is below the pool's size, and no two items with the same one run at once. */
typedef void df_pool_fn(const void *context, int64_t item, int thread);

/* The caller counts as one of the `threads`. */
df_status df_pool_new(int threads, df_pool **out, df_error *err);
void df_pool_free(df_pool *pool);

/* Runs items 0 to count - 1 and waits for them. Each thread starts on a range of neighbouring
 * items, the same in every job of that count, and then helps the others, so an item's result must
 * not depend on who runs it. Only the first `count` threads take part. Not re-entrant. */
void df_pool_run(df_pool *pool, int64_t count, df_pool_fn *fn, const void *context);
/* The same, but of n threads each starts on every nth item, so that neighbouring items run at about
 * the same time: for reading a file from start to end, or for sharing an operand in the cache. */
void df_pool_run_interleaved(df_pool *pool, int64_t count, df_pool_fn *fn, const void *context);

#endif
