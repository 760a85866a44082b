/* How an attention is to be computed. The ops are in graph/attention.h. */
#ifndef DF_GRAPH_ATTENTION_METHOD_H
#define DF_GRAPH_ATTENTION_METHOD_H

#include "base/dtype.h"
#include "graph/tiling.h"

typedef enum df_attention_mode {
    DF_ATTENTION_EXACT,
    DF_ATTENTION_SAGE2,
    DF_ATTENTION_INT8,
    DF_ATTENTION_SOL,
    DF_ATTENTION_SOL_INT8,
    DF_ATTENTION_VSA,
    DF_ATTENTION_VSA_INT8,
    DF_ATTENTION_MODES
} df_attention_mode;

/* Their names in that order, as --attention takes them. */
#define DF_ATTENTION_NAMES "exact|sage2|int8|sol|sol-int8|vsa|vsa-int8"

/* All that the layers above the kernels know of a mode. */
typedef struct df_attention_traits {
    const char *cuda_path; /* its name in --cuda-paths */
    bool sparse;           /* it skips blocks of keys, and stands centroids in for them */
    bool tiled;            /* it is VSA: a model's own attention, and no approximation */
    bool quantises;        /* q, k and v become 8-bit codes */
    bool rotates;          /* q and k pass through a Hadamard rotation first */
    df_dtype values;       /* V's codes, where the target has that type */
    double int8_share;     /* of its arithmetic */
    /* What runs in the steps and blocks that skip nothing. */
    df_attention_mode dense;
} df_attention_traits;

extern const df_attention_traits df_attention_modes[DF_ATTENTION_MODES];

typedef enum df_sparse_rule { DF_RULE_DIAG, DF_RULE_EXACT } df_sparse_rule;

/* Zeroed, it is exact. It has no padding. */
typedef struct df_attention_method {
    df_attention_mode mode;
    df_sparse_rule rule;
    float tau;
    /* V's codes: I8, or for Sage2 E4M3 or F16. The builder and the target decide. */
    df_dtype values;
    int64_t prefix_rows;   /* never skipped, as keys or as queries; widened to whole blocks */
    int64_t queries, keys; /* the builder fills these in; in a tiled mode they count slots */
    /* Of a tiled mode. The tiling is not owned, and must outlive the graph. */
    double sparsity;
    const df_tiling *tiling;
} df_attention_method;

static inline bool df_attention_is_sparse(df_attention_mode mode)
{
    return df_attention_modes[mode].sparse;
}

static inline bool df_attention_is_tiled(df_attention_mode mode)
{
    return df_attention_modes[mode].tiled;
}

/* Whether its main loop takes a list of blocks of keys for each block of queries. */
static inline bool df_attention_is_routed(df_attention_mode mode)
{
    return df_attention_is_sparse(mode) || df_attention_is_tiled(mode);
}

static inline bool df_attention_quantises(df_attention_mode mode)
{
    return df_attention_modes[mode].quantises;
}

static inline bool df_attention_rotates(df_attention_mode mode)
{
    return df_attention_modes[mode].rotates;
}

#endif
