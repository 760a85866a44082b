/* Two sides on one fixture, timed in pairs. */
#ifndef DF_LAB_COMPARE_COMPARISON_H
#define DF_LAB_COMPARE_COMPARISON_H

#include "lab/compare/paired.h"
#include "lab/compare/side.h"

typedef struct df_comparison {
    const char *words[2];   /* each side's own options */
    const df_tuning *plans; /* in place of the stored ones, or NULL */
    double limit;           /* of B's relative error; infinite for df_default_limit's */
} df_comparison;

/* --max-rel-l2, or `otherwise`. */
double df_comparison_limit(const df_job *job, double otherwise);

/* Adds its fields to `report`, also when it gives DF_CHECK_FAILED. */
df_status df_comparison_run(const df_fixture *fixture, df_comparison comparison, json_t *report);

#endif
