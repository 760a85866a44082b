/* One model, stored in the ways that converters store it, gives one result. */
#include <string.h>

#include "support/program.h"
#include "support/tensors.h"

#define MODEL "fixtures/dit/comfy.safetensors"
#define PRUNED "fixtures/dit/comfy_pruned.safetensors"
#define INT8 "fixtures/dit/quantised/pruned_int8_convrot.safetensors"
#define NVFP4 "fixtures/dit/quantised/pruned_nvfp4.safetensors"
#define DENOISE "denoise --overwrite --request fixtures/dit/first.request.safetensors --steps 4 "

static const char *const precisions[] = {"f32", "native"};

static outcome denoise(const char *model, const char *output, const char *precision)
{
    return run_ok(DENOISE "--diffusion-model %s -o %s --precision %s", model, output, precision);
}

static void require_same_result(const tensor_file *changed, const char *original)
{
    tensors_save(changed, "changed");
    for (size_t i = 0; i < DF_COUNT(precisions); i++) {
        denoise("changed", "got", precisions[i]);
        denoise(original, "want", precisions[i]);
        require(same_bytes("got", "want"), "%s differs in %s", original, precisions[i]);
    }
}

static void plain_tensors_may_have_any_float_type(void **state)
{
    (void)state;
    static const df_dtype types[] = {DF_F16, DF_BF16};
    for (size_t i = 0; i < DF_COUNT(types); i++) {
        tensor_file *model = tensors_load(i ? PRUNED : MODEL);
        for (tensor *t = model->first; t; t = t->next)
            tensor_convert(t, types[i]);
        tensors_save(model, "narrow");
        for (tensor *t = model->first; t; t = t->next)
            tensor_convert(t, DF_F32);
        require_same_result(model, "narrow");
    }
}

static void a_pruned_model_may_have_diffusers_names(void **state)
{
    (void)state;
    static const char *const modulations[][2] = {
        {"blocks.0.adaln_proj", "transformer_blocks.0.adaln_proj"},
        {"blocks.1.adaln_proj", "transformer_blocks.1.adaln_proj"},
        {"final_layer.adaln_proj", "norm_out"}};
    tensor_file *model = tensors_load("fixtures/dit/diffusers"), *pruned = tensors_load(PRUNED);
    tensors_drop(model, "time_embedder.*");
    tensors_drop(model, "*.linear.*");
    for (size_t i = 0; i <= 2 * DF_COUNT(modulations); i++) {
        const char *const *names = i ? modulations[(i - 1) / 2] : NULL;
        const tensor *from = tensors_get(
            pruned, i ? scratch_printf("%s.linear.%s", names[0], i % 2 ? "weight" : "bias")
                      : "adaln_t_table");
        const char *name =
            i ? scratch_printf("%s.%s", names[1], i % 2 ? "linear.weight" : "folded_bias")
              : "time_embedder.table";
        tensors_put(model, name, from->dtype, from->shape)->data = from->data;
    }
    require_same_result(model, PRUNED);
    rewrite("changed", "both", EDITS(PUT("norm_out.linear.bias", DF_F32, 64)));
    run_refused("norm_out.folded_bias", DENOISE "--diffusion-model both -o out");
}

static void tensors_may_start_at_odd_addresses(void **state)
{
    (void)state;
    static const char *const models[] = {MODEL, INT8, NVFP4};
    for (size_t i = 0; i < DF_COUNT(models); i++)
        for (int shift = 1; shift <= 2; shift++) {
            tensor_file *model = tensors_load(models[i]);
            tensors_put(model, "rope.inv_freq", DF_U8, DF_SHAPE(shift)); /* it is never read */
            require_same_result(model, models[i]);
        }
}

static void names_may_have_a_prefix(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {MODEL, "model.diffusion_model."},
        {NVFP4, "diffusion_model."},
        {"fixtures/dit/diffusers", "transformer."},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        tensor_file *model = tensors_load(cases[i][0]);
        for (tensor *t = model->first; t; t = t->next)
            t->name = scratch_printf("%s%s", cases[i][1], t->name);
        tensors_put(model, "vae.blocks.7.norm1.weight", DF_F32, DF_SHAPE(5));
        require_same_result(model, cases[i][0]);
        assert_string_equal(report_text(run_report("inspect changed"), "model/prefix"),
                            cases[i][1]);
    }
    assert_holds(run_ok("inspect changed").err, "passing over 1 tensors of other parts");
    rewrite("changed", "odd", EDITS(PUT("controlnet.weight", DF_F32, 5)));
    run_refused("the tensor controlnet.weight", "inspect odd");
}

