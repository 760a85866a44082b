/* Exact flash attention. A work item is one head and a block of queries that stays in the
 * second-level cache while every tile of keys goes past it, so memory does not grow with the keys.
 */
#include <math.h>
#include <string.h>

#include "backend/cpu/panels.h"
#include "backend/cpu/threads.h"

/* Packing a tile of keys takes as long as so many panels of queries take with it. */
#define PACKING_PANELS 2

/* The size of a node's panels. */
typedef struct geometry {
    bool bf16;
    int64_t width;    /* queries */
    int64_t channels; /* with any padding */
    int64_t words;    /* of a query */
} geometry;

typedef struct scratch {
    float *keys, *values, *scores, *weights;
    float *queries, *out; /* [panels, words, Q] and [panels, C, Q] */
    float *peak, *total;
    df_bf16_panel *panels;
    int64_t bytes;
} scratch;

typedef struct job {
    const df_cpu *cpu;
    const df_launch *launch;
    geometry g;
    int64_t block_rows, blocks;
    float scale;
} job;

typedef struct item {
    const job *job;
    scratch s;
    int64_t head, shared_head; /* of the queries, and of the keys and values */
    int64_t first, rows;
    int64_t seen, keys; /* that its first query sees, and its last */
} item;

static geometry geometry_of(const df_cpu_kernels *k, const df_node *node)
{
    const int64_t channels = df_max(df_shape_last(&node->layout.shape), 1);
    const int64_t padded = df_round_up(channels, DF_BF16_GRANULE);
    return node->attrs.bf16_products
               ? (geometry){true, k->products->bf16_queries, padded, padded / 2}
               : (geometry){false, k->attention_queries, channels, channels};
}

static int64_t max_block_rows(const df_cpu *cpu, geometry g, int64_t rows)
{
    const int64_t fitting = cpu->cache_bytes * 9 / 16 / (4 * (g.words + g.channels)) / g.width;
    return df_min(df_max(fitting, 1) * g.width, df_round_up(rows, g.width));
}

static scratch carve(geometry g, void *base, int64_t rows)
{
    df_carver c = {base, 0};
    scratch s;
    s.keys = df_carve_words(&c, DF_ATTENTION_KEYS * g.channels);
    s.values = df_carve_words(&c, DF_ATTENTION_KEYS * g.channels);
    s.scores = df_carve_words(&c, DF_ATTENTION_KEYS * g.width);
    s.weights = df_carve_words(&c, g.bf16 ? DF_ATTENTION_KEYS * g.width : 0);
    s.queries = df_carve_words(&c, rows * g.words);
    s.out = df_carve_words(&c, rows * g.channels);
    s.peak = df_carve_words(&c, rows);
    s.total = df_carve_words(&c, rows);
    s.panels = df_carve_words(&c, g.bf16 * rows / g.width * (int64_t)sizeof *s.panels / 4);
    s.bytes = c.bytes;
    return s;
}

int64_t df_cpu_attention_scratch(const df_cpu *cpu, const df_node *node, int64_t rows)
{
    const geometry g = geometry_of(cpu->kernels, node);
    return df_cpu_scratch_of_threads(&cpu->device,
                                     carve(g, NULL, max_block_rows(cpu, g, rows)).bytes);
}

/* The rows of Q or of the result that the panel from the item's `row` on stands for. */
static df_head_rows panel_rows(const item *it, const df_tensor *tensor, int64_t row)
{
    return df_head_rows_of(tensor, it->head, it->first + row,
                           df_min(it->job->g.width, it->rows - row));
}

/* The tile of K (input 1) or V (input 2) from `key` on. Past the end it has no rows. */
static df_head_rows tile_rows(const item *it, int input, int64_t key)
{
    const int64_t count = df_max(df_min(DF_ATTENTION_KEYS, it->keys - key), 0);
    return df_head_rows_of(&it->job->launch->in[input], it->shared_head, count ? key : 0, count);
}

static void start_queries(const item *it)
{
    const df_cpu_kernels *k = it->job->cpu->kernels;
    const geometry g = it->job->g;
    const int64_t padded = df_round_up(it->rows, g.width);
    memset(it->s.out, 0, (size_t)(padded * g.channels) * sizeof(float));
    for (int64_t row = 0; row < padded; row += g.width) {
        const df_head_rows q = panel_rows(it, &it->job->launch->in[0], row);
        df_rows_to_panel(k, it->s.queries + row * g.words, g.width,
                         g.bf16 ? df_round_rows(k, it->s.keys, q) : q);
    }
    for (int64_t row = 0; row < padded; row++) {
        it->s.peak[row] = -INFINITY;
        it->s.total[row] = 0;
    }
}

static df_attention_tile pack_floats(const item *it, int64_t key)
{
    const df_head_rows keys = tile_rows(it, 1, key), values = tile_rows(it, 2, key);
    const int64_t channels = keys.channels;
    const scratch *s = &it->s;
    for (int64_t r = 0; r < keys.count; r++) {
        const float *v = values.data + r * values.stride;
        it->job->cpu->kernels->copy(s->keys + r * channels, keys.data + r * keys.stride, channels);
        for (int64_t c = 0; c < channels; c += DF_ATTENTION_GROUP)
            memcpy(s->values + c * DF_ATTENTION_KEYS + r * DF_ATTENTION_GROUP, v + c,
                   DF_ATTENTION_GROUP * sizeof *v);
    }
    memset(s->keys + keys.count * channels, 0,
           (size_t)((df_round_up(keys.count, 8) - keys.count) * channels) * sizeof(float));
    return (df_attention_tile){s->keys, s->values, s->scores, keys.count, channels, it->job->scale};
}

