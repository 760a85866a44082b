#include "models/video/vae.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "models/identify.h"
#include "models/latent_statistics.h"
#include "models/leftovers.h"
#include "models/video/config.h"

#define MAX_BLOCKS 256

const float df_pixel_means[3] = {0.485f, 0.456f, 0.406f};
const float df_pixel_deviations[3] = {0.229f, 0.224f, 0.225f};

typedef struct loader {
    df_video_vae *vae;
    bool *used; /* by tensor of the checkpoint */
    df_arena *arena;
    df_error *err;
} loader;

/* NULL if there is no such tensor. */
static const df_stored *take(const loader *l, const char *name, const char *suffix)
{
    const df_stored *tensor = df_checkpoint_find(l->vae->checkpoint, "%s%s", name, suffix);
    if (tensor)
        l->used[tensor - l->vae->checkpoint->tensors] = true;
    return tensor;
}

static df_status require(const loader *l, const char *name, const char *suffix,
                         const df_stored **out)
{
    *out = take(l, name, suffix);
    return *out ? DF_OK : df_bad_input(l->err, "the tensor %s%s is missing", name, suffix);
}

static df_status refuse_shape(const loader *l, const df_vae_layer *layer, df_shape found)
{
    return df_bad_input(l->err, "%s is %s, but the model's other tensors call for %s",
                        layer->name.text, df_shape_text(&found).text,
                        df_shape_text(&layer->shape).text);
}

static df_status bind_linear(const loader *l, const df_vae_layer *layer, df_weight *out)
{
    DF_TRY(df_weight_take(l->vae->checkpoint, layer->name.text, l->used, out, l->err));
    return df_weight_fit(out, layer->shape.dims[0], layer->shape.dims[1])
               ? DF_OK
               : refuse_shape(l, layer, DF_SHAPE(out->rows, out->cols));
}

static df_status bind(const loader *l, df_vae_layer layer, df_weight *out)
{
    if (layer.kind == DF_VAE_ABSENT)
        return DF_OK;
    const char *name = layer.name.text, *suffix = layer.kind == DF_VAE_TENSOR ? "" : ".weight";
    const df_stored *tensor = NULL, *bias = NULL;
    if (layer.kind != DF_VAE_LINEAR)
        DF_TRY(require(l, name, suffix, &tensor));
    if (layer.kind != DF_VAE_TENSOR)
        DF_TRY(require(l, name, ".bias", &bias));
    if (layer.kind == DF_VAE_LINEAR)
        return bind_linear(l, &layer, out);
    if (!df_shape_equal(&tensor->shape, &layer.shape))
        return refuse_shape(l, &layer, tensor->shape);
    if (layer.kind == DF_VAE_KERNEL)
        return df_weight_bind_kernel(tensor, bias, out, l->err);
    df_stored rows = *tensor;
    if (rows.shape.rank == 3)
        rows.shape = DF_SHAPE(rows.shape.dims[1], rows.shape.dims[2]);
    return df_weight_bind_plain(&rows, out, l->err);
}

/* A layer's outputs, from its bias: a quantised weight may be padded. */
static df_status read_width(const loader *l, df_vae_layer layer, int64_t multiple, int64_t *out)
{
    const df_stored *bias = NULL;
    DF_TRY(require(l, layer.name.text, ".bias", &bias));
    *out = bias->array.count;
    if (*out > 0 && *out % multiple == 0)
        return DF_OK;
    return df_bad_input(l->err, "%s has %" PRId64 " outputs, but needs a multiple of %" PRId64,
                        layer.name.text, *out, multiple);
}

/* One more than the highest block number, so that a missing block is an error. */
static int count_blocks(const df_checkpoint *c, const char *stem)
{
    int64_t last = 0;
    for (const df_stored *t = c->tensors; t < c->tensors + c->count; t++)
        if (df_starts_with(t->name, stem))
            last = df_max(last, df_min(strtoll(t->name + strlen(stem), NULL, 10), MAX_BLOCKS));
    return (int)last + 1;
}

static df_status bind_block(const loader *l, int block)
{
    const df_video_vae *vae = l->vae;
    df_weight *layers = vae->blocks[block];
    for (int i = 0; i < DF_VAE_BLOCK_LAYERS; i++)
        DF_TRY(bind(l, df_vae_block_layer(&vae->size, vae->diffusers, block, i), &layers[i]));
    if (!vae->diffusers)
        return DF_OK;
    layers[DF_VAE_FC1].order = DF_ROWS_SWAPPED_HALVES;
    df_vae_layer layer = df_vae_block_layer(&vae->size, true, block, DF_VAE_QKV);
    for (const char *letter = "kv"; *letter; letter++) {
        df_weight more = {0};
        layer.name.text[strlen(layer.name.text) - 1] = *letter;
        DF_TRY(bind(l, layer, &more));
        DF_TRY_IN(df_weight_append(&layers[DF_VAE_QKV], &more, l->err), l->err, "layer %s",
                  layer.name.text);
    }
    return DF_OK;
}

