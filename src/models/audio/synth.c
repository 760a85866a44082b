/* Audio VAEs with random weights. */
#include <math.h>

#include "formats/format_support.h"
#include "graph/graph.h"
#include "models/audio/config.h"
#include "models/media.h"

/* H3's Kaiser-windowed low pass. */
static const float filter[DF_SNAKE_TAPS] = {
    0.00202896469f, 0.00938946567f, -0.0255434588f, -0.0576573834f, 0.128572583f,   0.443209797f,
    0.443209797f,   0.128572583f,   -0.0576573834f, -0.0255434588f, 0.00938946567f, 0.00202896469f};

typedef struct maker {
    df_writer *writer;
    df_random seeds;
    const char *name; /* of the current layer */
} maker;

static void add(maker *m, const char *suffix, df_shape shape, float mean, float deviation)
{
    df_synthesise_floats(m->writer, df_format("%s%s", m->name, suffix).text, DF_F32, shape, mean,
                         deviation, df_random_next(&m->seeds));
}

/* Zeros and ones, both as tensors and in the metadata. */
static void add_statistics(maker *m)
{
    df_text zeros = {""}, ones = {""};
    for (int i = 0; i < DF_AUDIO_CHANNELS; i++) {
        df_text_list_add(&zeros, "0");
        df_text_list_add(&ones, "1");
    }
    const df_text config =
        df_format("{\"sample_rate\": %d, \"latents_mean\": [%s], \"latents_std\": [%s]}",
                  DF_SAMPLE_RATE, zeros.text, ones.text);
    df_writer_metadata(m->writer, DF_AUDIO_METADATA, config.text);
    m->name = "latents";
    add(m, "_mean", DF_SHAPE(DF_AUDIO_CHANNELS), 0, 0);
    add(m, "_std", DF_SHAPE(DF_AUDIO_CHANNELS), 1, 0);
}

static void add_smoothed_snake(maker *m, int64_t width)
{
    static const char *const filters[] = {"upsample.filter", "downsample.lowpass.filter"};
    add(m, ".act.alpha", DF_SHAPE(width), 0, 0.3f);
    add(m, ".act.beta", DF_SHAPE(width), 1.5f, 0.3f);
    for (size_t i = 0; i < DF_COUNT(filters); i++)
        df_writer_add(m->writer, df_format("%s.%s", m->name, filters[i]).text, DF_F32,
                      DF_SHAPE(1, 1, DF_SNAKE_TAPS), filter);
}

/* The gains keep the signal's size through the residual units, and the sound well within full
 * scale. */
static void add_layer(maker *m, const df_audio_layer *l)
{
    const float deviation = 1 / sqrtf((float)(l->in * l->taps));
    m->name = l->name;
    switch (l->kind) {
    case DF_AUDIO_CONVOLUTION:
        add(m, ".weight", DF_SHAPE(l->out, l->in, l->taps), 0,
            (l->unbiased       ? 0.1f
             : l->in == l->out ? 0.5f
                               : 1) *
                deviation);
        break;
    case DF_AUDIO_UPSAMPLER:
        add(m, ".weight", DF_SHAPE(l->in, l->out, l->taps), 0, sqrtf((float)l->rate) * deviation);
        break;
    case DF_AUDIO_LINEAR:
        add(m, ".weight", DF_SHAPE(l->out, l->in), 0, deviation);
        break;
    case DF_AUDIO_QKV:
        add(m, ".weight", DF_SHAPE(l->out, l->in), 0, deviation);
        m->name = "pre_block.attn";
        add(m, ".q_bias", DF_SHAPE(l->in), 0, 0.1f);
        add(m, ".v_bias", DF_SHAPE(l->in), 0, 0.1f);
        return;
    case DF_AUDIO_VECTOR:
        add(m, "", DF_SHAPE(l->out), df_ends_with(l->name, ".weight") ? 1 : 0, 0.1f);
        return;
    case DF_AUDIO_SNAKE:
        add(m, "", DF_SHAPE(1, l->out, 1), 0.5f, 0.1f);
        return;
    case DF_AUDIO_SMOOTHED_SNAKE:
        add_smoothed_snake(m, l->out);
        return;
    case DF_AUDIO_POOL:
        return;
    }
    if (!l->unbiased)
        add(m, ".bias", DF_SHAPE(l->out), 0, 0.02f);
}

/* The model does not use these. ComfyUI recognises the file by the first. */
static void add_unused(maker *m, const df_audio_size *size)
{
    m->name = "pre_block.attn";
    add(m, ".zero_k_bias", DF_SHAPE(size->trunk), 0, 0);
    m->name = "logs_proj";
    add(m, ".weight", DF_SHAPE(DF_AUDIO_CHANNELS, DF_AUDIO_CHANNELS, 1), 0, 0);
    add(m, ".bias", DF_SHAPE(DF_AUDIO_CHANNELS), 0, 0);
}

void df_audio_vae_synthesise(df_writer *writer, df_preset preset, uint64_t seed)
{
    static const df_audio_size sizes[] = {
        [DF_PRESET_TINY] = {64, {16, 16, 12, 8, 8, 4, 4, 4}, {4, 4, 8, 8, 16, 16}, 64},
        [DF_PRESET_H3] = {2048,
                          {1024, 512, 256, 128, 64, 32, 16, 8},
                          {64, 128, 256, 512, 1024, 2048},
                          64},
    };
    df_audio_layer layers[DF_AUDIO_MOST_LAYERS];
    maker m = {writer, {seed}};
    df_writer_metadata(writer, "ditfuse.synthetic", "random weights");
    add_statistics(&m);
    for (df_audio_part part = 0; part < DF_AUDIO_PARTS; part++) {
        const int count = df_audio_list_layers(&sizes[preset], part, layers);
        for (int i = 0; i < count; i++)
            add_layer(&m, &layers[i]);
    }
    add_unused(&m, &sizes[preset]);
}
