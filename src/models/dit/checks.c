#include "models/dit/checks.h"

#include <inttypes.h>
#include <string.h>

#include "models/config_facts.h"
#include "models/leftovers.h"

static bool has_tensor(const df_dit *dit, const char *name)
{
    return df_checkpoint_find(dit->checkpoint, "%s%s", dit->identity.prefix.text, name);
}

/* MiniMax-H3-Image has a bank of heads too, but no audio. */
static bool has_audio_heads(const df_dit *dit)
{
    const df_layer head = df_outer_layer(&dit->size, DF_DIT_AUDIO_OUT);
    const df_stored *bias =
        df_checkpoint_find(dit->checkpoint, "%s%s.bias", dit->identity.prefix.text,
                           dit->identity.diffusers ? head.diffusers : head.native);
    return bias && bias->array.count > head.rows && bias->array.count % head.rows == 0;
}

df_status df_dit_check_supported(const df_dit *dit, df_error *err)
{
    const df_checkpoint *c = dit->checkpoint;
    /* A lone shard can hold all but the last blocks, and would pass every other check. */
    DF_TRY(df_checkpoint_check_whole(c, err));
    if (dit->identity.part != DF_PART_DIT)
        return df_bad_input(err, "it is %s, but the model must be %s",
                            df_part_description(dit->identity.part),
                            df_part_description(DF_PART_DIT));
    if (has_audio_heads(dit))
        return df_bad_input(err, "it has several output heads for each stream, as FastH3 OmniRef "
                                 "does, which is not supported; for few steps with references, "
                                 "use Ref2VA with a Turbo or PDD adapter");
    if (has_tensor(dit, "adaln_basis.weight"))
        return df_bad_input(err, "it has adaln_basis.weight, as FastH3 Trim does, which is not "
                                 "supported; use FastH3 v1 or V2");
    return DF_OK;
}

df_status df_dit_check_leftovers(const df_dit *dit, bool *used, const df_observer *observer,
                                 df_error *err)
{
    const df_checkpoint *c = dit->checkpoint;
    const char *prefix = dit->identity.prefix.text;
    /* The frequencies are computed: some files store them rounded to BF16. */
    df_excuse_tensors(c, prefix, DF_NAMES("rope.inv_freq"), used);
    /* Only adapters of the full-width AdaLN read these. */
    df_excuse_tensors(c, prefix, DF_NAMES("adaln_basis", "adaln_mean"), used);
    /* ComfyUI can save a whole model as one file, each part under a prefix. */
    const char *const *parts =
        DF_NAMES("vae.*", "video_vae.*", "audio_vae.*", "first_stage_model.*", "text_encoder.*",
                 "text_encoders.*", "cond_stage_model.*");
    const int64_t others = prefix[0] ? df_excuse_tensors(c, "", parts, used) : 0;
    if (others)
        df_note(observer, DF_NOTE_INFO, "%s: passing over %" PRId64 " tensors of other parts",
                c->path, others);
    return df_refuse_leftovers(c, used, "H3", err);
}

static df_status check_facts(const df_dit *dit, const json_t *config, const char *whose,
                             df_error *err)
{
    const df_text blocks = df_fact_number(dit->size.blocks),
                  refiner_blocks = df_fact_number(dit->size.refiner_blocks),
                  epsilon = df_fact_number(DF_NORM_EPSILON),
                  frequencies = df_fact_number(DF_ROPE_PAIRS / 3.0);
    const df_fact facts[] = {
        {"num_layers", blocks.text},
        {"token_refiner_num_layers", refiner_blocks.text},
        {"num_refiner_layers", refiner_blocks.text},
        {"norm_eps", epsilon.text},
        {"qk_norm_eps", epsilon.text},
        {"final_norm_eps", epsilon.text},
        {"rope_theta", "10000"},
        {"rope_freq_dim", frequencies.text},
        {"rope_inv_freq_len", frequencies.text},
        {"patch_size", "[1,2,2]"},
    };
    return df_check_facts(config, whose, facts, DF_COUNT(facts), err);
}

/* ComfyUI keeps it there. Other tools may use the key for any text. */
static df_status check_config_in_metadata(const df_dit *dit, df_error *err)
{
    const char *text = df_checkpoint_metadata(dit->checkpoint, "config");
    json_t *config = NULL;
    if (!text || df_json_parse(text, (int64_t)strlen(text), &config, NULL) != DF_OK)
        return DF_OK;
    const df_status status =
        check_facts(dit, json_object_get(config, "transformer"), "the config in its metadata", err);
    json_decref(config);
    return status;
}

df_status df_dit_check_config(const df_dit *dit, df_error *err)
{
    json_t *config = NULL;
    DF_TRY(check_config_in_metadata(dit, err));
    DF_TRY(df_checkpoint_load_json(dit->checkpoint, "config.json", &config, err));
    const df_status status = check_facts(dit, config, "config.json", err);
    json_decref(config);
    return status;
}
