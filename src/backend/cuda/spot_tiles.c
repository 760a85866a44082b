/* Launching the plain kernels that stand beside VSA's own in a spot check. */
#include "backend/cuda/spot_check.h"
#include "graph/ops.h"

void df_spot_check_tiles(df_cuda *cuda, const df_launch *launch)
{
    const df_node *node = launch->node;
    const df_tiling *tiling = node->attrs.attention.tiling;
    const df_tensor *in = launch->in;
    const bool on_rows = !df_op_is_by_tile(node->op);
    df_heads_view (*const view)(const df_tensor *) = on_rows ? df_heads_view_of : df_blocks_view_of;
    const int64_t heads = launch->out.layout.shape.dims[on_rows];
    df_spot_check check;
    if (!df_spot_begin(cuda, cuda->spot_rows, heads * DF_FAST_HEAD, 0, &check))
        return;
    df_spot_tiles_arguments a = {{view(in)},
                                 view(&launch->out),
                                 .sample = check.sample,
                                 .values = check.values,
                                 .first_row = launch->first_row,
                                 .tiles = (int)tiling->tiles,
                                 .tile_blocks = (int)tiling->tile_blocks};
    if (node->op == DF_OP_TILE_SCORES || node->op == DF_OP_COARSE)
        a.in[1] = view(&in[1]);
    else
        a.table = df_table_view_of(launch, &in[1]);
    if (node->input_count == DF_UNTILE_INPUTS) {
        a.in[1] = df_blocks_view_of(&in[DF_UNTILE_COARSE]);
        a.in[2] = view(&in[DF_UNTILE_GATE]);
    }
    const char *name = df_ops[node->op].name;
    df_cuda_launch(
        cuda, df_cuda_kernel_of(cuda, DF_CU_SPOT_TILES, df_format("df_spot_%s", name).text, ""),
        (df_grid){check.rows.count, DF_FAST_HEAD, heads}, &a, sizeof a);
    df_spot_judge_only_kernel(cuda, &check, df_format("df_%s", name).text, launch->first_row);
}
