/* The main loop of quantised and sparse attention. A work item is one head and a few blocks of
 * queries, which stay in the second-level cache. Each block of keys that any of them takes is
 * packed once and goes past them. */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "backend/cpu/drivers.h"

enum { C = DF_FAST_HEAD, B = DF_FAST_BLOCK, BLOCK_WORDS = B * C };

typedef struct scratch {
    float *keys, *values, *scores, *weights, *bias;
    int32_t *offsets;
    float *queries, *out; /* [panels, C, Q] */
    float *scales, *peak, *total;
    int64_t bytes;
} scratch;

typedef struct job {
    const df_cpu_kernels *kernels;
    const df_launch *launch;
    const df_attention_method *method;
    df_fast_fn *attend;
    int64_t item_blocks, items; /* of one head */
} job;

typedef struct item {
    const job *job;
    scratch s;
    int64_t head;
    int64_t origin;      /* the first row of its first block */
    int64_t first, last; /* it writes these rows, but not `last` */
} item;

static scratch carve(const df_cpu_kernels *k, void *base, int64_t blocks)
{
    df_carver c = {base, 0};
    scratch s;
    s.keys = df_carve_words(&c, BLOCK_WORDS);
    s.values = df_carve_words(&c, BLOCK_WORDS);
    s.scores = df_carve_words(&c, B * k->fast_queries);
    s.weights = df_carve_words(&c, B * k->fast_queries);
    s.bias = df_carve_words(&c, B);
    s.offsets = df_carve_words(&c, B);
    s.queries = df_carve_words(&c, blocks * BLOCK_WORDS);
    s.out = df_carve_words(&c, blocks * BLOCK_WORDS);
    s.scales = df_carve_words(&c, blocks * B);
    s.peak = df_carve_words(&c, blocks * B);
    s.total = df_carve_words(&c, blocks * B);
    s.bytes = c.bytes;
    return s;
}

/* A sparse item leaves most of its queries alone at each block of keys, and packs less often the
 * more it has. */
static int64_t max_item_blocks(const df_cpu *cpu, const df_attention_method *m, int64_t rows)
{
    const int64_t fitting = cpu->cache_bytes * 9 / 16 / (INT64_C(8) * BLOCK_WORDS);
    return df_min(df_attention_is_sparse(m->mode) ? 4 * fitting : fitting,
                  df_fast_blocks(rows) + 1);
}

int64_t df_cpu_fast_attention_scratch(const df_cpu *cpu, const df_node *node, int64_t rows)
{
    const int64_t blocks = max_item_blocks(cpu, &node->attrs.attention, rows);
    return cpu->device.threads * carve(cpu->kernels, NULL, blocks).bytes;
}

/* Element [a, b, 0, ...] of an input. */
static const void *input_at(const item *it, df_fast_input input, int64_t a, int64_t b)
{
    const df_tensor *t = &it->job->launch->in[input];
    return df_tensor_at(t, a * t->layout.strides[0] + b * t->layout.strides[1]);
}

static bool is_quantised(const item *it)
{
    return df_attention_quantises(it->job->method->mode);
}

/* Where word 0 of the item's query `r` lies among the panels; its words are Q apart. */
static int64_t lane_of(const item *it, int64_t r)
{
    const int64_t lane = r % it->job->kernels->fast_queries;
    return (r - lane) * C + lane;
}

static void start_queries(const item *it)
{
    const df_cpu_kernels *k = it->job->kernels;
    const int64_t rows = df_round_up(it->last - it->origin, k->fast_queries);
    const int64_t depth = is_quantised(it) ? C / k->int8_per_word : C;
    memset(it->s.out, 0, (size_t)(rows * C) * sizeof(float));
    for (int64_t r = 0; r < rows; r++) {
        const int64_t row = df_min(it->origin + r, it->last - 1);
        float packed[C], *lane = it->s.queries + lane_of(it, r);
        const float *words = packed;
        it->s.scales[r] = DF_FAST_TO_BASE_2;
        if (is_quantised(it)) {
            const df_quantised_block *block = input_at(it, DF_FAST_Q, it->head, row / B);
            k->pack_int8_row(packed, block->codes[row % B], C);
            it->s.scales[r] *= block->scale[row % B];
        } else {
            words = input_at(it, DF_FAST_Q, row, it->head);
        }
        for (int64_t i = 0; i < depth; i++)
            memcpy(lane + i * k->fast_queries, words + i, sizeof *words);
        it->s.peak[r] = -INFINITY;
        it->s.total[r] = 0;
    }
}