static void descriptors_in_the_metadata_need_not_have_the_prefix(void **state)
{
    (void)state;
    tensor_file *model = tensors_load(NVFP4);
    const char *layers = NULL;
    for (tensor *t = model->first; t; t = t->next) {
        if (df_ends_with(t->name, ".comfy_quant"))
            layers =
                scratch_printf("%s%s\"%.*s\": \"nvfp4\"", layers ? layers : "", layers ? ", " : "",
                               (int)(strrchr(t->name, '.') - t->name), t->name);
        t->name = scratch_printf("model.diffusion_model.%s", t->name);
    }
    tensors_drop(model, "*.comfy_quant");
    json_object_set_new(model->metadata, "_quantization_metadata",
                        json_sprintf("{\"layers\": {%s}}", layers));
    require_same_result(model, NVFP4);
}

/* Replaces the tensors of `layer` by those that the file `from` has. */
static void take_layer(tensor_file *model, const char *from, const char *layer)
{
    tensors_drop(model, scratch_printf("%s.*", layer));
    for (const tensor *t = tensors_load(from)->first; t; t = t->next)
        if (df_starts_with(t->name, layer))
            tensors_put(model, t->name, t->dtype, t->shape)->data = t->data;
}

/* Replaces `layer` by the F32 matrix that `op linear` shows it to be. */
static void take_decoded_layer(tensor_file *model, const char *from, const char *layer)
{
    const char *name = scratch_printf("%s.weight", layer);
    const df_shape shape = tensors_get(model, name)->shape;
    const int64_t rows = shape.dims[0], cols = shape.dims[1];
    tensor_file *input = tensors_new();
    tensor *identity = tensors_put(input, "x", DF_F32, DF_SHAPE(cols, cols));
    for (int64_t k = 0; k < cols; k++)
        tensor_set(identity, k * cols + k, 1);
    tensors_save(input, "x");
    run_ok("op linear --weights %s --layer %s --input x -o y --precision f32", from, layer);
    const float *transposed = tensors_get(tensors_load("y"), "y")->data;
    tensor *weight = tensors_put(model, name, DF_F32, shape);
    for (int64_t i = 0; i < weight->count; i++)
        tensor_set(weight, i, transposed[i % cols * rows + i / cols]);
}

static void formats_may_differ_between_layers_and_blocks(void **state)
{
    (void)state;
    static const char *const layers[][2] = {
        {"blocks.0.attn.qkv_proj", INT8}, {"blocks.0.mlp.fc1", NVFP4},
        {"blocks.0.mlp.fc2", INT8},       {"blocks.1.attn.qkv_proj", NVFP4},
        {"blocks.1.attn.out_proj", INT8}, {"blocks.1.mlp.fc2", NVFP4},
    };
    tensor_file *mixed = tensors_load(PRUNED), *decoded = tensors_load(PRUNED);
    for (size_t i = 0; i < DF_COUNT(layers); i++) {
        take_layer(mixed, layers[i][1], layers[i][0]);
        take_decoded_layer(decoded, layers[i][1], layers[i][0]);
    }
    tensors_save(mixed, "mixed");
    tensors_save(decoded, "decoded");
    denoise("decoded", "want", "f32");
    assert_holds(denoise("mixed", "got", "f32").err, "3 int8-convrot, 3 nvfp4");
    require_close_latents("got", "want", 2e-5, "f32");
    assert_holds(denoise("mixed", "got", "native").err, "activations: f32, int8, nvfp4");
    require_close_latents("got", "want", 0.09, "native");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plain_tensors_may_have_any_float_type),
        cmocka_unit_test(a_pruned_model_may_have_diffusers_names),
        cmocka_unit_test(tensors_may_start_at_odd_addresses),
        cmocka_unit_test(names_may_have_a_prefix),
        cmocka_unit_test(descriptors_in_the_metadata_need_not_have_the_prefix),
        cmocka_unit_test(formats_may_differ_between_layers_and_blocks),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
