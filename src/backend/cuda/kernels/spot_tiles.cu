/* The plain kernels of the spot checks of VSA's own phases. They follow graph/attention.h, and
 * share no code with the kernels that they check. A thread block takes one sampled row of one head
 * of the result, and a thread one value of that. */

/* How far a sum in F32 may be off, as a share of the sum of its terms' magnitudes. */
#define SUM_STEP 1e-4f

DF_FN long sampled(const df_spot_tiles_arguments &a)
{
    return a.sample[blockIdx.x];
}

template <typename T> DF_FN const T *line(df_heads_view view, long row)
{
    return head_of<T>(view, row, blockIdx.y);
}

DF_FN void report(const df_spot_tiles_arguments &a, df_spot_value value)
{
    a.values[((long)blockIdx.x * gridDim.y + blockIdx.y) * 128 + threadIdx.x] = value;
}

/* This thread's among `count`, from the first to the last. */
DF_FN int spread(int count)
{
    return (int)(threadIdx.x * (count - 1L) / 127);
}

DF_KERNEL(128) df_spot_tile_rows(const df_spot_tiles_arguments a)
{
    const int row = a.table.row_in_slot[sampled(a)];
    report(a, {widen(line<bf16>(a.out, sampled(a))[threadIdx.x]),
               row < 0 ? 0 : widen(line<bf16>(a.in[0], row)[threadIdx.x]), 0});
}

DF_KERNEL(128) df_spot_tile_means(const df_spot_tiles_arguments a)
{
    float sum = 0, size = 0, rows = 0;
    for (long block = sampled(a) * a.tile_blocks; block / a.tile_blocks == sampled(a); block++) {
        const float term = line<float>(a.in[0], block)[threadIdx.x];
        sum += term;
        size += fabsf(term);
        rows += a.table.blocks[block].rows;
    }
    report(a, {line<float>(a.out, sampled(a))[threadIdx.x], sum / rows, size / rows * SUM_STEP});
}

DF_KERNEL(128) df_spot_tile_scores(const df_spot_tiles_arguments a)
{
    const int key = spread(a.tiles);
    float sum = 0, size = 0;
    _Pragma("unroll 1") for (int c = 0; c < 128; c++)
    {
        const float term = line<float>(a.in[0], sampled(a))[c] * line<float>(a.in[1], key)[c] *
                           (1.442695f / sqrtf(128));
        sum += term;
        size += fabsf(term);
    }
    report(a, {line<float>(a.out, sampled(a))[key], sum, size * SUM_STEP});
}

/* Scores that are not numbers have no order, and the check of the stage's results will say so. */
DF_KERNEL(128) df_spot_keep_tiles(const df_spot_tiles_arguments a)
{
    const int block = spread(a.tiles * a.tile_blocks), tile = block / a.tile_blocks;
    const df_block_entry entry = a.table.blocks[block];
    const float *scores = line<float>(a.in[0], sampled(a) / a.tile_blocks);
    int first = 0, better = 0;
    while (first + a.table.blocks[first * a.tile_blocks].part_tiles <= tile)
        first += a.table.blocks[first * a.tile_blocks].part_tiles;
    bool ordered = true;
    _Pragma("unroll 1") for (int t = first; t < first + entry.part_tiles; t++)
    {
        better += scores[t] > scores[tile] || (scores[t] == scores[tile] && t < tile);
        ordered &= scores[t] == scores[t];
    }
    const bool dense = !entry.kept || !a.table.blocks[sampled(a)].kept;
    const float got = line<unsigned>(a.out, sampled(a))[1 + block / 32] >> block % 32 & 1;
    report(a, {got, ordered ? (float)(entry.rows && (dense || better < entry.kept)) : got, 0});
}

DF_KERNEL(128) df_spot_coarse(const df_spot_tiles_arguments a)
{
    const float *scores = line<float>(a.in[0], sampled(a));
    float peak = -DF_INFINITY, total = 0, sum = 0, size = 0;
    _Pragma("unroll 1") for (int t = 0; t < a.tiles; t++)
    {
        peak = fmaxf(peak, scores[t]);
    }
    _Pragma("unroll 1") for (int t = 0; t < a.tiles; t++)
    {
        const float weight = exp2f(scores[t] - peak), value = line<float>(a.in[1], t)[threadIdx.x];
        total += weight;
        sum += weight * value;
        size += weight * fabsf(value);
    }
    report(a, {line<float>(a.out, sampled(a))[threadIdx.x], sum / total, size / total * SUM_STEP});
}

/* `in` is the main loop's result and, if there is a gate, the coarse term and that. */
DF_KERNEL(128) df_spot_untile(const df_spot_tiles_arguments a)
{
    const int slot = a.table.slot_of_row[a.first_row + sampled(a)], c = threadIdx.x;
    const float fine = widen(line<bf16>(a.in[0], slot)[c]);
    const float term = !a.in[1].data ? 0
                                     : line<float>(a.in[1], slot / 64 / a.tile_blocks)[c] *
                                           widen(line<bf16>(a.in[2], sampled(a))[c]);
    report(a, {widen(line<bf16>(a.out, sampled(a))[c]), fine + term,
               (fabsf(fine) + fabsf(term)) * DF_BF16_STEP});
}
