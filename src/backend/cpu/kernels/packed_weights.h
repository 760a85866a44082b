/* Decoding weights of under 8 bits, and those with a scale for each group. Contracts are in
 * backend/cpu/kernels.h. Shapes that do not suit whole vectors go to the plain definitions. */
#ifndef DF_BACKEND_CPU_KERNELS_PACKED_WEIGHTS_H
#define DF_BACKEND_CPU_KERNELS_PACKED_WEIGHTS_H

#include "backend/cpu/kernels/weights.h"

static inline int32_t mask_of(int bits)
{
    return (1 << bits) - 1;
}

DF_INLINE df_vf to_floats(df_vi integers)
{
    return __builtin_convertvector(integers, df_vf);
}

DF_INLINE df_vi lane_numbers(void)
{
    df_vi lanes = {0};
    UNROLL
    for (int i = 0; i < DF_LANES; i++)
        lanes[i] = i;
    return lanes;
}

/* Fields k and on, of `bits` each, where k is a multiple of 4. Four of them fit in a lane. */
DF_INLINE df_vi widen_fields(const uint8_t *bytes, int64_t k, int bits)
{
    const df_vi lanes = lane_numbers();
    const int together = bits <= 4 && DF_LANES >= 8 ? 8 : 4;
    df_vu words = {0};
    UNROLL
    for (int i = 0; i < DF_LANES; i += together) {
        const uint64_t at = (uint64_t)(k + i) * (uint64_t)bits;
        uint32_t word = 0;
        memcpy(&word, bytes + at / 8, (size_t)(together * bits + 7) / 8);
        words |= (df_vu)(lanes / together == i / together) & word >> (bits % 2 ? at % 8 : 0);
    }
    return (df_vi)(words >> (df_vu)(lanes % together * bits)) & mask_of(bits);
}

DF_INLINE df_vf to_grid(df_vf x)
{
    const float shifter = 0x1.8p23f; /* leaves no bits for a fraction */
    return -larger(df_vsplat(-127), -larger(df_vsplat(-127), x)) + shifter - shifter;
}

DF_INLINE float float_at(df_array array, int64_t index)
{
    const uint8_t *bytes = array.data;
    if (array.dtype == DF_E4M3)
        return df_e4m3_to_f32(bytes[index]);
    if (array.dtype == DF_BF16)
        return df_bf16_to_f32((uint16_t)df_two_bytes(bytes + 2 * index));
    return df_array_get(array, index);
}

/* `value` is the vector of columns `k` and on, which are in `group`, whose scale is `scale`. */
#define EACH_GROUP(format, value)                                                                  \
    do {                                                                                           \
        const df_weight_part *part = row.part;                                                     \
        const int64_t size = part->groups.size, end = first + count;                               \
        if (size % DF_LANES != 0 || part->width % DF_LANES != 0) {                                 \
            (format).decode(row, first, count, out);                                               \
            break;                                                                                 \
        }                                                                                          \
        const uint8_t *codes = df_weight_row_codes(row);                                           \
        int64_t group = df_weight_group(row, first), k = first;                                    \
        for (int64_t stop = (group + 1) * size - row.row * part->width; k < end;                   \
             group++, stop += size) {                                                              \
            const float scale = part->groups.nested_size ? df_weight_group_scale(part, group)      \
                                                         : float_at(part->block_scales, group);    \
            for (; k < df_min(stop, end); k += DF_LANES)                                           \
                put(out + k - first, value, df_min(end - k, DF_LANES));                            \
        }                                                                                          \
    } while (0)

static void decode_w4a4(df_weight_row row, int64_t first, int64_t count, float *out)
{
    const uint8_t *codes = df_weight_row_codes(row);
    const int64_t most = count - count % DF_LANES;
    for (int64_t i = 0; i < most; i += DF_LANES)
        store(out + i, to_floats((widen_fields(codes, first + i, 4) ^ 8) - 8));
    df_format_w4a4.decode(row, first + most, count - most, out + most);
}

static void decode_w4a8(df_weight_row row, int64_t first, int64_t count, float *out)
{
    float levels[DF_CODEBOOK_SIZE];
    df_weight_levels(row.part, levels);
    EACH_GROUP(df_format_w4a8, to_grid(look_up(levels, widen_fields(codes, k, 4)) * scale));
}

