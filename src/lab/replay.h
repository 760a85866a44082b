/* Reading the trace that --trace names, and putting its inputs before the block. */
#ifndef DF_LAB_REPLAY_H
#define DF_LAB_REPLAY_H

#include "tasks/job.h"

/* Reads the request, and checks that `dit` has the traced block's weights, reading no others. The
 * trace's step, block and settings become the job's options, except for those that were given. */
df_status df_replay_open(df_job *job, const df_dit *dit, df_request *request);
/* Checks the trace's tensors and uploads them. */
df_status df_replay_load(df_job *job, df_denoiser *denoiser);
/* Reports whether `output`, [S, D] on the host, is what the block gave in the traced run.
 * DF_CHECK_FAILED if it is further off than its settings explain. */
df_status df_replay_judge(df_job *job, const df_denoiser *denoiser, const float *output);

#endif
