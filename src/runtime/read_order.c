#include "runtime/read_order.h"

#define MOST_WINDOW (2 * DF_GIB) /* five of the DiT's INT8 blocks */
#define LEAST_RANGE (64 * DF_KIB)

void df_ranges_add(df_ranges *ranges, df_bytes range)
{
    if (range.data && range.size >= LEAST_RANGE && ranges->count < DF_MOST_RANGES)
        ranges->of[ranges->count++] = range;
}

static bool reads_slot(const df_graph *g, int slot)
{
    for (const df_node *node = g->nodes; node < g->nodes + g->count; node++)
        if ((node->op == DF_OP_LINEAR || node->op == DF_OP_PARAMETER) && node->attrs.slot == slot)
            return true;
    return false;
}

static int64_t visit_read(const df_read *read, df_bytes_fn *visit, void *user)
{
    const df_graph *g = &read->program->graph;
    int64_t bytes = 0;
    for (int slot = 0; slot < g->weight_count; slot++)
        if (reads_slot(g, slot))
            bytes += df_weight_visit(&read->weights[slot], visit, user);
    return bytes;
}

bool df_read_order_add(df_read_order *order, df_arena *arena, const df_program *program,
                       const df_weight *weights, int64_t runs)
{
    df_read *read = df_arena_new(arena, df_read, 1);
    if (!read)
        return false;
    *read = (df_read){NULL, program, weights, runs, runs};
    read->bytes = visit_read(read, NULL, NULL);
    *(order->last ? &order->last->next : &order->first) = read;
    order->last = read;
    return true;
}

void df_read_order_visit(const df_read_order *order, const df_residency *residency,
                         df_bytes_fn *visit, void *user)
{
    for (const df_read *read = order->first; read; read = read->next)
        if (!df_residency_holds(residency, read->program, read->weights))
            visit_read(read, visit, user);
}

int64_t df_read_order_repeated_bytes(const df_read_order *order, const df_residency *residency)
{
    int64_t bytes = 0;
    for (const df_read *read = order->first; read; read = read->next)
        if (read->runs > 1 && !df_residency_keeps(residency, read->program, read->weights))
            bytes += read->bytes;
    return bytes;
}

double df_read_order_rounds(const df_read_order *order)
{
    double bytes = 0, read_bytes = 0;
    for (const df_read *read = order->first; read; read = read->next) {
        bytes += (double)read->bytes;
        read_bytes += (double)read->bytes * (double)read->runs;
    }
    return read_bytes > bytes ? read_bytes / bytes : 1;
}

int64_t df_read_window(int64_t cache_bytes)
{
    return df_max(df_min(cache_bytes / 4, MOST_WINDOW), 1);
}

void df_read_order_limit(df_read_order *order, const df_residency *residency, int64_t cache_bytes)
{
    order->window = df_read_window(cache_bytes);
    /* With a window to spare, since advice for cached pages costs less than faults on lost ones. */
    order->rereads = df_read_order_repeated_bytes(order, residency) > cache_bytes - order->window;
}

/* Bytes [first, end) of a run of arrays, counted from the next one that is visited. */
typedef struct request {
    df_read_ahead *reader;
    int64_t first, end;
} request;

static void request_part(void *user, df_bytes array)
{
    request *r = user;
    const int64_t first = df_max(r->first, 0), end = df_min(r->end, array.size);
    if (first < end)
        df_read_ahead_request(r->reader, (df_bytes){(const char *)array.data + first, end - first});
    r->first -= array.size;
    r->end -= array.size;
}

/* Returns what is left of `room`. */
static int64_t request_read(df_read *read, df_read_ahead *reader, int64_t room)
{
    const int64_t end = df_min(read->bytes, room);
    if (read->requested < end) {
        visit_read(read, request_part, &(request){reader, read->requested, end});
        read->requested = end;
    }
    return room - end;
}

static void request_following(df_read_order *order, df_read_ahead *reader, int64_t room)
{
    if (!order->following || room <= order->following_requested)
        return;
    request r = {reader, order->following_requested, room};
    for (int i = 0; i < order->following->count; i++)
        request_part(&r, order->following->of[i]);
    order->following_requested = room;
}

void df_read_order_advance(df_read_order *order, const df_residency *residency,
                           df_read_ahead *reader, const df_program *program,
                           const df_weight *weights)
{
    df_read *current = order->first;
    while (current && (current->program != program || current->weights != weights))
        current = current->next;
    if (!current)
        return;

    int64_t room = order->window;
    df_read *read = current;
    do {
        if ((read == current || read->runs_left > 0) &&
            !df_residency_holds(residency, read->program, read->weights))
            room = request_read(read, reader, room);
        read = read->next ? read->next : order->first;
    } while (read != current && room > 0);
    request_following(order, reader, room);

    current->runs_left--;
    if (order->rereads)
        current->requested = 0;
}
