/* The video decoder's network on one tile of latents. A tile depends on no other. */
#ifndef DF_STAGES_VIDEO_TILE_DECODER_H
#define DF_STAGES_VIDEO_TILE_DECODER_H

#include "models/video/decoder.h"
#include "runtime/stage.h"

typedef struct df_tile_decoder {
    df_engine *engine;
    df_decoder_problem problem;
    const df_program *embed, **blocks, *head;
    double operations; /* of a tile */
    void *latents, *x, *table, *zeros;
    float *staging;
} df_tile_decoder;

/* Adds the programs and buffers for decoding `runs` tiles; `out` must stay where it is. */
df_status df_tile_decoder_plan(const df_stage_context *setting, df_engine *engine,
                               df_decoder_problem problem, int64_t runs, df_tile_decoder *out);
/* Fills the tables, once the engine is allocated. */
df_status df_tile_decoder_start(const df_tile_decoder *d, df_error *err);

/* Decodes the tile that starts at `origin` in the normalised `latents` [24, T, h, w], of which the
 * last frame is repeated as far as the tile needs. `result` is a device buffer for a
 * df_decoder_result. */
df_status df_tile_decoder_run(const df_tile_decoder *d, const float *latents, df_latent_size size,
                              df_latent_size origin, void *result, const df_hooks *hooks,
                              df_error *err);

#endif
