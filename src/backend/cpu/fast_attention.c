/* The main loop of quantised and sparse attention. A work item is one head and a few blocks of
 * queries, which stay in the second-level cache. Each block of keys that any of them takes is
 * packed once and goes past them. */
#include <math.h>
#include <string.h>

#include "backend/cpu/attention_phases.h"
#include "backend/cpu/panels.h"
#include "backend/cpu/threads.h"

enum { C = DF_FAST_HEAD, B = DF_FAST_BLOCK, BLOCK_WORDS = B * C };

typedef struct scratch {
    float *keys, *values, *scores, *weights;
    float *bias; /* [blocks of queries, B] */
    int32_t *offsets;
    float *queries, *out; /* [panels, C, Q] */
    float *scales, *peak, *total;
    df_bf16_panel *panels;
    int64_t bytes;
} scratch;

typedef struct job {
    const df_device *device;
    const df_cpu_kernels *kernels;
    const df_launch *launch;
    const df_attention_method *method;
    df_fast_fn *attend;         /* NULL for rows in BF16 */
    int64_t width;              /* of a panel */
    int64_t item_blocks, items; /* of one head */
    const df_tile_block *tiles; /* in a tiled mode */
} job;

typedef struct item {
    const job *job;
    scratch s;
    int64_t head;
    int64_t origin;      /* the first row of its first block */
    int64_t first, last; /* it writes these rows, but not `last` */
} item;

/* Rows may be multiplied as BF16. The other modes have their own codes. */
static int64_t panel_width(const df_cpu_kernels *k, const df_node *node)
{
    return node->attrs.bf16_products ? k->products->bf16_queries : k->fast_queries;
}

static scratch carve(int64_t width, void *base, int64_t blocks)
{
    df_carver c = {base, 0};
    scratch s;
    s.keys = df_carve_words(&c, BLOCK_WORDS);
    s.values = df_carve_words(&c, BLOCK_WORDS);
    s.scores = df_carve_words(&c, B * width);
    s.weights = df_carve_words(&c, B * width);
    s.bias = df_carve_words(&c, blocks * B);
    s.offsets = df_carve_words(&c, B);
    s.queries = df_carve_words(&c, blocks * BLOCK_WORDS);
    s.out = df_carve_words(&c, blocks * BLOCK_WORDS);
    s.scales = df_carve_words(&c, blocks * B);
    s.peak = df_carve_words(&c, blocks * B);
    s.total = df_carve_words(&c, blocks * B);
    s.panels = df_carve_words(&c, blocks * B / width * (int64_t)sizeof *s.panels / 4);
    s.bytes = c.bytes;
    return s;
}

/* A sparse item leaves most of its queries alone at each block of keys, and packs less often the
 * more it has. */
static int64_t max_item_blocks(const df_cpu *cpu, const df_attention_method *m, int64_t rows)
{
    const int64_t fitting = cpu->cache_bytes * 9 / 16 / (INT64_C(8) * BLOCK_WORDS);
    return df_min(df_attention_is_routed(m->mode) ? 4 * fitting : fitting,
                  df_fast_blocks(rows) + 1);
}

int64_t df_cpu_fast_attention_scratch(const df_cpu *cpu, const df_node *node, int64_t rows)
{
    const int64_t blocks = max_item_blocks(cpu, &node->attrs.attention, rows);
    return df_cpu_scratch_of_threads(&cpu->device,
                                     carve(panel_width(cpu->kernels, node), NULL, blocks).bytes);
}

/* Element [a, b, 0, ...] of an input. */
static const void *input_at(const item *it, df_fast_input input, int64_t a, int64_t b)
{
    return df_line_of(&it->job->launch->in[input], a, b);
}

/* Of a block of `all` rows or slots. */
static int64_t rows_in(const item *it, int64_t block, int64_t all)
{
    return it->job->tiles ? it->job->tiles[block].rows : df_min(B, all - block * B);
}

static bool is_quantised(const item *it)
{
    return df_attention_quantises(it->job->method->mode);
}

static df_head_rows rows_at(const item *it, df_fast_input input, int64_t first, int64_t count)
{
    return df_head_rows_of(&it->job->launch->in[input], it->head, first, count);
}

/* The words of `count` queries from `first` on. Any that must be made lie in place of the keys. */
static df_head_rows query_words(const item *it, int64_t first, int64_t count)
{
    const df_cpu_kernels *k = it->job->kernels;
    if (!is_quantised(it)) {
        const df_head_rows rows = rows_at(it, DF_FAST_Q, first, count);
        return it->job->attend ? rows : df_round_rows(k, it->s.keys, rows);
    }
    const df_quantised_block *block = input_at(it, DF_FAST_Q, it->head, first / B);
    for (int64_t r = 0; r < count; r++) {
        k->pack_int8_row(it->s.keys + r * C, block->codes[first % B + r], C);
        it->s.scales[first - it->origin + r] *= block->scale[first % B + r];
    }
    return (df_head_rows){it->s.keys, C, count, C / k->int8_per_word};
}

