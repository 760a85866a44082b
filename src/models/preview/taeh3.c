#include "models/preview/taeh3.h"

#include "graph/build.h"

enum { FIRST = 0, LAST = DF_TAEH3_WEIGHTS - 1 };
/* A level's weights: three for each block, and then these. */
enum { GROW = 3 * DF_TAEH3_BLOCKS, NARROW, LEVEL_WEIGHTS };
/* The file numbers its layers, those without weights too. */
enum { FIRST_BLOCK_LAYER = 3, LEVEL_LAYERS = 6, LAST_LAYER = 22 };
enum { LAST_CHANNELS = 3 * 2 * 2 }; /* each colour of four pixels */

/* The frames that a level makes of each that it is given. */
static const int growths[DF_TAEH3_LEVELS] = {1, 2, 2};

static int slot_of(int level, int weight)
{
    return 1 + level * LEVEL_WEIGHTS + weight;
}

typedef struct kernel {
    df_text name;
    int64_t out, in, side; /* any `out` will do for 0 */
    bool has_bias;
} kernel;

static df_status bind(const df_checkpoint *c, kernel k, df_weight *out, df_error *err)
{
    const df_stored *tensor = df_checkpoint_find(c, "decoder.%s.weight", k.name.text);
    const df_stored *bias = df_checkpoint_find(c, "decoder.%s.bias", k.name.text);
    if (!tensor || k.has_bias != (bias != NULL))
        return df_bad_input(err, "its layer decoder.%s is missing, or is not taeh3's", k.name.text);
    const df_shape *found = &tensor->shape;
    const int64_t rows = k.out ? k.out : found->rank ? df_max(found->dims[0], 1) : 1;
    const df_shape wanted = DF_SHAPE(rows, k.in, k.side, k.side);
    if (!df_shape_equal(found, &wanted))
        return df_bad_input(err, "decoder.%s.weight is %s, but taeh3's would be %s", k.name.text,
                            df_shape_text(found).text, df_shape_text(&wanted).text);
    DF_TRY(df_weight_bind_kernel(tensor, bias, out, err));
    out->full_precision = true; /* whatever is chosen for the DiT, whose stage it shares */
    return DF_OK;
}

static df_status bind_level(const df_checkpoint *c, int level, df_taeh3 *model, df_error *err)
{
    df_weight *own = &model->weights[slot_of(level, 0)];
    const int first = FIRST_BLOCK_LAYER + level * LEVEL_LAYERS;
    const int64_t width = own[-1].rows;
    for (int i = 0; i < GROW; i++) {
        const df_text name = df_format("%d.conv.%d", first + i / 3, 2 * (i % 3));
        DF_TRY(bind(c, (kernel){name, width, i % 3 ? width : 2 * width, 3, true}, &own[i], err));
    }
    const df_text grow = df_format("%d.conv", first + DF_TAEH3_BLOCKS + 1);
    DF_TRY(bind(c, (kernel){grow, growths[level] * width, width, 1}, &own[GROW], err));
    return bind(c, (kernel){df_format("%d", first + DF_TAEH3_BLOCKS + 2), 0, width, 3},
                &own[NARROW], err);
}

df_status df_taeh3_bind(const df_checkpoint *c, df_taeh3 *out, df_error *err)
{
    df_weight *w = out->weights;
    DF_TRY(bind(c, (kernel){{"1"}, 0, DF_VIDEO_CHANNELS, 3, true}, &w[FIRST], err));
    for (int level = 0; level < DF_TAEH3_LEVELS; level++)
        DF_TRY(bind_level(c, level, out, err));
    return bind(c, (kernel){df_format("%d", LAST_LAYER), LAST_CHANNELS, w[LAST - 1].rows, 3, true},
                &w[LAST], err);
}

static df_shape memory_shape(const df_weight *weights, const df_taeh3_problem *p, int index)
{
    const int level = index / DF_TAEH3_BLOCKS;
    return DF_SHAPE(p->height << level, p->width << level, weights[slot_of(level, 0)].rows);
}

int64_t df_taeh3_memory_count(const df_taeh3 *model, const df_taeh3_problem *problem, int index)
{
    const df_shape shape = memory_shape(model->weights, problem, index);
    return df_shape_count(&shape);
}

static df_value relu(df_graph *g, df_value x)
{
    return df_binary(g, DF_OP_MAXIMUM, x, df_constant(g, 0));
}

static df_value convolve(df_graph *g, df_value x, int slot)
{
    const df_window_axis axis = {.taps = 3, .before = 1, .after = 1};
    return df_convolve(g, x, slot, (df_window){{axis, axis}});
}

