/* The recipes are comfy-kitchen's, with rounding to nearest. */
#include "backend/recode.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/cpu.h"
#include "base/floats.h"
#include "base/host.h"
#include "formats/nvfp4.h"

#define BAND_ROWS 512 /* whole tiles of NVFP4's scales */
/* No calibration is run. Times 448, this covers every input of the published FP8 file. */
#define FP8_INPUT_SCALE 2.0f

typedef struct row_facts {
    float peak;
    double squares, error;
} row_facts;

typedef struct work {
    const df_cpu_kernels *k;
    const df_recoded *layer;
    int64_t cols, row_bytes, first_row;
    int64_t stride; /* of the rows of scratch */
    float scale;    /* of the whole matrix */
    float *scratch; /* three rows a thread */
    float *pre_quant_scale, *row_values;
    uint8_t *band, *tiles;
    row_facts *facts;
} work;

df_status df_recoder_open(df_recoder *r)
{
    r->threads = r->threads ? r->threads : df_host_cores();
    DF_TRY(df_cpu_choose_kernels(&r->kernels, r->err));
    return df_pool_new(r->threads, &r->pool, r->err);
}

void df_recoder_close(df_recoder *recoder)
{
    df_pool_free(recoder->pool);
    *recoder = (df_recoder){0};
}

static df_dtype stored_type(const df_weight_format *format)
{
    static const df_dtype types[] = {
        [DF_FORMAT_F32] = DF_F32, [DF_FORMAT_F16] = DF_F16,  [DF_FORMAT_BF16] = DF_BF16,
        [DF_FORMAT_INT8] = DF_I8, [DF_FORMAT_NVFP4] = DF_U8, [DF_FORMAT_FP8] = DF_E4M3};
    return types[format->id];
}

static df_shape tile_shape(const df_weight *w)
{
    return df_tiled_shape(w->rows, w->cols / DF_NVFP4_BLOCK);
}

static df_dtype bias_type(const df_weight *w)
{
    return w->part_count == 1 ? w->parts[0].bias.dtype : DF_F32;
}

static void declare(const df_recoded *l, df_writer *writer, const char *suffix, df_dtype dtype,
                    df_shape shape)
{
    df_writer_add(writer, df_format("%s%s", l->name, suffix).text, dtype, shape, NULL);
}

void df_recoded_declare(const df_recoded *l, df_writer *writer)
{
    const df_weight *w = l->from;
    const int64_t cols = l->to == &df_format_nvfp4 ? w->cols / 2 : w->cols;
    declare(l, writer, l->bare ? "" : ".weight", stored_type(l->to),
            l->is_vector ? DF_SHAPE(cols) : DF_SHAPE(w->rows, cols));
    if (l->to == &df_format_int8) {
        declare(l, writer, ".weight_scale", DF_F32, DF_SHAPE(w->rows, 1));
    } else if (l->to == &df_format_nvfp4) {
        declare(l, writer, ".weight_scale", DF_E4M3, tile_shape(w));
        declare(l, writer, ".weight_scale_2", DF_F32, DF_SCALAR);
    } else if (l->to == &df_format_fp8) {
        declare(l, writer, ".weight_scale", DF_F32, DF_SCALAR);
        declare(l, writer, ".input_scale", DF_F32, DF_SCALAR);
    }
    if (df_weight_has_bias(w))
        declare(l, writer, ".bias", bias_type(w), DF_SHAPE(w->rows));
}

df_text df_recoded_descriptor(const df_recoded *l, bool wide_input)
{
    const int64_t rotation = df_rotation_for(l->from->cols);
    df_text options = {""};
    if (df_format_is_plain(l->to))
        return options;
    if (l->to == &df_format_int8 && rotation)
        options = df_format(", \"convrot\": true, \"convrot_groupsize\": %" PRId64, rotation);
    else if (l->to == &df_format_fp8 && wide_input)
        options = df_format(", \"full_precision_matrix_mult\": true");
    return df_format("{\"format\": \"%s\"%s}", l->to->descriptor, options.text);
}

static void multiply(float *values, float factor, int64_t count)
{
    for (int64_t i = 0; i < count && factor != 1; i++)
        values[i] *= factor;
}

