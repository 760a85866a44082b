#include "graph/ops.h"

#include <string.h>

#include "formats/nvfp4.h"
#include "graph/attention.h"
#include "graph/composite.h"
#include "graph/infer.h"
#include "graph/region.h"

/* Inputs that have the result's rank are sliced; the rest (weights, scalars) are read whole. */
static unsigned inputs_of_same_rank(const df_graph *graph, const df_node *node)
{
    unsigned sliced = 0;
    for (int i = 0; i < node->input_count; i++)
        if (graph->nodes[node->inputs[i]].layout.shape.rank == node->layout.shape.rank)
            sliced |= 1u << i;
    return sliced;
}

static bool split_any(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    (void)axis;
    *sliced = inputs_of_same_rank(graph, node);
    return true;
}

static bool split_but_last(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    return axis < node->layout.shape.rank - 1 && split_any(graph, node, axis, sliced);
}

static bool split_other_axes(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    return axis != node->attrs.axis && split_any(graph, node, axis, sliced);
}

static bool split_transpose(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    return node->attrs.order[axis] == axis && split_any(graph, node, axis, sliced);
}

static bool split_reshape(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    const df_shape *from = &graph->nodes[node->inputs[0]].layout.shape;
    for (int i = 0; i <= axis; i++)
        if (i >= from->rank || from->dims[i] != node->layout.shape.dims[i])
            return false;
    *sliced = 1;
    return true;
}

static bool split_broadcast(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    const df_shape *from = &graph->nodes[node->inputs[0]].layout.shape, *to = &node->layout.shape;
    const int added = to->rank - from->rank;
    const bool stretched = axis < added || from->dims[axis - added] != to->dims[axis];
    *sliced = !stretched;
    return stretched || added == 0;
}

/* Ops that take tables by a row index: `pattern` marks their per-row inputs. */
static bool split_rows(const df_node *node, int axis, unsigned pattern, unsigned *sliced)
{
    *sliced = pattern & ((1u << node->input_count) - 1);
    return axis == 0;
}

static bool split_gather(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    (void)graph;
    return node->layout.shape.rank > 1 && split_rows(node, axis, 1u << 1, sliced);
}

/* A chunk reads its inputs whole, and is told where it starts. */
static bool split_result(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    (void)graph;
    return split_rows(node, axis, 0, sliced);
}

static bool split_ada_norm(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    (void)graph;
    return split_rows(node, axis, 1u | 1u << 3, sliced);
}

static bool split_gated(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    (void)graph;
    return split_rows(node, axis, 1u | 1u << 1 | 1u << 3, sliced);
}

static bool split_qk(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    (void)graph;
    return split_rows(node, axis, axis == 0 ? 1u | 1u << 2 | 1u << 3 : 1u, sliced) || axis == 1;
}

static bool split_linear(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    if (node->attrs.source == DF_OP_UNFOLD)
        return split_result(graph, node, axis, sliced);
    const int operands = df_operand_inputs(node->attrs.operand);
    const unsigned operand = inputs_of_same_rank(graph, node) & ((1u << operands) - 1);
    const unsigned side = (unsigned)node->attrs.has_lora << (node->input_count - 1);
    return split_rows(node, axis, operand | side | (1u | 1u << 2) << operands, sliced);
}

static bool split_producer(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    (void)graph;
    const bool indexed = node->input_count - df_producer_takes_scale(node) >= 4;
    return split_rows(node, axis, indexed ? 1u | 1u << 3 : 1u, sliced);
}

static bool split_attention(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    const bool grouped =
        graph->nodes[node->inputs[1]].layout.shape.dims[1] != node->layout.shape.dims[1];
    return split_rows(node, axis, axis == 0 ? 1u : 7u, sliced) || (axis == 1 && !grouped);
}

static bool split_untile(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    (void)graph;
    return split_rows(node, axis, 1u << DF_UNTILE_GATE, sliced);
}

