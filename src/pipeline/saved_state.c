#include "pipeline/saved_state.h"

#include <stdlib.h>
#include <string.h>

#include "base/user_folder.h"
#include "options/files.h"
#include "options/identity.h"
#include "pipeline/unfinished.h"

#define SUFFIX ".state.safetensors"
#define REEL_SUFFIX ".state.windows.safetensors"
#define SUBFOLDER "states"
#define RESTART "--restart discards it and starts again"

typedef struct df_state_place place;

static const char *place_in(df_saved_state *state, df_user_folder kind, const char *start,
                            const char *end)
{
    char folder[PATH_MAX];
    if (df_user_folder_find(kind, SUBFOLDER, folder, NULL) != DF_OK)
        return NULL;
    const df_digest key = df_digest_add_text(df_digest_add_text((df_digest){{0}}, start), end);
    return df_arena_printf(&state->arena, "%s%.32s" SUFFIX, folder, df_digest_text(&key).text);
}

static void find_places(df_saved_state *state, const char *output)
{
    char here[PATH_MAX] = "";
    if (!df_path_is_special(output) && !df_starts_with(output, "/dev/"))
        state->places[DF_STATE_BESIDE_OUTPUT].path =
            df_arena_printf(&state->arena, "%s" SUFFIX, output);
    if (output[0] != '/' && !df_working_folder(here))
        return;
    /* So that every spelling of the path finds it. What a device's link leads to may vary. */
    char *real = df_path_is_stream(output) ? NULL : df_path_destination(output);
    const char *whole =
        real ? real : df_arena_printf(&state->arena, "%s%s%s", here, here[0] ? "/" : "", output);
    if (whole)
        state->places[DF_STATE_IN_OWN_FOLDER].path = place_in(state, DF_STATE_FOLDER, "", whole);
    state->places[DF_STATE_IN_CACHE].path = place_in(state, DF_CACHE_FOLDER, here, output);
    free(real);
}

static df_status place_reels(df_saved_state *state)
{
    const df_call *call = &state->pipeline->call;
    const char *extended = call->options->extend.path;
    for (place *at = state->places; at < state->places + DF_STATE_IN_CACHE; at++) {
        if (!at->path)
            continue;
        at->reel_path = df_arena_printf(&state->arena, "%.*s" REEL_SUFFIX,
                                        (int)(strlen(at->path) - strlen(SUFFIX)), at->path);
        if (!at->reel_path)
            return df_out_of_memory(call->err);
        DF_TRY(df_options_protect(call->options, call->output, at->reel_path, call->err));
        if (extended &&
            (df_path_same_file(extended, at->path) || df_path_same_file(extended, at->reel_path)))
            return df_bad_input(call->err,
                                "--extend %s is where this output keeps its state; name another "
                                "output",
                                extended);
    }
    return DF_OK;
}

static df_status load(place *at, const df_observer *observer, df_error *err)
{
    DF_TRY(df_checkpoint_open(at->path, observer, &at->file, err));
    DF_TRY(df_latents_read(&at->file, &at->found, err));
    return at->found.step ? DF_OK : df_bad_input(err, "%s is no saved state", at->path);
}

static df_status load_furthest(df_saved_state *state)
{
    const df_pipeline *p = state->pipeline;
    for (place *at = state->places; at < state->places + DF_STATE_PLACES; at++) {
        if (!at->path || !df_path_exists(at->path))
            continue;
        const df_status status = load(at, &p->observer, p->call.err);
        if (status != DF_OK) {
            df_error_prefix(p->call.err, "cannot resume");
            df_error_append(p->call.err, ". " RESTART);
            return status;
        }
        if (at->found.window < state->window ||
            (at->found.window == state->window && at->found.step <= state->step))
            continue;
        state->resumed = at->found;
        state->path = at->path;
        state->step = at->found.step;
        state->steps = at->found.steps;
        state->window = at->found.window;
        state->windows = at->found.windows;
    }
    return DF_OK;
}

