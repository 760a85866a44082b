/* The passes over Q, K and V of quantised and sparse attention; graph/attention.h defines them.
 * Variants: one of STATS, QUERIES, KEYS, SLOTS and COPY, for the kernel; READ; VALUES, V's codes;
 * and TILED, if rows are read through a tile table.
 *
 * A thread block takes 64 rows of one head, and a thread eight channels of eight of them. Heads
 * count fastest, so that blocks that run together read whole rows and share their angles. */
#include "backend/cuda/kernels/attention_codes.cuh"

/* Which part of a block a thread holds. */
struct part {
    long head, block;
    int run, channel;
};

/* Sixteen lanes share a row. */
DF_FN part part_by_rows(const df_prepare_arguments &a)
{
    return {blockIdx.x % a.heads, blockIdx.x / a.heads, (int)threadIdx.x / 16,
            (int)threadIdx.x % 16 * 8};
}

DF_FN char *result_of(const df_prepare_arguments &a, const part &p, long bytes)
{
    return a.out + (p.head * a.blocks + p.block) * bytes;
}

/* A run is every eighth row for the quantisers of Q and K, and else eight neighbouring slots. */
DF_FN long place_at(const part &p, int i)
{
#if defined QUERIES || defined KEYS
    return p.block * DF_BLOCK_ROWS + p.run + 8 * i;
#else
    const int slot = 8 * p.run + i;
    return p.block * DF_BLOCK_ROWS +
           (VALUES == DF_CODES_F16 ? slot : (slot & ~14) | (slot & 2) << 2 | (slot & 12) >> 1);
#endif
}

/* An empty place has a row past the end. */
DF_FN long row_at(const df_prepare_arguments &a, const part &p, int i)
{
    if (!TILED)
        return place_at(p, i);
    return place_at(p, i) < a.slots ? (unsigned)a.table.row_in_slot[place_at(p, i)] : a.rows;
}

/* v[i][j] is channel j of row i. Rows past the end are zeros, and are not read. */
DF_FN void read_block(float (&v)[8][8], const df_prepare_arguments &a, const part &p)
{
    if (READ == DF_READ_SLOTS) {
        const bf16 *slots = (const bf16 *)a.x.data + (p.head * a.blocks + p.block) * 128 * 64;
        DF_UNROLL for (int j = 0; j < 8; j++)
        {
            float column[8];
            load(column, slots + (p.channel + j) * 64 + 8 * p.run);
            DF_UNROLL for (int i = 0; i < 8; i++)
            {
                v[i][j] = column[i];
            }
        }
        return;
    }
    /* All loads start before the first is used. */
    uint4 rows[8] = {};
    DF_UNROLL for (int i = 0; i < 8; i++)
    {
        if (row_at(a, p, i) < a.rows)
            rows[i] = *(const uint4 *)(head_of<bf16>(a.x, row_at(a, p, i), p.head) + p.channel);
    }
    float weight[8];
    if (READ == DF_READ_NORMED)
        load(weight, a.rope.weight + p.channel);
    DF_UNROLL for (int i = 0; i < 8; i++)
    {
        load(v[i], (const bf16 *)&rows[i]);
        if (READ != DF_READ_NORMED)
            continue;
        norm_and_turn<16>(v[i], a.rope, weight,
                          angles_of<16>(a.rope, min(row_at(a, p, i), a.rows - 1)));
        store((bf16 *)&rows[i], v[i]);
        if (row_at(a, p, i) >= a.rows)
            rows[i] = {};
        load(v[i], (const bf16 *)&rows[i]);
    }
}

DF_FN void write_sums(float *to, const float (&v)[8][8])
{
    float sums[8] = {};
    DF_UNROLL for (int i = 0; i < 64; i++)
    {
        sums[i % 8] += v[i / 8][i % 8];
    }
    across_runs<adding>(to, sums);
}

/* Two neighbouring lanes each hold eight bytes of two lines. Gives the even lane all sixteen of the
 * first line, and the odd one those of the second. */
