/* ComfyUI's `embedding:NAME` in prompts. */
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "models/text/embedding.h"
#include "support/layouts.h"
#include "support/program.h"
#include "support/text.h"

#define FOLDER COMFYUI_MODELS "/embeddings"
#define GENERATE "generate -d " COMFYUI_MODELS " "
#define JOB GENERATE "-W 32 -H 32 --frames 5 --steps 1 "
#define WIDTH 64

/* With each name in braces. */
static const char *cut_up(const char *prompt)
{
    df_arena arena = {0};
    df_prompt_cut *cuts = NULL;
    int count = 0;
    const char *all = "";
    assert_ok(df_prompt_cut_up(prompt, &arena, &cuts, &count, &test_error));
    for (int i = 0; i < count; i++)
        all = cuts[i].name ? scratch_printf("%s%s{%s}", all, cuts[i].words, cuts[i].name)
                           : scratch_printf("%s%s", all, cuts[i].words);
    df_arena_free(&arena);
    return all;
}

static void prompts_are_cut_as_comfyui_cuts_them(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"embedding:a A boat.", "{a}A boat."},
        {"one  two\nembedding:sub/a.safetensors", "one  two\n{sub/a.safetensors}"},
        {"embedding:a x \n y embedding:b  z ", "{a}x y{b}z"},
        {"embedding:a,, x", "{a},, x"},
        {"embedding: a<Picture 1> embedding:b[x]", "{a}<Picture 1>{b}[x]"},
        {"狐\u3000embedding:狸\u00a0x", "狐\u3000{狸}x"},
        {"a word_embedding:b", "a word_embedding:b"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_string_equal(cut_up(cases[i][0]), cases[i][1]);
}

/* An embedding that holds the encoder's own rows for the tokens of `words`. */
static void write_words(const char *path, const char *words)
{
    df_arena arena = {0};
    df_tokenizer *tokenizer = NULL;
    df_sequence s;
    assert_ok(df_tokenizer_open("fixtures/" TOKENIZER, &tokenizer, &test_error));
    assert_ok(df_sequence_make(tokenizer, words, NULL, 0, &arena, &s, &test_error));
    const float *table = tensor_floats(tensors_get(tensors_load("fixtures/" TEXT_MODEL),
                                                   "model.language_model.embed_tokens.weight"));
    tensor_file *file = tensors_new();
    float *rows = tensors_put(file, DF_EMBEDDING_KEY, DF_F32, DF_SHAPE(s.count, WIDTH))->data;
    for (int64_t i = 0; i < s.count; i++)
        memcpy(rows + i * WIDTH, table + (int64_t)s.ids[i] * WIDTH, WIDTH * sizeof *rows);
    tensors_save(file, path);
    df_tokenizer_close(tokenizer);
    df_arena_free(&arena);
}

static void rows_take_the_place_of_tokens(void **state)
{
    (void)state;
#define MAKE JOB ANEW "--first-frame fixtures/pipeline/text_wide.png --prompt-file prompt "
    write_words(FOLDER "/fox.safetensors", "<d>a fox");
    write_words(FOLDER "/styles/snow.safetensors", "<d>in snow");
    write_text("prompt", "Look <d>a fox</d> sleeps<d>in snow");
    run_ok(MAKE "--save-latents want -o clip.safetensors");
    write_text("prompt", "Look embedding:fox </d> sleeps embedding:snow");
    assert_holds(run_ok(MAKE "--save-latents got -o clip.safetensors").err,
                 "embedding: " FOLDER "/styles/snow.safetensors");
    require_close_latents("got", "want", 0, "embeddings of words");
    assert_string_equal(report_text(run_report("inspect " FOLDER "/fox.safetensors"), "part"),
                        "embedding");
}

static void their_values_are_part_of_a_clip_s_identity(void **state)
{
    (void)state;
#define CLIP JOB "-p embedding:e --embed-settings -o e.safetensors "
#define AGAIN GENERATE "--from e.safetensors --embed-settings -o again.safetensors "
    write_words(FOLDER "/e.safetensors", "ab");
    assert_string_equal(report_dump(run_report(CLIP), "prompt_cached"), "false");
    assert_string_equal(report_dump(run_report(AGAIN), "prompt_cached"), "true");
    assert_true(same_bytes("again.safetensors", "e.safetensors"));

    rewrite(FOLDER "/e.safetensors", FOLDER "/e.safetensors", EDITS(SET(DF_EMBEDDING_KEY, 3)));
    run_refused("--overwrite", CLIP);
    run_refused("made with: tokens", AGAIN ANEW);
    assert_string_equal(report_dump(run_report(CLIP ANEW), "prompt_cached"), "false");
    run_refused("is a model", JOB ANEW "-p embedding:e -o " FOLDER "/e.safetensors");
}

