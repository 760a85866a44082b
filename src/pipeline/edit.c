#include "pipeline/edit.h"

#include <inttypes.h>
#include <math.h>

#include "media/excerpt.h"
#include "media/mask.h"

/* That rounding a canvas's sides can change an aspect ratio by. */
#define ASPECT_TOLERANCE 0.03
#define ARENA_SLACK DF_KIB

static df_status check_combination(const df_options *o, df_error *err)
{
    const bool has_mask = df_source_is_given(&o->mask);
    if (!df_source_is_given(&o->video))
        return has_mask ? df_bad_input(err, "--mask does not apply without --video")
                        : df_options_refuse(o, "strength video-sound", "without --video", err);
    if (!has_mask && o->strength < 0)
        return df_bad_input(err, "--video needs --mask FILE, whose white is regenerated, or "
                                 "--strength X, from 0 to 1; a film to imitate is a --ref-video");
    return df_options_refuse(o, df_source_is_given(&o->audio) ? "video-sound" : "", "with --audio",
                             err);
}

/* A file is a film only if it has several frames, since ffmpeg opens some stills as films. */
static df_status probe_mask(df_fitter f, const df_source *source, df_probed_source *out)
{
    f.name = "the mask";
    if (!source->path)
        return df_source_probe(
            f, source, source->pictures.count > 1 ? DF_REFERENCE_VIDEO : DF_REFERENCE_IMAGE, out);
    df_probed_source film;
    const df_status as_film = df_source_probe(f, source, DF_REFERENCE_VIDEO, &film);
    const bool moves = film.info.has_picture && !film.info.is_still;
    df_fitter quiet = f;
    quiet.err = moves ? NULL : f.err;
    if (as_film != DF_OK || film.info.frames == 1) {
        const df_status as_still = df_source_probe(quiet, source, DF_REFERENCE_IMAGE, out);
        if (as_still == DF_OK && as_film != DF_OK && out->info.is_animated)
            return as_film; /* its first frame would pass for the whole mask */
        if (as_still == DF_OK || !moves)
            return as_still;
    }
    *out = film;
    return as_film;
}

df_status df_edit_probe(const df_options *o, df_fitter f, df_edit *out)
{
    *out = (df_edit){.strength = o->strength < 0 ? 1 : (float)o->strength};
    DF_TRY(check_combination(o, f.err));
    if (!df_source_is_given(&o->video) && !df_source_is_given(&o->audio))
        return DF_OK;
    df_probed_source *sources = df_arena_new(f.arena, df_probed_source, 3);
    if (!sources)
        return df_out_of_memory(f.err);
    if (df_source_is_given(&o->video)) {
        f.name = "the video";
        DF_TRY(df_source_probe(f, &o->video, DF_REFERENCE_VIDEO, &sources[0]));
        out->film = &sources[0];
        out->soundtrack = sources[0].info.has_sound && o->video_sound == 0 ? out->film : NULL;
    }
    if (df_source_is_given(&o->mask)) {
        DF_TRY(probe_mask(f, &o->mask, &sources[1]));
        out->mask = &sources[1];
    }
    if (df_source_is_given(&o->audio)) {
        f.name = "the audio";
        DF_TRY(df_source_probe(f, &o->audio, DF_REFERENCE_AUDIO, &sources[2]));
        if (sources[2].info.samples <= 0)
            return df_bad_input(f.err, "%s: its sound is empty", df_source_name(&sources[2]));
        out->soundtrack = &sources[2];
    }
    return DF_OK;
}

/* A sound's last part of a frame does not count: encoders pad by about that much. */
int64_t df_edit_frames(const df_edit *e)
{
    if (e->film)
        return e->film->info.frames;
    return e->soundtrack ? df_max(e->soundtrack->info.samples * DF_FRAME_RATE / DF_SAMPLE_RATE, 1)
                         : 0;
}

