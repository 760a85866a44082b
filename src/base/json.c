#include "base/json.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"

#define MOST_BYTES (256 * DF_MIB)

/* Before parsing, since a parsed value takes some fifty times the room of its text. */
static df_status check_limits(const char *text, int64_t size, df_error *err)
{
    int64_t depth = 0, values = 0;
    bool quoted = false;
    for (int64_t i = 0; i < size && text[i]; i++) {
        const char c = text[i];
        i += quoted && c == '\\';
        quoted ^= c == '"';
        if (quoted)
            continue;
        depth += (c == '[' || c == '{') - (c == ']' || c == '}');
        values += c == ',' || c == '[' || c == '{';
        if (depth > DF_MAX_JSON_DEPTH)
            return df_bad_input(err, "is nested beyond the limit of %d levels", DF_MAX_JSON_DEPTH);
        if (values > DF_MAX_JSON_VALUES)
            return df_bad_input(err, "holds more than the limit of %d values", DF_MAX_JSON_VALUES);
    }
    return DF_OK;
}

static df_status parse(const void *text, int64_t size, size_t flags, json_t **out, df_error *err)
{
    if (size == 0)
        return df_bad_input(err, "is empty, but should be JSON");
    if (size > MOST_BYTES)
        return df_bad_input(err, "is beyond the limit of 256 MiB for JSON");
    DF_TRY(check_limits(text, size, err));
    const int64_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    json_error_t problem;
    json_t *json = json_loadb((const char *)text + mark, (size_t)(size - mark),
                              JSON_REJECT_DUPLICATES | flags, &problem);
    if (!json)
        return df_bad_input(err, "is not valid JSON (line %d, column %d: %s)", problem.line,
                            problem.column, problem.text);
    if (!json_is_object(json)) {
        json_decref(json);
        return df_bad_input(err, "is not a JSON object");
    }
    *out = json;
    return DF_OK;
}

df_status df_json_parse(const void *text, int64_t size, json_t **out, df_error *err)
{
    return parse(text, size, 0, out, err);
}

static df_status load(const char *path, size_t flags, json_t **out, df_error *err)
{
    df_mapping file = {0};
    DF_TRY(df_mapping_open(path, &file, err));
    const char *other = df_mapping_recognise(&file);
    const df_status status =
        other ? df_bad_input(err, "%s", other) : parse(file.data, file.size, flags, out, err);
    df_mapping_close(&file);
    if (status != DF_OK)
        df_error_prefix(err, "%s", path);
    return status;
}

df_status df_json_load(const char *path, json_t **out, df_error *err)
{
    return load(path, 0, out, err);
}

df_status df_json_load_reals(const char *path, json_t **out, df_error *err)
{
    return load(path, JSON_DECODE_INT_AS_REAL, out, err);
}

json_t *df_json_text(const char *text)
{
    json_t *string = json_string(text);
    char *ascii = string ? NULL : strdup(text);
    if (!ascii)
        return string;
    for (char *c = ascii; *c; c++)
        if ((unsigned char)*c > 0x7f)
            *c = '?';
    string = json_string(ascii);
    free(ascii);
    return string;
}

void df_json_set(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, key, value) != 0)
        json_object_clear(object);
}

json_t *df_json_digest(df_digest digest)
{
    return json_string(df_digest_text(&digest).text);
}
