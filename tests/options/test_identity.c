/* The option table's flags say what each option really does. */
#include <string.h>

#include "options/identity.h"
#include "options/table.h"
#include "support/resident.h"
#include "support/vsa.h"

#define REQUEST "fixtures/dit/frames124_landscape.request.safetensors"
#define DENOISE "denoise --overwrite --diffusion-model %s --request " REQUEST " --steps 3 "
#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define VSA "--recipe none --attention vsa "
#define SOL "--attention sol --dense-blocks 0 --dense-steps 0 "

/* Every option of `denoise` that names no file needs a row: a setting in which it matters, and a
 * value other than its default. */
static const char *const trials[][3] = {
    {"overwrite", "", ""},
    {"restart", "", ""},
    {"resume", "", ""},
    {"allow-zeros", "", ""},
    {"recipe", "", "dmad"},
    {"steps", "", "2"},
    {"sampler", "", "res_multistep"},
    {"schedule", "", "simple"},
    {"cond-strength-video", "", "0.5"},
    {"cond-strength-audio", "", "0.5"},
    {"shift-video", "", "5"},
    {"shift-audio", "", "5"},
    {"sigmas", "", "1,0.5,0.1,0"},
    {"step-cache", "", "9"},
    {"step-cache-audio", "--step-cache 9 ", "0.001"},
    {"step-cache-warmup", "--step-cache 9 ", "1"},
    {"step-cache-run", "--step-cache 9 ", "1"},
    {"lora", "", "fixtures/dit/quantised/lora.safetensors"},
    {"lora-alpha", "--lora fixtures/dit/quantised/lora.safetensors ", "3"},
    {"lora-qkv-layout", "--lora fixtures/dit/quantised/lora.safetensors ", "interleaved"},
    {"lora-allow-unused", "--lora fixtures/dit/quantised/lora.safetensors ", ""},
    {"trace-step", "--save-trace trace ", "1"},
    {"trace-block", "--save-trace trace --trace-step 1 ", "1"},
    {"device", "", "cpu"},
    {"cuda-paths", "", "none"},
    {"spot-checks", SOL, "off"},
    {"fast", "", ""},
    {"precision", "", "native"},
    {"fusion", "", "off"},
    {"attention", "", "int8"},
    {"qk-layout", "", "token"},
    {"mlp-chunk", "", "7"},
    {"query-chunk", "", "64"},
    {"sparse-tau", SOL, "-5"},
    {"sparse-rule", SOL, "exact"},
    {"dense-steps", SOL, "2"},
    {"dense-blocks", SOL, "1"},
    {"vsa-sparsity", VSA, "0.5"},
    {"tuned", "", "off"},
    {"qkv-layout", "", "interleaved"},
    {"max-memory", "", "64M"},
    {"max-vram", "", "1G"},
    {"threads", "", "1"},
    {"ranks", "", "off"},
};

static bool stop_at_second_step(void *user, const df_progress *progress)
{
    (void)user;
    return progress->step < 2;
}

static void leave_a_state(const char *model, const char *words)
{
    df_options *options =
        options_from(DF_TASK_DENOISE, scratch_printf("--steps 3 --overwrite --restart %s", words));
    assert_int_equal(df_denoise(model, REQUEST, "stopped", options,
                                &(df_observer){NULL, stop_at_second_step}, NULL, &test_error),
                     DF_CANCELLED);
    df_options_free(options);
}

/* So a resumed run is refused, or else ends as one that had the new value all along. */
static void resume_knows_every_option_that_changes_the_result(void **state)
{
    (void)state;
    write_gated(MODEL, "gated");
    for (const df_option *o = df_option_table; o < df_option_table + df_option_count; o++) {
        if (!(o->tasks >> DF_TASK_DENOISE & 1) || o->flags & (DF_READS_FILE | DF_WRITES_FILE))
            continue;
        size_t i = 0;
        while (i < DF_COUNT(trials) && strcmp(trials[i][0], o->info.name) != 0)
            i++;
        require(i < DF_COUNT(trials), "--%s needs a row of trials", o->info.name);
        const char *changed = scratch_printf("%s--%s %s", trials[i][1], trials[i][0], trials[i][2]);
        const char *model = strcmp(trials[i][1], VSA) == 0 ? "gated" : MODEL;
        leave_a_state(model, trials[i][1]);
        const outcome resumed = run(DENOISE "%s -o stopped", model, changed);
        if (resumed.status == DF_BAD_INPUT && strstr(resumed.err, "the settings have changed"))
            continue;
        require(resumed.status == DF_OK && !(o->flags & DF_CHANGES_RESULT), "%s: %s", changed,
                resumed.err);
        run_ok(DENOISE "%s -o whole", model, changed);
        require(same_bytes("stopped", "whole"), "--%s changes the result, and lacks the flag",
                o->info.name);
    }
}

static const char *identity_of(const char *words, unsigned with)
{
    df_options *options = options_from(DF_TASK_GENERATE, words);
    json_t *identity =
        scratch_keep(json_pack("{s:o}", "it", df_options_identity(options, with, 0)));
    df_options_free(options);
    return report_dump(identity, "it");
}

/* Saved files hold these, so a new option must not show at its default. */
static void the_default_identity_is_that_of_the_first_release(void **state)
{
    (void)state;
    assert_string_equal(identity_of("", DF_CHANGES_RESULT),
                        "{'attention': 'exact', 'fusion': 'on', 'precision': 'auto', 'sampler': "
                        "'euler', 'shift_audio': 3.0, 'shift_video': 12.0, 'steps': 20}");
    assert_string_equal(identity_of("--threads 1 --seed 3", DF_CHANGES_ENCODING),
                        "{'fusion': 'on', 'precision': 'auto'}");
    assert_lacks(identity_of("", DF_CHANGES_BLOCK), "mlp_chunk");
    assert_holds(identity_of("--mlp-chunk 64", DF_CHANGES_BLOCK), "'mlp_chunk': 64");
}

/* Or a saved file could name an output, or a plug-in to run. */
static void no_option_that_a_trace_sets_names_a_file(void **state)
{
    (void)state;
    for (const df_option *o = df_option_table; o < df_option_table + df_option_count; o++)
        if (o->flags & DF_CHANGES_BLOCK)
            assert_true(o->type->describe && o->type != &df_lora_type && o->type != &df_text_type);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resume_knows_every_option_that_changes_the_result),
        cmocka_unit_test(the_default_identity_is_that_of_the_first_release),
        cmocka_unit_test(no_option_that_a_trace_sets_names_a_file),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
