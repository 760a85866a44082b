/* Settings that a part's graphs take for granted, and that its config must therefore not deny. */
#ifndef DF_MODELS_CONFIG_FACTS_H
#define DF_MODELS_CONFIG_FACTS_H

#include "base/json.h"
#include "base/text.h"

/* `value` is JSON, or several such texts with commas between them if any will do, or NULL if the
 * key is read elsewhere or is harmless. Numbers are compared as floats. */
typedef struct df_fact {
    const char *key, *value;
} df_fact;

/* A number as such a value. */
df_text df_fact_number(double value);

/* `given` is NULL if `source`, such as "its config", is silent. */
df_status df_check_fact(const json_t *given, const char *source, df_fact fact, df_error *err);
/* The same for the keys of `config`, which may be NULL. */
df_status df_check_facts(const json_t *config, const char *source, const df_fact *facts,
                         size_t count, df_error *err);

#endif
