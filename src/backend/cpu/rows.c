/* Ops that make each row (last axis) of their result from one row of their first input. */
#include <assert.h>
#include <string.h>

#include "backend/cpu/threads.h"

#define MAX_ROW_INPUTS 5

typedef struct job {
    const df_cpu_kernels *kernels;
    const df_launch *launch;
    int64_t rows, piece, width; /* `width` is the first input's */
    bool large;
    df_rows out, in[MAX_ROW_INPUTS];
} job;

df_rows df_rows_of(const df_tensor *tensor, bool is_index)
{
    df_layout leading = tensor->layout, flat;
    leading.shape.rank -= !is_index && leading.shape.rank > 0;
    const bool even = df_layout_reshape(&leading, DF_SHAPE(df_shape_count(&leading.shape)), &flat);
    return (df_rows){tensor, leading.shape.rank, flat.strides[0] * df_dtype_size(leading.dtype),
                     even};
}

static void run_modulated(const job *j, int64_t row, float *out, const float *x)
{
    const df_rows *in = j->in;
    const df_node *node = j->launch->node;
    df_row r = {out,
                x,
                .n = j->width,
                .epsilon = node->attrs.value,
                .centre = node->attrs.centre,
                .streams = j->large && (uintptr_t)out % DF_CACHE_LINE == 0};
    const int64_t pick = node->input_count >= 4 ? df_picked(&in[2], &in[3], row) : 0;
    if (node->op == DF_OP_GATED_RESIDUAL) {
        r.y = df_row_at(&in[1], row);
        r.scale = df_row_at(&in[2], pick);
        j->kernels->gated_residual(&r);
        return;
    }
    if (node->input_count != 4)
        r.weight = j->launch->in[node->input_count - 1].data;
    if (node->input_count >= 4) {
        r.scale = df_row_at(&in[1], pick);
        r.shift = df_row_at(&in[2], pick);
    }
    j->kernels->ada_norm(&r);
}

static void run_qk_norm_rope(const job *j, int64_t row, float *out, const float *x)
{
    const df_tensor *in = j->launch->in;
    const bool rotates = j->launch->node->input_count == 4;
    const int64_t token = row / in[0].layout.shape.dims[1];
    j->kernels->qk_norm_rope(out, x, in[1].data, rotates ? df_row_at(&j->in[2], token) : NULL,
                             rotates ? df_row_at(&j->in[3], token) : NULL,
                             rotates ? in[2].layout.shape.dims[1] : 0, j->launch->node->attrs.value,
                             j->width);
}

static void run_row(const job *j, int64_t row)
{
    const df_cpu_kernels *k = j->kernels;
    const df_launch *launch = j->launch;
    const df_tensor *in = launch->in;
    const df_node *node = launch->node;
    const int64_t n = j->width;
    void *out = df_row_at(&j->out, row);
    if (node->op == DF_OP_GATHER) {
        memcpy(out, df_row_at(&j->in[0], df_picked(&j->in[0], &j->in[1], row)),
               (size_t)(n * df_dtype_size(node->layout.dtype)));
        return;
    }

    const float *x = df_row_at(&j->in[0], row);
    switch (node->op) {
    case DF_OP_ROW_ABSMAX:
        *(float *)out = k->absmax(x, n);
        break;
    case DF_OP_ADA_NORM:
    case DF_OP_GATED_RESIDUAL:
        run_modulated(j, row, out, x);
        break;
    case DF_OP_QK_NORM_ROPE:
        run_qk_norm_rope(j, row, out, x);
        break;
    case DF_OP_SWIGLU:
        k->swiglu(out, x, x + n / 2, n / 2);
        break;
    case DF_OP_ROTATE:
        k->rotate(out, x, node->attrs.count, n);
        break;
    case DF_OP_QUANTISE_INT8:
        k->quantise_int8(out, x, *(const float *)df_row_at(&j->in[1], row), n);
        break;
    case DF_OP_NVFP4_SCALES:
        k->nvfp4_scales(out, x, *(const float *)in[1].data, n);
        break;
    case DF_OP_QUANTISE_NVFP4:
        k->quantise_nvfp4(out, x, df_row_at(&j->in[1], row), *(const float *)in[2].data, n);
        break;
    default:
        assert(false /* not a row op */);
    }
}

static void run_piece(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    for (int64_t row = item * j->piece; row < df_min((item + 1) * j->piece, j->rows); row++)
        run_row(j, row);
}

void df_cpu_rows(const df_cpu *cpu, const df_launch *launch)
{
    const df_shape *shape = &launch->out.layout.shape;
    const int64_t width = df_shape_last(&launch->in[0].layout.shape);
    const int64_t rows = df_shape_count(shape) / df_shape_last(shape);
    job j = {cpu->kernels,
             launch,
             rows,
             df_cpu_piece(&cpu->device, rows, width),
             width,
             df_cpu_is_large(&launch->out),
             df_rows_of(&launch->out, false)};
    const df_node *node = launch->node;
    for (int i = 0; i < node->input_count; i++)
        j.in[i] = df_rows_of(&launch->in[i], i > 0 && launch->in[i].layout.dtype == DF_I32);
    df_pool_run(cpu->pool, df_div_up(j.rows, j.piece), run_piece, &j);
}
