/* `op adaln-layernorm`, `op adaln-rmsnorm` and `op gated-residual`. */
#include <inttypes.h>

#include "ditfuse/lab.h"
#include "graph/build.h"
#include "lab/modulation.h"
#include "lab/single_op.h"

typedef struct tensors {
    const df_stored *all[DF_MAX_OP_TENSORS]; /* the variables, then any index and dout */
    int variables, count;
    const df_stored *index, *dout;
} tensors;

static bool broadcasts_to(const df_shape *shape, const df_shape *x)
{
    for (int i = 1; i <= shape->rank; i++)
        if (i > x->rank || (shape->dims[shape->rank - i] != 1 &&
                            shape->dims[shape->rank - i] != x->dims[x->rank - i]))
            return false;
    return true;
}

static df_status wrong_shape(const df_job *job, const df_stored *tensor, const char *wanted,
                             const df_stored *x)
{
    return df_bad_input(job->err, "%s has shape %s, but must %s, where x is %s", tensor->name,
                        df_shape_text(&tensor->shape).text, wanted, df_shape_text(&x->shape).text);
}

static df_status check_index(const df_job *job, const tensors *t, const df_stored *table)
{
    df_shape rows = t->all[0]->shape;
    rows.rank--;
    if ((t->index->array.dtype != DF_I32 && t->index->array.dtype != DF_I64) ||
        !broadcasts_to(&t->index->shape, &rows))
        return df_bad_input(job->err, "index is %s, but must be I32 [S], where x is %s",
                            df_stored_text(t->index).text, df_shape_text(&t->all[0]->shape).text);
    if (table->shape.rank != 2 || table->shape.dims[1] != df_shape_last(&t->all[0]->shape))
        return wrong_shape(job, table, "be a table [R, D] for the index", t->all[0]);
    for (int64_t i = 0; i < t->index->array.count; i++) {
        const int64_t row = df_array_get_integer(t->index->array, i);
        if (row < 0 || row >= table->shape.dims[0])
            return df_bad_input(job->err,
                                "index[%" PRId64 "] is %" PRId64 ", but %s has rows 0 to %" PRId64,
                                i, row, table->name, table->shape.dims[0] - 1);
    }
    return DF_OK;
}

static df_status read_tensors(const df_job *job, df_modulation_op op, tensors *t)
{
    static const char *const names[][4] = {{"x", "scale", "shift", "weight"},
                                           {"x", "y", "gate", NULL}};
    const df_checkpoint *file = &job->inputs[0];
    const bool gated = op == DF_GATED_RESIDUAL;
    t->variables = !gated && df_checkpoint_find(file, "weight") ? 4 : 3;
    t->index = df_checkpoint_find(file, "index");
    for (; t->count < t->variables; t->count++)
        DF_TRY(df_checkpoint_input(file, names[gated][t->count], 0, "array", &t->all[t->count],
                                   job->err));
    if (df_checkpoint_find(file, "dout"))
        DF_TRY(df_checkpoint_input(file, "dout", 0, "array", &t->dout, job->err));

    const df_stored *x = t->all[0], *like_x[] = {gated ? t->all[1] : NULL, t->dout};
    if (x->shape.rank == 0)
        return df_bad_input(job->err, "x is a scalar, but must be [B, S, D]");
    for (size_t i = 0; i < DF_COUNT(like_x); i++)
        if (like_x[i] && !df_shape_equal(&like_x[i]->shape, &x->shape))
            return wrong_shape(job, like_x[i], "have the shape of x", x);
    for (int i = gated ? 2 : 1; i < t->variables; i++) {
        if (t->index && i < 3)
            DF_TRY(check_index(job, t, t->all[i]));
        else if (!broadcasts_to(&t->all[i]->shape, &x->shape))
            return wrong_shape(job, t->all[i], "broadcast to x", x);
    }
    return DF_OK;
}

static df_value optional_input(df_graph *g, tensors *t, const df_stored *tensor, df_dtype dtype)
{
    if (!tensor)
        return DF_NO_VALUE;
    t->all[t->count++] = tensor;
    return df_input(g, dtype, tensor->shape);
}

static df_status run(df_job *job, df_modulation_op op)
{
    tensors t = {0};
    DF_TRY(df_job_open(job, 0));
    DF_TRY_IN(read_tensors(job, op, &t), job->err, "%s", job->paths[0]);
    df_job_report(job, "shape", df_shape_json(t.all[0]->shape));

    df_graph g = df_graph_new(NULL, 0);
    df_modulation_inputs in = {.count = t.variables};
    df_op_result results[DF_MAX_OP_TENSORS] = {{"out", t.all[0]->shape}};
    df_text names[4];
    for (int i = 0; i < t.variables; i++) {
        in.variables[i] = df_input(&g, DF_F32, t.all[i]->shape);
        names[i] = df_format("d%s", t.all[i]->name);
        results[1 + i] = (df_op_result){names[i].text, t.all[i]->shape};
    }
    in.index = optional_input(&g, &t, t.index, DF_I32);
    in.dout = optional_input(&g, &t, t.dout, DF_F32);
    df_build_modulation(&g, op, &in, DF_NORM_EPSILON, job->options.fusions);
    return df_run_single_op(job, &g, t.all, results);
}

static df_status run_task(df_job *job)
{
    return run(job, (df_modulation_op)(job->options.task - DF_TASK_OP_ADALN_LAYERNORM));
}

df_status df_op_adaln_layernorm(const char *input, const char *output, const df_options *options,
                                const df_observer *observer, char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_OP_ADALN_LAYERNORM, {input}, output, 1, true, options, observer, report, err},
        run_task);
}

df_status df_op_adaln_rmsnorm(const char *input, const char *output, const df_options *options,
                              const df_observer *observer, char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_OP_ADALN_RMSNORM, {input}, output, 1, true, options, observer, report, err},
        run_task);
}

df_status df_op_gated_residual(const char *input, const char *output, const df_options *options,
                               const df_observer *observer, char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_OP_GATED_RESIDUAL, {input}, output, 1, true, options, observer, report, err},
        run_task);
}
