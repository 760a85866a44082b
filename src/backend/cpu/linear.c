/* y = epilogue(x Wᵀ * scales + bias + side), with W read from the mapped file in its stored format.
 *
 * A work item is a block of the result. For each DF_GEMM_DEPTH words of K it decodes its columns
 * of W into panels that stay in the second-level cache, and runs all its rows past them, a tile's
 * height at a time. Every sum is made by one thread in one order, so neither the block sizes nor
 * the thread count change a bit.
 *
 * A weight that is requantised is so by each block that reads it, which needs no copy of the model.
 *
 * A convolution's rows are read from under its window. W has a channel's taps side by side, and x
 * its channels, so a slice of K is whole channels, and its panels are reordered tap by tap. */
#include "backend/cpu/linear.h"

#include "backend/cpu/threads.h"
#include "graph/ops.h"

/* Gives a block its arrays, and returns their size. */
static int64_t carve(df_linear_block *b, void *base, const df_cpu *cpu, const df_node *node,
                     const df_weight *weight, int64_t cols, int64_t sums)
{
    const df_cpu_gemm *g = df_gemm_of(cpu->kernels, df_cpu_product(node));
    const int64_t requantised =
        node->attrs.requantise ? df_round_up(weight->cols, DF_CACHE_LINE) : 0;
    df_carver c = {base, 0};
    b->panels = df_carve_words(&c, cols * DF_GEMM_DEPTH);
    b->decoded = df_carve_words(&c, g->cols * DF_GEMM_DEPTH);
    b->stored = df_carve_words(&c, g->cols * DF_GEMM_DEPTH);
    b->tile_rows = df_carve_words(&c, g->rows * DF_GEMM_DEPTH);
    b->scales = df_carve_words(&c, cols);
    b->biases = df_carve_words(&c, cols);
    b->offsets = df_carve_words(&c, cols);
    b->sources = df_carve_words(&c, cols * (int64_t)sizeof(df_weight_row) / 4);
    b->sums = df_carve_words(&c, sums);
    b->codes = df_carve_words(&c, cols * requantised / 4);
    b->values = df_carve_words(&c, 2 * requantised);
    return c.bytes;
}

int64_t df_cpu_linear_scratch(const df_cpu *cpu, const df_node *node, const df_weight *weight,
                              int64_t rows)
{
    const df_linear_room room = df_linear_room_for(cpu, node, weight, rows);
    return df_cpu_scratch_of_threads(
        &cpu->device, carve(&(df_linear_block){0}, NULL, cpu, node, weight, room.cols, room.sums));
}

static void add_side(const df_linear_block *b, int64_t row, float *sums)
{
    const df_linear_job *j = b->job;
    const df_tensor *side = &j->launch->in[j->launch->node->input_count - 1];
    for (int64_t half = 0; half < j->per_output; half++, sums += b->outputs) {
        const void *terms[] = {sums, df_matrix_at(side, row, half * j->outputs + b->first_output)};
        j->cpu->kernels->f32_loops[DF_OP_ADD](sums, terms, b->outputs);
    }
}

