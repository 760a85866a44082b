/* Building the phases of quantised and sparse attention, and fitting them to a target. */
#include "graph/attention.h"

#include <math.h>

#include "graph/build.h"
#include "graph/passes.h"
#include "graph/rewrite.h"

#define PHASE(op, ...) add_phase(g, m, (df_node){op, DF_INPUTS(__VA_ARGS__)})

/* A pass over rows, which goes through the tile `table` if there is one. */
#define PASS(op, ...) add_pass(g, m, table, (df_node){op, DF_INPUTS(__VA_ARGS__)})

static df_value add_phase(df_graph *g, df_attention_method m, df_node node)
{
    node.attrs.attention = m;
    node.attrs.autocast = df_graph_layout(g, node.inputs[0]).dtype == DF_BF16;
    return df_graph_add(g, node);
}

static df_value add_pass(df_graph *g, df_attention_method m, df_value table, df_node node)
{
    if (table != DF_NO_VALUE && df_graph_layout(g, node.inputs[0]).shape.rank == 3)
        node.inputs[node.input_count++] = table;
    return add_phase(g, m, node);
}

static df_value centroids(df_graph *g, df_attention_method m, df_value stats)
{
    return add_phase(g, m, (df_node){DF_OP_CENTROIDS, DF_INPUTS(stats), df_stored_as(true)});
}

/* Replaces q, k and v in `in` by their codes, and gives the block stats of k and v. k and v are
 * read both before and after q, so that a probe finds all three in memory during QUANTISE_Q. */
static void quantise(df_graph *g, df_attention_method m, bool two_stage, df_value table,
                     df_value *in, df_value *k_mean, df_value stats[2])
{
    stats[0] = PASS(DF_OP_BLOCK_STATS, in[DF_FAST_K]);
    *k_mean = PHASE(DF_OP_HEAD_STATS, stats[0]);
    const df_value v = two_stage ? PASS(DF_OP_TRANSPOSE_V, in[DF_FAST_V]) : in[DF_FAST_V];
    stats[1] = PASS(DF_OP_BLOCK_STATS, v);
    in[DF_FAST_V_STATS] = PHASE(DF_OP_HEAD_STATS, stats[1]);
    in[DF_FAST_Q] = PASS(DF_OP_QUANTISE_Q, in[DF_FAST_Q]);
    in[DF_FAST_K] = PASS(DF_OP_QUANTISE_K, in[DF_FAST_K], *k_mean);
    in[DF_FAST_V] = PASS(DF_OP_QUANTISE_V, v, in[DF_FAST_V_STATS]);
}

static void route(df_graph *g, df_attention_method m, df_value q_blocks, const df_value stats[2],
                  df_value *in)
{
    const df_value keys = in[DF_FAST_K_CENTROIDS] = centroids(g, m, stats[0]);
    in[DF_FAST_V_CENTROIDS] = centroids(g, m, stats[1]);
    const df_value moments = PHASE(DF_OP_MOMENTS, keys);
    in[DF_FAST_ROUTES] = PHASE(DF_OP_ROUTE, q_blocks, keys, moments);
}

df_value df_attention_by(df_graph *g, df_value q, df_value k, df_value v,
                         df_attention_method method, bool two_stage)
{
    df_node loop = {DF_OP_ATTENTION, DF_INPUTS(q, k, v)};
    loop.attrs.autocast = df_graph_layout(g, q).dtype == DF_BF16;
    loop.attrs.dtype = loop.attrs.autocast ? DF_BF16 : loop.attrs.dtype;
    if (method.mode == DF_ATTENTION_EXACT)
        return df_graph_add(g, loop);
    if (df_attention_is_tiled(method.mode))
        return df_graph_fail(g, "VSA needs to know where the rows lie in the video");
    const df_layout keys = df_graph_layout(g, k), values = df_graph_layout(g, v);
    if (!df_shape_equal(&keys.shape, &values.shape))
        return df_graph_fail(g, "attention needs k and v of one shape, not %s and %s",
                             df_shape_text(&keys.shape).text, df_shape_text(&values.shape).text);
    const bool sparse = df_attention_is_sparse(method.mode);
    df_attention_method m = sparse ? method : (df_attention_method){method.mode};
    m.values = df_attention_modes[m.mode].values;
    m.queries = df_graph_layout(g, q).shape.dims[0];
    m.keys = keys.shape.dims[0];

    loop.op = DF_OP_FAST_ATTENTION;
    loop.input_count = df_fast_input_count(m.mode);
    loop.attrs.attention = m;
    df_value *in = loop.inputs, stats[2], k_mean = DF_NO_VALUE;
    const df_chunk_group chunk = g->label.chunk;
    g->label.chunk = DF_CHUNK_NEVER;
    if (!df_attention_quantises(m.mode)) {
        stats[0] = PHASE(DF_OP_BLOCK_STATS, k);
        stats[1] = PHASE(DF_OP_BLOCK_STATS, v);
        route(g, m, PHASE(DF_OP_BLOCK_STATS, q), stats, in);
        in[DF_FAST_V_STATS] = in[DF_FAST_ROUTES];
    } else {
        quantise(g, m, two_stage, DF_NO_VALUE, in, &k_mean, stats);
    }
    if (sparse && df_attention_quantises(m.mode)) {
        route(g, m, in[DF_FAST_Q], stats, in);
        in[DF_FAST_K_CENTROIDS] = PHASE(DF_OP_QUANTISE_K, in[DF_FAST_K_CENTROIDS], k_mean);
        in[DF_FAST_V_CENTROIDS] =
            PHASE(DF_OP_QUANTISE_V, in[DF_FAST_V_CENTROIDS], in[DF_FAST_V_STATS]);
    }
    g->label.chunk = chunk;
    return df_graph_add(g, loop);
}