/* The values are the input after `keys`. */
static void pack_rows(const item *it, df_fast_input keys, int64_t block, int64_t count)
{
    if (count < B) {
        memset(it->s.keys, 0, BLOCK_WORDS * sizeof(float));
        memset(it->s.values, 0, BLOCK_WORDS * sizeof(float));
    }
    for (int64_t r = 0; r < count; r++) {
        const float *v = input_at(it, keys + 1, block * B + r, it->head);
        it->job->kernels->copy(it->s.keys + r * C, input_at(it, keys, block * B + r, it->head), C);
        for (int64_t c = 0; c < C; c += DF_FAST_GROUP)
            memcpy(it->s.values + c * B + r * DF_FAST_GROUP, v + c, DF_FAST_GROUP * sizeof *v);
    }
}

static df_fast_tile pack_block(const item *it, df_fast_input keys, int64_t block, int64_t count)
{
    const df_cpu_kernels *k = it->job->kernels;
    const scratch *s = &it->s;
    df_fast_tile tile = {s->keys, s->values, s->offsets, NULL, s->scores, s->weights};
    if (!is_quantised(it)) {
        pack_rows(it, keys, block, count);
        return tile;
    }
    const df_quantised_block *codes = input_at(it, keys, it->head, block);
    const void *values = input_at(it, keys + 1, it->head, block);
    tile.scales = codes->scale;
    for (int64_t r = 0; r < B; r++)
        s->offsets[r] =
            k->pack_int8_weights(s->keys + r * C / k->int8_per_word, codes->codes[r], C);
    if (it->job->method->values == DF_E4M3)
        k->unpack[DF_E4M3](s->values, &values, BLOCK_WORDS);
    else if (k->int8_per_word == 4)
        tile.values = values;
    else
        k->pack_int8_weights(s->values, values, BLOCK_WORDS);
    return tile;
}

/* Whether the block of queries that starts at `row` takes a block of keys exactly. */
static bool is_exact(const item *it, int64_t row, int64_t block)
{
    if (!df_attention_is_sparse(it->job->method->mode))
        return true;
    const uint32_t *routes = input_at(it, DF_FAST_ROUTES, it->head, row / B);
    return routes[1 + block / 32] >> block % 32 & 1;
}

/* The first block of keys from `block` on that any of the item's queries takes exactly. */
static int64_t next_exact(const item *it, int64_t block)
{
    for (; block < df_fast_blocks(it->job->method->keys); block++)
        for (int64_t row = it->origin; row < it->last; row += B)
            if (is_exact(it, row, block))
                return block;
    return block;
}

/* Runs the panels of one block of queries. They fetch rows from `*coming` up to `end` meanwhile. */
static void attend_queries(const item *it, int64_t start, df_fast_tile *tile, int64_t *coming,
                           int64_t end)
{
    const int64_t width = it->job->kernels->fast_queries;
    for (int64_t row = df_max(start, it->first / width * width); row < df_min(start + B, it->last);
         row += width) {
        tile->ahead_count = df_min(DF_ATTENTION_AHEAD, end - *coming);
        for (int i = 0; i < 2 && tile->ahead_count > 0; i++) {
            tile->ahead[i] = input_at(it, DF_FAST_K + (df_fast_input)i, *coming, it->head);
            tile->ahead_stride[i] = it->job->launch->in[DF_FAST_K + i].layout.strides[0];
        }
        *coming += tile->ahead_count;
        const int64_t r = row - it->origin;
        const df_fast_panel panel = {it->s.queries + r * C, it->s.scales + r, it->s.bias,
                                     it->s.out + r * C,     it->s.peak + r,   it->s.total + r};
        it->job->attend(&panel, tile);
    }
}

static void attend_exact_blocks(const item *it)
{
    const int64_t keys = it->job->method->keys;
    for (int64_t block = next_exact(it, 0), next; block * B < keys; block = next) {
        const int64_t count = df_min(B, keys - block * B);
        df_fast_tile tile = pack_block(it, DF_FAST_K, block, count);
        for (int64_t r = 0; r < B; r++)
            it->s.bias[r] = r < count ? 0 : -INFINITY;
        /* Codes lie together, and the processor fetches them unasked. */
        next = next_exact(it, block + 1);
        int64_t coming = next * B;
        const int64_t end = is_quantised(it) ? coming : df_min(coming + B, keys);
        for (int64_t row = it->origin; row < it->last; row += B)
            if (is_exact(it, row, block))
                attend_queries(it, row, &tile, &coming, end);
    }
}

