/* The phases of attention on the simulator, at sizes where offsets pass 32 bits. */
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "cuda/attention.h"
#include "graph/build.h"
#include "runtime/program.h"

enum { C = DF_FAST_HEAD, HEADS = 56, LONG_CLIP = 210001, MAX_NODES = 64, BYTE = 0x3c };

/* On q, k and v that are the first heads of rows with `pitch` of them. */
static df_program compile(df_attention_method m, int64_t heads, int64_t pitch)
{
    df_program program;
    df_graph g = df_graph_new(NULL, 0);
    const df_value x = df_input(&g, DF_BF16, DF_SHAPE(df_max(m.queries, m.keys), pitch, C));
    df_value in[3];
    for (int i = 0; i < 3; i++)
        in[i] = df_slice(&g, df_slice(&g, x, 0, 0, i ? m.keys : m.queries), 1, i * heads, heads);
    df_graph_output(
        &g, m.tiling ? df_untile(&g, df_attend_tiles(&g, in[0], in[1], in[2], m, false), in[2])
                     : df_attention_by(&g, in[0], in[1], in[2], m, false));
    assert_ok(df_program_compile(gpu, &g, (df_compile_options){DF_PRECISION_AUTO}, &program,
                                 &test_error));
    assert_true(program.graph.count <= MAX_NODES);
    return program;
}

/* Gives each node an allocation of its own. */
static void allocate(const df_graph *g, void **memory)
{
    for (df_value v = 0; v < g->count; v++)
        if (g->nodes[v].storage == v)
            assert_ok(gpu->backend->allocate(gpu, df_layout_bytes(&g->nodes[v].layout), &memory[v],
                                             &test_error));
}

static void release(df_program *program, void **memory)
{
    for (df_value v = 0; v < program->graph.count; v++)
        if (program->graph.nodes[v].storage == v)
            gpu->backend->release(gpu, memory[v]);
    df_program_free(program);
}

static void launch(const df_graph *g, df_value v, void **memory, bool rehearsal)
{
    const df_node *node = &g->nodes[v];
    df_tensor in[DF_MAX_INPUTS];
    for (int i = 0; i < node->input_count; i++) {
        const df_node *view = &g->nodes[node->inputs[i]];
        in[i] = (df_tensor){memory[view->storage], view->layout};
        in[i].data = df_tensor_at(&in[i], view->offset);
    }
    const df_launch work = {node, .out = {memory[v], node->layout}, .in = in,
                            .kind = rehearsal ? DF_REHEARSAL : DF_RUN};
    assert_ok(gpu->backend->launch(gpu, &work, &test_error));
    gpu_wait();
}

/* `context` is the bytes from one row to the next. */
static void fill_rows(void *context, int64_t offset, void *buffer, int64_t bytes)
{
    const int64_t pitch = *(const int64_t *)context;
    for (int64_t i = 0; i < bytes; i += 2) {
        df_random random = {(uint64_t)((offset + i) / pitch * 1024 + (offset + i) % pitch)};
        ((uint16_t *)buffer)[i / 2] =
            df_f32_to_bf16((float)(df_random_next(&random) >> 56) / 64 - 2);
    }
}

static void full_size_strides_leave_attention_unchanged(void **state)
{
    (void)state;
    enum { ROWS = 200, BYTES = 2 * ROWS * C };
    df_tiling tiling = df_tiling_new(4, 4, 4);
    df_tiling_add_region(&tiling, 5, 5, ROWS / 25);
    for (df_attention_mode mode = DF_ATTENTION_SAGE2; mode < DF_ATTENTION_MODES; mode++) {
        uint8_t *results[2];
        for (int far = 0; far < 2; far++) {
            int64_t pitch = far ? INT64_C(1) << 25 : INT64_C(6) * C;
            const df_attention_method m = {
                mode,         .tau = 1,        .queries = ROWS,
                .keys = ROWS, .sparsity = 0.5, df_attention_is_tiled(mode) ? &tiling : NULL};
            df_program program = compile(m, 1, pitch / 2 / C);
            const df_graph *g = &program.graph;
            void *memory[MAX_NODES] = {0};
            allocate(g, memory);
            assert_true(
                SIMULATOR(fill_lazily)((uintptr_t)memory[0], ROWS * pitch, fill_rows, &pitch));
            for (df_value v = 0; v < g->count; v++)
                if (df_op_is_attention_phase(g->nodes[v].op))
                    launch(g, v, memory, false);
            results[far] = scratch_new(uint8_t, BYTES);
            assert_true(SIMULATOR(read)(results[far], (uintptr_t)memory[g->outputs[0]], BYTES));
            release(&program, memory);
        }
        assert_memory_equal(results[0], results[1], BYTES);
    }
}

