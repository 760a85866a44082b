#include "models/video/decoder.h"

#include <math.h>

#include "graph/build.h"

/* A clip's first latent frame stands for one frame, not four. */
#define SKIPPED_FRAMES (DF_VAE_FRAMES_PER_LATENT - 1)
#define CLIP_SPAN (DF_CLIP_LATENTS * DF_VAE_FRAMES_PER_LATENT)
#define SIDE DF_PIXELS_PER_LATENT
#define AREA (DF_VAE_PATCH_VALUES / 3)

/* The table's parts. The last two are [rows, df_vae_rope_pairs]. */
enum {
    ONES = 0, /* the q and k norms have no weight */
    PIXEL_DEVIATIONS = ONES + DF_VAE_HEAD_SIZE,
    PIXEL_MEANS = PIXEL_DEVIATIONS + DF_VAE_PATCH_VALUES,
    COSINES_AND_SINES = PIXEL_MEANS + DF_VAE_PATCH_VALUES
};

static int64_t pixels_of(df_latent_size tile)
{
    return tile.frames * tile.height * tile.width;
}

static int64_t rows_of(df_latent_size tile)
{
    return pixels_of(tile) + DF_VAE_REGISTERS + 1;
}

int64_t df_decoder_rows(const df_decoder_problem *p)
{
    return rows_of(p->tile) * p->batch;
}

df_tile_shape df_decoder_result(const df_decoder_problem *p)
{
    const int64_t frames = p->still ? 1 : DF_CLIP_FRAMES + DF_FADE_FRAMES;
    return (df_tile_shape){{frames, p->tile.height, p->tile.width}, 3, SIDE};
}

int64_t df_decoder_table_count(const df_decoder_problem *p)
{
    return COSINES_AND_SINES + 2 * df_decoder_rows(p) * df_vae_rope_pairs(&p->vae->size);
}

void df_decoder_table(const df_decoder_problem *p, float *table)
{
    enum { EACH = DF_VAE_ROPE_FREQUENCIES };
    const int64_t pairs = df_vae_rope_pairs(&p->vae->size);
    for (int i = 0; i < DF_VAE_HEAD_SIZE; i++)
        table[ONES + i] = 1;
    for (int i = 0; i < DF_VAE_PATCH_VALUES; i++) {
        table[PIXEL_DEVIATIONS + i] = df_pixel_deviations[i / AREA];
        table[PIXEL_MEANS + i] = df_pixel_means[i / AREA];
    }
    const df_latent_size tile = p->tile;
    const int64_t rows = df_decoder_rows(p), sizes[] = {tile.frames, tile.height, tile.width};
    const int64_t strides[] = {tile.height * tile.width, tile.width, 1};
    float *cosines = table + COSINES_AND_SINES, *sines = cosines + rows * pairs;
    for (int64_t row = 0; row < rows; row++)
        for (int pair = 0; pair < pairs; pair++) {
            const int axis = pair / EACH + p->vae->size.is_flat;
            const int64_t pixel = row / p->batch, size = sizes[axis];
            const int64_t index = pixel / strides[axis] % size;
            const double place =
                pixel < pixels_of(tile) ? (double)(2 * index + 1) / (double)size - 1 : 0;
            const double angle =
                2 * M_PI * place * pow(DF_VAE_ROPE_THETA, -(double)(pair % EACH) / EACH);
            *cosines++ = (float)cos(angle);
            *sines++ = (float)sin(angle);
        }
}

static df_value weight(df_graph *g, int slot)
{
    return df_parameter(g, slot, DF_FIELD_VALUES);
}

static df_value table_input(df_graph *g, const df_decoder_problem *p)
{
    return df_input(g, DF_F32, DF_SHAPE(df_decoder_table_count(p)));
}

void df_build_decoder_embed(df_graph *g, const df_decoder_problem *p)
{
    const int64_t pixels = pixels_of(p->tile), width = p->vae->size.width;
    df_value parts[3];
    df_graph_stage(g, "embed");
    df_value z = df_input(g, DF_F32, DF_SHAPE(pixels * p->batch, DF_VIDEO_CHANNELS));
    z = df_linear_float(g, df_linear_float(g, z, DF_VAE_POST_QUANT), DF_VAE_EMBEDDER);
    const df_value registers =
        df_reshape(g, weight(g, DF_VAE_REGISTER_TOKENS), DF_SHAPE(DF_VAE_REGISTERS, 1, width));
    parts[0] = df_reshape(g, z, DF_SHAPE(pixels, p->batch, width));
    parts[1] = df_broadcast(g, registers, DF_SHAPE(DF_VAE_REGISTERS, p->batch, width));
    parts[2] = df_broadcast(g, df_constant(g, 0), DF_SHAPE(1, p->batch, width));
    df_graph_output(g, df_concat(g, 0, 3, parts));
}

