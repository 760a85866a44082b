/* Where the packed formats keep a column's bits. The host's C and the GPU's CUDA both compile this
 * text, so it includes nothing and uses only integers. */
#ifndef DF_FORMATS_CODES_H
#define DF_FORMATS_CODES_H

#ifdef __CUDACC__
#define DF_CODES_FN __device__ __forceinline__
#else
#define DF_CODES_FN static inline __attribute__((always_inline))
#endif

typedef enum df_format_id {
    DF_FORMAT_F32,
    DF_FORMAT_F16,
    DF_FORMAT_BF16,
    DF_FORMAT_INT8,
    DF_FORMAT_NVFP4,
    DF_FORMAT_FP8,
    /* No matrix unit reads those from here on, so a GPU expands them first. */
    DF_FORMAT_E5M2,
    DF_FORMAT_MXFP8,
    DF_FORMAT_W4A4,
    DF_FORMAT_W4A8,
    DF_FORMAT_W6A8,
    DF_FORMAT_NF4,
    DF_FORMAT_MLX,
    DF_FORMAT_FP8_BLOCK,
    DF_FORMAT_QUANTO,
    /* GGUF's blocks of 32 values, and then of 256. */
    DF_FORMAT_Q8_0,
    DF_FORMAT_Q4_0,
    DF_FORMAT_Q4_1,
    DF_FORMAT_Q5_0,
    DF_FORMAT_Q5_1,
    DF_FORMAT_Q2_K,
    DF_FORMAT_Q3_K,
    DF_FORMAT_Q4_K,
    DF_FORMAT_Q5_K,
    DF_FORMAT_Q6_K,
    DF_FORMAT_COUNT
} df_format_id;

enum { DF_MXFP8_BLOCK = 32, DF_CODEBOOK_SIZE = 16 };

/* Field k of a stream of bits that starts at each byte's low end. */
DF_CODES_FN int df_bit_field(const unsigned char *bytes, long k, int bits)
{
    const unsigned char *at = bytes + k * bits / 8;
    const int shift = (int)(k * bits % 8);
    return (at[0] | (shift + bits > 8 ? at[1] << 8 : 0)) >> shift & ((1 << bits) - 1);
}

/* W6A8 has all of a row's low nibbles, and then its pairs of high bits. */
DF_CODES_FN int df_six_bit_code(const unsigned char *row, long width, long k)
{
    return df_bit_field(row, k, 4) | df_bit_field(row + width / 2, k, 2) << 4;
}

/* The bits of the float that an E8M0 scale stands for. */
DF_CODES_FN unsigned df_e8m0_bits(unsigned code)
{
    return code << 23 | (code == 0 || code == 255 ? 1u << 22 : 0);
}

DF_CODES_FN long df_gguf_block_values(int format)
{
    return format < DF_FORMAT_Q2_K ? 32 : 256;
}

DF_CODES_FN long df_gguf_block_bytes(int format)
{
    const long sizes[] = {34, 18, 20, 22, 24, 84, 110, 144, 176, 210};
    return sizes[format - DF_FORMAT_Q8_0];
}

enum { DF_GGUF_RUN = 16 };

/* In every GGUF type, 16 neighbours share their scales and take the same bits of 16 neighbouring
 * bytes. Value j is (step * steps) * df_gguf_code(j) - floor * floors, in F32. */
typedef struct df_gguf_run {
    const unsigned char *low, *high;
    int low_shift, low_bits, high_shift, high_bits;
    int fifths; /* bit j is a fifth bit of code j */
    int flip, centre;
    unsigned step, floor; /* F16 */
    int steps, floors;
} df_gguf_run;

DF_CODES_FN int df_gguf_code(const df_gguf_run *r, int j)
{
    const int low = (r->low[j] ^ r->flip) >> r->low_shift & ((1 << r->low_bits) - 1);
    const int high = r->high_bits ? r->high[j] >> r->high_shift & ((1 << r->high_bits) - 1) : 0;
    return (low | (high | (r->fifths >> j & 1)) << r->low_bits) - r->centre;
}

DF_CODES_FN unsigned df_two_bytes(const unsigned char *at)
{
    return at[0] | (unsigned)at[1] << 8;
}

