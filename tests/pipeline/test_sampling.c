/* The schedule options, and runs that go wrong on the way. */
#include <math.h>

#include "support/program.h"
#include "support/tensors.h"

#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define INT8 "fixtures/dit/quantised/pruned_int8_convrot.safetensors"
#define NVFP4 "fixtures/dit/quantised/pruned_nvfp4.safetensors"
#define REQUEST "fixtures/dit/tiny.request.safetensors"
#define DENOISE "denoise --overwrite --precision f32 --request " REQUEST " --diffusion-model "

static void options_set_the_schedule(void **state)
{
    (void)state;
    static const struct {
        const char *options;
        double video, audio; /* the middle sigmas of two steps */
    } cases[] = {
        {"--steps 2", 12.0 / 13, 0.75},
        {"--steps 2 --shift-video 1", 0.5, 0.75},
        {"--steps 2 --shift-audio 7", 12.0 / 13, 0.875},
        {"--sigmas 1,0.8,0", 0.8, 0.5},
        {"--sigmas 1,0.25,0 --steps 2 --shift-video 1 --shift-audio 1", 0.25, 0.25},
    };
    write_text("previous", "");
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const json_t *report = run_report(DENOISE MODEL " -o out %s", cases[i].options);
        assert_int_equal(report_integer(report, "steps"), 2);
        assert_true(fabs(report_number(report, "sigmas_video/1") - cases[i].video) < 1e-7);
        assert_true(fabs(report_number(report, "sigmas_audio/1") - cases[i].audio) < 1e-7);
        assert_false(same_bytes("out", "previous"));
        copy_file("out", "previous");
    }
    run_ok(DENOISE MODEL " -o out --sigmas 1,0.972972973,0.923076923,0.8,0");
    require_close_latents("out", "fixtures/dit/tiny.pruned.expected.safetensors", 2e-5, "--sigmas");
    assert_int_equal(report_integer(run_report(DENOISE MODEL " -o out"), "steps"), 20);
}

/* Output heads with no weights and a bias of 1 give every value a velocity of 1. */
static void a_constant_velocity_moves_both_streams_by_one(void **state)
{
    (void)state;
    static const char *const streams[] = {"video", "audio"};
    static const int steps[] = {1, 4, 8, 20};
    tensor_file *model = tensors_load(MODEL), *expected = tensors_load(REQUEST);
    for (int s = 0; s < 2; s++) {
        tensor *bias = tensors_get(model, scratch_printf("final_layer.%s_out.bias", streams[s]));
        const char *weight = scratch_printf("final_layer.%s_out.weight", streams[s]);
        tensors_put(model, weight, DF_F32, tensors_get(model, weight)->shape);
        for (int64_t i = 0; i < bias->count; i++)
            tensor_set(bias, i, 1);
        tensor *latents = tensors_get(expected, scratch_printf("%s_noise", streams[s]));
        latents->name = streams[s];
        for (int64_t i = 0; i < latents->count; i++)
            ((float *)latents->data)[i] += 1;
    }
    tensors_save(model, "m");
    tensors_save(expected, "expected");
    for (size_t i = 0; i < 2 * DF_COUNT(steps); i++) {
        const char *sampler = i % 2 ? "res_multistep" : "euler";
        const json_t *report = run_report(DENOISE "m -o out --allow-zeros --steps %d --sampler %s",
                                          steps[i / 2], sampler);
        assert_int_equal(report_integer(report, "steps"), steps[i / 2]);
        assert_int_equal(json_array_size(report_at(report, "sigmas_audio")), steps[i / 2] + 1);
        require_close_latents("out", "expected", 1e-6, sampler);
    }
}

