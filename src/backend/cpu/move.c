/* Nodes that only place values in memory. */
#include <inttypes.h>
#include <string.h>

#include "backend/cpu/drivers.h"

static void read_parameter(const df_launch *launch)
{
    const df_weight *w = launch->weight;
    float *out = launch->out.data;
    if (launch->node->attrs.field == DF_FIELD_PRE_QUANT_SCALE)
        df_array_read(w->pre_quant_scale, 0, w->cols, out);
    else if (launch->node->attrs.field == DF_FIELD_INPUT_SCALE)
        df_array_read(w->input_scale, 0, 1, out);
    else
        for (int64_t row = 0; row < w->rows; row++)
            w->format->decode(df_weight_locate(w, row), 0, w->cols, out + row * w->cols);
}

/* Copies `part` to the positions of the result's axis from `start` by `step`. */
static void place(const df_cpu *cpu, const df_launch *launch, const df_tensor *part, int64_t start,
                  int64_t step)
{
    if (df_shape_count(&part->layout.shape) == 0)
        return;
    const df_tensor to =
        df_tensor_part(&launch->out, &part->layout.shape, launch->node->attrs.axis, start, step);
    df_cpu_interpret(cpu, DF_OP_COPY, &to, part, 1);
}

static void clear(const df_cpu *cpu, const df_tensor *out)
{
    uint64_t zero = 0;
    const df_tensor zeros = {&zero, {.dtype = out->layout.dtype, .shape = out->layout.shape}};
    df_cpu_interpret(cpu, DF_OP_COPY, out, &zeros, 1);
}

#define OUTSIDE ", at position %" PRId64 ", is out of range for %" PRId64 " rows"

static df_status check_index(const df_launch *launch, df_error *err)
{
    const df_tensor *in = &launch->in[0];
    const int64_t rows = launch->node->attrs.count, count = df_shape_count(&in->layout.shape);
    df_loop_fn *widen = df_cpu_cast_loop(in->layout.dtype, DF_I64);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = 0;
        widen(&index, (const void *[]){df_tensor_element(in, i)}, 1);
        if (index >= rows || index < (in->layout.dtype == DF_U64 ? 0 : -rows))
            return df_bad_input(err,
                                in->layout.dtype == DF_U64 ? "index %" PRIu64 OUTSIDE
                                                           : "index %" PRId64 OUTSIDE,
                                index, i, rows);
        ((int32_t *)launch->out.data)[i] = (int32_t)(index < 0 ? index + rows : index);
    }
    return DF_OK;
}

df_status df_cpu_move(const df_cpu *cpu, const df_launch *launch, df_error *err)
{
    const df_node *node = launch->node;
    const df_attrs *attrs = &node->attrs;
    switch (node->op) {
    case DF_OP_CONSTANT:
        memcpy(launch->out.data, &attrs->bits, (size_t)df_dtype_size(attrs->dtype));
        break;
    case DF_OP_IOTA:
        for (int32_t i = 0; i < attrs->count; i++)
            ((int32_t *)launch->out.data)[i] = i;
        break;
    case DF_OP_PARAMETER:
        read_parameter(launch);
        break;
    case DF_OP_CHECK_INDEX:
        return check_index(launch, err);
    case DF_OP_PAD:
        clear(cpu, &launch->out);
        place(cpu, launch, &launch->in[0], attrs->start, attrs->step);
        break;
    case DF_OP_CONCAT:
        for (int64_t i = 0, start = 0; i < node->input_count;
             start += launch->in[i++].layout.shape.dims[attrs->axis])
            place(cpu, launch, &launch->in[i], start, 1);
        break;
    default:
        df_cpu_interpret(cpu, DF_OP_COPY, &launch->out, launch->in, 1);
    }
    return DF_OK;
}
