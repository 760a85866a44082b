/* The model and request that a profile runs: a checkpoint or random blocks, with seeded inputs or
 * a trace. */
#ifndef DF_LAB_WORKLOAD_H
#define DF_LAB_WORKLOAD_H

#include "models/dit/request.h"
#include "tasks/job.h"

/* Opens `paths[0]`, or without one a random model of --blocks. That lives in shared memory and is
 * mapped as a file would be, so like a checkpoint it does not count towards the budget. */
df_status df_workload_model(df_job *job, const df_dit **out);
/* The sizes that --rows or the size options ask for. */
df_status df_workload_request(const df_job *job, int64_t text_dim, df_request *out);

/* It lives in the job's arena, with the request's values. */
typedef struct df_workload {
    df_job *job;
    const df_dit *dit;
    df_request request;
    df_denoiser denoiser;
    double compile_seconds;
} df_workload;

/* Finds the model and the request's sizes. Afterwards the job's options hold a valid
 * `sampler_step` and `block_index`, which with --trace are the trace's. */
df_status df_workload_open(df_job *job, df_workload **out);
/* Makes the denoiser, and takes the steps before `sampler_step`. `add` and `user` are as in a
 * df_denoiser_setup. */
df_status df_workload_start(df_workload *workload,
                            df_status (*add)(df_denoiser *denoiser, void *user), void *user);
/* Then leaves the inputs of block `block_index` on the device. */
df_status df_workload_reach_block(df_workload *workload);

#endif