static df_status bind_decoder(const loader *l)
{
    df_video_vae *vae = l->vae;
    df_vae_size *size = &vae->size;
    DF_TRY(read_width(l, df_vae_decoder_layer(size, vae->diffusers, DF_VAE_EMBEDDER),
                      DF_VAE_HEAD_SIZE, &size->width));
    DF_TRY(read_width(l, df_vae_block_layer(size, vae->diffusers, 0, DF_VAE_FC1), 2, &size->ffn));
    size->ffn /= 2;
    size->blocks = count_blocks(vae->checkpoint, DF_VAE_BLOCK_STEM);
    vae->blocks = df_arena_alloc(l->arena, size->blocks, sizeof *vae->blocks);
    if (!vae->blocks)
        return df_out_of_memory(l->err);
    for (int i = 0; i < DF_VAE_DECODER_LAYERS; i++)
        DF_TRY(bind(l, df_vae_decoder_layer(size, vae->diffusers, i), &vae->decoder[i]));
    for (int block = 0; block < size->blocks; block++)
        DF_TRY(bind_block(l, block));
    return DF_OK;
}

static df_status bind_encoder(const loader *l)
{
    df_video_vae *vae = l->vae;
    df_vae_size *size = &vae->size;
    const bool diffusers = vae->diffusers;
    size->level_blocks = count_blocks(vae->checkpoint, df_vae_residual_stem(diffusers, 0).text);
    for (int level = 0; level < DF_VAE_LEVELS; level++)
        DF_TRY(read_width(l, df_vae_residual_layer(size, diffusers, level, 0, DF_VAE_FIRST_CONV),
                          size->groups, &size->level_widths[level]));
    df_weight *weights =
        df_arena_new(l->arena, df_weight, df_vae_residual_slot(size, DF_VAE_LEVELS, 0));
    if (!weights)
        return df_out_of_memory(l->err);
    for (int i = 0; i < DF_VAE_ENCODER_LAYERS; i++)
        DF_TRY(bind(l, df_vae_encoder_layer(size, diffusers, i), &weights[i]));
    for (int level = 0; level < DF_VAE_LEVELS; level++)
        for (int block = 0; block < size->level_blocks; block++)
            for (int i = 0; i < DF_VAE_RESIDUAL_LAYERS; i++)
                DF_TRY(bind(l, df_vae_residual_layer(size, diffusers, level, block, i),
                            &weights[df_vae_residual_slot(size, level, block) + i]));
    vae->encoder = weights;
    return DF_OK;
}

static df_status check_leftovers(const loader *l)
{
    const df_checkpoint *c = l->vae->checkpoint;
    df_excuse_tensors(c, "", DF_NAMES(DF_LATENT_MEANS, DF_LATENT_DEVIATIONS), l->used);
    /* Only training uses these. */
    df_excuse_tensors(c, "", DF_NAMES("decoder.mask_token", "loss.*"), l->used);
    if (!l->vae->encoder) /* it never runs */
        df_excuse_tensors(c, "", DF_NAMES("encoder.*", "quant_conv.*"), l->used);
    return df_refuse_leftovers(
        c, l->used, l->vae->size.is_flat ? "MiniMax-H3-Image's VAE" : "H3's video VAE", l->err);
}

static df_status bind_all(const loader *l, const df_observer *observer)
{
    const df_checkpoint *c = l->vae->checkpoint;
    const df_part part = df_identify(c).part;
    DF_TRY(df_checkpoint_check_whole(c, l->err));
    if (part != DF_PART_VIDEO_VAE)
        return df_bad_input(l->err, "it is %s, but --vae needs %s", df_part_description(part),
                            df_part_description(DF_PART_VIDEO_VAE));
    l->vae->size.is_flat = df_purpose_of(c) == DF_PURPOSE_IMAGE_MODEL;
    DF_TRY(bind_decoder(l));
    DF_TRY(df_video_vae_configure(l->vae, observer, l->err));
    if (bind_encoder(&(loader){l->vae, l->used, l->arena, &l->vae->encoder_problem}) == DF_FAILED)
        return df_out_of_memory(l->err);
    return check_leftovers(l);
}

df_status df_video_vae_open(const df_checkpoint *checkpoint, const df_observer *observer,
                            df_arena *arena, df_video_vae **out, df_error *err)
{
    const loader l = {df_arena_new(arena, df_video_vae, 1),
                      df_arena_new(arena, bool, checkpoint->count), arena, err};
    if (!l.vae || !l.used)
        return df_out_of_memory(err);
    l.vae->checkpoint = checkpoint;
    l.vae->diffusers = df_weight_codes(checkpoint, "decoder.proj_in");
    l.vae->layout = df_checkpoint_find(checkpoint, "latents_mean") ? "comfyui" : "official";
    if (l.vae->diffusers)
        l.vae->layout = "diffusers";
    DF_TRY_IN(bind_all(&l, observer), err, "%s", checkpoint->path);
    *out = l.vae;
    return DF_OK;
}