df_value df_exact_pairs(df_graph *g, df_value attention)
{
    if (attention == DF_NO_VALUE || g->nodes[attention].input_count != DF_FAST_INPUTS)
        return df_graph_fail(g, "only a sparse attention has routes");
    const df_label label = g->label;
    g->label = g->nodes[attention].label;
    g->label.chunk = DF_CHUNK_NEVER;
    const df_value counts = df_slice(g, g->nodes[attention].inputs[DF_FAST_ROUTES], 2, 0, 1);
    const df_value pairs = df_reduce(g, DF_OP_SUM, counts, 1);
    g->label = label;
    return pairs;
}

/* Replaces q, k and v in `in` by what the main loop reads, and gives the sums of their blocks. */
static void tile_operands(df_graph *g, df_attention_method m, bool two_stage, df_value table,
                          df_value *in, df_value sums[3])
{
    if (df_attention_quantises(m.mode)) {
        df_value k_mean;
        quantise(g, m, two_stage, table, in, &k_mean, sums + 1);
        sums[0] = in[DF_FAST_Q];
        return;
    }
    for (int i = 0; i < 3; i++) {
        df_node rows = {DF_OP_TILE_ROWS, DF_INPUTS(in[i], table), df_stored_as(true)};
        if (df_graph_layout(g, in[i]).dtype == DF_BF16)
            rows.attrs.dtype = DF_BF16;
        in[i] = add_phase(g, m, rows);
        sums[i] = PHASE(DF_OP_BLOCK_STATS, in[i]);
    }
}

df_tiled_attention df_attend_tiles(df_graph *g, df_value q, df_value k, df_value v,
                                   df_attention_method method, bool two_stage)
{
    if (!df_attention_is_tiled(method.mode) || !method.tiling)
        return (df_tiled_attention){df_graph_fail(g, "only VSA has tiles"), DF_NO_VALUE};
    const int64_t slots = df_tiling_blocks(method.tiling) * DF_FAST_BLOCK;
    const df_attention_method m = {
        method.mode,      .values = df_attention_modes[method.mode].values,
        .queries = slots, .keys = slots,
        method.sparsity,  method.tiling};
    df_node loop = {DF_OP_FAST_ATTENTION, df_fast_input_count(m.mode), {q, k, v}};
    loop.attrs.attention = m;
    loop.attrs.autocast = df_graph_layout(g, q).dtype == DF_BF16;
    loop.attrs.dtype = loop.attrs.autocast ? DF_BF16 : loop.attrs.dtype;

    const df_chunk_group chunk = g->label.chunk;
    g->label.chunk = DF_CHUNK_NEVER;
    df_value *in = loop.inputs, means[3];
    const df_value table = in[DF_FAST_TILES] =
        df_graph_add(g, (df_node){DF_OP_TILES, .attrs.attention = m});
    tile_operands(g, m, two_stage, table, in, means);
    for (int i = 0; i < 3; i++)
        means[i] = PHASE(DF_OP_TILE_MEANS, means[i], table);
    const df_value scores = PHASE(DF_OP_TILE_SCORES, means[0], means[1]);
    in[DF_FAST_ROUTES] = PHASE(DF_OP_KEEP_TILES, scores, table);
    if (!df_attention_quantises(m.mode))
        in[DF_FAST_V_STATS] = in[DF_FAST_ROUTES];
    const df_value coarse = PHASE(DF_OP_COARSE, scores, means[2]);
    g->label.chunk = chunk;
    return (df_tiled_attention){df_graph_add(g, loop), coarse};
}

