/* How a layer's format is found, and layers that cannot be read. */
#include <math.h>
#include <string.h>

#include "formats/fingerprint.h"
#include "support/program.h"
#include "support/weights.h"

#define DESCRIPTOR(json) PUT_TEXT("layer.comfy_quant", json)
#define IN_METADATA(json) METADATA("_quantization_metadata", "{\"layers\": {\"layer\": " json "}}")
#define INT8(options) "{\"format\": \"int8_tensorwise\", " options "}"
#define LINEAR                                                                                     \
    "op linear --weights w --input fixtures/linear/%s.io.safetensors -o out --precision native"

typedef struct variant {
    const char *name, *outcome;
    edit edits[MAX_EDITS];
} variant;

static void write_variant(const variant *v)
{
    rewrite(scratch_printf("fixtures/linear/%s.safetensors", v->name), "w", v->edits);
}

/* `outcome` is the tensor that --precision native must give. */
static void every_spelling_of_a_descriptor_is_read(void **state)
{
    (void)state;
    const variant cases[] = {
        {"nvfp4", "y_quantized", {DROP("*.comfy_quant"), IN_METADATA("\"nvfp4\"")}},
        {"nvfp4", "y_quantized", {DESCRIPTOR("{\"format\": \"nvfp4\", \"other\": [1]}")}},
        {"nvfp4", "y_quantized", {DESCRIPTOR("damaged"), IN_METADATA("{\"format\": \"nvfp4\"}")}},
        {"nvfp4",
         "y_weight_only",
         {DESCRIPTOR("{\"format\": \"nvfp4\", \"full_precision_matrix_mult\": true}")}},
        {"nvfp4_awq",
         "y_weight_only",
         {DESCRIPTOR("{\"format\": \"nvfp4\", \"full_precision_matrix_mult\": true}")}},
        {"int8_convrot", "y_quantized", {DESCRIPTOR(INT8("\"convrot\": true"))}},
        {"int8_convrot",
         "y_quantized",
         {DESCRIPTOR(INT8("\"convrot\": false")), IN_METADATA(INT8("\"convrot\": true"))}},
        {"int8_convrot",
         "y_weight_only",
         {DESCRIPTOR(INT8("\"convrot\": true, \"full_precision_matrix_mult\": true"))}},
        {"fp8_e4m3_legacy", "y_weight_only", {PUT("scaled_fp8", DF_E4M3, 2)}},
        {"int8_rowwise",
         "y_quantized",
         {DESCRIPTOR(INT8("\"convrot\": false, \"params\": {\"convrot\": true}"))}},
    };
    for (const variant *v = cases; v < cases + DF_COUNT(cases); v++) {
        write_variant(v);
        run_ok(LINEAR, v->name);
        const tensor_file *io =
            tensors_load(scratch_printf("fixtures/linear/%s.io.safetensors", v->name));
        const double error =
            tensor_error(tensors_get(tensors_load("out"), "y"), tensors_get(io, v->outcome));
        require(error <= 1e-5, "case %d is %g from %s", (int)(v - cases), error, v->outcome);
    }
}

