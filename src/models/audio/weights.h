/* The audio VAE's layers as its graphs take them. Convolutions stay in the mapped file, with weight
 * norm as a scale for each row; the little else is derived from the file into the stage's memory.
 */
#ifndef DF_MODELS_AUDIO_WEIGHTS_H
#define DF_MODELS_AUDIO_WEIGHTS_H

#include "models/audio/vae.h"

/* Fills a weight for each layer, and returns how many floats of `memory` they take. If that is
 * NULL nothing is read, and the weights are only good for compiling. */
int64_t df_audio_weights(const df_audio_layers *layers, float *memory, df_weight *weights);

/* An upsampler runs as a convolution of this many taps, which makes `rate` results side by side. */
static inline int df_audio_phase_taps(const df_audio_layer *upsampler)
{
    return (int)df_div_up(upsampler->taps, upsampler->rate);
}

#endif
