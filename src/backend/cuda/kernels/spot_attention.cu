/* The plain kernels of attention's spot checks. They follow graph/attention.h, in F32 and without
 * tensor cores, and share no code with the kernels that they check. A thread block takes one
 * sampled row of one head. Variants: one of ROWS (the size of a head), CODES (V's), QUANTISER
 * (its codes) and SUMMARY, for the kernel.
 *
 * A result's slack is how far the rounding of the softmax weights may move it, so that values
 * which cancel are not taken for a fault. */

#define LOWEST (-1e30f) /* below every score, yet finite */

DF_FN float rounded_to_bf16(float value)
{
    return widen((bf16)pack_bf16(value, 0));
}

/* Channel `c` of a row after the norm and RoPE. `squares` is the sum over the row. */
DF_FN float normed(const bf16 *x, const df_rope_tables &rope, long row, int c, float squares)
{
    const float factor = 1 / sqrtf(squares / 128 + rope.epsilon);
    const float own = widen(x[c]) * factor * rope.weight[c];
    if (c >= 2 * rope.pairs)
        return rounded_to_bf16(own);
    const bool low = c < rope.pairs;
    const int pair = low ? c : c - rope.pairs, partner = low ? c + rope.pairs : pair;
    const float other = widen(x[partner]) * factor * rope.weight[partner];
    return rounded_to_bf16(own * row_of<float>(rope.cosines, row)[pair] +
                           (low ? -other : other) * row_of<float>(rope.sines, row)[pair]);
}

DF_FN bool is_routed(const df_spot_attention_arguments &a, long query, long block)
{
    return !a.routes.data ||
           head_of<unsigned>(a.routes, query / 64, blockIdx.y)[1 + block / 32] >> block % 32 & 1;
}

/* Of a block of `a.keys` rows, or of VSA's slots. */
DF_FN int rows_in(const df_spot_attention_arguments &a, long block)
{
    return a.table.blocks ? a.table.blocks[block].rows : (int)min(a.keys - 64 * block, 64L);
}

/* Where a phase puts a row, and the row that it puts in a place. */
DF_FN long place_of(const df_spot_attention_arguments &a, long row)
{
    return a.table.blocks ? a.table.slot_of_row[row] : row;
}

DF_FN long row_at(const df_spot_attention_arguments &a, long place)
{
    return a.table.blocks ? a.table.row_in_slot[place] : place;
}

DF_FN void report(const df_spot_attention_arguments &a, int size, int c, df_spot_value value)
{
    a.values[((long)blockIdx.x * gridDim.y + blockIdx.y) * size + c] = value;
}

/* `out` is absent where only the exact result is wanted. */
DF_FN void report_result(const df_spot_attention_arguments &a, int size, int c, float sum,
                         float variance, float factor)
{
    const float got =
        a.out.data ? widen(head_of<bf16>(a.out, a.sample[blockIdx.x], blockIdx.y)[c]) : 0;
    report(a, size, c, {got, sum * factor, sqrtf(variance) * factor + fabsf(got) * DF_BF16_STEP});
}

#ifdef ROWS
enum { OWN = (ROWS + 31) / 32, WARPS = 8 };

/* A warp's part of the softmax. A lane has every 32nd channel. */
struct partial {
    float peak, total, sums[OWN], variances[OWN];
};

DF_FN void read_row(float (&v)[OWN], df_heads_view view, long row, unsigned head)
{
    DF_UNROLL for (unsigned i = 0, c = threadIdx.x % 32; i < OWN; i++, c += 32)
    {
        v[i] = c < ROWS ? widen(head_of<bf16>(view, row, head)[c]) : 0;
    }
}

DF_FN float dot(const float (&x)[OWN], const float (&y)[OWN])
{
    float sum = 0;
    DF_UNROLL for (int i = 0; i < OWN; i++)
    {
        sum = fmaf(x[i], y[i], sum);
    }
    return across_lanes<adding>(sum);
}