DF_FN uint4 join_halves(uint2 first, uint2 second)
{
    const bool odd = threadIdx.x % 2;
    const unsigned x = __shfl_xor_sync(ALL_LANES, odd ? first.x : second.x, 1);
    const unsigned y = __shfl_xor_sync(ALL_LANES, odd ? first.y : second.y, 1);
    return odd ? make_uint4(x, y, second.x, second.y) : make_uint4(first.x, first.y, x, y);
}

#ifdef STATS
DF_KERNEL(DF_BLOCK_THREADS) df_block_stats(const df_prepare_arguments a)
{
    const part p = part_by_rows(a);
    float *stats = (float *)result_of(a, p, DF_STATS_BYTES), v[8][8], peaks[8] = {};
    read_block(v, a, p);
    DF_UNROLL for (int i = 0; i < 64; i++)
    {
        peaks[i % 8] = largest::combine(peaks[i % 8], fabsf(v[i / 8][i % 8]));
    }
    write_sums(stats, v);
    across_runs<largest>(stats + 128, peaks);
}
#endif

#ifdef COPY
DF_KERNEL(DF_BLOCK_THREADS) df_tile_rows(const df_prepare_arguments a)
{
    const part p = part_by_rows(a);
    bf16 *rows = (bf16 *)result_of(a, p, DF_BLOCK_ROWS * 256);
    float v[8][8];
    read_block(v, a, p);
    DF_UNROLL for (int i = 0; i < 8; i++)
    {
        store(rows + place_at(p, i) % DF_BLOCK_ROWS * 128 + p.channel, v[i]);
    }
}
#endif

#if defined QUERIES || defined KEYS
enum { ROTATES = VALUES == DF_CODES_INT8 };

DF_FN void rotate(float (&v)[8], unsigned signs)
{
    DF_UNROLL for (int j = 0; j < 8; j++)
    {
        v[j] = signs >> j & 1 ? v[j] : -v[j];
    }
    DF_UNROLL for (int i = 0; i < 12; i++)
    {
        const int apart = 1 << i / 4, j = i % 4 / apart * 2 * apart + i % 4 % apart;
        const float low = v[j], high = v[j + apart];
        v[j] = low + high;
        v[j + apart] = low - high;
    }
    DF_UNROLL for (int i = 0; i < 32; i++)
    {
        const int apart = 1 << i / 8, j = i % 8;
        v[j] =
            fmaf(v[j], threadIdx.x & apart ? -1.0f : 1.0f, __shfl_xor_sync(ALL_LANES, v[j], apart));
    }
    DF_UNROLL for (int j = 0; j < 8; j++)
    {
        v[j] *= (float)(1 / sqrt(128.0));
    }
}

/* Turns the peaks of a thread's part of each row into those of the rows' groups. */
DF_FN void share_peaks(float (&peaks)[8])
{
#ifdef QUERIES
    const int together = ROTATES ? 1 : 4;
#else
    const int together = 8;
#endif
    DF_UNROLL for (int first = 0; first < 8; first += together)
    {
        float peak = 1e-7f;
        DF_UNROLL for (int i = 0; i < together; i++)
        {
            peak = largest::combine(peak, peaks[first + i]);
        }
        peak = !ROTATES        ? across_block<largest>(peak)
               : together == 1 ? across_lanes<largest, 16>(peak)
                               : across_lanes<largest>(peak);
        DF_UNROLL for (int i = 0; i < together; i++)
        {
            peaks[first + i] = peak;
        }
    }
}

DF_FN uint2 codes_of(const float (&v)[8], float peak)
{
    const float f = 127 / peak;
    return make_uint2(pack_rounded<true>(v[0] * f, v[1] * f, v[2] * f, v[3] * f),
                      pack_rounded<true>(v[4] * f, v[5] * f, v[6] * f, v[7] * f));
}

