/* Quantised and sparse attention: a kernel for each op of graph/attention.h. */
#include <stddef.h>

#include "backend/cuda/spot_check.h"

_Static_assert(DF_BLOCK_ROWS == DF_FAST_BLOCK && DF_STATS_BYTES == sizeof(df_channel_stats) &&
                   DF_PACKED_SCALES == offsetof(df_quantised_block, scale) &&
                   DF_PACKED_CODES == offsetof(df_quantised_block, codes) &&
                   DF_PACKED_BYTES == sizeof(df_quantised_block),
               "the kernels must see the graph's layouts");

bool df_cuda_supports_phase(const df_cuda *cuda, const df_graph *graph, const df_node *node)
{
    const bool normed = node->attrs.source == DF_OP_QK_NORM_ROPE;
    const df_attention_method *m = &node->attrs.attention;
    /* The main loop counts rows, though never bytes, in 32 bits. */
    bool suits = df_cuda_has(cuda, df_cuda_attention_path(m->mode)) &&
                 df_max(m->queries, m->keys) <= INT32_MAX / 2;
    for (int i = 0; i < node->input_count; i++) {
        const df_node *input = &graph->nodes[node->inputs[i]];
        suits &= input->layout.dtype == DF_I32 || input->op == DF_OP_TILE_SCORES ||
                 df_is_aligned(graph, node->inputs[i]);
    }
    if (!suits || !normed)
        return suits;
    const df_layout *sines = &graph->nodes[node->inputs[node->input_count - 1]].layout;
    return df_cuda_has(cuda, DF_PATH_QK_ROPE) && sines->shape.dims[1] % 8 == 0;
}

static void prepare(df_cuda *cuda, const df_launch *launch)
{
    const df_node *node = launch->node;
    const df_attention_method *m = &node->attrs.attention;
    const df_tensor *x = launch->in;
    const int64_t *dims = launch->out.layout.shape.dims;
    const bool copies = node->op == DF_OP_TILE_ROWS;
    const int table = df_table_input(node);
    const int read = x->layout.shape.rank == 4                  ? DF_READ_SLOTS
                     : node->attrs.source == DF_OP_QK_NORM_ROPE ? DF_READ_NORMED
                                                                : DF_READ_ROWS;
    df_prepare_arguments a = {read == DF_READ_SLOTS ? df_blocks_view_of(x) : df_heads_view_of(x),
                              .out = launch->out.data,
                              .rows = x->layout.shape.dims[0],
                              .blocks = copies ? dims[0] / DF_FAST_BLOCK : dims[1],
                              .heads = (int)dims[copies],
                              .limit = df_value_limit(m->values),
                              .least_peak = DF_LEAST_PEAK,
                              .signs = {DF_ROTATION_SIGNS}};
    if (read == DF_READ_NORMED)
        a.rope = df_rope_tables_of(launch, node->input_count - 3);
    if (node->op == DF_OP_QUANTISE_K || node->op == DF_OP_QUANTISE_V)
        a.head_stats = launch->in[1].data;
    if (table) {
        a.table = df_table_view_of(launch, &launch->in[table]);
        a.slots = (unsigned)m->keys;
    }

    const char *name = "df_quantise_rows";
    df_text choice = df_format("KEYS=1");
    df_codes values = df_value_codes(m->values);
    if (node->op == DF_OP_QUANTISE_Q) {
        choice = df_format("QUERIES=%d", df_attention_is_routed(m->mode));
    } else if (copies) {
        name = "df_tile_rows";
        choice = df_format("COPY=1");
    } else if (node->op == DF_OP_BLOCK_STATS) {
        name = "df_block_stats";
        choice = df_format("STATS=1");
        /* Only the order of the slots matters, so these share a kernel. */
        values = values == DF_CODES_E4M3 ? DF_CODES_INT8 : values;
    } else if (node->op != DF_OP_QUANTISE_K) {
        name = "df_fill_slots";
        choice = df_format("SLOTS=%d", node->op == DF_OP_TRANSPOSE_V ? DF_CODES_BF16 : values);
    }
    const df_text variant =
        df_format("%s READ=%d VALUES=%d TILED=%d", choice.text, read, values, table > 0);
    df_cuda_launch(cuda, df_cuda_kernel_of(cuda, DF_CU_PREPARE, name, variant.text),
                   (df_grid){a.heads * a.blocks, DF_BLOCK_THREADS}, &a, sizeof a);
    if (node->op == DF_OP_BLOCK_STATS)
        df_spot_check_summary(cuda, launch);
    else if (copies)
        df_spot_check_tiles(cuda, launch);
    else
        df_spot_check_quantiser(cuda, launch, &a);
}

