/* y = epilogue(x Wᵀ * scales + bias + side), with W read from the mapped file in its stored format.
 *
 * A work item is a block of the result. For each DF_GEMM_DEPTH words of K it decodes its columns
 * of W into panels that stay in the second-level cache, and runs all its rows past them, a tile's
 * height at a time. Every sum is made by one thread in one order, so neither the block sizes nor
 * the thread count change a bit.
 *
 * A convolution's rows are read from under its window. W has a channel's taps side by side, and x
 * its channels, so a slice of K is whole channels, and its panels are reordered tap by tap. */
#include <assert.h>
#include <string.h>

#include "backend/cpu/unfold.h"
#include "formats/nvfp4.h"
#include "graph/ops.h"

#define MIN_BLOCK_ROWS 192

typedef struct scratch {
    float *sums;    /* [block rows, block columns] */
    float *panels;  /* [block columns / gemm_cols, DF_GEMM_DEPTH, gemm_cols] */
    float *decoded; /* [gemm_cols, DF_GEMM_DEPTH] */
    float *stored;  /* a panel in the order of W */
    float *rows;    /* [gemm_rows, DF_GEMM_DEPTH] */
    float *scales, *biases;
    int32_t *offsets;
    df_weight_row *sources; /* the row of W behind each column */
    int64_t bytes;
} scratch;

typedef struct job {
    const df_cpu_kernels *kernels;
    const df_launch *launch;
    df_operand operand;
    int64_t per_word;
    int64_t rows, block_rows, row_blocks;
    /* With SwiGLU a block's columns are gates followed by their ups: two for each output. */
    int64_t outputs, block_outputs, per_output, stride;
    int64_t scratch_bytes;
    int64_t slice;               /* elements of K */
    const df_unfolder *unfolder; /* NULL unless it is a convolution */
} job;

/* One work item. */
typedef struct block {
    const job *job;
    scratch s;
    int64_t first_row, rows, first_output, outputs, cols;
} block;

static int64_t max_block_cols(const df_cpu *cpu, const df_weight *weight)
{
    const int64_t cols = cpu->kernels->gemm_cols;
    const int64_t fitting = cpu->cache_bytes * 5 / 8 / (INT64_C(4) * DF_GEMM_DEPTH) / cols * cols;
    return df_min(df_max(fitting, cols), df_round_up(weight->rows, cols));
}

static scratch carve(const df_cpu_kernels *k, void *base, int64_t rows, int64_t cols)
{
    df_carver c = {base, 0};
    scratch s;
    s.panels = df_carve_words(&c, cols * DF_GEMM_DEPTH);
    s.decoded = df_carve_words(&c, k->gemm_cols * DF_GEMM_DEPTH);
    s.stored = df_carve_words(&c, k->gemm_cols * DF_GEMM_DEPTH);
    s.rows = df_carve_words(&c, k->gemm_rows * DF_GEMM_DEPTH);
    s.scales = df_carve_words(&c, cols);
    s.biases = df_carve_words(&c, cols);
    s.offsets = df_carve_words(&c, cols);
    s.sources = df_carve_words(&c, cols * (int64_t)sizeof(df_weight_row) / 4);
    s.sums = df_carve_words(&c, df_round_up(rows, k->gemm_rows) * cols);
    s.bytes = c.bytes;
    return s;
}

int64_t df_cpu_linear_scratch(const df_cpu *cpu, const df_weight *weight, int64_t rows)
{
    rows = df_min(rows, cpu->block_rows);
    return cpu->device.threads * carve(cpu->kernels, NULL, rows, max_block_cols(cpu, weight)).bytes;
}

static void describe_columns(const block *b)
{
    const job *j = b->job;
    for (int64_t c = 0; c < b->cols; c++) {
        const int64_t row = c / b->outputs * j->outputs + b->first_output + c % b->outputs;
        const df_weight_row source = df_weight_locate(j->launch->weight, row);
        b->s.sources[c] = source;
        b->s.scales[c] = df_weight_row_scale(source);
        b->s.biases[c] = df_weight_row_bias(source);
        b->s.offsets[c] = 0;
    }
}

