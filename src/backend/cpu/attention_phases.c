/* The phases before the main loop of quantised and sparse attention; see graph/attention.h. A work
 * item is one block of one head, or one head where a phase reads only the blocks' summaries. */
#include <math.h>
#include <string.h>

#include "backend/cpu/attention_phases.h"
#include "base/floats.h"

enum { C = DF_FAST_HEAD, B = DF_FAST_BLOCK, SAGE_QUERIES = 32 };

typedef struct job {
    const df_cpu_kernels *kernels;
    const df_launch *launch;
    const df_attention_method *method;
    int64_t heads;
    df_tile_table table; /* if the rows are read through one */
} job;

static float *row_of(const df_tensor *rows, int64_t row, int64_t head)
{
    return df_line_of(rows, row, head);
}

static const df_channel_stats *stats_of(const df_tensor *head_stats, int64_t head)
{
    return df_line_of(head_stats, head, 0);
}

/* Reads a block of input 0, through the norm if that is fused in. Returns how many rows it has;
 * the rest are zeros. */
static int64_t read_block(const job *j, int64_t head, int64_t block, float rows[B][C])
{
    const df_node *node = j->launch->node;
    const df_tensor *in = j->launch->in;
    if (in->layout.shape.rank == 4) {
        const float *slots = df_line_of(in, head, block);
        for (int64_t slot = 0; slot < B; slot++)
            for (int64_t c = 0; c < C; c++)
                rows[df_key_in_slot(j->method->values, slot)][c] = slots[c * B + slot];
        return B;
    }
    const int32_t *slots = j->table.row_in_slot;
    const int64_t left = (slots ? j->method->keys : in->layout.shape.dims[0]) - block * B;
    const int64_t count = left <= 0 ? 0 : slots ? j->table.blocks[block].rows : df_min(B, left);
    for (int64_t r = 0; r < count; r++) {
        const int64_t row = slots ? slots[block * B + r] : block * B + r;
        if (node->attrs.source != DF_OP_QK_NORM_ROPE) {
            j->kernels->copy(rows[r], row_of(in, row, head), C);
            continue;
        }
        const df_tensor *norm = in + node->input_count - 3;
        j->kernels->qk_norm_rope(rows[r], row_of(in, row, head), norm[0].data,
                                 row_of(&norm[1], row, 0), row_of(&norm[2], row, 0),
                                 norm[1].layout.shape.dims[1], node->attrs.value, C);
    }
    memset(rows + count, 0, (size_t)(B - count) * sizeof *rows);
    return count;
}

/* Without their signs, floats are ordered as integers are, with NaN above infinity. */
static float larger_size(float a, float b)
{
    const int32_t x = (int32_t)(df_f32_bits(a) & INT32_MAX),
                  y = (int32_t)(df_f32_bits(b) & INT32_MAX);
    return df_f32_from_bits((uint32_t)(x > y ? x : y));
}

static df_channel_stats block_stats(float rows[B][C])
{
    df_channel_stats stats = {0};
    for (int64_t r = 0; r < B; r++)
        for (int64_t c = 0; c < C; c++) {
            stats.sum[c] += rows[r][c];
            stats.peak[c] = larger_size(stats.peak[c], rows[r][c]);
        }
    return stats;
}

static int64_t group_of(const job *j, int64_t row)
{
    const bool rotates = df_attention_rotates(j->method->mode);
    if (j->launch->node->op == DF_OP_QUANTISE_Q)
        return rotates ? row : row / SAGE_QUERIES;
    return rotates ? row % 8 / 2 : 0;
}

