/* VSA in `op attention`, `profile` and `compare`. */
#include <math.h>

#include "support/program.h"
#include "support/vsa.h"

#define OP "op attention --precision f32 --attention vsa -o out --input "
#define ONCE " --warmup 0 --iterations 1"
#define SMALL " --preset tiny --heads 1 -W 160 -H 96 --frames 22 --text-tokens 9 "

static const vsa_layout layout = {{{0, 0, 29}, {5, 3, 5}, {0, 0, 20}, {2, 6, 9}}, 0.7};

static void the_op_takes_its_layout_and_its_gate_from_the_file(void **state)
{
    (void)state;
    for (int wide = 0; wide < 2; wide++) {
        vsa_problem p = vsa_problem_new(layout, 2);
        p.layout.wide = wide;
        p.gate = wide ? NULL : p.gate;
        tensors_save(vsa_file(&p), "qkv");
        const json_t *report = run_report(OP "qkv --vsa-sparsity 0.7");
        const vsa_result want = vsa_model(&p);
        const vsa_result got = {tensors_get(tensors_load("out"), "out")->data, NULL, want.tiles};
        require_vsa(&p, &got, &want, 2e-5);
        double kept = 0;
        for (int64_t i = 0; i < want.tiles * want.tiles; i++)
            kept += want.keep[i];
        assert_true(fabs(report_number(report, "density") * (double)(want.tiles * want.tiles) -
                         kept) < 1e-3);
    }
}

static void a_layout_that_does_not_fit_is_refused(void **state)
{
    (void)state;
    const struct {
        const char *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"VSA needs the tensor parts", {DROP("parts")}},
        {"VSA needs the tensor parts", {PUT("parts", DF_F32, 4, 3)}},
        {"N is at most", {PUT("parts", DF_I32, 100, 3)}},
        {"row 0 of parts", {PUT("parts", DF_I32, 1, 3)}},
        {"row 3 of parts", {SET("parts", -9)}},
        {"row 3 of parts", {SET("parts", 1e9f)}},
        {"must add up to the 232 rows", {SET("parts", 8)}},
        {"box must be", {PUT("box", DF_I32, 3)}},
        {"gate is [232, 2, 128]", {PUT("gate", DF_F32, 232, 2, 128)}},
    };
    const vsa_problem p = vsa_problem_new(layout, 1);
    tensors_save(vsa_file(&p), "qkv");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("qkv", "bad", cases[i].edits);
        run_refused(cases[i].cause, OP "bad");
    }
    run_refused("--prefix-rows does not apply to VSA", OP "qkv --prefix-rows 29");
}

static void the_profile_of_attention_has_vsas_phases(void **state)
{
    (void)state;
    const vsa_problem p = vsa_problem_new(layout, 1);
    tensors_save(vsa_file(&p), "qkv");
    static const char *const cases[] = {"vsa --input qkv", "vsa-int8" SMALL};
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report = run_report("profile attention" ONCE " --attention %s", cases[i]);
        assert_true(report_number(report, "timings/tiling/min_s") >= 0);
        assert_true(report_number(report, "timings/routing/min_s") >= 0);
        assert_true(report_number(report, "schedule/density") < 1);
        assert_int_equal(json_object_size(report_at(report, "differences")), i ? 4 : 1);
        assert_lacks(report_dump(report, "differences"), "false");
    }
    assert_lacks(run_ok("profile attention" ONCE " --attention %s", cases[0]).out, "error");
}

static void the_two_kinds_can_be_compared(void **state)
{
    (void)state;
    static const char *const subjects[] = {"attention", "block"};
    for (size_t i = 0; i < DF_COUNT(subjects); i++) {
        const json_t *report = run_report(
            "compare %s" SMALL
            "--precision f32 --warmup 0 --repeats 2 --attention vsa --b=--attention=vsa-int8",
            subjects[i]);
        const double error = report_number(report, "error/rel_l2");
        require(error > 1e-5 && error <= 0.018, "%s: %g", subjects[i], error);
    }
    run_ok("synth --attention vsa --heads 1 -o model");
    run_ok("compare attention --diffusion-model model --rows 99 --warmup 0 --repeats 2 "
           "--a=--vsa-sparsity=0.5 --b=--fast");
    run_refused(
        "VSA takes other operands",
        "compare attention --diffusion-model model --rows 99 --attention vsa --b=--attention=int8");
    run_refused("--vsa-sparsity does not apply", "compare block" SMALL "--b=--vsa-sparsity=0.5");
    run_refused("VSA takes other operands", "compare attention" SMALL "--b=--attention=vsa");
    run_ok("compare block" SMALL "--warmup 0 --repeats 2 --b=--attention=vsa --max-rel-l2 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_op_takes_its_layout_and_its_gate_from_the_file),
        cmocka_unit_test(a_layout_that_does_not_fit_is_refused),
        cmocka_unit_test(the_profile_of_attention_has_vsas_phases),
        cmocka_unit_test(the_two_kinds_can_be_compared),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
