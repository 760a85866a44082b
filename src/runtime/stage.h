/* What the stages of a clip share. They run one after another on one device, each on an engine of
 * its own, and a stage frees all that it took before it returns. */
#ifndef DF_RUNTIME_STAGE_H
#define DF_RUNTIME_STAGE_H

#include "pipeline/plan/estimate.h"

/* What a stage needs at its peak, and its work. */
typedef struct df_cost {
    int64_t host_bytes, device_bytes;
    int64_t least_bytes[2]; /* by df_memory; set only when that budget was too small */
    double operations;
    double weight_bytes; /* read from the files, once */
} df_cost;

/* A stage is called twice with the same sizes: to plan, and to run. */
typedef struct df_stage_context {
    df_device *device;
    df_engine_options engine;
    int64_t held_bytes; /* of host memory, by the rest of the job */
    /* Only compile, fit the budgets and fill `cost`. No weight, input or output is touched, and
     * their pointers may be NULL. */
    bool plan_only;
    df_cost *cost;
    const df_observer *observer;
    df_error *err;
    /* Either may be NULL. The first is filled while planning, and does read some weights. */
    df_estimate *estimate;
    const df_ranges *following; /* what later stages read first */
} df_stage_context;

/* Close the engine with df_engine_close. All the stage's host memory must be reserved or counted.
 */
void df_stage_open(const df_stage_context *setting, df_engine *engine);
/* Fits the engine, raises the cost's peaks to its own, and allocates unless only planning. */
df_status df_stage_fit(const df_stage_context *setting, df_engine *engine);
/* The second of those, given the `status` of df_engine_fit, which it passes on. */
df_status df_cost_add_fit(df_cost *cost, const df_engine *engine, df_status status);
/* df_engine_expect, which also adds that work to the cost and the weights to the engine's `reads`.
 * Call it in the order in which the programs first run. */
void df_cost_expect(df_cost *cost, df_engine *engine, const df_program *program,
                    const df_weight *weights, int64_t runs);
/* The same for the setting's cost. */
void df_stage_expect(const df_stage_context *setting, df_engine *engine, const df_program *program,
                     const df_weight *weights, int64_t runs);

/* Progress through a stage's expected operations. */
typedef struct df_meter {
    const df_observer *observer;
    df_progress progress;
    double done, total;
} df_meter;

/* Hooks that report after each launch, and through which the observer can cancel. */
df_hooks df_meter_hooks(df_meter *meter);

#endif