static void quantise_rows(const job *j, int64_t head, float rows[B][C], int64_t count,
                          df_quantised_block *out)
{
    const bool keys = j->launch->node->op == DF_OP_QUANTISE_K;
    const float *mean = keys ? stats_of(&j->launch->in[1], head)->sum : NULL;
    df_channel_stats stats = {0};
    if (!keys && df_attention_is_routed(j->method->mode))
        stats = block_stats(rows);
    memcpy(out->sum, stats.sum, sizeof out->sum);

    float peaks[B] = {0}, factors[C];
    for (int64_t r = 0; r < count; r++) {
        for (int64_t c = 0; mean && c < C; c++)
            rows[r][c] -= mean[c];
        if (df_attention_rotates(j->method->mode))
            j->kernels->hadamard(rows[r]);
        float *peak = &peaks[group_of(j, r)];
        *peak = larger_size(*peak, j->kernels->absmax(rows[r], C));
    }
    for (int64_t r = 0; r < B; r++) {
        const float peak = larger_size(peaks[group_of(j, r)], 1e-7f);
        for (int64_t c = 0; c < C; c++)
            factors[c] = 127 / peak;
        out->scale[r] = peak / 127;
        j->kernels->encode_row((uint8_t *)out->codes[r], rows[r], factors, DF_I8);
    }
}

static void quantise_values(const job *j, int64_t head, float rows[B][C], uint8_t *out)
{
    const df_dtype type = j->method->values;
    const float *peak = stats_of(&j->launch->in[1], head)->peak;
    float factors[C];
    uint8_t codes[C];
    for (int64_t c = 0; c < C; c++)
        factors[c] = peak[c] >= DF_LEAST_PEAK ? df_value_limit(type) / peak[c] : 0;
    for (int64_t slot = 0; slot < B; slot++) {
        j->kernels->encode_row(codes, rows[df_key_in_slot(type, slot)], factors, type);
        for (int64_t c = 0; c < C; c++)
            out[c * B + slot] = codes[c];
    }
}

/* A thread's next item is the next head of the same rows, which usually lies beside this one. */
static void prepare_block(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const df_op op = j->launch->node->op;
    const int64_t head = item % j->heads, block = item / j->heads;
    if (op == DF_OP_TILE_ROWS) {
        read_block(j, head, block, df_line_of(&j->launch->out, block * B, head));
        return;
    }
    _Alignas(DF_CACHE_LINE) float rows[B][C];
    const int64_t count = read_block(j, head, block, rows);
    void *out = df_line_of(&j->launch->out, head, block);
    if (op == DF_OP_BLOCK_STATS)
        *(df_channel_stats *)out = block_stats(rows);
    else if (op == DF_OP_QUANTISE_V)
        quantise_values(j, head, rows, out);
    else if (op != DF_OP_TRANSPOSE_V)
        quantise_rows(j, head, rows, count, out);
    else
        for (int64_t slot = 0; slot < B; slot++)
            for (int64_t c = 0; c < C; c++)
                ((float *)out)[c * B + slot] = rows[df_key_in_slot(j->method->values, slot)][c];
}

static void head_stats(const job *j, int64_t head)
{
    df_channel_stats stats = {0};
    double sums[C] = {0};
    for (int64_t block = 0; block < df_fast_blocks(j->method->keys); block++) {
        const df_channel_stats *part = df_line_of(j->launch->in, head, block);
        for (int64_t c = 0; c < C; c++) {
            sums[c] += part->sum[c];
            stats.peak[c] = larger_size(stats.peak[c], part->peak[c]);
        }
    }
    const double keys = (double)df_real_keys(j->method);
    for (int64_t c = 0; c < C; c++)
        stats.sum[c] = df_bf16_to_f32(df_f32_to_bf16((float)(sums[c] / keys)));
    *(df_channel_stats *)df_line_of(&j->launch->out, head, 0) = stats;
}

/* The mean of a block of `rows` in all, from a record that starts with its sums. */
static void block_mean(float *out, const df_tensor *blocks, int64_t head, int64_t block,
                       int64_t rows)
{
    const float *sums = df_line_of(blocks, head, block), count = (float)df_min(B, rows - block * B);
    for (int64_t c = 0; c < C; c++)
        out[c] = sums[c] / count;
}

