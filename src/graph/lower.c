#include "graph/passes.h"

void df_log_pass(FILE *log, const char *pass, const df_graph *graph)
{
    if (!log)
        return;
    fprintf(log, "# %s\n", pass);
    df_graph_print(graph, log);
    fputc('\n', log);
}

#define RUN(pass, call)                                                                            \
    do {                                                                                           \
        DF_TRY(call);                                                                              \
        df_log_pass(log, pass, graph);                                                             \
    } while (0)

static bool has_decomposed(const df_graph *graph, unsigned fusions)
{
    for (df_value v = 0; v < graph->count; v++) {
        const df_op_info *info = &df_ops[graph->nodes[v].op];
        if (info->decompose && !(info->fusion & fusions))
            return true;
    }
    return false;
}

bool df_target_runs(const df_target *target, const df_graph *graph, df_value value)
{
    if (value == DF_NO_VALUE)
        return false;
    const df_node *node = &graph->nodes[value];
    return target->runs ? target->runs(target->device, graph, node) : node->op != DF_OP_PRODUCER;
}

static bool has_unsupported(const df_graph *graph, const df_target *target)
{
    for (df_value v = 0; v < graph->count; v++)
        if (df_ops[graph->nodes[v].op].decompose && !df_target_runs(target, graph, v))
            return true;
    return false;
}

static bool has_op(const df_graph *graph, df_op op)
{
    for (df_value v = 0; v < graph->count; v++)
        if (graph->nodes[v].op == op)
            return true;
    return false;
}

df_status df_lower_for(df_graph *graph, const df_target *target, FILE *log, df_error *err)
{
    const unsigned fusions = target->fusions;
    const bool has_weights = graph->weight_count > 0;
    RUN("trace", df_graph_verify(graph, err));
    RUN("simplify", df_simplify(graph, err));
    if (fusions & (DF_FUSE_ADA_NORM | DF_FUSE_GATED_RESIDUAL))
        RUN("match", df_match_composites(graph, fusions, err));
    if (has_weights && target->requantise)
        RUN("requantise", df_mark_requantised(graph, target->requantise, err));
    if (has_weights)
        RUN("precision", df_assign_precision(graph, target->quantised, err));
    if (has_op(graph, DF_OP_BLOCK_STATS))
        RUN("attention", df_fit_attention(graph, target, err));
    if (has_decomposed(graph, fusions)) {
        RUN("unfuse", df_unfuse(graph, fusions, err));
        RUN("simplify", df_simplify(graph, err));
    }
    if (has_weights && fusions & DF_FUSE_EPILOGUE)
        RUN("epilogue", df_fuse_epilogues(graph, target, err));
    if (has_weights && fusions & DF_FUSE_QUANTISE)
        RUN("producer", df_fuse_producers(graph, target, err));
    if (has_unsupported(graph, target)) {
        RUN("unfuse", df_unfuse_unsupported(graph, target, err));
        RUN("simplify", df_simplify(graph, err));
    }
    if (target->multiplies_bf16)
        RUN("autocast", df_autocast(graph, err));
    if (has_op(graph, DF_OP_UNFOLD))
        RUN("windows", df_fold_windows(graph, target, err));
    if (target->rounds_products &&
        (has_weights || has_op(graph, DF_OP_ATTENTION) || has_op(graph, DF_OP_FAST_ATTENTION))) {
        RUN("products", df_round_products(graph, err));
        RUN("simplify", df_simplify(graph, err));
    }
    return DF_OK;
}

df_status df_lower(df_graph *graph, unsigned quantised, unsigned fusions, FILE *log, df_error *err)
{
    return df_lower_for(graph, &(df_target){quantised, fusions}, log, err);
}