static const char *file_of(const char *name)
{
    return strstr(run_ok(JOB "--dry-run -p embedding:%s", name).err, "embedding: ");
}

static void names_lead_only_into_the_folders_of_embeddings(void **state)
{
    (void)state;
    make_folder(FOLDER "/more");
    make_folder("ComfyUI/extra");
    static const char *const files[] = {FOLDER "/twin",      FOLDER "/styles/twin",
                                        FOLDER "/more/pair", FOLDER "/styles/pair",
                                        "ComfyUI/extra/far", COMFYUI_MODELS "/outside"};
    for (size_t i = 0; i < DF_COUNT(files); i++)
        write_words(scratch_printf("%s.safetensors", files[i]), "a");
    write_text("ComfyUI/extra_model_paths.yaml", "mine:\n  embeddings: extra\n");
    write_text(FOLDER "/old.pt", "PK");
    assert_holds(file_of("twin.safetensors"), FOLDER "/twin.safetensors, 1 row");
    assert_holds(file_of("styles/twin"), FOLDER "/styles/twin.safetensors");
    assert_holds(file_of("far"), "extra/far.safetensors");

    const char *const cases[][2] = {
        {"absent", "the prompt has embedding:absent: there is no such file"},
        {"outside", "there is no such file"},
        {"../outside", "no name of a file within"},
        {"styles/../../outside", "no name of a file within"},
        {scratch_printf("%s/" COMFYUI_MODELS "/outside", getcwd(scratch_new(char, 4096), 4096)),
         "no name of a file within"},
        {"", "no name of a file within"},
        {"pair", "Give more of its path"},
        {"old", "pickles are never read"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_holds(run_refused(cases[i][1], JOB "--dry-run -p embedding:%s", cases[i][0]).err,
                     "--literal-prompt");
    run_refused("takes no weight or brackets", JOB "--dry-run -p (embedding:twin:1.2)");
    assert_lacks(run_ok(JOB "--dry-run --literal-prompt -p embedding:twin").err, "embedding: ");
}

static void other_and_damaged_files_are_refused(void **state)
{
    (void)state;
    const struct {
        edit edits[MAX_EDITS];
        const char *cause;
    } cases[] = {
        {{PUT(DF_EMBEDDING_KEY, DF_F32, 2, 768)}, "another model's embedding"},
        {{PUT(DF_EMBEDDING_KEY, DF_I8, 2, WIDTH)}, DF_EMBEDDING_KEY " is I8"},
        {{PUT(DF_EMBEDDING_KEY, DF_F32, 0, WIDTH)}, DF_EMBEDDING_KEY " is F32 [0, 64]"},
        {{SET(DF_EMBEDDING_KEY, NAN)}, "finite"},
        {{PUT("scale", DF_F32, 1)}, "the tensor scale"},
        {{RENAME(DF_EMBEDDING_KEY, "clip_l"), PUT("clip_g", DF_F32, 1)}, DF_EMBEDDING_KEY},
    };
    write_words("sound", "ab");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("sound", FOLDER "/bad.safetensors", cases[i].edits);
        run_refused(cases[i].cause, JOB "--dry-run -p embedding:bad");
    }
    rewrite("sound", FOLDER "/one.safetensors", EDITS(RENAME(DF_EMBEDDING_KEY, "emb_params")));
    rewrite("sound", FOLDER "/two.safetensors", EDITS(PUT("clip_l", DF_F32, 1, 8)));
    assert_holds(file_of("one"), "one.safetensors");
    assert_holds(file_of("two"), "two.safetensors");
}

static int enter(void **state)
{
    if (scratch_enter(state))
        return 1;
    lay_out_comfyui("fixtures");
    make_folder(FOLDER);
    make_folder(FOLDER "/styles");
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(prompts_are_cut_as_comfyui_cuts_them),
        cmocka_unit_test(rows_take_the_place_of_tokens),
        cmocka_unit_test(their_values_are_part_of_a_clip_s_identity),
        cmocka_unit_test(names_lead_only_into_the_folders_of_embeddings),
        cmocka_unit_test(other_and_damaged_files_are_refused),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
