/* VSA's own phases; graph/attention.h defines them, and graph/tiling.h the table. Variant: GATED,
 * for df_untile. Heads lie along y. Scores are F32 throughout, since they decide what is kept. */
#define TO_BASE_2 ((float)(1.4426950408889634 / sqrt(128.0)))

/* Row `tile` of this head, in a dense tensor [H, tiles, width]. */
template <typename T> DF_FN T *line_of(T *tensor, const df_select_arguments &a, int tile, int width)
{
    return tensor + ((long)blockIdx.y * a.tiles + tile) * width;
}

/* A thread block takes a block of one part, and a thread a slot. */
DF_KERNEL(DF_BLOCK_ROWS) df_fill_table(const df_table_arguments a)
{
    const int block = a.first_block + blockIdx.x, first = blockIdx.x % a.tile_blocks * 64;
    int tile = blockIdx.x / a.tile_blocks, place = first + threadIdx.x;
    int row = a.first_row, stride = 1, rows = 1;
    DF_UNROLL for (int axis = 2; axis >= 0; axis--)
    {
        const int boxes = (a.grid[axis] + a.box[axis] - 1) / a.box[axis];
        const int start = tile % boxes * a.box[axis], side = min(a.box[axis], a.grid[axis] - start);
        row += (start + place % side) * stride;
        tile /= boxes;
        place /= side;
        stride *= a.grid[axis];
        rows *= side;
    }
    const int slot = 64 * block + threadIdx.x;
    a.table.row_in_slot[slot] = place == 0 ? row : -1;
    if (place == 0)
        a.table.slot_of_row[row] = slot;
    if (threadIdx.x == 0)
        a.table.blocks[block] = {min(max(rows - first, 0), 64), a.part_tiles, a.kept, rows};
}

/* A warp takes a tile. */
DF_KERNEL(256) df_tile_means(const df_select_arguments a)
{
    const int tile = (int)(thread_number() / 32), lane = threadIdx.x % 32;
    if (tile >= a.tiles)
        return;
    float4 sum = {};
    for (int block = tile * a.tile_blocks; block < (tile + 1) * a.tile_blocks; block++)
        sum = combined<adding>(sum, head_of<float4>(a.sums, block, blockIdx.y)[lane]);
    const float n = (float)a.table.blocks[tile * a.tile_blocks].tile_rows;
    ((float4 *)line_of((float *)a.out, a, tile, 128))[lane] =
        make_float4(sum.x / n, sum.y / n, sum.z / n, sum.w / n);
}

/* The two products take DF_SCORED_TILES tiles of queries a thread block. Those past the end repeat
 * the last, and are not written. */
DF_FN int query_tile(const df_select_arguments &a, int i)
{
    return min((int)blockIdx.x * DF_SCORED_TILES + i, a.tiles - 1);
}

/* Adds to each sum the product of `x` with four neighbours in its line of `shared`. */
DF_FN void add_products(float (&sums)[DF_SCORED_TILES], const float (*shared)[128], int at,
                        float4 x)
{
    DF_UNROLL for (int i = 0; i < DF_SCORED_TILES; i++)
    {
        const float4 y = *(const float4 *)&shared[i][at];
        sums[i] = fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sums[i]))));
    }
}

/* A thread takes every 128th tile of keys. */
DF_KERNEL(128) df_tile_scores(const df_select_arguments a)
{
    __shared__ __align__(16) float queries[DF_SCORED_TILES][128];
    for (int i = 0; i < DF_SCORED_TILES; i++)
        queries[i][threadIdx.x] = line_of(a.first, a, query_tile(a, i), 128)[threadIdx.x];
    __syncthreads();
    for (int key = threadIdx.x; key < a.tiles; key += 128) {
        const float4 *mean = (const float4 *)line_of(a.second, a, key, 128);
        float sums[DF_SCORED_TILES] = {};
        _Pragma("unroll 2") for (int c = 0; c < 128; c += 4)
        {
            add_products(sums, queries, c, mean[c / 4]);
        }
        DF_UNROLL for (int i = 0; i < DF_SCORED_TILES; i++)
        {
            if (blockIdx.x * DF_SCORED_TILES + i < a.tiles)
                line_of((float *)a.out, a, query_tile(a, i), a.tiles)[key] = TO_BASE_2 * sums[i];
        }
    }
}

struct highest {
    DF_FN float combine(float a, float b)
    {
        return fmaxf(a, b);
    }
};

