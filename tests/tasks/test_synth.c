/* `synth`, and what `inspect` prints about its files. */
#include <math.h>

#include "support/program.h"
#include "support/tensors.h"

static double root_mean_square(const tensor *t)
{
    const float *values = tensor_floats(t);
    double squares = 0;
    for (int64_t i = 0; i < t->count; i++)
        squares += (double)values[i] * values[i];
    return sqrt(squares / (double)t->count);
}

static void every_format_makes_a_model_that_runs(void **state)
{
    (void)state;
    static const char *const formats[] = {"bf16", "f16", "f32", "int8-convrot", "nvfp4"};
    tensor_file *input = tensors_new();
    tensor_randomise(tensors_put(input, "x", DF_F32, DF_SHAPE(16, 512)), 1);
    tensors_save(input, "x");
    run_ok("synth --request -o r -W 64 -H 64 --frames 5");
    for (size_t i = 0; i < DF_COUNT(formats); i++) {
        run_ok("synth -o m --format %s", formats[i]);
        const json_t *report = run_report("inspect m");
        assert_string_equal(report_text(report, "layers/blocks.1.attn.qkv_proj"), formats[i]);
        assert_string_equal(report_text(report, "layers/video_patch_proj"), "f32");
        assert_string_equal(report_text(report, "layers/condition_proj"), "bf16");

        /* Every format's weights have one size, so that timings of them compare. */
        run_ok("op linear --weights m --layer blocks.0.mlp.fc2 --input x -o y");
        const double gain = root_mean_square(tensors_get(tensors_load("y"), "y"));
        require(fabs(gain - 0.7) < 0.05, "%s has a gain of %g", formats[i], gain);

        assert_lacks(
            run_ok("denoise --overwrite --diffusion-model m --request r -o out --steps 2").err,
            "warning");
        const double moved = tensor_error(tensors_get(tensors_load("out"), "video"),
                                          tensors_get(tensors_load("r"), "video_noise"));
        require(moved > 0.1 && moved < 10, "%s moves the video by %g", formats[i], moved);
    }
}

static void options_set_the_model(void **state)
{
    (void)state;
    run_ok("synth -o m --part dit --preset tiny --blocks 3 --heads 1 --adaln full --format nvfp4");
    const char *text = run_ok("inspect m").out;
    assert_holds(text, "part      dit");
    assert_holds(text, "layout    comfyui, random weights\n");
    assert_holds(text, "QKV       planar");
    assert_holds(text, "3 blocks, 1 refiner blocks, width 256, 1 heads");
    assert_holds(text, "12 nvfp4");
    assert_holds(text, "time_embedder.proj_in");
    assert_holds(text, " blocks.N.mlp.fc2 ");
    assert_holds(text, "nvfp4 x3\n");
    assert_holds(run_ok("inspect m -v").out, " blocks.2.mlp.fc2 ");
}

/* ComfyUI's loader reads its sizes off these tensors, and takes the frequencies as they are. */
static void files_have_every_tensor_of_comfyuis(void **state)
{
    (void)state;
    run_ok("synth -o m --adaln full --blocks 3");
    const tensor_file *made = tensors_load("m");
    const tensor_file *upstream = tensors_load("fixtures/dit/comfy.safetensors");
    for (const tensor *t = upstream->first; t; t = t->next)
        assert_int_equal(tensors_get(made, t->name)->dtype, t->dtype);
    const tensor *got = tensors_get(made, "rope.inv_freq");
    const float *want = tensor_floats(tensors_get(upstream, "rope.inv_freq"));
    assert_int_equal(got->count, 16);
    for (int k = 0; k < 16; k++)
        assert_true(fabsf(tensor_floats(got)[k] - want[k]) <= 0x1p-23f * want[k]);

    run_ok("synth --part all -o set");
    const tensor_file *audio = tensors_load("set/vae/synthetic_audio_vae.safetensors");
    assert_true(root_mean_square(tensors_get(audio, "pre_block.attn.zero_k_bias")) == 0);
}

