#include "media/tracks.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "media/decoder.h"
#include "media/frames.h"
#include "media/packets.h"

#define QUESTION                                                                                   \
    "-of json -show_error -show_entries stream=index,codec_type,codec_name,width,height,pix_fmt,"  \
    "sample_aspect_ratio,color_space,color_primaries,color_transfer,start_time,duration,"          \
    "nb_frames,sample_rate,channels:stream_disposition=attached_pic:stream_side_data_list:"        \
    "stream_tags=alpha_mode:format=format_name,size"
#define CUT_SHORT "is cut short or damaged; copy or download it again"
#define PRINTED_PRECISION 1e-6   /* of times, in seconds */
#define FRAMING_BYTES 512        /* a page's header, or a trailer, and a short tag */
#define STILL_BYTES_PER_PIXEL 32 /* the file, the frame, its conversion and the output */

enum { PICTURE, SOUND };

typedef struct probe {
    df_fitter fitter;
    FILE *file;
    json_t *answer;
    const json_t *format, *streams[2];
    df_media_info *info;
} probe;

/* Under -show_error, ffprobe answers with an `error` exactly when the file is at fault. */
static df_status read_json(df_child *child, json_t **out, df_error *err)
{
    df_buffer text;
    DF_TRY(df_child_collect(child, INT64_MAX, &text, err));
    df_error cause;
    df_status status = df_ffprobe_wait(child, &cause);
    if (df_json_parse(text.data, (int64_t)text.size, out, NULL) != DF_OK && status == DF_OK)
        status = df_failed(&cause, "ffprobe did not answer in JSON");
    df_buffer_free(&text);
    if (status == DF_OK)
        return DF_OK;
    if (!json_object_get(*out, "error") || df_ffmpeg_was_stopped(&cause))
        return df_decoder_blame_program(&cause, err);
    return df_bad_input(err,
                        "is damaged or cut short, or is not a picture, film or sound in a format "
                        "such as PNG, JPEG, MP4, WAV or MP3 (%s)",
                        cause.message);
}

static const char *text_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static bool is(const json_t *object, const char *key, const char *value)
{
    return strcmp(text_of(object, key), value) == 0;
}

/* ffprobe gives most numbers as strings. 0 if it is missing. */
static double number_of(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_string(value) ? df_read_number(json_string_value(value), NULL)
                                 : json_number_value(value);
}

static double side_number(const json_t *stream, const char *key)
{
    const json_t *sides = json_object_get(stream, "side_data_list");
    for (size_t i = 0; i < json_array_size(sides); i++)
        if (json_object_get(json_array_get(sides, i), key))
            return number_of(json_array_get(sides, i), key);
    return 0;
}

/* The width of a pixel over its height. */
static double pixel_aspect(const json_t *stream)
{
    char *rest = NULL;
    const double wide = (double)strtol(text_of(stream, "sample_aspect_ratio"), &rest, 10);
    const double high = *rest == ':' ? (double)strtol(rest + 1, NULL, 10) : 0;
    return high > 0 && wide > high / 8 && wide < high * 8 ? wide / high : 1;
}

/* WebM keeps alpha beside the frames, where only libvpx looks. */
static const char *decoder_for(const json_t *stream)
{
    const json_t *tags = json_object_get(stream, "tags");
    if (!is(tags, "alpha_mode", "1") && !is(tags, "ALPHA_MODE", "1"))
        return NULL;
    return is(stream, "codec_name", "vp9")   ? "libvpx-vp9"
           : is(stream, "codec_name", "vp8") ? "libvpx"
                                             : NULL;
}

/* As players do, where ffmpeg would take any size for standard definition. */
static bool is_untagged_hd(const json_t *stream)
{
    return (is(stream, "color_space", "") || is(stream, "color_space", "unknown")) &&
           (number_of(stream, "width") >= 1280 || number_of(stream, "height") > 576);
}

static double coded_pixel_bytes(const json_t *stream)
{
    const char *format = text_of(stream, "pix_fmt");
    const bool subsampled =
        (df_starts_with(format, "yuv420p") || df_starts_with(format, "yuvj420p")) &&
        !decoder_for(stream);
    return (subsampled ? 1.5 : 4) *
           (df_ends_with(format, "le") || df_ends_with(format, "be") ? 2 : 1);
}

