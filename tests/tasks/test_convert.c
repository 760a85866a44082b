/* `convert`, and whole models in every format. */
#include <math.h>
#include <string.h>

#include "support/program.h"
#include "support/weights.h"

#define COMFY "fixtures/dit/comfy.safetensors"
#define PRUNED "fixtures/dit/comfy_pruned.safetensors"
#define DENOISE                                                                                    \
    "denoise --overwrite --steps 1 --precision f32 --request "                                     \
    "fixtures/dit/tiny.request.safetensors "                                                       \
    "--diffusion-model "

static void require_same_tensor(const tensor *got, const tensor *want)
{
    require(got->dtype == want->dtype && got->count == want->count &&
                !memcmp(got->data, want->data, (size_t)(got->count * df_dtype_size(got->dtype))),
            "%s differs", want->name);
}

static void every_layout_becomes_comfyuis(void **state)
{
    (void)state;
    static const char *const layouts[] = {"official", "diffusers", "comfy.safetensors"};
    for (size_t i = 0; i < DF_COUNT(layouts); i++) {
        remove("out");
        run_ok("convert fixtures/dit/%s -o out --format bf16", layouts[i]);
        const tensor_file *got = tensors_load("out");
        for (const tensor *t = tensors_load(COMFY)->first; t; t = t->next)
            if (strcmp(t->name, "rope.inv_freq") == 0)
                assert_true(tensor_error(tensors_get(got, t->name), t) <= 1e-7);
            else
                require_same_tensor(tensors_get(got, t->name), t);
    }
}

static void the_reported_errors_are_the_real_ones(void **state)
{
    (void)state;
    static const struct {
        const char *format;
        double least, most;
    } cases[] = {{"int8-convrot", 0.003, 0.012}, {"nvfp4", 0.07, 0.11}, {"fp8", 0.02, 0.03}};
    run_ok("synth -o model");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        remove("out");
        const json_t *report = run_report("convert model -o out --format %s", cases[i].format);
        remove("again");
        run_ok("convert model -o again --format %s --threads 1", cases[i].format);
        assert_true(same_bytes("out", "again"));
        assert_int_equal(write_decoded("out", "decoded", "*"), 8);
        assert_int_equal(json_object_size(report_at(report, "layers")), 8);
        const tensor_file *decoded = tensors_load("decoded");
        for (const tensor *t = tensors_load("model")->first; t; t = t->next) {
            const json_t *layer = json_object_get(report_at(report, "layers"),
                                                  scratch_replace(t->name, ".weight", ""));
            if (!layer) {
                require_same_tensor(tensors_get(decoded, t->name), t);
                continue;
            }
            const double error = tensor_error(tensors_get(decoded, t->name), t);
            require(error >= cases[i].least && error <= cases[i].most &&
                        fabs(report_number(layer, "rel_l2") / error - 1) <= 1e-3,
                    "%s as %s: %g", t->name, cases[i].format, error);
        }
    }
}

static void precision_int8_gives_what_a_converted_file_does(void **state)
{
    (void)state;
    static const char *const run_on = "denoise --overwrite --steps 1 --request request";
    run_ok("synth -o wide");
    run_ok("synth --request -o request -W 64 -H 64 --frames 5");
    run_ok("convert wide -o narrow --format int8-convrot");
    run_ok("%s --diffusion-model wide --precision f32 -o f32", run_on);
    run_ok("%s --diffusion-model wide --precision int8 -o requantised", run_on);
    run_ok("%s --diffusion-model narrow --precision int8 -o converted", run_on);
    assert_true(file_error("requantised", "f32", "video") >= 0.001);
    require_close_latents("requantised", "f32", 0.02, "int8");
    require_close_latents("requantised", "converted", 0, "int8");
}

static void nvfp4_has_the_bytes_that_comfy_kitchen_gives(void **state)
{
    (void)state;
    remove("out");
    assert_holds(run_ok("convert " PRUNED " -o out --format nvfp4").out, "blocks.1.mlp.fc2");
    const tensor_file *got = tensors_load("out");
    for (const tensor *t = tensors_load("fixtures/dit/quantised/pruned_nvfp4.safetensors")->first;
         t; t = t->next)
        if (df_starts_with(t->name, "blocks."))
            require_same_tensor(tensors_get(got, t->name), t);
}

static void every_format_runs_and_converts_as_its_decoded_weights(void **state)
{
    (void)state;
    for (int id = DF_FORMAT_INT8; id < DF_FORMAT_COUNT; id++) {
        const char *name = id == DF_FORMAT_INT8 ? "int8-convrot" : df_weight_formats[id]->name;
        run_ok("synth -o model --blocks 1 --heads 1 --format %s", name);
        assert_int_equal(write_decoded("model", "decoded", "*"), 4);
        run_ok(DENOISE "decoded -o want");
        run_ok(DENOISE "model -o got");
        require_close_latents("got", "want", 2e-5, name);
        remove("converted");
        run_ok("convert model -o converted --format bf16");
        const double error = file_error("converted", "decoded", "blocks.0.mlp.fc1.weight");
        require(error <= 0x1p-8, /* half a step of BF16, at most */ "%s: %g", name, error);
    }
}

static void bad_input_is_refused_and_nothing_is_lost(void **state)
{
    (void)state;
    run_refused("convert needs --format", "convert " PRUNED " -o out");
    run_refused("convert needs --format", "convert " PRUNED " -o out --format q4_k");
    run_refused("cannot end in .gguf", "convert " PRUNED " -o out.gguf --format fp8");
    run_refused("it is an audio VAE",
                "convert fixtures/pipeline/tiny-h3/FL2VA/audio_vae -o out --format fp8");
    rewrite(PRUNED, "bad", EDITS(SET("blocks.1.mlp.fc2.weight", NAN)));
    run_refused("blocks.1.mlp.fc2 has non-finite values", "convert bad -o out --format nvfp4");
    run_refused("is never replaced", "convert bad -o bad --format nvfp4");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_layout_becomes_comfyuis),
        cmocka_unit_test(the_reported_errors_are_the_real_ones),
        cmocka_unit_test(precision_int8_gives_what_a_converted_file_does),
        cmocka_unit_test(nvfp4_has_the_bytes_that_comfy_kitchen_gives),
        cmocka_unit_test(every_format_runs_and_converts_as_its_decoded_weights),
        cmocka_unit_test(bad_input_is_refused_and_nothing_is_lost),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
