#include <assert.h>

#include "graph/ops.h"
#include "graph/ulysses.h"
#include "runtime/device.h"
#include "runtime/program.h"

typedef struct run {
    const df_program *program;
    char *workspace;
    df_bindings bindings;
    const df_hooks *hooks;
    df_launch_kind kind;
    const df_stretch *stretch;
    int64_t begin, rows; /* the current chunk */
} run;

static df_tensor tensor_of(const run *r, df_value value, bool sliced)
{
    const df_program *p = r->program;
    const df_node *node = &p->graph.nodes[value], *storage = &p->graph.nodes[node->storage];
    const df_slot *slot = &p->slots[node->storage];
    char *memory =
        slot->in_weights ? r->bindings.weight_copy : r->workspace + p->thread_scratch_bytes;
    df_tensor tensor = {memory + slot->result, node->layout};
    if (r->kind != DF_RUN)
        tensor.data = r->workspace;
    else if (storage->op == DF_OP_INPUT)
        tensor.data = r->bindings.inputs[storage->attrs.slot];
    else if (slot->output >= 0)
        tensor.data = r->bindings.outputs[slot->output];

    int64_t offset = node->offset;
    if (sliced) {
        const int64_t each = df_rows_per_row(r->stretch, node);
        tensor.layout.shape.dims[0] = r->rows * each;
        if (!p->schedule.nodes[node->storage].local)
            offset += r->begin * each * node->layout.strides[0];
    }
    tensor.data = df_tensor_at(&tensor, offset);
    return tensor;
}

static df_status start(const run *r, const df_launch *launch, df_error *err)
{
    const df_program *p = r->program;
    const df_node *node = launch->node;
    if (!df_op_is_exchange(node->op))
        return r->hooks && r->hooks->launch ? r->hooks->launch(r->hooks->user, launch, err)
                                            : p->device->backend->launch(p->device, launch, err);
    if (r->kind != DF_RUN)
        return DF_OK;
    const int count =
        df_exchange_messages(&p->graph, node, launch->in[0].data, launch->out.data, p->messages);
    /* Ranks that disagree on the size or the type must not read each other's bytes. */
    const int64_t point =
        (node->attrs.step * DF_OP_COUNT + node->op) * DF_DTYPE_COUNT + node->layout.dtype;
    return df_device_exchange(p->device, point, p->messages, count, err);
}

/* What a phase reads as its input `index`, with the norm and RoPE that it may have taken over. */
static df_attention_operand operand_of(const run *r, df_value phase, int index)
{
    const df_node *node = &r->program->graph.nodes[phase];
    df_attention_operand x = {tensor_of(r, node->inputs[index], false),
                              .epsilon = node->attrs.value,
                              .normed = node->attrs.source == DF_OP_QK_NORM_ROPE};
    df_tensor *const tables[] = {&x.weight, &x.cosines, &x.sines};
    for (int i = 0; i < 3 && x.normed; i++)
        *tables[i] = tensor_of(r, node->inputs[node->input_count - 3 + i], false);
    return x;
}

/* Launches with the checks that the run asks for. */
static df_status start_checked(const run *r, df_launch launch, int64_t chunk_rows, df_error *err)
{
    const df_program *p = r->program;
    const df_run_checks *checks = &r->bindings.checks;
    df_attention_probe *probe = checks->probe;
    const df_row_sample rows =
        checks->kernels ? df_rows_to_check(checks, &launch, chunk_rows) : (df_row_sample){0};
    launch.spot_rows = rows.count ? &rows : NULL;

    const bool is_loop = launch.node->op == DF_OP_FAST_ATTENTION;
    df_exact_rows exact;
    df_value from[3];
    if (probe && launch.first_row == 0 &&
        df_probe_sources(&p->graph, (df_value)(launch.node - p->graph.nodes), from)) {
        exact =
            (df_exact_rows){operand_of(r, from[0], 0), operand_of(r, from[1], is_loop ? 1 : 0),
                            operand_of(r, from[2], is_loop ? 2 : 0), &probe->sample, probe->memory};
        launch.exact = &exact;
    }
    DF_TRY(start(r, &launch, err));
    return probe && is_loop && r->kind == DF_RUN ? df_probe_compare(p->device, probe, &launch, err)
                                                 : DF_OK;
}