/* `outcome` is the cause that the error must name. */
static void unreadable_layers_are_refused(void **state)
{
    (void)state;
    const variant cases[] = {
        {"bf16", "layer.weight is missing", {DROP("layer.weight")}},
        {"bf16", "not a matrix", {PUT("layer.weight", DF_BF16, 12, 128, 1)}},
        {"bf16", "not a matrix", {PUT("layer.weight", DF_BF16, 0, 128)}},
        {"bf16", "bias is F32 [11], but must be 12", {PUT("layer.bias", DF_F32, 11)}},
        {"bf16", "with a scale, but no descriptor", {PUT("layer.weight_scale", DF_F32, 1)}},
        {"fp8_e4m3", "with a scale, but no descriptor", {DROP("*.comfy_quant")}},
        {"fp8_e4m3_legacy", "with a scale, but no descriptor", {DROP("scaled_fp8")}},
        {"fp8_e5m2", "needs F8_E5M2", {PUT("layer.weight", DF_E4M3, 8, 64)}},
        {"mxfp8", "needs tiled F8_E8M0 [128, 8]", {PUT("layer.weight_scale", DF_U8, 32, 5)}},
        {"mlx_4bit", "only affine", {DROP("*.biases")}},
        {"mlx_4bit", "no MLX affine layer", {PUT("layer.weight", DF_U32, 4, 15)}},
        {"mlx_4bit", "no MLX affine layer", {PUT("layer.biases", DF_BF16, 4, 1)}},
        {"nf4", "only NF4", {DROP("*__nf4")}},
        {"nf4", "twice as many values", {PUT("layer.weight", DF_U8, 511, 1)}},
        {"nf4", "absmax is U8 [15]", {PUT("layer.weight.absmax", DF_U8, 15)}},
        {"nf4", "nested_absmax is missing", {DROP("*.nested_absmax")}},
        {"convrot_w4a4",
         "convrot_groupsize is 256",
         {DESCRIPTOR("{\"format\": \"convrot_w4a4\"}")}},
        {"convrot_w4a4",
         "int4 or int8",
         {DESCRIPTOR("{\"format\": \"convrot_w4a4\", \"linear_dtype\": 4}")}},
        {"w4a8", "weight_correction", {PUT("layer.weight_correction", DF_F32, 8, 8)}},
        {"w4a8", "weight_s_rel is missing", {DROP("*_s_rel")}},
        {"w4a8", "must be F8_E4M3 or F32 [8, 8]", {PUT("layer.weight_s_rel", DF_F32, 8, 4)}},
        {"w6a8", "rows of 6-bit codes", {PUT("layer.weight", DF_I8, 8, 95)}},
        {"w6a8", "6-bit codes cannot use", {PUT("layer.weight_codebook", DF_F32, 16)}},
        {"bf16", "(weight_scale_inv)", {PUT("layer.weight_scale_inv", DF_F32, 1, 1)}},
        {"fp8_block_wide",
         "needs F32, F16 or BF16 [1, 3]",
         {PUT("layer.weight_scale_inv", DF_F32, 1, 2)}},
        {"fp8_block_wide", "weight_scale_inv is U8", {PUT("layer.weight_scale_inv", DF_U8, 1, 3)}},
        {"fp8_block_wide",
         "weight_scale_inv is missing",
         {RENAME("layer.weight_scale_inv", "other.weight_scale_inv")}},
        {"quanto_int8", "weight._scale is missing", {DROP("*._scale")}},
        {"quanto_int8", "a scale for each row", {PUT("layer.weight._scale", DF_F32, 1, 8)}},
        {"quanto_int8", "only qint8", {PUT("layer.weight._data", DF_E4M3, 8, 72)}},
        {"quanto_int8",
         "only qint8",
         {RENAME("layer.weight._data", "layer.weight._data._data"),
          PUT("layer.weight._data._data", DF_U8, 4, 72)}},
        {"quanto_int8", "output_scale is 0.5, not 1", {SET("layer.output_scale", 0.5f)}},
        /* {"layer": {"activations": "qint8"}} */
        {"quanto_int8",
         "gives its activations as qint8",
         {METADATA("quantization_map_base64", "eyJsYXllciI6IHsiYWN0aXZhdGlvbnMiOiAicWludDgifX0=")}},
        {"quanto_int8",
         "quantization_map_base64 in its metadata",
         {METADATA("quantization_map_base64", "ew==")}},
        {"bf16", "int8_tensorwise needs I8", {DESCRIPTOR(INT8("\"convrot\": false"))}},
        {"int8_convrot", "no quantisation descriptor", {DROP("*.comfy_quant")}},
        {"int8_convrot",
         "layer layer: its comfy_quant descriptor is blank",
         {PUT("layer.comfy_quant", DF_U8, 72)}},
        {"int8_convrot", "descriptor: is empty", {DESCRIPTOR("")}},
        {"int8_convrot", "descriptor: is not valid JSON", {DESCRIPTOR("{\"format\"")}},
        {"int8_convrot", "names no format", {DESCRIPTOR("{}")}},
        {"int8_convrot", "svdq is not supported", {DESCRIPTOR("{\"format\": \"svdq\"}")}},
        {"int8_convrot", "must be true or false", {DESCRIPTOR(INT8("\"convrot\": \"true\""))}},
        {"int8_convrot",
         "convrot_groupsize is 128",
         {DESCRIPTOR(INT8("\"convrot\": true, \"convrot_groupsize\": 128"))}},
        {"int8_convrot",
         "convrot_groupsize is 1024",
         {DESCRIPTOR(INT8("\"convrot\": true, \"convrot_groupsize\": 1024"))}},
        {"int8_convrot", "weight_scale is missing", {DROP("*.weight_scale")}},
        {"int8_convrot", "weight_scale is F32 [12, 2]", {PUT("layer.weight_scale", DF_F32, 12, 2)}},
        {"nvfp4", "nvfp4 needs U8", {PUT("layer.weight", DF_U8, 144, 60)}},
        {"nvfp4", "weight_scale is missing", {DROP("*.weight_scale")}},
        {"nvfp4", "needs tiled F8_E4M3 [256, 8]", {PUT("layer.weight_scale", DF_E4M3, 144, 8)}},
        {"nvfp4", "weight_scale_2 is missing", {DROP("*.weight_scale_2")}},
        {"nvfp4", "not finite", {SET("layer.weight_scale_2", NAN)}},
        {"nvfp4_awq", "input_scale is 0", {SET("layer.input_scale", 0)}},
        {"nvfp4_awq", "pre_quant_scale is F32 [48]", {PUT("layer.pre_quant_scale", DF_F32, 48)}},
    };
    for (const variant *v = cases; v < cases + DF_COUNT(cases); v++) {
        write_variant(v);
        run_refused(v->outcome, LINEAR, v->name);
    }
}

