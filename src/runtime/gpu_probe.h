/* Finding out which GPUs and libraries the machine has, and whether they work.
 * `paths_off` is as in df_device_options. */
#ifndef DF_RUNTIME_GPU_PROBE_H
#define DF_RUNTIME_GPU_PROBE_H

#include "base/json.h"
#include "runtime/verdict.h"

#define DF_MAX_GPU_PATHS 32

/* If the GPU does not open, all but `device` and `whole` is zero. */
typedef struct df_gpu_findings {
    df_text device; /* as --device names it */
    df_text name, instruction_set;
    int64_t free_bytes;
    df_verdict whole; /* whether it opened, and came through the tests still usable */
    int path_count;
    struct {
        const char *name;
        df_verdict verdict;
    } paths[DF_MAX_GPU_PATHS];
} df_gpu_findings;

int df_gpu_count(void);
/* Opens a GPU, runs every self-test anew and closes it. A GPU that cannot be used is a finding, so
 * the only failure is DF_CANCELLED. `out` is filled even then. */
df_status df_gpu_probe(int number, unsigned paths_off, const df_observer *observer,
                       df_gpu_findings *out, df_error *err);
/* For the driver and each library, by name: `found`, and `version` and `path`, or `advice`. */
json_t *df_gpu_probe_libraries(unsigned paths_off);

#endif
