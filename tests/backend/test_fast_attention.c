/* Quantised and sparse attention as a whole: lengths, invariance, and how others have failed. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "support/check.h"
#include "support/fast_attention.h"
#include "support/scratch.h"

enum { C = DF_FAST_HEAD, B = DF_FAST_BLOCK };

/* On Gaussian input, against the model. Sage2 measures 0.037 and INT8 0.014. */
static const double limits[] = {[DF_ATTENTION_SAGE2] = 0.044,
                                [DF_ATTENTION_INT8] = 0.018,
                                [DF_ATTENTION_SOL] = 2e-5,
                                [DF_ATTENTION_SOL_INT8] = 0.018};

static int64_t count_of(const fast_problem *p)
{
    return p->method.queries * p->heads * C;
}

static int64_t pairs_of(const fast_problem *p)
{
    return p->heads * df_fast_blocks(p->method.queries) * df_fast_blocks(p->method.keys);
}

static double error_of(fast_problem p, df_attention_mode mode)
{
    p.method.mode = mode;
    return relative_error(fast_run(&p, (evaluation){0}).out, fast_model(&p).out, count_of(&p));
}

/* `slack` multiplies the limits. */
static void check_modes(fast_problem p, evaluation how, double slack)
{
    fast_result want = {0};
    EACH_FAST_MODE (mode) {
        p.method.mode = mode;
        if (mode != DF_ATTENTION_INT8) /* which has the model of Sage2, before it */
            want = fast_model(&p);
        const fast_result got = fast_run(&p, how);
        const double error = relative_error(got.out, want.out, count_of(&p));
        require(error <= slack * limits[mode], "mode %d, %" PRId64 " by %" PRId64 ": error %g",
                mode, p.method.queries, p.method.keys, error);
        if (got.mask)
            assert_memory_equal(got.mask, want.mask, (size_t)pairs_of(&p));
    }
}

static void check_each_mode(check *c)
{
    check_case(c, "fast attention");
    check_modes(fast_problem_new(19, 197, 1, 1), (evaluation){c->kernels}, 1);
}

/* Blocks of queries take different keys, and the last of the keys and of the centroids are short.
 */
static void check_sol_in_bf16(check *c)
{
    static const int64_t sizes[][2] = {{1, 1}, {200, 461}, {33, 4133}};
    for (size_t i = 0; i < DF_COUNT(sizes); i++) {
        if (!check_takes_bf16(c, i))
            continue;
        check_case(c, "Sol in BF16, %" PRId64 " by %" PRId64, sizes[i][0], sizes[i][1]);
        fast_problem p = fast_problem_new(sizes[i][0], sizes[i][1], 1, i);
        p.method.mode = DF_ATTENTION_SOL;
        const float *got = fast_run(&p, (evaluation){c->kernels, 1, {DF_PRECISION_BF16}}).out;
        /* Rounding Q, K, V and the weights costs 0.3%, and F32 would be within 2e-5. */
        const double error = relative_error(got, fast_model(&p).out, count_of(&p));
        require(error >= 5e-4 && error <= 5e-3, "%s: error %g", c->name.text, error);
        const evaluation in_chunks = {c->kernels, 3, {DF_PRECISION_BF16}, 75};
        check_same_floats(c, fast_run(&p, in_chunks).out, got, count_of(&p));
    }
}

static void every_short_length_ignores_its_padding(void **state)
{
    (void)state;
    for (int64_t n = 1; n <= 130; n++)
        check_modes(fast_problem_new(n, n, 1, (uint64_t)n), (evaluation){.threads = 1}, 1);
}

/* Edges of blocks, of a word of routes (2048 keys) and of a block of centroids (4096). */
static void lengths_around_each_edge_may_differ(void **state)
{
    (void)state;
    static const int64_t edges[] = {192, 256, 2048, 4096};
    for (size_t i = 0; i < DF_COUNT(edges); i++)
        for (int64_t n = edges[i] - 1; n <= edges[i] + 1; n++) {
            fast_problem p = fast_problem_new(n < 300 ? 65 : 17, n, 1, (uint64_t)n);
            p.method.rule = n % 2 ? DF_RULE_EXACT : DF_RULE_DIAG;
            check_modes(p, (evaluation){0}, 1);
            if (n < 300)
                check_modes(fast_problem_new(n, 9, 2, (uint64_t)n), (evaluation){0}, 1);
        }
    check_modes(fast_problem_new(1001, 1001, 1, 0), (evaluation){0}, 1);
}