/* The keys come 128 at a time. Each thread weighs one of them, and then adds up its channel. */
DF_KERNEL(128) df_coarse(const df_select_arguments a)
{
    __shared__ __align__(16) float weights[DF_SCORED_TILES][128];
    __shared__ float peaks[DF_SCORED_TILES], totals[DF_SCORED_TILES];
    const int lane = threadIdx.x % 32, own = min(DF_SCORED_TILES, a.tiles - query_tile(a, 0));
    for (int i = threadIdx.x / 32; i < DF_SCORED_TILES; i += 4) {
        const float *scores = line_of(a.first, a, query_tile(a, i), a.tiles);
        float peak = -DF_INFINITY, total = 0;
        for (int key = lane; key < a.tiles; key += 32)
            peak = fmaxf(peak, scores[key]);
        peak = across_lanes<highest>(peak);
        for (int key = lane; key < a.tiles; key += 32)
            total += power_of_two(scores[key] - peak);
        total = across_lanes<adding>(total);
        if (lane == 0)
            peaks[i] = peak, totals[i] = total;
    }
    const float *values = line_of(a.second, a, 0, 128) + threadIdx.x;
    float sums[DF_SCORED_TILES] = {};
    for (int first = 0; first < a.tiles; first += 128) {
        const int key = first + threadIdx.x, last = a.tiles - 1;
        __syncthreads();
        for (int i = 0; i < DF_SCORED_TILES; i++)
            weights[i][threadIdx.x] =
                key > last
                    ? 0
                    : power_of_two(line_of(a.first, a, query_tile(a, i), a.tiles)[key] - peaks[i]);
        __syncthreads();
        for (int j = first; j < min(first + 128, a.tiles); j += 4)
            add_products(sums, weights, j - first,
                         make_float4(values[128 * j], values[128 * min(j + 1, last)],
                                     values[128 * min(j + 2, last)],
                                     values[128 * min(j + 3, last)]));
    }
    DF_UNROLL for (int i = 0; i < DF_SCORED_TILES; i++)
    {
        if (i < own)
            line_of((float *)a.out, a, query_tile(a, i), 128)[threadIdx.x] = sums[i] / totals[i];
    }
}

/* Ranks are ordered as the scores are, and those of equal scores against their tiles. */
DF_FN unsigned long rank_of(const float *scores, int tile)
{
    const unsigned bits = __float_as_uint(scores[tile] + 0.0f);
    return (unsigned long)(bits >> 31 ? ~bits : bits | 0x80000000u) << 32 | ~(unsigned)tile;
}

/* A rank that exactly `kept` of the tiles from `first` to before `end` reach, found bit by bit. */
DF_FN unsigned long least_rank(const float *scores, int first, int end, int kept)
{
    unsigned long least = 0;
    int reaching = end - first;
    for (int bit = 63; reaching > kept; bit--) {
        const unsigned long tried = least | 1ul << bit;
        int count = 0;
        for (int base = first; base < end; base += 32) {
            const int tile = base + threadIdx.x % 32;
            count += __popc(__ballot_sync(ALL_LANES, tile < end && rank_of(scores, tile) >= tried));
        }
        if (count >= kept)
            least = tried, reaching = count;
    }
    return least;
}

/* A warp takes a block of queries, and goes through the parts. Those may share a word. */
DF_KERNEL(256) df_keep_tiles(const df_select_arguments a)
{
    const int own = (int)(thread_number() / 32), lane = threadIdx.x % 32, each = a.tile_blocks;
    const int blocks = a.tiles * each, words = 1 + (blocks + 31) / 32;
    if (own >= blocks)
        return;
    const float *scores = line_of(a.first, a, own / each, a.tiles);
    unsigned *routes = (unsigned *)a.out + ((long)blockIdx.y * blocks + own) * words;
    unsigned count = 0, bits = 0;
    for (int first = 0, end; first < a.tiles; first = end) {
        const df_block_entry part = a.table.blocks[first * each];
        end = first + part.part_tiles;
        const unsigned long least =
            part.kept && a.table.blocks[own].kept ? least_rank(scores, first, end, part.kept) : 0;
        for (int word = first * each / 32; 32 * word < end * each; word++) {
            const int block = 32 * word + lane, tile = block / each;
            const unsigned taken = __ballot_sync(ALL_LANES, tile >= first && tile < end &&
                                                                a.table.blocks[block].rows &&
                                                                rank_of(scores, tile) >= least);
            count += __popc(taken);
            bits = 32 * word < first * each ? bits | taken : taken;
            if (lane == 0)
                routes[1 + word] = bits;
        }
    }
    if (lane == 0)
        routes[0] = count;
}

/* A thread takes eight channels. Heads count fastest. */
DF_KERNEL(256) df_untile(const df_untile_arguments a)
{
    const long row = thread_number() / 16 / a.heads, head = thread_number() / 16 % a.heads;
    const int channel = threadIdx.x % 16 * 8;
    if (row >= a.rows)
        return;
    const int slot = a.slot_of_row[row];
    float fine[8], gate[8], coarse[8];
    load(fine, head_of<bf16>(a.fine, slot, head) + channel);
    if (GATED) {
        load(gate, head_of<bf16>(a.gate, row, head) + channel);
        load(coarse, head_of<float>(a.coarse, slot / a.tile_slots, head) + channel);
        DF_UNROLL for (int j = 0; j < 8; j++)
        {
            fine[j] = fmaf(gate[j], coarse[j], fine[j]);
        }
    }
    store(head_of<bf16>(a.out, row, head) + channel, fine);
}
