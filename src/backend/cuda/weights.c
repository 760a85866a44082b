/* Weights on the device. A copy keeps the stored codes, in the order of rows that the model asks
 * for and on aligned rows, and has its scales and vectors as F32. It is made straight from the
 * mapped file, a piece of the pinned ring at a time. A copy that is requantised, or rounded to
 * BF16, is made on the device from such a one in spare memory. */
#include <string.h>

#include "backend/cuda/spot_check.h"
#include "base/floats.h"
#include "formats/nvfp4.h"
#include "graph/ops.h"

#define BAND_ROWS 128     /* of NVFP4's scale tiles */
#define PANEL_ROWS 1024   /* that are decoded at once to be requantised */
#define ITEM_BYTES 262144 /* that a thread copies at a time */

/* A requantised copy holds packed rows in place of the first three. */
typedef enum section {
    CODES,
    BLOCKS,
    SCALES,
    BIAS,
    PRE_QUANT_SCALE,
    INPUT_SCALE,
    BF16_BIAS,
    SECTIONS
} section;

/* Each section is `count` units. */
typedef struct arrangement {
    struct {
        int64_t offset, unit, count;
    } of[SECTIONS];
    int64_t bytes;
    bool widened;
} arrangement;

static int64_t code_bytes(const df_weight *w)
{
    if (df_is_expanded(w))
        return df_expanded_code_bytes(w);
    return df_weight_is_gathered(w->parts) ? w->cols * w->format->code_bits / 8
                                           : w->parts[0].row_bytes;
}

/* F32 and F16 weights that multiply BF16 are rounded once, and not at every use. */
static bool is_rounded(const df_weight *weight, const df_node *user)
{
    return user->op == DF_OP_LINEAR && user->attrs.autocast && !user->attrs.requantise &&
           df_format_is_plain(weight->format) && weight->format != &df_format_bf16;
}

/* A vector that is read as values is held as F32, so that kernels take it where it lies. */
static bool is_widened(const df_weight *w, const df_node *user)
{
    return user && user->op == DF_OP_PARAMETER && user->attrs.field == DF_FIELD_VALUES &&
           w->rows == 1;
}

/* Here and below, a `user` of NULL asks for the stored codes. */
static bool is_converted(const df_weight *w, const df_node *user)
{
    return user && (user->attrs.requantise || is_rounded(w, user));
}

static arrangement arrange(const df_weight *w, const df_node *user)
{
    arrangement a = {.widened = is_widened(w, user)};
    const bool stored = !is_converted(w, user);
    const int64_t blocks = df_div_up(w->cols, DF_NVFP4_BLOCK);
    if (stored)
        a.of[CODES].unit = df_round_up(a.widened ? 4 * w->cols : code_bytes(w), 16);
    else if (user->attrs.requantise)
        a.of[CODES].unit = df_packed_row_of(user->attrs.requantise, w->cols).bytes;
    else
        a.of[CODES].unit = 2 * w->cols;
    a.of[CODES].count = a.of[BIAS].count = a.of[BF16_BIAS].count = w->rows;
    a.of[BLOCKS].unit = df_div_up(blocks, 4) * DF_NVFP4_TILE_BYTES;
    a.of[BLOCKS].count =
        stored && w->format == &df_format_nvfp4 ? df_div_up(w->rows, BAND_ROWS) : 0;
    if (stored && df_is_expanded(w)) {
        a.of[BLOCKS].unit = df_max(df_expanded_block_bytes(w), 1);
        a.of[BLOCKS].count = df_expanded_block_bytes(w) ? w->rows : 0;
    }
    a.of[SCALES].count = stored && w->parts[0].row_scales.count ? w->rows : 0;
    a.of[PRE_QUANT_SCALE].count = w->pre_quant_scale.count;
    a.of[INPUT_SCALE].count = w->input_scale.count;
    for (int s = 0; s < SECTIONS; s++) {
        a.of[s].unit = s == BF16_BIAS ? 2 : s >= SCALES ? 4 : a.of[s].unit;
        a.of[s].offset = a.bytes;
        a.bytes += df_round_up(a.of[s].unit * a.of[s].count, DF_BUFFER_ALIGNMENT);
    }
    return a;
}

