#include "models/text/config.h"

#include <math.h>
#include <string.h>

#include "models/config_facts.h"

#define GGUF DF_TEXT_ARCHITECTURE "."

/* A model's own section, or the rotary settings within it under transformers' two names. */
static const json_t *setting(const json_t *section, const char *key)
{
    const json_t *const places[] = {json_object_get(section, "rope_parameters"),
                                    json_object_get(section, "rope_scaling"), section};
    for (size_t i = 0; i < DF_COUNT(places); i++) {
        const json_t *value = json_object_get(places[i], key);
        if (value && !json_is_null(value))
            return value;
    }
    return NULL;
}

/* A GGUF holds floats, so one that is the usual value in a float leaves that as it is. */
static df_status read_number(const json_t *value, const char *source, const char *key, double *out,
                             df_error *err)
{
    if (value && !isnormal((float)fmax(json_number_value(value), 0)))
        return df_bad_input(err, "%s's %s must be a positive number", source, key);
    if (value && json_number_value(value) != (float)*out)
        *out = json_number_value(value);
    return DF_OK;
}

static df_status check_section(const json_t *section, const df_fact *facts, size_t count,
                               df_error *err)
{
    for (size_t i = 0; i < count; i++)
        DF_TRY(df_check_fact(setting(section, facts[i].key), "config.json", facts[i], err));
    return DF_OK;
}

const json_t *df_gguf_key(const df_tensor_file *file, const char *key)
{
    const json_t *text = file->is_gguf ? json_object_get(file->metadata, key) : NULL;
    return text ? text : json_object_get(file->numbers, key);
}

/* Every key that starts with `prefix` describes the network, and so must be among the facts. */
static df_status check_keys(const df_tensor_file *file, const char *prefix, const df_fact *facts,
                            size_t count, df_error *err)
{
    json_t *const objects[] = {file->is_gguf ? file->metadata : NULL, file->numbers};
    const char *key;
    json_t *value;
    for (size_t o = 0; o < DF_COUNT(objects); o++)
        json_object_foreach(objects[o], key, value)
        {
            if (!df_starts_with(key, prefix))
                continue;
            const df_fact *f = facts;
            while (f < facts + count && strcmp(f->key, key + strlen(prefix)) != 0)
                f++;
            if (f == facts + count)
                return df_bad_input(err,
                                    "its GGUF header has the key %s, which Qwen3-VL's does not; "
                                    "ignoring it could give a wrong result",
                                    key);
            DF_TRY(df_check_fact(value, "its GGUF header", (df_fact){key, f->value}, err));
        }
    return DF_OK;
}

static df_status read_gguf(const df_tensor_file *file, df_text_size *size, df_error *err)
{
    /* clang-format off */
    static const df_fact facts[] = {
        {"attention.key_length", "128"}, {"attention.value_length", "128"},
        {"attention.causal", "true"}, {"rope.dimension_count", "128"},
        {"rope.dimension_sections", "[24, 20, 20, 0], [24, 20, 20]"},
        {"rope.scaling.type", "\"none\""},
        {"rope.freq_base"}, {"attention.layer_norm_rms_epsilon"}, {"n_deepstack_layers"},
        /* The tensors show these, or only the making of text needs them. */
        {"block_count"}, {"embedding_length"}, {"feed_forward_length"}, {"attention.head_count"},
        {"attention.head_count_kv"}, {"vocab_size"}, {"context_length"}, {"pooling_type"},
    };
    /* clang-format on */
    const char *theta = GGUF "rope.freq_base", *epsilon = GGUF "attention.layer_norm_rms_epsilon";
    DF_TRY(check_keys(file, GGUF, facts, DF_COUNT(facts), err));
    DF_TRY(read_number(df_gguf_key(file, theta), "its GGUF header", theta, &size->rope_theta, err));
    return read_number(df_gguf_key(file, epsilon), "its GGUF header", epsilon, &size->epsilon, err);
}

