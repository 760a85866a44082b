/* The memory planner: gives every buffer a lifetime in steps, then an offset in the workspace. */
#include <assert.h>
#include <stdlib.h>

#include "graph/ops.h"
#include "runtime/program.h"

/* Fitting a buffer among those placed takes time in proportion to their number, so only this many
 * of the largest are fitted. */
#define MAX_FITTED 512
/* A large workspace is in huge pages, so a thread's scratch is its own only in whole ones. Less
 * scratch than this, of all threads together, is a small machine's, and not worth the padding. */
#define LEAST_PADDED_BYTES (32 * DF_MIB)
#define HUGE_PAGE (2 * DF_MIB)

typedef struct buffer {
    int64_t bytes, offset;
    int first, last;
    int64_t *result;     /* where the offset is wanted */
    struct buffer *next; /* among the placed ones, by offset */
} buffer;

static int64_t choose_chunk(const df_device *device, const df_chunking *chunking,
                            const df_stretch *stretch)
{
    if (stretch->group == DF_CHUNK_NEVER || stretch->rows == 0)
        return 1;
    const int64_t fixed = chunking->fixed[stretch->group];
    return df_min(stretch->rows,
                  fixed ? fixed
                        : df_even_piece(stretch->rows, chunking->limit, device->row_granule));
}

/* Memory that holds all rows is in use during the whole of a stretch that touches it, because
 * each of that stretch's steps runs again for the next chunk. */
static void touch(const df_schedule *schedule, df_value storage, df_value user, buffer *b)
{
    const df_placement *at = &schedule->nodes[user];
    const df_stretch *stretch = &schedule->stretches[at->stretch];
    const bool local = schedule->nodes[storage].local;
    if (user == storage)
        b->first = local ? at->step : stretch->first;
    b->last = (int)df_max(b->last, local ? at->step : stretch->first + stretch->count - 1);
}

static int64_t padded_thread_scratch(const df_device *device, int64_t bytes)
{
    const int64_t unit = bytes >= LEAST_PADDED_BYTES ? HUGE_PAGE : DF_BUFFER_ALIGNMENT;
    return df_round_up(bytes, device->threads * unit);
}

/* Fills buffers 2v (the result of value v) and 2v + 1 (its scratch). */
static void describe_buffers(df_program *p, df_value v, buffer *buffers)
{
    const df_node *node = &p->graph.nodes[v];
    const df_placement *at = &p->schedule.nodes[v];
    for (int i = 0; i < node->input_count; i++) {
        const df_value storage = p->graph.nodes[node->inputs[i]].storage;
        touch(&p->schedule, storage, v, &buffers[2 * (int64_t)storage]);
    }
    if (node->storage != v || node->op == DF_OP_INPUT || p->slots[v].in_weights)
        return;

    df_layout chunk = node->layout;
    const df_stretch *stretch = &p->schedule.stretches[at->stretch];
    if (stretch->group != DF_CHUNK_NEVER)
        chunk.shape.dims[0] = p->chunk_rows[at->stretch] * df_rows_per_row(stretch, node);
    buffer *result = &buffers[2 * (int64_t)v], *scratch = result + 1;
    if (p->slots[v].output < 0)
        *result = (buffer){.bytes = df_layout_bytes(at->local ? &chunk : &node->layout),
                           .result = &p->slots[v].result};
    touch(&p->schedule, v, v, result);

    const df_backend *backend = p->device->backend;
    df_slot *slot = &p->slots[v];
    if (!slot->plugin)
        slot->scratch_bytes =
            backend->scratch_bytes(p->device, &p->graph, node, chunk.shape.dims[0]);
    slot->uses_thread_scratch =
        !slot->plugin && !backend->own_memory && df_ops[node->op].kind == DF_KIND_HEAVY;
    if (slot->uses_thread_scratch)
        p->thread_scratch_bytes =
            df_max(p->thread_scratch_bytes, padded_thread_scratch(p->device, slot->scratch_bytes));
    else
        *scratch = (buffer){slot->scratch_bytes, .first = at->step, .last = at->step,
                            .result = &slot->scratch};
}

