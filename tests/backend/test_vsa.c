/* VSA on the CPU, against its definition. */
#include <math.h>
#include <string.h>

#include "support/check.h"
#include "support/fast_attention.h"
#include "support/vsa.h"

enum { C = DF_FAST_HEAD };

/* Of the worst row. Over all rows, INT8 measures 0.014, as it does without tiles. */
static double limit_of(df_attention_mode mode)
{
    return mode == DF_ATTENTION_VSA ? 2e-5 : 0.035;
}

static void check_modes(vsa_problem p, evaluation how)
{
    const vsa_result want = vsa_model(&p);
    EACH_VSA_MODE (mode) {
        p.mode = mode;
        const vsa_result got = vsa_run(&p, NULL, how);
        assert_true(require_vsa(&p, &got, &want, limit_of(mode)) <= limit_of(mode) / 2);
    }
}

/* Its tiles have 33, 20, 64, 48, 16 and 12 rows, and so end in each run of 16 keys. */
static const vsa_layout ragged = {{{0, 0, 33}, {5, 7, 4}, {0, 0, 20}}, 0.5};

static void check_each_mode(check *c)
{
    check_case(c, "VSA");
    check_modes(vsa_problem_new(ragged, 1), (evaluation){c->kernels});
}

static void check_in_bf16(check *c)
{
    if (!check_takes_bf16(c, 0))
        return;
    check_case(c, "VSA in BF16");
    const vsa_problem p = vsa_problem_new(ragged, 1);
    const vsa_result want = vsa_model(&p);
    const vsa_result got = vsa_run(&p, NULL, (evaluation){c->kernels, 1, {DF_PRECISION_BF16}});
    /* The inputs are exact in BF16, so only the weights are rounded. F32 would be within 2e-5. */
    assert_true(require_vsa(&p, &got, &want, 5e-3) >= 2e-4);
    const evaluation in_chunks = {c->kernels, 3, {DF_PRECISION_BF16}, 75};
    check_same_floats(c, vsa_run(&p, NULL, in_chunks).out, got.out, vsa_count(&p));
}

static void every_kind_of_layout_matches(void **state)
{
    (void)state;
    static const vsa_layout layouts[] = {
        {{{1, 1, 1}}, 0.9},
        {{{0, 0, 130}}, 0.9},
        {{{0, 0, 70}, {0, 0, 74}, {5, 6, 10}}, 0.8},
        /* Several videos, of which one starts within a word of routes and ends in the next. */
        {{{0, 0, 3}, {1, 5, 41}, {0, 0, 65}, {2, 1, 57}, {3, 2, 1}}, 0.7},
        {{{1, 1, 270}}, 0.9}, /* the coarse term takes 64 tiles at a time */
        /* Tiles of two blocks, of which the second is whole, short or empty. */
        {{{0, 0, 150}, {5, 5, 13}, {0, 0, 20}, {4, 3, 9}}, 0.7, true},
    };
    for (size_t i = 0; i < DF_COUNT(layouts); i++)
        check_modes(vsa_problem_new(layouts[i], 2), (evaluation){0});
}

static void a_tile_of_any_length_ignores_its_empty_slots(void **state)
{
    (void)state;
    for (int32_t rows = 1; rows <= DF_FAST_BLOCK; rows++) {
        const vsa_problem p = vsa_problem_new((vsa_layout){{{0, 0, rows}, {1, 1, 5}}, 0.5}, 1);
        check_modes(p, (evaluation){.threads = 1});
    }
    vsa_problem p = vsa_problem_new(ragged, 1);
    vsa_make_logits_far(&p);
    vsa_give_lists(&p);
    p.gate = NULL;
    const vsa_result want = vsa_model(&p);
    EACH_VSA_MODE (mode) {
        p.mode = mode;
        const vsa_result got = vsa_run(&p, NULL, (evaluation){0});
        /* Logits this large have lost some bits of their floats. */
        require_vsa(&p, &got, &want, fmax(limit_of(mode), 2e-4));
    }
}

