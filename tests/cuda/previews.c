/* taeh3 on a GPU. */
#include <stdlib.h>
#include <unistd.h>

#include "cuda/suite.h"
#include "support/taeh3.h"
#include "support/video.h"

static void previews_are_the_cpus(void **state)
{
    (void)state;
    df_device *cpu = NULL;
    assert_ok(df_device_open("cpu", 1, &cpu, &test_error));
    taeh3_synthesise("taeh3");
    const tensor *latents = random_latents((df_latent_size){2, 1, 1});
    df_stage_context setting = video_setting(gpu);
    setting.engine.compile.precision = DF_PRECISION_AUTO;
    const double error = tensor_error(preview_latents(setting, "taeh3", latents, true),
                                      preview_latents(video_setting(cpu), "taeh3", latents, true));
    df_device_close(cpu);
    print_message("in BF16: %g\n", error);
    assert_true(error <= 0.015);
}

static bool has_the_case(void)
{
    const char *cases = getenv("DITFUSE_TEST_CASES");
    return cases && access(df_format("%s/shortcuts", cases).text, F_OK) == 0;
}

static void previews_give_the_makers_frames(void **state)
{
    (void)state;
    const double error = taeh3_case_error(video_setting(gpu));
    print_message("the largest difference: %g\n", error);
    assert_true(error <= 5e-4); /* the case's frames are rounded to F16 */
}

static const struct CMUnitTest tests[] = {
    with_gpu(previews_are_the_cpus),
    only_if(has_the_case, with_gpu(previews_give_the_makers_frames)),
};
const test_list preview_tests = {tests, DF_COUNT(tests)};
