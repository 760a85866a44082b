#include "tasks/batch_seed.h"

#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"
#include "base/json.h"

#define FORMAT "ditfuse-batch"
#define VERSION 1

static df_status load(const char *path, df_text *out, df_error *err)
{
    json_t *record = NULL;
    const char *format = "", *seed = "";
    int version = 0;
    DF_TRY(df_json_load(path, &record, err));
    (void)json_unpack(record, "{s:s, s:i, s?s}", "format", &format, "format_version", &version,
                      "random_seed", &seed);
    const bool is_record = strcmp(format, FORMAT) == 0;
    *out = df_format("%s", seed);
    json_decref(record);
    if (!is_record)
        return df_bad_input(err, "%s is not the record of a batch", path);
    return version == VERSION ? DF_OK
                              : df_bad_input(err, "%s is of a later version of ditfuse", path);
}

df_status df_batch_seed_read(const char *path, df_text *out, df_error *err)
{
    *out = (df_text){""};
    const df_status status = df_path_exists(path) ? load(path, out, err) : DF_OK;
    if (status != DF_OK)
        df_error_append(err, "; move it away to draw a new seed");
    return status;
}

df_status df_batch_seed_save(const char *path, uint64_t seed, df_error *err)
{
    df_text text = df_format("{\"format\": \"" FORMAT "\", \"format_version\": %d, "
                             "\"random_seed\": \"%" PRIu64 "\"}\n",
                             VERSION, seed);
    return df_buffer_save(&(df_buffer){text.text, strlen(text.text)}, path, err);
}
