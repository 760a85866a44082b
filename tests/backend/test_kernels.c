/* Each table's micro-kernels against plain scalar code. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "formats/nvfp4.h"
#include "support/check.h"
#include "support/weights.h"

static const int64_t widths[] = {1, 3, 4, 7, 8, 15, 16, 17, 31, 33, 67, 128, 5376};

static void check_transpose(check *c)
{
    for (int trial = 0; trial < 20; trial++) {
        const int64_t count = check_range(c, 1, 50), depth = check_range(c, 1, 50);
        const int64_t stride = count + check_range(c, 0, 3);
        check_case(c, "transpose %" PRId64 " by %" PRId64, count, depth);
        const void *rows[50];
        uint32_t *got = check_poisoned(c, depth * stride, 4);
        uint32_t *want = check_poisoned(c, depth * stride, 4);
        for (int64_t r = 0; r < count; r++) {
            rows[r] = check_bytes(c, 4 * depth);
            for (int64_t i = 0; i < depth; i++)
                memcpy(want + i * stride + r, (const char *)rows[r] + 4 * i, 4);
        }
        c->kernels->transpose(got, stride, rows, count, depth);
        check_same_bytes(c, got, want, 4 * depth * stride);
    }
}

/* Random bytes hold every code, NaN, infinities and subnormals among them. */
static void check_decoders(check *c)
{
    for (int id = 0; id <= DF_FORMAT_MXFP8; id++)
        for (int trial = 0; trial < 24; trial++) {
            const df_weight_format *format = df_weight_formats[id];
            const int64_t rows = 130, cols = df_max(format->padding, 16) * check_range(c, 1, 40);
            const int64_t first = 64 * check_range(c, 0, (cols - 1) / 64);
            const int64_t count = check_range(c, 1, cols - first);
            check_case(c, "decode %s %" PRId64 "+%" PRId64, format->name, first, count);
            const int64_t scale_bytes = 256 * df_round_up(cols / DF_NVFP4_BLOCK, 4);
            df_weight_part part = {.rows = rows, .row_bytes = cols * format->code_bits / 8};
            part.codes = check_bytes(c, rows * part.row_bytes);
            part.block_scales = (df_array){check_bytes(c, scale_bytes), DF_E4M3, scale_bytes};
            const df_weight_row row = {&part, trial ? check_range(c, 0, rows - 1) : rows - 1};
            float *got = check_poisoned(c, count, 4), *want = check_poisoned(c, count, 4);
            format->decode(row, first, count, want);
            c->kernels->decode[id](row, first, count, got);
            check_same_floats(c, got, want, count);
            if (trial == 0)
                CHECK_BENCH(c, c->kernels->decode[id](row, first, count, got));
        }
}

/* Valid scales, but random codes, within which GGUF's scales are random too. */
static void check_packed_decoders(check *c)
{
    for (int id = DF_FORMAT_W4A4; id < DF_FORMAT_COUNT; id++)
        for (int trial = 0; trial < 12; trial++) {
            const df_weight_format *format = df_weight_formats[id];
            const int64_t step = df_format_is_gguf(format) || id == DF_FORMAT_NF4 ? 8
                                 : id == DF_FORMAT_MLX                            ? 64
                                                                                  : 16;
            const int64_t rows = 32, cols = step * check_range(c, 1, 640 / step);
            const int64_t first = 64 * check_range(c, 0, (cols - 1) / 64);
            const int64_t count = check_range(c, 1, cols - first);
            check_case(c, "decode %s %" PRId64 "+%" PRId64 " of %" PRId64, format->name, first,
                       count, cols);
            df_weight_part part = synthetic_weight(format, rows, cols).parts[0];
            if (id == DF_FORMAT_MLX) {
                part.groups.bits = (const int[]){2, 3, 4, 5, 6, 8}[trial % 6];
                part.row_bytes = cols * part.groups.bits / 8;
            }
            part.codes = check_bytes(c, rows * (part.row_bytes + df_format_is_gguf(format)));
            const df_weight_row row = {&part, trial ? check_range(c, 0, rows - 1) : rows - 1};
            float *got = check_poisoned(c, count, 4), *want = check_poisoned(c, count, 4);
            format->decode(row, first, count, want);
            c->kernels->decode[id](row, first, count, got);
            check_same_floats(c, got, want, count);
        }
}

static void check_ada_norm(check *c)
{
    for (size_t i = 0; i < 3 * DF_COUNT(widths); i++) {
        /* Rows far below epsilon, ordinary ones, and ones beyond the range of f16. */
        const float size = (const float[]){1e-4f, 1, 4e6f}[i % 3];
        const int64_t n = widths[i / 3];
        check_case(c, "ada_norm %" PRId64 " size %g", n, size);
        const float *x = check_floats(c, n, size), *w = check_floats(c, n, 1);
        const float *scale = check_floats(c, n, 0.3f), *shift = check_floats(c, n, 0.01f);
        float *got = check_poisoned(c, n, 4);
        double *want = check_poisoned(c, n, 8), squares = 0;
        for (int64_t j = 0; j < n; j++)
            squares += (double)x[j] * x[j];
        for (int64_t j = 0; j < n; j++)
            want[j] = x[j] / sqrt(squares / (double)n + 1e-5) * w[j] * (1.0 + scale[j]) + shift[j];
        c->kernels->ada_norm(&(df_row){got, x, NULL, w, scale, shift, n, 1e-5f});
        check_close(c, got, want, n, 1e-6);
        CHECK_BENCH(c, c->kernels->ada_norm(&(df_row){got, x, NULL, w, scale, shift, n, 1e-5f}));
    }
}

