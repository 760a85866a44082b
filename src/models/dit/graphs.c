#include "models/dit/graphs.h"

#include "graph/attention.h"
#include "graph/build.h"

/* What the blocks have and the refiner lacks. `table` is DF_NO_VALUE in the refiner. */
typedef struct conditioning {
    df_value table, rows, cosines, sines;
    df_attention_method attention;
} conditioning;

/* The tables of one half of a block; all DF_NO_VALUE in the refiner. */
typedef struct modulation {
    df_value shift, scale, gate, rows;
} modulation;

static df_value weight(df_graph *g, int slot)
{
    return df_parameter(g, slot, DF_FIELD_VALUES);
}

/* Takes `count` of shift, scale and gate from the table, starting at its vector `first`. */
static modulation modulation_at(df_graph *g, const df_dit_problem *p, const conditioning *c,
                                int first, int count)
{
    const int64_t width = p->dit->size.width;
    df_value vectors[3] = {DF_NO_VALUE, DF_NO_VALUE, DF_NO_VALUE};
    for (int i = 0; i < count && c->table != DF_NO_VALUE; i++)
        vectors[i] = df_slice(g, c->table, 1, (first + i) * width, width);
    return (modulation){vectors[0], vectors[1], vectors[2], c->rows};
}

static df_value norm(df_graph *g, df_value x, int slot, modulation m)
{
    if (m.rows == DF_NO_VALUE)
        return df_rms_norm(g, x, weight(g, slot), DF_NORM_EPSILON);
    return df_ada_norm(g, x, weight(g, slot), m.scale, m.shift, m.rows, DF_NORM_EPSILON);
}

static df_value residual(df_graph *g, df_value x, df_value y, modulation m)
{
    return m.rows == DF_NO_VALUE ? df_add(g, x, y) : df_gated_residual(g, x, y, m.gate, m.rows);
}

/* Returns the modulation of this half of the block. */
static modulation project(df_graph *g, const df_dit_problem *p, df_value x, const conditioning *c,
                          df_value qkv[3])
{
    const int64_t rows = df_graph_layout(g, x).shape.dims[0];
    const int64_t inner = p->dit->size.heads * DF_HEAD_SIZE;
    const df_shape heads = DF_SHAPE(rows, p->dit->size.heads, DF_HEAD_SIZE);

    g->label.chunk = DF_CHUNK_ROWS;
    df_graph_stage(g, "norm1+modulate_msa");
    const modulation m = modulation_at(g, p, c, 0, 3);
    const df_value input = norm(g, x, DF_BLOCK_NORM1, m);
    df_graph_stage(g, "attn_qkv_proj");
    const df_value projected = df_linear(g, input, DF_BLOCK_QKV);
    df_graph_stage(g, "attn_qkv_split_view");
    for (int i = 0; i < 3; i++)
        qkv[i] = df_reshape(g, df_slice(g, projected, 1, i * inner, inner), heads);
    df_graph_stage(g, "attn_qk_rms_rope");
    for (int i = 0; i < 2; i++)
        qkv[i] = df_qk_norm_rope(g, qkv[i], weight(g, DF_BLOCK_Q_NORM + i), c->cosines, c->sines,
                                 DF_NORM_EPSILON, p->head_major);
    /* q and k are already where attention wants them. v is copied out so that the projection need
     * only ever exist for one chunk. */
    df_graph_stage(g, "attn_q_bshd_contiguous");
    qkv[0] = df_reshape(g, qkv[0], heads);
    df_graph_stage(g, "attn_k_bshd_contiguous");
    qkv[1] = df_reshape(g, qkv[1], heads);
    df_graph_stage(g, "attn_v_bshd_contiguous");
    qkv[2] = df_copy(g, qkv[2], p->head_major);
    return m;
}

/* VSA's gate. Its input is normalised anew, so that neither need exist for more than a chunk. The
 * barriers keep that norm from being merged with the first. */
static df_value gate(df_graph *g, df_value x, modulation m, df_shape heads)
{
    df_graph_stage(g, "attn_gate_norm");
    m.rows = df_unary(g, DF_OP_BARRIER, m.rows);
    const df_value input = norm(g, df_unary(g, DF_OP_BARRIER, x), DF_BLOCK_NORM1, m);
    df_graph_stage(g, "attn_gate_proj");
    return df_reshape(g, df_linear(g, input, DF_BLOCK_GATE), heads);
}

