/* Writing a clip that the caller holds in memory. */
#include <stdlib.h>

#include "media/clip_writer.h"
#include "media/frame_files.h"
#include "media/source.h"
#include "options/files.h"
#include "pipeline/clip.h"

static df_status check_arguments(const char *path, const df_clip_info *info, const uint8_t *rgb,
                                 df_error *err)
{
    if (!path || !info || !rgb || info->samples < 0 || (info->samples > 0 && !info->waveform))
        return df_bad_input(
            err, "df_clip_save needs a path, a clip's info with its waveform, and its frames");
    const df_clip_format format = df_clip_format_of(info);
    DF_TRY(df_clip_file_check_shape(path, &format, err));
    if (info->width > DF_MAX_PIXELS / info->height)
        return df_bad_input(err, "a frame has at most %d megapixels", DF_MAX_PIXELS / 1000000);
    if (df_array_find_non_finite((df_array){info->waveform, DF_F32, 2 * info->samples}) >= 0)
        return df_bad_input(err, "a sample of the clip's sound is not finite");
    return DF_OK;
}

static bool has_label(const char *path, const json_t *own)
{
    json_t *found = NULL;
    const bool same =
        own && df_origin_read(path, &found, NULL) == DF_OK &&
        json_equal(json_object_get(found, "digest"), json_object_get(own, "digest")) &&
        json_integer_value(json_object_get(found, "frames")) > 0 &&
        df_label_quality(found) == df_label_quality(own);
    json_decref(found);
    return same;
}

/* `label` is the clip's, parsed, or NULL. */
static df_status save(const char *path, df_clip_format format, json_t *label, const uint8_t *rgb,
                      bool overwrite, df_error *err)
{
    const df_quality before = df_label_quality(label);
    df_label_set_quality(label, path, format.quality);
    DF_TRY(df_clip_file_check(path, format.quality, err));
    DF_TRY(df_spare_models(path, err));
    if (!overwrite && df_output_kind(path) != DF_FILE_NONE && !has_label(path, label))
        return df_refuse_to_replace(path, err);
    if (df_label_quality(label) == before)
        return df_clip_file_write(path, format, rgb, err);
    char *text = json_dumps(label, JSON_COMPACT);
    format.label = text;
    const df_status status =
        text ? df_clip_file_write(path, format, rgb, err) : df_out_of_memory(err);
    free(text);
    return status;
}

df_status df_clip_save_at(const char *path, const df_clip_info *info, const uint8_t *rgb,
                          const char *quality, bool overwrite, df_error *err)
{
    DF_TRY(check_arguments(path, info, rgb, err));
    df_options options = df_options_default(DF_TASK_CLIP);
    df_status status = quality ? df_options_set(&options, "quality", quality, err) : DF_OK;
    if (status == DF_OK)
        status = df_check_quality(&options, path, err);
    json_t *label = info->label ? json_loads(info->label, 0, NULL) : NULL;
    df_clip_format format = df_clip_format_of(info);
    format.quality = quality ? (df_quality)options.quality : df_label_quality(label);
    if (status == DF_OK)
        status = save(path, format, label, rgb, overwrite, err);
    json_decref(label);
    df_arena_free(&options.strings);
    return status;
}

df_status df_clip_save(const char *path, const df_clip_info *info, const uint8_t *rgb,
                       bool overwrite, df_error *err)
{
    return df_clip_save_at(path, info, rgb, NULL, overwrite, err);
}
