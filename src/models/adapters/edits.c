#include "models/adapters/edits.h"

#include "formats/weight_rows.h"

df_status df_edit_add(df_weight *w, df_array diff, float strength, df_arena *arena, df_error *err)
{
    float *values = df_arena_new(arena, float, diff.count);
    if (!values)
        return df_out_of_memory(err);
    for (int64_t row = 0; row < w->rows; row++)
        df_weight_read_row(w, row, values + row * w->cols);
    for (int64_t i = 0; i < diff.count; i++)
        values[i] += strength * df_array_get(diff, i);
    const unsigned edits = w->edits | DF_EDIT_ADDED;
    *w = df_weight_of_floats(values, w->rows, w->cols);
    w->edits = edits;
    return DF_OK;
}

/* Copies the rows' biases or scales, as `edit` says, in the order in which they are stored. */
static float *own_vector(df_weight *w, unsigned edit, df_arena *arena)
{
    const bool scales = edit == DF_EDIT_SCALED;
    float *all = df_arena_new(arena, float, w->rows), *values = all;
    if (!all)
        return NULL;
    for (df_weight_part *p = w->parts; p < w->parts + w->part_count; values += p++->rows) {
        for (int64_t row = 0; row < p->rows; row++)
            values[row] =
                (scales ? df_weight_row_scale : df_weight_row_bias)((df_weight_row){p, row});
        *(scales ? &p->row_scales : &p->bias) = (df_array){values, DF_F32, p->rows};
    }
    w->edits |= edit;
    return all;
}

static int64_t place_of(const df_lora_target *t, int64_t row)
{
    return df_stored_row(t->weight->order, t->weight->rows, t->first_row + row);
}

df_status df_edit_add_bias(const df_lora_target *t, df_array diff, float strength, df_arena *arena,
                           df_error *err)
{
    float *bias = own_vector(t->weight, DF_EDIT_ADDED_BIAS, arena);
    if (!bias)
        return df_out_of_memory(err);
    for (int64_t row = 0; row < t->rows; row++)
        bias[place_of(t, row)] +=
            strength * df_array_get(diff, df_stored_row(t->order, t->rows, row));
    return DF_OK;
}

df_status df_edit_scale_rows(const df_lora_target *t, const float *gains, df_arena *arena,
                             df_error *err)
{
    float *scales = own_vector(t->weight, DF_EDIT_SCALED, arena);
    if (!scales)
        return df_out_of_memory(err);
    for (int64_t row = 0; row < t->rows; row++)
        scales[place_of(t, row)] *= gains[row];
    return DF_OK;
}

static df_status check_untouched(const df_weight *w, unsigned set, unsigned changed, df_error *err)
{
    if (w->edits & set)
        return df_bad_input(err, "an earlier adapter sets it too; use only one of them");
    if (w->edits & changed)
        return df_bad_input(err, "it would undo an earlier adapter's change; give this one first");
    return DF_OK;
}

df_status df_edit_set(const df_lora_target *t, df_weight with, df_error *err)
{
    df_weight *w = t->weight;
    DF_TRY(check_untouched(w, DF_EDIT_SET, DF_EDIT_ADDED | DF_EDIT_SCALED, err));
    with.order = t->order;
    with.parts[0].bias = w->parts[0].bias;
    with.adapted = w->adapted;
    with.edits = w->edits | DF_EDIT_SET;
    *w = with;
    return DF_OK;
}

df_status df_edit_set_bias(df_weight *w, df_array with, df_error *err)
{
    DF_TRY(check_untouched(w, DF_EDIT_SET_BIAS, DF_EDIT_ADDED_BIAS, err));
    w->parts[0].bias = with;
    w->edits |= DF_EDIT_SET_BIAS;
    return DF_OK;
}
