#include "runtime/engine.h"

#include <inttypes.h>
#include <string.h>

#include "base/host.h"

/* The process before any job (data, stack, C library), the passes' temporary graphs, and the
 * buffers of reports and output files. */
#define PROCESS_BYTES (3 * DF_MIB)
#define KERNEL_BYTES (32 * DF_KIB) /* that loading a generated kernel takes */
#define PAGE_BYTES (4 * DF_KIB)
/* That the fastest card does while a byte arrives from a disk: 1,200 T/s over 3 GB/s. */
#define OPERATIONS_PER_UPLOADED_BYTE 4e5

struct df_engine_program {
    struct df_engine_program *next;
    df_program program;
    bool has_run;
};

struct df_reservation {
    struct df_reservation *next;
    df_memory where;
    int64_t bytes;
    void *pointer, *buffer;
};

static bool has_own_memory(const df_engine *engine)
{
    return engine->device->backend->own_memory != NULL;
}

/* Whose budget the device's buffers count against. */
static df_memory account(const df_engine *engine, df_memory where)
{
    return has_own_memory(engine) && where == DF_ON_DEVICE ? DF_ON_DEVICE : DF_ON_HOST;
}

static df_weight_store *store_of(df_engine *engine)
{
    return engine->options.kept ? engine->options.kept : &engine->own_weights;
}

static df_memory_left memory_left(const df_engine_options *options, df_device *device)
{
    const df_own_memory *own = device->backend->own_memory;
    df_memory_left memory = own ? own->left(device) : (df_memory_left){0};
    memory.device += df_card_lent_bytes(options->card) + (options->kept ? options->kept->bytes : 0);
    memory.device = df_max(memory.device, memory.overhead);
    memory.host = options->driver_bytes ? options->driver_bytes : memory.host;
    return memory;
}

static df_engine_options fill_budgets(df_engine_options options, df_memory_left memory)
{
    options.driver_bytes = memory.host;
    if (options.budget == 0)
        options.budget = df_host_available_memory() + memory.host;
    if (options.device_budget == 0)
        options.device_budget = df_max(memory.device - memory.reserve, memory.overhead);
    else if (options.device_budget > memory.device && !options.hypothetical_budget)
        options.device_budget = memory.device;
    return options;
}

df_engine_options df_engine_budgets(df_engine_options options, df_device *device)
{
    return fill_budgets(options, memory_left(&options, device));
}

void df_engine_rebudget(df_engine *engine, df_engine_options options)
{
    engine->memory = memory_left(&options, engine->device);
    engine->options = fill_budgets(options, engine->memory);
}

void df_engine_open(df_engine_options options, df_device *device, df_engine *out)
{
    *out = (df_engine){.device = device};
    df_engine_rebudget(out, options);
    df_engine_reset(out);
}

void df_engine_release(df_engine *engine)
{
    df_device *device = engine->device;
    if (engine->workspace)
        df_engine_observe(engine);
    for (struct df_reservation *r = engine->reservations; r; r = r->next)
        if (r->where != DF_ON_HOST && r->buffer) {
            (r->where == DF_PINNED ? device->backend->own_memory->release_pinned
                                   : device->backend->release)(device, r->buffer);
            r->buffer = NULL;
        }
    if (engine->workspace)
        device->backend->release(device, engine->workspace);
    engine->workspace = NULL;
    df_residency_leave(&engine->residency, device);
    df_weight_store_evict_all(&engine->own_weights);
}

void df_engine_reset(df_engine *engine)
{
    df_device *device = engine->device;
    df_engine_release(engine);
    for (struct df_engine_program *p = engine->programs; p; p = p->next)
        df_program_free(&p->program);
    df_arena_free(&engine->arena);
    df_host_return_memory();
    *engine = (df_engine){
        .options = engine->options,
        .device = device,
        .memory = engine->memory,
        .own_weights = {device},
        .preferred_rows = device->preferred_rows,
        .reserved_bytes = {PROCESS_BYTES + device->host_bytes, engine->memory.overhead}};
}

void df_engine_close(df_engine *engine)
{
    if (engine->device)
        df_engine_reset(engine);
    *engine = (df_engine){0};
}

