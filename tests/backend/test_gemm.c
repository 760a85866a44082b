/* Each table's GEMM tiles and its rounding to BF16, against plain scalar code. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/floats.h"
#include "support/check.h"

typedef struct operands {
    const df_cpu_gemm *gemm;
    int64_t depth;
    float *rows, *panel; /* as the tile takes them */
    float *weights;      /* [cols, DF_GEMM_DEPTH], before they are transposed */
} operands;

/* For `n` values a row. Their padding is zeros, and what lies beyond that is NaN. */
static operands operands_for(check *c, df_product product, int64_t n)
{
    const df_cpu_gemm *g = df_gemm_of(c->kernels, product);
    const int64_t depth = df_round_up(df_div_up(n, g->per_word), g->step);
    const operands o = {g, depth, check_poisoned(c, g->rows * DF_GEMM_DEPTH, 4),
                        check_poisoned(c, depth * g->cols, 4),
                        check_poisoned(c, g->cols * DF_GEMM_DEPTH, 4)};
    require(g->rows <= g->cols && g->cols <= DF_GEMM_MOST_COLS && g->pass / 2 % g->step == 0 &&
                g->pass / 2 * DF_GEMM_MOST_PASSES >= DF_GEMM_DEPTH,
            "%s", c->name.text);
    for (int64_t r = 0; r < g->cols; r++) {
        memset(o.rows + r % g->rows * DF_GEMM_DEPTH, 0, (size_t)depth * 4);
        memset(o.weights + r * DF_GEMM_DEPTH, 0, (size_t)depth * 4);
    }
    return o;
}

static void multiply(check *c, const operands *o, void *sums, bool add)
{
    const df_cpu_gemm *g = o->gemm;
    const df_gemm_ahead ahead = {{sums, sums}, sums};
    const void *columns[DF_GEMM_MOST_COLS];
    for (int64_t col = 0; col < g->cols; col++)
        columns[col] = o->weights + col * DF_GEMM_DEPTH;
    c->kernels->transpose(o->panel, g->cols, columns, g->cols, o->depth);
    float spare[DF_GEMM_MOST_COLS * DF_GEMM_MOST_COLS];
    df_gemm_rows rows = {o->rows};
    if (g->copies_rows && !add)
        rows = (df_gemm_rows){check_poisoned(c, g->rows * DF_GEMM_DEPTH, 4), (const char *)o->rows,
                              sizeof(float) * DF_GEMM_DEPTH};
    df_begin_products(c->kernels);
    g->tile(sums, g->cols, &rows, o->panel, o->depth, add, &ahead);
    for (int64_t r = 0; r < g->rows; r++)
        check_same_bytes(c, rows.words + r * DF_GEMM_DEPTH, o->rows + r * DF_GEMM_DEPTH,
                         4 * o->depth);
    rows.source = NULL;
    CHECK_BENCH(c, g->tile(spare, g->cols, &rows, o->panel, o->depth, false, &ahead));
    df_end_products(c->kernels);
}

/* Fills a row with `n` random values, and returns what they became. */
static float *put_floats(check *c, df_product product, float *words, int64_t n)
{
    float *values = check_floats(c, n, 1);
    if (product == DF_PRODUCT_F32)
        return memcpy(words, values, (size_t)n * sizeof *values);
    c->kernels->products->round_bf16(words, values, n);
    for (int64_t i = 0; i < n; i++)
        values[i] = df_bf16_to_f32(df_f32_to_bf16(values[i]));
    return values;
}

static void check_floats_of(check *c, df_product product)
{
    const df_cpu_gemm *g = df_gemm_of(c->kernels, product);
    const int64_t lengths[] = {1, 15, 16, 17, 33, 100, DF_GEMM_DEPTH * g->per_word};
    for (size_t i = 0; i < 2 * DF_COUNT(lengths); i++) {
        const int64_t n = lengths[i / 2], count = g->rows * g->cols;
        const bool add = i % 2;
        check_case(c, "gemm %s length %" PRId64 " add %d", product ? "bf16" : "f32", n, add);
        const operands o = operands_for(c, product, n);
        const float *x[DF_GEMM_MOST_COLS], *w[DF_GEMM_MOST_COLS];
        for (int64_t r = 0; r < g->rows; r++)
            x[r] = put_floats(c, product, o.rows + r * DF_GEMM_DEPTH, n);
        for (int64_t col = 0; col < g->cols; col++)
            w[col] = put_floats(c, product, o.weights + col * DF_GEMM_DEPTH, n);
        float *sums = add ? check_floats(c, count, 1) : check_poisoned(c, count, 4);
        double *want = check_poisoned(c, count, 8);
        for (int64_t r = 0, at = 0; r < g->rows; r++)
            for (int64_t col = 0; col < g->cols; col++, at++) {
                want[at] = add ? sums[at] : 0;
                for (int64_t d = 0; d < n; d++)
                    want[at] += (double)x[r][d] * w[col][d];
            }
        multiply(c, &o, sums, add);
        check_close(c, sums, want, count, 2e-6);
    }
}

