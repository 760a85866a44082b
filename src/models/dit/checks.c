#include "models/dit/checks.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

df_status df_dit_check_supported(const df_dit *dit, df_error *err)
{
    const df_checkpoint *c = dit->checkpoint;
    /* A lone shard can hold all but the last blocks, and would pass every other check. */
    DF_TRY(df_checkpoint_check_whole(c, err));
    if (dit->identity.part != DF_PART_DIT)
        return df_bad_input(err, "it is %s, but the model must be %s",
                            df_part_description(dit->identity.part),
                            df_part_description(DF_PART_DIT));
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

df_status df_dit_check_config(const df_dit *dit, df_error *err)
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
    const char *folder = dit->checkpoint->folder;
    if (!folder)
        return DF_OK;
    df_arena arena = {0};
    const char *path = df_arena_printf(&arena, "%s/config.json", folder);
    json_t *config = NULL;
    df_status status = path ? DF_OK : df_out_of_memory(err);
    if (path && df_path_exists(path))
        status = df_json_load(path, &config, err);
    for (size_t i = 0; i < DF_COUNT(facts) && status == DF_OK; i++) {
        const json_t *given = json_object_get(config, facts[i].key);
        if (json_is_number(given) &&
            !(fabs(json_number_value(given) - facts[i].value) <= 1e-6 * facts[i].value))
            status =
                df_bad_input(err, "config.json says %s is %g, but this model would run with %g",
                             facts[i].key, json_number_value(given), facts[i].value);
    }
    json_decref(config);
    df_arena_free(&arena);
    return status;
}
