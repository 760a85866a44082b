#include "stages/denoise/attention_policy.h"

#include <inttypes.h>

#include "options/table.h"

df_attention_policy df_attention_policy_of(const df_options *o, int64_t prefix_rows, int steps)
{
    const df_attention_mode mode = (df_attention_mode)o->attention;
    const df_attention_method always = {
        mode, .sparsity = df_attention_is_tiled(mode) ? o->vsa_sparsity : 0};
    if (!df_attention_is_sparse(mode))
        return (df_attention_policy){always, always};
    return (df_attention_policy){
        {mode, (df_sparse_rule)o->sparse_rule, (float)o->sparse_tau, .prefix_rows = prefix_rows},
        {df_attention_modes[mode].dense},
        df_options_dense_steps(o, steps),
        o->dense_blocks,
    };
}

df_status df_policy_check_model(const df_options *o, bool gated, df_error *err)
{
    if (gated || !df_options_use_vsa(o) || !df_options_make_results(o))
        return DF_OK;
    return df_bad_input(
        err,
        "--attention %s is for models that are trained with it, but this one lacks "
        "their gates (to_gate_compress); use FastH3's VSA checkpoint or adapter, or "
        "--attention sol, which suits any other model",
        df_options_word(o, "attention").text);
}

bool df_policy_is_sparse(const df_attention_policy *policy, int step, int block)
{
    return df_attention_is_sparse(policy->chosen.mode) && step >= policy->dense_steps &&
           block >= policy->dense_blocks;
}

static const char *rule_name(const df_attention_policy *policy)
{
    return policy->chosen.rule == DF_RULE_EXACT ? "exact" : "diag";
}

void df_policy_note(const df_attention_policy *policy, int steps, int blocks,
                    const df_observer *observer)
{
    if (!df_attention_is_sparse(policy->chosen.mode))
        return;
    const df_text name = df_word_at(DF_ATTENTION_NAMES, (int)policy->dense.mode);
    const char *dense = name.text;
    if (df_policy_is_sparse(policy, steps - 1, blocks - 1))
        df_note(observer, DF_NOTE_INFO,
                "attention: sparse at tau %g (%s) after %" PRId64 " rows; %s in the first %" PRId64
                " of %d steps and %" PRId64 " of %d blocks",
                (double)policy->chosen.tau, rule_name(policy), policy->chosen.prefix_rows, dense,
                policy->dense_steps, steps, policy->dense_blocks, blocks);
    else
        df_note(observer, DF_NOTE_WARNING,
                "attention will be %s throughout, never sparse: --dense-steps is %" PRId64
                " of %d and --dense-blocks %" PRId64 " of %d",
                dense, policy->dense_steps, steps, policy->dense_blocks, blocks);
}

void df_sparsity_add(df_sparsity *sparsity, const int32_t *exact_pairs, int64_t heads,
                     int64_t queries, int64_t keys)
{
    sparsity->calls++;
    sparsity->pairs += heads * df_fast_blocks(queries) * df_fast_blocks(keys);
    for (int64_t head = 0; head < heads; head++)
        sparsity->exact_pairs += (uint32_t)exact_pairs[head];
}

double df_sparsity_density(const df_sparsity *sparsity)
{
    return sparsity->pairs ? (double)sparsity->exact_pairs / (double)sparsity->pairs : 1;
}

void df_sparsity_report(const df_sparsity *sparsity, const df_options *options,
                        const df_observer *observer, json_t *report)
{
    if (!df_attention_is_sparse((df_attention_mode)options->attention))
        return;
    df_json_set(report, "sparse_calls", json_integer(sparsity->calls));
    df_json_set(report, "density", json_real(df_sparsity_density(sparsity)));
    df_note(observer, DF_NOTE_INFO, "attention: %" PRId64 " sparse call%s, density %.3f",
            sparsity->calls, sparsity->calls == 1 ? "" : "s", df_sparsity_density(sparsity));
}