static df_status read_picture(const probe *p, const json_t *stream)
{
    df_media_info *info = p->info;
    const double width = number_of(stream, "width"), height = number_of(stream, "height");
    const char *kind = text_of(p->format, "format_name");
    info->is_still = df_ends_with(kind, "_pipe");
    if (strcmp(kind, "webp_pipe") == 0 && width < 1)
        return df_bad_input(p->fitter.err, "is an animated or damaged WebP; save it as MP4");
    if (width < 1 || height < 1 || width * height > DF_MAX_PIXELS)
        return df_bad_input(p->fitter.err,
                            "is damaged or cut short, or larger than %d megapixels; save a smaller "
                            "or fresh copy",
                            DF_MAX_PIXELS / 1000000);
    if (side_number(stream, "dv_profile") == 5)
        return df_bad_input(p->fitter.err, "is Dolby Vision of profile 5, whose colours ffmpeg "
                                           "cannot decode; export it as SDR, HLG or HDR10");
    const bool square = info->is_still || strcmp(kind, "gif") == 0 || strcmp(kind, "apng") == 0;
    const bool turned = fabs(fmod(fabs(side_number(stream, "rotation")), 180) - 90) < 1;
    const int64_t coded[2] = {(int64_t)width, (int64_t)height};
    const int64_t shown[2] = {square ? coded[0] : df_max(1, llround(width * pixel_aspect(stream))),
                              coded[1]};
    info->width = shown[turned];
    info->height = shown[!turned];
    info->frames = 1;
    info->picture =
        (df_picture_track){.width = coded[turned],
                           .height = coded[!turned],
                           .colours = df_colour_code_named(text_of(stream, "color_primaries"),
                                                           text_of(stream, "color_transfer")),
                           .index = (int)number_of(stream, "index"),
                           .assumes_bt709 = is_untagged_hd(stream),
                           .decoder = decoder_for(stream)};
    const int64_t pixels = coded[0] * coded[1];
    info->decoder_bytes =
        info->is_still
            ? DF_DECODER_BYTES + pixels * STILL_BYTES_PER_PIXEL
            : df_frames_decoder_bytes(pixels, coded_pixel_bytes(stream),
                                      df_colour_code_needs_mapping(info->picture.colours));
    return DF_OK;
}

/* A program that writes a WAV to a pipe cannot know its size, and states about 2 or 4 GB. */
static bool is_open_ended(const probe *p)
{
    uint8_t start[8];
    return is(p->format, "format_name", "wav") && fread(start, 1, 8, p->file) == 8 &&
           start[7] >= 0x7f;
}

static df_status read_sound(const probe *p, const json_t *stream)
{
    df_sound_track *sound = &p->info->sound;
    *sound =
        (df_sound_track){(int)number_of(stream, "index"), (int64_t)number_of(stream, "sample_rate"),
                         (int64_t)number_of(stream, "channels"), .is_open_ended = is_open_ended(p),
                         .is_mp3 = is(p->format, "format_name", "mp3")};
    if (sound->channels < 1 || sound->rate < DF_MIN_SAMPLE_RATE || sound->rate > DF_MAX_SAMPLE_RATE)
        return df_bad_input(p->fitter.err,
                            "its sound claims %" PRId64 " channels at %" PRId64
                            " Hz, so it is damaged; save a fresh copy",
                            sound->channels, sound->rate);
    return DF_OK;
}

/* Whether the headers promise more than there is. A film's last frame may be held for longer than
 * its packet says, so it must lack packets too. */
static bool falls_short(const probe *p, int track, const df_track_span *span)
{
    const json_t *stream = p->streams[track];
    const double stated = number_of(stream, "duration");
    /* FLAC counts its samples exactly. Encoders of the rest differ on frames of padding. */
    const bool is_flac = is(p->format, "format_name", "flac");
    const double found = is_flac ? span->sum : span->end - fmin(span->start, 0) + 2 * span->longest;
    return stated > found + 0.01 + PRINTED_PRECISION * (double)span->packets &&
           (track == SOUND || number_of(stream, "nb_frames") > (double)span->packets);
}

/* Ogg and GIF state no length, and their demuxers drop a last page or frame that is cut. */
static bool has_leftovers(const probe *p, const df_packets *packets)
{
    const double left = number_of(p->format, "size") - packets->reach;
    if (is(p->format, "format_name",
           "ogg")) /* a page's first packet may count with the one before */
        return left > FRAMING_BYTES + packets->largest;
    return is(p->format, "format_name", "gif") && left > FRAMING_BYTES;
}

