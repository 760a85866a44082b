/* --kernel-plugin on the CPU. */
#include "support/lab.h"
#include "support/tensors.h"

#define IN_F32 LAB_DENOISE "--precision f32 "
#define PROFILE "profile block --preset tiny --heads 1 --rows 8 --threads 1 --iterations 1 "

static int enter(void **state)
{
    scratch_enter(state);
    return !copy_plugins();
}

static void the_example_runs_in_denoise_and_profile(void **state)
{
    (void)state;
    run_ok(IN_F32 "-o own");
    assert_holds(run_ok(IN_F32 "-o plugged --kernel-plugin example.so --threads 1").err,
                 "plug-in: example Q/K norm + RoPE (example.so) runs qk_norm_rope");
    require_close_latents("plugged", "own", 1e-5, "the example");
    assert_false(same_bytes("plugged", "own"));
    run_ok(IN_F32 "-o again --kernel-plugin example.so --threads 3 --qk-layout token");
    assert_true(same_bytes("again", "plugged"));
    const json_t *report = run_report(PROFILE "--kernel-plugin example.so");
    assert_string_equal(report_text(report, "environment/kernels/kernel_plugin/ops"),
                        "qk_norm_rope");
}

/* A fused kernel or a sparse block must not take the op away unseen. */
static void it_runs_in_every_kind_of_block_or_is_refused(void **state)
{
    (void)state;
    static const char *const modes[] = {"exact", "sage2", "int8",
                                        "sol --dense-steps 0 --dense-blocks 0",
                                        "sol-int8 --dense-steps 0 --dense-blocks 0"};
    setenv("RIGGED", "fail", 1);
    for (size_t i = 0; i < DF_COUNT(modes); i++)
        run_failing(DF_FAILED,
                    "blocks.0: attn_qk_rms_rope: the plug-in's kernel failed: it gave up",
                    LAB_DENOISE
                    "-o out --kernel-plugin rigged.so --fusion on,-attention_prep --attention %s",
                    modes[i]);
    run_refused("add -attention_prep to --fusion",
                LAB_DENOISE "-o out --kernel-plugin example.so --attention int8");
}

static void the_other_ops_follow_the_headers_contracts(void **state)
{
    (void)state;
    setenv("RIGGED", "others", 1);
    run_ok(IN_F32 "-o own");
    assert_holds(run_ok(IN_F32 "-o plugged --kernel-plugin rigged.so --fusion on,-epilogue "
                               "--threads 2 --query-chunk 7 --mlp-chunk 5")
                     .err,
                 "runs attention, ada_norm, gated_residual, swiglu");
    require_close_latents("plugged", "own", 1e-5, "the other ops");
    run_refused("add -epilogue to --fusion", PROFILE "--kernel-plugin rigged.so");
    assert_holds(run_ok(PROFILE "--kernel-plugin rigged.so --fusion on,-epilogue,-swiglu").err,
                 "its kernel for swiglu would never run");
}

static void a_wrong_plugin_is_refused_by_name(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"newer", "rigged.so: it was built for plug-in ABI 2, but this ditfuse has ABI 1"},
        {"empty", "from 1 to 64 kernels"},
        {"unknown-op", "a kernel for 'softmax'; a plug-in can replace qk_norm_rope, attention"},
        {"unknown-device", "the device 'metal'"},
        {"twice", "two kernels for qk_norm_rope on cuda"},
        {"incomplete", "its kernel 1 lacks"},
        {"gpu-only", "rigged.so: it has no kernel for cpu, only for --device cuda"},
        {"refuse", "it refuses attn_qk_rms_rope: it is the wrong day"},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        setenv("RIGGED", cases[i][0], 1);
        run_refused(cases[i][1], LAB_DENOISE "-o out --kernel-plugin rigged.so");
    }
    run_refused("would never run", LAB_DENOISE "-o out --kernel-plugin example.so --fusion off");
    run_refused("would never run",
                "compare linear --preset tiny --rows 8 --b=--kernel-plugin=example.so");
    run_refused("would replace an input", LAB_DENOISE "-o example.so --kernel-plugin example.so");

    const file_bytes whole = read_file("example.so");
    write_file("cut.so", whole.data, whole.size / 3);
    write_text("source.c", "int x;");
    whole.data[18] ^= 0x55; /* the machine that it is for */
    write_file("foreign.so", whole.data, whole.size);
    run_refused("absent.so", PROFILE "--kernel-plugin absent.so");
    run_refused("cut.so: it is not a shared library, or is cut short",
                PROFILE "--kernel-plugin cut.so");
    run_refused("source.c: it is not a shared library", PROFILE "--kernel-plugin source.c");
    run_refused("foreign.so: it does not load", PROFILE "--kernel-plugin foreign.so");
    run_refused("does not export `ditfuse_plugin`",
                PROFILE "--kernel-plugin " DITFUSE_SHARED_LIBRARY);
}

static void it_is_a_setting_for_resuming(void **state)
{
    (void)state;
    unsetenv("RIGGED");
    run_ok(LAB_DENOISE "-o whole --kernel-plugin example.so");
    denoise_halfway("kernel-plugin", "example.so");
    run_refused("changed: kernel_plugin", LAB_DENOISE "-o out --resume");
    run_refused("changed: kernel_plugin", LAB_DENOISE "-o out --resume --kernel-plugin rigged.so");
    copy_file("example.so", "moved.so");
    assert_holds(run_ok(LAB_DENOISE "-o out --resume --kernel-plugin moved.so").err,
                 "resuming after step 1");
    assert_true(same_bytes("out", "whole"));
    denoise_halfway(NULL, NULL);
    run_refused("changed: kernel_plugin", LAB_DENOISE "-o out --resume --kernel-plugin example.so");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_example_runs_in_denoise_and_profile),
        cmocka_unit_test(it_runs_in_every_kind_of_block_or_is_refused),
        cmocka_unit_test(the_other_ops_follow_the_headers_contracts),
        cmocka_unit_test(a_wrong_plugin_is_refused_by_name),
        cmocka_unit_test(it_is_a_setting_for_resuming),
    };
    return cmocka_run_group_tests(tests, enter, scratch_leave);
}
