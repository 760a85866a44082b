/* The IR: a list of nodes in an order in which they can run, each making one value. */
#ifndef DF_GRAPH_GRAPH_H
#define DF_GRAPH_GRAPH_H

#include "base/error.h"
#include "base/walk.h"
#include "formats/weight.h"
#include "graph/attention_method.h"
#include "graph/elementwise.h"
#include "graph/window.h"

#define DF_ENUMERATE_OP(OP, ...) DF_OP_##OP,

/* Words in backquotes are attributes. An op "of a given shape" is handed that in its `layout`. */
typedef enum df_op {
    /* Sources. */
    DF_OP_INPUT,     /* the caller's tensor number `slot`, of a given layout */
    DF_OP_CONSTANT,  /* the scalar of `dtype` with these `bits` */
    DF_OP_IOTA,      /* I32 0, 1, ... `count` - 1 */
    DF_OP_PARAMETER, /* `field` of weight `slot`, as f32 */

    /* Element-wise. Operands have the result's shape and, but for a condition, one dtype. */
    /* clang-format off */
    DF_EACH_ELEMENTWISE(DF_ENUMERATE_OP)
    DF_OP_SELECT,
    /* clang-format on */
    DF_OP_CAST, /* to `dtype` */

    /* Views. */
    DF_OP_RESHAPE,   /* to a given shape */
    DF_OP_BROADCAST, /* to a given shape */
    DF_OP_SLICE,     /* `count` positions of `axis`, from `start` by `step` */
    DF_OP_TRANSPOSE, /* axis i is the operand's axis `order`[i] */
    DF_OP_BARRIER,   /* the operand; no pass fuses across it */
    DF_OP_STOP_GRADIENT,

    /* Rows. An index is I32, of any shape I, and in range. */
    DF_OP_COPY,
    DF_OP_CONCAT,      /* along `axis` */
    DF_OP_PAD,         /* zeros with `count` on `axis`, of which the operand is the slice */
    DF_OP_CHECK_INDEX, /* integers from -`count` to `count` - 1 as an index; others fail the run */
    DF_OP_GATHER,      /* (table [R, D], index) -> [I, D] */
    DF_OP_SCATTER_ADD, /* (rows [I, D], index) -> [`count`, D] */
    DF_OP_SUM,         /* over `axis`, which is kept with size 1 */
    DF_OP_MAX,
    DF_OP_MIN,
    /* (x [..., C]) -> [results, C * taps]: what lies under `window` at each of its places */
    DF_OP_UNFOLD,

    /* Composite, on f32: defined by their decompositions in composite.c. x is [I, D], tables are
     * [R, D], and epsilon is `value`. Norms are RMS norms, or layer norms if they `centre`. */
    DF_OP_ADA_NORM,       /* (x, w) or (x, scale, shift, index[, w]) */
    DF_OP_GATED_RESIDUAL, /* (x, y, gate, index) */
    /* (x, dout, scale, index[, w]) -> flat dx | dscale | dshift[ | dw] */
    DF_OP_ADA_NORM_BACKWARD,
    /* (dout, y, gate, index) -> flat dy | dgate; dx is dout itself */
    DF_OP_GATED_RESIDUAL_BACKWARD,
    DF_OP_QK_NORM_ROPE, /* (x [S, H, C], w) or (x, w, cos, sin) */
    DF_OP_SWIGLU,       /* (gate | up) */
    DF_OP_ROTATE,       /* ConvRot over groups of `count` columns */
    DF_OP_ROW_ABSMAX,
    DF_OP_QUANTISE_INT8,  /* (x, scale [S, 1]); with a `count`, the scale is for codes up to that */
    DF_OP_NVFP4_SCALES,   /* (x, tensor scale) -> E4M3 [S, K/16] */
    DF_OP_QUANTISE_NVFP4, /* (x, block scales, tensor scale) -> E2M1 [S, K] */
    DF_OP_QUANTISE_FP8,   /* (x, scale [S, 1] or a scalar) -> E4M3 */

    /* Generated. The first output of `region`, of a given shape; its reductions run over `count`
     * elements. Its other outputs are the results that follow it at once, and are graph outputs. */
    DF_OP_FUSED,
    DF_OP_RESULT, /* (fused): its output `slot` */

    /* Between the `count` ranks, of which this is number `start`; see graph/ulysses.h. */
    DF_OP_TO_HEADS, /* [own rows, H, C] -> [`step` rows, own heads, C] */
    DF_OP_TO_ROWS,  /* [S, own heads, C] -> flat [own rows, its heads, C] of each rank; H is `step`
                     */
    DF_OP_ALL_GATHER, /* one value -> [1, `count`]: every rank's */

    /* Heavy. */
    /* Weight `slot`; the inputs of its `operand`, then of its `epilogue`; and, if it is
     * `has_lora`, a term that is added before the epilogue. If its `source` is UNFOLD, it applies
     * that op to its input first. With a `count`, it has the rows of rank `start` of that many. */
    DF_OP_LINEAR,
    /* (q [Sq, H, C], k [Sk, G, C], v [Sk, G, C]). Each run of H / G heads shares its keys and
     * values. With a `count` it is causal: query i sees only the first `count` + i keys. */
    DF_OP_ATTENTION,
    /* A linear's activations in one pass: the op `source` (ADA_NORM, SWIGLU or COPY) on its own
     * inputs, a rotation if there is a `count`, and the quantiser of `operand`, whose scalar scale,
     * if it has one, is the last input. Quantised rows are U8, laid out as df_packed_row says. */
    DF_OP_PRODUCER,
    /* BigVGAN's anti-aliased activation: (x [L, C], table), where the table is a [C], b [C] and two
     * filters of DF_SNAKE_TAPS, f and g. Indices beyond x and s clamp to their ends.
     *   u[m] = 2 sum of f[m + 5 - 2t] x[t];  s = u + b sin^2(a u);  y[t] = sum of g[k] s[2t + k -
     * 5] */
    DF_OP_SNAKE,
    /* The phases of quantised and sparse `attention`; see graph/attention.h. */
    DF_OP_BLOCK_STATS,
    DF_OP_HEAD_STATS,
    DF_OP_QUANTISE_Q,
    DF_OP_QUANTISE_K,
    DF_OP_TRANSPOSE_V,
    DF_OP_QUANTISE_V,
    DF_OP_CENTROIDS,
    DF_OP_MOMENTS,
    DF_OP_ROUTE,
    DF_OP_FAST_ATTENTION,
    DF_OP_TILE_ROWS,
    DF_OP_TILES,
    DF_OP_TILE_MEANS,
    DF_OP_TILE_SCORES,
    DF_OP_KEEP_TILES,
    DF_OP_COARSE,
    DF_OP_UNTILE,

    DF_OP_COUNT
} df_op;

