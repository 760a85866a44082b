/* A stage's programs and buffers on one device, held inside the budgets of host and device.
 *
 * Programs are added and buffers reserved, fitted to the budgets and allocated, and only then run.
 * Programs run one at a time and share a workspace. runtime/stage.h is the way to use it. */
#ifndef DF_RUNTIME_ENGINE_H
#define DF_RUNTIME_ENGINE_H

#include "runtime/card.h"
#include "runtime/device.h"
#include "runtime/read_order.h"

/* The peaks of all the engines that were given it. */
typedef struct df_usage {
    int64_t planned_bytes, device_bytes;
    int64_t observed_device_bytes; /* the most by which the free memory was seen to fall */
} df_usage;

typedef struct df_engine_options {
    int64_t budget;           /* bytes of host memory; 0: what is available */
    int64_t device_budget;    /* the same where the device has its own memory */
    bool hypothetical_budget; /* for plans alone: that budget may pass what is free */
    int64_t driver_bytes;     /* of host memory, for such a device's sake; 0: as it now says */
    df_compile_options compile;
    int64_t fixed_chunks[DF_CHUNK_GROUPS];
    bool spot_checks; /* in the first run of each program */
    /* These may be NULL. */
    df_read_ahead *reader;
    df_weight_store *kept; /* takes the weights, which otherwise go with the engine */
    df_card *card;         /* whose turn the caller has */
    df_usage *usage;
} df_engine_options;

/* The same options with what is 0 above filled in, from the memory that can be had now. */
df_engine_options df_engine_budgets(df_engine_options options, df_device *device);

/* The first two have a budget each. The last counts as the host's, and only a device with its own
 * memory has it: see `start_download`. */
typedef enum df_memory { DF_ON_HOST, DF_ON_DEVICE, DF_PINNED } df_memory;

/* Zeroed, it is closed. */
typedef struct df_engine {
    df_engine_options options; /* with the budgets filled in */
    df_device *device;
    df_memory_left memory; /* as the device was found, with evictable weights counted as free */
    df_arena arena;
    struct df_engine_program *programs;
    struct df_reservation *reservations;
    int64_t reserved_bytes[2]; /* buffers, and the overhead, by df_memory */
    int64_t outside_bytes;     /* of host memory, that the engine's user holds */
    df_weight_store own_weights;
    df_residency residency;
    df_read_order reads;
    int64_t weight_bytes;   /* on the device */
    int64_t preferred_rows; /* the largest chunks to try: the device's, unless they are lowered */
    int64_t workspace_bytes, chunk_limit;
    int64_t least_bytes[2]; /* by df_memory: what df_engine_fit named when it last failed */
    void *workspace;
    bool failed; /* a reservation could not be recorded */
    /* Set by a user that waits for the device often enough itself. Runs then do not. */
    bool paced_by_user;
    double unfenced_operations; /* of the runs since the latest of the `pace_fences` */
    unsigned pace_fences;
} df_engine;

void df_engine_open(df_engine_options options, df_device *device, df_engine *out);
void df_engine_close(df_engine *engine);
/* Drops all programs and buffers. */
void df_engine_reset(df_engine *engine);
/* Frees the device's buffers, and keeps the programs and the host's. After df_engine_rebudget, it
 * can be fitted and allocated again. */
void df_engine_release(df_engine *engine);
void df_engine_rebudget(df_engine *engine, df_engine_options options);

/* Compiles and takes over `graph`. The program lives as long as the engine. */
df_status df_engine_add(df_engine *engine, df_graph *graph, df_program **out, df_error *err);

/* Says that the program will run `runs` more times with `weights`. The most used weights stay on
 * the device. Those of the program's graph need not be named, and all others must be. */
void df_engine_expect(df_engine *engine, const df_program *program, const df_weight *weights,
                      int64_t runs);

/* df_engine_allocate will store the buffer's address in the pointer at `pointer`. Those
 * DF_ON_HOST start zeroed. */
void df_engine_reserve(df_engine *engine, df_memory where, int64_t bytes, void *pointer);
/* Counts host memory that the engine's user takes for it. */
void df_engine_count(df_engine *engine, int64_t bytes);

/* Chooses the largest chunks that fit. If none do, the error names the least budget that would. */
df_status df_engine_fit(df_engine *engine, df_error *err);
/* The bound on the process's own memory. Valid after df_engine_fit. */
int64_t df_engine_planned_bytes(const df_engine *engine);
/* The same for a device's own memory. */
int64_t df_engine_device_bytes(const df_engine *engine);
/* What bounds the device's buffers. */
int64_t df_engine_device_budget(const df_engine *engine);
/* Also builds every kernel, so that nothing is left to fail for that reason once the work starts.
 */
df_status df_engine_allocate(df_engine *engine, df_error *err);
/* Only lists the kernels of a fitted engine on a device with its own memory. They are then built
 * along with those of whichever engine is allocated next. */
df_status df_engine_survey(df_engine *engine, df_error *err);

/* Says that a run of `reads` is about to start, so that its weights and the next are read ahead. */
void df_engine_prefetch(df_engine *engine, const df_program *program, const df_weight *weights);
/* Brings the weights to the device, as a run would. */
df_status df_engine_load(df_engine *engine, const df_program *program, df_bindings *bindings,
                         df_error *err);

/* On a device with its own memory, it returns once the run before is done, so that progress and
 * cancelling keep up with the device. If weights are streamed, enough runs stay queued to last for
 * an upload. */
df_status df_engine_run(df_engine *engine, const df_program *program, df_bindings bindings,
                        const df_hooks *hooks, df_error *err);
/* Samples the resident memory and returns the highest seen on this device. An engine frees nothing
 * before it is reset or closed, and takes a sample then. */
int64_t df_engine_observe(df_engine *engine);

/* "bf16, int8": the kinds of activations that the programs' linears take. Attention counts if it
 * rounds F32 ones to BF16. */
df_text df_engine_activations(const df_engine *engine);

#endif
