#include "media/ffmpeg_encoder.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/file_info.h"
#include "base/hash.h"
#include "base/lock.h"
#include "base/spool.h"
#include "media/ffmpeg.h"

/* A longer sound waits for ffmpeg on a disk. */
#define MOST_SAMPLES_IN_MEMORY ((int64_t)16 * DF_SAMPLE_RATE)
#define MOST_PASSED_TRIALS 16

/* Each one's output depends on its number of threads, so that is fixed. OpenH264 has no mode of
 * constant quality, so its quantiser is held still. */
#define X264_OPTIONS                                                                               \
    "-c:v libx264 -profile:v high -preset %s -crf %d -threads 4 -x264-params "                     \
    "cpu-independent=1"
#define OPENH264_OPTIONS                                                                           \
    "-c:v libopenh264 -profile:v high -coder cabac -qmin %d -qmax %d -g 250 -threads 1"
#define NO_FRAMES "-f rawvideo -video_size 32x32 -i pipe:0"
#define NO_SAMPLES "-f f32le -i pipe:0"
/* Without a limit on interleaving, the order of packets cannot depend on timing. */
#define FILE_OPTIONS "-map_metadata 0 -flags +bitexact -fflags +bitexact -max_interleave_delta 0"

/* In ffmpeg's metadata format, since an argument could not hold a long prompt. */
static df_status write_metadata(const char *label, df_output *out, df_error *err)
{
    DF_TRY(df_output_open_in_memory(out, err));
    fputs(";FFMETADATA1\n", out->file);
    if (label) {
        fputs("comment=", out->file);
        for (const char *c = label; *c; c++) {
            if (strchr("=;#\\\r\n", *c))
                fputc('\\', out->file);
            fputc(*c, out->file);
        }
    }
    return ferror(out->file) ? df_out_of_memory(err) : df_output_commit(out, err);
}

static df_status write_sound(df_sound sound, const char *near, df_output *out, df_error *err)
{
    DF_TRY(sound.samples > MOST_SAMPLES_IN_MEMORY ? df_spool_open(near, out, err)
                                                  : df_output_open_in_memory(out, err));
    for (int64_t i = 0; i < sound.samples; i++) {
        const float pair[2] = {fminf(fmaxf(sound.values[i], -1), 1),
                               fminf(fmaxf(sound.values[sound.samples + i], -1), 1)};
        DF_TRY(df_output_write(out, pair, sizeof pair, err));
        for (int side = 0; side < 2 && i % DF_SAMPLE_RATE == 0; side++)
            df_mapping_pass(sound.values + side * sound.samples + i, sizeof *pair);
    }
    return df_spool_flush(out, err);
}

/* A trial starts ffmpeg, which takes longer than a small clip. So those that passed are remembered,
 * with the file that `ffmpeg` then was. */
static struct {
    df_digest keys[MOST_PASSED_TRIALS];
    unsigned count;
} passed;
DF_STATIC_LOCK(passed_lock);

static df_digest trial_key(const char *trial)
{
    char program[PATH_MAX] = "";
    df_file_info file = {0};
    if (df_find_program("ffmpeg", program))
        (void)df_file_info_read(program, &file, NULL);
    return df_digest_add_text(df_digest_add_text((df_digest){{0}}, program),
                              df_format("%" PRIu64 " %" PRId64 " %" PRId64 ".%" PRId64 " %s",
                                        file.id.number, file.size, file.changed.seconds,
                                        file.changed.nanoseconds, trial)
                                  .text);
}

static bool has_passed(df_digest key)
{
    bool found = false;
    df_lock_take(&passed_lock);
    for (size_t i = 0; i < DF_COUNT(passed.keys); i++)
        found |= memcmp(&passed.keys[i], &key, sizeof key) == 0;
    df_lock_release(&passed_lock);
    return found;
}

static void remember_pass(df_digest key)
{
    df_lock_take(&passed_lock);
    passed.keys[passed.count++ % MOST_PASSED_TRIALS] = key;
    df_lock_release(&passed_lock);
}

/* `encoding` asks for it on an empty input. Any other trouble is left for the real encoding to
 * report. */
static bool lacks_encoder(const char *encoding)
{
    const df_text trial = df_format("-nostdin %s -f null -", encoding);
    const df_digest key = trial_key(trial.text);
    if (has_passed(key))
        return false;
    df_child child = {0};
    const bool started = df_ffmpeg_start("ffmpeg", trial.text, NULL, 0, &child, NULL) == DF_OK;
    const bool works = started && df_ffmpeg_wait(&child, NULL) == DF_OK;
    const bool lacks =
        started && !works && strstr(df_ffmpeg_complaints(&child).text, "Unknown encoder");
    df_child_close(&child);
    if (works)
        remember_pass(key);
    return lacks;
}

/* Builds under the LGPL lack x264. */
static df_text h264_options(int quantiser, df_quality quality)
{
    if (!quantiser)
        return (df_text){""};
    return lacks_encoder(NO_FRAMES " -c:v libx264")
               ? df_format(OPENH264_OPTIONS, quantiser, quantiser)
               : df_format(X264_OPTIONS, quality == DF_QUALITY_DRAFT ? "ultrafast" : "medium",
                           quantiser);
}

