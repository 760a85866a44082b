#include "tasks/batch_record.h"

#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"

#define FORMAT "ditfuse-batch"
#define VERSION 1

static df_text text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return df_format("%s", text ? text : "");
}

static df_status load(df_batch_record *record, df_error *err)
{
    DF_TRY(df_json_load(record->path, &record->json, err));
    if (strcmp(text_at(record->json, "format").text, FORMAT) != 0 ||
        !json_is_object(json_object_get(record->json, "clips")))
        return df_bad_input(err, "%s is not the record of a batch", record->path);
    if (json_integer_value(json_object_get(record->json, "format_version")) != VERSION)
        return df_bad_input(err, "%s is of a later version of ditfuse", record->path);
    return DF_OK;
}

df_status df_batch_record_open(const char *path, df_batch_record *out, df_error *err)
{
    *out = (df_batch_record){path};
    if (df_path_exists(path)) {
        const df_status status = load(out, err);
        if (status != DF_OK)
            df_error_append(err, "; move it away to make every clip anew");
        return status;
    }
    out->json = json_pack("{s:s, s:i, s:{}}", "format", FORMAT, "format_version", VERSION, "clips");
    return out->json ? df_output_check(path, err) : df_out_of_memory(err);
}

df_text df_batch_record_seed(const df_batch_record *record)
{
    return text_at(record->json, "random_seed");
}

df_finished_clip df_batch_record_find(const df_batch_record *record, int number)
{
    const json_t *clip =
        json_object_get(json_object_get(record->json, "clips"), df_format("%d", number).text);
    return (df_finished_clip){text_at(clip, "settings_sha256"), text_at(clip, "files_sha256")};
}

/* Takes over `value`. */
static df_status set_and_save(const df_batch_record *record, json_t *object, const char *key,
                              json_t *value, df_error *err)
{
    const bool is_set = json_object_set_new(object, key, value) == 0;
    if (!record->path)
        return DF_OK;
    df_buffer text = {is_set ? json_dumps(record->json, JSON_INDENT(1)) : NULL};
    if (!text.data)
        return df_out_of_memory(err);
    text.size = strlen(text.data);
    const df_status status = df_buffer_save(&text, record->path, err);
    df_buffer_free(&text);
    return status;
}

df_status df_batch_record_set_seed(df_batch_record *record, uint64_t seed, df_error *err)
{
    return set_and_save(record, record->json, "random_seed",
                        json_string(df_format("%" PRIu64, seed).text), err);
}

df_status df_batch_record_add(df_batch_record *record, int number, const df_finished_clip *clip,
                              df_error *err)
{
    return set_and_save(record, json_object_get(record->json, "clips"),
                        df_format("%d", number).text,
                        json_pack("{s:s, s:s}", "settings_sha256", clip->settings.text,
                                  "files_sha256", clip->files.text),
                        err);
}

void df_batch_record_remove(const df_batch_record *record)
{
    if (record->path)
        (void)df_path_remove(record->path, NULL);
}

void df_batch_record_close(df_batch_record *record)
{
    json_decref(record->json);
    *record = (df_batch_record){0};
}