DF_FN void read_normed(float (&v)[OWN], df_heads_view view, const df_rope_tables &rope, long row,
                       unsigned head)
{
    read_row(v, view, row, head);
    if (ROWS != 128 || !rope.weight)
        return;
    const float squares = dot(v, v);
    DF_UNROLL for (int i = 0; i < OWN; i++)
    {
        v[i] =
            normed(head_of<bf16>(view, row, head), rope, row, threadIdx.x % 32 + 32 * i, squares);
    }
}

/* A key that stands for `count` keys. */
DF_FN void add_key(partial &p, float score, float count, const float (&v)[OWN])
{
    const float peak = fmaxf(p.peak, score);
    const float shrink = expf(p.peak - peak), weight = count * expf(score - peak);
    p.peak = peak;
    p.total = fmaf(p.total, shrink, weight);
    DF_UNROLL for (int i = 0; i < OWN; i++)
    {
        const float term = weight * v[i], doubt = term * DF_BF16_STEP;
        p.sums[i] = fmaf(p.sums[i], shrink, term);
        p.variances[i] = fmaf(p.variances[i], shrink * shrink, doubt * doubt);
    }
}

/* Exact attention, or with `routes` Sol or VSA. The warps take the blocks of keys in turn. */
DF_KERNEL(32 * WARPS) df_spot_attention(const df_spot_attention_arguments a)
{
    __shared__ float peaks[WARPS], totals[WARPS], sums[WARPS][32 * OWN], variances[WARPS][32 * OWN];
    const unsigned warp = threadIdx.x / 32, lane = threadIdx.x % 32, head = blockIdx.y / a.group;
    const long query = a.first_row + a.sample[blockIdx.x], keys = min(a.keys, a.seen + query);
    float q[OWN], k[OWN], v[OWN];
    partial p = {LOWEST};
    read_normed(q, a.q, a.q_rope, query, blockIdx.y);
    for (long block = warp; 64 * block < keys; block += WARPS) {
        const bool exact = is_routed(a, query, block);
        const int count = (int)min(keys - 64 * block, (long)rows_in(a, block));
        _Pragma("unroll 1") for (int i = 0; i < (exact ? count : !a.table.blocks); i++)
        {
            const long row = exact ? 64 * block + i : block;
            read_normed(k, exact ? a.k : a.k_centroids, a.k_rope, row, head);
            read_row(v, exact ? a.v : a.v_centroids, row, head);
            add_key(p, dot(q, k) * (float)(1 / sqrt((double)ROWS)), exact ? 1 : count, v);
        }
    }
    if (lane == 0)
        peaks[warp] = p.peak, totals[warp] = p.total;
    DF_UNROLL for (int i = 0; i < OWN; i++)
    {
        sums[warp][lane + 32 * i] = p.sums[i];
        variances[warp][lane + 32 * i] = p.variances[i];
    }
    __syncthreads();
    const unsigned c = threadIdx.x;
    if (c >= ROWS)
        return;
    float peak = LOWEST, total = 0, sum = 0, variance = 0;
    for (int w = 0; w < WARPS; w++)
        peak = fmaxf(peak, peaks[w]);
    for (int w = 0; w < WARPS; w++) {
        const float share = expf(peaks[w] - peak);
        total += share * totals[w];
        sum += share * sums[w][c];
        variance += share * share * variances[w][c];
    }
    report_result(a, ROWS, c, sum, variance, 1 / total);
}
#endif

template <int VALUES> DF_FN int key_in_slot(int slot)
{
    return VALUES == DF_CODES_F16 ? slot : (slot & ~14) | (slot & 2) << 2 | (slot & 12) >> 1;
}

DF_FN float scale_of(const char *block, long row)
{
    return ((const float *)(block + DF_PACKED_SCALES))[row % 64];
}

/* Where byte `at` of a line of codes lies. A line's runs of 16 bytes change places, by the number
 * of the 128 bytes that hold it. */
DF_FN const char *byte_of(const char *codes, int line_bytes, int line, int at)
{
    const int runs = line_bytes / 16, turn = line * line_bytes / 128 % runs;
    return codes + line * line_bytes + (at / 16 ^ turn) * 16 + at % 16;
}

DF_FN const signed char *code_of(const char *block, long row, int channel)
{
    return (const signed char *)byte_of(block + DF_PACKED_CODES, 128, row % 64, channel);
}

