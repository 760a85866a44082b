/* How the video VAE cuts a clip in space and time, and joins the pieces. The cuts are part of the
 * model: others would give other pixels. Lengths are in latent pixels. */
#ifndef DF_MODELS_VIDEO_TILES_H
#define DF_MODELS_VIDEO_TILES_H

#include "graph/graph.h"
#include "models/geometry.h"

enum {
    DF_TILE_SIDE = 16,
    DF_TILE_OVERLAP = 4, /* at the least */
    /* The encoder makes this many latent frames of this many frames. */
    DF_CLIP_LATENTS = 5,
    DF_CLIP_FRAMES = 17,
    /* The decoder looks into the next clip, whose first frames it then fades into. */
    DF_CHUNK_LATENTS = 7,
    DF_FADE_FRAMES = 5
};

/* A tile's place on one axis. */
typedef struct df_tile_span {
    int64_t start, length;
    int64_t overlap; /* with the tile before */
    int64_t owned;   /* up to the start of the next */
} df_tile_span;

int64_t df_tile_count(int64_t side);
df_tile_span df_tile_span_of(int64_t side, int64_t index);

/* A tile's result is F32 [frames, height, width, channels * scale * scale]: each latent pixel holds
 * `channels` squares of `scale` by `scale` values. */
typedef struct df_tile_shape {
    df_latent_size size;
    int64_t channels, scale;
} df_tile_shape;

df_shape df_tile_result(const df_tile_shape *shape);

/* A tile is blended with the unblended results of its neighbours, in this order. */
typedef enum df_neighbour { DF_ABOVE, DF_LEFT, DF_NEIGHBOURS } df_neighbour;

/* (1 - share) a + share b */
df_value df_mix(df_graph *g, df_value a, df_value b, df_value share);

/* Adds inputs for a tile's result and then, for each neighbour, its result and the two arrays of
 * df_stitch_inputs. Returns the blended tile. One graph serves every tile: where there is no
 * neighbour, pass the tile itself. */
df_value df_stitch(df_graph *g, const df_tile_shape *shape);
#define DF_STITCH_INPUTS (1 + 3 * DF_NEIGHBOURS)

/* `sources` [frames, height, width] picks the neighbour's latent pixel at each of the tile's.
 * `shares` [height or width, channels * scale * scale] is the weight of the tile's own values. */
void df_stitch_inputs(const df_tile_shape *shape, df_neighbour neighbour, int64_t overlap,
                      int32_t *sources, float *shares);

#endif
