/* The order in which a stage reads its weights, and keeping the disk a window ahead of it.
 *
 * A stage goes round its list until each entry has had its runs. */
#ifndef DF_RUNTIME_READ_ORDER_H
#define DF_RUNTIME_READ_ORDER_H

#include "base/read_ahead.h"
#include "runtime/residency.h"

#define DF_MOST_RANGES 128

/* The first large arrays of some weights. Zeroed, it is empty. */
typedef struct df_ranges {
    df_bytes of[DF_MOST_RANGES];
    int count;
} df_ranges;

/* Ignores a range that is small or finds no room. */
void df_ranges_add(df_ranges *ranges, df_bytes range);

/* The weights of one run of a program. */
typedef struct df_read {
    struct df_read *next;
    const df_program *program;
    const df_weight *weights;
    int64_t runs, runs_left;
    int64_t bytes, requested;
} df_read;

/* Zeroed, it is empty. */
typedef struct df_read_order {
    df_read *first, *last;
    const df_ranges *following; /* what the later stages read first; may be NULL */
    int64_t following_requested;
    int64_t window; /* 0 until df_read_order_limit */
    bool rereads;   /* the cache cannot hold all that the stage comes back to */
} df_read_order;

/* Appends the weights that `program` reads. False if memory ran out. */
bool df_read_order_add(df_read_order *order, df_arena *arena, const df_program *program,
                       const df_weight *weights, int64_t runs);
/* Calls `visit` on each array that the device does not hold, in order. */
void df_read_order_visit(const df_read_order *order, const df_residency *residency,
                         df_bytes_fn *visit, void *user);
/* The bytes that are read from the files in more than one run. */
int64_t df_read_order_repeated_bytes(const df_read_order *order, const df_residency *residency);
/* The mean of the runs, weighted by bytes. */
double df_read_order_rounds(const df_read_order *order);

/* How far to read ahead when the page cache can have `cache_bytes`: so little of it that no page is
 * evicted between being read and being used. */
int64_t df_read_window(int64_t cache_bytes);
void df_read_order_limit(df_read_order *order, const df_residency *residency, int64_t cache_bytes);
/* Counts a run that is about to start, and requests the window that starts with its weights. Those
 * that the device holds are left out, and so are those that must still be in the cache. */
void df_read_order_advance(df_read_order *order, const df_residency *residency,
                           df_read_ahead *reader, const df_program *program,
                           const df_weight *weights);

#endif