static void the_rules_differ_where_channels_are_correlated(void **state)
{
    (void)state;
    fast_problem p = fast_problem_new(130, 1000, 1, 2);
    for (int64_t i = 0; i < INT64_C(1000) * C; i++) {
        fast_row(&p, p.k, i / C, 0)[i % C] += 0.3f * sinf((float)(int)(i / C / B));
        fast_row(&p, p.q, i / C % 130, 0)[i % C] += 0.02f;
    }
    p.method.mode = DF_ATTENTION_SOL;
    const uint8_t *diagonal = fast_model(&p).mask;
    check_modes(p, (evaluation){0}, 1);
    p.method.rule = DF_RULE_EXACT;
    assert_memory_not_equal(fast_model(&p).mask, diagonal, (size_t)pairs_of(&p));
    check_modes(p, (evaluation){0}, 1);
}

static void chunks_threads_and_the_v_path_change_no_byte(void **state)
{
    (void)state;
    fast_problem p = fast_problem_new(333, 461, 2, 3);
    p.method.prefix_rows = 10;
    EACH_FAST_MODE (mode) {
        p.method.mode = mode;
        p.two_stage = false;
        const fast_result want = fast_run(&p, (evaluation){.threads = 1});
        for (int64_t chunk = 7; chunk < 333; chunk *= 5) {
            p.two_stage = !p.two_stage;
            const fast_result got = fast_run(&p, (evaluation){.threads = 3, .chunk_rows = chunk});
            assert_memory_equal(got.out, want.out, (size_t)count_of(&p) * sizeof(float));
            if (!want.v)
                continue;
            assert_memory_equal(got.v, want.v, (size_t)want.v_bytes);
            assert_memory_equal(got.v_stats, want.v_stats, 2 * sizeof *want.v_stats);
        }
    }
}

static void a_nan_or_an_infinity_reaches_the_result(void **state)
{
    (void)state;
    for (int i = 0; i < 6; i++) {
        fast_problem p = fast_problem_new(3, 300, 1, 4);
        /* The last query, and a key in a block that it may skip. */
        float *const rows[] = {fast_row(&p, p.q, 2, 0), fast_row(&p, p.k, 250, 0),
                               fast_row(&p, p.v, 250, 0)};
        rows[i % 3][5] = i < 3 ? NAN : copysignf(INFINITY, rows[0][5]);
        EACH_FAST_MODE (mode) {
            p.method.mode = mode;
            require(!isfinite(fast_run(&p, (evaluation){0}).out[2 * C + 5]), "mode %d, case %d",
                    mode, i);
        }
    }
}

/* As in H3's last blocks, four channels hold 93% of K's energy. */
static void the_rotation_tames_loud_key_channels(void **state)
{
    (void)state;
    static const int loud[] = {19, 34, 67, 82};
    const fast_problem p = fast_problem_new(64, 640, 1, 5);
    for (int64_t i = 0; i < INT64_C(640) * 4; i++)
        fast_row(&p, p.k, i / 4, 0)[loud[i % 4]] *= 20;
    const double sage = error_of(p, DF_ATTENTION_SAGE2), rotated = error_of(p, DF_ATTENTION_INT8);
    require(sage <= 0.1 && rotated <= 0.03 && rotated <= sage / 2, "%g and %g", sage, rotated);
}

static void a_common_offset_of_the_keys_costs_no_accuracy(void **state)
{
    (void)state;
    const fast_problem p = fast_problem_new(64, 512, 1, 6), offset = fast_problem_new(1, 1, 1, 7);
    for (int64_t i = 0; i < INT64_C(512) * C; i++)
        fast_row(&p, p.k, i / C, 0)[i % C] += 12 * offset.k[i % C];
    check_modes(p, (evaluation){0}, 1);
}

