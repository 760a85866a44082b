/* Type rules of the ops of graph/attention.h. */
#include "graph/attention.h"
#include "graph/infer.h"

enum { C = DF_FAST_HEAD, STATS = 2 * C, PACKED = sizeof(df_quantised_block) };

static bool is_activation(const df_node *node, const df_layout *x)
{
    return x->dtype == DF_F32 || (node->attrs.autocast && x->dtype == DF_BF16);
}

static bool are_rows(const df_node *node, const df_layout *x)
{
    return is_activation(node, x) && x->shape.rank == 3 && x->shape.dims[0] > 0 &&
           x->shape.dims[2] == C;
}

static bool is_dense(const df_layout *x, df_dtype dtype, df_shape shape)
{
    return df_layout_is(x, dtype, shape) && df_layout_is_dense(x);
}

static const char *rows_result(df_node *node, int64_t rows, int64_t heads)
{
    const bool bf16 = node->attrs.autocast && node->attrs.dtype == DF_BF16;
    return df_dense_result(node, bf16 ? DF_BF16 : DF_F32, DF_SHAPE(rows, heads, C));
}

static df_shape slots(int64_t heads, int64_t blocks)
{
    return DF_SHAPE(heads, blocks, C, DF_FAST_BLOCK);
}

static df_shape packed_queries(int64_t heads, int64_t rows)
{
    return DF_SHAPE(heads, df_round_up(df_fast_blocks(rows), 2), PACKED);
}

static df_shape routes(int64_t heads, const df_attention_method *m)
{
    return DF_SHAPE(heads, df_fast_blocks(m->queries), df_route_words(m->keys));
}

static df_shape moments(int64_t heads, const df_attention_method *m)
{
    return DF_SHAPE(heads, m->rule == DF_RULE_EXACT ? 1 + C : 2, C);
}

/* The ops that make one pass over Q, K or V. */
const char *df_infer_preparation(const df_graph *graph, const df_layout *in, df_node *node)
{
    const df_op op = node->op;
    const int64_t *dims = in[0].shape.dims;
    const bool normed = node->attrs.source == DF_OP_QK_NORM_ROPE;
    const bool transposed = (op == DF_OP_BLOCK_STATS || op == DF_OP_QUANTISE_V) && !normed &&
                            is_activation(node, in) &&
                            is_dense(in, in[0].dtype, slots(dims[0], dims[1]));
    if (!transposed && !are_rows(node, in))
        return "needs F32 rows [S, H, 128], and at least one";
    const int64_t heads = dims[transposed ? 0 : 1];
    const int64_t blocks = transposed ? dims[1] : df_fast_blocks(dims[0]);
    const int own = op == DF_OP_QUANTISE_K || op == DF_OP_QUANTISE_V ? 2 : 1;
    if (node->input_count != own + 3 * normed)
        return "wrong number of operands";
    if (own == 2 && !is_dense(&in[1], DF_F32, DF_SHAPE(heads, STATS)))
        return "needs the stats of each head";
    if (normed) {
        const df_layout norm[] = {in[0], in[own], in[own + 1], in[own + 2]};
        df_node source = {.input_count = 4, .attrs = node->attrs};
        const char *problem = df_infer_qk_norm_rope(graph, norm, &source);
        if (problem)
            return problem;
    }
    if (op == DF_OP_BLOCK_STATS)
        return df_dense_result(node, DF_F32, DF_SHAPE(heads, blocks, STATS));
    if (op == DF_OP_QUANTISE_Q)
        return df_dense_result(node, DF_U8, packed_queries(heads, dims[0]));
    if (op == DF_OP_QUANTISE_K)
        return df_dense_result(node, DF_U8, DF_SHAPE(heads, blocks, PACKED));
    return df_dense_result(node,
                           op == DF_OP_TRANSPOSE_V ? in[0].dtype : node->attrs.attention.values,
                           slots(heads, blocks));
}

const char *df_infer_summary(const df_graph *graph, const df_layout *in, df_node *node)
{
    (void)graph;
    const int64_t heads = in[0].shape.dims[0], blocks = df_fast_blocks(node->attrs.attention.keys);
    if (!is_dense(in, DF_F32, DF_SHAPE(heads, blocks, STATS)))
        return "needs the stats of each block of keys";
    return node->op == DF_OP_CENTROIDS ? rows_result(node, blocks, heads)
                                       : df_dense_result(node, DF_F32, DF_SHAPE(heads, STATS));
}

static bool are_rows_of(const df_node *node, const df_layout *x, int64_t rows, int64_t heads)
{
    return are_rows(node, x) && x->shape.dims[0] == rows && x->shape.dims[1] == heads;
}

const char *df_infer_routing(const df_graph *graph, const df_layout *in, df_node *node)
{
    (void)graph;
    const df_attention_method *m = &node->attrs.attention;
    const df_layout *keys = &in[node->op == DF_OP_ROUTE];
    const int64_t heads = keys->shape.dims[1];
    if (!are_rows_of(node, keys, df_fast_blocks(m->keys), heads))
        return "needs a centroid for each block of keys";
    if (node->op == DF_OP_MOMENTS)
        return df_dense_result(node, DF_F32, moments(heads, m));
    if ((!is_dense(in, DF_F32, DF_SHAPE(heads, df_fast_blocks(m->queries), STATS)) &&
         !is_dense(in, DF_U8, packed_queries(heads, m->queries))) ||
        !is_dense(&in[2], DF_F32, moments(heads, m)))
        return "needs the blocks of queries and the moments of the same heads as the keys";
    return df_dense_result(node, DF_I32, routes(heads, m));
}

/* Whether `in` are K and V of `rows` rows, as the mode's main loop reads them. */
static bool are_keys(const df_node *node, const df_layout *in, int64_t rows, int64_t heads)
{
    const df_attention_method *m = &node->attrs.attention;
    if (!df_attention_quantises(m->mode))
        return are_rows_of(node, &in[0], rows, heads) && are_rows_of(node, &in[1], rows, heads);
    return is_dense(&in[0], DF_U8, DF_SHAPE(heads, df_fast_blocks(rows), PACKED)) &&
           is_dense(&in[1], m->values, slots(heads, df_fast_blocks(rows)));
}

const char *df_infer_fast_attention(const df_graph *graph, const df_layout *in, df_node *node)
{
    (void)graph;
    const df_attention_method *m = &node->attrs.attention;
    const bool sol = !df_attention_quantises(m->mode), sparse = df_attention_is_sparse(m->mode);
    const int64_t heads = in[DF_FAST_Q].shape.dims[sol];
    if (node->input_count != (sparse ? DF_FAST_INPUTS : DF_FAST_ROUTES))
        return "wrong number of operands";
    const bool queries_suit =
        sol ? are_rows_of(node, &in[DF_FAST_Q], m->queries, heads)
            : is_dense(&in[DF_FAST_Q], DF_U8, packed_queries(heads, m->queries)) &&
                  is_dense(&in[DF_FAST_V_STATS], DF_F32, DF_SHAPE(heads, STATS));
    if (!queries_suit || !are_keys(node, &in[DF_FAST_K], m->keys, heads))
        return "needs q, k and v with the same number of heads";
    if (sparse && (!is_dense(&in[DF_FAST_ROUTES], DF_I32, routes(heads, m)) ||
                   !are_keys(node, &in[DF_FAST_K_CENTROIDS], df_fast_blocks(m->keys), heads)))
        return "the routes or the centroids do not suit the keys";
    return rows_result(node, m->queries, heads);
}
