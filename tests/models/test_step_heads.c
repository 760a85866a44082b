/* MiniMax-H3-Image's DiT, against ordinary models that each take one of its steps. */
#include <string.h>

#include "support/program.h"
#include "support/tensors.h"

#define MODEL "fixtures/dit/comfy_pruned.safetensors"
#define STILL "fixtures/dit/image.request.safetensors"
#define DENOISE "denoise --overwrite --request " STILL " --diffusion-model "
#define WEIGHT "final_layer.video_out.weight"
#define BIAS "final_layer.video_out.bias"

enum { STEPS = 6, ROWS = 96, WIDTH = 32 };

static const double sigmas[] = {
    1, 0.9675236940383911, 0.8875485062599182, 0.75, 0.5327739119529724, 0.23200887441635132, 0};

static tensor *random_heads(tensor_file *file, const char *name, df_shape shape)
{
    tensor *t = tensors_put(file, name, DF_F32, shape);
    tensor_randomise(t, (uint64_t)shape.rank);
    for (int64_t i = 0; i < t->count; i++)
        ((float *)t->data)[i] /= 8;
    return t;
}

static void put_bank(tensor_file *file, const char *name, const tensor *heads, df_shape shape)
{
    const float *whole = heads->data;
    float *bank = tensors_put(file, name, DF_F32, shape)->data;
    for (int64_t i = 0, each = heads->count / STEPS; i < heads->count; i++)
        bank[i] = whole[i] - (i < each ? 0 : whole[i % df_max(each, 1)]);
}

/* One step to sigma 0 gives x + sigma v, and so the velocity. */
static void write_reference(const tensor *weights, const tensor *biases)
{
    tensor_file *model = tensors_load(MODEL), *request = tensors_load(STILL);
    tensor *noise = tensors_get(request, "video_noise");
    float *x = noise->data;
    for (int64_t i = 0; i < STEPS; i++) {
        memcpy(tensors_get(model, WEIGHT)->data, (float *)weights->data + i * ROWS * WIDTH,
               sizeof(float[ROWS][WIDTH]));
        memcpy(tensors_get(model, BIAS)->data, (float *)biases->data + i * ROWS,
               sizeof(float[ROWS]));
        tensors_save(model, "one");
        tensors_save(request, "now");
        run_ok("denoise --overwrite --diffusion-model one --request now -o end --sigmas %.17g,0",
               sigmas[i]);
        const float *end = tensors_get(tensors_load("end"), "video")->data;
        for (int64_t k = 0; k < noise->count; k++)
            x[k] += (float)(1 - sigmas[i + 1] / sigmas[i]) * (end[k] - x[k]);
    }
    noise->name = "video";
    tensors_save(request, "want");
}

static int make_models(void **state)
{
    const int status = scratch_enter(state);
    tensor_file *heads = tensors_new(), *model = tensors_load(MODEL);
    const tensor *weights = random_heads(heads, "video_out.weight", DF_SHAPE(STEPS, ROWS, WIDTH));
    const tensor *biases = random_heads(heads, "video_out.bias", DF_SHAPE(STEPS, ROWS));
    write_reference(weights, biases);
    tensors_drop(model, "*audio*");
    make_folder("official");
    tensors_save(model, "official/model.safetensors");
    tensors_save(heads, "official/pdd_fused_heads.safetensors");
    put_bank(model, WEIGHT, weights, DF_SHAPE((int64_t)STEPS * ROWS, WIDTH));
    put_bank(model, BIAS, biases, DF_SHAPE((int64_t)STEPS * ROWS));
    tensors_save(model, "comfy");
    return status;
}

static void each_step_takes_its_head_and_its_sigma(void **state)
{
    (void)state;
    run_ok("convert official -o converted --format bf16");
    static const char *const models[] = {"comfy", "official", "converted", "comfy --steps 6"};
    for (size_t i = 0; i < DF_COUNT(models); i++) {
        const json_t *report = run_report(DENOISE "%s -o out", models[i]);
        assert_int_equal(report_integer(report, "steps"), STEPS);
        assert_int_equal(report_integer(report, "model/step_heads"), STEPS);
        const double error = file_error("out", "want", "video");
        require(error <= 2e-5, "%s: %g", models[i], error);
    }
}

#define SIGMAS(list) METADATA("config", "{\"transformer\": {\"pdd_sigmas\": [" list "]}}")

static void the_files_own_sigmas_are_used(void **state)
{
    (void)state;
    rewrite("comfy", "own", EDITS(SIGMAS("1, 0.875, 0.75, 0.5, 0.25, 0.125, 0")));
    assert_string_equal(report_dump(run_report(DENOISE "own -o out"), "sigmas_video"),
                        "[1.0, 0.875, 0.75, 0.5, 0.25, 0.125, 0.0]");
    rewrite("comfy", "own", EDITS(SIGMAS("1, 0.5, 0")));
    run_refused("does not give a falling sigma for each", DENOISE "own -o out");
    rewrite("comfy", "own", EDITS(SIGMAS("1, 0.8, 0.9, 0.5, 0.25, 0.125, 0")));
    run_refused("does not give a falling sigma for each", DENOISE "own -o out");
}

static void what_it_was_not_trained_for_is_refused(void **state)
{
    (void)state;
    static const char *const options[] = {"--steps 20", "--sigmas 1,0", "--shift-video 12",
                                          "--sampler res_multistep"};
    for (size_t i = 0; i < DF_COUNT(options); i++)
        run_refused("does not apply to MiniMax-H3-Image", DENOISE "comfy -o out %s", options[i]);
    run_refused("one frame, with no audio", "denoise --overwrite --diffusion-model comfy --request "
                                            "fixtures/dit/tiny.request.safetensors -o out");
    run_refused("pdd_fused_heads.safetensors in it", DENOISE "official/model.safetensors -o out");
    run_refused("which makes one picture",
                "generate -d fixtures/pipeline/tiny-h3 --diffusion-model comfy -p a --dry-run");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_step_takes_its_head_and_its_sigma),
        cmocka_unit_test(the_files_own_sigmas_are_used),
        cmocka_unit_test(what_it_was_not_trained_for_is_refused),
    };
    return cmocka_run_group_tests(tests, make_models, scratch_leave);
}
