#include <string.h>

#include "graph/passes.h"
#include "graph/rewrite.h"
#include "graph/ulysses.h"
#include "runtime/program.h"
#include "runtime/self_test.h"

static bool device_runs(const void *device, const df_graph *graph, const df_node *node)
{
    return ((const df_device *)device)->backend->supports(device, graph, node);
}

bool df_rounds_products(const df_device *device, df_precision precision)
{
    const bool if_faster = precision == DF_PRECISION_AUTO || precision == DF_PRECISION_INT8;
    return device->rounds_products &&
           (precision == DF_PRECISION_BF16 || (if_faster && device->fast_bf16));
}

static df_status choose_target(const df_device *device, const df_compile_options *options,
                               df_target *out, df_error *err)
{
    const df_precision precision = options->precision;
    *out = (df_target){.fusions = options->fusions,
                       .multiplies_bf16 = device->multiplies_bf16 && precision != DF_PRECISION_F32,
                       .runs = device_runs,
                       .device = device,
                       .lacks_fp8 = device->lacks_fp8,
                       .rounds_products = df_rounds_products(device, precision)};
    if (precision == DF_PRECISION_AUTO || precision == DF_PRECISION_NATIVE)
        out->quantised = precision == DF_PRECISION_AUTO ? device->fast_operands : ~0u;
    if (precision < DF_PRECISION_INT8)
        return DF_OK;
    out->requantise = precision == DF_PRECISION_INT8 ? DF_OPERAND_INT8 : DF_OPERAND_FP8;
    out->quantised = 1u << out->requantise;
    if (device->requantises & out->quantised)
        return DF_OK;
    if (!df_device_is_cuda(device))
        return df_bad_input(err, "--precision fp8 needs a GPU; the others all run on the CPU");
    return df_bad_input(err,
                        "--precision %s cannot run on %s (%s); `ditfuse doctor` says which kernels "
                        "it has",
                        precision == DF_PRECISION_INT8 ? "int8" : "fp8", device->name.text,
                        device->instruction_set);
}

/* A mode of attention is asked for by name, so nothing may stand in for it. */
static df_status admit_attention(df_device *device, const df_graph *graph,
                                 const df_compile_options *options, df_error *err)
{
    for (const df_node *node = graph->nodes; node < graph->nodes + graph->count; node++) {
        if (node->op != DF_OP_FAST_ATTENTION || !df_device_is_cuda(device))
            continue;
        if (options->precision == DF_PRECISION_F32 && node->attrs.attention.tiling)
            return df_bad_input(err, "on a GPU, VSA has no F32 kernels; leave out --precision f32, "
                                     "or give --device cpu");
        if (options->precision == DF_PRECISION_F32)
            return df_bad_input(err, "on a GPU, --precision f32 goes only with --attention exact");
        DF_TRY(df_self_test_attention(device, node->attrs.attention.mode, options->observer, err));
    }
    return DF_OK;
}

df_region_limits df_limits_with(df_region_limits limits, const df_compile_options *options)
{
    limits.depth = options->max_depth ? options->max_depth : limits.depth;
    limits.arrays = options->max_arrays ? options->max_arrays : limits.arrays;
    limits.least_elements = limits.single_ops ? 0 : options->least_region_elements;
    return limits;
}

/* Makes the slots for `graph` and builds its generated kernels. */
static df_status prepare(df_program *p, const df_graph *graph, const df_observer *observer,
                         df_error *err)
{
    p->slots = df_arena_new(&p->arena, df_slot, graph->count);
    if (!p->slots)
        return df_out_of_memory(err);
    for (df_value v = 0; v < graph->count; v++) {
        p->slots[v].output = -1;
        if (graph->nodes[v].op == DF_OP_FUSED)
            DF_TRY(p->device->backend->prepare(p->device, graph, &graph->nodes[v], observer,
                                               &p->slots[v].kernel, err));
    }
    for (int i = graph->output_count - 1; i >= 0; i--)
        p->slots[graph->nodes[graph->outputs[i]].storage].output = i;
    return DF_OK;
}

static df_status fuse_if_possible(df_program *p, const df_compile_options *options, df_error *err)
{
    df_graph fused;
    df_error cause;
    DF_TRY(df_graph_clone(&p->graph, &fused, err));
    const df_status status =
        df_fuse_regions(&fused, df_limits_with(p->device->limits, options), err);
    if (status == DF_OK && prepare(p, &fused, options->observer, &cause) == DF_OK) {
        df_graph_free(&p->graph);
        p->graph = fused;
        return DF_OK;
    }
    df_graph_free(&fused);
    DF_TRY(status);
    if (p->device->generated.fallbacks++ == 0)
        df_note(options->observer, DF_NOTE_WARNING,
                "running on the interpreter, which is slower and gives the same results: %s",
                cause.message);
    return prepare(p, &p->graph, options->observer, err);
}

/* A device without an interpreter needs a region even for an op that is not to be fused. */
static df_status make_kernels(df_program *p, const df_compile_options *options, df_error *err)
{
    df_region_limits limits = df_limits_with(p->device->limits, options);
    const bool fuses = options->fusions & DF_FUSE_REGIONS;
    if (fuses && !limits.single_ops)
        return fuse_if_possible(p, options, err);
    limits.depth = fuses ? limits.depth : 1;
    if (limits.single_ops)
        DF_TRY(df_fuse_regions(&p->graph, limits, err));
    return prepare(p, &p->graph, options->observer, err);
}