#define DF_SNAKE_TAPS 12
#define DF_SNAKE_REACH 5 /* rows on either side that a result depends on */

typedef enum df_field { DF_FIELD_VALUES, DF_FIELD_PRE_QUANT_SCALE, DF_FIELD_INPUT_SCALE } df_field;

typedef enum df_epilogue {
    DF_EPILOGUE_NONE,
    DF_EPILOGUE_SWIGLU,
    DF_EPILOGUE_GATED_RESIDUAL /* takes (x, gate, index) */
} df_epilogue;

/* It has no padding, so that nodes can be compared and hashed by their bytes. */
typedef struct df_attrs {
    int64_t start, count, step;
    uint64_t bits;
    const struct df_region *region;
    df_attention_method attention;
    df_dtype dtype;
    int slot, axis;
    float value;
    df_field field;
    /* FLOAT takes (x), INT8 and FP8 (codes, scale), and NVFP4 (codes, scales, scale). A producer's
     * packed rows stand for each of those that they hold. */
    df_operand operand;
    df_operand requantise; /* unless FLOAT, the weight is converted to this, with a scale a row */
    df_op source;
    df_epilogue epilogue;
    df_window window;
    uint8_t order[DF_MAX_RANK];
    bool ordered;    /* the result is stored with its axes in `order`, outermost first */
    bool keep_float; /* a linear whose activations are never quantised */
    bool centre;
    bool shared; /* a concat of what ranks sent, which keeps the type that they sent */
    bool has_lora, unused[5];
    bool bf16_products; /* a heavy op that rounds what it multiplies to BF16, and gives F32 */
    bool autocast; /* a layer whose activations may be BF16, as is its result if `dtype` says so */
} df_attrs;

