/* The order in which a film's parts are made, and how each reaches the reel. */
#include <inttypes.h>
#include <string.h>

#include "pipeline/film/film.h"

static df_film_window window_at(const df_clip *film, int index)
{
    return df_timeline_at(film->scene.film.timeline, film->scene.frames, index);
}

static df_film_piece piece_at(df_film_window window, df_media media)
{
    return (df_film_piece){media,
                           {df_latent_frames_before(window.first), df_audio_latents(window.first)}};
}

static df_status append(df_clip *film, const df_film_piece *piece, int64_t end)
{
    df_saved_state *state = &film->sampling.state;
    DF_TRY(df_film_check_unchanged(&film->scene.film, film->pipeline->call.err));
    DF_TRY(df_state_check_files(state, film->pipeline));
    return df_pipeline_leads(film->pipeline)
               ? df_reel_append(&state->reel, piece, end, film->pipeline->call.err)
               : DF_OK;
}

static df_status with_part(df_clip *film, int index, bool reads,
                           df_status (*work)(df_clip *film, df_clip *part, int index))
{
    df_clip *part = NULL;
    df_status status = df_film_open_part(film, index, reads, &part);
    if (status == DF_OK)
        status = df_film_check_unchanged(&film->scene.film, film->pipeline->call.err);
    if (status == DF_OK)
        status = work(film, part, index);
    for (df_clip_stage stage = 0; part && stage < DF_STAGE_COUNT; stage++)
        film->seconds[stage] += part->seconds[stage];
    df_clip_free(part);
    return status;
}

static df_status encode_piece(df_clip *film, df_clip *part, int index)
{
    (void)index;
    const df_earlier *earlier = film->scene.film.earlier;
    DF_TRY(df_clip_allocate(part));
    DF_TRY(df_clip_run(part, DF_STAGE_CONDITIONS, DF_STAGE_DENOISE));
    df_film_piece piece = piece_at(part->scene.window, part->request.source);
    if (!df_earlier_is_encoded(earlier)) {
        piece.media.size = earlier->latents.size;
        piece.media.video = earlier->latents.video;
        piece.first[DF_STREAM_VIDEO] = 0;
    } else if (!piece.media.video.count) {
        return df_failed(film->pipeline->call.err, "%s ends sooner than it did at first",
                         df_source_name(&earlier->source));
    }
    return append(film, &piece, part->scene.window.end);
}

static df_status take_earlier(df_clip *film)
{
    const df_earlier *earlier = film->scene.film.earlier;
    const int first = df_film_first_part(film);
    if (!earlier)
        return DF_OK;
    if (first == 0) {
        DF_TRY(append(film, &(df_film_piece){earlier->latents}, earlier->frames));
        df_earlier_release(earlier);
    }
    for (int i = first; i < 0; i++) {
        if (first < -1)
            df_note(&film->pipeline->observer, DF_NOTE_INFO, "the film to extend: piece %d of %d",
                    i - first + 1, -first);
        DF_TRY(with_part(film, i, true, encode_piece));
        df_earlier_release(earlier);
    }
    return DF_OK;
}

static df_status encode_prompt(df_clip *film, df_clip *window, int index)
{
    (void)film;
    (void)index;
    DF_TRY(df_clip_allocate(window));
    return df_clip_run(window, DF_STAGE_TEXT, DF_STAGE_CONDITIONS);
}

/* So that the text encoder does not push the DiT out for each window, the prompts go into the disk
 * cache together: as many as it will surely keep. `*end` gets the first window that is left. */
static df_status encode_ahead(df_clip *film, int index, int *end)
{
    df_pipeline *p = film->pipeline;
    int64_t room = 0;
    DF_TRY(df_clip_room_to_encode_ahead(p, &room));
    const int64_t each = 4 * df_max(film->most_window_tokens, 1) * p->models.text_encoder->width;
    *end = film->scene.film.prompt_count > 1
               ? (int)df_min(index + room / each, df_film_windows(film))
               : index;
    for (int i = index; i < *end; i++)
        DF_TRY(with_part(film, i, false, encode_prompt));
    return DF_OK;
}

/* The end of the film so far. Only the first rank has it, and the sampler passes it on. */
static void take_overlap(const df_clip *film, df_clip *window)
{
    const int last = window->request.condition_count - 1;
    df_media *guide = &window->request.conditions[last].media;
    df_array *const arrays[DF_STREAM_COUNT] = {&guide->video, &guide->audio};
    const df_film_piece piece = piece_at(window->scene.window, *guide);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const int64_t count = df_media_values(guide, s);
        *arrays[s] = (df_array){count ? window->conditions[last][s] : NULL, DF_F32, count};
        if (df_pipeline_leads(film->pipeline))
            df_reel_read(&film->sampling.state.reel, &piece, s, window->conditions[last][s]);
    }
}

/* The window borrows the film's state. */
static df_status sample(df_clip *film, df_clip *window, int index)
{
    df_saved_state *state = &film->sampling.state;
    state->current_window = index + 1;
    window->sampling.state = *state;
    if (state->resumed.window != index + 1)
        window->sampling.state.resumed = (df_latents){0};
    const df_latents resumed = state->resumed;
    film->pipeline->window = index + 1;
    film->pipeline->windows = state->windows;
    const df_status status = df_clip_run(window, DF_STAGE_TEXT, DF_STAGE_AUDIO);
    film->pipeline->window = film->pipeline->windows = 0;
    *state = window->sampling.state;
    state->resumed = resumed;
    window->sampling.state = (df_saved_state){0};
    return status;
}