static void the_seed_alone_decides_the_bytes(void **state)
{
    (void)state;
    static const char *const forms[] = {"--format nvfp4", "--request"};
    for (size_t i = 0; i < DF_COUNT(forms); i++) {
        run_ok("synth %s -o a --seed 18446744073709551615", forms[i]);
        run_ok("synth %s -o b --seed 18446744073709551615", forms[i]);
        run_ok("synth %s -o c --seed 1", forms[i]);
        assert_true(same_bytes("a", "b"));
        const char *name = i ? "conditioning" : "condition_proj.weight";
        assert_true(file_error("a", "c", name) > 1);
    }
}

static void each_part_can_be_made_alone(void **state)
{
    (void)state;
    static const char *const parts[][2] = {
        {"llm --format nvfp4", "whole/text_encoders/synthetic_text_encoder.safetensors"},
        {"vae --format nvfp4", "whole/vae/synthetic_video_vae.safetensors"},
        {"audio-vae", "whole/vae/synthetic_audio_vae.safetensors"}};
    run_ok("synth --part all --format nvfp4 --seed 3 -o whole");
    for (size_t i = 0; i < DF_COUNT(parts); i++) {
        run_ok("synth --part %s --seed 3 -o alone", parts[i][0]);
        assert_true(same_bytes("alone", parts[i][1]));
    }
    run_ok("synth --part tokenizer -o words");
    assert_true(same_bytes("words/merges.txt", "whole/tokenizer/merges.txt"));
    run_refused("words exists", "synth --part tokenizer -o words");
    run_refused("--blocks", "synth --part llm --blocks 2 -o out");
    run_refused("--format", "synth --part audio-vae --format f16 -o out");
}

static void request_sizes_are_rounded_and_printed(void **state)
{
    (void)state;
    static const struct {
        const char *options, *printed, *video, *audio;
    } cases[] = {
        {"-W 48 -H 80 --frames 1", "64x64, 5 frames", "[24, 2, 4, 4]", "[2, 32, 8]"},
        {"-W 592 -H 1 --frames 6", "576x32, 22 frames", "[24, 7, 2, 36]", "[2, 32, 37]"},
        {"--width 32 --height 96 --frames 23", "32x96, 39", "[24, 12, 6, 2]", "[2, 32, 65]"},
        {"--still -W 96 -H 64", "96x64, a still", "[24, 1, 4, 6]", NULL},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        assert_holds(run_ok("synth --request -o r --text-tokens 5 %s", cases[i].options).err,
                     cases[i].printed);
        const json_t *report = run_report("inspect r");
        assert_string_equal(report_dump(report, "tensors/conditioning/shape"), "[5, 64]");
        assert_string_equal(report_dump(report, "tensors/video_noise/shape"), cases[i].video);
        if (cases[i].audio)
            assert_string_equal(report_dump(report, "tensors/audio_noise/shape"), cases[i].audio);
        else
            assert_int_equal(report_integer(report, "tensor_count"), 3);
        assert_holds(run_ok("inspect r").out,
                     scratch_printf("video_noise  F32 %s", cases[i].video));
    }
}

static void a_request_has_the_noise_that_diffusers_draws(void **state)
{
    (void)state;
    const char *fixture = "fixtures/dit/tiny.request.safetensors";
    const char *seed = report_text(tensors_load(fixture)->metadata, "noise_seed");
    run_ok("synth --request -o r -W 96 -H 64 --frames 5 --seed %s", seed);
    assert_true(file_error("r", fixture, "video_noise") <= 2e-6);
    assert_true(file_error("r", fixture, "audio_noise") <= 2e-6);
    assert_string_equal(report_text(tensors_load("r")->metadata, "noise_seed"), seed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_makes_a_model_that_runs),
        cmocka_unit_test(options_set_the_model),
        cmocka_unit_test(files_have_every_tensor_of_comfyuis),
        cmocka_unit_test(the_seed_alone_decides_the_bytes),
        cmocka_unit_test(each_part_can_be_made_alone),
        cmocka_unit_test(request_sizes_are_rounded_and_printed),
        cmocka_unit_test(a_request_has_the_noise_that_diffusers_draws),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