static void finish_row(const df_linear_block *b, int64_t row)
{
    const df_linear_job *j = b->job;
    const df_cpu_kernels *k = j->cpu->kernels;
    const df_tensor *in = j->launch->in;
    const df_attrs *attrs = &j->launch->node->attrs;
    const int64_t at = b->first_row + row;
    float *sums = b->sums + row * j->cut.cols;
    float *out = (float *)df_matrix_at(&j->launch->out, at, b->first_output);
    float *scaled = attrs->epilogue == DF_EPILOGUE_NONE ? out : sums;

    float row_scale = 1;
    if (attrs->operand != DF_OPERAND_FLOAT) {
        const df_tensor *scale = &in[df_operand_inputs(attrs->operand) - 1];
        row_scale =
            *(const float *)(scale->layout.shape.rank ? df_matrix_at(scale, at, 0) : scale->data);
    }
    k->scale_sums(scaled, sums, j->product == DF_PRODUCT_INT8 ? b->offsets : NULL, row_scale,
                  b->scales, b->biases, b->cols);
    if (attrs->has_lora)
        add_side(b, at, scaled);
    if (attrs->epilogue == DF_EPILOGUE_SWIGLU) {
        k->swiglu(out, sums, sums + b->outputs, b->outputs);
    } else if (attrs->epilogue == DF_EPILOGUE_GATED_RESIDUAL) {
        in += df_operand_inputs(attrs->operand);
        const int32_t gate = *(const int32_t *)df_matrix_at(&in[2], at, 0);
        k->gated_residual(&(df_row){out, df_matrix_at(&in[0], at, b->first_output), sums,
                                    .scale = df_matrix_at(&in[1], gate, b->first_output),
                                    .n = b->outputs});
    }
}

/* Elements [first, first + count) of K, which a tile takes in one call. */
typedef struct pass {
    int64_t first, count, depth;
    bool tile_copies;    /* the rows by itself, if they are a whole tile */
    const float *panels; /* from its first word on */
    /* What tiles fetch meanwhile: the same elements of the rows of x to come, and of the next slice
     * of W. A convolution has no such rows, and the last slice no such columns. */
    const char *x;
    int64_t x_stride, x_rows, weight_byte, weight_cols;
    df_gemm_ahead steps;
} pass;

static pass pass_of(const df_linear_block *b, int64_t first, int64_t count, int64_t word)
{
    const df_linear_job *j = b->job;
    const df_cpu_gemm *g = j->gemm;
    const df_tensor *x = &j->launch->in[0];
    const int64_t total = j->launch->weight->cols, row_bytes = b->sources->part->row_bytes;
    const int64_t size = df_dtype_size(x->layout.dtype);
    return (pass){
        .first = first,
        .count = count,
        .depth = df_round_up(df_div_up(count, g->per_word), g->step),
        .tile_copies = g->copies_rows && !j->unfolder && count % (g->step * g->per_word) == 0,
        .panels = b->panels + word * g->cols,
        .x = j->unfolder ? NULL : df_matrix_at(x, b->first_row, first),
        .x_stride = x->layout.strides[0] * size,
        .x_rows = j->unfolder ? 0 : b->rows,
        .weight_byte = (first + j->slice) * row_bytes / total,
        .weight_cols = first + j->slice < total ? b->cols : 0,
        .steps = {.row_step = 16 * g->per_word * size,
                  .weight_step = 16 * g->per_word * row_bytes / total},
    };
}

/* Runs a tile's rows past all the panels. The tiles fetch W from the block's `column` on. */
static void run_pass(const df_linear_block *b, const pass *p, int64_t row, int64_t column)
{
    const df_cpu_gemm *g = b->job->gemm;
    const int64_t stride = b->job->cut.cols, end = df_min(row + 2 * g->rows, p->x_rows);
    const char *nothing = (const char *)b->tile_rows;
    df_gemm_ahead ahead = p->steps;
    df_gemm_rows rows = {b->tile_rows, NULL, p->x_stride};
    if (p->tile_copies && row + g->rows <= b->rows)
        rows.source = p->x + row * p->x_stride;
    else
        df_linear_pack_rows(b, row, p->first, p->count);
    for (int64_t panel = 0, coming = row + g->rows; panel < b->cols; panel += g->cols, column++) {
        for (int i = 0; i < 2; i++, coming++)
            ahead.rows[i] = coming < end ? p->x + coming * p->x_stride : nothing;
        ahead.weights = nothing;
        if (column >= 0 && column < p->weight_cols)
            ahead.weights = (const char *)df_weight_row_codes(b->sources[column]) + p->weight_byte;
        g->tile(b->sums + row * stride + panel, stride, &rows, p->panels + panel * DF_GEMM_DEPTH,
                p->depth, p->first > 0, &ahead);
        rows.source = NULL;
    }
}

