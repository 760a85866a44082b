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

static bool is_table(const df_layout *x, const df_tiling *tiling)
{
    return tiling && is_dense(x, DF_I32, DF_SHAPE(df_tile_table_words(tiling)));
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
    const df_tiling *tiling = node->attrs.attention.tiling;
    const int table = df_table_input(node);
    if (table && (transposed || !is_table(&in[table], tiling) || dims[0] != tiling->rows))
        return "needs the rows of the tiling, and its table";
    const int64_t rows = table ? df_tiling_blocks(tiling) * DF_FAST_BLOCK : dims[0];
    const int64_t blocks = transposed ? dims[1] : df_fast_blocks(rows);
    const int own = op == DF_OP_QUANTISE_K || op == DF_OP_QUANTISE_V ? 2 : 1;
    if (node->input_count != own + (table > 0) + 3 * normed)
        return "wrong number of operands";
    if (own == 2 && !is_dense(&in[1], DF_F32, DF_SHAPE(heads, STATS)))
        return "needs the stats of each head";
    if (normed) {
        const df_layout *last = in + node->input_count - 3;
        const df_layout norm[] = {in[0], last[0], last[1], last[2]};
        df_node source = {.input_count = 4, .attrs = node->attrs};
        const char *problem = df_infer_qk_norm_rope(graph, norm, &source);
        if (problem)
            return problem;
    }
    if (op == DF_OP_TILE_ROWS)
        return node->attrs.ordered ? rows_result(node, rows, heads) : "must be stored by heads";
    if (op == DF_OP_BLOCK_STATS)
        return df_dense_result(node, DF_F32, DF_SHAPE(heads, blocks, STATS));
    if (op == DF_OP_QUANTISE_Q)
        return df_dense_result(node, DF_U8, packed_queries(heads, rows));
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

/* Whether `x` starts each block of queries with its sums. */
static bool has_block_sums(const df_layout *x, int64_t heads, int64_t rows)
{
    return is_dense(x, DF_F32, DF_SHAPE(heads, df_fast_blocks(rows), STATS)) ||
           is_dense(x, DF_U8, packed_queries(heads, rows));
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
    if (!has_block_sums(in, heads, m->queries) || !is_dense(&in[2], DF_F32, moments(heads, m)))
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
    if (node->input_count != df_fast_input_count(m->mode))
        return "wrong number of operands";
    const bool queries_suit =
        sol ? are_rows_of(node, &in[DF_FAST_Q], m->queries, heads)
            : is_dense(&in[DF_FAST_Q], DF_U8, packed_queries(heads, m->queries)) &&
                  is_dense(&in[DF_FAST_V_STATS], DF_F32, DF_SHAPE(heads, STATS));
    if (!queries_suit || !are_keys(node, &in[DF_FAST_K], m->keys, heads))
        return "needs q, k and v with the same number of heads";
    if (df_attention_is_routed(m->mode) &&
        (!is_dense(&in[DF_FAST_ROUTES], DF_I32, routes(heads, m)) ||
         !(sparse ? are_keys(node, &in[DF_FAST_K_CENTROIDS], df_fast_blocks(m->keys), heads)
                  : is_table(&in[DF_FAST_TILES], m->tiling))))
        return "the routes, the centroids or the tiles do not suit the keys";
    return rows_result(node, m->queries, heads);
}

const char *df_infer_on_tiles(const df_graph *graph, const df_layout *in, df_node *node)
{
    (void)graph;
    const df_attention_method *m = &node->attrs.attention;
    if (!m->tiling || m->tiling->rows == 0)
        return "needs a tiling";
    if (node->op == DF_OP_TILES)
        return df_dense_result(node, DF_I32, DF_SHAPE(df_tile_table_words(m->tiling)));
    const int64_t heads = in[0].shape.dims[0], tiles = m->tiling->tiles;
    const df_shape means = DF_SHAPE(heads, tiles, C), scores = DF_SHAPE(heads, tiles, tiles);
    const bool first_suits =
        node->op == DF_OP_TILE_MEANS
            ? has_block_sums(in, heads, m->keys)
            : is_dense(in, DF_F32, node->op == DF_OP_TILE_SCORES ? means : scores);
    const bool takes_table = node->op == DF_OP_TILE_MEANS || node->op == DF_OP_KEEP_TILES;
    if (!first_suits ||
        !(takes_table ? is_table(&in[1], m->tiling) : is_dense(&in[1], DF_F32, means)))
        return "the operands do not suit the tiles";
    if (node->op == DF_OP_KEEP_TILES)
        return df_dense_result(node, DF_I32, routes(heads, m));
    return df_dense_result(node, DF_F32, node->op == DF_OP_TILE_SCORES ? scores : means);
}

const char *df_infer_untile(const df_graph *graph, const df_layout *in, df_node *node)
{
    (void)graph;
    const df_attention_method *m = &node->attrs.attention;
    const int64_t heads = in[DF_UNTILE_FINE].shape.dims[1];
    if (!is_table(&in[DF_UNTILE_TABLE], m->tiling) ||
        !are_rows_of(node, &in[DF_UNTILE_FINE], m->queries, heads))
        return "needs a row for each slot, and the tile table";
    if (node->input_count > DF_UNTILE_COARSE &&
        (node->input_count != DF_UNTILE_INPUTS ||
         !is_dense(&in[DF_UNTILE_COARSE], DF_F32, DF_SHAPE(heads, m->tiling->tiles, C)) ||
         !are_rows_of(node, &in[DF_UNTILE_GATE], m->tiling->rows, heads)))
        return "needs a coarse term for each tile, and a gate for each row";
    return rows_result(node, m->tiling->rows, heads);
}
