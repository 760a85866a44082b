#include "lab/single_op.h"

#define RESULT_VERSION 1

typedef struct op_run {
    df_job *job;
    df_stack stack;
    df_block_call call;
    float *staging, *results[DF_MAX_OP_TENSORS];
} op_run;

static df_status allocate(op_run *r, const df_op_result *results)
{
    df_stage *stage = r->job->stage;
    const df_graph *graph = &r->stack.programs[0]->graph;
    int64_t largest = 0;
    DF_TRY(df_stage_reserve_call(stage, &r->stack, NULL, &r->call));
    for (int i = 0; i < graph->input_count; i++)
        largest = df_max(largest, r->call.inputs[i].count);
    df_stage_reserve_host(stage, largest, &r->staging);
    for (int i = 0; i < graph->output_count; i++)
        df_stage_reserve_host(stage, df_shape_count(&results[i].shape), &r->results[i]);
    DF_TRY(df_job_fit(r->job));
    return df_pipeline_allocate(&r->job->pipeline);
}

static void widen(df_array array, void *out)
{
    if (df_dtype_is_plain_float(array.dtype))
        df_array_read(array, 0, array.count, out);
    else
        for (int64_t i = 0; i < array.count; i++)
            ((int32_t *)out)[i] = (int32_t)df_array_get_integer(array, i);
}

static df_status collect(const op_run *r, int index, const df_op_result *result)
{
    df_job *job = r->job;
    const int64_t count = df_shape_count(&result->shape);
    DF_TRY(df_stage_download(job->stage, r->results[index], df_call_result(&r->call, index)));
    if (result->integers) {
        *result->integers = (const int32_t *)(const void *)r->results[index];
        return DF_OK;
    }
    if (df_array_find_non_finite((df_array){r->results[index], DF_F32, count}) >= 0)
        return df_failed(job->err,
                         "%s has non-finite values (NaN or infinity); the weights may be "
                         "damaged, or the input's values too large",
                         result->name);
    df_writer_add(&job->writer, result->name, DF_F32, result->shape, r->results[index]);
    return DF_OK;
}

df_status df_run_single_op(df_job *job, df_graph *graph, const df_stored *const *inputs,
                           const df_op_result *results)
{
    op_run r = {.job = job};

    const df_status status = df_job_use_device(job);
    if (status != DF_OK) {
        df_graph_free(graph);
        return status;
    }
    DF_TRY(df_stage_add_graph(job->stage, graph, 1, &r.stack));
    DF_TRY(allocate(&r, results));
    const df_program *program = r.stack.programs[0];
    for (int i = 0; i < program->graph.input_count; i++) {
        widen(inputs[i]->array, r.staging);
        DF_TRY(df_stage_upload(job->stage, r.call.inputs[i], r.staging));
    }

    df_device *device = job->pipeline.device;
    DF_TRY(df_engine_load(&job->stage->engine, program,
                          &(df_bindings){.weights = program->graph.weights}, job->err));
    device->backend->record(device, 0);
    DF_TRY(df_stage_run(job->stage, r.call, 0));
    device->backend->record(device, 1);
    df_job_report(job, "kernel_s", json_real(device->backend->seconds_between(device, 0, 1)));
    df_job_report(job, "kernel_count", json_integer(df_program_kernel_count(program)));
    df_job_report(job, "operations", json_real(program->operations));

    for (int i = 0; i < program->graph.output_count; i++)
        DF_TRY(collect(&r, i, &results[i]));
    return df_job_save(job, "op-result", RESULT_VERSION, false);
}
