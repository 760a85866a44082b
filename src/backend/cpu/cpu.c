#include <stdlib.h>
#include <string.h>

#include "backend/cpu/drivers.h"
#include "base/host.h"
#include "codegen/source.h"
#include "graph/ops.h"

#define STACK_BYTES (128 * DF_KIB) /* the most of its stack that a thread touches */
#define MAX_INT8_DEPTH 131071      /* 128 * 128 * K must fit in int32 */
/* Taller blocks spread the decoding over more rows, but push their sums out of the caches. */
#define BLOCK_ROWS 2112
#define THREADS_A_BLOCK 32 /* that so many rows of a model's linear give work to */
#define ROW_GRANULE 48     /* a multiple of every tile's height but AMX's */

static void cpu_close(df_device *device)
{
    df_pool_free(((df_cpu *)device)->pool);
    df_cpu_unload_generated((df_cpu *)device);
    free(device);
}

static df_status cpu_allocate(df_device *device, int64_t bytes, void **out, df_error *err)
{
    (void)device;
    df_error cause;
    if (df_host_allocate(bytes, DF_BUFFER_ALIGNMENT, out, &cause) != DF_OK)
        return df_no_memory(err, "cannot allocate %s: %s; try a lower --max-memory",
                            df_format_bytes(bytes).text, cause.message);
    return DF_OK;
}

static void cpu_release(df_device *device, void *buffer)
{
    (void)device;
    df_host_release(buffer);
}

static df_status cpu_copy(df_device *device, void *to, const void *from, int64_t bytes,
                          df_error *err)
{
    (void)device;
    (void)err;
    if (bytes > 0)
        memcpy(to, from, (size_t)bytes);
    return DF_OK;
}

static void cpu_record(df_device *device, int event)
{
    ((df_cpu *)device)->events[event] = df_host_seconds();
}

static double cpu_seconds_between(df_device *device, int first, int second)
{
    const df_cpu *cpu = (const df_cpu *)device;
    return cpu->events[second] - cpu->events[first];
}

static bool cpu_supports(const df_device *device, const df_graph *graph, const df_node *node)
{
    (void)device;
    if (node->op == DF_OP_PRODUCER || node->op == DF_OP_QUANTISE_FP8)
        return false;
    const df_op_kind kind = df_ops[node->op].kind;
    const bool by_rows = kind == DF_KIND_COMPOSITE || kind == DF_KIND_HEAVY ||
                         node->op == DF_OP_GATHER || node->op == DF_OP_SCATTER_ADD;
    for (int i = 0; by_rows && i < node->input_count; i++) {
        const df_layout *in = &graph->nodes[node->inputs[i]].layout;
        const bool is_index = i > 0 && in->dtype == DF_I32;
        if (!is_index && !df_layout_has_dense_rows(in))
            return false;
    }
    if (node->op == DF_OP_ATTENTION)
        return df_shape_last(&node->layout.shape) % DF_ATTENTION_GROUP == 0;
    if (node->op == DF_OP_LINEAR && node->attrs.operand == DF_OPERAND_INT8)
        return graph->weights[node->attrs.slot].cols <= MAX_INT8_DEPTH;
    return true;
}

static bool is_backward(df_op op)
{
    return op == DF_OP_ADA_NORM_BACKWARD || op == DF_OP_GATED_RESIDUAL_BACKWARD;
}

static int64_t cpu_scratch_bytes(const df_device *device, const df_graph *graph,
                                 const df_node *node, int64_t rows)
{
    df_cpu planned;
    const df_cpu *cpu = df_cpu_with_plan((const df_cpu *)device, node->plan, &planned);
    if (node->op == DF_OP_LINEAR)
        return df_cpu_linear_scratch(cpu, node, &graph->weights[node->attrs.slot], rows);
    if (node->op == DF_OP_ATTENTION)
        return df_cpu_attention_scratch(cpu, node, rows);
    if (node->op == DF_OP_FAST_ATTENTION)
        return df_cpu_fast_attention_scratch(cpu, node, rows);
    return is_backward(node->op) ? df_cpu_backward_scratch(graph, node) : 0;
}

