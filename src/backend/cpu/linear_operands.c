/* A linear's weights and rows, from however they are stored to the words that its GEMM takes. */
#include <string.h>

#include "backend/cpu/linear.h"
#include "formats/nvfp4.h"
#include "graph/ops.h"

#define MOST_VALUES (4 * DF_GEMM_DEPTH) /* in a slice */

static void decode(const df_linear_block *b, df_weight_row row, int64_t first, int64_t count,
                   float *out)
{
    df_decode_fn *decode_codes = b->job->cpu->kernels->decode[b->format->id];
    if (!df_weight_is_gathered(row.part)) {
        decode_codes(row, first, count, out);
        return;
    }
    _Alignas(float) uint8_t codes[4 * DF_GEMM_DEPTH];
    const df_weight_part gathered = {.codes = codes, .row_bytes = sizeof codes};
    for (int64_t i = 0; i < count; i += DF_GEMM_DEPTH) {
        const int64_t n = df_min(DF_GEMM_DEPTH, count - i);
        df_weight_row_gather(row, b->format->code_bits / 8, first + i, n, codes);
        decode_codes((df_weight_row){&gathered}, 0, n, out + i);
    }
}

/* Gives column `c` the codes and the scale that `convert` would store. A NaN reaches the scale. */
static void requantise(df_linear_block *b, int64_t c)
{
    const df_cpu_kernels *k = b->job->cpu->kernels;
    const df_weight *weight = b->job->launch->weight;
    const int64_t n = weight->cols;
    const int64_t rotation = df_linear_rotation(weight, b->job->launch->node);
    const float row_scale = b->scales[c];
    float *values = b->values;
    decode(b, b->sources[c], 0, n, values);
    for (int64_t i = 0; row_scale != 1 && i < n; i++)
        values[i] *= row_scale;
    if (rotation && !weight->rotation) {
        values += df_round_up(n, DF_CACHE_LINE);
        k->rotate(values, b->values, rotation, n);
    }
    const float scale = k->absmax(values, n) / 127;
    b->scales[c] = scale < DF_LEAST_SCALE ? DF_LEAST_SCALE : scale;
    k->quantise_int8(b->codes + c * n, values, b->scales[c], n);
    b->sources[c] = (df_weight_row){&b->requantised, c};
}

void df_linear_find_columns(df_linear_block *b)
{
    const df_linear_job *j = b->job;
    const df_weight *weight = j->launch->weight;
    const bool requantises = j->launch->node->attrs.requantise;
    b->format = weight->format;
    b->requantised = (df_weight_part){b->cols, (const uint8_t *)b->codes, weight->cols};
    for (int64_t c = 0; c < b->cols; c++) {
        const int64_t row = c / b->outputs * j->outputs + b->first_output + c % b->outputs;
        b->sources[c] = df_weight_locate(weight, row);
        b->scales[c] = df_weight_row_scale(b->sources[c]);
        b->biases[c] = df_weight_row_bias(b->sources[c]);
        b->offsets[c] = 0;
        if (requantises)
            requantise(b, c);
    }
    if (requantises)
        b->format = &df_format_int8;
}

/* Zeroes the rest of the last word. */
static void copy_as_words(const df_cpu_kernels *k, float *words, const void *from, int64_t bytes)
{
    const int64_t whole = bytes / 4;
    k->copy(words, from, whole);
    if (bytes % 4) {
        words[whole] = 0;
        memcpy(words + whole, (const char *)from + 4 * whole, (size_t)(bytes % 4));
    }
}

/* Narrower integers are decoded to the 8-bit ones that they stand for. */
static void pack_integers(const df_linear_block *b, int64_t c, int64_t first, int64_t count,
                          float *words)
{
    const df_cpu_kernels *k = b->job->cpu->kernels;
    float values[MOST_VALUES];
    int8_t widened[MOST_VALUES];
    const int8_t *codes = widened;
    if (b->format == &df_format_int8) {
        codes = (const int8_t *)df_weight_row_codes(b->sources[c]) + first;
    } else {
        decode(b, b->sources[c], first, count, values);
        k->quantise_int8(widened, values, 1, count);
    }
    if (b->job->gemm->pack_weights)
        b->offsets[c] += b->job->gemm->pack_weights(words, codes, count);
    else
        copy_as_words(k, words, codes, count);
}

/* A word holds neighbours, so a convolution's values are put in the order of x first. */
static void pack_bf16(const df_linear_block *b, int64_t c, int64_t first, int64_t count,
                      float *words)
{
    const int64_t taps = b->job->unfolder ? b->job->unfolder->window.taps : 0;
    _Alignas(DF_CACHE_LINE) float values[2 * DF_GEMM_DEPTH], by_tap[DF_GEMM_DEPTH];
    decode(b, b->sources[c], first, count, values);
    for (int64_t t = 0, at = 0; t < taps; t++)
        for (int64_t i = t; i < count; i += taps)
            by_tap[at++] = values[i];
    b->job->cpu->kernels->products->round_bf16(words, taps ? by_tap : values, count);
}

