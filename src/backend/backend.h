/* What a back end provides. The runtime knows devices only through this table. */
#ifndef DF_BACKEND_BACKEND_H
#define DF_BACKEND_BACKEND_H

#include "base/team.h"
#include "ditfuse/plugin.h"
#include "graph/attention.h"
#include "graph/region.h"

/* The alignment of every buffer and of every tensor that the planner places in one. */
#define DF_BUFFER_ALIGNMENT 256

/* Another way to run a linear or attention, which `tune` may choose. */
typedef struct df_tuned_plan {
    const char *name;
    int values[3]; /* the back end's own */
    bool rounds;   /* differently from the default */
} df_tuned_plan;

enum { DF_SAMPLE_ROWS = 16 };

typedef struct df_row_sample {
    int count;
    int32_t rows[DF_SAMPLE_ROWS];
} df_row_sample;

/* Rows [S, H, C] as a fast attention reads them. If `normed`, through QK_NORM_ROPE. */
typedef struct df_attention_operand {
    df_tensor rows, weight, cosines, sines;
    float epsilon;
    bool normed;
} df_attention_operand;

/* Asks for exact attention on a few queries. */
typedef struct df_exact_rows {
    df_attention_operand q, k, v;
    const df_row_sample *sample;
    float *out; /* [sample, H, C], on the host */
} df_exact_rows;

/* A rehearsal gets ready for a launch, and a survey only lists the kernels that this will take, so
 * that they can be built side by side. In both, the addresses mean nothing. */
typedef enum df_launch_kind { DF_RUN, DF_REHEARSAL, DF_SURVEY } df_launch_kind;

/* One node, or one chunk of its rows, with its tensors in device memory. */
typedef struct df_launch {
    const df_node *node;
    const df_weight *weight; /* for a linear or a parameter */
    /* Where the device has its own memory: the weight there, and the node that it was loaded for.
     */
    void *weight_copy;
    const df_node *weight_user;
    const void *kernel; /* for a fused node: what `prepare` gave */
    df_tensor out;
    int64_t first_row;   /* of the node's result, at which `out` starts */
    const df_tensor *in; /* its inputs; after a fused node's come its further outputs */
    void *scratch;
    int64_t scratch_bytes;
    /* Where the device has its own memory, each launch is rehearsed before any runs. */
    df_launch_kind kind;
    const df_plugin_kernel *plugin; /* runs in place of the back end's kernel */
    /* If given, a back end with fast kernels that may never have met the device computes these rows
     * again with plain ones, and fails if they differ. They count from the first row of `out` or,
     * for a quantiser of attention, of its input. */
    const df_row_sample *spot_rows;
    const df_exact_rows *exact; /* if given, it is computed as well */
} df_launch;

/* How many keys the first query of an attention launch sees. Each later query sees one more, as far
 * as there are any. */
static inline int64_t df_launch_keys_seen(const df_launch *launch)
{
    const int64_t causal = launch->node->attrs.count;
    return causal ? causal + launch->first_row : launch->in[1].layout.shape.dims[0];
}

/* Rates measured on the device, as the limits that a kernel is held against. */
typedef struct df_ceilings {
    double float_operations; /* a second, counting a multiply-add as two */
    double int8_operations;
    double copy_bytes; /* read plus written, a second */
    /* On a GPU the first two are of its quickest instructions, and these of mma.sync. Else 0. */
    double mma_float_operations, mma_int8_operations;
    double bf16_operations; /* of a CPU with `fast_bf16`, whose first is of F32. Else 0. */
} df_ceilings;

#define DF_BRIEF_MEASURE_BYTES DF_MIB

/* Where a device's generated kernels came from. */
typedef struct df_kernel_counts {
    int compiled, cached;
    int unsaved;   /* of the compiled ones, because the cache could not be used */
    int fallbacks; /* programs that run without them, because they could not be built */
    double seconds;
} df_kernel_counts;

typedef struct df_spot_counts {
    int64_t launches;
    double worst_share; /* of its limit, that any row's error has been */
    double seconds;     /* with those of df_exact_rows */
} df_spot_counts;

enum { DF_EVENT_COUNT = 2 };

typedef struct df_device df_device;

typedef struct df_weight_room {
    int64_t copy;  /* a multiple of DF_BUFFER_ALIGNMENT */
    int64_t spare; /* needed only while it loads */
    int64_t form;  /* differs between any two ways of holding one weight */
} df_weight_room;

typedef struct df_memory_left {
    int64_t device;   /* that a job can have, counting the next; on a full card, less than that */
    int64_t overhead; /* that the device has taken there for itself */
    int64_t host;     /* the most that the process holds for the device's sake */
    int64_t
        reserve; /* of `device`, which a job leaves to others unless its budget says otherwise */
} df_memory_left;

/* A point in the order of a device's work, for which the host can wait. */
typedef enum df_fence {
    DF_FENCE_SLOT,                         /* one for each slot of streamed weights */
    DF_FENCE_PACE = DF_FENCE_SLOT + 2,     /* two, which take turns */
    DF_FENCE_DOWNLOAD = DF_FENCE_PACE + 2, /* set by `start_download` */
    DF_FENCE_IDLE,
    DF_FENCE_COUNT
} df_fence;