static void attend_in_f32(const item *it, int64_t key)
{
    const geometry g = it->job->g;
    const scratch *s = &it->s;
    const df_head_rows next[] = {tile_rows(it, 1, key + DF_ATTENTION_KEYS),
                                 tile_rows(it, 2, key + DF_ATTENTION_KEYS)};
    df_attention_tile tile = pack_floats(it, key);
    for (int64_t row = 0, fetched = 0; row < it->rows; row += g.width) {
        tile.ahead_count = df_min(DF_ATTENTION_AHEAD, next->count - fetched);
        for (int i = 0; i < 2 && tile.ahead_count > 0; i++) {
            tile.ahead[i] = next[i].data + fetched * next[i].stride;
            tile.ahead_stride[i] = next[i].stride;
        }
        fetched += tile.ahead_count;
        const df_attention_panel panel = {s->queries + row * g.words,
                                          s->out + row * g.channels,
                                          s->peak + row,
                                          s->total + row,
                                          df_min(g.width, it->rows - row),
                                          it->seen + row - key};
        if (panel.seen + panel.count > 1)
            it->job->cpu->kernels->attend(&panel, &tile);
    }
}

static void attend_in_bf16(const item *it, int64_t key)
{
    const df_cpu_kernels *k = it->job->cpu->kernels;
    const geometry g = it->job->g;
    const scratch *s = &it->s;
    df_bf16_tile tile =
        df_bf16_tile_of(k, s->keys, s->values, tile_rows(it, 1, key), tile_rows(it, 2, key));
    tile.scores = s->scores;
    tile.weights = s->weights;
    tile.scale = it->job->scale;
    df_bf16_fetch(&tile, tile_rows(it, 1, key + DF_ATTENTION_KEYS),
                  tile_rows(it, 2, key + DF_ATTENTION_KEYS));
    int64_t count = 0;
    for (int64_t row = 0; row < it->rows; row += g.width)
        if (it->seen + row - key + g.width > 1)
            s->panels[count++] =
                (df_bf16_panel){s->queries + row * g.words, s->out + row * g.channels,
                                s->peak + row, s->total + row, .seen = it->seen + row - key};
    k->products->attend_bf16(s->panels, count, &tile);
}

static void run_block(const void *context, int64_t index, int thread)
{
    const job *j = context;
    const df_cpu_kernels *k = j->cpu->kernels;
    const df_launch *launch = j->launch;
    const int64_t *dims = launch->out.layout.shape.dims, *shared = launch->in[1].layout.shape.dims;
    char *base = df_cpu_thread_scratch(&j->cpu->device, launch, thread);
    assert(base);
    item it = {j, carve(j->g, base, j->block_rows), index / j->blocks};
    it.shared_head = it.head * shared[1] / dims[1];
    it.first = index % j->blocks * j->block_rows;
    it.rows = df_min(j->block_rows, dims[0] - it.first);
    it.seen = df_launch_keys_seen(launch) + it.first;
    it.keys = df_min(shared[0], it.seen + it.rows - 1);

    start_queries(&it);
    df_begin_products(k);
    for (int64_t key = 0; key < it.keys; key += DF_ATTENTION_KEYS)
        (j->g.bf16 ? attend_in_bf16 : attend_in_f32)(&it, key);
    df_end_products(k);
    for (int64_t row = 0; row < it.rows; row += j->g.width)
        df_panel_to_rows(k, panel_rows(&it, &launch->out, row), it.s.out + row * j->g.channels,
                         j->g.width, it.s.total + row, NULL);
}

int64_t df_cpu_attention_block_rows(const df_cpu *cpu, const df_node *node, int64_t rows)
{
    const geometry g = geometry_of(cpu->kernels, node);
    return g.width * df_cpu_quickest_share(cpu, node->layout.shape.dims[1],
                                           df_div_up(rows, g.width),
                                           max_block_rows(cpu, g, rows) / g.width, PACKING_PANELS);
}

df_attention_schedule df_cpu_attention(const df_cpu *cpu, const df_launch *launch)
{
    const int64_t *dims = launch->out.layout.shape.dims;
    job j = {cpu, launch, geometry_of(cpu->kernels, launch->node),
             df_cpu_attention_block_rows(cpu, launch->node, dims[0]),
             .scale = (float)(M_LOG2E / sqrt((double)dims[2]))};
    j.blocks = df_div_up(dims[0], j.block_rows);
    df_pool_run_interleaved(cpu->pool, dims[1] * j.blocks, run_block, &j);
    return (df_attention_schedule){
        .kernel = j.g.bf16 ? "attend_bf16" : "attend",
        .query_tile = j.g.width,
        .key_tile = DF_ATTENTION_KEYS,
        .warp_queries = j.g.width,
        .warp_keys =
            j.g.bf16 ? cpu->kernels->products->attention_rows : cpu->kernels->attention_rows,
        .threads = cpu->device.threads,
        .shared_bytes = carve(j.g, NULL, j.block_rows).bytes,
        .stages = 2,
    };
}
