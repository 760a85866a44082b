#include "pipeline/film/reel.h"

#include <string.h>

#include "base/spool.h"

#define VERSION_KEY "ditfuse.format_version"
#define COPIED_VALUES 4096 /* at a time */

/* A stream's latents are lines, each of which runs through time. */
typedef struct lines {
    int64_t count, length;
    int64_t step; /* the values of one moment in a line */
    df_array values;
} lines;

static lines lines_of(const df_media *m, df_stream stream)
{
    return stream == DF_STREAM_VIDEO
               ? (lines){DF_VIDEO_CHANNELS, m->size.frames, m->size.height * m->size.width,
                         m->video}
               : (lines){(int64_t)2 * DF_AUDIO_CHANNELS, m->audio_length, 1, m->audio};
}

static int64_t index_of(const lines *l, int64_t line, int64_t moment)
{
    return (line * l->length + moment) * l->step;
}

/* The latent frames, or the audio latents, of a film's first frames. */
static int64_t moments_of(int64_t frames, df_stream stream)
{
    return stream == DF_STREAM_AUDIO ? df_audio_latents(frames)
           : frames                  ? df_latent_frames(frames)
                                     : 0;
}

int64_t df_reel_bytes(const df_media *film)
{
    return 4 * (df_media_values(film, DF_STREAM_VIDEO) + df_media_values(film, DF_STREAM_AUDIO));
}

static df_status map(df_reel *r, df_error *err)
{
    df_media *film = &r->film;
    df_mapping_close(&r->mapping);
    DF_TRY(df_output_map(&r->file, &r->mapping, err));
    r->header_bytes = r->mapping.size - df_reel_bytes(film);
    int64_t stated = 0;
    if (r->header_bytes > (int64_t)sizeof stated)
        memcpy(&stated, r->mapping.data, sizeof stated);
    if (stated <= 0 || stated % 8 || stated != r->header_bytes - (int64_t)sizeof stated)
        return df_bad_input(err, "%s does not have the film's size", r->file.path);
    const float *values = (const float *)(r->mapping.data + r->header_bytes);
    film->video = (df_array){values, DF_F32, df_media_values(film, DF_STREAM_VIDEO)};
    film->audio =
        (df_array){values + film->video.count, DF_F32, df_media_values(film, DF_STREAM_AUDIO)};
    return DF_OK;
}

/* It goes 17 frames at a time, so that it does not depend on how the film was cut. */
static void extend_digest(df_reel *r, int64_t end)
{
    while (r->frames < end) {
        const int64_t next = df_round_frames(r->frames + 1);
        for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
            const lines l = lines_of(&r->film, s);
            const int64_t first = moments_of(r->frames, s), count = moments_of(next, s) - first;
            for (int64_t line = 0; line < l.count; line++)
                r->digest = df_digest_add_passing(
                    r->digest, (const float *)l.values.data + index_of(&l, line, first),
                    4 * count * l.step);
        }
        r->frames = next;
    }
    df_mapping_pass(r->mapping.data, r->mapping.size);
}

static df_reel closed_reel(const df_media *film, df_origin origin)
{
    return (df_reel){.version = df_latents_version(&(df_latents){.origin = origin}),
                     .film = {film->size, film->audio_length}};
}

df_status df_reel_create(const char *path, const df_media *film, df_origin origin, df_reel *out,
                         df_error *err)
{
    *out = closed_reel(film, origin);
    DF_TRY(path ? df_output_open(path, &out->file, err) : df_spool_open(NULL, &out->file, err));
    df_writer writer = {0};
    df_latents_write(&(df_latents){out->film, .origin = origin}, &writer);
    df_writer_metadata(&writer, VERSION_KEY, "0");
    const df_status status = df_writer_write_header(&writer, &out->file, err);
    df_writer_free(&writer);
    DF_TRY(status);
    DF_TRY(df_spool_reserve(&out->file, ftell(out->file.file) + df_reel_bytes(film), err));
    return map(out, err);
}

df_status df_reel_reopen(const char *path, const df_media *film, df_origin origin, int64_t frames,
                         const char *digest, df_reel *out, df_error *err)
{
    *out = closed_reel(film, origin);
    DF_TRY(df_spool_reopen(path, &out->file, err));
    DF_TRY(map(out, err));
    extend_digest(out, frames);
    return strcmp(df_digest_text(&out->digest).text, digest) == 0
               ? DF_OK
               : df_bad_input(err, "%s is damaged: it does not match its checksum", path);
}

void df_reel_close(df_reel *reel)
{
    df_mapping_close(&reel->mapping);
    df_output_close(&reel->file);
    *reel = (df_reel){0};
}

static df_status write_stream(const df_reel *r, const df_film_piece *piece, df_stream s,
                              int64_t end, df_error *err)
{
    const lines from = lines_of(&piece->media, s), to = lines_of(&r->film, s);
    const int64_t first = moments_of(r->frames, s), count = (moments_of(end, s) - first) * to.step;
    const int64_t start = (const uint8_t *)to.values.data - r->mapping.data;
    const int64_t size = df_dtype_size(from.values.dtype);
    for (int64_t line = 0; line < to.count; line++)
        for (int64_t done = 0; done < count; done += COPIED_VALUES) {
            float values[COPIED_VALUES];
            const int64_t some = df_min(COPIED_VALUES, count - done);
            const int64_t at = index_of(&from, line, first - piece->first[s]) + done;
            df_array_read(from.values, at, some, values);
            DF_TRY(df_spool_write(&r->file, start + 4 * (index_of(&to, line, first) + done), values,
                                  4 * some, err));
            if (done / COPIED_VALUES % 64 == 0)
                df_mapping_pass((const char *)from.values.data + at * size, some * size);
        }
    return DF_OK;
}

static df_status mark_full(const df_reel *r, df_error *err)
{
    static const char key[] = "\"" VERSION_KEY "\":\"";
    const uint8_t *at = memmem(r->mapping.data, (size_t)r->header_bytes, key, strlen(key));
    if (!at)
        return df_failed(err, "the header of %s is damaged", r->file.path);
    DF_TRY(df_spool_write(&r->file, at - r->mapping.data + (int64_t)strlen(key),
                          df_format("%d", r->version).text, 1, err));
    return df_spool_sync(&r->file, err);
}

df_status df_reel_append(df_reel *r, const df_film_piece *piece, int64_t end, df_error *err)
{
    DF_TRY(df_reel_check_unchanged(r, err));
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        DF_TRY(write_stream(r, piece, s, end, err));
    DF_TRY(df_spool_sync(&r->file, err));
    if (df_latent_frames(end) == r->film.size.frames)
        DF_TRY(mark_full(r, err));
    DF_TRY(map(r, err));
    extend_digest(r, end);
    return DF_OK;
}

void df_reel_read(const df_reel *r, const df_film_piece *piece, df_stream stream, float *out)
{
    const lines from = lines_of(&r->film, stream), to = lines_of(&piece->media, stream);
    for (int64_t line = 0; line < to.count; line++) {
        const int64_t at = index_of(&from, line, piece->first[stream]);
        df_array_read(from.values, at, to.length * to.step, out + index_of(&to, line, 0));
        df_mapping_pass((const float *)from.values.data + at, 4 * to.length * to.step);
    }
}

df_status df_reel_check_unchanged(const df_reel *r, df_error *err)
{
    return df_mapping_is_spoiled(&r->mapping)
               ? df_failed(err, "%s, which holds the finished windows, has changed during the run",
                           r->file.path)
               : DF_OK;
}
