/* What an output may replace, and when a clip is done already. */

#include <stdio.h>
#include <string.h>

#include "support/resident.h"
#include "support/small_models.h"

#define SMALL "-W 64 -H 32 --frames 5 --steps 1 "
#define GENERATE "generate -d models " SMALL
#define NEVER "is never replaced"

static bool was_done(const char *arguments)
{
    const json_t *report = run_report("%s", arguments);
    return json_is_true(json_object_get(report, "finished_before"));
}

static void the_same_clip_is_done_and_another_is_refused(void **state)
{
    (void)state;
    static const char *const others[] = {"-p fox --seed 1", "-p wolf", "-p fox --steps 2",
                                         "-p fox --vae vae", "-p fox --first-frame wide.png"};
    rewrite(SMALL_VIDEO, "vae", EDITS(SET("decoder.proj_out.bias", 1)));
    assert_false(was_done(GENERATE "-p fox -o a.mp4"));
    copy_file("a.mp4", "kept");
    const outcome again = run_ok(GENERATE "-p fox -o a.mp4 --threads 1 --overwrite");
    assert_holds(again.err, "a.mp4 is this clip already");
    assert_lacks(again.err, "wrote");
    run_ok(GENERATE "-p fox -o a.safetensors");
    for (size_t i = 0; i < DF_COUNT(others); i++)
        run_refused("--overwrite", GENERATE "-o a.safetensors --restart %s", others[i]);
    run_refused("--overwrite", GENERATE "-p fox -o a.mp4 --seed 1 --dry-run");
    assert_true(same_bytes("a.mp4", "kept"));
    assert_false(was_done(GENERATE "-p fox -o a.mp4 --restart"));

    ffmpeg("-y -i kept -vf negate a.mp4");
    run_refused("--overwrite", GENERATE "-p fox -o a.mp4");
    write_file("a.mp4", read_file("kept").data, read_file("kept").size - 9);
    run_refused("--overwrite", GENERATE "-p fox -o a.mp4");
    assert_false(was_done(GENERATE "-p fox -o a.mp4 --overwrite"));
    assert_true(same_bytes("a.mp4", "kept"));
}

static void a_file_of_the_users_is_kept_unless_it_is_empty(void **state)
{
    (void)state;
    ffmpeg("-f lavfi -i testsrc=size=64x32 -frames:v 5 holiday.mp4");
    run_refused("holiday.mp4 exists, and is a clip", GENERATE "-p fox -o holiday.mp4");
    run_refused("holiday.mp4 exists, and is a clip",
                GENERATE "-p fox --dry-run --json holiday.mp4");
    write_text("b.safetensors", "notes");
    run_refused("is another file", GENERATE "-p fox -o b.safetensors");
    write_text("b.safetensors", "");
    run_ok(GENERATE "-p fox -o b.safetensors");
}

static void latents_and_decoded_clips_follow_the_same_rule(void **state)
{
    (void)state;
#define WITH_LATENTS GENERATE "-p fox -o c.safetensors --save-latents latents"
#define DECODE "decode -d models -o c.safetensors --latents "
    run_ok(GENERATE "-p fox -o c.safetensors");
    assert_false(was_done(WITH_LATENTS));
    assert_true(was_done(WITH_LATENTS));
    run_refused("latents exists", GENERATE "-p wolf -o d.safetensors --save-latents latents");
    run_ok("synth --request -W 32 -H 32 --frames 5 -o request");
    run_refused("latents exists",
                "denoise --diffusion-model " SMALL_DIT " --request request -o latents");
#define DENOISE "denoise --diffusion-model " SMALL_DIT " --request request --steps 1 -o bare"
    run_ok(DENOISE);
    run_refused("--overwrite", DENOISE " --steps 2");
    run_refused("bare exists", "synth -o bare");
    run_ok(DENOISE " --steps 2 --overwrite");

    assert_true(was_done(DECODE "latents"));
    rewrite("latents", "edited", EDITS(SET("video", 2)));
    run_refused("--overwrite", DECODE "edited");
    assert_false(was_done(DECODE "edited --overwrite"));
    const file_bytes whole = read_file("latents");
    memset(whole.data + whole.size / 2, 0, (size_t)(whole.size - whole.size / 2));
    write_file("half", whole.data, whole.size);
    run_refused("an unfinished copy", DECODE "half --overwrite");
    run_refused("which decode does not run", DECODE "latents --device cpu --precision int8");
}

