#include "runtime/spot_check.h"

#include <assert.h>

#include "base/random.h"

#define FOCUS_ROWS 4
/* A convolution has hundreds of chunks. The DiT has seven at 15 seconds, so all of its are checked.
 */
#define MOST_CHUNKS 8

static void add_row(df_row_sample *sample, int64_t row)
{
    for (int i = 0; i < sample->count; i++)
        if (sample->rows[i] == row)
            return;
    assert(sample->count < DF_SAMPLE_ROWS);
    sample->rows[sample->count++] = (int32_t)row;
}

void df_row_sample_spread(df_row_sample *sample, df_range range, int count, uint64_t seed)
{
    df_random random = {seed};
    count = (int)df_min(count, range.count);
    for (int i = 0; i < count; i++) {
        const df_range part = df_share_of(range.count, i, count);
        add_row(sample, range.first + part.first +
                            (int64_t)(df_random_next(&random) % (uint64_t)part.count));
    }
}

static df_row_sample sample_of(int64_t rows, df_range focus, uint64_t seed)
{
    df_row_sample sample = {0};
    add_row(&sample, 0);
    add_row(&sample, rows - 1);
    df_row_sample_spread(&sample, focus, FOCUS_ROWS, seed);
    df_row_sample_spread(&sample, (df_range){0, rows}, DF_SAMPLE_ROWS - sample.count, seed);
    return sample;
}

/* The phases of attention whose samples are rows of their input. */
static bool reads_rows(const df_launch *launch)
{
    const df_op op = launch->node->op;
    return (op == DF_OP_QUANTISE_Q || op == DF_OP_QUANTISE_K || op == DF_OP_QUANTISE_V ||
            op == DF_OP_BLOCK_STATS) &&
           launch->in[0].layout.shape.rank == 3;
}

/* VSA's main loop counts slots. There the focus, a part of the prefix, starts with its tiles. */
static df_range focus_of(const df_run_checks *checks, const df_node *node)
{
    const df_tiling *t = node->op == DF_OP_FAST_ATTENTION ? node->attrs.attention.tiling : NULL;
    for (int i = 0; t && i < t->part_count; i++)
        if (t->parts[i].first_row == checks->focus.first)
            return (df_range){t->parts[i].first_tile * t->tile_blocks * DF_FAST_BLOCK,
                              checks->focus.count};
    return checks->focus;
}

df_row_sample df_rows_to_check(const df_run_checks *checks, const df_launch *launch,
                               int64_t chunk_rows)
{
    const df_op op = launch->node->op;
    const bool whole = reads_rows(launch);
    const df_row_sample none = {0};
    if (op == DF_OP_HEAD_STATS) /* its result is one row */
        return (df_row_sample){.count = 1};
    if (df_op_is_by_tile(op))
        return sample_of(launch->out.layout.shape.dims[1], (df_range){0}, op);
    if (!whole && op != DF_OP_CENTROIDS && op != DF_OP_LINEAR && op != DF_OP_ATTENTION &&
        op != DF_OP_FAST_ATTENTION && op != DF_OP_TILE_ROWS && op != DF_OP_UNTILE)
        return none;
    const int64_t rows = (whole ? launch->in : &launch->out)->layout.shape.dims[0];
    const int64_t start = launch->first_row + (op == DF_OP_LINEAR ? checks->first_own_row : 0);
    const df_range focus = focus_of(checks, launch->node);
    const int64_t first = df_max(focus.first - start, 0);
    const int64_t end = df_min(focus.first + focus.count - start, rows);
    const int64_t chunks = whole ? 1 : df_div_up(launch->node->layout.shape.dims[0], chunk_rows);
    const int64_t chunk = launch->first_row / chunk_rows;
    if (first >= end && chunk != chunks - 1 && chunk % df_div_up(chunks, MOST_CHUNKS) != 0)
        return none;
    const uint64_t seed = (uint64_t)launch->first_row << 32 | (uint64_t)launch->node->attrs.slot;
    return sample_of(rows, (df_range){first, end - first}, seed);
}

bool df_probe_sources(const df_graph *graph, df_value value, df_value sources[3])
{
    const df_node *node = &graph->nodes[value], *loop = node;
    if (node->op == DF_OP_FAST_ATTENTION && !df_attention_quantises(node->attrs.attention.mode)) {
        sources[0] = sources[1] = sources[2] = value;
        return true;
    }
    if (node->op != DF_OP_QUANTISE_Q)
        return false;
    while (loop->op != DF_OP_FAST_ATTENTION)
        loop++;
    for (int i = 0; i < 3; i++)
        sources[i] = loop->inputs[DF_FAST_Q + i];
    return true;
}

df_status df_probe_compare(df_device *device, df_attention_probe *probe, const df_launch *launch,
                           df_error *err)
{
    const df_tensor *out = &launch->out;
    const int64_t width = out->layout.shape.dims[1] * DF_FAST_HEAD;
    const df_array got = {probe->memory + DF_SAMPLE_ROWS * width, out->layout.dtype, width};
    assert(!launch->node->attrs.ordered);
    for (int i = 0; i < probe->sample.count; i++) {
        const int64_t row = probe->sample.rows[i] - launch->first_row;
        if (row < 0 || row >= out->layout.shape.dims[0])
            continue;
        DF_TRY(device->backend->download(device, probe->memory + DF_SAMPLE_ROWS * width,
                                         df_tensor_at(out, row * width),
                                         width * df_dtype_size(got.dtype), err));
        for (int64_t c = 0; c < width; c++) {
            const double want = probe->memory[i * width + c], off = df_array_get(got, c) - want;
            probe->off[i] += off * off;
            probe->size[i] += want * want;
        }
    }
    return DF_OK;
}
