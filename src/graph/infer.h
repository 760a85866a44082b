/* The type rules that the op table points to. */
#ifndef DF_GRAPH_INFER_H
#define DF_GRAPH_INFER_H

#include "graph/ops.h"

/* infer_primitives.c */
df_infer_fn df_infer_input, df_infer_constant, df_infer_iota;
df_infer_fn df_infer_elementwise, df_infer_select, df_infer_cast;
df_infer_fn df_infer_reshape, df_infer_broadcast, df_infer_slice, df_infer_transpose,
    df_infer_same_view;
df_infer_fn df_infer_copy, df_infer_concat, df_infer_pad, df_infer_check_index, df_infer_gather;
df_infer_fn df_infer_scatter_add, df_infer_reduction, df_infer_fused, df_infer_result;

/* infer_layers.c */
df_infer_fn df_infer_parameter, df_infer_ada_norm, df_infer_gated_residual, df_infer_backward;
df_infer_fn df_infer_qk_norm_rope, df_infer_swiglu, df_infer_rotate, df_infer_row_absmax;
df_infer_fn df_infer_quantise_int8, df_infer_nvfp4_scales, df_infer_quantise_nvfp4;
df_infer_fn df_infer_quantise_fp8, df_infer_producer, df_infer_linear, df_infer_attention;

/* infer_attention.c */
df_infer_fn df_infer_preparation, df_infer_summary, df_infer_routing, df_infer_fast_attention;
df_infer_fn df_infer_on_tiles, df_infer_untile;

/* convolution.c */
df_infer_fn df_infer_unfold, df_infer_snake;

/* exchange.c */
df_infer_fn df_infer_exchange;

/* A rule's way to succeed. */
static inline const char *df_dense_result(df_node *node, df_dtype dtype, df_shape shape)
{
    node->layout = df_layout_dense(dtype, shape);
    return NULL;
}

static inline bool df_layout_is(const df_layout *layout, df_dtype dtype, df_shape shape)
{
    return layout->dtype == dtype && df_shape_equal(&layout->shape, &shape);
}

/* Whether `index` has one I32 for each row of `rows`. */
static inline bool df_indexes_rows(const df_layout *index, df_shape rows)
{
    rows.rank--;
    return df_layout_is(index, DF_I32, rows);
}

#endif
