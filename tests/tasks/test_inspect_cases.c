/* `inspect` on each layout, and on the headers of published files at their full size. */

#include "support/program.h"
#include "support/published.h"

static void each_layout_is_recognised(void **state)
{
    (void)state;
    static const struct {
        const char *path, *layout, *qkv, *fc1, *pruned, *block_format;
        int files;
    } cases[] = {
        {"official", "official", "interleaved", "gate, up", "false", "bf16", 2},
        {"official/model.safetensors.index.json", "official", "interleaved", "gate, up", "false",
         "bf16", 2},
        {"diffusers/", "diffusers", "separate", "up, gate", "false", "bf16", 2},
        {"comfy.safetensors", "comfyui", "planar", "gate, up", "false", "bf16", 1},
        {"comfy_pruned.safetensors", "comfyui", "planar", "gate, up", "true", "bf16", 1},
        {"quantised/pruned_int8_convrot.safetensors", "comfyui", "planar", "gate, up", "true",
         "int8-convrot", 1},
        {"quantised/pruned_nvfp4.safetensors", "comfyui", "planar", "gate, up", "true", "nvfp4", 1},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report = run_report("inspect cases/dit/%s", cases[i].path);
        assert_string_equal(report_text(report, "part"), "dit");
        assert_int_equal(report_integer(report, "files"), cases[i].files);
        assert_string_equal(report_text(report, "model/layout"), cases[i].layout);
        assert_string_equal(report_text(report, "model/qkv_order"), cases[i].qkv);
        assert_string_equal(report_text(report, "model/fc1_order"), cases[i].fc1);
        assert_string_equal(report_dump(report, "model/pruned"), cases[i].pruned);
        assert_int_equal(report_integer(report, "model/blocks"), 2);
        assert_int_equal(report_integer(report, "model/refiner_blocks"), 1);
        assert_string_equal(report_text(report, "layers/blocks.1.mlp.fc2"), cases[i].block_format);
        assert_string_equal(report_text(report, "layers/token_refiner.blocks.0.mlp.fc2"), "bf16");
        assert_string_equal(report_text(report, "layers/video_patch_proj"), "f32");
    }
}

static void published_headers_are_understood(void **state)
{
    (void)state;
    static const struct {
        const char *name, *descriptor, *formats;
        int64_t size, tensors;
        bool has_trailer;
    } files[] = {
        {"pruned_int8_convrot", PUBLISHED_INT8_DESCRIPTOR,
         "{'bf16': 9, 'f16': 51, 'f32': 4, 'int8-convrot': 200}", PUBLISHED_INT8_BYTES, 932, false},
        {"pruned_nvfp4", "{\"format\": \"nvfp4\"}",
         "{'bf16': 9, 'f16': 51, 'f32': 4, 'nvfp4': 200}", 12528636800 + 65, 1132, true},
    };
    for (size_t i = 0; i < DF_COUNT(files); i++) {
        extend_header(files[i].name, files[i].size, files[i].descriptor);
        const json_t *report = run_report("inspect published");
        assert_int_equal(report_integer(report, "file_bytes"), files[i].size);
        assert_int_equal(report_integer(report, "tensor_count"), files[i].tensors);
        assert_string_equal(report_dump(report, "model/formats"), files[i].formats);
        const outcome result = run_ok("inspect published");
        assert_holds(result.out, "comfyui, pruned");
        assert_holds(result.out,
                     "50 blocks, 2 refiner blocks, width 5376, 56 heads, MLP 14336, text 5120");
        if (files[i].has_trailer)
            assert_holds(result.err, "ignoring 65 trailing bytes");
        else
            assert_string_equal(result.err, "");

        extend_header(files[i].name, files[i].size - 66, NULL);
        run_refused("truncated", "inspect published");
    }
    extend_header("turbo_8step_v1.0_comfyui", 1956193000, NULL);
    assert_string_equal(report_text(run_report("inspect published"), "part"), "lora");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_layout_is_recognised),
        cmocka_unit_test(published_headers_are_understood),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
