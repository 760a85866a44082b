/* Quantised and sparse attention: a node for each phase, and what lies between them.
 *
 * Heads have C = 128 channels. Rows are cut into blocks of 64 from row 0; there are N blocks of
 * keys and M of queries, and block j has n_j rows. c = log2(e) / sqrt(C). Each node has the whole
 * df_attention_method. Only the main loop and UNTILE are ever chunked, so nothing here depends on a
 * chunk size.
 *
 * "Rows" are [S, H, C], F32 or (on an autocast node) BF16, with any strides between rows and heads.
 * Everything else is head-major, and is padded with zeros to whole blocks. A NaN or an infinity
 * among the rows must reach the result, by way of a scale or a peak. Within a block, a GPU stores
 * the codes in its own way; see backend/cuda/kernels/attention_codes.cuh.
 *
 * BLOCK_STATS, QUANTISE_Q and QUANTISE_K may have `source` QK_NORM_ROPE. They then take that op's
 * (w, cos, sin) as their last inputs and its epsilon as `value`, and work on its result, rounded to
 * the dtype of the rows: the same bytes as without the fusion.
 *
 * BLOCK_STATS (rows, or a TRANSPOSE_V) -> F32 [H, blocks, 2 C], a df_channel_stats of each block.
 * HEAD_STATS (block stats) -> F32 [H, 2 C], a df_channel_stats of each head, in which `sum` is
 *     the mean over the `keys` rows, rounded to BF16.
 *
 * QUANTISE_Q (rows) -> U8 [H, M rounded up to even, df_quantised_block]
 * QUANTISE_K (rows, head stats) -> U8 [H, blocks, df_quantised_block], of k - mean, in F32.
 *     With the rotation, a row x then becomes (x sign) W / sqrt(C), where W[a, b] is -1 to the
 *     popcount of a & b. A group of rows shares a = max(largest magnitude, 1e-7): its codes are
 *     x (127 / a), ties to even, and its scale is a / 127. The groups are, in Sage2, 32 queries and
 *     64 keys; with the rotation, single queries, and the keys of a block with one (r % 8) / 2.
 *
 * TRANSPOSE_V (rows) -> [H, blocks, C, 64] in the rows' dtype; slot s holds df_key_in_slot(s).
 * QUANTISE_V (rows, or a TRANSPOSE_V; head stats) -> `values` [H, blocks, C, 64], slotted the same:
 *     v (L / peak), ties to even, or 0 where the peak is under DF_LEAST_PEAK. L is df_value_limit.
 *
 * CENTROIDS (block stats) -> rows [N, H, C], stored head-major: sum / n_j.
 * MOMENTS (key centroids) -> F32 [H, 1 + R, C]: their mean mu, then their centred covariance: its
 *     diagonal (R = 1) or, for the exact rule, all of it (R = C).
 * ROUTE (Q's block stats or QUANTISE_Q, key centroids, moments) -> I32 [H, M, df_route_words]:
 *     how many key blocks a query block takes exactly, then bit j % 32 of word 1 + j / 32 for each.
 *     With q the block's mean and u = q Cov q, block j is exact if |i - j| <= 1, or i or j is in
 *     the prefix, or c q.k_j > c q.mu + tau sqrt(c^2 max(u, 0) + 1e-6). Bits past N are 0.
 *
 * FAST_ATTENTION (df_fast_input) -> rows [`queries`, H, C]. A launch gets every input whole, and
 *     writes the rows from its `first_row`, which may lie anywhere in a block. Key blocks are taken
 *     one at a time, with s = c dot(q, k) times both scales, and keys past the end weigh nothing.
 *     Sage2, E4M3: p = 2^(s - running maximum + 8.807); the total adds p, and the result e4m3(p) v.
 *     Sage2, F16:  p = 2^(s - running maximum), rounded to F16.
 *     All-INT8:    p = round(255 2^(s - t)), with t the row's maximum in this block. The sums of p
 *                  and of p v are both weighted by 2^(t - running maximum). A kernel whose schedule
 *                  has a key tile of 128 takes the blocks two by two, and t is that of both.
 *     The result of these is multiplied by peak / L. A sparse mode takes the blocks that are routed
 *     and then, in the same way, the centroids of the others as keys, each with log2(n_j) added to
 *     its s. In a block of centroids, every one may be left out.
 *
 * A tiled mode (VSA) puts the S rows in the slots of T tiles; see graph/tiling.h. Its blocks are
 * those of the slots, and any may be short or empty. A phase that reads rows takes the tile table
 * after its own inputs, and then reads them in the order of the slots.
 *
 * TILES () -> the I32 tile table.
 * TILE_ROWS (rows, table) -> rows [slots, H, C], stored head-major; empty slots are zeros.
 * TILE_MEANS (block stats or QUANTISE_Q, table) -> F32 [H, T, C], over each tile's rows.
 * TILE_SCORES (means of q, means of k) -> F32 [H, T, T]: c times their products.
 * KEEP_TILES (scores, table) -> as ROUTE. A tile of the prefix takes every tile. Another takes the
 *     prefix's and, of each region's, the df_tiles_kept that score best; of equal ones, the first.
 *     Empty blocks are never routed.
 * COARSE (scores, means of v) -> F32 [H, T, C]: the means, weighted by the softmax of 2^score.
 * FAST_ATTENTION takes the routed blocks alone. Its result for an empty slot means nothing.
 * UNTILE (df_untile_input) -> rows [S, H, C]: each row's slot of the main loop's result, plus, if
 *     there is a gate, that times the coarse term of the row's tile. A launch gets only its own
 *     rows of the gate. */