/* The words of column `c`: in the file itself if it has them, and else in `room`. */
static const void *column_words(const df_linear_block *b, int64_t c, int64_t first, int64_t count,
                                float *room)
{
    static const df_format_id as_words[] = {DF_FORMAT_F32, DF_FORMAT_BF16, DF_FORMAT_INT8};
    const df_linear_job *j = b->job;
    const df_weight_row row = b->sources[c];
    if (b->format->id == as_words[j->product] && count % j->gemm->per_word == 0 &&
        !j->gemm->pack_weights && !df_weight_is_gathered(row.part) &&
        !(j->unfolder && j->product == DF_PRODUCT_BF16))
        return df_weight_row_codes(row) + 4 * first / j->gemm->per_word;
    if (j->product == DF_PRODUCT_INT8)
        pack_integers(b, c, first, count, room);
    else if (j->product == DF_PRODUCT_BF16)
        pack_bf16(b, c, first, count, room);
    else
        decode(b, row, first, count, room);
    return room;
}

void df_linear_pack_weights(const df_linear_block *b, int64_t first, int64_t count)
{
    static const float zeros[DF_GEMM_DEPTH];
    const df_linear_job *j = b->job;
    const df_cpu_kernels *k = j->cpu->kernels;
    const int64_t cols = j->gemm->cols, depth = df_div_up(count, j->gemm->per_word);
    const int64_t padding = df_round_up(depth, j->gemm->step) - depth;
    const int64_t taps = j->unfolder && j->product == DF_PRODUCT_F32 ? j->unfolder->window.taps : 0;
    for (int64_t panel = 0; panel < b->cols; panel += cols) {
        const void *words[DF_GEMM_MOST_COLS];
        for (int64_t c = 0; c < cols; c++)
            words[c] = panel + c < b->cols ? column_words(b, panel + c, first, count,
                                                          b->decoded + c * DF_GEMM_DEPTH)
                                           : zeros;
        float *to = b->panels + panel * DF_GEMM_DEPTH;
        k->transpose(taps ? b->stored : to, cols, words, cols, depth);
        for (int64_t t = 0; t < taps; t++)
            k->copy_rows(to + t * (depth / taps) * cols, cols, b->stored + t * cols, taps * cols,
                         depth / taps, cols);
        memset(to + depth * cols, 0, (size_t)(padding * cols) * sizeof *to);
    }
}

static void pack_row(const df_linear_job *j, int64_t row, int64_t first, int64_t count,
                     float *words)
{
    const df_cpu_kernels *k = j->cpu->kernels;
    const df_tensor *in = j->launch->in;
    const df_operand operand = j->launch->node->attrs.operand;
    const void *x = df_matrix_at(in, row, first);
    if (j->gemm->pack_row)
        j->gemm->pack_row(words, x, count);
    else if (operand == DF_OPERAND_NVFP4)
        k->decode_nvfp4_row(words, x, df_matrix_at(&in[1], row, first / DF_NVFP4_BLOCK), count);
    else if (operand == DF_OPERAND_FP8)
        k->decode[DF_FORMAT_FP8]((df_weight_row){&(df_weight_part){.codes = x}}, 0, count, words);
    else
        copy_as_words(k, words, x, count * df_dtype_size(in->layout.dtype));
}

static void unfold_rows(const df_linear_block *b, int64_t row, int64_t rows, int64_t first,
                        int64_t count)
{
    const df_cpu_kernels *k = b->job->cpu->kernels;
    const df_unfolder *u = b->job->unfolder;
    const bool rounds = b->job->product == DF_PRODUCT_BF16;
    df_unfold_taps(k, u, rounds ? b->decoded : b->tile_rows, row, rows, first / u->window.taps,
                   count / u->window.taps);
    for (int64_t r = 0; rounds && r < rows; r++)
        k->products->round_bf16(b->tile_rows + r * DF_GEMM_DEPTH, b->decoded + r * DF_GEMM_DEPTH,
                                count);
}

/* They are copied next to each other: in place they would share a few cache sets. */
void df_linear_pack_rows(const df_linear_block *b, int64_t row, int64_t first, int64_t count)
{
    const df_linear_job *j = b->job;
    const int64_t rows = df_min(j->gemm->rows, b->rows - row);
    const int64_t depth = df_div_up(count, j->gemm->per_word);
    const int64_t padded = df_round_up(depth, j->gemm->step);
    if (j->unfolder)
        unfold_rows(b, b->first_row + row, rows, first, count);
    for (int64_t r = 0; r < j->gemm->rows; r++) {
        float *words = b->tile_rows + r * DF_GEMM_DEPTH;
        const int64_t filled = r < rows ? depth : 0;
        if (filled && !j->unfolder)
            pack_row(j, b->first_row + row + r, first, count, words);
        if (filled < padded)
            memset(words + filled, 0, (size_t)(padded - filled) * sizeof *words);
    }
}
