#include "models/dit/qkv_order.h"

#include <math.h>
#include <string.h>

const char *df_qkv_order_name(df_qkv_order order)
{
    static const char *const names[] = {"auto", "planar", "interleaved", "separate"};
    return names[order];
}

df_status df_qkv_choose(const df_checkpoint *checkpoint, bool diffusers, df_qkv_order override,
                        df_qkv_choice *out, df_error *err)
{
    const char *stated = df_checkpoint_metadata(checkpoint, "qkv_layout");
    if (diffusers && override != DF_QKV_AUTO)
        return df_bad_input(err, "--qkv-layout does not apply: diffusers stores q, k and v apart");
    if (diffusers)
        *out = (df_qkv_choice){DF_QKV_SEPARATE, "diffusers names"};
    else if (override != DF_QKV_AUTO)
        *out = (df_qkv_choice){override, "--qkv-layout"};
    else if (stated && strcmp(stated, "per-head-interleaved") == 0)
        *out = (df_qkv_choice){DF_QKV_INTERLEAVED, "qkv_layout in the metadata"};
    else if (stated && strcmp(stated, "global-qkv-slabs") == 0)
        *out = (df_qkv_choice){DF_QKV_PLANAR, "qkv_layout in the metadata"};
    else if (stated)
        return df_bad_input(err,
                            "its metadata gives the unknown qkv_layout %s; pass --qkv-layout "
                            "planar or interleaved",
                            stated);
    else if (df_checkpoint_metadata(checkpoint, "repo_id") ||
             df_checkpoint_metadata(checkpoint, "partition"))
        *out = (df_qkv_choice){DF_QKV_INTERLEAVED, "repo_id or partition in the metadata", true};
    else if (checkpoint->index_path)
        *out = (df_qkv_choice){DF_QKV_INTERLEAVED, "official shards", true};
    else if (df_checkpoint_search(checkpoint, "qkv_proj.scales"))
        *out = (df_qkv_choice){DF_QKV_INTERLEAVED, "the default for MLX", true};
    else if (df_checkpoint_search(checkpoint, "qkv_proj.weight.absmax"))
        *out = (df_qkv_choice){DF_QKV_INTERLEAVED, "the default for DiffSynth's NF4", true};
    else
        *out = (df_qkv_choice){DF_QKV_PLANAR, "the default for a single file", true};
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
    return (classes - total * total / (3 * count)) / (squares - classes);
}

df_qkv_order df_qkv_order_from_values(const df_weight *qkv)
{
    const int64_t heads = qkv->rows / 3 / DF_QKV_HEAD_ROWS;
    if (qkv->part_count != 1 || heads < 2)
        return DF_QKV_AUTO;
    double as_planar[3] = {0}, as_interleaved[3] = {0}, squares = 0;
    for (int64_t group = 0; group < 3 * heads; group++) {
        double size = 0;
        for (int64_t row = 0; row < DF_QKV_HEAD_ROWS; row++)
            size += row_norm(qkv, (df_weight_row){qkv->parts, group * DF_QKV_HEAD_ROWS + row});
        as_planar[group / heads] += size;
        as_interleaved[group % 3] += size;
        squares += size * size;
    }
    /* Real weights score about 0.2 the right way and under 0.02 the wrong way. */
    const double planar = separation(as_planar, squares, (double)heads);
    const double interleaved = separation(as_interleaved, squares, (double)heads);
    if (planar > 0.02 && planar > 10 * interleaved)
        return DF_QKV_PLANAR;
    return interleaved > 0.02 && interleaved > 10 * planar ? DF_QKV_INTERLEAVED : DF_QKV_AUTO;
}