/* What a back end adds if its buffers are not host memory. */
typedef struct df_own_memory {
    df_memory_left (*left)(df_device *device);
    /* The same for all weights of one kind. `user` is a node that reads the weight. */
    df_weight_room (*weight_room)(const df_weight *weight, const df_node *user);
    /* Where such a copy holds a field of the weight as dense F32 values; -1 if it does not. */
    int64_t (*field_offset)(const df_weight *weight, const df_node *user, df_field field);
    /* Overlaps the work given so far, none of which may still use `copy`. Later work waits for it.
     */
    df_status (*load_weight)(df_device *device, const df_weight *weight, const df_node *user,
                             void *copy, void *spare, df_error *err);

    /* Moves the fence to the end of the work given so far. */
    df_status (*set_fence)(df_device *device, df_fence fence, df_error *err);
    /* Sleeps until the work before the fence is done. One that was never set has none. */
    df_status (*await_fence)(df_device *device, df_fence fence, df_error *err);

    /* Host memory that the device can write while it computes. */
    df_status (*allocate_pinned)(df_device *device, int64_t bytes, void **out, df_error *err);
    void (*release_pinned)(df_device *device, void *buffer);
    /* Copies to such memory, after the work given so far and beside later work. Until
     * DF_FENCE_DOWNLOAD has been awaited, nothing may write `from` or touch `to`. */
    df_status (*start_download)(df_device *device, void *to, const void *from, int64_t bytes,
                                df_error *err);
} df_own_memory;

/* How a main loop of attention is laid out on the device. */
typedef struct df_attention_schedule {
    const char *kernel;
    int64_t query_tile, key_tile;    /* of a thread block, or of one call of a CPU's kernel */
    int64_t warp_queries, warp_keys; /* of a warp, or in a CPU's registers */
    int64_t threads;                 /* of a thread block, or of the CPU */
    int64_t shared_bytes;            /* of a thread block, or a CPU thread's scratch */
    int64_t stages;                  /* tiles of keys in flight */
} df_attention_schedule;

/* Work runs in the order it is given. Only `download`, `seconds_between` and `await_fence` need
 * wait for it. */
typedef struct df_backend {
    const char *name;
    void (*close)(df_device *device);

    df_status (*allocate)(df_device *device, int64_t bytes, void **out, df_error *err);
    void (*release)(df_device *device, void *buffer);
    df_status (*upload)(df_device *device, void *to, const void *from, int64_t bytes,
                        df_error *err);
    df_status (*download)(df_device *device, void *to, const void *from, int64_t bytes,
                          df_error *err);
    const df_own_memory *own_memory; /* NULL: it works in host memory, on the mapped weights */

    /* Events are numbered from 0 to DF_EVENT_COUNT - 1. */
    void (*record)(df_device *device, int event);
    double (*seconds_between)(df_device *device, int first, int second);

    bool (*supports)(const df_device *device, const df_graph *graph, const df_node *node);
    /* Makes the kernel of a fused node, which a device with its own memory builds only when it is
     * rehearsed. It lives as long as the device. */
    df_status (*prepare)(df_device *device, const df_graph *graph, const df_node *node,
                         const df_observer *observer, const void **kernel, df_error *err);
    /* Enough for any launch of `node` whose result has at most `rows` along axis 0. */
    int64_t (*scratch_bytes)(const df_device *device, const df_graph *graph, const df_node *node,
                             int64_t rows);
    /* Allocates nothing. Unless the device has `fixed_chunks`, each row of the result is the same
     * whichever rows are launched with it. */
    df_status (*launch)(df_device *device, const df_launch *launch, df_error *err);

    /* Joins the devices of the device's team, all at once. NULL if MPI reaches its buffers. */
    df_status (*connect)(df_device *device, df_error *err);
    /* Sends and receives buffers. The other ranks have agreed to do their part. */
    df_status (*exchange)(df_device *device, const df_message *messages, int count, df_error *err);

    /* Of the latest launch of an ATTENTION or a FAST_ATTENTION. What a vendor's library does not
     * tell is 0. */
    df_attention_schedule (*attention_schedule)(const df_device *device);
    /* Starts or stops the capture of an attached profiler. NULL if the device has none. */
    df_status (*capture)(df_device *device, bool start, df_error *err);

    /* Lists the plans: index 0, 1, ... until NULL. They are one array of at most 32. */
    const df_tuned_plan *(*plan_at)(int index);
    /* Whether the node's plan makes any difference to this launch. */
    bool (*plan_differs)(df_device *device, const df_graph *graph, const df_launch *launch);

    /* Copies within `buffer`, which should be much larger than the caches. With no more than
     * DF_BRIEF_MEASURE_BYTES, it spends little time and is less exact. */
    df_ceilings (*measure)(df_device *device, void *buffer, int64_t bytes);
} df_backend;

/* The head of each back end's own device structure. */
struct df_device {
    const df_backend *backend;
    df_text name;
    const char *instruction_set;
    df_text kernels; /* the fast ones in use, where they can be switched */
    int ordinal;     /* among the machine's GPUs */
    df_team *team;   /* once it is connected */
    int threads;
    /* How heavy ops come by BF16: from activations that are stored so, or by rounding F32 ones. */
    bool multiplies_bf16, rounds_products;
    bool fast_bf16;     /* the second way is faster than F32 */
    bool softmax_bound; /* attention in INT8 is no faster than in BF16 */
    bool lacks_fp8;     /* so Sage2's V is F16 */
    /* Bit `1 << operand` is set where quantised activations run faster than float ones. */
    unsigned fast_operands;
    unsigned requantises; /* the same bits for what it can convert weights to */
    /* Chunks are best a multiple of `row_granule` and gain nothing beyond `preferred_rows`. */
    int64_t row_granule, preferred_rows;
    /* Its libraries may round differently for each shape, so a budget must not change the chunks.
     */
    bool fixed_chunks;
    df_region_limits limits;
    df_kernel_counts generated;
    df_spot_counts spot_checks;
    int64_t host_bytes;     /* that the device itself takes, such as thread stacks */
    int64_t observed_bytes; /* the process's highest resident memory that an engine has seen */
};

#endif