df_value df_untile(df_graph *g, df_tiled_attention attention, df_value gate)
{
    if (g->status != DF_OK)
        return DF_NO_VALUE;
    const df_node *loop = &g->nodes[attention.fine];
    df_node node = {DF_OP_UNTILE,
                    gate == DF_NO_VALUE ? DF_UNTILE_COARSE : DF_UNTILE_INPUTS,
                    {attention.fine, loop->inputs[DF_FAST_TILES]},
                    loop->attrs};
    if (gate != DF_NO_VALUE) {
        node.inputs[DF_UNTILE_COARSE] = attention.coarse;
        node.inputs[DF_UNTILE_GATE] = gate;
    }
    return df_graph_add(g, node);
}

double df_attention_expected_density(const df_attention_method *m)
{
    if (m->tiling)
        return df_tiling_density(m->tiling, m->sparsity);
    if (!df_attention_is_sparse(m->mode))
        return 1;
    const double prefix = (double)df_fast_blocks(m->prefix_rows);
    const double queries = fmax(1 - prefix / (double)df_fast_blocks(m->queries), 0);
    const double keys = fmax(1 - (prefix + 3) / (double)df_fast_blocks(m->keys), 0);
    return 1 - queries * keys * erfc(-m->tau * M_SQRT1_2) / 2;
}

unsigned df_phase_row_inputs(const df_node *node)
{
    switch (node->op) {
    case DF_OP_HEAD_STATS:
    case DF_OP_CENTROIDS:
        return 0;
    case DF_OP_ROUTE:
        return 1u << 1;
    case DF_OP_FAST_ATTENTION:
        if (df_attention_quantises(node->attrs.attention.mode))
            return 0;
        return node->input_count == DF_FAST_INPUTS
                   ? 7u | 1u << DF_FAST_K_CENTROIDS | 1u << DF_FAST_V_CENTROIDS
                   : 7u;
    case DF_OP_UNTILE:
        return 1u << DF_UNTILE_FINE | 1u << DF_UNTILE_GATE;
    default:
        return !df_op_is_on_tiles(node->op);
    }
}

/* The other modes' main loops read the rows themselves, so there they must be stored anyway. */
static bool reads_rows_to_quantise(const df_node *node)
{
    return df_attention_quantises(node->attrs.attention.mode) &&
           (node->op == DF_OP_BLOCK_STATS || node->op == DF_OP_QUANTISE_Q ||
            node->op == DF_OP_QUANTISE_K || node->op == DF_OP_TRANSPOSE_V ||
            node->op == DF_OP_QUANTISE_V);
}

/* The phase on what the norm, or the copy, before it reads; DF_NO_VALUE if it has neither. */
static df_value add_fused(df_graph *g, df_node phase)
{
    const df_node *source = &g->nodes[phase.inputs[0]];
    while (source->op == DF_OP_RESHAPE &&
           df_layout_equal(&source->layout, &g->nodes[source->inputs[0]].layout))
        source = &g->nodes[source->inputs[0]];
    const bool is_v = phase.op == DF_OP_TRANSPOSE_V || phase.op == DF_OP_QUANTISE_V;
    if (source->op == DF_OP_QK_NORM_ROPE && source->input_count == 4 && !is_v) {
        phase.attrs.source = source->op;
        phase.attrs.value = source->attrs.value;
        for (int i = 1; i < 4; i++)
            phase.inputs[phase.input_count++] = source->inputs[i];
        df_graph_stage(g, df_format("%s+%s", source->label.stage, phase.label.stage).text);
    } else if (source->op != DF_OP_COPY) {
        return DF_NO_VALUE;
    }
    phase.inputs[0] = source->inputs[0];
    return df_graph_add(g, phase);
}

static df_value fit(const df_rewrite *rewrite, df_value value, const df_node *node)
{
    (void)value;
    const df_target *target = rewrite->context;
    df_graph *g = rewrite->to;
    df_node fitted = *node;
    if (node->attrs.attention.values == DF_E4M3 && target->lacks_fp8)
        fitted.attrs.attention.values = DF_F16;
    if (target->fusions & DF_FUSE_ATTENTION_PREP && target->fusions & DF_FUSE_QK_ROPE &&
        reads_rows_to_quantise(node)) {
        const df_value fused = add_fused(g, fitted);
        if (df_target_runs(target, g, fused))
            return fused;
        g->label = node->label;
    }
    return df_graph_add(g, fitted);
}

df_status df_fit_attention(df_graph *graph, const df_target *target, df_error *err)
{
    return df_graph_rewrite(graph, "attention", fit, target, err);
}