static void decode_gathered(df_decode_fn *decode, df_weight_row row, int64_t size, int64_t first,
                            int64_t count, float *out)
{
    _Alignas(float) uint8_t codes[4 * DF_GEMM_DEPTH];
    df_weight_row_gather(row, size, first, count, codes);
    decode((df_weight_row){&(df_weight_part){.codes = codes, .row_bytes = sizeof codes}}, 0, count,
           out);
}

/* Narrower integers are decoded to the 8-bit ones that they stand for. */
static int32_t pack_integers(const df_cpu_kernels *k, df_format_id format, df_weight_row row,
                             int64_t first, int64_t count, float *words)
{
    float values[4 * DF_GEMM_DEPTH];
    int8_t codes[4 * DF_GEMM_DEPTH];
    if (format == DF_FORMAT_INT8)
        return k->pack_int8_weights(words, (const int8_t *)df_weight_row_codes(row) + first, count);
    k->decode[format](row, first, count, values);
    k->quantise_int8(codes, values, 1, count);
    return k->pack_int8_weights(words, codes, count);
}

/* Decodes elements [first, first + count) of the block's rows of W into its panels. */
static void pack_weights(const block *b, int64_t first, int64_t count)
{
    const df_cpu_kernels *k = b->job->kernels;
    const df_weight_format *format = b->job->launch->weight->format;
    df_decode_fn *decode = k->decode[format->id];
    const int64_t depth = df_div_up(count, b->job->per_word);
    for (int64_t panel = 0; panel < b->cols; panel += k->gemm_cols) {
        for (int64_t c = panel; c < panel + k->gemm_cols; c++) {
            float *words = b->s.decoded + (c - panel) * DF_GEMM_DEPTH;
            if (c >= b->cols)
                memset(words, 0, (size_t)depth * sizeof *words);
            else if (b->job->operand == DF_OPERAND_INT8)
                b->s.offsets[c] +=
                    pack_integers(k, format->id, b->s.sources[c], first, count, words);
            else if (df_weight_is_gathered(b->s.sources[c].part))
                decode_gathered(decode, b->s.sources[c], format->code_bits / 8, first, count,
                                words);
            else
                decode(b->s.sources[c], first, count, words);
        }
        float *to = b->s.panels + panel * DF_GEMM_DEPTH;
        const int64_t taps = b->job->unfolder ? b->job->unfolder->window.taps : 0;
        k->pack_panel(taps ? b->s.stored : to, b->s.decoded, depth);
        for (int64_t t = 0; t < taps; t++)
            k->copy_rows(to + t * (depth / taps) * k->gemm_cols, k->gemm_cols,
                         b->s.stored + t * k->gemm_cols, taps * k->gemm_cols, depth / taps,
                         k->gemm_cols);
    }
}

static const void *row_of(const df_tensor *matrix, int64_t row, int64_t column)
{
    return df_tensor_at(matrix, row * matrix->layout.strides[0] + column);
}

/* Copies a tile's rows next to each other: in place they would share a few cache sets. */
static void pack_rows(const block *b, int64_t row, int64_t first, int64_t count)
{
    const df_cpu_kernels *k = b->job->kernels;
    const df_tensor *in = b->job->launch->in;
    const df_unfolder *u = b->job->unfolder;
    const int64_t unfolded = u ? df_min(k->gemm_rows, b->rows - row) : 0;
    if (u)
        df_unfold_taps(k, u, b->s.rows, b->first_row + row, unfolded, first / u->window.taps,
                       count / u->window.taps);
    for (int64_t r = unfolded; r < k->gemm_rows; r++) {
        float *words = b->s.rows + r * DF_GEMM_DEPTH;
        const int64_t at = b->first_row + row + r;
        if (row + r >= b->rows)
            memset(words, 0, DF_GEMM_DEPTH * sizeof *words);
        else if (b->job->operand == DF_OPERAND_INT8)
            k->pack_int8_row(words, row_of(&in[0], at, first), count);
        else if (b->job->operand == DF_OPERAND_NVFP4)
            k->decode_nvfp4_row(words, row_of(&in[0], at, first),
                                row_of(&in[1], at, first / DF_NVFP4_BLOCK), count);
        else if (b->job->operand == DF_OPERAND_FP8)
            k->decode[DF_FORMAT_FP8](
                (df_weight_row){&(df_weight_part){.codes = row_of(&in[0], at, 0)}}, first, count,
                words);
        else
            k->copy(words, row_of(&in[0], at, first), count);
    }
}

