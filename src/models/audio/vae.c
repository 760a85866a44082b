#include "models/audio/vae.h"

#include <string.h>

#include "graph/graph.h"
#include "models/audio/config.h"
#include "models/identify.h"
#include "models/latent_statistics.h"
#include "models/leftovers.h"

#define WIDEST 65536
#define AGAIN "; the file is incomplete or from another model, so download it again"

typedef struct loader {
    df_audio_vae *vae;
    df_arena *arena;
    df_error *err;
    bool *used; /* by tensor */
    df_audio_layer layers[DF_AUDIO_MOST_LAYERS];
} loader;

static const df_stored *find(const loader *l, const char *name, const char *suffix)
{
    return df_checkpoint_find(l->vae->checkpoint, "%s%s", name, suffix);
}

static df_status take(loader *l, const char *name, const char *suffix, df_shape shape,
                      const df_stored **out)
{
    const df_stored *t = find(l, name, suffix);
    if (!t)
        return df_bad_input(l->err, "the tensor %s%s is missing" AGAIN, name, suffix);
    if (!df_dtype_is_plain_float(t->array.dtype) || !df_shape_equal(&t->shape, &shape))
        return df_bad_input(l->err, "%s is %s, but must be F32, F16 or BF16 %s" AGAIN, t->name,
                            df_stored_text(t).text, df_shape_text(&shape).text);
    l->used[t - l->vae->checkpoint->tensors] = true;
    *out = t;
    return DF_OK;
}

static const char *weight_suffix(const loader *l, const char *name)
{
    return find(l, name, ".weight_v") || find(l, name, ".weight_g") ? ".weight_v" : ".weight";
}

static df_status measure(const loader *l, const char *name, int axis, int64_t *out)
{
    const char *suffix = weight_suffix(l, name);
    const df_stored *t = find(l, name, suffix);
    if (!t)
        return df_bad_input(l->err, "the tensor %s%s is missing" AGAIN, name, suffix);
    if (t->shape.rank <= axis || t->shape.dims[axis] < 1 || t->shape.dims[axis] > WIDEST)
        return df_bad_input(l->err, "%s is %s, which is no layer's shape" AGAIN, t->name,
                            df_stored_text(t).text);
    *out = t->shape.dims[axis];
    return DF_OK;
}

/* Whether the layer's result is exactly `rate` times as long, or as short, as its input. */
static bool are_taps_for(const df_audio_layer *layer, int64_t taps)
{
    if (taps > DF_MAX_TAPS)
        return false;
    if (layer->kind == DF_AUDIO_UPSAMPLER)
        return taps >= layer->rate && (taps - layer->rate) % 2 == 0;
    return layer->rate > 1 ? taps == layer->taps : taps % 2 == 1;
}

static df_status bind_kernel(loader *l, df_audio_bound *b)
{
    df_audio_layer *layer = &b->layer;
    const bool transposed = layer->kind == DF_AUDIO_UPSAMPLER;
    const char *suffix = weight_suffix(l, layer->name);
    int64_t taps = 0;
    DF_TRY(measure(l, layer->name, 2, &taps));
    if (are_taps_for(layer, taps))
        layer->taps = (int)taps;
    const df_shape shape = transposed ? DF_SHAPE(layer->in, layer->out, layer->taps)
                                      : DF_SHAPE(layer->out, layer->in, layer->taps);
    DF_TRY(take(l, layer->name, suffix, shape, &b->values));
    if (strcmp(suffix, ".weight_v") == 0)
        DF_TRY(take(l, layer->name, ".weight_g", DF_SHAPE(shape.dims[0], 1, 1), &b->lengths));
    return layer->unbiased ? DF_OK : take(l, layer->name, ".bias", DF_SHAPE(layer->out), &b->bias);
}

static df_status bind_layer(loader *l, df_audio_bound *b)
{
    const char *name = b->layer.name;
    const int64_t in = b->layer.in, out = b->layer.out;
    const df_shape filter = DF_SHAPE(1, 1, DF_SNAKE_TAPS);
    switch (b->layer.kind) {
    case DF_AUDIO_LINEAR:
        DF_TRY(take(l, name, ".weight", DF_SHAPE(out, in), &b->values));
        return take(l, name, ".bias", DF_SHAPE(out), &b->bias);
    case DF_AUDIO_QKV:
        DF_TRY(take(l, name, ".weight", DF_SHAPE(out, in), &b->values));
        DF_TRY(take(l, "pre_block.attn", ".q_bias", DF_SHAPE(in), &b->bias));
        return take(l, "pre_block.attn", ".v_bias", DF_SHAPE(in), &b->second);
    case DF_AUDIO_VECTOR:
        return take(l, name, "", DF_SHAPE(out), &b->values);
    case DF_AUDIO_SNAKE:
        return take(l, name, "", DF_SHAPE(1, out, 1), &b->values);
    case DF_AUDIO_SMOOTHED_SNAKE:
        DF_TRY(take(l, name, ".act.alpha", DF_SHAPE(out), &b->values));
        DF_TRY(take(l, name, ".act.beta", DF_SHAPE(out), &b->second));
        DF_TRY(take(l, name, ".upsample.filter", filter, &b->filters[0]));
        return take(l, name, ".downsample.lowpass.filter", filter, &b->filters[1]);
    case DF_AUDIO_POOL:
        return DF_OK;
    default:
        return bind_kernel(l, b);
    }
}

