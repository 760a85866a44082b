/* `denoise` against what diffusers computes from the same weights and requests. */
#include <string.h>

#include "base/file.h"
#include "support/program.h"
#include "support/tensors.h"

#define F32_LIMIT 2e-5
#define T2VA "cases/dit/t2va.request.safetensors"

static const char *const fusions[] = {"on", "off", "generated"};

static outcome denoise(const char *model, const char *request, const char *options)
{
    return run_ok("denoise --overwrite --diffusion-model %s --request %s -o out --steps 4 %s",
                  model, request, options);
}

/* Runs every request that has a `<case><variant>.expected` file. */
static void check_layout(const char *model, const char *variant)
{
    int cases = 0;
    for (const char **request = find_files("cases/dit/*.request.safetensors"); *request;
         request++) {
        const int stem = (int)(strlen(*request) - strlen(".request.safetensors"));
        const char *expected =
            scratch_printf("%.*s%s.expected.safetensors", stem, *request, variant);
        if (variant[0] && !df_path_exists(expected))
            continue;
        for (size_t i = 0; i < DF_COUNT(fusions); i++) {
            if (!in_sample(cases + (int64_t)i, DF_COUNT(fusions)))
                continue;
            const outcome result =
                denoise(model, *request, scratch_printf("--precision f32 --fusion %s", fusions[i]));
            require_close_latents("out", expected, F32_LIMIT, result.arguments);
        }
        cases++;
    }
    require(cases >= 9, "only %d cases were found", cases);
}

static void official_shards_match(void **state)
{
    (void)state;
    check_layout("cases/dit/official", "");
}

static void diffusers_shards_match(void **state)
{
    (void)state;
    check_layout("cases/dit/diffusers", "");
}

static void a_single_file_matches(void **state)
{
    (void)state;
    check_layout("cases/dit/comfy.safetensors", "");
}

static void a_pruned_file_matches(void **state)
{
    (void)state;
    check_layout("cases/dit/comfy_pruned.safetensors", ".pruned");
}

static void bf16_stays_close_in_every_case(void **state)
{
    (void)state;
    for (const char **request = find_files("cases/dit/*.request.safetensors"); *request;
         request++) {
        const int stem = (int)(strlen(*request) - strlen(".request.safetensors"));
        const char *expected = scratch_printf("%.*s.expected.safetensors", stem, *request);
        denoise("cases/dit/comfy.safetensors", *request, "--precision bf16");
        require_close_latents("out", expected, 0.015, *request);
        require(file_error("out", expected, "video") > F32_LIMIT, "%s ran in F32", *request);
    }
}

static void res_multistep_matches(void **state)
{
    (void)state;
    for (size_t i = 0; i < DF_COUNT(fusions); i++) {
        const outcome result = denoise(
            "cases/dit/official", T2VA,
            scratch_printf("--precision f32 --sampler res_multistep --fusion %s", fusions[i]));
        require_close_latents("out", "cases/dit/t2va.res_multistep.expected.safetensors", F32_LIMIT,
                              result.arguments);
    }
}

static void each_fusion_alone_and_left_out_matches(void **state)
{
    (void)state;
    static const char *const names[] = {"ada_norm", "gated_residual", "qk_rope",
                                        "swiglu",   "quantise",       "epilogue"};
    for (size_t i = 0; i < 2 * DF_COUNT(names); i++) {
        const outcome result = denoise(
            "cases/dit/comfy.safetensors", "cases/dit/last.request.safetensors",
            scratch_printf("--precision f32 --fusion %s%s", i % 2 ? "on,-" : "off,", names[i / 2]));
        require_close_latents("out", "cases/dit/last.expected.safetensors", F32_LIMIT,
                              result.arguments);
    }
}