/* Which chunk size applies to a node. Neighbours of one group are chunked together. */
typedef enum df_chunk_group {
    DF_CHUNK_NEVER,
    DF_CHUNK_ROWS,
    DF_CHUNK_QUERIES,
    DF_CHUNK_MLP,
    DF_CHUNK_GROUPS
} df_chunk_group;

typedef struct df_label {
    char stage[64];   /* a kernel that does several stages joins their names with '+' */
    const char *part; /* a literal that names a linear's sub-stage, or NULL */
    df_chunk_group chunk;
} df_label;

/* The index of the node that makes the value. */
typedef int df_value;
#define DF_NO_VALUE (-1)
#define DF_MAX_INPUTS (DF_MAX_OPERANDS - 1)

typedef struct df_node {
    df_op op;
    int input_count;
    df_value inputs[DF_MAX_INPUTS];
    df_attrs attrs;
    df_label label;
    /* Inferred: the value lies `offset` elements into the memory of node `storage`, which is the
     * node itself unless it is a view. */
    df_layout layout;
    df_value storage;
    int64_t offset;
    const struct df_tuned_plan
        *plan; /* the back end's, given after the last pass; NULL for its default */
} df_node;

typedef struct df_graph {
    df_node *nodes;
    int count, capacity;
    int input_count;
    df_value *outputs;
    int output_count, output_capacity;
    /* Outputs may be views, inputs or each other, and in any order of axes. Otherwise each is
     * row-major in memory of its own. */
    bool free_outputs;
    bool in_place; /* the caller may pass the memory of input 0 for output 0 */
    /* Examples of the weights: a run may bind any others of the same kinds. Not owned. */
    const df_weight *weights;
    int weight_count;
    df_arena arena; /* holds the regions */
    df_label label; /* given to new nodes */
    /* The first failure while building. After it every builder returns DF_NO_VALUE, so a model
     * can be written without checks. */
    df_status status;
    df_error error;
} df_graph;

df_graph df_graph_new(const df_weight *weights, int weight_count);
void df_graph_free(df_graph *graph);

/* Labels the nodes that follow. */
void df_graph_stage(df_graph *graph, const char *stage);
/* Checks and appends a node, of which the op, inputs and attributes are given. Pointers to nodes
 * do not survive it. */
df_value df_graph_add(df_graph *graph, df_node node);
/* Makes `value` the next output, through a copy if its memory does not suit. */
void df_graph_output(df_graph *graph, df_value value);
/* These record a failure, unless there has been one, and return DF_NO_VALUE. The second names the
 * node's op and operands before the problem. */
df_value df_graph_fail(df_graph *graph, const char *format, ...) DF_PRINTF(2, 3);
df_value df_graph_refuse(df_graph *graph, const df_node *node, const char *problem);
df_value df_graph_out_of_memory(df_graph *graph);

/* A scalar's layout for DF_NO_VALUE, so that builders need not check. */
df_layout df_graph_layout(const df_graph *graph, df_value value);

/* The failure while building, if there was one. */
df_status df_graph_status(const df_graph *graph, df_error *err);
/* That, or else checks every node and output anew. */
df_status df_graph_verify(const df_graph *graph, df_error *err);
/* "%7 = linear(%6) F32 [31, 256] mlp_fc2" */
df_text df_node_text(const df_graph *graph, df_value value);
void df_graph_print(const df_graph *graph, FILE *out);

#endif
