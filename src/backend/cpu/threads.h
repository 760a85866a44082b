/* How a launch's memory and work are shared among the CPU's threads. */
#ifndef DF_BACKEND_CPU_THREADS_H
#define DF_BACKEND_CPU_THREADS_H

#include "backend/backend.h"

/* The scratch of a launch in which each thread wants `bytes`, a multiple of DF_CACHE_LINE. */
static inline int64_t df_cpu_scratch_of_threads(const df_device *device, int64_t bytes)
{
    return device->threads * bytes;
}

/* One thread's share of that. */
static inline char *df_cpu_thread_scratch(const df_device *device, const df_launch *launch,
                                          int thread)
{
    return (char *)launch->scratch + thread * (launch->scratch_bytes / device->threads);
}

#endif