/* The expected latents are weight-only, so quantised activations must also move away from them. */
static void quantised_files_match(void **state)
{
    (void)state;
    static const struct {
        const char *format, *precision;
        double least, most;
    } cases[] = {
        {"int8_convrot", "f32", 0, F32_LIMIT},
        {"int8_convrot", "native", 0.001, 0.015},
        {"nvfp4", "f32", 0, F32_LIMIT},
        {"nvfp4", "native", 0.04, 0.09},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        for (size_t f = 0; f < DF_COUNT(fusions); f++) {
            const char *format = cases[i].format;
            const char *expected =
                scratch_printf("cases/dit/quantised/t2va.%s.expected.safetensors", format);
            const outcome result = denoise(
                scratch_printf("cases/dit/quantised/pruned_%s.safetensors", format), T2VA,
                scratch_printf("--precision %s --fusion %s", cases[i].precision, fusions[f]));
            require_close_latents("out", expected, cases[i].most, result.arguments);
            const double video = file_error("out", expected, "video");
            const double audio = file_error("out", expected, "audio");
            require(video >= cases[i].least && audio >= cases[i].least,
                    "%s: only %g and %g from weight-only", result.arguments, video, audio);
        }
}

static void every_instruction_set_matches(void **state)
{
    (void)state;
    static const char *const caps[] = {"portable", "avx2", "avx512"};
    for (size_t i = 0; i < DF_COUNT(caps); i++) {
        setenv("DITFUSE_CPU", caps[i], 1);
        denoise("cases/dit/comfy.safetensors", T2VA, "--precision f32");
        require_close_latents("out", "cases/dit/t2va.expected.safetensors", F32_LIMIT, caps[i]);
        denoise("cases/dit/quantised/pruned_nvfp4.safetensors", T2VA, "--precision f32");
        require_close_latents("out", "cases/dit/quantised/t2va.nvfp4.expected.safetensors",
                              F32_LIMIT, caps[i]);
        denoise("cases/dit/quantised/pruned_int8_convrot.safetensors", T2VA, "--precision native");
        require_close_latents("out", "cases/dit/quantised/t2va.int8_convrot.expected.safetensors",
                              0.015, caps[i]);
    }
    unsetenv("DITFUSE_CPU");
}

/* Scaling all that enters the residual stream takes it past a million, as real weights do. The
 * norms undo the scale, except that their epsilon no longer counts. */
static void a_residual_stream_beyond_a_million_matches(void **state)
{
    (void)state;
    tensor_file *model = tensors_load("cases/dit/comfy.safetensors");
    int scaled = 0;
    for (tensor *t = model->first; t; t = t->next) {
        const bool block_output = df_starts_with(t->name, "blocks.") &&
                                  (strstr(t->name, ".out_proj.") || strstr(t->name, ".fc2."));
        if (!block_output && !strstr(t->name, "_patch_proj.") && !strstr(t->name, ".final_norm."))
            continue;
        const float *values = tensor_floats(t);
        for (int64_t i = 0; i < t->count; i++)
            tensor_set(t, i, values[i] * 0x1p18f);
        scaled++;
    }
    assert_int_equal(scaled, 9);
    tensors_save(model, "scaled");
    for (size_t i = 0; i < DF_COUNT(fusions); i++) {
        const outcome result =
            denoise("scaled", T2VA, scratch_printf("--precision f32 --fusion %s", fusions[i]));
        require_close_latents("out", "cases/dit/t2va.expected.safetensors", F32_LIMIT,
                              result.arguments);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(official_shards_match),
        cmocka_unit_test(diffusers_shards_match),
        cmocka_unit_test(a_single_file_matches),
        cmocka_unit_test(a_pruned_file_matches),
        cmocka_unit_test(bf16_stays_close_in_every_case),
        cmocka_unit_test(res_multistep_matches),
        cmocka_unit_test(each_fusion_alone_and_left_out_matches),
        cmocka_unit_test(quantised_files_match),
        cmocka_unit_test(a_residual_stream_beyond_a_million_matches),
        cmocka_unit_test(every_instruction_set_matches),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