/* A view of q, k or v as [rows, heads, 64], in whichever order the projection's rows are stored. */
static df_value heads_of(df_graph *g, const df_decoder_problem *p, df_value projected, int part)
{
    const int64_t rows = df_decoder_rows(p), size = DF_VAE_HEAD_SIZE;
    const int64_t heads = p->vae->size.width / size;
    if (p->vae->diffusers)
        return df_slice(g, df_reshape(g, projected, DF_SHAPE(rows, 3 * heads, size)), 1,
                        part * heads, heads);
    return df_slice(g, df_reshape(g, projected, DF_SHAPE(rows, heads, 3 * size)), 2, part * size,
                    size);
}

/* The scale is a table of one row, which `zeros` picks for every token. */
static df_value add_scaled(df_graph *g, df_value x, df_value y, int slot, df_value zeros)
{
    const df_value scale = df_reshape(g, weight(g, slot), DF_SHAPE(1, g->weights[slot].cols));
    return df_gated_residual(g, x, y, scale, zeros);
}

static df_value attention(df_graph *g, const df_decoder_problem *p, df_value x, df_value table)
{
    const int64_t rows = df_decoder_rows(p), pairs = df_vae_rope_pairs(&p->vae->size);
    const int64_t angles = rows * pairs;
    const df_value ones = df_slice(g, table, 0, ONES, DF_VAE_HEAD_SIZE);
    df_value turns[2], qkv[3];
    for (int i = 0; i < 2; i++)
        turns[i] = df_reshape(g, df_slice(g, table, 0, COSINES_AND_SINES + i * angles, angles),
                              DF_SHAPE(rows, pairs));

    g->label.chunk = DF_CHUNK_ROWS;
    df_graph_stage(g, "norm1");
    const df_value input = df_rms_norm(g, x, weight(g, DF_VAE_NORM1), DF_NORM_EPSILON);
    df_graph_stage(g, "attn_qkv_proj");
    const df_value projected = df_linear(g, input, DF_VAE_QKV);
    df_graph_stage(g, "attn_qk_rms_rope");
    for (int i = 0; i < 3; i++)
        qkv[i] = heads_of(g, p, projected, i);
    for (int i = 0; i < 2; i++)
        qkv[i] = df_qk_norm_rope(g, qkv[i], ones, turns[0], turns[1], DF_NORM_EPSILON, false);

    g->label.chunk = DF_CHUNK_QUERIES;
    df_graph_stage(g, "attention_kernel");
    const int64_t heads = p->batch * p->vae->size.width / DF_VAE_HEAD_SIZE;
    for (int i = 0; i < 3; i++)
        qkv[i] = df_reshape(g, qkv[i], DF_SHAPE(rows_of(p->tile), heads, DF_VAE_HEAD_SIZE));
    const df_value y = df_attention(g, qkv[0], qkv[1], qkv[2]);
    df_graph_stage(g, "attn_out_proj");
    return df_linear(g, df_reshape(g, y, DF_SHAPE(rows, p->vae->size.width)), DF_VAE_ATTENTION_OUT);
}

static df_value mlp(df_graph *g, df_value x)
{
    g->label.chunk = DF_CHUNK_MLP;
    df_graph_stage(g, "norm2");
    df_value y = df_rms_norm(g, x, weight(g, DF_VAE_NORM2), DF_NORM_EPSILON);
    df_graph_stage(g, "mlp_fc1");
    y = df_linear(g, y, DF_VAE_FC1);
    df_graph_stage(g, "mlp_swiglu");
    y = df_unary(g, DF_OP_SWIGLU, y);
    df_graph_stage(g, "mlp_fc2");
    return df_linear(g, y, DF_VAE_FC2);
}

void df_build_decoder_block(df_graph *g, const df_decoder_problem *p)
{
    df_value x = df_input(g, DF_F32, DF_SHAPE(df_decoder_rows(p), p->vae->size.width));
    const df_value table = table_input(g, p);
    const df_value zeros = df_input(g, DF_I32, DF_SHAPE(df_decoder_rows(p)));
    df_value y = attention(g, p, x, table);
    df_graph_stage(g, "scale1");
    x = add_scaled(g, x, y, DF_VAE_SCALE1, zeros);
    y = mlp(g, x);
    df_graph_stage(g, "scale2");
    g->in_place = true;
    df_graph_output(g, add_scaled(g, x, y, DF_VAE_SCALE2, zeros));
}

