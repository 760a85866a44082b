/* The activation recipes are those of comfy-kitchen's portable back end, in float32. */
#include <float.h>

#include "base/floats.h"
#include "formats/nvfp4.h"
#include "graph/build.h"
#include "graph/passes.h"
#include "graph/rewrite.h"
#include "graph/rounding.h"
#include "graph/side_path.h"

#define LEAST_REQUANTISED 128 /* rows and columns */

/* max(peak / range, least) */
static df_value scale_for(df_graph *g, df_value peak, float range, float least)
{
    const df_value scale = df_divide(g, peak, df_constant(g, range));
    return df_binary(g, DF_OP_MAXIMUM, scale, df_constant(g, least));
}

static void quantise_int8(df_graph *g, bool four_bits, df_node *linear)
{
    const df_value x = linear->inputs[0];
    g->label.part = "activation_scale";
    const df_value peak = df_unary(g, DF_OP_ROW_ABSMAX, x);
    const df_value scale =
        four_bits ? scale_for(g, peak, 7, 1e-10f / 7) : scale_for(g, peak, 127, DF_LEAST_SCALE);
    g->label.part = "activation_quant_pack";
    linear->inputs[0] = df_graph_add(
        g, (df_node){DF_OP_QUANTISE_INT8, DF_INPUTS(x, scale), .attrs.count = four_bits ? 7 : 0});
    linear->inputs[1] = scale;
}

/* A file's FP8 layer has a fixed scale, which is 1 where none is stored. */
static df_value fixed_scale(df_graph *g, int slot)
{
    return g->weights[slot].input_scale.data ? df_parameter(g, slot, DF_FIELD_INPUT_SCALE)
                                             : df_constant(g, 1);
}

static void quantise_fp8(df_graph *g, df_node *linear)
{
    const df_value x = linear->inputs[0];
    df_value scale;
    g->label.part = "activation_scale";
    if (linear->attrs.requantise)
        scale = scale_for(g, df_unary(g, DF_OP_ROW_ABSMAX, x), DF_E4M3_MAX, DF_LEAST_SCALE);
    else
        scale = fixed_scale(g, linear->attrs.slot);
    g->label.part = "activation_quant_pack";
    linear->inputs[0] = df_graph_add(g, (df_node){DF_OP_QUANTISE_FP8, DF_INPUTS(x, scale)});
    linear->inputs[1] = scale;
}

/* The maximum over all rows cannot be split, so it ends a chunked stretch: a row's codes never
 * depend on the chunk size. The floor makes an all-zero matrix give zeros instead of NaN. */
static df_value nvfp4_tensor_scale(df_graph *g, const df_node *linear)
{
    const df_value x = linear->inputs[0];
    const int64_t rows = df_graph_layout(g, x).shape.dims[0];
    const df_value peaks = df_reshape(g, df_unary(g, DF_OP_ROW_ABSMAX, x), DF_SHAPE(1, rows));
    df_value peak = df_reduce(g, DF_OP_MAX, peaks, 1);
    if (linear->attrs.count) {
        const df_attrs place = {.start = linear->attrs.start, .count = linear->attrs.count};
        const df_value all = df_graph_add(g, (df_node){DF_OP_ALL_GATHER, DF_INPUTS(peak), place});
        peak = df_reduce(g, DF_OP_MAX, all, 1);
    }
    return scale_for(g, df_reshape(g, peak, DF_SCALAR), DF_E4M3_MAX * DF_E2M1_MAX, FLT_MIN);
}

static void quantise_nvfp4(df_graph *g, const df_weight *weight, df_node *linear)
{
    const df_value x = linear->inputs[0];
    g->label.part = "activation_scale";
    const df_value scale = weight->input_scale.data
                               ? df_parameter(g, linear->attrs.slot, DF_FIELD_INPUT_SCALE)
                               : nvfp4_tensor_scale(g, linear);
    g->label.part = "activation_quant_pack";
    const df_value blocks = df_graph_add(g, (df_node){DF_OP_NVFP4_SCALES, DF_INPUTS(x, scale)});
    linear->inputs[0] =
        df_graph_add(g, (df_node){DF_OP_QUANTISE_NVFP4, DF_INPUTS(x, blocks, scale)});
    linear->inputs[1] = blocks;
    linear->inputs[2] = scale;
}

