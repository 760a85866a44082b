#include "graph/side_path.h"

#include "graph/build.h"

static df_value multiply(df_graph *g, df_value x, int slot, bool keep_float)
{
    const df_attrs attrs = {.slot = slot, .keep_float = keep_float};
    return df_graph_add(g, (df_node){DF_OP_LINEAR, DF_INPUTS(x), attrs});
}

/* Takes x as `rows` matrices of `height` rows, and gives the rows of their transposes. */
static df_value transposed(df_graph *g, df_value x, int64_t rows, int64_t height, int64_t width)
{
    x = df_transpose(g, df_reshape(g, x, DF_SHAPE(rows, height, width)), (const int[]){0, 2, 1});
    return df_reshape(g, df_copy(g, x, false), DF_SHAPE(rows * width, height));
}

/* kron(P, Q) takes a row of x, seen as a matrix X, to P X Qᵀ. This gives the rows of P X. */
static df_value mix(df_graph *g, df_value x, int slot, bool keep_float)
{
    const df_weight *p = &g->weights[slot];
    const int64_t rows = df_graph_layout(g, x).shape.dims[0], width = p[1].cols;
    x = multiply(g, transposed(g, x, rows, p->cols, width), slot, keep_float);
    return transposed(g, x, rows, width, p->rows);
}

static df_value in_order(df_graph *g, df_value y, df_row_order order)
{
    const df_shape shape = df_graph_layout(g, y).shape;
    const int64_t half = shape.dims[1] / 2, heads = shape.dims[1] / 3 / DF_QKV_HEAD_ROWS;
    if (order == DF_ROWS_IN_ORDER)
        return y;
    if (order == DF_ROWS_SWAPPED_HALVES) {
        const df_value first = df_slice(g, y, 1, 0, half);
        return df_concat(g, 1, 2, (const df_value[]){df_slice(g, y, 1, half, half), first});
    }
    y = df_reshape(g, y, DF_SHAPE(shape.dims[0], heads, 3, DF_QKV_HEAD_ROWS));
    return df_reshape(g, df_transpose(g, y, (const int[]){0, 2, 1, 3}), shape);
}

/* Weights [first, end) are the term's. */
static df_value term(df_graph *g, df_value x, df_attrs linear, int first, int end)
{
    const df_side_term side = g->weights[first].side;
    const int64_t rows = df_graph_layout(g, x).shape.dims[0], all = g->weights[linear.slot].rows;
    const bool kronecker = side.role == DF_SIDE_KRONECKER;
    const int64_t outputs = g->weights[end - 1].rows * (kronecker ? g->weights[first].rows : 1);
    x = (kronecker ? mix : multiply)(g, x, first, linear.keep_float);
    for (int slot = first + 1; slot < end; slot++)
        x = multiply(g, x, slot, linear.keep_float);
    x = in_order(g, kronecker ? df_reshape(g, x, DF_SHAPE(rows, outputs)) : x, side.order);
    return outputs == all ? x : df_pad(g, x, 1, side.first_row, 1, all);
}

df_value df_side_path(df_graph *g, df_value x, df_attrs linear, bool other_input)
{
    const df_label label = g->label;
    const int limit = linear.slot + DF_ADAPTED_SLOTS;
    df_value sum = DF_NO_VALUE;
    df_graph_stage(g, "lora");
    for (int first = linear.slot + 1, end; first < limit && g->weights[first].format; first = end) {
        for (end = first + 1; end < limit && g->weights[end].side.role == DF_SIDE_NEXT;)
            end++;
        if (g->weights[first].side.other_input != other_input)
            continue;
        const df_value y = term(g, x, linear, first, end);
        sum = sum == DF_NO_VALUE ? y : df_add(g, sum, y);
    }
    g->label = label;
    return sum;
}
