#include "media/clip_writer.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/file_info.h"
#include "formats/writer.h"
#include "media/ffmpeg.h"
#include "media/ffmpeg_encoder.h"
#include "media/frame_files.h"
#include "media/frame_writer.h"
#include "media/gif_label.h"
#include "media/png_file.h"
#include "media/vips.h"

#define MAX_SIDE 16384

struct df_clip_file {
    const df_output_format *kind;
    df_clip_format format;
    df_output file;
    df_output_set frames; /* in place of `file`, if they are numbered */
    df_child encoder;
    int64_t added;
    bool ended; /* by finishing or by a failure */
    char path[];
};

static df_status choose_kind(const char *path, const df_output_format **out, df_error *err)
{
    DF_TRY(df_output_format_of(path, out, err));
    assert(*out);
    df_file_info info;
    if ((*out)->writer != DF_WRITES_RAW && df_file_info_read(path, &info, NULL) == DF_OK &&
        info.is_pipe)
        return df_bad_input(err, "cannot write %s: it is a pipe, and %s needs a file", path,
                            (*out)->name);
    return DF_OK;
}

/* A frame can replace neither a folder nor a file that is kept from being written. */
static df_status check_place(const char *path, df_error *err)
{
    df_frame_files files;
    DF_TRY(df_output_check(path, err));
    df_status status = df_frame_files_find(path, &files, err);
    for (int64_t i = 0; i < files.count && status == DF_OK; i++)
        status =
            files.each[i].number ? df_output_check_replaceable(files.each[i].path, err) : DF_OK;
    df_frame_files_free(&files);
    return status;
}

static bool is_png(const df_output_format *kind)
{
    return kind->writer == DF_WRITES_PNG || kind->writer == DF_WRITES_NUMBERED_PNGS;
}

df_status df_clip_file_check(const char *path, df_quality quality, df_error *err)
{
    const df_output_format *kind = NULL;
    DF_TRY(choose_kind(path, &kind, err));
    DF_TRY(check_place(path, err));
    if (is_png(kind))
        DF_TRY_IN(df_vips_check_saving(err), err, "cannot write %s", path);
    df_error cause;
    const df_status trial = kind->muxer ? df_encoder_try(kind, quality, &cause) : DF_OK;
    if (trial == DF_OK)
        return DF_OK;
    if (df_ffmpeg_was_stopped(&cause))
        return df_failed(err, "cannot write %s: %s", path, cause.message);
    const df_text needs =
        df_format("; %s needs the encoders %s, so " DF_FFMPEG_ADVICE, kind->name, kind->encoders);
    return df_bad_input(err, "cannot write %s: %s%s, or write PNGs or a .safetensors file", path,
                        cause.message, trial == DF_BAD_INPUT ? "" : needs.text);
}

static df_status check_shape(const df_output_format *kind, const df_clip_format *f, df_error *err)
{
    if (f->frames < 1 || df_min(f->width, f->height) < 1 ||
        df_max(f->width, f->height) > MAX_SIDE ||
        (kind->needs_even_sides && (f->width % 2 || f->height % 2)))
        return df_bad_input(err,
                            "%s needs frames with %ssides of at most %d, not %" PRId64
                            " of %" PRId64 "x%" PRId64,
                            kind->name, kind->needs_even_sides ? "even " : "", MAX_SIDE, f->frames,
                            f->width, f->height);
    if (kind->writer == DF_WRITES_PNG && f->frames > 1)
        return df_bad_input(err,
                            "a PNG holds one picture, and this clip has %" PRId64
                            " frames; for numbered PNGs, put %%04d in the name",
                            f->frames);
    if (!kind->has_pictures && f->sound.samples == 0)
        return df_bad_input(err, "%s holds only sound, and this clip has none", kind->name);
    return DF_OK;
}

