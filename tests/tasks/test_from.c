/* What a clip tells of how it was made: nothing by default, and all with --embed-settings. */
#include <string.h>
#include <unistd.h>

#include "ditfuse/ditfuse.h"
#include "support/small_models.h"
#include "support/tensors.h"

#define JOB                                                                                        \
    "generate -d models -W 64 -H 32 --frames 5 -p secret\xc3\xa9;=#\\ --seed "                     \
    "18446744073709551615 "                                                                        \
    "--sigmas 1,0.9,0.3,0 --shift-audio 2.1 --sampler res_multistep --attention sol --sparse-tau " \
    "0.3 "                                                                                         \
    "--dense-blocks 0 --first-frame alice/private.png --lora alice/style.safetensors:0.7 "         \
    "--lora-alpha 3 "
#define FROM "generate -d models --from "

static bool mentions(const char *path, const char *word)
{
    const file_bytes file = read_file(path);
    return memmem(file.data, (size_t)file.size, word, strlen(word)) != NULL;
}

static int enter(void **state)
{
    const int failure = enter_with_models(state);
    tensor_file *lora = tensors_new();
    tensor_randomise(
        tensors_put(
            lora, "blocks.0.mlp.fc2.lora_A.weight", DF_F32,
            DF_SHAPE(
                2, tensors_get(tensors_load(SMALL_DIT), "blocks.0.mlp.fc2.weight")->shape.dims[1])),
        1);
    tensor_randomise(tensors_put(lora, "blocks.0.mlp.fc2.lora_B.weight", DF_F32, DF_SHAPE(256, 2)),
                     2);
    make_folder("alice");
    make_folder("models/loras");
    tensors_save(lora, "alice/style.safetensors");
    tensors_save(lora, "models/loras/style.safetensors");
    copy_file("wide.png", "alice/private.png");
    return failure;
}

static void by_default_an_mp4_has_only_a_version_and_a_digest(void **state)
{
    (void)state;
    static const char *const words[] = {"secret", "private", "alice", "style", "synthetic", "seed"};
    run_ok(JOB "-o plain.mp4 --save-latents alice/latents --json alice/report.json");
    for (size_t i = 0; i < DF_COUNT(words); i++)
        assert_false(mentions("plain.mp4", words[i]));
    const json_t *label =
        scratch_keep(json_loads(report_text(ffprobe("plain.mp4"), "format/tags/comment"), 0, NULL));
    assert_int_equal(json_object_size(label), 3);
    assert_string_equal(report_text(label, "ditfuse"), df_version());
    assert_holds(run_ok("inspect plain.mp4").out, report_text(label, "digest"));
    run_refused("--embed-settings", FROM "plain.mp4 -o again.mp4");
}

static void embedded_settings_name_files_but_no_folders(void **state)
{
    (void)state;
    run_ok("decode -d models --latents alice/latents --embed-settings -o alice/full.mp4");
    assert_false(mentions("alice/full.mp4", "alice"));
    const char *shown = run_ok("inspect alice/full.mp4").out;
    static const char *const words[] = {"secret\xc3\xa9;=#\\", "18446744073709551615",
                                        "private.png", "style.safetensors", "res_multistep"};
    for (size_t i = 0; i < DF_COUNT(words); i++)
        assert_holds(shown, words[i]);
    rewrite("alice/latents", "odd", EDITS(METADATA("settings", "{\"prompt\": \"a\\u001b[2J\"}")));
    assert_holds(run_ok("inspect odd").out, "a?[2J");

    /* Without the option, a file that has them is not the clip that was asked for. */
    copy_file("alice/full.mp4", "clean.mp4");
    run_refused("but with its settings in it", JOB "-o clean.mp4");
    run_ok(JOB "-o clean.mp4 --overwrite");
    assert_true(same_bytes("clean.mp4", "plain.mp4"));
}

static void a_clip_its_latents_and_its_report_make_it_again(void **state)
{
    (void)state;
    static const char *const sources[] = {"full.mp4", "latents", "report.json"};
    for (size_t i = 0; i < DF_COUNT(sources); i++) {
        run_ok(FROM "alice/%s -o again.mp4", sources[i]);
        assert_true(same_bytes("again.mp4", "plain.mp4"));
        unlink("again.mp4");
    }
}

static void the_users_options_win(void **state)
{
    (void)state;
    const json_t *report = run_report(FROM "alice/latents -p wolf --steps 1 --attention exact "
                                           "--seconds 0.9 --seed 1 -o other.safetensors");
    assert_string_equal(report_text(report, "settings/prompt"), "wolf");
    assert_string_equal(report_text(report, "seed"), "1");
    assert_int_equal(report_integer(report, "steps"), 1);
    assert_int_equal(report_integer(report, "frames"), 22);
    assert_string_equal(report_text(report, "sampler"), "res_multistep");
    assert_true(report_number(report, "loras/0/strength") == 0.7);
}

static void other_files_of_the_same_names_are_refused(void **state)
{
    (void)state;
#define AGAIN FROM "alice/latents -o again.mp4 --dry-run "
    copy_file("tall.png", "alice/private.png");
    run_refused("made with: first_frame", AGAIN);
    run_refused("made with: first_frame", AGAIN "--frames 22 --last-frame wide.png");
    run_ok(AGAIN "--first-frame alice/private.png");
    unlink("alice/private.png");
    run_refused("give it with --first-frame", AGAIN);
    copy_file("wide.png", "private.png");
    rewrite("alice/style.safetensors", "models/loras/style.safetensors",
            EDITS(SET("blocks.0.mlp.fc2.lora_A.weight", 5)));
    run_refused("made with: lora.", AGAIN);
    run_ok("synth --part audio-vae --seed 5 -o " SMALL_AUDIO);
    run_refused("made with: audio_vae", AGAIN);
}

static void a_strangers_file_names_no_path_output_or_plugin(void **state)
{
    (void)state;
    write_text("r.json", "{\"settings\": {\"prompt\": \"a\"}, \"sources\": {\"files\": "
                         "{\"first_frame\": \"../wide.png\"}}}");
    run_refused("is a path", FROM "r.json --dry-run");
    write_text("r.json", "{\"settings\": {\"prompt\": \"a\", \"json\": \"x\", \"kernel_plugin\": "
                         "\"p.so\"}, \"sources\": {\"files\": {\"kernel_plugin\": \"p.so\"}, "
                         "\"options\": {\"save_latents\": \"x\"}}}");
    run_refused("made with: kernel_plugin.", FROM "r.json -W 32 -H 32 --frames 5 -o again.mp4");
    write_text("r.json", "{\"settings\": {\"prompt\": \"a\", \"steps\": {}, \"sigmas\": []}}");
    run_refused("--from r.json: --steps", FROM "r.json --dry-run");
    run_refused("absent", FROM "absent --dry-run");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(by_default_an_mp4_has_only_a_version_and_a_digest),
        cmocka_unit_test(embedded_settings_name_files_but_no_folders),
        cmocka_unit_test(a_clip_its_latents_and_its_report_make_it_again),
        cmocka_unit_test(the_users_options_win),
        cmocka_unit_test(other_files_of_the_same_names_are_refused),
        cmocka_unit_test(a_strangers_file_names_no_path_output_or_plugin),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