void df_build_decoder_head(df_graph *g, const df_decoder_problem *p)
{
    const df_latent_size tile = p->tile;
    const int64_t each = df_vae_frames_per_latent(&p->vae->size);
    df_graph_stage(g, "norm_out");
    df_layout own_rows = df_layout_dense(DF_F32, DF_SHAPE(pixels_of(tile), p->vae->size.width));
    own_rows.strides[0] *= p->batch;
    df_value y = df_strided_input(g, own_rows);
    const df_value gain = weight(g, DF_VAE_OUT_NORM);
    y = df_graph_add(g, (df_node){DF_OP_ADA_NORM, DF_INPUTS(y, gain),
                                  .attrs = {.value = DF_NORM_EPSILON, .centre = true}});
    y = df_add(g, y, weight(g, DF_VAE_OUT_NORM_BIAS));
    df_graph_stage(g, "proj_out");
    y = df_linear(g, y, DF_VAE_PIXELS_OUT);

    df_graph_stage(g, "unpatchify");
    y = df_reshape(g, y, DF_SHAPE(tile.frames, tile.height * tile.width, 3, each, AREA));
    y = df_reshape(g, df_transpose(g, y, (const int[]){0, 3, 1, 2, 4}),
                   DF_SHAPE(tile.frames * each, tile.height, tile.width, DF_VAE_PATCH_VALUES));
    if (p->still) {
        df_graph_output(g, df_slice(g, y, 0, p->vae->still_frame, 1));
        return;
    }
    df_value kept[2];
    kept[0] = df_slice(g, y, 0, SKIPPED_FRAMES, DF_CLIP_FRAMES);
    kept[1] = df_slice(g, y, 0, CLIP_SPAN + SKIPPED_FRAMES, DF_FADE_FRAMES);
    df_graph_output(g, df_concat(g, 0, 2, kept));
}

static df_value to_bytes(df_graph *g, const df_decoder_problem *p, df_value x, df_value table)
{
    x = df_multiply(g, x, df_slice(g, table, 0, PIXEL_DEVIATIONS, DF_VAE_PATCH_VALUES));
    x = df_add(g, x, df_slice(g, table, 0, PIXEL_MEANS, DF_VAE_PATCH_VALUES));
    x = df_multiply(g, x, df_constant(g, 255));
    /* The cast saturates, which is the clamp. It also rounds down, as MiniMax-H3-Image does. */
    return df_cast(g, p->vae->size.is_flat ? x : df_unary(g, DF_OP_ROUND, x), DF_U8);
}

void df_decoder_fade_sources(const df_decoder_problem *p, int32_t *sources)
{
    const int64_t cells = p->tile.height * p->tile.width;
    for (int64_t i = 0; i < df_decoder_result(p).size.frames * cells; i++)
        sources[i] = i < DF_FADE_FRAMES * cells ? (int32_t)i : 0;
}

/* Every frame is mixed, the later ones with a share of 1, so that this fuses with what follows. */
static df_value fade_in(df_graph *g, df_value tile, df_latent_size size)
{
    const int64_t rows = DF_FADE_FRAMES * size.height * size.width;
    const df_value tail = df_input(g, DF_F32, DF_SHAPE(rows, DF_VAE_PATCH_VALUES));
    const df_value sources = df_input(g, DF_I32, DF_SHAPE(size.frames, size.height, size.width));
    const df_value shares = df_input(g, DF_F32, DF_SHAPE(size.frames, 1, 1, 1));
    return df_mix(g, df_gather(g, tail, sources), tile, shares);
}

void df_build_decoder_finish(df_graph *g, const df_decoder_problem *p)
{
    const df_tile_shape result = df_decoder_result(p);
    const df_latent_size size = result.size;
    const df_value tile = df_stitch(g, &result), table = table_input(g, p);
    df_graph_stage(g, "pixels");
    df_value frames = p->still ? tile : fade_in(g, tile, size);
    if (!p->raw)
        frames = to_bytes(g, p, frames, table);
    frames = df_reshape(g, frames, DF_SHAPE(size.frames, size.height, size.width, 3, SIDE, SIDE));
    df_graph_output(g, df_transpose(g, frames, (const int[]){0, 1, 4, 2, 5, 3}));
    df_graph_output(g, df_reduce(g, DF_OP_SUM, tile, 3));
    if (!p->still)
        df_graph_output(g, df_slice(g, tile, 0, DF_CLIP_FRAMES, DF_FADE_FRAMES));
}