/* The code of V in the low bits of `bits`. */
template <int VALUES> DF_FN float value_of(unsigned bits)
{
    if (VALUES == DF_CODES_INT8)
        return (int)(bits & 0xff) - 128;
    return VALUES == DF_CODES_E4M3 ? df_unpack_e4m3(bits & 0xff) : df_unpack_f16(bits & 0xffff);
}

/* What a code of V is multiplied by. */
DF_FN float value_step(const df_spot_attention_arguments &a, int c)
{
    return a.head_stats[blockIdx.y * (DF_STATS_BYTES / 4L) + 128 + c] / a.limit;
}

#ifdef CODES
enum { INTEGERS = CODES == DF_CODES_INT8, CODE_BITS = CODES == DF_CODES_F16 ? 16 : 8 };

DF_FN float rounded_weight(float p)
{
    if (INTEGERS)
        return rintf(p);
    return CODES == DF_CODES_E4M3 ? df_unpack_e4m3(pack_e4m3(p, 0) & 0xff)
                                  : df_unpack_f16(pack_f16(p, 0) & 0xffff);
}

DF_FN float code_in(const uint4 &four, int i)
{
    const int word = i * CODE_BITS / 32;
    const unsigned bits = (word == 0   ? four.x
                           : word == 1 ? four.y
                           : word == 2 ? four.z
                                       : four.w) >>
                          i * CODE_BITS % 32;
    return value_of<CODES>(bits);
}

/* The score, in base 2, of key `j` of a block of keys or of centroids. */
DF_FN float score_of(const df_spot_attention_arguments &a, long query, long block, bool centroids,
                     int j)
{
    const long key = 64 * block + j, left = centroids ? a.keys - 64 * key : rows_in(a, block) - j;
    if (left <= 0 || (centroids && is_routed(a, query, key)))
        return -DF_INFINITY;
    const char *q = head_of<char>(a.q, query / 64, blockIdx.y);
    const char *k = head_of<char>(centroids ? a.k_centroids : a.k, block, blockIdx.y);
    int sum = 0;
    DF_UNROLL for (int i = 0; i < 8; i++)
    {
        const int4 x = *(const int4 *)code_of(q, query, 16 * i),
                   y = *(const int4 *)code_of(k, j, 16 * i);
        sum = __dp4a(x.x, y.x, __dp4a(x.y, y.y, __dp4a(x.z, y.z, __dp4a(x.w, y.w, sum))));
    }
    const float score = (float)sum * scale_of(q, query) * scale_of(k, j) *
                        (float)(1.4426950408889634 / sqrt(128.0));
    return centroids ? score + log2f((float)min(left, 64L)) : score;
}

struct highest {
    DF_FN float combine(float a, float b)
    {
        return fmaxf(a, b);
    }
};

/* Of the 128 threads' scores. */
DF_FN float top_of_block(float score)
{
    __shared__ float of_warp[4];
    score = across_lanes<highest>(fmaxf(score, LOWEST));
    if (threadIdx.x % 32 == 0)
        of_warp[threadIdx.x / 32] = score;
    __syncthreads();
    return across_lanes<highest, 4>(of_warp[threadIdx.x % 4]);
}

/* Adds the thread's channel of a block of values. */
DF_FN void add_values(float &sum, float &variance, const float2 *weights, const char *block)
{
    _Pragma("unroll 1") for (int first = 0; first < 64; first += 128 / CODE_BITS)
    {
        const uint4 four =
            *(const uint4 *)byte_of(block, 8 * CODE_BITS, threadIdx.x, first * CODE_BITS / 8);
        DF_UNROLL for (int i = 0; i < 128 / CODE_BITS; i++)
        {
            const float2 weight = weights[first + key_in_slot<CODES>(i)];
            const float v = code_in(four, i), doubt = weight.y * v;
            sum = fmaf(weight.x, v, sum);
            variance = fmaf(doubt, doubt, variance);
        }
    }
}

/* The first block of keys, or of centroids, from `block` on that the query takes; or their `count`.
 */