static void summarise(df_cuda *cuda, const df_launch *launch)
{
    const df_op op = launch->node->op;
    const df_attention_method *m = &launch->node->attrs.attention;
    const df_tensor *in = launch->in, *out = &launch->out;
    const bool full = m->rule == DF_RULE_EXACT;
    df_route_arguments a = {.queries = m->queries,
                            .keys = m->keys,
                            .prefix_blocks = df_fast_blocks(m->prefix_rows),
                            .tau = m->tau,
                            .real_keys = (int)df_real_keys(m)};
    const char *name = "df_head_stats";
    df_grid grid = {2, DF_SUMMING_THREADS};
    if (op != DF_OP_MOMENTS)
        a.blocks = df_blocks_view_of(in);
    if (op == DF_OP_HEAD_STATS) {
        a.head_stats = out->data;
    } else if (op == DF_OP_CENTROIDS) {
        name = "df_centroids";
        grid = df_grid_for(32 * df_fast_blocks(m->keys));
        a.centroids = df_heads_view_of(out);
    } else if (op == DF_OP_MOMENTS) {
        name = "df_moments";
        grid = (df_grid){full ? DF_FAST_HEAD / 8 : 1, DF_BLOCK_THREADS};
        a.centroids = df_heads_view_of(in);
        a.moments = out->data;
    } else {
        name = "df_route";
        grid = (df_grid){df_div_up(df_fast_blocks(m->queries), DF_ROUTED_BLOCKS), 32};
        a.centroids = df_heads_view_of(&in[1]);
        a.moments = in[2].data;
        a.routes = out->data;
    }
    grid.layers = out->layout.shape.dims[op == DF_OP_CENTROIDS];
    df_cuda_launch(cuda, df_cuda_kernel_of(cuda, DF_CU_ROUTE, name, full ? "FULL=1" : "FULL=0"),
                   grid, &a, sizeof a);
    df_spot_check_summary(cuda, launch);
}

/* Sparse tiles of queries are the blocks that were routed. Shared memory is such that the smallest
 * multiprocessor, of 100 KiB, holds two thread blocks. */
static df_attention_schedule schedule_of(const df_attention_method *m)
{
    const bool sol = !df_attention_quantises(m->mode), sparse = df_attention_is_routed(m->mode);
    const int64_t bytes = (int64_t)DF_FAST_BLOCK * DF_FAST_HEAD;
    const int64_t stage = sol ? 4 * bytes : bytes + bytes * df_dtype_size(m->values);
    const int64_t queries = sparse ? DF_FAST_BLOCK : 2 * DF_FAST_BLOCK, stages = 4 * bytes / stage;
    return (df_attention_schedule){.kernel = df_cuda_path_name(df_cuda_attention_path(m->mode)),
                                   .query_tile = queries,
                                   .key_tile = DF_FAST_BLOCK,
                                   .warp_queries = queries / (DF_BLOCK_THREADS / 32),
                                   .warp_keys = DF_FAST_BLOCK,
                                   .threads = DF_BLOCK_THREADS,
                                   .shared_bytes = stages * (stage + (sol ? 0 : DF_SCALE_BYTES)) +
                                                   queries * DF_FAST_HEAD * (sol ? 2 : 1),
                                   .stages = stages};
}

static df_attention_schedule hopper_schedule(bool tiled)
{
    return (df_attention_schedule){.kernel = df_cuda_path_name(DF_PATH_ATTENTION_WGMMA),
                                   .query_tile = DF_FAST_BLOCK,
                                   .key_tile = INT64_C(2) * DF_FAST_BLOCK,
                                   .warp_queries = DF_FAST_BLOCK / (DF_BLOCK_THREADS / 32),
                                   .warp_keys = INT64_C(2) * DF_FAST_BLOCK,
                                   .threads = DF_BLOCK_THREADS,
                                   .shared_bytes = DF_HOPPER_ATTENTION_SHARED +
                                                   tiled * DF_HOPPER_ENTRIES_SHARED,
                                   .stages = 2};
}

typedef struct main_loop {
    df_cuda_path path;
    df_attention_schedule schedule;
    df_cuda_kernel *kernel;
} main_loop;