static df_status measure(const probe *p)
{
    df_media_info *info = p->info;
    df_packets packets = {{{info->has_picture ? info->picture.index : -1},
                           {info->has_sound ? info->sound.index : -1}}};
    DF_TRY(df_packets_scan(p->fitter, p->file, &packets));
    bool cut = packets.is_broken || has_leftovers(p, &packets) ||
               (packets.ends_within_packet && !info->sound.is_open_ended);
    for (int i = PICTURE; i <= SOUND; i++)
        cut |= p->streams[i] && !packets.length_is_guessed && falls_short(p, i, &packets.tracks[i]);
    if (cut)
        return df_bad_input(p->fitter.err, CUT_SHORT);

    const df_track_span *picture = &packets.tracks[PICTURE], *sound = &packets.tracks[SOUND];
    info->picture.start = picture->start;
    info->sound.start = sound->start;
    if (info->has_picture)
        info->frames = df_max(1, llround((picture->end - picture->start) * DF_FRAME_RATE));
    if (info->has_sound)
        info->samples = llround((sound->end - (info->has_picture ? picture->start : sound->start)) *
                                DF_SAMPLE_RATE);
    return DF_OK;
}

static void choose_streams(probe *p)
{
    const json_t *streams = json_object_get(p->answer, "streams");
    p->format = json_object_get(p->answer, "format");
    for (size_t i = json_array_size(streams); i-- > 0;) {
        const json_t *stream = json_array_get(streams, i);
        const bool is_cover = number_of(json_object_get(stream, "disposition"), "attached_pic") > 0;
        if (is(stream, "codec_type", "video") && !is_cover)
            p->streams[PICTURE] = stream;
        if (is(stream, "codec_type", "audio"))
            p->streams[SOUND] = stream;
    }
    p->info->has_picture = p->streams[PICTURE] != NULL;
    p->info->decodes_zeros = is(p->format, "format_name", "ogg");
    p->info->has_sound = p->streams[SOUND] != NULL;
}

/* ffmpeg would ignore the profile and the orientation that other formats may have. */
static bool is_bare_bitmap(const probe *p)
{
    return is(p->format, "format_name", "bmp_pipe") || is(p->format, "format_name", "ppm_pipe") ||
           is(p->format, "format_name", "pgm_pipe");
}

static df_status check_budget(const probe *p, const df_child *prober)
{
    const int64_t limit = df_prober_pixels(p->fitter.budget);
    if (limit == DF_MAX_PIXELS || !df_ffmpeg_logged(prober, "exceeds specified max pixel count"))
        return DF_OK;
    return df_over_budget(
        p->fitter.err,
        "not enough memory: the budget (--max-memory, by default what is free) "
        "is %s, too little for pictures of over %d megapixels; raise it, or save a "
        "smaller copy",
        df_format_bytes(p->fitter.budget).text, (int)(limit / 1000000));
}

static df_status examine(probe *p, df_reference_kind kind, df_child *prober)
{
    df_media_info *info = p->info;
    df_error *err = p->fitter.err;
    DF_TRY(df_input_open(p->fitter.name, &p->file, err));
    DF_TRY(df_prober_start(p->file, p->fitter.budget, QUESTION, prober, err));
    const df_status status = read_json(prober, &p->answer, err);
    DF_TRY(check_budget(p, prober));
    DF_TRY(status);
    choose_streams(p);
    if (!info->has_picture && !info->has_sound)
        return df_bad_input(err, "is cut short, or holds neither a picture nor sound");
    if (info->has_picture)
        DF_TRY(read_picture(p, p->streams[PICTURE]));
    if (info->has_sound)
        DF_TRY(read_sound(p, p->streams[SOUND]));
    if (kind == DF_REFERENCE_IMAGE && info->is_still && !is_bare_bitmap(p))
        return df_bad_input(err,
                            "is damaged, or this libvips has no loader for it; save it as PNG");
    if (kind == DF_REFERENCE_AUDIO || !info->has_picture)
        info->decoder_bytes = DF_DECODER_BYTES;
    return kind == DF_REFERENCE_IMAGE || info->is_still ? DF_OK : measure(p);
}

df_status df_tracks_probe(df_fitter f, df_reference_kind kind, df_media_info *out)
{
    probe p = {f, .info = out};
    df_child prober = {0};
    const df_status status = examine(&p, kind, &prober);
    df_child_close(&prober);
    json_decref(p.answer);
    if (p.file)
        fclose(p.file);
    return status;
}
