#include "lab/attention/variant.h"

#include "base/floats.h"
#include "base/host.h"
#include "graph/build.h"
#include "graph/ops.h"

#define STAGED (INT64_C(1) << 20) /* BF16 values that are converted at once */
#define PIECE (INT64_C(1) << 16)  /* of those, by one thread */

const char *const df_phase_names[DF_PHASE_COUNT] = {
    "k_mean",        "q_quant",          "k_subtract_quant", "v_transpose_pad_permute",
    "v_scale_quant", "v_direct_prepare", "tiling",           "routing",
    "main_loop",     "attention_total"};

typedef struct watch {
    df_device *device;
    df_error *err;
    double *seconds;
    int launches, captured; /* the number of the launch to capture, or to find that, -1 */
    df_status status;
} watch;

/* DF_PHASE_COUNT for a node that is no part of attention. */
static df_phase phase_of(const df_graph *graph, const df_node *node)
{
    if (node->op == DF_OP_ATTENTION || node->op == DF_OP_FAST_ATTENTION)
        return DF_PHASE_MAIN_LOOP;
    if (!df_op_is_attention_phase(node->op))
        return DF_PHASE_COUNT;
    if (node->op == DF_OP_TILES || node->op == DF_OP_TILE_ROWS || node->op == DF_OP_UNTILE)
        return DF_PHASE_TILING;
    if (df_op_is_on_tiles(node->op))
        return DF_PHASE_ROUTING;
    bool transposed = false, routes = !df_attention_quantises(node->attrs.attention.mode);
    const df_node *source = node;
    for (; source->op != DF_OP_INPUT; source = &graph->nodes[source->inputs[0]]) {
        transposed |= source->op == DF_OP_TRANSPOSE_V;
        routes |= source->op == DF_OP_CENTROIDS || source->op == DF_OP_ROUTE;
    }
    if (routes)
        return DF_PHASE_ROUTING;
    if (source->attrs.slot == DF_FAST_Q)
        return DF_PHASE_Q_QUANT;
    if (source->attrs.slot == DF_FAST_K)
        return node->op == DF_OP_QUANTISE_K ? DF_PHASE_K_QUANT : DF_PHASE_K_MEAN;
    if (node->op == DF_OP_TRANSPOSE_V)
        return DF_PHASE_V_TRANSPOSE;
    return transposed ? DF_PHASE_V_QUANT : DF_PHASE_V_DIRECT;
}

bool df_variant_has(const df_variant *v, df_phase phase, double *bytes)
{
    const df_graph *graph = &v->program->graph;
    *bytes = 0;
    for (const df_node *node = graph->nodes; node < graph->nodes + graph->count; node++)
        if (phase == DF_PHASE_TOTAL || phase_of(graph, node) == phase)
            *bytes += df_node_bytes(graph, node);
    return *bytes > 0;
}

static int64_t count_of(const df_variant *v, int input)
{
    return (input ? v->keys : v->queries) * v->qkv->heads * DF_HEAD_SIZE;
}

static df_graph build(df_variant *v)
{
    const df_options *o = &v->job->options;
    df_attention_method method = df_attention_policy_of(o, v->qkv->prefix_rows, 0).chosen;
    const df_dtype dtype = v->job->pipeline.device->multiplies_bf16 ? DF_BF16 : DF_F32;
    if (!df_attention_quantises(method.mode))
        v->keeps &= ~(unsigned)DF_KEEP_V;
    if (!df_attention_is_sparse(method.mode))
        v->keeps &= ~(unsigned)DF_KEEP_PAIRS;

    df_graph g = df_graph_new(NULL, 0);
    df_value in[3];
    g.label.chunk = o->query_chunk ? DF_CHUNK_QUERIES : DF_CHUNK_NEVER;
    df_graph_stage(&g, "attention_kernel");
    for (int i = 0; i < 3; i++)
        in[i] =
            df_input(&g, dtype, DF_SHAPE(i ? v->keys : v->queries, v->qkv->heads, DF_HEAD_SIZE));
    df_value loop, out;
    if (df_attention_is_tiled(method.mode)) {
        method.tiling = &v->qkv->tiling;
        const df_tiled_attention tiled =
            df_attend_tiles(&g, in[0], in[1], in[2], method, v->two_stage);
        loop = tiled.fine;
        out = df_untile(&g, tiled, in[2]); /* v stands in for the gate, whose values cost nothing */
    } else {
        loop = out = df_attention_by(&g, in[0], in[1], in[2], method, v->two_stage);
    }
    if (v->keeps & DF_KEEP_OUT)
        df_graph_output(&g, out);
    for (int i = DF_FAST_V; v->keeps & DF_KEEP_V && out != DF_NO_VALUE && i <= DF_FAST_V_STATS; i++)
        df_graph_output(&g, g.nodes[loop].inputs[i]);
    if (v->keeps & DF_KEEP_PAIRS)
        df_graph_output(&g, df_exact_pairs(&g, out));
    return g;
}

