/* Finding the model's parts in folders as people have them. The checkpoints hold only the tensors
 * that tell what they are. */
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "discovery/discovery.h"
#include "support/media.h"
#include "support/tensors.h"

#define ALL (DF_WANT_DIT | DF_WANT_TEXT | DF_WANT_VIDEO | DF_WANT_AUDIO)

typedef enum kind { DIT, TEXT, VIDEO, AUDIO, QWEN_8B, QWEN_32B_TEXT, WAN_VAE, OTHER_AUDIO } kind;

static const struct {
    const char *name;
    int64_t rows, columns;
} tensors[][3] = {
    [DIT] = {{"video_patch_proj.weight"}},
    [TEXT] = {{"model.embed_tokens.weight"},
              {"model.layers.49.mlp.gate_proj.weight"},
              {"visual.deepstack_merger_list.0.norm.weight"}},
    [VIDEO] = {{"decoder.register_tokens"}, {"post_quant_conv.weight", 24, 24}},
    [AUDIO] = {{"dec_in_proj.weight", 4, 32}, {"decoder.activation_post.act.alpha"}},
    [QWEN_8B] = {{"model.embed_tokens.weight"},
                 {"model.layers.35.mlp.gate_proj.weight"},
                 {"visual.deepstack_merger_list.0.norm.weight"}},
    [QWEN_32B_TEXT] = {{"model.embed_tokens.weight"}, {"model.layers.49.mlp.gate_proj.weight"}},
    [WAN_VAE] = {{"decoder.conv1.weight"}, {"post_quant_conv.weight", 24, 24}},
    [OTHER_AUDIO] = {{"dec_in_proj.weight", 4, 64}, {"decoder.activation_post.act.alpha"}},
};

static df_arena arena;
static df_model_paths paths;

static const char *with_folders(const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(scratch_printf("%.*s", (int)(slash - path), path), 0700);
    return path;
}

static void put(const char *path, kind k)
{
    tensor_file *file = tensors_new();
    for (int i = 0; i < 3 && tensors[k][i].name; i++)
        tensors_put(file, tensors[k][i].name, DF_BF16,
                    DF_SHAPE(df_max(tensors[k][i].rows, 1), df_max(tensors[k][i].columns, 1)));
    tensors_save(file, with_folders(path));
}

static void put_sharded(const char *folder, kind k)
{
    put(scratch_printf("%s/model-00001-of-00002.safetensors", folder), k);
    tensor_file *second = tensors_new();
    tensors_put(second, "last", DF_BF16, DF_SHAPE(1));
    tensors_save(second, scratch_printf("%s/model-00002-of-00002.safetensors", folder));
    write_text(scratch_printf("%s/model.safetensors.index.json", folder),
               scratch_printf("{\"weight_map\": {\"%s\": \"model-00001-of-00002.safetensors\", "
                              "\"last\": \"model-00002-of-00002.safetensors\"}}",
                              tensors[k][0].name));
}

#define H3_TOKENS "<|lyrics_start|>"
#define QWEN_TOKENS "151652 <|vision_start|>"

static void put_tokenizer(const char *folder, const char *tokens)
{
    write_text(with_folders(scratch_printf("%s/tokenizer_config.json", folder)), tokens);
    write_text(scratch_printf("%s/vocab.json", folder), "{}");
    write_text(scratch_printf("%s/merges.txt", folder), "a b");
}

static void put_task(const char *folder)
{
    put_sharded(scratch_printf("%s/transformer", folder), DIT);
    put_sharded(scratch_printf("%s/text_encoder", folder), TEXT);
    put(scratch_printf("%s/video_vae/source/model.safetensors", folder), VIDEO);
    put(scratch_printf("%s/audio_vae/model.safetensors", folder), AUDIO);
    put_tokenizer(scratch_printf("%s/processor", folder), H3_TOKENS);
    put_tokenizer(scratch_printf("%s/tokenizer", folder), H3_TOKENS);
}

