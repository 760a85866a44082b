/* Quantised and sparse attention against upstream's results, on every table that runs natively. */
#include <math.h>
#include <string.h>

#include "support/check.h"
#include "support/fast_attention.h"
#include "support/program.h"
#include "support/tensors.h"

enum { C = DF_FAST_HEAD, B = DF_FAST_BLOCK };

static const char *path_of(const char *name)
{
    return scratch_printf("cases/attention/%s.safetensors", name);
}

static json_t *load_cases(void)
{
    json_t *cases =
        report_at(scratch_keep(json_load_file("cases/attention/errors.json", 0, NULL)), "cases");
    assert_true(json_object_size(cases) >= 10);
    return cases;
}

static void require_near(const fast_result *r, const tensor *want, double limit, const char *name)
{
    const double error = relative_error(r->out, tensor_floats(want), want->count);
    require(error <= limit, "%s: %g from %s, over %g", name, error, want->name, limit);
}

static void check_sage_codes(const tensor_file *file, const fast_result *r)
{
    const tensor *q = tensors_get(file, "sage2_q8");
    const int8_t *k = tensors_get(file, "sage2_k8")->data;
    const uint8_t *v = tensors_get(file, "sage2_v8")->data;
    const float *q_scales = tensors_get(file, "sage2_q_scale")->data;
    const float *k_scales = tensors_get(file, "sage2_k_scale")->data;
    const float *v_scales = tensors_get(file, "sage2_v_scale")->data;
    for (int64_t row = 0; row < q->shape.dims[0]; row++) {
        assert_memory_equal(r->q[row / B].codes[row % B], (const int8_t *)q->data + row * C, C);
        assert_memory_equal(r->k[row / B].codes[row % B], k + row * C, C);
        assert_true(r->q[row / B].scale[row % B] == q_scales[row / 32]);
        assert_true(r->k[row / B].scale[row % B] == k_scales[row / B]);
    }
    for (int64_t i = 0; i < r->v_bytes; i++) {
        const int64_t key = i / B / C * B + df_key_in_slot(DF_E4M3, i % B), c = i / B % C;
        assert_int_equal(r->v[i], key < q->shape.dims[0] ? v[key * C + c] : 0);
        assert_true(r->v_stats->peak[c] / df_value_limit(DF_E4M3) == v_scales[c]);
    }
}

static fast_problem problem_of(const tensor_file *file, const json_t *facts)
{
    const int64_t rows = report_integer(facts, "S");
    return (fast_problem){
        {.tau = 1, .prefix_rows = report_integer(facts, "prefix_rows"), rows, rows},
        report_integer(facts, "H"),
        tensor_floats(tensors_get(file, "q")),
        tensor_floats(tensors_get(file, "k")),
        tensor_floats(tensors_get(file, "v"))};
}

static void check_one(const df_cpu_kernels *kernels, const char *name, const json_t *facts)
{
    const tensor_file *file = tensors_load(path_of(name));
    const tensor *exact = tensors_get(file, "exact"), *mask = tensors_get(file, "sol_mask");
    fast_problem p = problem_of(file, facts);
    fast_result r[DF_ATTENTION_SOL_INT8 + 1];
    EACH_FAST_MODE (mode) {
        p.method.mode = mode;
        r[mode] = fast_run(&p, (evaluation){kernels});
        if (r[mode].mask)
            assert_memory_equal(r[mode].mask, mask->data, (size_t)mask->count);
    }
    const double sage = 1.15 * report_number(facts, "errors/sage2/rel_l2") + 0.001;
    const double int8 = 1.2 * report_number(facts, "errors/int8_pv_rotated/rel_l2") + 0.001;
    const double sol = strcmp(name, "k_bias") == 0 ? 0.01 : 0.005;
    require_near(&r[DF_ATTENTION_SAGE2], exact, sage, name);
    require_near(&r[DF_ATTENTION_SAGE2], tensors_get(file, "sage2"), 0.005, name);
    require_near(&r[DF_ATTENTION_INT8], exact, int8, name);
    require_near(&r[DF_ATTENTION_SOL], tensors_get(file, "sol"), sol, name);
    require_near(&r[DF_ATTENTION_SOL_INT8], tensors_get(file, "sol"), sage + sol, name);
    if (tensors_find(file, "sage2_q8"))
        check_sage_codes(file, &r[DF_ATTENTION_SAGE2]);
}

static void check_cases(check *c)
{
    const char *name;
    json_t *cases = load_cases(), *facts;
    json_object_foreach(cases, name, facts)
    {
        if (!c->emulated || report_integer(facts, "S") < 400)
            check_one(c->kernels, name, facts);
    }
}

/* The cases round the keys' centroids to BF16. In k_bias, whose keys lie far from zero, that moves
 * one pair across the exact rule's threshold; the CPU's F32 centroids must agree with doubles. */
static double exact_rule_density(const char *name, const json_t *facts)
{
    if (strcmp(name, "k_bias") != 0)
        return report_number(facts, "sol_density_exact_threshold");
    fast_problem p = problem_of(tensors_load(path_of(name)), facts);
    p.method.mode = DF_ATTENTION_SOL;
    p.method.rule = DF_RULE_EXACT;
    const int64_t blocks = df_fast_blocks(p.method.keys), pairs = p.heads * blocks * blocks;
    const uint8_t *mask = fast_model(&p).mask;
    double exact = 0;
    for (int64_t i = 0; i < pairs; i++)
        exact += mask[i];
    return exact / (double)pairs;
}

static void the_command_reports_each_rules_density(void **state)
{
    (void)state;
    const char *name;
    json_t *cases = load_cases(), *facts;
    json_object_foreach(cases, name, facts)
    {
        for (int exact = 0; exact < 2; exact++) {
            const json_t *report = run_report(
                "op attention --input %s -o out --attention sol --prefix-rows %d --sparse-rule %s",
                path_of(name), (int)report_integer(facts, "prefix_rows"), exact ? "exact" : "diag");
            const double want =
                exact ? exact_rule_density(name, facts) : report_number(facts, "sol_density");
            require(fabs(report_number(report, "density") - want) <= 1e-4, "%s: density %g, not %g",
                    name, report_number(report, "density"), want);
            assert_int_equal(report_integer(report, "sparse_calls"), 1);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {KERNEL_TEST(check_cases),
                                       cmocka_unit_test(the_command_reports_each_rules_density)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