/* Routes are zeros, which leaves the centroids. Any other tensor is one byte, over and over. */
static void fill_evenly(void *context, int64_t offset, void *buffer, int64_t bytes)
{
    (void)offset;
    memset(buffer, ((const df_node *)context)->op == DF_OP_ROUTE ? 0 : BYTE, (size_t)bytes);
}

static void forget(const df_graph *g, df_value v, void **memory, gpusim_fill_fn *fill)
{
    assert_true(SIMULATOR(fill_lazily)((uintptr_t)memory[v], df_layout_bytes(&g->nodes[v].layout),
                                       fill, &g->nodes[v]));
}

/* What attention makes of values that are all the same. */
static double even_result(const df_attention_method *m)
{
    const float peak = df_f32_from_bits(BYTE * 0x01010101u);
    const float code = m->values == DF_I8 ? BYTE - 128 : m->values == DF_E4M3 ? 1.5f : 1.05859375f;
    return m->mode == DF_ATTENTION_SOL ? df_bf16_to_f32(BYTE * 0x0101)
                                       : code * peak / df_value_limit(m->values);
}

/* Runs the first and the last block of each launch, which must reach the result's ends. */
static void sample(const df_graph *g, df_value v, void **memory)
{
    const df_node *node = &g->nodes[v];
    const int64_t bytes = df_layout_bytes(&node->layout);
    const uint64_t start = (uintptr_t)memory[v];
    gpusim_span run;
    launch(g, v, memory, false);
    require(SIMULATOR(written_ranges)(start, 1024, &run, 1) > 0 &&
                SIMULATOR(written_ranges)(start + (uint64_t)bytes - 4, 4, &run, 1) == 1,
            "%s did not write its ends", df_node_text(g, v).text);
    uint16_t last = 0;
    assert_true(SIMULATOR(read)(&last, start + (uint64_t)bytes - 2, 2));
    const double want = even_result(&node->attrs.attention);
    require(node->op != DF_OP_FAST_ATTENTION || fabs(df_bf16_to_f32(last) / want - 1) <= 0.01,
            "%s gives %g, not %g", df_node_text(g, v).text, df_bf16_to_f32(last), want);
}

static void full_size_grids_of_attention_reach_their_ends(void **state)
{
    (void)state;
    EACH_MODE (mode) {
        /* Sol's grids are those of a display's card, which takes a few heads at a time. A dense
         * block costs too much with all of the keys. */
        const bool split = mode == DF_ATTENTION_SOL;
        const int64_t queries = split ? 19000 : LONG_CLIP;
        const int64_t keys = split ? 19000 : df_attention_is_sparse(mode) ? LONG_CLIP : 1000;
        df_program program = compile((df_attention_method){mode, .queries = queries, .keys = keys},
                                     HEADS, INT64_C(3) * HEADS);
        const df_graph *g = &program.graph;
        void *memory[MAX_NODES] = {0};
        allocate(g, memory);
        ((df_cuda *)gpu)->has_watchdog = split;
        SIMULATOR(sample_blocks)(0, 0);
        for (df_value v = 0; v < g->count; v++) {
            SIMULATOR(reset_statistics)();
            if (df_op_is_attention_phase(g->nodes[v].op))
                sample(g, v, memory);
            if (g->nodes[v].op == DF_OP_FAST_ATTENTION)
                assert_int_equal(SIMULATOR(read_statistics)().launches, split ? 3 : 1);
            if (g->nodes[v].storage == v)
                forget(g, v, memory, fill_evenly);
        }
        SIMULATOR(sample_blocks)(-1, 0);
        release(&program, memory);
    }
}