static bool may_quantise(const df_node *linear, const df_weight *weight)
{
    return weight->cols % weight->format->padding == 0 && !linear->attrs.keep_float &&
           !weight->full_precision;
}

static df_operand choose_operand(const df_node *linear, const df_weight *weight, unsigned quantised)
{
    if (linear->attrs.requantise)
        return linear->attrs.requantise;
    const df_operand operand = weight->format->operand;
    return quantised >> operand & 1 && may_quantise(linear, weight) ? operand : DF_OPERAND_FLOAT;
}

static df_value assign(const df_rewrite *rewrite, df_value value, const df_node *node)
{
    (void)value;
    df_graph *g = rewrite->to;
    df_node linear = *node;
    if (node->op != DF_OP_LINEAR)
        return df_graph_add(g, linear);

    const df_weight *weight = &g->weights[node->attrs.slot];
    const unsigned quantised = *(const unsigned *)rewrite->context;
    const df_rounding rounding = quantised & DF_AS_PRESCRIBED && may_quantise(node, weight)
                                     ? weight->rounding
                                     : DF_ROUND_NONE;
    const df_value side =
        weight->adapted ? df_side_path(g, node->inputs[0], node->attrs, false) : DF_NO_VALUE;
    df_value *x = &linear.inputs[0];
    if (weight->pre_quant_scale.data) {
        g->label.part = "pre_quant_scale";
        *x = df_multiply(g, *x, df_parameter(g, node->attrs.slot, DF_FIELD_PRE_QUANT_SCALE));
    }
    const int64_t rotation = df_linear_rotation(weight, node);
    if (rotation) {
        g->label.part = "activation_rotate";
        *x = df_graph_add(g, (df_node){DF_OP_ROTATE, DF_INPUTS(*x), .attrs.count = rotation});
    }
    linear.attrs.operand = choose_operand(node, weight, quantised);
    linear.input_count = df_operand_inputs(linear.attrs.operand);
    if (linear.attrs.operand == DF_OPERAND_INT8)
        quantise_int8(g, rounding == DF_ROUND_INT4, &linear);
    else if (linear.attrs.operand == DF_OPERAND_NVFP4)
        quantise_nvfp4(g, weight, &linear);
    else if (linear.attrs.operand == DF_OPERAND_FP8)
        quantise_fp8(g, &linear);
    g->label.part = "activation_quant_pack";
    if (rounding == DF_ROUND_E5M2)
        *x = df_round_to_e5m2(g, *x, fixed_scale(g, node->attrs.slot));
    else if (rounding == DF_ROUND_MXFP8)
        *x = df_round_to_mxfp8(g, *x);
    linear.attrs.has_lora = weight->adapted;
    if (weight->adapted)
        linear.inputs[linear.input_count++] = side;
    g->label.part = "gemm";
    return df_graph_add(g, linear);
}

df_status df_assign_precision(df_graph *graph, unsigned quantised, df_error *err)
{
    return df_graph_rewrite(graph, "precision", assign, &quantised, err);
}

/* What runs on few rows, once a job, and the thin layers into and out of the latents, cost no time
 * and are the most sensitive. */
static df_value mark(const df_rewrite *rewrite, df_value value, const df_node *node)
{
    (void)value;
    const df_operand operand = *(const df_operand *)rewrite->context;
    df_node marked = *node;
    if (node->op == DF_OP_LINEAR && !node->attrs.keep_float &&
        node->label.chunk != DF_CHUNK_NEVER) {
        const df_weight *w = &rewrite->to->weights[node->attrs.slot];
        if (w->format->operand != operand && !w->full_precision && w->cols % 16 == 0 &&
            df_min(w->rows, w->cols) >= LEAST_REQUANTISED)
            marked.attrs.requantise = operand;
    }
    return df_graph_add(rewrite->to, marked);
}

df_status df_mark_requantised(df_graph *graph, df_operand operand, df_error *err)
{
    return df_graph_rewrite(graph, "requantise", mark, &operand, err);
}
