#include "support/vsa.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "base/random.h"
#include "runtime/evaluate.h"

enum { C = DF_FAST_HEAD, B = DF_FAST_BLOCK };

static int part_count(const vsa_layout *layout)
{
    int count = 0;
    while (count < VSA_MAX_PARTS && layout->parts[count][2])
        count++;
    return count;
}

df_tiling vsa_tiling(const vsa_layout *layout)
{
    df_tiling tiling = df_tiling_new(4, 4, layout->wide ? 8 : 4);
    for (int i = 0; i < part_count(layout); i++) {
        const int32_t *part = layout->parts[i];
        if (part[0])
            df_tiling_add_region(&tiling, part[0], part[1], part[2]);
        else
            df_tiling_add_prefix(&tiling, part[2]);
    }
    return tiling;
}

static float in_bf16(float value)
{
    return df_bf16_to_f32(df_f32_to_bf16(value));
}

vsa_problem vsa_problem_new(vsa_layout layout, int64_t heads)
{
    vsa_problem p = {layout, vsa_tiling(&layout).rows, heads, .mode = DF_ATTENTION_VSA};
    const int64_t count = vsa_count(&p);
    p.q = scratch_new(float, 4 * count);
    p.k = p.q + count;
    p.v = p.k + count;
    p.gate = p.v + count;
    df_torch_random random;
    df_torch_seed(&random, (uint64_t)count);
    df_torch_randn(&random, p.q, 4 * count);
    for (int64_t i = 0; i < 4 * count; i++)
        p.q[i] = in_bf16(p.q[i]);
    return p;
}

void vsa_give_lists(vsa_problem *p)
{
    const int64_t tiles = vsa_tiling(&p->layout).tiles;
    uint8_t *keep = scratch_new(uint8_t, p->heads * tiles * tiles);
    df_random random = {1};
    for (int64_t list = 0; list < p->heads * tiles; list++) {
        const uint64_t turn = (uint64_t)list % 5;
        for (int64_t t = 0; t < tiles && turn; t++)
            keep[list * tiles + t] = df_random_next(&random) % turn == 0;
        keep[list * tiles + (turn ? list % tiles : tiles - 1)] = 1;
    }
    p->keep = keep;
}

void vsa_make_logits_far(const vsa_problem *p)
{
    for (int64_t i = 0; i < vsa_count(p); i++) {
        p->q[i] = in_bf16(p->q[i] / 4 + (i / C / p->heads % 2 ? 4.0f : -4.0f));
        p->k[i] = in_bf16(p->k[i] / 4 + 4);
    }
}

/* Whether a block of slots is routed where its tile is kept. */
static bool has_rows(const df_tiling *tiling, void *table, int64_t block)
{
    return df_tile_table_at(tiling, table).blocks[block].rows > 0;
}

static uint32_t *routes_of(const df_tiling *t, const uint8_t *keep, int64_t heads)
{
    const int64_t blocks = df_tiling_blocks(t), words = df_route_words(blocks * B);
    uint32_t *routes = scratch_new(uint32_t, heads * blocks * words);
    void *table = scratch_new(int32_t, df_tile_table_words(t));
    df_tile_table_fill(t, 0, table);
    for (int64_t own = 0; own < heads * blocks; own++)
        for (int64_t b = 0; b < blocks; b++) {
            const uint32_t taken =
                keep[own / t->tile_blocks * t->tiles + b / t->tile_blocks] && has_rows(t, table, b);
            routes[own * words] += taken;
            routes[own * words + 1 + b / 32] |= taken << b % 32;
        }
    return routes;
}

/* The routes must be those of the tiles that this returns. */
static uint8_t *keep_of(const df_tiling *t, const uint32_t *routes, int64_t heads)
{
    const int64_t blocks = df_tiling_blocks(t), words = df_route_words(blocks * B);
    uint8_t *keep = scratch_new(uint8_t, heads * t->tiles * t->tiles);
    for (int64_t i = 0; i < heads * t->tiles * t->tiles; i++) {
        const int64_t own = i / t->tiles * t->tile_blocks, b = i % t->tiles * t->tile_blocks;
        keep[i] = routes[own * words + 1 + b / 32] >> b % 32 & 1;
    }
    assert_memory_equal(routes, routes_of(t, keep, heads), (size_t)(4 * heads * blocks * words));
    return keep;
}

