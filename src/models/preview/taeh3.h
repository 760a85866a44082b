/* taeh3, a tiny decoder from normalised video latents to RGB. It is causal: each latent frame gives
 * four frames, from itself and from what its blocks were given a frame earlier. */
#ifndef DF_MODELS_PREVIEW_TAEH3_H
#define DF_MODELS_PREVIEW_TAEH3_H

#include "formats/checkpoint.h"
#include "graph/graph.h"
#include "models/geometry.h"

enum {
    DF_TAEH3_LEVELS = 3, /* each has blocks, and then doubles the sides */
    DF_TAEH3_BLOCKS = 3, /* of a level */
    DF_TAEH3_MEMORIES = DF_TAEH3_LEVELS * DF_TAEH3_BLOCKS,
    DF_TAEH3_WEIGHTS = 2 + DF_TAEH3_LEVELS * (3 * DF_TAEH3_BLOCKS + 2),
    DF_TAEH3_FRAMES = 4 /* of a latent frame */
};

typedef struct df_taeh3 {
    df_weight weights[DF_TAEH3_WEIGHTS];
} df_taeh3;

/* Takes the widths from the tensors, and ignores an encoder. `out` borrows from the checkpoint. */
df_status df_taeh3_bind(const df_checkpoint *checkpoint, df_taeh3 *out, df_error *err);

typedef struct df_taeh3_problem {
    int64_t height, width; /* of the latents */
    int shrink;            /* a pixel is the mean of so many each way; it divides 16 */
    int frames;            /* the last so many of the four are made */
    bool raw;              /* F32 from 0 to 1, in place of bytes */
} df_taeh3_problem;

/* The values of memory `index`. */
int64_t df_taeh3_memory_count(const df_taeh3 *model, const df_taeh3_problem *problem, int index);

/* Inputs: a latent frame [H, W, 24]; the memories, which start as zeros. Outputs: the frames
 * [frames, 16 H / shrink, 16 W / shrink, 3]; the memories for the next latent frame. */
void df_build_taeh3(df_graph *graph, const df_taeh3_problem *problem);

#endif
