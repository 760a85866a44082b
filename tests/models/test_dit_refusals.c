/* Files that are not a whole H3 DiT, or not in the right place. */
#include "support/program.h"
#include "support/tensors.h"

#define MODEL "fixtures/dit/comfy.safetensors"
#define PRUNED "fixtures/dit/comfy_pruned.safetensors"
#define DIFFUSERS "fixtures/dit/diffusers"
#define NVFP4 "fixtures/dit/quantised/pruned_nvfp4.safetensors"
#define REQUEST "fixtures/dit/tiny.request.safetensors"

static void each_file_is_refused_in_each_wrong_slot(void **state)
{
    (void)state;
    static const struct {
        const char *part, *description, *path, *only_tensor;
    } files[] = {
        {"dit", "an H3 diffusion transformer", MODEL},
        {"dit", "an H3 diffusion transformer", DIFFUSERS},
        {"request", "a request", REQUEST},
        {"latents", "a file of denoised latents", "fixtures/dit/tiny.expected.safetensors"},
        {"lora", "a LoRA", "f", "diffusion_model.blocks.0.attn.qkv_proj.lora_A.weight"},
        {"lora", "a LoRA", "f", "lora_unet_blocks_0_mlp_fc1.lora_down.weight"},
        {"text_encoder", "a text encoder", "f", "model.language_model.embed_tokens.weight"},
        {"video_vae", "a video VAE", "f", "decoder.x_embedder.weight"},
        {"audio_vae", "an audio VAE", "f", "dec_in_proj.weight"},
        {"unknown", "no part of MiniMax H3", "f", "double_blocks.0.img_attn.qkv.weight"},
    };
    for (size_t i = 0; i < DF_COUNT(files); i++) {
        const char *path = files[i].path, *part = files[i].part;
        const char *found = scratch_printf("%s: it is %s", path, files[i].description);
        if (files[i].only_tensor) {
            tensor_file *file = tensors_new();
            tensors_put(file, files[i].only_tensor, DF_BF16, DF_SHAPE(2, 2));
            tensors_save(file, path);
        }
        assert_string_equal(report_text(run_report("inspect %s", path), "part"), part);

        if (!df_starts_with(part, "dit")) {
            const outcome result = run_refused(
                found, "denoise --overwrite --diffusion-model %s --request " REQUEST " -o out",
                path);
            assert_holds(result.err, "the model must be an H3 diffusion transformer");
            run_refused(found, "profile block --diffusion-model %s --rows 8", path);
        }
        if (!df_starts_with(part, "request")) {
            const outcome result = run_refused(
                found, "denoise --overwrite --diffusion-model " MODEL " --request %s -o out", path);
            assert_holds(result.err, "--request needs a request");
        }
        run_refused("layer.weight is missing", "op linear --weights %s --input " REQUEST " -o out",
                    path);
        run_refused("tensor x [M, K] is missing",
                    "op linear --weights fixtures/linear/bf16.safetensors --input %s -o out", path);
        run_refused("tensor q [S, H, 128] is missing", "op attention --input %s -o out", path);
    }
}

static void any_one_missing_tensor_is_noticed(void **state)
{
    (void)state;
    static const char *const models[] = {MODEL, DIFFUSERS, NVFP4};
    for (size_t i = 0; i < DF_COUNT(models); i++) {
        tensor_file *model = tensors_load(models[i]);
        for (tensor **link = &model->first; *link; link = &(*link)->next) {
            tensor *t = *link;
            *link = t->next;
            tensors_save(model, "m");
            *link = t;
            /* The frequencies are computed, not read. */
            const df_status wanted = df_starts_with(t->name, "rope.") ? DF_OK : DF_BAD_INPUT;
            const outcome result =
                run("denoise --overwrite --diffusion-model m --request " REQUEST " -o out");
            require(result.status == (int)wanted, "%s without %s: %s", models[i], t->name,
                    result.err);
        }
    }
}

