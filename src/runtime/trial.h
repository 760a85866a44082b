/* Holding a device against the CPU on a graph with seeded inputs and weights. */
#ifndef DF_RUNTIME_TRIAL_H
#define DF_RUNTIME_TRIAL_H

#include "runtime/engine.h"

enum { DF_TRIAL_WEIGHTS = 2, DF_TRIAL_TABLE_ROWS = 3, DF_TRIAL_TENSORS = 8 };

typedef struct df_trial {
    /* Inputs are F32, of deviation 1, or I32, below DF_TRIAL_TABLE_ROWS. Outputs are F32. */
    void (*build)(df_graph *graph, const struct df_trial *trial);
    int64_t rows, width, inner;
    /* Unless this is NULL, weight 0 is [inner, width] and weight 1 is [width, inner / 2]. */
    const df_weight_format *format;
    df_precision precision; /* the CPU's is native if this is, and else f32 */
    df_attention_method attention;
    int64_t head; /* the size of attention's heads; 0 means 128 */
} df_trial;

/* `*error` is the largest relative L2 error of a row of any output; NaN if there is one. Rows that
 * are nearly zero count as if they were of the output's usual size. `options` are the device's. */
df_status df_run_trial(df_device *device, const df_trial *trial, df_engine_options options,
                       double *error, df_error *err);

/* The same with `other` on `second` in place of the CPU, for sizes that would take that too long.
 * The two trials have the same inputs and weights. */
df_status df_run_trials(df_device *device, const df_trial *trial, df_device *second,
                        const df_trial *other, df_engine_options options, double *error,
                        df_error *err);
/* Lists the kernels of the trial on a GPU, as df_engine_survey does. */
df_status df_survey_trial(df_device *gpu, const df_trial *trial, df_engine_options options,
                          df_error *err);

/* Graphs for trials. x is [rows, width]. */

/* Weight 0 on x. */
void df_trial_linear(df_graph *graph, const df_trial *trial);
/* A block's second half, less x, so that the residual hides nothing. */
void df_trial_mlp(df_graph *graph, const df_trial *trial);
/* Weight 0 as 3 x 3 x 3 taps on three frames of `rows` by 10, padded as the video encoder does. The
 * second halves every axis. */
void df_trial_convolution(df_graph *graph, const df_trial *trial);
void df_trial_strided_convolution(df_graph *graph, const df_trial *trial);
/* `rows` queries and `inner` keys, which are views of one projection. */
void df_trial_attention(df_graph *graph, const df_trial *trial);
/* The same with heads of size `width`, four of queries on two of keys; once causal, once not. */
void df_trial_grouped_attention(df_graph *graph, const df_trial *trial);
/* As in the DiT: q and k pass through the norm and RoPE first. A tiled mode has a gate too,
 * unless it drops nothing, and so is exact attention. */
void df_trial_normed_attention(df_graph *graph, const df_trial *trial);
/* Heads of size `inner`, or of 128 if that is 0. */
void df_trial_rope(df_graph *graph, const df_trial *trial);
/* An RMS and a layer norm with modulation, and a SwiGLU. */
void df_trial_norms(df_graph *graph, const df_trial *trial);
void df_trial_gate(df_graph *graph, const df_trial *trial);
void df_trial_backward(df_graph *graph, const df_trial *trial);

#endif
