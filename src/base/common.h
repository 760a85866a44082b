/* Small integer helpers. Every size and offset in ditfuse is 64-bit. */
#ifndef DF_BASE_COMMON_H
#define DF_BASE_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DF_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define DF_PRINTF(fmt, first) __attribute__((format(printf, fmt, first)))

#define DF_KIB INT64_C(1024)
#define DF_MIB (DF_KIB * DF_KIB)
#define DF_GIB (DF_MIB * DF_KIB)
#define DF_CACHE_LINE 64

typedef struct df_bytes {
    const void *data;
    int64_t size;
} df_bytes;

static inline int64_t df_min(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

static inline int64_t df_max(int64_t a, int64_t b)
{
    return a > b ? a : b;
}

static inline int64_t df_div_up(int64_t a, int64_t b)
{
    return (a + b - 1) / b;
}

static inline int64_t df_round_up(int64_t a, int64_t b)
{
    return df_div_up(a, b) * b;
}

/* The size of the pieces when `total` is cut as evenly as multiples of `granule` allow into
 * the fewest pieces of at most `limit`, itself a multiple of `granule`. */
static inline int64_t df_even_piece(int64_t total, int64_t limit, int64_t granule)
{
    return df_round_up(df_div_up(total, df_max(df_div_up(total, limit), 1)), granule);
}

#endif
