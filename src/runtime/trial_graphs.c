#include "graph/attention.h"
#include "graph/build.h"
#include "runtime/trial.h"

#define EPSILON 1e-5f
#define HEAD 128

static df_value input(df_graph *g, int64_t rows, int64_t cols)
{
    return df_input(g, DF_F32, DF_SHAPE(rows, cols));
}

typedef struct modulated {
    df_value x, weight, scale, shift, index;
} modulated;

static modulated modulated_inputs(df_graph *g, const df_trial *t)
{
    modulated m;
    m.x = input(g, t->rows, t->width);
    m.weight = df_input(g, DF_F32, DF_SHAPE(t->width));
    const df_value table = input(g, DF_TRIAL_TABLE_ROWS, 2 * t->width);
    m.scale = df_slice(g, table, 1, 0, t->width);
    m.shift = df_slice(g, table, 1, t->width, t->width);
    m.index = df_input(g, DF_I32, DF_SHAPE(t->rows));
    return m;
}

void df_trial_linear(df_graph *g, const df_trial *t)
{
    df_graph_output(g, df_linear(g, input(g, t->rows, t->width), 0));
}

void df_trial_mlp(df_graph *g, const df_trial *t)
{
    const modulated m = modulated_inputs(g, t);
    df_value y = df_ada_norm(g, m.x, m.weight, m.scale, m.shift, m.index, EPSILON);
    y = df_linear(g, df_unary(g, DF_OP_SWIGLU, df_linear(g, y, 0)), 1);
    df_graph_output(g, df_subtract(g, df_gated_residual(g, m.x, y, m.scale, m.index), m.x));
}

static void convolve(df_graph *g, const df_trial *t, int stride)
{
    const df_window_axis time = {3, stride, .before = 2};
    const df_window_axis space = {3, stride, 1, 2 - stride, 1, DF_PAD_REFLECT};
    const df_value x = df_input(g, DF_F32, DF_SHAPE(3, t->rows, 10, t->width / 27));
    df_graph_output(g, df_convolve(g, x, 0, (df_window){{time, space, space}}));
}

void df_trial_convolution(df_graph *g, const df_trial *t)
{
    convolve(g, t, 1);
}

void df_trial_strided_convolution(df_graph *g, const df_trial *t)
{
    convolve(g, t, 2);
}

static df_value heads_of(df_graph *g, const df_trial *t, df_value x, int part)
{
    const int64_t rows = df_graph_layout(g, x).shape.dims[0], head = t->head ? t->head : HEAD;
    return df_reshape(g, df_slice(g, x, 1, part * t->width, t->width),
                      DF_SHAPE(rows, t->width / head, head));
}

void df_trial_attention(df_graph *g, const df_trial *t)
{
    const df_value q = heads_of(g, t, input(g, t->rows, t->width), 0);
    const df_value kv = input(g, t->inner, 2 * t->width);
    const df_value k = df_copy(g, heads_of(g, t, kv, 0), true), v = heads_of(g, t, kv, 1);
    g->label.chunk = DF_CHUNK_QUERIES;
    df_graph_output(g, df_attention_by(g, q, k, v, t->attention, false));
}

void df_trial_grouped_attention(df_graph *g, const df_trial *t)
{
    const df_value q = df_input(g, DF_F32, DF_SHAPE(t->rows, 4, t->width));
    const df_value kv = df_input(g, DF_F32, DF_SHAPE(t->inner, 4, t->width));
    const df_value k = df_slice(g, kv, 1, 0, 2), v = df_slice(g, kv, 1, 2, 2);
    const df_shape flat = DF_SHAPE(t->rows, 4 * t->width);
    g->label.chunk = DF_CHUNK_QUERIES;
    df_graph_output(g, df_reshape(g, df_causal_attention(g, q, k, v), flat));
    df_graph_output(g, df_reshape(g, df_attention(g, q, k, v), flat));
}

