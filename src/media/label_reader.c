#include "media/label_reader.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "media/ffmpeg.h"
#include "media/frame_files.h"
#include "media/gif_label.h"
#include "media/png_file.h"

#define MOST_BYTES (32 * DF_MIB) /* the longest prompt, with every character escaped twice */

/* Matroska has its tags' names in capitals. */
static const char *tag_of(const json_t *all, const char *name, const char *capitals)
{
    const json_t *tags = json_object_get(json_object_get(all, "format"), "tags");
    const json_t *own = json_object_get(tags, capitals);
    return json_string_value(own ? own : json_object_get(tags, name));
}

static int64_t frames_of(const json_t *all, df_file_kind kind)
{
    const json_t *stream = json_array_get(json_object_get(all, "streams"), 0);
    const char *packets = json_string_value(json_object_get(stream, "nb_read_packets"));
    const double samples = json_number_value(json_object_get(stream, "duration_ts"));
    if (kind == DF_FILE_WAV)
        return (int64_t)(samples * DF_FRAME_RATE / DF_SAMPLE_RATE + 0.5);
    return packets ? strtoll(packets, NULL, 10) : 0;
}

static df_status take_facts(const df_buffer *text, df_file_kind kind, bool is_damaged,
                            df_media_facts *out, df_error *err)
{
    json_t *all = NULL;
    DF_TRY(df_json_parse(text->data, (int64_t)text->size, &all, err));
    const char *comment = tag_of(all, "comment", "COMMENT");
    /* Editors keep the comment, and add their own name. We write none, but for the library's
     * without its version, where the format demands one. */
    const char *encoder = tag_of(all, "encoder", "ENCODER");
    const bool is_edited = encoder && strcmp(encoder, "Lavf") != 0;
    *out = (df_media_facts){comment ? strdup(comment) : NULL,
                            is_damaged || is_edited ? 0 : frames_of(all, kind)};
    const bool lost = comment && !out->label;
    json_decref(all);
    return lost ? df_out_of_memory(err) : DF_OK;
}

static df_status probe(const char *path, df_file_kind kind, df_media_facts *out, df_error *err)
{
    FILE *file = NULL;
    df_child child = {0};
    df_buffer text = {0};
    const char *demuxer = kind == DF_FILE_MP4 ? "mp4" : kind == DF_FILE_WAV ? "wav" : "matroska";
    DF_TRY(df_input_open(path, &file, err));
    df_status status =
        df_ffmpeg_start("ffprobe",
                        df_format("-f %s -count_packets -of json -show_entries format_tags=comment,"
                                  "encoder:stream=nb_read_packets,duration_ts " DF_FFMPEG_FILE(3),
                                  demuxer)
                            .text,
                        &file, 1, &child, err);
    if (status == DF_OK)
        status = df_child_collect(&child, MOST_BYTES, &text, err);
    if (status == DF_OK)
        status = df_ffprobe_wait(&child, err);
    if (status == DF_OK)
        status = take_facts(&text, kind, df_ffmpeg_complaints(&child).text[0], out, err);
    df_buffer_free(&text);
    df_child_close(&child);
    fclose(file);
    return status;
}

/* ffprobe takes a WAV that was cut short for a shorter one, and does not report the size that it
 * states. Over 4 GiB, that size is elsewhere. */
static bool is_cut_wav(const df_mapping *file)
{
    uint32_t rest = 0;
    if (file->size >= 8)
        memcpy(&rest, file->data + 4, sizeof rest);
    return rest != UINT32_MAX && file->size != 8 + (int64_t)rest;
}

static df_status read_file(const char *path, df_media_facts *out, df_error *err)
{
    const df_file_kind kind = df_file_kind_of(path);
    df_mapping file = {0};
    if (!df_file_is_media(kind))
        return DF_OK;
    if (kind == DF_FILE_PNG)
        return df_png_read_facts(path, out, err);
    DF_TRY(df_mapping_open(path, &file, err));
    const df_status status =
        kind == DF_FILE_GIF ? df_gif_read_facts(&file, out, err) : probe(path, kind, out, err);
    if (kind == DF_FILE_WAV && is_cut_wav(&file))
        out->frames = 0;
    df_mapping_close(&file);
    return status;
}

/* They are a whole clip if they count from 1 without a gap, and all have the first one's label. */
static df_status read_numbered(const df_frame_files *files, df_media_facts *out, df_error *err)
{
    DF_TRY(read_file(files->each[0].path, out, err));
    bool alike = out->label && out->frames == 1;
    for (int64_t i = 1; i < files->count && alike; i++) {
        df_media_facts other = {0};
        alike = read_file(files->each[i].path, &other, NULL) == DF_OK && other.frames == 1 &&
                other.label && strcmp(other.label, out->label) == 0;
        free(other.label);
    }
    out->last_number = alike ? files->each[files->count - 1].number : 0;
    out->frames = out->last_number == files->count ? files->count : 0;
    return DF_OK;
}

df_status df_media_facts_read(const char *path, df_media_facts *out, df_error *err)
{
    *out = (df_media_facts){0};
    if (!df_frame_number_in(path))
        return read_file(path, out, err);
    df_frame_files files;
    df_status status = df_frame_files_find(path, &files, err);
    if (status == DF_OK && files.count)
        status = read_numbered(&files, out, err);
    df_frame_files_free(&files);
    return status;
}
