/* Quantised and sparse attention against the CPU, and how its kernels use memory. */
#include "cuda/attention.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "cuda/cards.h"
#include "runtime/device.h"
#include "runtime/evaluate.h"
#include "runtime/trial.h"
#include "support/evaluate.h"

enum { C = DF_FAST_HEAD };

/* Makes `value` an output, in `memory` or else in scratch memory. */
static void *keep(df_graph *g, df_value value, void *memory, void **outputs)
{
    const df_layout layout = df_graph_layout(g, value);
    void *kept = outputs[g->output_count] =
        memory ? memory : scratch_new(char, df_layout_bytes(&layout));
    df_graph_output(g, value);
    return kept;
}

attention_result attend_on(df_device *device, const attention_problem *p)
{
    const df_attention_method *m = &p->method;
    const df_dtype dtype = device->multiplies_bf16 ? DF_BF16 : DF_F32;
    const int64_t width = p->heads * C, columns = 3 * (width + C);
    const int64_t rows = df_max(m->queries, m->keys) + 1, count = m->queries * width;
    void *projection = scratch_new(float, rows *columns);
    memset(projection, 0xff, 4 * (size_t)(rows * columns));
    df_graph g = df_graph_new(NULL, 0);
    const df_value x = df_input(&g, dtype, DF_SHAPE(rows, columns / C, C));
    const df_shape routes_shape =
        DF_SHAPE(p->heads, df_fast_blocks(m->queries), df_route_words(m->keys));
    const df_value given = p->routes ? df_input(&g, DF_I32, routes_shape) : DF_NO_VALUE;
    df_value in[3];
    for (int64_t i = 0; i < 3; i++) {
        const int64_t length = i ? m->keys : m->queries;
        in[i] = df_slice(&g, df_slice(&g, x, 0, 0, length), 1, i * (p->heads + 1), p->heads);
        for (int64_t k = 0; k < length * width; k++) {
            const int64_t at = k / width * columns + i * (width + C) + k % width;
            if (device->multiplies_bf16)
                ((uint16_t *)projection)[at] = df_f32_to_bf16(p->qkv[i][k]);
            else
                ((float *)projection)[at] = p->qkv[i][k];
        }
    }
    g.label.chunk = DF_CHUNK_QUERIES;
    const df_value out = df_attention_by(&g, in[0], in[1], in[2], *m, p->two_stage);
    assert_ok(df_graph_status(&g, &test_error));
    const df_node loop = g.nodes[out];
    if (p->routes)
        g.nodes[out].inputs[DF_FAST_ROUTES] = given;
    attention_result r = {scratch_new(float, count),
                          scratch_new(int32_t, df_shape_count(&routes_shape)),
                          scratch_new(uint8_t, 2 * df_round_up(m->keys, DF_FAST_BLOCK) * width),
                          scratch_new(float, 2 * width)};
    void *outputs[1 + DF_FAST_INPUTS];
    keep(&g, out, r.out, outputs);
    if (df_attention_quantises(m->mode)) {
        keep(&g, loop.inputs[DF_FAST_V], r.v_codes, outputs);
        keep(&g, loop.inputs[DF_FAST_V_STATS], r.v_stats, outputs);
    }
    if (df_attention_is_sparse(m->mode))
        keep(&g, loop.inputs[DF_FAST_ROUTES], r.routes, outputs);
    if (df_attention_rotates(m->mode) && !df_device_is_cuda(device)) {
        r.q = keep(&g, loop.inputs[DF_FAST_Q], NULL, outputs);
        r.k = keep(&g, loop.inputs[DF_FAST_K], NULL, outputs);
    }
    if (r.q && df_attention_is_sparse(m->mode)) {
        r.k_centroids = keep(&g, loop.inputs[DF_FAST_K_CENTROIDS], NULL, outputs);
        r.v_centroids = keep(&g, loop.inputs[DF_FAST_V_CENTROIDS], NULL, outputs);
    }
    const df_engine_options options = {
        .compile = {dtype == DF_BF16 ? DF_PRECISION_AUTO : DF_PRECISION_F32},
        .fixed_chunks[DF_CHUNK_QUERIES] = p->chunk_rows,
        .spot_checks = p->checked};
    assert_ok(df_evaluate(device, options, &g, BUFFERS(projection, (void *)p->routes), outputs,
                          &test_error));
    for (int64_t i = count - 1; i >= 0 && device->multiplies_bf16; i--) {
        uint16_t code;
        memcpy(&code, (char *)r.out + 2 * i, sizeof code);
        r.out[i] = df_bf16_to_f32(code);
    }
    return r;
}

