/* Usage: ditfuse-cuda-tests [--small] [--list] [PATTERN], where PATTERN picks tests by name. */
#include <dlfcn.h>
#include <string.h>
#include <sys/stat.h>

#include "codegen/nvrtc.h"
#include "cuda/suite.h"
#include "runtime/device.h"
#include "support/media.h"

df_device *gpu;
unsigned gpu_paths;
bool small;

int gpu_open(void **state)
{
    (void)state;
    assert_ok(df_device_open("cuda", 0, &gpu, &test_error));
    gpu_paths = ((df_cuda *)gpu)->paths;
    return 0;
}

int gpu_close(void **state)
{
    (void)state;
    int spilling = 0;
    for (const df_cuda_kernel *k = ((df_cuda *)gpu)->kernels; k; k = k->next)
        /* The maths library's own routines, which a generated kernel may call, have a stack. */
        if (k->local_bytes > 0 && !df_starts_with(k->name, "df_region")) {
            print_error("%s %s has %d bytes of stack\n", k->name, k->variant, k->local_bytes);
            spilling++;
        }
    df_device_close(gpu);
    return -spilling;
}

void gpu_wait(void)
{
    DF_IN_CONTEXT((df_cuda *)gpu);
    assert_int_equal(df_cu.CtxSynchronize(), 0);
}

int pictures_open(void **state)
{
    (void)state;
    fake_ffmpeg("for png in fixtures/pipeline/text_*.png; do\n"
                "    cmp -s /proc/self/fd/3 $png && exec cat ${png%.png}.pam\n"
                "done\n"
                "echo 'the stand-in for ffmpeg knows only the pictures of the text cases' >&2\n"
                "exit 1");
    write_text("bin/ffprobe",
               "#!/bin/sh\n"
               "set -- $(ffmpeg | head -n 3)\n"
               "echo '{\"format\": {\"format_name\": \"ppm_pipe\"}, \"streams\": '\\\n"
               "    '[{\"codec_type\": \"video\", \"width\": '$3', \"height\": '$5'}]}'\n");
    assert_int_equal(chmod("bin/ffprobe", 0700), 0);
    return 0;
}

int pictures_close(void **state)
{
    (void)state;
    fake_ffmpeg(NULL);
    return 0;
}

void use_paths(const char *list)
{
    unsigned paths = 0;
    assert_ok(df_cuda_parse_paths(list, &paths, &test_error));
    df_cuda_set_paths(gpu, paths & gpu_paths);
}

void *simulator_symbol(const char *name)
{
    return dlsym(df_cu.library.handle, name);
}

bool on_simulator(void)
{
    return simulator_symbol("gpusim_current_profile") != NULL;
}

int main(int argc, char **argv)
{
    const char *pattern = NULL;
    bool list = false;
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--small") == 0)
            small = true;
        else if (strcmp(argv[i], "--list") == 0)
            list = true;
        else
            pattern = argv[i];
    if (df_nvrtc_find(&test_error) != DF_OK || df_cuda_check_card(0, &test_error) != DF_OK)
        return skip_program(test_error.message);
    /* --small runs the first three. */
    const test_list *lists[] = {
        &kernel_tests,         &region_tests,        &attention_tests, &attention_case_tests,
        &attention_size_tests, &vsa_tests,           &case_tests,      &format_tests,
        &adapter_tests,        &failure_tests,       &audio_tests,     &text_tests,
        &video_tests,          &clip_tests,          &lab_tests,       &rank_tests,
        &full_size_tests,      &standard_clip_tests, &streaming_tests, &spot_check_tests,
        &host_tests,           &scale_tests,         &resident_tests,  &cudnn_tests,
        &convolution_tests,    &rate_tests,          &int8_gemm_tests, &hopper_linear_tests,
        &preview_tests,        &shortcut_tests};
    struct CMUnitTest tests[512];
    size_t count = 0;
    for (size_t i = 0; i < (small ? 3 : DF_COUNT(lists)); i++)
        for (size_t k = 0; k < lists[i]->count; k++)
            tests[count++] = lists[i]->tests[k];
    if (list)
        return list_tests_that_apply(tests, count, pattern);
    return run_tests_that_apply(tests, count, pattern, scratch_enter, scratch_leave);
}
