#include "options/identity.h"

#include <string.h>

#include "options/table.h"

static const df_option *table_end(void)
{
    return df_option_table + df_option_count;
}

df_text df_option_key(const df_option *option)
{
    df_text key = df_format("%s", option->info.name);
    for (char *c = key.text; (c = strchr(c, '-')) != NULL;)
        *c = '_';
    return key;
}

static json_t *value_of(const df_option *option, const df_options *options)
{
    const df_option_type *type = option->type;
    return type->describe ? type->describe(option, options, df_option_field(option, options))
                          : NULL;
}

bool df_option_suits_attention(const df_option *option, int mode)
{
    if (!(option->flags & DF_ONLY_SPARSE))
        return true;
    return option->offset == offsetof(df_options, vsa_sparsity)
               ? df_attention_is_tiled((df_attention_mode)mode)
               : df_attention_is_sparse((df_attention_mode)mode);
}

static bool is_in_effect(const df_option *option, const df_options *options,
                         const df_options *defaults)
{
    if (option->flags & DF_ONLY_SPARSE)
        return df_option_suits_attention(option, options->attention);
    json_t *value = value_of(option, options), *usual = value_of(option, defaults);
    const bool differs = value && !json_equal(value, usual);
    json_decref(value);
    json_decref(usual);
    return differs;
}

/* Without memory the object becomes NULL, since one that lacks a key would pass for another. */
static void add(json_t **object, const char *key, json_t *value)
{
    if (json_object_set_new(*object, key, value) != 0) {
        json_decref(*object);
        *object = NULL;
    }
}

json_t *df_options_identity(const df_options *options, unsigned with, unsigned without)
{
    const df_options defaults = df_options_default(options->task);
    json_t *identity = json_object();
    for (int late = 0; late < 2; late++)
        for (const df_option *o = df_option_table; o < table_end(); o++) {
            const bool always = o->flags & DF_ALWAYS_RECORDED;
            if ((o->flags & with) == with && !(o->flags & without) && always == !late &&
                (always || is_in_effect(o, options, &defaults)))
                add(&identity, df_option_key(o).text, value_of(o, options));
        }
    return identity;
}

json_t *df_options_describe(const df_options *options, unsigned flag)
{
    json_t *all = json_object();
    for (const df_option *o = df_option_table; o < table_end(); o++) {
        const bool unused =
            o->flags & DF_ONLY_SPARSE &&
            !(df_option_suits_attention(o, options->attention) && o->tasks >> options->task & 1);
        if (o->flags & flag && !unused)
            add(&all, df_option_key(o).text, value_of(o, options));
    }
    return all;
}

json_t *df_options_shared_by_ranks(const df_options *options)
{
    json_t *shared = json_object();
    for (const df_option *o = df_option_table; o < table_end(); o++) {
        json_t *value = o->flags & DF_LOCAL ? NULL : value_of(o, options);
        if (value)
            add(&shared, df_format("--%s", o->info.name).text, value);
    }
    return shared;
}

/* No option that names a file has such a flag, so a saved file cannot name an output or a plug-in.
 */
df_status df_options_adopt(df_options *options, const json_t *identity, unsigned flag,
                           df_error *err)
{
    df_options changed = *options;
    for (const df_option *o = df_option_table; o < table_end(); o++) {
        const json_t *value = json_object_get(identity, df_option_key(o).text);
        char number[64] = "";
        if (!value || options->given[o - df_option_table] ||
            !(o->flags & flag || o->type == &df_steps_type))
            continue;
        if (json_is_number(value))
            json_dumpb(value, number, sizeof number - 1, JSON_ENCODE_ANY);
        const char *text = json_is_string(value) ? json_string_value(value) : number;
        DF_TRY_IN(o->type->parse(o, text, &changed, (char *)&changed + o->offset, err), err,
                  "--%s %.200s", o->info.name, text);
    }
    *options = changed;
    return DF_OK;
}

/* A side takes what `denoise` does, but for what would change its inputs or its weights. */
bool df_option_suits_one_side(const char *name, df_task task)
{
    const df_option *o = df_option_named(name);
    if (!o || !(o->tasks >> task & 1))
        return strcmp(name, "diffusion-model") != 0;
    const bool changes_inputs = o->flags & DF_CHANGES_RESULT && !(o->flags & DF_CHANGES_BLOCK);
    return o->tasks >> DF_TASK_DENOISE & 1 && !changes_inputs &&
           !(o->flags & (DF_ADAPTS_MODEL | DF_WRITES_FILE));
}

static df_text modes_that_take(const df_option *option)
{
    df_text modes = {""};
    for (int m = 0; m < DF_ATTENTION_MODES; m++)
        if (df_option_suits_attention(option, m))
            modes = df_format("%.200s%s%.200s", modes.text, modes.text[0] ? " or " : "",
                              df_word_at(DF_ATTENTION_NAMES, m).text);
    return modes;
}

df_status df_options_check_attention(const df_options *options, df_error *err)
{
    for (const df_option *o = df_option_table; o < table_end(); o++)
        if (!df_option_suits_attention(o, options->attention) &&
            options->given[o - df_option_table])
            return df_bad_input(err, "--%s does not apply without --attention %s", o->info.name,
                                modes_that_take(o).text);
    return DF_OK;
}

df_status df_options_check_attention_early(const df_options *options, df_error *err)
{
    const bool may_change = !df_options_were_set(options, "attention") &&
                            (options->fast || df_options_given(options, "vsa-sparsity"));
    return may_change ? DF_OK : df_options_check_attention(options, err);
}
