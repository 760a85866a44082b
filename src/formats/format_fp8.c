/* The 8-bit floats: E4M3 or E5M2 codes with one scale, MXFP8's with a power of two for each run of
 * columns, and transformers' E4M3 with a float for each block of rows and columns. */
#include <inttypes.h>

#include "base/floats.h"
#include "formats/format_support.h"
#include "formats/nvfp4.h"

/* Old files have no descriptors, and other names. A bare cast has no scale at all. */
static df_status bind_undescribed(const df_checkpoint *checkpoint, const char *layer,
                                  const df_stored *codes, df_weight *out, df_error *err)
{
    if (checkpoint->scaled_fp8 && df_checkpoint_find(checkpoint, "%s.scale_weight", layer)) {
        out->full_precision = checkpoint->scaled_fp8->array.count == 2;
        return df_bind_tensor_scales(checkpoint, layer, "scale_weight", "scale_input", out, err);
    }
    out->full_precision = true;
    DF_TRY(df_refuse_scales(checkpoint, layer, codes, err));
    return checkpoint->quantisation.is_scaled_fp8
               ? df_bad_input(err,
                              "its weight is %s with no scale, though quantization_config says fp8",
                              df_stored_text(codes).text)
               : DF_OK;
}

static df_status bind_fp8(const df_checkpoint *checkpoint, const char *layer,
                          const df_stored *codes, const json_t *descriptor, df_weight *out,
                          df_error *err)
{
    const df_dtype dtype = out->format == &df_format_e5m2 ? DF_E5M2 : DF_E4M3;
    if (codes->array.dtype != dtype)
        return df_bad_input(err, "its weight is %s, but %s needs %s", df_stored_text(codes).text,
                            out->format->descriptor, df_dtype_name(dtype));
    out->rounding = dtype == DF_E5M2 ? DF_ROUND_E5M2 : DF_ROUND_NONE;
    return descriptor
               ? df_bind_tensor_scales(checkpoint, layer, "weight_scale", "input_scale", out, err)
               : bind_undescribed(checkpoint, layer, codes, out, err);
}

static df_status bind_mxfp8(const df_checkpoint *checkpoint, const char *layer,
                            const df_stored *codes, const json_t *descriptor, df_weight *out,
                            df_error *err)
{
    (void)descriptor;
    if (codes->array.dtype != DF_E4M3 || out->cols % DF_MXFP8_BLOCK != 0)
        return df_bad_input(
            err, "its weight is %s, but mxfp8 needs F8_E4M3 [N, K] with K a multiple of 32",
            df_stored_text(codes).text);
    out->rounding = DF_ROUND_MXFP8;
    return df_bind_tiled_scales(checkpoint, layer, DF_E8M0, DF_MXFP8_BLOCK, out, err);
}

/* Despite its name, the scale multiplies. The last blocks may be partial. */
static df_status bind_fp8_block(const df_checkpoint *checkpoint, const char *layer,
                                const df_stored *codes, const json_t *descriptor, df_weight *out,
                                df_error *err)
{
    (void)descriptor;
    df_weight_groups *g = &out->parts[0].groups;
    g->rows = checkpoint->quantisation.block_rows;
    g->size = checkpoint->quantisation.block_cols;
    const df_stored *scales = df_checkpoint_find(checkpoint, "%s." DF_BLOCK_SCALES, layer);
    const df_shape wanted = DF_SHAPE(df_div_up(out->rows, g->rows), df_div_up(out->cols, g->size));
    if (!scales || !df_dtype_is_plain_float(scales->array.dtype) ||
        !df_shape_equal(&scales->shape, &wanted))
        return df_bad_input(
            err,
            DF_BLOCK_SCALES
            " is %s, but a weight %s in blocks of %" PRId64 "x%" PRId64
            " needs F32, F16 or BF16 %s. For another size of block, name the folder "
            "whose config.json gives the weight_block_size",
            scales ? df_stored_text(scales).text : "missing", df_stored_text(codes).text, g->rows,
            g->size, df_shape_text(&wanted).text);
    out->parts[0].block_scales = scales->array;
    return DF_OK;
}

static void decode_fp8(df_weight_row row, int64_t first, int64_t count, float *out)
{
    const uint8_t *codes = df_weight_row_codes(row) + first;
    for (int64_t i = 0; i < count; i++)
        out[i] = df_e4m3_to_f32(codes[i]);
}

static void decode_e5m2(df_weight_row row, int64_t first, int64_t count, float *out)
{
    const uint8_t *codes = df_weight_row_codes(row) + first;
    for (int64_t i = 0; i < count; i++)
        out[i] = df_f16_to_f32((uint16_t)(codes[i] << 8));
}

static void decode_mxfp8(df_weight_row row, int64_t first, int64_t count, float *out)
{
    const uint8_t *scales = df_mxfp8_row_scales(row);
    decode_fp8(row, first, count, out);
    for (int64_t i = 0; i < count; i++)
        out[i] *=
            df_f32_from_bits(df_e8m0_bits(df_tiled_scale(scales, (first + i) / DF_MXFP8_BLOCK)));
}

