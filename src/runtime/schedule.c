#include "runtime/schedule.h"

#include "graph/ops.h"

#define OPEN (-1) /* the stretch of a node that waits in the open one */

typedef struct scheduler {
    const df_graph *graph;
    df_schedule *out;
    int steps;
    df_stretch open;
    df_value *waiting;
} scheduler;

static void emit(scheduler *s, const df_value *values, df_stretch stretch)
{
    if (stretch.count == 0)
        return;
    stretch.first = s->steps;
    for (int i = 0; i < stretch.count; i++) {
        s->out->nodes[values[i]].stretch = s->out->stretch_count;
        s->out->nodes[values[i]].step = s->steps;
        s->out->order[s->steps++] = values[i];
    }
    s->out->stretches[s->out->stretch_count++] = stretch;
}

static void close_stretch(scheduler *s)
{
    emit(s, s->waiting, s->open);
    s->open.count = 0;
}

/* A bit for each input that the open stretch makes. */
static unsigned open_inputs(const scheduler *s, const df_node *node)
{
    unsigned inputs = 0;
    for (int i = 0; i < node->input_count; i++)
        if (s->out->nodes[node->inputs[i]].stretch == OPEN)
            inputs |= 1u << i;
    return inputs;
}

/* A reshape that makes a whole number of rows of each of the open stretch's. */
static bool regroups_rows(const scheduler *s, const df_node *node)
{
    return node->op == DF_OP_RESHAPE && open_inputs(s, node) &&
           node->label.chunk == s->open.group && node->layout.shape.rank > 0 && s->open.rows > 0 &&
           node->layout.shape.dims[0] % s->open.rows == 0;
}

static void place(scheduler *s, df_value value)
{
    const df_node *node = &s->graph->nodes[value];
    const df_op_info *info = &df_ops[node->op];
    const unsigned from_open = open_inputs(s, node);
    const bool regroups = regroups_rows(s, node);
    unsigned sliced = regroups;
    const bool splits =
        regroups || (node->label.chunk != DF_CHUNK_NEVER && node->layout.shape.rank > 0 &&
                     info->split && info->split(s->graph, node, 0, &sliced));

    /* Whole nodes that do not need the open stretch (weights, tables, views of earlier values)
     * go ahead of it, so that they do not cut it in two. */
    if (!splits || (info->kind == DF_KIND_VIEW && !from_open)) {
        if (from_open)
            close_stretch(s);
        emit(s, &value, (df_stretch){.count = 1});
        return;
    }
    const int64_t rows = node->layout.shape.dims[0];
    if ((from_open & ~sliced) || (!from_open && rows != s->open.rows) ||
        node->label.chunk != s->open.group)
        close_stretch(s);
    if (s->open.count == 0)
        s->open = (df_stretch){.rows = rows, .group = node->label.chunk};
    s->waiting[s->open.count++] = value;
    s->out->nodes[value] = (df_placement){.stretch = OPEN, .sliced = sliced};
}

/* Memory in another order of axes is never local: its strides depend on the number of rows. */
static void mark_local(const df_graph *graph, df_schedule *schedule)
{
    df_placement *nodes = schedule->nodes;
    for (df_value v = 0; v < graph->count; v++) {
        const df_node *node = &graph->nodes[v];
        nodes[v].local = node->storage == v && !node->attrs.ordered &&
                         schedule->stretches[nodes[v].stretch].group != DF_CHUNK_NEVER;
        for (int i = 0; i < node->input_count; i++) {
            df_placement *storage = &nodes[graph->nodes[node->inputs[i]].storage];
            storage->local &= storage->stretch == nodes[v].stretch;
        }
    }
    for (int i = 0; i < graph->output_count; i++)
        nodes[graph->nodes[graph->outputs[i]].storage].local = false;
}

df_status df_schedule_graph(const df_graph *graph, df_arena *arena, df_schedule *out, df_error *err)
{
    df_schedule schedule = {
        .order = df_arena_new(arena, df_value, graph->count),
        .nodes = df_arena_new(arena, df_placement, graph->count),
        .stretches = df_arena_new(arena, df_stretch, graph->count),
    };
    scheduler s = {graph, &schedule, .waiting = df_arena_new(arena, df_value, graph->count)};
    if (!schedule.order || !schedule.nodes || !schedule.stretches || !s.waiting)
        return df_out_of_memory(err);
    for (df_value v = 0; v < graph->count; v++)
        place(&s, v);
    close_stretch(&s);
    mark_local(graph, &schedule);
    *out = schedule;
    return DF_OK;
}
