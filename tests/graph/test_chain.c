/* Graphs of 100,000 nodes, on a stack too small for any pass to recurse over them. What each pass
 * makes must stay in proportion to the chain. */
#include <sys/resource.h>

#include "graph/gradient.h"
#include "graph/passes.h"
#include "runtime/device.h"
#include "support/evaluate.h"
#include "support/unit.h"

enum { NODES = 100000, WIDTH = 4, DEPTH = 64 };

static void a_chain_becomes_regions_that_share_one_kernel(void **state)
{
    (void)state;
    df_graph g = df_graph_new(NULL, 0);
    df_value x = df_input(&g, DF_F32, DF_SHAPE(WIDTH));
    const df_value step = df_input(&g, DF_F32, DF_SHAPE(WIDTH));
    for (int i = 0; i < NODES; i++)
        x = df_add(&g, x, step);
    df_graph_output(&g, x);

    const df_cpu_kernels *kernels = NULL;
    df_device *device = NULL;
    df_program program;
    assert_ok(df_cpu_choose_kernels(&kernels, &test_error));
    assert_ok(df_cpu_open(kernels, 1, &device, &test_error));
    const df_compile_options options = {.fusions = DF_FUSE_ALL, .max_depth = DEPTH};
    assert_ok(df_program_compile(device, &g, options, &program, &test_error));
    assert_ok(df_program_lay_out(&program, &(df_chunking){0}, &test_error));
    assert_int_equal(df_program_kernel_count(&program), df_div_up(NODES, DEPTH));
    /* One for the full regions, and one for what is left over. */
    assert_int_equal(device->generated.compiled + device->generated.cached, 2);

    _Alignas(DF_BUFFER_ALIGNMENT) char workspace[8 * DF_BUFFER_ALIGNMENT];
    float start[WIDTH] = {0, 1, 2, 3}, steps[WIDTH] = {1, -1, 0.5f, 0}, got[WIDTH];
    assert_in_range(program.workspace_bytes, 1, sizeof workspace);
    assert_ok(df_program_run(&program, workspace,
                             (df_bindings){BUFFERS(start, steps), BUFFERS(got)}, NULL,
                             &test_error));
    for (int i = 0; i < WIDTH; i++)
        assert_true(got[i] == start[i] + NODES * steps[i]);
    df_program_free(&program);
    df_device_close(device);
}

/* Each value is used twice, so a walk that followed every path would never end. */
static void a_ladder_is_differentiated_and_interpreted(void **state)
{
    (void)state;
    enum { RUNGS = NODES / 4 };
    df_graph g = df_graph_new(NULL, 0);
    const df_value start = df_input(&g, DF_F32, DF_SHAPE(1, WIDTH));
    const df_value half = df_input(&g, DF_F32, DF_SHAPE(1, WIDTH));
    df_value x = start, gradient;
    for (int i = 0; i < RUNGS; i++)
        x = df_multiply(&g, df_add(&g, x, x), half);
    df_differentiate(&g, x, start, &start, 1, DF_FUSE_ALL, &gradient);
    df_graph_output(&g, x);
    df_graph_output(&g, gradient);
    assert_int_equal(g.count, 2 + 4 * RUNGS);

    float values[WIDTH] = {1, -2, 3, 0.25f}, halves[WIDTH] = {0.5f, 0.5f, 0.5f, 0.5f};
    float got[2][WIDTH];
    const int64_t workspace = evaluate((evaluation){.options.fusions = DF_FUSE_ADA_NORM}, &g,
                                       BUFFERS(values, halves), BUFFERS(got[0], got[1]));
    assert_in_range(workspace, 1, 8 * DF_BUFFER_ALIGNMENT);
    assert_memory_equal(got[0], values, sizeof values);
    assert_memory_equal(got[1], values, sizeof values);
}

static void twin_chains_of_views_merge(void **state)
{
    (void)state;
    df_graph g = df_graph_new(NULL, 0);
    g.free_outputs = true;
    const df_value start = df_input(&g, DF_F32, DF_SHAPE(2, 3));
    for (int twin = 0; twin < 2; twin++) {
        df_value x = start;
        for (int i = 0; i < NODES / 2; i++)
            x = df_transpose(&g, x, (const int[]){1, 0});
        df_graph_output(&g, x);
    }
    assert_ok(df_simplify(&g, &test_error));
    assert_int_equal(g.count, 1 + NODES / 2);
    assert_int_equal(g.outputs[0], g.outputs[1]);
    assert_int_equal(g.nodes[g.outputs[0]].storage, 0);
    df_graph_free(&g);
}

static int shrink_stack(void **state)
{
    (void)state;
    struct rlimit limit;
    if (getrlimit(RLIMIT_STACK, &limit) != 0)
        return 1;
    limit.rlim_cur = DF_MIB / 2;
    return setrlimit(RLIMIT_STACK, &limit);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_chain_becomes_regions_that_share_one_kernel),
        cmocka_unit_test(a_ladder_is_differentiated_and_interpreted),
        cmocka_unit_test(twin_chains_of_views_merge),
    };
    return cmocka_run_group_tests(tests, shrink_stack, NULL);
}
