/* The main loop of quantised and sparse attention; graph/attention.h defines it. Variants: VALUES,
 * V's codes, which are BF16 for plain rows; SPARSE, what it takes; and the host's schedule: QUERIES
 * a thread block, STAGES, and SHARED bytes.
 *
 * Each of four warps keeps the results of 16 or 32 queries in registers. Tiles of 64 keys and of
 * their values pass in turn through a ring of 2 STAGES slots: while one is used, the others fill.
 */
#include "backend/cuda/kernels/attention_codes.cuh"
#include "backend/cuda/kernels/attention_loop.cuh"

enum {
    PLAIN = VALUES == DF_CODES_BF16,
    INTEGERS = VALUES == DF_CODES_INT8,
    BYTE_VALUES = INTEGERS || VALUES == DF_CODES_E4M3,
    BANDS = QUERIES / 64,          /* of 16 queries, in a warp */
    ROW_BYTES = PLAIN ? 256 : 128, /* of Q and K */
    DEPTHS = ROW_BYTES / 32,
    K_BYTES = 64 * ROW_BYTES,
    V_BYTES = BYTE_VALUES ? 8192 : 16384,
    STAGE_BYTES = K_BYTES + V_BYTES,
    Q_AT = STAGES * STAGE_BYTES,
    SCALES_AT = Q_AT + QUERIES * ROW_BYTES,
    WEIGHT_DEPTHS = BYTE_VALUES ? 2 : 4
};
static_assert(SCALES_AT + !PLAIN * STAGES * DF_SCALE_BYTES == SHARED && QUERIES * 256 <= SHARED,
              "the host's size");

/* `address`, once `earlier` is known. Left alone, ptxas starts so many loads ahead of their
 * use that it spills. It cannot see that `zero` is 0. */
DF_FN unsigned paced(unsigned address, float earlier, unsigned zero)
{
    return address | (__float_as_uint(earlier) & zero);
}

/* Starts to copy a block's codes, which lie together. */
template <int BYTES> DF_FN void copy_codes(unsigned to, const char *from)
{
    DF_UNROLL for (int i = 0; i < BYTES; i += 2048)
    {
        copy_async(to + 16 * threadIdx.x + i, from + 16 * threadIdx.x + i, true);
    }
}

/* Starts to copy a block of plain rows. Those past the end become zeros. */
DF_FN void copy_rows(unsigned to, df_heads_view view, int block, int rows)
{
    const int row = 64 * block + threadIdx.x / 16;
    const char *first = head_of<char>(view, 0, blockIdx.y) + threadIdx.x % 16 * 16;
    const char *from = first + row * view.row_step;
    to += swizzled<256>(16 * threadIdx.x);
    if (64 * block + 64 <= rows) {
        DF_UNROLL for (int i = 0; i < 8; i++, from += 8 * view.row_step)
        {
            copy_async(to + 2048 * i, from, true);
        }
        return;
    }
    _Pragma("unroll 1") for (int i = 0; i < 8; i++, from += 8 * view.row_step)
    {
        copy_async(to + 2048 * i, row + 8 * i < rows ? from : first, row + 8 * i < rows);
    }
}

/* Always commits a group, so that the count of those in flight stays the same. */
template <bool KEYS>
DF_FN void start_tile(const df_fast_arguments &a, unsigned base, unsigned stage, int tile)
{
    const bool centroids = CENTROIDS && tile >= a.blocks;
    const df_heads_view view = centroids ? KEYS ? a.k_centroids : a.v_centroids : KEYS ? a.k : a.v;
    const int block = centroids ? tile - a.blocks : tile;
    const unsigned to = base + stage * STAGE_BYTES + (KEYS ? 0 : K_BYTES);
    const char *from = coded_tile<KEYS>(a, tile, centroids, KEYS ? DF_PACKED_BYTES : V_BYTES);
    if (tile < a.tiles) {
        if (PLAIN)
            copy_rows(to, view, block, centroids ? a.blocks : a.keys);
        else
            copy_codes<KEYS ? K_BYTES : V_BYTES>(to, from + (KEYS ? DF_PACKED_CODES : 0));
        if (!PLAIN && KEYS && threadIdx.x < DF_SCALE_BYTES / 16)
            copy_async(base + SCALES_AT + stage * DF_SCALE_BYTES + 16 * threadIdx.x,
                       from + DF_PACKED_SCALES + 16 * threadIdx.x, true);
    }
    commit_copies();
}

