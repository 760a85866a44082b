#include "pipeline/latents.h"

#include <stdlib.h>
#include <string.h>

#include "models/dit/sampler.h"
#include "models/identify.h"
#include "models/media.h"

static const char *const history_names[DF_STREAM_COUNT] = {"video_history", "audio_history"};

df_text df_in_window(int window, int windows)
{
    return window ? df_format(" in window %d of %d", window, windows) : (df_text){""};
}

/* A state is read back without a person looking at it, so damage must not pass for values. */
static df_text checksum(const df_latents *l)
{
    const df_array arrays[] = {l->media.video, l->media.audio, l->history[0], l->history[1]};
    df_digest digest = df_digest_add_text((df_digest){{0}}, df_format("%d", l->step).text);
    if (l->window)
        digest =
            df_digest_add_text(digest, df_format("%d %d %s", l->window, l->windows, l->reel).text);
    for (size_t i = 0; i < DF_COUNT(arrays); i++)
        digest =
            df_digest_add(digest, arrays[i].data, arrays[i].count * df_dtype_size(arrays[i].dtype));
    if (l->sound.count)
        digest = df_digest_add(digest, l->sound.data, l->sound.count * (int64_t)sizeof(float));
    return df_digest_text(&digest);
}

df_digest df_latents_digest(const df_media *latents)
{
    const df_array arrays[] = {latents->video, latents->audio};
    df_digest digest = {{0}};
    for (size_t i = 0; i < DF_COUNT(arrays); i++)
        digest = df_digest_add_passing(digest, arrays[i].data,
                                       arrays[i].count * df_dtype_size(arrays[i].dtype));
    return digest;
}

static bool has_likeness(df_origin origin)
{
    json_t *settings = origin.settings ? json_loads(origin.settings, 0, NULL) : NULL;
    const bool has = json_object_get(settings, "like");
    json_decref(settings);
    return has;
}

int df_latents_version(const df_latents *l)
{
    if (l->sound.count || l->window || has_likeness(l->origin))
        return DF_LATER_LATENTS_VERSION;
    return DF_LATENTS_VERSION;
}

void df_latents_write(const df_latents *latents, df_writer *writer)
{
    const df_media *media = &latents->media;
    const bool state = latents->steps > 0;
    df_writer_add(writer, "video", DF_F32, df_video_shape(media->size), media->video.data);
    if (media->audio_length)
        df_writer_add(writer, "audio", DF_F32, df_audio_shape(media->audio_length),
                      media->audio.data);
    for (int s = 0; s < DF_STREAM_COUNT; s++)
        if (latents->history[s].count)
            df_writer_add(writer, history_names[s], DF_F32, DF_SHAPE(latents->history[s].count),
                          latents->history[s].data);
    if (latents->sound.count)
        df_writer_add(writer, "sound", DF_F32, DF_SHAPE(2, latents->sound.count / 2),
                      latents->sound.data);
    const int version = df_latents_version(latents);
    df_writer_metadata(writer, "ditfuse.format", state ? "state" : "latents");
    df_writer_metadata(writer, "ditfuse.format_version", df_format("%d", version).text);
    if (latents->origin.settings)
        df_writer_metadata(writer, "settings", latents->origin.settings);
    if (latents->origin.sources)
        df_writer_metadata(writer, "sources", latents->origin.sources);
    if (!state)
        return;
    df_writer_metadata(writer, "step", df_format("%d", latents->step).text);
    df_writer_metadata(writer, "steps", df_format("%d", latents->steps).text);
    if (latents->window) {
        df_writer_metadata(writer, "window", df_format("%d", latents->window).text);
        df_writer_metadata(writer, "windows", df_format("%d", latents->windows).text);
        df_writer_metadata(writer, "windows_sha256", latents->reel);
    }
    if (latents->rounding)
        df_writer_metadata(writer, "rounding", latents->rounding);
    if (latents->trace)
        df_writer_metadata(writer, "trace", latents->trace);
    df_writer_metadata(writer, "sha256", checksum(latents).text);
}

