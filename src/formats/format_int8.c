/* I8 codes with a scale for each row or for the whole matrix. In ComfyUI's int8_tensorwise with
 * ConvRot the stored columns are rotated, so activations must be rotated alike. Quanto's qint8 has
 * other names, and leaves activations as they are. */
#include <string.h>

#include "formats/format_support.h"

#define BYTE_DEVIATION 73.9f /* of uniform ones */

static df_status bind_int8(const df_checkpoint *checkpoint, const char *layer,
                           const df_stored *codes, const json_t *descriptor, df_weight *out,
                           df_error *err)
{
    if (codes->array.dtype != DF_I8)
        return df_bad_input(err, "its weight is %s, but int8_tensorwise needs I8",
                            df_stored_text(codes).text);
    const df_stored *scale = df_checkpoint_find(checkpoint, "%s.weight_scale", layer);
    if (!scale)
        return df_bad_input(err, "weight_scale is missing");
    DF_TRY(df_find_floats(checkpoint, layer, "weight_scale",
                          scale->array.count == 1 ? 1 : out->rows, &out->parts[0].row_scales, err));
    bool rotated = false;
    DF_TRY(df_descriptor_flag(descriptor, "convrot", &rotated, err));
    return rotated ? df_bind_rotation(descriptor, out, err) : DF_OK;
}

static df_status check_quanto_map(const json_t *entry, df_error *err)
{
    static const char *const types[][2] = {{"weights", "qint8"}, {"activations", "none"}};
    for (size_t i = 0; i < DF_COUNT(types); i++) {
        const char *type = json_string_value(json_object_get(entry, types[i][0]));
        if (type && strcmp(type, types[i][1]) != 0)
            return df_bad_input(err, "quanto's map gives its %s as %.40s, but only %s is supported",
                                types[i][0], type, types[i][1]);
    }
    return DF_OK;
}

static df_status bind_quanto(const df_checkpoint *checkpoint, const char *layer,
                             const df_stored *codes, const json_t *descriptor, df_weight *out,
                             df_error *err)
{
    (void)descriptor;
    DF_TRY(check_quanto_map(json_object_get(checkpoint->quantisation.quanto_map, layer), err));
    if (codes->array.dtype != DF_I8)
        return df_bad_input(
            err, "%s is %s; of quanto's types only qint8 is supported, not qint4, qint2 or qfloat8",
            codes->name + strlen(layer) + 1, df_stored_text(codes).text);
    const df_stored *scale = df_checkpoint_find(checkpoint, "%s.weight._scale", layer);
    const bool is_one = scale && scale->array.count == 1;
    DF_TRY(df_require_floats(checkpoint, layer, "weight._scale", is_one ? 1 : out->rows,
                             &out->parts[0].row_scales, err));
    if (scale && !is_one && scale->shape.dims[0] != out->rows)
        return df_bad_input(err, "weight._scale is %s, but must have a scale for each row",
                            df_stored_text(scale).text);
    for (size_t i = 0; i < DF_COUNT(out->format->notes); i++) {
        const char *suffix = out->format->notes[i];
        df_array unit = {0};
        DF_TRY(df_find_floats(checkpoint, layer, suffix, 1, &unit, err));
        if (unit.data && df_array_get(unit, 0) != 1)
            return df_bad_input(err,
                                "%s is %g, not 1; quanto's quantised activations are not supported",
                                suffix, df_array_get(unit, 0));
    }
    return DF_OK;
}

static void decode_int8(df_weight_row row, int64_t first, int64_t count, float *out)
{
    const int8_t *codes = (const int8_t *)df_weight_row_codes(row) + first;
    for (int64_t i = 0; i < count; i++)
        out[i] = codes[i];
}

static void synthesise_int8(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                            float deviation, uint64_t seed)
{
    const float scale = deviation / BYTE_DEVIATION;
    const int group = (int)df_max(df_rotation_for(cols), 1);
    df_synthesise_bytes(writer, df_format("%s.weight", layer).text, DF_I8, DF_SHAPE(rows, cols),
                        seed);
    df_synthesise_floats(writer, df_format("%s.weight_scale", layer).text, DF_F32,
                         DF_SHAPE(rows, 1), scale, 0.1f * scale, ~seed);
    const df_text descriptor =
        df_format("{\"format\": \"int8_tensorwise\", \"convrot\": %s, \"convrot_groupsize\": %d}",
                  group > 1 ? "true" : "false", group);
    df_synthesise_descriptor(writer, layer, descriptor.text);
}

static void synthesise_quanto(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                              float deviation, uint64_t seed)
{
    const float scale = deviation / BYTE_DEVIATION;
    df_synthesise_bytes(writer, df_format("%s.weight._data", layer).text, DF_I8,
                        DF_SHAPE(rows, cols), seed);
    df_synthesise_floats(writer, df_format("%s.weight._scale", layer).text, DF_BF16,
                         DF_SHAPE(rows, 1), scale, 0.1f * scale, ~seed);
    for (size_t i = 0; i < DF_COUNT(df_format_quanto.notes); i++)
        df_synthesise_floats(writer, df_format("%s.%s", layer, df_format_quanto.notes[i]).text,
                             DF_BF16, DF_SCALAR, 1, 0, 0);
}

const df_weight_format df_format_int8 = {
    .id = DF_FORMAT_INT8,
    .name = "int8",
    .descriptor = "int8_tensorwise",
    .operand = DF_OPERAND_INT8,
    .padding = 1,
    .code_bits = 8,
    .bind = bind_int8,
    .decode = decode_int8,
    .synthesise = synthesise_int8,
};

const df_weight_format df_format_quanto = {
    .id = DF_FORMAT_QUANTO,
    .name = "quanto-int8",
    .operand = DF_OPERAND_FLOAT,
    .padding = 1,
    .code_bits = 8,
    .bind = bind_quanto,
    .decode = decode_int8,
    .synthesise = synthesise_quanto,
    .notes = {"input_scale", "output_scale"},
};