static df_status bind_part(loader *l, df_audio_part part)
{
    df_audio_layers *layers = &l->vae->parts[part];
    layers->count = df_audio_list_layers(&l->vae->size, part, l->layers);
    layers->bound = df_arena_new(l->arena, df_audio_bound, layers->count);
    if (!layers->bound)
        return df_out_of_memory(l->err);
    for (int i = 0; i < layers->count; i++) {
        layers->bound[i].layer = l->layers[i];
        DF_TRY(bind_layer(l, &layers->bound[i]));
    }
    return DF_OK;
}

static df_status check_leftovers(const loader *l)
{
    const df_checkpoint *c = l->vae->checkpoint;
    df_excuse_tensors(c, "", DF_NAMES(DF_LATENT_MEANS, DF_LATENT_DEVIATIONS), l->used);
    /* Only training uses the first two, and the keys' bias is zero. */
    df_excuse_tensors(c, "", DF_NAMES("logs_proj.*", "loss.*", "pre_block.attn.zero_k_bias"),
                      l->used);
    if (l->vae->encoder_problem.message[0]) /* it never runs */
        df_excuse_tensors(c, "", DF_NAMES("encoder.*", "pre_block.*", "mean_proj.*"), l->used);
    return df_refuse_leftovers(c, l->used, "H3's audio VAE", l->err);
}

static df_status bind_decoder(loader *l)
{
    df_audio_size *size = &l->vae->size;
    DF_TRY(measure(l, "dec_in_proj", 0, &size->trunk));
    DF_TRY(measure(l, "decoder.conv_pre", 0, &size->decoder[0]));
    for (int i = 0; i < DF_AUDIO_STAGES; i++)
        DF_TRY(measure(l, df_format("decoder.ups.%d.0", i).text, 1, &size->decoder[i + 1]));
    DF_TRY(bind_part(l, DF_AUDIO_COARSE));
    return bind_part(l, DF_AUDIO_FINE);
}

static df_status bind_encoder(loader *l)
{
    df_audio_size *size = &l->vae->size;
    DF_TRY(measure(l, "encoder.block.0", 0, &size->encoder[0]));
    for (int i = 1; i <= DF_AUDIO_BLOCKS; i++)
        DF_TRY(measure(l, df_format("encoder.block.%d.block.4", i).text, 0, &size->encoder[i]));
    DF_TRY(measure(l, "pre_block.mlp.w0", 0, &size->mlp));
    if (size->trunk % DF_AUDIO_HEADS != 0)
        return df_bad_input(l->err, "the rows of dec_in_proj.weight do not make %d heads" AGAIN,
                            DF_AUDIO_HEADS);
    DF_TRY(bind_part(l, DF_AUDIO_TRUNK));
    return bind_part(l, DF_AUDIO_HEAD);
}

static df_status bind_all(loader *l, const df_observer *observer)
{
    const df_checkpoint *c = l->vae->checkpoint;
    const df_part part = df_identify(c).part;
    DF_TRY(df_checkpoint_check_whole(c, l->err));
    if (part != DF_PART_AUDIO_VAE)
        return df_bad_input(l->err, "it is %s, but --audio-vae needs %s", df_part_description(part),
                            df_part_description(DF_PART_AUDIO_VAE));
    DF_TRY(df_audio_read_config(l->vae, observer, l->err));
    DF_TRY(bind_decoder(l));
    const df_status status = bind_encoder(l);
    if (status == DF_FAILED)
        return status;
    if (status != DF_OK) {
        l->vae->encoder_problem = *l->err;
        df_note(observer, DF_NOTE_DETAIL, "%s cannot encode sound: %s", c->path, l->err->message);
    }
    return check_leftovers(l);
}

df_status df_audio_vae_open(const df_checkpoint *checkpoint, const df_observer *observer,
                            df_arena *arena, df_audio_vae **out, df_error *err)
{
    df_audio_vae *vae = df_arena_new(arena, df_audio_vae, 1);
    bool *used = df_arena_new(arena, bool, checkpoint->count);
    if (!vae || !used)
        return df_out_of_memory(err);
    vae->checkpoint = checkpoint;
    df_error problem;
    loader l = {vae, arena, &problem, used};
    const df_status status = bind_all(&l, observer);
    if (status == DF_OK)
        *out = vae;
    else
        df_error_set(err, "%s: %s", checkpoint->path, problem.message);
    return status;
}

df_status df_audio_vae_check_encoder(const df_audio_vae *vae, df_error *err)
{
    if (!vae->encoder_problem.message[0])
        return DF_OK;
    return df_bad_input(err, "%s: a reference with sound needs the audio VAE's encoder, but %s",
                        vae->checkpoint->path, vae->encoder_problem.message);
}
