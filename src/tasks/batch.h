/* --count and --prompts: numbered clips from one load of the models. */
#ifndef DF_TASKS_BATCH_H
#define DF_TASKS_BATCH_H

#include "tasks/job.h"

/* The job is generate's. */
df_status df_batch_run(df_job *job);

#endif