static int64_t panel_bytes(const df_weight *w)
{
    return 4 * df_min(w->rows, PANEL_ROWS) * w->cols;
}

df_weight_room df_cuda_weight_room(const df_weight *weight, const df_node *user)
{
    const int64_t stored = is_converted(weight, user) ? arrange(weight, NULL).bytes : 0;
    const df_operand requantise = user->attrs.requantise;
    const int64_t form =
        requantise ? (df_linear_rotation(weight, user) + 1) * DF_OPERAND_COUNT + requantise
                   : is_rounded(weight, user) + 2 * is_widened(weight, user);
    return (df_weight_room){arrange(weight, user).bytes,
                            stored + (requantise ? panel_bytes(weight) : 0), form};
}

int64_t df_cuda_field_offset(const df_weight *weight, const df_node *user, df_field field)
{
    const arrangement a = arrange(weight, user);
    if (field == DF_FIELD_VALUES)
        return a.widened ? a.of[CODES].offset : -1;
    return a.of[field == DF_FIELD_PRE_QUANT_SCALE ? PRE_QUANT_SCALE : INPUT_SCALE].offset;
}

static df_device_weight view(const df_weight *w, const df_node *user, char *copy)
{
    static const df_codes codes[DF_FORMAT_COUNT] = {
        [DF_FORMAT_F32] = DF_CODES_F32,           [DF_FORMAT_F16] = DF_CODES_F16,
        [DF_FORMAT_BF16] = DF_CODES_BF16,         [DF_FORMAT_INT8] = DF_CODES_INT8,
        [DF_FORMAT_NVFP4] = DF_CODES_NVFP4_TILED, [DF_FORMAT_FP8] = DF_CODES_E4M3};
    const df_operand requantise = user ? user->attrs.requantise : DF_OPERAND_FLOAT;
    const arrangement a = arrange(w, user);
    df_rows_view of[SECTIONS];
    for (int s = 0; s < SECTIONS; s++)
        of[s] = (df_rows_view){a.of[s].count ? copy + a.of[s].offset : NULL, a.of[s].unit};
    df_device_weight d = {{codes[w->format->id], {of[CODES], of[BLOCKS], of[SCALES]}},
                          df_weight_has_bias(w) ? (const float *)of[BIAS].data : NULL,
                          (const float *)of[PRE_QUANT_SCALE].data,
                          (const float *)of[INPUT_SCALE].data,
                          (const uint16_t *)of[BF16_BIAS].data};
    if (df_is_expanded(w)) {
        d.matrix.codes = DF_CODES_PACKED;
        d.matrix.packed = w;
    }
    if (requantise) {
        d.matrix.codes = requantise == DF_OPERAND_INT8 ? DF_CODES_INT8 : DF_CODES_E4M3;
        d.matrix.view.scales =
            (df_rows_view){copy + df_packed_row_of(requantise, w->cols).scales, of[CODES].pitch};
    } else if (is_converted(w, user)) {
        d.matrix.codes = DF_CODES_BF16;
    } else if (a.widened) {
        d.matrix.codes = DF_CODES_F32;
    }
    return d;
}

df_device_weight df_cuda_weight_of(const df_launch *launch)
{
    return view(launch->weight, launch->weight_user, launch->weight_copy);
}

df_device_matrix df_matrix_from(df_device_matrix matrix, int64_t first)
{
    df_matrix *m = &matrix.view;
    m->codes.data += first * m->codes.pitch;
    if (m->blocks.data)
        m->blocks.data +=
            first / (matrix.codes == DF_CODES_NVFP4_TILED ? BAND_ROWS : 1) * m->blocks.pitch;
    if (m->scales.data)
        m->scales.data += first * m->scales.pitch;
    return matrix;
}

