/* Other block sizes for linears and attention. None of them changes a bit of any result. */
#include "backend/cpu/drivers.h"

/* The share of the cache that blocks are sized for, in percent, and the most rows of a linear's
 * block. */
enum { CACHE, ROWS };

static const df_tuned_plan plans[] = {
    {"cache-50", {50}},
    {"cache-75", {75}},
    {"cache-150", {150}},
    {"cache-200", {200}},
    {"rows-1056", {100, 1056}},
    {"rows-528", {100, 528}},
    {"cache-200-rows-528", {200, 528}},
};

const df_tuned_plan *df_cpu_plan_at(int index)
{
    return index < (int)DF_COUNT(plans) ? &plans[index] : NULL;
}

const df_cpu *df_cpu_with_plan(const df_cpu *cpu, const df_tuned_plan *plan, df_cpu *room)
{
    if (!plan)
        return cpu;
    *room = *cpu;
    room->cache_bytes = cpu->cache_bytes * plan->values[CACHE] / 100;
    room->block_rows = plan->values[ROWS] ? plan->values[ROWS] : cpu->block_rows;
    return room;
}

/* Blocks are as large as their scratch memory. */
bool df_cpu_plan_differs(df_device *device, const df_graph *graph, const df_launch *launch)
{
    const df_node *node = launch->node;
    const int64_t rows = launch->out.layout.shape.dims[0], most = node->plan->values[ROWS];
    df_node plain = *node;
    plain.plan = NULL;
    return (!most || (node->op == DF_OP_LINEAR && most < rows)) &&
           device->backend->scratch_bytes(device, graph, node, rows) !=
               device->backend->scratch_bytes(device, graph, &plain, rows);
}