df_status df_clip_file_check_shape(const char *path, const df_clip_format *format, df_error *err)
{
    const df_output_format *kind = NULL;
    DF_TRY(df_output_format_of(path, &kind, err));
    DF_TRY_IN(check_shape(kind, format, err), err, "cannot write %s", path);
    return DF_OK;
}

int64_t df_clip_file_bytes(const char *path, df_quality quality, int64_t pixels)
{
    const df_output_format *kind = NULL;
    if (!path || df_output_format_of(path, &kind, NULL) != DF_OK)
        return 0;
    const int pixels_per_byte = df_output_encoding(kind, quality)->pixels_per_byte;
    return pixels_per_byte ? pixels / pixels_per_byte : 3 * pixels;
}

int64_t df_clip_file_memory(const char *path, int64_t width, int64_t height)
{
    const df_output_format *kind = NULL;
    return path && df_output_format_of(path, &kind, NULL) == DF_OK && is_png(kind)
               ? DF_VIPS_RESIDENT_BYTES + df_vips_streaming_bytes(3 * width, height)
               : 0;
}

static df_status check_sound(const df_clip_format *f, df_error *err)
{
    for (int64_t i = 0; i < 2 * f->sound.samples; i++) {
        if (i % DF_SAMPLE_RATE == 0)
            df_mapping_pass(f->sound.values + i, sizeof(float));
        if (!isfinite(f->sound.values[i]))
            return df_failed(err, "the sound holds a non-finite value at sample %" PRId64,
                             i % f->sound.samples);
    }
    return DF_OK;
}

/* The frames go last, where they can be appended as they come. */
static df_status start_raw(df_clip_file *clip, df_error *err)
{
    const df_clip_format *f = &clip->format;
    df_writer writer = {0};
    df_writer_metadata(&writer, "ditfuse.format", "clip");
    df_writer_metadata(&writer, "ditfuse.format_version", "1");
    if (f->settings)
        df_writer_metadata(&writer, "ditfuse.settings", f->settings);
    if (f->label)
        df_writer_metadata(&writer, "ditfuse.label", f->label);
    if (f->sound.samples > 0)
        df_writer_add(&writer, "waveform", DF_F32, DF_SHAPE(2, f->sound.samples), f->sound.values);
    df_writer_add(&writer, "frames", DF_U8, DF_SHAPE(f->frames, f->height, f->width, 3), NULL);
    const df_status status = df_writer_begin(&writer, &clip->file, err);
    df_writer_free(&writer);
    return status;
}

static df_status add_raw(df_clip_file *c, df_pictures frame, df_error *err)
{
    return df_output_write(&c->file, frame.rgb, frame.height * frame.width * 3, err);
}

static df_status start_encoder(df_clip_file *c, df_error *err)
{
    DF_TRY_IN(df_encoder_start(c->kind, &c->format, &c->file, &c->encoder, err), err, "writing %s",
              c->path);
    return DF_OK;
}

static df_status add_encoded(df_clip_file *c, df_pictures frame, df_error *err)
{
    DF_TRY_IN(df_encoder_add_frame(&c->encoder, frame.rgb, frame.height * frame.width * 3, err),
              err, "writing %s", c->path);
    return DF_OK;
}

static df_status finish_encoder(df_clip_file *c, df_error *err)
{
    DF_TRY_IN(df_encoder_finish(c->kind, &c->encoder, &c->file, err), err, "writing %s", c->path);
    return DF_OK;
}

static df_status finish_gif(df_clip_file *c, df_error *err)
{
    DF_TRY(finish_encoder(c, err));
    return c->format.label ? df_gif_add_label(&c->file, c->format.label, c->added, err) : DF_OK;
}

static df_status add_png(df_clip_file *c, df_pictures frame, df_error *err)
{
    return df_png_write(&c->file, frame, c->format.label, err);
}

static df_status add_numbered(df_clip_file *c, df_pictures frame, df_error *err)
{
    return df_frames_add(&c->frames, c->path, c->added + 1, frame, c->format.label, err);
}