static void check_f32(check *c)
{
    check_floats_of(c, DF_PRODUCT_F32);
}

static void check_bf16(check *c)
{
    check_floats_of(c, DF_PRODUCT_BF16);
}

/* Exact, also where every code is an extreme, which saturating instructions get wrong. */
static void check_int8(check *c)
{
    const df_cpu_gemm *g = &c->kernels->products->int8;
    const int64_t lengths[] = {1, 2, 3, 5, 64, 333, DF_GEMM_DEPTH * g->per_word};
    for (size_t i = 0; i < 2 * DF_COUNT(lengths); i++) {
        const int64_t n = lengths[i / 2], cols = g->cols, count = g->rows * cols;
        check_case(c, "gemm int8 length %" PRId64 " extreme %d", n, (int)(i % 2));
        const operands o = operands_for(c, DF_PRODUCT_INT8, n);
        int8_t *x = check_bytes(c, g->rows * n), *w = check_bytes(c, cols * n);
        for (int64_t at = 0; i % 2 && at < cols * n; at++)
            w[at] = x[at % (g->rows * n)] = (int8_t)(at / n % 2 ? 127 : -128);
        int32_t offsets[DF_GEMM_MOST_COLS] = {0}, *sums = check_poisoned(c, count, 4);
        for (int64_t r = 0; r < g->rows; r++)
            if (g->pack_row)
                g->pack_row(o.rows + r * DF_GEMM_DEPTH, x + r * n, n);
            else
                memcpy(o.rows + r * DF_GEMM_DEPTH, x + r * n, (size_t)n);
        for (int64_t col = 0; col < cols; col++)
            if (g->pack_weights)
                offsets[col] = g->pack_weights(o.weights + col * DF_GEMM_DEPTH, w + col * n, n);
            else
                memcpy(o.weights + col * DF_GEMM_DEPTH, w + col * n, (size_t)n);
        multiply(c, &o, sums, false);
        for (int64_t at = 0; at < count; at++) {
            int32_t want = 0;
            for (int64_t d = 0; d < n; d++)
                want += x[at / cols * n + d] * w[at % cols * n + d];
            require(sums[at] + offsets[at % cols] == want, "%s: sum %" PRId64, c->name.text, at);
        }
    }
}

/* Ties go to even, the largest floats to infinity, and a NaN with only low bits stays one. */
static void check_rounding(check *c)
{
    static const uint32_t edges[] = {0x3f808000, 0x3f818000, 0xbf808001, 0x7f7fffff, 0xff800000,
                                     0x7f800001, 0xffffffff, 0x80000000, 0x00800000};
    for (int64_t n = 1; n < 100; n += 7) {
        check_case(c, "rounding %" PRId64, n);
        float *x = check_floats(c, 2 * n, 1), *got = check_poisoned(c, 2 * n, 4);
        float *want = check_poisoned(c, 2 * n, 4);
        uint16_t *halves = check_poisoned(c, df_round_up(n, 2), 2);
        uint16_t *pairs = check_poisoned(c, 2 * n, 2);
        for (int64_t i = 0; i < 2 * n; i++) {
            x[i] = i % 3 ? x[i] : df_f32_from_bits(edges[(size_t)i / 3 % DF_COUNT(edges)]);
            want[i] = df_bf16_to_f32(df_f32_to_bf16(x[i]));
        }
        c->kernels->products->round_bf16(halves, x, n);
        for (int64_t i = 0; i < n; i++)
            got[i] = df_bf16_to_f32(halves[i]);
        check_same_floats(c, got, want, n);
        require(n % 2 == 0 || halves[n] == 0, "%s: the last word is not filled", c->name.text);
        c->kernels->products->pair_bf16(pairs, x, x + n, n);
        for (int64_t i = 0; i < 2 * n; i++)
            got[i % 2 * n + i / 2] = df_bf16_to_f32(pairs[i]);
        check_same_floats(c, got, want, 2 * n);
    }
}

/* The ceilings are measured with one round as their unit. */
static void check_spin(check *c)
{
    df_begin_products(c->kernels);
    for (df_product product = 0; product < DF_PRODUCT_COUNT; product++) {
        const df_cpu_gemm *g = df_gemm_of(c->kernels, product);
        assert_true(g->spin(1) > 0 && g->spin(12) == 12 * g->spin(1));
    }
    df_end_products(c->kernels);
}

int main(int argc, char **argv)
{
    check_read_arguments(argc, argv);
    const struct CMUnitTest tests[] = {PRODUCTS_TEST(check_f32), PRODUCTS_TEST(check_bf16),
                                       PRODUCTS_TEST(check_int8), PRODUCTS_TEST(check_rounding),
                                       PRODUCTS_TEST(check_spin)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
