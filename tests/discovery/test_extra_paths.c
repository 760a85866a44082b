/* Models that a ComfyUI install keeps elsewhere. */
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "discovery/discovery.h"
#include "support/program.h"
#include "support/weights.h"

#define CONFIG "ui/extra_model_paths.yaml"
#define DIT "disk/diffusion_models/synthetic_dit.safetensors"
#define VIDEO "disk/vae/synthetic_video_vae.safetensors"

static char here[PATH_MAX];

static int make_models(void **state)
{
    const int status = scratch_enter(state);
    run_ok("synth --part all --blocks 1 -o disk");
    make_folder("ui");
    make_folder("ui/models");
    return status || !df_path_resolve(".", here);
}

static const char *video_vae;

static df_status find_video_vae(const char *folder, const char *config)
{
    df_arena arena = {0};
    df_model_paths paths = {0};
    write_text(CONFIG, config);
    const df_status status =
        df_discover(folder, DF_WANT_VIDEO, NULL, 0, NULL, &arena, &paths, &test_error);
    video_vae = status == DF_OK ? scratch_printf("%s", paths.video_vae) : NULL;
    df_arena_free(&arena);
    return status;
}

static void each_spelling_leads_to_the_file(void **state)
{
    (void)state;
    const char *const configs[] = {
        "a:\n  base_path: ../disk/\n  vae: vae/\n",
        "a:\n  vae: ./absent/../../disk/vae\n",
        scratch_printf("a:\n  base_path: /absent\n  vae: %s/disk/vae\n", here),
        "a:\n  base_path: ~/disk\n  is_default: true\n  vae: vae\n",
        "a:\n  base_path: $HOME/${DISK}k\n  vae: vae\n",
        "empty:\na:\n  vae: |\n    absent\n\n    ../disk/vae\n  base_path: .\n  other: [1, 2]\n",
        "\xef\xbb\xbf#\r\na:\r\n  base_path: \"../disk\"\r\n  vae: |\r\n    x\r\n    vae\r\n",
        "a: &shared\n  base_path: ../disk\nb:\n  <<: *shared\n  vae: vae\n",
        "a:\n  vae: ../disk/vae\nb:\n  base_path: ../disk\n  checkpoints: .\n  vae: vae\n",
        "comfyui_desktop:\n  is_default: \"true\"\n  base_path: ..\n  download_model_base: disk\n",
    };
    setenv("HOME", here, 1);
    setenv("DISK", "dis", 1);
    for (size_t i = 0; i < DF_COUNT(configs); i++) {
        require(find_video_vae("ui", configs[i]) == DF_OK, "%zu: %s", i, test_error.message);
        assert_string_equal(video_vae, scratch_printf("%s/" VIDEO, here));
    }
}

static void it_is_found_from_the_root_and_from_models(void **state)
{
    (void)state;
    static const char config[] = "a:\n  vae: ../disk/vae\n";
    assert_ok(find_video_vae("ui/models/", config));
    assert_ok(find_video_vae("ui/models/.", config));
    make_folder("ui/output");
    assert_refused(find_video_vae("ui/output", config), "lacks H3's video VAE");

    make_folder("elsewhere");
    assert_int_equal(rmdir("ui/models") | symlink("../elsewhere", "ui/models"), 0);
    assert_ok(find_video_vae("ui/models", config));

    write_text("ui/extra_models_config.yaml", config);
    assert_ok(find_video_vae("ui", "# as it comes, all in comments\n"));
    assert_int_equal(unlink("ui/extra_models_config.yaml"), 0);
}

static void faults_are_refused_with_their_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"a:\n  base_path: x\n\tvae: vae\n", "line 3: this is not valid YAML"},
        {"a:\n  base_path: \"D:\\models\"\n", "line 2: this is not valid YAML"},
        {"a:\n\n  base_path: mod\xe8les\n", "line 3: this is not valid YAML"},
        {"# a:\nbase_path: ../disk\nvae: vae\n", "line 2: this must be indented"},
        {"- vae\n", "line 1: the file must start"},
        {"a:\n  vae: [x, y]\n", "line 2: vae must be a folder"},
        {"a:\n  base_path: {}\n", "line 2: base_path must be one folder"},
        {"a:\n  vae: vae\n  base_path: /absent/$UNSET\n",
         "line 3: there is no folder /absent/$UNSET"},
        {"a: &loop\n  <<: *loop\n  vae: /absent/vae\n", "line 3: there is no folder /absent/vae"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_refused(find_video_vae("ui", cases[i][0]),
                       scratch_printf(CONFIG ", %s", cases[i][1]));
}

static void a_clip_takes_every_part_and_a_lora_from_there(void **state)
{
    (void)state;
    make_folder("adapters");
    tensors_save(random_lora(DIT, 2, 1), "adapters/style.safetensors");
    write_text(CONFIG, "a:\n  base_path: ../disk\n  unet: diffusion_models\n  clip: text_encoders\n"
                       "  vae: vae\n  loras: ../adapters\n");
    const json_t *report = run_report("generate -d ui/models -p fox --dry-run -W 32 -H 32 "
                                      "--frames 5 --lora style.safetensors");
    assert_string_equal(report_text(report, "files/diffusion_model"),
                        scratch_printf("%s/" DIT, here));
    assert_string_equal(report_text(report, "loras/0/path"),
                        scratch_printf("%s/adapters/style.safetensors", here));
    assert_holds(run_ok("inspect ui").out, DIT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_spelling_leads_to_the_file),
        cmocka_unit_test(it_is_found_from_the_root_and_from_models),
        cmocka_unit_test(faults_are_refused_with_their_line),
        cmocka_unit_test(a_clip_takes_every_part_and_a_lora_from_there),
    };
    return cmocka_run_group_tests(tests, make_models, scratch_leave);
}
