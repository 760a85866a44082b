/* The video decoder's graphs. A batch of tiles of latents goes through `embed` and each block.
 * `head` then gives each tile's result, which `finish` stitches to its neighbours' and fades into
 * the previous chunk's.
 *
 * The tiles' rows are interleaved: row r of tile b is row r B + b. So linears see one matrix, and
 * attention sees B times the heads, each within one tile. */
#ifndef DF_MODELS_VIDEO_DECODER_H
#define DF_MODELS_VIDEO_DECODER_H

#include "models/video/tiles.h"
#include "models/video/vae.h"

#define DF_VAE_ROPE_THETA 100
#define DF_VAE_ROPE_FREQUENCIES 8 /* on each axis */

static inline int64_t df_vae_rope_pairs(const df_vae_size *size)
{
    return (int64_t)DF_VAE_ROPE_FREQUENCIES * (size->is_flat ? 2 : 3);
}

/* `tile.frames` is DF_CHUNK_LATENTS, or 1 for a still that the VAE decodes alone. */
typedef struct df_decoder_problem {
    const df_video_vae *vae;
    df_latent_size tile;
    int64_t batch; /* B */
    bool raw;      /* frames are F32, as the network gives them, and not 8-bit */
    bool still;    /* only the VAE's `still_frame` is kept */
} df_decoder_problem;

/* Of a batch. A tile's are its latent pixels in order of time, row and column; the registers; and a
 * row of zeros. */
int64_t df_decoder_rows(const df_decoder_problem *p);
/* The frames that are kept: a clip's and the DF_FADE_FRAMES after it, or a still's one. */
df_tile_shape df_decoder_result(const df_decoder_problem *p);

/* The F32 values that every block reads, and every `finish`. */
int64_t df_decoder_table_count(const df_decoder_problem *p);
void df_decoder_table(const df_decoder_problem *p, float *table);

/* On the `decoder` weights: (latents [pixels, B, 24], not normalised) -> x [rows, D] */
void df_build_decoder_embed(df_graph *g, const df_decoder_problem *p);
/* On a block's weights, in place: (x, table, I32 zeros [rows]) -> x */
void df_build_decoder_block(df_graph *g, const df_decoder_problem *p);
/* On the `decoder` weights: (x, from a tile's first row on) -> that tile's result */
void df_build_decoder_head(df_graph *g, const df_decoder_problem *p);

/* I32 [F, h, w]: the row of the tail that each row of a tile's result is mixed with. */
void df_decoder_fade_sources(const df_decoder_problem *p, int32_t *sources);

/* (df_stitch's inputs, table, old tail, fade sources, shares [F]) -> frames [F, H, W, 3], sums,
 * tail
 *
 * The tail is the blended tile's last DF_FADE_FRAMES, which the next chunk's first frames are mixed
 * with by `shares`, which are 1 from there on. A still has no tail and no fade. `sums` has a value
 * for each row of the tile's result, which is finite if the row is. */
void df_build_decoder_finish(df_graph *g, const df_decoder_problem *p);

#endif
