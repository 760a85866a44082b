/* Which decoder a file goes to, and whether it is of the kind that is wanted. */
#include "media/input.h"

#include <string.h>

#include "base/file.h"
#include "base/host.h"
#include "media/still.h"
#include "media/tracks.h"
#include "media/vips.h"

/* A JPEG's coded data holds neither of these markers. */
static bool has_end_after_last_scan(const df_mapping *file, int64_t end)
{
    enum { END_OF_IMAGE = 0xd9, START_OF_SCAN = 0xda };
    const uint8_t *data = file->data;
    while (end >= 2 && !(data[end - 2] == 0xff &&
                         (data[end - 1] == END_OF_IMAGE || data[end - 1] == START_OF_SCAN)))
        end--;
    return end >= 2 && data[0] == 0xff && data[end - 1] == END_OF_IMAGE;
}

/* A download that stops leaves zeros in the room that it had reserved. Some cameras pad a JPEG so
 * too, but after its end marker. */
static bool ends_in_zeros(const df_mapping *file)
{
    int64_t end = file->size;
    while (end > 0 && file->data[end - 1] == 0)
        end--;
    return file->size - end >= df_max(128, file->size / 100) && !has_end_after_last_scan(file, end);
}

/* Of the usual mistakes, only those that start like these say nothing about checkpoints. */
static df_status check_start(const df_mapping *file, df_error *err)
{
    if (file->size == 0)
        return df_bad_input(err, "is empty; copy or download it again");
    const char *mistake =
        file->data[0] == '<' || file->data[0] == 'v' ? df_mapping_recognise(file) : NULL;
    return mistake ? df_bad_input(err, "%s", mistake) : DF_OK;
}

static const char *describe(const df_media_info *info)
{
    if (!info->has_picture)
        return "a sound file";
    if (info->is_still)
        return "a still picture";
    return info->has_sound ? "a film" : "a silent film";
}

/* libvips has no trusted loader for BMP, PPM and PGM, so those go to ffmpeg. */
static df_status probe_still(df_fitter f, int64_t bytes, df_media_info *out)
{
    df_error absence;
    if (df_vips_load(&absence) == DF_OK) {
        DF_TRY(df_still_probe(f, bytes, out));
        return out->has_picture ? DF_OK : df_tracks_probe(f, DF_REFERENCE_IMAGE, out);
    }
    if (df_tracks_probe(f, DF_REFERENCE_IMAGE, out) == DF_OK && out->is_still)
        return DF_OK;
    return df_bad_input(f.err, "%s", absence.message);
}

/* One kind of file; or any, and then what an animation is taken for. */
typedef enum wish {
    WISH_IMAGE = DF_REFERENCE_IMAGE,
    WISH_VIDEO = DF_REFERENCE_VIDEO,
    WISH_AUDIO = DF_REFERENCE_AUDIO,
    WISH_ANY_ANIMATION_AS_FILM,
    WISH_ANY_ANIMATION_AS_STILL
} wish;

/* libvips comes first, since ffmpeg takes a HEIC for a film, and is not needed for pictures. */
static df_status probe_any(df_fitter f, wish wanted, int64_t bytes, df_media_info *out)
{
    if (df_vips_load(NULL) == DF_OK)
        DF_TRY(df_still_probe(f, bytes, out));
    if (out->has_picture && (!out->is_animated || wanted == WISH_ANY_ANIMATION_AS_STILL))
        return DF_OK;
    *out = (df_media_info){0};
    DF_TRY(df_tracks_probe(f, DF_REFERENCE_VIDEO, out));
    if (!out->is_still)
        return DF_OK;
    *out = (df_media_info){0};
    return probe_still(f, bytes, out);
}

static df_status probe(df_fitter f, wish wanted, const df_mapping *file, df_media_info *out)
{
    DF_TRY(check_start(file, f.err));
    const bool takes_any = wanted > WISH_AUDIO;
    const df_reference_kind kind = (df_reference_kind)wanted;
    DF_TRY(takes_any              ? probe_any(f, wanted, file->size, out)
           : wanted == WISH_IMAGE ? probe_still(f, file->size, out)
                                  : df_tracks_probe(f, kind, out));
    if (out->decodes_zeros && ends_in_zeros(file))
        return df_bad_input(f.err, "is cut short, and ends in zeros; copy or download it again");
    if (takes_any)
        return DF_OK;
    const char *need = NULL;
    if (kind == DF_REFERENCE_IMAGE && !out->is_still)
        need = "a still is needed, such as a PNG or JPEG file";
    if (kind == DF_REFERENCE_VIDEO && (!out->has_picture || out->is_still))
        need = "a film is needed, such as an MP4 file";
    if (kind == DF_REFERENCE_AUDIO && !out->has_sound)
        need = "sound is needed, such as a WAV or MP3 file";
    return need ? df_bad_input(f.err, "is %s, but %s", describe(out), need) : DF_OK;
}

static df_status probe_file(df_fitter f, wish wanted, df_media_info *out)
{
    if (strstr(f.name, "://") && !df_path_exists(f.name))
        return df_bad_input(f.err, "%s: only local files are read; download it first", f.name);
    df_mapping file = {0};
    *out = (df_media_info){0};
    DF_TRY(df_mapping_open(f.name, &file, f.err));
    const df_status status = probe(f, wanted, &file, out);
    df_mapping_close(&file);
    DF_TRY_IN(status, f.err, "%s", f.name);
    return DF_OK;
}

df_status df_media_probe(df_fitter f, df_reference_kind kind, df_media_info *out)
{
    return probe_file(f, (wish)kind, out);
}

static df_reference_kind kind_of(const df_media_info *info)
{
    return info->is_still      ? DF_REFERENCE_IMAGE
           : info->has_picture ? DF_REFERENCE_VIDEO
                               : DF_REFERENCE_AUDIO;
}

df_status df_media_probe_any(df_fitter f, df_reference_kind *kind, df_media_info *out)
{
    DF_TRY(probe_file(f, WISH_ANY_ANIMATION_AS_FILM, out));
    *kind = kind_of(out);
    return DF_OK;
}

df_status df_media_examine(const char *path, df_media_file *out, df_error *err)
{
    df_media_info info;
    if (!path || !out)
        return df_bad_input(err, "df_media_examine needs a path and a place for its result");
    df_mappings_guard();
    const df_fitter f = {path, .err = err, df_host_available_memory()};
    DF_TRY(probe_file(f, WISH_ANY_ANIMATION_AS_STILL, &info));
    *out =
        (df_media_file){kind_of(&info), info.width, info.height, info.has_sound, info.is_animated};
    return DF_OK;
}
