/* Layers are taken from the part's list in turn, so no call here may have two arguments that take
 * one: C leaves their order open. */
#include "models/audio/graphs.h"

#include <assert.h>

#include "graph/build.h"
#include "graph/composite.h"
#include "models/audio/weights.h"
#include "models/media.h"

#define NORM_EPSILON 1e-5f

typedef struct builder {
    df_graph graph;
    const df_audio_layers *layers;
    int next;
    int64_t step;  /* samples from one row to the next */
    int64_t reach; /* samples on either side that a row depends on */
} builder;

/* The next layer, whose weight is slot `next` - 1 afterwards. */
static const df_audio_layer *take(builder *b)
{
    assert(b->next < b->layers->count);
    const df_audio_layer *layer = &b->layers->bound[b->next++].layer;
    df_graph_stage(&b->graph, layer->name);
    return layer;
}

static df_value parameter(builder *b)
{
    take(b);
    return df_parameter(&b->graph, b->next - 1, DF_FIELD_VALUES);
}

static df_value linear(builder *b, df_value x)
{
    take(b);
    return df_linear_float(&b->graph, x, b->next - 1);
}

static df_value convolve(builder *b, df_value x)
{
    const df_audio_layer *l = take(b);
    const int span = l->dilation * (l->taps - 1) + 1, padding = (span - l->rate + 1) / 2;
    b->reach += padding * b->step;
    b->step *= l->rate;
    return df_convolve_float(&b->graph, x, b->next - 1,
                             (df_window){{{l->taps, l->rate, l->dilation, padding, padding}}});
}

static df_value upsample(builder *b, df_value x)
{
    df_graph *g = &b->graph;
    const df_audio_layer *l = take(b);
    const int taps = df_audio_phase_taps(l);
    const int64_t length = df_graph_layout(g, x).shape.dims[0];
    b->step /= l->rate;
    b->reach += (l->taps - l->rate) / 2 * b->step;
    x = df_convolve_float(g, x, b->next - 1, (df_window){{{taps, 1, 1, taps - 1, taps - 1}}});
    x = df_reshape(g, x, DF_SHAPE((length + taps - 1) * l->rate, l->out));
    return df_slice(g, x, 0, (l->taps - l->rate) / 2, length * l->rate);
}

static df_value snake(builder *b, df_value x)
{
    const bool smoothed = take(b)->kind == DF_AUDIO_SMOOTHED_SNAKE;
    const df_value table = df_parameter(&b->graph, b->next - 1, DF_FIELD_VALUES);
    b->reach += smoothed ? DF_SNAKE_REACH * b->step : 0;
    return df_graph_add(&b->graph, (df_node){DF_OP_SNAKE, DF_INPUTS(x, table)});
}

static df_value residual_units(builder *b, df_value x)
{
    for (int unit = 0; unit < DF_AUDIO_UNITS; unit++) {
        const df_value inner = convolve(b, snake(b, x));
        x = df_add(&b->graph, x, convolve(b, snake(b, inner)));
    }
    return x;
}

static df_value decoder_stage(builder *b, df_value x)
{
    df_graph *g = &b->graph;
    x = upsample(b, x);
    const int64_t before = b->reach;
    int64_t widest = before;
    df_value sum = DF_NO_VALUE;
    for (int branch = 0; branch < DF_AUDIO_BRANCHES; branch++) {
        b->reach = before;
        const df_value y = residual_units(b, x);
        sum = branch == 0 ? y : df_add(g, sum, y);
        widest = df_max(widest, b->reach);
    }
    b->reach = widest;
    return df_divide(g, sum, df_constant(g, DF_AUDIO_BRANCHES));
}

static df_value coarse(builder *b, df_value x)
{
    return decoder_stage(b, convolve(b, convolve(b, x)));
}

static df_value fine(builder *b, df_value x)
{
    for (int stage = 1; stage < DF_AUDIO_STAGES; stage++)
        x = decoder_stage(b, x);
    return convolve(b, snake(b, x));
}

static df_value trunk(builder *b, df_value x)
{
    x = convolve(b, x);
    for (int block = 0; block < DF_AUDIO_BLOCKS; block++)
        x = convolve(b, snake(b, residual_units(b, x)));
    return convolve(b, snake(b, x));
}

static df_value layer_norm(builder *b, df_value x)
{
    df_graph *g = &b->graph;
    const df_value weight = parameter(b), bias = parameter(b);
    return df_add(g, df_multiply(g, df_normalise(g, x, true, NORM_EPSILON), weight), bias);
}

static df_value attend(builder *b, df_value x)
{
    df_graph *g = &b->graph;
    const df_shape shape = df_graph_layout(g, x).shape;
    const int64_t width = shape.dims[1];
    const df_value qkv = linear(b, x);
    df_value parts[3];
    for (int i = 0; i < 3; i++)
        parts[i] = df_reshape(g, df_slice(g, qkv, 1, i * width, width),
                              DF_SHAPE(shape.dims[0], DF_AUDIO_HEADS, width / DF_AUDIO_HEADS));
    x = df_reshape(g, df_causal_attention(g, parts[0], parts[1], parts[2]), shape);
    return linear(b, linear(b, x));
}

static df_value head(builder *b, df_value x)
{
    df_graph *g = &b->graph;
    const df_value attended = attend(b, layer_norm(b, x));
    const df_value y = df_add(g, linear(b, layer_norm(b, x)), attended);
    const df_value normed = layer_norm(b, layer_norm(b, y));
    const df_value gate = df_gelu_tanh(g, linear(b, normed));
    return convolve(b, df_add(g, y, linear(b, df_multiply(g, gate, linear(b, normed)))));
}

static builder build(const df_audio_vae *vae, df_audio_part part, df_graph graph, int64_t length)
{
    const struct {
        df_value (*run)(builder *, df_value);
        int64_t rows, width; /* of the input, for each latent */
    } parts[DF_AUDIO_PARTS] = {
        [DF_AUDIO_COARSE] = {coarse, 1, DF_AUDIO_CHANNELS},
        [DF_AUDIO_FINE] = {fine, df_audio_decoder_rates[0], vae->size.decoder[1]},
        [DF_AUDIO_TRUNK] = {trunk, DF_SAMPLES_PER_LATENT, 1},
        [DF_AUDIO_HEAD] = {head, 1, vae->size.trunk},
    };
    builder b = {graph, &vae->parts[part], .step = DF_SAMPLES_PER_LATENT / parts[part].rows};
    const df_value x =
        df_input(&b.graph, DF_F32, DF_SHAPE(length * parts[part].rows, parts[part].width));
    df_graph_output(&b.graph, parts[part].run(&b, x));
    assert(b.next == b.layers->count);
    return b;
}

df_graph df_audio_graph(const df_audio_vae *vae, df_audio_part part, const df_weight *weights,
                        int64_t length)
{
    return build(vae, part, df_graph_new(weights, vae->parts[part].count), length).graph;
}

/* A graph that has failed takes no nodes, so this only walks the layers. */
int64_t df_audio_reach(const df_audio_vae *vae, df_audio_part part)
{
    const builder b = build(vae, part, (df_graph){.status = DF_FAILED}, 1);
    df_graph graph = b.graph;
    df_graph_free(&graph);
    return df_div_up(b.reach, DF_SAMPLES_PER_LATENT);
}