/* The row as the model applies it to its input: unrotated, and with every scale in it. */
static void read_row(const work *w, int64_t index, float *out, float *spare)
{
    const df_weight *from = w->layer->from;
    const df_weight_row row = df_weight_locate(from, index);
    w->k->decode[from->format->id](row, 0, w->cols, from->rotation ? spare : out);
    if (from->rotation)
        w->k->rotate(out, spare, from->rotation, w->cols);
    multiply(out, df_weight_row_scale(row), w->cols);
    for (int64_t i = 0; i < from->pre_quant_scale.count; i++)
        out[i] *= w->pre_quant_scale[i];
}

static void measure_row(const void *context, int64_t item, int thread)
{
    const work *w = context;
    float *values = w->scratch + 3 * w->stride * thread;
    read_row(w, item, values, values + w->stride);
    w->facts[item].peak = w->k->absmax(values, w->cols);
}

static void encode_nvfp4(const work *w, int64_t row, const float *values, uint8_t *spare,
                         uint8_t *out)
{
    const int64_t blocks = w->cols / DF_NVFP4_BLOCK;
    uint8_t *scales = spare + w->cols, *tiles = w->tiles + df_tiled_row(row, blocks);
    w->k->nvfp4_scales(scales, values, w->scale, w->cols);
    w->k->quantise_nvfp4(spare, values, scales, w->scale, w->cols);
    for (int64_t i = 0; i < w->cols / 2; i++)
        out[i] = (uint8_t)(spare[2 * i] << 4 | spare[2 * i + 1]);
    for (int64_t i = 0; i < blocks; i++)
        tiles[i / 4 * DF_NVFP4_TILE_BYTES + i % 4] = scales[i];
}

static void pack(const df_cpu_kernels *k, df_dtype dtype, void *out, const float *values,
                 int64_t count)
{
    if (dtype == DF_F32)
        memcpy(out, values, (size_t)count * sizeof *values);
    else
        k->pack[dtype](out, (const void *[]){values}, count);
}

/* Returns the row's scale. An INT8 row's `values` are left rotated, as its codes are. */
static float encode(const work *w, int64_t row, float *values, float *spare, uint8_t *out)
{
    const df_weight_format *to = w->layer->to;
    if (to == &df_format_int8) {
        const int64_t rotation = df_rotation_for(w->cols);
        if (rotation) {
            w->k->rotate(spare, values, rotation, w->cols);
            w->k->copy(values, spare, w->cols);
        }
        w->row_values[row] = fmaxf(w->k->absmax(values, w->cols) / 127, DF_LEAST_SCALE);
        w->k->quantise_int8((int8_t *)out, values, w->row_values[row], w->cols);
        return w->row_values[row];
    }
    if (to == &df_format_nvfp4) {
        encode_nvfp4(w, row, values, (uint8_t *)spare, out);
        return w->scale;
    }
    for (int64_t i = 0; i < w->cols; i++)
        spare[i] = values[i] / w->scale;
    pack(w->k, stored_type(to), out, spare, w->cols);
    return w->scale;
}

static void compare(const float *values, const float *coded, float scale, int64_t count,
                    row_facts *out)
{
    enum { SUMS = 8 }; /* side by side, so that they are vectorised; rows are padded to suit */
    double squares[SUMS] = {0}, error[SUMS] = {0};
    for (int64_t i = 0; i < count; i += SUMS)
        for (int j = 0; j < SUMS; j++) {
            const double value = values[i + j], off = coded[i + j] * scale - values[i + j];
            squares[j] += value * value;
            error[j] += off * off;
        }
    for (int j = 0; j < SUMS; j++) {
        out->squares += squares[j];
        out->error += error[j];
    }
}

static void recode_row(const void *context, int64_t item, int thread)
{
    const work *w = context;
    const int64_t row = w->first_row + item;
    float *values = w->scratch + 3 * w->stride * thread;
    float *spare = values + w->stride, *coded = spare + w->stride;
    read_row(w, row, values, spare);
    const float scale = encode(w, row, values, spare, w->band + item * w->row_bytes);
    const df_weight_part part = {
        .codes = w->band,
        .row_bytes = w->row_bytes,
        .block_scales.data = w->tiles + df_tiled_row(w->first_row, w->cols / DF_NVFP4_BLOCK)};
    w->k->decode[w->layer->to->id]((df_weight_row){&part, item}, 0, w->cols, coded);
    compare(values, coded, scale, w->cols, &w->facts[row]);
}

