#include "models/identify.h"

#include <string.h>
#include <strings.h>

#include "formats/weight.h"
#include "models/geometry.h"
#include "models/text/embedding.h"
#include "models/text/spellings.h"

static const struct {
    const char *name, *description;
    const char *fragments[8]; /* of a tensor's name; any one will do */
} parts[] = {
    [DF_PART_UNKNOWN] = {"unknown", "no part of MiniMax H3 that ditfuse knows", {NULL}},
    [DF_PART_DIT] = {"dit", "an H3 diffusion transformer (DiT)", {NULL}},
    [DF_PART_LORA] = {"lora",
                      "a LoRA adapter",
                      {".lora_A", ".lora_down", ".lokr_w", ".hada_w", ".set_weight"}},
    [DF_PART_TEXT_ENCODER] = {"text_encoder",
                              "a text encoder",
                              {"model.embed_tokens.", "token_embd."}},
    [DF_PART_VIDEO_VAE] = {"video_vae",
                           "a video VAE",
                           {"decoder.x_embedder.", "decoder.register_tokens"}},
    [DF_PART_AUDIO_VAE] = {"audio_vae", "an audio VAE", {"dec_in_proj."}},
    [DF_PART_REQUEST] = {"request", "a request", {"video_noise", "text_tags"}},
    [DF_PART_LATENTS] = {"latents", "a file of denoised latents", {NULL}},
    [DF_PART_MMPROJ] = {"mmproj", "a text encoder's vision tower (mmproj)", {"v.patch_embd."}},
    [DF_PART_EMBEDDING] = {"embedding", "a prompt embedding", {DF_EMBEDDING_KEY}},
    [DF_PART_PREVIEW_VAE] = {"preview_vae",
                             "a tiny decoder for previews",
                             {"decoder.7.conv.weight"}},
};

const char *df_part_name(df_part part)
{
    return parts[part].name;
}

const char *df_part_description(df_part part)
{
    return parts[part].description;
}

/* Finds what precedes the layer `anchor` in a name such that the layer `companion` has that prefix
 * too. */
static bool find_prefix(const df_checkpoint *c, const char *anchor, const char *companion,
                        df_text *prefix)
{
    for (const df_stored *t = c->tensors; t < c->tensors + c->count; t++) {
        const char *at = strstr(t->name, anchor);
        if (!at)
            continue;
        *prefix = df_format("%.*s", (int)(at - t->name), t->name);
        if (df_weight_codes(c, df_format("%s%s", prefix->text, anchor).text) &&
            df_weight_codes(c, df_format("%s%s", prefix->text, companion).text))
            return true;
    }
    return false;
}

static bool has_fragment(const df_checkpoint *c, df_part part)
{
    for (const char *const *fragment = parts[part].fragments; *fragment; fragment++)
        if (df_checkpoint_search(c, *fragment))
            return true;
    return false;
}

static bool has_ending(const df_checkpoint *c, const char *ending)
{
    for (int64_t i = 0; i < c->count; i++)
        if (df_ends_with(c->tensors[i].name, ending))
            return true;
    return false;
}

static bool has_whole_mlp(const df_checkpoint *c)
{
    static const char *const layers[][2] = {
        {"blocks.0.mlp.fc1.weight", "blocks.0.mlp.fc2.weight"},
        {"blocks.0.ff.net.0.proj.weight", "blocks.0.ff.net.2.weight"}};
    for (size_t i = 0; i < DF_COUNT(layers); i++)
        if (has_ending(c, layers[i][0]) && has_ending(c, layers[i][1]))
            return true;
    return false;
}

/* An adapter may replace the layers that mark a DiT, but it has no whole blocks. */
static bool is_adapter(const df_checkpoint *c)
{
    return (has_fragment(c, DF_PART_LORA) || has_ending(c, ".diff") || has_ending(c, ".diff_b")) &&
           !has_whole_mlp(c);
}

df_identity df_identify(const df_checkpoint *checkpoint)
{
    if (is_adapter(checkpoint))
        return (df_identity){.part = DF_PART_LORA};
    df_identity found = {.part = DF_PART_DIT};
    if (find_prefix(checkpoint, "video_patch_proj", "video_patch_proj", &found.prefix))
        return found;
    found.diffusers = true;
    if (find_prefix(checkpoint, "token_refiner.final_norm", "proj_in", &found.prefix))
        return found;

    for (size_t part = 0; part < DF_COUNT(parts); part++)
        if (has_fragment(checkpoint, (df_part)part))
            return (df_identity){.part = (df_part)part};
    const df_stored *video = df_checkpoint_find(checkpoint, "video");
    return (df_identity){.part =
                             video && video->shape.rank == 4 ? DF_PART_LATENTS : DF_PART_UNKNOWN};
}

static bool has_extent(const df_checkpoint *c, const char *fragment, int axis, int64_t extent)
{
    const df_stored *tensor = df_checkpoint_search(c, fragment);
    return tensor && tensor->shape.rank > axis && tensor->shape.dims[axis] == extent;
}

/* A file that has no blocks either is only a fragment of some DiT. */
static bool is_silent(const df_checkpoint *c)
{
    return df_checkpoint_search(c, "blocks.0.") && !df_checkpoint_search(c, "audio_patch_proj.") &&
           !df_checkpoint_search(c, "audio_proj_") && !df_checkpoint_search(c, "audio_out.");
}

df_purpose df_purpose_of(const df_checkpoint *c)
{
    const df_part part = df_identify(c).part;
    if (part == DF_PART_DIT)
        return is_silent(c) ? DF_PURPOSE_IMAGE_MODEL : DF_PURPOSE_FILMS;
    if (part != DF_PART_VIDEO_VAE)
        return DF_PURPOSE_FILMS;
    /* By the bias, since a quantised weight may be packed. */
    if (has_extent(c, "decoder.proj_out.bias", 0,
                   INT64_C(3) * DF_PIXELS_PER_LATENT * DF_PIXELS_PER_LATENT))
        return DF_PURPOSE_IMAGE_MODEL;
    const char *direct = df_checkpoint_metadata(c, "h3_t1_direct");
    return direct && (strcasecmp(direct, "true") == 0 || strcmp(direct, "1") == 0)
               ? DF_PURPOSE_STILLS
               : DF_PURPOSE_FILMS;
}

bool df_part_is_h3(const df_checkpoint *checkpoint, df_part part)
{
    switch (part) {
    case DF_PART_TEXT_ENCODER:
        return df_text_encoder_is_h3(checkpoint);
    case DF_PART_MMPROJ:
        return df_mmproj_suits(checkpoint, NULL);
    case DF_PART_VIDEO_VAE:
        return df_checkpoint_search(checkpoint, "decoder.register_tokens") &&
               has_extent(checkpoint, "post_quant_conv.weight", 0, DF_VIDEO_CHANNELS);
    case DF_PART_AUDIO_VAE:
        return df_checkpoint_search(checkpoint, "decoder.activation_post.") &&
               has_extent(checkpoint, "dec_in_proj.weight", 1, DF_AUDIO_CHANNELS);
    default:
        return part == DF_PART_DIT;
    }
}
