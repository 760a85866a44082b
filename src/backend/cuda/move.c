/* Nodes that only place values in memory, and the row ops that no region takes. */

#include "backend/cuda/ops.h"
#include "graph/ops.h"

#define LAUNCH(cuda, name, count, arguments)                                                       \
    df_cuda_launch(cuda, df_cuda_kernel_of(cuda, DF_CU_MOVE, name, ""), df_grid_for(count),        \
                   &(arguments), sizeof(arguments))

bool df_cuda_supports_move(const df_graph *graph, const df_node *node)
{
    if (node->op == DF_OP_SCATTER_ADD)
        return node->layout.dtype == DF_F32 && df_is_rows(&graph->nodes[node->inputs[0]].layout) &&
               df_is_index(&graph->nodes[node->inputs[1]].layout);
    if (df_ops[node->op].combine && node->layout.dtype != DF_F32 &&
        (node->op != DF_OP_SUM || node->layout.dtype != DF_I32))
        return false;
    return node->op != DF_OP_GATHER && node->op != DF_OP_CHECK_INDEX &&
           node->layout.shape.rank <= DF_MOVE_RANK;
}

static df_move_arguments visit(const df_tensor *to, const df_tensor *from)
{
    const int64_t size = df_dtype_size(to->layout.dtype);
    df_walk walk;
    df_walk_start(&walk, &to->layout.shape);
    df_walk_add(&walk, &to->layout);
    df_walk_add(&walk, &from->layout);
    df_walk_collapse(&walk, false);
    df_move_arguments a = {from->data, to->data, df_shape_count(&walk.shape), walk.shape.rank};
    for (int axis = 0; axis < a.rank; axis++) {
        a.shape[axis] = walk.shape.dims[axis];
        a.to_steps[axis] = size * walk.strides[0][axis];
        a.from_steps[axis] = size * walk.strides[1][axis];
    }
    return a;
}

/* Dense rows go in the widest units that their alignment allows. */
static void copy(df_cuda *cuda, const df_tensor *to, const df_tensor *from)
{
    if (df_shape_count(&to->layout.shape) == 0)
        return;
    df_move_arguments a = visit(to, from);
    const long last = a.rank - 1;
    long unit = df_dtype_size(to->layout.dtype);
    uintptr_t places = (uintptr_t)a.from | (uintptr_t)a.to;
    for (int axis = 0; axis < last; axis++)
        places |= (uintptr_t)(a.from_steps[axis] | a.to_steps[axis]);
    while (unit < 16 && a.from_steps[last] == unit && a.to_steps[last] == unit &&
           a.shape[last] % 2 == 0 && places % (uintptr_t)(2 * unit) == 0) {
        a.from_steps[last] = a.to_steps[last] = unit *= 2;
        a.shape[last] /= 2;
        a.count /= 2;
    }
    LAUNCH(cuda, df_format("df_copy_%ld", unit).text, a.count, a);
}

static void reduce(df_cuda *cuda, const df_launch *launch)
{
    const int axis = launch->node->attrs.axis;
    df_tensor first = launch->in[0];
    first.layout.shape.dims[axis] = 1;
    df_move_arguments a = visit(&launch->out, &first);
    a.length = launch->in[0].layout.shape.dims[axis];
    a.step = 4 * first.layout.strides[axis];
    const char *name = first.layout.dtype == DF_I32 ? "integers" : df_ops[launch->node->op].name;
    LAUNCH(cuda, df_format("df_reduce_%s", name).text, a.count, a);
}

static void scatter_add(df_cuda *cuda, const df_launch *launch)
{
    const df_shape *shape = &launch->out.layout.shape;
    const df_scatter_arguments a = {df_rows_view_of(&launch->in[0]),
                                    df_index_view_of(&launch->in[1]),
                                    launch->out.data,
                                    df_row_count(&launch->in[0].layout),
                                    df_shape_last(shape),
                                    df_shape_count(shape)};
    LAUNCH(cuda, "df_scatter_add", a.count, a);
}

static void read_parameter(df_cuda *cuda, const df_launch *launch)
{
    const df_device_weight w = df_cuda_weight_of(launch);
    const df_field field = launch->node->attrs.field;
    const df_tensor vector = {
        (void *)(field == DF_FIELD_PRE_QUANT_SCALE ? w.pre_quant_scale : w.input_scale),
        launch->out.layout};
    if (field == DF_FIELD_VALUES)
        df_cuda_decode(cuda, w.matrix, launch->weight->rows, launch->weight->cols, DF_F32,
                       launch->out.data);
    else
        copy(cuda, &launch->out, &vector);
}

/* Copies `part` to the positions of the result's axis from `start` by `step`. */
static void place(df_cuda *cuda, const df_launch *launch, const df_tensor *part, int64_t start,
                  int64_t step)
{
    const df_tensor to =
        df_tensor_part(&launch->out, &part->layout.shape, launch->node->attrs.axis, start, step);
    copy(cuda, &to, part);
}

void df_cuda_move(df_cuda *cuda, const df_launch *launch)
{
    const df_node *node = launch->node;
    const df_attrs *attrs = &node->attrs;
    const df_count_arguments iota = {launch->out.data, attrs->count};
    switch (node->op) {
    case DF_OP_CONSTANT:
        df_cuda_write(cuda, launch->out.data, &attrs->bits, df_dtype_size(attrs->dtype));
        break;
    case DF_OP_IOTA:
        LAUNCH(cuda, "df_iota", iota.count, iota);
        break;
    case DF_OP_PARAMETER:
        read_parameter(cuda, launch);
        break;
    case DF_OP_PAD:
        if (!cuda->rehearsing)
            (void)DF_CU(cuda, MemsetD8Async, launch->out.data, 0,
                        (size_t)df_layout_bytes(&launch->out.layout), cuda->stream);
        place(cuda, launch, &launch->in[0], attrs->start, attrs->step);
        break;
    case DF_OP_CONCAT:
        for (int64_t i = 0, start = 0; i < node->input_count;
             start += launch->in[i++].layout.shape.dims[attrs->axis])
            place(cuda, launch, &launch->in[i], start, 1);
        break;
    case DF_OP_SCATTER_ADD:
        scatter_add(cuda, launch);
        break;
    case DF_OP_COPY:
        copy(cuda, &launch->out, launch->in);
        break;
    default:
        reduce(cuda, launch);
    }
}
