/* The audio VAE's graphs. Each works on one of the two stereo channels, in F32. */
#ifndef DF_MODELS_AUDIO_GRAPHS_H
#define DF_MODELS_AUDIO_GRAPHS_H

#include "graph/graph.h"
#include "models/audio/vae.h"

/* The part on `length` latents, with the weights of df_audio_weights. Rows are times:
 *
 *   COARSE  latents [length, 32], not normalised -> [5 length, decoder[1]]
 *   FINE    that -> samples [800 length, 1], not yet clamped
 *   TRUNK   samples -> [length, trunk]
 *   HEAD    that -> latents */
df_graph df_audio_graph(const df_audio_vae *vae, df_audio_part part, const df_weight *weights,
                        int64_t length);

/* For a part other than the head: results further than this many latents from the ends of an
 * excerpt are those of the whole signal. */
int64_t df_audio_reach(const df_audio_vae *vae, df_audio_part part);

#endif
