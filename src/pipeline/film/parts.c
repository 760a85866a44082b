/* A film's parts, as clips. */
#include <string.h>

#include "pipeline/film/film.h"
#include "pipeline/film/part_scenes.h"
#include "pipeline/plan/inputs.h"
#include "pipeline/prompt_embeddings.h"

int df_film_first_part(const df_clip *film)
{
    return -df_film_pieces(&film->scene);
}

static df_status make_request(const df_clip *film, int index, df_clip *part)
{
    const df_scene *s = &part->scene;
    if (index < 0) {
        part->first_stage = DF_STAGE_CONDITIONS;
        df_scene_request(s, &part->sequence, 0, &part->request);
        return DF_OK;
    }
    DF_TRY_IN(df_clip_tokenize(part, &part->arena), film->pipeline->call.err, "window %d of %d",
              index + 1, df_film_windows(film));
    df_window_request(&film->scene, s->window, &part->request);
    return DF_OK;
}

df_status df_film_open_part(const df_clip *film, int index, bool reads, df_clip **out)
{
    df_pipeline *p = film->pipeline;
    df_clip *part = *out = df_clip_new(p, &(df_scene){0},
                                       film->held_bytes + film->arena.bytes + film->promised_bytes +
                                           df_scene_bytes(&film->scene));
    if (!part || !df_part_scene(&film->scene, index, &part->excerpts, &part->scene))
        return df_out_of_memory(p->call.err);
    part->held_bytes += part->excerpts.bytes;
    part->dit = film->dit;
    memcpy(part->openings, film->openings, (DF_STAGE_DENOISE + 1) * sizeof *part->openings);
    bool resized = false;
    if (reads && part->scene.is_unread)
        DF_TRY(df_inputs_read(part, &resized));
    DF_TRY(make_request(film, index, part));
    part->promised_bytes = df_clip_bytes(part);
    return DF_OK;
}

df_digest df_film_part_kind(const df_clip *film, int index)
{
    df_scene s;
    (void)df_part_scene(&film->scene, index, NULL, &s); /* which allocates nothing */
    const df_film_window w = s.window;
    const int64_t facts[] = {index < 0,
                             index == 0,
                             s.frames,
                             w.first % 3, /* decides how its audio's length rounds */
                             s.count,
                             s.guide_count ? index : -1,
                             df_edit_memory(&s.edit).kept};
    return df_digest_add(df_digest_add_text((df_digest){{0}}, s.prompt), facts, sizeof facts);
}

/* With a prompt that is the last one's and the same pictures, a window has the same tokens. */
static bool repeats_tokens(const df_clip *film, int index)
{
    return !film->scene.film.prompt_count && index > 1 && index + 1 < df_film_windows(film);
}

static void advise_on_keyframes(const df_clip *film)
{
    df_error *err = film->pipeline->call.err;
    if (df_scene_seen(&film->scene) && !df_is_reference(film->scene.kinds[0]) && err &&
        strstr(err->message, "Picture"))
        df_error_append(err, ". A keyframe is shown only to its own window, and --window-prompts "
                             "gives each window a prompt");
}

df_status df_film_tokenize(df_clip *c)
{
    if (!df_clip_is_film(c))
        return DF_OK;
    DF_TRY(df_film_check_guides(&c->scene, c->pipeline->call.err));
    c->window_tokens = df_digest_add_text((df_digest){{0}}, "windows");
    for (int i = 0; i < df_film_windows(c); i++) {
        if (repeats_tokens(c, i))
            continue;
        df_clip *window = NULL;
        const df_status status = df_film_open_part(c, i, false, &window);
        if (status == DF_OK) {
            c->window_tokens = df_sequence_digest(c->window_tokens, &window->sequence);
            c->most_window_tokens = df_max(c->most_window_tokens, window->sequence.count);
            if (i > 0 && c->scene.film.prompt_count)
                df_prompt_announce(&window->sequence, &c->pipeline->observer);
        } else {
            advise_on_keyframes(c);
        }
        df_clip_free(window);
        DF_TRY(status);
    }
    return DF_OK;
}

/* Adds to the film's edit what that window's has shown. */
static df_status try_window(df_clip *film, int index)
{
    df_edit *whole = &film->scene.film.edit;
    df_mask *levels = &whole->masks[DF_STREAM_VIDEO];
    df_clip *window = NULL;
    const df_status status = df_film_open_part(film, index, true, &window);
    if (status == DF_OK) {
        const df_edit *own = &window->scene.edit;
        for (size_t i = 0; i < DF_COUNT(levels->levels); i++)
            levels->levels[i] |= own->masks[DF_STREAM_VIDEO].levels[i];
        whole->marks.by_holes |= own->marks.by_holes;
        whole->marks.by_white |= own->marks.by_white;
        whole->marks.is_painted |= own->marks.is_painted;
    }
    df_clip_free(window);
    return status;
}

df_status df_film_try_edit(df_clip *c)
{
    const df_edit *whole = &c->scene.film.edit;
    const bool mask_moves = whole->mask && whole->mask->kind == DF_REFERENCE_VIDEO;
    const int count = df_edit_is_given(whole) ? df_film_windows(c) : 0;
    for (int i = mask_moves ? 0 : (int)df_max(count - 1, 0); i < count; i++)
        DF_TRY(try_window(c, i));
    return mask_moves ? df_edit_check_marks(whole, c->pipeline->call.err) : DF_OK;
}
