#include "graph/ulysses.h"

#include "graph/attention.h"
#include "graph/build.h"
#include "graph/ops.h"
#include "graph/rewrite.h"

typedef enum holding { WHOLE, OWN_ROWS, OWN_HEADS } holding;

/* By value of the original graph. */
typedef struct fact {
    holding held;
    df_value by_heads; /* once it has been exchanged; else 0, which is never an exchange */
} fact;

typedef struct sharing {
    unsigned row_inputs;
    df_attrs place;
    fact *facts;
} sharing;

static df_range own_rows(const sharing *s, int64_t rows)
{
    return df_share_of(rows, (int)s->place.start, (int)s->place.count);
}

static df_value to_heads(df_graph *g, const sharing *s, df_value x, int64_t rows)
{
    const df_layout layout = df_graph_layout(g, x);
    df_node node = {DF_OP_TO_HEADS, 1, .attrs = df_stored_as(true)};
    const df_layout wanted = df_layout_ordered(layout.dtype, layout.shape, node.attrs.order);
    node.attrs.start = s->place.start;
    node.attrs.count = s->place.count;
    node.attrs.step = rows;
    g->label.chunk = DF_CHUNK_NEVER;
    df_graph_stage(g, "exchange_to_heads");
    node.inputs[0] = df_layout_equal(&layout, &wanted) ? x : df_copy(g, x, true);
    return df_graph_add(g, node);
}

/* Each rank's heads arrive as one block. Putting those side by side goes chunk by chunk. */
static df_value to_rows(df_graph *g, const sharing *s, df_value y, const df_shape *whole)
{
    const int64_t rows = own_rows(s, whole->dims[0]).count, width = whole->dims[2];
    const int ranks = (int)df_min(s->place.count, whole->dims[1]);
    df_node node = {DF_OP_TO_ROWS, DF_INPUTS(y), s->place};
    df_value parts[DF_MAX_RANKS];
    node.attrs.step = whole->dims[1];
    df_graph_stage(g, "exchange_to_rows");
    const df_value blocks = df_graph_add(g, node);
    for (int r = 0; r < ranks; r++) {
        const df_range heads = df_heads_of(whole->dims[1], r, (int)s->place.count);
        parts[r] = df_reshape(
            g, df_slice(g, blocks, 0, heads.first * rows * width, heads.count * rows * width),
            DF_SHAPE(rows, heads.count, width));
    }
    const df_value first = g->count, joined = df_concat(g, 1, ranks, parts);
    for (df_value v = first; v < g->count; v++)
        g->nodes[v].attrs.shared = true;
    return joined;
}

static df_value attend(const df_rewrite *rewrite, df_value value, df_node node)
{
    const sharing *s = rewrite->context;
    const df_node *original = &rewrite->from->nodes[value];
    df_graph *g = rewrite->to;
    for (int i = 0; i < node.input_count; i++) {
        fact *f = &s->facts[original->inputs[i]];
        const int64_t rows = rewrite->from->nodes[original->inputs[i]].layout.shape.dims[0];
        if (f->held == WHOLE)
            return df_graph_refuse(g, &node, "its operands must all be shared among the ranks");
        if (f->held == OWN_ROWS && !f->by_heads)
            f->by_heads = to_heads(g, s, node.inputs[i], rows);
        node.inputs[i] = f->held == OWN_ROWS ? f->by_heads : node.inputs[i];
    }
    g->label = node.label;
    const df_value result = df_graph_add(g, node);
    const bool last = node.attrs.attention.tiling
                          ? node.op == DF_OP_UNTILE
                          : node.op == DF_OP_ATTENTION || node.op == DF_OP_FAST_ATTENTION;
    s->facts[value].held = last ? OWN_ROWS : OWN_HEADS;
    return last ? to_rows(g, s, result, &original->layout.shape) : result;
}

/* The op table knows which operands a range of rows needs, as it does for chunks. */
static df_value on_own_rows(const df_rewrite *rewrite, df_value value, df_node node)
{
    const sharing *s = rewrite->context;
    const df_node *original = &rewrite->from->nodes[value];
    df_graph *g = rewrite->to;
    const df_range rows = own_rows(s, original->layout.shape.dims[0]);
    unsigned sliced = 0;
    if (!df_ops[node.op].split || !df_ops[node.op].split(rewrite->from, original, 0, &sliced))
        return df_graph_refuse(g, &node, "its rows cannot be shared among ranks");
    for (int i = 0; i < node.input_count; i++) {
        const bool whole = s->facts[original->inputs[i]].held == WHOLE;
        if (!whole && !(sliced >> i & 1))
            return df_graph_refuse(g, &node, "it needs rows that other ranks have");
        if (whole && sliced >> i & 1)
            node.inputs[i] = df_slice(g, node.inputs[i], 0, rows.first, rows.count);
    }
    if (node.op == DF_OP_LINEAR) {
        node.attrs.start = s->place.start;
        node.attrs.count = s->place.count;
    }
    node.layout.shape.dims[0] = rows.count;
    return df_graph_keep(g, &node);
}

static df_value share(const df_rewrite *rewrite, df_value value, const df_node *node)
{
    const sharing *s = rewrite->context;
    fact *f = &s->facts[value];
    df_node own = *node;
    for (int i = 0; i < node->input_count; i++)
        f->held = (holding)df_max(f->held, s->facts[rewrite->from->nodes[value].inputs[i]].held);
    if (node->op == DF_OP_INPUT && s->row_inputs >> node->attrs.slot & 1) {
        f->held = OWN_ROWS;
        own.layout.shape.dims[0] = own_rows(s, own.layout.shape.dims[0]).count;
    } else if (node->op == DF_OP_ATTENTION || df_op_is_attention_phase(node->op)) {
        return attend(rewrite, value, own);
    } else if (f->held == OWN_ROWS) {
        return on_own_rows(rewrite, value, own);
    }
    return df_graph_add(rewrite->to, own);
}

df_status df_share_rows(df_graph *graph, unsigned row_inputs, int rank, int ranks, df_error *err)
{
    df_arena arena = {0};
    DF_TRY(df_graph_verify(graph, err));
    const sharing s = {
        row_inputs, {.start = rank, .count = ranks}, df_arena_new(&arena, fact, graph->count)};
    const df_status status =
        s.facts ? df_graph_rewrite(graph, "ulysses", share, &s, err) : df_out_of_memory(err);
    df_arena_free(&arena);
    return status;
}
