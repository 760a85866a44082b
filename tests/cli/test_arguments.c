/* Commands, options, output paths and the environment. */
#include <signal.h>
#include <sys/resource.h>

#include "ditfuse/ditfuse.h"
#include "support/program.h"

#define INPUTS "denoise --overwrite --diffusion-model m --request r "
#define DENOISE INPUTS "-o out "

static int copy_inputs(void **state)
{
    scratch_enter(state);
    copy_file("fixtures/dit/comfy_pruned.safetensors", "m");
    copy_file("fixtures/dit/tiny.request.safetensors", "r");
    return 0;
}

static void help_lists_every_command_and_option(void **state)
{
    (void)state;
    static const char *const commands[] = {
        [DF_TASK_DENOISE] = "denoise",
        [DF_TASK_INSPECT] = "inspect",
        [DF_TASK_SYNTH_MODEL] = "synth",
        [DF_TASK_SYNTH_REQUEST] = "synth --request",
        [DF_TASK_OP_LINEAR] = "op linear",
        [DF_TASK_OP_ATTENTION] = "op attention",
        [DF_TASK_PROFILE_BLOCK] = "profile block",
    };
    const char *overview = run_ok("--help").out;
    for (size_t task = 0; task < DF_COUNT(commands); task++) {
        const char *help = run_ok("%s --help", commands[task]).out;
        assert_holds(overview, scratch_printf("\n  %s ", commands[task]));
        assert_holds(help, scratch_printf("Usage: ditfuse %s ", commands[task]));
        const df_option_info *info;
        for (size_t i = 0; (info = df_option_at((df_task)task, i)) != NULL; i++)
            assert_holds(help, scratch_printf("\n  --%s ", info->name));
    }
    assert_string_equal(run_ok("--version").out, scratch_printf("ditfuse %s\n", df_version()));
    const outcome bare = run("%s", "");
    assert_int_equal(bare.status, DF_BAD_INPUT);
    assert_holds(bare.err, "Usage: ditfuse COMMAND");
}

static void bad_usage_is_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"denois", "unknown command: denois"},
        {"op", "unknown command: op"},
        {"op convolution", "unknown command: op convolution"},
        {"inspect", "inspect needs PATH"},
        {"inspect m r", "unexpected argument 'r'"},
        {"denoise --overwrite --request r -o out", "needs --diffusion-model"},
        {INPUTS, "needs --output"},
        {INPUTS "-o", "--output needs a value"},
        {INPUTS "-o -q", "--output needs a value"},
        {INPUTS "--output=", "--output needs a value"},
        {INPUTS "--json -o out", "--json needs a value"},
        {DENOISE "--request r", "--request is given twice"},
        {DENOISE "extra", "unexpected argument 'extra'"},

        {DENOISE "--stpes 4", "unknown option --stpes; did you mean --steps?"},
        {DENOISE "--max_memory 1G", "did you mean --max-memory?"},
        {DENOISE "--guidance 7", "unknown option --guidance"},
        {DENOISE "-x", "unknown option -x"},
        {DENOISE "--seed 1", "--seed does not apply to denoise"},
        {DENOISE "-W 64", "--width does not apply to denoise"},
        {"inspect m --threads 1", "--threads does not apply to inspect"},
        {"inspect r --qkv-layout planar", "not a DiT"},
        {"synth -o out --frames 5", "--frames does not apply to synth"},
        {"synth --request -o out --format nvfp4", "--format does not apply to synth --request"},
        {"synth --request -o out --still --frames 5", "--frames does not apply with --still"},

        {DENOISE "--steps", "--steps needs a value"},
        {DENOISE "--steps --threads 1", "--steps needs a value"},
        {DENOISE "--steps 0", "--steps 0: it must be a whole number from 1"},
        {DENOISE "--steps -4", "--steps -4"},
        {DENOISE "--steps 4.5", "--steps 4.5"},
        {DENOISE "--steps=", "--steps"},
        {DENOISE "--steps 99999999999999999999", "whole number"},
        {DENOISE "--threads 0", "--threads 0"},
        {DENOISE "--mlp-chunk 0", "--mlp-chunk 0"},
        {DENOISE "--sampler ddim", "euler|res_multistep"},
        {DENOISE "--precision fp8", "--precision fp8"},
        {DENOISE "--attention sage3", "--attention sage3"},
        {DENOISE "--device cuda", "NVIDIA's driver"},
        {DENOISE "--device gpu", "unknown device"},
        {DENOISE "--fusion on,-rope", "unknown fusion '-rope'"},
        {DENOISE "--shift-video 0", "--shift-video 0"},
        {DENOISE "--shift-audio nan", "--shift-audio nan"},
        {DENOISE "--shift-audio 3,5", "--shift-audio 3,5"},
        {DENOISE "--sigmas 1,0.5", "the last is 0"},
        {DENOISE "--sigmas 0", "N + 1 sigmas"},
        {DENOISE "--sigmas 1,0.5,0.5,0", "must fall"},
        {DENOISE "--sigmas 14.6,1,0", "at most 1"},
        {DENOISE "--sigmas 1,,0", "commas"},
        {DENOISE "--sigmas 1,0.99999999999,0", "equal in float32"},
        {DENOISE "--sigmas 1,0.5,0 --steps 3", "make 2 steps, but --steps is 3"},
        {DENOISE "--max-memory lots", "a size such as 12G"},
        {DENOISE "--max-memory -1G", "a size such as 12G"},
        {DENOISE "--max-memory 12", "did you mean 12G?"},
        {DENOISE "--max-vram 7.5", "did you mean 7.5G?"},
        {DENOISE "--max-vram 24576", "did you mean 24576M?"},
        {DENOISE "--max-memory 1048576", "is 1.0 MiB, and the minimum"},
        {"synth -o out --format fp3", "--format fp3"},
        {"synth -o out --seed -1", "--seed -1"},
        {"synth -o out --seed 18446744073709551616", "2^64 - 1"},
        {"synth --request -o out -W 0", "--width 0"},
        {"synth --request -o out -H -32", "--height -32"},
        {"synth --request -o out --frames 10000000", "--frames 10000000"},
        {"synth --request -o out --frames 10001", "a request has at most 10000"},
        {"profile attention --frames 1000000", "a request has at most 10000"},
        {"synth --request -o out -W 16384 -H 16384 --frames 10000", "rows; the limit is"},

        {INPUTS "-o m", "is never replaced"},
        {INPUTS "-o ./r", "would replace an input"},
        {DENOISE "--json r", "would replace an input"},
        {DENOISE "--json ./out", "--json and -o both name"},
        {INPUTS "-o absent/out", "cannot write absent/out"},
        {DENOISE "--json absent/report", "cannot write absent/report"},
        {INPUTS "-o .", "it is a folder"},
        {"synth -o .", "it is a folder"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_lacks(run_refused(cases[i][1], "%s", cases[i][0]).err, "denoising");
    assert_true(same_bytes("m", "fixtures/dit/comfy_pruned.safetensors"));
    assert_true(same_bytes("r", "fixtures/dit/tiny.request.safetensors"));
}

