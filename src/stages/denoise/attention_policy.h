/* Which attention the DiT's blocks use at which step, and what a sparse one really skipped. */
#ifndef DF_STAGES_DENOISE_ATTENTION_POLICY_H
#define DF_STAGES_DENOISE_ATTENTION_POLICY_H

#include "graph/attention.h"
#include "options/options.h"

/* With a mode that is not sparse, both methods are that mode. */
typedef struct df_attention_policy {
    df_attention_method chosen;
    df_attention_method dense; /* in the first `dense_steps` steps and `dense_blocks` blocks */
    int64_t dense_steps, dense_blocks;
} df_attention_policy;

df_attention_policy df_attention_policy_of(const df_options *options, int64_t prefix_rows,
                                           int steps);
/* Refuses to make a result with VSA from a model that is not trained for it. */
df_status df_policy_check_model(const df_options *options, bool gated, df_error *err);
bool df_policy_is_sparse(const df_attention_policy *policy, int step, int block);
/* Says what will run where, and warns if a sparse mode will never be used. */
void df_policy_note(const df_attention_policy *policy, int steps, int blocks,
                    const df_observer *observer);

typedef struct df_sparsity {
    int64_t calls;
    int64_t exact_pairs, pairs; /* of a block of queries and one of keys, in any head */
} df_sparsity;

/* Counts one call, of which `exact_pairs` is what df_exact_pairs gave. */
void df_sparsity_add(df_sparsity *sparsity, const int32_t *exact_pairs, int64_t heads,
                     int64_t queries, int64_t keys);
/* 1 if there was no sparse call. */
double df_sparsity_density(const df_sparsity *sparsity);
/* Reports and notes `sparse_calls` and `density`, if the options' mode is sparse. */
void df_sparsity_report(const df_sparsity *sparsity, const df_options *options,
                        const df_observer *observer, json_t *report);

#endif
