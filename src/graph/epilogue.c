#include "graph/passes.h"
#include "graph/rewrite.h"

/* The fused linear takes the consumer's place, where all the epilogue's inputs exist. The
 * original one is left without a user and is swept away. */
static df_value fuse(const df_rewrite *rewrite, df_value value, const df_node *node)
{
    df_graph *g = rewrite->to;
    if (node->op != DF_OP_SWIGLU && node->op != DF_OP_GATED_RESIDUAL)
        return df_graph_add(g, *node);

    const int product = node->op == DF_OP_SWIGLU ? 0 : 1;
    df_node linear = g->nodes[node->inputs[product]];
    if (linear.op != DF_OP_LINEAR || linear.attrs.epilogue != DF_EPILOGUE_NONE ||
        rewrite->uses[rewrite->from->nodes[value].inputs[product]] != 1)
        return df_graph_add(g, *node);

    /* Whether the target has such a kernel may depend on what df_autocast will do. */
    const df_target *target = rewrite->context;
    linear.attrs.autocast = target->multiplies_bf16 && !df_multiplies_f32(g, &linear);
    linear.attrs.epilogue =
        node->op == DF_OP_SWIGLU ? DF_EPILOGUE_SWIGLU : DF_EPILOGUE_GATED_RESIDUAL;
    const df_value side = linear.attrs.has_lora ? linear.inputs[--linear.input_count] : DF_NO_VALUE;
    for (int i = 0; i < node->input_count; i++)
        if (i != product)
            linear.inputs[linear.input_count++] = node->inputs[i];
    if (linear.attrs.has_lora)
        linear.inputs[linear.input_count++] = side;
    g->label = linear.label;
    df_graph_stage(g, df_format("%s+%s", linear.label.stage, node->label.stage).text);
    const df_value fused = df_graph_add(g, linear);
    if (df_target_runs(target, g, fused))
        return fused;
    g->label = node->label;
    return df_graph_add(g, *node);
}

df_status df_fuse_epilogues(df_graph *graph, const df_target *target, df_error *err)
{
    return df_graph_rewrite(graph, "epilogue", fuse, target, err);
}
