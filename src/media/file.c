#include "media/file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"

#define MAX_SECONDS 1e7
#define FFMPEG_BYTES (16 * DF_MIB)

/* Formats that hold their own data. Playlists and the like would open other files. */
#define DEMUXERS                                                                                   \
    "png_pipe,jpeg_pipe,webp_pipe,bmp_pipe,tiff_pipe,ppm_pipe,pgm_pipe,apng,gif,mov,matroska,avi," \
    "mpegts,mpeg,flv,asf,yuv4mpegpipe,wav,w64,mp3,flac,ogg,aac,ac3,aiff,caf,amr"
#define STREAM_ENTRIES                                                                             \
    "stream=index,codec_type,width,height,sample_aspect_ratio,color_transfer,duration,"            \
    "sample_rate,channels:stream_disposition=attached_pic:stream_side_data_list:"                  \
    "stream_tags=DURATION:format=format_name,duration"

static df_status start(const df_media_file *media, const char *program, const char *before,
                       const char *after, df_child *out, df_error *err)
{
    const char *demuxer = media->container.demuxer;
    char arguments[2048];
    snprintf(arguments, sizeof arguments,
             "-protocol_whitelist file -format_whitelist " DEMUXERS " %s %s %s -i %s %s",
             demuxer ? "-f" : "", demuxer ? demuxer : "", before, DF_FFMPEG_FILE(3), after);
    return df_ffmpeg_start(program, arguments, &media->file, 1, out, err);
}

static df_status blame_the_program(const df_error *cause, df_error *err)
{
    return df_failed(err, "was not read, because %s; " DF_FFMPEG_ADVICE, cause->message);
}

/* Under -show_error, ffprobe answers with an `error` exactly when the file is at fault. */
static df_status read_json(df_child *child, json_t **out, df_error *err)
{
    df_buffer text;
    DF_TRY(df_buffer_open(&text, err));
    char piece[4096];
    for (int64_t size; (size = df_child_read(child, piece, sizeof piece)) > 0;)
        fwrite(piece, 1, (size_t)size, text.stream);
    DF_TRY(df_buffer_finish(&text, DF_OK, err));
    df_error cause;
    json_t *answer = NULL;
    df_status status = df_ffprobe_wait(child, &cause);
    if (df_json_parse(text.data, (int64_t)text.size, &answer, NULL) != DF_OK && status == DF_OK)
        status = df_failed(&cause, "ffprobe did not answer in JSON");
    df_buffer_free(&text);
    if (status == DF_OK) {
        *out = answer;
        return DF_OK;
    }
    const bool refused = json_object_get(answer, "error") != NULL;
    json_decref(answer);
    if (!refused)
        return blame_the_program(&cause, err);
    return df_bad_input(err,
                        "is damaged, or is not a picture, film or sound in a format such as "
                        "PNG, JPEG, WebP, MP4, WAV or MP3 (%s)",
                        cause.message);
}

static df_status ask_ffprobe(const df_media_file *media, const char *question, json_t **out,
                             df_error *err)
{
    df_child child = {0};
    df_status status = start(media, "ffprobe",
                             df_format("-of json -show_error -max_pixels %d", DF_MAX_PIXELS).text,
                             question, &child, err);
    if (status == DF_OK)
        status = read_json(&child, out, err);
    df_child_close(&child);
    return status;
}

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

/* ffprobe gives most numbers as strings. strtod would follow the host program's locale. */
static double number_of(const json_t *object, const char *key)
{
    json_t *parsed = json_loads(text_of(object, key), JSON_DECODE_ANY, NULL);
    const double value = json_number_value(parsed ? parsed : json_object_get(object, key));
    json_decref(parsed);
    return value;
}

/* Matroska gives a stream's own duration only in a tag, as HH:MM:SS.FRACTION. 0 if it has none. */
static double tagged_seconds(const json_t *stream)
{
    char *end = NULL;
    const char *text = text_of(json_object_get(stream, "tags"), "DURATION");
    double seconds = 0;
    for (const char *mark = "::."; *mark; mark++, text = end + 1) {
        seconds = 60 * seconds + (double)strtol(text, &end, 10);
        if (*end != *mark)
            return 0;
    }
    const double fraction = (double)strtol(text, &end, 10);
    return seconds + fraction / pow(10, (double)(end - text));
}