static void damaged_or_foreign_models_are_refused(void **state)
{
    (void)state;
    const struct {
        const char *model, *cause;
        edit edits[MAX_EDITS];
    } cases[] = {
        {MODEL, "blocks.1.mlp.fc2.weight is missing", {DROP("blocks.1.mlp.fc2.*")}},
        {MODEL, "blocks.0.attn.qkv_proj.weight is missing", {DROP("blocks.0.*")}},
        {MODEL, "token_refiner.blocks.0.norm1.weight is missing", {DROP("token_refiner.blocks.*")}},
        {MODEL, "FastH3 OmniRef", {PUT("final_layer.audio_out.bias", DF_F32, 1024)}},
        {DIFFUSERS, "FastH3 OmniRef", {PUT("audio_proj_out.bias", DF_F32, 32, 32)}},
        {MODEL, "FastH3 Trim", {PUT("adaln_basis.weight", DF_F32, 4, 16)}},
        {MODEL,
         "says rope_theta is 500",
         {METADATA("config", "{\"transformer\": {\"rope_theta\": 500}}")}},
        {MODEL, "condition_proj.bias is missing", {DROP("condition_proj.bias")}},
        {MODEL, "blocks.0.adaln_proj.linear.weight is missing", {DROP("blocks.*.adaln_proj.*")}},
        {MODEL, "neither time_embedder nor adaln_t_table", {DROP("time_embedder.*")}},
        {MODEL, "blocks.2.norm1.weight is missing", {PUT("blocks.3.norm1.weight", DF_F32, 32)}},
        {MODEL, "blocks.1.attn.to_k", {PUT("blocks.1.attn.to_k.weight", DF_F32, 256, 32)}},
        {MODEL, "r_embedder.weight, which H3 does not", {PUT("r_embedder.weight", DF_BF16, 32, 8)}},
        {MODEL, "blocks.1.norm1.bias, which H3 does not", {PUT("blocks.1.norm1.bias", DF_F32, 32)}},
        {MODEL,
         "blocks.1.mlp.fc2 is [128, 32], but the model's other tensors call for [32, 128]",
         {PUT("blocks.1.mlp.fc2.weight", DF_BF16, 128, 32)}},
        {MODEL, "qkv_proj is [767, 32]", {PUT("blocks.0.attn.qkv_proj.weight", DF_F16, 767, 32)}},
        {MODEL, "q_norm is [1, 64]", {PUT("blocks.0.attn.q_norm.weight", DF_BF16, 64)}},
        {MODEL, "norm2.weight is I8 [32]", {PUT("blocks.0.norm2.weight", DF_I8, 32)}},
        {MODEL,
         "blocks.1.attn.to_gate_compress.weight is missing",
         {PUT("blocks.0.attn.to_gate_compress.weight", DF_BF16, 256, 32)}},
        {MODEL,
         "bias is F32 [96], but must be 576",
         {PUT("final_layer.video_out.weight", DF_F32, 576, 32)}},
        {PRUNED, "at least two rows", {PUT("adaln_t_table", DF_F32, 1, 8)}},
        {PRUNED, "call for [64, 16]", {PUT("adaln_t_table", DF_F32, 1025, 16)}},
        {DIFFUSERS,
         "transformer_blocks.1.attn.to_v is [128, 32]",
         {PUT("transformer_blocks.1.attn.to_v.weight", DF_BF16, 128, 32)}},
        {NVFP4,
         "layer blocks.1.mlp.fc1: its comfy_quant descriptor is blank",
         {PUT("blocks.1.mlp.fc1.comfy_quant", DF_U8, 19)}},
    };
    for (size_t i = 0; i < DF_COUNT(cases); i++) {
        rewrite(cases[i].model, "m", cases[i].edits);
        run_refused(cases[i].cause,
                    "denoise --overwrite --diffusion-model m --request " REQUEST " -o out");
        run_refused(cases[i].cause, "inspect m");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_file_is_refused_in_each_wrong_slot),
        cmocka_unit_test(any_one_missing_tensor_is_noticed),
        cmocka_unit_test(damaged_or_foreign_models_are_refused),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
