/* `profile attention`. Nothing here depends on how long anything takes. */
#include <math.h>
#include <string.h>

#include "base/hash.h"
#include "lab/attention/accuracy.h"
#include "support/program.h"
#include "support/tensors.h"

#define PROFILE "profile attention --warmup 0 --iterations 2 "
#define QUICK PROFILE "--skip-tail-study "
#define ZEROS "0000000000000000000000000000000000000000000000000000000000000000"

static const char *keys_of(json_t *object)
{
    const char *list = "", *key;
    json_t *value;
    json_object_foreach(object, key, value) list = scratch_printf("%s%s ", list, key);
    return list;
}

static void write_qkv(int64_t queries, int64_t keys)
{
    tensor_file *file = tensors_new();
    for (int i = 0; i < 3; i++)
        tensor_randomise(tensors_put(file, (const char *[]){"q", "k", "v"}[i], DF_BF16,
                                     DF_SHAPE(i ? keys : queries, 2, 128)),
                         (uint64_t)i);
    tensors_save(file, "qkv");
}

#define QUANTISERS                                                                                 \
    "k_mean q_quant k_subtract_quant v_transpose_pad_permute v_scale_quant v_direct_prepare "

static void each_mode_has_its_phases_and_its_error(void **state)
{
    (void)state;
    const struct {
        const char *mode, *phases;
        double least, most, prefix;
    } cases[] = {
        {"exact", "", 0, 2e-5, 2e-5},
        {"sage2", QUANTISERS, 0.03, 0.044, 0.044},
        {"int8", QUANTISERS, 0.01, 0.018, 0.018},
        {"sol", "routing ", 0.1, 1, 2e-5},
        {"sol-int8", QUANTISERS "routing ", 0.1, 1, 0.018},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report =
            run_report(QUICK "--rows 400 --heads 2 --precision f32 --attention %s", cases[i].mode);
        assert_string_equal(keys_of(report_at(report, "timings")),
                            scratch_printf("%smain_loop attention_total ", cases[i].phases));
        assert_int_equal(json_array_size(report_at(report, "timings/main_loop/samples_s")), 2);
        assert_int_equal(json_object_size(report_at(report, "differences")),
                         strstr(cases[i].phases, "k_mean") ? 4 : 1);
        assert_lacks(report_dump(report, "differences"), "false");
        const double error = report_number(report, "error/rel_l2");
        require(error >= cases[i].least && error <= cases[i].most, "%s: %g", cases[i].mode, error);
        assert_true(report_number(report, "error/prefix/rel_l2") <= cases[i].prefix);
        assert_int_equal(json_object_get(report_at(report, "schedule"), "density") != NULL,
                         strstr(cases[i].mode, "sol") != NULL);
    }
}

static void the_schedule_and_the_tails_follow_the_kernel(void **state)
{
    (void)state;
    write_qkv(131, 200);
    setenv("DITFUSE_CPU", "portable", 1);
    const json_t *report = run_report(PROFILE "--input qkv --attention int8 --tail-iterations 1");
    unsetenv("DITFUSE_CPU");
    static const struct {
        const char *path;
        int value;
    } fields[] = {
        {"schedule/query_tile", 8},      {"schedule/key_tile", 64},
        {"schedule/tiles_per_head", 17}, {"schedule/grid_size", 34},
        {"schedule/key_iterations", 4},  {"schedule/query_tail_rows", 3},
        {"schedule/key_tail_rows", 8},   {"tail_study/0/queries", 128},
        {"tail_study/0/tail_rows", 0},   {"tail_study/1/queries", 129},
        {"tail_study/1/keys", 200},      {"tail_study/1/scheduled_rows", 136},
        {"tail_study/3/keys", 192},      {"tail_study/4/keys", 193},
        {"tail_study/4/queries", 131},   {"tail_study/5/scheduled_rows", 256},
    };
    for (size_t i = 0; i < DF_COUNT(fields); i++)
        assert_int_equal(report_integer(report, fields[i].path), fields[i].value);
    assert_float_equal(report_number(report, "tail_study/5/row_efficiency"), 200 / 256.0, 1e-6);
    const char *hash = report_text(report, "output_sha256");
    assert_string_equal(report_text(report, "tail_study/2/checksum"), hash);
    assert_string_not_equal(report_text(report, "tail_study/4/checksum"), hash);

    write_qkv(1, 1);
    assert_holds(run_ok(PROFILE "--input qkv --attention sol-int8").out, "density: 1.000");
}

