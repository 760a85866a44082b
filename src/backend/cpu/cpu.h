/* The CPU back end. */
#ifndef DF_BACKEND_CPU_CPU_H
#define DF_BACKEND_CPU_CPU_H

#include "backend/backend.h"
#include "backend/cpu/kernels.h"

typedef enum df_cpu_feature {
    DF_CPU_AVX2 = 1,
    DF_CPU_AVX512 = 2,
    DF_CPU_VNNI = 4,
    DF_CPU_BF16 = 8,
    /* Any BF16 dot product that it has issues as often as an FMA, and so does twice the work. That
     * holds for AMD's. Intel's issue half as often, or less. */
    DF_CPU_QUICK_BF16 = 16,
    DF_CPU_AMX = 32
} df_cpu_feature;

/* The fastest table for a CPU with those features, within a cap unless that is NULL or empty. It
 * calls `allow_tiles` only if it would take AMX. */
df_status df_cpu_kernels_for(unsigned features, bool (*allow_tiles)(void), const char *cap,
                             const df_cpu_kernels **out, df_error *err);

/* Whether this CPU and its operating system can run a table. */
bool df_cpu_can_run(const df_cpu_kernels *kernels);
/* The fastest table that can run here, within the cap that DITFUSE_CPU sets. */
df_status df_cpu_choose_kernels(const df_cpu_kernels **out, df_error *err);

/* `threads` is 0 for every available core. */
df_status df_cpu_open(const df_cpu_kernels *kernels, int threads, df_device **out, df_error *err);

#endif