static df_status run_node(const run *r, df_value value, const df_stretch *stretch, df_error *err)
{
    const df_program *p = r->program;
    const df_node *node = &p->graph.nodes[value];
    if (node->storage != value || node->op == DF_OP_INPUT || node->op == DF_OP_RESULT ||
        p->slots[value].in_weights || df_shape_count(&node->layout.shape) == 0)
        return DF_OK;

    const bool chunked = stretch->group != DF_CHUNK_NEVER;
    const int64_t each = chunked ? df_rows_per_row(stretch, node) : 1;
    df_tensor in[DF_MAX_OPERANDS];
    df_launch launch = {
        .node = node,
        .kernel = p->slots[value].kernel,
        .in = in,
        .out = tensor_of(r, value, chunked),
        .first_row = r->begin * each,
        .scratch = r->workspace + p->thread_scratch_bytes + p->slots[value].scratch,
        .scratch_bytes = p->slots[value].scratch_bytes,
        .kind = r->kind,
        .plugin = p->slots[value].plugin,
    };
    if (p->slots[value].uses_thread_scratch) {
        launch.scratch = r->workspace;
        launch.scratch_bytes = p->thread_scratch_bytes;
    }
    for (int i = 0; i < node->input_count; i++)
        in[i] = tensor_of(r, node->inputs[i], p->schedule.nodes[value].sliced >> i & 1);
    for (int i = 1; node->op == DF_OP_FUSED && i < node->attrs.region->output_count; i++)
        in[node->input_count + i - 1] = tensor_of(r, value + i, false);
    if (node->op == DF_OP_LINEAR || node->op == DF_OP_PARAMETER)
        launch.weight = &r->bindings.weights[node->attrs.slot];
    if (launch.weight && p->weight_places) {
        const df_weight_place *place = &p->weight_places[node->attrs.slot];
        launch.weight_copy = (char *)r->bindings.weight_copy + place->offset;
        launch.weight_user = place->user;
    }

    if (r->hooks && r->hooks->before)
        r->hooks->before(r->hooks->user);
    const int64_t chunk_rows =
        chunked ? p->chunk_rows[p->schedule.nodes[value].stretch] * each : INT32_MAX;
    const df_status status = start_checked(r, launch, chunk_rows, err);
    /* Another rank's failure has nothing to do with this node. */
    if (status != DF_OK && !(p->device->team && p->device->team->verdict != DF_OK))
        df_error_prefix(err, "%s",
                        node->label.stage[0] ? node->label.stage : df_ops[node->op].name);
    DF_TRY(status);
    if (!r->hooks || !r->hooks->after)
        return DF_OK;
    const double share = chunked ? (double)r->rows / (double)stretch->rows : 1;
    return r->hooks->after(r->hooks->user, p, node, share, err);
}

static df_status run_all(run r, df_error *err)
{
    const df_program *program = r.program;
    const df_schedule *schedule = &program->schedule;
    assert(df_program_accepts(program, r.bindings.weights));
    for (int s = 0; s < schedule->stretch_count; s++) {
        const df_stretch *stretch = r.stretch = &schedule->stretches[s];
        const int64_t total = stretch->group == DF_CHUNK_NEVER ? 1 : stretch->rows;
        for (r.begin = 0; r.begin < total; r.begin += r.rows) {
            r.rows = df_min(program->chunk_rows[s], total - r.begin);
            for (int i = 0; i < stretch->count; i++)
                DF_TRY(run_node(&r, schedule->order[stretch->first + i], stretch, err));
        }
    }
    return DF_OK;
}

df_status df_program_run(const df_program *program, void *workspace, df_bindings bindings,
                         const df_hooks *hooks, df_error *err)
{
    return run_all((run){program, workspace, bindings, hooks}, err);
}

df_status df_program_rehearse(const df_program *program, df_launch_kind kind, bool checked,
                              void *buffer, const df_weight *weights, df_error *err)
{
    assert(kind != DF_RUN);
    df_attention_probe probe = {.sample.count = 1};
    const df_bindings bindings = {.weights = weights,
                                  .weight_copy = buffer,
                                  .checks = {checked, .probe = checked ? &probe : NULL}};
    return run_all((run){program, buffer, bindings, NULL, kind}, err);
}