attention_problem random_problem(df_attention_mode mode, int64_t queries, int64_t keys,
                                 int64_t heads)
{
    attention_problem p = {{mode, .tau = 0.5f, .queries = queries, .keys = keys}, heads};
    df_random random = {(uint64_t)(1000 * queries + keys)};
    for (int i = 0; i < 3; i++) {
        const int64_t count = (i ? keys : queries) * heads * C;
        float *values = scratch_new(float, count);
        df_random_floats(&random, 0, 1, values, count);
        for (int64_t k = 0; k < count; k++)
            values[k] = df_bf16_to_f32(df_f32_to_bf16(values[k]));
        p.qkv[i] = values;
    }
    return p;
}

/* compute-sanitizer should see these kernels, but `make test` has no time to build them. */
static bool beyond_the_sample(void)
{
    return !(small && on_simulator());
}

bool has_wgmma(void)
{
    return card_suits(DF_PATH_ATTENTION_WGMMA);
}

void leave_out_wgmma(void)
{
    const unsigned others = ~(1u << DF_PATH_ATTENTION_WGMMA);
    df_cuda_offer_paths(gpu, others);
    df_cuda_set_paths(gpu, df_cuda_paths(gpu) & others);
}

/* Replaces the CPU's result by what its codes give if blocks are taken two by two. Taken one by
 * one, they must give that result. */
static void pair_the_blocks(const attention_problem *p, const attention_result *r)
{
    const df_attention_method *m = &p->method;
    const int64_t own = df_fast_blocks(m->queries), blocks = df_fast_blocks(m->keys);
    for (int64_t i = 0; i < m->queries * p->heads; i++) {
        const int64_t head = i % p->heads, centroids = head * df_fast_blocks(blocks);
        coded_head h = {m->keys, r->q + head * df_round_up(own, 2), r->k + head * blocks,
                        .v = (const int8_t *)r->v_codes + head * blocks * C * DF_FAST_BLOCK,
                        .v_stats = (const df_channel_stats *)r->v_stats + head};
        if (r->k_centroids) {
            h.k_centroids = r->k_centroids + centroids;
            h.v_centroids = r->v_centroids + centroids * C * DF_FAST_BLOCK;
            h.routes = (p->routes ? p->routes : r->routes) + head * own * df_route_words(m->keys);
        }
        float singly[C];
        attend_by_definition(&h, 1, i / p->heads, singly);
        assert_true(relative_error(r->out + i * C, singly, C) <= 0.005);
        attend_by_definition(&h, 2, i / p->heads, r->out + i * C);
    }
}

/* The CPU makes the same codes, so what is left is mostly the rounding to BF16. But its centroids
 * are F32, which moves some of their codes, and its Sage2 always has E4M3 values. Other codes
 * differ by INT8's own error. */
void require_like_the_cpu(const attention_problem *p)
{
    const df_attention_method *m = &p->method;
    const double limit = m->mode == DF_ATTENTION_SAGE2      ? gpu->lacks_fp8 ? 0.08 : 0.02
                         : m->mode == DF_ATTENTION_SOL_INT8 ? 0.015
                                                            : 0.01;
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    const attention_result got = attend_on(gpu, p), want = attend_on(cpu, p);
    df_device_close(cpu);
    if (gpu->backend->attention_schedule(gpu).key_tile > DF_FAST_BLOCK)
        pair_the_blocks(p, &want);
    for (int64_t i = 0; i < m->queries * p->heads; i++) {
        const double error = relative_error(got.out + i * C, want.out + i * C, C);
        require(error <= limit,
                "mode %d, %" PRId64 " queries, %" PRId64 " keys: row %" PRId64 " is off by %g",
                m->mode, m->queries, m->keys, i / p->heads, error);
    }
    assert_memory_equal(got.routes, want.routes,
                        4 * p->heads * df_fast_blocks(m->queries) * df_route_words(m->keys));
}