static void put_diffusers(const char *folder)
{
    put_sharded(scratch_printf("%s/transformer", folder), DIT);
    put_sharded(scratch_printf("%s/transformer_ref", folder), DIT);
    put_sharded(scratch_printf("%s/text_encoder", folder), TEXT);
    put_sharded(scratch_printf("%s/vae", folder), VIDEO);
    put(scratch_printf("%s/audio_vae/diffusion_pytorch_model.safetensors", folder), AUDIO);
    put_tokenizer(scratch_printf("%s/tokenizer", folder), H3_TOKENS);
    write_text(scratch_printf("%s/modular_model_index.json", folder), "{}");
}

#define MODELS "m/models/"
#define COMFY_DIT MODELS "unet/h3/minimax_h3_fl2va.safetensors"
#define COMFY_TEXT MODELS "clip/qwen.safetensors"
#define COMFY_VIDEO MODELS "vae/b.safetensors"
#define COMFY_AUDIO MODELS "vae/a.safetensors"
#define COMFY_TOKENIZER "m/comfy/text_encoders/qwen25_tokenizer"

static void put_comfyui(void)
{
    put(COMFY_DIT, DIT);
    put(COMFY_TEXT, TEXT);
    put(COMFY_VIDEO, VIDEO);
    put(COMFY_AUDIO, AUDIO);
    put(MODELS "text_encoders/qwen3vl_8b.safetensors", QWEN_8B);
    put(MODELS "text_encoders/qwen3_32b.safetensors", QWEN_32B_TEXT);
    put(MODELS "vae/wan.safetensors", WAN_VAE);
    put(MODELS "vae/other.safetensors", OTHER_AUDIO);
    write_text(MODELS "vae/put_vae_here", "");
    write_text(MODELS "vae/._a.safetensors", "left by macOS");
    put_tokenizer("m/comfy/sd1_tokenizer", "<|startoftext|>");
    put_tokenizer(MODELS "LLM/qwen35", "248053 <|vision_start|>");
    put_tokenizer(COMFY_TOKENIZER, QWEN_TOKENS);
}

static df_status discover(const char *folder, unsigned wanted, df_model_paths named)
{
    paths = named;
    return df_discover(folder, wanted, NULL, 0, listen_for_notes(), &arena, &paths, &test_error);
}

static void finds(const char *folder, unsigned wanted, df_model_paths want)
{
    assert_ok(discover(folder, wanted, (df_model_paths){0}));
    const char *pairs[][2] = {{paths.dit, want.dit},
                              {paths.text_encoder, want.text_encoder},
                              {paths.video_vae, want.video_vae},
                              {paths.audio_vae, want.audio_vae},
                              {paths.tokenizer, want.tokenizer}};
    for (size_t i = 0; i < DF_COUNT(pairs); i++) {
        require(!pairs[i][0] == !pairs[i][1], "part %zu of %s", i, folder);
        if (pairs[i][1]) {
            assert_string_equal(pairs[i][0], pairs[i][1]);
            assert_holds(notes, scratch_printf(": %s\n", pairs[i][1]));
        }
    }
    assert_lacks(notes, "warning");
}

#define TASK(folder)                                                                               \
    ((df_model_paths){folder "/transformer", folder "/text_encoder", folder "/video_vae/source",   \
                      folder "/audio_vae", folder "/tokenizer"})

static void the_official_repository_is_taken_whole_or_in_part(void **state)
{
    (void)state;
    put_task("m/FL2VA");
    finds("m", ALL, TASK("m/FL2VA"));
    put_task("m/Ref2VA");
    put_diffusers("m");
    finds("m/", ALL, TASK("m/FL2VA"));
    finds("m/FL2VA", ALL, TASK("m/FL2VA"));
    finds("m", ALL | DF_WANT_REFERENCES, TASK("m/Ref2VA"));
    finds("m", DF_WANT_AUDIO, (df_model_paths){.audio_vae = "m/FL2VA/audio_vae"});
    assert_ok(discover("m/Ref2VA", ALL, (df_model_paths){0}));
    assert_ok(df_check_dit_task(paths.dit, true, &test_error));
    assert_refused(df_check_dit_task(paths.dit, false, &test_error),
                   "m/Ref2VA/transformer: by its name it is the Ref2VA model");
}

