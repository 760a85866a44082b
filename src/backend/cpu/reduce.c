/* Reductions and scatter-add. Each result is made by one thread, in an order that its shape fixes.
 */
#include <string.h>

#include "backend/cpu/threads.h"
#include "codegen/printer.h"
#include "graph/ops.h"

#define RUN 512
/* The columns of an item are a multiple of this, so that items share no cache lines. */
#define LEAST_RUN 64
/* Down an outer axis, this many rows are combined before they join the total. */
#define ROW_GROUP 128

typedef struct job {
    const df_launch *launch;
    df_loop_fn *combine;
    df_fold_fn *fold;
    uint64_t identity;
    int64_t size, length, stride; /* of an element; of the reduced axis */
    df_walk walk;                 /* over the result: that, and the operand's first position */
    int64_t count, piece;         /* an item has `piece` results of rows, or as many columns */
} job;

static void combine_into(const job *j, void *total, const void *more, int64_t n)
{
    j->combine(total, (const void *[]){total, more}, n);
}

/* `n` elements that are `stride` apart as a dense array, in `room` if need be. */
static const void *densely(const job *j, int64_t offset, int64_t stride, int64_t n, void *room)
{
    const void *data = df_tensor_at(&j->launch->in[0], offset);
    if (stride == 1)
        return data;
    df_cpu_copy_strided(room, 1, data, stride, n, j->size);
    return room;
}

static void reduce_rows(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    for (int64_t row = item * j->piece; row < df_min((item + 1) * j->piece, j->count); row++) {
        uint64_t partials[DF_PARTIALS], room[RUN];
        int64_t offsets[2];
        df_walk_offsets(&j->walk, j->walk.shape.rank, row, offsets);
        df_cpu_copy_strided(partials, 1, &j->identity, 0, DF_PARTIALS, j->size);
        const int64_t run = j->stride == 1 ? j->length : RUN;
        for (int64_t first = 0; first < j->length; first += run) {
            const int64_t n = df_min(run, j->length - first);
            j->fold(partials, densely(j, offsets[1] + first * j->stride, j->stride, n, room), n);
        }
        for (int half = DF_PARTIALS / 2; half > 0; half /= 2)
            combine_into(j, partials, (char *)partials + half * j->size, half);
        memcpy(df_tensor_at(&j->launch->out, offsets[0]), partials, (size_t)j->size);
    }
}

/* For `count` matrices that are summed down their `rows`. Narrow runs read memory badly, so they
 * are only as narrow as gives each thread one. */
static int64_t columns_of_item(const df_cpu *cpu, int64_t count, int64_t rows, int64_t width)
{
    const int64_t even = count * width / cpu->device.threads;
    const int64_t wanted = df_max(even, DF_CPU_LEAST_PIECE / df_max(rows, 1));
    return df_max(df_min(wanted, RUN) / LEAST_RUN, 1) * LEAST_RUN;
}

static void reduce_columns(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const int64_t width = df_shape_last(&j->walk.shape), runs = df_div_up(width, j->piece);
    const int64_t first = item % runs * j->piece, n = df_min(j->piece, width - first);
    const int64_t across = df_walk_inner_stride(&j->walk, 1);
    uint64_t group[RUN], room[RUN];
    int64_t offsets[2];
    df_walk_offsets(&j->walk, j->walk.shape.rank - 1, item / runs, offsets);
    void *total = df_tensor_at(&j->launch->out, offsets[0] + first);
    df_cpu_copy_strided(total, 1, &j->identity, 0, n, j->size);
    for (int64_t start = 0; start < j->length; start += ROW_GROUP) {
        df_cpu_copy_strided(group, 1, &j->identity, 0, n, j->size);
        for (int64_t row = start; row < df_min(start + ROW_GROUP, j->length); row++)
            combine_into(j, group,
                         densely(j, offsets[1] + row * j->stride + first * across, across, n, room),
                         n);
        combine_into(j, total, group, n);
    }
}

void df_cpu_reduce(const df_cpu *cpu, const df_launch *launch)
{
    const df_op op = launch->node->op;
    const int axis = launch->node->attrs.axis;
    df_layout in = launch->in[0].layout;
    job j = {launch,
             df_cpu_op_loop(cpu->kernels, df_ops[op].combine, in.dtype),
             df_cpu_fold(cpu->kernels, op, in.dtype),
             df_reduction_identity(op, in.dtype),
             df_dtype_size(in.dtype),
             in.shape.dims[axis],
             in.strides[axis]};
    in.shape.dims[axis] = 1;
    df_walk_start(&j.walk, &in.shape);
    df_walk_add(&j.walk, &launch->out.layout);
    df_walk_add(&j.walk, &in);
    df_walk_collapse(&j.walk, false);
    j.count = df_shape_count(&in.shape);

    /* The choice fixes the order of the sums, so it must not depend on strides or on chunking. */
    int64_t after = 1;
    for (int i = axis + 1; i < in.shape.rank; i++)
        after *= in.shape.dims[i];
    const int64_t width = df_shape_last(&j.walk.shape);
    if (after == 1) {
        j.piece = df_cpu_piece(&cpu->device, j.count, df_max(j.length, DF_PARTIALS));
        df_pool_run(cpu->pool, df_div_up(j.count, j.piece), reduce_rows, &j);
    } else {
        j.piece = columns_of_item(cpu, j.count / width, j.length, width);
        df_pool_run(cpu->pool, j.count / width * df_div_up(width, j.piece), reduce_columns, &j);
    }
}

static void scatter_columns(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const df_rows out = df_rows_of(&j->launch->out, false),
                  in = df_rows_of(&j->launch->in[0], false);
    const df_rows index = df_rows_of(&j->launch->in[1], true);
    const int64_t first = item * j->piece * j->size,
                  n = df_min(j->piece, j->length - item * j->piece);
    for (int64_t row = 0; row < j->launch->out.layout.shape.dims[0]; row++)
        memset((char *)df_row_at(&out, row) + first, 0, (size_t)(n * j->size));
    for (int64_t row = 0; row < j->count; row++)
        combine_into(j, (char *)df_row_at(&out, df_picked(&out, &index, row)) + first,
                     (const char *)df_row_at(&in, row) + first, n);
}

void df_cpu_scatter_add(const df_cpu *cpu, const df_launch *launch)
{
    const df_layout *out = &launch->out.layout;
    job j = {launch, df_cpu_op_loop(cpu->kernels, DF_OP_ADD, out->dtype),
             .size = df_dtype_size(out->dtype), .length = out->shape.dims[1],
             .count = df_shape_count(&launch->in[1].layout.shape)};
    j.piece = columns_of_item(cpu, 1, j.count, j.length);
    df_pool_run(cpu->pool, df_div_up(j.length, j.piece), scatter_columns, &j);
}
