/* Ranks with a GPU each, through NCCL. On hardware these need three cards. */
#include "cuda/suite.h"
#include "support/layouts.h"
#include "support/masks.h"
#include "support/vsa.h"

#define T2VA "--request fixtures/dit/t2va.request.safetensors "
#define COMFY "--diffusion-model fixtures/dit/comfy.safetensors "

static bool has_three_cards(void)
{
    return on_simulator() || df_cuda_card_count() >= 3;
}

static void simulate_three_cards(void)
{
    setenv("GPUSIM_CARDS", "3", 1);
}

static void ranks_give_one_devices_latents(void **state)
{
    (void)state;
    static const char *const cases[] = {
        COMFY T2VA,
        COMFY T2VA "--attention sage2",
        COMFY T2VA "--attention sol-int8 --dense-steps 0 --dense-blocks 1",
        COMFY "--request masked --steps 3 --step-cache 999 --step-cache-warmup 1",
        T2VA "--diffusion-model gated --recipe none --attention vsa-int8",
        T2VA "--diffusion-model fixtures/dit/quantised/pruned_int8_convrot.safetensors",
        T2VA "--diffusion-model fixtures/dit/quantised/pruned_nvfp4.safetensors --precision native",
    };
    WRITE_MASKED("fixtures/dit/tiny.request.safetensors", "masked", 0, 0.3f, 1);
    write_gated("fixtures/dit/comfy.safetensors", "gated");
    simulate_three_cards();
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        use_ranks(1);
        run_ok("denoise --overwrite --device cuda --steps 1 %s -o alone", cases[i]);
        use_ranks(2 + (int)i % 2);
        const json_t *report =
            run_report("denoise --overwrite --device cuda --steps 1 %s -o shared", cases[i]);
        assert_holds(report_text(report, "ranks/1/device"), "cuda:1");
        require_close_latents("shared", "alone", 2e-5, cases[i]);
    }
}

static void ranks_share_the_decoders_tiles(void **state)
{
    (void)state;
    simulate_three_cards();
    const char *models = lay_out_comfyui("fixtures");
    /* Ten tiles are three batches: a round for both ranks, and a short one for the first alone. */
    tensor_file *latents = tensors_new();
    tensor_randomise(tensors_put(latents, "video", DF_F32, DF_SHAPE(24, 52, 2, 2)), 1);
    tensors_save(latents, "latents");
    run_ok("decode --device cuda -d %s --latents latents -o alone.safetensors", models);
    use_ranks(2);
    run_ok("decode --device cuda -d %s --latents latents -o shared.safetensors", models);
    assert_true(same_bytes("shared.safetensors", "alone.safetensors"));
}

static void ranks_need_a_gpu_each(void **state)
{
    (void)state;
    simulate_three_cards();
    use_ranks(2);
    vary_last_rank("cuda", "cuda:0");
    run_failing(DF_FAILED, "a GPU of its own",
                "denoise --overwrite --device cuda " COMFY T2VA "-o out");
    vary_last_rank("cuda", "cpu");
    run_refused("in its kind of device", "denoise --overwrite --device cuda " COMFY T2VA "-o out");
}

static void ranks_whose_cards_cannot_reach_each_other_say_so(void **state)
{
    (void)state;
    static const char *const faults[][2] = {
        {"stuck", "did not end in"}, {"failing", "transfer failed"}, {"lossy", "did not arrive"}};
    const char *command = "denoise --overwrite --device cuda --steps 1 " COMFY T2VA "-o out";
    simulate_three_cards();
    use_ranks(2);
    for (size_t i = 0; i < DF_COUNT(faults); i++) {
        setenv("GPUSIM_LINK", faults[i][0], 1);
        const outcome result = run_failing(DF_FAILED, faults[i][1], "%s", command);
        assert_holds(result.err, "NCCL_P2P_DISABLE=1");
        assert_lacks(result.err, "gpusim:");
    }
    setenv("NCCL_P2P_DISABLE", "1", 1);
    run_ok("%s", command);
    unsetenv("NCCL_P2P_DISABLE");
    unsetenv("GPUSIM_LINK");
}

static const struct CMUnitTest tests[] = {
    only_if(on_simulator, with_ranks(ranks_whose_cards_cannot_reach_each_other_say_so)),
    only_if(has_three_cards, with_ranks(ranks_give_one_devices_latents)),
    only_if(has_three_cards, with_ranks(ranks_share_the_decoders_tiles)),
    only_if(has_three_cards, with_ranks(ranks_need_a_gpu_each)),
};
const test_list rank_tests = {tests, DF_COUNT(tests)};
