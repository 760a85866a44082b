/* Whatever stops `generate`, finishing later gives the bytes of an unbroken run. */
#include <math.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/process.h"
#include "ditfuse/ditfuse.h"
#include "support/small_models.h"
#include "support/tensors.h"

#define JOB SMALL_CLIP "-p fox --first-frame wide.png "
#define RAW "raw.safetensors"
#define STATE RAW ".state.safetensors"

typedef struct stop {
    const char *stage;
    int step;
} stop;

static bool die_there(void *user, const df_progress *progress)
{
    const stop *s = user;
    if (strcmp(progress->stage, s->stage) == 0 && progress->step == s->step)
        raise(SIGKILL);
    return true;
}

static void kill_at(stop where, const char *output)
{
    static const char *const settings[][2] = {{"width", "64"},
                                              {"height", "32"},
                                              {"frames", "22"},
                                              {"steps", "3"},
                                              {"first-frame", "wide.png"}};
    const pid_t child = fork();
    if (child == 0) {
        df_options *options = NULL;
        df_options_new(DF_TASK_GENERATE, &options, NULL);
        for (size_t i = 0; i < DF_COUNT(settings); i++)
            df_options_set(options, settings[i][0], settings[i][1], NULL);
        df_generate("models", "fox", output, options, &(df_observer){&where, die_there}, NULL,
                    NULL);
        _exit(0);
    }
    assert_int_equal(wait_for_program(child), -SIGKILL);
}

static void a_killed_run_resumes(void **state)
{
    (void)state;
    static const stop stops[] = {{"denoising", 2}, {"denoising", 3}, {"decoding audio"}};
    run_ok(JOB ANEW "-o whole.mp4");
    for (size_t i = 0; i < DF_COUNT(stops); i++) {
        kill_at(stops[i], "clip.mp4");
        const outcome result = run_ok(JOB "-o clip.mp4");
        assert_holds(result.err, scratch_printf("resuming after step %zu of 3", i + 1));
        assert_true(same_bytes("clip.mp4", "whole.mp4"));
        assert_null(find_files("clip.mp4.*")[0]);
        unlink("clip.mp4");
    }
}

static void changed_settings_refuse_to_resume(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"-p dog --first-frame wide.png", "prompt (was \"fox\", is \"dog\")"},
        {"-p fox --first-frame wide.png --seed 1", "seed"},
        {"-p fox --first-frame wide.png -W 96", "width (was 64, is 96)"},
        {"-p fox --first-frame wide.png --frames 39", "frames"},
        {"-p fox --first-frame wide.png --llm text", "changed: llm."},
        {"-p fox --first-frame wide.png --vae vae", "changed: vae."},
        {"-p fox --first-frame tall.png", "changed: keyframes_or_references."},
        {"-p fox --last-frame wide.png", "changed: keyframes_or_references."},
        {"-p fox", "keyframes_or_references"},
    };
    rewrite(SMALL_TEXT, "text", EDITS(SET("model.layers.0.input_layernorm.weight", 3)));
    rewrite(SMALL_VIDEO, "vae", EDITS(SET("quant_conv.bias", 3)));
    kill_at((stop){"denoising", 2}, RAW);
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], SMALL_CLIP "-o " RAW " %s", cases[i][0]);
    unlink(STATE);
}

/* As for a state of the first release, which decoded JPEG with another library. */
static void inputs_that_were_decoded_otherwise_can_be_vouched_for(void **state)
{
    (void)state;
    run_ok(JOB ANEW "-o whole.safetensors");
    kill_at((stop){"denoising", 2}, RAW);
    tensor_file *saved = tensors_load(STATE);
    json_t *settings = scratch_keep(json_loads(report_text(saved->metadata, "settings"), 0, NULL));
    const char *older = scratch_replace(report_text(saved->metadata, "settings"),
                                        report_text(settings, "keyframes_or_references"), "other");
    rewrite(STATE, STATE, EDITS(METADATA("settings", older), METADATA("sources", NULL)));
    run_refused("--same-inputs", JOB "-o " RAW);
    run_refused("keyframes_or_references", SMALL_CLIP "-p fox --same-inputs -o " RAW);
    assert_holds(run_ok(JOB "--same-inputs -o " RAW).err, "resuming after step 1");
    assert_true(same_bytes(RAW, "whole.safetensors"));
}

/* Runs the command at the end of the error, in a shell, as a user would. */
static void finish(outcome failed)
{
    static const char lead[] = "finish with: ditfuse ";
    const char *command = strstr(failed.err, lead);
    require(failed.status == DF_FAILED && command, "exit status %d: %s", failed.status, failed.err);
    const char *line = scratch_printf("'%s' %s", DITFUSE_PROGRAM, command + strlen(lead));
    assert_ok(df_run_program((const char *[]){"/bin/bash", "-c", line, NULL}, &(df_buffer){0},
                             &test_error));
}