static void place_parameters(df_program *p, const df_own_memory *memory)
{
    for (df_value v = 0; v < p->graph.count; v++) {
        const df_node *node = &p->graph.nodes[v];
        df_slot *slot = &p->slots[v];
        if (node->op != DF_OP_PARAMETER || slot->output >= 0)
            continue;
        const df_weight_place *place = &p->weight_places[node->attrs.slot];
        const int64_t offset = memory->field_offset(&p->graph.weights[node->attrs.slot],
                                                    place->user, node->attrs.field);
        slot->in_weights = offset >= 0;
        slot->result = slot->in_weights ? place->offset + offset : 0;
    }
}

static df_status place_weights(df_program *p, const df_own_memory *memory, df_error *err)
{
    const df_graph *graph = &p->graph;
    p->weight_places = df_arena_new(&p->arena, df_weight_place, graph->weight_count);
    if (!p->weight_places)
        return df_out_of_memory(err);
    for (const df_node *node = graph->nodes; node < graph->nodes + graph->count; node++) {
        if (node->op != DF_OP_LINEAR && node->op != DF_OP_PARAMETER)
            continue;
        df_weight_place *place = &p->weight_places[node->attrs.slot];
        if (!place->user || node->op == DF_OP_LINEAR)
            place->user = node;
    }
    for (int i = 0; i < graph->weight_count; i++) {
        df_weight_place *place = &p->weight_places[i];
        if (!place->user)
            continue;
        const df_weight_room room = memory->weight_room(&graph->weights[i], place->user);
        place->offset = p->weight_room.copy;
        const df_weight *w = &graph->weights[i];
        const int64_t facts[] = {i, w->format->id, w->rows, w->cols, room.copy, room.form};
        p->weight_layout = df_digest_add(p->weight_layout, facts, sizeof facts);
        p->weight_room.copy += room.copy;
        p->weight_room.spare = df_max(p->weight_room.spare, room.spare);
    }
    place_parameters(p, memory);
    return DF_OK;
}

/* Input 0 must be dead before the stretch that starts to overwrite it. */
static df_status check_in_place(const df_graph *graph, const df_schedule *schedule, df_error *err)
{
    const int written = schedule->nodes[graph->outputs[0]].stretch;
    for (df_value v = 0; v < graph->count; v++)
        for (int i = 0; i < graph->nodes[v].input_count; i++) {
            const df_node *source = &graph->nodes[graph->nodes[graph->nodes[v].inputs[i]].storage];
            if (source->op == DF_OP_INPUT && source->attrs.slot == 0 &&
                schedule->nodes[v].stretch >= written)
                return df_bad_input(err, "%s reads input 0 after output 0 may have replaced it",
                                    df_node_text(graph, v).text);
        }
    return DF_OK;
}

df_status df_program_compile(df_device *device, df_graph *graph, df_compile_options options,
                             df_program *out, df_error *err)
{
    *out = (df_program){.device = device, .graph = *graph};
    *graph = (df_graph){0};
    graph = &out->graph;
    df_target target;
    DF_TRY(choose_target(device, &options, &target, err));
    DF_TRY(admit_attention(device, graph, &options, err));
    DF_TRY(df_lower_for(graph, &target, NULL, err));
    DF_TRY(make_kernels(out, &options, err));
    if (device->backend->own_memory)
        DF_TRY(place_weights(out, device->backend->own_memory, err));

    int messages = 0;
    for (df_value v = 0; v < graph->count; v++) {
        if (df_op_is_exchange(graph->nodes[v].op))
            messages = (int)df_max(messages,
                                   df_exchange_messages(graph, &graph->nodes[v], NULL, NULL, NULL));
        if (!device->backend->supports(device, graph, &graph->nodes[v]))
            return df_bad_input(err, "the %s back end has no kernel for %s", device->backend->name,
                                df_node_text(graph, v).text);
        out->operations += df_node_operations(graph, &graph->nodes[v]);
    }
    DF_TRY(df_schedule_graph(graph, &out->arena, &out->schedule, err));
    if (graph->in_place)
        DF_TRY(check_in_place(graph, &out->schedule, err));

    out->chunk_rows = df_arena_new(&out->arena, int64_t, out->schedule.stretch_count);
    out->messages = df_arena_new(&out->arena, df_message, messages);
    return out->chunk_rows && out->messages ? DF_OK : df_out_of_memory(err);
}

int df_program_kernel_count(const df_program *program)
{
    int count = 0;
    for (df_value v = 0; v < program->graph.count; v++)
        count += df_node_is_kernel(&program->graph.nodes[v]);
    return count;
}

void df_program_free(df_program *program)
{
    df_graph_free(&program->graph);
    df_arena_free(&program->arena);
    *program = (df_program){0};
}

bool df_program_accepts(const df_program *program, const df_weight *weights)
{
    for (int i = 0; i < program->graph.weight_count; i++)
        if (!df_weight_same_kind(&program->graph.weights[i], &weights[i]))
            return false;
    return true;
}

bool df_programs_place_weights_alike(const df_program *a, const df_program *b)
{
    return memcmp(&a->weight_layout, &b->weight_layout, sizeof a->weight_layout) == 0;
}
