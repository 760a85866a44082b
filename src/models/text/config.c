#include "models/text/config.h"

#include <math.h>
#include <string.h>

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

static df_status read_number(const json_t *section, const char *key, double *out, df_error *err)
{
    const json_t *value = setting(section, key);
    if (value && !isnormal((float)fmax(json_number_value(value), 0)))
        return df_bad_input(err, "config.json's %s must be a positive number", key);
    *out = value ? json_number_value(value) : *out;
    return DF_OK;
}

static bool says(const json_t *value, const char *wanted)
{
    json_t *parsed = json_loads(wanted, JSON_DECODE_ANY, NULL);
    const bool same = json_is_number(parsed) ? json_number_value(parsed) == json_number_value(value)
                                             : json_equal(parsed, value);
    json_decref(parsed);
    return same;
}

df_status df_text_config_read(const json_t *config, df_text_size *size, df_error *err)
{
    const json_t *text = json_object_get(config, "text_config");
    const json_t *vision = json_object_get(config, "vision_config");
    text = text ? text : config;
    const struct {
        const json_t *section;
        const char *key, *value;
    } fixed[] = {
        {text, "rope_type", "\"default\""},
        {text, "mrope_section", "[24, 20, 20]"},
        {text, "mrope_interleaved", "true"},
        {text, "hidden_act", "\"silu\""},
        {text, "head_dim", "128"},
        {vision, "rope_theta", "10000"},
        {vision, "hidden_act", "\"gelu_pytorch_tanh\""},
        {vision, "spatial_merge_size", "2"},
    };
    for (size_t i = 0; i < DF_COUNT(fixed); i++) {
        const json_t *value = setting(fixed[i].section, fixed[i].key);
        if (value && !says(value, fixed[i].value))
            return df_bad_input(err, "config.json has another %s than %s, which ditfuse runs",
                                fixed[i].key, fixed[i].value);
    }
    size->rope_theta = 5e6;
    size->epsilon = 1e-6;
    DF_TRY(read_number(text, "rope_theta", &size->rope_theta, err));
    return read_number(text, "rms_norm_eps", &size->epsilon, err);
}
