/* The lab: single ops, profiles, comparisons and their reports. Its calls follow the rules of
 * ditfuse/tasks.h. */
#ifndef DITFUSE_LAB_H
#define DITFUSE_LAB_H

#include "ditfuse/tasks.h"

/* Runs one linear layer of `weights` on `x` of `input` and writes `y`. */
DF_API df_status df_op_linear(const char *weights, const char *input, const char *output,
                              const df_options *options, const df_observer *observer, char **report,
                              df_error *err);

/* Runs attention on `q`, `k` and `v` of `input` and writes `out`. */
DF_API df_status df_op_attention(const char *input, const char *output, const df_options *options,
                                 const df_observer *observer, char **report, df_error *err);

/* Times one DiT block stage by stage: a block of `model`, or a random one if that is NULL. */
DF_API df_status df_profile_block(const char *model, const df_options *options,
                                  const df_observer *observer, char **report, df_error *err);

/* The same for one evaluation of the whole model. */
DF_API df_status df_profile_step(const char *model, const df_options *options,
                                 const df_observer *observer, char **report, df_error *err);

/* Times attention phase by phase: on `q`, `k` and `v` of `input`, on those of a block of `model`,
 * or on random ones if both are NULL. Gives DF_CHECK_FAILED, with the report, if the output has not
 * the expected hash. */
DF_API df_status df_profile_attention(const char *model, const char *input,
                                      const df_options *options, const df_observer *observer,
                                      char **report, df_error *err);

/* Times the options "a" against "b" in pairs, on the same inputs, and gives the error of B. `task`
 * is one of DF_TASK_COMPARE_..., and `model` is as above. Gives DF_CHECK_FAILED, with the report,
 * if an output is not finite or the error is beyond "max-rel-l2". */
DF_API df_status df_compare(df_task task, const char *model, const df_options *options,
                            const df_observer *observer, char **report, df_error *err);

/* Times other plans for a block's linears and attention. If the whole block is then faster, it
 * stores them in the cache folder, where later runs find them. */
DF_API df_status df_tune(const char *model, const df_options *options, const df_observer *observer,
                         char **report, df_error *err);

/* Run an adaptive norm on `x`, `scale`, `shift` and any `weight` of `input`, or a gated residual on
 * `x`, `y` and `gate`, and write `out`. With an `index`, the modulation is rows of tables. With
 * `dout`, they also write each gradient: `dx`, `dscale` and so on. */
DF_API df_status df_op_adaln_layernorm(const char *input, const char *output,
                                       const df_options *options, const df_observer *observer,
                                       char **report, df_error *err);
DF_API df_status df_op_adaln_rmsnorm(const char *input, const char *output,
                                     const df_options *options, const df_observer *observer,
                                     char **report, df_error *err);
DF_API df_status df_op_gated_residual(const char *input, const char *output,
                                      const df_options *options, const df_observer *observer,
                                      char **report, df_error *err);

/* Times those ops with their gradients, packed against unfused. */
DF_API df_status df_profile_modulation(const df_options *options, const df_observer *observer,
                                       char **report, df_error *err);

/* Renders the JSON report `input`, of any task, as Markdown or as one self-contained HTML page,
 * as `output` ends in .md or .html. */
DF_API df_status df_report(const char *input, const char *output, const df_options *options,
                           const df_observer *observer, char **report, df_error *err);

#endif