df_status df_engine_add(df_engine *engine, df_graph *graph, df_program **out, df_error *err)
{
    struct df_engine_program *entry = df_arena_new(&engine->arena, struct df_engine_program, 1);
    if (!entry) {
        df_graph_free(graph);
        return df_out_of_memory(err);
    }
    entry->next = engine->programs;
    engine->programs = entry;
    df_program *program = &entry->program;
    DF_TRY(df_program_compile(engine->device, graph, engine->options.compile, program, err));
    df_engine_count(engine,
                    program->graph.capacity * (int64_t)sizeof(df_node) + program->arena.bytes);
    df_engine_expect(engine, program, program->graph.weights, 0);
    *out = program;
    return DF_OK;
}

void df_engine_expect(df_engine *engine, const df_program *program, const df_weight *weights,
                      int64_t runs)
{
    if (has_own_memory(engine))
        engine->failed |=
            !df_residency_expect(&engine->residency, &engine->arena, program, weights, runs);
}

void df_engine_reserve(df_engine *engine, df_memory where, int64_t bytes, void *pointer)
{
    struct df_reservation *r = df_arena_new(&engine->arena, struct df_reservation, 1);
    engine->failed |= !r;
    if (!r)
        return;
    *r = (struct df_reservation){engine->reservations, where, bytes, pointer, NULL};
    engine->reservations = r;
    engine->reserved_bytes[account(engine, where)] += df_round_up(bytes, PAGE_BYTES);
}

void df_engine_count(df_engine *engine, int64_t bytes)
{
    engine->reserved_bytes[DF_ON_HOST] += bytes;
}

static df_status plan_all(df_engine *engine, int64_t limit, df_error *err)
{
    df_chunking chunking = {.limit = limit};
    memcpy(chunking.fixed, engine->options.fixed_chunks, sizeof chunking.fixed);
    engine->chunk_limit = limit;
    engine->workspace_bytes = 0;
    int64_t thread_scratch = 0;
    for (struct df_engine_program *p = engine->programs; p; p = p->next) {
        DF_TRY(df_program_lay_out(&p->program, &chunking, err));
        thread_scratch = df_max(thread_scratch, p->program.thread_scratch_bytes);
    }
    for (struct df_engine_program *p = engine->programs; p; p = p->next) {
        df_program_widen_thread_scratch(&p->program, thread_scratch);
        engine->workspace_bytes = df_max(engine->workspace_bytes, p->program.workspace_bytes);
    }
    return DF_OK;
}

int64_t df_engine_device_bytes(const df_engine *engine)
{
    return engine->reserved_bytes[DF_ON_DEVICE] + engine->workspace_bytes + engine->weight_bytes;
}

/* Weights get what the activations leave. */
static df_status fit_device(df_engine *engine, df_error *err)
{
    const int64_t budget = engine->options.device_budget;
    engine->weight_bytes = 0;
    engine->weight_bytes = df_residency_fit(&engine->residency, store_of(engine),
                                            budget - df_engine_device_bytes(engine));
    if (df_engine_device_bytes(engine) <= budget)
        return DF_OK;
    engine->least_bytes[DF_ON_DEVICE] = df_engine_device_bytes(engine);
    return df_over_budget(err,
                          "not enough GPU memory: the budget (--max-vram, at most what is free) is "
                          "%s, and the minimum for this job is %" PRId64
                          "M; a smaller request, or --mlp-chunk and --query-chunk, need less",
                          df_format_bytes(budget).text,
                          df_div_up(df_engine_device_bytes(engine), DF_MIB));
}

df_status df_engine_fit(df_engine *engine, df_error *err)
{
    const df_device *device = engine->device;
    const int64_t granule = device->row_granule;
    int64_t least = INT64_MAX;
    engine->least_bytes[DF_ON_HOST] = engine->least_bytes[DF_ON_DEVICE] = 0;
    for (int64_t limit = engine->preferred_rows; limit > 0;
         limit = device->fixed_chunks ? 0 : limit * 3 / 4 / granule * granule) {
        DF_TRY(plan_all(engine, limit, err));
        least = df_min(least, df_engine_planned_bytes(engine));
        if (least <= engine->options.budget)
            return has_own_memory(engine) ? fit_device(engine, err) : DF_OK;
    }
    engine->least_bytes[DF_ON_HOST] = least;
    return df_over_budget(
        err,
        "not enough memory: the budget (--max-memory, by default what is free) is "
        "%s, and the minimum for this job is %" PRId64 "M",
        df_format_bytes(engine->options.budget).text, df_div_up(least, DF_MIB));
}

