/* The softmax of attention in BF16, on BF16_VECTORS vectors of queries. It can stop after any pair
 * of keys, so that a matrix unit's products can be issued in between. Contracts are in
 * backend/cpu/attention_kernels.h. */
#ifndef DF_BACKEND_CPU_KERNELS_BF16_SOFTMAX_H
#define DF_BACKEND_CPU_KERNELS_BF16_SOFTMAX_H

#include "backend/cpu/kernels/bf16.h"
#include "backend/cpu/kernels/softmax.h"

#define BF16_QUERIES ((int64_t)BF16_VECTORS * DF_LANES)
/* A peak is raised only by a logit this far above it. Weights then reach 2^8, which costs BF16
 * nothing, and after the first tile the sums are hardly ever scaled. */
#define PEAK_SLACK 8

typedef struct bf16_softmax {
    df_bf16_tile tile;     /* its rows to fetch are used up meanwhile */
    int64_t ahead_channel; /* of the first of those */
    int64_t keys;          /* with their padding */
    int64_t next;          /* the first key that has no weight yet */
    float *weights;        /* [keys / 2, Q] words */
    df_vf peak[BF16_VECTORS], total[BF16_VECTORS];
} bf16_softmax;

/* One that has no panel yet, and so nothing to do. */
DF_INLINE bf16_softmax softmax_of(const df_bf16_tile *tile)
{
    const int64_t keys = df_round_up(tile->count, DF_BF16_GRANULE);
    return (bf16_softmax){*tile, 0, keys, keys};
}

static void mask_scores(const df_bf16_panel *panel, float *scores, int64_t count, float scale)
{
    for (int64_t key = 0; panel->bias && key < count; key++)
        EACH_OF (v, BF16_VECTORS) {
            float *at = scores + key * BF16_QUERIES + v * DF_LANES;
            store(at, load(at) + panel->bias[key] / scale);
        }
    for (int64_t key = df_max(df_min(panel->seen, count), 0);
         key < df_round_up(count, DF_BF16_GRANULE); key++) {
        const int64_t blind = key < count ? key - panel->seen + 1 : BF16_QUERIES;
        for (int64_t query = 0; query < df_min(blind, BF16_QUERIES); query++)
            scores[key * BF16_QUERIES + query] = -__builtin_inff();
    }
}

/* Lanes that do not rise are multiplied by exactly 1, so no query depends on its neighbours. */
static void raise_peaks(const df_bf16_panel *panel, int64_t lane, df_vf own, df_vi rises,
                        int64_t channels, float scale)
{
    const df_vf old = load(panel->peak + lane);
    const df_vf peak = (df_vf)((rises & (df_vi)own) | (~rises & (df_vi)old));
    const df_vf keep = softmax_exp2((old - peak) * scale);
    store(panel->peak + lane, peak);
    store(panel->total + lane, load(panel->total + lane) * keep);
    for (float *at = panel->out + lane; at < panel->out + channels * BF16_QUERIES;
         at += BF16_QUERIES)
        store(at, load(at) * keep);
}

DF_INLINE bool any_lane(df_vi mask)
{
    int32_t any = 0;
    for (int i = 0; i < DF_LANES; i++)
        any |= mask[i];
    return any != 0;
}