DF_CODES_FN void df_gguf_small_run(int format, const unsigned char *block, long n, df_gguf_run *r)
{
    const int floored = format == DF_FORMAT_Q4_1 || format == DF_FORMAT_Q5_1;
    const int five = format == DF_FORMAT_Q5_0 || format == DF_FORMAT_Q5_1;
    const unsigned char *body = block + (floored ? 4 : 2);
    r->step = df_two_bytes(block);
    r->steps = 1;
    if (format == DF_FORMAT_Q8_0) {
        r->low = body + 16 * n;
        r->low_bits = 8;
        r->flip = r->centre = 128;
        return;
    }
    r->low = body + (five ? 4 : 0);
    r->low_shift = 4 * (int)n;
    r->low_bits = 4;
    r->fifths = five ? (int)df_two_bytes(body + 2 * n) : 0;
    r->centre = floored ? 0 : 8 << five;
    r->floor = floored ? df_two_bytes(block + 2) : 0;
    r->floors = -floored;
}

/* Q4_K and Q5_K pack eight 6-bit steps and as many floors into 12 bytes. */
DF_CODES_FN void df_gguf_nibble_run(int five, const unsigned char *block, long n, df_gguf_run *r)
{
    const unsigned char *packed = block + 4;
    const long j = n / 2;
    r->step = df_two_bytes(block);
    r->floor = df_two_bytes(block + 2);
    r->steps = j < 4 ? packed[j] & 63 : (packed[j + 4] & 15) | packed[j - 4] >> 6 << 4;
    r->floors = j < 4 ? packed[j + 4] & 63 : packed[j + 4] >> 4 | packed[j] >> 6 << 4;
    r->low = block + (five ? 48 : 16) + n / 4 * 32 + n % 2 * 16;
    r->low_shift = (int)(j % 2 * 4);
    r->low_bits = 4;
    r->high = block + 16 + n % 2 * 16;
    r->high_shift = (int)j;
    r->high_bits = five;
}

/* Run `index` of a tensor's blocks. */
DF_CODES_FN df_gguf_run df_gguf_run_at(int format, const unsigned char *blocks, unsigned long index)
{
    const unsigned long runs = (unsigned long)df_gguf_block_values(format) / DF_GGUF_RUN;
    const unsigned char *block = blocks + (long)(index / runs) * df_gguf_block_bytes(format);
    const long n = (long)(index % runs);
    const long pairs = n / 8 * 32 + n % 2 * 16; /* where a field of 2-bit codes has this run's */
    const int pair_shift = (int)(n % 8 / 2 * 2);
    df_gguf_run r = {block, block};
    if (format < DF_FORMAT_Q2_K) {
        df_gguf_small_run(format, block, n, &r);
    } else if (format == DF_FORMAT_Q2_K) {
        r.low = block + 16 + pairs;
        r.low_shift = pair_shift;
        r.low_bits = 2;
        r.step = df_two_bytes(block + 80);
        r.floor = df_two_bytes(block + 82);
        r.steps = block[n] & 15;
        r.floors = block[n] >> 4;
    } else if (format == DF_FORMAT_Q3_K) {
        r.low = block + 32 + pairs;
        r.low_shift = pair_shift;
        r.low_bits = 2;
        r.high = block + n % 2 * 16;
        r.high_shift = (int)(n / 2);
        r.high_bits = 1;
        r.centre = 4;
        r.step = df_two_bytes(block + 108);
        r.steps =
            (block[96 + n % 8] >> n / 8 * 4 & 15) + 16 * (block[104 + n % 4] >> n / 4 * 2 & 3) - 32;
    } else if (format == DF_FORMAT_Q6_K) {
        r.low = block + n / 8 * 64 + n % 4 * 16;
        r.low_shift = (int)(n % 8 / 4 * 4);
        r.low_bits = 4;
        r.high = block + 128 + pairs;
        r.high_shift = pair_shift;
        r.high_bits = 2;
        r.centre = 32;
        r.step = df_two_bytes(block + 208);
        r.steps = (block[192 + n] ^ 128) - 128;
    } else {
        df_gguf_nibble_run(format == DF_FORMAT_Q5_K, block, n, &r);
    }
    return r;
}

#endif