static df_status write_codes(df_recoder *r, work *w)
{
    const int64_t rows = w->layer->from->rows;
    if (w->layer->to == &df_format_nvfp4 || w->layer->to == &df_format_fp8) {
        float peak = 0;
        df_pool_run(r->pool, rows, measure_row, w);
        for (int64_t i = 0; i < rows; i++)
            peak = fmaxf(peak, w->facts[i].peak);
        const float range = DF_E4M3_MAX * (w->layer->to == &df_format_nvfp4 ? DF_E2M1_MAX : 1);
        w->scale = fmaxf(peak / range, DF_LEAST_SCALE);
    }
    for (; w->first_row < rows; w->first_row += BAND_ROWS) {
        const int64_t count = df_min(BAND_ROWS, rows - w->first_row);
        df_pool_run(r->pool, count, recode_row, w);
        DF_TRY(df_output_write(r->output, w->band, count * w->row_bytes, r->err));
        r->done += (double)(count * w->cols);
        DF_TRY(df_report_progress(r->observer,
                                  (df_progress){"converting", 0, 0, r->done / r->total}, r->err));
    }
    return DF_OK;
}

static df_status write_rest(const df_recoder *r, const work *w)
{
    const df_weight *from = w->layer->from;
    const df_weight_format *to = w->layer->to;
    const df_shape tiles = tile_shape(from);
    const float scales[] = {w->scale, FP8_INPUT_SCALE};
    if (to == &df_format_int8)
        DF_TRY(df_output_write(r->output, w->row_values, 4 * from->rows, r->err));
    if (to == &df_format_nvfp4)
        DF_TRY(df_output_write(r->output, w->tiles, df_shape_count(&tiles), r->err));
    if (to == &df_format_nvfp4 || to == &df_format_fp8)
        DF_TRY(df_output_write(r->output, scales, to == &df_format_fp8 ? 8 : 4, r->err));
    if (!df_weight_has_bias(from))
        return DF_OK;
    float *packed = w->row_values + from->rows;
    for (int64_t i = 0; i < from->rows; i++)
        w->row_values[i] = df_weight_row_bias(df_weight_locate(from, i));
    pack(w->k, bias_type(from), packed, w->row_values, from->rows);
    return df_output_write(r->output, packed, df_dtype_size(bias_type(from)) * from->rows, r->err);
}

static df_status recode_in(df_recoder *r, df_recoded *l, df_arena *arena)
{
    const df_weight *from = l->from;
    const df_shape tiles = tile_shape(from);
    work w = {r->kernels, l,
              from->cols, from->cols * l->to->code_bits / 8,
              0,          df_round_up(from->cols, 16),
              1};
    w.scratch = df_arena_new(arena, float, 3 * w.stride * r->threads);
    w.pre_quant_scale = df_arena_new(arena, float, w.cols);
    w.row_values = df_arena_new(arena, float, 2 * from->rows);
    w.band = df_arena_new(arena, uint8_t, df_min(BAND_ROWS, from->rows) * w.row_bytes);
    w.tiles = df_arena_new(arena, uint8_t, df_shape_count(&tiles));
    w.facts = df_arena_new(arena, row_facts, from->rows);
    if (!w.scratch || !w.pre_quant_scale || !w.row_values || !w.band || !w.tiles || !w.facts)
        return df_out_of_memory(r->err);
    if (from->pre_quant_scale.data)
        df_array_read(from->pre_quant_scale, 0, w.cols, w.pre_quant_scale);
    DF_TRY(write_codes(r, &w));

    double squares = 0, error = 0;
    for (int64_t i = 0; i < from->rows; i++) {
        squares += w.facts[i].squares;
        error += w.facts[i].error;
    }
    if (!isfinite(squares + error))
        return df_bad_input(
            r->err, "%s has non-finite values (NaN or infinity); the file is damaged", l->name);
    l->error = squares > 0 ? sqrt(error / squares) : 0;
    return write_rest(r, &w);
}

df_status df_recode(df_recoder *recoder, df_recoded *layer)
{
    df_arena arena = {0};
    const df_status status = recode_in(recoder, layer, &arena);
    df_arena_free(&arena);
    return status;
}
