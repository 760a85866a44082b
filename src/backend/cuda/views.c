#include <stddef.h>

#include "backend/cuda/ops.h"

int64_t df_row_count(const df_layout *layout)
{
    df_shape leading = layout->shape;
    leading.rank -= leading.rank > 0;
    return df_shape_count(&leading);
}

static bool flatten(const df_layout *layout, df_layout *flat)
{
    return df_layout_reshape(layout, DF_SHAPE(df_row_count(layout), df_shape_last(&layout->shape)),
                             flat);
}

bool df_is_rows(const df_layout *layout)
{
    df_layout flat;
    return df_layout_has_dense_rows(layout) && flatten(layout, &flat) &&
           flat.shape.dims[0] <= INT32_MAX;
}

bool df_is_aligned(const df_graph *graph, df_value value)
{
    const df_node *node = &graph->nodes[value];
    const df_layout *layout = &node->layout;
    const int64_t elements = df_dtype_size(layout->dtype) == 1 ? 16 : 8;
    bool aligned = df_layout_has_dense_rows(layout) && node->offset % elements == 0;
    for (int axis = 0; axis < layout->shape.rank - 1; axis++)
        aligned &= layout->shape.dims[axis] == 1 || layout->strides[axis] % elements == 0;
    return aligned;
}

static void collapse(const df_layout *layout, df_walk *walk)
{
    const df_layout order = df_layout_dense(layout->dtype, layout->shape);
    df_walk_start(walk, &layout->shape);
    df_walk_add(walk, &order);
    df_walk_add(walk, layout);
    df_walk_collapse(walk, false);
}

bool df_is_index(const df_layout *layout)
{
    df_walk walk;
    collapse(layout, &walk);
    return walk.shape.rank <= 2 && df_shape_count(&layout->shape) <= INT32_MAX;
}

/* The stride of a lone row means nothing, but a library wants it as long as the row. */
df_rows_view df_rows_view_of(const df_tensor *tensor)
{
    df_layout flat = {0};
    flatten(&tensor->layout, &flat);
    const int64_t pitch = flat.shape.dims[0] > 1 ? flat.strides[0] : flat.shape.dims[1];
    return (df_rows_view){tensor->data, pitch * df_dtype_size(flat.dtype)};
}

df_heads_view df_heads_view_of(const df_tensor *tensor)
{
    const df_layout *l = &tensor->layout;
    const int64_t size = df_dtype_size(l->dtype), *dims = l->shape.dims;
    return (df_heads_view){tensor->data, (dims[0] > 1 ? l->strides[0] : dims[1] * dims[2]) * size,
                           (dims[1] > 1 ? l->strides[1] : dims[2]) * size};
}

df_heads_view df_blocks_view_of(const df_tensor *tensor)
{
    const int64_t *dims = tensor->layout.shape.dims;
    const int64_t head_bytes = df_layout_bytes(&tensor->layout) / dims[0];
    return (df_heads_view){tensor->data, head_bytes / dims[1], head_bytes};
}

df_index_view df_index_view_of(const df_tensor *tensor)
{
    df_walk walk;
    collapse(&tensor->layout, &walk);
    return (df_index_view){tensor->data, 4 * walk.strides[1][0], 4 * df_walk_inner_stride(&walk, 1),
                           (unsigned)df_max(df_shape_last(&walk.shape), 1)};
}

df_rope_tables df_rope_tables_of(const df_launch *launch, int first)
{
    const df_tensor *in = &launch->in[first];
    df_rope_tables rope = {.weight = in[0].data, .epsilon = launch->node->attrs.value};
    if (launch->node->input_count == first + 3) {
        rope.cosines = df_rows_view_of(&in[1]);
        rope.sines = df_rows_view_of(&in[2]);
        rope.pairs = (int)in[1].layout.shape.dims[1];
    }
    return rope;
}

const char *df_kernel_type(df_dtype dtype)
{
    return dtype == DF_BF16 ? "bf16" : "float";
}

df_codes df_value_codes(df_dtype values)
{
    return values == DF_I8 ? DF_CODES_INT8 : values == DF_F16 ? DF_CODES_F16 : DF_CODES_E4M3;
}

df_row_block df_row_block_for(int64_t runs)
{
    const int64_t each = df_div_up(runs, DF_ROW_THREADS);
    return (df_row_block){(int)df_round_up(df_div_up(runs, each), 32), (int)each};
}

#define SAME_FIELD(name) (offsetof(df_block_entry, name) == offsetof(df_tile_block, name))
_Static_assert(sizeof(df_block_entry) == sizeof(df_tile_block) && SAME_FIELD(rows) &&
                   SAME_FIELD(part_tiles) && SAME_FIELD(kept) && SAME_FIELD(tile_rows),
               "the kernels must see the graph's table");

df_table_view df_table_view_of(const df_launch *launch, const df_tensor *table)
{
    const df_tile_table t = df_tile_table_at(launch->node->attrs.attention.tiling, table->data);
    return (df_table_view){(df_block_entry *)t.blocks, t.row_in_slot, t.slot_of_row};
}
