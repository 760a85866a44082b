/* Weights that no matrix unit reads, to floats or to INT8 codes.
 * Variants: FORMAT; GROUP, the columns that share a scale, and SCALE, its type; MLX's BITS; OUT;
 * and RUN, the columns of a thread: 1, or 8 if the width is a multiple of that.
 *
 * What a row has in `blocks` is described in backend/cuda/expand.c. */
#include "formats/codes.h"

enum { CODEBOOK_BYTES = FORMAT == DF_FORMAT_W4A8 || FORMAT == DF_FORMAT_NF4 ? 64 : 0 };

struct f16 {
};
struct e4m3 {
};

DF_FN float value_at(const float *values, unsigned i)
{
    return values[i];
}

DF_FN float value_at(const bf16 *values, unsigned i)
{
    return widen(values[i]);
}

DF_FN float value_at(const f16 *values, unsigned i)
{
    return df_unpack_f16(((const unsigned short *)values)[i]);
}

DF_FN float value_at(const e4m3 *values, unsigned i)
{
    return df_unpack_e4m3(((const unsigned char *)values)[i]);
}

DF_FN float to_grid(float x)
{
    return x != x ? x : rintf(fminf(fmaxf(x, -127.0f), 127.0f));
}

/* Columns from `first` on, without the row's scale. They lie within one of GGUF's runs. */
DF_FN void expand(float (&v)[RUN], const df_matrix &m, long row, unsigned first, unsigned cols)
{
    const unsigned char *codes = row_of<unsigned char>(m.codes, row);
    const unsigned char *blocks = row_of<unsigned char>(m.blocks, row);
    const SCALE *scales = (const SCALE *)(blocks + CODEBOOK_BYTES);
    if (FORMAT >= DF_FORMAT_Q8_0) {
        const unsigned at = *(const unsigned *)blocks + first;
        const df_gguf_run r = df_gguf_run_at(FORMAT, codes, at / DF_GGUF_RUN);
        const float step = df_unpack_f16(r.step) * r.steps,
                    floor = df_unpack_f16(r.floor) * r.floors;
        DF_UNROLL for (int j = 0; j < RUN; j++)
        {
            v[j] = step * df_gguf_code(&r, at % DF_GGUF_RUN + j) - floor;
        }
        return;
    }
    DF_UNROLL for (int j = 0; j < RUN; j++)
    {
        const unsigned k = first + j;
        if (FORMAT == DF_FORMAT_E5M2)
            v[j] = df_unpack_f16(codes[k] << 8);
        else if (FORMAT == DF_FORMAT_MXFP8)
            v[j] = df_unpack_e4m3(codes[k]) * __uint_as_float(df_e8m0_bits(blocks[k / GROUP]));
        else if (FORMAT == DF_FORMAT_FP8_BLOCK)
            v[j] = df_unpack_e4m3(codes[k]) * value_at(scales, k / GROUP);
        else if (FORMAT == DF_FORMAT_QUANTO)
            v[j] = (signed char)codes[k];
        else if (FORMAT == DF_FORMAT_W4A4)
            v[j] = (df_bit_field(codes, k, 4) ^ 8) - 8;
        else if (FORMAT == DF_FORMAT_W4A8)
            v[j] = to_grid(((const float *)blocks)[df_bit_field(codes, k, 4)] *
                           value_at(scales, k / GROUP));
        else if (FORMAT == DF_FORMAT_W6A8)
            v[j] = to_grid((df_six_bit_code(codes, cols, k) - 32) * value_at(scales, k / GROUP));
        else if (FORMAT == DF_FORMAT_NF4)
            v[j] = ((const float *)blocks)[df_bit_field(codes, k ^ 1, 4)] *
                   value_at(scales, k / GROUP);
        else
            v[j] = df_bit_field(codes, k, BITS) * value_at(scales, k / GROUP) +
                   value_at(scales, cols / GROUP + k / GROUP);
    }
}

template <typename T> DF_FN void write(T *to, const float (&v)[8])
{
    store(to, v);
}

template <typename T> DF_FN void write(T *to, const float (&v)[1])
{
    put(to, v[0]);
}

DF_FN void write(char *to, const float (&v)[8])
{
    unsigned long bytes = 0;
    DF_UNROLL for (int j = 0; j < 8; j++)
    {
        bytes |= (unsigned long)((int)v[j] & 255) << 8 * j;
    }
    *(unsigned long *)to = bytes;
}

DF_FN void write(char *to, const float (&v)[1])
{
    *to = (int)v[0];
}

DF_KERNEL(256) df_expand(const df_decode_arguments a)
{
    const unsigned long runs = a.cols / RUN, number = thread_number();
    const long row = number / runs;
    const unsigned k = (unsigned)(number % runs) * RUN;
    if (row >= a.rows)
        return;
    const float scale = row_scale(a.from, row);
    float v[RUN];
    expand(v, a.from, row, k, a.cols);
    DF_UNROLL for (int j = 0; j < RUN; j++)
    {
        v[j] *= scale;
    }
    write(row_of<OUT>(a.out, row) + k, v);
}

#if RUN == 1
DF_FN float widen(char code)
{
    return (signed char)code;
}

DF_KERNEL(256) df_spot_expand(const df_decode_arguments a)
{
    const long row = a.sample[blockIdx.y], k = thread_number();
    if (k >= a.cols)
        return;
    float v[1];
    expand(v, a.from, row, (unsigned)k, a.cols);
    const float want = v[0] * row_scale(a.from, row);
    a.values[blockIdx.y * a.cols + k] = {widen(row_of<OUT>(a.out, row)[k]), want,
                                         fabsf(want) * DF_BF16_STEP};
}
#endif
