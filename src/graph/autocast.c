#include <stdlib.h>

#include "graph/attention.h"
#include "graph/build.h"
#include "graph/passes.h"
#include "graph/rewrite.h"

#define THIN 128

/* Files keep the projections into and out of the latents in F32, and they cost no time. */
bool df_multiplies_f32(const df_graph *graph, const df_node *linear)
{
    const df_weight *w = &graph->weights[linear->attrs.slot];
    return linear->attrs.keep_float ||
           (linear->attrs.operand == DF_OPERAND_FLOAT && w->format == &df_format_f32 &&
            df_min(w->rows, w->cols) < THIN);
}

/* A bit for each input that must be BF16. */
static unsigned wants_bf16(const df_graph *graph, const df_node *node)
{
    if (node->op == DF_OP_ATTENTION)
        return 7;
    if (df_op_is_attention_phase(node->op))
        return df_phase_row_inputs(node);
    return node->op == DF_OP_LINEAR && node->attrs.operand == DF_OPERAND_FLOAT &&
           !df_multiplies_f32(graph, node);
}

/* A bit for each input that may be. */
static unsigned takes_bf16(const df_graph *graph, const df_node *node)
{
    switch (node->op) {
    case DF_OP_GATED_RESIDUAL:
        return 1u << 1;
    case DF_OP_LINEAR:
        return wants_bf16(graph, node) |
               (unsigned)(node->attrs.has_lora && !df_multiplies_f32(graph, node))
                   << (node->input_count - 1);
    case DF_OP_PRODUCER:
        return node->attrs.source != DF_OP_ADA_NORM;
    case DF_OP_QK_NORM_ROPE:
    case DF_OP_SWIGLU:
    case DF_OP_ROTATE:
    case DF_OP_ROW_ABSMAX:
        return 1;
    default:
        return wants_bf16(graph, node);
    }
}

/* Attention's kernels write nothing else. */
static bool gives_only_bf16(const df_node *node)
{
    return node->op == DF_OP_ATTENTION || node->op == DF_OP_FAST_ATTENTION ||
           node->op == DF_OP_CENTROIDS || node->op == DF_OP_TILE_ROWS || node->op == DF_OP_UNTILE;
}

static bool gives_bf16(const df_graph *graph, const df_node *node)
{
    if (node->op == DF_OP_LINEAR)
        return node->attrs.epilogue != DF_EPILOGUE_GATED_RESIDUAL &&
               !df_multiplies_f32(graph, node);
    if (node->op == DF_OP_PRODUCER)
        return node->attrs.operand == DF_OPERAND_FLOAT;
    return node->op == DF_OP_UNFOLD || node->op == DF_OP_ADA_NORM ||
           node->op == DF_OP_QK_NORM_ROPE || node->op == DF_OP_SWIGLU || node->op == DF_OP_ROTATE ||
           gives_only_bf16(node);
}

/* `context` says which values something needs in F32. */
static df_value autocast(const df_rewrite *rewrite, df_value value, const df_node *node)
{
    df_graph *g = rewrite->to;
    const bool wide = ((const bool *)rewrite->context)[value];
    df_node changed = *node;
    for (int i = 0; i < node->input_count; i++)
        if (wants_bf16(g, node) >> i & 1)
            changed.inputs[i] = df_cast(g, node->inputs[i], DF_BF16);
    changed.attrs.autocast = takes_bf16(g, node) || gives_bf16(g, node);
    if (gives_bf16(g, node) && (!wide || gives_only_bf16(node)))
        changed.attrs.dtype = DF_BF16;
    const df_value result = df_graph_keep(g, &changed);
    return wide && gives_only_bf16(node) ? df_cast(g, result, node->layout.dtype) : result;
}

df_status df_autocast(df_graph *graph, df_error *err)
{
    bool *wide = calloc((size_t)graph->count + 1, sizeof *wide);
    if (!wide)
        return df_out_of_memory(err);
    for (int i = 0; i < graph->output_count; i++)
        wide[graph->outputs[i]] = true;
    for (df_value v = graph->count - 1; v >= 0; v--) {
        const df_node *node = &graph->nodes[v];
        const df_op_kind kind = df_ops[node->op].kind;
        const bool passes_on = kind == DF_KIND_VIEW || kind == DF_KIND_EXCHANGE ||
                               node->op == DF_OP_COPY || node->attrs.shared;
        for (int i = 0; i < node->input_count; i++)
            wide[node->inputs[i]] |= passes_on ? wide[v] : !(takes_bf16(graph, node) >> i & 1);
        /* cuBLASLt adds a side term only if it has the result's type. */
        if (node->attrs.has_lora && node->attrs.epilogue == DF_EPILOGUE_NONE)
            wide[node->inputs[node->input_count - 1]] |= wide[v];
    }
    const df_status status = df_graph_rewrite(graph, "autocast", autocast, wide, err);
    free(wide);
    return status;
}