static const df_layout *output_layout(const df_variant *v, int index)
{
    return &v->program->graph.nodes[v->program->graph.outputs[index]].layout;
}

static void reserve_results(df_variant *v)
{
    df_stage *stage = v->job->stage;
    const int codes = v->keeps & DF_KEEP_OUT ? 1 : 0;
    if (stage->context.device->multiplies_bf16)
        df_stage_reserve_host(stage, STAGED, &v->staging);
    if (v->keeps & DF_KEEP_OUT)
        df_stage_reserve_host(stage, count_of(v, 0), &v->out);
    if (v->keeps & DF_KEEP_V) {
        const df_layout *layout = output_layout(v, codes);
        v->v_codes = (df_array){NULL, layout->dtype, df_shape_count(&layout->shape)};
        df_stage_reserve_host(stage, df_layout_bytes(layout), (const char **)&v->v_codes.data);
        df_stage_reserve_host(stage, v->qkv->heads, &v->v_stats);
    }
    if (v->keeps & DF_KEEP_PAIRS)
        df_stage_reserve_host(stage, v->qkv->heads, &v->pairs);
}

typedef struct conversion {
    float *floats;
    uint16_t *halves;
    int64_t count;
} conversion;

/* The values are BF16 already. */
static void to_bf16_piece(const void *context, int64_t piece, int thread)
{
    (void)thread;
    const conversion *c = context;
    for (int64_t i = piece * PIECE; i < df_min((piece + 1) * PIECE, c->count); i++)
        c->halves[i] = (uint16_t)(df_f32_bits(c->floats[i]) >> 16);
}

static void to_f32_piece(const void *context, int64_t piece, int thread)
{
    (void)thread;
    const conversion *c = context;
    for (int64_t i = piece * PIECE; i < df_min((piece + 1) * PIECE, c->count); i++)
        c->floats[i] = df_bf16_to_f32(c->halves[i]);
}

static void convert(const df_variant *v, df_pool_fn *way, float *floats, int64_t count)
{
    df_pool_run(v->qkv->pool, df_div_up(count, PIECE), way,
                &(conversion){floats, v->staging, count});
}

static df_status upload(df_variant *v, int input)
{
    const df_device_array to = v->call.inputs[input];
    float *values = v->qkv->values[input];
    if (to.dtype == DF_F32)
        return df_stage_upload(v->job->stage, to, values);
    for (int64_t first = 0; first < to.count; first += STAGED) {
        const int64_t n = df_min(STAGED, to.count - first);
        convert(v, to_bf16_piece, values + first, n);
        DF_TRY(df_stage_upload(v->job->stage, df_device_slice(to, first, n), v->staging));
    }
    return DF_OK;
}

df_status df_variant_prepare(df_variant *v)
{
    df_job *job = v->job;
    df_stage_reset(job->stage);
    df_graph graph = build(v);
    DF_TRY(df_stage_add_graph(job->stage, &graph, 1, &v->stack));
    DF_TRY(df_stage_reserve_call(job->stage, &v->stack, NULL, &v->call));
    v->program = v->stack.programs[0];
    reserve_results(v);
    DF_TRY(df_job_fit(job));
    /* Only the first plan, which is the largest, is announced. */
    DF_TRY(job->pipeline.usage.planned_bytes ? df_engine_allocate(&job->stage->engine, job->err)
                                             : df_pipeline_allocate(&job->pipeline));
    DF_TRY(df_qkv_fill(job, v->qkv));
    for (int i = 0; i < 3; i++)
        DF_TRY(upload(v, i));
    return DF_OK;
}

