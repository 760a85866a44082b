#include "pipeline/plan/estimate.h"

#include "base/page_cache.h"
#include "graph/ops.h"
#include "pipeline/plan/gpu_time.h"

/* Of the measured peak rates: about what a block reaches on the CPU. */
#define FLOAT_SHARE 0.75
#define NARROW_SHARE 0.55 /* in INT8, and assumed for BF16 */
/* The brief measure of copying stays in a CPU's second-level cache, and activations do not. */
#define COPY_SHARE 0.25
/* What a value of a smoothed snake costs, as operations of a product: two filters and two sines. */
#define SNAKE_OPERATIONS 180

static double operations_of(const df_graph *graph, const df_node *node)
{
    const df_shape *shape = &node->layout.shape;
    const bool smoothed = node->op == DF_OP_SNAKE &&
                          graph->nodes[node->inputs[1]].layout.shape.dims[0] > 2 * shape->dims[1];
    return smoothed ? SNAKE_OPERATIONS * (double)df_shape_count(shape)
                    : df_node_operations(graph, node);
}

static double assumed_seconds(const df_estimate *e, const df_program *program, const df_node *node)
{
    const df_device *device = program->device;
    const double operations = operations_of(&program->graph, node);
    if (operations == 0)
        return df_node_bytes(&program->graph, node) / (COPY_SHARE * e->peak.copy_bytes);
    const bool bytes = node->op == DF_OP_LINEAR && node->attrs.operand != DF_OPERAND_FLOAT &&
                       device->fast_operands >> node->attrs.operand & 1;
    const bool like_bf16 = device->softmax_bound && node->op == DF_OP_FAST_ATTENTION &&
                           df_attention_rotates(node->attrs.attention.mode);
    if ((node->attrs.bf16_products || like_bf16) && device->fast_bf16)
        return operations / (NARROW_SHARE * e->peak.bf16_operations);
    return operations / (bytes ? NARROW_SHARE * e->peak.int8_operations
                               : FLOAT_SHARE * e->peak.float_operations);
}

static double cpu_seconds(const df_estimate *e, const df_engine *engine)
{
    double sum = 0;
    for (const df_read *read = engine->reads.first; read; read = read->next) {
        const df_graph *g = &read->program->graph;
        const double runs = (double)read->runs;
        for (const df_node *node = g->nodes; node < g->nodes + g->count; node++) {
            const double seconds = runs * assumed_seconds(e, read->program, node);
            if (node->op != DF_OP_LINEAR || !e->linears || seconds == 0 ||
                !df_linear_timing_add(e->linears, engine, g, node, runs, seconds))
                sum += seconds;
        }
    }
    return sum + (e->linears ? df_linear_timing_sum(e->linears, engine) : 0);
}

/* With no linear timed. */
static double program_seconds(const df_estimate *e, const df_program *program)
{
    const df_graph *g = &program->graph;
    double sum = 0;
    if (program->device->backend->own_memory)
        return df_gpu_program_seconds(program, &e->peak);
    for (const df_node *node = g->nodes; node < g->nodes + g->count; node++)
        sum += assumed_seconds(e, program, node);
    return sum;
}

/* An engine's reads have each block's dense program for every step. */
static double skipped_seconds(const df_estimate *e)
{
    const df_denoiser *d = e->denoiser;
    double sum = 0;
    for (int step = 0; d && step < d->sigmas.steps; step++)
        for (int block = 0; block < d->dit->size.blocks; block++)
            if (df_policy_is_sparse(&d->policy, step, block))
                sum += program_seconds(e, d->blocks.programs[block]) -
                       program_seconds(e, d->sparse_blocks.programs[block]);
    return sum;
}

static double gpu_seconds(const df_estimate *e, const df_engine *engine)
{
    double sum = 0;
    for (const df_read *read = engine->reads.first; read; read = read->next)
        sum += (double)read->runs * program_seconds(e, read->program);
    return sum;
}

typedef struct tally {
    df_ranges opening, missing;
    int64_t bytes, missing_bytes;
} tally;

static void count_array(void *user, df_bytes array)
{
    tally *t = user;
    const int64_t missing = array.data ? df_page_cache_missing(array) : 0;
    t->bytes += array.size;
    t->missing_bytes += missing;
    df_ranges_add(&t->opening, array);
    if (missing > 0)
        df_ranges_add(&t->missing, array);
}

static bool is_new_model(df_estimate *e, const void *first)
{
    for (int i = 0; first && i < DF_ESTIMATE_MODELS; i++) {
        if (e->models[i] == first)
            return false;
        if (!e->models[i]) {
            e->models[i] = first;
            break;
        }
    }
    return true;
}

static void add_reading(df_estimate *e, const df_engine *engine)
{
    df_stage_load *load = &e->load;
    tally t = {0};
    df_read_order_visit(&engine->reads, &engine->residency, count_array, &t);
    if (!is_new_model(e, t.opening.of[0].data))
        return;
    for (int i = 0; i < t.opening.count; i++)
        df_ranges_add(e->opening, t.opening.of[i]);
    if (t.bytes > load->weight_bytes) {
        load->rounds = df_read_order_rounds(&engine->reads);
        load->repeated_bytes = df_read_order_repeated_bytes(&engine->reads, &engine->residency);
    }
    load->weight_bytes += t.bytes;
    load->missing_bytes += t.missing_bytes;
    if (load->disk_rate == 0)
        load->disk_rate = df_page_cache_read_rate(t.missing.of, t.missing.count);
}

void df_estimate_add(void *user, const df_engine *engine)
{
    df_estimate *estimate = user;
    if (estimate->opening)
        add_reading(estimate, engine);
    estimate->load.compute_seconds +=
        (engine->device->backend->own_memory ? gpu_seconds : cpu_seconds)(estimate, engine) -
        skipped_seconds(estimate);
    if (estimate->fast)
        estimate->saved_seconds =
            df_gpu_seconds_saved(estimate->denoiser, estimate->fast, &estimate->peak);
}
