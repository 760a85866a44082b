#include "media/source.h"

#include <inttypes.h>

#include "media/resample.h"
#include "media/rows.h"
#include "media/vips.h"

#define ARENA_SLACK DF_KIB /* for its blocks' headers */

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

const char *df_source_name(const df_probed_source *s)
{
    return s->source.path ? s->source.path : s->label.text;
}

df_status df_source_probe(df_fitter f, const df_source *source, df_reference_kind kind,
                          df_probed_source *out)
{
    const df_pictures *p = &source->pictures;
    const df_audio *a = &source->audio;
    *out = (df_probed_source){*source, kind, df_format("%s", f.name)};
    DF_TRY(check(f, source, kind));
    f.name = df_source_name(out);
    if (source->path)
        return df_media_probe(f, kind, &out->info);
    out->info = (df_media_info){.has_picture = p->rgb != NULL,
                                .has_sound = a->values != NULL,
                                .width = p->width,
                                .height = p->height,
                                .frames = p->count,
                                .samples = a->values ? df_resampled_count(a->samples, a->rate) : 0,
                                .picture = {p->width, p->height},
                                .sound.rate = a->rate};
    return DF_OK;
}

df_status df_source_probe_any(df_fitter f, const df_source *source, df_probed_source *out)
{
    const bool has_audio = source->audio.values || source->audio.samples;
    const int64_t count = source->pictures.count;
    if (!df_source_is_given(source))
        return df_bad_input(f.err, "%s: needs a path, pictures or audio", f.name);
    if (!source->path)
        return df_source_probe(f, source,
                               !count && !source->pictures.rgb ? DF_REFERENCE_AUDIO
                               : count == 1 && !has_audio      ? DF_REFERENCE_IMAGE
                                                               : DF_REFERENCE_VIDEO,
                               out);
    *out = (df_probed_source){*source};
    DF_TRY(check(f, source, out->kind));
    f.name = source->path;
    return df_media_probe_any(f, &out->kind, &out->info);
}

/* At the model's rate. */
static int64_t most_samples(const df_media_info *info, int64_t max_frames)
{
    return df_resampled_count(df_sound_reference_limit(max_frames, info->sound.rate),
                              info->sound.rate);
}

static bool gives_sound(const df_probed_source *s)
{
    return s->kind != DF_REFERENCE_IMAGE && s->info.has_sound;
}

int64_t df_source_samples(const df_probed_source *s, int64_t max_frames)
{
    return gives_sound(s) ? df_max(1, df_min(s->info.samples, most_samples(&s->info, max_frames)))
                          : 0;
}

/* A second more, since a file's probed length may be slightly off. */
int64_t df_source_sound_frames(const df_probed_source *s)
{
    return df_max(s->info.samples, 0) * DF_FRAME_RATE / DF_SAMPLE_RATE + DF_FRAME_RATE;
}

static int64_t sound_frames(const df_fitted *fitted)
{
    return fitted->sound_frames ? fitted->sound_frames : fitted->max_frames;
}

df_status df_source_size_reference(const df_probed_source *s, int64_t max_frames, df_fitted *out,
                                   df_error *err)
{
    const df_media_info *info = &s->info;
    const df_fitter f = {df_source_name(s), .err = err};
    *out = (df_fitted){.max_frames = max_frames};
    out->sound.samples = df_source_samples(s, max_frames);
    if (s->kind == DF_REFERENCE_AUDIO)
        return DF_OK;
    if (s->kind == DF_REFERENCE_IMAGE)
        return df_image_reference_size(f, info->width, info->height, &out->pictures);
    /* Whether a file has too few frames shows for certain only when it is read. */
    out->pictures.count = df_min(df_max(info->frames, DF_MIN_FILM_FRAMES), max_frames);
    return df_film_reference_size(f, info->width, info->height, &out->pictures);
}

static int64_t room_in_frames(const df_probed_source *s, const df_fitted *fitted)
{
    const bool uncertain = s->kind == DF_REFERENCE_VIDEO && s->source.path;
    return uncertain ? df_min(fitted->pictures.count + DF_FRAME_COUNT_ERROR, fitted->max_frames)
                     : fitted->pictures.count;
}

static df_scaling scaling_of(const df_probed_source *s, const df_fitted *fitted)
{
    const df_picture_track *from = &s->info.picture;
    const bool is_film = s->kind == DF_REFERENCE_VIDEO; /* whose pixels need not be square */
    return (df_scaling){from->width,
                        from->height,
                        fitted->pictures.width,
                        fitted->pictures.height,
                        fitted->cover,
                        DF_FILTER_LANCZOS,
                        from->orientation,
                        fitted->keeps_alpha,
                        fitted->cuts_first,
                        is_film ? (double)(s->info.width * from->height) /
                                      (double)(s->info.height * from->width)
                                : 1};
}

