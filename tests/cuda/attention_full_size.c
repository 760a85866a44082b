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
    df_graph_output(&g, df_attention_by(&g, in[0], in[1], in[2], m, false));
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
    EACH_MODE (mode) {
        uint8_t *results[2];
        for (int far = 0; far < 2; far++) {
            int64_t pitch = far ? INT64_C(1) << 25 : INT64_C(6) * C;
            const df_attention_method m = {mode, .tau = 1, .queries = ROWS, .keys = ROWS};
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
    const float code = m->values == DF_I8 ? BYTE : m->values == DF_E4M3 ? 1.5f : 1.05859375f;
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

/* Only builds them: the teardown looks for spills. */
static void kernels_of_attention_fit_their_registers(void **state)
{
    (void)state;
    df_cuda_set_paths(gpu, DF_ALL_PATHS);
    EACH_MODE (mode) {
        df_program program = compile((df_attention_method){mode, .queries = 1, .keys = 1}, 1, 3);
        void *memory[MAX_NODES] = {0};
        allocate(&program.graph, memory);
        launch(&program.graph, program.graph.outputs[0], memory, true);
        const df_attention_schedule s = gpu->backend->attention_schedule(gpu);
        const int64_t blocks = df_attention_is_sparse(mode) ? 3 : 2;
        assert_true(blocks * s.threads * ((df_cuda *)gpu)->kernels->registers <= 65536);
        assert_true(2 * (s.shared_bytes + 1024) <= INT64_C(100) * 1024);
        release(&program, memory);
    }
}

static const struct CMUnitTest tests[] = {
    only_if(on_simulator, with_gpu(full_size_strides_leave_attention_unchanged)),
    only_if(on_simulator, with_gpu(full_size_grids_of_attention_reach_their_ends)),
    with_gpu(kernels_of_attention_fit_their_registers),
};
const test_list attention_size_tests = {tests, DF_COUNT(tests)};
