#include "support/taeh3.h"

#include <math.h>
#include <string.h>

static void put_kernel(tensor_file *file, const char *layer, df_shape shape, bool has_bias)
{
    static uint64_t seed;
    seed = file->first ? seed + 2 : 0;
    tensor *weight = tensors_put(file, scratch_printf("%s.weight", layer), DF_F32, shape);
    tensor_randomise(weight, seed);
    for (int64_t i = 0; i < weight->count; i++)
        ((float *)weight->data)[i] *= sqrtf(0.6f * (float)shape.dims[0] / (float)weight->count);
    tensor_convert(weight, DF_F16);
    if (!has_bias)
        return;
    tensor *bias =
        tensors_put(file, scratch_printf("%s.bias", layer), DF_F16, DF_SHAPE(shape.dims[0]));
    for (int64_t i = 0; i < bias->count; i++)
        tensor_set(bias, i, 0.1f * (float)((seed + (uint64_t)i) % 5));
}

void taeh3_synthesise(const char *path)
{
    static const int64_t widths[] = {16, 8, 8, 8};
    tensor_file *file = tensors_new();
    put_kernel(file, "encoder.0", DF_SHAPE(8, 12, 3, 3), true);
    put_kernel(file, "decoder.1", DF_SHAPE(widths[0], DF_VIDEO_CHANNELS, 3, 3), true);
    for (int level = 0; level < DF_TAEH3_LEVELS; level++) {
        const int64_t w = widths[level];
        const int first = 3 + 6 * level;
        for (int i = 0; i < 9; i++)
            put_kernel(file, scratch_printf("decoder.%d.conv.%d", first + i / 3, 2 * (i % 3)),
                       DF_SHAPE(w, i % 3 ? w : 2 * w, 3, 3), true);
        put_kernel(file, scratch_printf("decoder.%d.conv", first + 4),
                   DF_SHAPE(level ? 2 * w : w, w, 1, 1), false);
        put_kernel(file, scratch_printf("decoder.%d", first + 5),
                   DF_SHAPE(widths[level + 1], w, 3, 3), false);
    }
    put_kernel(file, "decoder.22", DF_SHAPE(12, widths[3], 3, 3), true);
    tensors_save(file, path);
}

tensor *preview_latents(df_stage_context setting, const char *path, const tensor *latents, bool raw)
{
    const int64_t *dims = latents->shape.dims;
    df_checkpoint file = {0};
    df_taeh3 model;
    df_stage stage;
    df_previewer p = {path ? &model : NULL, {dims[1], dims[2], dims[3]}, raw};
    if (path) {
        assert_ok(df_checkpoint_open(path, NULL, &file, &test_error));
        assert_ok(df_taeh3_bind(&file, &model, &test_error));
    }
    df_stage_open(&setting, "previewing", &stage);
    assert_ok(df_previewer_add(&p, &stage, 1));
    assert_ok(df_stage_start(&stage));
    for (int run = 0; run < (setting.device->backend->own_memory ? 1 : 2); run++)
        assert_ok(df_previewer_run(&p, tensor_floats(latents)));
    tensor *frames = tensors_put(tensors_new(), "frames", raw ? DF_F32 : DF_U8,
                                 DF_SHAPE(p.shape.count, p.shape.height, p.shape.width, 3));
    memcpy(frames->data, p.pixels, (size_t)(frames->count * df_dtype_size(frames->dtype)));
    df_stage_close(&stage);
    df_checkpoint_close(&file);
    return frames;
}

double taeh3_case_error(df_stage_context setting)
{
    const tensor_file *file = tensors_load("cases/shortcuts/taeh3.expected.safetensors");
    const tensor *want = tensors_get(file, "frames");
    const tensor *got = preview_latents(setting, "cases/shortcuts/taeh3.safetensors",
                                        tensors_get(file, "latent"), true);
    const float *planes = tensor_floats(want), *pixels = got->data;
    const int64_t area = want->shape.dims[2] * want->shape.dims[3];
    double most = 0;
    assert_int_equal(got->count, want->count);
    for (int64_t i = 0; i < got->count; i++) {
        const int64_t frame = i / (3 * area), at = i / 3 % area;
        const double error = fabs((double)pixels[i] - planes[(3 * frame + i % 3) * area + at]);
        most = error > most || isnan(error) ? error : most;
    }
    return most;
}
