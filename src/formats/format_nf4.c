/* bitsandbytes' NF4: the flattened matrix as nibbles, the even one high, with a codebook and a
 * scale for each block. The scales may themselves be 8-bit codes. */
#include <inttypes.h>
#include <math.h>

#include "formats/format_support.h"

#define STATE "weight.quant_state.bitsandbytes__nf4"
#define BLOCK 64
#define NESTED_BLOCK 256
#define MAX_BLOCK (INT64_C(1) << 20)

static df_status bind_nested(const df_checkpoint *checkpoint, const char *layer,
                             const json_t *state, df_weight_part *part, df_error *err)
{
    df_weight_groups *g = &part->groups;
    const json_t *offset = json_object_get(state, "nested_offset");
    g->nested_size = json_integer_value(json_object_get(state, "nested_blocksize"));
    g->nested_offset = (float)fmin(fmax(json_number_value(offset), -1e38), 1e38);
    if (g->nested_size < 1 || g->nested_size > MAX_BLOCK || !json_is_number(offset))
        return df_bad_input(err, "its scales are U8, but " STATE
                                 " lacks a nested_blocksize or nested_offset");
    DF_TRY(
        df_require_floats(checkpoint, layer, "weight.nested_quant_map", 256, &g->nested_map, err));
    return df_require_floats(checkpoint, layer, "weight.nested_absmax",
                             df_div_up(part->block_scales.count, g->nested_size), &g->nested_scales,
                             err);
}

static df_status bind_with_state(const df_checkpoint *checkpoint, const char *layer,
                                 const df_stored *codes, const json_t *state, df_weight *out,
                                 df_error *err)
{
    df_weight_part *part = &out->parts[0];
    const json_t *shape = json_object_get(state, "shape");
    const int64_t rows = json_integer_value(json_array_get(shape, 0));
    const int64_t cols = json_integer_value(json_array_get(shape, 1));
    const int64_t count = df_shape_count(&DF_SHAPE(rows, cols));
    if (json_array_size(shape) != 2 || count != 2 * df_stored_bytes(codes) || cols % 2 != 0)
        return df_bad_input(err,
                            "its weight is %s, but " STATE
                            " does not give a shape [N, even K] of twice as many values",
                            df_stored_text(codes).text);
    out->rows = part->rows = rows;
    out->cols = part->width = cols;
    part->row_bytes = cols / 2;
    part->groups.size = json_integer_value(json_object_get(state, "blocksize"));
    if (part->groups.size < 1 || part->groups.size > MAX_BLOCK)
        return df_bad_input(err, STATE " gives no usable blocksize");
    DF_TRY(df_require_floats(checkpoint, layer, "weight.quant_map", DF_CODEBOOK_SIZE,
                             &part->groups.codebook, err));

    const int64_t blocks = df_div_up(count, part->groups.size);
    const df_stored *scales = df_checkpoint_find(checkpoint, "%s.weight.absmax", layer);
    if (!scales || scales->array.dtype != DF_U8 || scales->array.count != blocks)
        return df_require_floats(checkpoint, layer, "weight.absmax", blocks, &part->block_scales,
                                 err);
    part->block_scales = scales->array;
    return bind_nested(checkpoint, layer, state, part, err);
}

static df_status bind_nf4(const df_checkpoint *checkpoint, const char *layer,
                          const df_stored *codes, const json_t *descriptor, df_weight *out,
                          df_error *err)
{
    (void)descriptor;
    const df_stored *text = df_checkpoint_find(checkpoint, "%s." STATE, layer);
    if (!text)
        return df_bad_input(err, "it has weight.absmax, but " STATE
                                 " is missing; of bitsandbytes' types only NF4 is supported");
    json_t *state = NULL;
    DF_TRY_IN(df_json_parse(text->array.data, df_stored_bytes(text), &state, err), err, STATE);
    const df_status status = bind_with_state(checkpoint, layer, codes, state, out, err);
    json_decref(state);
    return status;
}

static void decode_nf4(df_weight_row row, int64_t first, int64_t count, float *out)
{
    float levels[DF_CODEBOOK_SIZE];
    df_weight_levels(row.part, levels);
    for (int64_t k = first; k < first + count; k++)
        out[k - first] = levels[df_bit_field(df_weight_row_codes(row), k ^ 1, 4)] *
                         df_weight_group_scale(row.part, df_weight_group(row, k));
}

static void synthesise_nf4(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                           float deviation, uint64_t seed)
{
    static const float levels[DF_CODEBOOK_SIZE] = {
        -1,      -0.6962f, -0.5251f, -0.3949f, -0.2844f, -0.1848f, -0.0911f, 0,
        0.0796f, 0.1609f,  0.2461f,  0.3379f,  0.4407f,  0.5626f,  0.7230f,  1};
    if (cols % 2 != 0) {
        df_format_bf16.synthesise(writer, layer, rows, cols, deviation, seed);
        return;
    }
    const int64_t blocks = df_div_up(rows * cols, BLOCK);
    const float scale = deviation / 0.527f; /* the deviation of the levels */
    const df_text weight = df_format("%s.weight", layer);
    df_synthesise_bytes(writer, weight.text, DF_U8, DF_SHAPE(rows * cols / 2, 1), seed);
    df_synthesise_bytes(writer, df_format("%s.absmax", weight.text).text, DF_U8, DF_SHAPE(blocks),
                        seed + 1);
    df_synthesise_floats(writer, df_format("%s.nested_absmax", weight.text).text, DF_F32,
                         DF_SHAPE(df_div_up(blocks, NESTED_BLOCK)), scale, 0.1f * scale, seed + 2);
    df_synthesise_floats(writer, df_format("%s.nested_quant_map", weight.text).text, DF_F32,
                         DF_SHAPE(256), 1, 0.1f, seed + 3);
    df_writer_add(writer, df_format("%s.quant_map", weight.text).text, DF_F32,
                  DF_SHAPE(DF_CODEBOOK_SIZE), levels);
    df_writer_add_text(writer, df_format("%s." STATE, layer).text,
                       df_format("{\"quant_type\": \"nf4\", \"blocksize\": %d, \"shape\": [%" PRId64
                                 ", %" PRId64
                                 "], \"nested_blocksize\": %d, \"nested_offset\": 1e-4}",
                                 BLOCK, rows, cols, NESTED_BLOCK)
                           .text);
}

const df_weight_format df_format_nf4 = {
    .id = DF_FORMAT_NF4,
    .name = "nf4",
    .operand = DF_OPERAND_FLOAT,
    .padding = 1,
    .code_bits = 4,
    .bind = bind_nf4,
    .decode = decode_nf4,
    .synthesise = synthesise_nf4,
    .notes = {STATE},
};
