#include "models/dit/checks.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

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

df_status df_dit_check_leftovers(const df_dit *dit, const bool *used, const df_observer *observer,
                                 df_error *err)
{
    static const char *const network[] = {"blocks.", "transformer_blocks.", "token_refiner.",
                                          "final_layer.", "norm_out."};
    const df_checkpoint *c = dit->checkpoint;
    const char *prefix = dit->identity.prefix.text, *example = NULL;
    int64_t ignored = 0;
    for (int64_t i = 0; i < c->count; i++) {
        const df_stored *t = &c->tensors[i];
        if (used[i] || !df_starts_with(t->name, prefix))
            continue;
        const char *name = t->name + strlen(prefix);
        /* The frequencies are computed: some files store them rounded to BF16. */
        if (strcmp(name, "rope.inv_freq") == 0 || t == c->scaled_fp8)
            continue;
        bool matters = df_could_be_weights(t);
        for (size_t n = 0; n < DF_COUNT(network); n++)
            matters |= df_starts_with(name, network[n]);
        if (matters)
            return df_bad_input(err,
                                "it has the tensor %s, which H3 does not; ignoring it "
                                "could give a wrong result",
                                name);
        if (ignored++ == 0)
            example = name;
    }
    if (example)
        df_note(observer, DF_NOTE_WARNING, "%s: ignoring %" PRId64 " unknown tensors, such as %s",
                c->path, ignored, example);
    return DF_OK;
}

static df_status check_facts(const df_dit *dit, const json_t *config, const char *whose,
                             df_error *err)
{
    const struct {
        const char *key;
        double value;
    } facts[] = {
        {"num_layers", dit->size.blocks},
        {"token_refiner_num_layers", dit->size.refiner_blocks},
        {"num_refiner_layers", dit->size.refiner_blocks},
        {"norm_eps", DF_NORM_EPSILON},
        {"qk_norm_eps", DF_NORM_EPSILON},
        {"final_norm_eps", DF_NORM_EPSILON},
        {"rope_theta", 10000},
        {"rope_freq_dim", DF_ROPE_PAIRS / 3.0},
        {"rope_inv_freq_len", DF_ROPE_PAIRS / 3.0},
    };
    for (size_t i = 0; i < DF_COUNT(facts); i++) {
        const json_t *given = json_object_get(config, facts[i].key);
        if (json_is_number(given) &&
            !(fabs(json_number_value(given) - facts[i].value) <= 1e-6 * facts[i].value))
            return df_bad_input(err, "%s says %s is %g, but this model would run with %g", whose,
                                facts[i].key, json_number_value(given), facts[i].value);
    }
    return DF_OK;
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
    const char *folder = dit->checkpoint->folder;
    DF_TRY(check_config_in_metadata(dit, err));
    if (!folder)
        return DF_OK;
    df_arena arena = {0};
    const char *path = df_arena_printf(&arena, "%s/config.json", folder);
    json_t *config = NULL;
    df_status status = path ? DF_OK : df_out_of_memory(err);
    if (path && df_path_exists(path))
        status = df_json_load(path, &config, err);
    if (status == DF_OK)
        status = check_facts(dit, config, "config.json", err);
    json_decref(config);
    df_arena_free(&arena);
    return status;
}
