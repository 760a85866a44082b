#include "graph/attention.h"
#include "graph/build.h"
#include "graph/passes.h"
#include "graph/rewrite.h"

static bool rounds(const df_graph *g, const df_node *node)
{
    if (node->op == DF_OP_FAST_ATTENTION)
        return !df_attention_quantises(node->attrs.attention.mode);
    if (node->op != DF_OP_LINEAR)
        return node->op == DF_OP_ATTENTION;
    return node->attrs.operand == DF_OPERAND_FLOAT && !node->attrs.keep_float &&
           (g->weights[node->attrs.slot].side.role != DF_SIDE_NONE || !df_multiplies_f32(g, node));
}

static df_value mark(const df_rewrite *rewrite, df_value value, const df_node *node)
{
    (void)value;
    df_graph *g = rewrite->to;
    df_node marked = *node;
    marked.attrs.bf16_products = rounds(g, node);
    if (marked.attrs.bf16_products && node->op == DF_OP_LINEAR &&
        node->attrs.source != DF_OP_UNFOLD) {
        g->label.part = "activation_quant_pack";
        marked.inputs[0] = df_cast(g, node->inputs[0], DF_BF16);
        marked.attrs.autocast = true;
        g->label = node->label;
    }
    return df_graph_keep(g, &marked);
}

df_status df_round_products(df_graph *graph, df_error *err)
{
    return df_graph_rewrite(graph, "products", mark, NULL, err);
}