static void add_side(const block *b, int64_t row, float *sums)
{
    const job *j = b->job;
    const df_tensor *side = &j->launch->in[j->launch->node->input_count - 1];
    for (int64_t half = 0; half < j->per_output; half++, sums += b->outputs) {
        const void *terms[] = {sums, row_of(side, row, half * j->outputs + b->first_output)};
        j->kernels->f32_loops[DF_OP_ADD](sums, terms, b->outputs);
    }
}

static void finish_row(const block *b, int64_t row)
{
    const job *j = b->job;
    const df_tensor *in = j->launch->in;
    const df_epilogue epilogue = j->launch->node->attrs.epilogue;
    const int64_t at = b->first_row + row;
    float *sums = b->s.sums + row * j->stride;
    float *out = (float *)row_of(&j->launch->out, at, b->first_output);

    float row_scale = 1;
    if (j->operand != DF_OPERAND_FLOAT) {
        const df_tensor *scale = &in[df_operand_inputs(j->operand) - 1];
        row_scale = *(const float *)(scale->layout.shape.rank ? row_of(scale, at, 0) : scale->data);
    }
    j->kernels->scale_sums(epilogue == DF_EPILOGUE_NONE ? out : sums, sums,
                           j->operand == DF_OPERAND_INT8 ? b->s.offsets : NULL, row_scale,
                           b->s.scales, b->s.biases, b->cols);
    if (j->launch->node->attrs.has_lora)
        add_side(b, at, epilogue == DF_EPILOGUE_NONE ? out : sums);
    if (epilogue == DF_EPILOGUE_SWIGLU) {
        j->kernels->swiglu(out, sums, sums + b->outputs, b->outputs);
    } else if (epilogue == DF_EPILOGUE_GATED_RESIDUAL) {
        in += df_operand_inputs(j->operand);
        const int32_t gate = *(const int32_t *)row_of(&in[2], at, 0);
        j->kernels->gated_residual(&(df_row){out, row_of(&in[0], at, b->first_output), sums,
                                             .scale = row_of(&in[1], gate, b->first_output),
                                             .n = b->outputs});
    }
}

/* Runs all the block's rows past its panels. Meanwhile the tiles fetch the next tile's rows of x,
 * and the last of them the next slice of W. */
static void multiply(const block *b, int64_t first, int64_t count)
{
    const job *j = b->job;
    const df_cpu_kernels *k = j->kernels;
    const df_weight *weight = j->launch->weight;
    const df_tensor *x = &j->launch->in[0];
    df_gemm_tile_fn *tile = j->operand == DF_OPERAND_INT8 ? k->gemm_int8 : k->gemm_f32;
    const int64_t depth = df_div_up(count, j->per_word), next = first + count;
    const int64_t tiles = df_div_up(b->rows, k->gemm_rows) * df_div_up(b->cols, k->gemm_cols);
    int64_t column = next < weight->cols ? df_min(0, b->cols - tiles) : b->cols;
    const int64_t row_bytes = weight->parts[0].row_bytes,
                  next_byte = next * row_bytes / weight->cols;
    const char *nothing = (const char *)b->s.rows;
    df_gemm_ahead ahead = {.row_step = 16 * j->per_word * df_dtype_size(x->layout.dtype),
                           .weight_step = 16 * j->per_word * row_bytes / weight->cols};

    for (int64_t row = 0; row < b->rows; row += k->gemm_rows) {
        pack_rows(b, row, first, count);
        const int64_t end = j->unfolder ? 0 : df_min(row + 2 * k->gemm_rows, b->rows);
        int64_t coming = row + k->gemm_rows;
        for (int64_t panel = 0; panel < b->cols; panel += k->gemm_cols, column++) {
            for (int i = 0; i < 2; i++, coming++)
                ahead.rows[i] = coming < end ? row_of(x, b->first_row + coming, first) : nothing;
            ahead.weights = nothing;
            if (column >= 0 && column < b->cols)
                ahead.weights = (const char *)df_weight_row_codes(b->s.sources[column]) + next_byte;
            tile(b->s.sums + row * j->stride + panel, j->stride, b->s.rows,
                 b->s.panels + panel * DF_GEMM_DEPTH, depth, first > 0, &ahead);
        }
        for (int64_t r = row; next == weight->cols && r < df_min(row + k->gemm_rows, b->rows); r++)
            finish_row(b, r);
    }
}