static bool split_fused(const df_graph *graph, const df_node *node, int axis, unsigned *sliced)
{
    const df_region *region = node->attrs.region;
    const df_shape *shape = &node->layout.shape;
    bool gathers = false;
    *sliced = 0;
    for (int i = 0; i < node->input_count; i++) {
        const df_shape *in = &graph->nodes[node->inputs[i]].layout.shape;
        const df_role role = region->inputs[i].role;
        gathers |= role == DF_ROLE_TABLE;
        if (role != DF_ROLE_TABLE && in->rank > 0 &&
            in->rank + (role == DF_ROLE_INDEX) == shape->rank && in->dims[0] == shape->dims[0])
            *sliced |= 1u << i;
    }
    return axis == 0 && region->output_count == 1 &&
           (shape->rank > 1 || !(region->reduces || gathers));
}

#define TYPE_BIT(DTYPE, ...) | 1u << (DTYPE)
#define ELEMENTWISE(OP, lower, arity, PROMOTION, TYPES)                                            \
    [DF_OP_##OP] = {#lower,                                                                        \
                    DF_KIND_ELEMENTWISE,                                                           \
                    arity,                                                                         \
                    arity,                                                                         \
                    df_infer_elementwise,                                                          \
                    split_any,                                                                     \
                    .promotion = DF_PROMOTE_##PROMOTION,                                           \
                    .types = 0 DF_TYPES_##TYPES(TYPE_BIT, 0)},
#define SOURCE(name, infer)                                                                        \
    {                                                                                              \
        name, DF_KIND_SOURCE, 0, 0, infer                                                          \
    }
#define VIEW(name, infer, split)                                                                   \
    {                                                                                              \
        name, DF_KIND_VIEW, 1, 1, infer, split                                                     \
    }
#define ROWS(name, inputs, infer, split)                                                           \
    {                                                                                              \
        name, DF_KIND_ROWS, inputs, inputs, infer, split                                           \
    }
#define REDUCTION(name, op)                                                                        \
    {                                                                                              \
        name, DF_KIND_ROWS, 1, 1, df_infer_reduction, split_other_axes, .combine = (op)            \
    }

const df_op_info df_ops[DF_OP_COUNT] = {
    [DF_OP_INPUT] = SOURCE("input", df_infer_input),
    [DF_OP_CONSTANT] = SOURCE("constant", df_infer_constant),
    [DF_OP_IOTA] = SOURCE("iota", df_infer_iota),
    [DF_OP_PARAMETER] = SOURCE("parameter", df_infer_parameter),

    /* clang-format off */
    DF_EACH_ELEMENTWISE(ELEMENTWISE)
    [DF_OP_SELECT] = {"select", DF_KIND_ELEMENTWISE, 3, 3, df_infer_select, split_any, .types = ~0u},
    [DF_OP_CAST] = {"cast", DF_KIND_ELEMENTWISE, 1, 1, df_infer_cast, split_any, .types = ~0u},
    /* clang-format on */

    [DF_OP_RESHAPE] = VIEW("reshape", df_infer_reshape, split_reshape),
    [DF_OP_BROADCAST] = VIEW("broadcast", df_infer_broadcast, split_broadcast),
    [DF_OP_SLICE] = VIEW("slice", df_infer_slice, split_other_axes),
    [DF_OP_TRANSPOSE] = VIEW("transpose", df_infer_transpose, split_transpose),
    [DF_OP_BARRIER] = VIEW("barrier", df_infer_same_view, split_any),
    [DF_OP_STOP_GRADIENT] = VIEW("stop_gradient", df_infer_same_view, split_any),

    [DF_OP_COPY] = ROWS("copy", 1, df_infer_copy, split_any),
    [DF_OP_CONCAT] = {"concat", DF_KIND_ROWS, 1, DF_MAX_INPUTS, df_infer_concat, split_other_axes},
    [DF_OP_PAD] = ROWS("pad", 1, df_infer_pad, split_other_axes),
    [DF_OP_CHECK_INDEX] = ROWS("check_index", 1, df_infer_check_index, split_any),
    [DF_OP_GATHER] = ROWS("gather", 2, df_infer_gather, split_gather),
    [DF_OP_SCATTER_ADD] = ROWS("scatter_add", 2, df_infer_scatter_add, NULL),
    [DF_OP_SUM] = REDUCTION("sum", DF_OP_ADD),
    [DF_OP_MAX] = REDUCTION("max", DF_OP_MAXIMUM),
    [DF_OP_MIN] = REDUCTION("min", DF_OP_MINIMUM),
    [DF_OP_UNFOLD] = ROWS("unfold", 1, df_infer_unfold, split_result),

    [DF_OP_ADA_NORM_BACKWARD] = {"ada_norm_backward", DF_KIND_COMPOSITE, 4, 5, df_infer_backward,
                                 NULL, df_decompose_ada_norm_backward, DF_FUSE_ADA_NORM},
    [DF_OP_GATED_RESIDUAL_BACKWARD] = {"gated_residual_backward", DF_KIND_COMPOSITE, 4, 4,
                                       df_infer_backward, NULL,
                                       df_decompose_gated_residual_backward,
                                       DF_FUSE_GATED_RESIDUAL},
    [DF_OP_ADA_NORM] = {"ada_norm", DF_KIND_COMPOSITE, 2, 5, df_infer_ada_norm, split_ada_norm,
                        df_decompose_ada_norm, DF_FUSE_ADA_NORM},
    [DF_OP_GATED_RESIDUAL] = {"gated_residual", DF_KIND_COMPOSITE, 4, 4, df_infer_gated_residual,
                              split_gated, df_decompose_gated_residual, DF_FUSE_GATED_RESIDUAL},
    [DF_OP_QK_NORM_ROPE] = {"qk_norm_rope", DF_KIND_COMPOSITE, 2, 4, df_infer_qk_norm_rope,
                            split_qk, df_decompose_qk_norm_rope, DF_FUSE_QK_ROPE},
    [DF_OP_SWIGLU] = {"swiglu", DF_KIND_COMPOSITE, 1, 1, df_infer_swiglu, split_but_last,
                      df_decompose_swiglu, DF_FUSE_SWIGLU},
    [DF_OP_ROTATE] = {"rotate", DF_KIND_COMPOSITE, 1, 1, df_infer_rotate, split_but_last,
                      df_decompose_rotate, DF_FUSE_QUANTISE},
    [DF_OP_ROW_ABSMAX] = {"row_absmax", DF_KIND_COMPOSITE, 1, 1, df_infer_row_absmax,
                          split_but_last, df_decompose_row_absmax, DF_FUSE_QUANTISE},
    [DF_OP_QUANTISE_INT8] = {"quantise_int8", DF_KIND_COMPOSITE, 2, 2, df_infer_quantise_int8,
                             split_but_last, df_decompose_quantise_int8, DF_FUSE_QUANTISE},
    [DF_OP_NVFP4_SCALES] = {"nvfp4_scales", DF_KIND_COMPOSITE, 2, 2, df_infer_nvfp4_scales,
                            split_but_last, df_decompose_nvfp4_scales, DF_FUSE_QUANTISE},
    [DF_OP_QUANTISE_NVFP4] = {"quantise_nvfp4", DF_KIND_COMPOSITE, 3, 3, df_infer_quantise_nvfp4,
                              split_but_last, df_decompose_quantise_nvfp4, DF_FUSE_QUANTISE},
    [DF_OP_QUANTISE_FP8] = {"quantise_fp8", DF_KIND_COMPOSITE, 2, 2, df_infer_quantise_fp8,
                            split_but_last, df_decompose_quantise_fp8, DF_FUSE_QUANTISE},

    [DF_OP_FUSED] = {"fused", DF_KIND_GENERATED, 0, DF_MAX_INPUTS, df_infer_fused, split_fused},
    [DF_OP_RESULT] = {"result", DF_KIND_GENERATED, 1, 1, df_infer_result},

    [DF_OP_TO_HEADS] = {"to_heads", DF_KIND_EXCHANGE, 1, 1, df_infer_exchange},
    [DF_OP_TO_ROWS] = {"to_rows", DF_KIND_EXCHANGE, 1, 1, df_infer_exchange},
    [DF_OP_ALL_GATHER] = {"all_gather", DF_KIND_EXCHANGE, 1, 1, df_infer_exchange},

    [DF_OP_LINEAR] = {"linear", DF_KIND_HEAVY, 1, 7, df_infer_linear, split_linear, NULL, 0},
    [DF_OP_ATTENTION] = {"attention", DF_KIND_HEAVY, 3, 3, df_infer_attention, split_attention,
                         NULL, 0},
    [DF_OP_BLOCK_STATS] = {"block_stats", DF_KIND_HEAVY, 1, 5, df_infer_preparation},
    [DF_OP_HEAD_STATS] = {"head_stats", DF_KIND_HEAVY, 1, 1, df_infer_summary},
    [DF_OP_QUANTISE_Q] = {"quantise_q", DF_KIND_HEAVY, 1, 5, df_infer_preparation},
    [DF_OP_QUANTISE_K] = {"quantise_k", DF_KIND_HEAVY, 2, 6, df_infer_preparation},
    [DF_OP_TRANSPOSE_V] = {"transpose_v", DF_KIND_HEAVY, 1, 2, df_infer_preparation},
    [DF_OP_QUANTISE_V] = {"quantise_v", DF_KIND_HEAVY, 2, 3, df_infer_preparation},
    [DF_OP_CENTROIDS] = {"centroids", DF_KIND_HEAVY, 1, 1, df_infer_summary},
    [DF_OP_MOMENTS] = {"moments", DF_KIND_HEAVY, 1, 1, df_infer_routing},
    [DF_OP_ROUTE] = {"route", DF_KIND_HEAVY, 3, 3, df_infer_routing},
    [DF_OP_FAST_ATTENTION] = {"fast_attention", DF_KIND_HEAVY, DF_FAST_ROUTES, DF_FAST_INPUTS,
                              df_infer_fast_attention, split_result},
    [DF_OP_TILE_ROWS] = {"tile_rows", DF_KIND_HEAVY, 2, 2, df_infer_preparation},
    [DF_OP_TILES] = {"tiles", DF_KIND_HEAVY, 0, 0, df_infer_on_tiles},
    [DF_OP_TILE_MEANS] = {"tile_means", DF_KIND_HEAVY, 2, 2, df_infer_on_tiles},
    [DF_OP_TILE_SCORES] = {"tile_scores", DF_KIND_HEAVY, 2, 2, df_infer_on_tiles},
    [DF_OP_KEEP_TILES] = {"keep_tiles", DF_KIND_HEAVY, 2, 2, df_infer_on_tiles},
    [DF_OP_COARSE] = {"coarse", DF_KIND_HEAVY, 2, 2, df_infer_on_tiles},
    [DF_OP_UNTILE] = {"untile", DF_KIND_HEAVY, DF_UNTILE_COARSE, DF_UNTILE_INPUTS, df_infer_untile,
                      split_untile},
    [DF_OP_SNAKE] = {"snake", DF_KIND_HEAVY, 2, 2, df_infer_snake},
    [DF_OP_PRODUCER] = {"producer", DF_KIND_HEAVY, 1, 6, df_infer_producer, split_producer, NULL,
                        0},
};

bool df_op_accepts(df_op op, df_dtype dtype)
{
    return dtype <= DF_C64 && df_ops[op].types >> df_dtype_working(dtype) & 1;
}

bool df_node_same_op(const df_node *a, const df_node *b)
{
    /* By bytes, so that no attribute can be forgotten and -0 differs from 0. */
    return a->op == b->op && a->input_count == b->input_count &&
           memcmp((const char *)&a->attrs, (const char *)&b->attrs, sizeof a->attrs) == 0 &&
           df_shape_equal(&a->layout.shape, &b->layout.shape);
}

bool df_node_is_kernel(const df_node *node)
{
    const df_op_kind kind = df_ops[node->op].kind;
    return kind != DF_KIND_SOURCE && kind != DF_KIND_VIEW && node->op != DF_OP_RESULT &&
           node->op != DF_OP_CHECK_INDEX && df_shape_count(&node->layout.shape) > 0;
}

uint64_t df_reduction_identity(df_op op, df_dtype dtype)
{
    if (op == DF_OP_SUM)
        return 0;
    const bool lowest = op == DF_OP_MAX;
    const uint64_t top = UINT64_C(1) << (8 * df_dtype_size(dtype) - 1);
    if (dtype == DF_F64)
        return UINT64_C(0x7ff0000000000000) | (lowest ? top : 0);
    if (dtype == DF_F32 || dtype == DF_C64)
        return (lowest ? 0xff800000u : 0x7f800000u) * (dtype == DF_C64 ? UINT64_C(0x100000001) : 1);
    if (dtype >= DF_I8)
        return lowest ? top : top - 1;
    if (lowest)
        return 0;
    return dtype == DF_BOOL ? 1 : top | (top - 1);
}

bool df_is_permutation(const uint8_t *order, int rank)
{
    uint64_t seen = 0;
    for (int i = 0; i < rank; i++)
        seen |= order[i] < rank ? UINT64_C(1) << order[i] : 0;
    return seen == (UINT64_C(1) << rank) - 1;
}

df_attrs df_stored_as(bool head_major)
{
    return head_major ? (df_attrs){.ordered = true, .order = {1, 0, 2}} : (df_attrs){0};
}

int df_operand_inputs(df_operand operand)
{
    static const int counts[] = {[DF_OPERAND_FLOAT] = 1,
                                 [DF_OPERAND_INT8] = 2,
                                 [DF_OPERAND_NVFP4] = 3,
                                 [DF_OPERAND_FP8] = 2};
    return counts[operand];
}

int64_t df_linear_rotation(const df_weight *weight, const df_node *linear)
{
    if (weight->rotation || linear->attrs.requantise != DF_OPERAND_INT8)
        return weight->rotation;
    return df_rotation_for(weight->cols);
}

df_packed_row df_packed_row_of(df_operand operand, int64_t cols)
{
    const bool blocks = operand == DF_OPERAND_NVFP4;
    const int64_t codes = df_round_up(blocks ? cols / 2 : cols, 16);
    return (df_packed_row){codes, df_round_up(codes + (blocks ? cols / DF_NVFP4_BLOCK : 4), 128)};
}

bool df_producer_takes_scale(const df_node *producer)
{
    const df_attrs *a = &producer->attrs;
    return a->operand == DF_OPERAND_NVFP4 ||
           (a->operand == DF_OPERAND_FP8 && a->requantise == DF_OPERAND_FLOAT);
}

double df_node_operations(const df_graph *graph, const df_node *node)
{
    const df_shape *out = &node->layout.shape;
    if (node->op == DF_OP_LINEAR) {
        const df_weight *weight = &graph->weights[node->attrs.slot];
        return 2.0 * (double)out->dims[0] * (double)weight->rows * (double)weight->cols;
    }
    if (node->op == DF_OP_ATTENTION) {
        const double keys = (double)graph->nodes[node->inputs[1]].layout.shape.dims[0];
        const double seen = node->attrs.count ? ((double)node->attrs.count + keys) / 2 : keys;
        return 4.0 * (double)df_shape_count(out) * seen;
    }
    if (node->op == DF_OP_FAST_ATTENTION) {
        const df_attention_method *m = &node->attrs.attention;
        const int64_t centroids = df_attention_is_sparse(m->mode) ? df_fast_blocks(m->keys) : 0;
        return 4.0 * (double)df_shape_count(out) *
               (df_attention_expected_density(m) * (double)m->keys + (double)centroids);
    }
    return 0;
}

/* A broadcast reads its source once. */
static double distinct_bytes(const df_layout *layout)
{
    double bytes = (double)df_dtype_size(layout->dtype);
    for (int i = 0; i < layout->shape.rank; i++)
        bytes *= layout->strides[i] ? (double)layout->shape.dims[i] : 1;
    return bytes;
}

double df_node_bytes(const df_graph *graph, const df_node *node)
{
    if (df_ops[node->op].kind == DF_KIND_VIEW || node->op == DF_OP_INPUT)
        return 0;
    double bytes = distinct_bytes(&node->layout);
    for (int i = 0; i < node->input_count; i++)
        if (i == 0 || node->inputs[i] != node->inputs[0])
            bytes += distinct_bytes(&graph->nodes[node->inputs[i]].layout);
    if (node->op == DF_OP_LINEAR)
        bytes += (double)df_weight_bytes(&graph->weights[node->attrs.slot]);
    return bytes;
}
