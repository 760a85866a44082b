/* The rows that a spot check takes. */
#include "runtime/spot_check.h"
#include "support/unit.h"

static df_row_sample sample_of(df_op op, df_run_checks checks, int64_t rows, int64_t chunk_rows,
                               int64_t first_row)
{
    const df_node node = {op, .layout = df_layout_dense(DF_F32, DF_SHAPE(rows, 8))};
    const df_shape chunk = DF_SHAPE(df_min(chunk_rows, rows - first_row), 8);
    const df_launch launch = {&node, .out.layout = df_layout_dense(DF_F32, chunk),
                              .first_row = first_row};
    return df_rows_to_check(&checks, &launch, chunk_rows);
}

static int count_within(const df_row_sample *sample, int64_t first, int64_t end)
{
    int count = 0;
    for (int i = 0; i < sample->count; i++)
        count += sample->rows[i] >= first && sample->rows[i] < end;
    return count;
}

static void every_chunk_of_a_clip_has_its_ends_and_its_audio_checked(void **state)
{
    (void)state;
    const df_run_checks checks = {true, {100, 414}};
    for (int64_t first = 0; first < 109000; first += 15616) {
        const df_row_sample s = sample_of(DF_OP_LINEAR, checks, 109000, 15616, first);
        const int64_t rows = df_min(15616, 109000 - first);
        assert_int_equal(count_within(&s, 0, rows), DF_SAMPLE_ROWS);
        assert_int_equal(count_within(&s, 0, 1), 1);
        assert_int_equal(count_within(&s, rows - 1, rows), 1);
        assert_true(count_within(&s, rows / 4, rows / 2) > 0);
        assert_true(first > 0 || count_within(&s, 100, 514) >= 4);
    }
}

/* A rank's linears have its own rows, and its attention has all. */
static void a_rank_finds_the_audio_among_its_rows(void **state)
{
    (void)state;
    const df_run_checks checks = {true, {9000, 8}, 5000};
    const df_row_sample linear = sample_of(DF_OP_LINEAR, checks, 5000, 5000, 0);
    const df_row_sample attention = sample_of(DF_OP_ATTENTION, checks, 10000, 10000, 0);
    assert_true(count_within(&linear, 4000, 4008) >= 4);
    assert_true(count_within(&attention, 9000, 9008) >= 4);
}

static void few_of_very_many_chunks_are_checked(void **state)
{
    (void)state;
    const df_run_checks checks = {true, {1234, 2}};
    int checked = 0;
    for (int64_t first = 0; first < 5003; first += 10) {
        const bool taken = sample_of(DF_OP_LINEAR, checks, 5003, 10, first).count > 0;
        assert_true(taken || (first != 0 && first != 1230 && first != 5000));
        checked += taken;
    }
    assert_in_range(checked, 8, 10);
}

static void no_row_comes_twice(void **state)
{
    (void)state;
    for (int64_t rows = 1; rows < 40; rows++) {
        const df_row_sample s =
            sample_of(DF_OP_LINEAR, (df_run_checks){true, {0, 3}}, rows, rows, 0);
        assert_int_equal(count_within(&s, 0, rows), s.count);
        assert_true(s.count >= df_min(rows, 10));
        for (int64_t row = 0; row < rows; row++)
            assert_true(count_within(&s, row, row + 1) <= 1);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_chunk_of_a_clip_has_its_ends_and_its_audio_checked),
        cmocka_unit_test(a_rank_finds_the_audio_among_its_rows),
        cmocka_unit_test(few_of_very_many_chunks_are_checked),
        cmocka_unit_test(no_row_comes_twice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