vsa_result vsa_run(const vsa_problem *p, df_device *gpu, evaluation how)
{
    const df_tiling tiling = vsa_tiling(&p->layout);
    const int64_t blocks = df_tiling_blocks(&tiling);
    const df_shape routes_shape = DF_SHAPE(p->heads, blocks, df_route_words(blocks * B));
    void *inputs[5] = {p->q, p->k, p->v, p->gate};
    df_value in[4] = {[3] = DF_NO_VALUE}, given = DF_NO_VALUE;
    df_graph g = df_graph_new(NULL, 0);
    for (int i = 0; i < 4 && inputs[i]; i++)
        in[i] = df_input(&g, DF_F32, DF_SHAPE(p->rows, p->heads, C));
    if (p->keep) {
        inputs[g.input_count] = routes_of(&tiling, p->keep, p->heads);
        given = df_input(&g, DF_I32, routes_shape);
    }
    g.label.chunk = DF_CHUNK_QUERIES;
    const df_attention_method method = {p->mode, .sparsity = p->layout.sparsity, &tiling};
    const df_tiled_attention tiled = df_attend_tiles(&g, in[0], in[1], in[2], method, p->two_stage);
    g.label.chunk = DF_CHUNK_ROWS;
    df_graph_output(&g, df_untile(&g, tiled, in[3]));
    assert_ok(df_graph_status(&g, &test_error));
    if (p->keep)
        g.nodes[tiled.fine].inputs[DF_FAST_ROUTES] = given;
    else
        df_graph_output(&g, g.nodes[tiled.fine].inputs[DF_FAST_ROUTES]);

    void *outputs[] = {scratch_new(float, vsa_count(p)),
                       scratch_new(uint32_t, df_shape_count(&routes_shape))};
    const df_engine_options options = {
        .compile = how.options,
        .fixed_chunks = {[DF_CHUNK_ROWS] = how.chunk_rows, [DF_CHUNK_QUERIES] = how.chunk_rows},
        .spot_checks = true};
    if (gpu)
        assert_ok(df_evaluate(gpu, options, &g, inputs, outputs, &test_error));
    else
        evaluate(how, &g, inputs, outputs);
    return (vsa_result){outputs[0], p->keep ? NULL : keep_of(&tiling, outputs[1], p->heads),
                        tiling.tiles};
}

double require_vsa(const vsa_problem *p, const vsa_result *got, const vsa_result *want,
                   double limit)
{
    assert_int_equal(got->tiles, want->tiles);
    if (got->keep)
        assert_memory_equal(got->keep, want->keep, (size_t)(p->heads * got->tiles * got->tiles));
    for (int64_t i = 0; i < p->rows * p->heads; i++) {
        const double error = relative_error(got->out + i * C, want->out + i * C, C);
        require(error <= limit, "mode %d: row %" PRId64 " of %" PRId64 " is off by %g, over %g",
                p->mode, i / p->heads, p->rows, error, limit);
    }
    return relative_error(got->out, want->out, vsa_count(p));
}

void require_vsa_case(df_attention_mode mode, df_device *gpu, evaluation how, double limit)
{
    static const struct {
        const char *suffix;
        vsa_layout layout;
    } readings[] = {
        {"", {{{0, 0, 70}, {0, 0, 74}, {5, 6, 10}}, 0.8}},
        {"_regions", {{{0, 0, 29}, {5, 5, 5}, {0, 0, 20}, {5, 6, 9}}, 0.7, true}},
    };
    const tensor_file *file = tensors_load("cases/shortcuts/vsa.safetensors");
    for (size_t i = 0; i < DF_COUNT(readings); i++) {
        const tensor *out = tensors_get(file, scratch_printf("out%s", readings[i].suffix));
        const tensor *keep = tensors_get(file, scratch_printf("keep%s", readings[i].suffix));
        const vsa_problem p = {readings[i].layout,
                               out->shape.dims[0],
                               out->shape.dims[1],
                               tensor_floats(tensors_get(file, "q")),
                               tensor_floats(tensors_get(file, "k")),
                               tensor_floats(tensors_get(file, "v")),
                               tensor_floats(tensors_get(file, "gate")),
                               mode};
        const vsa_result got = vsa_run(&p, gpu, how),
                         want = {out->data, keep->data, keep->shape.dims[1]};
        const double error = require_vsa(&p, &got, &want, 4 * limit);
        print_message("mode %d, %s: %.2g\n", mode, out->name, error);
        require(error <= limit, "the limit is %g", limit);
    }
}

tensor_file *vsa_file(const vsa_problem *p)
{
    static const char *const names[] = {"q", "k", "v", "gate"};
    const float *const values[] = {p->q, p->k, p->v, p->gate};
    const int parts = part_count(&p->layout);
    tensor_file *file = tensors_new();
    for (int i = 0; i < 4 && values[i]; i++)
        memcpy(tensors_put(file, names[i], DF_F32, DF_SHAPE(p->rows, p->heads, C))->data, values[i],
               (size_t)vsa_count(p) * sizeof(float));
    memcpy(tensors_put(file, "parts", DF_I32, DF_SHAPE(parts, 3))->data, p->layout.parts,
           (size_t)parts * sizeof *p->layout.parts);
    if (p->layout.wide)
        memcpy(tensors_put(file, "box", DF_I32, DF_SHAPE(3))->data, (int32_t[]){4, 4, 8}, 12);
    return file;
}

void write_gated(const char *from, const char *to)
{
    tensor_file *file = tensors_load(from);
    const tensor *qkv;
    for (int b = 0; (qkv = tensors_find(file, scratch_printf("blocks.%d.attn.qkv_proj.weight", b)));
         b++)
        tensors_put_groups(file, scratch_printf("blocks.%d.attn.to_gate_compress.weight", b), qkv,
                           qkv->shape.dims[0] / 3, 1, 3);
    tensors_save(file, to);
}
