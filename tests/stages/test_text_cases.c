/* The text encoder against what diffusers and transformers compute, in every layout. */
#include "support/text.h"

#define LIMIT 5e-5

static void every_case_matches_in_both_layouts(void **state)
{
    (void)state;
    static const char *const names[] = {"text_only", "text_image", "text_two_images",
                                        "text_references"};
    df_device *device = NULL;
    df_arena arena = {0};
    assert_ok(df_device_open("cpu", 0, &device, &test_error));
    write_comfy_text_encoder("cases/" TEXT_MODEL, "comfy");
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        const df_sequence sequence = text_case("cases", names[i], &arena);
        const tensor_file *expected =
            tensors_load(scratch_printf("cases/pipeline/%s.safetensors", names[i]));
        tensor *official, *comfy;
        assert_ok(encode_with("cases/" TEXT_MODEL, text_setting(device), &sequence, &official));
        assert_ok(encode_with("comfy", text_setting(device), &sequence, &comfy));
        const double error = tensor_error(official, tensors_get(expected, "prompt_embeds"));
        print_message("%s: %.1e\n", names[i], error);
        require(error <= LIMIT, "%s is off by %g", names[i], error);
        assert_true(tensor_error(comfy, official) == 0);
    }
    df_arena_free(&arena);
    df_device_close(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_case_matches_in_both_layouts)};
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
