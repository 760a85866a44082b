/* Whole jobs on a GPU. */
#include "cuda/suite.h"
#include "support/clip_case.h"
#include "support/default_set.h"
#include "support/layouts.h"
#include "support/tensors.h"

static void clips_match_upstream(void **state)
{
    (void)state;
    const outcome result = check_clip_case(
        "fixtures", "end_to_end/1",
        scratch_printf("-d %s --device cuda", lay_out_comfyui("fixtures")), BF16_CLIP);
    assert_holds(result.err, "device: cuda");
}

static void clips_of_the_default_set_fit_a_small_card(void **state)
{
    (void)state;
    write_default_set();
    run_ok("doctor"); /* for verdicts that kernels which really ran have earned */
    setenv("GPUSIM_VRAM", "12000000000", 1);
    const json_t *report = plan_default_clip("--device cuda --max-memory 4000000000");
    const json_t *picture = plan_large_picture("--device cuda --max-memory 4000000000");
    unsetenv("GPUSIM_VRAM");
    assert_in_range(report_integer(picture, "plan/device_bytes"), 1, 12000000000);
    assert_in_range(report_integer(report, "plan/device_bytes"), 1, 12000000000);
    assert_in_range(report_integer(report, "plan/host_bytes"), 1, 4000000000);
}

static void guides_give_the_cpus_clip(void **state)
{
    (void)state;
    static const char *const devices[] = {"cpu", "cuda"};
    for (int i = 0; i < 2; i++)
        run_ok("generate " ANEW "-d fixtures/pipeline/tiny-h3/FL2VA --diffusion-model "
               "fixtures/dit/comfy_pruned.safetensors "
               "-p fox -W 32 -H 32 --frames 5 --steps 2 --precision f32 --like comfyui "
               "--cond-strength-audio 0.8 "
               "--guide 3:fixtures/pipeline/e2e_references.png --guide "
               "1:fixtures/pipeline/e2e_references.wav "
               "--device %s --save-latents %s -o guided.safetensors",
               devices[i], devices[i]);
    require_close_latents("cuda", "cpu", F32_CLIP.error, "guides");
}

static const struct CMUnitTest tests[] = {
    with_pictures(clips_match_upstream),
    with_pictures(guides_give_the_cpus_clip),
    only_if(on_simulator, with_pictures(clips_of_the_default_set_fit_a_small_card)),
};
const test_list clip_tests = {tests, DF_COUNT(tests)};
