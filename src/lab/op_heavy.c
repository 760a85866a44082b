/* `op linear` and `op attention`. */
#include <inttypes.h>

#include "ditfuse/lab.h"
#include "graph/build.h"
#include "lab/qkv.h"
#include "lab/single_op.h"
#include "stages/denoise/attention_policy.h"

static df_status op_linear(df_job *job)
{
    df_weight *weight = df_arena_new(&job->arena, df_weight, 1);
    const df_stored *x = NULL;
    if (!weight)
        return df_out_of_memory(job->err);
    DF_TRY(df_job_open(job, 0));
    DF_TRY_IN(df_weight_bind(&job->inputs[0], job->options.layer, weight, job->err), job->err, "%s",
              job->paths[0]);
    DF_TRY(df_job_open(job, 1));
    DF_TRY_IN(df_checkpoint_input(&job->inputs[1], "x", 0, "[M, K]", &x, job->err), job->err, "%s",
              job->paths[1]);
    if (x->shape.rank == 0 || !df_weight_fit(weight, weight->rows, df_shape_last(&x->shape)))
        return df_bad_input(job->err, "%s: x has shape %s, but the layer takes %" PRId64 " columns",
                            job->paths[1], df_shape_text(&x->shape).text, weight->cols);

    df_op_result y = {"y", x->shape};
    y.shape.dims[y.shape.rank - 1] = weight->rows;
    df_job_report(job, "weight_format", json_string(df_weight_format_text(weight).text));
    df_job_report(job, "shape", df_shape_json(y.shape));

    df_graph graph = df_graph_new(weight, 1);
    graph.label.chunk = DF_CHUNK_ROWS;
    df_graph_stage(&graph, "linear");
    const df_shape rows = DF_SHAPE(x->array.count / weight->cols, weight->cols);
    df_graph_output(&graph, df_linear(&graph, df_input(&graph, DF_F32, rows), 0));
    return df_run_single_op(job, &graph, &x, &y);
}

static df_graph attention_graph(void)
{
    df_graph graph = df_graph_new(NULL, 0);
    graph.label.chunk = DF_CHUNK_QUERIES;
    df_graph_stage(&graph, "attention_kernel");
    return graph;
}

/* `inputs` are q, k and v, and get the gate if the file has one. */
static df_status op_tiled_attention(df_job *job, const df_stored *inputs[4],
                                    df_attention_method method)
{
    const df_shape shape = inputs[0]->shape;
    df_tiling *tiling = df_arena_new(&job->arena, df_tiling, 1);
    if (!tiling)
        return df_out_of_memory(job->err);
    DF_TRY(df_read_tiling(job, 0, inputs, tiling));
    if (df_checkpoint_find(&job->inputs[0], "gate"))
        DF_TRY_IN(
            df_checkpoint_input(&job->inputs[0], "gate", 3, "[S, H, 128]", &inputs[3], job->err),
            job->err, "%s", job->paths[0]);
    if (inputs[3] && !df_shape_equal(&inputs[3]->shape, &shape))
        return df_bad_input(job->err, "%s: gate is %s, but must be as q is, %s", job->paths[0],
                            df_shape_text(&inputs[3]->shape).text, df_shape_text(&shape).text);
    df_job_report(job, "density", json_real(df_tiling_density(tiling, method.sparsity)));

    df_graph graph = attention_graph();
    df_value in[4];
    for (int i = 0; i < 4; i++)
        in[i] = inputs[i] ? df_input(&graph, DF_F32, shape) : DF_NO_VALUE;
    method.tiling = tiling;
    df_graph_output(
        &graph,
        df_untile(&graph, df_attend_tiles(&graph, in[0], in[1], in[2], method, false), in[3]));
    return df_run_single_op(job, &graph, inputs, &(df_op_result){"out", shape});
}

static df_status op_attention(df_job *job)
{
    const df_stored *qkv[4] = {0};
    DF_TRY(df_open_qkv(job, 0, qkv));
    df_job_report(job, "shape", df_shape_json(qkv[0]->shape));
    const df_attention_method method =
        df_attention_policy_of(&job->options, job->options.prefix_rows, 0).chosen;
    if (df_attention_is_tiled(method.mode))
        return op_tiled_attention(job, qkv, method);

    df_graph graph = attention_graph();
    df_value in[3];
    for (int i = 0; i < 3; i++)
        in[i] = df_input(&graph, DF_F32, qkv[i]->shape);
    const df_value out = df_attention_by(&graph, in[0], in[1], in[2], method, false);
    df_graph_output(&graph, out);
    if (df_attention_is_sparse(method.mode))
        df_graph_output(&graph, df_exact_pairs(&graph, out));

    const int64_t *q = qkv[0]->shape.dims;
    const int32_t *pairs = NULL;
    const df_op_result results[] = {{"out", qkv[0]->shape}, {NULL, DF_SHAPE(q[1]), &pairs}};
    DF_TRY(df_run_single_op(job, &graph, qkv, results));
    df_sparsity sparsity = {0};
    if (pairs)
        df_sparsity_add(&sparsity, pairs, q[1], q[0], qkv[1]->shape.dims[0]);
    df_sparsity_report(&sparsity, &job->options, job->observer, job->report);
    return DF_OK;
}

df_status df_op_linear(const char *weights, const char *input, const char *output,
                       const df_options *options, const df_observer *observer, char **report,
                       df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_OP_LINEAR, {weights, input}, output, 2, true, options, observer, report, err},
        op_linear);
}

df_status df_op_attention(const char *input, const char *output, const df_options *options,
                          const df_observer *observer, char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_OP_ATTENTION, {input}, output, 1, true, options, observer, report, err},
        op_attention);
}