void df_cuda_decode(df_cuda *cuda, df_device_matrix from, int64_t rows, int64_t cols,
                    df_dtype dtype, void *out)
{
    if (from.codes == DF_CODES_PACKED) {
        df_cuda_expand(cuda, from, rows, dtype, out);
        return;
    }
    const df_rows_view codes = from.view.codes;
    const int run =
        cols % 8 == 0 && ((uintptr_t)codes.data | (uintptr_t)codes.pitch) % 16 == 0 ? 8 : 1;
    const df_decode_arguments a = {from.view, {out, cols * df_dtype_size(dtype)}, rows, cols};
    const df_text types = df_format("CODES=%d OUT=%s", from.codes, df_kernel_type(dtype));
    const df_text variant = df_format("%.400s RUN=%d", types.text, run);
    df_cuda_launch(cuda, df_cuda_kernel_of(cuda, DF_CU_DECODE, "df_decode", variant.text),
                   df_grid_for(rows * cols / run), &a, sizeof a);
    df_spot_check_decoding(cuda, DF_CU_DECODE, types.text, a);
}

typedef struct filling {
    const df_weight *weight;
    section section;
    int64_t unit, first, count, per_item;
    char *out;
    bool widened;
} filling;

static void fill_band(const df_weight *w, int64_t band, int64_t bytes, char *out)
{
    memset(out, 0, (size_t)bytes);
    for (int64_t r = 0; r < df_min(BAND_ROWS, w->rows - band * BAND_ROWS); r++) {
        const uint8_t *from = df_nvfp4_row_scales(df_weight_locate(w, band * BAND_ROWS + r));
        for (int64_t tile = 0; tile < bytes; tile += DF_NVFP4_TILE_BYTES)
            memcpy(out + tile + r % 32 * 16 + r / 32 * 4, from + tile, 4);
    }
}

static float vector_value(const df_weight *w, section s, int64_t i)
{
    if (s == SCALES)
        return df_weight_row_scale(df_weight_locate(w, i));
    if (s == BIAS)
        return df_weight_row_bias(df_weight_locate(w, i));
    return df_array_get(s == PRE_QUANT_SCALE ? w->pre_quant_scale : w->input_scale, i);
}

static void fill_codes(const df_weight *w, df_weight_row row, int64_t room, char *out)
{
    df_bytes codes = {df_weight_row_codes(row), row.part->row_bytes};
    if (df_is_expanded(w))
        codes = df_expanded_codes(w, row);
    if (df_weight_is_gathered(row.part)) {
        codes.size = code_bytes(w);
        df_weight_row_gather(row, w->format->code_bits / 8, 0, w->cols, out);
    } else {
        memcpy(out, codes.data, (size_t)codes.size);
    }
    memset(out + codes.size, 0, (size_t)(room - codes.size));
}

static void fill_item(const void *context, int64_t item, int thread)
{
    (void)thread;
    const filling *f = context;
    for (int64_t i = item * f->per_item; i < df_min((item + 1) * f->per_item, f->count); i++) {
        char *out = f->out + i * f->unit;
        if (f->section == CODES && f->widened) {
            memset(out, 0, (size_t)f->unit);
            f->weight->format->decode(df_weight_locate(f->weight, 0), 0, f->weight->cols,
                                      (float *)out);
        } else if (f->section == CODES) {
            fill_codes(f->weight, df_weight_locate(f->weight, f->first + i), f->unit, out);
        } else if (f->section == BLOCKS && df_is_expanded(f->weight)) {
            df_fill_expanded_blocks(f->weight, df_weight_locate(f->weight, f->first + i), out);
        } else if (f->section == BLOCKS) {
            fill_band(f->weight, f->first + i, f->unit, out);
        } else if (f->section == BF16_BIAS) {
            *(uint16_t *)out = df_f32_to_bf16(vector_value(f->weight, BIAS, f->first + i));
        } else {
            *(float *)out = vector_value(f->weight, f->section, f->first + i);
        }
    }
}

