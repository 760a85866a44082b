/* The video decoder's network on one tile of latents. A tile depends on no other. */
#ifndef DF_STAGES_VIDEO_TILE_DECODER_H
#define DF_STAGES_VIDEO_TILE_DECODER_H

#include "models/video/decoder.h"
#include "runtime/stage.h"

typedef struct df_tile_decoder {
    df_stage *stage;
    df_decoder_problem problem;
    df_stack embed, blocks, head;
    df_device_array latents, x, table, zeros;
    float *staging;
} df_tile_decoder;

/* Adds the stacks and arrays for decoding `runs` tiles; `out` must stay where it is. */
df_status df_tile_decoder_add(df_stage *stage, df_decoder_problem problem, int64_t runs,
                              df_tile_decoder *out);
/* Fills the tables, once the stage has started. */
df_status df_tile_decoder_start(const df_tile_decoder *d);

/* Decodes the tile that starts at `origin` in the normalised `latents` [24, T, h, w], of which the
 * last frame is repeated as far as the tile needs. `result` gets a df_decoder_result. */
df_status df_tile_decoder_run(df_tile_decoder *d, const float *latents, df_latent_size size,
                              df_latent_size origin, df_device_array result);

#endif
