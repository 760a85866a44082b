/* How far a fast attention is from exact attention on the weights and the prompt of this very run.
 *
 * Sampled rows are measured at the first, the middle and the last of the blocks and of the steps
 * that use the chosen mode. Audio is measured apart: it is 1% of the rows, and would hide in any
 * overall figure. */
#ifndef DF_STAGES_DENOISE_ATTENTION_ERROR_H
#define DF_STAGES_DENOISE_ATTENTION_ERROR_H

#include "models/dit/packing.h"
#include "runtime/stage.h"
#include "stages/denoise/attention_policy.h"

enum { DF_MEASURED_PLACES = 3 };

typedef struct df_attention_error {
    int step, block;
    double rel_l2[DF_STREAM_COUNT];
} df_attention_error;

/* Zeroed, it measures nothing. */
typedef struct df_attention_errors {
    const df_packing *packing;
    bool approximates; /* in any place */
    int first_step, last_step, first_block, last_block;
    df_attention_probe probe;
    df_attention_error measured[DF_MEASURED_PLACES * DF_MEASURED_PLACES];
    int count;
} df_attention_errors;

/* Reserves the stage's memory for it, unless there is nothing to measure. */
void df_attention_errors_reserve(df_attention_errors *errors, df_stage *stage,
                                 const df_attention_policy *policy, const df_packing *packing,
                                 int64_t heads);
/* Chooses the places. Nothing more is measured once all of them have been. */
void df_attention_errors_place(df_attention_errors *errors, const df_attention_policy *policy,
                               int steps, int blocks);
/* The probe for the run of a block; NULL where nothing is measured. */
df_attention_probe *df_attention_errors_probe(df_attention_errors *errors, int step, int block);
/* After that run, on all ranks. The last block of a step prints the step's figures. */
df_status df_attention_errors_add(df_attention_errors *errors, const df_stage_context *context,
                                  int step, int block);
void df_attention_errors_report(const df_attention_errors *errors, json_t *report);

#endif