static void send(df_cuda *cuda, const df_weight *w, const arrangement *a, section s, char *copy)
{
    df_ring *ring = &cuda->weights;
    filling f = {w, s, a->of[s].unit, .per_item = df_div_up(ITEM_BYTES, a->of[s].unit),
                 .widened = a->widened};
    for (; f.first < a->of[s].count; f.first += f.count) {
        f.count = df_min(a->of[s].count - f.first, df_ring_units(ring, f.unit));
        f.out = df_ring_take(cuda, ring, f.count * f.unit);
        if (!f.out)
            return;
        df_pool_run_interleaved(cuda->pool, df_div_up(f.count, f.per_item), fill_item, &f);
        (void)DF_CU(cuda, MemcpyHtoDAsync, copy + a->of[s].offset + f.first * f.unit, f.out,
                    (size_t)(f.count * f.unit), ring->stream);
    }
}

/* The stored copy is at `spare`. Its rows go through the activations' own quantiser. */
static void requantise(df_cuda *cuda, const df_weight *w, const df_node *user, char *copy,
                       char *spare)
{
    const df_operand operand = user->attrs.requantise;
    const df_device_matrix stored = view(w, NULL, spare).matrix;
    const int64_t pitch = df_packed_row_of(operand, w->cols).bytes;
    const df_node producer = {DF_OP_PRODUCER, 1,
                              .attrs = {.count = w->rotation ? 0 : df_linear_rotation(w, user),
                                        .operand = operand,
                                        .requantise = operand,
                                        .source = DF_OP_COPY}};
    for (int64_t first = 0; first < w->rows; first += PANEL_ROWS) {
        const int64_t rows = df_min(PANEL_ROWS, w->rows - first);
        const df_tensor panel = {spare + arrange(w, NULL).bytes,
                                 df_layout_dense(DF_F32, DF_SHAPE(rows, w->cols))};
        const df_tensor out = {copy + first * pitch, df_layout_dense(DF_U8, DF_SHAPE(rows, pitch))};
        df_cuda_decode(cuda, df_matrix_from(stored, first), rows, w->cols, DF_F32, panel.data);
        df_cuda_rows(cuda, &(df_launch){.node = &producer, .out = out, .in = &panel});
    }
}

df_status df_cuda_load_weight(df_device *device, const df_weight *weight, const df_node *user,
                              void *copy, void *spare, df_error *err)
{
    df_cuda *cuda = (df_cuda *)device;
    DF_IN_CONTEXT(cuda);
    const arrangement own = arrange(weight, user);
    const bool converted = is_converted(weight, user);
    for (section s = 0; s < SECTIONS; s++)
        if (s == BIAS || s == BF16_BIAS ? df_weight_has_bias(weight) : s > BIAS || !converted)
            send(cuda, weight, &own, s, copy);
    if (converted) {
        const arrangement stored = arrange(weight, NULL);
        const df_weight_room room = df_cuda_weight_room(weight, user);
        for (section s = 0; s < BIAS; s++)
            send(cuda, weight, &stored, s, spare);
        cuda->span_count = 0;
        df_cuda_allow(cuda, copy, room.copy, true);
        df_cuda_allow(cuda, spare, room.spare, true);
        cuda->stream = cuda->weights.stream;
        if (user->attrs.requantise)
            requantise(cuda, weight, user, copy, spare);
        else
            df_cuda_decode(cuda, view(weight, NULL, spare).matrix, weight->rows, weight->cols,
                           DF_BF16, copy);
        cuda->stream = cuda->transfers.stream;
    }
    df_cuda_order_streams(cuda, cuda->weights.stream, cuda->stream);
    return df_cuda_status(cuda, err);
}