static main_loop choose(df_cuda *cuda, const df_attention_method *m)
{
    const bool coded = df_attention_quantises(m->mode);
    const int sparse = df_attention_is_tiled(m->mode)    ? DF_TAKES_TILES
                       : df_attention_is_sparse(m->mode) ? DF_TAKES_CENTROIDS
                                                         : DF_TAKES_ALL;
    if (df_cuda_wgmma_serves(m->mode) && df_cuda_has(cuda, DF_PATH_ATTENTION_WGMMA)) {
        const df_text variant = df_format("SPARSE=%d BOUNDED=%d", sparse, cuda->bounds_waits);
        return (main_loop){
            DF_PATH_ATTENTION_WGMMA, hopper_schedule(sparse == DF_TAKES_TILES),
            df_cuda_kernel_of(cuda, DF_CU_HOPPER_ATTENTION, "df_hopper_attention", variant.text)};
    }
    const df_attention_schedule s = schedule_of(m);
    const df_text variant = df_format("VALUES=%d SPARSE=%d QUERIES=%d STAGES=%d SHARED=%d",
                                      coded ? df_value_codes(m->values) : DF_CODES_BF16, sparse,
                                      (int)s.query_tile, (int)s.stages, (int)s.shared_bytes);
    return (main_loop){df_cuda_attention_path(m->mode), s,
                       df_cuda_kernel_of(cuda, DF_CU_FAST, "df_fast_attention", variant.text)};
}

static void attend(df_cuda *cuda, const df_launch *launch)
{
    const df_attention_method *m = &launch->node->attrs.attention;
    const df_tensor *in = launch->in;
    const bool sol = !df_attention_quantises(m->mode), sparse = df_attention_is_sparse(m->mode);
    const int64_t rows = launch->out.layout.shape.dims[0], heads = launch->out.layout.shape.dims[1];
    const int64_t blocks = df_fast_blocks(m->keys);
    df_heads_view (*const view)(const df_tensor *) = sol ? df_heads_view_of : df_blocks_view_of;
    df_fast_arguments a = {view(&in[DF_FAST_Q]),
                           view(&in[DF_FAST_K]),
                           view(&in[DF_FAST_V]),
                           .out = df_heads_view_of(&launch->out),
                           .v_stats = in[DF_FAST_V_STATS].data,
                           .queries = (int)m->queries,
                           .keys = (int)m->keys,
                           .first_row = (int)launch->first_row,
                           .rows = (int)rows,
                           .blocks = (int)blocks,
                           .tiles = (int)(blocks + (sparse ? df_fast_blocks(blocks) : 0)),
                           .limit = sol ? 1 : df_value_limit(m->values)};
    if (sparse) {
        a.k_centroids = view(&in[DF_FAST_K_CENTROIDS]);
        a.v_centroids = view(&in[DF_FAST_V_CENTROIDS]);
    }
    if (df_attention_is_routed(m->mode))
        a.routes = df_blocks_view_of(&in[DF_FAST_ROUTES]);
    if (m->tiling)
        a.table = df_table_view_of(launch, &in[DF_FAST_TILES]);
    const main_loop loop = choose(cuda, m);
    const df_attention_schedule s = cuda->schedule = loop.schedule;
    const int64_t tiles = df_div_up(a.first_row + rows, s.query_tile) - a.first_row / s.query_tile;
    /* Any block may be routed, so a sparse launch is kept as short as a dense one. */
    const int64_t step = df_cuda_heads_at_once(cuda, &launch->out.layout.shape, m->keys, 1);
    const df_fast_arguments all_heads = a;
    df_heads_view *const views[] = {&a.q,           &a.k,           &a.v,     &a.out,
                                    &a.k_centroids, &a.v_centroids, &a.routes};
    for (int64_t first = 0; first < heads; first += step) {
        df_cuda_launch(
            cuda, loop.kernel,
            (df_grid){tiles, DF_BLOCK_THREADS, df_min(step, heads - first), (int)s.shared_bytes},
            &a, sizeof a);
        for (size_t i = 0; i < DF_COUNT(views); i++)
            if (views[i]->data)
                views[i]->data += step * views[i]->head_step;
        a.v_stats += sol ? 0 : step * 2 * DF_FAST_HEAD;
    }
    cuda->used |= 1u << df_cuda_attention_path(m->mode) | 1u << loop.path;
    df_spot_check_main_loop(cuda, loop.path, launch, &all_heads);
}

void df_cuda_phase(df_cuda *cuda, const df_launch *launch)
{
    const df_op op = launch->node->op;
    if (op == DF_OP_FAST_ATTENTION)
        attend(cuda, launch);
    else if (df_op_is_on_tiles(op))
        df_cuda_tile_phase(cuda, launch);
    else if (op == DF_OP_HEAD_STATS || op == DF_OP_CENTROIDS || op == DF_OP_MOMENTS ||
             op == DF_OP_ROUTE)
        summarise(cuda, launch);
    else
        prepare(cuda, launch);
}
