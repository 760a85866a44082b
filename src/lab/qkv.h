/* The q, k and v that attention is run or timed on. */
#ifndef DF_LAB_QKV_H
#define DF_LAB_QKV_H

#include "graph/tiling.h"
#include "tasks/job.h"

/* Opens `paths[index]`, and checks its q, k and v against each other and --prefix-rows. */
df_status df_open_qkv(df_job *job, int index, const df_stored *qkv[3]);
/* For VSA, after that: the tiling of the rows of `q`, by the file's `parts` and any `box`. */
df_status df_read_tiling(df_job *job, int index, const df_stored *const qkv[3], df_tiling *out);

#endif
