#include <inttypes.h>

#include "support/audio.h"
#include "support/check.h"
#include "support/convolution.h"
#include "support/evaluate.h"
#include "support/scratch.h"

static df_text run(const check *c, size_t i, df_compile_options how, int threads, int64_t chunk)
{
    df_device *device = NULL;
    df_text hash;
    assert_ok(df_cpu_open(c->kernels, threads, &device, &test_error));
    const df_engine_options options = {.compile = how, .fixed_chunks[DF_CHUNK_ROWS] = chunk};
    const double error = convolution_error(&convolutions[i], device, options, &hash);
    df_device_close(device);
    /* Rounding both operands to BF16 costs 0.23%. Thin F32 weights are not rounded. */
    const bool rounds = how.precision == DF_PRECISION_BF16 && convolutions[i].dtype != DF_F32;
    require(rounds ? error >= 5e-4 && error <= 4e-3 : error <= 1e-6, "%s: case %zu is off by %g",
            c->kernels->name, i, error);
    return hash;
}

static void check_convolutions(check *c)
{
    for (size_t n = 0; n < 2 * convolution_count; n++) {
        const size_t i = n / 2;
        const df_precision p = n % 2 ? DF_PRECISION_BF16 : DF_PRECISION_F32;
        if (p == DF_PRECISION_F32 && !c->own_vectors)
            continue;
        const df_text whole = run(c, i, (df_compile_options){p}, 1, 0);
        assert_string_equal(run(c, i, (df_compile_options){p}, 2, 7).text, whole.text);
        assert_string_equal(run(c, i, (df_compile_options){p, DF_FUSE_ALL}, 2, 7).text, whole.text);
    }
}

static void check_snake(check *c)
{
    /* Shorter than the filters, and around the rows of a work item. */
    static const int64_t shapes[][2] = {{1, 1}, {2, 16}, {5, 3}, {127, 8}, {129, 17}, {131, 2}};
    df_device *device = NULL;
    assert_ok(df_cpu_open(c->kernels, 2, &device, &test_error));
    for (size_t i = 0; i < 4 * DF_COUNT(shapes); i++) {
        const int64_t *shape = shapes[i / 4];
        const double error = snake_error(device, shape[0], shape[1], i % 2 ? 100 : 0.3f, i / 2 % 2);
        require(error <= 2e-6, "%s: %" PRId64 " rows are off by %g", c->kernels->name, shape[0],
                error);
    }
    df_device_close(device);
}

static void the_unfolded_input_is_never_whole(void **state)
{
    (void)state;
    enum { LENGTH = 100000, CHANNELS = 4, TAPS = 11 };
    df_weight weight =
        f32_weight(scratch_new(float, (int64_t)CHANNELS *TAPS), 1, (int64_t)CHANNELS * TAPS);
    weight.pre_quant_scale = (df_array){weight.parts[0].codes, DF_F32, weight.cols};
    df_graph g = df_graph_new(&weight, 1);
    const df_value x = df_input(&g, DF_F32, DF_SHAPE(LENGTH, CHANNELS));
    df_graph_output(&g, df_convolve(&g, x, 0, (df_window){{{TAPS}}}));
    const int64_t bytes =
        evaluate((evaluation){0}, &g, BUFFERS(scratch_new(float, (int64_t)LENGTH *CHANNELS)),
                 BUFFERS(scratch_new(float, LENGTH)));
    assert_true(bytes < (int64_t)LENGTH * CHANNELS * TAPS);
}

static void bad_windows_are_refused(void **state)
{
    (void)state;
    static const struct {
        df_window window;
        const char *fragment;
    } cases[] = {
        {{{{3, -1}}}, "out of range"},
        {{{{3, 1, 1, 4, 0, DF_PAD_REFLECT}}}, "longer than the padding"},
        {{{{3, 1, 2}}}, "larger than the padded input"},
        {{{{9, 1, 1, 9}, {9, 1, 1, 9}}}, "too many taps"},
        {{{{3}, {1}, {3}}}, "more axes"},
        {{{{2}}}, "do not match the weight's columns"},
    };
    const df_weight weight = f32_weight(scratch_new(float, 6), 1, 6);
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        df_graph g = df_graph_new(&weight, 1);
        df_convolve(&g, df_input(&g, DF_F32, DF_SHAPE(4, 4, 2)), 0, cases[i].window);
        assert_refused(df_graph_status(&g, &test_error), cases[i].fragment);
        df_graph_free(&g);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PRODUCTS_TEST(check_convolutions),
        KERNEL_TEST(check_snake),
        cmocka_unit_test(the_unfolded_input_is_never_whole),
        cmocka_unit_test(bad_windows_are_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