static void a_diffusers_folder_has_a_dit_for_each_task(void **state)
{
    (void)state;
    put_diffusers("m");
    df_model_paths want = {"m/transformer", "m/text_encoder", "m/vae", "m/audio_vae",
                           "m/tokenizer"};
    finds("m", ALL, want);
    want.dit = "m/transformer_ref";
    finds("m", ALL | DF_WANT_REFERENCES, want);
}

static void links_are_followed_and_count_once(void **state)
{
    (void)state;
    put("m/blobs/12ab", AUDIO);
    static const char *const links[] = {"m/snapshots/1/FL2VA/audio_vae/model.safetensors",
                                        "m/snapshots/2/FL2VA/audio_vae/model.safetensors"};
    for (size_t i = 0; i < DF_COUNT(links); i++)
        assert_int_equal(symlink("../../../../blobs/12ab", with_folders(links[i])), 0);
    assert_int_equal(symlink("..", "m/snapshots/loop"), 0);
    finds("m", DF_WANT_AUDIO, (df_model_paths){.audio_vae = "m/snapshots/1/FL2VA/audio_vae"});
    assert_int_equal(unlink("m/blobs/12ab"), 0);
    assert_refused(discover("m", DF_WANT_AUDIO, (df_model_paths){0}), "No such file");
}

static void comfyui_is_searched_among_other_models(void **state)
{
    (void)state;
    put_comfyui();
    df_model_paths want = {COMFY_DIT, COMFY_TEXT, COMFY_VIDEO, COMFY_AUDIO, COMFY_TOKENIZER};
    finds("m", ALL, want);
    finds("m/models", ALL, want);
    assert_ok(discover("m", ALL | DF_WANT_REFERENCES, (df_model_paths){0}));
    assert_refused(df_check_dit_task(paths.dit, true, &test_error),
                   COMFY_DIT ": by its name it is the FL2VA model");
    want.dit = MODELS "diffusion_models/minimax_h3_ref2va.safetensors";
    put(want.dit, DIT);
    finds("m", ALL | DF_WANT_REFERENCES, want);

    assert_int_equal(chdir("m/models"), 0);
    const df_status status = discover(".", ALL, (df_model_paths){0});
    assert_int_equal(chdir("../.."), 0);
    assert_ok(status);
    assert_true(df_ends_with(paths.tokenizer, COMFY_TOKENIZER));
}

static void a_dit_is_refused_by_its_own_name_or_its_folders(void **state)
{
    (void)state;
    static const struct {
        const char *path;
        bool without_references, with_references;
    } cases[] = {
        {"m/h3_FL2VA.gguf", true, false},
        {"m/fl2va/h3_ref2va.gguf", false, true},
        {"m/h3_fl2va_ref2va.gguf", true, true},
        {"m/fl2va/h3_ref2va+fl2va.gguf", true, true},
        {"m/H3-Ref2VA-GGUF/q4.gguf", false, true},
        {"m/Ref2VA/transformer/model.safetensors.index.json", false, true},
        {"m/models--a--H3-Ref2VA/snapshots/12ab/unet/q4.gguf", false, true},
        {"m/fl2va_tests/models/unet/q4.gguf", true, true},
        {"m/ref2va_tests/transformer/", true, false},
        {"m/ref2va_tests/transformer_ref", false, true},
        {"m/fl2va/link.gguf", false, true},
    };
    put_diffusers("m/ref2va_tests");
    put("m/h3_ref2va.safetensors", DIT);
    assert_int_equal(symlink("../h3_ref2va.safetensors", with_folders("m/fl2va/link.gguf")), 0);
    for (size_t i = 0; i < 2 * DF_COUNT(cases); i++) {
        const df_status status = df_check_dit_task(cases[i / 2].path, i % 2, &test_error);
        if (i % 2 ? cases[i / 2].with_references : cases[i / 2].without_references)
            assert_ok(status);
        else
            assert_refused(status, "--ignore-model-name");
    }
}

