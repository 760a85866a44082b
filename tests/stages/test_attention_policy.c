/* Where the denoiser uses which attention, and what it says of that. */
#include "graph/passes.h"
#include "models/dit/graphs.h"
#include "support/program.h"
#include "support/tensors.h"

#define DENOISE "denoise --overwrite --precision f32 --diffusion-model model --request request "
#define SPARSE "--steps 2 --dense-steps 1 --dense-blocks 1 "

/* Three blocks, and 90 rows of text and audio before 448 of video. */
static int set_up(void **state)
{
    scratch_enter(state);
    run_ok("synth -o model --blocks 3 --heads 1");
    run_ok("synth --request -o request -W 256 -H 256 --frames 22 --text-tokens 16");
    return 0;
}

static void the_first_steps_and_blocks_stay_dense(void **state)
{
    (void)state;
    const struct {
        const char *options;
        int dense_steps, calls;
    } cases[] = {
        {"--steps 5", 1, 4},
        {"--steps 6", 2, 4},
        {"--steps 2 --dense-steps 0 --dense-blocks 0", 0, 6},
        {"--sigmas 1,0.5,0 --dense-blocks 1", 1, 2},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report =
            run_report(DENOISE "-o out --attention sol-int8 %s", cases[i].options);
        assert_int_equal(report_integer(report, "dense_steps"), cases[i].dense_steps);
        assert_int_equal(report_integer(report, "sparse_calls"), cases[i].calls);
        assert_true(report_number(report, "density") < 0.9);
    }
}

/* Of 9 blocks, 2 are the prefix. The other 7 take those, themselves and their neighbours. */
static void the_prefix_is_all_that_comes_before_the_video(void **state)
{
    (void)state;
    const json_t *report = run_report(DENOISE SPARSE "-o out --attention sol --sparse-tau 1000");
    assert_float_equal(report_number(report, "density"), (2 * 9 + 7 * 2 + 7 + 2 * 6) / 81.0, 1e-6);
}

static void a_run_that_is_never_sparse_says_so(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"sol --dense-steps 2", "exact"},
                                           {"sol-int8 --dense-steps 0 --dense-blocks 3", "int8"}};
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const outcome result = run_ok(DENOISE "--steps 2 -o out --attention %s", cases[i][0]);
        assert_holds(result.err, scratch_printf("will be %s throughout", cases[i][1]));
        assert_holds(result.err, "0 sparse calls");
        run_ok(DENOISE "--steps 2 -o %s --attention %s", cases[i][1], cases[i][1]);
        assert_true(same_bytes("out", cases[i][1]));
    }
    assert_false(same_bytes("exact", "int8"));
    require_close_latents("int8", "exact", 0.01, "int8");
    run_ok(DENOISE SPARSE "-o out --attention sol --sparse-tau -1000");
    require_close_latents("out", "exact", 1e-5, "sol that skips nothing");
}

static void budgets_chunks_and_fusion_change_no_byte(void **state)
{
    (void)state;
    static const char *const modes[] = {"sage2 --steps 1", "sol " SPARSE, "sol-int8 " SPARSE};
    for (size_t i = 0; i < DF_COUNT(modes); i++) {
        const char *command = scratch_printf(DENOISE "--attention %s", modes[i]);
        run_ok("%s -o want", command);
        run_ok("%s -o out --fusion on,-attention_prep --query-chunk 37 --qk-layout token", command);
        assert_true(same_bytes("out", "want"));
        const int64_t least = least_budget(scratch_printf("%s -o out --threads 3", command));
        const json_t *report = run_report("%s -o out --threads 3 --max-memory %ld", command, least);
        assert_true(same_bytes("out", "want"));
        assert_true(SANITIZED || report_integer(report, "memory/observed_bytes") <= least);
    }
}