/* Scores start from INTEGER_BIAS, which makes them floats. */
DF_FN void add_scores(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1, bool first)
{
    unsigned from[4], sums[4];
    DF_UNROLL for (int i = 0; i < 4; i++)
    {
        from[i] = __float_as_uint(first ? INTEGER_BIAS : c[i]);
    }
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, "
                 "{%4, %5, %6, %7}, {%8, %9}, {%10, %11, %12, %13};"
                 : "=r"(sums[0]), "=r"(sums[1]), "=r"(sums[2]), "=r"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(from[0]),
                   "r"(from[1]), "r"(from[2]), "r"(from[3]));
    DF_UNROLL for (int i = 0; i < 4; i++)
    {
        c[i] = __uint_as_float(sums[i]);
    }
}

/* RTX cards sum in F16 at twice the rate. Only one tile is summed so, which cannot overflow. */
#define HALF_MMA(shape_and_types)                                                                  \
    asm volatile("mma.sync.aligned." shape_and_types " {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, "     \
                 "{%0, %1};"                                                                       \
                 : "+r"(c[0]), "+r"(c[1])                                                          \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

DF_FN void add_halves(unsigned (&c)[2], const unsigned (&a)[4], unsigned b0, unsigned b1)
{
    if (VALUES == DF_CODES_E4M3)
        HALF_MMA("m16n8k32.row.col.f16.e4m3.e4m3.f16");
    else
        HALF_MMA("m16n8k16.row.col.f16.f16.f16.f16");
}

DF_FN float2 unpack_f16(unsigned pair)
{
    float2 v;
    asm("{ .reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; "
        "cvt.f32.f16 %1, high; }"
        : "=f"(v.x), "=f"(v.y)
        : "r"(pair));
    return v;
}

struct band : results {
    float scale[2];
    /* Of the current tile. A weight is 2^(score factor - level). `gain` multiplies a sum of
     * integers as it joins the result, or else the result before a sum of halves joins it. */
    float scores[8][4], factor[2], level[2], gain[2];
    unsigned weights[WEIGHT_DEPTHS][4];
};

DF_FN unsigned after_weights(unsigned address, const band &b, const df_fast_arguments &a)
{
    return paced(address, b.total[0] + b.total[1], a.zero);
}

/* `queries` and `keys` are where the band's rows and the tile's lie. They are multiples of a row's
 * size, so each depth's address is made from their sum, and needs no register between tiles. */
DF_FN void score(band &b, unsigned queries, unsigned keys, float scale)
{
    const unsigned lane = threadIdx.x % 32;
    const unsigned q_at = swizzled<ROW_BYTES>(lane % 16 * ROW_BYTES + lane / 16 * 16);
    const unsigned k_at =
        swizzled<ROW_BYTES>((lane / 16 * 8 + lane % 8) * ROW_BYTES + lane / 8 % 2 * 16);
    unsigned q[4], k[4];
    DF_UNROLL for (int i = 0; i < 8 * DEPTHS; i++)
    {
        const int depth = i / 8, j = i % 8;
        if (j == 0)
            load_matrices(q, (queries + q_at) ^ depth * 32);
        if (j % 2 == 0)
            load_matrices(k, ((keys + k_at) ^ depth * 32) + j * 8 * ROW_BYTES);
        if (depth == 0)
            clear(b.scores[j]);
        if (PLAIN)
            tensor_core<DF_CODES_BF16>::add(b.scores[j], q, k[j % 2 * 2], k[j % 2 * 2 + 1]);
        else
            add_scores(b.scores[j], q, k[j % 2 * 2], k[j % 2 * 2 + 1], depth == 0);
    }
    b.factor[0] = b.scale[0] * scale;
    b.factor[1] = b.scale[1] * scale;
    DF_UNROLL for (int i = 0; i < (PLAIN ? 0 : 32); i++)
    {
        b.scores[i / 4][i % 4] -= INTEGER_BIAS;
    }
}

DF_FN unsigned pack_floats(const band &b, int depth, int part)
{
    const int first = (BYTE_VALUES ? 2 : 1) * (2 * depth + part / 2), r = part % 2;
    const float *low = &b.scores[first][2 * r], *high = &b.scores[first | 1][2 * r];
    if (VALUES == DF_CODES_E4M3)
        return pack_e4m3(low[0], low[1]) | pack_e4m3(high[0], high[1]) << 16;
    return PLAIN ? pack_bf16(low[0], low[1]) : pack_f16(low[0], low[1]);
}

/* Float weights follow the running peaks, so the sums so far are brought to the new ones. */
DF_FN void follow_peaks(band &b, const float (&top)[2])
{
    const float offset = VALUES == DF_CODES_E4M3 ? 8.807f : 0;
    bool moved = false;
    DF_UNROLL for (int r = 0; r < 2; r++)
    {
        b.level[r] = fmaxf(top[r] - offset, b.peak[r]);
        moved |= b.level[r] > b.peak[r];
        b.gain[r] = power_of_two(b.peak[r] - b.level[r]);
        b.peak[r] = b.level[r];
        b.total[r] *= b.gain[r];
    }
    if (PLAIN && __any_sync(ALL_LANES, moved)) {
        DF_UNROLL for (int i = 0; i < 64; i++)
        {
            b.out[i / 4][i % 4] *= b.gain[i / 2 % 2];
        }
    }
}

DF_FN void weigh_floats(band &b, int r)
{
    DF_UNROLL for (int j = 0; j < 16; j++)
    {
        float &s = b.scores[j / 2][2 * r + j % 2];
        s = power_of_two(fmaf(s, b.factor[r], -b.level[r]));
        b.total[r] += s;
    }
    DF_UNROLL for (int j = 0; j < 2 * WEIGHT_DEPTHS; j++)
    {
        b.weights[j / 2][j % 2 * 2 + r] = pack_floats(b, j / 2, j % 2 * 2 + r);
    }
}

template <typename Band> DF_FN void weigh(Band &b)
{
    const float top[2] = {top_of_row(own_top(b.scores, b.factor[0], 0)),
                          top_of_row(own_top(b.scores, b.factor[1], 1))};
    if constexpr (INTEGERS) {
        b.level[0] = integer_level(top[0]);
        b.level[1] = integer_level(top[1]);
        find_gains(b, b.level, b.gain);
        DF_UNROLL for (int r = 0; r < 2; r++)
        {
            unsigned total = 0;
            weigh_integers(b.weights, total, b.scores, b.factor[r], b.level[r], r);
            add_sum(b.total[r], total, b.gain[r]);
        }
    } else {
        follow_peaks(b, top);
        weigh_floats(b, 0);
        weigh_floats(b, 1);
    }
}

DF_FN void add_plain_values(band &b, unsigned values)
{
    const unsigned lane = threadIdx.x % 32, at = swizzled<256>(lane % 16 * 256 + lane / 16 * 16);
    DF_UNROLL for (int i = 0; i < 8 * WEIGHT_DEPTHS; i++)
    {
        const int depth = i / 8, pair = i % 8;
        unsigned v[4];
        load_transposed(v, values + (at ^ pair * 32) + depth * 16 * 256);
        tensor_core<DF_CODES_BF16>::add(b.out[2 * pair], b.weights[depth], v[0], v[1]);
        tensor_core<DF_CODES_BF16>::add(b.out[2 * pair + 1], b.weights[depth], v[2], v[3]);
    }
}

/* A tile's sums start afresh, and join the result in F32. */
DF_FN void add_coded_values(band (&bands)[BANDS], unsigned values, unsigned zero)
{
    enum { WIDTH = V_BYTES / 128 };
    const unsigned lane = threadIdx.x % 32, at = swizzled<WIDTH>(lane % 8 * WIDTH + lane / 8 * 16);
    DF_UNROLL for (int j = 0; j < 16; j++)
    {
        unsigned v[WEIGHT_DEPTHS / 2][4];
        /* Every second load waits for all the results of an earlier one. Else ptxas puts off adding
         * the sums, and spills. */
        if (j >= 2 && j % 2 == 0) {
            unsigned earlier = ~0u;
            DF_UNROLL for (int i = 0; i < 4 * BANDS; i++)
            {
                earlier &= __float_as_uint(bands[i / 4].out[j - 2][i % 4]);
            }
            values = paced(values, __uint_as_float(earlier), zero);
        }
        DF_UNROLL for (int i = 0; i < WEIGHT_DEPTHS / 2; i++)
        {
            load_matrices(v[i], ((values + at) ^ i * 64) + j * 8 * WIDTH);
        }
        DF_UNROLL for (int index = 0; index < BANDS; index++)
        {
            band &b = bands[index];
            float(&out)[4] = b.out[j];
            int sums[4] = {};
            unsigned halves[2] = {};
            DF_UNROLL for (int depth = 0; depth < WEIGHT_DEPTHS; depth++)
            {
                const unsigned(&a)[4] = b.weights[depth];
                const unsigned b0 = v[depth / 2][depth % 2 * 2],
                               b1 = v[depth / 2][depth % 2 * 2 + 1];
                if (INTEGERS)
                    MMA("m16n8k32.row.col.s32.u8.u8.s32", "+r", sums);
                else
                    add_halves(halves, a, b0, b1);
            }
            DF_UNROLL for (int i = 0; i < 4; i++)
            {
                const float2 pair = unpack_f16(halves[i / 2]);
                if (INTEGERS)
                    add_sum(out[i], sums[i], b.gain[i / 2]);
                else
                    out[i] = fmaf(out[i], b.gain[i / 2], i % 2 ? pair.y : pair.x);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(DF_BLOCK_THREADS, BANDS == 1 ? 3 : 2)
    df_fast_attention(const df_fast_arguments a)
{
    extern __shared__ __align__(256) char shared[];
    const unsigned base = shared_address(shared);
    const int block = (a.first_row / QUERIES + blockIdx.x) * BANDS;
    DF_UNROLL for (int i = 0; i < BANDS; i++)
    {
        if (PLAIN)
            copy_rows(base + Q_AT, a.q, block, a.queries);
        else
            copy_codes<K_BYTES>(base + Q_AT + i * K_BYTES,
                                head_of<char>(a.q, block + i, blockIdx.y) + DF_PACKED_CODES);
    }
    walk w = {0, -1};
    int tiles[STAGES + 1] = {after(a, w, -1)};
    DF_UNROLL for (int i = 0; i < STAGES; i++)
    {
        start_tile<true>(a, base, i, tiles[i]);
        if (i < STAGES - 1)
            start_tile<false>(a, base, i, tiles[i]);
        tiles[i + 1] = after(a, w, tiles[i]);
    }

    band bands[BANDS] = {};
    DF_UNROLL for (int i = 0; i < 2 * BANDS; i++)
    {
        /* In Sage2, a warp's queries share their scale. */
        const int row =
            threadIdx.x / 32 * 16 * BANDS + (INTEGERS ? 8 * i + threadIdx.x % 32 / 4 : 0);
        const char *scales = head_of<char>(a.q, block + row / 64, blockIdx.y) + DF_PACKED_SCALES;
        bands[i / 2].scale[i % 2] = TO_BASE_2 * (PLAIN ? 1 : ((const float *)scales)[row % 64]);
        bands[i / 2].peak[i % 2] = LOWEST;
    }
    const unsigned queries = base + Q_AT + threadIdx.x / 32 * 16 * BANDS * ROW_BYTES;
    _Pragma("unroll 1") for (unsigned stage = 0; tiles[0] < a.tiles; stage = (stage + 1) % STAGES)
    {
        const unsigned keys = base + stage * STAGE_BYTES;
        const int count = TILED ? a.table.blocks[tiles[0]].rows : 64;
        await_copies<2 * STAGES - 2>();
        __syncthreads();
        start_tile<false>(a, base, (stage + STAGES - 1) % STAGES, tiles[STAGES - 1]);
        /* A lane's scores are all of keys in one group. */
        const float *scales = (const float *)(shared + SCALES_AT + stage * DF_SCALE_BYTES);
        const float scale = PLAIN ? 1 : scales[threadIdx.x % 4 * 2];
        /* The registers hold the scores of only one band at a time. */
        DF_UNROLL for (int i = 0; i < BANDS; i++)
        {
            score(bands[i], queries + i * 16 * ROW_BYTES,
                  i ? after_weights(keys, bands[0], a) : keys, scale);
            if (count < 64)
                shorten(bands[i].scores, count);
            if (!TILED && tiles[0] >= a.blocks - 1)
                mask(bands[i].scores, bands[i].factor, a, tiles[0]);
            if (i == BANDS - 1) {
                await_copies<2 * STAGES - 2>();
                __syncthreads();
                start_tile<true>(a, base, stage, tiles[STAGES]);
            }
            weigh(bands[i]);
        }
        if (PLAIN)
            add_plain_values(bands[0], keys + K_BYTES);
        else
            add_coded_values(bands, after_weights(keys + K_BYTES, bands[BANDS - 1], a), a.zero);

        DF_UNROLL for (int i = 0; i < STAGES; i++)
        {
            tiles[i] = tiles[i + 1];
        }
        tiles[STAGES] = after(a, w, tiles[STAGES]);
    }
    __syncthreads();
    finish<VALUES>(bands, a, shared, 64 * block);
}