static df_status bind_in_folder(const char *quantisation, df_checkpoint *file, df_weight *out)
{
    write_text("folder/config.json",
               scratch_printf("{\"quantization_config\": {%s}}", quantisation));
    df_checkpoint_close(file);
    assert_ok(df_checkpoint_open("folder", NULL, file, &test_error));
    return df_weight_bind(file, "layer", out, &test_error);
}

#define FP8(more) "\"quant_method\": \"fp8\", " more

/* Every code is 1, so the weights are the scales. */
static void a_folder_s_config_gives_the_blocks_of_fp8(void **state)
{
    (void)state;
    enum { ROWS = 7, COLS = 50 };
    tensor_file *stored = tensors_new();
    memset(tensors_put(stored, "layer.weight", DF_E4M3, DF_SHAPE(ROWS, COLS))->data, 0x38,
           (size_t)ROWS * COLS);
    tensor *scales = tensors_put(stored, "layer.weight_scale_inv", DF_F32, DF_SHAPE(3, 4));
    tensor_randomise(scales, 1);
    make_folder("folder");
    tensors_save(stored, "folder/model.safetensors");
    df_checkpoint file = {0};
    df_weight w;
    float got[ROWS][COLS];
    assert_ok(bind_in_folder(FP8("\"weight_block_size\": [3, 16]"), &file, &w));
    decode_weight(&w, got[0]);
    for (int n = 0; n < ROWS; n++)
        for (int k = 0; k < COLS; k++)
            assert_true(got[n][k] == ((const float *)scales->data)[n / 3 * 4 + k / 16]);
    const df_digest first = df_checkpoint_fingerprint(&file);
    assert_ok(bind_in_folder(FP8("\"weight_block_size\": [3, 15]"), &file, &w));
    const df_digest second = df_checkpoint_fingerprint(&file);
    assert_memory_not_equal(&first, &second, sizeof first);

    assert_refused(bind_in_folder("", &file, &w), "in blocks of 128x128");
    assert_refused(bind_in_folder(FP8("\"weight_block_size\": [3, 0]"), &file, &w),
                   "two positive integers");
    assert_refused(bind_in_folder(FP8("\"fmt\": \"e5m2\""), &file, &w), "fmt e5m2");
    assert_refused(bind_in_folder("\"quant_method\": \"awq\"", &file, &w), "quant_method awq");
    df_checkpoint_close(&file);
    tensors_drop(stored, "*_inv");
    tensors_save(stored, "folder/model.safetensors");
    assert_refused(bind_in_folder(FP8("\"fmt\": \"e4m3\""), &file, &w), "with no scale");
    df_checkpoint_close(&file);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_spelling_of_a_descriptor_is_read),
        cmocka_unit_test(unreadable_layers_are_refused),
        cmocka_unit_test(a_folder_s_config_gives_the_blocks_of_fp8),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