static void check_swiglu(check *c)
{
    for (size_t i = 0; i < 2 * DF_COUNT(widths); i++) {
        const int64_t n = widths[i / 2];
        check_case(c, "swiglu %" PRId64, n);
        float *gate = check_floats(c, n, i % 2 ? 200 : 3), *got = check_poisoned(c, n, 4);
        const float *up = check_floats(c, n, 1);
        double *want = check_poisoned(c, n, 8);
        gate[0] = 1.5f;
        for (int64_t j = 0; j < n; j++)
            want[j] = gate[j] / (1 + exp(-(double)gate[j])) * up[j];
        c->kernels->swiglu(got, gate, up, n);
        check_close(c, got, want, n, 5e-7);
        CHECK_BENCH(c, c->kernels->swiglu(got, gate, up, n));
    }
}

/* Against the matrix itself: negative where an odd number of base-4 digit pairs add up to 3. */
static void check_rotate(check *c)
{
    for (int64_t group = 4; group <= 1024; group *= 4) {
        const int64_t n = group * check_range(c, 1, 3);
        check_case(c, "rotate %" PRId64 " in groups of %" PRId64, n, group);
        const float *x = check_floats(c, n, 1);
        float *got = check_poisoned(c, n, 4);
        double *want = check_poisoned(c, n, 8);
        for (int64_t i = 0; i < n; i++) {
            want[i] = 0;
            for (int64_t j = 0; j < group; j++) {
                double entry = 1 / sqrt((double)group);
                for (int64_t digit = 1; digit < group; digit *= 4)
                    entry *= i / digit % 4 + j / digit % 4 == 3 ? -1 : 1;
                want[i] += entry * x[i - i % group + j];
            }
        }
        c->kernels->rotate(got, x, group, n);
        check_close(c, got, want, n, 5e-7);
        CHECK_BENCH(c, c->kernels->rotate(got, x, group, n));
    }
}

static void check_quantisers(check *c)
{
    for (int trial = 0; trial < 30; trial++) {
        const int64_t blocks = check_range(c, 1, 40), n = blocks * DF_NVFP4_BLOCK;
        const float scale =
            trial % 2 ? 0.5f : 1e-3f; /* a power of two makes ties; the other clips */
        check_case(c, "quantisers %" PRId64, n);
        float *x = check_floats(c, n, 20);
        for (int64_t i = 0; i < n; i++)
            x[i] = i / DF_NVFP4_BLOCK == 1 ? 0 : rintf(4 * x[i]) / 4;

        int8_t *codes = check_poisoned(c, n - 1, 1), *want_codes = check_poisoned(c, n - 1, 1);
        for (int64_t i = 0; i < n - 1; i++)
            want_codes[i] = (int8_t)fminf(fmaxf(rintf(x[i] / scale), -128), 127);
        c->kernels->quantise_int8(codes, x, scale, n - 1);
        check_same_bytes(c, codes, want_codes, n - 1);

        uint8_t *scales = check_poisoned(c, blocks, 1), *want_scales = check_poisoned(c, blocks, 1);
        uint8_t *nibbles = check_poisoned(c, n, 1), *want_nibbles = check_poisoned(c, n, 1);
        for (int64_t b = 0; b < blocks; b++) {
            float peak = 0;
            for (int64_t i = b * DF_NVFP4_BLOCK; i < (b + 1) * DF_NVFP4_BLOCK; i++)
                peak = fmaxf(peak, fabsf(x[i]));
            want_scales[b] = df_f32_to_e4m3(peak / 6 / scale);
            const float step = scale * df_e4m3_to_f32(want_scales[b]);
            for (int64_t i = b * DF_NVFP4_BLOCK; i < (b + 1) * DF_NVFP4_BLOCK; i++)
                want_nibbles[i] = step == 0 ? 0 : df_f32_to_e2m1(x[i] / step);
        }
        c->kernels->nvfp4_scales(scales, x, scale, n);
        check_same_bytes(c, scales, want_scales, blocks);
        c->kernels->quantise_nvfp4(nibbles, x, scales, scale, n);
        check_same_bytes(c, nibbles, want_nibbles, n);
    }
}

/* Or a NaN would be quantised away, and reach the output as a plausible number. */
static void check_absmax_keeps_nan(check *c)
{
    for (size_t i = 0; i < DF_COUNT(widths); i++) {
        const int64_t n = widths[i], at = check_range(c, 0, n - 1);
        check_case(c, "absmax %" PRId64, n);
        float *x = check_floats(c, n, 1);
        x[at] = -9;
        require(c->kernels->absmax(x, n) == 9, "%s", c->name.text);
        x[at] = -NAN;
        require(isnan(c->kernels->absmax(x, n)), "%s", c->name.text);
    }
}

int main(int argc, char **argv)
{
    check_read_arguments(argc, argv);
    const struct CMUnitTest tests[] = {
        KERNEL_TEST(check_transpose),       KERNEL_TEST(check_decoders),
        KERNEL_TEST(check_packed_decoders), KERNEL_TEST(check_ada_norm),
        KERNEL_TEST(check_swiglu),          KERNEL_TEST(check_rotate),
        KERNEL_TEST(check_quantisers),      KERNEL_TEST(check_absmax_keeps_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
