/* The commands' guarantees hold in the formats beside MP4. */
#include <string.h>
#include <unistd.h>

#include "support/resident.h"
#include "support/small_models.h"
#include "support/tensors.h"

#define CLIP "generate -d models -p private -W 32 -H 32 --frames 5 --steps 1 "
#define DECODE "decode -d models --latents z "

static int enter(void **state)
{
    scratch_enter(state);
    run_ok("synth --part all -o models");
    run_ok(CLIP "--save-latents z -o raw.safetensors");
    return 0;
}

static void a_wav_is_the_sound_alone(void **state)
{
    (void)state;
    const json_t *report = run_report(DECODE "-o a.wav");
    assert_lacks(report_dump(report, "plan/stages"), "decoding video");
    const tensor *want = tensors_get(tensors_load("raw.safetensors"), "waveform");
    const file_bytes file = read_file("a.wav");
    const int64_t samples = want->count / 2;
    for (int64_t i = 0; i < want->count; i++)
        assert_memory_equal(file.data + file.size - 4 * (want->count - i),
                            (const float *)want->data + i % 2 * samples + i / 2, sizeof(float));
    assert_holds(run_ok(CLIP "-o a.wav").err, "is this clip already");
    run_refused("--quality does not apply to WAV", DECODE "--quality low -o b.wav");
}

static void another_quality_is_other_work(void **state)
{
    (void)state;
    run_ok(DECODE "--quality low -o a.gif");
    assert_null(memmem(read_file("a.gif").data, (size_t)read_file("a.gif").size, "private", 7));
    assert_holds(run_ok(DECODE "--quality low -o a.gif").err, "is this clip already");
    run_refused("at another quality", DECODE "-o a.gif");
}

static void numbered_pngs_are_one_output(void **state)
{
    (void)state;
    make_folder("f");
    run_ok(CLIP "--count 1 --embed-settings -o f/%%d.png");
    assert_string_equal(list_folder("f"), "001-1.png 001-2.png 001-3.png 001-4.png 001-5.png ");
    run_ok("generate -d models --from f/001-3.png -o again.safetensors");
    assert_true(same_bytes("again.safetensors", "raw.safetensors"));
    assert_holds(run_ok(DECODE "--embed-settings -o f/001-%%d.png").err, "is this clip already");
    run_refused("would replace an input",
                CLIP "--first-frame f/001-5.png --overwrite -o f/001-%%d.png");
    assert_int_equal(rename("f/001-2.png", "f/001-1002.png"), 0);
    run_refused("--overwrite", DECODE "--embed-settings -o f/001-%%d.png");
    copy_file(SMALL_AUDIO, "f/001-2.png");
    run_refused("never replaced", DECODE "--overwrite -o f/001-%%d.png");
    run_refused("this clip has 5 frames", CLIP "-o one.png");
}

static bool stop_decoding(void *user, const df_progress *progress)
{
    (void)user;
    return strcmp(progress->stage, "decoding video") != 0;
}

/* What a kill among the renames leaves: the last step's state, and some of the frames. */
static void some_of_the_clip_s_own_pngs_are_completed(void **state)
{
    (void)state;
    make_folder("g");
    df_options *options = options_from(DF_TASK_GENERATE, "-W 32 -H 32 --frames 5 --steps 1");
    assert_int_equal(df_generate("models", "private", "g/%d.png", options,
                                 &(df_observer){NULL, stop_decoding}, NULL, &test_error),
                     DF_CANCELLED);
    df_options_free(options);
    run_ok(DECODE "-o whole%%d.png");
    copy_file("whole1.png", "g/1.png");
    copy_file("whole3.png", "g/3.png");
    run_refused("--overwrite", CLIP "--seed 1 --restart -o g/%%d.png");
    assert_holds(run_ok(CLIP "-o g/%%d.png").err, "resuming after step 1 of 1");
    assert_string_equal(list_folder("g"), "1.png 2.png 3.png 4.png 5.png ");
    assert_true(same_bytes("g/5.png", "whole5.png"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_wav_is_the_sound_alone),
        cmocka_unit_test(another_quality_is_other_work),
        cmocka_unit_test(numbered_pngs_are_one_output),
        cmocka_unit_test(some_of_the_clip_s_own_pngs_are_completed),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