static int largest_first(const void *a, const void *b)
{
    const buffer *x = a, *y = b;
    if (x->bytes != y->bytes)
        return x->bytes > y->bytes ? -1 : 1;
    return (x->first > y->first) - (x->first < y->first);
}

/* Takes the lowest gap among the placed buffers that are alive at the same time. */
static void place(buffer *b, buffer **placed)
{
    b->offset = 0;
    for (const buffer *other = *placed; other && other->offset < b->offset + b->bytes;
         other = other->next)
        if (other->first <= b->last && b->first <= other->last)
            b->offset =
                df_max(b->offset, df_round_up(other->offset + other->bytes, DF_BUFFER_ALIGNMENT));
    while (*placed && (*placed)->offset < b->offset)
        placed = &(*placed)->next;
    b->next = *placed;
    *placed = b;
}

static int earliest_first(const void *a, const void *b)
{
    const buffer *x = a, *y = b;
    return (x->first > y->first) - (x->first < y->first);
}

static int size_class(const buffer *b)
{
    return 64 - __builtin_clzll((uint64_t)df_max(b->bytes, DF_BUFFER_ALIGNMENT) - 1);
}

/* The rest go above `*end`, in step order, each taking over a dead buffer of its own size class if
 * there is one. */
static df_status recycle(buffer *buffers, size_t count, int steps, int64_t *end, df_error *err)
{
    buffer **dying = calloc((size_t)steps, sizeof *dying), *dead[64] = {0};
    if (!dying)
        return df_out_of_memory(err);
    qsort(buffers, count, sizeof *buffers, earliest_first);
    *end = df_round_up(*end, DF_BUFFER_ALIGNMENT);
    int step = 0;
    for (buffer *b = buffers; b < buffers + count; b++) {
        for (; step < b->first; step++)
            while (dying[step]) {
                buffer *gone = dying[step];
                dying[step] = gone->next;
                gone->next = dead[size_class(gone)];
                dead[size_class(gone)] = gone;
            }
        buffer **spare = &dead[size_class(b)];
        *b->result = b->offset = *spare ? (*spare)->offset : *end;
        if (*spare)
            *spare = (*spare)->next;
        else
            *end += INT64_C(1) << size_class(b);
        b->next = dying[b->last];
        dying[b->last] = b;
    }
    free(dying);
    return DF_OK;
}

df_status df_program_lay_out(df_program *program, const df_chunking *chunking, df_error *err)
{
    const size_t count = 2 * (size_t)program->graph.count;
    buffer *buffers = calloc(count, sizeof *buffers), *placed = NULL;
    if (!buffers)
        return df_out_of_memory(err);
    for (int i = 0; i < program->schedule.stretch_count; i++)
        program->chunk_rows[i] =
            choose_chunk(program->device, chunking, &program->schedule.stretches[i]);
    program->thread_scratch_bytes = 0;
    for (df_value v = 0; v < program->graph.count; v++)
        describe_buffers(program, v, buffers);

    qsort(buffers, count, sizeof *buffers, largest_first);
    program->workspace_bytes = 0;
    size_t used = 0;
    while (used < count && buffers[used].bytes > 0)
        used++;
    for (buffer *b = buffers; b < buffers + used && b < buffers + MAX_FITTED; b++) {
        place(b, &placed);
        *b->result = b->offset;
        program->workspace_bytes = df_max(program->workspace_bytes, b->offset + b->bytes);
    }
    const df_status status = used > MAX_FITTED
                                 ? recycle(buffers + MAX_FITTED, used - MAX_FITTED,
                                           program->graph.count, &program->workspace_bytes, err)
                                 : DF_OK;
    program->workspace_bytes += program->thread_scratch_bytes;
    free(buffers);
    return status;
}

void df_program_widen_thread_scratch(df_program *program, int64_t bytes)
{
    assert(bytes >= program->thread_scratch_bytes);
    program->workspace_bytes += bytes - program->thread_scratch_bytes;
    program->thread_scratch_bytes = bytes;
}