int64_t df_engine_planned_bytes(const df_engine *engine)
{
    const df_kernel_counts *kernels = &engine->device->generated;
    return engine->reserved_bytes[DF_ON_HOST] + engine->outside_bytes + engine->memory.host +
           (has_own_memory(engine) ? 0 : engine->workspace_bytes) +
           (kernels->compiled + kernels->cached) * KERNEL_BYTES;
}

int64_t df_engine_device_budget(const df_engine *engine)
{
    return has_own_memory(engine) ? engine->options.device_budget : engine->options.budget;
}

/* False if all its weights are found under another program's sets. */
static bool has_a_set(const df_engine *engine, const df_program *program)
{
    const df_weight_set *set = engine->residency.sets;
    while (set && set->program != program)
        set = set->next;
    return set != NULL;
}

static df_status rehearse(df_engine *engine, df_launch_kind kind, void *buffer, df_error *err)
{
    const bool checked = engine->options.spot_checks;
    for (const df_weight_set *set = engine->residency.sets; set; set = set->next)
        DF_TRY(df_program_rehearse(set->program, kind, checked, buffer, set->weights, err));
    for (const struct df_engine_program *p = engine->programs; p; p = p->next)
        if (!has_a_set(engine, &p->program))
            DF_TRY(df_program_rehearse(&p->program, kind, checked, buffer, p->program.graph.weights,
                                       err));
    return DF_OK;
}

df_status df_engine_survey(df_engine *engine, df_error *err)
{
    static _Alignas(DF_BUFFER_ALIGNMENT) char nowhere;
    return rehearse(engine, DF_SURVEY, engine->workspace ? engine->workspace : &nowhere, err);
}

/* Evicts weights, the caller's and then other pipelines', only as far as this engine needs their
 * memory. Returns the room that is then left within the budget. */
static int64_t make_room(df_engine *engine)
{
    df_weight_store *store = store_of(engine);
    const int64_t budget = engine->options.device_budget;
    const int64_t wanted =
        df_engine_device_bytes(engine) - df_residency_claim(&engine->residency, store);
    df_weight_store_evict(store, store->bytes + wanted - budget);

    df_device *device = engine->device;
    const df_own_memory *own = device->backend->own_memory;
    const int64_t reserve =
        df_max(df_min(engine->memory.reserve, engine->memory.device - budget), 0);
    df_card_reclaim(engine->options.card, wanted + reserve - own->left(device).device);
    return df_min(budget - store->bytes, own->left(device).device - reserve) - wanted;
}

static df_status ready_device(df_engine *engine, int64_t spare_room, df_error *err)
{
    df_weight_store *store = store_of(engine);
    df_usage *usage = engine->options.usage;
    DF_TRY(
        df_residency_admit(&engine->residency, store, engine->options.kept ? spare_room : 0, err));
    if (usage)
        usage->device_bytes =
            df_max(usage->device_bytes, df_engine_device_bytes(engine) -
                                            engine->residency.resident_bytes + store->bytes);
    DF_TRY(df_engine_survey(engine, err));
    return rehearse(engine, DF_REHEARSAL, engine->workspace, err);
}

df_status df_engine_allocate(df_engine *engine, df_error *err)
{
    df_device *device = engine->device;
    df_usage *usage = engine->options.usage;
    if (engine->failed)
        return df_out_of_memory(err);
    if (usage)
        usage->planned_bytes = df_max(usage->planned_bytes, df_engine_planned_bytes(engine));
    const int64_t spare_room = has_own_memory(engine) ? make_room(engine) : 0;
    for (struct df_reservation *r = engine->reservations; r; r = r->next) {
        if (r->where == DF_ON_DEVICE)
            DF_TRY(device->backend->allocate(device, r->bytes, &r->buffer, err));
        else if (r->where == DF_PINNED)
            DF_TRY(device->backend->own_memory->allocate_pinned(device, r->bytes, &r->buffer, err));
        else if (!r->buffer)
            r->buffer = df_arena_alloc(&engine->arena, r->bytes, 1);
        if (!r->buffer)
            return df_out_of_memory(err);
        memcpy(r->pointer, &r->buffer, sizeof r->buffer);
    }
    DF_TRY(device->backend->allocate(device, engine->workspace_bytes, &engine->workspace, err));
    return has_own_memory(engine) ? ready_device(engine, spare_room, err) : DF_OK;
}

