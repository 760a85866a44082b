/* What the main loops of quantised and sparse attention share. It follows attention_codes.cuh. */
#define TO_BASE_2 ((float)(1.4426950408889634 / sqrt(128.0)))
/* Below every score, yet finite, so that a tile with no key in it gives no NaN. */
#define LOWEST (-1e30f)

enum { CENTROIDS = SPARSE == DF_TAKES_CENTROIDS, TILED = SPARSE == DF_TAKES_TILES };

/* Tiles are numbered as the blocks of keys, and then on through those of centroids. */
struct walk {
    unsigned bits; /* the routes of word `at` that are still to come */
    int at;
};

/* For a thread block of 64 queries: how many blocks are routed, and then a bit for each. */
DF_FN const unsigned *routes_of(const df_fast_arguments &a)
{
    return head_of<unsigned>(a.routes, a.first_row / 64 + blockIdx.x, blockIdx.y);
}

DF_FN int after(const df_fast_arguments &a, walk &w, int tile)
{
    if (!SPARSE || tile >= a.blocks)
        return tile + 1;
    while (!w.bits && 32 * (w.at + 1) < a.blocks)
        w.bits = routes_of(a)[1 + ++w.at];
    const int next = w.bits ? 32 * w.at + __ffs(w.bits) - 1 : a.blocks;
    w.bits &= w.bits - 1;
    return next;
}

/* Where a tile of keys or of values starts, if each takes `bytes`. */
template <bool KEYS>
DF_FN const char *coded_tile(const df_fast_arguments &a, int tile, bool centroids, int bytes)
{
    const df_heads_view view = centroids ? KEYS ? a.k_centroids : a.v_centroids : KEYS ? a.k : a.v;
    const unsigned index = centroids ? blockIdx.y * (a.tiles - a.blocks) + tile - a.blocks
                                     : blockIdx.y * a.blocks + tile;
    return view.data + (unsigned long)index * bytes;
}

/* Leaves out all but a tile's first `count` keys. */
DF_FN void shorten(float (&scores)[8][4], int count)
{
    const int own = count - threadIdx.x % 4 * 2;
    DF_UNROLL for (int i = 0; i < 32; i++)
    {
        if (i / 4 * 8 + i % 2 >= own)
            scores[i / 4][i % 4] = -DF_INFINITY;
    }
}

/* Leaves out the keys past the end, and the centroids of routed blocks. The other centroids count
 * for all the keys of their blocks, so if there can be any, scores are multiplied by `factor`. */
DF_FN void mask(float (&scores)[8][4], float (&factor)[2], const df_fast_arguments &a, int tile)
{
    const bool centroids = CENTROIDS && tile >= a.blocks;
    const int in_last = a.keys - 64 * (a.blocks - 1), column = threadIdx.x % 4 * 2;
    const int word = 2 * (tile - a.blocks),
              count = centroids ? a.blocks - 32 * word : a.keys - 64 * tile;
    const unsigned routed[2] = {centroids && count > 0 ? routes_of(a)[1 + word] >> column : 0,
                                centroids && count > 32 ? routes_of(a)[2 + word] >> column : 0};
    const float of_last = centroids ? __log2f((float)in_last) : 0, of_whole = centroids ? 6 : 0;
    DF_UNROLL for (int i = 0; i < 32; i++)
    {
        const int key = i / 4 * 8 + i % 2, behind = count - 1 - column - key;
        float &s = scores[i / 4][i % 4];
        if (CENTROIDS)
            s = fmaf(s, factor[i / 2 % 2], behind == 0 ? of_last : of_whole);
        if (behind < 0 || routed[key / 32] >> key % 32 & 1)
            s = -DF_INFINITY;
    }
    if (CENTROIDS)
        factor[0] = factor[1] = 1;
}

/* A NaN wins. Integer weights would lose a scale that is not finite, but their gain then shows it.
 */