static void start_queries(const item *it)
{
    const int64_t width = it->job->width, rows = df_round_up(it->last - it->origin, width);
    memset(it->s.out, 0, (size_t)(rows * C) * sizeof(float));
    for (int64_t r = 0; r < rows; r++) {
        it->s.scales[r] = DF_FAST_TO_BASE_2;
        it->s.peak[r] = -INFINITY;
        it->s.total[r] = 0;
    }
    for (int64_t r = 0, row = it->origin; r < rows; r += width, row += width)
        df_rows_to_panel(it->job->kernels, it->s.queries + r * C, width,
                         query_words(it, row, df_min(width, it->last - row)));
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
    tile.empty_runs = it->job->tiles ? (B - count) / 16 : 0;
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
    if (!df_attention_is_routed(it->job->method->mode))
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

/* A block of keys, or of centroids, on its way past the item's queries. */
typedef struct visit {
    df_fast_input keys;
    int64_t block, count;
    int64_t coming, end; /* the rows of K and V to fetch meanwhile */
    df_fast_tile tile;
    int64_t panels; /* in BF16: those that have been listed to take it */
} visit;

static visit start_visit(const item *it, df_fast_input keys, int64_t block, int64_t count)
{
    visit v = {keys, block, count};
    if (it->job->attend)
        v.tile = pack_block(it, keys, block, count);
    return v;
}

static void attend_panel(const item *it, visit *v, int64_t r, const float *bias)
{
    df_fast_tile *tile = &v->tile;
    tile->ahead_count = df_min(DF_ATTENTION_AHEAD, v->end - v->coming);
    for (int i = 0; i < 2 && tile->ahead_count > 0; i++) {
        tile->ahead[i] = input_at(it, DF_FAST_K + (df_fast_input)i, v->coming, it->head);
        tile->ahead_stride[i] = it->job->launch->in[DF_FAST_K + i].layout.strides[0];
    }
    v->coming += tile->ahead_count;
    const df_fast_panel panel = {it->s.queries + r * C, it->s.scales + r, bias,
                                 it->s.out + r * C,     it->s.peak + r,   it->s.total + r};
    it->job->attend(&panel, tile);
}

/* The block of queries from row `start` takes the keys. `bias` must last as long as the visit. */
static void attend_queries(const item *it, visit *v, int64_t start, const float *bias)
{
    const int64_t width = it->job->width;
    const scratch *s = &it->s;
    const int64_t end = df_min(start + rows_in(it, start / B, it->job->method->queries), it->last);
    for (int64_t row = df_max(start, it->first / width * width); row < end; row += width) {
        const int64_t r = row - it->origin;
        if (it->job->attend)
            attend_panel(it, v, r, bias);
        else /* this kernel hides the keys past the end by itself */
            s->panels[v->panels++] = (df_bf16_panel){s->queries + r * C,
                                                     s->out + r * C,
                                                     s->peak + r,
                                                     s->total + r,
                                                     v->keys == DF_FAST_K ? NULL : bias,
                                                     B};
    }
}

static void end_visit(const item *it, const visit *v)
{
    const df_cpu_kernels *k = it->job->kernels;
    if (v->panels == 0)
        return;
    df_bf16_tile tile =
        df_bf16_tile_of(k, it->s.keys, it->s.values, rows_at(it, v->keys, v->block * B, v->count),
                        rows_at(it, v->keys + 1, v->block * B, v->count));
    tile.scores = it->s.scores;
    tile.weights = it->s.weights;
    tile.scale = DF_FAST_TO_BASE_2;
    if (v->coming < v->end)
        df_bf16_fetch(&tile, rows_at(it, DF_FAST_K, v->coming, v->end - v->coming),
                      rows_at(it, DF_FAST_V, v->coming, v->end - v->coming));
    k->products->attend_bf16(it->s.panels, v->panels, &tile);
}

static void attend_exact_blocks(const item *it)
{
    const int64_t keys = it->job->method->keys;
    for (int64_t block = next_exact(it, 0), next; block * B < keys; block = next) {
        visit v = start_visit(it, DF_FAST_K, block, rows_in(it, block, keys));
        for (int64_t r = 0; r < B; r++)
            it->s.bias[r] = r < v.count ? 0 : -INFINITY;
        /* Codes lie together, and the processor fetches them unasked. */
        next = next_exact(it, block + 1);
        v.coming = next * B;
        v.end = is_quantised(it) ? v.coming : df_min(v.coming + B, keys);
        for (int64_t row = it->origin; row < it->last; row += B)
            if (is_exact(it, row, block))
                attend_queries(it, &v, row, it->s.bias);
        end_visit(it, &v);
    }
}

static void attend_centroids(const item *it)
{
    const int64_t keys = it->job->method->keys, blocks = df_fast_blocks(keys);
    for (int64_t first = 0; first < blocks; first += B) {
        visit v = start_visit(it, DF_FAST_K_CENTROIDS, first / B, df_min(B, blocks - first));
        for (int64_t row = it->origin; row < it->last; row += B) {
            float *bias = it->s.bias + (row - it->origin);
            bool any = false;
            for (int64_t r = 0, block = first; r < B; r++, block++) {
                const bool skipped = block < blocks && !is_exact(it, row, block);
                bias[r] = skipped ? log2f((float)df_min(B, keys - block * B)) : -INFINITY;
                any |= skipped;
            }
            if (any)
                attend_queries(it, &v, row, bias);
        }
        end_visit(it, &v);
    }
}

static void finish_queries(const item *it)
{
    const df_launch *launch = it->job->launch;
    const int64_t width = it->job->width;
    const df_channel_stats *v =
        is_quantised(it) ? input_at(it, DF_FAST_V_STATS, it->head, 0) : NULL;
    float scales[C];
    for (int64_t c = 0; v && c < C; c++)
        scales[c] = v->peak[c] / df_value_limit(it->job->method->values);
    for (int64_t row = it->first, count; row < it->last; row += count) {
        const int64_t r = row - it->origin, lane = r % width;
        count = df_min(width - lane, it->last - row);
        df_panel_to_rows(it->job->kernels,
                         df_head_rows_of(&launch->out, it->head, row - launch->first_row, count),
                         it->s.out + (r - lane) * C + lane, width, it->s.total + r,
                         v ? scales : NULL);
    }
}

static void run_item(const void *context, int64_t index, int thread)
{
    const job *j = context;
    const int64_t begin = j->launch->first_row, end = begin + j->launch->out.layout.shape.dims[0];
    const int64_t origin = (begin / B + index % j->items * j->item_blocks) * B;
    const item it = {
        j,
        carve(j->width, df_cpu_thread_scratch(j->device, j->launch, thread), j->item_blocks),
        index / j->items,
        origin,
        df_max(origin, begin),
        df_min(origin + j->item_blocks * B, end)};
    assert(it.s.out);
    start_queries(&it);
    df_begin_products(j->kernels);
    attend_exact_blocks(&it);
    if (df_attention_is_sparse(j->method->mode))
        attend_centroids(&it);
    df_end_products(j->kernels);
    finish_queries(&it);
}

df_attention_schedule df_cpu_fast_attention(const df_cpu *cpu, const df_launch *launch)
{
    const df_cpu_kernels *k = cpu->kernels;
    const df_attention_method *m = &launch->node->attrs.attention;
    const int64_t rows = launch->out.layout.shape.dims[0], heads = launch->out.layout.shape.dims[1];
    const int64_t blocks = df_fast_blocks(launch->first_row + rows) - launch->first_row / B;
    const bool sparse = df_attention_is_routed(m->mode), sol = !df_attention_quantises(m->mode);
    const struct {
        const char *name;
        df_fast_fn *attend;
        int64_t rows;
    } kernels[] = {{"attend_bf16", NULL, k->products->attention_rows},
                   {"attend_float", k->attend_float, DF_FAST_GROUP},
                   {"attend_sage", k->attend_sage, DF_FAST_GROUP},
                   {"attend_int8", k->products->attend_int8, k->products->attention_rows}},
      *kernel =
          &kernels[sol ? !launch->node->attrs.bf16_products : 2 + df_attention_rotates(m->mode)];
    job j = {&cpu->device, k, launch, m, kernel->attend, panel_width(k, launch->node)};
    if (m->tiling)
        j.tiles = df_tile_table_at(m->tiling, launch->in[DF_FAST_TILES].data).blocks;
    /* Sparse items are unequal, so each thread should get several. */
    const int64_t shared = df_div_up(blocks, df_div_up(INT64_C(4) * cpu->device.threads, heads));
    const int64_t most = max_item_blocks(cpu, m, rows);
    j.item_blocks =
        df_cpu_quickest_share(cpu, heads, blocks, sparse ? df_min(most, shared) : most, 1);
    j.items = df_div_up(blocks, j.item_blocks);
    df_pool_run_interleaved(cpu->pool, heads * j.items, run_item, &j);
    return (df_attention_schedule){
        .kernel = kernel->name,
        .query_tile = j.width,
        .key_tile = B,
        .warp_queries = j.width,
        .warp_keys = kernel->rows,
        .threads = cpu->device.threads,
        .shared_bytes = carve(j.width, NULL, j.item_blocks).bytes,
        .stages = sol ? 2 : 1,
    };
}