void df_engine_prefetch(df_engine *engine, const df_program *program, const df_weight *weights)
{
    df_read_order *reads = &engine->reads;
    if (!reads->first)
        return;
    if (!reads->window)
        df_read_order_limit(reads, &engine->residency,
                            df_host_cache_room(df_engine_planned_bytes(engine)));
    df_read_order_advance(reads, &engine->residency, engine->options.reader, program, weights);
}

df_status df_engine_load(df_engine *engine, const df_program *program, df_bindings *bindings,
                         df_error *err)
{
    return has_own_memory(engine)
               ? df_residency_fetch(&engine->residency, program, bindings->weights,
                                    &bindings->weight_copy, err)
               : DF_OK;
}

/* The host is busy for the whole of an upload, so the device works only on what it has been given
 * before. Where weights are streamed, the fences therefore lie an upload's worth of work apart. */
static df_status keep_pace(df_engine *engine, const df_program *program, df_error *err)
{
    const df_own_memory *own = engine->device->backend->own_memory;
    const df_residency *r = &engine->residency;
    const double lead =
        r->streamed_bytes > 0 ? OPERATIONS_PER_UPLOADED_BYTE * (double)r->slot_bytes : 0;
    engine->unfenced_operations += program->operations;
    if (!own || engine->paced_by_user || engine->unfenced_operations < lead)
        return DF_OK;
    engine->unfenced_operations = 0;
    DF_TRY(own->set_fence(engine->device, DF_FENCE_PACE + engine->pace_fences++ % 2, err));
    return own->await_fence(engine->device, DF_FENCE_PACE + engine->pace_fences % 2, err);
}

df_status df_engine_run(df_engine *engine, const df_program *program, df_bindings bindings,
                        const df_hooks *hooks, df_error *err)
{
    struct df_engine_program *entry = engine->programs;
    while (&entry->program != program)
        entry = entry->next;
    bindings.checks.kernels = engine->options.spot_checks && !entry->has_run;
    DF_TRY(df_engine_load(engine, program, &bindings, err));
    DF_TRY(df_program_run(program, engine->workspace, bindings, hooks, err));
    entry->has_run = true;
    return keep_pace(engine, program, err);
}

int64_t df_engine_observe(df_engine *engine)
{
    df_device *device = engine->device;
    device->observed_bytes = df_max(device->observed_bytes, df_host_resident_memory());
    df_usage *usage = engine->options.usage;
    if (usage && has_own_memory(engine)) {
        const df_memory_left now = device->backend->own_memory->left(device);
        const int64_t others = now.device + df_card_lent_bytes(engine->options.card);
        usage->observed_device_bytes =
            df_max(usage->observed_device_bytes, engine->memory.device - others + now.overhead);
    }
    return device->observed_bytes;
}

df_text df_engine_activations(const df_engine *engine)
{
    static const char *const names[1 + DF_OPERAND_COUNT] = {"f32", "bf16", "int8", "nvfp4", "fp8"};
    unsigned seen = 0;
    for (const struct df_engine_program *p = engine->programs; p; p = p->next) {
        const df_graph *g = &p->program.graph;
        for (const df_node *node = g->nodes; node < g->nodes + g->count; node++)
            if (node->attrs.bf16_products)
                seen |= 2;
            else if (node->op == DF_OP_LINEAR)
                seen |= g->nodes[node->inputs[0]].layout.dtype == DF_F32
                            ? 1
                            : 2u << node->attrs.operand;
    }
    df_text list = {""};
    for (size_t i = 0; i < DF_COUNT(names); i++)
        if (seen >> i & 1)
            df_text_list_add(&list, names[i]);
    return list;
}