static void the_hash_is_of_what_op_attention_writes(void **state)
{
    (void)state;
#define OPTIONS "--input qkv --attention sol-int8 --prefix-rows 5 --sparse-tau 0.5 "
    write_qkv(200, 330);
    const json_t *op = run_report("op attention -o result " OPTIONS);
    const tensor *out = tensors_get(tensors_load("result"), "out");
    const df_digest digest = df_sha256_plain(out->data, 4 * out->count);
    const json_t *report = run_report(QUICK OPTIONS "--query-chunk 50 --expected-output-sha256 %s",
                                      df_digest_text(&digest).text);
    assert_true(report_number(report, "density") == report_number(op, "density"));
    assert_true(report_number(report, "density") < 1);

    const outcome wrong = run(QUICK OPTIONS "--json report --expected-output-sha256 " ZEROS);
    assert_int_equal(wrong.status, DF_CHECK_FAILED);
    assert_holds(wrong.err, "not the expected");
    assert_holds(read_file("report").data, df_digest_text(&digest).text);

    const df_digest known = df_sha256_plain("abc", 3);
    assert_holds(df_digest_text(&known).text, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb4");
}

static void the_seed_alone_decides_random_inputs(void **state)
{
    (void)state;
#define RANDOM QUICK "--rows 600 --heads 2 " /* three pieces of each */
    const char *hash = report_text(run_report(RANDOM "--threads 1"), "output_sha256");
    run_ok(RANDOM "--threads 3 --expected-output-sha256 %s", hash);
    assert_string_not_equal(report_text(run_report(RANDOM "--seed 1"), "output_sha256"), hash);
}

static void a_model_gives_the_inputs_of_its_block_and_step(void **state)
{
    (void)state;
#define MODEL QUICK "--diffusion-model fixtures/dit/comfy.safetensors --rows 200 --steps 2 "
    const json_t *first = run_report(MODEL "--precision f32");
    assert_string_equal(report_dump(first, "shape"), "[200, 2, 128]");
    assert_int_equal(report_integer(first, "prefix_rows"), 100);
    assert_true(report_number(first, "error/rel_l2") <= 2e-5);
    static const char *const others[] = {"--block-index 1", "--sampler-step 1", "--seed 1"};
    for (size_t i = 0; i < DF_COUNT(others); i++)
        assert_string_not_equal(report_text(run_report(MODEL "%s", others[i]), "output_sha256"),
                                report_text(first, "output_sha256"));
    run_refused("the blocks are 0 to 1", MODEL "--block-index 2");
}

static void it_runs_in_the_least_budget_that_it_names(void **state)
{
    (void)state;
    const char *command = "profile attention --rows 300 --heads 12 --attention sol-int8 "
                          "--warmup 0 --iterations 1 --skip-tail-study";
    const int64_t least = least_budget(command);
    const json_t *report = run_report("%s --max-memory %ld", command, least);
    assert_true(SANITIZED || report_integer(report, "memory/observed_bytes") <= least);
}

static void differences_are_measured(void **state)
{
    (void)state;
    const df_array a = {(const float[]){1, 2, 3, 4}, DF_F32, 4};
    const df_array b = {(const float[]){1, 5, 2, 4}, DF_F32, 4};
    const df_array nan = {(const float[]){1, NAN, 3, 4}, DF_F32, 4};
    const json_t *all = scratch_keep(json_pack("[o, o, o]", df_equality_json(a, b),
                                               df_equality_json(a, nan), df_equality_json(a, a)));
    assert_string_equal(report_dump(all, "0"), "{'equal': false, 'max_abs': 3.0, 'mean_abs': 1.0}");
    assert_string_equal(report_dump(all, "1"),
                        "{'equal': false, 'max_abs': null, 'mean_abs': null}");
    assert_string_equal(report_dump(all, "2"), "{'equal': true, 'max_abs': 0.0, 'mean_abs': 0.0}");
}

static void options_that_do_not_apply_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--input qkv --rows 100", "--rows does not apply with --input"},
        {"--input qkv --diffusion-model qkv", "not both"},
        {"--input qkv --prefix-rows 10", "k has only 9 rows"},
        {"--prefix-rows 1", "without --input"},
        {"--block-index 1", "without --diffusion-model"},
        {"--format nvfp4", "does not apply to profile attention"},
        {"--tail-iterations 2", "with --skip-tail-study"},
        {"--expected-output-sha256 abc", "64 hexadecimal digits"},
        {"--cuda-profiler-capture", "needs --device cuda"},
    };
    write_qkv(9, 9);
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], QUICK "%s", cases[i][0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_mode_has_its_phases_and_its_error),
        cmocka_unit_test(the_schedule_and_the_tails_follow_the_kernel),
        cmocka_unit_test(the_hash_is_of_what_op_attention_writes),
        cmocka_unit_test(the_seed_alone_decides_random_inputs),
        cmocka_unit_test(a_model_gives_the_inputs_of_its_block_and_step),
        cmocka_unit_test(it_runs_in_the_least_budget_that_it_names),
        cmocka_unit_test(differences_are_measured),
        cmocka_unit_test(options_that_do_not_apply_are_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