/* Runs all the block's rows past the panels of one slice. */
static void multiply(const df_linear_block *b, int64_t first, int64_t count)
{
    const df_cpu_gemm *g = b->job->gemm;
    const bool halves = b->job->cpu->shares_cores && g->pass < DF_GEMM_DEPTH;
    const int64_t panels = df_div_up(b->cols, g->cols), most = g->pass * g->per_word / (1 + halves);
    pass passes[DF_GEMM_MOST_PASSES], *end = passes;
    for (int64_t at = 0; at < count; at += most)
        *end++ = pass_of(b, first + at, df_min(most, count - at), at / g->per_word);
    /* The last tiles fetch the weights, so that those are still in the cache when they are read. */
    int64_t column = df_min(0, b->cols - df_div_up(b->rows, g->rows) * panels);
    for (int64_t row = 0; row < b->rows; row += g->rows, column += panels) {
        for (const pass *p = passes; p < end; p++)
            run_pass(b, p, row, column);
        if (first + count == b->job->launch->weight->cols)
            for (int64_t r = row; r < df_min(row + g->rows, b->rows); r++)
                finish_row(b, r);
    }
}

static void run_block(const void *context, int64_t item, int thread)
{
    const df_linear_job *j = context;
    const df_launch *launch = j->launch;
    const int64_t block_outputs = j->cut.cols / j->per_output, total = launch->weight->cols;
    df_linear_block b = {.job = j,
                         .first_row = item % j->row_blocks * j->cut.rows,
                         .first_output = item / j->row_blocks * block_outputs};
    b.rows = df_min(j->cut.rows, j->rows - b.first_row);
    b.outputs = df_min(block_outputs, j->outputs - b.first_output);
    b.cols = b.outputs * j->per_output;
    char *base = df_cpu_thread_scratch(&j->cpu->device, launch, thread);
    assert(base);
    carve(&b, base, j->cpu, launch->node, launch->weight, j->cut.cols, j->cut.rows * j->cut.cols);

    df_linear_find_columns(&b);
    df_begin_products(j->cpu->kernels);
    for (int64_t first = 0; first < total; first += j->slice) {
        df_linear_pack_weights(&b, first, df_min(j->slice, total - first));
        multiply(&b, first, df_min(j->slice, total - first));
    }
    df_end_products(j->cpu->kernels);
}

/* As even as whole vectors allow. They are unfolded as floats, whatever the product. */
static int64_t slice_channels(const df_weight *weight, int64_t taps)
{
    const int64_t most = DF_GEMM_DEPTH / taps, granule = most >= 8 ? 8 : 1;
    return df_even_piece(weight->cols / taps, most / granule * granule, granule);
}

void df_cpu_linear(const df_cpu *cpu, const df_launch *launch)
{
    const df_node *node = launch->node;
    df_linear_job j = {
        .cpu = cpu,
        .launch = launch,
        .product = df_cpu_product(node),
        .rows = launch->out.layout.shape.dims[0],
        .outputs = launch->out.layout.shape.dims[1],
        .per_output = node->attrs.epilogue == DF_EPILOGUE_SWIGLU ? 2 : 1,
    };
    j.gemm = df_gemm_of(cpu->kernels, j.product);
    j.slice = DF_GEMM_DEPTH * j.gemm->per_word;
    df_unfolder unfolder;
    if (node->attrs.source == DF_OP_UNFOLD) {
        unfolder = df_unfolder_of(launch);
        j.unfolder = &unfolder;
        j.slice = slice_channels(launch->weight, unfolder.window.taps) * unfolder.window.taps;
    }
    j.cut = df_linear_cut_for(cpu, node, launch->weight, j.rows);
    j.row_blocks = df_div_up(j.rows, j.cut.rows);
    df_pool_run(cpu->pool, j.row_blocks * df_div_up(launch->weight->rows, j.cut.cols), run_block,
                &j);
}
