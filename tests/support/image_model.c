#include "support/image_model.h"

#include <string.h>

#include "support/video.h"

#define SOURCE "fixtures/pipeline/tiny-h3/FL2VA/"
#define WEIGHTS "/diffusion_pytorch_model.safetensors"

enum { STEPS = 6, HEAD_ROLL = 7 };

static void write_diffusers_dit(void)
{
    tensor_file *file = tensors_load("fixtures/dit/diffusers");
    for (const char *const *kind = (const char *[]){"weight", "bias", NULL}; *kind; kind++)
        for (int64_t i = 0; i < STEPS; i++)
            tensors_put_groups(file, scratch_printf("pdd_proj_out.%ld.%s", i, *kind),
                               tensors_get(file, scratch_printf("proj_out.%s", *kind)), 1,
                               HEAD_ROLL * i, 1);
    tensors_drop(file, "proj_out.*");
    tensors_drop(file, "audio_*");
    make_folder(IMAGE_REPOSITORY "/transformer_diffusers");
    tensors_save(file, IMAGE_REPOSITORY "/transformer_diffusers" WEIGHTS);
}

/* The first head, and then each other's difference from it. */
static void make_bank(tensor_file *file, const char *name)
{
    const tensor *head = tensors_get(file, name);
    const float *values = head->data;
    const int64_t count = head->count, row = count / DF_PATCH_VALUES;
    df_shape shape = head->shape;
    shape.dims[0] *= STEPS;
    float *bank = tensors_put(file, name, DF_F32, shape)->data;
    for (int64_t step = 0; step < STEPS; step++)
        for (int64_t i = 0; i < count; i++)
            *bank++ = values[(i + step * HEAD_ROLL * row) % count] - (step ? values[i] : 0);
}

static void write_comfyui_dit(void)
{
    tensor_file *file = tensors_load("fixtures/dit/comfy.safetensors");
    make_bank(file, "final_layer.video_out.weight");
    make_bank(file, "final_layer.video_out.bias");
    tensors_drop(file, "*audio*");
    tensors_save(file, IMAGE_DIT);
}

static void write_comfyui_vae(void)
{
    vae_save_as_comfy("fixtures/" VIDEO_VAE, IMAGE_VAE);
    tensor_file *file = tensors_load(IMAGE_VAE);
    tensors_drop(file, "latents_*");
    tensors_get(file, "post_quant_conv.weight")->shape.rank--;
    for (tensor *t = file->first; t; t = t->next)
        if (df_starts_with(t->name, "decoder.proj_out.")) {
            t->shape.dims[0] /= DF_VAE_FRAMES_PER_LATENT;
            t->count /= DF_VAE_FRAMES_PER_LATENT;
        }
    tensors_save(file, IMAGE_VAE);
}

void lay_out_image_model(void)
{
    static const char *const folders[] = {IMAGE_REPOSITORY, IMAGE_COMFYUI};
    for (size_t i = 0; i < DF_COUNT(folders); i++) {
        make_folder(folders[i]);
        copy_folder(SOURCE "text_encoder", scratch_printf("%s/text_encoder", folders[i]));
        copy_folder(SOURCE "tokenizer", scratch_printf("%s/tokenizer", folders[i]));
    }
    write_diffusers_dit();
    write_comfyui_dit();
    write_comfyui_vae();
    vae_save_as_diffusers(IMAGE_VAE, IMAGE_REPOSITORY "/vae_diffusers");
}

static const char *options_of(const json_t *entry)
{
    const char *options =
        scratch_printf("--seed %ld -W %ld -H %ld", report_integer(entry, "seed"),
                       report_integer(entry, "width"), report_integer(entry, "height"));
    const json_t *references = json_object_get(entry, "references");
    for (size_t i = 0; i < json_array_size(references); i++)
        options = scratch_printf("%s --ref-image fixtures/stills/%s", options,
                                 json_string_value(json_array_get(references, i)));
    if (json_object_get(entry, "ref_size"))
        options = scratch_printf("%s --ref-size %s", options, report_text(entry, "ref_size"));
    if (json_object_get(entry, "min_canvas"))
        options =
            scratch_printf("%s --min-canvas %ld", options, report_integer(entry, "min_canvas"));
    return options;
}

outcome check_picture_case(const char *name, const char *options, clip_limits limits)
{
    const json_t *entry =
        report_at(scratch_keep(json_load_file("fixtures/stills/cases.json", 0, NULL)),
                  scratch_printf("cases/%s", name));
    write_text("prompt", report_text(entry, "prompt"));
    const outcome result = run_ok("generate %s %s --prompt-file prompt --frames 1 " ANEW
                                  "--save-latents latents -o picture.safetensors",
                                  options, options_of(entry));
    const tensor_file *want = tensors_load(scratch_printf("fixtures/stills/%s.safetensors", name));
    tensor *latents = tensors_get(tensors_load("latents"), "video");
    tensor *frames = tensors_get(tensors_load("picture.safetensors"), "frames");
    for (int axis = 1; axis < 3; axis++) {
        thin_out(frames, axis, stride_of(entry, "stride"));
        thin_out(latents, axis + 1, stride_of(entry, "latents_stride"));
    }
    const tensor *pixels = tensors_get(want, "frames");
    const double error = tensor_error(latents, tensors_get(want, "latents"));
    const int levels = worst_pixel(frames, pixels);
    /* Rounding in the other way would be within a level, but half a level off on average. */
    double drift = 0;
    for (int64_t i = 0; i < pixels->count; i++)
        drift +=
            (((uint8_t *)frames->data)[i] - ((uint8_t *)pixels->data)[i]) / (double)pixels->count;
    print_message("%s: latents %.1e, pixels %d, on average %.4f\n", name, error, levels, drift);
    require(error <= limits.error && levels <= limits.levels && drift * drift <= 0.01,
            "beyond %g or %d levels: %s", limits.error, limits.levels, result.arguments);
    return result;
}
