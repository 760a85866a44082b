/* The sampler's saved state, through `denoise`. */
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/hash.h"
#include "base/user_folder.h"
#include "ditfuse/ditfuse.h"
#include "support/program.h"
#include "support/tensors.h"

#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define REQUEST "fixtures/dit/first.request.safetensors"
#define DENOISE "denoise --overwrite --diffusion-model " MODEL " --request " REQUEST " --steps 5 "
#define STATE "out.state.safetensors"

static bool die_in_step(void *step, const df_progress *progress)
{
    if (progress->step == *(int *)step)
        raise(SIGKILL);
    return true;
}

static void kill_with(int step, const char *option, const char *value)
{
    const pid_t child = fork();
    if (child == 0) {
        df_options *options = NULL;
        df_options_new(DF_TASK_DENOISE, &options, NULL);
        df_options_set(options, "steps", "5", NULL);
        df_options_set(options, "overwrite", NULL, NULL);
        df_options_set(options, option, value, NULL);
        step++;
        df_denoise(MODEL, REQUEST, "out", options, &(df_observer){&step, die_in_step}, NULL, NULL);
        _exit(0);
    }
    assert_int_equal(wait_for_program(child), -SIGKILL);
}

static void kill_after(int step, const char *sampler)
{
    kill_with(step, "sampler", sampler);
}

static void sparse_settings_must_be_the_same(void **state)
{
    (void)state;
    static const char *const cases[][2] = {{"--sparse-tau 1.3", "sparse_tau"},
                                           {"--sparse-rule exact", "sparse_rule"},
                                           {"--dense-steps 2", "dense_steps"},
                                           {"--dense-blocks 1", "dense_blocks"}};
    run_ok(DENOISE "-o whole --attention sol");
    kill_with(2, "attention", "sol");
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], DENOISE "-o out --attention sol %s", cases[i][0]);
    run_ok(DENOISE "-o out --attention sol --dense-steps 1");
    assert_true(same_bytes("out", "whole"));
}

static void a_run_killed_after_any_step_ends_as_an_unbroken_one(void **state)
{
    (void)state;
    static const char *const samplers[] = {"euler", "res_multistep", "renoise"};
    for (size_t i = 0; i < DF_COUNT(samplers); i++) {
        run_ok(DENOISE "-o whole --sampler %s", samplers[i]);
        /* The least memory tabulates the modulation a step at a time. */
        const int64_t least = least_budget(DENOISE "-o out --threads 1");
        for (int step = 0; step < 5; step++) {
            unlink("out");
            kill_after(step, samplers[i]);
            const json_t *report =
                run_report(DENOISE "-o out --sampler %s --threads 1 --max-memory %ld", samplers[i],
                           step % 2 ? least : DF_GIB);
            assert_int_equal(report_integer(report, "steps"), 5 - step);
            assert_int_equal(report_integer(report, "resumed_steps"), step);
            assert_true(same_bytes("out", "whole"));
            assert_null(find_files("out.*")[0]);
        }
    }
}

static void changed_settings_refuse_to_resume(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--steps 6", "steps (was 5, is 6)"},
        {"--sampler res_multistep", "sampler (was \"euler\", is \"res_multistep\")"},
        {"--shift-video 11", "shift_video"},
        {"--shift-audio 2", "shift_audio"},
        {"--sigmas 1,0.9,0.8,0.7,0.6,0", "sigmas"},
        {"--precision native", "precision"},
        {"--fusion off", "fusion"},
        {"--qkv-layout interleaved", "qkv_order"},
    };
    kill_after(2, "euler");
    copy_file(STATE, "kept");
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        run_refused(cases[i][1], DENOISE "-o out %s", cases[i][0]);
    rewrite(MODEL, "model", EDITS(SET("blocks.1.mlp.fc2.weight", 0.5f)));
    run_refused("changed: diffusion_model.",
                "denoise --overwrite --diffusion-model model --request " REQUEST
                " --steps 5 -o out");
    rewrite(REQUEST, "request", EDITS(SET("first_frame", 0.5f)));
    run_refused("changed: request.", "denoise --overwrite --diffusion-model " MODEL
                                     " --request request --steps 5 -o out");
    assert_true(same_bytes(STATE, "kept"));

    copy_file(MODEL, "model");
    setenv("DITFUSE_CPU", "portable", 1);
    const outcome moved = run_ok("denoise --overwrite --diffusion-model model --request " REQUEST
                                 " --steps 5 -o out");
    unsetenv("DITFUSE_CPU");
    assert_holds(moved.err, "resuming after step 2 of 5");
}

