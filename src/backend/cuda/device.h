/* What the parts of the CUDA back end share.
 *
 * The first failure is kept in the device, and makes all work after it do nothing until
 * df_cuda_status hands it over. So the drivers of ops return nothing. */
#ifndef DF_BACKEND_CUDA_DEVICE_H
#define DF_BACKEND_CUDA_DEVICE_H

#include "backend/cuda/cuda.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/kernels/arguments.h"
#include "base/cache.h"
#include "base/pool.h"

#define DF_LIBRARY_WORKSPACE (32 * DF_MIB)

/* The H100's architecture, the only one that has wgmma. */
enum { DF_HOPPER = 90 };

enum { DF_RING_PIECES = 3, DF_MAX_SPANS = DF_MAX_OPERANDS + 4 };

/* Pinned memory that copies on one stream pass through. */
typedef struct df_ring {
    void *stream;
    char *memory;
    int64_t piece_bytes, used;
    void *copied[DF_RING_PIECES]; /* events */
    int64_t turn;
} df_ring;

typedef struct df_cuda_kernel {
    struct df_cuda_kernel *next;
    char *name, *variant;
    const char *file;
    int shared_bytes; /* the most that a launch has opted in to */
    bool for_hopper;
    bool surveyed;   /* it is to be built along with the next that is needed */
    df_cached cubin; /* between building and loading */
    void *module, *function;
    int registers, local_bytes; /* of a thread */
} df_cuda_kernel;

/* How a plan departs from a GEMM's usual kernel. */
typedef struct df_cuda_choice {
    bool half_tiles, tall_tiles, wide_tiles;
    int algorithm; /* among cuBLASLt's suggestions, from 0 */
} df_cuda_choice;

typedef struct df_cuda {
    df_device device;
    const df_observer *observer;
    int handle, architecture, multiprocessors;
    bool has_watchdog, shares_desktop, integrated, faulted, lacked_memory;
    df_text target; /* for NVRTC */
    void *context;
    df_ring transfers, weights; /* their streams are the main one and the weights' */
    void *stream;               /* where launches go */
    void *download_stream;
    void *timers[DF_EVENT_COUNT], *fences[DF_FENCE_COUNT], *handover;
    df_pool *pool;
    int compiling_threads;

    unsigned wanted_paths, paths, used, warned;
    const char *obstacles[DF_PATH_COUNT];
    bool bounds_waits;              /* a kernel that waits too long on an mbarrier faults */
    df_attention_schedule schedule; /* of the latest attention */
    df_cuda_kernel *kernels;
    struct df_cuda_region *regions;
    struct df_cublaslt *cublaslt;
    struct df_cudnn *cudnn;
    void *nccl; /* the communicator */
    void *library_workspace;

    /* Of the current launch. */
    df_cuda_choice wanted, met;
    bool rehearsing, surveying; /* kernels are not launched; nor even built */
    const df_row_sample *spot_rows;
    int64_t first_row;
    df_cuda_span spans[DF_MAX_SPANS];
    int span_count;
    df_status status;
    df_error error;
} df_cuda;

static inline bool df_cuda_has(const df_cuda *cuda, df_cuda_path path)
{
    return cuda->paths >> path & 1;
}

/* calls.c */

/* Makes the device's context the thread's until the end of the scope, and then gives the caller's
 * back. Each function through which the runtime reaches the driver starts with it, so that any
 * thread may use the device, beside other users of CUDA. */
#define DF_IN_CONTEXT(cuda)                                                                        \
    __attribute__((cleanup(df_cuda_leave), unused)) const df_cuda_entry entry = df_cuda_enter(cuda)

typedef struct df_cuda_entry {
    void *callers_context;
    bool switched;
} df_cuda_entry;

df_cuda_entry df_cuda_enter(df_cuda *cuda);
void df_cuda_leave(const df_cuda_entry *entry);

