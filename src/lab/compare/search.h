/* Trying the back end's plans on a block's linears and attention. */
#ifndef DF_LAB_COMPARE_SEARCH_H
#define DF_LAB_COMPARE_SEARCH_H

#include "lab/compare/fixture.h"

/* The most relative error in any row of a kernel's result, for a plan that rounds differently: a
 * few roundings of BF16. Any other plan must give the same bits. */
#define DF_PLAN_TOLERANCE 1e-2

typedef struct df_search {
    unsigned stages; /* a bit for each that is to be tried */
    /* The speed-up that a plan needs to be chosen; with 0, the best is chosen even if it is slower
     * than the default. */
    double margin;
    df_tuning *tuning; /* gets each stage's choice */
    json_t *kernels;   /* an array that gets each stage's candidates */
    int chosen;        /* the stages that do not keep their default */
} df_search;

/* Runs the block once. At the first launch of each of the stages, it runs every plan that makes a
 * difference there, on the same tensors, and compares their results and times. */
df_status df_search_plans(const df_fixture *block, df_search *search);

#endif
