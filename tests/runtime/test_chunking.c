/* The scheduler and the planner: chunks save memory and never change a result. */
#include <string.h>

#include "runtime/device.h"
#include "runtime/engine.h"
#include "support/evaluate.h"
#include "support/unit.h"

enum { ROWS = 23, WIDTH = 16, VALUES = ROWS * WIDTH };

/* Row-wise ops mixed with ones that need every row, under random chunk groups. */
static void build_random(df_graph *g, uint64_t seed)
{
    df_random random = {seed};
    df_value values[24] = {df_input(g, DF_F32, DF_SHAPE(ROWS, WIDTH))};
    const df_value index = df_input(g, DF_I32, DF_SHAPE(ROWS));
    for (size_t count = 1; count < DF_COUNT(values); count++) {
        const df_value a = values[count - 1 - df_random_next(&random) % (count < 3 ? count : 3)];
        const df_value b = values[df_random_next(&random) % count];
        if (df_random_next(&random) % 5 == 0)
            g->label.chunk = (df_chunk_group)(df_random_next(&random) % DF_CHUNK_GROUPS);
        df_value *out = &values[count];
        switch (df_random_next(&random) % 8) {
        case 0:
            *out = df_subtract(g, a, df_mean(g, b, 1));
            break;
        case 1: /* a statistic of the whole tensor */
            *out = df_subtract(g, a,
                               df_reduce(g, DF_OP_MAX, df_reshape(g, b, DF_SHAPE(1, VALUES)), 1));
            break;
        case 2:
            *out = df_gather(g, a, index);
            break;
        case 3: {
            const df_value halves[] = {df_slice(g, a, 1, 8, 8), df_slice(g, b, 1, 0, 8)};
            *out = df_concat(g, 1, 2, halves);
            break;
        }
        case 4: {
            const df_shape heads = DF_SHAPE(ROWS, 2, 8);
            const df_value q = df_reshape(g, a, heads),
                           k = df_copy(g, df_reshape(g, b, heads), true);
            *out = df_reshape(g, df_attention(g, q, k, k), DF_SHAPE(ROWS, WIDTH));
            break;
        }
        case 5:
            *out = df_add(g, a, df_slice(g, b, 0, 4, 1));
            break;
        case 6:
            *out = df_linear(g, a, 0);
            break;
        default:
            *out = df_multiply(g, df_unary(g, DF_OP_SIGMOID, a), b);
        }
    }
    df_graph_output(g, values[DF_COUNT(values) - 1]);
    df_graph_output(g, values[DF_COUNT(values) / 2]);
}

static void any_chunking_gives_the_same_bits(void **state)
{
    (void)state;
    float x[VALUES], w[WIDTH * WIDTH], want[2][VALUES], got[2][VALUES];
    int32_t index[ROWS];
    df_random random = {1};
    df_random_floats(&random, 0, 1, x, VALUES);
    df_random_floats(&random, 0, 0.25f, w, DF_COUNT(w));
    for (int i = 0; i < ROWS; i++)
        index[i] = (int32_t)(df_random_next(&random) % ROWS);
    const df_weight weight = f32_weight(w, WIDTH, WIDTH);

    for (uint64_t seed = 0; seed < 150; seed++)
        for (int64_t rows = ROWS; rows > 0; rows = rows == ROWS ? 7 : rows - 6) {
            df_graph g = df_graph_new(&weight, 1);
            build_random(&g, seed);
            float(*out)[VALUES] = rows == ROWS ? want : got;
            evaluate((evaluation){.threads = 1, .chunk_rows = rows}, &g, BUFFERS(x, index),
                     BUFFERS(out[0], out[1]));
            require(relative_error(out[0], want[0], VALUES) == 0 &&
                        relative_error(out[1], want[1], VALUES) == 0,
                    "seed %d in chunks of %d", (int)seed, (int)rows);
        }
}

static df_graph chain(int64_t rows, int length, df_chunk_group group)
{
    df_graph g = df_graph_new(NULL, 0);
    g.label.chunk = group;
    df_value x = df_input(&g, DF_F32, DF_SHAPE(rows, 1024));
    for (int i = 0; i < length; i++)
        x = df_unary(&g, DF_OP_ABS, x);
    df_graph_output(&g, x);
    return g;
}

static void dead_values_give_up_their_memory(void **state)
{
    (void)state;
    static float x[100 * 1024], y[100 * 1024];
    df_graph g = chain(100, 30, DF_CHUNK_NEVER);
    assert_int_equal(evaluate((evaluation){0}, &g, BUFFERS(x), BUFFERS(y)), 2 * sizeof x);
    g = chain(100, 30, DF_CHUNK_MLP);
    assert_int_equal(evaluate((evaluation){.chunk_rows = 10}, &g, BUFFERS(x), BUFFERS(y)),
                     2 * sizeof x / 10);
}

