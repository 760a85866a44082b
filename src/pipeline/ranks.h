/* A call on several ranks: joining, checking that they have one job, and reporting each. */
#ifndef DF_PIPELINE_RANKS_H
#define DF_PIPELINE_RANKS_H

#include "pipeline/pipeline.h"

/* Sets the pipeline's team, if the call's task can be shared and a launcher started several ranks.
 * All but rank 0 lose their outputs. */
df_status df_ranks_join(df_pipeline *pipeline);
/* Refuses unless every rank has rank 0's `facts`, an object that this takes over. Keys say what the
 * facts are about. */
df_status df_ranks_compare(df_pipeline *pipeline, json_t *facts);
/* Does the same for the options, the models, any `input` and the kind of device, and then joins the
 * ranks' devices unless they are joined. */
df_status df_ranks_connect(df_pipeline *pipeline, const df_checkpoint *input);
/* Adds every rank's load to the report, as `ranks`. */
df_status df_ranks_report(df_pipeline *pipeline, df_rank_load load);

#endif
