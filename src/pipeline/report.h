/* A call's report: what every one has, and its delivery. docs/files.md describes the fields. */
#ifndef DF_PIPELINE_REPORT_H
#define DF_PIPELINE_REPORT_H

#include "pipeline/pipeline.h"

#define DF_REPORT_VERSION 1

json_t *df_report_new(df_task task);
/* Keeps what the report says of the main stage, before that is reset or closed. */
void df_report_summarise_stage(df_pipeline *pipeline);
/* Adds `environment`, `memory` and `spot_checks` as they stand, if the call uses the device. */
void df_report_add_environment(df_pipeline *pipeline);
/* Gives the report so far to the first rank's observer, as a df_progress's `plan`. */
df_status df_report_show_plan(df_pipeline *pipeline);
/* Completes it and writes any --json. `*out` is the caller's to free. */
df_status df_report_deliver(df_pipeline *pipeline, char **out);

json_t *df_shape_json(df_shape shape);
json_t *df_segments_json(const df_packing *packing);

#endif
