/* The inputs that `op linear` and `op attention` take and refuse. */
#include <math.h>

#include "support/program.h"
#include "support/tensors.h"

#define LAYER "fixtures/linear/bf16.safetensors"
#define IO "fixtures/linear/bf16.io.safetensors"

enum { QUERIES = 9, KEYS = 65, HEADS = 2, SIZE = 128 };

static tensor_file *write_qkv(void)
{
    tensor_file *file = tensors_new();
    tensor_randomise(tensors_put(file, "q", DF_BF16, DF_SHAPE(QUERIES, HEADS, SIZE)), 1);
    tensor_randomise(tensors_put(file, "k", DF_F16, DF_SHAPE(KEYS, HEADS, SIZE)), 2);
    tensor_randomise(tensors_put(file, "v", DF_F32, DF_SHAPE(KEYS, HEADS, SIZE)), 3);
    tensors_save(file, "qkv");
    return file;
}

/* One query of one head; `k` and `v` point at that head of the first key. */
static void attend(const float *q, const float *k, const float *v, float *out)
{
    double sums[SIZE] = {0}, total = 0;
    for (int64_t key = 0; key < KEYS; key++) {
        double logit = 0;
        for (int c = 0; c < SIZE; c++)
            logit += (double)q[c] * k[key * HEADS * SIZE + c];
        const double weight = exp(logit / sqrt(SIZE));
        total += weight;
        for (int c = 0; c < SIZE; c++)
            sums[c] += weight * v[key * HEADS * SIZE + c];
    }
    for (int c = 0; c < SIZE; c++)
        out[c] = (float)(sums[c] / total);
}

static void attention_takes_any_float_type_and_fewer_queries(void **state)
{
    (void)state;
    tensor_file *file = write_qkv();
    const float *q = tensor_floats(tensors_get(file, "q")),
                *k = tensor_floats(tensors_get(file, "k")),
                *v = tensor_floats(tensors_get(file, "v"));
    tensor *want = tensors_put(file, "out", DF_F32, DF_SHAPE(QUERIES, HEADS, SIZE));
    for (int64_t i = 0; i < want->count; i += SIZE) {
        const int64_t head = i / SIZE % HEADS * SIZE;
        attend(q + i, k + head, v + head, (float *)want->data + i);
    }
    run_ok("op attention --input qkv -o out --attention exact --prefix-rows 3 --precision f32");
    assert_true(tensor_error(tensors_get(tensors_load("out"), "out"), want) <= 2e-5);
    run_ok("op attention --input qkv -o chunked --query-chunk 4 --threads 3 --precision f32");
    assert_true(same_bytes("out", "chunked"));
    run_ok("op attention --input qkv -o rounded --precision bf16");
    const double error = file_error("rounded", "out", "out");
    assert_true(error >= 1e-4 && error <= 5e-3);
}

static void bad_attention_inputs_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"tensor v [S, H, 128] is missing", {DROP("v")}},
        {"are [9, 2, 64]", {PUT("q", DF_F32, QUERIES, HEADS, 64)}},
        {"[65, 1, 128] and", {PUT("k", DF_F32, KEYS, 1, SIZE)}},
        {"and [64, 2, 128]", {PUT("v", DF_F32, KEYS - 1, HEADS, SIZE)}},
        {"q is F32 [1, 9, 2, 128]", {PUT("q", DF_F32, 1, QUERIES, HEADS, SIZE)}},
        {"k holds a non-finite value", {SET("k", NAN)}},
    };
    write_qkv();
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("qkv", "in", cases[i].edits);
        run_refused(cases[i].cause, "op attention --input in -o out");
    }
    run_refused("k has only 65 rows", "op attention --input qkv -o out --prefix-rows 66");
}

static void linear_keeps_leading_axes(void **state)
{
    (void)state;
    tensor_file *io = tensors_load(IO);
    tensor *want = tensors_get(io, "y_weight_only");
    tensors_get(io, "x")->shape = DF_SHAPE(1, 7, 128);
    want->shape = DF_SHAPE(1, 7, 12);
    tensors_save(io, "in");
    run_ok("op linear --weights " LAYER " --input in -o out");
    assert_true(tensor_error(tensors_get(tensors_load("out"), "y"), want) <= 1e-5);
}

static void bad_linear_inputs_are_refused(void **state)
{
    (void)state;
    rewrite(IO, "in", EDITS(PUT("x", DF_F32, 128, 7)));
    run_refused("the layer takes 128 columns", "op linear --weights " LAYER " --input in -o out");
    rewrite(IO, "in", EDITS(SET("x", INFINITY)));
    run_refused("x holds a non-finite", "op linear --weights " LAYER " --input in -o out");
    run_refused("fc.weight is missing",
                "op linear --weights " LAYER " --input " IO " -o out --layer fc");
    rewrite(LAYER, "w", EDITS(SET("layer.weight", NAN)));
    run_failing(DF_FAILED, "y has non-finite", "op linear --weights w --input " IO " -o out");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_takes_any_float_type_and_fewer_queries),
        cmocka_unit_test(bad_attention_inputs_are_refused),
        cmocka_unit_test(linear_keeps_leading_axes),
        cmocka_unit_test(bad_linear_inputs_are_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
