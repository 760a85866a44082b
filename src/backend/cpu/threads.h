/* How a launch's memory and work are shared among the CPU's threads. */
#ifndef DF_BACKEND_CPU_THREADS_H
#define DF_BACKEND_CPU_THREADS_H

#include "backend/cpu/drivers.h"

/* Fewer elements take about as long as handing them to another thread does. */
#define DF_CPU_LEAST_PIECE 8192
/* So that a thread that is late or slow can leave some of its work to others. */
#define DF_CPU_PIECES_PER_THREAD 4

/* How many of `count` units, each of `elements`, go into one item of memory-bound work. It depends
 * on the thread count, so no result may depend on it. */
static inline int64_t df_cpu_piece(const df_device *device, int64_t count, int64_t elements)
{
    const int64_t even = count / DF_CPU_PIECES_PER_THREAD / device->threads;
    const int64_t each = df_max(elements, 1);
    return df_max(df_min(df_max(even, DF_CPU_LEAST_PIECE / each), DF_CPU_PIECE / each), 1);
}

/* The scratch of a launch in which each thread wants `bytes`, a multiple of DF_CACHE_LINE. */
static inline int64_t df_cpu_scratch_of_threads(const df_device *device, int64_t bytes)
{
    return device->threads * bytes;
}

/* One thread's share, which may be more than it wanted. All linears and attentions of a stage get
 * the same scratch, so a thread finds the same pages each time; no other thread should touch them.
 */
static inline char *df_cpu_thread_scratch(const df_device *device, const df_launch *launch,
                                          int thread)
{
    return (char *)launch->scratch + thread * (launch->scratch_bytes / device->threads);
}

#endif