static void the_main_loop_takes_any_list_of_tiles(void **state)
{
    (void)state;
    vsa_problem p = vsa_problem_new((vsa_layout){{{0, 0, 70}, {1, 6, 70}}, 0.9}, 2);
    vsa_give_lists(&p);
    check_modes(p, (evaluation){0});
}

static void dropping_nothing_with_zero_gates_is_exact_attention(void **state)
{
    (void)state;
    vsa_problem p = vsa_problem_new((vsa_layout){{{0, 0, 70}, {5, 6, 10}}, 0}, 2);
    const fast_problem dense = {{.queries = p.rows, .keys = p.rows}, p.heads, p.q, p.k, p.v};
    const float *exact = fast_run(&dense, (evaluation){0}).out;
    assert_true(relative_error(vsa_run(&p, NULL, (evaluation){0}).out, exact, vsa_count(&p)) > 0.1);
    memset(p.gate, 0, (size_t)vsa_count(&p) * sizeof(float));
    assert_true(relative_error(vsa_run(&p, NULL, (evaluation){0}).out, exact, vsa_count(&p)) <=
                2e-6);
}

static void the_number_kept_is_rounded_up_in_doubles(void **state)
{
    (void)state;
    assert_int_equal(df_tiles_kept(660, 0.9), 66);
    assert_int_equal(df_tiles_kept(12, 0.8), 3);
    assert_int_equal(df_tiles_kept(3, 0.999), 1);
    assert_int_equal(df_tiles_kept(7, 0), 7);
}

/* Keys are zeros, which score 0 or -0, but for those of the last tile. */
static void of_equal_scores_the_first_tiles_are_kept(void **state)
{
    (void)state;
    const vsa_problem p = vsa_problem_new((vsa_layout){{{1, 1, 40}}, 0.75}, 1);
    memset(p.k, 0, sizeof(float) * 36 * C);
    const uint8_t *keep = vsa_run(&p, NULL, (evaluation){0}).keep;
    for (int64_t own = 0; own < 10; own++, keep += 10)
        assert_memory_equal(keep, ((uint8_t[10]){1, 1, !keep[9], [9] = keep[9]}), 10);
    check_modes(p, (evaluation){0});
}

static void chunks_threads_and_the_v_path_change_no_byte(void **state)
{
    (void)state;
    vsa_problem p = vsa_problem_new((vsa_layout){{{0, 0, 70}, {5, 6, 10}}, 0.8}, 2);
    EACH_VSA_MODE (mode) {
        p.mode = mode;
        const vsa_result want = vsa_run(&p, NULL, (evaluation){.threads = 1});
        for (int64_t chunk = 7; chunk < p.rows; chunk *= 5) {
            p.two_stage = !p.two_stage;
            const vsa_result got =
                vsa_run(&p, NULL, (evaluation){.threads = 3, .chunk_rows = chunk});
            assert_memory_equal(got.out, want.out, (size_t)vsa_count(&p) * sizeof(float));
        }
    }
}

static void a_nan_reaches_the_result(void **state)
{
    (void)state;
    for (int i = 0; i < 4; i++) {
        vsa_problem p = vsa_problem_new(ragged, 1);
        const int64_t at = 150 * C + 5;
        (float *[]){p.q, p.k, p.v, p.gate}[i][at] = NAN;
        EACH_VSA_MODE (mode) {
            p.mode = mode;
            require(isnan(vsa_run(&p, NULL, (evaluation){0}).out[at]), "mode %d, input %d", mode,
                    i);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PRODUCTS_TEST(check_each_mode),
        PRODUCTS_TEST(check_in_bf16),
        cmocka_unit_test(every_kind_of_layout_matches),
        cmocka_unit_test(a_tile_of_any_length_ignores_its_empty_slots),
        cmocka_unit_test(the_main_loop_takes_any_list_of_tiles),
        cmocka_unit_test(dropping_nothing_with_zero_gates_is_exact_attention),
        cmocka_unit_test(the_number_kept_is_rounded_up_in_doubles),
        cmocka_unit_test(of_equal_scores_the_first_tiles_are_kept),
        cmocka_unit_test(chunks_threads_and_the_v_path_change_no_byte),
        cmocka_unit_test(a_nan_reaches_the_result),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
