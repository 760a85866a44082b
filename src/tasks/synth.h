/* The synthetic models and requests that options describe. */
#ifndef DF_TASKS_SYNTH_H
#define DF_TASKS_SYNTH_H

#include "models/dit/request.h"
#include "models/dit/synth.h"
#include "tasks/job.h"

df_dit_size df_synth_size(const df_options *options);
/* A request's sizes from -W, -H, --frames, --still and --text-tokens. Notes what they round to. */
df_status df_synth_request_size(const df_job *job, int64_t text_dim, df_request *out);

#endif
