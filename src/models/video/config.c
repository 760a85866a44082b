#include "models/video/config.h"

#include <string.h>

#include "models/config_facts.h"
#include "models/identify.h"
#include "models/latent_statistics.h"
#include "models/video/decoder.h"
#include "models/video/encoder.h"

/* From the config.json of MiniMaxAI/MiniMax-H3's video_vae. */
static const float published_means[DF_VIDEO_CHANNELS] = {
    0.85809034f, -0.96065915f, 1.066164f,     -0.50903255f, -0.2727582f,  -1.3675414f,
    -0.2553255f, -0.26907554f, -0.5376841f,   -0.04640973f, 0.66573703f,  0.19690128f,
    -0.5460608f, -0.4035342f,  -0.23683025f,  0.25928453f,  -0.30133945f, 0.21134199f,
    -1.1206849f, 0.35819334f,  -0.042251438f, 0.260483f,    0.22864093f,  0.7056032f};
static const float published_deviations[DF_VIDEO_CHANNELS] = {
    1.2223774f,  1.2767264f, 1.6831775f, 1.7549455f, 1.5636216f, 2.1941435f,
    0.9653138f,  1.0569886f, 0.8419489f, 0.7729953f, 1.8955938f, 0.94684184f,
    0.79968095f, 0.449889f,  0.71974f,   0.6936293f, 2.961095f,  2.76942f,
    3.0496185f,  2.1088054f, 3.2762263f, 3.1627357f, 2.2816813f, 2.6127844f};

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
    static const char *const places[] = {"config.json", "../config.json"};
    for (size_t i = 0; i < DF_COUNT(places); i++)
        if (!json_object_get(settings, DF_LATENT_MEANS) && !df_checkpoint_find(c, DF_LATENT_MEANS))
            DF_TRY(merge_file(settings, df_checkpoint_beside(c, places[i], arena), err));
    return DF_OK;
}

/* Of the settings that MiniMax's and diffusers' classes take, the others show in the tensors, or
 * only say how work is shared among devices. */
static df_status check_facts(const df_video_vae *vae, const json_t *settings, df_error *err)
{
    const bool flat = vae->size.is_flat;
    const struct {
        const char *keys[2]; /* MiniMax's and diffusers' */
        df_text value;
    } facts[] = {
        {{flat ? NULL : "vae_clip_length", "clip_length"}, df_fact_number(DF_CLIP_FRAMES)},
        {{"vae_token_drop", "token_drop"},
         df_fact_number(flat ? 0 : 2 * DF_CLIP_LATENTS - DF_CHUNK_LATENTS)},
        {{"vae_tile_size"}, df_fact_number(DF_TILE_SIDE * DF_PIXELS_PER_LATENT)},
        {{"vae_tile_overlap_min"}, df_fact_number(DF_TILE_OVERLAP * DF_PIXELS_PER_LATENT)},
        {{"vae_encoder_tiling"}, {"1, true"}},
        {{"vae_decoder_tiling"}, {"1, true"}},
        {{"pixel_norm_type"}, {"\"imagenet\""}},
        {{"scaling_factor", "scaling_factor"}, {"1"}},
        {{"shift_factor", "shift_factor"}, {"0, null"}},

        {{"num_layers", "decoder_num_layers"}, df_fact_number(vae->size.blocks)},
        {{"dim_head", "decoder_attention_head_dim"}, df_fact_number(DF_VAE_HEAD_SIZE)},
        {{"rope_theta", "decoder_rope_theta"}, df_fact_number(DF_VAE_ROPE_THETA)},
        {{"rope_dim_ratio", "decoder_rope_dim_ratio"},
         df_fact_number(2.0 * (double)df_vae_rope_pairs(&vae->size) / DF_VAE_HEAD_SIZE)},
        {{"eps", "decoder_norm_eps"}, df_fact_number(DF_NORM_EPSILON)},
        {{"norm_type"}, {"\"rms_norm\""}},
        {{"qk_norm_type"}, {"\"rms_norm\""}},
        {{"ffn_activation_fn"}, {"\"silu\""}},
        {{"causal_decoder"}, {"false"}},
        {{"t_causal"}, {"false"}},

        {{NULL, "norm_eps"}, df_fact_number(DF_GROUP_NORM_EPSILON)},
        {{"space_down", "spatial_downsample_factors"}, {"[2,2,2,2,1,1]"}},
        {{"time_down", "temporal_downsample_factors"}, {"[1,2,2,1,1,1]"}},
        {{"padding_mode", "spatial_padding_mode"}, {"\"reflect\""}},
        {{"padding_mode_t"}, {"null"}},
        {{"causal_encoder"}, {"true"}},
        {{"use_t_isolated_gn"}, {"true"}},
    };
    for (size_t i = 0; i < DF_COUNT(facts); i++) {
        const df_fact fact = {facts[i].keys[vae->diffusers], facts[i].value.text};
        DF_TRY(df_check_facts(settings, "its config", &fact, fact.key != NULL, err));
    }
    return DF_OK;
}

static df_status apply(df_video_vae *vae, const json_t *settings, const df_observer *observer,
                       df_error *err)
{
    const json_t *groups = json_object_get(settings, "norm_num_groups");
    vae->size.groups = groups ? json_integer_value(groups) : DF_VAE_GROUPS;
    if (vae->size.groups < 1)
        return df_bad_input(err, "its config's norm_num_groups must be a positive integer");
    const df_latent_statistics statistics = {
        DF_VIDEO_CHANNELS, {published_means, published_deviations}, {vae->means, vae->deviations}};
    DF_TRY(df_latent_statistics_read(vae->checkpoint, settings, statistics, observer, err));
    return check_facts(vae, settings, err);
}

/* A clip's first latent frame stands for one frame, the last of those that it decodes to. */
static df_status choose_still_frame(df_video_vae *vae, df_error *err)
{
    const df_purpose purpose = df_purpose_of(vae->checkpoint);
    const char *slice = df_checkpoint_metadata(vae->checkpoint, "h3_t1_output_slice");
    const int last = (int)df_vae_frames_per_latent(&vae->size) - 1;
    vae->decodes_alone = purpose != DF_PURPOSE_FILMS;
    vae->still_frame = last;
    if (purpose != DF_PURPOSE_STILLS || !slice)
        return DF_OK;
    vae->still_frame = slice[0] - '0';
    if (vae->still_frame >= 0 && vae->still_frame <= last && !slice[1])
        return DF_OK;
    return df_bad_input(
        err, "its metadata has the h3_t1_output_slice '%.40s', which must be 0 to %d", slice, last);
}

df_status df_video_vae_configure(df_video_vae *vae, const df_observer *observer, df_error *err)
{
    df_arena arena = {0};
    json_t *settings = json_object();
    df_status status =
        settings ? gather(vae->checkpoint, &arena, settings, err) : df_out_of_memory(err);
    if (status == DF_OK)
        status = apply(vae, settings, observer, err);
    if (status == DF_BAD_INPUT && json_object_size(settings) &&
        !df_checkpoint_metadata(vae->checkpoint, DF_VAE_METADATA))
        df_error_append(err, ". Its config is the config.json in its folder or the one above");
    json_decref(settings);
    df_arena_free(&arena);
    return status == DF_OK ? choose_still_frame(vae, err) : status;
}