static void run_block(const void *context, int64_t item, int thread)
{
    const job *j = context;
    char *base = (char *)j->launch->scratch + thread * j->scratch_bytes;
    assert(base);
    block b = {
        .job = j,
        .s = carve(j->kernels, base, j->block_rows, j->stride),
        .first_row = item % j->row_blocks * j->block_rows,
        .first_output = item / j->row_blocks * j->block_outputs,
    };
    b.rows = df_min(j->block_rows, j->rows - b.first_row);
    b.outputs = df_min(j->block_outputs, j->outputs - b.first_output);
    b.cols = b.outputs * j->per_output;

    describe_columns(&b);
    const int64_t total = j->launch->weight->cols, slice = j->slice;
    for (int64_t first = 0; first < total; first += slice) {
        pack_weights(&b, first, df_min(slice, total - first));
        multiply(&b, first, df_min(slice, total - first));
    }
}

/* As even as whole vectors allow. */
static int64_t slice_channels(const df_weight *weight, int64_t taps)
{
    const int64_t most = DF_GEMM_DEPTH / taps, granule = most >= 8 ? 8 : 1;
    return df_even_piece(weight->cols / taps, most / granule * granule, granule);
}

void df_cpu_linear(const df_cpu *cpu, const df_launch *launch)
{
    const df_cpu_kernels *k = cpu->kernels;
    const df_attrs *attrs = &launch->node->attrs;
    const int64_t cols = launch->weight->rows, threads = cpu->device.threads;
    job j = {
        .kernels = k,
        .launch = launch,
        .operand = attrs->operand,
        .per_word = attrs->operand == DF_OPERAND_INT8 ? k->int8_per_word : 1,
        .rows = launch->out.layout.shape.dims[0],
        .outputs = launch->out.layout.shape.dims[1],
        .per_output = attrs->epilogue == DF_EPILOGUE_SWIGLU ? 2 : 1,
        .stride = df_even_piece(cols, max_block_cols(cpu, launch->weight), k->gemm_cols),
    };
    j.slice = DF_GEMM_DEPTH * j.per_word;
    df_unfolder unfolder;
    if (attrs->source == DF_OP_UNFOLD) {
        unfolder = df_unfolder_of(launch);
        j.unfolder = &unfolder;
        j.slice = slice_channels(launch->weight, unfolder.window.taps) * unfolder.window.taps;
    }
    j.block_outputs = j.stride / j.per_output;
    j.scratch_bytes = carve(k, NULL, df_min(j.rows, cpu->block_rows), j.stride).bytes;

    /* Cut the rows further while threads would otherwise wait for a few large blocks. */
    const int64_t col_blocks = df_div_up(j.outputs, j.block_outputs);
    j.row_blocks = df_div_up(j.rows, cpu->block_rows);
    while (j.rows / (j.row_blocks + 1) >= MIN_BLOCK_ROWS &&
           col_blocks * j.row_blocks < 8 * threads && col_blocks * j.row_blocks % threads != 0)
        j.row_blocks++;
    j.block_rows = df_round_up(df_div_up(j.rows, j.row_blocks), k->gemm_rows);
    j.row_blocks = df_div_up(j.rows, j.block_rows);
    df_pool_run(cpu->pool, j.row_blocks * col_blocks, run_block, &j);
}
