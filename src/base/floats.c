#include "base/floats.h"

#include <math.h>

/* The value of a sign-less code with `mantissa` bits, whose smallest normal is 2^min_exponent. */
static float decode(unsigned code, int mantissa, int min_exponent)
{
    const unsigned exponent = code >> mantissa, fraction = code & ((1u << mantissa) - 1);
    const unsigned significand = exponent ? fraction | 1u << mantissa : fraction;
    const int power = min_exponent - mantissa + (exponent ? (int)exponent - 1 : 0);
    return (float)significand * df_f32_from_bits((uint32_t)(power + 127) << 23);
}

/* The inverse of decode, for a finite magnitude. A rounding that carries lands on the next
 * exponent's first code, as it should. */
static unsigned encode(float magnitude, int mantissa, int min_exponent)
{
    int exponent = (int)(df_f32_bits(magnitude) >> 23) - 127;
    if (exponent < min_exponent)
        exponent = min_exponent;
    const float steps = rintf(ldexpf(magnitude, mantissa - exponent));
    return ((unsigned)(exponent - min_exponent) << mantissa) + (unsigned)steps;
}

float df_f16_to_f32(uint16_t code)
{
    const unsigned body = code & 0x7fffu;
    float magnitude = decode(body, 10, -14);
    if (body >= 0x7c00)
        magnitude = body == 0x7c00 ? INFINITY : NAN;
    return code & 0x8000 ? -magnitude : magnitude;
}

#define E4M3_MAGNITUDE(c) ((c) < 8 ? (c) / 512.0f : (8 + (c) % 8) * (1 << (c) / 8) / 1024.0f)
#define E4M3(c) ((c) % 128 == 127 ? NAN : ((c) < 128 ? 1.0f : -1.0f) * E4M3_MAGNITUDE((c) % 128))
#define E4M3_4(c) E4M3(c), E4M3((c) + 1), E4M3((c) + 2), E4M3((c) + 3)
#define E4M3_16(c) E4M3_4(c), E4M3_4((c) + 4), E4M3_4((c) + 8), E4M3_4((c) + 12)
#define E4M3_64(c) E4M3_16(c), E4M3_16((c) + 16), E4M3_16((c) + 32), E4M3_16((c) + 48)

const float df_e4m3_values[256] = {E4M3_64(0), E4M3_64(64), E4M3_64(128), E4M3_64(192)};

float df_e2m1_to_f32(uint8_t code)
{
    const float magnitude = decode(code & 7u, 1, 0);
    return code & 8 ? -magnitude : magnitude;
}

uint8_t df_f32_to_e4m3(float value)
{
    const unsigned body = isnan(value) ? 0x7f : encode(fminf(fabsf(value), DF_E4M3_MAX), 3, -6);
    return (uint8_t)(body | (signbit(value) ? 0x80u : 0));
}

uint8_t df_f32_to_e2m1(float value)
{
    return (uint8_t)(encode(fminf(fabsf(value), DF_E2M1_MAX), 1, 0) | (signbit(value) ? 8u : 0));
}
