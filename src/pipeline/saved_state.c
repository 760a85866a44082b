#include "pipeline/saved_state.h"

#include <stdlib.h>
#include <string.h>

#include "base/cache_folder.h"
#include "base/hash.h"
#include "options/identity.h"

#define SUFFIX ".state.safetensors"
#define EARLIER_SUFFIX ".earlier" SUFFIX
/* Another device rounds differently, but still finishes the same clip. */
#define ARITHMETIC "arithmetic"
#define PLANS "tuned_plans"

static void find_places(df_saved_state *state, const char *output)
{
    char folder[PATH_MAX], here[PATH_MAX] = "";
    if (!df_path_is_special(output) && !df_starts_with(output, "/dev/"))
        state->places[0] = df_arena_printf(&state->arena, "%s" SUFFIX, output);
    if (df_cache_subfolder("states", folder, NULL) != DF_OK ||
        (output[0] != '/' && !df_working_folder(here)))
        return;
    const df_digest key = df_digest_add_text(df_digest_add_text((df_digest){{0}}, here), output);
    state->places[1] =
        df_arena_printf(&state->arena, "%s%.32s" SUFFIX, folder, df_digest_text(&key).text);
}

static df_text value_text(const json_t *value)
{
    char *text = value ? json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9)) : NULL;
    const df_text shown = df_format("%s", text && strlen(text) <= 40 ? text : value ? "" : "none");
    free(text);
    return shown;
}

static void list_change(df_text *changes, const char *key, const json_t *then, const json_t *now)
{
    const df_text before = value_text(then), after = value_text(now);
    df_text_list_add(changes,
                     before.text[0] && after.text[0]
                         ? df_format("%s (was %s, is %s)", key, before.text, after.text).text
                         : key);
}

static bool rounds_alike(const df_saved_state *state, const json_t *then, const json_t *now)
{
    const char *before = state->resumed.rounding, *after = state->rounding;
    const json_t *plans[] = {json_object_get(then, PLANS), json_object_get(now, PLANS)};
    return json_equal(json_object_get(then, ARITHMETIC), json_object_get(now, ARITHMETIC)) &&
           (plans[0] == plans[1] || json_equal(plans[0], plans[1])) &&
           strcmp(before ? before : "", after ? after : "") == 0;
}

static bool counts(const char *key, bool count_plans)
{
    return strcmp(key, DF_SETTINGS_NOTES) != 0 && strcmp(key, ARITHMETIC) != 0 &&
           (count_plans || strcmp(key, PLANS) != 0);
}

/* Lists the settings in which a state's run differed, and takes over `then`. */
static df_text changes_between(json_t *then, json_t *now, bool count_plans)
{
    df_text changes = {""};
    const char *key;
    json_t *value;
    json_object_foreach(now, key, value)
    {
        const json_t *old = json_object_get(then, key);
        if (!json_equal(old, value) && counts(key, count_plans))
            list_change(&changes, key, old, value);
    }
    json_object_foreach(then, key, value)
    {
        if (!json_object_get(now, key) && counts(key, count_plans))
            list_change(&changes, key, value, NULL);
    }
    json_decref(then);
    return changes;
}

static df_status read_settings(const df_saved_state *state, json_t **out, df_error *err)
{
    const char *text = state->resumed.settings;
    DF_TRY_IN(df_json_parse(text, (int64_t)strlen(text), out, err), err, "the settings in %s",
              state->path);
    return DF_OK;
}

static df_status check_settings(const df_saved_state *state, json_t *now)
{
    const df_pipeline *p = state->pipeline;
    const bool finished = state->step == state->steps;
    json_t *then = NULL;
    DF_TRY(read_settings(state, &then, p->call.err));
    const bool alike = finished || rounds_alike(state, then, now);
    /* A finished run plans no denoiser, and a batch goes on unasked, so it must not be refused. */
    const df_text changes =
        changes_between(then, now, !finished && !df_options_make_batch(p->call.options));
    if (changes.text[0])
        return df_bad_input(
            p->call.err,
            "cannot resume from %s, as the settings have changed: %s. Give the same "
            "ones, or leave out --resume to start again",
            state->path, changes.text);
    if (!alike)
        df_note(&p->observer, DF_NOTE_WARNING,
                "the run began with other kernels or on another device, so its result will "
                "round differently from an unbroken run's");
    df_note(&p->observer, DF_NOTE_INFO, "resuming after step %d of %d, from %s", state->step,
            state->steps, state->path);
    return DF_OK;
}

/* A save that succeeds removes the other place's file, so there is one at most. */
static const char *existing(const df_saved_state *state)
{
    for (int i = 0; i < DF_STATE_PLACES; i++)
        if (state->places[i] && df_path_exists(state->places[i]))
            return state->places[i];
    return NULL;
}

static df_status load(df_saved_state *state, const df_observer *observer, df_error *err)
{
    const df_pipeline *p = state->pipeline;
    state->path = existing(state);
    if (!state->path) {
        /* Most clips of a batch that goes on had not begun. */
        df_note(observer, df_options_make_batch(p->call.options) ? DF_NOTE_DETAIL : DF_NOTE_WARNING,
                "there is no saved state for %s, so this run starts at step 1", p->call.output);
        return DF_OK;
    }
    DF_TRY_IN(df_checkpoint_open(state->path, observer, &state->file, err), err, "cannot resume");
    DF_TRY_IN(df_latents_read(&state->file, &state->resumed, err), err, "cannot resume");
    state->step = state->resumed.step;
    state->steps = state->resumed.steps;
    return state->step ? DF_OK
                       : df_bad_input(err, "cannot resume: %s is no saved state", state->path);
}