df_status df_text_config_read(const json_t *config, const df_tensor_file *file, df_text_size *size,
                              df_error *err)
{
    static const df_fact facts[] = {
        {"rope_type", "\"default\""},      {"type", "\"default\", \"mrope\""}, /* its older name */
        {"mrope_section", "[24, 20, 20]"}, {"mrope_interleaved", "true"},
        {"partial_rotary_factor", "1"},    {"use_sliding_window", "false"},
        {"hidden_act", "\"silu\""},        {"head_dim", "128"},
    };
    const json_t *text = json_object_get(config, "text_config");
    text = text ? text : config;
    DF_TRY(check_section(text, facts, DF_COUNT(facts), err));
    size->rope_theta = 5e6;
    size->epsilon = 1e-6;
    DF_TRY(read_number(setting(text, "rope_theta"), "config.json", "rope_theta", &size->rope_theta,
                       err));
    DF_TRY(read_number(setting(text, "rms_norm_eps"), "config.json", "rms_norm_eps", &size->epsilon,
                       err));
    return read_gguf(file, size, err);
}

static df_status check_tapped_blocks(const json_t *flags, const df_text_size *size, df_error *err)
{
    bool same = json_array_size(flags) == (size_t)size->vision_blocks;
    for (int block = 0, tap = 0; block < size->vision_blocks && same; block++) {
        const bool tapped = tap < size->tap_count && size->taps[tap] == block;
        same = json_is_true(json_array_get(flags, (size_t)block)) == tapped;
        tap += tapped;
    }
    return !flags || same ? DF_OK
                          : df_bad_input(err, "clip.vision.is_deepstack_layers does not mark just "
                                              "the blocks that have v.deepstack tensors");
}

df_status df_tower_config_check(const json_t *config, const df_tensor_file *file,
                                const df_tensor_file *mmproj, const df_text_size *size,
                                df_error *err)
{
    const df_text blocks = df_format("%d", size->vision_blocks),
                  taps = df_format("%d", size->tap_count);
    const df_text heads = df_format("%d", (int)(size->vision_width / DF_VISION_HEAD));
    /* clang-format off */
    const df_fact in_config[] = {
        {"rope_theta", "10000"}, {"hidden_act", "\"gelu_pytorch_tanh\""},
        {"spatial_merge_size", "2"}, {"depth", blocks.text}, {"num_heads", heads.text},
    };
    const df_fact in_mmproj[] = {
        {"projector_type", "\"" DF_TOWER_PROJECTOR "\""}, {"has_vision_encoder", "true"},
        {"vision.projector_type", "\"" DF_TOWER_PROJECTOR "\""}, {"has_audio_encoder", "false"},
        {"use_gelu", "true"}, {"use_silu", "false"}, {"vision.patch_size", "16"},
        {"vision.spatial_merge_size", "2"}, {"vision.attention.layer_norm_epsilon", "1e-6"},
        {"vision.image_mean", "[0.5, 0.5, 0.5]"}, {"vision.image_std", "[0.5, 0.5, 0.5]"},
        {"vision.block_count", blocks.text}, {"vision.attention.head_count", heads.text},
        {"vision.is_deepstack_layers"},
        /* The tensors show these, or H3 has its own rule for a picture's size. */
        {"vision.embedding_length"}, {"vision.feed_forward_length"}, {"vision.projection_dim"},
        {"vision.image_size"}, {"vision.image_min_pixels"}, {"vision.image_max_pixels"},
    };
    /* clang-format on */
    const df_fact tapped = {GGUF "n_deepstack_layers", taps.text};
    DF_TRY(check_section(json_object_get(config, "vision_config"), in_config, DF_COUNT(in_config),
                         err));
    DF_TRY(df_check_fact(df_gguf_key(file, tapped.key), "its GGUF header", tapped, err));
    if (!mmproj)
        return DF_OK;
    DF_TRY(check_keys(mmproj, "clip.", in_mmproj, DF_COUNT(in_mmproj), err));
    return check_tapped_blocks(df_gguf_key(mmproj, "clip.vision.is_deepstack_layers"), size, err);
}