static int count_op(const df_dit_part *part, const df_dit_problem *problem, df_target target,
                    df_op op)
{
    df_graph g = df_graph_new(part->weights(problem->dit, 0), part->weight_count);
    part->build(&g, problem);
    assert_ok(df_lower_for(&g, &target, NULL, &test_error));
    int count = 0;
    for (df_value v = 0; v < g.count; v++)
        count += g.nodes[v].op == op;
    df_graph_free(&g);
    return count;
}

static void only_the_main_blocks_get_the_mode_and_its_fusion(void **state)
{
    (void)state;
    df_checkpoint model, file;
    df_arena arena = {0};
    df_dit dit;
    df_request request;
    df_packing packing;
    assert_ok(df_checkpoint_open("model", NULL, &model, &test_error));
    assert_ok(df_checkpoint_open("request", NULL, &file, &test_error));
    assert_ok(df_dit_bind(&model, (df_dit_options){0}, NULL, &arena, &dit, &test_error));
    assert_ok(df_request_read(&file, NULL, &request, &test_error));
    assert_ok(df_packing_make(&request, &packing, &test_error));
    const df_dit_problem p = {&dit, &packing, 1, true, {DF_ATTENTION_SOL_INT8}};
    const df_target fused = {0, DF_FUSE_ALL}, apart = {0, DF_FUSE_ALL & ~DF_FUSE_ATTENTION_PREP};

    assert_int_equal(count_op(&df_dit_refiner_block, &p, fused, DF_OP_ATTENTION), 1);
    assert_int_equal(count_op(&df_dit_refiner_block, &p, fused, DF_OP_FAST_ATTENTION), 0);
    assert_int_equal(count_op(&df_dit_main_block, &p, fused, DF_OP_FAST_ATTENTION), 1);
    assert_int_equal(count_op(&df_dit_main_block, &p, fused, DF_OP_QK_NORM_ROPE), 0);
    assert_int_equal(count_op(&df_dit_main_block, &p, fused, DF_OP_COPY), 0);
    assert_int_equal(count_op(&df_dit_main_block, &p, apart, DF_OP_QK_NORM_ROPE), 2);
    df_arena_free(&arena);
    df_checkpoint_close(&model);
    df_checkpoint_close(&file);
}

static void a_profiled_block_says_whether_it_was_sparse(void **state)
{
    (void)state;
#define PROFILE "profile block --attention sol --rows 400 --warmup 0 --iterations 1 "
    const json_t *report = run_report(PROFILE "--preset tiny --heads 1");
    assert_int_equal(report_integer(report, "sparse_calls"), 1);
    assert_true(report_number(report, "density") < 1);
    report = run_report(PROFILE "--diffusion-model model --block-index 2");
    assert_int_equal(report_integer(report, "sparse_calls"), 0);
}

static void sparse_options_need_a_sparse_mode(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--sparse-tau 1", "--sparse-tau does not apply without --attention sol"},
        {"--attention int8 --dense-steps 1", "--dense-steps does not apply"},
        {"--attention sage2 --dense-blocks 1", "--dense-blocks does not apply"},
        {"--attention exact --sparse-rule diag", "--sparse-rule does not apply"},
        {"--attention sol --sparse-tau nan", "must be a number"},
        {"--attention sol --sparse-tau 1x", "must be a number"},
        {"--attention sol --sparse-rule full", "diag|exact"},
        {"--attention sol --dense-steps -1", "whole number"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], DENOISE "-o out %s", cases[i][0]);
    run_refused("does not apply to op attention",
                "op attention --input request -o out --attention sol --dense-steps 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_first_steps_and_blocks_stay_dense),
        cmocka_unit_test(the_prefix_is_all_that_comes_before_the_video),
        cmocka_unit_test(a_run_that_is_never_sparse_says_so),
        cmocka_unit_test(budgets_chunks_and_fusion_change_no_byte),
        cmocka_unit_test(only_the_main_blocks_get_the_mode_and_its_fusion),
        cmocka_unit_test(a_profiled_block_says_whether_it_was_sparse),
        cmocka_unit_test(sparse_options_need_a_sparse_mode),
    };
    return cmocka_run_group_tests(tests, set_up, scratch_leave);
}