/* An input of the main loop, of which the first head and the last hold the same seeded values. */
typedef struct seeded_input {
    df_fast_input kind;
    int64_t head_bytes;
    uint8_t *head; /* as graph/attention.h lays it out */
} seeded_input;

static bool holds_values(df_fast_input kind)
{
    return kind == DF_FAST_V || kind == DF_FAST_V_CENTROIDS;
}

static bool holds_rows(df_fast_input kind)
{
    return kind == DF_FAST_Q || kind == DF_FAST_K || kind == DF_FAST_K_CENTROIDS;
}

static void seed_routes(uint32_t *routes, int64_t rows, df_random *random)
{
    const int64_t blocks = df_fast_blocks(rows), words = df_route_words(rows);
    memset(routes, 0, (size_t)(4 * blocks * words));
    for (int64_t i = 0; i < blocks * blocks; i++) {
        const uint32_t taken = df_random_next(random) % 5 == 0;
        routes[i / blocks * words] += taken;
        routes[i / blocks * words + 1 + i % blocks / 32] |= taken << i % blocks % 32;
    }
}

static seeded_input seed_input(df_fast_input kind, const df_layout *layout, int64_t rows)
{
    seeded_input in = {kind, df_layout_bytes(layout) / HEADS};
    in.head = scratch_new(uint8_t, in.head_bytes);
    df_random random = {kind};
    for (int64_t i = 0; i < in.head_bytes; i++)
        in.head[i] = (uint8_t)(df_random_next(&random) % 255 + 129);
    if (kind == DF_FAST_ROUTES)
        seed_routes((uint32_t *)in.head, rows, &random);
    for (int64_t c = 0; c < C && kind == DF_FAST_V_STATS; c++)
        ((df_channel_stats *)in.head)->peak[c] = 1 + (float)c / C;
    for (int64_t i = 0; holds_rows(kind) && i < in.head_bytes / DF_PACKED_BYTES * DF_FAST_BLOCK;
         i++)
        ((df_quantised_block *)in.head)[i / DF_FAST_BLOCK].scale[i % DF_FAST_BLOCK] =
            0.012f + 0.001f * (float)(i / DF_FAST_BLOCK % 5 + i % 8 / 2 % 4);
    return in;
}

/* In the GPU's layout. The other heads are NaN. */
static void fill_seeded(void *context, int64_t offset, void *buffer, int64_t bytes)
{
    const seeded_input *in = context;
    for (int64_t i = 0; i < bytes; i++) {
        const int64_t head = (offset + i) / in->head_bytes;
        int64_t at = (offset + i) % in->head_bytes;
        const int64_t code = at % DF_PACKED_BYTES - DF_PACKED_CODES;
        if (holds_values(in->kind))
            at ^= at / 128 % 4 * 16;
        else if (holds_rows(in->kind) && code >= 0)
            at += (code ^ code / 128 % 8 * 16) - code;
        const int value = in->head[at] ^ (holds_values(in->kind) ? 128 : 0);
        ((uint8_t *)buffer)[i] = head % (HEADS - 1) == 0 ? (uint8_t)value : 0xff;
    }
}

