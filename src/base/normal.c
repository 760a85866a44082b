#include "base/normal.h"

#include <math.h>

/* Where the tail begins if 256 layers are to close at the density's peak. */
#define TAIL_START 3.6541528853610088

static double density(double x)
{
    return exp(-0.5 * x * x);
}

void df_ziggurat_make(df_ziggurat *out)
{
    double edge = TAIL_START;
    const double area = edge * density(edge) + sqrt(M_PI / 2) * erfc(edge / M_SQRT2);
    out->edges[0] = (float)(area / density(edge));
    out->heights[0] = 0;
    for (int i = 1; i < DF_ZIGGURAT_LAYERS; i++) {
        out->edges[i] = (float)edge;
        out->heights[i] = (float)density(edge);
        edge = sqrt(-2 * log(fmin(density(edge) + area / edge, 1)));
    }
    out->edges[DF_ZIGGURAT_LAYERS] = 0;
    out->heights[DF_ZIGGURAT_LAYERS] = 1;
}

/* Above 0, and at most 1. */
static double uniform(df_random *random)
{
    return (double)((df_random_next(random) >> 11) + 1) * 0x1p-53;
}

static float tail(df_random *random)
{
    for (;;) {
        const double beyond = -log(uniform(random)) / TAIL_START;
        if (-2 * log(uniform(random)) > beyond * beyond)
            return (float)(TAIL_START + beyond);
    }
}

/* The low bits choose a layer, and the others a place in it, to either side. */
static inline float place(const df_ziggurat *z, uint32_t bits)
{
    return (float)(int32_t)(bits & ~(DF_ZIGGURAT_LAYERS - 1u)) * 0x1p-31f *
           z->edges[bits % DF_ZIGGURAT_LAYERS];
}

static inline bool is_under_next_layer(const df_ziggurat *z, uint32_t bits, float x)
{
    return fabsf(x) < z->edges[bits % DF_ZIGGURAT_LAYERS + 1];
}

static float draw_at_edge(df_random random, const df_ziggurat *z, uint32_t bits)
{
    for (;; bits = (uint32_t)df_random_next(&random)) {
        const uint32_t layer = bits % DF_ZIGGURAT_LAYERS;
        const float x = place(z, bits), low = z->heights[layer], high = z->heights[layer + 1];
        if (is_under_next_layer(z, bits, x))
            return x;
        if (layer == 0)
            return copysignf(tail(&random), x);
        if (low + uniform(&random) * (high - low) < density(x))
            return x;
    }
}

/* The rare path has a stream of its own, which leaves the main one in a register. */
static inline float draw(df_random *random, const df_ziggurat *z, uint32_t bits)
{
    const float x = place(z, bits);
    return is_under_next_layer(z, bits, x)
               ? x
               : draw_at_edge((df_random){df_random_next(random)}, z, bits);
}

void df_random_normals(df_random *random, const df_ziggurat *ziggurat, float *out, int64_t count)
{
    df_random own = *random;
    for (int64_t i = 0; i < count; i += 2) {
        const uint64_t bits = df_random_next(&own);
        out[i] = draw(&own, ziggurat, (uint32_t)bits);
        if (i + 1 < count)
            out[i + 1] = draw(&own, ziggurat, (uint32_t)(bits >> 32));
    }
    *random = own;
}
