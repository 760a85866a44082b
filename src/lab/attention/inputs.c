#include "lab/attention/inputs.h"

#include "base/floats.h"
#include "base/host.h"
#include "base/normal.h"
#include "lab/qkv.h"
#include "lab/workload.h"

#include "tasks/synth.h"

#define SIZE_OPTIONS "rows width height frames still text-tokens seed"
#define MODEL_OPTIONS                                                                              \
    "block-index sampler-step steps sampler sigmas shift-video shift-audio qkv-layout "            \
    "dense-steps dense-blocks fusion mlp-chunk qk-layout trace"

#define PIECE_VALUES (INT64_C(1) << 16) /* each piece has a random stream of its own */

typedef struct model_run {
    df_job *job;
    df_stack stack;
    df_device_array inputs[DF_BLOCK_INPUTS];
    df_block_call call;
} model_run;

static int64_t bytes_of(const df_qkv *qkv)
{
    return 4 * (df_qkv_count(qkv, 0) + 2 * df_qkv_count(qkv, 1));
}

static df_status allocate(df_job *job, df_qkv *qkv)
{
    job->promised_bytes -= bytes_of(qkv);
    for (int i = 0; i < 3; i++) {
        qkv->values[i] = df_arena_new(&job->arena, float, df_qkv_count(qkv, i));
        if (!qkv->values[i])
            return df_out_of_memory(job->err);
        df_host_prefer_huge_pages(qkv->values[i], 4 * df_qkv_count(qkv, i));
    }
    return DF_OK;
}

typedef struct filling {
    const df_qkv *qkv;
    int which;
    const df_ziggurat *ziggurat; /* NULL unless the values are to be drawn */
    uint64_t seed;
    bool to_bf16;
} filling;

static void fill_piece(const void *context, int64_t piece, int thread)
{
    (void)thread;
    const filling *f = context;
    const int64_t first = piece * PIECE_VALUES;
    const int64_t count = df_min(PIECE_VALUES, df_qkv_count(f->qkv, f->which) - first);
    float *values = f->qkv->values[f->which] + first;
    df_random random = {df_random_next(&(df_random){f->seed + (uint64_t)piece})};
    if (f->qkv->stored[f->which])
        df_array_read(f->qkv->stored[f->which]->array, first, count, values);
    else if (f->ziggurat)
        df_random_normals(&random, f->ziggurat, values, count);
    for (int64_t i = 0; f->to_bf16 && i < count; i++)
        values[i] = df_bf16_to_f32(df_f32_to_bf16(values[i]));
}

/* Reads a file's values, or else draws them if there is a ziggurat; then rounds for the device. */
static df_status fill(const df_job *job, df_qkv *qkv, const df_ziggurat *ziggurat)
{
    const df_device *device = job->pipeline.device;
    df_random seeds = {job->options.seed};
    DF_TRY(df_pool_new(device->threads, &qkv->pool, job->err));
    for (int i = 0; i < 3; i++)
        df_pool_run(qkv->pool, df_div_up(df_qkv_count(qkv, i), PIECE_VALUES), fill_piece,
                    &(filling){qkv, i, ziggurat, df_random_next(&seeds), device->multiplies_bf16});
    return DF_OK;
}

static df_status size_by_request(df_job *job, const df_request *request, int64_t heads, df_qkv *qkv)
{
    df_packing packing;
    DF_TRY(df_packing_make(request, &packing, job->err));
    *qkv = (df_qkv){packing.rows, packing.rows, heads, df_packing_prefix_rows(&packing),
                    packing.tiling};
    job->promised_bytes += bytes_of(qkv);
    return DF_OK;
}

/* The start of the block, as far as q, k and v. */
static df_status add_projection(df_denoiser *d, void *user)
{
    model_run *r = user;
    const df_dit_part *part = &df_dit_block_qkv;
    df_graph graph =
        df_graph_new(part->weights(d->dit, (int)r->job->options.block_index), part->weight_count);
    part->build(&graph, &(df_dit_problem){d->dit, &d->packing});
    DF_TRY(df_stage_add_graph(d->stage, &graph, 1, &r->stack));
    return df_stage_reserve_call(d->stage, &r->stack, r->inputs, &r->call);
}

static df_status from_model(df_job *job, df_qkv *qkv)
{
    model_run *r = df_arena_new(&job->arena, model_run, 1);
    df_workload *workload = NULL;
    if (!r)
        return df_out_of_memory(job->err);
    r->job = job;
    DF_TRY(df_workload_open(job, &workload));
    DF_TRY(size_by_request(job, &workload->request, workload->dit->size.heads, qkv));
    qkv->source = "model";
    DF_TRY(df_workload_start(workload, add_projection, r));
    DF_TRY(df_workload_reach_block(workload));

    const int step = (int)job->options.sampler_step, block = (int)job->options.block_index;
    df_denoiser_block_inputs(&workload->denoiser, step, block, r->inputs);
    DF_TRY(df_stage_run(job->stage, r->call, 0));
    DF_TRY(allocate(job, qkv));
    for (int i = 0; i < 3; i++)
        DF_TRY(df_stage_download(job->stage, qkv->values[i], df_call_result(&r->call, i)));
    DF_TRY(fill(job, qkv, NULL));
    df_job_report(job, "block_index", json_integer(block));
    df_job_report(job, "sampler_step", json_integer(step));
    df_stage_reset(job->stage);
    return DF_OK;
}

static df_status from_file(df_job *job, df_qkv *qkv)
{
    if (job->paths[DF_QKV_MODEL_PATH])
        return df_bad_input(job->err, "give --input or --diffusion-model, not both");
    DF_TRY(df_options_refuse(&job->options, SIZE_OPTIONS " heads preset " MODEL_OPTIONS,
                             "with --input", job->err));
    DF_TRY(df_open_qkv(job, DF_QKV_FILE_PATH, qkv->stored));
    if (df_options_use_vsa(&job->options))
        DF_TRY(df_read_tiling(job, DF_QKV_FILE_PATH, qkv->stored, &qkv->tiling));
    qkv->queries = qkv->stored[0]->shape.dims[0];
    qkv->keys = qkv->stored[1]->shape.dims[0];
    qkv->heads = qkv->stored[0]->shape.dims[1];
    qkv->prefix_rows = job->options.prefix_rows;
    qkv->source = "file";
    job->promised_bytes += bytes_of(qkv);
    return df_job_use_device(job);
}

df_status df_qkv_open(df_job *job, df_qkv *out)
{
    const df_options *o = &job->options;
    *out = (df_qkv){0};
    if (job->paths[DF_QKV_FILE_PATH])
        return from_file(job, out);
    DF_TRY(df_options_refuse(o, "prefix-rows", "without --input", job->err));
    if (job->paths[DF_QKV_MODEL_PATH])
        return from_model(job, out);

    DF_TRY(df_options_refuse(o, MODEL_OPTIONS, "without --diffusion-model", job->err));
    const df_dit_size size = df_synth_size(o);
    df_request request;
    DF_TRY(df_workload_request(job, size.text_dim, &request));
    DF_TRY(size_by_request(job, &request, size.heads, out));
    out->source = "synthetic";
    return df_job_use_device(job);
}

void df_qkv_close(df_qkv *qkv)
{
    df_pool_free(qkv->pool);
    qkv->pool = NULL;
}

df_status df_qkv_fill(df_job *job, df_qkv *qkv)
{
    if (qkv->values[0])
        return DF_OK;
    DF_TRY(allocate(job, qkv));
    df_ziggurat ziggurat;
    df_ziggurat_make(&ziggurat);
    return fill(job, qkv, &ziggurat);
}
