/* What quantised and sparse attention derive from the stats of blocks; graph/attention.h defines
 * it. Variant: FULL, for the whole covariance. Heads lie along y. */
enum { MOMENT_ROWS = FULL ? 129 : 2 };

DF_FN long blocks_of(long rows)
{
    return (rows + DF_BLOCK_ROWS - 1) / DF_BLOCK_ROWS;
}

DF_FN float rows_in_block(long rows, long block)
{
    return (float)min(rows - block * DF_BLOCK_ROWS, (long)DF_BLOCK_ROWS);
}

template <typename How> DF_FN float4 over_blocks(const df_route_arguments &a)
{
    enum { WARPS = DF_SUMMING_THREADS / 32 };
    __shared__ float4 of_warp[WARPS][32];
    const unsigned lane = threadIdx.x % 32;
    float4 result = {};
    _Pragma("unroll 4") for (long j = threadIdx.x / 32; j < blocks_of(a.keys); j += WARPS)
    {
        result =
            combined<How>(result, head_of<float4>(a.blocks, j, blockIdx.y)[32 * blockIdx.x + lane]);
    }
    of_warp[threadIdx.x / 32][lane] = result;
    __syncthreads();
    for (int warp = 1; warp < WARPS && threadIdx.x < 32; warp++)
        result = combined<How>(result, of_warp[warp][lane]);
    return result;
}

DF_FN float mean_of(float sum, long count)
{
    return __uint_as_float(pack_bf16(0, sum / (float)count));
}

/* Block 0 makes the means, and block 1 the peaks. */
DF_KERNEL(DF_SUMMING_THREADS) df_head_stats(const df_route_arguments a)
{
    float4 r = blockIdx.x ? over_blocks<largest>(a) : over_blocks<adding>(a);
    if (blockIdx.x == 0)
        r = make_float4(mean_of(r.x, a.real_keys), mean_of(r.y, a.real_keys),
                        mean_of(r.z, a.real_keys), mean_of(r.w, a.real_keys));
    if (threadIdx.x < 32)
        ((float4 *)a.head_stats)[(2L * blockIdx.y + blockIdx.x) * 32 + threadIdx.x] = r;
}

DF_KERNEL(256) df_centroids(const df_route_arguments a)
{
    const long block = thread_number() / 32;
    const unsigned lane = threadIdx.x % 32;
    if (block >= blocks_of(a.keys))
        return;
    const float4 sum = head_of<float4>(a.blocks, block, blockIdx.y)[lane];
    const float n = rows_in_block(a.keys, block);
    head_of<uint2>(a.centroids, block, blockIdx.y)[lane] =
        make_uint2(pack_bf16(sum.x / n, sum.y / n), pack_bf16(sum.z / n, sum.w / n));
}

/* In shared memory the upper four of every eight means lie apart, on other banks. */
enum { UPPER_MEANS = 80 };

DF_FN void load_means(float (&v)[8], const float *mean, int channel)
{
    float low[4], high[4];
    load(low, mean + channel / 2);
    load(high, mean + UPPER_MEANS + channel / 2);
    DF_UNROLL for (int i = 0; i < 4; i++)
    {
        v[i] = low[i];
        v[i + 4] = high[i];
    }
}

/* For the whole covariance, block x makes eight of its rows. */
DF_KERNEL(DF_BLOCK_THREADS) df_moments(const df_route_arguments a)
{
    enum { ROWS = FULL ? 8 : 1 };
    __shared__ __align__(16) float mean[UPPER_MEANS + 64];
    const long count = blocks_of(a.keys);
    const int channel = threadIdx.x % 16 * 8, across = FULL ? 8 * blockIdx.x : channel;
    float *moments = a.moments + blockIdx.y * (MOMENT_ROWS * 128L);
    float sums[8] = {}, k[8];
    _Pragma("unroll 4") for (long j = threadIdx.x / 16; j < count; j += 8)
    {
        load(k, head_of<bf16>(a.centroids, j, blockIdx.y) + channel);
        DF_UNROLL for (int i = 0; i < 8; i++)
        {
            sums[i] += k[i];
        }
    }
    DF_UNROLL for (int i = 0; i < 8; i++)
    {
        sums[i] /= (float)count;
    }
    across_runs<adding, 1, UPPER_MEANS / 4>(mean, sums);
    if (blockIdx.x == 0)
        moments[threadIdx.x] =
            mean[threadIdx.x / 4 % 2 * UPPER_MEANS + threadIdx.x / 8 * 4 + threadIdx.x % 4];

    float own_mean[8], other_mean[8], products[ROWS][8] = {};
    load_means(own_mean, mean, channel);
    load_means(other_mean, mean, across);
    _Pragma("unroll 2") for (long j = threadIdx.x / 16; j < count; j += 8)
    {
        float other[8];
        load(k, head_of<bf16>(a.centroids, j, blockIdx.y) + channel);
        load(other, head_of<bf16>(a.centroids, j, blockIdx.y) + across);
        DF_UNROLL for (int i = 0; i < 8 * ROWS; i++)
        {
            const int c = i % 8, r = FULL ? i / 8 : c;
            products[i / 8][c] =
                fmaf(k[c] - own_mean[c], other[r] - other_mean[r], products[i / 8][c]);
        }
    }
    DF_UNROLL for (int r = 0; r < ROWS; r++)
    {
        DF_UNROLL for (int i = 0; i < 8; i++)
        {
            products[r][i] /= (float)count;
        }
        across_runs<adding>(moments + (1 + ROWS * blockIdx.x + r) * 128, products[r]);
    }
}

