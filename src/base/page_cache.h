/* Mapped files and the system's page cache. */
#ifndef DF_BASE_PAGE_CACHE_H
#define DF_BASE_PAGE_CACHE_H

#include "base/common.h"

/* Linux cuts one piece of advice to the disk's read-ahead size, which is seldom less than this. */
#define DF_ADVICE_BYTES (128 * DF_KIB)

/* Starts reading `range` into the cache, and waits only while the disk's queue is full. The bytes
 * are not touched, so they need not be mapped any more. */
void df_page_cache_advise(df_bytes range);
/* How much of `range` is not in the cache, judged by a page in every few megabytes. Linux tells
 * only those who own the file or may write it; for others, and for unmapped bytes, this is 0. */
int64_t df_page_cache_missing(df_bytes range);
/* Reads missing parts of the ranges for a moment, and returns the bytes a second; 0 if too little
 * is missing to tell. */
double df_page_cache_read_rate(const df_bytes *ranges, int count);

#endif