/* The tile's scores must hold the panel's products. */
DF_INLINE void start_softmax(bf16_softmax *s, const df_bf16_panel *panel, float *weights)
{
    enum { CHAINS = 8 / BF16_VECTORS }; /* of comparisons, which hide their latency */
    df_vf own[CHAINS][BF16_VECTORS];
    mask_scores(panel, s->tile.scores, s->tile.count, s->tile.scale);
    EACH_OF (i, CHAINS)
        EACH_OF (v, BF16_VECTORS)
            own[i][v] = df_vsplat(-__builtin_inff());
    for (int64_t key = 0; key < s->keys; key += CHAINS)
        EACH_OF (i, CHAINS)
            EACH_OF (v, BF16_VECTORS)
                own[i][v] = larger(load(s->tile.scores + (key + i) * BF16_QUERIES + v * DF_LANES),
                                   own[i][v]);
    EACH_OF (v, BF16_VECTORS) {
        EACH_OF (i, CHAINS)
            own[0][v] = larger(own[i][v], own[0][v]);
        const df_vi rises =
            (own[0][v] - load(panel->peak + v * DF_LANES)) * s->tile.scale > PEAK_SLACK;
        if (any_lane(rises))
            raise_peaks(panel, v * DF_LANES, own[0][v], rises, s->tile.channels, s->tile.scale);
        s->peak[v] = load(panel->peak + v * DF_LANES);
        s->total[v] = df_vsplat(0);
    }
    s->next = 0;
    s->weights = weights;
}

/* 2^(x * scale) to 1e-4, far less than BF16 then loses; a NaN survives. `least` is
 * -127 / scale, where the power's bits are 0, so that a hidden key weighs exactly nothing. */
DF_INLINE df_vf coarse_exp2(df_vf x, df_vf scale, df_vf least)
{
    const df_vf shifter = df_vsplat(0x1.8p23f + 127);
    x = larger(least, x);
    const df_vf shifted = multiply_add(x, scale, shifter);
    const df_vf f = multiply_add(x, scale, shifter - shifted);
    df_vf p = multiply_add(f, df_vsplat(5.500893e-2f), df_vsplat(2.4221096e-1f));
    p = multiply_add(p, f, df_vsplat(6.9328293e-1f));
    return multiply_add(p, f, df_vsplat(1)) * (df_vf)((df_vu)shifted << 23);
}

/* A line of K and one of V. More at once would wait for the memory. */
DF_INLINE void fetch_lines(bf16_softmax *s)
{
    if (s->tile.ahead_count <= 0)
        return;
    fetch(s->tile.ahead[0] + s->ahead_channel);
    fetch(s->tile.ahead[1] + s->ahead_channel);
    s->ahead_channel += 16;
    if (s->ahead_channel < s->tile.channels)
        return;
    s->ahead_channel = 0;
    s->tile.ahead_count--;
    s->tile.ahead[0] += s->tile.ahead_stride[0];
    s->tile.ahead[1] += s->tile.ahead_stride[1];
}

/* Gives weights to the keys before `end` that have none. After that their scores are free. */
DF_INLINE void weigh_until(bf16_softmax *s, int64_t end)
{
    const df_vf scale = df_vsplat(s->tile.scale), least = df_vsplat(-127 / s->tile.scale);
    for (end = df_min(end, s->keys); s->next < end; s->next += 2) {
        fetch_lines(s);
        EACH_OF (v, BF16_VECTORS) {
            const float *scores = s->tile.scores + s->next * BF16_QUERIES + v * DF_LANES;
            const df_vf low = coarse_exp2(load(scores) - s->peak[v], scale, least);
            const df_vf high = coarse_exp2(load(scores + BF16_QUERIES) - s->peak[v], scale, least);
            /* They are cut to BF16, not rounded. The total is of what is left, so that cancels. */
            const df_vu cut_low = (df_vu)low & HIGH_HALF, cut_high = (df_vu)high & HIGH_HALF;
            s->total[v] += (df_vf)cut_low + (df_vf)cut_high;
            store(s->weights + s->next / 2 * BF16_QUERIES + v * DF_LANES,
                  (df_vf)(cut_low >> 16 | cut_high));
        }
    }
}

DF_INLINE void finish_softmax(bf16_softmax *s, const df_bf16_panel *panel)
{
    weigh_until(s, s->keys);
    EACH_OF (v, BF16_VECTORS)
        store(panel->total + v * DF_LANES, load(panel->total + v * DF_LANES) + s->total[v]);
}

#endif
