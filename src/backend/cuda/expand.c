/* Weights that no matrix unit reads. They stay packed on the device, and a linear expands them
 * into its scratch memory. Each row is made whole in itself, so that rows can be in any order and
 * from any part. Beside its codes it has, in `blocks`:
 *
 *   MXFP8   its scales, no longer tiled
 *   W4A8    the F32 codebook, then its scales
 *   W6A8    its scales
 *   NF4     the F32 codebook, then F32 scales, repeated where a block straddles rows
 *   FP8 in blocks: the F32 scales of the blocks that it crosses
 *   MLX     its scales, then its biases
 *   GGUF    a U32: where it starts within the first of the blocks that it touches */
#include <inttypes.h>
#include <string.h>

#include "backend/cuda/spot_check.h"
#include "formats/nvfp4.h"

#define CODEBOOK_BYTES (DF_CODEBOOK_SIZE * (int64_t)sizeof(float))

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

static int64_t group_of(const df_weight *w)
{
    const int64_t size = w->parts[0].groups.size;
    if (w->parts[0].groups.rows)
        return size;
    return size ? common_divisor(size, w->cols) : DF_MXFP8_BLOCK;
}

/* Whether a row's scales are looked up one by one, and not copied. */
static bool gathers_scales(const df_weight *w)
{
    return w->format == &df_format_nf4 || w->format == &df_format_fp8_block;
}

static df_dtype scale_type(const df_weight *w)
{
    return gathers_scales(w) || !w->parts[0].groups.size ? DF_F32 : w->parts[0].block_scales.dtype;
}

static bool has_codebook(const df_weight *w)
{
    return w->format == &df_format_w4a8 || w->format == &df_format_nf4;
}

static int64_t scale_bytes(const df_weight *w)
{
    return df_div_up(w->cols, group_of(w)) * df_dtype_size(scale_type(w));
}

int64_t df_expanded_code_bytes(const df_weight *w)
{
    if (!df_format_is_gguf(w->format))
        return w->parts[0].row_bytes;
    const int64_t values = df_gguf_block_values((int)w->format->id);
    const int64_t latest_start = values - common_divisor(values, w->cols);
    return df_div_up(latest_start + w->cols, values) * df_gguf_block_bytes((int)w->format->id);
}

int64_t df_expanded_block_bytes(const df_weight *w)
{
    if (df_format_is_gguf(w->format))
        return 4;
    if (w->format == &df_format_mxfp8)
        return w->parts[0].row_bytes / DF_MXFP8_BLOCK;
    if (!w->parts[0].groups.size)
        return 0;
    return df_round_up(has_codebook(w) * CODEBOOK_BYTES +
                           (w->format == &df_format_mlx ? 2 : 1) * scale_bytes(w),
                       4);
}

df_bytes df_expanded_codes(const df_weight *w, df_weight_row row)
{
    if (!df_format_is_gguf(w->format))
        return (df_bytes){df_weight_row_codes(row), row.part->row_bytes};
    const int64_t values = df_gguf_block_values((int)w->format->id);
    const int64_t bytes = df_gguf_block_bytes((int)w->format->id);
    const int64_t first = row.row * w->cols / values,
                  end = df_div_up((row.row + 1) * w->cols, values);
    return (df_bytes){row.part->codes + first * bytes, (end - first) * bytes};
}

void df_fill_expanded_blocks(const df_weight *w, df_weight_row row, char *out)
{
    const df_weight_part *part = row.part;
    const int64_t bytes = scale_bytes(w), group = group_of(w);
    memset(out, 0, (size_t)df_expanded_block_bytes(w));
    if (has_codebook(w)) {
        df_weight_levels(part, (float *)out);
        out += CODEBOOK_BYTES;
    }
    if (df_format_is_gguf(w->format)) {
        *(uint32_t *)out = (uint32_t)(row.row * w->cols % df_gguf_block_values((int)w->format->id));
    } else if (w->format == &df_format_mxfp8) {
        for (int64_t i = 0; i < df_expanded_block_bytes(w); i++)
            out[i] = (char)df_tiled_scale(df_mxfp8_row_scales(row), i);
    } else if (gathers_scales(w)) {
        for (int64_t k = 0; k < w->cols; k += group)
            ((float *)out)[k / group] = df_weight_group_scale(part, df_weight_group(row, k));
    } else {
        memcpy(out, (const char *)part->block_scales.data + row.row * bytes, (size_t)bytes);
        if (part->groups.biases.data)
            memcpy(out + bytes, (const char *)part->groups.biases.data + row.row * bytes,
                   (size_t)bytes);
    }
}

void df_cuda_expand(df_cuda *cuda, df_device_matrix from, int64_t rows, df_dtype dtype, void *out)
{
    const df_weight *w = from.packed;
    const df_dtype scale = scale_type(w);
    const int run = w->cols % 8 == 0 ? 8 : 1;
    const df_decode_arguments a = {from.view, {out, w->cols * df_dtype_size(dtype)}, rows, w->cols};
    const df_text types =
        df_format("FORMAT=%d GROUP=%" PRId64 " SCALE=%s BITS=%d OUT=%s", w->format->id, group_of(w),
                  scale == DF_E4M3  ? "e4m3"
                  : scale == DF_F16 ? "f16"
                                    : df_kernel_type(scale),
                  w->parts[0].groups.bits, dtype == DF_I8 ? "char" : df_kernel_type(dtype));
    const df_text variant = df_format("%.400s RUN=%d", types.text, run);
    df_cuda_launch(cuda, df_cuda_kernel_of(cuda, DF_CU_EXPAND, "df_expand", variant.text),
                   df_grid_for(rows * w->cols / run), &a, sizeof a);
    df_spot_check_decoding(cuda, DF_CU_EXPAND, types.text, a);
}
