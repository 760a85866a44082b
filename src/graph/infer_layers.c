/* Type rules of the ops that networks are made of. Rules share one signature, and few need all of
 * it. */
#pragma GCC diagnostic ignored "-Wunused-parameter"

#include "graph/infer.h"

#include "formats/nvfp4.h"

static bool is_f32(const df_layout *layout, int rank)
{
    return layout->dtype == DF_F32 && layout->shape.rank == rank;
}

/* The activations that a layer reads: F32, or also BF16 once it is autocast. */
static bool is_activation(const df_node *node, const df_layout *layout, int rank)
{
    return layout->shape.rank == rank &&
           (layout->dtype == DF_F32 || (node->attrs.autocast && layout->dtype == DF_BF16));
}

static const char *activation_result(df_node *node, df_shape shape)
{
    const bool bf16 = node->attrs.autocast && node->attrs.dtype == DF_BF16;
    return df_dense_result(node, bf16 ? DF_BF16 : DF_F32, shape);
}

/* An f32 table as wide as the rows of `x`, and the index that picks its row for each. */
static bool is_indexed(const df_layout *table, const df_layout *index, df_shape x)
{
    return is_f32(table, 2) && table->shape.dims[1] == df_shape_last(&x) &&
           df_indexes_rows(index, x);
}

static bool are_f32_rows(const df_layout *x)
{
    return x->dtype == DF_F32 && x->shape.rank >= 2;
}

static const df_weight *weight_of(const df_graph *graph, const df_node *node)
{
    const int slot = node->attrs.slot;
    return slot >= 0 && slot < graph->weight_count ? &graph->weights[slot] : NULL;
}

const char *df_infer_parameter(const df_graph *graph, const df_layout *in, df_node *node)
{
    const df_weight *w = weight_of(graph, node);
    if (!w)
        return "no such weight";
    if (node->attrs.field == DF_FIELD_PRE_QUANT_SCALE)
        return w->pre_quant_scale.data ? df_dense_result(node, DF_F32, DF_SHAPE(w->cols))
                                       : "no such field";
    if (node->attrs.field == DF_FIELD_INPUT_SCALE)
        return w->input_scale.data ? df_dense_result(node, DF_F32, DF_SCALAR) : "no such field";
    if (!df_format_is_plain(w->format))
        return "only a linear can read a quantised weight";
    return df_dense_result(node, DF_F32,
                           w->rows == 1 ? DF_SHAPE(w->cols) : DF_SHAPE(w->rows, w->cols));
}

static bool is_weight_for(const df_layout *weight, const df_layout *x)
{
    return df_layout_is(weight, DF_F32, DF_SHAPE(df_shape_last(&x->shape)));
}

const char *df_infer_ada_norm(const df_graph *graph, const df_layout *in, df_node *node)
{
    const int count = node->input_count;
    if (!are_f32_rows(&in[0]) || (count != 4 && !is_weight_for(&in[count - 1], &in[0])))
        return "needs F32 x [I, D], and any weight [D]";
    if (count > 2 && (count < 4 || !df_layout_is(&in[2], DF_F32, in[1].shape) ||
                      !is_indexed(&in[1], &in[3], in[0].shape)))
        return "modulation needs F32 scale and shift [R, D] and an I32 index [I]";
    return activation_result(node, in[0].shape);
}

const char *df_infer_gated_residual(const df_graph *graph, const df_layout *in, df_node *node)
{
    if (!are_f32_rows(&in[0]) || !is_activation(node, &in[1], in[0].shape.rank) ||
        !df_shape_equal(&in[1].shape, &in[0].shape) || !is_indexed(&in[2], &in[3], in[0].shape))
        return "needs two F32 [I, D], a table [R, D] and an I32 index [I]";
    return df_dense_result(node, DF_F32, in[0].shape);
}

const char *df_infer_backward(const df_graph *graph, const df_layout *in, df_node *node)
{
    const char *problem = df_infer_gated_residual(graph, in, node);
    const bool weighted = node->input_count == 5;
    if (problem || (weighted && !is_weight_for(&in[4], &in[0])))
        return problem ? problem : "the weight must be F32 [D]";
    const int64_t tables =
        (node->op == DF_OP_ADA_NORM_BACKWARD ? 2 : 1) * df_shape_count(&in[2].shape);
    return df_dense_result(
        node, DF_F32,
        DF_SHAPE(df_shape_count(&in[0].shape) + tables + weighted * in[2].shape.dims[1]));
}

const char *df_infer_row_absmax(const df_graph *graph, const df_layout *in, df_node *node)
{
    if (!is_activation(node, &in[0], 2) || in[0].shape.dims[1] == 0)
        return "needs F32 rows that are not empty";
    return df_dense_result(node, DF_F32, DF_SHAPE(in[0].shape.dims[0], 1));
}

