#include "runtime/evaluate.h"

#include "runtime/stage.h"

static df_status run(df_stage *stage, df_graph *graph, void *const *inputs, void *const *outputs)
{
    df_stack stack;
    df_block_call call;
    DF_TRY(df_stage_add_graph(stage, graph, 1, &stack));
    DF_TRY(df_stage_reserve_call(stage, &stack, NULL, &call));
    DF_TRY(df_stage_start(stage));
    const df_graph *g = &stack.programs[0]->graph;
    for (int i = 0; i < g->input_count; i++)
        DF_TRY(df_stage_upload(stage, call.inputs[i], inputs[i]));
    DF_TRY(df_stage_run(stage, call, 0));
    for (int i = 0; i < g->output_count; i++)
        DF_TRY(df_stage_download(stage, outputs[i], df_call_result(&call, i)));
    return DF_OK;
}

df_status df_evaluate(df_device *device, df_engine_options options, df_graph *graph,
                      void *const *inputs, void *const *outputs, df_error *err)
{
    df_stage stage;
    df_stage_open(&(df_stage_context){device, options, .err = err}, "running", &stage);
    const df_status status = run(&stage, graph, inputs, outputs);
    df_stage_close(&stage);
    return status;
}
