/* One side of a comparison: a job of its own, with its own options, device and memory. */
#ifndef DF_LAB_COMPARE_SIDE_H
#define DF_LAB_COMPARE_SIDE_H

#include "lab/compare/difference.h"
#include "lab/compare/fixture.h"

#define DF_MAX_RESULTS 2

/* Zeroed, it is closed. It must not move while it is open. */
typedef struct df_side {
    df_job job;
    const df_fixture *fixture;
    const char *name; /* before its notes and errors */
    df_observer observer;
    df_progress progress; /* that is reported while it runs */

    const df_dit *dit;
    df_stack stack; /* of a block or a stage */
    df_block_call call;
    const df_program *program;
    df_denoiser denoiser; /* of a step */
    df_result results[DF_MAX_RESULTS];
    int result_count;
    int32_t *exact_pairs; /* a sparse attention's last output */
    double seconds;
} df_side;

/* Applies `words`, such as "--fusion off --threads=1", on top of `shared`. Free `out->strings`,
 * after a failure too. */
df_status df_side_options(const df_options *shared, const char *words, df_options *out,
                          df_error *err);

/* A side is opened, compiled, allocated and then run. Close it after a failure too. */

/* Unless a budget was given, it may take one part in `sharers` of the free memory. With `plans`,
 * it uses those and not the stored ones. */
df_status df_side_open(const df_fixture *fixture, const char *name, const char *words,
                       const df_tuning *plans, int sharers, df_side *out);
df_status df_side_compile(df_side *side);
df_status df_side_allocate(df_side *side);
/* Runs from the fixture's inputs, and sets `seconds`. `hooks` are for a whole block, or NULL. */
df_status df_side_run(df_side *side, const df_hooks *hooks);
/* Brings the last run's `results` to the host. */
df_status df_side_collect(df_side *side);
/* After that, completes the job's report. */
void df_side_report(df_side *side);
void df_side_close(df_side *side);

#endif