static void every_choice_is_listed_at_once(void **state)
{
    (void)state;
    put_comfyui();
    put(MODELS "vae/c.safetensors", VIDEO);
    put(MODELS "clip/it's new.safetensors", TEXT);
    put(MODELS "loras/a/x.safetensors", DIT);
    put(MODELS "loras/b/x.safetensors", DIT);
    assert_int_equal(unlink(COMFY_AUDIO), 0);
    df_lora_choice lora = {"x.safetensors", 0.5};
    paths = (df_model_paths){0};
    assert_refused(df_discover("m/models/", ALL, &lora, 1, NULL, &arena, &paths, &test_error),
                   "--vae: vae/b.safetensors or vae/c.safetensors;");
    assert_holds(test_error.message,
                 "--llm: 'clip/it'\\''s new.safetensors' or clip/qwen.safetensors;");
    assert_holds(test_error.message,
                 "--lora: loras/a/x.safetensors:0.5 or loras/b/x.safetensors:0.5;");
    assert_holds(test_error.message, "lacks H3's audio VAE");

    for (int i = 0; i < 20; i++)
        put(scratch_printf(MODELS "unet/%0100d.safetensors", i), DIT);
    assert_refused(discover("m", ALL, (df_model_paths){0}), "21 candidates");
    assert_holds(test_error.message, " more; and 2 candidates for the text encoder");
    assert_holds(test_error.message, "models/vae/c.safetensors");
    assert_true(df_ends_with(test_error.message, "or use --audio-vae"));
}

static void names_are_looked_up_under_the_folder(void **state)
{
    (void)state;
    put_comfyui();
    put(MODELS "vae/new/b.safetensors", VIDEO);
    assert_int_equal(symlink("../clip/qwen.safetensors", MODELS "vae/qwen.safetensors"), 0);
    assert_ok(
        discover("m", ALL,
                 (df_model_paths){"h3/minimax_h3_fl2va.safetensors", "qwen.safetensors",
                                  "models/vae/b.safetensors", COMFY_AUDIO, "qwen25_tokenizer"}));
    assert_string_equal(paths.dit, COMFY_DIT);
    assert_string_equal(paths.text_encoder, COMFY_TEXT);
    assert_string_equal(paths.video_vae, COMFY_VIDEO);
    assert_string_equal(paths.audio_vae, COMFY_AUDIO);
    assert_string_equal(paths.tokenizer, COMFY_TOKENIZER);
    assert_refused(discover("m", ALL, (df_model_paths){.video_vae = "b.safetensors"}),
                   "--vae: models/vae/b.safetensors or models/vae/new/b.safetensors");
    assert_refused(discover("m", ALL, (df_model_paths){.text_encoder = "wen.safetensors"}),
                   "--llm: wen.safetensors: there is no such file or folder, here or under m");
    assert_refused(discover("m", ALL, (df_model_paths){.text_encoder = "./qwen.safetensors"}),
                   "No such file");

    /* Pasted, m/b.safetensors would be the other file. */
    put("m/b.safetensors", AUDIO);
    put(MODELS "m/b.safetensors", VIDEO);
    assert_refused(discover("m/models", ALL, (df_model_paths){0}),
                   "--vae: m/models/m/b.safetensors or vae/b.safetensors");
}

