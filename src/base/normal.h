/* Standard normal values for synthetic inputs, by the ziggurat method. It is exact, and needs no
 * logarithm or cosine for 98 draws in 100. */
#ifndef DF_BASE_NORMAL_H
#define DF_BASE_NORMAL_H

#include "base/random.h"

enum { DF_ZIGGURAT_LAYERS = 256 };

/* Layers of equal area that cover the density. Layer i reaches to `edges[i]`, and lies between
 * `heights[i]` and `heights[i + 1]`. The lowest stands for the tail too. */
typedef struct df_ziggurat {
    float edges[DF_ZIGGURAT_LAYERS + 1], heights[DF_ZIGGURAT_LAYERS + 1];
} df_ziggurat;

void df_ziggurat_make(df_ziggurat *out);
void df_random_normals(df_random *random, const df_ziggurat *ziggurat, float *out, int64_t count);

#endif