/* The weights are at most 1 and the angles are true, so that scores are of their usual size. */
static df_value normed(df_graph *g, df_value x)
{
    const int64_t rows = df_graph_layout(g, x).shape.dims[0];
    const df_value as_projected = df_cast(g, df_cast(g, x, DF_BF16), DF_F32);
    const df_value weight = df_unary(g, DF_OP_COS, df_input(g, DF_F32, DF_SHAPE(HEAD)));
    const df_value angles = input(g, rows, HEAD * 3 / 8);
    const df_value cosines = df_unary(g, DF_OP_COS, angles), sines = df_unary(g, DF_OP_SIN, angles);
    return df_qk_norm_rope(g, as_projected, weight, cosines, sines, EPSILON, false);
}

void df_trial_normed_attention(df_graph *g, const df_trial *t)
{
    const df_value q = normed(g, heads_of(g, t, input(g, t->rows, t->width), 0));
    const df_value kv = input(g, t->inner, 2 * t->width);
    const df_value k = normed(g, heads_of(g, t, kv, 0)), v = heads_of(g, t, kv, 1);
    if (!df_attention_is_tiled(t->attention.mode)) {
        df_graph_output(g, df_attention_by(g, q, k, v, t->attention, false));
        return;
    }
    const df_tiled_attention tiled = df_attend_tiles(g, q, k, v, t->attention, false);
    const df_value gate =
        t->attention.sparsity > 0 ? heads_of(g, t, input(g, t->rows, t->width), 0) : DF_NO_VALUE;
    df_graph_output(g, df_untile(g, tiled, gate));
}

void df_trial_rope(df_graph *g, const df_trial *t)
{
    const int64_t head = t->inner ? t->inner : HEAD, pairs = head * 3 / 8;
    const df_value columns = df_slice(g, input(g, t->rows, 2 * t->width), 1, t->width, t->width);
    const df_value x = df_reshape(g, columns, DF_SHAPE(t->rows, t->width / head, head));
    const df_value weight = df_input(g, DF_F32, DF_SHAPE(head));
    const df_value cosines = input(g, t->rows, pairs), sines = input(g, t->rows, pairs);
    df_graph_output(g, df_qk_norm_rope(g, x, weight, cosines, sines, EPSILON, true));
    df_graph_output(g, df_qk_norm_rope(g, x, weight, DF_NO_VALUE, DF_NO_VALUE, EPSILON, false));
}

void df_trial_norms(df_graph *g, const df_trial *t)
{
    const modulated m = modulated_inputs(g, t);
    df_graph_output(g, df_ada_norm(g, m.x, m.weight, m.scale, m.shift, m.index, EPSILON));
    df_graph_output(
        g, df_graph_add(g, (df_node){DF_OP_ADA_NORM, DF_INPUTS(m.x, m.scale, m.shift, m.index),
                                     .attrs = {.value = EPSILON, .centre = true}}));
    df_graph_output(g, df_unary(g, DF_OP_SWIGLU, input(g, t->rows, 2 * t->width)));
}

void df_trial_gate(df_graph *g, const df_trial *t)
{
    const modulated m = modulated_inputs(g, t);
    df_graph_output(g, df_gated_residual(g, m.x, input(g, t->rows, t->width), m.shift, m.index));
}

static void output_rows(df_graph *g, const df_trial *t, df_node backward)
{
    const df_value flat = df_graph_add(g, backward);
    const int64_t count = df_graph_layout(g, flat).shape.dims[0];
    df_graph_output(g, df_reshape(g, flat, DF_SHAPE(count / t->width, t->width)));
}

void df_trial_backward(df_graph *g, const df_trial *t)
{
    const modulated m = modulated_inputs(g, t);
    const df_value dout = input(g, t->rows, t->width);
    output_rows(g, t,
                (df_node){DF_OP_ADA_NORM_BACKWARD, DF_INPUTS(m.x, dout, m.scale, m.index, m.weight),
                          .attrs.value = EPSILON});
    output_rows(g, t,
                (df_node){DF_OP_ADA_NORM_BACKWARD, DF_INPUTS(m.x, dout, m.scale, m.index),
                          .attrs = {.value = EPSILON, .centre = true}});
    output_rows(g, t,
                (df_node){DF_OP_GATED_RESIDUAL_BACKWARD, DF_INPUTS(dout, m.x, m.shift, m.index)});
}