void df_edit_choose_canvas(const df_edit *e, int64_t *width, int64_t *height)
{
    if (!e->film || e->film->info.width * e->film->info.height > DF_LARGEST_CANVAS_AREA)
        return;
    *width = df_round_side(e->film->info.width);
    *height = df_round_side(e->film->info.height);
}

static bool has_shape(const df_media_info *info, int64_t width, int64_t height)
{
    return fabs(log((double)(info->width * height) / (double)(info->height * width))) <=
           ASPECT_TOLERANCE;
}

/* Rounds up to where a latent frame ends. */
static int64_t end_of_latent(int64_t frames)
{
    int64_t latents = frames / 17 * 5;
    while (df_pixel_frames(latents) < frames)
        latents++;
    return df_pixel_frames(latents);
}

/* Of a clip's `frames`, the source gives the first `covered`. */
static void announce_frames(const df_probed_source *source, int64_t frames, int64_t covered,
                            const df_observer *observer)
{
    const int64_t own = source->info.frames;
    df_text rule = {""};
    if (own > frames)
        rule = df_format("its first %" PRId64 " are used", frames);
    if (own < covered)
        rule = df_format("its last is held for %" PRId64 " more", covered - own);
    if (covered < frames)
        df_text_list_add(
            &rule, df_format("the clip's last %" PRId64 " are generated", frames - covered).text);
    if (own != frames)
        df_note(observer, DF_NOTE_INFO, "%s: has %" PRId64 " frames at 24 a second: %s",
                df_source_name(source), own, rule.text);
}

static void announce_sound(const df_edit *e, int64_t frames, const df_observer *observer)
{
    if (!e->soundtrack) {
        df_note(observer, DF_NOTE_INFO, "sound: generated, %s %s",
                e->film->info.has_sound ? "in place of that of" : "as there is none in",
                df_source_name(e->film));
        return;
    }
    const double own = (double)df_max(e->soundtrack->info.samples, 0) / DF_SAMPLE_RATE,
                 clip = (double)frames / DF_FRAME_RATE;
    df_text fitted = {""};
    if (fabs(own - clip) * DF_FRAME_RATE >= 1)
        fitted = df_format("; its %.2f s are %s the clip's %.2f s", own,
                           own > clip ? "cut to" : "followed by silence up to", clip);
    df_note(observer, DF_NOTE_INFO, "sound: that of %s is kept%s%s", df_source_name(e->soundtrack),
            fitted.text, e->soundtrack == e->film ? " (--video-sound new generates another)" : "");
}

df_status df_edit_announce(const df_edit *e, df_pictures clip, const df_observer *observer,
                           df_error *err)
{
    const df_media_info *mask = e->mask ? &e->mask->info : NULL;
    if (mask && !has_shape(mask, e->film->info.width, e->film->info.height) &&
        !has_shape(mask, clip.width, clip.height))
        return df_bad_input(err,
                            "%s is %" PRId64 "x%" PRId64 ", but a mask needs the shape of its "
                            "film, which is %" PRId64 "x%" PRId64
                            "; any size of that shape will do",
                            df_source_name(e->mask), mask->width, mask->height, e->film->info.width,
                            e->film->info.height);
    if (e->film)
        announce_frames(e->film, clip.count,
                        df_min(end_of_latent(e->film->info.frames), clip.count), observer);
    if (mask && e->mask->kind == DF_REFERENCE_VIDEO)
        announce_frames(e->mask, clip.count, clip.count, observer);
    if (df_edit_is_given(e))
        announce_sound(e, clip.count, observer);
    return DF_OK;
}

static df_range sound_range(const df_edit *e)
{
    return (df_range){df_audio_latents(e->first_frame) * DF_SAMPLES_PER_LATENT, e->sound.samples};
}

