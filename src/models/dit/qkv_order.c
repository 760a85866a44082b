#include "models/dit/qkv_order.h"

#include <math.h>
#include <string.h>

/* Of a real model's layers, every few rows tell as much as all. */
#define MOST_VALUES_READ_WHOLE (INT64_C(1) << 24)
#define SAMPLING_STRIDE 4
#define CONVINCING_EVIDENCE 10.0

const char *df_qkv_order_name(df_qkv_order order)
{
    static const char *const names[] = {"auto", "planar", "interleaved", "separate"};
    return names[order];
}

/* The tools that are known to write one order. The first row that fits a file decides. */
static const struct producer {
    const char *metadata_key, *tensor_fragments[2];
    bool sharded;
    df_qkv_order order;
    const char *reason;
} producers[] = {
    /* Its converter reorders the rows, but keeps the next two keys of its source. */
    {"quantization_format", {NULL}, false, DF_QKV_PLANAR, "as in Wan2GP's INT8 files"},
    {NULL,
     {"qkv_proj.weight.absmax", "adaln_t_table"},
     false,
     DF_QKV_PLANAR,
     "as in DiffSynth's pruned NF4"},
    {NULL, {"qkv_proj.weight.absmax"}, false, DF_QKV_INTERLEAVED, "as in DiffSynth's full NF4"},
    {"repo_id", {NULL}, false, DF_QKV_INTERLEAVED, "repo_id or partition in the metadata"},
    {"partition", {NULL}, false, DF_QKV_INTERLEAVED, "repo_id or partition in the metadata"},
    {NULL, {NULL}, true, DF_QKV_INTERLEAVED, "official shards"},
    {NULL, {"qkv_proj.scales"}, false, DF_QKV_INTERLEAVED, "the default for MLX"},
    {NULL, {NULL}, false, DF_QKV_PLANAR, "the default for a single file"},
};

static bool wrote(const struct producer *p, const df_checkpoint *c)
{
    for (size_t i = 0; i < DF_COUNT(p->tensor_fragments); i++)
        if (p->tensor_fragments[i] && !df_checkpoint_search(c, p->tensor_fragments[i]))
            return false;
    return (!p->metadata_key || df_checkpoint_metadata(c, p->metadata_key)) &&
           (!p->sharded || c->index_path);
}

static df_qkv_choice guess(const df_checkpoint *c)
{
    const struct producer *p = producers;
    while (!wrote(p, c))
        p++;
    return (df_qkv_choice){p->order, p->reason, true};
}

df_status df_qkv_stated(const df_checkpoint *checkpoint, const char *flag, df_qkv_order *out,
                        df_error *err)
{
    static const struct {
        const char *word;
        df_qkv_order order;
    } words[] = {{"per-head-interleaved", DF_QKV_INTERLEAVED},
                 {"grouped", DF_QKV_INTERLEAVED},
                 {"global-qkv-slabs", DF_QKV_PLANAR}};
    const char *stated = df_checkpoint_metadata(checkpoint, "qkv_layout");
    *out = DF_QKV_AUTO;
    for (size_t i = 0; stated && i < DF_COUNT(words); i++)
        if (strcmp(stated, words[i].word) == 0)
            *out = words[i].order;
    if (!stated || *out != DF_QKV_AUTO)
        return DF_OK;
    return df_bad_input(
        err, "its metadata gives the unknown qkv_layout %.100s; pass %s planar or interleaved",
        stated, flag);
}

df_status df_qkv_choose(const df_checkpoint *checkpoint, bool diffusers, df_qkv_order override,
                        df_qkv_choice *out, df_error *err)
{
    if (diffusers && override != DF_QKV_AUTO)
        return df_bad_input(err, "--qkv-layout does not apply: diffusers stores q, k and v apart");
    *out = diffusers ? (df_qkv_choice){DF_QKV_SEPARATE, "diffusers names"}
                     : (df_qkv_choice){override, "--qkv-layout"};
    if (out->order != DF_QKV_AUTO)
        return DF_OK;
    out->reason = "qkv_layout in the metadata";
    DF_TRY(df_qkv_stated(checkpoint, "--qkv-layout", &out->order, err));
    if (out->order == DF_QKV_AUTO)
        *out = guess(checkpoint);
    return DF_OK;
}

