/* The few things that every reader and writer of JSON needs on top of jansson. */
#ifndef DF_BASE_JSON_H
#define DF_BASE_JSON_H

#include <jansson.h>

#include "base/error.h"
#include "base/hash.h"

#define DF_MAX_JSON_DEPTH 64
#define DF_MAX_JSON_VALUES 4000000

/* Parses an object, after any UTF-8 byte-order mark. Duplicate keys are an error. */
df_status df_json_parse(const void *text, int64_t size, json_t **out, df_error *err);
/* The same for a file. */
df_status df_json_load(const char *path, json_t **out, df_error *err);
/* The same with every number as a real, so that integers may be beyond 64 bits. */
df_status df_json_load_reals(const char *path, json_t **out, df_error *err);

/* Sets a field, taking over `value`. Without memory it empties the object, which then cannot pass
 * for a whole one. */
void df_json_set(json_t *object, const char *key, json_t *value);
/* A JSON string of a path or name; if that is not UTF-8, its other bytes become '?'. */
json_t *df_json_text(const char *text);
json_t *df_json_digest(df_digest digest);

#endif