/* Keeps a CUresult that is a failure. Returns whether all is still well. */
bool df_cuda_check(df_cuda *cuda, int result, const char *doing);
#define DF_CU(cuda, function, ...)                                                                 \
    ((cuda)->status == DF_OK && df_cuda_check(cuda, df_cu.function(__VA_ARGS__), "cu" #function))
void df_cuda_fail(df_cuda *cuda, const char *format, ...) DF_PRINTF(2, 3);
df_status df_cuda_status(df_cuda *cuda, df_error *err);
/* Says once that a path has given way to the next. */
void df_cuda_fall_back(df_cuda *cuda, df_cuda_path path, const char *why);

/* Adds to what the launches of the current op may touch. */
void df_cuda_allow(df_cuda *cuda, const void *address, int64_t bytes, bool written);
/* Call before each launch. Returns whether to go ahead with it. */
bool df_cuda_begin_work(df_cuda *cuda);

/* kernels.c */

typedef enum df_cuda_file {
    DF_CU_GEMM,
    DF_CU_HOPPER_GEMM,
    DF_CU_EPILOGUE,
    DF_CU_CONVOLUTION,
    DF_CU_PLAIN_GEMM,
    DF_CU_DECODE,
    DF_CU_EXPAND,
    DF_CU_FLASH,
    DF_CU_PLAIN_ATTENTION,
    DF_CU_PREPARE,
    DF_CU_ROUTE,
    DF_CU_TILES,
    DF_CU_FAST,
    DF_CU_HOPPER_ATTENTION,
    DF_CU_ROWS,
    DF_CU_ROPE,
    DF_CU_GATE,
    DF_CU_BACKWARD,
    DF_CU_MOVE,
    DF_CU_UNFOLD,
    DF_CU_SNAKE,
    DF_CU_SPIN,
    DF_CU_HOPPER_SPIN,
    DF_CU_SPOT_EPILOGUE,
    DF_CU_SPOT_ATTENTION,
    DF_CU_SPOT_TILES,
    DF_CU_FILE_COUNT
} df_cuda_file;

typedef struct df_grid {
    int64_t blocks;
    int threads;
    int64_t layers; /* along y; 0 means 1 */
    int shared_bytes;
    bool has_tensor_maps; /* among the arguments */
} df_grid;

/* A thread for each of `count` things. */
static inline df_grid df_grid_for(int64_t count)
{
    return (df_grid){df_div_up(count, 256), 256};
}

/* The function `name` of a file, which is built when it is first launched. `variant` defines its
 * macros: "OUT=bf16 RUN=8". NULL after a failure. */
df_cuda_kernel *df_cuda_kernel_of(df_cuda *cuda, df_cuda_file file, const char *name,
                                  const char *variant);
/* The same for generated `text`, which follows the maths routines. */
df_cuda_kernel *df_cuda_generated_kernel(df_cuda *cuda, const char *name, const char *text);
/* The same for a plug-in's `source`, which stands alone and is built at once. The second only
 * builds it. */
df_cuda_kernel *df_cuda_foreign_kernel(df_cuda *cuda, const char *name, const char *source);
void df_cuda_build_foreign(df_cuda *cuda, const char *source);
/* Compiles a kernel, or finds it in the cache. Any thread may call it. */
df_status df_cuda_cubin_of(const df_cuda *cuda, const df_cuda_kernel *kernel, df_cached *out,
                           df_error *err);
/* Builds and loads a kernel if need be, or in a survey lists it. Returns whether it can be
 * launched. */
bool df_cuda_load_kernel(df_cuda *cuda, df_cuda_kernel *kernel);
void df_cuda_launch(df_cuda *cuda, df_cuda_kernel *kernel, df_grid grid, const void *arguments,
                    size_t bytes);
void df_cuda_unload_kernels(df_cuda *cuda);
df_text df_cuda_kernels_digest(void);

/* transfer.c */

void df_ring_open(df_cuda *cuda, df_ring *ring, int64_t piece_bytes);
void df_ring_close(df_ring *ring);
/* Pinned room for `bytes`, at most a piece, for one copy on the ring's stream. NULL after a
 * failure. */
char *df_ring_take(df_cuda *cuda, df_ring *ring, int64_t bytes);
/* The most whole units that a take can have without leaving the rest of a piece unused; at least 1.
 */
int64_t df_ring_units(const df_ring *ring, int64_t unit);
/* Later work on the stream `next` waits for all that `first` has been given. */
void df_cuda_order_streams(df_cuda *cuda, void *first, void *next);
df_status df_cuda_upload(df_device *device, void *to, const void *from, int64_t bytes,
                         df_error *err);
df_status df_cuda_download(df_device *device, void *to, const void *from, int64_t bytes,
                           df_error *err);
df_status df_cuda_start_download(df_device *device, void *to, const void *from, int64_t bytes,
                                 df_error *err);
/* Puts a few host bytes on the device, in order with the launches. */
void df_cuda_write(df_cuda *cuda, void *to, const void *from, int64_t bytes);

/* weights.c */

int64_t df_cuda_field_offset(const df_weight *weight, const df_node *user, df_field field);

/* paths.c */

/* The most error that a spot check takes from a path. */
double df_cuda_spot_limit(df_cuda_path path);

/* path_names.c */

/* The value of --cuda-paths that takes `path` from those that are wanted. */
df_text df_cuda_paths_without(const df_cuda *cuda, df_cuda_path path);

/* ceilings.c */

df_ceilings df_cuda_measure(df_device *device, void *buffer, int64_t bytes);

#endif