static void a_failing_encoder_leaves_the_command_that_finishes(void **state)
{
    (void)state;
    char real[PATH_MAX];
    assert_true(df_find_program("ffmpeg", real));
    run_ok(JOB ANEW "-o whole.mp4");
    write_text("it's\n$x.mp4", "older");
    fake_ffmpeg(
        scratch_printf("ls it*.state.safetensors >/dev/null 2>&1 && { echo broken >&2; exit 1; }\n"
                       "exec '%s' \"$@\"",
                       real));
    const outcome failed = run(JOB "--overwrite -o it's\n$x.mp4");
    fake_ffmpeg(NULL);
    assert_holds(failed.err, "broken");
    assert_string_equal(read_file("it's\n$x.mp4").data, "older");
    finish(failed);
    assert_true(same_bytes("it's\n$x.mp4", "whole.mp4"));
}

static void an_encoder_that_cannot_work_is_found_before_step_1(void **state)
{
    (void)state;
    fake_ffmpeg("exit 1");
    assert_lacks(run_refused("ffmpeg", SMALL_CLIP "-p fox -o clip.mp4").err, "plan:");
    fake_ffmpeg(NULL);
    rewrite(SMALL_VIDEO, "vae", EDITS(DROP("decoder.proj_out.weight")));
    assert_lacks(run_refused("proj_out", JOB "--vae vae -o clip.mp4").err, "plan:");
}

/* The limit leaves room for the state, but not for the frames. */
static void a_full_disk_leaves_the_command_that_finishes(void **state)
{
    (void)state;
    struct rlimit given;
    run_ok(JOB ANEW "-o whole.safetensors");
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &given), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){300 * DF_KIB, given.rlim_max}), 0);
    const outcome failed = run(JOB "-o clip.safetensors --audio-vae " SMALL_AUDIO);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &given), 0);
    assert_null(find_files("clip.safetensors")[0]);
    finish(failed);
    assert_true(same_bytes("clip.safetensors", "whole.safetensors"));
}

static void a_broken_decoder_can_be_replaced(void **state)
{
    (void)state;
    run_ok(SMALL_CLIP ANEW "-p fox -o whole.safetensors --save-latents latents");
    rewrite(SMALL_VIDEO, "vae", EDITS(SET("decoder.proj_out.bias", NAN)));
    const outcome failed = run(SMALL_CLIP "-p fox --vae vae -o mended.safetensors");
    assert_int_equal(failed.status, DF_FAILED);
    assert_holds(failed.err, "non-finite");
    assert_lacks(run_ok(SMALL_CLIP "-p fox -o mended.safetensors").err, "denoising");
    assert_true(same_bytes("mended.safetensors", "whole.safetensors"));
    run_ok("decode -d models --latents latents -o decoded.safetensors");
    assert_true(same_bytes("decoded.safetensors", "whole.safetensors"));
}

static void bad_latents_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"[24, F, H, W]", {PUT("video", DF_F32, 16, 7, 2, 4)}},
        {"5n + 2", {PUT("video", DF_F32, 24, 6, 2, 4)}},
        {"[2, 32, L]", {PUT("audio", DF_F32, 1, 32, 37)}},
        {"NaN", {SET("audio", NAN)}},
        {"latents have the tensors", {DROP("video")}},
        {"format version", {METADATA("ditfuse.format_version", "3")}},
    };
    run_ok(SMALL_CLIP ANEW "-p fox -o whole.safetensors --save-latents latents");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("latents", "bad", cases[i].edits);
        run_refused(cases[i].cause,
                    "decode -d models --allow-zeros --latents bad -o clip.safetensors");
    }
    rewrite("latents", "silent", EDITS(DROP("audio")));
    run_ok("decode --vae " SMALL_VIDEO " --latents silent -o silent.mp4");
    assert_int_equal(json_array_size(report_at(ffprobe("silent.mp4"), "streams")), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_killed_run_resumes),
        cmocka_unit_test(changed_settings_refuse_to_resume),
        cmocka_unit_test(inputs_that_were_decoded_otherwise_can_be_vouched_for),
        cmocka_unit_test(a_failing_encoder_leaves_the_command_that_finishes),
        cmocka_unit_test(an_encoder_that_cannot_work_is_found_before_step_1),
        cmocka_unit_test(a_full_disk_leaves_the_command_that_finishes),
        cmocka_unit_test(a_broken_decoder_can_be_replaced),
        cmocka_unit_test(bad_latents_are_refused),
    };
    return cmocka_run_group_tests(tests, enter_with_models, scratch_leave);
}
