/* At most one argument of any call here adds nodes, so that no graph depends on the compiler. */
#include "models/text/graphs.h"

#include <math.h>

#include "graph/build.h"
#include "graph/composite.h"

#define VISION_EPSILON 1e-6f
#define TEXT_PAIRS (DF_TEXT_HEAD / 2)
#define SPATIAL_PAIRS 60 /* these take time, row and column in turn; the rest take time */
#define VISION_PAIRS (DF_VISION_HEAD / 2)

static df_value weight(df_graph *g, int slot)
{
    return df_parameter(g, slot, DF_FIELD_VALUES);
}

static df_value matrix_input(df_graph *g, int64_t rows, int64_t cols)
{
    return df_input(g, DF_F32, DF_SHAPE(rows, cols));
}

static void build_layer(df_graph *g, const df_text_problem *p)
{
    const df_text_size *s = p->size;
    const float epsilon = (float)s->epsilon;
    df_value x = matrix_input(g, p->tokens, s->width), qkv[3];
    const df_value cosines = matrix_input(g, p->tokens, TEXT_PAIRS);
    const df_value sines = matrix_input(g, p->tokens, TEXT_PAIRS);
    g->in_place = true;
    g->label.chunk = DF_CHUNK_ROWS;
    df_graph_stage(g, "text_qkv");
    if (p->adds_tap)
        x = df_add(g, x, matrix_input(g, p->tokens, s->width));
    df_value y = df_rms_norm(g, x, weight(g, DF_TEXT_NORM1), epsilon);
    for (int i = 0; i < 3; i++) {
        const df_shape heads = DF_SHAPE(p->tokens, i ? s->key_heads : s->heads, DF_TEXT_HEAD);
        qkv[i] = df_reshape(g, df_linear(g, y, DF_TEXT_Q + i), heads);
        if (i < 2)
            qkv[i] = df_qk_norm_rope(g, qkv[i], weight(g, DF_TEXT_Q_NORM + i), cosines, sines,
                                     epsilon, false);
    }

    g->label.chunk = DF_CHUNK_QUERIES;
    df_graph_stage(g, "text_attention");
    y = df_causal_attention(g, qkv[0], qkv[1], qkv[2]);
    y = df_reshape(g, y, DF_SHAPE(p->tokens, s->heads * DF_TEXT_HEAD));
    x = df_add(g, x, df_linear(g, y, DF_TEXT_OUT));

    g->label.chunk = DF_CHUNK_MLP;
    df_graph_stage(g, "text_mlp");
    y = df_rms_norm(g, x, weight(g, DF_TEXT_NORM2), epsilon);
    df_value both = df_linear(g, y, DF_TEXT_GATE);
    if (g->weights[DF_TEXT_UP].format)
        both = df_concat(g, 1, 2, (const df_value[]){both, df_linear(g, y, DF_TEXT_UP)});
    y = df_unary(g, DF_OP_SWIGLU, both);
    df_graph_output(g, df_add(g, x, df_linear(g, y, DF_TEXT_DOWN)));
}

static int64_t patch_count(const df_text_problem *p)
{
    return 4 * p->rows * p->cols;
}

static df_value project(df_graph *g, df_value pixels, int slot)
{
    df_value x = df_cast(g, pixels, DF_F32);
    x = df_divide(g, x, df_constant(g, 127.5f));
    return df_linear(g, df_subtract(g, x, df_constant(g, 1)), slot);
}

static void build_input(df_graph *g, const df_text_problem *p)
{
    const int64_t patches = patch_count(p), side = DF_VISION_PATCH;
    df_graph_stage(g, "vision_input");
    /* From [frame, cell row, row, y, cell column, column, x, rgb] to a patch after another. */
    df_value x = df_input(g, DF_U8, DF_SHAPE(2, p->rows, 2, side, p->cols, 2, side, 3));
    const df_value corners = df_input(g, DF_I32, DF_SHAPE(4, patches));
    const df_value shares = matrix_input(g, 4, patches), table = weight(g, DF_VISION_POSITIONS);
    const bool by_frame = g->weights[DF_VISION_SECOND_FRAME].format;
    x = df_transpose(g, x,
                     by_frame ? (const int[]){1, 4, 2, 5, 0, 7, 3, 6}
                              : (const int[]){1, 4, 2, 5, 7, 0, 3, 6});
    x = df_reshape(g, x, DF_SHAPE(patches, DF_VISION_PATCH_VALUES));

    g->label.chunk = DF_CHUNK_ROWS;
    if (by_frame) {
        const int64_t half = DF_VISION_PATCH_VALUES / 2;
        const df_value first = project(g, df_slice(g, x, 1, 0, half), DF_VISION_PATCHES);
        x = df_add(g, first, project(g, df_slice(g, x, 1, half, half), DF_VISION_SECOND_FRAME));
    } else {
        x = project(g, x, DF_VISION_PATCHES);
    }
    for (int i = 0; i < 4; i++) {
        const df_value share = df_reshape(g, df_slice(g, shares, 0, i, 1), DF_SHAPE(patches, 1));
        const df_value corner = df_reshape(g, df_slice(g, corners, 0, i, 1), DF_SHAPE(patches));
        x = df_add(g, x, df_multiply(g, share, df_gather(g, table, corner)));
    }
    df_graph_output(g, x);
}

static df_value layer_norm(df_graph *g, df_value x, int slot)
{
    const df_value scale = weight(g, slot), bias = weight(g, slot + 1);
    const df_node norm = {DF_OP_ADA_NORM, DF_INPUTS(x, scale),
                          .attrs = {.value = VISION_EPSILON, .centre = true}};
    return df_add(g, df_graph_add(g, norm), bias);
}