/* Of each 32 channels, the four lanes of a group hold eight each. A product does not care which
 * channel is where, so both of its operands are loaded that way, sixteen bytes at a time. */
struct channels {
    float at[4][8];
};

/* Lanes swap halves, so that each load covers whole sectors. */
DF_FN channels channels_of(const float *row)
{
    const int t = threadIdx.x % 4;
    channels c;
    DF_UNROLL for (int s = 0; s < 4; s++)
    {
        float first[4], second[4];
        load(first, row + 32 * s + t / 2 * 16 + t % 2 * 4);
        load(second, row + 32 * s + t / 2 * 16 + t % 2 * 4 + 8);
        DF_UNROLL for (int i = 0; i < 4; i++)
        {
            const float other = __shfl_xor_sync(ALL_LANES, t % 2 ? first[i] : second[i], 1);
            c.at[s][i] = t % 2 ? other : first[i];
            c.at[s][i + 4] = t % 2 ? second[i] : other;
        }
    }
    return c;
}

/* A lane's share of the product. */
DF_FN float dot(const channels &x, const channels &y)
{
    float sum = 0;
    DF_UNROLL for (int i = 0; i < 32; i++)
    {
        sum = fmaf(x.at[i / 8][i % 8], y.at[i / 8][i % 8], sum);
    }
    return sum;
}

#define TO_BASE_2 ((float)(1.4426950408889634 / sqrt(128.0)))

/* `q` is `sums` over `count`, rounded. */
DF_FN float threshold(const df_route_arguments &a, const channels &q, const float *sums,
                      float count)
{
    const float *moments = a.moments + blockIdx.y * (MOMENT_ROWS * 128L);
    float u = 0;
    if (FULL) {
        for (int c = 0; c < 128; c++)
            u = fmaf(sums[c], dot(q, channels_of(moments + (1 + c) * 128)), u);
        u /= count;
    } else {
        channels squares;
        DF_UNROLL for (int i = 0; i < 32; i++)
        {
            squares.at[i / 8][i % 8] = q.at[i / 8][i % 8] * q.at[i / 8][i % 8];
        }
        u = dot(squares, channels_of(moments + 128));
    }
    u = fmaxf(across_lanes<adding, 4>(u), 0);
    return TO_BASE_2 * across_lanes<adding, 4>(dot(q, channels_of(moments))) +
           a.tau * sqrtf(TO_BASE_2 * TO_BASE_2 * u + 1e-6f);
}

/* A warp scores sixteen blocks of queries on tensor cores. Their means are rounded to BF16, as
 * upstream's are. The thresholds use the same rounded means, so an offset of the keys cancels. */
DF_KERNEL(32) df_route(const df_route_arguments a)
{
    const long query_blocks = blocks_of(a.queries), key_blocks = blocks_of(a.keys);
    const long words = (key_blocks + 31) / 32;
    const int g = threadIdx.x / 4, t = threadIdx.x % 4;
    const long first = (long)blockIdx.x * DF_ROUTED_BLOCKS + g;
    unsigned means[8][4];
    float thresholds[2];
    DF_UNROLL for (int r = 0; r < 2; r++)
    {
        const long block = min(first + 8 * r, query_blocks - 1);
        const float *sums = head_of<float>(a.blocks, block, blockIdx.y);
        const float count = rows_in_block(a.queries, block), share = 1 / count;
        channels q = channels_of(sums);
        DF_UNROLL for (int i = 0; i < 16; i++)
        {
            float *pair = &q.at[i / 4][i % 4 * 2];
            const unsigned bits = pack_bf16(pair[0] * share, pair[1] * share);
            means[i / 2][i % 2 * 2 + r] = bits;
            pair[0] = __uint_as_float(bits << 16);
            pair[1] = __uint_as_float(bits & ~0xffffu);
        }
        thresholds[r] = threshold(a, q, sums, count);
    }

    int *routes = a.routes + (blockIdx.y * query_blocks + first) * (1 + words), counts[2] = {};
    for (long word = 0; word < words; word++) {
        unsigned bits[2] = {};
        DF_UNROLL for (int tile = 0; tile < 4; tile++)
        {
            const long base = 32 * word + 8 * tile;
            const uint4 *key =
                head_of<uint4>(a.centroids, min(base + g, key_blocks - 1), blockIdx.y);
            float scores[4] = {};
            DF_UNROLL for (int i = 0; i < 4; i++)
            {
                const uint4 k = key[i * 4 + t];
                tensor_core<DF_CODES_BF16>::add(scores, means[2 * i], k.x, k.y);
                tensor_core<DF_CODES_BF16>::add(scores, means[2 * i + 1], k.z, k.w);
            }
            DF_UNROLL for (int c = 0; c < 4; c++)
            {
                const long i = first + c / 2 * 8, j = base + 2 * t + c % 2;
                const bool exact = TO_BASE_2 * scores[c] > thresholds[c / 2] ||
                                   (i - j <= 1 && j - i <= 1) || min(i, j) < a.prefix_blocks;
                bits[c / 2] |= (unsigned)(exact && j < key_blocks) << (j & 31);
            }
        }
        DF_UNROLL for (int r = 0; r < 2; r++)
        {
            bits[r] |= __shfl_xor_sync(ALL_LANES, bits[r], 1);
            bits[r] |= __shfl_xor_sync(ALL_LANES, bits[r], 2);
            counts[r] += __popc(bits[r]);
            if (t == r && first + 8 * r < query_blocks) {
                routes[8 * r * (1 + words) + 1 + word] = (int)bits[r];
                if (word == words - 1)
                    routes[8 * r * (1 + words)] = counts[r];
            }
        }
    }
}