/* QUERIES is 1 if the block's sums are wanted too. */
DF_KERNEL(DF_BLOCK_THREADS) df_quantise_rows(const df_prepare_arguments a)
{
    const part p = part_by_rows(a);
    char *packed = result_of(a, p, DF_PACKED_BYTES);
    float v[8][8], peaks[8] = {};
    read_block(v, a, p);
#ifdef KEYS
    float mean[8];
    load(mean, a.head_stats + p.head * (DF_STATS_BYTES / 4) + p.channel);
    DF_UNROLL for (int i = 0; i < 64; i++)
    {
        if (row_at(a, p, i / 8) < a.rows)
            v[i / 8][i % 8] -= mean[i % 8];
    }
#elif QUERIES
    write_sums((float *)packed, v);
#endif
    const unsigned signs = p.channel < 64   ? p.channel < 32 ? a.signs[0] : a.signs[1]
                             : p.channel < 96 ? a.signs[2]
                                            : a.signs[3];
    DF_UNROLL for (int i = 0; i < 8; i++)
    {
        if (ROTATES)
            rotate(v[i], signs >> p.channel % 32);
        DF_UNROLL for (int j = 0; j < 8; j++)
        {
            peaks[i] = largest::combine(peaks[i], fabsf(v[i][j]));
        }
    }
    share_peaks(peaks);

    const int lane = threadIdx.x % 16;
    float own_peak = 0;
    DF_UNROLL for (int i = 0; i < 8; i += 2)
    {
        const int row = p.run + 8 * (i + lane % 2);
        *(uint4 *)(packed + DF_PACKED_CODES + swizzled<128>(row * 128 + lane / 2 * 16)) =
            join_halves(codes_of(v[i], peaks[i]), codes_of(v[i + 1], peaks[i + 1]));
        own_peak = lane == i ? peaks[i] : lane == i + 1 ? peaks[i + 1] : own_peak;
    }
    if (lane < 8)
        ((float *)(packed + DF_PACKED_SCALES))[p.run + 8 * lane] = own_peak / 127;
}
#endif

#ifdef SLOTS
DF_FN unsigned pack_bytes(float a, float b, float c, float d)
{
    return VALUES == DF_CODES_INT8 ? pack_rounded<true>(a, b, c, d) ^ VALUE_OFFSET * 0x01010101u
                                   : pack_e4m3(a, b) | pack_e4m3(c, d) << 16;
}

/* SLOTS is the result's codes: VALUES, or BF16 to transpose only. A thread's eight rows are
 * neighbours in the result, so it transposes in its registers; eight lanes share a channel. */
DF_KERNEL(DF_BLOCK_THREADS) df_fill_slots(const df_prepare_arguments a)
{
    const int size = SLOTS == DF_CODES_BF16 || SLOTS == DF_CODES_F16 ? 2 : 1;
    part p = part_by_rows(a);
    p.run = threadIdx.x % 8;
    p.channel = threadIdx.x / 8 * 8;
    char *slots = result_of(a, p, 128 * 64 * size);
    const auto line = [&](int channel, int chunk) {
        return (uint4 *)(slots +
                         swizzled<64 * size>((p.channel + channel) * 64 * size + 16 * chunk));
    };
    float v[8][8], peaks[8];
    read_block(v, a, p);
    if (SLOTS != DF_CODES_BF16)
        load(peaks, a.head_stats + p.head * (DF_STATS_BYTES / 4) + 128 + p.channel);

    uint2 before;
    DF_UNROLL for (int j = 0; j < 8; j++)
    {
        const float factor = SLOTS == DF_CODES_BF16     ? 1
                             : peaks[j] >= a.least_peak ? a.limit / peaks[j]
                                                        : 0;
        float c[8];
        DF_UNROLL for (int i = 0; i < 8; i++)
        {
            c[i] = v[i][j] * factor;
        }
        if (SLOTS == DF_CODES_BF16) {
            store((bf16 *)slots + (p.channel + j) * 64 + 8 * p.run, c);
        } else if (SLOTS == DF_CODES_F16) {
            *line(j, p.run) = make_uint4(pack_f16(c[0], c[1]), pack_f16(c[2], c[3]),
                                         pack_f16(c[4], c[5]), pack_f16(c[6], c[7]));
        } else {
            const uint2 codes =
                make_uint2(pack_bytes(c[0], c[1], c[2], c[3]), pack_bytes(c[4], c[5], c[6], c[7]));
            if (j % 2)
                *line(j - 1 + p.run % 2, p.run / 2) = join_halves(before, codes);
            before = codes;
        }
    }
}
#endif