/* It takes `x` for its `memory`. */
static df_value block(df_graph *g, df_value x, int slot, df_value *memory)
{
    df_value y = df_concat(g, 2, 2, (const df_value[]){x, *memory});
    y = relu(g, convolve(g, y, slot));
    y = relu(g, convolve(g, y, slot + 1));
    *memory = x;
    return relu(g, df_add(g, x, convolve(g, y, slot + 2)));
}

/* A level's blocks and its growth, whose frames lie side by side in the channels. The file doubles
 * the sides before it grows, which gives the same values for four times the work. */
static df_value enter_level(df_graph *g, df_value x, int level, df_value *memories)
{
    df_graph_stage(g, df_format("taeh3.level%d", level).text);
    for (int b = 0; b < DF_TAEH3_BLOCKS; b++)
        x = block(g, x, slot_of(level, 3 * b), &memories[level * DF_TAEH3_BLOCKS + b]);
    return df_convolve(g, x, slot_of(level, GROW), (df_window){0});
}

/* One of those frames, at twice the sides. */
static df_value leave_level(df_graph *g, df_value grown, int level, int frame)
{
    const df_shape shape = df_graph_layout(g, grown).shape;
    const int64_t h = shape.dims[0], w = shape.dims[1], c = shape.dims[2] / growths[level];
    df_value x = df_reshape(g, df_slice(g, grown, 2, frame * c, c), DF_SHAPE(h, 1, w, 1, c));
    x = df_copy(g, df_broadcast(g, x, DF_SHAPE(h, 2, w, 2, c)), false);
    return convolve(g, df_reshape(g, x, DF_SHAPE(2 * h, 2 * w, c)), slot_of(level, NARROW));
}

static df_value to_pixels(df_graph *g, const df_taeh3_problem *p, df_value x)
{
    const int64_t h = p->height * DF_PIXELS_PER_LATENT, w = p->width * DF_PIXELS_PER_LATENT;
    const int64_t s = p->shrink;
    df_graph_stage(g, "taeh3.pixels");
    x = df_binary(g, DF_OP_MINIMUM, relu(g, convolve(g, relu(g, x), LAST)), df_constant(g, 1));
    x = df_transpose(g, df_reshape(g, x, DF_SHAPE(h / 2, w / 2, 3, 2, 2)),
                     (const int[]){0, 3, 1, 4, 2});
    x = df_transpose(g, df_reshape(g, x, DF_SHAPE(h / s, s, w / s, s, 3)),
                     (const int[]){0, 2, 4, 1, 3});
    x = df_reshape(g, x, DF_SHAPE(h / s * (w / s) * 3, s * s));
    x = s > 1 ? df_mean(g, x, 1) : x;
    if (!p->raw)
        x = df_cast(g, df_unary(g, DF_OP_ROUND, df_multiply(g, x, df_constant(g, 255))), DF_U8);
    return df_reshape(g, x, DF_SHAPE(1, h / s, w / s, 3));
}

/* Each frame goes through the last, largest layers alone, so that they share their memory. */
void df_build_taeh3(df_graph *g, const df_taeh3_problem *p)
{
    df_value memories[DF_TAEH3_MEMORIES], frames[DF_TAEH3_FRAMES];
    df_graph_stage(g, "taeh3.in");
    df_value x = df_input(g, DF_F32, DF_SHAPE(p->height, p->width, DF_VIDEO_CHANNELS));
    for (int i = 0; i < DF_TAEH3_MEMORIES; i++)
        memories[i] = df_input(g, DF_F32, memory_shape(g->weights, p, i));

    const df_value three = df_constant(g, 3);
    x = df_multiply(g, three, df_unary(g, DF_OP_TANH, df_divide(g, x, three)));
    x = relu(g, convolve(g, x, FIRST));
    x = leave_level(g, enter_level(g, x, 0, memories), 0, 0);
    const df_value halves = enter_level(g, x, 1, memories);
    const int first = DF_TAEH3_FRAMES - p->frames;
    for (int i = 0; i < DF_TAEH3_FRAMES; i++) {
        if (i % 2 == 0)
            x = enter_level(g, leave_level(g, halves, 1, i / 2), 2, memories);
        if (i >= first)
            frames[i] = to_pixels(g, p, leave_level(g, x, 2, i % 2));
    }
    df_graph_output(g, df_concat(g, 0, p->frames, frames + first));
    for (int i = 0; i < DF_TAEH3_MEMORIES; i++)
        df_graph_output(g, memories[i]);
}
