#include "formats/format_support.h"

#include <inttypes.h>
#include <math.h>

#include "base/floats.h"
#include "formats/nvfp4.h"

#define DEFAULT_ROTATION 256

const json_t *df_descriptor_option(const json_t *descriptor, const char *key)
{
    const json_t *value = json_object_get(descriptor, key);
    return value ? value : json_object_get(json_object_get(descriptor, "params"), key);
}

df_status df_descriptor_flag(const json_t *descriptor, const char *key, bool *out, df_error *err)
{
    const json_t *value = df_descriptor_option(descriptor, key);
    if (value && !json_is_boolean(value))
        return df_bad_input(err, "`%s` in its descriptor must be true or false", key);
    *out = json_is_true(value);
    return DF_OK;
}

df_status df_find_floats(const df_checkpoint *checkpoint, const char *layer, const char *suffix,
                         int64_t count, df_array *out, df_error *err)
{
    const df_stored *tensor = df_checkpoint_find(checkpoint, "%s.%s", layer, suffix);
    if (!tensor)
        return DF_OK;
    if (!df_dtype_is_plain_float(tensor->array.dtype) || tensor->array.count != count)
        return df_bad_input(err, "%s is %s, but must be %" PRId64 " F32, F16 or BF16 values",
                            suffix, df_stored_text(tensor).text, count);
    *out = tensor->array;
    return DF_OK;
}

df_status df_require_floats(const df_checkpoint *checkpoint, const char *layer, const char *suffix,
                            int64_t count, df_array *out, df_error *err)
{
    DF_TRY(df_find_floats(checkpoint, layer, suffix, count, out, err));
    return out->data ? DF_OK : df_bad_input(err, "%s is missing", suffix);
}

df_status df_bind_tiled_scales(const df_checkpoint *checkpoint, const char *layer, df_dtype dtype,
                               int64_t block, df_weight *out, df_error *err)
{
    const df_stored *scales = df_checkpoint_find(checkpoint, "%s.weight_scale", layer);
    const df_shape wanted = df_tiled_shape(out->rows, out->cols / block);
    if (!scales || (scales->array.dtype != dtype && scales->array.dtype != DF_U8) ||
        !df_shape_equal(&scales->shape, &wanted))
        return df_bad_input(err, "weight_scale is %s, but %s needs tiled %s %s",
                            scales ? df_stored_text(scales).text : "missing",
                            out->format->descriptor, df_dtype_name(dtype),
                            df_shape_text(&wanted).text);
    out->parts[0].block_scales = scales->array;
    return DF_OK;
}

static bool is_power_of_four(int64_t n)
{
    while (n > 1 && n % 4 == 0)
        n /= 4;
    return n == 1;
}

df_status df_bind_rotation(const json_t *descriptor, df_weight *out, df_error *err)
{
    const json_t *given = df_descriptor_option(descriptor, "convrot_groupsize");
    const int64_t group = given ? json_integer_value(given) : DEFAULT_ROTATION;
    if (group < 4 || !is_power_of_four(group) || out->cols % group != 0)
        return df_bad_input(err,
                            "convrot_groupsize is %" PRId64
                            ", but must be a power of 4 that divides its %" PRId64 " columns",
                            group, out->cols);
    out->rotation = group;
    return DF_OK;
}

df_status df_bind_tensor_scales(const df_checkpoint *checkpoint, const char *layer,
                                const char *suffix, const char *input_suffix, df_weight *out,
                                df_error *err)
{
    df_array *scale = &out->parts[0].row_scales;
    DF_TRY(df_find_floats(checkpoint, layer, suffix, 1, scale, err));
    if (!scale->data || df_array_find_non_finite(*scale) >= 0)
        return df_bad_input(err, "%s is missing or not finite", suffix);
    DF_TRY(df_find_floats(checkpoint, layer, input_suffix, 1, &out->input_scale, err));
    const float input_scale = out->input_scale.data ? df_array_get(out->input_scale, 0) : 1;
    if (!(input_scale > 0 && isfinite(input_scale)))
        return df_bad_input(err, "%s is %g, but must be positive", input_suffix, input_scale);
    return DF_OK;
}

typedef struct random_fill {
    df_random random;
    df_dtype dtype;
    float mean, deviation;
} random_fill;

static void fill_floats(void *context, int64_t first, int64_t count, void *out)
{
    (void)first;
    random_fill *fill = context;
    if (fill->dtype == DF_F32) {
        df_random_floats(&fill->random, fill->mean, fill->deviation, out, count);
        return;
    }
    float values[1024];
    for (int64_t done = 0; done < count; done += (int64_t)DF_COUNT(values)) {
        const int64_t n = df_min((int64_t)DF_COUNT(values), count - done);
        uint16_t *halves = (uint16_t *)out + done;
        df_random_floats(&fill->random, fill->mean, fill->deviation, values, n);
        if (fill->dtype == DF_BF16)
            for (int64_t i = 0; i < n; i++)
                halves[i] = df_f32_to_bf16(values[i]);
        else
            for (int64_t i = 0; i < n; i++)
                halves[i] = df_f32_to_f16(values[i]);
    }
}

void df_synthesise_floats(df_writer *writer, const char *name, df_dtype dtype, df_shape shape,
                          float mean, float deviation, uint64_t seed)
{
    const random_fill fill = {{seed}, dtype, mean, deviation};
    df_writer_add_filled(writer, name, dtype, shape, fill_floats, &fill, sizeof fill);
}

typedef struct byte_fill {
    df_random random;
    int64_t size;
    uint8_t mask, base;
} byte_fill;

static void fill_bytes(void *context, int64_t first, int64_t count, void *out)
{
    (void)first;
    byte_fill *fill = context;
    const byte_fill f = *fill;
    uint8_t *bytes = out;
    df_random_bytes(&fill->random, bytes, count * f.size);
    if (f.mask == 0xff && f.base == 0)
        return;
    for (int64_t i = 0; i < count * f.size; i++)
        bytes[i] = (uint8_t)((bytes[i] & f.mask) + f.base);
}

void df_synthesise_codes(df_writer *writer, const char *name, df_dtype dtype, df_shape shape,
                         uint8_t mask, uint8_t base, uint64_t seed)
{
    const byte_fill fill = {{seed}, df_dtype_size(dtype), mask, base};
    df_writer_add_filled(writer, name, dtype, shape, fill_bytes, &fill, sizeof fill);
}

void df_synthesise_bytes(df_writer *writer, const char *name, df_dtype dtype, df_shape shape,
                         uint64_t seed)
{
    df_synthesise_codes(writer, name, dtype, shape, 0xff, 0, seed);
}

void df_synthesise_descriptor(df_writer *writer, const char *layer, const char *json)
{
    df_writer_add_text(writer, df_format("%s.comfy_quant", layer).text, json);
}