int64_t df_sources_library_bytes(const df_probed_source *sources, int count)
{
    for (int i = 0; i < count; i++)
        if (sources[i].kind == DF_REFERENCE_IMAGE && sources[i].source.path)
            return DF_VIPS_RESIDENT_BYTES;
    return 0;
}

df_source_memory df_source_measure(const df_probed_source *s, const df_fitted *fitted)
{
    const df_media_info *info = &s->info;
    const df_pictures *to = &fitted->pictures;
    df_source_memory memory = {room_in_frames(s, fitted) * to->height * to->width * 3 + ARENA_SLACK,
                               info->decoder_bytes};
    if (to->count)
        memory.transient += df_rows_bytes(scaling_of(s, fitted));
    if (gives_sound(s)) {
        const int64_t pair = 2 * sizeof(float);
        memory.kept += pair * most_samples(info, sound_frames(fitted));
        memory.transient += pair * df_sound_reference_limit(sound_frames(fitted), info->sound.rate);
    }
    return memory;
}

static df_status scale_given(df_fitter f, df_pictures given, df_scaling to, int64_t count,
                             uint8_t *rgb)
{
    for (int64_t i = 0; i < count; i++) {
        const df_pictures frame = {1, given.height, given.width,
                                   given.rgb + i * given.height * given.width * 3};
        DF_TRY(df_resize_as(frame, to, rgb + i * to.height * to.width * 3, f.err));
        if (count > 1)
            DF_TRY(df_report_progress(
                f.observer, (df_progress){"reading a reference", 0, 0, (double)i / (double)count},
                f.err));
    }
    return DF_OK;
}

static df_status fit_audio(df_fitter f, const df_probed_source *s, df_fitted *fitted)
{
    const df_audio audio = s->source.audio;
    const int64_t first = s->info.skipped_frames / DF_FRAME_RATE * audio.rate;
    const int64_t samples =
        df_min(audio.samples - first, df_sound_reference_limit(sound_frames(fitted), audio.rate));
    df_arena scratch = {0};
    float *pairs = df_arena_new(&scratch, float, 2 * samples);
    if (!pairs)
        return df_out_of_memory(f.err);
    for (int64_t i = 0; i < 2 * samples; i++)
        pairs[i] = audio.values[i % audio.channels * audio.samples + first + i / 2];
    if (samples < audio.samples && !fitted->is_excerpt)
        df_note(f.observer, DF_NOTE_INFO, "%s: using the first %.2f s of its %.2f s of sound",
                f.name, (double)samples / audio.rate, (double)audio.samples / audio.rate);
    const df_status status = df_fit_sound(f, pairs, samples, audio.rate, &fitted->sound);
    df_arena_free(&scratch);
    return status;
}

static df_status read_pictures(df_fitter f, const df_probed_source *s, df_fitted *fitted)
{
    const df_scaling scaling = scaling_of(s, fitted);
    df_pictures *to = &fitted->pictures;
    to->count = room_in_frames(s, fitted);
    uint8_t *rgb = df_arena_alloc(f.arena, to->count, (size_t)(to->height * to->width * 3));
    if (!rgb)
        return df_out_of_memory(f.err);
    to->rgb = rgb;
    if (!s->source.path) {
        to->count = df_min(to->count, s->info.frames);
        df_pictures given = s->source.pictures;
        given.rgb += s->info.skipped_frames * given.height * given.width * 3;
        DF_TRY(scale_given(f, given, scaling, to->count, rgb));
    } else if (s->kind == DF_REFERENCE_IMAGE) {
        DF_TRY(df_read_still(f, &s->info, scaling, rgb));
    } else {
        DF_TRY(df_read_film(f, &s->info, scaling, to->count < fitted->max_frames, rgb, &to->count));
    }
    if (s->kind == DF_REFERENCE_VIDEO && !fitted->is_excerpt)
        return df_check_film_reference(f, *to, s->info.frames);
    df_note_scaling(f, s->info.width, s->info.height, scaling);
    return DF_OK;
}

df_status df_source_read(const df_probed_source *s, df_arena *arena, const df_observer *observer,
                         df_fitted *fitted, df_error *err)
{
    const df_fitter f = {df_source_name(s), arena, observer, err};
    const df_source *given = &s->source;
    if (s->kind != DF_REFERENCE_AUDIO)
        DF_TRY(read_pictures(f, s, fitted));
    if (!gives_sound(s))
        return DF_OK;
    df_media_info info = s->info;
    if (fitted->is_excerpt)
        info.samples = df_min(info.samples, most_samples(&info, sound_frames(fitted)));
    return given->path ? df_read_sound(f, &info, sound_frames(fitted), &fitted->sound)
                       : fit_audio(f, s, fitted);
}