DF_INLINE df_vi six_bit_codes(const uint8_t *codes, int64_t width, int64_t k)
{
    return widen_fields(codes, k, 4) | widen_fields(codes + width / 2, k, 2) << 4;
}

static void decode_w6a8(df_weight_row row, int64_t first, int64_t count, float *out)
{
    EACH_GROUP(df_format_w6a8,
               to_grid(to_floats(six_bit_codes(codes, part->width, k) - 32) * scale));
}

static void decode_nf4(df_weight_row row, int64_t first, int64_t count, float *out)
{
    float levels[DF_CODEBOOK_SIZE];
    df_weight_levels(row.part, levels);
    EACH_GROUP(df_format_nf4, look_up(levels, widen_nibbles(codes + k / 2)) * scale);
}

DF_INLINE void decode_affine(int bits, df_weight_row row, int64_t first, int64_t count, float *out)
{
    EACH_GROUP(df_format_mlx,
               to_floats(bits == 8 ? widen_u8(codes + k) : widen_fields(codes, k, bits)) * scale +
                   float_at(part->groups.biases, group));
}

static void decode_mlx(df_weight_row row, int64_t first, int64_t count, float *out)
{
    UNROLL
    for (int bits = 2; bits <= 8; bits++)
        if (bits != 7 && bits == row.part->groups.bits)
            decode_affine(bits, row, first, count, out);
}

static void decode_fp8_block(df_weight_row row, int64_t first, int64_t count, float *out)
{
    const int64_t size = row.part->groups.size;
    int64_t group = df_weight_group(row, first);
    for (int64_t n = size - first % size; count > 0; n = size, group++) {
        const uint8_t *codes = df_weight_row_codes(row) + first;
        const float scale = float_at(row.part->block_scales, group);
        n = df_min(n, count);
        EACH_VECTOR(n, {
            df_vhalves room;
            put(out + i, from_e4m3(widen_u8(whole(codes + i, len, 1, &room))) * scale, len);
        });
        first += n;
        out += n;
        count -= n;
    }
}

/* df_gguf_code for lanes j and on. */
DF_INLINE df_vi gguf_codes(const df_gguf_run *r, int j)
{
    df_vi high = (((df_vi){0} + r->fifths) >> (lane_numbers() + j)) & 1;
    if (r->high_bits)
        high = widen_u8(r->high + j) >> r->high_shift & mask_of(r->high_bits);
    const df_vi low = (widen_u8(r->low + j) ^ r->flip) >> r->low_shift & mask_of(r->low_bits);
    return (low | high << r->low_bits) - r->centre;
}

DF_INLINE void decode_gguf(int format, df_weight_row row, int64_t first, int64_t count, float *out)
{
    const int64_t start = row.row * row.part->width + first;
    const int64_t most = start % DF_GGUF_RUN ? 0 : count - count % DF_GGUF_RUN;
    float step = 0, floor = 0;
    for (int64_t i = 0; i < most; i += DF_GGUF_RUN) {
        const uint64_t at = (uint64_t)(start + i);
        const df_gguf_run r = df_gguf_run_at(format, row.part->codes, at / DF_GGUF_RUN);
        if (i == 0 || at % (uint64_t)df_gguf_block_values(format) == 0) {
            step = df_unpack_f16(r.step);
            floor = df_unpack_f16(r.floor);
        }
        UNROLL
        for (int j = 0; j < DF_GGUF_RUN; j += DF_LANES)
            store(out + i + j,
                  step * (float)r.steps * to_floats(gguf_codes(&r, j)) - floor * (float)r.floors);
    }
    df_weight_formats[format]->decode(row, first + most, count - most, out + most);
}

/* clang-format off */
#define EACH_GGUF(X) X(Q8_0) X(Q4_0) X(Q4_1) X(Q5_0) X(Q5_1) X(Q2_K) X(Q3_K) X(Q4_K) X(Q5_K) X(Q6_K)
/* clang-format on */
#define GGUF_ENTRY(TYPE) [DF_FORMAT_##TYPE] = decode_##TYPE,
#define GGUF_DECODER(TYPE)                                                                         \
    static void decode_##TYPE(df_weight_row row, int64_t first, int64_t count, float *out)         \
    {                                                                                              \
        decode_gguf(DF_FORMAT_##TYPE, row, first, count, out);                                     \
    }

EACH_GGUF(GGUF_DECODER)

#endif