static void a_damaged_or_newer_state_is_refused(void **state)
{
    (void)state;
    const struct {
        const char *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {"checksum", {SET("video", 0.25f)}},
        {"checksum", {DROP("audio")}},
        {"checksum", {METADATA("step", "3")}},
        {"checksum", {METADATA("settings", NULL)}},
        {"the settings in", {METADATA("settings", "{")}},
        {"does not match its own settings", {METADATA("steps", "7")}},
        {"format version", {METADATA("ditfuse.format_version", "3")}},
        {"is no saved state", {METADATA("ditfuse.format", "latents")}},
    };
    kill_after(2, "euler");
    copy_file(STATE, "kept");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite("kept", STATE, cases[i].edits);
        run_refused(cases[i].cause, DENOISE "-o out");
    }
    write_file(STATE, read_file("kept").data, read_file("kept").size - 1);
    run_refused("cannot resume", DENOISE "-o out");
    unlink(STATE);
}

static void only_restart_discards_a_state(void **state)
{
    (void)state;
    run_ok(DENOISE "-o whole");
    kill_after(2, "euler");
    kill_after(4, "euler"); /* which it reaches in two more steps */
    copy_file(STATE, "kept");
    run_refused("--restart", DENOISE "-o out --sampler res_multistep");
    run_refused("does not apply with --restart", DENOISE "-o out --resume --restart");
    assert_true(same_bytes(STATE, "kept"));
    assert_int_equal(report_integer(run_report(DENOISE "-o out --resume"), "resumed_steps"), 4);
    assert_true(same_bytes("out", "whole"));
    assert_holds(run_ok(DENOISE "-o out --resume").err, "warning: there is no saved state");

    write_text(STATE, "damaged");
    assert_int_equal(report_integer(run_report(DENOISE "-o out --restart"), "steps"), 5);
    assert_null(find_files("out.*")[0]);
}

static void a_trace_from_before_the_stop_must_be_this_runs_own(void **state)
{
    (void)state;
    kill_with(1, "save-trace", "own");
    kill_with(3, "save-trace", "own");
    run_ok(DENOISE "-o other --precision native --fusion off --save-trace stale");
    run_refused("--restart", DENOISE "-o out --save-trace stale");
    run_refused("--restart", DENOISE "-o out --save-trace own --trace-block 1");
    assert_holds(run_ok(DENOISE "-o out --save-trace own").err, "written before the run stopped");
}

/* Returns where the state of a run on the device `full` went. */
static const char *fall_back(void)
{
    static const char lead[] = "up to step 5 is saved in ";
    unlink("full");
    assert_int_equal(symlink("/dev/full", "full"), 0);
    const outcome result = run(DENOISE "-o full");
    assert_int_equal(result.status, DF_FAILED);
    assert_holds(result.err, "No space left");
    assert_holds(result.err, lead);
    unlink("full");
    const char *path = strstr(result.err, lead) + strlen(lead);
    return scratch_printf("%.*s", (int)strcspn(path, ";"), path);
}

static void a_state_that_cannot_go_beside_the_output_is_kept_and_the_furthest_wins(void **state)
{
    (void)state;
    run_ok(DENOISE "-o whole");
    const char *path = fall_back();
    assert_true(df_starts_with(path, getenv("DITFUSE_STATE_DIR")));
    kill_after(1, "euler");
    assert_int_equal(rename(STATE, "full.state.safetensors"), 0);
    assert_int_equal(report_integer(run_report(DENOISE "-o ./full"), "resumed_steps"), 5);
    assert_true(same_bytes("full", "whole"));
    assert_false(df_path_exists(path) || df_path_exists("full.state.safetensors"));
}

/* The first release named it by the working folder and the output as it was typed. */
static void a_state_in_the_cache_folder_is_found(void **state)
{
    (void)state;
    char here[PATH_MAX], folder[PATH_MAX];
    assert_true(df_working_folder(here));
    assert_ok(df_user_folder_make(DF_CACHE_FOLDER, "states", folder, &test_error));
    const df_digest key = df_digest_add_text(df_digest_add_text((df_digest){{0}}, here), "out");
    const char *path =
        scratch_printf("%s%.32s.state.safetensors", folder, df_digest_text(&key).text);
    kill_after(3, "euler");
    rewrite(STATE, path, EDITS(METADATA("sources", NULL)));
    unlink(STATE);
    kill_after(4, "euler");
    assert_false(df_path_exists(path));
    assert_int_equal(report_integer(run_report(DENOISE "-o out"), "resumed_steps"), 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_run_killed_after_any_step_ends_as_an_unbroken_one),
        cmocka_unit_test(sparse_settings_must_be_the_same),
        cmocka_unit_test(changed_settings_refuse_to_resume),
        cmocka_unit_test(a_damaged_or_newer_state_is_refused),
        cmocka_unit_test(only_restart_discards_a_state),
        cmocka_unit_test(a_state_that_cannot_go_beside_the_output_is_kept_and_the_furthest_wins),
        cmocka_unit_test(a_trace_from_before_the_stop_must_be_this_runs_own),
        cmocka_unit_test(a_state_in_the_cache_folder_is_found),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
