/* ComfyUI's nvfp4. The one `weight_scale_2` serves as every row's scale. */

#include "base/floats.h"
#include "formats/format_support.h"
#include "formats/nvfp4.h"

static df_status bind_nvfp4(const df_checkpoint *checkpoint, const char *layer,
                            const df_stored *codes, const json_t *descriptor, df_weight *out,
                            df_error *err)
{
    (void)descriptor;
    if (codes->array.dtype != DF_U8 || out->cols % DF_NVFP4_BLOCK != 0)
        return df_bad_input(err,
                            "its weight is %s, but nvfp4 needs U8 [N, K/2] with K a multiple "
                            "of 16",
                            df_stored_text(codes).text);
    DF_TRY(df_bind_tiled_scales(checkpoint, layer, DF_E4M3, DF_NVFP4_BLOCK, out, err));
    return df_bind_tensor_scales(checkpoint, layer, "weight_scale_2", "input_scale", out, err);
}

static void decode_nvfp4(df_weight_row row, int64_t first, int64_t count, float *out)
{
    const uint8_t *codes = df_weight_row_codes(row), *scales = df_nvfp4_row_scales(row);
    float scale = 0;
    for (int64_t k = first; k < first + count; k++) {
        if (k == first || k % DF_NVFP4_BLOCK == 0)
            scale = df_e4m3_to_f32(df_tiled_scale(scales, k / DF_NVFP4_BLOCK));
        out[k - first] = df_e2m1_to_f32(k % 2 ? codes[k / 2] & 15 : codes[k / 2] >> 4) * scale;
    }
}

typedef struct scale_fill {
    df_random random;
    int64_t rows, blocks;
} scale_fill;

/* Scales from 128 to 240, and zeros in the padding. */
static void fill_scales(void *context, int64_t first, int64_t count, void *out)
{
    scale_fill *fill = context;
    uint8_t *scales = out;
    const int64_t tiles = df_div_up(fill->blocks, 4);
    df_random_bytes(&fill->random, scales, count);
    for (int64_t start = 0; start < count; start += DF_NVFP4_TILE_BYTES) {
        const int64_t tile = (first + start) / DF_NVFP4_TILE_BYTES;
        const int64_t rows = fill->rows - tile / tiles * 128;
        const int64_t blocks = fill->blocks - tile % tiles * 4;
        for (int i = 0; i < DF_NVFP4_TILE_BYTES; i++)
            scales[start + i] = 0x70 | (scales[start + i] & 7);
        for (int i = 0; (rows < 128 || blocks < 4) && i < DF_NVFP4_TILE_BYTES; i++)
            if (i / 16 + i % 16 / 4 * 32 >= rows || i % 4 >= blocks)
                scales[start + i] = 0;
    }
}

void df_synthesise_nvfp4(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                         float deviation, uint64_t seed, const char *descriptor)
{
    const float unscaled_deviation = 2.93f * 188; /* of uniform codes, and of those scales */
    const scale_fill fill = {{~seed}, rows, cols / DF_NVFP4_BLOCK};
    df_synthesise_floats(writer, df_format("%s.weight_scale_2", layer).text, DF_F32, DF_SCALAR,
                         deviation / unscaled_deviation, 0, 0);
    df_writer_add_filled(writer, df_format("%s.weight_scale", layer).text, DF_E4M3,
                         df_tiled_shape(rows, cols / DF_NVFP4_BLOCK), fill_scales, &fill,
                         sizeof fill);
    df_synthesise_descriptor(writer, layer, descriptor);
    df_synthesise_bytes(writer, df_format("%s.weight", layer).text, DF_U8, DF_SHAPE(rows, cols / 2),
                        seed);
}

static void synthesise_nvfp4(df_writer *writer, const char *layer, int64_t rows, int64_t cols,
                             float deviation, uint64_t seed)
{
    df_synthesise_nvfp4(writer, layer, rows, cols, deviation, seed, "{\"format\": \"nvfp4\"}");
}

const df_weight_format df_format_nvfp4 = {
    .id = DF_FORMAT_NVFP4,
    .name = "nvfp4",
    .descriptor = "nvfp4",
    .operand = DF_OPERAND_NVFP4,
    .padding = 16,
    .code_bits = 4,
    .bind = bind_nvfp4,
    .decode = decode_nvfp4,
    .synthesise = synthesise_nvfp4,
};
