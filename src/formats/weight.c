#include "formats/weight.h"

#include <assert.h>
#include <string.h>

#include "base/floats.h"

const df_weight_format *const df_weight_formats[DF_FORMAT_COUNT] = {
    [DF_FORMAT_F32] = &df_format_f32,       [DF_FORMAT_F16] = &df_format_f16,
    [DF_FORMAT_BF16] = &df_format_bf16,     [DF_FORMAT_INT8] = &df_format_int8,
    [DF_FORMAT_NVFP4] = &df_format_nvfp4,   [DF_FORMAT_FP8] = &df_format_fp8,
    [DF_FORMAT_E5M2] = &df_format_e5m2,     [DF_FORMAT_MXFP8] = &df_format_mxfp8,
    [DF_FORMAT_W4A4] = &df_format_w4a4,     [DF_FORMAT_W4A8] = &df_format_w4a8,
    [DF_FORMAT_W6A8] = &df_format_w6a8,     [DF_FORMAT_NF4] = &df_format_nf4,
    [DF_FORMAT_MLX] = &df_format_mlx,       [DF_FORMAT_Q8_0] = &df_format_q8_0,
    [DF_FORMAT_Q4_0] = &df_format_q4_0,     [DF_FORMAT_Q4_1] = &df_format_q4_1,
    [DF_FORMAT_Q5_0] = &df_format_q5_0,     [DF_FORMAT_Q5_1] = &df_format_q5_1,
    [DF_FORMAT_Q2_K] = &df_format_q2_k,     [DF_FORMAT_Q3_K] = &df_format_q3_k,
    [DF_FORMAT_Q4_K] = &df_format_q4_k,     [DF_FORMAT_Q5_K] = &df_format_q5_k,
    [DF_FORMAT_Q6_K] = &df_format_q6_k,     [DF_FORMAT_FP8_BLOCK] = &df_format_fp8_block,
    [DF_FORMAT_QUANTO] = &df_format_quanto,
};

const df_weight_format *df_plain_format(df_dtype dtype)
{
    if (!df_dtype_is_plain_float(dtype))
        return NULL;
    if (dtype == DF_F32)
        return &df_format_f32;
    return dtype == DF_F16 ? &df_format_f16 : &df_format_bf16;
}

int64_t df_rotation_for(int64_t cols)
{
    int64_t group = 256;
    while (cols % group != 0)
        group /= 4;
    return group > 1 ? group : 0;
}

df_weight df_weight_last_taps(df_weight kernel, int64_t taps, int64_t kept)
{
    assert(df_format_is_plain(kernel.format) && kernel.part_count == 1 && !kernel.parts[0].run);
    assert(kept > 0 && kept <= taps && kernel.cols % taps == 0);
    kernel.cols = kernel.cols / taps * kept;
    kernel.parts[0].run = kept;
    kernel.parts[0].period = taps;
    return kernel;
}

int64_t df_stored_row(df_row_order order, int64_t rows, int64_t row)
{
    if (order == DF_ROWS_SWAPPED_HALVES)
        return (row + rows / 2) % rows;
    if (order == DF_ROWS_IN_ORDER)
        return row;
    const int64_t third = rows / 3, head = row % third / DF_QKV_HEAD_ROWS;
    return (3 * head + row / third) * DF_QKV_HEAD_ROWS + row % DF_QKV_HEAD_ROWS;
}

static void gather_patches(df_weight_row row, int64_t size, int64_t first, int64_t count, char *out)
{
    memset(out, 0, (size_t)(count * size));
    for (const df_weight_patch *p = row.part->patches; p; p = p->next) {
        const int64_t own = row.row - p->first_row, from = df_max(first, p->first_col);
        const int64_t taken = df_min(first + count, p->first_col + p->cols) - from;
        if (own < 0 || own >= p->rows || taken <= 0)
            continue;
        const int64_t at = df_stored_row(p->order, p->rows, own) * p->cols + from - p->first_col;
        void *to = out + (from - first) * size;
        if (size == df_dtype_size(p->values.dtype))
            memcpy(to, (const char *)p->values.data + at * size, (size_t)(taken * size));
        else
            df_array_read(p->values, at, taken, to);
    }
}

void df_weight_row_gather(df_weight_row row, int64_t size, int64_t first, int64_t count, void *out)
{
    if (row.part->patches) {
        gather_patches(row, size, first, count, out);
        return;
    }
    const int64_t run = row.part->run, period = row.part->period;
    const uint8_t *end = df_weight_row_codes(row) + (first / run + 1) * period * size;
    for (int64_t done = 0, left = run - first % run; done < count; done += left, left = run) {
        memcpy((char *)out + done * size, end - left * size,
               (size_t)(df_min(left, count - done) * size));
        end += period * size;
    }
}

static bool same_values(df_array a, df_array b)
{
    for (int64_t i = 0; i < df_min(a.count, b.count); i++)
        if (df_array_get(a, i) != df_array_get(b, i))
            return false;
    return a.count == b.count;
}

static bool same_recipe(const df_weight *a, const df_weight *b)
{
    const df_weight_part *p = a->parts, *q = b->parts;
    return p->width == q->width && p->groups.size == q->groups.size &&
           p->groups.bits == q->groups.bits &&
           (!p->groups.size || p->block_scales.dtype == q->block_scales.dtype) &&
           a->rounding == b->rounding && a->adapted == b->adapted && a->format == b->format &&
           a->cols == b->cols && a->rotation == b->rotation &&
           a->full_precision == b->full_precision && a->parts[0].period == b->parts[0].period &&
           !a->parts[0].row_scales.count == !b->parts[0].row_scales.count &&
           a->pre_quant_scale.count == b->pre_quant_scale.count &&
           a->input_scale.count == b->input_scale.count;
}