df_status df_state_open(df_pipeline *p, df_saved_state *out)
{
    const df_call *call = &p->call;
    *out = (df_saved_state){.pipeline = p};
    DF_TRY(df_options_refuse(call->options, call->options->restart ? "resume" : "",
                             "with --restart", call->err));
    if (call->output) {
        find_places(out, call->output);
        DF_TRY(df_options_protect(call->options, call->output,
                                  out->places[DF_STATE_BESIDE_OUTPUT].path, call->err));
        DF_TRY(place_reels(out));
    }
    if (!call->options->restart)
        DF_TRY(load_furthest(out));
    int reached[] = {out->resumed.step, out->resumed.steps, out->window, out->windows};
    DF_TRY(df_team_broadcast(p->team, reached, sizeof reached, call->err));
    out->resumed.step = reached[0];
    out->resumed.steps = reached[1];
    out->resumed.window = reached[2];
    out->resumed.windows = reached[3];
    return DF_OK;
}

df_text df_state_seed(const df_saved_state *state)
{
    const char *saved = state->resumed.origin.settings;
    json_t *settings = saved ? json_loads(saved, 0, NULL) : NULL;
    const char *seed = json_string_value(json_object_get(settings, "seed"));
    const df_text text = df_format("%s", seed ? seed : "");
    json_decref(settings);
    return text;
}

/* NULL where they are at their defaults, or the device gives the same bits for all. */
static char *rounding_options(const df_pipeline *p)
{
    const df_options defaults = df_options_default(p->call.options->task);
    json_t *own = df_options_identity(p->call.options, DF_CHANGES_BLOCK, DF_CHANGES_RESULT);
    json_t *usual = df_options_identity(&defaults, DF_CHANGES_BLOCK, DF_CHANGES_RESULT);
    char *text =
        p->device->fixed_chunks && !json_equal(own, usual) ? json_dumps(own, JSON_COMPACT) : NULL;
    json_decref(own);
    json_decref(usual);
    return text;
}

static df_status keep_text(const df_saved_state *state, json_t *object, const char **out)
{
    *out = json_dumps(object, JSON_COMPACT);
    json_decref(object);
    return *out ? DF_OK : df_out_of_memory(state->pipeline->call.err);
}

df_status df_state_set_settings(df_saved_state *state, json_t *settings)
{
    const df_pipeline *p = state->pipeline;
    state->rounding = rounding_options(p);
    if (json_object_set_new(settings, DF_SETTINGS_ARITHMETIC,
                            json_string(df_device_arithmetic(p->device).text)) == 0)
        return keep_text(state, settings, &state->origin.settings);
    json_decref(settings);
    return df_out_of_memory(p->call.err);
}

df_status df_state_set_sources(df_saved_state *state, json_t *sources)
{
    return keep_text(state, sources, &state->origin.sources);
}

static df_status check_place(const df_saved_state *state, const place *at, df_error *err)
{
    const df_options *o = state->pipeline->call.options;
    const df_latents *found = &at->found;
    /* A finished run plans no denoiser, and a batch checks its clips before it plans them. */
    const bool is_planned = !df_latents_are_done(found) && !df_latents_are_done(&state->resumed) &&
                            !df_options_make_batch(o);
    const unsigned excused =
        (is_planned ? 0 : DF_EXCUSE_PLANS) | (o->same_inputs ? DF_EXCUSE_INPUTS : 0);
    df_text changes;
    DF_TRY_IN(df_origin_compare(found->origin, state->origin, excused, &changes, err), err,
              "the settings in %s", at->path);
    if (!changes.text[0])
        return DF_OK;
    const bool may_be_decoding = strcmp(changes.text, DF_SETTINGS_INPUTS) == 0;
    return df_bad_input(err,
                        "%s holds %d of the %d steps%s of an unfinished run, and the settings have "
                        "changed: %s. Give "
                        "the same ones to go on, or name another output; " RESTART "%s",
                        at->path, found->step, found->steps,
                        df_in_window(found->window, found->windows).text, changes.text,
                        may_be_decoding
                            ? ". If the files are the same, another version of ditfuse, libvips or "
                              "ffmpeg has read them differently, and --same-inputs goes on"
                            : "");
}

