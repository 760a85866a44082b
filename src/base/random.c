#include "base/random.h"

#include <assert.h>
#include <math.h>
#include <string.h>

void df_random_bytes(df_random *random, void *out, int64_t count)
{
    df_random own = *random; /* which the stores cannot alias, so it stays in a register */
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
        const uint64_t bits = df_random_next(&own);
        memcpy((char *)out + i, &bits, 8);
    }
    const uint64_t rest = df_random_next(&own);
    memcpy((char *)out + i, &rest, (size_t)(count - i));
    *random = own;
}

void df_random_floats(df_random *random, float mean, float deviation, float *out, int64_t count)
{
    const float step = deviation * sqrtf(12.0f) * 0x1p-32f;
    df_random_bytes(random, out, count * (int64_t)sizeof *out);
    for (int64_t i = 0; i < count; i++) {
        int32_t draw;
        memcpy(&draw, out + i, sizeof draw);
        out[i] = mean + (float)draw * step;
    }
}

enum { WORDS = 624, MIDDLE = 397, GROUP = 16 };

void df_torch_seed(df_torch_random *random, uint64_t seed)
{
    uint32_t word = (uint32_t)seed; /* torch drops the high half too */
    for (uint32_t i = 0; i < WORDS; i++) {
        random->words[i] = word;
        word = 1812433253u * (word ^ word >> 30) + i + 1;
    }
    random->next = 0;
}

static float torch_uniform(df_torch_random *random)
{
    const int i = random->next;
    uint32_t *words = random->words;
    uint32_t y = (words[i] & 0x80000000u) | (words[(i + 1) % WORDS] & 0x7fffffffu);
    y = words[i] = words[(i + MIDDLE) % WORDS] ^ y >> 1 ^ (y & 1 ? 0x9908b0dfu : 0);
    random->next = (i + 1) % WORDS;

    y ^= y >> 11;
    y ^= y << 7 & 0x9d2c5680u;
    y ^= y << 15 & 0xefc60000u;
    y ^= y >> 18;
    return (float)(y & 0xffffff) * 0x1p-24f;
}

void df_torch_skip(df_torch_random *random, int64_t count)
{
    for (int64_t i = 0; i < count + (count % GROUP ? GROUP : 0); i++)
        (void)torch_uniform(random);
}

static void draw_group(df_torch_random *random, float *group)
{
    for (int j = 0; j < GROUP; j++)
        group[j] = torch_uniform(random);
    for (int j = 0; j < GROUP / 2; j++) {
        const double radius = sqrt(-2 * log(1 - (double)group[j]));
        const double angle = (float)(2 * M_PI) * group[j + GROUP / 2];
        group[j] = (float)(radius * cos(angle));
        group[j + GROUP / 2] = (float)(radius * sin(angle));
    }
}

/* torch draws for a last group that is short, discards that, and draws the last 16 values anew. */
void df_torch_randn(df_torch_random *random, float *out, int64_t count)
{
    assert(count == 0 || count >= GROUP);
    for (int64_t i = 0; i + GROUP <= count; i += GROUP)
        draw_group(random, out + i);
    for (int64_t i = 0; i < count % GROUP; i++)
        (void)torch_uniform(random);
    if (count % GROUP)
        draw_group(random, out + count - GROUP);
}