#ifndef DF_GRAPH_ATTENTION_H
#define DF_GRAPH_ATTENTION_H

#include "graph/graph.h"

#define DF_FAST_HEAD 128
#define DF_FAST_BLOCK 64
#define DF_FAST_TO_BASE_2 0.12751743f /* c */
#define DF_VSA_BOX 4 /* FastH3 is trained on tiles of this many frames, lines and columns */
#define DF_LEAST_PEAK 1e-30f
/* The rotation's sign of channel d is + where bit d % 32 of word d / 32 is set. */
#define DF_ROTATION_SIGNS 0x1035997bu, 0x8087f5eeu, 0xee2e4e1au, 0x71132418u

typedef struct df_channel_stats {
    float sum[DF_FAST_HEAD];
    float peak[DF_FAST_HEAD]; /* the largest magnitude */
} df_channel_stats;

/* 70 lines of 128 bytes. It starts as df_channel_stats does, so ROUTE reads either. */
typedef struct df_quantised_block {
    float sum[DF_FAST_HEAD]; /* of the unrotated rows; written only by Q's in a routed mode */
    float scale[DF_FAST_BLOCK];
    int8_t codes[DF_FAST_BLOCK][DF_FAST_HEAD];
} df_quantised_block;

/* The inputs of the main loop: what the quantisers make, or rows if the mode has none. */
typedef enum df_fast_input {
    DF_FAST_Q,
    DF_FAST_K,
    DF_FAST_V,
    DF_FAST_V_STATS, /* V's head stats; a mode without them repeats its routes here */
    DF_FAST_ROUTES,  /* from here on, in a routed mode only */
    DF_FAST_K_CENTROIDS,
    DF_FAST_V_CENTROIDS,
    DF_FAST_INPUTS,
    DF_FAST_TILES = DF_FAST_K_CENTROIDS /* a tiled mode's last input is its table */
} df_fast_input;

static inline int df_fast_input_count(df_attention_mode mode)
{
    return df_attention_is_tiled(mode)    ? DF_FAST_TILES + 1
           : df_attention_is_sparse(mode) ? DF_FAST_INPUTS
                                          : DF_FAST_ROUTES;
}

