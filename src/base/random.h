/* Two seeded generators: a fast one for synthetic data, and torch's for noise. */
#ifndef DF_BASE_RANDOM_H
#define DF_BASE_RANDOM_H

#include "base/common.h"

/* SplitMix64. Any state is a good seed. */
typedef struct df_random {
    uint64_t state;
} df_random;

static inline uint64_t df_random_next(df_random *random)
{
    uint64_t z = random->state += UINT64_C(0x9e3779b97f4a7c15);
    z = (z ^ z >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    z = (z ^ z >> 27) * UINT64_C(0x94d049bb133111eb);
    return z ^ z >> 31;
}

void df_random_bytes(df_random *random, void *out, int64_t count);
/* Uniform values with the given mean and standard deviation. */
void df_random_floats(df_random *random, float mean, float deviation, float *out, int64_t count);

/* The stream of torch.Generator("cpu"): MT19937. */
typedef struct df_torch_random {
    uint32_t words[624];
    int next;
} df_torch_random;

void df_torch_seed(df_torch_random *random, uint64_t seed);
/* Passes over a call of df_torch_randn, or over several whose counts are multiples of 16. */
void df_torch_skip(df_torch_random *random, int64_t count);
/* torch.randn in float32, to within 2e-6. `count` is 0, or at least 16. */
void df_torch_randn(df_torch_random *random, float *out, int64_t count);

#endif
