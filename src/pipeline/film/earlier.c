#include "pipeline/film/earlier.h"

#include <inttypes.h>

#include "base/host.h"
#include "formats/fingerprint.h"
#include "media/excerpt.h"
#include "models/file_kind.h"

#define NAME "the film to extend"

static df_status refuse_short(const char *name, int64_t frames, df_error *err)
{
    return df_bad_input(err,
                        "%s has %" PRId64 " frame%s at 24 a second, and --extend needs at least "
                        "%d; give a picture with --first-frame",
                        name, frames, frames == 1 ? "" : "s", DF_MIN_FILM_FRAMES);
}

static df_status take_latents(df_earlier *e, const df_options *o, const df_observer *observer,
                              df_error *err)
{
    const char *path = e->tensors.path;
    df_latents found;
    DF_TRY(df_latents_read(&e->tensors, &found, err));
    DF_TRY(df_latents_check_copy(&e->tensors, &found, o->allow_zeros, err));
    if (found.step < found.steps || found.window)
        return df_bad_input(err,
                            "%s is the state of a run that is not finished; finish it by running "
                            "its command again, with --save-latents",
                            path);
    const df_media *m = &found.media;
    if (m->size.frames == 1)
        return refuse_short(path, 1, err);
    e->frames = df_pixel_frames(m->size.frames);
    if (m->size.frames % 5 != 2 || m->size.height % 2 || m->size.width % 2 ||
        (m->audio_length && m->audio_length != df_audio_latents(e->frames)))
        return df_bad_input(err,
                            "%s has video of %s and %" PRId64
                            " audio latents, but a clip has 5k + 2 latent frames with even sides, "
                            "and 40 audio latents a second",
                            path, df_stored_text(df_checkpoint_find(&e->tensors, "video")).text,
                            m->audio_length);
    e->latents = *m;
    e->width = m->size.width * DF_PIXELS_PER_LATENT;
    e->height = m->size.height * DF_PIXELS_PER_LATENT;
    e->has_sound = m->audio_length > 0;
    e->identity.digest = df_latents_digest(m);
    df_note(observer, DF_NOTE_INFO, "%s: going on from the latents of its %" PRId64 " frames", path,
            e->frames);
    if (found.sound.count && !df_source_is_given(&o->audio))
        df_note(observer, DF_NOTE_WARNING,
                "%s was made with a given sound, of which the output gets only what the audio "
                "latents hold; give --audio again to keep the sound itself",
                path);
    return DF_OK;
}

static df_status raw_clip_source(const df_checkpoint *file, df_source *out, df_error *err)
{
    const df_stored *frames = df_checkpoint_find(file, "frames");
    const df_stored *sound = df_checkpoint_find(file, "waveform");
    if (!frames || frames->array.dtype != DF_U8 || frames->shape.rank != 4 ||
        frames->shape.dims[3] != 3 ||
        (sound && (sound->array.dtype != DF_F32 || sound->shape.rank != 2 ||
                   sound->shape.dims[0] != 2 || (uintptr_t)sound->array.data % sizeof(float))))
        return df_bad_input(err,
                            "%s: a raw clip has frames, U8 [F, H, W, 3], and waveform, F32 [2, N]",
                            file->path);
    const int64_t *dims = frames->shape.dims;
    *out = (df_source){.pictures = {dims[0], dims[1], dims[2], frames->array.data}};
    if (sound)
        out->audio = (df_audio){2, DF_SAMPLE_RATE, sound->shape.dims[1], sound->array.data};
    return DF_OK;
}

/* A file's probed count is only about right, so its end is decoded, and all before it on the way.
 */
static df_status count_frames(const df_probed_source *source, df_fitter f, int64_t *out)
{
    *out = source->info.frames;
    if (!source->source.path)
        return DF_OK;
    const df_film_excerpt end = {
        source, df_max(*out - DF_FRAME_RATE, 0), {(int64_t)2 * DF_FRAME_RATE, 32, 32}};
    const int64_t needed = df_film_excerpt_measure(end).transient;
    if (needed > f.budget)
        return df_over_budget(f.err,
                              "not enough memory: the budget (--max-memory, by default what is "
                              "free) is %s, and reading %s takes %s",
                              df_format_bytes(f.budget).text, f.name, df_format_bytes(needed).text);
    df_arena scratch = {0};
    df_pictures unused;
    int64_t own = 0;
    /* What it would say of the scaling is not about the clip. */
    const df_observer quiet = {f.observer->user, f.observer->progress};
    f.observer = &quiet;
    f.arena = &scratch;
    const df_status status = df_film_excerpt_read(f, end, &unused, &own);
    df_arena_free(&scratch);
    DF_TRY(status);
    if (own == 0 || own == end.size.count)
        return df_bad_input(f.err, "%s: is not as long as its timestamps say; save a fresh copy",
                            f.name);
    *out = end.first + own;
    return DF_OK;
}