/* Browsers' recordings and animations have no duration, so their first minute is measured. */
static df_status find_seconds(const df_media_file *media, const json_t *stream,
                              const json_t *format, double *out, df_error *err)
{
    double seconds = number_of(stream, "duration");
    if (seconds <= 0)
        seconds = tagged_seconds(stream);
    if (seconds <= 0)
        seconds = number_of(format, "duration");
    json_t *answer = NULL;
    if (seconds <= 0)
        DF_TRY(ask_ffprobe(media,
                           df_format("-select_streams %d -read_intervals %%+60 -show_entries "
                                     "packet=pts_time,duration_time",
                                     (int)number_of(stream, "index"))
                               .text,
                           &answer, err));
    const json_t *packets = json_object_get(answer, "packets");
    for (size_t i = 0; i < json_array_size(packets); i++) {
        const json_t *packet = json_array_get(packets, i);
        seconds = fmax(seconds, number_of(packet, "pts_time") + number_of(packet, "duration_time") -
                                    number_of(json_array_get(packets, 0), "pts_time"));
    }
    json_decref(answer);
    *out = fmin(fmax(seconds, 0), MAX_SECONDS);
    return DF_OK;
}

static bool is_on_its_side(const df_media_file *media, const json_t *stream)
{
    if (media->is_still)
        return media->container.orientation >= 5;
    const json_t *sides = json_object_get(stream, "side_data_list");
    for (size_t i = 0; i < json_array_size(sides); i++)
        if (fabs(fmod(fabs(number_of(json_array_get(sides, i), "rotation")), 180) - 90) < 1)
            return true;
    return false;
}

/* The width of a pixel over its height. */
static double pixel_aspect(const json_t *stream)
{
    char *rest = NULL;
    const double wide = (double)strtol(text_of(stream, "sample_aspect_ratio"), &rest, 10);
    const double high = *rest == ':' ? (double)strtol(rest + 1, NULL, 10) : 0;
    return high > 0 && wide > high / 8 && wide < high * 8 ? wide / high : 1;
}

static df_status read_picture(df_media_file *media, const json_t *stream, const json_t *format,
                              df_error *err)
{
    const char *kind = text_of(format, "format_name"),
               *transfer = text_of(stream, "color_transfer");
    media->picture_stream = (int)number_of(stream, "index");
    media->is_still = df_ends_with(kind, "_pipe");
    media->is_animation = strcmp(kind, "gif") == 0 || strcmp(kind, "apng") == 0;
    media->is_hdr = strcmp(transfer, "smpte2084") == 0 || strcmp(transfer, "arib-std-b67") == 0;
    const double width = number_of(stream, "width"), height = number_of(stream, "height");
    if (width < 1 || height < 1 || width * height > DF_MAX_PIXELS)
        return df_bad_input(err,
                            "its picture is damaged, or larger than %d megapixels; save a smaller "
                            "or fresh copy",
                            DF_MAX_PIXELS / 1000000);
    double seconds = 0;
    if (!media->is_still)
        DF_TRY(find_seconds(media, stream, format, &seconds, err));
    const double stretch = media->is_still || media->is_animation ? 1 : pixel_aspect(stream);
    const int64_t sides[2] = {df_max(1, llround(width * stretch)), (int64_t)height};
    const bool turned = is_on_its_side(media, stream);
    media->info.has_picture = true;
    media->info.width = sides[turned];
    media->info.height = sides[!turned];
    media->info.frames = df_max(1, llround(seconds * DF_FRAME_RATE));
    return DF_OK;
}

static df_status read_sound(df_media_file *media, const json_t *stream, const json_t *format,
                            df_error *err)
{
    media->sound_stream = (int)number_of(stream, "index");
    media->sample_rate = (int64_t)number_of(stream, "sample_rate");
    media->channels = (int64_t)number_of(stream, "channels");
    if (media->channels < 1 || media->sample_rate < DF_MIN_SAMPLE_RATE ||
        media->sample_rate > DF_MAX_SAMPLE_RATE)
        return df_bad_input(err,
                            "its sound claims %" PRId64 " channels at %" PRId64
                            " Hz, so it is damaged; save a fresh copy",
                            media->channels, media->sample_rate);
    double seconds = 0;
    DF_TRY(find_seconds(media, stream, format, &seconds, err));
    media->info.has_sound = true;
    media->info.samples = llround(seconds * DF_SAMPLE_RATE);
    return DF_OK;
}

static df_status read_streams(df_media_file *media, const json_t *answer, df_error *err)
{
    const json_t *streams = json_object_get(answer, "streams");
    const json_t *format = json_object_get(answer, "format");
    for (size_t i = 0; i < json_array_size(streams); i++) {
        const json_t *stream = json_array_get(streams, i);
        const char *type = text_of(stream, "codec_type");
        const bool is_cover = number_of(json_object_get(stream, "disposition"), "attached_pic") > 0;
        if (strcmp(type, "video") == 0 && !is_cover && !media->info.has_picture)
            DF_TRY(read_picture(media, stream, format, err));
        if (strcmp(type, "audio") == 0 && !media->info.has_sound)
            DF_TRY(read_sound(media, stream, format, err));
    }
    if (!media->info.has_picture && !media->info.has_sound)
        return df_bad_input(err, "holds neither a picture nor sound");
    return DF_OK;
}