/* The first thread block and the last, over all of their keys. */
static void check_sampled_blocks(df_attention_mode mode, int64_t rows)
{
    df_program program = compile((df_attention_method){mode, .queries = rows, .keys = rows}, HEADS,
                                 INT64_C(3) * HEADS);
    const df_graph *g = &program.graph;
    const df_node *loop = &g->nodes[g->outputs[0]];
    void *memory[MAX_NODES] = {0};
    seeded_input in[DF_FAST_INPUTS] = {0};
    allocate(g, memory);
    for (int i = 0; i < loop->input_count; i++) {
        const df_node *input = &g->nodes[loop->inputs[i]];
        in[i] = seed_input((df_fast_input)i, &input->layout, rows);
        assert_true(SIMULATOR(fill_lazily)((uintptr_t)memory[input->storage],
                                           HEADS * in[i].head_bytes, fill_seeded, &in[i]));
    }
    SIMULATOR(sample_blocks)(0, 0);
    launch(g, g->outputs[0], memory, false);
    SIMULATOR(sample_blocks)(-1, 0);

    const coded_head head = {rows,
                             (void *)in[DF_FAST_Q].head,
                             (void *)in[DF_FAST_K].head,
                             (void *)in[DF_FAST_K_CENTROIDS].head,
                             (void *)in[DF_FAST_V].head,
                             (void *)in[DF_FAST_V_CENTROIDS].head,
                             (void *)in[DF_FAST_V_STATS].head,
                             (void *)in[DF_FAST_ROUTES].head};
    const int together = (int)(gpu->backend->attention_schedule(gpu).key_tile / DF_FAST_BLOCK);
    const int64_t queries[] = {0, 27, 63, rows - 7, rows - 1};
    for (size_t i = 0; i < DF_COUNT(queries); i++) {
        const int64_t at = queries[i] * HEADS + (queries[i] < DF_FAST_BLOCK ? 0 : HEADS - 1);
        uint16_t codes[C];
        float got[C], want[C];
        assert_true(SIMULATOR(read)(
            codes, (uintptr_t)memory[g->outputs[0]] + (uint64_t)at * sizeof codes, sizeof codes));
        for (int c = 0; c < C; c++)
            got[c] = df_bf16_to_f32(codes[c]);
        attend_by_definition(&head, together, queries[i], want);
        const double error = relative_error(got, want, C);
        require(error <= 0.005, "mode %d: row %ld of %ld is off by %g", mode, (long)queries[i],
                (long)rows, error);
    }
    release(&program, memory);
}

static void long_attention_is_right_in_sampled_blocks(void **state)
{
    (void)state;
    static const int64_t lengths[] = {37810, 109000};
    for (size_t i = 0; i < DF_COUNT(lengths); i++) {
        check_sampled_blocks(DF_ATTENTION_INT8, lengths[i]);
        check_sampled_blocks(DF_ATTENTION_SOL_INT8, lengths[i]);
    }
}

/* Only builds them: the teardown looks for spills. */
static void kernels_of_attention_fit_their_registers(void **state)
{
    (void)state;
    df_cuda_set_paths(gpu, df_cuda_offer_paths(gpu, DF_ALL_PATHS));
    EACH_MODE (mode) {
        df_program program = compile((df_attention_method){mode, .queries = 1, .keys = 1}, 1, 3);
        void *memory[MAX_NODES] = {0};
        allocate(&program.graph, memory);
        launch(&program.graph, program.graph.outputs[0], memory, true);
        const df_attention_schedule s = gpu->backend->attention_schedule(gpu);
        const bool wgmma = s.key_tile > DF_FAST_BLOCK;
        const int64_t blocks = wgmma || df_attention_is_sparse(mode) ? 3 : 2;
        assert_true(blocks * s.threads * ((df_cuda *)gpu)->kernels->registers <= 65536);
        assert_true((wgmma ? 3 : 2) * (s.shared_bytes + 1024) <= (wgmma ? 228 : 100) * DF_KIB);
        release(&program, memory);
    }
}

static const struct CMUnitTest tests[] = {
    only_if(on_simulator, with_gpu(full_size_strides_leave_attention_unchanged)),
    only_if(on_simulator, with_gpu(full_size_grids_of_attention_reach_their_ends)),
    only_if(on_simulator, with_gpu(long_attention_is_right_in_sampled_blocks)),
    with_gpu(kernels_of_attention_fit_their_registers),
};
const test_list attention_size_tests = {tests, DF_COUNT(tests)};
