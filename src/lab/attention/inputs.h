/* The q, k and v of `profile attention`: from a file, from a block of a model, or random. */
#ifndef DF_LAB_ATTENTION_INPUTS_H
#define DF_LAB_ATTENTION_INPUTS_H

#include "base/pool.h"
#include "graph/tiling.h"
#include "tasks/job.h"

enum { DF_QKV_MODEL_PATH, DF_QKV_FILE_PATH }; /* among the job's paths */

typedef struct df_qkv {
    int64_t queries, keys, heads, prefix_rows;
    df_tiling tiling; /* VSA's */
    const char *source;
    const df_stored *stored[3]; /* if they are a file's */
    float *values[3];           /* [rows, H, 128]; BF16 values if the device multiplies those */
    df_pool *pool;              /* for the host's work on them */
} df_qkv;

/* Finds the sizes, opens the job's stage and leaves it empty. The memory of the values is only
 * promised, unless a model had to be run for them. Close `out` after a failure too. */
df_status df_qkv_open(df_job *job, df_qkv *out);
void df_qkv_close(df_qkv *qkv);
/* Makes the values, if that has not been done. */
df_status df_qkv_fill(df_job *job, df_qkv *qkv);

static inline int64_t df_qkv_count(const df_qkv *qkv, int which)
{
    return (which ? qkv->keys : qkv->queries) * qkv->heads * DF_HEAD_SIZE;
}

#endif
