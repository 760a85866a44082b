/* The audio VAE's sizes, and the names and shapes of its layers. */
#ifndef DF_MODELS_AUDIO_LAYERS_H
#define DF_MODELS_AUDIO_LAYERS_H

#include "base/common.h"
#include "models/geometry.h"

enum {
    DF_AUDIO_STAGES = 7,   /* of the decoder, each an upsampler and parallel branches */
    DF_AUDIO_BRANCHES = 3, /* each a chain of units */
    DF_AUDIO_BLOCKS = 5,   /* of the encoder, each a chain of units and a downsampler */
    DF_AUDIO_UNITS = 3,
    DF_AUDIO_HEADS = 8
};

extern const int df_audio_decoder_rates[DF_AUDIO_STAGES], df_audio_encoder_rates[DF_AUDIO_BLOCKS];
extern const int df_audio_decoder_dilations[DF_AUDIO_UNITS];

typedef struct df_audio_size {
    int64_t trunk;                        /* the width next to the latents */
    int64_t decoder[DF_AUDIO_STAGES + 1]; /* before the first stage, and after each */
    int64_t encoder[DF_AUDIO_BLOCKS + 1];
    int64_t mlp;
} df_audio_size;

/* The model as four graphs, each of which has a list of layers. */
typedef enum df_audio_part {
    DF_AUDIO_COARSE, /* the decoder up to the end of its first stage */
    DF_AUDIO_FINE,   /* the rest of it */
    DF_AUDIO_TRUNK,  /* the encoder's convolutions */
    DF_AUDIO_HEAD,   /* its attention block */
    DF_AUDIO_PARTS
} df_audio_part;

typedef enum df_audio_kind {
    DF_AUDIO_CONVOLUTION, /* [out, in, taps] */
    DF_AUDIO_UPSAMPLER,   /* a transposed convolution, [in, out, taps] */
    DF_AUDIO_LINEAR,
    DF_AUDIO_QKV,
    DF_AUDIO_VECTOR,         /* one tensor of `out` values */
    DF_AUDIO_SNAKE,          /* the same as [1, out, 1] */
    DF_AUDIO_SMOOTHED_SNAKE, /* with its resampling filters */
    DF_AUDIO_POOL            /* a mean over heads and channels, which no tensor stores */
} df_audio_kind;

typedef struct df_audio_layer {
    char name[64];
    df_audio_kind kind;
    int64_t in, out;
    int taps; /* in published files */
    int rate, dilation;
    bool unbiased;
} df_audio_layer;

#define DF_AUDIO_MOST_LAYERS (DF_AUDIO_STAGES * (1 + DF_AUDIO_BRANCHES * DF_AUDIO_UNITS * 4))

/* Lists the layers in the order in which the part's graph uses them, and returns how many. */
int df_audio_list_layers(const df_audio_size *size, df_audio_part part, df_audio_layer *out);

#endif