/* A rotation leaves the norm as it is. */
static double row_norm(const df_weight *weight, df_weight_row row)
{
    float values[512];
    double squares = 0;
    for (int64_t first = 0; first < weight->cols; first += (int64_t)DF_COUNT(values)) {
        const int64_t count = df_min((int64_t)DF_COUNT(values), weight->cols - first);
        weight->format->decode(row, first, count, values);
        for (int64_t i = 0; i < count; i++)
            squares += (double)values[i] * values[i];
    }
    return sqrt(squares) * fabsf(df_weight_row_scale(row));
}

/* The sum of squares between three classes of `count` values each, over that within them. */
static double separation(const double sums[3], double squares, double count)
{
    const double total = sums[0] + sums[1] + sums[2];
    const double classes = (sums[0] * sums[0] + sums[1] * sums[1] + sums[2] * sums[2]) / count;
    return (classes - total * total / (3 * count)) / fmax(squares - classes, 1e-12 * squares);
}

/* The separation if the rows are in `order`, and if they are in the other. */
static void score(const df_weight *qkv, df_qkv_order order, double *own, double *other)
{
    const int64_t heads = qkv->rows / 3 / DF_QKV_HEAD_ROWS;
    const int64_t stride = qkv->rows * qkv->cols > MOST_VALUES_READ_WHOLE ? SAMPLING_STRIDE : 1;
    double as_planar[3] = {0}, as_interleaved[3] = {0}, squares = 0;
    for (int64_t group = 0; group < 3 * heads; group++) {
        double size = 0;
        for (int64_t row = 0; row < DF_QKV_HEAD_ROWS; row += stride)
            size += row_norm(qkv, (df_weight_row){qkv->parts, group * DF_QKV_HEAD_ROWS + row});
        as_planar[group / heads] += size;
        as_interleaved[group % 3] += size;
        squares += size * size;
    }
    const bool planar = order == DF_QKV_PLANAR;
    *own = separation(planar ? as_planar : as_interleaved, squares, (double)heads);
    *other = separation(planar ? as_interleaved : as_planar, squares, (double)heads);
}

/* Real weights score about 0.2 the right way and under 0.02 the wrong way. */
static bool is_decisive(double score, double rival)
{
    return score > 0.02 && score > 10 * rival;
}

typedef struct tally {
    int decisive;    /* layers */
    double evidence; /* the sum of their -ln p, beyond the other order's */
} tally;

static bool outweighs(tally a, tally b)
{
    return a.evidence >= CONVINCING_EVIDENCE && a.evidence >= 3 * b.evidence;
}

df_qkv_verdict df_qkv_judge(const df_weight *const *layers, int count, df_qkv_order order)
{
    tally with = {0}, against = {0};
    for (int i = 0; i < count; i++) {
        const int64_t heads = layers[i]->rows / 3 / DF_QKV_HEAD_ROWS;
        double own = 0, other = 0;
        if (layers[i]->part_count == 1 && heads >= 2)
            score(layers[i], order, &own, &other);
        with.decisive += is_decisive(own, other);
        against.decisive += is_decisive(other, own);
        /* By the F-test, sizes that owe nothing to q, k or v reach a separation s with the
         * probability p = (1 + s)^(-3 (heads - 1) / 2). */
        const double evidence = 1.5 * (double)(heads - 1) * (log1p(own) - log1p(other));
        with.evidence += fmax(evidence, 0);
        against.evidence += fmax(-evidence, 0);
    }
    if (against.decisive == 0 || (with.decisive > 0 && outweighs(with, against)))
        return DF_QKV_STANDS;
    const bool agreed = against.decisive == count || outweighs(against, with);
    return with.decisive == 0 && against.decisive >= 2 && agreed ? DF_QKV_OVERTURNED
                                                                 : DF_QKV_DOUBTED;
}
