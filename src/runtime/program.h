/* A graph compiled for a device: passes applied, order fixed, memory planned. */
#ifndef DF_RUNTIME_PROGRAM_H
#define DF_RUNTIME_PROGRAM_H

#include "backend/backend.h"
#include "base/hash.h"
#include "runtime/schedule.h"
#include "runtime/spot_check.h"

/* Where the device multiplies BF16, all but F32 use that for what is not quantised. */
typedef enum df_precision {
    DF_PRECISION_AUTO, /* native where the device runs that faster */
    DF_PRECISION_F32,
    DF_PRECISION_NATIVE,
    DF_PRECISION_BF16,
    DF_PRECISION_INT8, /* these two requantise the weights */
    DF_PRECISION_FP8
} df_precision;

/* Whether a CPU's heavy ops multiply BF16 where they do not multiply integers. */
bool df_rounds_products(const df_device *device, df_precision precision);

typedef struct df_compile_options {
    df_precision precision;
    unsigned fusions;          /* df_fusion bits */
    int max_depth, max_arrays; /* of a region; 0 for the device's own limits */
    int64_t least_region_elements;
    const df_observer *observer; /* told when generated kernels cannot be built or cached */
} df_compile_options;

/* The most rows of a chunk. `fixed[group]`, where it is not 0, is used exactly; elsewhere rows are
 * shared evenly among chunks of at most `limit`. */
typedef struct df_chunking {
    int64_t limit;
    int64_t fixed[DF_CHUNK_GROUPS];
} df_chunking;

/* Where a node's result and its kernel's scratch memory lie in the workspace, counting from the end
 * of the threads' scratch. */
typedef struct df_slot {
    int64_t result, scratch, scratch_bytes;
    bool uses_thread_scratch; /* in place of any of its own */
    int output; /* the first of the caller's outputs that lies in this memory, or -1 */
    /* A parameter that the device's copy of the weights holds as it is needed is not launched. Its
     * `result` then counts from the start of that copy. */
    bool in_weights;
    const void *kernel;
    const df_plugin_kernel *plugin; /* then `scratch_bytes` is what that asked for */
} df_slot;

/* Where a weight lies in the device's copy of a program's weights. */
typedef struct df_weight_place {
    const df_node *user; /* NULL if the program does not read it */
    int64_t offset;
} df_weight_place;

typedef struct df_program {
    df_device *device;
    df_graph graph;
    df_arena arena;
    df_schedule schedule;
    double operations;    /* of one run */
    df_message *messages; /* room for those of any of its exchanges */
    /* Set where the device has its own memory. */
    df_weight_place *weight_places;
    df_weight_room weight_room;
    df_digest weight_layout; /* of that copy; no activation's size has a part in it */
    /* Set by df_program_lay_out. */
    df_slot *slots;      /* by value */
    int64_t *chunk_rows; /* by stretch */
    int64_t workspace_bytes;
    /* The workspace starts with an equal part for each of a CPU's threads, which nothing else ever
     * uses. So its pages are first touched by that thread, and lie in the memory of its socket. */
    int64_t thread_scratch_bytes;
} df_program;

/* `limits` with the options' own in place of theirs. */
df_region_limits df_limits_with(df_region_limits limits, const df_compile_options *options);

/* If a device with an interpreter cannot build generated kernels, the program runs without them and
 * gives the same results. Takes over `graph`, whether or not it succeeds. Free `out` after a
 * failure too. */
df_status df_program_compile(df_device *device, df_graph *graph, df_compile_options options,
                             df_program *out, df_error *err);
void df_program_free(df_program *program);

/* Lays out the workspace from shapes alone. May be called again with another chunking. */
df_status df_program_lay_out(df_program *program, const df_chunking *chunking, df_error *err);
/* Raises the threads' scratch of a program that is laid out to that of another, so that each thread
 * keeps its part when the two share a workspace. */
void df_program_widen_thread_scratch(df_program *program, int64_t bytes);

/* How many of its nodes are kernels, as df_node_is_kernel counts them. */
int df_program_kernel_count(const df_program *program);

/* Whether the program can run with these weights in place of its graph's. */
bool df_program_accepts(const df_program *program, const df_weight *weights);

/* Whether a device's copy of the weights of one would serve the other. */
bool df_programs_place_weights_alike(const df_program *a, const df_program *b);

/* Called around every launch. `share` is the part of the node's rows that the launch did. */
typedef struct df_hooks {
    void *user;
    void (*before)(void *user);
    df_status (*after)(void *user, const df_program *program, const df_node *node, double share,
                       df_error *err);
    /* If given, it is called in place of the back end's. */
    df_status (*launch)(void *user, const df_launch *launch, df_error *err);
} df_hooks;

/* Each is a device buffer; an output that lies in an input or an earlier output is not used.
 * Row indices in them must be in range. */
typedef struct df_bindings {
    void *const *inputs;
    void *const *outputs;
    const df_weight *weights;
    void *weight_copy; /* where the device has its own memory */
    df_run_checks checks;
} df_bindings;

/* Allocates nothing, and need not wait for the device. `hooks` may be NULL. */
df_status df_program_run(const df_program *program, void *workspace, df_bindings bindings,
                         const df_hooks *hooks, df_error *err);
/* Has the device build, or only list, all that such a run needs, and if `checked` all that its
 * checks do. `buffer` is aligned like the device's buffers, and is left alone. */
df_status df_program_rehearse(const df_program *program, df_launch_kind kind, bool checked,
                              void *buffer, const df_weight *weights, df_error *err);

#endif