static void attention_takes_lengths_around_every_edge(void **state)
{
    (void)state;
    /* Queries, keys and heads. The last two pass a word of routes and a tile of centroids. */
    static const int64_t sizes[][3] = {{1, 1, 2},     {129, 257, 2}, {63, 64, 1},   {64, 65, 1},
                                       {65, 63, 1},   {127, 128, 1}, {128, 129, 1}, {257, 1, 1},
                                       {1089, 70, 1}, {3, 2049, 1},  {2, 4099, 1}};
    for (size_t i = 0; i < (small ? 2 : DF_COUNT(sizes)); i++)
        EACH_MODE (mode) {
            attention_problem p = random_problem(mode, sizes[i][0], sizes[i][1], sizes[i][2]);
            p.method.rule = (df_sparse_rule)((i + mode) % 2);
            if (df_attention_is_sparse(mode) || sizes[i][0] + sizes[i][1] < 1000)
                require_like_the_cpu(&p);
        }
    for (int64_t length = 1; length <= 130 && !small; length++) {
        const int turn = (int)(length + length / 8 + ((df_cuda *)gpu)->architecture) % 4;
        const attention_problem p = random_problem(DF_ATTENTION_SAGE2 + turn, length, length, 1);
        require_like_the_cpu(&p);
    }
}

/* No router gives these, which need not have their own block, nor any. Each block of queries has
 * another list: by turns empty, whole, the ragged block alone, and seeded ones of any density. */
static void attention_takes_any_list_of_key_blocks(void **state)
{
    (void)state;
    enum { LISTS = 7, BLOCKS = 35, KEYS = BLOCKS * DF_FAST_BLOCK - 20, WORDS = 3 };
    attention_problem p =
        random_problem(DF_ATTENTION_SOL_INT8, (int64_t)LISTS * DF_FAST_BLOCK - 60, KEYS, 1);
    uint32_t routes[LISTS][WORDS] = {0};
    df_random random = {1};
    for (int list = 1; list < LISTS; list++)
        for (int j = 0; j < BLOCKS; j++) {
            const bool taken = list == 1 || (list == 2 ? j == BLOCKS - 1
                                                       : df_random_next(&random) % (list - 1) == 0);
            routes[list][0] += taken;
            routes[list][1 + j / 32] |= (uint32_t)taken << j % 32;
        }
    p.routes = (const int32_t *)routes;
    p.checked = true;
    require_like_the_cpu(&p);
}

/* The main loop that an H100 falls back on. */
static void attention_does_without_wgmma(void **state)
{
    (void)state;
    for (int without = 0; without < 2; without++) {
        if (without)
            leave_out_wgmma();
        for (int sparse = 0; sparse < 2; sparse++) {
            const attention_problem p =
                random_problem(sparse ? DF_ATTENTION_SOL_INT8 : DF_ATTENTION_INT8, 70, 330, 1);
            require_like_the_cpu(&p);
            assert_int_equal(df_cuda_used_paths(gpu) >> DF_PATH_ATTENTION_WGMMA & 1, !without);
        }
    }
}

static void attention_gives_the_same_bytes_in_two_stages_and_in_chunks(void **state)
{
    (void)state;
    EACH_MODE (mode) {
        attention_problem p = random_problem(mode, 150, 201, 2);
        const attention_result direct = attend_on(gpu, &p);
        p.two_stage = true;
        p.chunk_rows = 70;
        const attention_result staged = attend_on(gpu, &p);
        assert_memory_equal(staged.v_codes, direct.v_codes, sizeof(uint16_t) * 2 * 256 * C);
        assert_memory_equal(staged.v_stats, direct.v_stats, 2 * sizeof(df_channel_stats));
        assert_memory_equal(staged.out, direct.out, sizeof(float) * 150 * 2 * C);
    }
}

static void attention_keeps_what_is_not_finite(void **state)
{
    (void)state;
    EACH_MODE (mode) {
        for (int i = 0; i < 6; i++) {
            attention_problem p = random_problem(mode, 2, 200, 1);
            p.method.tau = 1000; /* so the last row of K and V is in a block that is skipped */
            ((float *)p.qkv[i / 2])[(i / 2 ? 199 : 1) * C + 5] = i % 2 ? NAN : INFINITY;
            const float got = attend_on(gpu, &p).out[C + 5];
            /* An infinite key whose score is minus infinity truly has no weight. */
            require(!isfinite(got) || (mode == DF_ATTENTION_SOL && i == 2 && p.qkv[0][C + 5] < 0),
                    "mode %d, input %d: %g", mode, i, got);
        }
    }
}

static gpusim_statistics statistics_of(const attention_problem *p, attention_result *result)
{
    const attention_problem first = random_problem(p->method.mode, 1, 1, 1);
    attend_on(gpu, &first); /* for the self-test */
    SIMULATOR(reset_statistics)();
    *result = attend_on(gpu, p);
    return SIMULATOR(read_statistics)();
}

