/* The video decoder's graphs. A tile of latents goes through `embed`, each block and `head`; its
 * result is then stitched to its neighbours' and faded into the previous chunk's by `finish`. */
#ifndef DF_MODELS_VIDEO_DECODER_H
#define DF_MODELS_VIDEO_DECODER_H

#include "models/video/tiles.h"
#include "models/video/vae.h"

#define DF_VAE_ROPE_THETA 100
#define DF_VAE_ROPE_PAIRS 24 /* 8 frequencies on each of three axes */

/* `tile.frames` is DF_CHUNK_LATENTS, or DF_CLIP_LATENTS for a still. */
typedef struct df_decoder_problem {
    const df_video_vae *vae;
    df_latent_size tile;
    bool raw; /* frames are F32, as the network gives them, and not 8-bit */
} df_decoder_problem;

/* The latent pixels in order of time, row and column; the registers; and a row of zeros. */
int64_t df_decoder_rows(df_latent_size tile);
/* The frames that are kept: a clip's and the DF_FADE_FRAMES after it, or a still's one. */
df_tile_shape df_decoder_result(df_latent_size tile);

/* The F32 values that every block reads, and every `finish`. */
int64_t df_decoder_table_count(df_latent_size tile);
void df_decoder_table(df_latent_size tile, float *table);

/* On the `decoder` weights: (latents [pixels, 24], not normalised) -> x [rows, D] */
void df_build_decoder_embed(df_graph *g, const df_decoder_problem *p);
/* On a block's weights, in place: (x, table, I32 zeros [rows]) -> x */
void df_build_decoder_block(df_graph *g, const df_decoder_problem *p);
/* On the `decoder` weights: (x) -> the tile's result */
void df_build_decoder_head(df_graph *g, const df_decoder_problem *p);

/* (df_stitch's inputs, table, old tail, shares [DF_FADE_FRAMES]) -> frames [F, H, W, 3], sums, tail
 *
 * The tail is the blended tile's last DF_FADE_FRAMES, which the next chunk's first frames are mixed
 * with by `shares`; a still has neither. `sums` has a value for each row of the tile's result,
 * which is finite if the row is. */
void df_build_decoder_finish(df_graph *g, const df_decoder_problem *p);

#endif
