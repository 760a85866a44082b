#include "lab/qkv.h"

#include <inttypes.h>

#include "graph/attention.h"
#include "models/dit/packing.h"

static df_status read_qkv(df_job *job, int index, const df_stored **qkv)
{
    static const char *const names[] = {"q", "k", "v"};
    for (int i = 0; i < 3; i++)
        DF_TRY(df_checkpoint_input(&job->inputs[index], names[i], 3, "[S, H, 128]", &qkv[i],
                                   job->err));
    const int64_t *q = qkv[0]->shape.dims, keys = qkv[1]->shape.dims[0];
    const df_shape wanted = DF_SHAPE(keys, q[1], DF_HEAD_SIZE);
    if (q[2] != DF_HEAD_SIZE || !df_shape_equal(&qkv[1]->shape, &wanted) ||
        !df_shape_equal(&qkv[2]->shape, &wanted))
        return df_bad_input(job->err,
                            "q, k and v are %s, %s and %s, but must be [Sq, H, 128], "
                            "[Sk, H, 128] and [Sk, H, 128]",
                            df_shape_text(&qkv[0]->shape).text, df_shape_text(&qkv[1]->shape).text,
                            df_shape_text(&qkv[2]->shape).text);
    if (job->options.prefix_rows > keys)
        return df_bad_input(job->err,
                            "--prefix-rows is %" PRId64 ", but k has only %" PRId64 " rows",
                            job->options.prefix_rows, keys);
    return DF_OK;
}

df_status df_open_qkv(df_job *job, int index, const df_stored *qkv[3])
{
    DF_TRY(df_job_open(job, index));
    DF_TRY_IN(read_qkv(job, index, qkv), job->err, "%s", job->paths[index]);
    return DF_OK;
}

#define PARTS_MEANING                                                                              \
    "I32 [N, 3], with (frames, height, width) for each video and (0, 0, rows) for each other part"

/* Row `index` of an I32 [N, 3] or [3]. Returns the product of those that are not 0, or 0 if that or
 * any of them is out of range. */
static int64_t read_triple(const df_stored *tensor, int64_t index, int sides[3])
{
    int64_t cells = 1;
    for (int axis = 0; axis < 3; axis++) {
        sides[axis] = (int)df_array_get_integer(tensor->array, 3 * index + axis);
        cells *= sides[axis] ? sides[axis] : 1;
        if (sides[axis] < 0 || cells > DF_MAX_ROWS)
            return 0;
    }
    return cells;
}

static bool holds_triples(const df_stored *tensor, int rank)
{
    return tensor->array.dtype == DF_I32 && tensor->shape.rank == rank &&
           df_shape_last(&tensor->shape) == 3;
}

static df_status read_tiling(const df_checkpoint *file, const df_stored *const qkv[3],
                             df_tiling *out, df_error *err)
{
    const df_stored *parts = df_checkpoint_find(file, "parts"),
                    *box = df_checkpoint_find(file, "box");
    const int64_t rows = qkv[0]->shape.dims[0];
    int s[3] = {DF_VSA_BOX, DF_VSA_BOX, DF_VSA_BOX};
    if (box && (!holds_triples(box, 1) || !read_triple(box, 0, s) ||
                (s[0] * s[1] * s[2] != DF_FAST_BLOCK && s[0] * s[1] * s[2] != 2 * DF_FAST_BLOCK)))
        return df_bad_input(err, "box must be I32 [3], the sides of a tile of 64 or 128 rows");
    if (!parts || !holds_triples(parts, 2) || parts->shape.dims[0] > DF_MAX_TILED_PARTS)
        return df_bad_input(err, "VSA needs the tensor parts: " PARTS_MEANING "; N is at most %d",
                            DF_MAX_TILED_PARTS);
    *out = df_tiling_new(s[0], s[1], s[2]);
    for (int64_t i = 0; i < parts->shape.dims[0] && out->rows <= rows; i++) {
        if (!read_triple(parts, i, s) || !s[2] || !s[0] != !s[1])
            return df_bad_input(err, "row %" PRId64 " of parts is wrong; it must be " PARTS_MEANING,
                                i);
        if (s[0])
            df_tiling_add_region(out, s[0], s[1], s[2]);
        else
            df_tiling_add_prefix(out, s[2]);
    }
    if (out->rows != rows || qkv[1]->shape.dims[0] != rows || rows > DF_MAX_ROWS)
        return df_bad_input(
            err, "parts must add up to the %" PRId64 " rows of q, and k must have as many", rows);
    return DF_OK;
}

df_status df_read_tiling(df_job *job, int index, const df_stored *const qkv[3], df_tiling *out)
{
    DF_TRY(df_options_refuse(&job->options, "prefix-rows", "to VSA, which reads the tensor parts",
                             job->err));
    DF_TRY_IN(read_tiling(&job->inputs[index], qkv, out, job->err), job->err, "%s",
              job->paths[index]);
    return DF_OK;
}
