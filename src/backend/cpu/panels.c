#include "backend/cpu/panels.h"

#include <string.h>

enum { AT_ONCE = DF_MOST_PANEL_QUERIES };

/* out[i, r] = word i of row r, for r below `count`; rows beyond the given ones repeat the last. */
static void transpose(const df_cpu_kernels *k, float *out, int64_t stride, df_head_rows rows,
                      int64_t count)
{
    for (int64_t first = 0; first < count; first += AT_ONCE) {
        const void *from[AT_ONCE];
        const int64_t n = df_min(AT_ONCE, count - first);
        for (int64_t r = 0; r < n; r++)
            from[r] = rows.data + df_min(first + r, rows.count - 1) * rows.stride;
        k->transpose(out + first, stride, from, n, rows.channels);
    }
}

void df_rows_to_panel(const df_cpu_kernels *k, void *panel, int64_t width, df_head_rows rows)
{
    transpose(k, panel, width, rows, width);
}

void df_panel_to_rows(const df_cpu_kernels *k, df_head_rows rows, float *restrict panel,
                      int64_t width, float *restrict totals, const float *scales)
{
    for (int64_t lane = 0; lane < rows.count; lane++)
        totals[lane] = 1 / totals[lane];
    for (int64_t c = 0; c < rows.channels; c++) {
        const float scale = scales ? scales[c] : 1;
        for (int64_t lane = 0; lane < rows.count; lane++)
            panel[c * width + lane] = panel[c * width + lane] * totals[lane] * scale;
    }
    transpose(k, rows.data, rows.stride, (df_head_rows){panel, width, rows.channels, rows.count},
              rows.channels);
}

static void zero(float *words, int64_t count)
{
    if (count > 0)
        memset(words, 0, (size_t)count * sizeof *words);
}

df_head_rows df_round_rows(const df_cpu_kernels *k, void *out, df_head_rows rows)
{
    const int64_t words = df_round_up(rows.channels, DF_BF16_GRANULE) / 2;
    for (int64_t r = 0; r < rows.count; r++) {
        float *row = (float *)out + r * words;
        k->products->round_bf16(row, rows.data + r * rows.stride, rows.channels);
        zero(row + rows.channels / 2, words - rows.channels / 2);
    }
    return (df_head_rows){out, words, rows.count, words};
}

/* The pairs of values lie behind the keys until they are transposed. */
df_bf16_tile df_bf16_tile_of(const df_cpu_kernels *k, float *keys, float *values,
                             df_head_rows key_rows, df_head_rows value_rows)
{
    const df_head_rows v = value_rows;
    const int64_t channels = df_round_up(v.channels, DF_BF16_GRANULE);
    const int64_t pairs = df_round_up(v.count, DF_BF16_GRANULE) / 2, whole = v.count / 2;
    float *paired = keys + pairs * channels;
    df_round_rows(k, keys, key_rows);
    zero(keys + v.count * channels / 2, (2 * pairs - v.count) * channels / 2);

    zero(paired + whole * v.channels, (pairs - whole) * v.channels);
    for (int64_t i = 0; 2 * i < v.count; i++) {
        const float *low = v.data + 2 * i * v.stride;
        float *words = paired + i * v.channels;
        if (i == whole) /* the last key has a zero for its neighbour */
            zero(values, v.channels);
        k->products->pair_bf16(words, low, i < whole ? low + v.stride : values, v.channels);
    }
    transpose(k, values, pairs, (df_head_rows){paired, v.channels, pairs, v.channels}, pairs);
    zero(values + v.channels * pairs, (channels - v.channels) * pairs);
    return (df_bf16_tile){keys, values, .count = v.count, .channels = channels};
}

void df_bf16_fetch(df_bf16_tile *tile, df_head_rows keys, df_head_rows values)
{
    tile->ahead[0] = keys.data;
    tile->ahead[1] = values.data;
    tile->ahead_stride[0] = keys.stride;
    tile->ahead_stride[1] = values.stride;
    tile->ahead_count = keys.count;
}
