#include "models/adapters/side_terms.h"

/* Takes the next `count` places after the target's weight, and gives them their roles. */
static df_status new_term(const df_lora_target *t, df_side_term side, int count, df_weight **out,
                          df_error *err)
{
    int first = 1;
    while (first < DF_ADAPTED_SLOTS && t->weight[first].format)
        first++;
    if (first + count > DF_ADAPTED_SLOTS)
        return df_bad_input(err, "the layer has no room for another LoKr, DoRA or .diff beside "
                                 "those that it has; use fewer of them");
    *out = t->weight + first;
    side.other_input = t->full_width;
    for (int i = 0; i < count; i++)
        (*out)[i].side = i ? (df_side_term){DF_SIDE_NEXT} : side;
    t->weight->adapted |= !t->full_width;
    return DF_OK;
}

/* Lays `patch` over the weight, which grows to hold it. */
static df_status add_patch(df_weight *w, df_weight_patch patch, int64_t least_rows, df_arena *arena,
                           df_error *err)
{
    df_weight_part *part = w->parts;
    df_weight_patch *copy = df_arena_new(arena, df_weight_patch, 1);
    if (!copy)
        return df_out_of_memory(err);
    const df_weight_format *format = df_plain_format(patch.values.dtype);
    *copy = patch;
    copy->next = part->patches;
    w->format = !w->format || w->format == format ? format : &df_format_f32;
    w->rows = part->rows = df_max(least_rows, patch.first_row + patch.rows);
    w->cols = patch.first_col + patch.cols;
    w->part_count = 1;
    part->codes = patch.values.data;
    part->patches = copy;
    return DF_OK;
}

/* Gives the weight `rows` scales that begin with its old ones, and returns them from `first` on. */
static float *more_scales(df_weight *w, int64_t rows, int64_t first, df_arena *arena)
{
    const df_array old = w->parts[0].row_scales;
    float *scales = df_arena_new(arena, float, rows);
    if (!scales)
        return NULL;
    if (old.data)
        df_array_read(old, 0, old.count, scales);
    w->parts[0].row_scales = (df_array){scales, DF_F32, rows};
    return scales + first;
}

static df_weight *stack_for(const df_lora_target *t, bool has_gains)
{
    for (df_weight *w = t->weight + 1; w + 1 < t->weight + DF_ADAPTED_SLOTS; w++)
        if (w->side.role == DF_SIDE_FIRST && w->parts[0].patches &&
            w->side.other_input == t->full_width &&
            (w[1].parts[0].row_scales.data != NULL) == has_gains)
            return w;
    return NULL;
}

/* A's rows go under those that there are, and carry the scale; B's columns go beside theirs. */
df_status df_side_add_pair(const df_lora_target *t, const df_stored *a, const df_stored *b,
                           float scale, const float *gains, df_arena *arena, df_error *err)
{
    df_weight *down = stack_for(t, gains != NULL);
    if (!down)
        DF_TRY(new_term(t, (df_side_term){DF_SIDE_FIRST}, 2, &down, err));
    df_weight *up = down + 1;
    const int64_t earlier = down->rows, rank = a->shape.dims[0];
    float *scales = more_scales(down, earlier + rank, earlier, arena);
    float *own_gains = gains ? more_scales(up, t->weight->rows, t->first_row, arena) : NULL;
    if (!scales || (gains && !own_gains))
        return df_out_of_memory(err);
    for (int64_t i = 0; i < rank; i++)
        scales[i] = scale;
    for (int64_t i = 0; gains && i < t->rows; i++)
        own_gains[i] = gains[i];
    DF_TRY(add_patch(down, (df_weight_patch){NULL, a->array, earlier, rank, 0, t->cols}, 0, arena,
                     err));
    return add_patch(
        up, (df_weight_patch){NULL, b->array, t->first_row, t->rows, earlier, rank, t->order},
        t->weight->rows, arena, err);
}

static df_status bind_factor(const df_stored *matrix, float scale, df_arena *arena, df_weight *out,
                             df_error *err)
{
    const df_side_term side = out->side;
    DF_TRY(df_weight_bind_plain(matrix, out, err));
    out->side = side;
    if (scale == 1)
        return DF_OK;
    float *own = more_scales(out, 1, 0, arena);
    if (!own)
        return df_out_of_memory(err);
    *own = scale;
    return DF_OK;
}

static df_status multiply_out(const df_stored *a, const df_stored *b, df_arena *arena,
                              df_stored *out, df_error *err)
{
    const int64_t rows = a->shape.dims[0], rank = a->shape.dims[1], cols = b->shape.dims[1];
    float *values = df_arena_new(arena, float, rows *cols);
    if (!values)
        return df_out_of_memory(err);
    for (int64_t i = 0; i < rows * cols; i++)
        for (int64_t r = 0; r < rank; r++)
            values[i] += df_array_get(a->array, i / cols * rank + r) *
                         df_array_get(b->array, r * cols + i % cols);
    *out = (df_stored){a->name, DF_SHAPE(rows, cols), {values, DF_F32, rows * cols}};
    return DF_OK;
}

df_status df_side_add_kronecker(const df_lora_module *m, float scale, df_arena *arena,
                                df_error *err)
{
    const df_lora_target *t = &m->target;
    const df_stored *const *of = m->of;
    df_weight *w = NULL;
    df_stored product;
    if (!of[DF_LOKR_W1])
        DF_TRY(multiply_out(of[DF_LOKR_W1_A], of[DF_LOKR_W1_B], arena, &product, err));
    DF_TRY(new_term(t, (df_side_term){DF_SIDE_KRONECKER, t->order, t->first_row},
                    of[DF_LOKR_W2] ? 2 : 3, &w, err));
    DF_TRY(bind_factor(of[DF_LOKR_W1] ? of[DF_LOKR_W1] : &product, scale, arena, w, err));
    if (of[DF_LOKR_W2])
        return bind_factor(of[DF_LOKR_W2], 1, arena, w + 1, err);
    DF_TRY(bind_factor(of[DF_LOKR_W2_B], 1, arena, w + 1, err));
    return bind_factor(of[DF_LOKR_W2_A], 1, arena, w + 2, err);
}

df_status df_side_add_matrix(const df_lora_target *t, const df_stored *matrix, float scale,
                             df_arena *arena, df_error *err)
{
    df_weight *w = NULL;
    DF_TRY(new_term(t, (df_side_term){DF_SIDE_FIRST, .first_row = t->first_row}, 1, &w, err));
    DF_TRY(bind_factor(matrix, scale, arena, w, err));
    w->order = t->order;
    return DF_OK;
}