typedef enum df_untile_input {
    DF_UNTILE_FINE,
    DF_UNTILE_TABLE,
    DF_UNTILE_COARSE, /* from here on, only with a gate */
    DF_UNTILE_GATE,
    DF_UNTILE_INPUTS
} df_untile_input;

/* With 8-bit codes each 16 slots hold keys 0 1 8 9 2 3 10 11 4 5 12 13 6 7 14 15, which is how a
 * tensor core's scores lie once they are packed to bytes. */
static inline int64_t df_key_in_slot(df_dtype values, int64_t slot)
{
    return values == DF_F16 ? slot : (slot & ~14) | (slot & 2) << 2 | (slot & 12) >> 1;
}

/* The float limits keep the sum over a block within F16. */
static inline float df_value_limit(df_dtype values)
{
    return values == DF_I8 ? 127 : values == DF_E4M3 ? 2.25f : 512;
}

static inline int64_t df_fast_blocks(int64_t rows)
{
    return df_div_up(rows, DF_FAST_BLOCK);
}

static inline int64_t df_route_words(int64_t keys)
{
    return 1 + df_div_up(df_fast_blocks(keys), 32);
}

/* Whether an op is one of those above. */
static inline bool df_op_is_attention_phase(df_op op)
{
    return op >= DF_OP_BLOCK_STATS && op <= DF_OP_UNTILE;
}

/* Those that only a tiled mode has, but for TILE_ROWS, which is a pass over rows like others. */
static inline bool df_op_is_on_tiles(df_op op)
{
    return op >= DF_OP_TILES && op <= DF_OP_UNTILE;
}

/* Those whose result is [H, tiles or their blocks, ...]. */
static inline bool df_op_is_by_tile(df_op op)
{
    return op >= DF_OP_TILE_MEANS && op <= DF_OP_COARSE;
}

/* Which input of a pass over Q, K or V is the tile table; 0 if it has none. */
static inline int df_table_input(const df_node *node)
{
    const int own = node->op == DF_OP_QUANTISE_K || node->op == DF_OP_QUANTISE_V ? 2 : 1;
    return node->input_count - 3 * (node->attrs.source == DF_OP_QK_NORM_ROPE) > own ? own : 0;
}

/* The keys that a head's mean is over. */
static inline int64_t df_real_keys(const df_attention_method *method)
{
    return method->tiling ? method->tiling->rows : method->keys;
}

/* A bit for each input of such a node that holds rows, or transposed ones. */
unsigned df_phase_row_inputs(const df_node *node);

/* The share of pairs of blocks that a method is expected to take exactly, were scores Gaussian. */
double df_attention_expected_density(const df_attention_method *method);

/* Attention by a `method` that is not tiled, on q [Sq, H, C] and k and v [Sk, H, C]. Exact
 * attention is df_attention. They may be BF16 for a target that multiplies those, and the result
 * then is. `two_stage` prepares V through a TRANSPOSE_V, which gives the same bytes more slowly. */
df_value df_attention_by(df_graph *g, df_value q, df_value k, df_value v,
                         df_attention_method method, bool two_stage);
/* I32 [H, 1, 1]: the pairs of blocks that each head of a sparse attention takes exactly. */
df_value df_exact_pairs(df_graph *g, df_value attention);

/* Tiled attention comes in two halves, so that a gate can be made in between, chunk by chunk. */
typedef struct df_tiled_attention {
    df_value fine, coarse; /* the main loop, and its COARSE */
} df_tiled_attention;

/* q, k and v are [S, H, C], of the rows of the method's tiling. */
df_tiled_attention df_attend_tiles(df_graph *g, df_value q, df_value k, df_value v,
                                   df_attention_method method, bool two_stage);
/* `gate` is [S, H, C]. If it is DF_NO_VALUE, there is no coarse term. */
df_value df_untile(df_graph *g, df_tiled_attention attention, df_value gate);

#endif