static df_status fit(int64_t budget, int64_t *planned, int64_t *limit)
{
    df_engine engine;
    df_graph g = chain(100000, 3, DF_CHUNK_ROWS);
    df_program *program = NULL;
    df_device *device = NULL;
    assert_ok(df_device_open("cpu", 1, &device, &test_error));
    df_engine_open((df_engine_options){.budget = budget}, device, &engine);
    assert_ok(df_engine_add(&engine, &g, &program, &test_error));
    const df_status status = df_engine_fit(&engine, &test_error);
    *planned = df_engine_planned_bytes(&engine);
    *limit = engine.chunk_limit;
    df_engine_close(&engine);
    df_device_close(device);
    return status;
}

static void a_budget_shrinks_chunks_until_none_fit(void **state)
{
    (void)state;
    int64_t planned = 0, roomy = 0, tight = 0;
    assert_ok(fit(DF_GIB, &planned, &roomy));
    assert_refused(fit(DF_MIB, &planned, &tight), "the minimum for this job is 4M");
    assert_ok(fit(4 * DF_MIB, &planned, &tight));
    assert_true(planned <= 4 * DF_MIB && tight < roomy / 8);
}

typedef struct scratch_seen {
    char *start;
    int64_t bytes;
    int launches;
} scratch_seen;

static df_status check_scratch(void *user, const df_launch *launch, df_error *err)
{
    (void)err;
    scratch_seen *seen = user;
    const char *out = launch->out.data;
    assert_false(out >= seen->start && out < seen->start + seen->bytes);
    if (launch->scratch_bytes == 0)
        return DF_OK;
    assert_ptr_equal(launch->scratch, seen->start);
    assert_int_equal(launch->scratch_bytes, seen->bytes);
    seen->launches++;
    return DF_OK;
}

/* The programs want different amounts of scratch, and the last wants none. Nothing is computed. */
static void a_thread_has_the_same_pages_in_every_launch(void **state)
{
    (void)state;
    enum { THREADS = 48, WIDE = 1024 };
    static float w[WIDE * WIDE], x, y;
    const df_weight weight = f32_weight(w, WIDE, WIDE);
    df_graph g = df_graph_new(&weight, 1), h = df_graph_new(NULL, 0);
    df_graph plain = chain(100, 3, DF_CHUNK_NEVER), *graphs[] = {&g, &h, &plain};
    const df_value rows = df_input(&g, DF_F32, DF_SHAPE(2000, WIDE));
    df_graph_output(&g, df_linear(&g, df_linear(&g, rows, 0), 0));
    const df_value q = df_unary(&h, DF_OP_ABS, df_input(&h, DF_F32, DF_SHAPE(9, 2, 8)));
    df_graph_output(&h, df_attention(&h, q, q, q));

    df_device *device = NULL;
    df_engine engine;
    df_program *programs[DF_COUNT(graphs)];
    assert_ok(df_device_open("cpu", THREADS, &device, &test_error));
    df_engine_open((df_engine_options){.budget = 16 * DF_GIB}, device, &engine);
    for (size_t i = 0; i < DF_COUNT(graphs); i++)
        assert_ok(df_engine_add(&engine, graphs[i], &programs[i], &test_error));
    assert_ok(df_engine_fit(&engine, &test_error));
    assert_ok(df_engine_allocate(&engine, &test_error));

    scratch_seen seen = {engine.workspace, programs[0]->thread_scratch_bytes};
    const df_hooks hooks = {&seen, .launch = check_scratch};
    for (size_t i = 0; i < DF_COUNT(graphs); i++)
        assert_ok(df_engine_run(&engine, programs[i],
                                (df_bindings){BUFFERS(&x), BUFFERS(&y), &weight}, &hooks,
                                &test_error));
    assert_int_equal(seen.launches, 3);
    assert_in_range(seen.bytes, 1, engine.workspace_bytes);
    assert_int_equal((uintptr_t)seen.start % (2 * DF_MIB), 0);
    assert_int_equal(seen.bytes % (2 * DF_MIB * THREADS), 0);
    df_engine_close(&engine);
    df_device_close(device);
}

static void overwriting_a_live_input_is_refused(void **state)
{
    (void)state;
    df_device *device = NULL;
    df_program program;
    df_graph g = chain(4, 1, DF_CHUNK_NEVER);
    g.in_place = true;
    assert_ok(df_device_open("cpu", 1, &device, &test_error));
    assert_refused(df_program_compile(device, &g, (df_compile_options){0}, &program, &test_error),
                   "reads input 0 after output 0");
    df_program_free(&program);
    df_device_close(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_chunking_gives_the_same_bits),
        cmocka_unit_test(dead_values_give_up_their_memory),
        cmocka_unit_test(a_budget_shrinks_chunks_until_none_fit),
        cmocka_unit_test(a_thread_has_the_same_pages_in_every_launch),
        cmocka_unit_test(overwriting_a_live_input_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