/* Logits near -181 and 181 in turn: a key of zeros in the padding would win half of the rows. */
static fast_problem far_logits(void)
{
    const fast_problem p = fast_problem_new(131, 131, 1, 8);
    for (int64_t i = 0; i < INT64_C(131) * C; i++) {
        float *q = &fast_row(&p, p.q, i / C, 0)[i % C], *k = &fast_row(&p, p.k, i / C, 0)[i % C];
        *q = *q / 4 + (i / C % 2 ? 4.0f : -4.0f);
        *k = *k / 4 + 4;
    }
    return p;
}

static void padding_takes_no_weight_at_far_logits(void **state)
{
    (void)state;
    const fast_problem p = far_logits();
    EACH_FAST_MODE (mode) {
        /* Logits this large have lost some bits of their floats. */
        const double error = error_of(p, mode);
        require(error <= fmax(limits[mode], 1e-4), "mode %d: %g", mode, error);
    }
}

static void row_offsets_beyond_32_bits_change_nothing(void **state)
{
    (void)state;
    fast_problem near = far_logits(), far = near;
    far.stride = INT64_C(1) << 25;
    const int64_t bytes = 131 * far.stride * 4;
    far.q = reserve_sparse(bytes);
    far.k = far.q + C;
    far.v = far.k + C;
    for (int64_t row = 0; row < 131; row++)
        memcpy(fast_row(&far, far.q, row, 0), fast_row(&near, near.q, row, 0),
               3 * sizeof(float) * C);
    EACH_FAST_MODE (mode) {
        near.method.mode = far.method.mode = mode;
        const float *want = fast_run(&near, (evaluation){0}).out;
        for (int two_stage = 0; two_stage < 2; two_stage++) {
            far.two_stage = two_stage;
            assert_memory_equal(fast_run(&far, (evaluation){0}).out, want, 131 * sizeof(float) * C);
        }
    }
    release_sparse(far.q, bytes);
}

/* Rows overlap, 4 values apart, to save memory. The last query's own key is the last. */
static void very_long_sequences_stay_right(void **state)
{
    (void)state;
    static const int64_t lengths[] = {170000, 210000};
    for (size_t i = 0; i < DF_COUNT(lengths); i++) {
        const int64_t keys = lengths[i], count = df_round_up(4 * keys + C + 1000, 16);
        float *values = scratch_new(float, count);
        df_torch_random random;
        df_torch_seed(&random, i);
        df_torch_randn(&random, values, count);
        const fast_problem p = {{.tau = 1, .queries = 2, .keys = keys},
                                1,
                                values + 4 * (keys - 2),
                                values,
                                values + 1000,
                                4};
        /* Two rows say less about an average than many do. */
        check_modes(p, (evaluation){0}, 1.5);
    }
}

static void values_beyond_f16_stay_finite(void **state)
{
    (void)state;
    const fast_problem p = fast_problem_new(70, 200, 1, 9);
    for (int64_t i = 0; i < INT64_C(200) * C; i++)
        fast_row(&p, p.v, i / C, 0)[i % C] *= 1e5f;
    check_modes(p, (evaluation){0}, 1);
}

static void flat_rows_and_an_empty_channel_are_averaged(void **state)
{
    (void)state;
    fast_problem p = fast_problem_new(130, 130, 1, 10);
    for (int64_t i = 0; i < INT64_C(130) * C; i++) {
        fast_row(&p, p.q, i / C, 0)[i % C] = 0;
        fast_row(&p, p.v, i / C, 0)[i % C] = (float)(i % C);
    }
    EACH_FAST_MODE (mode) {
        p.method.mode = mode;
        const float *out = fast_run(&p, (evaluation){0}).out;
        for (int64_t i = 0; i < count_of(&p); i++)
            require(fabsf(out[i] - (float)(i % C)) <= 1e-3f * (float)(i % C), "mode %d: %g", mode,
                    out[i]);
    }
}

