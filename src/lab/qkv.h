/* The q, k and v that attention is run or timed on. */
#ifndef DF_LAB_QKV_H
#define DF_LAB_QKV_H

#include "tasks/job.h"

/* Opens `paths[index]`, and checks its q, k and v against each other and --prefix-rows. */
df_status df_open_qkv(df_job *job, int index, const df_stored *qkv[3]);

#endif
