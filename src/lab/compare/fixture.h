/* The weights and inputs that both sides of a comparison get. They are made once, with the options
 * that the sides share, and kept on the host. */
#ifndef DF_LAB_COMPARE_FIXTURE_H
#define DF_LAB_COMPARE_FIXTURE_H

#include "base/hash.h"
#include "tasks/job.h"

#define DF_MAX_FIXTURE_INPUTS 8

typedef struct df_fixture {
    df_job *job;
    const df_dit *dit;
    const df_packing *packing;
    int step, steps, block;
    bool whole_step;
    const char *stage; /* the one stage of the block that is run, or NULL for all */
    /* The graph's; for a step, each stream's rows and then its history. */
    df_bytes inputs[DF_MAX_FIXTURE_INPUTS];
} df_fixture;

/* Runs the job's workload up to its block or step, and reports what that is. All lives in the job's
 * arena, and its stage is left open and empty. */
df_status df_fixture_take(df_job *job, bool whole_step, df_fixture *out);
/* Runs a block's fixture on up to `stage`. */
df_status df_fixture_for_stage(const df_fixture *block, const char *stage, df_fixture *out);
/* The attention that `options` give this block at this step. */
df_attention_method df_fixture_attention(const df_fixture *fixture, const df_options *options);
/* Builds the block or stage under `options`, in a new graph on the block's weights of `dit`. */
void df_fixture_build(const df_fixture *fixture, const df_dit *dit, const df_options *options,
                      df_graph *graph);

#endif