static void a_missing_part_says_what_to_download(void **state)
{
    (void)state;
    put_comfyui();
    assert_int_equal(unlink(COMFY_TEXT) | unlink(COMFY_AUDIO), 0);
    assert_refused(discover("m", ALL, (df_model_paths){0}),
                   "m lacks H3's text encoder, audio VAE: run `hf download Comfy-Org/MiniMax-H3 "
                   "text_encoders/qwen3vl_32b_minimax_h3_nvfp4_awq.safetensors "
                   "vae/minimax_h3_audio_vae_fp32.safetensors --local-dir m/models`, or use --llm, "
                   "--audio-vae");
    assert_holds(notes, "qwen3vl_8b.safetensors: it is a text encoder, but not H3's");
    assert_null(paths.dit);

    put("m/it's flat/t.safetensors", TEXT);
    make_folder("m/comfy");
    assert_refused(
        discover("m/it's flat", DF_WANT_TEXT, (df_model_paths){0}),
        "MiniMaxAI/MiniMax-H3 --include 'FL2VA/tokenizer/*' --local-dir 'm/it'\\''s flat'");
    put_tokenizer("m/it's flat/FL2VA/tokenizer", H3_TOKENS);
    assert_ok(discover("m/it's flat", DF_WANT_TEXT, (df_model_paths){0}));

    assert_refused(discover(NULL, ALL | DF_WANT_REFERENCES, (df_model_paths){0}), "with -d");
    assert_holds(test_error.message, "minimax_h3_ref2va");
    assert_refused(discover("absent", ALL, (df_model_paths){0}), "absent: there is no such folder");
    assert_refused(discover(COMFY_DIT, ALL, (df_model_paths){0}), "is a file");
}

static void a_damaged_download_is_named(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"m/v.safetensors", "", "m/v.safetensors: is empty"},
        {"m/v.safetensors", "version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"},
        {"m/v.safetensors", "<!DOCTYPE html>", "web page"},
        {"m/v.gguf", "GGUF12345678", "GGUF"},
        {"m/v.safetensors.part", "", "has not finished"},
        {"m/.cache/huggingface/download/vae/1.incomplete", "", "has not finished"},
        {"m/vae/model-00001-of-00002.safetensors", "", "m/vae/model-00001"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        make_folder("m");
        write_text(with_folders(cases[i][0]), cases[i][1]);
        assert_refused(discover("m", DF_WANT_VIDEO, (df_model_paths){0}), cases[i][2]);
    }
    make_folder("m");
    put("m/v.safetensors", VIDEO);
    write_text("m/v.safetensors.aria2", "");
    assert_refused(discover("m", DF_WANT_VIDEO, (df_model_paths){0}), "aria2 has not finished");
    assert_lacks(test_error.message, "--vae");
    assert_int_equal(unlink("m/v.safetensors.aria2"), 0);
    assert_int_equal(truncate("m/v.safetensors", read_file("m/v.safetensors").size - 1), 0);
    assert_refused(discover("m", DF_WANT_VIDEO, (df_model_paths){0}), "truncated");
    put_sharded("m/vae", VIDEO);
    finds("m", DF_WANT_VIDEO, (df_model_paths){.video_vae = "m/vae"});
    assert_int_equal(unlink("m/vae/model-00002-of-00002.safetensors"), 0);
    assert_refused(discover("m", DF_WANT_VIDEO, (df_model_paths){0}), "2 files could not be used");
    assert_holds(notes, "this shard is missing");
    assert_refused(discover(NULL, DF_WANT_VIDEO, (df_model_paths){.video_vae = "m/vae"}),
                   "--vae: m/vae/model-00002-of-00002.safetensors: this shard is missing");
}

