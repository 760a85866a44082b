/* A production's memory and time, known before its work starts. */
#ifndef DF_PIPELINE_PLAN_PLAN_H
#define DF_PIPELINE_PLAN_PLAN_H

#include "pipeline/clip.h"

/* Compiles every stage and fits it to the budgets. If one does not fit, the error names the budget
 * that would do, and a smaller clip that fits this one. */
df_status df_plan_fit(df_clip *p);
/* The stages' peaks, and the sum of their work. */
df_cost df_plan_total(const df_clip *p);

typedef struct df_plan_times {
    df_ceilings peak;
    double upload_rate; /* bytes a second; 0 if it was not measured */
    df_forecast stages[DF_STAGE_COUNT], total;
} df_plan_times;

/* Measures the device and the disk, for a production that fits. It also leaves each stage's
 * opening, so call it once. */
df_status df_plan_time(df_clip *p, df_plan_times *out);
/* Does that, and puts the plan in the report and, unless it is a dry run, in notes. */
df_status df_plan_announce(df_clip *p);
/* After the work: each stage's time. */
void df_plan_report_outcome(df_clip *p);

#endif