static void attention_uses_memory_well(void **state)
{
    (void)state;
    enum { ROWS = 512, BLOCKS = ROWS / DF_FAST_BLOCK, TILE = DF_FAST_BLOCK * C };
    EACH_MODE (mode) {
        const attention_problem p = random_problem(mode, ROWS, ROWS, 1);
        attention_result r;
        const gpusim_statistics s = statistics_of(&p, &r);
        const bool bulk =
            df_cuda_used_paths(gpu) >> DF_PATH_ATTENTION_WGMMA & 1 && df_attention_rotates(mode);
        assert_true(bulk || (s.ldmatrix.ideal > 0 && s.cp_async.ideal > 0));
        assert_int_equal(s.ldmatrix.needed, s.ldmatrix.ideal);
        assert_int_equal(s.cp_async.needed, s.cp_async.ideal);
        assert_int_equal(s.plain.needed, s.plain.ideal);
        /* A thread reads its channels' means or peaks as two halves of one sector. A pass over Q, K
         * or V that left half of each unused would add at least 4,096. */
        assert_in_range(s.half_sectors, 0,
                        mode == DF_ATTENTION_SOL ? 0 : 2 * (BLOCKS + 1) * 2 * 128);
        int64_t narrow = 0;
        for (int width = 0; width < 4; width++)
            narrow += (s.global_loads[width] + s.global_stores[width]) << width;

        /* The main loop reads Q once, and a tile of K and V for each pair that it visits. */
        const bool sol = mode == DF_ATTENTION_SOL, sparse = df_attention_is_sparse(mode);
        const int64_t halves = mode == DF_ATTENTION_SAGE2 && gpu->lacks_fp8;
        /* Each also visits the centroids, of which plain rows are read without their padding. */
        int64_t pairs = sol      ? BLOCKS * BLOCKS / DF_FAST_BLOCK
                        : sparse ? BLOCKS
                                 : BLOCKS * BLOCKS / 2;
        for (int64_t i = 0; i < BLOCKS && sparse; i++)
            pairs += r.routes[i * df_route_words(ROWS)];
        const int64_t loop = (BLOCKS + (2 + halves) * pairs) * TILE * (sol ? 2 : 1);
        /* Before it, Sol reads Q, K and V once. To be quantised, K and V are read again. */
        const int64_t pass = INT64_C(2) * ROWS * C;
        /* The simulator does not count bulk copies. */
        const int64_t wide = 16 * s.global_loads[4] + (bulk ? loop : 0);
        assert_int_equal((wide - loop) / pass, sol ? 3 : sparse ? 6 : 5);
        assert_true(narrow < wide / 5);
    }
}

static void attention_folds_the_norm_into_its_passes(void **state)
{
    (void)state;
    static const df_attention_mode modes[] = {DF_ATTENTION_SAGE2, DF_ATTENTION_SOL_INT8};
    for (size_t i = 0; i < DF_COUNT(modes); i++) {
        const df_trial t = {df_trial_normed_attention, 67,        256, 131, NULL,
                            DF_PRECISION_BF16,         {modes[i]}};
        double errors[3];
        int64_t stores[3];
        /* The first run may hold the self-test. */
        for (int k = 0; k < 3; k++) {
            const unsigned fusions = DF_FUSE_ALL & ~(k == 2 ? DF_FUSE_ATTENTION_PREP : 0u);
            SIMULATOR(reset_statistics)();
            assert_ok(df_run_trial(gpu, &t, (df_engine_options){.compile.fusions = fusions},
                                   &errors[k], &test_error));
            stores[k] = 16 * SIMULATOR(read_statistics)().global_stores[4];
        }
        require(errors[1] == errors[2] && errors[1] <= 0.1, "fused: %g, apart: %g", errors[1],
                errors[2]);
        assert_true(stores[1] < stores[2]);
    }
}

static const struct CMUnitTest tests[] = {
    only_if(beyond_the_sample, with_gpu(attention_takes_lengths_around_every_edge)),
    only_if(beyond_the_sample,
            with_gpu(attention_gives_the_same_bytes_in_two_stages_and_in_chunks)),
    only_if(beyond_the_sample, with_gpu(attention_takes_any_list_of_key_blocks)),
    only_if(has_wgmma, only_if(beyond_the_sample, with_gpu(attention_does_without_wgmma))),
    only_if(beyond_the_sample, with_gpu(attention_keeps_what_is_not_finite)),
    only_if(on_simulator, only_if(beyond_the_sample, with_gpu(attention_uses_memory_well))),
    only_if(on_simulator,
            only_if(beyond_the_sample, with_gpu(attention_folds_the_norm_into_its_passes))),
};
const test_list attention_tests = {tests, DF_COUNT(tests)};