/* The film goes on from its end, so what does not fit is dropped from its start. */
static df_status take_frames(df_earlier *e, df_fitter f, const df_source *source)
{
    int64_t count = 0;
    const df_status probed = df_source_probe(f, source, DF_REFERENCE_VIDEO, &e->source);
    if (e->source.info.is_still)
        return refuse_short(f.name, 1, f.err);
    DF_TRY(probed);
    DF_TRY(count_frames(&e->source, f, &count));
    const char *name = df_source_name(&e->source);
    if (count < DF_MIN_FILM_FRAMES)
        return refuse_short(name, count, f.err);
    e->width = e->source.info.width;
    e->height = e->source.info.height;
    e->dropped = (count - 5) % 17;
    e->frames = count - e->dropped;
    e->has_sound = e->source.info.has_sound;
    DF_TRY(df_source_identify(&e->source, &e->identity, f.err));
    const df_text cut =
        df_format(", without its first %" PRId64 ", which leaves 17k + 5", e->dropped);
    df_note(f.observer, DF_NOTE_INFO,
            "%s: going on from its %" PRId64 " frames at 24 a second%s. They are encoded anew, "
            "which a clip's saved latents would spare",
            name, count, e->dropped ? cut.text : "");
    return DF_OK;
}

static df_status open_given(const df_options *o, const df_observer *observer, df_earlier *e,
                            df_error *err)
{
    df_source source = o->extend;
    const df_fitter f = {source.path ? source.path : NAME, NULL, observer, err,
                         o->max_memory ? o->max_memory : df_host_available_memory()};
    const df_file_kind kind = source.path ? df_file_kind_of(source.path) : DF_FILE_NONE;
    if (source.pictures.rgb || source.audio.values ||
        (kind != DF_FILE_LATENTS && kind != DF_FILE_STATE && kind != DF_FILE_RAW_CLIP &&
         !(source.path && df_ends_with(source.path, ".safetensors"))))
        return take_frames(e, f, &source);
    DF_TRY(df_checkpoint_open(source.path, observer, &e->tensors, err));
    if (kind != DF_FILE_RAW_CLIP)
        return take_latents(e, o, observer, err);
    DF_TRY(raw_clip_source(&e->tensors, &source, err));
    return take_frames(e, f, &source);
}

df_status df_earlier_open(const df_options *o, const df_observer *observer, df_earlier *out,
                          df_error *err)
{
    *out = (df_earlier){0};
    if (!df_source_is_given(&o->extend))
        return DF_OK;
    if (df_source_is_given(&o->first_frame))
        return df_bad_input(err, "--first-frame does not apply with --extend, whose film has one");
    DF_TRY(open_given(o, observer, out, err));
    if (!out->has_sound && !df_source_is_given(&o->audio))
        df_note(observer, DF_NOTE_INFO, NAME " has no sound, so its part of the result is silent");
    return DF_OK;
}

void df_earlier_close(df_earlier *e)
{
    df_checkpoint_close(&e->tensors);
    *e = (df_earlier){0};
}

void df_earlier_release(const df_earlier *e)
{
    for (int i = 0; i < e->tensors.file_count; i++)
        df_mapping_pass(e->tensors.files[i].mapping.data, e->tensors.files[i].mapping.size);
}

df_status df_earlier_check_unchanged(const df_earlier *e, df_error *err)
{
    DF_TRY(df_checkpoint_check_unchanged(&e->tensors, err));
    return df_source_check_unchanged(&e->identity, err);
}

df_status df_earlier_check_canvas(const df_earlier *e, const df_options *o, df_error *err)
{
    if ((!o->width || df_round_side(o->width) == e->width) &&
        (!o->height || df_round_side(o->height) == e->height))
        return DF_OK;
    return df_bad_input(err,
                        "the latents in %s are of %" PRId64 "x%" PRId64
                        ", and cannot be scaled; leave out -W and -H, or extend the clip's film in "
                        "their place",
                        e->tensors.path, e->width, e->height);
}