void df_edit_place(df_edit *e, int64_t first_frame, df_pictures clip)
{
    const int64_t latents =
        df_audio_latents(first_frame + clip.count) - df_audio_latents(first_frame);
    e->first_frame = first_frame;
    if (e->film) {
        e->pictures = (df_pictures){clip.count, clip.height, clip.width};
        e->masks[DF_STREAM_VIDEO] = df_mask_expected(e->mask ? 0 : e->strength);
    }
    if (e->soundtrack) {
        e->sound = (df_sound){latents * DF_SAMPLES_PER_LATENT};
        e->masks[DF_STREAM_AUDIO] = df_mask_expected(0);
    }
}

static df_film_excerpt film_excerpt(const df_edit *e)
{
    return (df_film_excerpt){e->film, e->first_frame, e->pictures};
}

static df_film_excerpt mask_excerpt(const df_edit *e)
{
    df_film_excerpt excerpt = {e->mask, e->first_frame, e->pictures, e->mask->source.path != NULL};
    if (e->mask->kind == DF_REFERENCE_IMAGE)
        excerpt.size.count = 1;
    return excerpt;
}

static df_latent_size latent_size(const df_edit *e)
{
    return (df_latent_size){df_latent_frames(e->pictures.count),
                            e->pictures.height / DF_PIXELS_PER_LATENT,
                            e->pictures.width / DF_PIXELS_PER_LATENT};
}

static int64_t mask_values(const df_edit *e, df_stream stream)
{
    const df_shape shape =
        df_mask_shape(stream, latent_size(e), e->sound.samples / DF_SAMPLES_PER_LATENT);
    return df_shape_count(&shape);
}

df_source_memory df_edit_memory(const df_edit *e)
{
    const df_source_memory none = {0};
    const df_source_memory mask = e->mask ? df_film_excerpt_measure(mask_excerpt(e)) : none;
    const df_source_memory film = e->film ? df_film_excerpt_measure(film_excerpt(e)) : none;
    const df_source_memory sound =
        e->soundtrack ? df_sound_excerpt_measure(e->soundtrack, sound_range(e)) : none;
    /* The mask's pixels are gone before the film's come. */
    df_source_memory all = {film.kept + sound.kept,
                            df_max(df_max(film.transient, sound.transient),
                                   mask.kept + mask.transient - film.kept - sound.kept)};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        if (e->masks[s].is_set)
            all.kept += mask_values(e, s) * (int64_t)sizeof(float) + ARENA_SLACK;
    return all;
}

static df_status read_mask(const df_edit *e, df_fitter f, float *cells, df_mask_reading *reading)
{
    const df_film_excerpt excerpt = mask_excerpt(e);
    df_mask_pictures mask = {.keeps_alpha = excerpt.keeps_alpha};
    int64_t own = 0;
    f.name = df_source_name(e->mask);
    DF_TRY(df_film_excerpt_read(f, excerpt, &mask.pictures, &own));
    DF_TRY(df_mask_examine(f, mask, reading));
    df_mask_cells(mask, *reading, latent_size(e).frames, cells);
    return DF_OK;
}

static bool are_all(const float *cells, int64_t count, float value)
{
    while (count > 0 && cells[count - 1] == value)
        count--;
    return count == 0;
}

df_status df_edit_check_marks(const df_edit *e, df_error *err)
{
    if (!e->marks.is_painted)
        return df_bad_input(err,
                            "%s: is transparent all over, which could mean all or nothing; save it "
                            "as white (regenerate) on black (keep)",
                            df_source_name(e->mask));
    if (e->marks.by_holes && e->marks.by_white)
        return df_bad_input(err,
                            "%s: is transparent in some windows, and only white in others, so what "
                            "it regenerates is in doubt; save it as white on black",
                            df_source_name(e->mask));
    if (!e->marks.by_holes && !e->marks.by_white)
        return df_bad_input(err,
                            "%s: has no white in the clip's frames, so it would regenerate "
                            "nothing; a mask of 0 and 1 must be scaled up to white. To keep the "
                            "whole picture, give --strength 0 in its place",
                            df_source_name(e->mask));
    return DF_OK;
}