static df_status cpu_launch(df_device *device, const df_launch *launch, df_error *err)
{
    df_cpu planned;
    const df_cpu *cpu = df_cpu_with_plan((const df_cpu *)device, launch->node->plan, &planned);
    df_attention_schedule *schedule = &((df_cpu *)device)->schedule;
    const df_op op = launch->node->op;
    const df_op_info *info = &df_ops[op];
    if (launch->exact)
        df_cpu_exact_rows(cpu, launch->exact);
    if (launch->plugin)
        return df_cpu_plugin(cpu, launch, err);
    if (op == DF_OP_FUSED)
        df_cpu_generated(cpu, launch);
    else if (op == DF_OP_LINEAR)
        df_cpu_linear(cpu, launch);
    else if (op == DF_OP_ATTENTION)
        *schedule = df_cpu_attention(cpu, launch);
    else if (op == DF_OP_FAST_ATTENTION)
        *schedule = df_cpu_fast_attention(cpu, launch);
    else if (df_op_is_attention_phase(op))
        df_cpu_attention_phase(cpu, launch);
    else if (op == DF_OP_UNFOLD)
        df_cpu_unfold(cpu, launch);
    else if (op == DF_OP_SNAKE)
        df_cpu_snake(cpu, launch);
    else if (is_backward(op))
        df_cpu_backward(cpu, launch);
    else if (info->kind == DF_KIND_COMPOSITE || op == DF_OP_GATHER)
        df_cpu_rows(cpu, launch);
    else if (info->kind == DF_KIND_ELEMENTWISE)
        df_cpu_interpret(cpu, op, &launch->out, launch->in, launch->node->input_count);
    else if (info->combine)
        df_cpu_reduce(cpu, launch);
    else if (op == DF_OP_SCATTER_ADD)
        df_cpu_scatter_add(cpu, launch);
    else
        return df_cpu_move(cpu, launch, err);
    return DF_OK;
}

static df_attention_schedule cpu_attention_schedule(const df_device *device)
{
    return ((const df_cpu *)device)->schedule;
}

static df_status cpu_exchange(df_device *device, const df_message *messages, int count,
                              df_error *err)
{
    (void)err;
    device->team->mpi->exchange(messages, count);
    return DF_OK;
}

static const df_backend cpu_backend = {
    .name = "cpu",
    .close = cpu_close,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .upload = cpu_copy,
    .download = cpu_copy,

    .record = cpu_record,
    .seconds_between = cpu_seconds_between,
    .supports = cpu_supports,
    .prepare = df_cpu_prepare,
    .scratch_bytes = cpu_scratch_bytes,
    .launch = cpu_launch,
    .exchange = cpu_exchange,
    .attention_schedule = cpu_attention_schedule,
    .plan_at = df_cpu_plan_at,
    .plan_differs = df_cpu_plan_differs,
    .measure = df_cpu_measure,
};

static int64_t cache_bytes(bool shared)
{
    const int64_t bytes = df_host_l2_bytes() / (shared ? 2 : 1);
    return bytes ? df_max(256 * DF_KIB, df_min(bytes, 2 * DF_MIB)) : 512 * DF_KIB;
}

df_status df_cpu_open(const df_cpu_kernels *kernels, int threads, df_device **out, df_error *err)
{
    df_cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return df_out_of_memory(err);
    if (threads == 0)
        threads = (int)df_min(df_host_cores(), DF_MAX_THREADS);
    const df_cpu_products *products = kernels->products;
    cpu->kernels = kernels;
    cpu->shares_cores = df_host_shares_cores(threads);
    cpu->cache_bytes = cache_bytes(cpu->shares_cores);
    cpu->block_rows = BLOCK_ROWS;
    cpu->device = (df_device){
        .backend = &cpu_backend,
        .name = df_host_cpu_name(),
        .instruction_set = kernels->name,
        .threads = threads,
        .rounds_products = true,
        .fast_bf16 = products->bf16.is_faster,
        .softmax_bound = products->softmax_bound,
        .fast_operands = products->int8.is_faster ? 1u << DF_OPERAND_INT8 : 0,
        .requantises = 1u << DF_OPERAND_INT8,
        .row_granule = ROW_GRANULE % products->bf16.rows ? 2 * ROW_GRANULE : ROW_GRANULE,
        .preferred_rows = BLOCK_ROWS * df_div_up(threads, THREADS_A_BLOCK),
        .limits = df_dialect_limits(DF_DIALECT_C),
        .host_bytes = threads * STACK_BYTES,
    };
    const df_status status = df_pool_new(threads, &cpu->pool, err);
    if (status != DF_OK) {
        free(cpu);
        return status;
    }
    *out = &cpu->device;
    return DF_OK;
}
