/* One statement that GCC cannot vectorise makes a whole kernel many times slower, and changes no
 * result. So this reads the compiler's own report. */
#include "base/process.h"
#include "codegen/source.h"
#include "support/program.h"
#include "support/random_graph.h"

/* Every op on floats but the remainder, which is the C library's, and uses of masks and bounds. */
static sample *chain(df_dtype dtype)
{
    sample *s = sample_new(df_dtype_name(dtype), 0);
    df_graph *g = &s->graph;
    const df_value y = df_input(g, dtype, DF_SHAPE(1000));
    df_value x = df_input(g, dtype, DF_SHAPE(1000));
    x = df_binary(g, DF_OP_MAXIMUM, df_multiply(g, x, y), df_like(g, -1, x));
    x = df_binary(g, DF_OP_MINIMUM, x, df_like(g, 1, x));
    x = df_binary(g, DF_OP_LOGADDEXP, x, df_like(g, 0, x));
    for (df_op op = DF_OP_ADD; op < DF_OP_SELECT; op++)
        if (op != DF_OP_REMAINDER && df_op_accepts(op, dtype)) {
            x = df_apply(g, op, (const df_value[]){x, y}, df_ops[op].max_inputs);
            x = g->nodes[x].layout.dtype == DF_BOOL ? df_multiply(g, x, y) : x;
        }
    df_graph_output(g, df_cast(g, df_select(g, x, x, y), DF_I8));
    return s;
}

static void float_kernels_are_vectorised(void **state)
{
    (void)state;
    char path[PATH_MAX];
    if (!df_find_program("x86_64-linux-gnu-gcc", path))
        skip_because("there is no GCC for x86-64");
    for (df_dtype dtype = DF_F16; dtype <= DF_F32; dtype++) {
        if (!in_sample(DF_F32 - dtype, 3))
            continue;
        sample *s = chain(dtype);
        df_graph g = sample_fused(s, df_dialect_limits(DF_DIALECT_C));
        df_buffer source;
        assert_ok(df_buffer_open(&source, &test_error));
        assert_ok(df_print_graph_source(DF_DIALECT_C, &g, source.stream, &test_error));
        assert_ok(df_buffer_finish(&source, DF_OK, &test_error));
        assert_int_equal(g.count, 3); /* the inputs, and one kernel */

        const char *report = scratch_printf("-fopt-info-vec-optimized=%s", s->name.text);
        const char *const words[] = {
            path,   "-O3", "-mavx2", "-fno-math-errno", "-fno-trapping-math",
            report, "-S",  "-o",     "kernel.s",        "-xc",
            "-",    NULL};
        assert_ok(df_run_program(words, &source, &test_error));
        assert_holds(read_file(s->name.text).data, "loop vectorized using 32 byte vectors");
        df_buffer_free(&source);
        df_graph_free(&g);
        sample_free(s);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(float_kernels_are_vectorised)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