static df_value tiled_attention(df_graph *g, const df_dit_problem *p, df_value x, modulation m,
                                const df_value qkv[3])
{
    df_attention_method method = p->attention;
    method.tiling = &p->packing->tiling;
    const df_tiled_attention tiled = df_attend_tiles(g, qkv[0], qkv[1], qkv[2], method, false);
    g->label.chunk = DF_CHUNK_ROWS;
    const df_value gates =
        p->dit->size.gated ? gate(g, x, m, df_graph_layout(g, qkv[0]).shape) : DF_NO_VALUE;
    df_graph_stage(g, "attention_kernel");
    return df_untile(g, tiled, gates);
}

/* `pairs` is set if the attention is sparse. */
static df_value attention(df_graph *g, const df_dit_problem *p, df_value x, const conditioning *c,
                          df_value *pairs)
{
    const int64_t rows = df_graph_layout(g, x).shape.dims[0];
    df_value qkv[3];
    const modulation m = project(g, p, x, c, qkv);
    g->label.chunk = DF_CHUNK_QUERIES;
    df_graph_stage(g, "attention_kernel");
    df_value y = df_attention_is_tiled(c->attention.mode)
                     ? tiled_attention(g, p, x, m, qkv)
                     : df_attention_by(g, qkv[0], qkv[1], qkv[2], c->attention, false);
    if (df_attention_is_sparse(c->attention.mode))
        *pairs = df_exact_pairs(g, y);
    df_graph_stage(g, "attn_output_reshape");
    y = df_reshape(g, y, DF_SHAPE(rows, p->dit->size.heads * DF_HEAD_SIZE));
    df_graph_stage(g, "attn_out_proj");
    y = df_linear(g, y, DF_BLOCK_OUT);
    df_graph_stage(g, "gate_msa");
    return residual(g, x, y, m);
}

static df_value mlp(df_graph *g, const df_dit_problem *p, df_value x, const conditioning *c)
{
    g->label.chunk = DF_CHUNK_MLP;
    df_graph_stage(g, "norm2+modulate_mlp");
    const modulation m = modulation_at(g, p, c, 3, 3);
    df_value y = norm(g, x, DF_BLOCK_NORM2, m);
    df_graph_stage(g, "mlp_fc1");
    y = df_linear(g, y, DF_BLOCK_FC1);
    df_graph_stage(g, "mlp_swiglu");
    y = df_unary(g, DF_OP_SWIGLU, y);
    df_graph_stage(g, "mlp_fc2");
    y = df_linear(g, y, DF_BLOCK_FC2);
    df_graph_stage(g, "gate_mlp");
    return residual(g, x, y, m);
}

static void block(df_graph *g, const df_dit_problem *p, df_value x, const conditioning *c)
{
    g->in_place = true;
    df_value pairs = DF_NO_VALUE;
    df_graph_output(g, mlp(g, p, attention(g, p, x, c, &pairs), c));
    if (pairs != DF_NO_VALUE)
        df_graph_output(g, pairs);
}

static df_value text_input(df_graph *g, const df_dit_problem *p)
{
    return df_input(g, DF_F32, DF_SHAPE(p->packing->request->text_tokens, p->dit->size.width));
}

static void build_text_in(df_graph *g, const df_dit_problem *p)
{
    df_graph_stage(g, "condition_proj");
    const df_shape shape = DF_SHAPE(p->packing->request->text_tokens, p->dit->size.text_dim);
    df_graph_output(g, df_linear(g, df_input(g, DF_F32, shape), DF_DIT_TEXT_IN));
}

static void build_refiner_block(df_graph *g, const df_dit_problem *p)
{
    const conditioning none = {DF_NO_VALUE, DF_NO_VALUE, DF_NO_VALUE, DF_NO_VALUE};
    block(g, p, text_input(g, p), &none);
}

/* Returns x. */
static df_value block_inputs(df_graph *g, const df_dit_problem *p, conditioning *out)
{
    const int64_t rows = p->packing->rows, width = p->dit->size.width;
    const int64_t table_rows = (int64_t)p->packing->timestep_count * DF_TAG_COUNT;
    conditioning c = {.attention = p->attention};
    const df_value x = df_input(g, DF_F32, DF_SHAPE(rows, width));
    c.table = df_input(g, DF_F32, DF_SHAPE(table_rows, DF_BLOCK_VECTORS * width));
    c.rows = df_input(g, DF_I32, DF_SHAPE(rows));
    c.cosines = df_input(g, DF_F32, DF_SHAPE(rows, DF_ROPE_PAIRS));
    c.sines = df_input(g, DF_F32, DF_SHAPE(rows, DF_ROPE_PAIRS));
    *out = c;
    return x;
}

