#include "pipeline/origin.h"

#include <stdlib.h>
#include <string.h>

#include "formats/checkpoint.h"
#include "media/frame_files.h"
#include "media/label_reader.h"
#include "options/table.h"

/* NULL for what is no JSON object, as another program's metadata may be. */
static json_t *parsed(const char *text)
{
    json_t *object = NULL;
    return text && df_json_parse(text, (int64_t)strlen(text), &object, NULL) == DF_OK ? object
                                                                                      : NULL;
}

df_status df_origin_digest(df_origin origin, df_digest *out, df_error *err)
{
    json_t *settings = parsed(origin.settings), *sources = parsed(origin.sources);
    json_object_del(settings, DF_SETTINGS_NOTES);
    json_object_del(settings, DF_SETTINGS_ARITHMETIC);
    json_object_del(settings, DF_SETTINGS_PLANS);
    json_t *both = json_pack("[o?, O?]", settings, json_object_get(sources, DF_SOURCES_DIGESTS));
    char *text = json_dumps(both, JSON_COMPACT | JSON_SORT_KEYS);
    json_decref(both);
    json_decref(sources);
    if (!text)
        return df_out_of_memory(err);
    *out = df_digest_add_text((df_digest){{0}}, text);
    free(text);
    return DF_OK;
}

static df_text value_text(const json_t *value)
{
    char *text = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9)) : NULL;
    const df_text shown = df_format("%s", text && strlen(text) <= 40 ? text : value ? "" : "none");
    free(text);
    return shown;
}

static void list_change(df_text *changes, const char *key, const json_t *then, const json_t *now)
{
    const df_text before = value_text(then), after = value_text(now);
    df_text_list_add(changes,
                     before.text[0] && after.text[0]
                         ? df_format("%s (was %s, is %s)", key, before.text, after.text).text
                         : key);
}

static bool counts(const char *key, bool in_both, unsigned excused)
{
    return strcmp(key, DF_SETTINGS_NOTES) != 0 && strcmp(key, DF_SETTINGS_ARITHMETIC) != 0 &&
           !(excused & DF_EXCUSE_PLANS && strcmp(key, DF_SETTINGS_PLANS) == 0) &&
           !(excused & DF_EXCUSE_INPUTS && in_both && strcmp(key, DF_SETTINGS_INPUTS) == 0);
}

static void list_changes(json_t *then, json_t *now, unsigned excused, df_text *changes)
{
    const char *key;
    json_t *value;
    json_object_foreach(now, key, value)
    {
        const json_t *old = json_object_get(then, key);
        if (!json_equal(old, value) && counts(key, old != NULL, excused))
            list_change(changes, key, old, value);
    }
    json_object_foreach(then, key, value)
    {
        if (!json_object_get(now, key) && counts(key, false, excused))
            list_change(changes, key, value, NULL);
    }
}

static df_status compare_texts(const char *then, const char *now, const char *key, unsigned excused,
                               df_text *changes, df_error *err)
{
    json_t *before = NULL, *after = NULL;
    df_status status = df_json_parse(then, (int64_t)strlen(then), &before, err);
    if (status == DF_OK)
        status = df_json_parse(now, (int64_t)strlen(now), &after, err);
    if (status == DF_OK)
        list_changes(key ? json_object_get(before, key) : before,
                     key ? json_object_get(after, key) : after, excused, changes);
    json_decref(before);
    json_decref(after);
    return status;
}

df_status df_origin_compare(df_origin then, df_origin now, unsigned excused, df_text *changes,
                            df_error *err)
{
    *changes = (df_text){""};
    DF_TRY(compare_texts(then.settings, now.settings, NULL, excused, changes, err));
    if (changes->text[0] || !then.sources || !now.sources)
        return DF_OK;
    return compare_texts(then.sources, now.sources, DF_SOURCES_DIGESTS, 0, changes, err);
}

bool df_origins_round_alike(df_origin a, df_origin b)
{
    static const char *const keys[] = {DF_SETTINGS_ARITHMETIC, DF_SETTINGS_PLANS};
    json_t *first = parsed(a.settings), *second = parsed(b.settings);
    bool alike = true;
    for (size_t i = 0; i < DF_COUNT(keys); i++) {
        const json_t *x = json_object_get(first, keys[i]), *y = json_object_get(second, keys[i]);
        alike &= x == y || json_equal(x, y);
    }
    json_decref(first);
    json_decref(second);
    return alike;
}

void df_origin_describe(df_origin origin, json_t *object)
{
    json_t *settings = parsed(origin.settings), *sources = parsed(origin.sources);
    if (settings)
        df_json_set(object, "settings", settings);
    if (sources)
        df_json_set(object, "sources", sources);
}

