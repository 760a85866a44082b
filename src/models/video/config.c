#include "models/video/config.h"

#include <math.h>
#include <string.h>

#include "models/video/decoder.h"
#include "models/video/encoder.h"

#define MEANS "latents_mean"
#define DEVIATIONS "latents_std"

/* Takes over `more`. Nested settings join the top level, and the first of a name wins. */
static df_status merge(json_t *settings, json_t *more, df_error *err)
{
    static const char *const nested[] = {"source_config", "vit_decoder_kwargs"};
    const int failure = json_object_update_missing(settings, more);
    json_decref(more);
    for (size_t i = 0; i < DF_COUNT(nested); i++)
        (void)json_object_update_missing(settings, json_object_get(settings, nested[i]));
    return failure ? df_out_of_memory(err) : DF_OK;
}

static df_status merge_file(json_t *settings, const char *path, df_error *err)
{
    json_t *config = NULL;
    if (!path)
        return df_out_of_memory(err);
    if (!df_path_exists(path))
        return DF_OK;
    DF_TRY(df_json_load(path, &config, err));
    return merge(settings, config, err);
}

/* A file that holds its statistics stands alone: a config.json near it may be another model's. */
static df_status gather(const df_checkpoint *c, df_arena *arena, json_t *settings, df_error *err)
{
    const char *text = df_checkpoint_metadata(c, DF_VAE_METADATA);
    if (text) {
        json_t *config = NULL;
        DF_TRY_IN(df_json_parse(text, (int64_t)strlen(text), &config, err), err,
                  "the metadata " DF_VAE_METADATA);
        DF_TRY(merge(settings, config, err));
    }
    const char *path = c->files[0].path, *slash = strrchr(path, '/');
    const int folder = slash ? (int)(slash + 1 - path) : 0;
    static const char *const places[] = {"config.json", "../config.json"};
    for (size_t i = 0; i < DF_COUNT(places); i++)
        if (!json_object_get(settings, MEANS) && !df_checkpoint_find(c, MEANS))
            DF_TRY(merge_file(settings, df_arena_printf(arena, "%.*s%s", folder, path, places[i]),
                              err));
    return DF_OK;
}

/* The settings come first, because ComfyUI's F16 file rounds the tensors. Values that are not above
 * `least` are refused. */
static df_status read_statistic(const df_checkpoint *c, const json_t *settings, const char *name,
                                float least, float *out, df_error *err)
{
    const json_t *list = json_object_get(settings, name);
    const df_stored *tensor = df_checkpoint_find(c, "%s", name);
    if (!list && !tensor)
        return df_bad_input(err,
                            "%s is neither in the file nor in a config.json beside it or one "
                            "folder up; download the VAE's config.json too (in the official "
                            "snapshot, video_vae/config.json)",
                            name);
    bool sound = list ? json_array_size(list) == DF_VIDEO_CHANNELS
                      : tensor->array.count == DF_VIDEO_CHANNELS &&
                            df_dtype_is_plain_float(tensor->array.dtype);
    for (int i = 0; i < DF_VIDEO_CHANNELS && sound; i++) {
        const json_t *item = json_array_get(list, (size_t)i);
        out[i] = list ? (float)json_number_value(item) : df_array_get(tensor->array, i);
        sound = (!list || json_is_number(item)) && isfinite(out[i]) && out[i] > least;
    }
    if (sound)
        return DF_OK;
    return df_bad_input(err, "%s must be %d %s numbers; the %s is damaged or another model's", name,
                        DF_VIDEO_CHANNELS, least == 0 ? "positive" : "finite",
                        list ? "config" : "tensor");
}

static df_status check_facts(const df_video_vae *vae, const json_t *settings, df_error *err)
{
    const struct {
        const char *keys[2]; /* MiniMax's and diffusers' */
        double value;
    } facts[] = {
        {{"vae_clip_length", "clip_length"}, DF_CLIP_FRAMES},
        {{"vae_token_drop", "token_drop"}, 2 * DF_CLIP_LATENTS - DF_CHUNK_LATENTS},
        {{"vae_tile_size"}, DF_TILE_SIDE * DF_PIXELS_PER_LATENT},
        {{"vae_tile_overlap_min"}, DF_TILE_OVERLAP * DF_PIXELS_PER_LATENT},
        {{"num_layers", "decoder_num_layers"}, vae->size.blocks},
        {{"dim_head", "decoder_attention_head_dim"}, DF_VAE_HEAD_SIZE},
        {{"rope_theta", "decoder_rope_theta"}, DF_VAE_ROPE_THETA},
        {{"rope_dim_ratio", "decoder_rope_dim_ratio"}, 2.0 * DF_VAE_ROPE_PAIRS / DF_VAE_HEAD_SIZE},
        {{NULL, "decoder_norm_eps"}, DF_NORM_EPSILON},
        {{NULL, "norm_eps"}, DF_GROUP_NORM_EPSILON},
    };
    for (size_t i = 0; i < DF_COUNT(facts); i++) {
        const char *key = facts[i].keys[vae->diffusers];
        const json_t *given = key ? json_object_get(settings, key) : NULL;
        if (json_is_number(given) &&
            !(fabs(json_number_value(given) - facts[i].value) <= 1e-6 * facts[i].value))
            return df_bad_input(err, "its config says %s is %g, but this model would run with %g",
                                key, json_number_value(given), facts[i].value);
    }
    return DF_OK;
}

/* Settings of the encoder that leave no trace in its tensors. */
static df_status check_encoder_facts(const df_video_vae *vae, const json_t *settings, df_error *err)
{
    static const struct {
        const char *keys[2], *json;
    } facts[] = {
        {{"time_down", "temporal_downsample_factors"}, "[1,2,2,1,1,1]"},
        {{"padding_mode", "spatial_padding_mode"}, "\"reflect\""},
    };
    for (size_t i = 0; i < DF_COUNT(facts); i++) {
        const char *key = facts[i].keys[vae->diffusers];
        const json_t *given = json_object_get(settings, key);
        df_text json = {""};
        json_dumpb(given, json.text, sizeof json.text - 1, JSON_COMPACT | JSON_ENCODE_ANY);
        if (given && strcmp(json.text, facts[i].json) != 0)
            return df_bad_input(err, "its config says %s is %s, but this model would run with %s",
                                key, json.text, facts[i].json);
    }
    return DF_OK;
}

static df_status apply(df_video_vae *vae, const json_t *settings, df_error *err)
{
    const json_t *groups = json_object_get(settings, "norm_num_groups");
    vae->size.groups = groups ? json_integer_value(groups) : DF_VAE_GROUPS;
    if (vae->size.groups < 1)
        return df_bad_input(err, "its config's norm_num_groups must be a positive integer");
    DF_TRY(read_statistic(vae->checkpoint, settings, MEANS, -INFINITY, vae->means, err));
    DF_TRY(read_statistic(vae->checkpoint, settings, DEVIATIONS, 0, vae->deviations, err));
    DF_TRY(check_facts(vae, settings, err));
    return check_encoder_facts(vae, settings, err);
}

df_status df_video_vae_configure(df_video_vae *vae, df_error *err)
{
    df_arena arena = {0};
    json_t *settings = json_object();
    df_status status =
        settings ? gather(vae->checkpoint, &arena, settings, err) : df_out_of_memory(err);
    if (status == DF_OK)
        status = apply(vae, settings, err);
    json_decref(settings);
    df_arena_free(&arena);
    return status;
}