const char *df_infer_qk_norm_rope(const df_graph *graph, const df_layout *in, df_node *node)
{
    const int64_t rows = in[0].shape.dims[0], width = in[0].shape.dims[2];
    if (!is_activation(node, &in[0], 3) || !df_layout_is(&in[1], DF_F32, DF_SHAPE(width)))
        return "needs F32 x [S, H, C] and a weight [C]";
    if (node->input_count > 2 &&
        (node->input_count < 4 ||
         !df_layout_is(&in[2], DF_F32, DF_SHAPE(rows, in[2].shape.dims[1])) ||
         !df_layout_is(&in[3], DF_F32, in[2].shape) || 2 * in[2].shape.dims[1] > width))
        return "rotation needs F32 cosines and sines [S, P] with 2P <= C";
    return activation_result(node, in[0].shape);
}

const char *df_infer_swiglu(const df_graph *graph, const df_layout *in, df_node *node)
{
    if (!is_activation(node, &in[0], 2) || in[0].shape.dims[1] % 2 != 0)
        return "needs F32 [S, 2M]";
    return activation_result(node, DF_SHAPE(in[0].shape.dims[0], in[0].shape.dims[1] / 2));
}

static bool is_group_for(int64_t group, int64_t cols)
{
    return group >= 4 && (group & (group - 1)) == 0 && __builtin_ctzll((uint64_t)group) % 2 == 0 &&
           cols % group == 0;
}

const char *df_infer_rotate(const df_graph *graph, const df_layout *in, df_node *node)
{
    if (!is_activation(node, &in[0], 2) || !is_group_for(node->attrs.count, in[0].shape.dims[1]))
        return "needs F32 [S, K] and a group that is a power of 4 and divides K";
    return activation_result(node, in[0].shape);
}

static df_shape nvfp4_blocks(const df_layout *x)
{
    return DF_SHAPE(x->shape.dims[0], x->shape.dims[1] / DF_NVFP4_BLOCK);
}

/* Whether `scales` are what `operand` needs beside the matrix `x`. */
static bool are_scales(df_operand operand, const df_layout *x, const df_layout *scales)
{
    if (operand == DF_OPERAND_INT8 || operand == DF_OPERAND_FP8)
        return df_layout_is(&scales[0], DF_F32, DF_SHAPE(x->shape.dims[0], 1)) ||
               (operand == DF_OPERAND_FP8 && is_f32(&scales[0], 0));
    return operand == DF_OPERAND_FLOAT ||
           (x->shape.dims[1] % DF_NVFP4_BLOCK == 0 &&
            df_layout_is(&scales[0], DF_E4M3, nvfp4_blocks(x)) && is_f32(&scales[1], 0));
}

const char *df_infer_quantise_int8(const df_graph *graph, const df_layout *in, df_node *node)
{
    if (!is_f32(&in[0], 2) || !are_scales(DF_OPERAND_INT8, &in[0], &in[1]))
        return "needs F32 x [S, K] and scales [S, 1]";
    return df_dense_result(node, DF_I8, in[0].shape);
}

const char *df_infer_nvfp4_scales(const df_graph *graph, const df_layout *in, df_node *node)
{
    if (!is_f32(&in[0], 2) || in[0].shape.dims[1] % DF_NVFP4_BLOCK != 0 || !is_f32(&in[1], 0))
        return "needs F32 x [S, K], with K a multiple of 16, and a scalar";
    return df_dense_result(node, DF_E4M3, nvfp4_blocks(&in[0]));
}

const char *df_infer_quantise_nvfp4(const df_graph *graph, const df_layout *in, df_node *node)
{
    if (!is_f32(&in[0], 2) || !are_scales(DF_OPERAND_NVFP4, &in[0], &in[1]))
        return "needs F32 x [S, K], E4M3 scales [S, K/16] and a scalar";
    return df_dense_result(node, DF_E2M1, in[0].shape);
}

const char *df_infer_quantise_fp8(const df_graph *graph, const df_layout *in, df_node *node)
{
    if (!is_f32(&in[0], 2) || !are_scales(DF_OPERAND_FP8, &in[0], &in[1]))
        return "needs F32 x [S, K] and scales [S, 1] or a scalar";
    return df_dense_result(node, DF_E4M3, in[0].shape);
}