static void attend_centroids(const item *it)
{
    const int64_t keys = it->job->method->keys, blocks = df_fast_blocks(keys);
    for (int64_t first = 0; first < blocks; first += B) {
        df_fast_tile tile =
            pack_block(it, DF_FAST_K_CENTROIDS, first / B, df_min(B, blocks - first));
        for (int64_t row = it->origin; row < it->last; row += B) {
            bool any = false;
            for (int64_t r = 0, block = first; r < B; r++, block++) {
                const bool skipped = block < blocks && !is_exact(it, row, block);
                it->s.bias[r] = skipped ? log2f((float)df_min(B, keys - block * B)) : -INFINITY;
                any |= skipped;
            }
            if (any)
                attend_queries(it, row, &tile, &(int64_t){0}, 0);
        }
    }
}

static void finish_queries(const item *it)
{
    const df_launch *launch = it->job->launch;
    const int64_t width = it->job->kernels->fast_queries;
    const df_channel_stats *v =
        is_quantised(it) ? input_at(it, DF_FAST_V_STATS, it->head, 0) : NULL;
    float scales[C];
    for (int64_t c = 0; c < C; c++)
        scales[c] = v ? v->peak[c] / df_value_limit(it->job->method->values) : 1;
    for (int64_t row = it->first; row < it->last; row++) {
        const float *lane = it->s.out + lane_of(it, row - it->origin);
        const float factor = 1 / it->s.total[row - it->origin];
        float *out =
            df_tensor_at(&launch->out, (row - launch->first_row) * launch->out.layout.strides[0] +
                                           it->head * launch->out.layout.strides[1]);
        for (int64_t c = 0; c < C; c++)
            out[c] = lane[c * width] * factor * scales[c];
    }
}

static void run_item(const void *context, int64_t index, int thread)
{
    const job *j = context;
    const int64_t begin = j->launch->first_row, end = begin + j->launch->out.layout.shape.dims[0];
    const int64_t bytes = carve(j->kernels, NULL, j->item_blocks).bytes;
    const int64_t origin = (begin / B + index % j->items * j->item_blocks) * B;
    const item it = {j,
                     carve(j->kernels, (char *)j->launch->scratch + thread * bytes, j->item_blocks),
                     index / j->items,
                     origin,
                     df_max(origin, begin),
                     df_min(origin + j->item_blocks * B, end)};
    assert(it.s.out);
    start_queries(&it);
    attend_exact_blocks(&it);
    if (df_attention_is_sparse(j->method->mode))
        attend_centroids(&it);
    finish_queries(&it);
}

df_attention_schedule df_cpu_fast_attention(const df_cpu *cpu, const df_launch *launch)
{
    const df_cpu_kernels *k = cpu->kernels;
    const df_attention_method *m = &launch->node->attrs.attention;
    const int64_t rows = launch->out.layout.shape.dims[0], heads = launch->out.layout.shape.dims[1];
    const int64_t blocks = df_fast_blocks(launch->first_row + rows) - launch->first_row / B;
    const bool sol = !df_attention_quantises(m->mode),
               sage = !sol && !df_attention_rotates(m->mode);
    job j = {k, launch, m, sol ? k->attend_float : sage ? k->attend_sage : k->attend_int8};
    /* Sparse items are unequal, so each thread should get several. */
    const int64_t wanted = (int64_t)cpu->device.threads * (df_attention_is_sparse(m->mode) ? 4 : 1);
    const int64_t shared = df_div_up(blocks, df_div_up(wanted, heads));
    j.item_blocks = df_even_piece(blocks, df_min(max_item_blocks(cpu, m, rows), shared), 1);
    j.items = df_div_up(blocks, j.item_blocks);
    df_pool_run(cpu->pool, heads * j.items, run_item, &j);
    return (df_attention_schedule){
        .kernel = sol    ? "attend_float"
                  : sage ? "attend_sage"
                         : "attend_int8",
        .query_tile = k->fast_queries,
        .key_tile = B,
        .warp_queries = k->fast_queries,
        .warp_keys = DF_FAST_GROUP,
        .threads = cpu->device.threads,
        .shared_bytes = carve(k, NULL, j.item_blocks).bytes,
        .stages = sol ? 2 : 1,
    };
}
