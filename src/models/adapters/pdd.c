#include "models/adapters/pdd.h"

#include <math.h>

#include "models/dit/step_heads.h"

static const struct {
    df_lora_layer name;
    int layer;
} outputs[DF_STREAM_COUNT] = {[DF_STREAM_VIDEO] = {DF_LORA_VIDEO_OUT, DF_DIT_VIDEO_OUT},
                              [DF_STREAM_AUDIO] = {DF_LORA_AUDIO_OUT, DF_DIT_AUDIO_OUT}};

bool df_pdd_is_bank(const df_lora_module *m)
{
    return (m->target.layer == DF_LORA_VIDEO_OUT || m->target.layer == DF_LORA_AUDIO_OUT) &&
           m->of[DF_LORA_SET] && m->of[DF_LORA_SET]->shape.rank == 3;
}

static df_status read_grid(const df_checkpoint *file, df_head_banks *out, df_error *err)
{
    const double intervals = df_lora_metadata_number(file, "pdd_num_steps", NAN);
    const double per_step = df_lora_metadata_number(file, "pdd_block_size", NAN);
    if (!(per_step >= 1 && per_step <= intervals && intervals <= DF_MAX_STEPS &&
          per_step == floor(per_step) && fmod(intervals, per_step) == 0))
        return df_bad_input(err,
                            "PDD's heads need pdd_num_steps, at most %d, and a pdd_block_size that "
                            "divides it, in the adapter's metadata",
                            DF_MAX_STEPS);
    out->intervals = (int64_t)intervals;
    out->per_step = (int64_t)per_step;
    return DF_OK;
}

static df_status take(const df_checkpoint *file, const df_stored *t, df_shape shape, bool *used,
                      df_array *out, df_error *err)
{
    if (!df_dtype_is_plain_float(t->array.dtype) || !df_shape_equal(&t->shape, &shape))
        return df_bad_input(err, "%s is %s, but must be F32, F16 or BF16 %s", t->name,
                            df_stored_text(t).text, df_shape_text(&shape).text);
    used[t - file->tensors] = true;
    *out = t->array;
    return DF_OK;
}

static df_status take_bank(const df_dit *dit, const df_checkpoint *file, const df_lora_module *m,
                           df_stream s, bool *used, df_head_banks *b, df_error *err)
{
    const df_layer layer = df_outer_layer(&dit->size, outputs[s].layer);
    const df_weight *own = &dit->layers[outputs[s].layer];
    if (!m || !m->of[DF_LORA_SET_BIAS])
        return df_bad_input(err, "PDD's heads for %s.%s are missing", layer.diffusers,
                            m ? "bias" : "weight");
    if (own->adapted || own->edits)
        return df_bad_input(err, "its heads would undo another adapter's change to %s",
                            layer.native);
    DF_TRY(take(file, m->of[DF_LORA_SET], DF_SHAPE(b->intervals, layer.rows, layer.cols), used,
                &b->weights[s], err));
    return take(file, m->of[DF_LORA_SET_BIAS], DF_SHAPE(b->intervals, layer.rows), used,
                &b->biases[s], err);
}

df_status df_pdd_attach(df_dit *dit, const df_lora *lora, const df_lora_module *modules, int count,
                        bool *used, df_arena *arena, df_error *err)
{
    const df_checkpoint *file = &lora->file;
    const df_lora_module *found[DF_STREAM_COUNT] = {NULL};
    df_head_banks banks = {.owner = file->path};
    for (const df_lora_module *m = modules; m < modules + count; m++)
        if (df_pdd_is_bank(m))
            found[m->target.layer == outputs[DF_STREAM_AUDIO].name] = m;
    if (!found[0] && !found[1] && !df_checkpoint_metadata(file, "pdd_num_steps"))
        return DF_OK;
    if (dit->heads.count)
        return df_bad_input(err, "it has output heads, but so has %.400s", dit->heads.owner);
    DF_TRY(read_grid(file, &banks, err));
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        DF_TRY(take_bank(dit, file, found[s], s, used, &banks, err));
    if (lora->choice.strength == 0)
        return DF_OK;
    if (lora->choice.strength != 1)
        return df_bad_input(err, "its heads replace the model's, so the strength must be 1 or 0");
    return df_step_heads_merge(dit, &banks, arena, err);
}
