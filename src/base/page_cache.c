#include "base/page_cache.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/host.h"

#define SAMPLE_BYTES (4 * DF_MIB) /* that one page stands for */
#define IN_FLIGHT 8               /* samples that are being read while a rate is measured */
#define MEASURE_SECONDS 0.15

static int64_t page_bytes(void)
{
    return sysconf(_SC_PAGESIZE);
}

static char *page_of(const void *address)
{
    return (char *)address - (uintptr_t)address % (uintptr_t)page_bytes();
}

static df_bytes piece_of(df_bytes range, int64_t first, int64_t most)
{
    return (df_bytes){(const char *)range.data + first, df_min(most, range.size - first)};
}

void df_page_cache_advise(df_bytes range)
{
    char *start = page_of(range.data);
    const int64_t size = (const char *)range.data + range.size - start;
    for (int64_t first = 0; first < size; first += DF_ADVICE_BYTES)
        (void)madvise(start + first, (size_t)df_min(DF_ADVICE_BYTES, size - first), MADV_WILLNEED);
}

/* Judged in the middle, since the ends may have come in with their neighbours. */
static bool is_missing(df_bytes sample)
{
    unsigned char cached = 1;
    return mincore(page_of((const char *)sample.data + sample.size / 2), 1, &cached) == 0 &&
           !(cached & 1);
}

int64_t df_page_cache_missing(df_bytes range)
{
    int64_t missing = 0;
    for (int64_t first = 0; first < range.size; first += SAMPLE_BYTES) {
        const df_bytes sample = piece_of(range, first, SAMPLE_BYTES);
        missing += is_missing(sample) ? sample.size : 0;
    }
    return missing;
}

static void wait_for(df_bytes sample)
{
    for (int64_t at = 0; at < sample.size; at += DF_ADVICE_BYTES)
        (void)((const volatile char *)sample.data)[at];
}

double df_page_cache_read_rate(const df_bytes *ranges, int count)
{
    df_bytes in_flight[IN_FLIGHT] = {0};
    int64_t bytes = 0, turn = 0;
    const double start = df_host_seconds();
    for (const df_bytes *range = ranges; range < ranges + count; range++)
        for (int64_t first = 0; first < range->size && df_host_seconds() - start < MEASURE_SECONDS;
             first += SAMPLE_BYTES) {
            const df_bytes sample = piece_of(*range, first, SAMPLE_BYTES);
            if (!is_missing(sample))
                continue;
            wait_for(in_flight[turn % IN_FLIGHT]);
            df_page_cache_advise(sample);
            in_flight[turn++ % IN_FLIGHT] = sample;
            bytes += sample.size;
        }
    for (int i = 0; i < IN_FLIGHT; i++)
        wait_for(in_flight[(turn + i) % IN_FLIGHT]);
    return bytes < SAMPLE_BYTES ? 0 : (double)bytes / (df_host_seconds() - start);
}
