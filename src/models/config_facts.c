#include "models/config_facts.h"

#include "base/c_locale.h"

df_text df_fact_number(double value)
{
    df_c_locale locale;
    const bool entered = df_c_locale_enter(&locale);
    const df_text text = df_format("%.7g", value);
    if (entered)
        df_c_locale_leave(&locale);
    return text;
}

static bool is_same(const json_t *given, const json_t *wanted)
{
    if (json_is_number(wanted))
        return json_is_number(given) &&
               (float)json_number_value(wanted) == (float)json_number_value(given);
    if (!json_is_array(wanted))
        return json_equal(wanted, given);
    bool same = json_array_size(given) == json_array_size(wanted);
    for (size_t i = 0; i < json_array_size(wanted) && same; i++)
        same = is_same(json_array_get(given, i), json_array_get(wanted, i));
    return same;
}

df_status df_check_fact(const json_t *given, const char *source, df_fact fact, df_error *err)
{
    if (!given || !fact.value)
        return DF_OK;
    json_t *allowed = json_loads(df_format("[%s]", fact.value).text, 0, NULL);
    if (!allowed)
        return df_out_of_memory(err);
    bool holds = false;
    for (size_t i = 0; i < json_array_size(allowed); i++)
        holds |= is_same(given, json_array_get(allowed, i));
    json_decref(allowed);
    if (holds)
        return DF_OK;
    df_text shown = {""};
    json_dumpb(given, shown.text, sizeof shown.text - 1,
               JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(7));
    return df_bad_input(err, "%s says %s is %.80s, but this model would run with %s", source,
                        fact.key, shown.text, fact.value);
}

df_status df_check_facts(const json_t *config, const char *source, const df_fact *facts,
                         size_t count, df_error *err)
{
    for (size_t i = 0; i < count; i++)
        DF_TRY(df_check_fact(json_object_get(config, facts[i].key), source, facts[i], err));
    return DF_OK;
}
