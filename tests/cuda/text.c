/* The text encoder on a GPU, against upstream's results and the CPU's. */
#include "support/text.h"
#include "cuda/suite.h"

#define F32_LIMIT 5e-5
#define BF16_LIMIT 0.015

static void require_within(const char *path, df_precision precision, const df_sequence *sequence,
                           const tensor *want)
{
    df_stage_context setting = text_setting(gpu);
    tensor *got = NULL;
    setting.engine.compile.precision = precision;
    assert_ok(encode_with(path, setting, sequence, &got));
    const double error = tensor_error(got, want);
    print_message("%s, precision %d: %.1e\n", path, precision, error);
    assert_true(error <= (precision == DF_PRECISION_F32 ? F32_LIMIT : BF16_LIMIT));
}

static void text_matches_upstream(void **state)
{
    df_arena arena = {0};
    pictures_open(state);
    df_sequence sequence = text_case("fixtures", "text_image", &arena);
    pictures_close(state);
    require_within(
        "fixtures/" TEXT_MODEL, DF_PRECISION_AUTO, &sequence,
        tensors_get(tensors_load("fixtures/pipeline/text_image.safetensors"), "prompt_embeds"));
    assert_true(!(gpu_paths >> DF_PATH_FLASH & 1) || df_cuda_used_paths(gpu) >> DF_PATH_FLASH & 1);
    sequence = text_case("fixtures", "text_only", &arena);
    require_within(
        "fixtures/" TEXT_MODEL, DF_PRECISION_F32, &sequence,
        tensors_get(tensors_load("fixtures/pipeline/text_only.safetensors"), "prompt_embeds"));
    df_arena_free(&arena);
}

static void text_takes_the_published_formats(void **state)
{
    (void)state;
    df_arena arena = {0};
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    for (int awq = 0; awq < 2; awq++) {
        const char *path = awq ? "nvfp4_awq" : "int8_convrot";
        const df_sequence sequence =
            synthesise_text_case(path, awq ? &df_format_nvfp4 : &df_format_int8, awq, &arena);
        tensor *want = NULL;
        assert_ok(encode_with(path, text_setting(cpu), &sequence, &want));
        require_within(path, DF_PRECISION_NATIVE, &sequence, want);
    }
    df_device_close(cpu);
    df_arena_free(&arena);
}

/* A width of 64 is half a block of FP8's, and Q has two blocks' rows. */
static void variants_of_fp8_blocks_and_quanto_encode_as_on_the_cpu(void **state)
{
    (void)state;
    df_arena arena = {0};
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    for (int id = DF_FORMAT_FP8_BLOCK; id <= DF_FORMAT_QUANTO; id++) {
        const char *path = df_weight_formats[id]->name;
        const df_sequence sequence =
            synthesise_text_case(path, df_weight_formats[id], false, &arena);
        df_stage_context exact = text_setting(cpu);
        exact.engine.compile.precision = DF_PRECISION_F32;
        tensor *want = NULL;
        assert_ok(encode_with(path, exact, &sequence, &want));
        require_within(path, DF_PRECISION_AUTO, &sequence, want);
    }
    df_device_close(cpu);
    df_arena_free(&arena);
}

static const struct CMUnitTest tests[] = {
    with_gpu(text_matches_upstream),
    with_gpu(variants_of_fp8_blocks_and_quanto_encode_as_on_the_cpu),
    with_gpu(text_takes_the_published_formats)};
const test_list text_tests = {tests, DF_COUNT(tests)};