static df_status read_headers(df_media_file *media, const df_mapping *bytes, bool needs_size,
                              df_error *err)
{
    DF_TRY(df_media_container_read(bytes, &media->container, err));
    DF_TRY(df_input_open(media->path, &media->file, err));
    const char *demuxer = media->container.demuxer;
    if (!needs_size && demuxer && df_ends_with(demuxer, "_pipe")) {
        media->is_still = media->info.has_picture = true;
        return DF_OK;
    }
    json_t *answer = NULL;
    DF_TRY(ask_ffprobe(media, "-show_entries " STREAM_ENTRIES, &answer, err));
    const df_status status = read_streams(media, answer, err);
    json_decref(answer);
    return status;
}

static df_status open_file(const char *path, bool needs_size, df_media_file *out, df_error *err)
{
    *out = (df_media_file){.path = path};
    if (strstr(path, "://") && !df_path_exists(path))
        return df_bad_input(err, "%s: only local files are read; download it first", path);
    df_mapping bytes = {0};
    DF_TRY(df_mapping_open(path, &bytes, err));
    const df_status status = read_headers(out, &bytes, needs_size, err);
    df_mapping_close(&bytes);
    if (status != DF_OK)
        df_error_prefix(err, "%s", path);
    return status;
}

df_status df_media_open(const char *path, df_media_file *out, df_error *err)
{
    return open_file(path, true, out, err);
}

df_status df_media_open_still(const char *path, df_media_file *out, df_error *err)
{
    return open_file(path, false, out, err);
}

void df_media_close(df_media_file *media)
{
    if (media->file)
        fclose(media->file);
    *media = (df_media_file){0};
}

const char *df_media_description(const df_media_file *media)
{
    if (!media->info.has_picture)
        return "a sound file";
    if (media->is_still)
        return "a still picture";
    return media->info.has_sound ? "a film" : "a silent film";
}

df_status df_media_decode(const df_media_file *media, const char *before, const char *after,
                          df_child *out, df_error *err)
{
    return start(media, "ffmpeg", df_format("-nostdin %s", before).text,
                 df_format("%s pipe:1", after).text, out, err);
}

df_status df_media_finish(const df_media_file *media, df_child *decoder, bool got_some,
                          const df_observer *observer, df_error *err)
{
    df_error cause;
    const df_status ending = df_ffmpeg_wait(decoder, &cause);
    const df_text complaints = df_ffmpeg_complaints(decoder);
    if (ending != DF_OK && !complaints.text[0]) /* it could not start, or was killed */
        DF_TRY_IN(blame_the_program(&cause, err), err, "%s", media->path);
    if (ending != DF_OK)
        return df_bad_input(err, "%s: cannot be decoded; save a fresh copy (%s)", media->path,
                            cause.message);
    if (!got_some)
        return df_bad_input(err, "%s: decodes to nothing; save a fresh copy%s%s", media->path,
                            complaints.text[0] ? ": " : "", complaints.text);
    if (complaints.text[0])
        df_note(observer, DF_NOTE_WARNING, "%s may be damaged: %s", media->path, complaints.text);
    return DF_OK;
}

static df_status check_kind(const df_media_file *media, df_reference_kind kind, df_error *err)
{
    const char *need = NULL;
    if (kind == DF_REFERENCE_IMAGE && !media->is_still && !media->is_animation)
        need = "a still is needed, such as a PNG or JPEG file";
    if (kind == DF_REFERENCE_VIDEO && (!media->info.has_picture || media->is_still))
        need = "a film is needed, such as an MP4 file";
    if (kind == DF_REFERENCE_AUDIO && !media->info.has_sound)
        need = "sound is needed, such as a WAV or MP3 file";
    return need ? df_bad_input(err, "%s: is %s, but %s", media->path, df_media_description(media),
                               need)
                : DF_OK;
}

df_status df_media_probe(const char *path, df_reference_kind kind, df_media_info *out,
                         df_error *err)
{
    df_media_file media;
    df_status status = df_media_open(path, &media, err);
    if (status == DF_OK)
        status = check_kind(&media, kind, err);
    if (status == DF_OK) {
        const int64_t pixels =
            kind == DF_REFERENCE_AUDIO ? 0 : media.info.width * media.info.height;
        *out = media.info;
        out->sample_rate = media.sample_rate;
        out->decoder_bytes = FFMPEG_BYTES + pixels * (media.is_still ? 24 : 64);
    }
    df_media_close(&media);
    return status;
}