/* `start` and `finish` may be NULL. */
static const struct {
    df_status (*start)(df_clip_file *c, df_error *err);
    df_status (*add)(df_clip_file *c, df_pictures frame, df_error *err);
    df_status (*finish)(df_clip_file *c, df_error *err);
} writers[] = {
    [DF_WRITES_RAW] = {start_raw, add_raw},
    [DF_WRITES_BY_FFMPEG] = {start_encoder, add_encoded, finish_encoder},
    [DF_WRITES_GIF] = {start_encoder, add_encoded, finish_gif},
    [DF_WRITES_PNG] = {NULL, add_png},
    [DF_WRITES_NUMBERED_PNGS] = {NULL, add_numbered},
};

static df_status start(df_clip_file *c, df_error *err)
{
    DF_TRY(choose_kind(c->path, &c->kind, err));
    DF_TRY(df_clip_file_check_shape(c->path, &c->format, err));
    DF_TRY_IN(check_sound(&c->format, err), err, "writing %s", c->path);
    DF_TRY(c->kind->writer == DF_WRITES_NUMBERED_PNGS ? df_output_set_open(c->path, &c->frames, err)
                                                      : df_output_open(c->path, &c->file, err));
    return writers[c->kind->writer].start ? writers[c->kind->writer].start(c, err) : DF_OK;
}

df_status df_clip_file_open(const char *path, df_clip_format format, df_clip_file **out,
                            df_error *err)
{
    df_clip_file *clip = calloc(1, sizeof *clip + strlen(path) + 1);
    if (!clip)
        return df_out_of_memory(err);
    clip->format = format;
    memcpy(clip->path, path, strlen(path) + 1);
    const df_status status = start(clip, err);
    if (status == DF_OK)
        *out = clip;
    else
        df_clip_file_close(clip);
    return status;
}

bool df_clip_file_is_encoded(const df_clip_file *clip)
{
    return clip->kind->writer != DF_WRITES_RAW;
}

df_status df_clip_file_add_frame(void *clip, const uint8_t *rgb, df_error *err)
{
    df_clip_file *c = clip;
    if (c->ended || c->added == c->format.frames)
        return df_failed(err, "writing %s: the clip takes no more frames", c->path);
    c->ended = true;
    if (c->kind->has_pictures)
        DF_TRY(writers[c->kind->writer].add(
            c, (df_pictures){1, c->format.height, c->format.width, rgb}, err));
    c->ended = false;
    c->added++;
    return DF_OK;
}

df_status df_clip_file_finish(df_clip_file *c, df_error *err)
{
    if (c->ended || (c->kind->has_pictures && c->added != c->format.frames))
        return df_failed(err, "writing %s: cannot finish with %" PRId64 " of %" PRId64 " frames",
                         c->path, c->added, c->format.frames);
    c->ended = true;
    if (writers[c->kind->writer].finish)
        DF_TRY(writers[c->kind->writer].finish(c, err));
    return c->frames.folder ? df_frames_commit(&c->frames, c->path, c->added, err)
                            : df_output_commit(&c->file, err);
}

void df_clip_file_close(df_clip_file *clip)
{
    if (!clip)
        return;
    df_child_close(&clip->encoder);
    df_output_close(&clip->file);
    df_output_set_close(&clip->frames);
    free(clip);
}

df_status df_clip_file_write(const char *path, df_clip_format format, const uint8_t *rgb,
                             df_error *err)
{
    df_clip_file *file = NULL;
    df_status status = df_clip_file_open(path, format, &file, err);
    for (int64_t i = 0; i < format.frames && status == DF_OK; i++)
        status = df_clip_file_add_frame(file, rgb + i * format.height * format.width * 3, err);
    if (status == DF_OK)
        status = df_clip_file_finish(file, err);
    df_clip_file_close(file);
    return status;
}