DF_FN long next_taken(const df_spot_attention_arguments &a, long query, bool centroids, long block,
                      long count)
{
    while (block < count && !centroids && !is_routed(a, query, block))
        block++;
    return min(block, count);
}

/* The main loop on codes, which takes one or two blocks `together`. Each thread weighs a key of
 * them, and then adds up its channel. */
DF_KERNEL(128) df_spot_coded_attention(const df_spot_attention_arguments a)
{
    __shared__ float2 weights[128]; /* and how far each may be from the tested kernel's */
    const long query = a.first_row + a.sample[blockIdx.x], blocks = (a.keys + 63) / 64;
    const int c = threadIdx.x;
    float peak = LOWEST, total = 0, sum = 0, variance = 0;
    for (int centroids = 0; centroids < (a.k_centroids.data ? 2 : 1); centroids++) {
        const long count = centroids ? (blocks + 63) / 64 : blocks;
        for (long first = next_taken(a, query, centroids, 0, count); first < count;) {
            const long second =
                a.together == 2 ? next_taken(a, query, centroids, first + 1, count) : count;
            const long own = c < 64 ? first : second;
            const float score =
                own < count ? score_of(a, query, own, centroids, c % 64) : -DF_INFINITY;
            const float top = top_of_block(score), shrink = exp2f(peak - fmaxf(peak, top));
            peak = fmaxf(peak, top);
            const float p = INTEGERS ? 255 * exp2f(score - top)
                                     : exp2f(score - peak + (CODE_BITS == 8 ? 8.807f : 0));
            const float gain = INTEGERS ? exp2f(top - peak) : 1, weight = rounded_weight(p);
            /* A weight that is almost a tie may be rounded either way. */
            const float tie = rounded_weight(p * 1.001f) - rounded_weight(p * 0.999f);
            weights[c] = make_float2(gain * weight, gain * (tie + p * DF_BF16_STEP));
            /* Its barriers also order the writes of the weights and their reads. */
            total = total * shrink + across_block<adding>(INTEGERS ? gain * weight : p);
            sum *= shrink;
            variance *= shrink * shrink;
            const df_heads_view values = centroids ? a.v_centroids : a.v;
            add_values(sum, variance, weights, head_of<char>(values, first, blockIdx.y));
            if (second < count)
                add_values(sum, variance, weights + 64, head_of<char>(values, second, blockIdx.y));
            first = next_taken(a, query, centroids, (a.together == 2 ? second : first) + 1, count);
        }
    }
    report_result(a, 128, c, sum, variance, value_step(a, c) / total);
}
#endif

/* For a block of 128 threads: the thread's channel of a row of `k`, after any norm and RoPE. */
DF_FN float own_channel(const df_spot_attention_arguments &a, long row)
{
    const bf16 *from = head_of<bf16>(a.k, row, blockIdx.y);
    const float x = widen(from[threadIdx.x]);
    return a.k_rope.weight ? normed(from, a.k_rope, row, threadIdx.x, across_block<adding>(x * x))
                           : x;
}

#ifdef QUANTISER
/* No value of a block exceeds its longest row, rotated or not. So a scale that is far too large
 * cannot pass as slack. */
DF_FN float largest_step(const df_spot_attention_arguments &a, long block, float mean)
{
    float squares = 0;
    for (int i = 0; i < rows_in(a, block); i++) {
        const float x = own_channel(a, row_at(a, 64 * block + i)) - mean;
        squares = fmaxf(squares, across_block<adding>(x * x));
    }
    return fmaxf(sqrtf(squares), 1e-7f) / 127;
}

/* Holds the codes in `out` against the rows in `k` that they were made from. A thread takes a
 * channel. The slack is a step of the codes, and one of the BF16 that the norm rounds to. */
