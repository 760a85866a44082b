#include "server/jobs/engine.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define TRIAL_SIDE 32
#define TRIAL_FILE ".trial.mp4"

static const uint8_t black[TRIAL_SIDE * TRIAL_SIDE * 3];

/* The smallest clip, for models that take references or for those that do not. */
static df_clip_settings trial_clip(bool has_reference)
{
    static const df_reference reference = {DF_REFERENCE_IMAGE,
                                           {.pictures = {1, TRIAL_SIDE, TRIAL_SIDE, black}}};
    return (df_clip_settings){sizeof(df_clip_settings),
                              "a trial",
                              .width = TRIAL_SIDE,
                              .height = TRIAL_SIDE,
                              .frames = 5,
                              .references = &reference,
                              .reference_count = has_reference};
}

/* A plan counts the memory of previews only if it is asked for them. */
static bool ignore_preview(void *user, const df_preview *preview)
{
    (void)user, (void)preview;
    return true;
}

typedef struct planning {
    const server_engine *engine;
    const server_id *id;
    json_t *record; /* NULL to drop the warnings */
    server_client client;
} planning;

static bool keep_planning(void *user, const df_progress *progress)
{
    (void)progress;
    const planning *p = user;
    return !p->engine->settings->is_stopping() &&
           !(p->client.has_left && p->client.has_left(p->client.user));
}

static void keep_warning(void *user, df_note_level level, const char *text)
{
    const planning *p = user;
    if (level == DF_NOTE_WARNING && p->record)
        server_record_warn(p->record,
                           server_engine_explain(p->engine, p->id, p->record, text).text);
}

static df_status plan(planning p, df_clip_settings clip, json_t **report, df_error *err)
{
    char *text = NULL;
    clip.preview.show = ignore_preview;
    const df_status status =
        df_pipeline_generate(p.engine->planner, &clip, NULL,
                             &(df_observer){&p, keep_planning, keep_warning}, &text, err);
    *report = text ? json_loads(text, 0, NULL) : NULL;
    df_report_free(text);
    return status == DF_OK && !*report ? server_error(err, DF_FAILED, "out of memory") : status;
}

/* Also learns where the model's files are. */
static df_status plan_trial(server_engine *e, df_clip_settings clip, df_error *err)
{
    json_t *report = NULL, *path;
    const char *part;
    const df_status status = plan((planning){e}, clip, &report, err);
    json_object_foreach(json_object_get(report, "files"), part, path)
    {
        if (json_is_string(path))
            server_hide_folder_of(e->aliases, json_string_value(path));
    }
    json_decref(report);
    return status;
}

/* The first plan measures the device, which has to be idle then. */
static df_status warm_up(server_engine *e, df_error *err)
{
    df_error other;
    const df_status usual =
        plan_trial(e, (df_clip_settings){sizeof(df_clip_settings), "a trial"}, err);
    if (usual != DF_OK && usual != DF_BAD_INPUT)
        return usual;
    const bool takes_references = plan_trial(e, trial_clip(true), &other) == DF_OK;
    if (usual == DF_OK)
        return DF_OK;
    if (!takes_references && plan_trial(e, trial_clip(false), &other) != DF_OK)
        return usual;
    server_note(e->settings, DF_NOTE_WARNING, "a request with only a prompt will be refused: %s",
                err->message);
    return DF_OK;
}

df_status server_engine_try_writing(const server_engine *e, df_error *err)
{
    static const float silence[2 * (DF_SAMPLE_RATE / DF_FRAME_RATE)];
    const server_path path = server_store_path(e->store, NULL, TRIAL_FILE);
    const df_clip_info clip = {TRIAL_SIDE, TRIAL_SIDE, 1, SERVER_COUNT(silence) / 2, silence};
    const df_status status = df_clip_save(path.text, &clip, black, true, err);
    (void)unlink(path.text);
    return status;
}

static void hide_folder(server_engine *e, const char *folder)
{
    server_path inside;
    snprintf(inside.text, sizeof inside.text, "%s/", folder ? folder : ".");
    server_hide_folder_of(e->aliases, inside.text);
}

static void hide_named_folders(server_engine *e)
{
    static const char *const variables[] = {"HOME", "XDG_CACHE_HOME", "DITFUSE_CACHE_DIR",
                                            "TMPDIR"};
    const server_settings *s = e->settings;
    for (int i = 0; i < s->word_count; i++) {
        const char *value = s->words[i][0] == '-' ? strchr(s->words[i], '=') : NULL;
        server_hide_folder_of(e->aliases, value ? value + 1 : s->words[i]);
    }
    for (size_t i = 0; i < SERVER_COUNT(variables); i++)
        hide_folder(e, getenv(variables[i]));
    hide_folder(e, s->models);
    hide_folder(e, e->store->folder);
}

