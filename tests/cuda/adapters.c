/* Each kind of adapter on a GPU, against the CPU's result. */
#include "support/adapters.h"
#include "cuda/suite.h"
#include "support/weights.h"

#define QUANTISED "fixtures/dit/quantised/"
#define TINY "denoise --overwrite --request fixtures/dit/tiny.request.safetensors "

/* `adapters` must make a clear difference to a run with `fewer`. */
static void require_as_on_the_cpu(const char *model, const char *fewer, const char *adapters,
                                  const char *options, double limit)
{
    run_ok(TINY "--diffusion-model %s --device cpu --precision f32 %s -o want", model, adapters);
    run_ok(TINY "--diffusion-model %s --device cpu --precision f32 %s -o without", model, fewer);
    assert_true(file_error("without", "want", "video") > 3 * limit);
    const outcome result =
        run_ok(TINY "--diffusion-model %s --device cuda %s -o got %s", model, adapters, options);
    assert_lacks(result.err, "warning");
    require_close_latents("got", "want", limit, result.arguments);
}

static void adapters_of_every_kind_stack_on_each_format(void **state)
{
    (void)state;
    static const struct {
        const char *model, *options;
        double limit;
    } cases[] = {
        {FULL, "--precision f32 --mlp-chunk 7", 2e-5},
        {"fixtures/dit/diffusers", "", 0.015},
        {INT8, "", 0.015},
        {QUANTISED "pruned_nvfp4.safetensors", "--precision bf16", 0.015},
        {QUANTISED "pruned_q8_0.gguf", "--precision int8", 0.02},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        if (!in_sample((int64_t)i, 2))
            continue;
        write_decoded(cases[i].model, "decoded", "*");
        tensor_file *plain = tensors_load("decoded");
        const char *stack = i == 1 ? NULL : stack_adapters(plain);
        if (!stack) /* with q, k and v apart, there is room for one LoKr */
            tensors_save(random_adapter(plain, KIND_TWICE_LOW_LOKR, "*", 1), "lokr");
        require_as_on_the_cpu(cases[i].model, "--steps 1",
                              scratch_printf("--steps 1 %s", stack ? stack : "--lora lokr"),
                              cases[i].options, cases[i].limit);
    }
}

static void adapters_with_heads_and_full_width_adaln_run(void **state)
{
    (void)state;
    tensor_file *affine = tensors_new();
    tensor_randomise(tensors_put(affine, "adaln_basis", DF_F32, DF_SHAPE(8, 16)), 1);
    tensor_randomise(tensors_put(affine, "adaln_mean", DF_F32, DF_SHAPE(16)), 2);
    tensors_save(affine, "affine");
    tensors_save(random_adapter(tensors_load(FULL), KIND_PAIRS, "*adaln*", 1), "wide");
    tensors_save(pdd_adapter(tensors_load(PRUNED)), "pdd");
    require_as_on_the_cpu(PRUNED, "--lora pdd", "--lora pdd --lora wide --time-embedding affine",
                          "--precision f32", 2e-5);
}

static const struct CMUnitTest tests[] = {
    cmocka_unit_test(adapters_of_every_kind_stack_on_each_format),
    cmocka_unit_test(adapters_with_heads_and_full_width_adaln_run),
};
const test_list adapter_tests = {tests, DF_COUNT(tests)};
