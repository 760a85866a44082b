/* VSA's own phases; see graph/attention.h. A work item is one tile of one head, or one row. */
#include <math.h>
#include <string.h>

#include "backend/cpu/attention_phases.h"
#include "base/floats.h"

enum { C = DF_FAST_HEAD, B = DF_FAST_BLOCK };

typedef struct job {
    const df_launch *launch;
    const df_tiling *tiling;
    df_tile_table table; /* if the op takes it */
} job;

/* What an item works on. */
typedef struct place {
    const df_tensor *in, *out;
    int64_t head, tile, tiles;
} place;

static place place_of(const job *j, int64_t item)
{
    const int64_t tiles = j->tiling->tiles;
    return (place){j->launch->in, &j->launch->out, item / tiles, item % tiles, tiles};
}

static const df_tile_block *block_of_tile(const job *j, int64_t tile)
{
    return &j->table.blocks[tile * j->tiling->tile_blocks];
}

static void tile_mean(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const place p = place_of(j, item);
    float sums[C] = {0}, *mean = df_line_of(p.out, p.head, p.tile);
    for (int64_t b = 0; b < j->tiling->tile_blocks; b++) {
        const float *part = df_line_of(p.in, p.head, p.tile * j->tiling->tile_blocks + b);
        for (int64_t c = 0; c < C; c++)
            sums[c] += part[c];
    }
    const float rows = (float)block_of_tile(j, p.tile)->tile_rows;
    for (int64_t c = 0; c < C; c++)
        mean[c] = sums[c] / rows;
}

static void tile_scores(const void *context, int64_t item, int thread)
{
    (void)thread;
    const place p = place_of(context, item);
    const float *query = df_line_of(&p.in[0], p.head, p.tile);
    const float *keys = df_line_of(&p.in[1], p.head, 0);
    float *scores = df_line_of(p.out, p.head, p.tile);
    for (int64_t t = 0; t < p.tiles; t++)
        scores[t] = DF_FAST_TO_BASE_2 * df_head_dot(query, keys + t * C);
}

/* Ranks are ordered as the scores are, and both zeros have the same. */
static uint32_t rank_of(float score)
{
    const uint32_t bits = df_f32_bits(score + 0.0f);
    return bits ^ ((0 - (bits >> 31)) | 0x80000000u);
}

static int32_t count_above(const float *scores, int32_t count, uint32_t rank)
{
    int32_t above = 0;
    for (int32_t t = 0; t < count; t++)
        above += rank_of(scores[t]) > rank;
    return above;
}

/* The rank of the worst score that is kept, found bit by bit. */
static uint32_t least_rank(const float *scores, int32_t count, int32_t kept)
{
    uint32_t least = 0;
    for (uint32_t bit = 0x80000000u; bit; bit >>= 1)
        if (count_above(scores, count, (least | bit) - 1) >= kept)
            least |= bit;
    return least;
}

static void route_tile(const job *j, uint32_t *routes, int64_t tile)
{
    const int64_t each = j->tiling->tile_blocks;
    for (int64_t b = tile * each; b < (tile + 1) * each && j->table.blocks[b].rows; b++) {
        routes[0]++;
        routes[1 + b / 32] |= 1u << b % 32;
    }
}

static void keep_tiles(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const place p = place_of(j, item);
    const int64_t each = j->tiling->tile_blocks, words = p.out->layout.shape.dims[2];
    const float *scores = df_line_of(p.in, p.head, p.tile);
    uint32_t *routes = df_line_of(p.out, p.head, p.tile * each);
    memset(routes, 0, (size_t)words * sizeof *routes);
    for (int64_t first = 0; first < p.tiles; first += block_of_tile(j, first)->part_tiles) {
        const df_tile_block *part = block_of_tile(j, first);
        const int32_t count = part->part_tiles;
        const int32_t kept = part->kept && block_of_tile(j, p.tile)->kept ? part->kept : count;
        const uint32_t least = least_rank(scores + first, count, kept);
        int32_t ties = kept - count_above(scores + first, count, least);
        for (int64_t t = first; t < first + count; t++)
            if (rank_of(scores[t]) > least || (rank_of(scores[t]) == least && ties-- > 0))
                route_tile(j, routes, t);
    }
    for (int64_t b = 1; b < each; b++)
        memcpy(routes + b * words, routes, (size_t)words * sizeof *routes);
}

static void coarse(const void *context, int64_t item, int thread)
{
    (void)thread;
    const place p = place_of(context, item);
    const float *scores = df_line_of(&p.in[0], p.head, p.tile);
    const float *values = df_line_of(&p.in[1], p.head, 0);
    float peak = -INFINITY, total = 0, sums[C] = {0}, *out = df_line_of(p.out, p.head, p.tile);
    for (int64_t t = 0; t < p.tiles; t++)
        peak = scores[t] > peak ? scores[t] : peak;
    /* The weights have a loop of their own, or GCC moves exp2f into that over the channels. */
    for (int64_t first = 0; first < p.tiles; first += B) {
        const int64_t count = df_min(B, p.tiles - first);
        float weights[B];
        for (int64_t t = 0; t < count; t++) {
            /* What is lower adds nothing to a total of at least 1, and would be slow subnormals. */
            const float below = scores[first + t] - peak;
            total += weights[t] = exp2f(below < -80 ? -80 : below);
        }
        for (int64_t t = 0; t < count; t++)
            for (int64_t c = 0; c < C; c++)
                sums[c] += weights[t] * values[(first + t) * C + c];
    }
    for (int64_t c = 0; c < C; c++)
        out[c] = sums[c] / total;
}

static void untile_row(const void *context, int64_t row, int thread)
{
    (void)thread;
    const job *j = context;
    const df_launch *launch = j->launch;
    const int64_t slot = j->table.slot_of_row[launch->first_row + row];
    for (int64_t head = 0; head < launch->out.layout.shape.dims[1]; head++) {
        const float *fine = df_line_of(&launch->in[DF_UNTILE_FINE], slot, head);
        float *restrict out = df_line_of(&launch->out, row, head);
        if (launch->node->input_count < DF_UNTILE_INPUTS) {
            memcpy(out, fine, C * sizeof *out);
            continue;
        }
        const float *gate = df_line_of(&launch->in[DF_UNTILE_GATE], row, head);
        const float *term =
            df_line_of(&launch->in[DF_UNTILE_COARSE], head, slot / B / j->tiling->tile_blocks);
        for (int64_t c = 0; c < C; c++)
            out[c] = fine[c] + gate[c] * term[c];
    }
}

void df_cpu_tile_phase(const df_cpu *cpu, const df_launch *launch)
{
    const df_op op = launch->node->op;
    const df_attention_method *m = &launch->node->attrs.attention;
    const int64_t outer = launch->out.layout.shape.dims[0];
    job j = {launch, m->tiling};
    if (op == DF_OP_TILES) {
        df_tile_table_fill(m->tiling, m->sparsity, launch->out.data);
        return;
    }
    if (op != DF_OP_TILE_SCORES && op != DF_OP_COARSE)
        j.table = df_tile_table_at(m->tiling, launch->in[1].data);
    df_pool_fn *const work = op == DF_OP_TILE_MEANS    ? tile_mean
                             : op == DF_OP_TILE_SCORES ? tile_scores
                             : op == DF_OP_KEEP_TILES  ? keep_tiles
                             : op == DF_OP_COARSE      ? coarse
                                                       : untile_row;
    df_pool_run(cpu->pool, op == DF_OP_UNTILE ? outer : outer * m->tiling->tiles, work, &j);
}
