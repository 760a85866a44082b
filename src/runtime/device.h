/* Choosing and opening a device. */
#ifndef DF_RUNTIME_DEVICE_H
#define DF_RUNTIME_DEVICE_H

#include "backend/backend.h"
#include "base/json.h"

/* Zeroed, it means "auto" with every available core. */
typedef struct df_device_options {
    const char *name; /* "auto", "cpu", "cuda" or "cuda:N" */
    int threads;
    unsigned paths_off;          /* df_cuda_path bits */
    const df_observer *observer; /* outlives the device */
    int local_rank; /* "auto" and "cuda" take that GPU, counting round those that are visible */
} df_device_options;

/* "auto" is the first GPU if the machine has one, and fails if that cannot be used; else the CPU.
 */
df_status df_device_open_with(const df_device_options *options, df_device **out, df_error *err);
df_status df_device_open(const char *name, int threads, df_device **out, df_error *err);
/* One thread of the CPU on its plainest kernels, against which others can be held. */
df_status df_device_open_portable(df_device **out, df_error *err);
void df_device_close(df_device *device);

/* "cpu, avx2, 8 threads" */
df_text df_device_text(const df_device *device);
/* What decides how results round, beside the options. */
df_text df_device_arithmetic(const df_device *device);

/* Reads a value of --cuda-paths, such as "all,-cudnn", as the paths that it leaves out. */
df_status df_device_parse_paths(const char *text, unsigned *paths_off, df_error *err);
/* A new object of name to version: a GPU's driver, and the libraries that were found for the paths
 * that are not off. Empty for a CPU. */
json_t *df_device_library_versions(const df_device *device, unsigned paths_off);
/* Compiling a mode of attention switches on its path on a GPU. This switches those off again, so
 * that `device->kernels` is as it was after opening. Programs that use them must not run again. */
void df_device_forget_attention(df_device *device);

/* All ranks of `team` call these together. `point` is as for df_team_agree. */
df_status df_device_connect(df_device *device, df_team *team, df_error *err);
df_status df_device_exchange(df_device *device, int64_t point, const df_message *messages,
                             int count, df_error *err);

#endif