df_status df_state_check(const df_saved_state *state, df_error *err)
{
    for (const place *at = state->places; at < state->places + DF_STATE_PLACES; at++)
        if (at->found.step)
            DF_TRY(check_place(state, at, err));
    return DF_OK;
}

static bool rounds_alike(const df_saved_state *state)
{
    const char *before = state->resumed.rounding, *after = state->rounding;
    return df_origins_round_alike(state->resumed.origin, state->origin) &&
           strcmp(before ? before : "", after ? after : "") == 0;
}

void df_state_announce(const df_saved_state *state)
{
    const df_pipeline *p = state->pipeline;
    if (!state->path) {
        if (p->call.options->resume && p->call.output && !df_options_make_batch(p->call.options))
            df_note(&p->observer, DF_NOTE_WARNING,
                    "there is no saved state for %s, so this run starts at step 1", p->call.output);
        return;
    }
    if (!df_latents_are_done(&state->resumed) && !rounds_alike(state))
        df_note(&p->observer, DF_NOTE_WARNING,
                "the run began with other kernels or on another device, so its result will "
                "round differently from an unbroken run's");
    df_note(&p->observer, DF_NOTE_INFO, "resuming after step %d of %d%s, from %s", state->step,
            state->steps, df_in_window(state->window, state->windows).text, state->path);
}

static df_status open_reel_at(df_saved_state *state, int index, const df_media *film,
                              int64_t finished, df_error *err)
{
    char folder[PATH_MAX];
    const char *path = state->reel_path = state->places[index].reel_path;
    df_reel_close(&state->reel);
    if (finished)
        return df_reel_reopen(path, film, state->origin, finished, state->resumed.reel,
                              &state->reel, err);
    if (index == DF_STATE_IN_OWN_FOLDER)
        DF_TRY(df_user_folder_make(DF_STATE_FOLDER, SUBFOLDER, folder, err));
    return df_reel_create(path, film, state->origin, &state->reel, err);
}

df_status df_state_open_reel(df_saved_state *state, const df_media *film, int64_t finished)
{
    const df_pipeline *p = state->pipeline;
    if (!p->call.output)
        return df_reel_create(NULL, film, state->origin, &state->reel, p->call.err);
    df_error problem; /* of the first place that is tried, which is the user's own */
    df_error_set(&problem, "the film's finished windows %s",
                 finished ? "are no longer beside its state" : "have no folder to go to");
    bool has_failed = false;
    for (int i = 0; i < DF_STATE_IN_CACHE; i++) {
        const char *path = state->places[i].reel_path;
        if (!path || (finished && !df_path_exists(path)))
            continue;
        if (open_reel_at(state, i, film, finished, has_failed ? NULL : &problem) != DF_OK) {
            has_failed = true;
            continue;
        }
        if (has_failed && !finished)
            df_note(&p->observer, DF_NOTE_WARNING, "the finished windows go to %s instead (%s)",
                    path, problem.message);
        return DF_OK;
    }
    return finished ? df_bad_input(p->call.err, "cannot resume: %s. " RESTART, problem.message)
                    : df_bad_input(p->call.err, "%s", problem.message);
}

df_status df_state_check_room(const df_saved_state *state, int64_t state_bytes,
                              int64_t output_bytes)
{
    const df_call *call = &state->pipeline->call;
    /* A new state is written before the old one goes. */
    const int64_t wanted = state_bytes + df_max(state_bytes, output_bytes);
    const int64_t room =
        state->places[DF_STATE_BESIDE_OUTPUT].path ? df_disk_room(call->output) : -1;
    if (room < 0 || room >= wanted)
        return DF_OK;
    return df_bad_input(
        call->err,
        "the disk of %s has %s free, and this run needs about %s; make room, or write elsewhere",
        call->output, df_format_bytes(room).text, df_format_bytes(wanted).text);
}