static void values_may_be_spelt_in_several_ways(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"--steps=3", "steps", "3"},
        {"--max-memory 1.5G", "memory/budget_bytes", "1610612736"},
        {"--max-memory 800MiB", "memory/budget_bytes", "838860800"},
        {"--max-memory 2gb", "memory/budget_bytes", "2147483648"},
        {"--device cpu", "environment/device", "'cpu'"},
        {"--fusion off,swiglu", "environment/options/fusion", "'off,swiglu'"},
        {"--fusion -ada_norm,-qk_rope,-swiglu,-quantise", "environment/options/fusion",
         "'off,gated_residual,attention_prep,epilogue,regions'"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++)
        assert_string_equal(report_dump(run_report(DENOISE "%s", cases[i][0]), cases[i][1]),
                            cases[i][2]);
    copy_file("r", "-r");
    assert_holds(run_ok("inspect -- -r").out, "a request");
    assert_string_equal(report_text(run_report(INPUTS "-o caf\xe9"), "output"), "caf?");
}

static void the_environment_caps_the_instruction_set(void **state)
{
    (void)state;
    static const char *const caps[][2] = {
        {"portable", "portable"},
        {"avx2", "portable avx2"},
        {"avx512", "portable avx2 avx512-vnni"},
        {"avx512-bf16", "portable avx2 avx512-vnni avx512-bf16"},
        {"amx", "portable avx2 avx512-vnni avx512-bf16 amx"},
    };
    for (size_t i = 0; i < DF_COUNT(caps); i++) {
        setenv("DITFUSE_CPU", caps[i][0], 1);
        assert_holds(caps[i][1], report_text(run_report(DENOISE), "environment/instruction_set"));
    }
    setenv("DITFUSE_CPU", "sse2", 1);
    run_refused("DITFUSE_CPU is sse2", DENOISE);
    unsetenv("DITFUSE_CPU");
}

static void a_full_disk_fails_without_harm(void **state)
{
    (void)state;
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    /* The limit applies to this process too, whose own output may be a long file. */
    signal(SIGXFSZ, SIG_IGN);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, usual.rlim_max}), 0);
    run_failing(DF_FAILED, "File too large", DENOISE "-q");
    run_failing(DF_FAILED, "File too large", "synth -o out");
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(help_lists_every_command_and_option),
        cmocka_unit_test(bad_usage_is_refused),
        cmocka_unit_test(values_may_be_spelt_in_several_ways),
        cmocka_unit_test(the_environment_caps_the_instruction_set),
        cmocka_unit_test(a_full_disk_fails_without_harm),
    };
    return cmocka_run_group_tests(tests, copy_inputs, scratch_leave);
}
