/* Rows of Q, K and V into the layouts of the attention kernels, and results out of them. */
#ifndef DF_BACKEND_CPU_PANELS_H
#define DF_BACKEND_CPU_PANELS_H

#include "backend/cpu/kernels.h"

#define DF_MOST_PANEL_QUERIES 64

/* One head of `count` rows, which are `stride` floats apart. */
typedef struct df_head_rows {
    float *data;
    int64_t stride, count, channels;
} df_head_rows;

/* Of a tensor [S, H, C], from row `first`. */
static inline df_head_rows df_head_rows_of(const df_tensor *t, int64_t head, int64_t first,
                                           int64_t count)
{
    const int64_t *strides = t->layout.strides;
    return (df_head_rows){(float *)t->data + first * strides[0] + head * strides[1], strides[0],
                          count, t->layout.shape.dims[2]};
}

/* panel[i, lane] = word i of that lane's row, for `width` lanes and `rows.channels` words. Lanes
 * beyond the rows repeat the last. */
void df_rows_to_panel(const df_cpu_kernels *k, void *panel, int64_t width, df_head_rows rows);
/* rows[lane, c] = panel[c, lane] / totals[lane], times scales[c] if there are any. It uses up the
 * panel and the totals. */
void df_panel_to_rows(const df_cpu_kernels *k, df_head_rows rows, float *panel, int64_t width,
                      float *totals, const float *scales);

/* Rounds rows to BF16 and pads their channels. Returns them as rows of words, in `out`. */
df_head_rows df_round_rows(const df_cpu_kernels *k, void *out, df_head_rows rows);
/* Makes the operands of a df_bf16_tile in `keys` and `values`, each of which has room for the
 * padded rows as floats. */
df_bf16_tile df_bf16_tile_of(const df_cpu_kernels *k, float *keys, float *values,
                             df_head_rows key_rows, df_head_rows value_rows);
/* Lets a tile fetch these rows. */
void df_bf16_fetch(df_bf16_tile *tile, df_head_rows keys, df_head_rows values);

#endif