DF_KERNEL(128) df_spot_quantised_rows(const df_spot_attention_arguments a)
{
    __shared__ float signed_row[128];
    const long row = a.sample[blockIdx.x];
    const int c = threadIdx.x;
    const float mean = a.head_stats ? a.head_stats[blockIdx.y * (DF_STATS_BYTES / 4L) + c] : 0;
    float x = own_channel(a, row), size = fabsf(x);
    x -= mean;
    if (QUANTISER == DF_CODES_INT8) {
        const unsigned signs = c < 32   ? a.signs[0]
                               : c < 64 ? a.signs[1]
                               : c < 96 ? a.signs[2]
                                        : a.signs[3];
        signed_row[c] = signs >> c % 32 & 1 ? x : -x;
        size = sqrtf(across_block<adding>(size * size) / 128);
        x = 0;
        for (int other = 0; other < 128; other++)
            x += __popc(other & c) % 2 ? -signed_row[other] : signed_row[other];
        x /= sqrtf(128);
    }
    const long place = place_of(a, row);
    const char *block = head_of<char>(a.out, place / 64, blockIdx.y);
    const float step = scale_of(block, place),
                slack = fminf(step, largest_step(a, place / 64, mean));
    report(a, 128, c, {*code_of(block, place, c) * step, x, slack + size * DF_BF16_STEP});
}

/* The same for V. A step of E4M3 is at most an eighth of the value, or that of its subnormals. */
DF_KERNEL(128) df_spot_quantised_values(const df_spot_attention_arguments a)
{
    const long row = a.sample[blockIdx.x], place = place_of(a, row);
    const int c = threadIdx.x;
    int slot = 0;
    while (key_in_slot<QUANTISER>(slot) != place % 64)
        slot++;
    const int size = QUANTISER == DF_CODES_F16 ? 2 : 1;
    const char *code =
        byte_of(head_of<char>(a.out, place / 64, blockIdx.y), 64 * size, c, slot * size);
    const unsigned bits = size == 2 ? *(const unsigned short *)code : *code;
    const float x = widen(head_of<bf16>(a.k, row, blockIdx.y)[c]), step = value_step(a, c);
    const float slack = QUANTISER == DF_CODES_INT8 ? step : fabsf(x) / 8 + step / 512;
    report(a, 128, c, {value_of<QUANTISER>(bits) * step, x, slack + a.least_peak});
}
#endif

#ifdef SUMMARY
/* A thread takes a channel. A sum may be off by a step of each of its terms. */
struct summary {
    float sum, size, peak;
};

DF_FN void add_term(summary &s, float term, float peak)
{
    s.sum += term;
    s.size += fabsf(term);
    s.peak = peak > s.peak || peak != peak ? peak : s.peak;
}

DF_FN void report_stats(const df_spot_attention_arguments &a, const float *got, summary s,
                        float count)
{
    const int c = threadIdx.x;
    report(a, 256, c, {got[c], s.sum / count, s.size / count * DF_BF16_STEP});
    report(a, 256, 128 + c, {got[128 + c], s.peak, s.peak * DF_BF16_STEP});
}

/* Takes the block of the sampled row. */
DF_KERNEL(128) df_spot_block_stats(const df_spot_attention_arguments a)
{
    const long block = place_of(a, a.sample[blockIdx.x]) / 64;
    summary s = {};
    for (int i = 0; i < rows_in(a, block); i++) {
        const float x = own_channel(a, row_at(a, 64 * block + i));
        add_term(s, x, fabsf(x));
    }
    report_stats(a, head_of<float>(a.out, block, blockIdx.y), s, 1);
}

DF_KERNEL(128) df_spot_head_stats(const df_spot_attention_arguments a)
{
    summary s = {};
    for (long block = 0; 64 * block < a.keys; block++) {
        const float *stats = head_of<float>(a.k, block, blockIdx.y);
        add_term(s, stats[threadIdx.x], stats[128 + threadIdx.x]);
    }
    report_stats(a, a.head_stats + blockIdx.y * (DF_STATS_BYTES / 4L), s, (float)a.real_keys);
}

DF_KERNEL(128) df_spot_centroids(const df_spot_attention_arguments a)
{
    const long block = a.sample[blockIdx.x];
    const int c = threadIdx.x;
    const float want =
        head_of<float>(a.k, block, blockIdx.y)[c] / (float)min(a.keys - 64 * block, 64L);
    report(a, 128, c,
           {widen(head_of<bf16>(a.out, block, blockIdx.y)[c]), want, fabsf(want) * DF_BF16_STEP});
}
#endif
