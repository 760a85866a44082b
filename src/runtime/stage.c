#include "runtime/stage.h"

#include <math.h>
#include <string.h>

#include "graph/ops.h"

void df_stage_open(const df_stage_context *setting, df_engine *engine)
{
    df_engine_borrow(setting->engine, setting->device, engine);
    df_engine_count(engine, setting->held_bytes);
    engine->reads.following = setting->following;
}

df_status df_cost_add_fit(df_cost *cost, const df_engine *engine, df_status status)
{
    if (status != DF_OK) {
        memcpy(cost->least_bytes, engine->least_bytes, sizeof cost->least_bytes);
        return status;
    }
    cost->host_bytes = df_max(cost->host_bytes, df_engine_planned_bytes(engine));
    if (engine->device->backend->own_memory)
        cost->device_bytes = df_max(cost->device_bytes, df_engine_device_bytes(engine));
    return DF_OK;
}

df_status df_stage_fit(const df_stage_context *setting, df_engine *engine)
{
    DF_TRY(df_cost_add_fit(setting->cost, engine, df_engine_fit(engine, setting->err)));
    if (setting->estimate)
        df_estimate_add(setting->estimate, engine);
    return setting->plan_only ? DF_OK : df_engine_allocate(engine, setting->err);
}

void df_cost_expect(df_cost *cost, df_engine *engine, const df_program *program,
                    const df_weight *weights, int64_t runs)
{
    const df_graph *g = &program->graph;
    df_engine_expect(engine, program, weights, runs);
    engine->failed |= !df_read_order_add(&engine->reads, &engine->arena, program, weights, runs);
    cost->operations += (double)runs * program->operations;
    for (const df_node *node = g->nodes; node < g->nodes + g->count; node++)
        if (node->op == DF_OP_LINEAR)
            cost->weight_bytes += (double)df_weight_bytes(&weights[node->attrs.slot]);
}

void df_stage_expect(const df_stage_context *setting, df_engine *engine, const df_program *program,
                     const df_weight *weights, int64_t runs)
{
    df_cost_expect(setting->cost, engine, program, weights, runs);
}

static df_status after_launch(void *user, const df_program *program, const df_node *node,
                              double share, df_error *err)
{
    df_meter *meter = user;
    meter->done += share * df_node_operations(&program->graph, node);
    meter->progress.fraction = meter->total > 0 ? fmin(meter->done / meter->total, 1) : 0;
    return df_report_progress(meter->observer, meter->progress, err);
}

df_hooks df_meter_hooks(df_meter *meter)
{
    return (df_hooks){meter, NULL, after_launch};
}