df_status df_weight_append(df_weight *weight, const df_weight *more, df_error *err)
{
    assert(more->part_count == 1 && weight->part_count < DF_MAX_WEIGHT_PARTS);
    if (!same_recipe(weight, more) || !same_values(weight->input_scale, more->input_scale) ||
        !same_values(weight->pre_quant_scale, more->pre_quant_scale))
        return df_bad_input(err, "it differs in width, format or activation scales from the "
                                 "layers that share its input");
    weight->parts[weight->part_count++] = more->parts[0];
    weight->rows += more->rows;
    return DF_OK;
}

bool df_weight_fit(df_weight *weight, int64_t rows, int64_t cols)
{
    const int64_t padding = weight->format->padding;
    if (weight->format->fit && weight->rows == rows && !weight->pre_quant_scale.data)
        return weight->format->fit(weight, cols);
    if ((weight->rows != rows && weight->rows != df_round_up(rows, padding)) ||
        (weight->cols != cols && weight->cols != df_round_up(cols, padding)))
        return false;
    weight->parts[weight->part_count - 1].rows -= weight->rows - rows;
    weight->rows = rows;
    weight->cols = cols;
    return true;
}

bool df_weight_same_kind(const df_weight *a, const df_weight *b)
{
    const df_side_term *s = &a->side, *t = &b->side;
    return a->rows == b->rows && same_recipe(a, b) && s->role == t->role && s->order == t->order &&
           s->first_row == t->first_row && s->other_input == t->other_input;
}

bool df_weight_has_one_scale(const df_weight *weight)
{
    for (int i = 0; i < weight->part_count; i++)
        if (weight->parts[i].row_scales.count != 1 ||
            !same_values(weight->parts[i].row_scales, weight->parts[0].row_scales))
            return false;
    return true;
}

bool df_weight_has_bias(const df_weight *weight)
{
    for (int i = 0; i < weight->part_count; i++)
        if (weight->parts[i].bias.data)
            return true;
    return false;
}

df_text df_weight_format_text(const df_weight *weight)
{
    if (weight->format == &df_format_mlx)
        return df_format("mlx-%dbit", weight->parts[0].groups.bits);
    const bool rotated = weight->format == &df_format_int8 && weight->rotation;
    return df_format("%s%s", weight->format->name, rotated ? "-convrot" : "");
}

static int64_t visit_array(df_array array, df_bytes_fn *visit, void *user)
{
    const int64_t bytes = array.count * df_dtype_size(array.dtype);
    if (visit && bytes > 0)
        visit(user, (df_bytes){array.data, bytes});
    return bytes;
}

int64_t df_weight_visit(const df_weight *weight, df_bytes_fn *visit, void *user)
{
    int64_t bytes = 0;
    for (const df_weight_part *p = weight->parts; p < weight->parts + weight->part_count; p++) {
        bytes += visit_array(p->block_scales, visit, user);
        bytes += visit_array(p->groups.biases, visit, user);
        bytes += visit_array((df_array){p->codes, DF_U8, p->rows * p->row_bytes}, visit, user);
        for (const df_weight_patch *patch = p->patches; patch; patch = patch->next)
            bytes += visit_array(patch->values, visit, user);
    }
    return bytes;
}

int64_t df_weight_bytes(const df_weight *weight)
{
    return df_weight_visit(weight, NULL, NULL);
}

static void release(void *user, df_bytes array)
{
    (void)user;
    df_mapping_release(array.data, array.size);
}

void df_weight_release(const df_weight *weight)
{
    df_weight_visit(weight, release, NULL);
}

df_weight_row df_weight_locate(const df_weight *weight, int64_t row)
{
    row = df_stored_row(weight->order, weight->rows, row);
    const df_weight_part *part = weight->parts;
    for (; row >= part->rows; part++)
        row -= part->rows;
    return (df_weight_row){part, row};
}

float df_weight_row_scale(df_weight_row row)
{
    const df_array scales = row.part->row_scales;
    return scales.data ? df_array_get(scales, scales.count > 1 ? row.row : 0) : 1.0f;
}

float df_weight_row_bias(df_weight_row row)
{
    return row.part->bias.data ? df_array_get(row.part->bias, row.row) : 0.0f;
}

float df_weight_group_scale(const df_weight_part *part, int64_t group)
{
    const df_weight_groups *g = &part->groups;
    const uint8_t *codes = part->block_scales.data;
    if (g->nested_size)
        return df_array_get(g->nested_map, codes[group]) *
                   df_array_get(g->nested_scales, group / g->nested_size) +
               g->nested_offset;
    return part->block_scales.dtype == DF_E4M3 ? df_e4m3_to_f32(codes[group])
                                               : df_array_get(part->block_scales, group);
}

void df_weight_levels(const df_weight_part *part, float levels[DF_CODEBOOK_SIZE])
{
    if (part->groups.codebook.data)
        df_array_read(part->groups.codebook, 0, DF_CODEBOOK_SIZE, levels);
    else
        for (int i = 0; i < DF_CODEBOOK_SIZE; i++)
            levels[i] = (float)(i - 8);
}