static void moments(const job *j, int64_t head)
{
    const int64_t blocks = df_fast_blocks(j->method->keys);
    const int64_t words = j->launch->out.layout.shape.dims[1] * C;
    float *mean = df_line_of(&j->launch->out, head, 0), *covariance = mean + C;
    memset(mean, 0, (size_t)words * sizeof *mean);
    for (int64_t block = 0; block < blocks; block++) {
        const float *key = row_of(j->launch->in, block, head);
        for (int64_t c = 0; c < C; c++)
            mean[c] += key[c] / (float)blocks;
    }
    for (int64_t block = 0; block < blocks; block++) {
        const float *key = row_of(j->launch->in, block, head);
        float centred[C];
        for (int64_t c = 0; c < C; c++)
            centred[c] = key[c] - mean[c];
        for (int64_t c = 0; j->method->rule == DF_RULE_DIAG && c < C; c++)
            covariance[c] += centred[c] * centred[c];
        for (int64_t r = 0; j->method->rule == DF_RULE_EXACT && r < C; r++)
            for (int64_t c = 0; c < C; c++)
                covariance[r * C + c] += centred[r] * centred[c];
    }
    for (int64_t i = C; i < words; i++)
        mean[i] /= (float)blocks;
}

static void summarise_head(const void *context, int64_t head, int thread)
{
    (void)thread;
    const job *j = context;
    const int64_t keys = j->method->keys;
    if (j->launch->node->op == DF_OP_HEAD_STATS)
        head_stats(j, head);
    else if (j->launch->node->op == DF_OP_MOMENTS)
        moments(j, head);
    else
        for (int64_t block = 0; block < df_fast_blocks(keys); block++)
            block_mean(row_of(&j->launch->out, block, head), j->launch->in, head, block, keys);
}

static float threshold(const df_attention_method *m, const float *query, const float *mean)
{
    const float *covariance = mean + C, c = DF_FAST_TO_BASE_2;
    float spread[C];
    for (int64_t i = 0; i < C; i++)
        spread[i] = m->rule == DF_RULE_EXACT ? df_head_dot(covariance + i * C, query)
                                             : covariance[i] * query[i];
    return c * df_head_dot(query, mean) +
           m->tau * sqrtf(c * c * fmaxf(df_head_dot(query, spread), 0) + 1e-6f);
}

static void route_block(const void *context, int64_t item, int thread)
{
    (void)thread;
    const job *j = context;
    const df_attention_method *m = j->method;
    const df_tensor *in = j->launch->in;
    const int64_t blocks = df_fast_blocks(m->queries), head = item / blocks, own = item % blocks;
    const int64_t prefix = df_fast_blocks(m->prefix_rows);
    float query[C];
    block_mean(query, &in[0], head, own, m->queries);
    const float least = threshold(m, query, df_line_of(&in[2], head, 0));

    uint32_t *routes = df_line_of(&j->launch->out, head, own);
    memset(routes, 0, (size_t)df_route_words(m->keys) * sizeof *routes);
    for (int64_t block = 0; block < df_fast_blocks(m->keys); block++) {
        const uint32_t exact =
            own < prefix || block < prefix || (block >= own - 1 && block <= own + 1) ||
            DF_FAST_TO_BASE_2 * df_head_dot(query, row_of(&in[1], block, head)) > least;
        routes[0] += exact;
        routes[1 + block / 32] |= exact << block % 32;
    }
}

void df_cpu_attention_phase(const df_cpu *cpu, const df_launch *launch)
{
    const df_op op = launch->node->op;
    const int64_t *dims = launch->out.layout.shape.dims;
    const df_attention_method *m = &launch->node->attrs.attention;
    job j = {cpu->kernels, launch, m, dims[op == DF_OP_CENTROIDS || op == DF_OP_TILE_ROWS]};
    if (df_op_is_on_tiles(op)) {
        df_cpu_tile_phase(cpu, launch);
    } else if (op == DF_OP_HEAD_STATS || op == DF_OP_CENTROIDS || op == DF_OP_MOMENTS) {
        df_pool_run(cpu->pool, j.heads, summarise_head, &j);
    } else if (op == DF_OP_ROUTE) {
        df_pool_run(cpu->pool, j.heads * dims[1], route_block, &j);
    } else {
        const int table = df_table_input(launch->node);
        if (table)
            j.table = df_tile_table_at(m->tiling, launch->in[table].data);
        df_pool_run(cpu->pool, j.heads * (op == DF_OP_TILE_ROWS ? dims[0] / B : dims[1]),
                    prepare_block, &j);
    }
}