static void decode_fp8_block(df_weight_row row, int64_t first, int64_t count, float *out)
{
    decode_fp8(row, first, count, out);
    for (int64_t i = 0; i < count; i++)
        out[i] *= df_weight_group_scale(row.part, df_weight_group(row, first + i));
}

/* Magnitudes from 16 to 240, which leaves out NaN. */
#define E4M3_CODES 0x9f, 0x58
#define E4M3_DEVIATION 108.1f

static void synthesise_scales(const df_weight_format *format, df_writer *writer, const char *layer,
                              float scale)
{
    df_synthesise_floats(writer, df_format("%s.weight_scale", layer).text, DF_F32, DF_SCALAR, scale,
                         0, 0);
    df_synthesise_floats(writer, df_format("%s.input_scale", layer).text, DF_F32, DF_SCALAR,
                         16 / DF_E4M3_MAX, 0, 0);
    df_synthesise_descriptor(writer, layer,
                             df_format("{\"format\": \"%s\"}", format->descriptor).text);
}

static void synthesise_fp8(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                           float deviation, uint64_t seed)
{
    synthesise_scales(&df_format_fp8, writer, layer, deviation / E4M3_DEVIATION);
    df_synthesise_codes(writer, df_format("%s.weight", layer).text, DF_E4M3, DF_SHAPE(rows, cols),
                        E4M3_CODES, seed);
}

static void synthesise_e5m2(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                            float deviation, uint64_t seed)
{
    synthesise_scales(&df_format_e5m2, writer, layer, deviation / 103.5f);
    df_synthesise_codes(writer, df_format("%s.weight", layer).text, DF_E5M2, DF_SHAPE(rows, cols),
                        0x8f, 0x4c, seed); /* 16 to 224 */
}

static void synthesise_mxfp8(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                             float deviation, uint64_t seed)
{
    if (rows % DF_MXFP8_BLOCK != 0 || cols % DF_MXFP8_BLOCK != 0) {
        df_format_bf16.synthesise(writer, layer, rows, cols, deviation, seed);
        return;
    }
    const uint8_t power = (uint8_t)(df_f32_bits(deviation / E4M3_DEVIATION) >> 23);
    df_synthesise_codes(writer, df_format("%s.weight_scale", layer).text, DF_E8M0,
                        df_tiled_shape(rows, cols / DF_MXFP8_BLOCK), 1, power, ~seed);
    df_synthesise_descriptor(writer, layer, "{\"format\": \"mxfp8\"}");
    df_synthesise_codes(writer, df_format("%s.weight", layer).text, DF_E4M3, DF_SHAPE(rows, cols),
                        E4M3_CODES, seed);
}

static void synthesise_fp8_block(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                                 float deviation, uint64_t seed)
{
    const float scale = deviation / E4M3_DEVIATION;
    df_synthesise_floats(writer, df_format("%s." DF_BLOCK_SCALES, layer).text, DF_F32,
                         DF_SHAPE(df_div_up(rows, DF_USUAL_BLOCK), df_div_up(cols, DF_USUAL_BLOCK)),
                         scale, 0.2f * scale, ~seed);
    df_synthesise_codes(writer, df_format("%s.weight", layer).text, DF_E4M3, DF_SHAPE(rows, cols),
                        E4M3_CODES, seed);
}

const df_weight_format df_format_fp8 = {
    .id = DF_FORMAT_FP8,
    .name = "fp8",
    .descriptor = "float8_e4m3fn",
    .operand = DF_OPERAND_FP8,
    .padding = 1,
    .code_bits = 8,
    .bind = bind_fp8,
    .decode = decode_fp8,
    .synthesise = synthesise_fp8,
};

const df_weight_format df_format_e5m2 = {
    .id = DF_FORMAT_E5M2,
    .name = "fp8-e5m2",
    .descriptor = "float8_e5m2",
    .operand = DF_OPERAND_FLOAT,
    .padding = 1,
    .code_bits = 8,
    .bind = bind_fp8,
    .decode = decode_e5m2,
    .synthesise = synthesise_e5m2,
};

const df_weight_format df_format_mxfp8 = {
    .id = DF_FORMAT_MXFP8,
    .name = "mxfp8",
    .descriptor = "mxfp8",
    .operand = DF_OPERAND_FLOAT,
    .padding = DF_MXFP8_BLOCK,
    .code_bits = 8,
    .bind = bind_mxfp8,
    .decode = decode_mxfp8,
    .synthesise = synthesise_mxfp8,
};

const df_weight_format df_format_fp8_block = {
    .id = DF_FORMAT_FP8_BLOCK,
    .name = "fp8-block",
    .operand = DF_OPERAND_FLOAT,
    .padding = 1,
    .code_bits = 8,
    .bind = bind_fp8_block,
    .decode = decode_fp8_block,
    .synthesise = synthesise_fp8_block,
};
