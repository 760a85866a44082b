/* A prompt that speaks of a LoRA or an input that the job lacks is refused before the work. */
#include "pipeline/prompt_tags.h"
#include "support/small_models.h"

#define JOB SMALL_CLIP "--dry-run "

static df_status check(const char *prompt)
{
    const df_scene scene = {
        prompt, .count = 3,
        .shown = {{DF_SHOWN_VIDEO, .has_sound = true}, {DF_SHOWN_IMAGE}, {DF_SHOWN_SOUND}}};
    return df_prompt_check_tags(&scene, &test_error);
}

static void tags_need_their_inputs(void **state)
{
    (void)state;
    assert_ok(check("<Picture 1> meets <Video 1>, to <Audio 1> and <Audio 2>"));
    assert_ok(check("a < b, <Pictures 2>, <Picture two>, <Picture 2, <lorax> and <"));
    static const char *const cases[][2] = {
        {"<Picture 1> and <Picture 2>", "has <Picture 2>, but 1 picture was given"},
        {"< picture2 >", "has < picture2 >, but"},
        {"<<Video 0>", "has <Video 0>, but 1 film was given"},
        {"<Audio 3>", "but 2 sounds were given"},
        {"<Audio 99999999999999999999>", "--literal-prompt"},
        {"a fox <LoRA:turbo:0.8>", "give --lora "},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_refused(check(cases[i][0]), cases[i][1]);
}

static void every_prompt_of_a_job_is_checked(void **state)
{
    (void)state;
    write_text("one.txt", "<Picture 1>");
    write_text("two.txt", "<Picture 1>\n<Picture 2>\n");
    run_refused("0 pictures were given", JOB "--prompt-file one.txt");
    run_ok(JOB "--prompt-file one.txt --last-frame wide.png");
    run_refused("prompt 2: the prompt has <Picture 2>",
                SMALL_CLIP "--prompts two.txt --first-frame wide.png -o c.safetensors");
    run_ok(JOB "--prompts two.txt --literal-prompt");
}

static void a_typed_prompt_is_text_too(void **state)
{
    (void)state;
    run_refused("the prompt: line 1 holds the control character U+001B", JOB "-p \x1b[0mfox");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tags_need_their_inputs),
        cmocka_unit_test(every_prompt_of_a_job_is_checked),
        cmocka_unit_test(a_typed_prompt_is_text_too),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
