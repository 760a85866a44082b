#include "models/video/encoder.h"

#include <math.h>

#include "base/floats.h"
#include "graph/build.h"

static bool has_taps(const df_vae_size *size, int slot)
{
    const int layer = (slot - df_vae_residual_slot(size, 0, 0)) % DF_VAE_RESIDUAL_LAYERS;
    if (slot < DF_VAE_ENCODER_LAYERS)
        return slot < DF_VAE_LAST_NORM || slot == DF_VAE_CONV_OUT;
    return layer == DF_VAE_FIRST_CONV || layer == DF_VAE_SECOND_CONV;
}

void df_encoder_weights(const df_video_vae *vae, int64_t frames, df_weight *out)
{
    for (int i = 0; i < df_encoder_weight_count(vae); i++)
        out[i] = frames == 1 && has_taps(&vae->size, i)
                     ? df_weight_last_taps(vae->encoder[i], 27, 9)
                     : vae->encoder[i];
}

typedef struct encoder {
    df_graph *g;
    const df_vae_size *size;
    int time_taps;
} encoder;

/* Causal in time. A stride in space pads only the bottom and the right. */
static df_window window(const encoder *e, int time_stride, int stride)
{
    const df_window_axis time = {
        .taps = e->time_taps, .stride = time_stride, .before = e->time_taps - 1};
    const df_window_axis space = {
        .taps = 3, .stride = stride, .before = stride == 1, .after = 1, .padding = DF_PAD_REFLECT};
    return (df_window){{time, space, space}};
}

/* Each channel of each frame gets its group's mean: [T, H, W, C] -> [T, 1, 1, C]. Summing a column
 * at a time leaves work for every thread, and keeps the sums short. */
static df_value group_means(const encoder *e, df_value x)
{
    df_graph *g = e->g;
    const df_shape shape = df_graph_layout(g, x).shape;
    const int64_t frames = shape.dims[0], channels = shape.dims[3], groups = e->size->groups;
    const df_shape grouped = DF_SHAPE(frames, groups, channels / groups);
    df_value sums = df_reduce(g, DF_OP_SUM, df_reduce(g, DF_OP_SUM, x, 1), 2);
    sums = df_reduce(g, DF_OP_SUM, df_reshape(g, sums, grouped), 2);
    const df_value count = df_constant(g, (float)(shape.dims[1] * shape.dims[2] * grouped.dims[2]));
    return df_reshape(g, df_broadcast(g, df_divide(g, sums, count), grouped),
                      DF_SHAPE(frames, 1, 1, channels));
}

/* SiLU of a group norm, whose weight and bias are in `slot` and the next. The means are subtracted
 * twice, once through a barrier, so that x less its means is never stored. */
static df_value activate(const encoder *e, df_value x, int slot)
{
    df_graph *g = e->g;
    const df_value means = group_means(e, x);
    const df_value spread = df_subtract(g, x, df_unary(g, DF_OP_BARRIER, means));
    df_value gain = group_means(e, df_unary(g, DF_OP_SQUARE, spread));
    gain = df_unary(g, DF_OP_RSQRT, df_add(g, gain, df_constant(g, DF_GROUP_NORM_EPSILON)));
    gain = df_multiply(g, gain, df_parameter(g, slot, DF_FIELD_VALUES));
    /* Or the root would be taken at every pixel. */
    gain = df_unary(g, DF_OP_BARRIER, gain);
    x = df_multiply(g, df_subtract(g, x, means), gain);
    return df_silu(g, df_add(g, x, df_parameter(g, slot + 1, DF_FIELD_VALUES)));
}

static df_value residual_block(const encoder *e, df_value x, int level, int block)
{
    df_graph *g = e->g;
    const int first = df_vae_residual_slot(e->size, level, block);
    df_graph_stage(g, df_format("%s%d", df_vae_residual_stem(false, level).text, block).text);
    df_value y = activate(e, x, first + DF_VAE_FIRST_NORM);
    y = df_convolve(g, y, first + DF_VAE_FIRST_CONV, window(e, 1, 1));
    y = activate(e, y, first + DF_VAE_SECOND_NORM);
    y = df_convolve(g, y, first + DF_VAE_SECOND_CONV, window(e, 1, 1));
    if (g->weights[first + DF_VAE_SHORTCUT].format)
        x = df_convolve(g, x, first + DF_VAE_SHORTCUT, (df_window){0});
    return df_add(g, x, y);
}

void df_build_encoder(df_graph *g, const df_vae_size *size, int64_t frames, int64_t height,
                      int64_t width)
{
    static const int time_strides[DF_VAE_HALVING_LEVELS] = {1, 2, 2, 1};
    const encoder e = {g, size, frames == 1 ? 1 : 3};
    df_graph_stage(g, "encoder.conv_in");
    df_value x = df_input(g, DF_F32, DF_SHAPE(frames, height, width, 3));
    x = df_convolve_float(g, x, DF_VAE_CONV_IN, window(&e, 1, 1));
    for (int level = 0; level < DF_VAE_LEVELS; level++) {
        for (int block = 0; block < size->level_blocks; block++)
            x = residual_block(&e, x, level, block);
        df_graph_stage(g, df_format("encoder.down.%d.downsample", level).text);
        if (level < DF_VAE_HALVING_LEVELS)
            x = df_convolve(g, x, DF_VAE_DOWNSAMPLE + level, window(&e, time_strides[level], 2));
    }
    df_graph_stage(g, "encoder.conv_out");
    x = df_convolve(g, activate(&e, x, DF_VAE_LAST_NORM), DF_VAE_CONV_OUT, window(&e, 1, 1));
    df_graph_output(g, df_convolve_float(g, x, DF_VAE_QUANT, (df_window){0}));
}

void df_draw_latents(const df_video_vae *vae, const float *moments, int64_t count,
                     df_torch_random *random, float *latents)
{
    const int64_t all = DF_VIDEO_CHANNELS * count;
    if (random)
        df_torch_randn(random, latents, all);
    for (int64_t i = 0; i < all; i++) {
        const float deviation = expf(0.5f * fminf(fmaxf(moments[all + i], -30), 20));
        const float drawn =
            random ? df_f16_to_f32(df_f32_to_f16(moments[i] + deviation * latents[i])) : moments[i];
        latents[i] = (drawn - vae->means[i / count]) / vae->deviations[i / count];
    }
}
