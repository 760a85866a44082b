#include "support/convolution.h"

#include "base/hash.h"
#include "runtime/evaluate.h"
#include "support/evaluate.h"
#include "support/tensors.h"

#define REFLECTED(stride, before)                                                                  \
    {                                                                                              \
        3, stride, 1, before, 1, DF_PAD_REFLECT                                                    \
    }

const convolution convolutions[] = {
    /* The video encoder's: on one image, on frames, and halving them. */
    {{3, {5, 6, 56}}, 8, DF_F16, {{REFLECTED(1, 1), REFLECTED(1, 1)}}, 3},
    {{4, {3, 4, 5, 3}}, 5, DF_F32, {{{3, 1, 1, 2}, REFLECTED(1, 1), REFLECTED(1, 1)}}},
    {{4, {5, 4, 6, 24}}, 16, DF_BF16, {{{3, 2, 1, 2}, REFLECTED(2, 0), REFLECTED(2, 0)}}},
    {{3, {2, 2, 7}}, 3, DF_F32, {{REFLECTED(1, 1), REFLECTED(1, 1)}}, 3},
    {{4, {2, 3, 2, 9}}, 4, DF_F16},
    /* The audio VAE's: dilated past both ends, strided over a batch, and wider than a slice. */
    {{2, {9, 8}}, 8, DF_F32, {{{11, 1, 5, 25, 25}}}},
    {{3, {2, 45, 5}}, 50, DF_F32, {{{0}, {10, 5, 1, 3, 3}}}},
    {{2, {3, 901}}, 2, DF_F16, {{{2, 1, 1, 1, 1}}}},
    {{2, {100, 1}}, 1, DF_F32, {{{7, 1, 1, 3, 3}}}},
    {{2, {11, 13}}, 3, DF_F32, {{{1, 3}}}},
    {{2, {12, 12}}, 3, DF_F32, {{{8, 4, 1, 2, 2}}}},
    /* Lines longer than a tile, the most taps, and an input that cannot be read in place. */
    {{3, {3, 23, 19}}, 17, DF_F32, {{REFLECTED(1, 1), REFLECTED(2, 0)}}},
    {{3, {8, 9, 15}}, 2, DF_F32, {{{8, 1, 1, 0, 1}, {8, 1, 1, 1, 0}}}},
    /* An odd number of values under the window, which leaves half a word of BF16. */
    {{3, {7, 6, 3}}, 33, DF_BF16, {{REFLECTED(1, 1), REFLECTED(1, 1)}}},
    {{3, {4, 11, 8}}, 8, DF_BF16, {{{3, 1, 2, 2, 2}, REFLECTED(2, 1)}}, .scaled = true},
};
const size_t convolution_count = DF_COUNT(convolutions);

static int64_t at_least_one(int value)
{
    return value ? value : 1;
}

/* The flat position under `tap` of result `row`, or -1. */
static int64_t source(const convolution *c, const df_shape *out, int64_t row, int64_t tap)
{
    int64_t position = 0, step = 1;
    for (int axis = c->x.rank - 2; axis >= 0; step *= c->x.dims[axis--]) {
        const df_window_axis *a = &c->window.axes[axis];
        const int64_t length = c->x.dims[axis];
        int64_t at = row % out->dims[axis] * at_least_one(a->stride) +
                     tap % at_least_one(a->taps) * at_least_one(a->dilation) - a->before;
        if (a->padding == DF_PAD_REFLECT)
            at = length - 1 - labs(length - 1 - labs(at));
        if (at < 0 || at >= length)
            return -1;
        position += at * step;
        row /= out->dims[axis];
        tap /= at_least_one(a->taps);
    }
    return position;
}

static df_stored seeded(const char *name, df_dtype dtype, df_shape shape, float **values)
{
    tensor *t = tensors_put(tensors_new(), name, dtype, shape);
    tensor_randomise(t, (uint64_t)name[0]);
    *values = tensor_floats(t);
    return (df_stored){name, shape, {t->data, dtype, t->count}};
}

double convolution_error(const convolution *c, df_device *device, df_engine_options options,
                         df_text *hash)
{
    const int64_t channels = df_shape_last(&c->x);
    df_shape out = c->x;
    int64_t taps = 1;
    out.dims[out.rank - 1] = c->outputs;
    for (int axis = 0; axis < out.rank - 1; axis++) {
        const df_window_axis *a = &c->window.axes[axis];
        const int64_t span = (at_least_one(a->taps) - 1) * at_least_one(a->dilation) + 1;
        out.dims[axis] =
            (out.dims[axis] + a->before + a->after - span) / at_least_one(a->stride) + 1;
        taps *= at_least_one(a->taps);
    }
    const int64_t stored = taps * at_least_one(c->frames), count = df_shape_count(&out);
    float *x = NULL, *w = NULL, *b = NULL;
    seeded("x", DF_F32, c->x, &x);
    const df_stored kernel = seeded("w", c->dtype, DF_SHAPE(c->outputs, channels, stored), &w);
    const df_stored bias = seeded("b", c->dtype, DF_SHAPE(c->outputs), &b);
    df_weight weight;
    assert_ok(df_weight_bind_kernel(&kernel, &bias, &weight, &test_error));
    if (c->frames)
        weight = df_weight_last_taps(weight, stored, taps);

    float *by_row = NULL, *by_column = NULL;
    const df_stored rows = seeded("r", DF_F32, DF_SHAPE(weight.rows), &by_row);
    const df_stored columns = seeded("c", DF_F32, DF_SHAPE(weight.cols), &by_column);
    if (c->scaled) {
        weight.parts[0].row_scales = rows.array;
        weight.pre_quant_scale = columns.array;
    }

    float *got = scratch_new(float, count), *want = scratch_new(float, count);
    df_graph g = df_graph_new(&weight, 1);
    const df_value y = df_convolve(&g, df_input(&g, DF_F32, c->x), 0, c->window);
    const df_shape shape = df_graph_layout(&g, y).shape;
    assert_true(df_shape_equal(&shape, &out));
    df_graph_output(&g, y);
    assert_ok(df_evaluate(device, options, &g, BUFFERS(x), BUFFERS(got), &test_error));

    for (int64_t i = 0; i < count; i++) {
        const int64_t o = i % c->outputs;
        double sum = b[o];
        for (int64_t tap = 0; tap < taps; tap++) {
            const int64_t at = source(c, &out, i / c->outputs, tap);
            for (int64_t k = 0; at >= 0 && k < channels; k++)
                sum += (c->scaled ? (double)by_row[o] * by_column[k * taps + tap] : 1) *
                       x[at * channels + k] * w[(o * channels + k + 1) * stored - taps + tap];
        }
        want[i] = (float)sum;
    }
    const df_digest digest = df_sha256(&(df_bytes){got, 4 * count}, 1);
    if (hash)
        *hash = df_digest_text(&digest);
    return relative_error(got, want, count);
}