json_t *df_origin_section(const json_t *described, const char *name)
{
    return json_object_get(
        strcmp(name, "settings") == 0 ? described : json_object_get(described, "sources"), name);
}

df_quality df_label_quality(const json_t *label)
{
    const char *word = json_string_value(json_object_get(label, "quality"));
    for (df_quality quality = DF_QUALITY_LOW; quality <= DF_QUALITY_BEST && word; quality++)
        if (strcmp(word, df_word_at(DF_QUALITY_WORDS, (int)quality).text) == 0)
            return quality;
    return DF_QUALITY_HIGH;
}

void df_label_set_quality(json_t *label, const char *path, df_quality quality)
{
    if (df_output_quality(path, quality) == DF_QUALITY_HIGH)
        json_object_del(label, "quality");
    else
        json_object_set_new(label, "quality",
                            json_string(df_word_at(DF_QUALITY_WORDS, (int)quality).text));
}

static df_status take_label(const char *text, json_t *out, df_error *err)
{
    json_t *label = parsed(text);
    const json_int_t version = json_integer_value(json_object_get(label, "format_version"));
    if (json_object_get(label, "ditfuse"))
        json_object_update(out, label);
    else if (json_object_get(label, "tokens")) /* before labels, an MP4 held the settings alone */
        json_object_set(out, "settings", label);
    df_json_set(out, "embeds_settings", json_boolean(json_object_get(out, "settings")));
    json_decref(label);
    return version > DF_LABEL_VERSION
               ? df_bad_input(err, "its label is of a later version of ditfuse")
               : DF_OK;
}

static df_status read_media(const char *path, json_t *out, df_error *err)
{
    df_media_facts facts = {0};
    df_status status = df_media_facts_read(path, &facts, err);
    if (status == DF_OK)
        status = take_label(facts.label, out, err);
    df_json_set(out, "frames", json_integer(facts.frames));
    if (facts.last_number)
        df_json_set(out, "last_number", json_integer(facts.last_number));
    free(facts.label);
    return status;
}

static df_status describe_tensors(const df_checkpoint *file, bool is_clip, json_t *out,
                                  df_error *err)
{
    const df_stored *frames = is_clip ? df_checkpoint_find(file, "frames") : NULL;
    if (is_clip)
        DF_TRY(take_label(df_checkpoint_metadata(file, "ditfuse.label"), out, err));
    df_origin_describe(
        (df_origin){df_checkpoint_metadata(file, is_clip ? "ditfuse.settings" : "settings"),
                    df_checkpoint_metadata(file, "sources")},
        out);
    if (frames && frames->shape.rank > 0)
        df_json_set(out, "frames", json_integer(frames->shape.dims[0]));
    return DF_OK;
}

static df_status read_tensors(const char *path, bool is_clip, json_t *out, df_error *err)
{
    df_checkpoint file;
    df_status status = df_checkpoint_open(path, NULL, &file, err);
    if (status == DF_OK)
        status = describe_tensors(&file, is_clip, out, err);
    df_checkpoint_close(&file);
    return status;
}

static df_status read_report(const char *path, json_t *out, df_error *err)
{
    static const char *const keys[] = {"settings", "sources"};
    json_t *report = NULL;
    DF_TRY(df_json_load(path, &report, err));
    for (size_t i = 0; i < DF_COUNT(keys); i++)
        if (json_is_object(json_object_get(report, keys[i])))
            json_object_set(out, keys[i], json_object_get(report, keys[i]));
    json_decref(report);
    return DF_OK;
}

static df_status read_any(const char *path, json_t *out, df_error *err)
{
    const df_file_kind kind = df_output_kind(path);
    if (kind == DF_FILE_NONE || kind == DF_FILE_OTHER)
        return read_report(path, out, err);
    if (df_file_is_media(kind))
        DF_TRY_IN(read_media(path, out, err), err, "%s", path);
    else if (kind == DF_FILE_RAW_CLIP || kind == DF_FILE_LATENTS || kind == DF_FILE_STATE)
        DF_TRY_IN(read_tensors(path, kind == DF_FILE_RAW_CLIP, out, err), err, "%s", path);
    return DF_OK;
}

df_status df_origin_read(const char *path, json_t **out, df_error *err)
{
    json_t *record = json_object();
    const df_status status = record ? read_any(path, record, err) : df_out_of_memory(err);
    if (status == DF_OK)
        *out = record;
    else
        json_decref(record);
    return status;
}
