/* What goes wrong on a GPU host, as the simulator can stage it. */
#include "cuda/suite.h"
#include "support/tensors.h"

#define TINY                                                                                       \
    "denoise --overwrite --steps 4 --diffusion-model fixtures/dit/comfy.safetensors --request "    \
    "fixtures/dit/tiny.request.safetensors -o out"

static outcome denoise_rightly(void)
{
    const outcome result = run_ok(TINY);
    assert_holds(result.err, "device: cuda");
    require_close_latents("out", "fixtures/dit/tiny.expected.safetensors", 0.015, result.err);
    return result;
}

static void failures_of_a_library_are_caught_and_remembered(void **state)
{
    (void)state;
    setenv("GPUSIM_LIBRARY_FAULT", "cublaslt-wrong,cudnn-wrong", 1);
    assert_holds(denoise_rightly().err, "cudnn failed its self-test");
    const outcome doctor = run("doctor");
    assert_int_equal(doctor.status, DF_CHECK_FAILED);
    assert_holds(doctor.out, "cublaslt_bf16       failed: a row is off");
    assert_holds(doctor.out, "flash               passed");

    unsetenv("GPUSIM_LIBRARY_FAULT");
    assert_holds(denoise_rightly().err, "cublaslt_bf16 failed its self-test");
    run_ok("doctor");
    assert_lacks(denoise_rightly().err, "warning");

    /* A library that passed may still have no kernel for a shape. */
    setenv("GPUSIM_LIBRARY_FAULT", "no-heuristics", 1);
    const outcome result = denoise_rightly();
    assert_holds(result.err, "cuBLASLt has no kernel for");
    assert_holds(result.err, "cuDNN has no kernel for");

    unsetenv("GPUSIM_LIBRARY_FAULT");
    const char *record = find_files("cache/kernels/*.verdicts")[0];
    json_t *verdicts = scratch_keep(json_load_file(record, 0, NULL));
    json_object_set_new(verdicts, "cudnn", json_integer(2));
    json_object_set_new(verdicts, "qk_rope", json_integer(1));
    assert_int_equal(json_dump_file(verdicts, record, 0), 0);
    const outcome after_deaths = denoise_rightly();
    assert_holds(after_deaths.err,
                 "cudnn failed its self-test on this GPU (the process died twice");
    assert_holds(after_deaths.err, "kernels: rows, qk_rope,");

    write_text(record, "{\"cudnn\": tr");
    assert_lacks(denoise_rightly().err, "warning");
}

static void failures_to_start_the_libraries_leave_our_own_kernels(void **state)
{
    (void)state;
    setenv("GPUSIM_WITHOUT", "cublaslt,cudnn", 1);
    const outcome result = denoise_rightly();
    assert_holds(result.err, "gemm_bf16");
    assert_lacks(result.err, "cublaslt");
    assert_string_equal(report_text(run_report("doctor"), "devices/1/self_tests/cudnn/outcome"),
                        "absent");
}

/* The first runs also fail within the self-tests, which must not be blamed. */
static void failures_to_allocate_are_clean(void **state)
{
    (void)state;
    int failures = 0;
    for (int tested = 0; tested < 2; tested++) {
        for (int nth = 1; tested || nth < 16; nth++, failures++) {
            setenv("GPUSIM_FAIL_ALLOCATION", df_format("%d", nth).text, 1);
            write_text("out", "precious");
            const outcome result = run(TINY);
            if (result.status == 0)
                break;
            assert_int_equal(result.status, DF_FAILED);
            assert_holds(result.err, "out of GPU or pinned memory");
            assert_lacks(result.err, "gpusim:");
            assert_string_equal(read_file("out").data, "precious");
        }
        unsetenv("GPUSIM_FAIL_ALLOCATION");
        assert_lacks(denoise_rightly().err, "warning");
    }
    assert_true(failures > 30);
}

static void failures_of_the_user_are_named(void **state)
{
    (void)state;
    run_refused("there is no GPU 99", TINY " --device cuda:99");
    run_refused("not enough GPU memory", TINY " --max-vram 1M");
    run_refused("unknown path 'cublas'", TINY " --cuda-paths all,-cublas");
    run_refused("--precision int8 cannot run on", TINY " --precision int8 --cuda-paths none");
    rewrite("fixtures/dit/comfy.safetensors", "broken",
            EDITS(SET("blocks.1.mlp.fc1.weight", __builtin_nanf(""))));
    run_failing(DF_FAILED, "step 1 of 4: non-finite",
                "denoise --overwrite --steps 4 --diffusion-model broken --request "
                "fixtures/dit/tiny.request.safetensors -o out");
}

static const struct CMUnitTest tests[] = {
    only_if(on_simulator, with_own_verdicts(failures_of_a_library_are_caught_and_remembered)),
    only_if(on_simulator, with_own_verdicts(failures_to_start_the_libraries_leave_our_own_kernels)),
    only_if(on_simulator, with_own_verdicts(failures_to_allocate_are_clean)),
    cmocka_unit_test(failures_of_the_user_are_named),
};
const test_list failure_tests = {tests, DF_COUNT(tests)};