DF_FN float higher(float a, float b)
{
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

/* Of a thread's scores in row `r`, times `factor`. Rounded up, so that no weight passes its limit.
 */
DF_FN float own_top(const float (&scores)[8][4], float factor, int r)
{
    float top = higher(scores[0][2 * r], scores[0][2 * r + 1]);
    DF_UNROLL for (int j = 1; j < 8; j++)
    {
        top = higher(top, higher(scores[j][2 * r], scores[j][2 * r + 1]));
    }
    return __fmul_ru(top, factor);
}

/* Over the four lanes that share a row. */
DF_FN float top_of_row(float own)
{
    own = higher(own, LOWEST);
    own = higher(own, __shfl_xor_sync(ALL_LANES, own, 1));
    return higher(own, __shfl_xor_sync(ALL_LANES, own, 2));
}

/* A thread's part of 16 queries: of rows g and g + 8, two columns in every eight. */
struct results {
    float peak[2], total[2]; /* the total is of the thread's own columns */
    float out[16][4];
};

/* With integer weights, 2^(score - level) is from 0 to 255, and needs only rounding. */
DF_FN float integer_level(float top)
{
    return __fadd_ru(top, -7.9943533f);
}

/* Gives what a tile's integer sums are multiplied by as they join the results. Its weights follow
 * its own level, so the running peak may lag, and seldom moves. */
DF_FN void find_gains(results &to, const float (&level)[2], float (&gain)[2])
{
    const bool rises[2] = {level[0] > to.peak[0] + 16, level[1] > to.peak[1] + 16};
    if (__any_sync(ALL_LANES, rises[0] || rises[1])) {
        DF_UNROLL for (int r = 0; r < 2; r++)
        {
            const float peak = rises[r] ? level[r] : to.peak[r];
            const float shrink = power_of_two(to.peak[r] - peak);
            to.peak[r] = peak;
            to.total[r] *= shrink;
            DF_UNROLL for (int i = 0; i < 32; i++)
            {
                to.out[i / 2][2 * r + i % 2] *= shrink;
            }
        }
    }
    /* The 100 brings the products of add_sum back among the normal numbers. */
    gain[0] = power_of_two(level[0] - to.peak[0] + 100);
    gain[1] = power_of_two(level[1] - to.peak[1] + 100);
}

/* Weights and values are unsigned, so a sum over 128 keys is from 0 to under 2^23. Its bits, read
 * as a subnormal float, are the sum times 2^-149, which saves converting it. */
DF_FN void add_sum(float &to, int sum, float gain)
{
    to = fmaf(__int_as_float(sum), gain, to);
}

/* Four weights from 0 to 255. Before sm_86, converting is slower than adding a bias. */
DF_FN unsigned pack_weights(float a, float b, float c, float d)
{
#if __CUDA_ARCH__ >= 860
    return pack_rounded<false>(a, b, c, d);
#else
    const auto biased = [](float p) { return __float_as_uint(p + INTEGER_BIAS); };
    return __byte_perm(__byte_perm(biased(a), biased(b), 0x40),
                       __byte_perm(biased(c), biased(d), 0x40), 0x5410);
#endif
}

/* Makes row `r`'s integer weights of a tile, as two A operands of 32 keys, and adds to their `sum`.
 */
DF_FN void weigh_integers(unsigned (&weights)[2][4], unsigned &sum, const float (&scores)[8][4],
                          float factor, float level, int r)
{
    DF_UNROLL for (int j = 0; j < 4; j++)
    {
        float p[4];
        DF_UNROLL for (int i = 0; i < 4; i++)
        {
            p[i] = power_of_two(fmaf(scores[2 * j + i / 2][2 * r + i % 2], factor, -level));
        }
        const unsigned packed = pack_weights(p[0], p[1], p[2], p[3]);
        weights[j / 2][j % 2 * 2 + r] = packed;
        sum = __dp4a(packed, 0x01010101u, sum);
    }
}

/* Passes a warp's rows through its own part of `shared`, to write them whole. `first` is the thread
 * block's first query. */
template <int CODES, typename Band, int COUNT>
DF_FN void finish(const Band (&bands)[COUNT], const df_fast_arguments &a, char *shared, int first)
{
    const unsigned lane = threadIdx.x % 32, top = threadIdx.x / 32 * 16 * COUNT;
    const float *peaks = a.v_stats + blockIdx.y * (DF_STATS_BYTES / 4L) + 128;
    const float offset = CODES == DF_CODES_INT8 ? VALUE_OFFSET : 0, step = 1 / a.limit;
    float inverses[2 * COUNT];
    DF_UNROLL for (int i = 0; i < 2 * COUNT; i++)
    {
        inverses[i] = 1 / across_lanes<adding, 4>(bands[i / 2].total[i % 2]);
    }
    DF_UNROLL for (int j = 0; j < 16; j++)
    {
        const float2 peak =
            CODES == DF_CODES_BF16 ? make_float2(1, 1) : ((const float2 *)peaks)[4 * j + lane % 4];
        DF_UNROLL for (int i = 0; i < 2 * COUNT; i++)
        {
            const float *out = &bands[i / 2].out[j][i % 2 * 2];
            const unsigned at = (top + 8 * i + lane / 4) * 256 + 16 * j + lane % 4 * 4;
            *(unsigned *)(shared + swizzled<256>(at)) =
                pack_bf16(fmaf(out[0], inverses[i], -offset) * (step * peak.x),
                          fmaf(out[1], inverses[i], -offset) * (step * peak.y));
        }
    }
    __syncwarp();
    DF_UNROLL for (int i = 0; i < 8 * COUNT; i++)
    {
        const unsigned own = top + 2 * i + lane / 16;
        const int row = first + (int)own - a.first_row;
        if (row >= 0 && row < a.rows)
            head_of<uint4>(a.out, row, blockIdx.y)[lane % 16] =
                *(const uint4 *)(shared + swizzled<256>(own * 256 + lane % 16 * 16));
    }
}
