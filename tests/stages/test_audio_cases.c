/* The audio VAE against what diffusers computes from the same weights, in every layout. */
#include "support/audio.h"
#include "support/program.h"

#define LIMIT 5e-5

static void check_cases(const char *model, const char *layout)
{
    df_device *device = NULL;
    audio_rig *rig = NULL;
    int count = 0;
    assert_ok(df_device_open("cpu", 0, &device, &test_error));
    assert_ok(audio_open(model, device, &rig));
    assert_string_equal(rig->vae->layout, layout);
    for (const char **path = find_files("cases/pipeline/audio_*"); *path; path++, count++) {
        rig->warnings = (df_text){""};
        const double error = audio_case_error(rig, *path);
        print_message("%s: %.1e\n", *path, error);
        require(error <= LIMIT, "%s is off by %g", *path, error);
        if (df_ends_with(*path, "_loud.safetensors"))
            assert_holds(rig->warnings.text, "were clamped");
        else
            assert_string_equal(rig->warnings.text, "");
    }
    assert_true(count >= 3);
    /* So none is needed. */
    assert_int_equal(device->generated.compiled + device->generated.cached, 0);
    audio_close(rig);
    df_device_close(device);
}

static void the_official_folder_matches(void **state)
{
    (void)state;
    check_cases("cases/" AUDIO_MODEL, "official");
}

static void a_file_of_a_diffusers_folder_matches(void **state)
{
    (void)state;
    json_t *config = NULL;
    assert_ok(df_json_load("cases/" AUDIO_MODEL "/config.json", &config, &test_error));
    json_object_set_new(config, "decoder_rates", json_pack("[iiiiiii]", 5, 5, 2, 2, 2, 2, 2));
    make_folder("vae");
    assert_int_equal(json_dump_file(scratch_keep(config), "vae/config.json", 0), 0);
    copy_file("cases/" AUDIO_MODEL "/model.safetensors", "vae/diffusion_pytorch_model.safetensors");
    check_cases("vae/diffusion_pytorch_model.safetensors", "diffusers");
}

static void the_comfyui_file_matches(void **state)
{
    (void)state;
    audio_write_comfy("cases/" AUDIO_MODEL, "comfy");
    check_cases("comfy", "comfyui");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_official_folder_matches),
        cmocka_unit_test(a_file_of_a_diffusers_folder_matches),
        cmocka_unit_test(the_comfyui_file_matches),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
