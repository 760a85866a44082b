#include "media/source.h"

#include <inttypes.h>

#include "media/input.h"
#include "media/resize.h"

/* Refuses what would be passed over, as well as what is malformed. */
static df_status check(df_fitter f, const df_source *source, df_reference_kind kind)
{
    const df_pictures *p = &source->pictures;
    const df_audio *a = &source->audio;
    const bool has_pictures = p->rgb || p->count, has_audio = a->values || a->samples;
    if (source->path)
        return has_pictures || has_audio
                   ? df_bad_input(f.err, "%s: give a path or values, not both", f.name)
                   : DF_OK;
    if (has_pictures == (kind == DF_REFERENCE_AUDIO) ||
        (kind != DF_REFERENCE_VIDEO && has_audio == has_pictures))
        return df_bad_input(f.err, "%s: needs %s", f.name,
                            (const char *[]){[DF_REFERENCE_IMAGE] = "a picture and no audio",
                                             [DF_REFERENCE_VIDEO] = "pictures",
                                             [DF_REFERENCE_AUDIO] = "audio and no pictures"}[kind]);
    if (has_pictures &&
        (!p->rgb || p->count < 1 || p->width < 1 || p->height < 1 ||
         p->width > DF_MAX_PIXELS / p->height || (kind == DF_REFERENCE_IMAGE && p->count != 1)))
        return df_bad_input(f.err,
                            "%s: has %" PRId64 " pictures of %" PRId64 "x%" PRId64
                            ", but needs %s of at most %d megapixels",
                            f.name, p->rgb ? p->count : 0, p->width, p->height,
                            kind == DF_REFERENCE_IMAGE ? "one" : "frames", DF_MAX_PIXELS / 1000000);
    if (has_audio && (!a->values || a->samples < 1 || a->channels < 1 || a->channels > 2 ||
                      a->rate < DF_MIN_SAMPLE_RATE || a->rate > DF_MAX_SAMPLE_RATE))
        return df_bad_input(f.err,
                            "%s: has %d channels of %" PRId64
                            " samples at %d Hz, but needs 1 or 2 channels at %d to %d Hz",
                            f.name, a->channels, a->values ? a->samples : 0, a->rate,
                            DF_MIN_SAMPLE_RATE, DF_MAX_SAMPLE_RATE);
    return DF_OK;
}

df_status df_source_size(df_fitter f, const df_source *source, int64_t *width, int64_t *height)
{
    df_media_info info = {.width = source->pictures.width, .height = source->pictures.height};
    DF_TRY(check(f, source, DF_REFERENCE_IMAGE));
    if (source->path)
        DF_TRY(df_media_probe(source->path, &info, f.err));
    *width = info.width;
    *height = info.height;
    return DF_OK;
}

df_status df_source_keyframe(df_fitter f, const df_source *source, int64_t width, int64_t height,
                             bool cover, df_pictures *out)
{
    DF_TRY(check(f, source, DF_REFERENCE_IMAGE));
    return source->path ? df_load_keyframe(source->path, width, height, cover, f.arena, f.observer,
                                           out, f.err)
                        : df_fit_picture(f, source->pictures, width, height, cover, out);
}

static df_status fit_film(df_fitter f, df_pictures given, int64_t max_frames, df_pictures *out)
{
    df_pictures film = {df_min(given.count, max_frames)};
    DF_TRY(df_film_reference_size(f, given.width, given.height, &film));
    DF_TRY(df_check_film_reference(f, film, given.count));
    const int64_t bytes = film.width * film.height * 3;
    uint8_t *rgb = df_arena_alloc(f.arena, film.count, (size_t)bytes);
    if (!rgb)
        return df_out_of_memory(f.err);
    for (int64_t i = 0; i < film.count; i++) {
        const df_pictures frame = {1, given.height, given.width,
                                   given.rgb + i * given.height * given.width * 3};
        DF_TRY(df_report_progress(
            f.observer, (df_progress){"reading a reference", 0, 0, (double)i / (double)film.count},
            f.err));
        DF_TRY(
            df_resize(frame, DF_FILTER_LANCZOS, film.width, film.height, rgb + i * bytes, f.err));
    }
    film.rgb = rgb;
    *out = film;
    return DF_OK;
}

static df_status fit_audio(df_fitter f, df_audio audio, int64_t max_frames, df_sound *out)
{
    const int64_t samples = df_min(audio.samples, df_sound_reference_limit(max_frames, audio.rate));
    df_arena scratch = {0};
    float *pairs = df_arena_new(&scratch, float, 2 * samples);
    if (!pairs)
        return df_out_of_memory(f.err);
    for (int64_t i = 0; i < 2 * samples; i++)
        pairs[i] = audio.values[i % audio.channels * audio.samples + i / 2];
    if (samples < audio.samples)
        df_note(f.observer, DF_NOTE_INFO, "%s: using the first %.2f s of its %.2f s of sound",
                f.name, (double)samples / audio.rate, (double)audio.samples / audio.rate);
    const df_status status = df_fit_sound(f, pairs, samples, audio.rate, out);
    df_arena_free(&scratch);
    return status;
}

df_status df_source_reference(df_fitter f, const df_reference *reference, int64_t max_frames,
                              df_pictures *pictures, df_sound *sound)
{
    const df_source *s = &reference->source;
    DF_TRY(check(f, s, reference->kind));
    if (reference->kind == DF_REFERENCE_IMAGE)
        return s->path ? df_load_image_reference(s->path, f.arena, f.observer, pictures, f.err)
                       : df_fit_image_reference(f, s->pictures, pictures);
    if (s->path && reference->kind == DF_REFERENCE_VIDEO)
        return df_load_video_reference(s->path, max_frames, f.arena, f.observer, pictures, sound,
                                       f.err);
    if (s->path)
        return df_load_sound_reference(s->path, max_frames, f.arena, f.observer, sound, f.err);
    if (reference->kind == DF_REFERENCE_VIDEO)
        DF_TRY(fit_film(f, s->pictures, max_frames, pictures));
    return s->audio.values ? fit_audio(f, s->audio, max_frames, sound) : DF_OK;
}
