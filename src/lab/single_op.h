/* Running one small graph on tensors from a file, and saving its results. */
#ifndef DF_LAB_SINGLE_OP_H
#define DF_LAB_SINGLE_OP_H

#include "tasks/job.h"

#define DF_MAX_OP_TENSORS 8

typedef struct df_op_result {
    const char *name;
    df_shape shape;           /* to save it with; as many elements as the graph's output */
    const int32_t **integers; /* if given, the output is I32 and is handed over, not saved */
} df_op_result;

/* Takes over `graph`, whose inputs are the tensors `inputs` as F32 or I32, and which has an F32
 * output for each of `results`. Reports the time that the kernels took. */
df_status df_run_single_op(df_job *job, df_graph *graph, const df_stored *const *inputs,
                           const df_op_result *results);

#endif