/* Moves what the stages have reported of the window to its own entry. */
static void report_window(const df_clip *window, json_t *report)
{
    static const char *const moved[] = {"rows",          "steps",           "prompt_cached",
                                        "resumed_steps", "sampling_s",      "density",
                                        "step_cache",    "attention_error", "preview"};
    const df_film_window w = window->scene.window;
    const uint64_t seed = df_window_seed(window->pipeline->call.options->seed, w);
    json_t *entry = json_pack(
        "{s:I, s:I, s:I, s:s, s:I}", "first_frame", (json_int_t)w.first, "frames",
        (json_int_t)(w.end - w.first), "overlap", (json_int_t)(w.fresh - w.first), "seed",
        df_format("%" PRIu64, seed).text, "text_tokens", (json_int_t)window->sequence.count);
    for (size_t i = 0; i < DF_COUNT(moved); i++) {
        if (json_object_get(report, moved[i]))
            json_object_set(entry, moved[i], json_object_get(report, moved[i]));
        json_object_del(report, moved[i]);
    }
    json_object_del(report, "segments");
    json_array_append_new(json_object_get(report, "windows"), entry);
}

static df_status make_window(df_clip *film, df_clip *window, int index)
{
    const df_film_window w = window->scene.window;
    df_note(&film->pipeline->observer, DF_NOTE_INFO,
            "window %d of %d: frames %" PRId64 " to %" PRId64, index + 1, df_film_windows(film),
            w.fresh, w.end - 1);
    DF_TRY(df_clip_allocate(window));
    if (w.fresh)
        take_overlap(film, window);
    DF_TRY(sample(film, window, index));
    report_window(window, film->pipeline->call.report);
    const df_film_piece piece = piece_at(w, window->result);
    return append(film, &piece, w.end);
}

/* A window whose last step was saved may not have reached the reel. */
static df_status append_resumed(df_clip *film, df_clip *window, int index)
{
    const df_saved_state *state = &film->sampling.state;
    const df_media *saved = &state->resumed.media, *target = &window->request.target;
    if (df_pipeline_leads(film->pipeline) &&
        (memcmp(&saved->size, &target->size, sizeof saved->size) != 0 ||
         saved->audio_length != target->audio_length))
        return df_bad_input(film->pipeline->call.err,
                            "cannot resume: %s does not match its own settings", state->path);
    const df_film_piece piece = piece_at(window_at(film, index), *saved);
    return append(film, &piece, window_at(film, index).end);
}

/* `*next` gets the first window that has steps left. */
static df_status start(df_clip *film, int *next)
{
    df_saved_state *state = &film->sampling.state;
    const df_latents *resumed = &state->resumed;
    if (resumed->step && resumed->windows != df_film_windows(film))
        return df_bad_input(film->pipeline->call.err,
                            "cannot resume: the saved state does not match its own settings");
    *next = resumed->step ? resumed->window - 1 : 0;
    state->windows = df_film_windows(film);
    if (df_pipeline_leads(film->pipeline))
        DF_TRY(df_state_open_reel(state, &film->request.target,
                                  resumed->step ? window_at(film, *next).fresh : 0));
    if (!resumed->step)
        return take_earlier(film);
    return resumed->step == resumed->steps ? with_part(film, (*next)++, false, append_resumed)
                                           : DF_OK;
}

int64_t df_film_state_bytes(const df_clip *film)
{
    const int64_t frames = film->scene.film.timeline.window;
    df_media window = {film->request.target.size, df_audio_latents(frames)};
    window.size.frames = df_latent_frames(frames);
    return df_sampling_state_bytes(&window) + 8 * window.audio_length * DF_SAMPLES_PER_LATENT;
}

/* The sound is there twice: as it was decoded, and as ffmpeg takes it. */
int64_t df_film_lasting_bytes(const df_clip *film)
{
    const df_media *whole = &film->request.target;
    return (film->sampling.state.resumed.step ? 0 : df_reel_bytes(whole)) +
           16 * whole->audio_length * DF_SAMPLES_PER_LATENT;
}

/* The report's own figures are those of all its windows. */
static void report_totals(json_t *report)
{
    const json_t *windows = json_object_get(report, "windows");
    json_int_t steps = 0;
    double seconds = 0;
    for (size_t i = 0; i < json_array_size(windows); i++) {
        steps += json_integer_value(json_object_get(json_array_get(windows, i), "steps"));
        seconds += json_real_value(json_object_get(json_array_get(windows, i), "sampling_s"));
    }
    df_json_set(report, "steps", json_integer(steps));
    df_json_set(report, "sampling_s", json_real(seconds));
}

df_status df_film_make(df_clip *film)
{
    int next = 0;
    memset(film->seconds, 0, sizeof film->seconds); /* which planning has set */
    df_json_set(film->pipeline->call.report, "windows", json_array());
    DF_TRY(df_film_keep_sound(film));
    DF_TRY(start(film, &next));
    for (int encoded = 0; next < df_film_windows(film); next++) {
        if (next >= encoded)
            DF_TRY(encode_ahead(film, next, &encoded));
        DF_TRY(with_part(film, next, true, make_window));
    }
    report_totals(film->pipeline->call.report);
    if (df_pipeline_leads(film->pipeline))
        film->result = film->sampling.state.reel.film;
    return DF_OK;
}