static df_status run(df_variant *v, const df_hooks *hooks)
{
    df_block_call call = v->call;
    call.hooks = hooks;
    return df_stage_run(v->job->stage, call, 0);
}

static void start_timing(void *user)
{
    const watch *w = user;
    w->device->backend->record(w->device, 0);
}

static df_status stop_timing(void *user, const df_program *program, const df_node *node,
                             double share, df_error *err)
{
    (void)share;
    (void)err;
    watch *w = user;
    w->device->backend->record(w->device, 1);
    const double seconds = w->device->backend->seconds_between(w->device, 0, 1);
    const df_phase phase = phase_of(&program->graph, node);
    if (phase != DF_PHASE_COUNT)
        w->seconds[phase] += seconds;
    if (phase == DF_PHASE_MAIN_LOOP && w->captured < 0)
        w->captured = w->launches;
    w->launches++;
    return DF_OK;
}

df_status df_variant_run(df_variant *v, bool by_phase, double seconds[DF_PHASE_COUNT])
{
    df_device *device = v->job->pipeline.device;
    if (by_phase)
        return run(v, &(df_hooks){&(watch){device, .seconds = seconds}, start_timing, stop_timing});
    device->backend->record(device, 0);
    DF_TRY(run(v, &df_no_hooks));
    device->backend->record(device, 1);
    seconds[DF_PHASE_TOTAL] += device->backend->seconds_between(device, 0, 1);
    return DF_OK;
}

static void start_capture(void *user)
{
    watch *w = user;
    if (w->launches == w->captured)
        w->status = w->device->backend->capture(w->device, true, w->err);
}

static df_status stop_capture(void *user, const df_program *program, const df_node *node,
                              double share, df_error *err)
{
    (void)program;
    (void)node;
    (void)share;
    watch *w = user;
    DF_TRY(w->status);
    return w->launches++ == w->captured ? w->device->backend->capture(w->device, false, err)
                                        : DF_OK;
}

/* The first run warms the kernels, and finds which launch is the main loop's. */
df_status df_variant_capture(df_variant *v)
{
    double seconds[DF_PHASE_COUNT] = {0};
    watch w = {v->job->pipeline.device, v->job->err, seconds, .captured = -1};
    DF_TRY(run(v, &(df_hooks){&w, start_timing, stop_timing}));
    w.launches = 0;
    return run(v, &(df_hooks){&w, start_capture, stop_capture});
}

static df_status download(df_variant *v, const void *to, int output)
{
    return df_stage_download(v->job->stage, (void *)to, df_call_result(&v->call, output));
}

static df_status collect_out(df_variant *v)
{
    const int64_t count = count_of(v, 0);
    df_host_prefer_huge_pages(v->out, 4 * count);
    if (output_layout(v, 0)->dtype == DF_F32)
        DF_TRY(download(v, v->out, 0));
    for (int64_t first = 0; output_layout(v, 0)->dtype == DF_BF16 && first < count;
         first += STAGED) {
        const int64_t n = df_min(STAGED, count - first);
        DF_TRY(df_stage_download(v->job->stage, v->staging,
                                 df_device_slice(df_call_result(&v->call, 0), first, n)));
        convert(v, to_f32_piece, v->out + first, n);
    }
    if (df_array_find_non_finite((df_array){v->out, DF_F32, count}) >= 0)
        return df_failed(v->job->err, "attention's output has non-finite values (NaN or "
                                      "infinity), so its timing means nothing");
    return DF_OK;
}

df_status df_variant_collect(df_variant *v)
{
    const int codes = v->keeps & DF_KEEP_OUT ? 1 : 0;
    if (v->keeps & DF_KEEP_OUT)
        DF_TRY(collect_out(v));
    if (v->keeps & DF_KEEP_V) {
        DF_TRY(download(v, v->v_codes.data, codes));
        DF_TRY(download(v, v->v_stats, codes + 1));
    }
    return v->keeps & DF_KEEP_PAIRS ? download(v, v->pairs, v->program->graph.output_count - 1)
                                    : DF_OK;
}