df_status df_state_open(df_pipeline *p, df_saved_state *out)
{
    const df_call *call = &p->call;
    *out = (df_saved_state){.pipeline = p};
    if (call->output) {
        find_places(out, call->output);
        DF_TRY(df_options_protect(call->options, call->output, out->places[0], call->err));
    }
    if (call->output && call->options->resume)
        DF_TRY(load(out, &p->observer, call->err));
    int reached[] = {out->resumed.step, out->resumed.steps};
    DF_TRY(df_team_broadcast(p->team, reached, sizeof reached, call->err));
    out->resumed.step = reached[0];
    out->resumed.steps = reached[1];
    return DF_OK;
}

bool df_state_matches(df_pipeline *p, json_t *settings)
{
    df_saved_state state = {p};
    json_t *then = NULL;
    find_places(&state, p->call.output);
    const bool matches = settings && load(&state, NULL, NULL) == DF_OK && state.path &&
                         read_settings(&state, &then, NULL) == DF_OK &&
                         !changes_between(then, settings, false).text[0];
    df_state_close(&state);
    json_decref(settings);
    return matches;
}

df_text df_state_seed(const df_saved_state *state)
{
    json_t *settings =
        state->resumed.settings ? json_loads(state->resumed.settings, 0, NULL) : NULL;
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

df_status df_state_settle(df_saved_state *state, json_t *settings)
{
    const df_pipeline *p = state->pipeline;
    if (json_object_set_new(settings, ARITHMETIC,
                            json_string(df_device_arithmetic(p->device).text)) == 0)
        state->settings = json_dumps(settings, JSON_COMPACT);
    state->rounding = rounding_options(p);
    df_status status = state->settings ? DF_OK : df_out_of_memory(p->call.err);
    if (status == DF_OK && state->path)
        status = check_settings(state, settings);
    json_decref(settings);
    return status;
}

static df_status check_room(const df_saved_state *state, int64_t wanted)
{
    const df_call *call = &state->pipeline->call;
    const int64_t room = state->places[0] ? df_disk_room(call->output) : -1;
    if (room < 0 || room >= wanted)
        return DF_OK;
    return df_bad_input(
        call->err,
        "the disk of %s has %s free, and this run needs about %s; make room, or write elsewhere",
        call->output, df_format_bytes(room).text, df_format_bytes(wanted).text);
}

static void earlier_name(const char *place, char name[PATH_MAX])
{
    snprintf(name, PATH_MAX, "%.*s" EARLIER_SUFFIX, (int)(strlen(place) - strlen(SUFFIX)), place);
}

df_status df_state_begin(df_saved_state *state, int64_t state_bytes, int64_t output_bytes)
{
    const char *found = state->path ? NULL : existing(state);
    char name[PATH_MAX];
    /* A new state is written before the old one goes. */
    DF_TRY(check_room(state, state_bytes + df_max(state_bytes, output_bytes)));
    if (!found)
        return DF_OK;
    earlier_name(found, name);
    df_error *err = state->pipeline->call.err;
    DF_TRY_IN(df_path_rename(found, name, err), err, "cannot set aside %s", found);
    df_note(&state->pipeline->observer, DF_NOTE_WARNING,
            "an earlier run left %s. Until this one ends it is kept as %s; to continue it, stop, "
            "rename it back and add --resume",
            found, name);
    return DF_OK;
}

void df_state_save(df_saved_state *state, df_latents latents)
{
    if (!state->pipeline->call.output)
        return;
    df_writer writer = {0};
    df_error problem = {"there is no folder for it"};
    latents.settings = state->settings;
    latents.rounding = state->rounding;
    df_latents_write(&latents, &writer);
    int place = 0;
    while (place < DF_STATE_PLACES &&
           !(state->places[place] &&
             df_writer_save_as(&writer, state->places[place], NULL, &problem) == DF_OK))
        place++;
    df_writer_free(&writer);
    if (place > state->warned && place == DF_STATE_PLACES)
        df_note(&state->pipeline->observer, DF_NOTE_WARNING,
                "cannot save the sampler's state (%s); if the run stops, its steps are lost",
                problem.message);
    else if (place > state->warned && state->places[0])
        df_note(&state->pipeline->observer, DF_NOTE_WARNING,
                "the sampler's state goes to %s instead (%s)", state->places[place],
                problem.message);
    state->warned = (int)df_max(state->warned, place);
    if (place == DF_STATE_PLACES)
        return;
    if (state->path && state->path != state->places[place])
        (void)df_path_remove(state->path, NULL);
    state->path = state->places[place];
    state->step = latents.step;
    state->steps = latents.steps;
}

void df_state_remove(df_saved_state *state)
{
    char name[PATH_MAX];
    for (int i = 0; i < DF_STATE_PLACES; i++) {
        if (!state->places[i])
            continue;
        (void)df_path_remove(state->places[i], NULL);
        earlier_name(state->places[i], name);
        (void)df_path_remove(name, NULL);
    }
    state->path = NULL;
}

df_status df_state_advise(const df_saved_state *state, df_status status)
{
    if (status != DF_OK && status != DF_BAD_INPUT && state->path)
        df_error_append(
            state->pipeline->call.err,
            ". The work up to step %d is saved in %s; run the same command with --resume to go on",
            state->step, state->path);
    return status;
}

void df_state_close(df_saved_state *state)
{
    df_checkpoint_close(&state->file);
    free(state->settings);
    free(state->rounding);
    df_arena_free(&state->arena);
    *state = (df_saved_state){0};
}
