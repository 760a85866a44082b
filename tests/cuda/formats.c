/* The packed weight formats and LoRAs on a GPU, against upstream's results and the CPU's. */
#include <string.h>

#include "cuda/suite.h"
#include "support/adapters.h"
#include "support/weights.h"

#define BF16_LIMIT 0.015

static void check_linear(const char *stem, const char *precision, const char *expected,
                         double limit)
{
    const char *io = scratch_printf("%s.io.safetensors", stem);
    const outcome result =
        run_ok("op linear --device cuda --weights %s --input %s -o result --precision %s",
               linear_case_weights(stem), io, precision);
    const double error = tensor_error(tensors_get(tensors_load("result"), "y"),
                                      tensors_get(tensors_load(io), expected));
    require(error <= limit, "%s: %g from %s", result.arguments, error, expected);
}

static void formats_of_every_linear_case(void **state)
{
    (void)state;
    for (const char **stem = linear_cases(); *stem; stem++) {
        /* Real FP8 units keep about 14 bits of a sum. E5M2's rounded values are multiplied as BF16.
         */
        const bool short_sums = strstr(*stem, "e4m3") && !simulator_symbol("gpusim_reset");
        const double limit = strstr(*stem, "e5m2") ? 4e-3 : short_sums ? 2e-3 : 1e-5;
        check_linear(*stem, "f32", "y_weight_only", 1e-5);
        check_linear(*stem, "bf16", "y_weight_only", strstr(*stem, "/bf16") ? 1e-5 : 4e-3);
        if (strcmp(native_result(*stem), "y_quantized") == 0)
            check_linear(*stem, "native", "y_quantized", limit);
        else
            check_linear(*stem, "native", "y_weight_only", 4e-3);
    }
}

static void scaled_fp8_blocks_and_quanto_match_upstream(void **state)
{
    (void)state;
    static const char *const names[] = {"fp8_block_wide", "fp8_block_tall", "quanto_int8"};
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        const char *stem = scratch_printf("fixtures/linear/%s", names[i]);
        check_linear(stem, "f32", "y_weight_only", 1e-5);
        check_linear(stem, "bf16", "y_weight_only", 4e-3);
    }
}

static void variants_denoise_with_a_lora_as_on_the_cpu(void **state)
{
    (void)state;
    static const struct {
        const char *format, *options;
        double limit;
    } cases[] = {
        {"int8-convrot", "", BF16_LIMIT},
        {"w4a8", "--mlp-chunk 5", BF16_LIMIT},
        {"bf16", "", BF16_LIMIT},
        {"bf16", "--cuda-paths all,-cublaslt", BF16_LIMIT},
        {"q4_k", "--precision f32", 2e-5},
        {"q4_k", "--precision int8", 0.02},
        {"fp8", "", 0.04},
        {"nvfp4", "", 0.09},
    };
#define ONE_STEP "denoise --overwrite --steps 1 --diffusion-model model --request request "
    run_ok("synth --request -W 64 -H 32 --frames 5 --text-tokens 3 -o request");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        run_ok("synth --blocks 1 --heads 1 --format %s -o model", cases[i].format);
        tensors_save(random_lora("model", i % 2 ? 5 : 16, 1), "lora");
        write_decoded("model", "decoded", "*");
        tensors_save(random_adapter(tensors_load("decoded"), KIND_DORA, "blocks.*", 1), "dora");
        run_ok(ONE_STEP "--device cpu --precision f32 -o without");
        run_ok(ONE_STEP "--device cpu --precision f32 --lora dora --lora lora:4 -o want");
        assert_true(file_error("without", "want", "video") > 0.2);
        const outcome result =
            run_ok(ONE_STEP "--device cuda --lora dora --lora lora:4 -o got %s", cases[i].options);
        assert_lacks(result.err, "warning");
        require_close_latents("got", "want", cases[i].limit, result.arguments);
    }
}

static void variants_denoise_as_upstream_does(void **state)
{
    (void)state;
#define QUANTISED "cases/dit/quantised/"
#define T2VA                                                                                       \
    "denoise --overwrite --device cuda --request cases/dit/t2va.request.safetensors --steps 4 -o " \
    "out "
    run_ok(T2VA "--diffusion-model " QUANTISED "pruned_q8_0.gguf");
    require_close_latents("out", QUANTISED "t2va.q8_0.expected.safetensors", BF16_LIMIT, "Q8_0");
    run_ok(T2VA "--diffusion-model " QUANTISED "pruned_int8_convrot.safetensors --lora " QUANTISED
                "lora.safetensors");
    require_close_latents("out", QUANTISED "t2va.int8_convrot.lora.expected.safetensors",
                          BF16_LIMIT, "LoRA");
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(formats_of_every_linear_case),
    cmocka_unit_test(scaled_fp8_blocks_and_quanto_match_upstream),
    cmocka_unit_test(variants_denoise_with_a_lora_as_on_the_cpu),
    cmocka_unit_test(variants_denoise_as_upstream_does),
};
const test_list format_tests = {tests, DF_COUNT(tests)};