/* Key 0 is 13.1 nats ahead of 38,246 others, which together weigh 7%, and every value is 1. */
static void many_small_weights_survive_in_int8(void **state)
{
    (void)state;
    enum { KEYS = 38247 };
    float *ones = scratch_new(float, (int64_t)KEYS *C), *k = scratch_new(float, (int64_t)KEYS *C);
    for (int64_t i = 0; i < (int64_t)KEYS * C; i++) {
        ones[i] = 1;
        k[i] = i < C ? 13.1f / sqrtf(C) : 0;
    }
    fast_problem p = {{.tau = 1, .queries = 1, .keys = KEYS}, 1, ones, k, ones};
    EACH_FAST_MODE (mode) {
        p.method.mode = mode;
        /* Sage2 rounds them to zero but still counts them, as its authors' kernel does. */
        const float want = mode == DF_ATTENTION_SAGE2 ? 0.926f : 1;
        const float got = fast_run(&p, (evaluation){0}).out[0];
        require(fabsf(got - want) <= 0.002f, "mode %d: %g", mode, got);
    }
}

static void the_prefix_is_dense_at_any_tau(void **state)
{
    (void)state;
    fast_problem p = fast_problem_new(450, 450, 1, 11);
    p.method.prefix_rows = 65;
    p.method.tau = 1000;
    for (df_attention_mode mode = DF_ATTENTION_SOL; mode <= DF_ATTENTION_SOL_INT8; mode++) {
        p.method.mode = mode;
        const fast_result got = fast_run(&p, (evaluation){0});
        for (int i = 0; i < 64; i++)
            assert_int_equal(got.mask[i], i / 8 < 2 || i % 8 < 2 || abs(i / 8 - i % 8) <= 1);
        p.method.mode = mode == DF_ATTENTION_SOL ? DF_ATTENTION_EXACT : DF_ATTENTION_INT8;
        const float *dense = fast_run(&p, (evaluation){0}).out;
        assert_true(relative_error(got.out, dense, INT64_C(2) * B * C) <=
                    (mode == DF_ATTENTION_SOL ? 2e-6 : 0));
        assert_true(relative_error(got.out, dense, count_of(&p)) > 0.1);
    }
}

static void shapes_that_do_not_fit_are_refused(void **state)
{
    (void)state;
    const struct {
        df_shape q, k, v;
        const char *cause;
    } cases[] = {
        {DF_SHAPE(4, 1, 64), DF_SHAPE(4, 1, 64), DF_SHAPE(4, 1, 64), "[S, H, 128]"},
        {DF_SHAPE(4, 1, C), DF_SHAPE(0, 1, C), DF_SHAPE(0, 1, C), "at least one"},
        {DF_SHAPE(4, 1, C), DF_SHAPE(5, 1, C), DF_SHAPE(4, 1, C), "k and v of one shape"},
        {DF_SHAPE(4, 2, C), DF_SHAPE(4, 1, C), DF_SHAPE(4, 1, C), "heads"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        EACH_FAST_MODE (mode) {
            df_graph g = df_graph_new(NULL, 0);
            const df_value q = df_input(&g, DF_F32, cases[i].q);
            const df_value k = df_input(&g, DF_F32, cases[i].k);
            df_attention_by(&g, q, k, df_input(&g, DF_F32, cases[i].v), (df_attention_method){mode},
                            false);
            assert_refused(df_graph_status(&g, &test_error), cases[i].cause);
            df_graph_free(&g);
        }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PRODUCTS_TEST(check_each_mode),
        PRODUCTS_TEST(check_sol_in_bf16),
        cmocka_unit_test(every_short_length_ignores_its_padding),
        cmocka_unit_test(lengths_around_each_edge_may_differ),
        cmocka_unit_test(the_rules_differ_where_channels_are_correlated),
        cmocka_unit_test(chunks_threads_and_the_v_path_change_no_byte),
        cmocka_unit_test(a_nan_or_an_infinity_reaches_the_result),
        cmocka_unit_test(the_rotation_tames_loud_key_channels),
        cmocka_unit_test(a_common_offset_of_the_keys_costs_no_accuracy),
        cmocka_unit_test(padding_takes_no_weight_at_far_logits),
        cmocka_unit_test(row_offsets_beyond_32_bits_change_nothing),
        cmocka_unit_test(very_long_sequences_stay_right),
        cmocka_unit_test(values_beyond_f16_stay_finite),
        cmocka_unit_test(flat_rows_and_an_empty_channel_are_averaged),
        cmocka_unit_test(many_small_weights_survive_in_int8),
        cmocka_unit_test(the_prefix_is_dense_at_any_tau),
        cmocka_unit_test(shapes_that_do_not_fit_are_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
