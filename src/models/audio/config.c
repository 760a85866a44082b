#include "models/audio/config.h"

#include <math.h>
#include <string.h>

#include "models/media.h"

static bool is_list(const json_t *given, const int *values, size_t count)
{
    bool same = json_array_size(given) == count;
    for (size_t i = 0; same && i < count; i++)
        same = json_number_value(json_array_get(given, i)) == values[i];
    return same;
}

/* ComfyUI's metadata has some settings under `kwargs`, as has the official metadata.json. */
static const json_t *setting(const json_t *config, const char *key)
{
    const json_t *inner = json_object_get(json_object_get(config, "kwargs"), key);
    return inner ? inner : json_object_get(config, key);
}

static df_status differs(const char *key, const char *wanted, df_error *err)
{
    return df_bad_input(err, "its %s is not H3's (%s), and ditfuse runs no other", key, wanted);
}

static df_status check_settings(const json_t *config, df_error *err)
{
    static const struct {
        const char *key;
        int value;
    } numbers[] = {{"sample_rate", DF_SAMPLE_RATE},
                   {"sampling_rate", DF_SAMPLE_RATE},
                   {"num_attention_heads", DF_AUDIO_HEADS}};
    for (size_t i = 0; i < DF_COUNT(numbers); i++) {
        const json_t *given = setting(config, numbers[i].key);
        if (given && json_number_value(given) != numbers[i].value)
            return differs(numbers[i].key, df_format("%d", numbers[i].value).text, err);
    }
    const json_t *up = setting(config, "decoder_rates"), *down = setting(config, "encoder_rates");
    if (up && !is_list(up, df_audio_decoder_rates, DF_AUDIO_STAGES))
        return differs("decoder_rates", "5, 5, 2, 2, 2, 2, 2", err);
    if (down && !is_list(down, df_audio_encoder_rates, DF_AUDIO_BLOCKS))
        return differs("encoder_rates", "2, 4, 4, 5, 5", err);
    const json_t *dilations = setting(config, "resblock_dilation_sizes");
    for (size_t i = 0; dilations && i < DF_AUDIO_BRANCHES; i++)
        if (!is_list(json_array_get(dilations, i), df_audio_decoder_dilations, DF_AUDIO_UNITS))
            return differs("resblock_dilation_sizes", "1, 3, 5", err);
    return DF_OK;
}

/* The config comes first, since a file of narrow floats has rounded the tensor. */
static df_status read_statistic(const df_checkpoint *c, const json_t *config, const char *key,
                                float least, float *out, df_error *err)
{
    const json_t *list = json_object_get(config, key);
    const df_stored *tensor = df_checkpoint_find(c, "%s", key);
    const bool listed = list && !json_is_null(list);
    if (!listed && !tensor)
        return df_bad_input(err,
                            "%s is neither in the file nor in a config.json beside it; download "
                            "audio_vae/config.json too",
                            key);
    bool valid = listed ? json_array_size(list) == DF_AUDIO_CHANNELS
                        : tensor->array.count == DF_AUDIO_CHANNELS &&
                              df_dtype_is_plain_float(tensor->array.dtype);
    for (int i = 0; valid && i < DF_AUDIO_CHANNELS; i++) {
        const json_t *item = json_array_get(list, (size_t)i);
        out[i] = listed ? (float)json_number_value(item) : df_array_get(tensor->array, i);
        valid = (!listed || json_is_number(item)) && isfinite(out[i]) && out[i] > least;
    }
    return valid
               ? DF_OK
               : df_bad_input(err, "its %s must be %d finite%s numbers; use the model's own config",
                              key, DF_AUDIO_CHANNELS, least == 0 ? ", positive" : "");
}

/* Leaves `*out` alone if there is no such file. */
static df_status load_beside(const df_checkpoint *c, const char *name, json_t **out, df_error *err)
{
    const char *file = c->files[0].path, *slash = strrchr(file, '/');
    df_arena arena = {0};
    const char *path =
        df_arena_printf(&arena, "%.*s%s", slash ? (int)(slash + 1 - file) : 0, file, name);
    df_status status = path ? DF_OK : df_out_of_memory(err);
    if (path && df_path_exists(path))
        status = df_json_load(path, out, err);
    df_arena_free(&arena);
    return status;
}

static df_status read_all(df_audio_vae *vae, json_t **config, json_t **more, df_error *err)
{
    const df_checkpoint *c = vae->checkpoint;
    const char *text = df_checkpoint_metadata(c, DF_AUDIO_METADATA);
    vae->layout = "comfyui";
    if (text) {
        DF_TRY_IN(df_json_parse(text, (int64_t)strlen(text), config, err), err, "its metadata");
    } else if (!df_checkpoint_find(c, "latents_mean")) {
        DF_TRY(load_beside(c, "config.json", config, err));
        DF_TRY(load_beside(c, "metadata.json", more, err));
        vae->layout = json_object_get(*config, "decoder_rates") ? "diffusers" : "official";
    }
    DF_TRY(check_settings(*config, err));
    DF_TRY(check_settings(json_object_get(*more, "metadata"), err));
    DF_TRY(read_statistic(c, *config, "latents_mean", -INFINITY, vae->mean, err));
    return read_statistic(c, *config, "latents_std", 0, vae->deviation, err);
}

df_status df_audio_read_config(df_audio_vae *vae, df_error *err)
{
    json_t *config = NULL, *more = NULL;
    const df_status status = read_all(vae, &config, &more, err);
    json_decref(config);
    json_decref(more);
    return status;
}