const char *df_infer_producer(const df_graph *graph, const df_layout *in, df_node *node)
{
    const df_attrs *a = &node->attrs;
    df_node source = *node;
    source.input_count -= df_producer_takes_scale(node);
    if ((a->source != DF_OP_ADA_NORM && a->source != DF_OP_SWIGLU && a->source != DF_OP_COPY) ||
        source.input_count < df_ops[a->source].min_inputs ||
        source.input_count > df_ops[a->source].max_inputs || !is_activation(node, &in[0], 2))
        return "needs rows [S, K] from a norm, a SwiGLU or a copy";
    const char *problem = df_ops[a->source].infer(graph, in, &source);
    if (problem)
        return problem;
    const int64_t rows = source.layout.shape.dims[0], cols = source.layout.shape.dims[1];
    if ((a->count && !is_group_for(a->count, cols)) ||
        (df_producer_takes_scale(node) && !is_f32(&in[source.input_count], 0)))
        return "the rotation or the scale does not suit the rows";
    if (a->operand == DF_OPERAND_FLOAT)
        return activation_result(node, source.layout.shape);
    return df_dense_result(node, DF_U8, DF_SHAPE(rows, df_packed_row_of(a->operand, cols).bytes));
}

static bool is_operand(const df_node *linear, const df_layout *in, int64_t cols)
{
    static const df_dtype codes[] = {
        [DF_OPERAND_INT8] = DF_I8, [DF_OPERAND_NVFP4] = DF_E2M1, [DF_OPERAND_FP8] = DF_E4M3};
    const df_operand operand = linear->attrs.operand;
    if (in[0].shape.rank != 2)
        return false;
    if (operand == DF_OPERAND_FLOAT)
        return is_activation(linear, &in[0], 2) && in[0].shape.dims[1] == cols;
    if (in[0].dtype != DF_U8)
        return in[0].dtype == codes[operand] && in[0].shape.dims[1] == cols &&
               are_scales(operand, &in[0], &in[1]);
    const bool own_scales = linear->inputs[1] == linear->inputs[0];
    return in[0].shape.dims[1] == df_packed_row_of(operand, cols).bytes &&
           (own_scales || (operand == DF_OPERAND_FP8 && is_f32(&in[1], 0))) &&
           (operand != DF_OPERAND_NVFP4 || is_f32(&in[2], 0));
}

const char *df_infer_linear(const df_graph *graph, const df_layout *in, df_node *node)
{
    const df_weight *w = weight_of(graph, node);
    const df_attrs *a = &node->attrs;
    const int operands = df_operand_inputs(a->operand);
    const bool gated = a->epilogue == DF_EPILOGUE_GATED_RESIDUAL;
    if (!w)
        return "no such weight";
    if (node->input_count != operands + (gated ? 3 : 0) + a->has_lora)
        return "wrong number of operands";
    if (a->operand != DF_OPERAND_FLOAT &&
        a->operand != (a->requantise ? a->requantise : w->format->operand))
        return "the weight's format takes other activations";

    df_node unfolded = *node;
    if (a->source == DF_OP_UNFOLD) {
        const char *problem = df_infer_unfold(graph, in, &unfolded);
        if (problem || node->input_count != 1 || !df_format_is_plain(w->format))
            return problem ? problem : "only a plain linear can unfold its input";
        in = &unfolded.layout;
    }
    const int64_t rows = in[0].shape.dims[0];
    if (!is_operand(node, in, w->cols))
        return "the activations do not match the weight's columns";
    const df_layout *side = a->has_lora ? &in[node->input_count - 1] : NULL;
    if (side &&
        (!is_activation(node, side, 2) || !df_shape_equal(&side->shape, &DF_SHAPE(rows, w->rows))))
        return "the side term does not match the product";
    if (a->epilogue == DF_EPILOGUE_SWIGLU)
        return w->rows % 2 ? "SwiGLU needs an even width"
                           : activation_result(node, DF_SHAPE(rows, w->rows / 2));
    if (gated && (!df_layout_is(&in[operands], DF_F32, DF_SHAPE(rows, w->rows)) ||
                  !is_indexed(&in[operands + 1], &in[operands + 2], in[operands].shape)))
        return "the residual or the gate does not match the result";
    return activation_result(node, DF_SHAPE(rows, w->rows));
}

const char *df_infer_attention(const df_graph *graph, const df_layout *in, df_node *node)
{
    const int64_t *q = in[0].shape.dims, keys = in[1].shape.dims[0];
    const int64_t shared = in[1].shape.dims[1];
    if (!is_activation(node, &in[0], 3) || keys == 0 || node->attrs.count < 0 ||
        (shared != q[1] && (shared == 0 || q[1] % shared != 0)) ||
        !df_layout_is(&in[1], in[0].dtype, DF_SHAPE(keys, shared, q[2])) ||
        !df_layout_is(&in[2], in[0].dtype, in[1].shape))
        return "needs F32 q [Sq, H, C], and k and v [Sk, G, C] with at least one key and G a "
               "divisor of H";
    return activation_result(node, in[0].shape);
}