static void no_output_replaces_a_model_or_a_tokenizer(void **state)
{
    (void)state;
    static const char *const writers[] = {
        GENERATE "-p fox " ANEW "-o e.safetensors --json",
        GENERATE "-p fox " ANEW "-o e.safetensors --save-latents",
        "denoise --diffusion-model " SMALL_DIT " --request request --overwrite -o",
        "convert " SMALL_DIT " --format fp8 -o",
        "synth -o",
        "synth --request -o",
        "doctor --json",
    };
    static const char *const files[] = {
        "model.safetensors",           "lora",        "cut.gguf", "model.ckpt",
        "models/tokenizer/merges.txt", "renamed.json"};
    copy_file("fixtures/dit/comfy.safetensors", "model.safetensors");
    copy_file("fixtures/dit/quantised/lora.safetensors", "lora");
    write_text("cut.gguf", "GGUF");
    write_text("model.ckpt", "PK\x03\x04");
    write_text("renamed.json", "{\"version\": \"1.0\", \"added_tokens\": []}");
    for (size_t f = 0; f < DF_COUNT(files); f++) {
        copy_file(files[f], "kept");
        for (size_t w = 0; w < DF_COUNT(writers); w++)
            run_refused(NEVER, "%s %s", writers[w], files[f]);
        assert_true(same_bytes(files[f], "kept"));
    }
    run_refused(NEVER, GENERATE "-p fox " ANEW "-o model.safetensors");
    run_refused(NEVER, "convert model.safetensors --format fp8 -o " SMALL_DIT);
}

static void a_synthetic_set_replaces_only_its_own_files(void **state)
{
    (void)state;
    run_ok("synth --part all --blocks 1 -o set");
    run_ok("synth --part all --blocks 1 -o set --seed 1");
    copy_file("model.safetensors", "set/diffusion_models/synthetic_dit.safetensors");
    run_refused(NEVER, "synth --part all -o set");
    write_text("set/tokenizer/vocab.json", "{}");
    run_refused("not a synthetic one", "synth --part all -o set");
}

static bool start_another(void *user, const df_progress *progress)
{
    if (progress->step != 2 || *(bool *)user)
        return true;
    *(bool *)user = true;
    copy_file("f.safetensors.state.safetensors", "kept");
    run_refused("another run is making", GENERATE "-p wolf " ANEW "-o ./f.safetensors");
    run_refused("another run is making", "decode -d models --latents latents -o f.safetensors");
    run_refused("another run is making",
                "denoise --diffusion-model " SMALL_DIT " --request request -o f.safetensors");
    assert_true(same_bytes("f.safetensors.state.safetensors", "kept"));
    return true;
}

static void an_output_is_one_runs_alone(void **state)
{
    (void)state;
    bool tried = false;
    df_options *options = options_from(DF_TASK_GENERATE, SMALL "--steps 2");
    assert_ok(df_generate("models", "fox", "f.safetensors", options,
                          &(df_observer){&tried, start_another}, NULL, &test_error));
    df_options_free(options);
    assert_true(tried);
    assert_null(find_files(".ditfuse*")[0]);
}

static bool bring_file(void *source, const df_progress *progress)
{
    if (progress->step == 1)
        copy_file(source, "g.safetensors");
    return true;
}

static void what_comes_to_the_output_during_the_run_is_kept(void **state)
{
    (void)state;
    static char arrivals[][24] = {"c.safetensors", "model.safetensors"};
    for (int i = 0; i < 2; i++) {
        df_options *options = options_from(DF_TASK_GENERATE, i ? SMALL "--overwrite" : SMALL);
        check_status(df_generate("models", "bear", "g.safetensors", options,
                                 &(df_observer){arrivals[i], bring_file}, NULL, &test_error),
                     DF_FAILED, "during the run", __FILE__, __LINE__);
        df_options_free(options);
        assert_true(same_bytes("g.safetensors", arrivals[i]));
        assert_int_equal(remove("g.safetensors"), 0);
        assert_holds(run_ok(GENERATE "-p bear -o g.safetensors").err, "resuming after step 1");
        assert_int_equal(remove("g.safetensors"), 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_same_clip_is_done_and_another_is_refused),
        cmocka_unit_test(a_file_of_the_users_is_kept_unless_it_is_empty),
        cmocka_unit_test(latents_and_decoded_clips_follow_the_same_rule),
        cmocka_unit_test(no_output_replaces_a_model_or_a_tokenizer),
        cmocka_unit_test(a_synthetic_set_replaces_only_its_own_files),
        cmocka_unit_test(an_output_is_one_runs_alone),
        cmocka_unit_test(what_comes_to_the_output_during_the_run_is_kept),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
