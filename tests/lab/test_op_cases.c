/* `op linear` and `op attention` against comfy-kitchen's and float64 results. */
#include <string.h>

#include "formats/weight.h"
#include "support/program.h"
#include "support/weights.h"

static void check_linear(const char *stem, const char *options, const char *expected)
{
    const char *io = scratch_printf("%s.io.safetensors", stem);
    const outcome result = run_ok("op linear --weights %s --input %s -o out %s",
                                  linear_case_weights(stem), io, options);
    const tensor *got = tensors_get(tensors_load("out"), "y");
    assert_int_equal(got->dtype, DF_F32);
    const double error = tensor_error(got, tensors_get(tensors_load(io), expected));
    require(error <= 1e-5, "%s: %g from %s", result.arguments, error, expected);
}

static void linear_layers_match(void **state)
{
    (void)state;
    for (const char **stem = linear_cases(); *stem; stem++) {
        check_linear(*stem, "--precision f32", "y_weight_only");
        check_linear(*stem, "--precision f32 --fusion off", "y_weight_only");
        check_linear(*stem, "--precision native", native_result(*stem));
        check_linear(*stem, "--precision native --fusion off", native_result(*stem));
    }
}

static void unrotated_weights_decode_exactly(void **state)
{
    (void)state;
    int checked = 0;
    for (const char **stem = linear_cases(); *stem; stem++) {
        df_checkpoint file;
        df_weight weight;
        assert_ok(df_checkpoint_open(linear_case_weights(*stem), NULL, &file, &test_error));
        assert_ok(df_weight_bind(&file, "layer", &weight, &test_error));
        const tensor *want =
            tensors_get(tensors_load(scratch_printf("%s.io.safetensors", *stem)), "dequantized");
        assert_true(df_weight_fit(&weight, want->shape.dims[0], want->shape.dims[1]));
        float *got = scratch_new(float, want->count);
        for (int64_t n = 0; n < weight.rows; n++) {
            /* In two pieces, the second starting inside a byte and a block. */
            const df_weight_row row = df_weight_locate(&weight, n);
            float *values = got + n * weight.cols;
            weight.format->decode(row, 0, 21, values);
            weight.format->decode(row, 21, weight.cols - 21, values + 21);
            for (int64_t k = 0; k < weight.cols; k++)
                values[k] *= df_weight_row_scale(row);
        }
        /* NVFP4's two scales are multiplied in the other order, which can move the last bit. */
        const double limit = weight.format->id == DF_FORMAT_NVFP4 ? 0x1p-23 : 0;
        const double error = relative_error(got, want->data, want->count);
        require(weight.rotation || error <= limit, "%s: %g from upstream", *stem, error);
        checked += !weight.rotation;
        df_checkpoint_close(&file);
    }
    assert_true(checked >= 28);
}

static void attention_matches(void **state)
{
    (void)state;
    int cases = 0;
    for (const char **path = find_files("cases/attention/*.safetensors"); *path; path++, cases++) {
        run_ok("op attention --input %s -o out --precision f32", *path);
        const double error = tensor_error(tensors_get(tensors_load("out"), "out"),
                                          tensors_get(tensors_load(*path), "exact"));
        require(error <= 2e-5, "%s: %g from exact", *path, error);
    }
    require(cases >= 10, "only %d cases were found", cases);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(linear_layers_match),
        cmocka_unit_test(unrotated_weights_decode_exactly),
        cmocka_unit_test(attention_matches),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