static df_status fill_cells(df_edit *e, df_fitter f, float *cells)
{
    const int64_t count = mask_values(e, DF_STREAM_VIDEO);
    df_mask_reading reading = {0};
    if (e->mask) {
        df_arena scratch = {0};
        f.arena = &scratch;
        const df_status status = read_mask(e, f, cells, &reading);
        df_arena_free(&scratch);
        DF_TRY(status);
        const bool marks = !are_all(cells, count, 0);
        e->marks = (df_mask_marks){marks && reading.by_holes, marks && !reading.by_holes,
                                   !reading.is_blank};
        if (!e->is_window || e->mask->kind != DF_REFERENCE_VIDEO)
            DF_TRY(df_edit_check_marks(e, f.err));
    }
    int64_t changed = 0;
    for (int64_t i = 0; i < count; i++) {
        cells[i] = e->mask ? cells[i] * e->strength : e->strength;
        changed += cells[i] > 0;
    }
    if (e->mask)
        df_note(f.observer, DF_NOTE_INFO, "%s: what is %s is regenerated: %.3g%% of the picture%s",
                df_source_name(e->mask), reading.by_holes ? "transparent" : "white",
                100 * (double)changed / (double)count,
                reading.is_soft ? ", with what is in between changed in part" : "");
    return DF_OK;
}

/* If nothing of it is kept, the clip is the very one that has no source. */
static df_status read_film(df_edit *e, df_fitter f)
{
    const df_latent_size size = latent_size(e);
    const int64_t each = size.height * size.width, count = size.frames * each;
    float *cells = df_arena_new(f.arena, float, count);
    int64_t own = 0;
    if (!cells)
        return df_out_of_memory(f.err);
    DF_TRY(fill_cells(e, f, cells));
    if (!are_all(cells, count, 1))
        DF_TRY(df_film_excerpt_read(f, film_excerpt(e), &e->pictures, &own));
    for (int64_t i = 0; i < count; i++)
        if (df_pixel_frames(i / each) >= own)
            cells[i] = 1;
    if (are_all(cells, count, 0) && e->soundtrack && !e->is_window)
        return df_bad_input(f.err,
                            "nothing would be regenerated: --strength is 0, and the sound is "
                            "kept too. --video-sound new gives the film a new sound");
    e->masks[DF_STREAM_VIDEO] =
        own ? df_mask_of((df_array){cells, DF_F32, count}, size.width) : (df_mask){0};
    if (!own)
        e->pictures = (df_pictures){0};
    return DF_OK;
}

static df_status read_sound(df_edit *e, df_fitter f)
{
    const int64_t count = mask_values(e, DF_STREAM_AUDIO);
    const float *zeros = df_arena_new(f.arena, float, count);
    if (!zeros)
        return df_out_of_memory(f.err);
    e->masks[DF_STREAM_AUDIO] = df_mask_of((df_array){zeros, DF_F32, count}, 0);
    return df_sound_excerpt_read(f, e->soundtrack, sound_range(e), &e->sound);
}

df_status df_edit_read(df_edit *e, df_fitter f)
{
    if (e->film)
        DF_TRY(read_film(e, f));
    return e->soundtrack ? read_sound(e, f) : DF_OK;
}

df_digest df_edit_mask_digest(const df_edit *e)
{
    const df_array cells = e->masks[DF_STREAM_VIDEO].values;
    return df_digest_add((df_digest){{0}}, cells.data, cells.count * (int64_t)sizeof(float));
}

df_digest df_edit_digest(df_digest digest, const df_edit *e)
{
    if (e->pictures.count) {
        const df_digest mask = df_edit_mask_digest(e);
        digest = df_digest_add(df_pictures_digest(df_digest_add_text(digest, "video"), e->pictures),
                               &mask, sizeof mask);
    }
    return e->sound.samples ? df_sound_digest(df_digest_add_text(digest, "audio"), e->sound)
                            : digest;
}
