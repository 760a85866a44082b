/* A job on several ranks: joining, checking that they have one job, and reporting each. */
#ifndef DF_PIPELINE_RANKS_H
#define DF_PIPELINE_RANKS_H

#include "tasks/job.h"

/* Sets the job's team, if its task can be shared and a launcher started several ranks. All but rank
 * 0 lose their notes and the outputs that options name. */
df_status df_ranks_join(df_job *job);
/* Refuses unless every rank has rank 0's `facts`, an object that this takes over. Keys say what the
 * facts are about. */
df_status df_ranks_compare(df_job *job, json_t *facts);
/* Does the same for the options, the files that are open and the kind of device, and then joins the
 * ranks' devices. The job's engine has just been opened with `options`. */
df_status df_ranks_connect(df_job *job, df_engine_options options);

typedef struct df_rank_load {
    int64_t rows, heads;
    int64_t host_bytes, device_bytes, activation_bytes; /* planned */
    int64_t block_sent_bytes, step_sent_bytes;
} df_rank_load;

/* Adds every rank's load to the report, as `ranks`, and a table of them to any `lines`. Without
 * those, the table is sent as notes. */
df_status df_ranks_report(df_job *job, df_rank_load load, json_t *lines);

#endif
