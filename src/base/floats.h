/* Scalar conversions of the narrow float types. They define what the vector kernels must give. */
#ifndef DF_BASE_FLOATS_H
#define DF_BASE_FLOATS_H

#include <stdint.h>
#include <string.h>

#define DF_E4M3_MAX 448.0f
#define DF_E2M1_MAX 6.0f

static inline uint32_t df_f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float df_f32_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float df_bf16_to_f32(uint16_t code)
{
    return df_f32_from_bits((uint32_t)code << 16);
}

/* Rounds to nearest, ties to even. */
static inline uint16_t df_f32_to_bf16(float value)
{
    const uint32_t bits = df_f32_bits(value);
    if (value != value)
        return (uint16_t)(bits >> 16 | 0x40);
    return (uint16_t)((bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Likewise, and it overflows to infinity. It has no branches, so that loops over it vectorise. */
static inline uint16_t df_f32_to_f16(float value)
{
    const uint32_t bits = df_f32_bits(value), size = bits & 0x7fffffff;
    const uint32_t normal = (size - ((127u - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    /* The last place of 0.5 is F16's smallest step, so the sum does the rounding. */
    const uint32_t subnormal = df_f32_bits(df_f32_from_bits(size) + 0.5f) - df_f32_bits(0.5f);
    const uint32_t finite = size < df_f32_bits(0x1p-14f) ? subnormal : normal;
    const uint32_t beyond = size > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (uint16_t)((size < df_f32_bits(65536.0f) ? finite : beyond) | (bits >> 16 & 0x8000));
}

extern const float df_e4m3_values[256];

static inline float df_e4m3_to_f32(uint8_t code)
{
    return df_e4m3_values[code];
}

float df_f16_to_f32(uint16_t code);
float df_e2m1_to_f32(uint8_t code);

/* These round to nearest, ties to the even code, keep the sign of a zero, and saturate. E2M1 has no
 * NaN and gives its largest magnitude for one. */
uint8_t df_f32_to_e4m3(float value);
uint8_t df_f32_to_e2m1(float value);

#endif
