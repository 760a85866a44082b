/* Whole jobs with the defaults of CPUs that multiply BF16 fast, on their emulated tables. The
 * linker sends the library's choice of a table here. */
#include "support/check.h"
#include "support/resident.h"
#include "support/text.h"
#include "support/video.h"

#define BF16_LIMIT 0.015
#define MODEL "cases/dit/comfy.safetensors"
#define INT8_MODEL "cases/dit/quantised/pruned_int8_convrot.safetensors"
#define TINY "cases/dit/tiny.request.safetensors"
#define TINY_EXPECTED "cases/dit/tiny.expected.safetensors"

static const df_cpu_kernels *table;

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
df_status __wrap_df_cpu_choose_kernels(const df_cpu_kernels **out, df_error *err)
{
    (void)err;
    *out = table;
    return DF_OK;
}

#ifdef __x86_64__
static const json_t *denoise_request(const df_cpu_kernels *kernels, const char *model,
                                     const char *request, const char *out, const char *words)
{
    table = kernels;
    char *text = NULL;
    json_t *report = NULL;
    df_options *options =
        options_from(DF_TASK_DENOISE, scratch_printf(ANEW "--device cpu %s", words));
    const df_status status = df_denoise(model, request, out, options, NULL, &text, &test_error);
    df_options_free(options);
    assert_ok(status);
    report = json_loads(text, 0, NULL);
    df_report_free(text);
    scratch_keep(report);
    assert_string_equal(report_text(report, "environment/instruction_set"), kernels->name);
    return report;
}

static const json_t *denoise(const df_cpu_kernels *kernels, const char *model, const char *out,
                             const char *words)
{
    return denoise_request(kernels, model, TINY, out, words);
}

static void require_same_latents(const char *a, const char *b)
{
    require_close_latents(a, b, 0, a);
}

static void auto_is_bf16(void **state)
{
    (void)state;
    const df_cpu_kernels *const tables[] = {&emulated_kernels_avx512_bf16, &emulated_kernels_amx};
    for (size_t i = 0; i < DF_COUNT(tables); i++) {
        const json_t *report = denoise(tables[i], MODEL, "auto", "--steps 4");
        assert_string_equal(report_text(report, "environment/kernels/activations"), "f32, bf16");
        require_close_latents("auto", TINY_EXPECTED, BF16_LIMIT, tables[i]->name);
    }
    denoise(&emulated_kernels_amx, MODEL, "named", "--steps 4 --precision bf16 --threads 3");
    require_same_latents("named", "auto");
}

/* Integer sums are exact, and the rest of `native` is F32. */
static void amx_leaves_f32_and_native_as_they_are(void **state)
{
    (void)state;
    static const char *const options[] = {"--steps 1 --precision f32",
                                          "--steps 1 --precision native --attention int8"};
    for (size_t i = 0; i < DF_COUNT(options); i++) {
        denoise(&emulated_kernels_avx512_vnni, INT8_MODEL, "vnni", options[i]);
        denoise(&emulated_kernels_amx, INT8_MODEL, "amx", options[i]);
        require_same_latents("amx", "vnni");
    }
}

static void fast_on_amx_is_sol_in_bf16_with_int8_linears(void **state)
{
    (void)state;
    /* The cases' layers are too narrow to be requantised. */
    run_ok("synth -o wide --blocks 1 --heads 1");
    run_ok("synth --request -o request -W 32 -H 32 --frames 5 --text-tokens 4");
    denoise_request(&df_kernels_portable, "wide", "request", "f32", "--steps 1 --precision f32");
    const json_t *report =
        denoise_request(&emulated_kernels_amx, "wide", "request", "out", "--steps 1 --fast");
    assert_string_equal(report_dump(report, "fast"), "{'attention': 'sol', 'precision': 'int8'}");
    assert_holds(report_text(report, "environment/kernels/activations"), "bf16, int8");
    require_close_latents("out", "f32", 0.02, "--fast");
}

static void require_bf16_error(double error, const char *stage)
{
    print_message("%s: %.1e\n", stage, error);
    /* Other cases may have only thin F32 layers, which are not rounded. */
    require((error >= 1e-4 || has_larger_cases()) && error <= BF16_LIMIT,
            "that is not the error of BF16");
}

static void the_encoders_and_the_decoder_run_on_amx(void **state)
{
    (void)state;
    df_device *device = NULL;
    df_arena arena = {0};
    assert_ok(df_cpu_open(&emulated_kernels_amx, 2, &device, &test_error));
    df_stage_context setting = video_setting(device);
    setting.engine.compile.precision = DF_PRECISION_AUTO;

    tensor *embeddings = NULL;
    const df_sequence sequence = text_case("cases", "text_image", &arena);
    const tensor_file *expected = tensors_load("cases/pipeline/text_image.safetensors");
    assert_ok(encode_with("cases/" TEXT_MODEL, setting, &sequence, &embeddings));
    require_bf16_error(tensor_error(embeddings, tensors_get(expected, "prompt_embeds")), "text");

    vae_file *vae = vae_open("cases/" VIDEO_VAE);
    require_bf16_error(
        decoding_error(setting, vae, "cases/pipeline/video_decode_single.safetensors"), "decoder");
    require_bf16_error(
        encoding_error(setting, vae, "cases/pipeline/keyframe_encode.safetensors", "moments"),
        "encoder");
    vae_close(vae);
    df_arena_free(&arena);
    df_device_close(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(auto_is_bf16),
        cmocka_unit_test(amx_leaves_f32_and_native_as_they_are),
        cmocka_unit_test(fast_on_amx_is_sol_in_bf16_with_int8_linears),
        cmocka_unit_test(the_encoders_and_the_decoder_run_on_amx),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
#else
int main(void)
{
    return skip_program("these tables are for x86-64");
}
#endif