static void named_folders_are_narrowed(void **state)
{
    (void)state;
    put_task("m/FL2VA");
    assert_ok(discover(
        NULL, ALL, (df_model_paths){"m", "m/FL2VA/text_encoder/", "m/FL2VA/video_vae", "m/FL2VA"}));
    assert_string_equal(paths.dit, "m/FL2VA/transformer");
    assert_string_equal(paths.video_vae, "m/FL2VA/video_vae/source");
    assert_string_equal(paths.audio_vae, "m/FL2VA/audio_vae");
    assert_string_equal(paths.tokenizer, "m/FL2VA/tokenizer");
    put("m/small/model.safetensors", QWEN_8B);
    assert_ok(discover(NULL, DF_WANT_TEXT,
                       (df_model_paths){.text_encoder = "m/small", .tokenizer = "m"}));
    assert_string_equal(paths.text_encoder, "m/small");
    assert_true(df_starts_with(paths.tokenizer, "m/FL2VA/"));
    assert_refused(discover("m", ALL, (df_model_paths){.tokenizer = "m/small"}),
                   "--tokenizer needs");
    assert_refused(discover("m", ALL, (df_model_paths){.tokenizer = "absent"}), "no such file");
}

static void each_part_in_each_wrong_place_is_refused(void **state)
{
    (void)state;
    static const char *const flags[] = {"--diffusion-model", "--llm", "--vae", "--audio-vae"};
    static const char *const kinds[] = {"an H3 diffusion transformer (DiT)", "a text encoder",
                                        "a video VAE", "an audio VAE"};
    static const char *const ways[] = {"m/one/model.safetensors", "m/one"};
    put_task("m/FL2VA");
    for (kind given = DIT; given <= AUDIO; given++) {
        put(ways[0], given);
        for (unsigned i = 0; i < 8; i++) {
            df_model_paths named = TASK("m/FL2VA");
            const char **places[] = {&named.dit, &named.text_encoder, &named.video_vae,
                                     &named.audio_vae};
            *places[i / 2] = ways[i % 2];
            if (i / 2 == given)
                assert_ok(discover(NULL, ALL, named));
            else
                assert_refused(discover(NULL, ALL, named),
                               scratch_printf("%s: it is %s, but %s needs %s", ways[i % 2],
                                              kinds[given], flags[i / 2], kinds[i / 2]));
        }
    }
}

static void inspect_lists_a_folder_of_models(void **state)
{
    (void)state;
    put_comfyui();
    write_text(MODELS "vae/cut.safetensors", "");
    const json_t *report = run_report("inspect m/models/vae");
    assert_string_equal(report_text(report, "part"), "folder");
    assert_int_equal(json_array_size(report_at(report, "contents")), 5);
    assert_string_equal(report_text(report, "contents/0/part"), "audio_vae");
    assert_string_equal(report_dump(report, "contents/0/h3"), "true");
    assert_holds(report_text(report, "contents/2/problem"), "cut.safetensors: is empty");
    assert_string_equal(report_dump(report, "contents/3/h3"), "false");
    const char *text = run_ok("inspect m/").out;
    assert_holds(text, COMFY_DIT);
    assert_holds(text, COMFY_TOKENIZER);
    run_refused("is never replaced", "inspect m --json " COMFY_DIT);
}

static int start_afresh(void **state)
{
    (void)state;
    df_arena_free(&arena);
    make_folder("m");
    return 0;
}

#define TEST(fn) cmocka_unit_test_setup_teardown(fn, start_afresh, start_afresh)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_official_repository_is_taken_whole_or_in_part),
        TEST(a_diffusers_folder_has_a_dit_for_each_task),
        TEST(links_are_followed_and_count_once),
        TEST(comfyui_is_searched_among_other_models),
        TEST(a_dit_is_refused_by_its_own_name_or_its_folders),
        TEST(every_choice_is_listed_at_once),
        TEST(names_are_looked_up_under_the_folder),
        TEST(a_missing_part_says_what_to_download),
        TEST(a_damaged_download_is_named),
        TEST(named_folders_are_narrowed),
        TEST(each_part_in_each_wrong_place_is_refused),
        TEST(inspect_lists_a_folder_of_models),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
