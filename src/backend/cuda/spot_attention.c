/* Launching the plain kernels that stand beside attention's in a spot check. */
#include "backend/cuda/spot_check.h"

/* One of the kernels of spot_attention.cu, whose variant is `macro`=`value`. */
typedef struct plain_kernel {
    const char *name, *macro;
    int value, threads;
} plain_kernel;

static plain_kernel on_rows(int64_t size)
{
    return (plain_kernel){"df_spot_attention", "ROWS", (int)size, 256};
}

static void attend(df_cuda *cuda, const df_spot_check *check, plain_kernel kernel, int64_t heads,
                   df_spot_attention_arguments a)
{
    a.sample = check->sample;
    a.values = check->values;
    const df_text variant = df_format("%s=%d", kernel.macro, kernel.value);
    df_cuda_launch(cuda, df_cuda_kernel_of(cuda, DF_CU_SPOT_ATTENTION, kernel.name, variant.text),
                   (df_grid){check->rows.count, kernel.threads, heads}, &a, sizeof a);
}

void df_spot_check_attention(df_cuda *cuda, df_cuda_path path, const df_attention_arguments *a,
                             int64_t heads, int64_t group, int64_t size)
{
    df_spot_check check;
    if (!df_spot_begin(cuda, cuda->spot_rows, heads * size, 0, &check))
        return;
    attend(cuda, &check, on_rows(size), heads,
           (df_spot_attention_arguments){a->q, a->k, a->v, a->out, .keys = a->keys, .seen = a->seen,
                                         .group = (unsigned)group});
    df_spot_judge(cuda, &check, path);
}

void df_spot_check_main_loop(df_cuda *cuda, df_cuda_path path, const df_launch *launch,
                             const df_fast_arguments *a)
{
    const df_attention_method *m = &launch->node->attrs.attention;
    const int64_t heads = launch->out.layout.shape.dims[1];
    const plain_kernel coded = {"df_spot_coded_attention", "CODES", (int)df_value_codes(m->values),
                                128};
    df_spot_check check;
    if (!df_spot_begin(cuda, cuda->spot_rows, heads * DF_FAST_HEAD, 0, &check))
        return;
    attend(cuda, &check, !df_attention_quantises(m->mode) ? on_rows(DF_FAST_HEAD) : coded, heads,
           (df_spot_attention_arguments){
               a->q, a->k, a->v, a->out, a->k_centroids, a->v_centroids, a->routes,
               .head_stats = a->v_stats, .first_row = a->first_row, .keys = a->keys,
               .seen = a->keys, .group = 1, .limit = a->limit,
               .together = (int)(cuda->schedule.key_tile / DF_FAST_BLOCK), .table = a->table});
    df_spot_judge(cuda, &check, path);
}

void df_spot_check_quantiser(df_cuda *cuda, const df_launch *launch, const df_prepare_arguments *a)
{
    const df_attention_method *m = &launch->node->attrs.attention;
    const plain_kernel kernel = {launch->node->op == DF_OP_QUANTISE_V ? "df_spot_quantised_values"
                                                                      : "df_spot_quantised_rows",
                                 "QUANTISER", (int)df_value_codes(m->values), 128};
    df_spot_check check;
    if (!df_spot_begin(cuda, cuda->spot_rows, (int64_t)a->heads * DF_FAST_HEAD, 0, &check))
        return;
    attend(cuda, &check, kernel, a->heads,
           (df_spot_attention_arguments){.k = a->x,
                                         .out = df_blocks_view_of(&launch->out),
                                         .k_rope = a->rope,
                                         .keys = a->rows,
                                         .head_stats = a->head_stats,
                                         .limit = a->limit,
                                         .least_peak = a->least_peak,
                                         .signs = {DF_ROTATION_SIGNS},
                                         .table = a->table});
    df_spot_judge(cuda, &check, df_cuda_attention_path(m->mode));
}

void df_spot_check_summary(df_cuda *cuda, const df_launch *launch)
{
    const df_node *node = launch->node;
    const df_tensor *in = launch->in, *out = &launch->out;
    const bool centroids = node->op == DF_OP_CENTROIDS;
    const int64_t heads = out->layout.shape.dims[centroids];
    df_spot_check check;
    if (!df_spot_begin(cuda, cuda->spot_rows, heads * DF_FAST_HEAD * (centroids ? 1 : 2), 0,
                       &check))
        return;
    plain_kernel kernel = {"df_spot_centroids", "SUMMARY", 1, 128};
    df_spot_attention_arguments a = {.k = df_blocks_view_of(in),
                                     .keys = node->attrs.attention.keys};
    if (centroids) {
        a.out = df_heads_view_of(out);
    } else if (node->op == DF_OP_HEAD_STATS) {
        kernel.name = "df_spot_head_stats";
        a.head_stats = out->data;
        a.real_keys = df_real_keys(&node->attrs.attention);
    } else {
        kernel.name = "df_spot_block_stats";
        a.k = df_heads_view_of(in);
        a.keys = in->layout.shape.dims[0];
        a.out = df_blocks_view_of(out);
        if (df_table_input(node))
            a.table = df_table_view_of(launch, &in[df_table_input(node)]);
        if (node->attrs.source == DF_OP_QK_NORM_ROPE)
            a.k_rope = df_rope_tables_of(launch, node->input_count - 3);
    }
    attend(cuda, &check, kernel, heads, a);
    df_spot_judge(cuda, &check, df_cuda_attention_path(node->attrs.attention.mode));
}

static df_rope_tables rope_of(const df_attention_operand *x)
{
    if (!x->normed)
        return (df_rope_tables){0};
    return (df_rope_tables){df_rows_view_of(&x->cosines), df_rows_view_of(&x->sines),
                            x->weight.data, (int)x->cosines.layout.shape.dims[1], x->epsilon};
}

void df_cuda_exact_rows(df_cuda *cuda, const df_exact_rows *exact)
{
    const int64_t *dims = exact->k.rows.layout.shape.dims;
    df_spot_check check;
    if (!df_spot_begin(cuda, exact->sample, dims[1] * DF_FAST_HEAD, 0, &check))
        return;
    attend(cuda, &check, on_rows(DF_FAST_HEAD), dims[1],
           (df_spot_attention_arguments){
               df_heads_view_of(&exact->q.rows), df_heads_view_of(&exact->k.rows),
               df_heads_view_of(&exact->v.rows), .q_rope = rope_of(&exact->q),
               .k_rope = rope_of(&exact->k), .keys = dims[0], .seen = dims[0], .group = 1});
    df_spot_fetch(cuda, &check, exact->out);
}
