/* VSA's own phases: a kernel for each op of which df_op_is_on_tiles holds. */
#include "backend/cuda/spot_check.h"

static df_cuda_kernel *kernel_of(df_cuda *cuda, const char *name, bool gated)
{
    return df_cuda_kernel_of(cuda, DF_CU_TILES, name, gated ? "GATED=1" : "GATED=0");
}

static void fill_table(df_cuda *cuda, const df_launch *launch)
{
    const df_attention_method *m = &launch->node->attrs.attention;
    const df_tiling *t = m->tiling;
    for (const df_tiled_part *p = t->parts; p < t->parts + t->part_count; p++) {
        const df_table_arguments a = {df_table_view_of(launch, &launch->out),
                                      {p->grid[0], p->grid[1], p->grid[2]},
                                      {p->box[0], p->box[1], p->box[2]},
                                      p->first_row,
                                      (int)(p->first_tile * t->tile_blocks),
                                      (int)t->tile_blocks,
                                      p->tiles,
                                      p->is_region ? (int)df_tiles_kept(p->tiles, m->sparsity) : 0};
        df_cuda_launch(cuda, kernel_of(cuda, "df_fill_table", false),
                       (df_grid){p->tiles * t->tile_blocks, DF_BLOCK_ROWS}, &a, sizeof a);
    }
}

static void select_tiles(df_cuda *cuda, const df_launch *launch)
{
    const df_op op = launch->node->op;
    const df_tiling *t = launch->node->attrs.attention.tiling;
    const df_tensor *in = launch->in;
    df_select_arguments a = {.first = in[0].data,
                             .out = launch->out.data,
                             .tiles = (int)t->tiles,
                             .tile_blocks = (int)t->tile_blocks};
    const char *name = op == DF_OP_COARSE ? "df_coarse" : "df_tile_scores";
    df_grid grid = {df_div_up(t->tiles, DF_SCORED_TILES), DF_BLOCK_THREADS};
    if (op == DF_OP_TILE_MEANS || op == DF_OP_KEEP_TILES) {
        name = op == DF_OP_TILE_MEANS ? "df_tile_means" : "df_keep_tiles";
        grid = df_grid_for(32 * launch->out.layout.shape.dims[1]);
        a.sums = df_blocks_view_of(in);
        a.table = df_table_view_of(launch, &in[1]);
    } else {
        a.second = in[1].data;
    }
    grid.layers = launch->out.layout.shape.dims[0];
    df_cuda_launch(cuda, kernel_of(cuda, name, false), grid, &a, sizeof a);
}

static void untile(df_cuda *cuda, const df_launch *launch)
{
    const df_tensor *in = launch->in;
    const int64_t *dims = launch->out.layout.shape.dims;
    const bool gated = launch->node->input_count == DF_UNTILE_INPUTS;
    df_untile_arguments a = {
        df_heads_view_of(&in[DF_UNTILE_FINE]),
        df_heads_view_of(&launch->out),
        .slot_of_row =
            df_table_view_of(launch, &in[DF_UNTILE_TABLE]).slot_of_row + launch->first_row,
        .rows = dims[0],
        .heads = (int)dims[1],
        .tile_slots = (int)(launch->node->attrs.attention.tiling->tile_blocks * DF_FAST_BLOCK)};
    if (gated) {
        a.gate = df_heads_view_of(&in[DF_UNTILE_GATE]);
        a.coarse = df_blocks_view_of(&in[DF_UNTILE_COARSE]);
    }
    df_cuda_launch(cuda, kernel_of(cuda, "df_untile", gated), df_grid_for(16 * dims[0] * dims[1]),
                   &a, sizeof a);
}

void df_cuda_tile_phase(df_cuda *cuda, const df_launch *launch)
{
    const df_op op = launch->node->op;
    if (op == DF_OP_TILES) {
        fill_table(cuda, launch);
        return;
    }
    (op == DF_OP_UNTILE ? untile : select_tiles)(cuda, launch);
    df_spot_check_tiles(cuda, launch);
}
