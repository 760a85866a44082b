#include "models/audio/config.h"

#include <string.h>

#include "models/config_facts.h"
#include "models/latent_statistics.h"
#include "models/media.h"

/* From the config.json of MiniMaxAI/MiniMax-H3's audio_vae. */
static const float published_means[DF_AUDIO_CHANNELS] = {
    -0.020211687f, 0.38764665f,   -0.043982796f, -0.28591514f, 0.08179686f,  -0.3578264f,
    0.04062381f,   -0.015525345f, -0.22336248f,  0.18210068f,  0.2941779f,   -0.07901168f,
    -0.056815073f, -0.36990282f,  -0.31616315f,  0.5905951f,   -0.05213957f, 0.01367316f,
    -0.03691648f,  0.09732661f,   -0.33946624f,  -0.30685678f, -0.24504599f, -0.034698524f,
    0.028680323f,  -0.2121778f,   -0.16782631f,  0.3221288f,   -0.12230559f, 0.43566048f,
    -0.05025992f,  0.39792582f};
static const float published_deviations[DF_AUDIO_CHANNELS] = {
    1.6895524f, 2.7626374f, 1.7945344f, 1.6801682f, 1.6390227f, 2.7788298f, 1.765909f,  1.6199758f,
    2.6336524f, 1.8539357f, 2.5056498f, 1.8110192f, 1.9579657f, 1.6685498f, 1.492247f,  3.2986703f,
    1.9491805f, 1.8720003f, 1.833408f,  1.648807f,  1.6176958f, 1.913145f,  1.5695245f, 1.694366f,
    1.8318421f, 1.5540638f, 1.9344931f, 1.5991982f, 1.718046f,  1.6307219f, 1.8661226f, 1.5613768f};

/* ComfyUI's metadata has some settings under `kwargs`, as has the official metadata.json. The
 * others that MiniMax's and diffusers' classes take show in the tensors. */
static df_status check_settings(const json_t *config, df_error *err)
{
    const df_text rate = df_fact_number(DF_SAMPLE_RATE), heads = df_fact_number(DF_AUDIO_HEADS);
    const df_fact facts[] = {
        {"sample_rate", rate.text},
        {"sampling_rate", rate.text},
        {"output_channel", "2"},
        {"num_attention_heads", heads.text},
        {"attn_proj", "true"},
        {"encoder_rates", "[2,4,4,5,5]"},
        {"decoder_type", "\"bigvgan\""},
        {"decoder_rates", "[5,5,2,2,2,2,2]"},
        {"resblock_dilation_sizes", "[[1,3,5],[1,3,5],[1,3,5]]"},
    };
    DF_TRY(df_check_facts(config, "its config", facts, DF_COUNT(facts), err));
    return df_check_facts(json_object_get(config, "kwargs"), "its config", facts, DF_COUNT(facts),
                          err);
}

/* Leaves `*out` alone if there is no such file. */
static df_status load_beside(const df_checkpoint *c, const char *name, json_t **out, df_error *err)
{
    df_arena arena = {0};
    const char *path = df_checkpoint_beside(c, name, &arena);
    df_status status = path ? DF_OK : df_out_of_memory(err);
    if (path && df_path_exists(path))
        status = df_json_load(path, out, err);
    df_arena_free(&arena);
    return status;
}

static df_status read_all(df_audio_vae *vae, json_t **config, json_t **more,
                          const df_observer *observer, df_error *err)
{
    const df_checkpoint *c = vae->checkpoint;
    const char *text = df_checkpoint_metadata(c, DF_AUDIO_METADATA);
    vae->layout = "comfyui";
    if (text) {
        DF_TRY_IN(df_json_parse(text, (int64_t)strlen(text), config, err), err, "its metadata");
    } else if (!df_checkpoint_find(c, DF_LATENT_MEANS)) {
        DF_TRY(load_beside(c, "config.json", config, err));
        DF_TRY(load_beside(c, "metadata.json", more, err));
        vae->layout = json_object_get(*config, "decoder_rates") ? "diffusers" : "official";
    }
    DF_TRY(check_settings(*config, err));
    DF_TRY(check_settings(json_object_get(*more, "metadata"), err));
    const df_latent_statistics statistics = {
        DF_AUDIO_CHANNELS, {published_means, published_deviations}, {vae->mean, vae->deviation}};
    return df_latent_statistics_read(c, *config, statistics, observer, err);
}

df_status df_audio_read_config(df_audio_vae *vae, const df_observer *observer, df_error *err)
{
    json_t *config = NULL, *more = NULL;
    const df_status status = read_all(vae, &config, &more, observer, err);
    if (status == DF_BAD_INPUT && config &&
        !df_checkpoint_metadata(vae->checkpoint, DF_AUDIO_METADATA))
        df_error_append(err, ". Its config is the config.json in its folder");
    json_decref(config);
    json_decref(more);
    return status;
}