static const char *sound_options(const df_encoding *e)
{
    return e->spare_sound && lacks_encoder(df_format(NO_SAMPLES " %s", e->sound).text)
               ? e->spare_sound
               : e->sound;
}

/* Its inputs are the metadata, then any frames, then any sound. */
static df_status launch(const df_output_format *kind, const df_clip_format *format,
                        FILE *const files[3], df_child *out, df_error *err)
{
    const df_encoding *e = df_output_encoding(kind, format->quality);
    df_text frames = {""}, video = {""}, samples = {""}, sound = {""};
    if (e->video) {
        frames = df_format("-f rawvideo -pixel_format rgb24 -video_size %" PRId64 "x%" PRId64
                           " -framerate %d -i pipe:0",
                           format->width, format->height, DF_FRAME_RATE);
        video = df_format("-map 1:v -filter_threads 1 %s", e->video);
    }
    if (e->sound && format->sound.samples > 0) {
        samples = df_format("-f f32le -ar %d -ac 2 -i " DF_FFMPEG_FILE(5), DF_SAMPLE_RATE);
        sound = df_format("-map %d:a %s", e->video ? 2 : 1, sound_options(e));
    }
    char arguments[4096];
    snprintf(arguments, sizeof arguments,
             "-nostdin -xerror -y -f ffmetadata -i %s %s %s %s %s %s " FILE_OPTIONS " %s %s",
             DF_FFMPEG_FILE(4), frames.text, samples.text, video.text,
             h264_options(e->h264_quantiser, format->quality).text, sound.text, kind->muxer,
             DF_FFMPEG_FILE(3));
    return df_ffmpeg_start("ffmpeg", arguments, files, 3, out, err);
}

df_status df_encoder_start(const df_output_format *kind, const df_clip_format *format,
                           const df_output *file, df_child *out, df_error *err)
{
    df_output metadata = {0}, sound = {0};
    df_status status = write_metadata(format->label, &metadata, err);
    if (status == DF_OK)
        status = write_sound(format->sound, file->path, &sound, err);
    if (status == DF_OK) {
        FILE *const files[] = {file->file, metadata.file, sound.file};
        status = launch(kind, format, files, out, err);
    }
    df_output_close(&metadata);
    df_output_close(&sound);
    return status;
}

/* Some versions log a failed write, and still exit with 0. */
static df_status wait_for(df_child *encoder, df_error *err)
{
    DF_TRY(df_ffmpeg_wait(encoder, err));
    const df_text complaints = df_ffmpeg_complaints(encoder);
    return complaints.text[0] ? df_failed(err, "ffmpeg failed: %s", complaints.text) : DF_OK;
}

df_status df_encoder_add_frame(df_child *encoder, const uint8_t *rgb, int64_t bytes, df_error *err)
{
    if (df_child_write(encoder, rgb, bytes))
        return DF_OK;
    DF_TRY(wait_for(encoder, err));
    return df_failed(err, "ffmpeg stopped before the last frame");
}

df_status df_encoder_finish(const df_output_format *kind, df_child *encoder, const df_output *file,
                            df_error *err)
{
    DF_TRY(wait_for(encoder, err));
    df_child reader = {0};
    df_error cause;
    df_status status = df_ffmpeg_start(
        "ffmpeg",
        df_format("-nostdin -xerror -f %s -i " DF_FFMPEG_FILE(3) " -map 0 -c copy -f null -",
                  kind->demuxer)
            .text,
        &file->file, 1, &reader, &cause);
    if (status == DF_OK)
        status = wait_for(&reader, &cause);
    df_child_close(&reader);
    if (status == DF_OK)
        return DF_OK;
    if (df_ffmpeg_was_stopped(&cause))
        return df_failed(err, "%s", cause.message);
    return df_failed(err, "ffmpeg did not leave a whole %s file: %s", kind->name, cause.message);
}

df_status df_encoder_try(const df_output_format *kind, df_quality quality, df_error *err)
{
    enum { SIDE = 32, SAMPLES = DF_SAMPLE_RATE / DF_FRAME_RATE };
    const uint8_t black[SIDE * SIDE * 3] = {0};
    const float silence[2 * SAMPLES] = {0};
    const df_clip_format format = {SIDE, SIDE, 1, {SAMPLES, silence}, .label = "{}", quality};
    const df_digest key = trial_key(df_format("%s %d", kind->name, (int)quality).text);
    if (has_passed(key))
        return DF_OK;
    df_output file = {0};
    df_child encoder = {0};
    df_status status = df_output_open_in_memory(&file, err);
    if (status == DF_OK)
        status = df_encoder_start(kind, &format, &file, &encoder, err);
    if (status == DF_OK && kind->has_pictures)
        status = df_encoder_add_frame(&encoder, black, sizeof black, err);
    if (status == DF_OK)
        status = df_encoder_finish(kind, &encoder, &file, err);
    df_child_close(&encoder);
    df_output_close(&file);
    if (status == DF_OK)
        remember_pass(key);
    return status;
}