static void build_main_block(df_graph *g, const df_dit_problem *p)
{
    conditioning c;
    const df_value x = block_inputs(g, p, &c);
    block(g, p, x, &c);
}

static void build_block_qkv(df_graph *g, const df_dit_problem *p)
{
    conditioning c;
    df_value qkv[3];
    const df_value x = block_inputs(g, p, &c);
    project(g, p, x, &c, qkv);
    for (int i = 0; i < 3; i++)
        df_graph_output(g, qkv[i]);
}

static void build_embed(df_graph *g, const df_dit_problem *p)
{
    df_value parts[1 + DF_STREAM_COUNT];
    int count = 0;
    df_graph_stage(g, "embed");
    const df_value text = text_input(g, p);
    const df_value sources = df_input(g, DF_I32, DF_SHAPE(p->packing->rows));
    parts[count++] = df_rms_norm(g, text, weight(g, DF_DIT_REFINER_NORM), DF_NORM_EPSILON);
    for (int s = 0; s < DF_STREAM_COUNT && p->packing->stream_rows[s]; s++) {
        const df_shape shape = DF_SHAPE(p->packing->stream_rows[s], df_stream_width((df_stream)s));
        parts[count++] =
            df_linear(g, df_input(g, DF_F32, shape), s ? DF_DIT_AUDIO_IN : DF_DIT_VIDEO_IN);
    }
    df_graph_output(g, df_gather(g, df_concat(g, 0, count, parts), sources));
}

static void build_heads(df_graph *g, const df_dit_problem *p)
{
    const df_packing *packing = p->packing;
    const int64_t width = p->dit->size.width;
    df_graph_stage(g, "final_layer");
    g->label.chunk = DF_CHUNK_ROWS;
    const df_value x = df_input(g, DF_F32, DF_SHAPE(packing->rows, width));
    const df_value table = df_input(g, DF_F32, DF_SHAPE(packing->timestep_count, 2 * width));
    const df_value timesteps = df_input(g, DF_I32, DF_SHAPE(packing->rows));
    int64_t first = packing->rows;
    for (int s = 0; s < DF_STREAM_COUNT && packing->target_rows[s]; s++) {
        const int64_t rows = packing->target_rows[s];
        first -= rows; /* the video is last, with the audio just before it */
        const conditioning c = {table, df_slice(g, timesteps, 0, first, rows), 0, 0};
        const modulation m = modulation_at(g, p, &c, 0, 2);
        const df_value y = norm(g, df_slice(g, x, 0, first, rows), DF_DIT_FINAL_NORM, m);
        df_graph_output(g, df_linear(g, y, s ? DF_DIT_AUDIO_OUT : DF_DIT_VIDEO_OUT));
    }
}

static const df_weight *outer_weights(const df_dit *dit, int index)
{
    (void)index;
    return dit->layers;
}

static const df_weight *head_weights(const df_dit *dit, int index)
{
    return dit->heads.count ? dit->heads.layers + (int64_t)index * DF_DIT_LAYERS : dit->layers;
}

static const df_weight *refiner_weights(const df_dit *dit, int index)
{
    return dit->refiner[index].layers;
}

static const df_weight *block_weights(const df_dit *dit, int index)
{
    return dit->blocks[index].layers;
}

const df_dit_part df_dit_text_in = {outer_weights, DF_DIT_LAYERS, build_text_in};
const df_dit_part df_dit_refiner_block = {refiner_weights, DF_BLOCK_GATE, build_refiner_block};
const df_dit_part df_dit_embed = {outer_weights, DF_DIT_LAYERS, build_embed};
const df_dit_part df_dit_main_block = {block_weights, DF_BLOCK_ADALN, build_main_block};
const df_dit_part df_dit_block_qkv = {block_weights, DF_BLOCK_ADALN, build_block_qkv};
const df_dit_part df_dit_heads = {head_weights, DF_DIT_LAYERS, build_heads};
