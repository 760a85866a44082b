#include "tasks/batch_record.h"

#include <inttypes.h>
#include <string.h>

#include "base/buffer.h"

#define FORMAT "ditfuse-batch"
#define VERSION 1

static bool holds_text(const json_t *object, const char *key, const char *text)
{
    const char *own = json_string_value(json_object_get(object, key));
    return own && strcmp(own, text) == 0;
}

static df_status load(df_batch_record *record, df_error *err)
{
    DF_TRY(df_json_load(record->path, &record->json, err));
    if (!holds_text(record->json, "format", FORMAT) ||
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
    out->json = json_pack("{s:s, s:i, s:s, s:{}}", "format", FORMAT, "format_version", VERSION,
                          "seed", "", "clips");
    return out->json ? df_output_check(path, err) : df_out_of_memory(err);
}

df_text df_batch_record_seed(const df_batch_record *record)
{
    const char *seed = json_string_value(json_object_get(record->json, "seed"));
    return df_format("%s", seed ? seed : "");
}

void df_batch_record_set_seed(df_batch_record *record, uint64_t seed)
{
    if (record->json)
        df_json_set(record->json, "seed", json_string(df_format("%" PRIu64, seed).text));
}

df_clip_history df_batch_record_find(const df_batch_record *record, int number, df_digest settings)
{
    const json_t *clip =
        json_object_get(json_object_get(record->json, "clips"), df_format("%d", number).text);
    if (!clip)
        return DF_CLIP_NEW;
    if (!holds_text(clip, "settings_sha256", df_digest_text(&settings).text))
        return DF_CLIP_DIFFERENT;
    return json_is_true(json_object_get(clip, "finished")) ? DF_CLIP_FINISHED : DF_CLIP_BEGUN;
}

df_status df_batch_record_set(df_batch_record *record, int number, df_digest settings,
                              bool finished, df_error *err)
{
    if (!record->path)
        return DF_OK;
    json_t *clip = json_pack("{s:s, s:b}", "settings_sha256", df_digest_text(&settings).text,
                             "finished", finished);
    if (json_object_set_new(json_object_get(record->json, "clips"), df_format("%d", number).text,
                            clip) != 0)
        return df_out_of_memory(err);
    df_buffer text = {json_dumps(record->json, JSON_INDENT(1))};
    if (!text.data)
        return df_out_of_memory(err);
    text.size = strlen(text.data);
    const df_status status = df_buffer_save(&text, record->path, err);
    df_buffer_free(&text);
    return status;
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
