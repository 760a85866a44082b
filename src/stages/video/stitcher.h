/* Keeps the results of the video VAE's tiles on the device until their neighbours have used them.
 * Tiles come in raster order, and are numbered on from one chunk of frames to the next. */
#ifndef DF_STAGES_VIDEO_STITCHER_H
#define DF_STAGES_VIDEO_STITCHER_H

#include "models/video/tiles.h"
#include "runtime/stage.h"

typedef struct df_stitcher {
    df_stage *stage;
    df_tile_shape shape;
    int64_t height, width; /* of the canvas, in latent pixels */
    int64_t columns, tiles;
    int64_t slots, slot_values;
    df_device_array results, sources[DF_NEIGHBOURS], shares[DF_NEIGHBOURS];
    int32_t *host_sources;
    float *host_shares;
} df_stitcher;

typedef struct df_tile_place {
    df_tile_span y, x;
} df_tile_place;

/* Reserves its buffers, so `out` must stay where it is. Up to `batch` results may arrive before the
 * first of them is stitched. */
void df_stitcher_plan(df_stage *stage, df_tile_shape shape, df_latent_size canvas, int batch,
                      df_stitcher *out);

df_tile_place df_stitcher_place(const df_stitcher *s, int64_t tile);
/* The array that must receive the tile's result. */
df_device_array df_stitcher_slot(const df_stitcher *s, int64_t tile);
/* Sets the first DF_STITCH_INPUTS of `inputs` for df_stitch. They last until the next call. */
df_status df_stitcher_bind(const df_stitcher *s, int64_t tile, df_device_array *inputs);

#endif
