#include "pipeline/film/part_scenes.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

/* The video encoder takes each 17 frames on their own, so pieces join exactly. The audio's has a
 * reach, so each piece goes on beyond what is kept of it. A stride is whole audio latents too. */
#define PIECE_FRAMES 124
#define PIECE_STRIDE 102

int df_film_pieces(const df_scene *film)
{
    const df_earlier *earlier = film->film.earlier;
    if (!earlier || !df_earlier_needs_sound(earlier))
        return 0;
    return 1 + (int)df_div_up(df_max(earlier->frames - PIECE_FRAMES, 0), PIECE_STRIDE);
}

static void piece_scene(const df_scene *film, int index, df_scene *out)
{
    static const df_probed_source silence = {.kind = DF_REFERENCE_AUDIO, .label = {"silence"}};
    const df_earlier *earlier = film->film.earlier;
    const int64_t first = (int64_t)(index + df_film_pieces(film)) * PIECE_STRIDE;
    const int64_t frames = df_min(PIECE_FRAMES, earlier->frames - first);
    const bool is_encoded = df_earlier_is_encoded(earlier);
    *out = (df_scene){"", film->width, film->height, frames, film->like};
    out->window =
        (df_film_window){first, first, index == -1 ? earlier->frames : first + PIECE_STRIDE + 5};
    out->edit = (df_edit){.film = is_encoded ? &earlier->source : NULL,
                          .soundtrack = earlier->has_sound ? &earlier->source : &silence,
                          .is_window = true};
    df_edit_place(&out->edit, earlier->dropped + first,
                  (df_pictures){frames, film->height, film->width});
    out->edit.sound.samples = df_audio_latents(frames) * DF_SAMPLES_PER_LATENT;
}

static int64_t audio_between(int64_t first, int64_t end)
{
    return df_audio_latents(end) - df_audio_latents(first);
}

static void add_item(df_scene *to, df_condition_kind kind, df_shown shown, df_sound sound)
{
    to->kinds[to->count] = kind;
    to->shown[to->count] = shown;
    to->sounds[to->count++] = sound;
}

/* Its pictures go to the window that makes its first frame, and its sound goes on from there. */
static bool add_guide(const df_scene *film, int i, df_arena *arena, df_scene *to)
{
    const df_film_window w = to->window;
    const df_sound *whole = &film->sounds[i];
    const int64_t frame = film->guide_frames[i], start = df_max(frame, w.fresh);
    const int64_t skipped = (start - frame) * DF_SAMPLE_RATE / DF_FRAME_RATE;
    const df_media target = {.audio_length = audio_between(w.first, w.end)};
    const int64_t room = df_guide_audio_room(&target, start - w.first) * DF_SAMPLES_PER_LATENT;
    df_sound sound = {df_max(df_min(whole->samples - skipped, room), 0)};
    const df_shown shown = start == frame ? film->shown[i] : (df_shown){0};
    if (frame >= w.end || !(shown.pictures.count || sound.samples))
        return true;
    float *values = arena ? df_arena_new(arena, float, 2 * sound.samples) : NULL;
    for (int64_t side = 0; side < 2 && values && whole->values && sound.samples; side++)
        memcpy(values + side * sound.samples, whole->values + side * whole->samples + skipped,
               (size_t)sound.samples * sizeof *values);
    sound.values = values;
    to->guide_frames[to->count] = start - w.first;
    to->guide_count++;
    add_item(to, DF_CONDITION_GUIDE, shown, sound);
    return values || !arena;
}

static void place_edit(const df_scene *film, df_scene *to)
{
    const df_mask *seen = &film->film.edit.masks[DF_STREAM_VIDEO];
    to->edit = film->film.edit;
    df_edit_place(&to->edit, to->window.first, (df_pictures){to->frames, to->height, to->width});
    for (size_t i = 0; i < DF_COUNT(seen->levels); i++)
        to->edit.masks[DF_STREAM_VIDEO].levels[i] |= seen->levels[i];
}

static bool window_scene(const df_scene *film, int index, df_arena *arena, df_scene *out)
{
    const df_film_layout *layout = &film->film;
    const df_film_window w = df_timeline_at(layout->timeline, film->frames, index);
    *out = (df_scene){index < layout->prompt_count ? layout->prompts[index] : film->prompt,
                      film->width,
                      film->height,
                      w.end - w.first,
                      film->like,
                      {film->strengths[DF_STREAM_VIDEO], film->strengths[DF_STREAM_AUDIO]},
                      .window = w};
    place_edit(film, out);
    bool has_memory = true;
    for (int i = 0; i < film->count; i++) {
        const df_condition_kind kind = film->kinds[i];
        if (kind == DF_CONDITION_GUIDE)
            has_memory &= add_guide(film, i, arena, out);
        else if (df_is_reference(kind) ||
                 (kind == DF_CONDITION_FIRST_FRAME ? index == 0 : w.end == film->frames))
            add_item(out, kind, film->shown[i], film->sounds[i]);
    }
    return has_memory;
}

bool df_part_scene(const df_scene *film, int index, df_arena *arena, df_scene *out)
{
    if (index < 0)
        piece_scene(film, index, out);
    else if (!window_scene(film, index, arena, out))
        return false;
    out->arena = arena;
    out->sources = film->sources;
    out->first_own = out->count;
    out->is_unread = df_edit_is_given(&out->edit);
    return true;
}

void df_window_request(const df_scene *film, df_film_window w, df_request *request)
{
    const df_earlier *earlier = film->film.earlier;
    request->target.audio_length = audio_between(w.first, w.end);
    if (w.fresh == 0)
        return;
    df_media overlap = {request->target.size, audio_between(w.first, w.fresh)};
    overlap.size.frames = df_latent_frames(w.fresh - w.first);
    /* Silence that only stands in for a missing sound would be continued. */
    if (earlier && w.fresh == earlier->frames && !earlier->has_sound)
        overlap.audio_length = 0;
    assert(request->condition_count < DF_MAX_CONDITIONS); /* a clip has at most 12 references */
    request->conditions[request->condition_count++] = (df_condition){DF_CONDITION_GUIDE, overlap};
}

df_status df_film_check_guides(const df_scene *film, df_error *err)
{
    const df_timeline t = film->film.timeline;
    for (int i = df_scene_seen(film); i < film->count; i++) {
        const char *name = df_source_name(&film->sources[i]);
        const int64_t frame = film->guide_frames[i], count = film->shown[i].pictures.count;
        if (frame < t.earlier)
            return df_bad_input(err,
                                "%s: is a guide at frame %" PRId64 ", among the %" PRId64
                                " which --extend brings; frames count from the start of the whole "
                                "film",
                                name, frame, t.earlier);
        int index = 0;
        while (df_timeline_at(t, film->frames, index).end <= frame)
            index++;
        const df_film_window w = df_timeline_at(t, film->frames, index);
        if (frame + count > w.end)
            return df_bad_input(err,
                                "%s: is a guide of %" PRId64 " frames from frame %" PRId64
                                ", but its window ends at frame %" PRId64
                                "; move or cut it, or choose another --window",
                                name, count, frame, w.end - 1);
    }
    return DF_OK;
}