static void remove_all_but(const df_saved_state *state, const char *kept)
{
    for (const place *at = state->places; at < state->places + DF_STATE_PLACES; at++)
        if (at->path && !(kept && df_path_same_file(at->path, kept)))
            (void)df_path_remove(at->path, NULL);
}

static bool save_in(const df_saved_state *state, int index, df_writer *writer, df_error *problem)
{
    char folder[PATH_MAX];
    const char *path = state->places[index].path;
    return path &&
           (index == DF_STATE_BESIDE_OUTPUT ||
            df_user_folder_make(DF_STATE_FOLDER, SUBFOLDER, folder, problem) == DF_OK) &&
           df_writer_save_as(writer, path, NULL, problem) == DF_OK;
}

df_status df_state_check_files(const df_saved_state *state, const df_pipeline *p)
{
    for (int i = 0; i < DF_STATE_PLACES; i++)
        DF_TRY(df_checkpoint_check_unchanged(&state->places[i].file, p->call.err));
    DF_TRY(df_reel_check_unchanged(&state->reel, p->call.err));
    DF_TRY(df_pipeline_check_files(p));
    return df_team_agree(p->team, 0, p->call.err);
}

df_status df_state_save(df_saved_state *state, df_latents latents)
{
    const df_pipeline *p = state->pipeline;
    DF_TRY(df_state_check_files(state, p));
    if (!p->call.output)
        return DF_OK;
    const df_text reel = df_digest_text(&state->reel.digest);
    if (state->current_window) {
        DF_TRY(df_output_commit(&state->reel.file, p->call.err));
        latents.window = state->current_window;
        latents.windows = state->windows;
        latents.reel = reel.text;
    }
    df_writer writer = {0};
    df_error problem = {"there is no folder for it"};
    latents.origin = state->origin;
    latents.rounding = state->rounding;
    df_latents_write(&latents, &writer);
    df_unfinished_write(&latents, &writer);
    int index = 0;
    while (index < DF_STATE_IN_CACHE && !save_in(state, index, &writer, &problem))
        index++;
    df_writer_free(&writer);
    if (index > state->warned && index == DF_STATE_IN_CACHE)
        df_note(&p->observer, DF_NOTE_WARNING,
                "cannot save the sampler's state (%s); if the run stops, its steps are lost",
                problem.message);
    else if (index > state->warned && state->places[DF_STATE_BESIDE_OUTPUT].path)
        df_note(&p->observer, DF_NOTE_WARNING, "the sampler's state goes to %s instead (%s)",
                state->places[index].path, problem.message);
    state->warned = (int)df_max(state->warned, index);
    if (index == DF_STATE_IN_CACHE)
        return DF_OK;
    state->path = state->places[index].path;
    state->step = latents.step;
    state->steps = latents.steps;
    state->window = latents.window;
    remove_all_but(state, state->path);
    return DF_OK;
}

void df_state_remove(df_saved_state *state)
{
    remove_all_but(state, NULL);
    for (const place *at = state->places; at < state->places + DF_STATE_PLACES; at++)
        if (at->reel_path)
            (void)df_path_remove(at->reel_path, NULL);
    state->path = NULL;
}

const char *df_state_way_on(const df_saved_state *state)
{
    return state->pipeline->call.options->restart ? "run the same command without --restart"
                                                  : "run the same command again";
}

df_status df_state_advise(const df_saved_state *state, df_status status)
{
    status = df_pipeline_explain(state->pipeline, status);
    if (status != DF_OK && status != DF_BAD_INPUT && state->path)
        df_error_append(state->pipeline->call.err,
                        ". The work up to step %d%s is saved in %s; %s to go on", state->step,
                        df_in_window(state->window, state->windows).text, state->path,
                        df_state_way_on(state));
    return status;
}

void df_state_close(df_saved_state *state)
{
    for (int i = 0; i < DF_STATE_PLACES; i++)
        df_checkpoint_close(&state->places[i].file);
    df_reel_close(&state->reel);
    free((char *)state->origin.settings);
    free((char *)state->origin.sources);
    free(state->rounding);
    df_arena_free(&state->arena);
    *state = (df_saved_state){0};
}