static void build_block(df_graph *g, const df_text_problem *p)
{
    const int64_t patches = patch_count(p), width = p->size->vision_width;
    df_value x = matrix_input(g, patches, width), qkv[3];
    const df_value cosines = matrix_input(g, patches, VISION_PAIRS);
    const df_value sines = matrix_input(g, patches, VISION_PAIRS);
    g->in_place = true;
    g->label.chunk = DF_CHUNK_ROWS;
    df_graph_stage(g, "vision_qkv");
    df_value y = df_linear(g, layer_norm(g, x, DF_VISION_NORM1), DF_VISION_QKV);
    for (int i = 0; i < 3; i++) {
        qkv[i] = df_reshape(g, df_slice(g, y, 1, i * width, width),
                            DF_SHAPE(patches, width / DF_VISION_HEAD, DF_VISION_HEAD));
        qkv[i] = i < 2 ? df_rope(g, qkv[i], cosines, sines) : df_copy(g, qkv[i], false);
    }

    g->label.chunk = DF_CHUNK_QUERIES;
    df_graph_stage(g, "vision_attention");
    y = df_reshape(g, df_attention(g, qkv[0], qkv[1], qkv[2]), DF_SHAPE(patches, width));
    x = df_add(g, x, df_linear(g, y, DF_VISION_OUT));

    g->label.chunk = DF_CHUNK_MLP;
    df_graph_stage(g, "vision_mlp");
    y = df_gelu_tanh(g, df_linear(g, layer_norm(g, x, DF_VISION_NORM2), DF_VISION_FC1));
    df_graph_output(g, df_add(g, x, df_linear(g, y, DF_VISION_FC2)));
}

static df_value gelu(df_graph *g, df_value x)
{
    df_value y = df_unary(g, DF_OP_ERF, df_multiply(g, x, df_constant(g, (float)M_SQRT1_2)));
    y = df_add(g, y, df_constant(g, 1));
    return df_multiply(g, y, df_multiply(g, x, df_constant(g, 0.5f)));
}

/* A tap normalises each cell, and the last merger each patch. */
static void build_merger(df_graph *g, const df_text_problem *p, bool tap)
{
    const df_shape cells = DF_SHAPE(patch_count(p) / 4, 4 * p->size->vision_width);
    df_value x = matrix_input(g, patch_count(p), p->size->vision_width);
    df_graph_stage(g, "vision_merger");
    x = df_reshape(g, tap ? x : layer_norm(g, x, DF_MERGER_NORM), cells);
    g->label.chunk = DF_CHUNK_MLP;
    x = df_linear(g, tap ? layer_norm(g, x, DF_MERGER_NORM) : x, DF_MERGER_FC1);
    df_graph_output(g, df_linear(g, gelu(g, x), DF_MERGER_FC2));
}

void df_build_text_unit(df_graph *graph, df_text_unit unit, const df_text_problem *problem)
{
    if (unit == DF_TEXT_LAYER)
        build_layer(graph, problem);
    else if (unit == DF_VISION_INPUT)
        build_input(graph, problem);
    else if (unit == DF_VISION_BLOCK)
        build_block(graph, problem);
    else
        build_merger(graph, problem, unit == DF_VISION_TAP);
}

void df_text_rotations(const df_text_size *size, const df_sequence *sequence, float *out)
{
    const int64_t count = sequence->count;
    for (int64_t i = 0; i < TEXT_PAIRS; i++) {
        const int32_t *positions = sequence->positions + (i < SPATIAL_PAIRS ? i % 3 : 0) * count;
        const double frequency = pow(size->rope_theta, -(double)i / (DF_TEXT_HEAD / 2.0));
        for (int64_t token = 0; token < count; token++) {
            out[token * TEXT_PAIRS + i] = (float)cos(positions[token] * frequency);
            out[(count + token) * TEXT_PAIRS + i] = (float)sin(positions[token] * frequency);
        }
    }
}

/* Axis 0 gives a patch's row, and axis 1 its column. */
static int64_t place_of(const df_text_problem *p, int64_t patch, int64_t axis)
{
    return axis == 0 ? patch / 4 / p->cols * 2 + patch / 2 % 2
                     : patch / 4 % p->cols * 2 + patch % 2;
}

void df_vision_rotations(const df_text_problem *problem, float *out)
{
    const int64_t count = patch_count(problem), each = VISION_PAIRS / 2;
    for (int64_t i = 0; i < VISION_PAIRS; i++) {
        const double frequency = pow(1e4, -(double)(i % each) / (double)each);
        for (int64_t patch = 0; patch < count; patch++) {
            const double angle = (double)place_of(problem, patch, i / each) * frequency;
            out[patch * VISION_PAIRS + i] = (float)cos(angle);
            out[(count + patch) * VISION_PAIRS + i] = (float)sin(angle);
        }
    }
}

void df_vision_corners(const df_text_problem *problem, int32_t *corners, float *shares)
{
    const int64_t count = patch_count(problem), grid = problem->size->vision_grid;
    const int64_t last[2] = {2 * problem->rows - 1, 2 * problem->cols - 1};
    for (int64_t at = 0; at < 4 * count; at++) {
        int64_t row = 0;
        double share = 1;
        for (int axis = 0; axis < 2; axis++) {
            const int64_t place = place_of(problem, at % count, axis) * (grid - 1);
            const double beyond = (double)(place % last[axis]) / (double)last[axis];
            const int64_t far = at / count >> axis & 1;
            row = row * grid + df_min(place / last[axis] + far, grid - 1);
            share *= far ? beyond : 1 - beyond;
        }
        corners[at] = (int32_t)row;
        shares[at] = (float)share;
    }
}
