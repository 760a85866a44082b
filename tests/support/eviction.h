/* Files that are not in the page cache, and watching them come back. */
#ifndef DF_TESTS_SUPPORT_EVICTION_H
#define DF_TESTS_SUPPORT_EVICTION_H

#include "base/file.h"
#include "support/scratch.h"

/* A group's setup: scratch_enter, but in the build folder, since /tmp may be held in memory. */
int enter_on_disk(void **state);

/* Takes the file out of the page cache. None of its pages may be mapped in. */
void evict(const char *path);
/* Writes a file of that size, evicts it and maps it. */
df_mapping map_evicted(const char *path, int64_t size);

/* Counts the whole pages of `range` that are in the cache, in bytes. */
int64_t cached_bytes(df_bytes range);
/* Waits for reads that have been started. False if a page is still not there. */
bool becomes_cached(df_bytes range);

/* The system may drop a page at any time, and some do so even with memory to spare. So an attempt
 * returns false if it finds too little in the cache, and starts afresh. Finding too much is a
 * failure at once. A page that the product never asks for is missing in every attempt. */
#define require_in_some_attempt(attempt)                                                           \
    for (int made = 1; !(attempt); made++)                                                         \
    require(made < 8, "%s", "pages are missing from the cache in every " #attempt)

#endif
