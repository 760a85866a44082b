#include "support/weights.h"

#include <fnmatch.h>
#include <math.h>
#include <string.h>

df_weight synthetic_weight(const df_weight_format *format, int64_t rows, int64_t cols)
{
    static df_checkpoint checkpoint;
    df_writer writer = {0};
    df_output file = {0};
    df_weight weight;
    df_checkpoint_close(&checkpoint);
    format->synthesise(&writer, "layer", rows, cols, 1 / sqrtf((float)cols), (uint64_t)cols);
    assert_ok(df_output_open_in_memory(&file, &test_error));
    assert_ok(df_writer_save(&writer, &file, NULL, &test_error));
    assert_ok(df_checkpoint_open(file.path, NULL, &checkpoint, &test_error));
    assert_ok(df_weight_bind(&checkpoint, "layer", &weight, &test_error));
    df_output_close(&file);
    df_writer_free(&writer);
    assert_ptr_equal(weight.format, format);
    return weight;
}

/* ConvRot's matrix, from its definition. */
static float rotation(int64_t group, int64_t a, int64_t b)
{
    float value = 1;
    for (; group > 1; group /= 4, a /= 4, b /= 4)
        value *= a % 4 + b % 4 == 3 ? -0.5f : 0.5f;
    return value;
}

void decode_weight(const df_weight *w, float *out)
{
    const int64_t group = df_max(w->rotation, 1);
    float *codes = scratch_new(float, w->cols), *matrix = scratch_new(float, group *group);
    for (int64_t i = 0; i < group * group; i++)
        matrix[i] = rotation(group, i / group, i % group);
    for (int64_t n = 0; n < w->rows; n++) {
        const df_weight_row row = df_weight_locate(w, n);
        w->format->decode(row, 0, w->cols, codes);
        for (int64_t k = 0; k < w->cols; k++) {
            const float *in = codes + k / group * group, *turn = matrix + k % group * group;
            float sum = 0;
            for (int64_t i = 0; i < group; i++)
                sum += in[i] * turn[i];
            *out++ = sum * df_weight_row_scale(row) *
                     (w->pre_quant_scale.data ? df_array_get(w->pre_quant_scale, k) : 1);
        }
    }
}

static const char *layer_of(const char *weight)
{
    return scratch_printf("%.*s", (int)(strlen(weight) - strlen(".weight")), weight);
}

int write_decoded(const char *from, const char *to, const char *pattern)
{
    df_checkpoint c;
    tensor_file *file = tensors_new();
    int count = 0;
    assert_ok(df_checkpoint_open(from, NULL, &c, &test_error));
    json_object_update(file->metadata, c.files[0].metadata);
    bool *replaced = scratch_new(bool, c.count);
    for (const df_stored *t = c.tensors; t < c.tensors + c.count; t++) {
        const char *name = scratch_replace(t->name, ".weight._data", ".weight");
        if (!df_ends_with(name, ".weight") || df_dtype_is_plain_float(t->array.dtype) ||
            fnmatch(pattern, name, 0) != 0)
            continue;
        df_weight w;
        assert_ok(df_weight_take(&c, layer_of(name), replaced, &w, &test_error));
        decode_weight(&w, tensors_put(file, name, DF_F32, DF_SHAPE(w.rows, w.cols))->data);
        count++;
    }
    for (const df_stored *t = c.tensors; t < c.tensors + c.count; t++)
        if (!replaced[t - c.tensors] || df_ends_with(t->name, ".bias"))
            memcpy(tensors_put(file, t->name, t->array.dtype, t->shape)->data, t->array.data,
                   (size_t)df_stored_bytes(t));
    df_checkpoint_close(&c);
    tensors_save(file, to);
    return count;
}

const char **linear_cases(void)
{
    const char **stems = find_files("cases/linear/*.io.safetensors");
    int count = 0;
    for (; stems[count]; count++)
        stems[count] = scratch_replace(stems[count], ".io.safetensors", "");
    require(count >= 35, "only %d cases were found", count);
    return stems;
}

const char *linear_case_weights(const char *stem)
{
    return scratch_printf("%s.%s", stem, strstr(stem, "/gguf_") ? "gguf" : "safetensors");
}

const char *native_result(const char *stem)
{
    const tensor_file *io = tensors_load(scratch_printf("%s.io.safetensors", stem));
    return tensors_find(io, "y_quantized") && !strstr(stem, "fullprec") ? "y_quantized"
                                                                        : "y_weight_only";
}

static void put_random(tensor_file *file, const char *name, df_shape shape, uint64_t seed)
{
    tensor *t = tensors_put(file, name, DF_F32, shape);
    df_random_floats(&(df_random){seed}, 0, 1 / sqrtf((float)shape.dims[1]), t->data, t->count);
    tensor_convert(t, DF_BF16);
}

tensor_file *random_lora(const char *model, int64_t rank, uint64_t seed)
{
    df_checkpoint c;
    df_random seeds = {seed};
    tensor_file *file = tensors_new();
    assert_ok(df_checkpoint_open(model, NULL, &c, &test_error));
    for (const df_stored *t = c.tensors; t < c.tensors + c.count; t++) {
        if (fnmatch("*blocks.*[j12].weight", t->name, 0) != 0 || t->shape.rank != 2)
            continue;
        df_weight w;
        const char *stem = scratch_printf("diffusion_model.%s", layer_of(t->name));
        assert_ok(df_weight_bind(&c, layer_of(t->name), &w, &test_error));
        put_random(file, scratch_printf("%s.lora_A.weight", stem), DF_SHAPE(rank, w.cols),
                   df_random_next(&seeds));
        put_random(file, scratch_printf("%s.lora_B.weight", stem), DF_SHAPE(w.rows, rank),
                   df_random_next(&seeds));
        tensor_set(tensors_put(file, scratch_printf("%s.alpha", stem), DF_F32, DF_SCALAR), 0,
                   (float)rank / 4);
    }
    df_checkpoint_close(&c);
    return file;
}
