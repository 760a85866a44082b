#include "lab/compare/fixture.h"

#include <assert.h>
#include <string.h>

#include "base/host.h"
#include "lab/compare/excerpt.h"
#include "lab/workload.h"
#include "runtime/evaluate.h"

static df_status keep(df_job *job, int64_t bytes, df_bytes *out)
{
    if (bytes > df_host_available_memory())
        return df_over_budget(job->err,
                              "an input of the comparison would take %s, more than the "
                              "free memory; choose fewer rows",
                              df_format_bytes(bytes).text);
    *out = (df_bytes){df_arena_alloc(&job->arena, bytes, 1), bytes};
    return out->data ? DF_OK : df_out_of_memory(job->err);
}

static df_status keep_streams(df_fixture *f, const df_denoiser *d)
{
    for (df_stream stream = 0; stream < DF_STREAM_COUNT; stream++) {
        const int64_t row_bytes = 4 * df_stream_width(stream);
        df_bytes *rows = &f->inputs[stream], *history = &f->inputs[DF_STREAM_COUNT + stream];
        DF_TRY(keep(f->job, d->packing.stream_rows[stream] * row_bytes, rows));
        DF_TRY(keep(f->job, d->packing.target_rows[stream] * row_bytes, history));
        memcpy((void *)rows->data, d->streams[stream].rows, (size_t)rows->size);
        memcpy((void *)history->data, d->streams[stream].previous, (size_t)history->size);
    }
    return DF_OK;
}

static df_status keep_block_inputs(df_fixture *f, const df_denoiser *d)
{
    df_device_array arrays[DF_BLOCK_INPUTS];
    df_denoiser_block_inputs(d, f->step, f->block, arrays);
    for (int i = 0; i < DF_BLOCK_INPUTS; i++) {
        DF_TRY(keep(f->job, arrays[i].count * df_dtype_size(arrays[i].dtype), &f->inputs[i]));
        DF_TRY(df_stage_download(d->stage, (void *)f->inputs[i].data, arrays[i]));
    }
    return DF_OK;
}

df_status df_fixture_take(df_job *job, bool whole_step, df_fixture *out)
{
    df_workload *workload = NULL;
    DF_TRY(df_workload_open(job, &workload));
    DF_TRY(df_workload_start(workload, NULL, NULL));
    if (!whole_step)
        DF_TRY(df_workload_reach_block(workload));
    const df_denoiser *d = &workload->denoiser;
    *out = (df_fixture){job, .step = (int)job->options.sampler_step,
                        .block = (int)job->options.block_index, whole_step};
    out->dit = d->dit;
    out->steps = d->sigmas.steps;
    out->packing = &d->packing;
    DF_TRY(whole_step ? keep_streams(out, d) : keep_block_inputs(out, d));
    df_stage_reset(job->stage);

    if (!whole_step)
        df_job_report(job, "block_index", json_integer(out->block));
    df_job_report(job, "sampler_step", json_integer(out->step));
    df_job_report(job, "hidden_shape",
                  df_shape_json(DF_SHAPE(d->packing.rows, d->dit->size.width)));
    df_job_report(job, "segments", df_segments_json(&d->packing));
    return DF_OK;
}

df_status df_fixture_for_stage(const df_fixture *block, const char *stage, df_fixture *out)
{
    df_job *job = block->job;
    void *inputs[DF_MAX_FIXTURE_INPUTS], *operands[DF_MAX_FIXTURE_INPUTS];
    df_graph graph = df_graph_new(df_dit_main_block.weights(block->dit, block->block),
                                  df_dit_main_block.weight_count);
    df_fixture_build(block, block->dit, &job->options, &graph);
    df_excerpt_operands(&graph, stage);
    assert(graph.output_count <= DF_MAX_FIXTURE_INPUTS);
    *out = *block;
    out->stage = stage;
    df_status status = df_graph_status(&graph, job->err);
    for (int i = 0; i < DF_MAX_FIXTURE_INPUTS && status == DF_OK; i++) {
        if (i < graph.output_count)
            status =
                keep(job, df_layout_bytes(&graph.nodes[graph.outputs[i]].layout), &out->inputs[i]);
        inputs[i] = (void *)block->inputs[i].data;
        operands[i] = (void *)out->inputs[i].data;
    }
    if (status == DF_OK)
        status = df_evaluate(job->pipeline.device, job->pipeline.engine, &graph, inputs, operands,
                             job->err);
    df_graph_free(&graph);
    return status;
}

df_attention_method df_fixture_attention(const df_fixture *f, const df_options *options)
{
    const df_attention_policy policy =
        df_attention_policy_of(options, df_packing_prefix_rows(f->packing), f->steps);
    return df_policy_is_sparse(&policy, f->step, f->block) ? policy.chosen : policy.dense;
}

void df_fixture_build(const df_fixture *f, const df_dit *dit, const df_options *options,
                      df_graph *graph)
{
    const df_dit_problem problem =
        df_denoiser_problem(options, dit, f->packing, df_fixture_attention(f, options));
    df_dit_main_block.build(graph, &problem);
    if (f->stage)
        df_excerpt_stage(graph, f->stage);
}