/* -1 if it is missing or no small whole number. */
static int number(const df_checkpoint *file, const char *key)
{
    const char *text = df_checkpoint_metadata(file, key);
    const size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits > 0 && digits < 9 && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

static df_status read_media(const df_checkpoint *file, df_media *out, df_error *err)
{
    const df_stored *t = NULL;
    DF_TRY(df_checkpoint_input(file, "video", 4, "[24, F, H, W]", &t, err));
    const int64_t *dims = t->shape.dims;
    if (dims[0] != DF_VIDEO_CHANNELS)
        return df_bad_input(err, "video is %s, but must be [24, F, H, W]", df_stored_text(t).text);
    *out = (df_media){.size = {dims[1], dims[2], dims[3]}, .video = t->array};
    if (!df_checkpoint_find(file, "audio"))
        return DF_OK;
    DF_TRY(df_checkpoint_input(file, "audio", 3, "[2, 32, L]", &t, err));
    if (t->shape.dims[0] != 2 || t->shape.dims[1] != DF_AUDIO_CHANNELS)
        return df_bad_input(err, "audio is %s, but must be [2, 32, L]", df_stored_text(t).text);
    out->audio_length = t->shape.dims[2];
    out->audio = t->array;
    return DF_OK;
}

static df_status read_sound(const df_checkpoint *file, df_latents *out, df_error *err)
{
    const df_shape shape = DF_SHAPE(2, out->media.audio_length * DF_SAMPLES_PER_LATENT);
    const df_stored *t = NULL;
    DF_TRY(df_checkpoint_input(file, "sound", 2, "[2, 800 L]", &t, err));
    if (t->array.dtype != DF_F32 || !df_shape_equal(&t->shape, &shape))
        return df_bad_input(err, "sound is %s, but must be F32 %s", df_stored_text(t).text,
                            df_shape_text(&shape).text);
    if ((uintptr_t)t->array.data % sizeof(float))
        return df_bad_input(err,
                            "sound is not aligned in the file; save it again with safetensors");
    out->sound = t->array;
    return DF_OK;
}

static df_status read_state(const df_checkpoint *file, df_latents *out, df_error *err)
{
    const char *saved = df_checkpoint_metadata(file, "sha256");
    out->step = number(file, "step");
    out->steps = number(file, "steps");
    out->trace = df_checkpoint_metadata(file, "trace");
    out->rounding = df_checkpoint_metadata(file, "rounding");
    out->reel = df_checkpoint_metadata(file, "windows_sha256");
    out->window = out->reel ? number(file, "window") : 0;
    out->windows = out->reel ? number(file, "windows") : 0;
    for (int s = 0; s < DF_STREAM_COUNT; s++) {
        const df_stored *t = df_checkpoint_find(file, "%s", history_names[s]);
        if (t && t->array.dtype == DF_F32)
            out->history[s] = t->array;
    }
    if (out->step < 1 || out->step > out->steps || out->window < 0 || out->window > out->windows ||
        !out->origin.settings || !saved || strcmp(saved, checksum(out).text) != 0)
        return df_bad_input(err, "the saved state is damaged: it does not match its checksum");
    return DF_OK;
}

static df_status read_all(const df_checkpoint *file, df_latents *out, df_error *err)
{
    const char *format = df_checkpoint_metadata(file, "ditfuse.format");
    const bool state = format && strcmp(format, "state") == 0;
    const int known = DF_LATER_LATENTS_VERSION;
    const int version = format ? number(file, "ditfuse.format_version") : known;
    if (version == 0 && !state)
        return df_bad_input(err, "it holds the first windows of a film that is not finished; "
                                 "finish it by running its command again");
    if (version < 1 || version > known)
        return df_bad_input(err,
                            "its format version is not one that this ditfuse reads (up to %d); "
                            "use the version that wrote it, or a later one",
                            known);
    if (!df_checkpoint_find(file, "video"))
        return df_bad_input(err, "it is %s, but latents have the tensors video and audio",
                            df_part_description(df_identify(file).part));
    *out = (df_latents){.origin = {df_checkpoint_metadata(file, "settings"),
                                   df_checkpoint_metadata(file, "sources")}};
    DF_TRY(read_media(file, &out->media, err));
    if (format && df_checkpoint_find(file, "sound"))
        DF_TRY(read_sound(file, out, err));
    return state ? read_state(file, out, err) : DF_OK;
}

df_status df_latents_read(const df_checkpoint *file, df_latents *out, df_error *err)
{
    DF_TRY_IN(read_all(file, out, err), err, "%s", file->path);
    return DF_OK;
}

/* No sampler leaves so many zeros in a row, but an unfinished copy does. */
static bool has_gap(df_array values)
{
    enum { LEAST_BYTES = 256 };
    static const char zeros[LEAST_BYTES];
    const int64_t bytes = values.count * df_dtype_size(values.dtype);
    for (int64_t first = 0; first < bytes; first += DF_MIB) {
        const char *piece = (const char *)values.data + first;
        const int64_t size = df_min(DF_MIB + LEAST_BYTES, bytes - first);
        if (memmem(piece, (size_t)size, zeros, sizeof zeros))
            return true;
        df_mapping_pass(piece, size);
    }
    return false;
}

df_status df_latents_check_copy(const df_checkpoint *file, const df_latents *latents,
                                bool allow_zeros, df_error *err)
{
    if (allow_zeros || !df_checkpoint_metadata(file, "ditfuse.format") ||
        !(has_gap(latents->media.video) || has_gap(latents->media.audio)))
        return DF_OK;
    return df_bad_input(err,
                        "%s has a run of zeros, as an unfinished copy leaves it; copy it again. If "
                        "the zeros are meant, pass --allow-zeros",
                        file->path);
}