/* The request has a keyframe, whose noise the generator drew first. */
static void renoise_goes_on_with_the_request_s_generator(void **state)
{
    (void)state;
    const char *request = "fixtures/dit/first.request.safetensors";
    const char *job = "denoise " ANEW "--precision f32 --steps 4 --sampler renoise "
                      "--diffusion-model fixtures/dit/comfy.safetensors --request";
    run_ok("%s %s -o out", job, request);
    require_close_latents("out", "fixtures/dit/first.renoise.expected.safetensors", 2e-5,
                          "renoise");
    rewrite(request, "r", EDITS(METADATA("noise_seed", NULL)));
    assert_holds(run_ok("%s r -o unseeded", job).err, "no noise_seed");
    assert_false(same_bytes("out", "unseeded"));
    rewrite(request, "r", EDITS(METADATA("noise_seed", "-1")));
    run_refused("noise_seed", "%s r -o out", job);
}

/* Quantisers must not turn a NaN into an ordinary code. */
static void a_non_finite_value_stops_the_run_and_is_located(void **state)
{
    (void)state;
    const char *both = "video and audio streams";
    const struct {
        const char *model, *where;
        edit edits[MAX_EDITS];
    } cases[] = {
        {MODEL, "video stream", {SET("final_layer.video_out.bias", NAN)}},
        {MODEL, "audio stream", {SET("final_layer.audio_out.weight", NAN)}},
        {MODEL, "audio stream", {SET("final_layer.audio_out.bias", INFINITY)}},
        {MODEL, both, {SET("blocks.1.mlp.fc1.weight", NAN)}},
        {MODEL, both, {SET("blocks.1.attn.k_norm.weight", NAN)}},
        {MODEL, both, {SET("blocks.1.attn.q_norm.weight", NAN)}},
        {MODEL, both, {SET("token_refiner.blocks.0.norm1.weight", NAN)}},
        {INT8, both, {SET("blocks.1.norm2.weight", NAN)}},
        {INT8, both, {SET("blocks.1.norm1.weight", INFINITY)}},
        {INT8, both, {SET("blocks.1.mlp.fc1.weight_scale", NAN)}},
        {NVFP4, both, {SET("blocks.1.norm2.weight", NAN)}},
        {NVFP4, both, {SET("blocks.1.norm1.weight", INFINITY)}},
        {NVFP4, both, {SET("blocks.1.attn.k_norm.weight", NAN)}},
        {NVFP4,
         both,
         {SET("blocks.1.norm2.weight", NAN), PUT("blocks.1.mlp.fc1.input_scale", DF_F32, 1),
          SET("blocks.1.mlp.fc1.input_scale", 0.01f)}},
    };
    static const char *const settings[] = {"f32", "native", "native --fusion off"};
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        const char *model = scratch_printf("case-%zu", i);
        rewrite(cases[i].model, model, cases[i].edits);
        for (size_t s = 0; s < DF_COUNT(settings); s++) {
            const outcome result =
                run_failing(DF_FAILED, "step 1 of 4: non-finite",
                            DENOISE "%s -o out --steps 4 --precision %s", model, settings[s]);
            assert_holds(result.err, scratch_printf("in the %s;", cases[i].where));
        }
    }
}

/* Row 512 of the table is t = 0.5, which the audio reaches at the last of four steps. */
static void the_step_that_fails_is_the_one_named(void **state)
{
    (void)state;
    tensor_file *model = tensors_load(MODEL);
    tensor *table = tensors_get(model, "adaln_t_table");
    tensor_set(table, 512 * table->shape.dims[1], NAN);
    tensors_save(model, "m");
    const outcome result = run(DENOISE "m -o late --steps 4");
    assert_int_equal(result.status, DF_FAILED);
    assert_holds(result.err, "step 4 of 4: non-finite");
    assert_null(find_files("late")[0]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_set_the_schedule),
        cmocka_unit_test(a_constant_velocity_moves_both_streams_by_one),
        cmocka_unit_test(renoise_goes_on_with_the_request_s_generator),
        cmocka_unit_test(a_non_finite_value_stops_the_run_and_is_located),
        cmocka_unit_test(the_step_that_fails_is_the_one_named),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
