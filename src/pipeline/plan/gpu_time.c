#include "pipeline/plan/gpu_time.h"

#include <math.h>

#include "graph/ops.h"
#include "runtime/work.h"

#define COPY_SHARE 0.85 /* of the measured rate, for a kernel that also computes */

static double node_seconds(const df_program *program, const df_node *node, const df_ceilings *peak)
{
    const df_graph *g = &program->graph;
    const double operations = df_node_operations(g, node);
    const double memory = df_node_bytes(g, node) / (COPY_SHARE * peak->copy_bytes);
    if (operations == 0)
        return memory;
    const df_kernel_rate rate = df_rate_of(program->device, g, node);
    df_work work = {0};
    df_work_add(&work, operations, rate);
    return fmax(df_work_seconds(&work, peak) / rate.share, memory);
}

double df_gpu_program_seconds(const df_program *program, const df_ceilings *peak)
{
    const df_graph *g = &program->graph;
    double seconds = 0;
    for (const df_node *node = g->nodes; node < g->nodes + g->count; node++)
        seconds += node_seconds(program, node, peak);
    return seconds;
}

/* The node as far as its time goes. Attention that is neither exact nor VSA was asked for, and
 * stays. */
static df_node made_fast(const df_graph *g, df_node node, df_precision precision,
                         df_attention_method method)
{
    if (node.op == DF_OP_ATTENTION && method.mode != DF_ATTENTION_EXACT) {
        method.queries = node.layout.shape.dims[0];
        method.keys = g->nodes[node.inputs[1]].layout.shape.dims[0];
        node.op = DF_OP_FAST_ATTENTION;
        node.attrs.attention = method;
    }
    if (node.op == DF_OP_FAST_ATTENTION && df_attention_is_tiled(method.mode))
        node.attrs.attention.mode = method.mode;
    if (precision == DF_PRECISION_INT8 && node.op == DF_OP_LINEAR && !node.attrs.keep_float &&
        !g->weights[node.attrs.slot].full_precision)
        node.attrs.operand = DF_OPERAND_INT8;
    return node;
}

double df_gpu_seconds_saved(const df_denoiser *d, const df_options *fast, const df_ceilings *peak)
{
    const df_attention_policy policy =
        df_attention_policy_of(fast, df_packing_prefix_rows(&d->packing), d->sigmas.steps);
    double saved = 0;
    for (int step = 0; step < d->sigmas.steps; step++)
        for (int block = 0; block < d->dit->size.blocks; block++) {
            const df_program *program = df_denoiser_block_program(d, step, block);
            const df_graph *g = &program->graph;
            const df_attention_method method =
                df_policy_is_sparse(&policy, step, block) ? policy.chosen : policy.dense;
            for (const df_node *node = g->nodes; node < g->nodes + g->count; node++) {
                if (node->op != DF_OP_ATTENTION && node->op != DF_OP_FAST_ATTENTION &&
                    node->op != DF_OP_LINEAR)
                    continue;
                const df_node changed = made_fast(g, *node, (df_precision)fast->precision, method);
                saved += node_seconds(program, node, peak) - node_seconds(program, &changed, peak);
            }
        }
    return saved;
}