df_status server_engine_open(const server_settings *s, const server_store *store,
                             server_engine *out, df_error *err)
{
    *out = (server_engine){s, store, .aliases = json_object()};
    hide_named_folders(out);
    /* So that no state, which holds the prompt, goes where a deletion would not reach it. */
    setenv("DITFUSE_STATE_DIR", server_store_path(store, &server_scratch, "").text, 1);
    df_status status = server_engine_try_writing(out, err);
    if (status == DF_OK)
        status = df_pipeline_open(s->models, s->options, s->console, &out->maker, err);
    if (status == DF_OK)
        status = df_pipeline_open_planner(s->models, s->options,
                                          &(df_observer){&(planning){out}, keep_planning},
                                          &out->planner, err);
    return status == DF_OK ? warm_up(out, err) : status;
}

void server_engine_close(server_engine *e)
{
    df_pipeline_close(e->planner);
    df_pipeline_close(e->maker);
    json_decref(e->aliases);
    *e = (server_engine){0};
}

/* Free `*out` after a failure too. */
static df_status options_of(const server_engine *e, const server_id *id, const json_t *record,
                            df_options **out, df_error *err)
{
    const json_t *inputs = json_object_get(record, "inputs");
    const char *name;
    json_t *value;
    df_status status = df_options_new(DF_TASK_CLIP, out, err);
    json_object_foreach(json_object_get(record, "options"), name, value)
    {
        if (status == DF_OK)
            status = df_options_set(*out, name, json_string_value(value), err);
    }
    for (size_t i = 0; i < json_array_size(inputs) && status == DF_OK; i++)
        status = df_options_set(*out, server_text_at(json_array_get(inputs, i), "option"),
                                server_store_input(e->store, id, (int)i).text, err);
    return status;
}

static df_clip_settings clip_of(const json_t *record, const df_options *options)
{
    return (df_clip_settings){sizeof(df_clip_settings), server_text_at(record, "prompt"),
                              .options = options};
}

df_status server_engine_plan(const server_engine *e, const server_id *id, json_t *record,
                             server_client client, json_t **report, df_error *err)
{
    df_options *options = NULL;
    *report = NULL;
    df_status status = options_of(e, id, record, &options, err);
    if (status == DF_OK)
        status = plan((planning){e, id, record, client}, clip_of(record, options), report, err);
    df_options_free(options);
    return status;
}

df_status server_engine_make(const server_engine *e, const server_id *id, const json_t *record,
                             bool anew, const df_observer *observer, df_preview_callback preview,
                             df_error *err)
{
    df_options *options = NULL;
    df_status status = options_of(e, id, record, &options, err);
    if (status == DF_OK && anew)
        status = df_options_set(options, "restart", NULL, err);
    if (status == DF_OK && anew)
        status = df_options_set(options, "overwrite", NULL, err);
    const server_path output = server_store_path(e->store, id, SERVER_CLIP_FILE);
    df_clip_settings clip = clip_of(record, options);
    clip.preview = preview;
    if (status == DF_OK)
        status =
            df_pipeline_generate(e->maker, &clip, &(df_sink){output.text}, observer, NULL, err);
    df_options_free(options);
    return status;
}

/* Once a part of a step is done, the device has given results. */
static bool stop_in_first_step(void *user, const df_progress *progress)
{
    return keep_planning(user, progress) && !(progress->steps && progress->fraction > 0);
}

static bool ignore_frame(void *user, int64_t index, const uint8_t *rgb)
{
    (void)user, (void)index, (void)rgb;
    return true;
}

df_status server_engine_try_making(const server_engine *e, df_error *err)
{
    df_status status = DF_BAD_INPUT;
    for (int references = 0; references < 2 && status == DF_BAD_INPUT; references++) {
        const df_clip_settings clip = trial_clip(references);
        status =
            df_pipeline_generate(e->maker, &clip, &(df_sink){.frame = ignore_frame},
                                 &(df_observer){&(planning){e}, stop_in_first_step}, NULL, err);
    }
    return status == DF_FAILED && !err->out_of_memory ? DF_FAILED : DF_OK;
}

server_public_text server_engine_explain(const server_engine *e, const server_id *id,
                                         const json_t *record, const char *message)
{
    const json_t *inputs = json_object_get(record, "inputs");
    json_t *aliases = json_copy(e->aliases);
    for (size_t i = 0; i < json_array_size(inputs); i++)
        json_object_set_new_nocheck(
            aliases, server_store_input(e->store, id, (int)i).text,
            json_string(server_text_at(json_array_get(inputs, i), "field")));
    const server_public_text text = server_make_public(aliases, message);
    json_decref(aliases);
    return text;
}
