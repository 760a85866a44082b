/* The calls of ditfuse/pipeline.h. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "media/source.h"
#include "pipeline/clip.h"

static df_status open_all(df_pipeline *p, void *folder)
{
    const df_options *o = p->call.options;
    df_sigmas sigmas;
    DF_TRY(df_options_sigmas(o, &sigmas, p->call.err));
    DF_TRY(df_options_refuse(o, o->frames ? "seconds" : "", "with --frames", p->call.err));
    DF_TRY(df_model_sets_open(&p->model_sets, &p->models, folder, o, &p->observer, p->call.err));
    DF_TRY(df_chosen_open(&p->kernels, o, p->call.err));
    return df_pipeline_use_device(p, NULL);
}

static df_status open_planner(df_pipeline *p, void *folder)
{
    DF_TRY(open_all(p, folder));
    p->planner = p->engine;
    return DF_OK;
}

static df_status open_with(df_status (*open)(df_pipeline *p, void *folder), const char *models,
                           const df_options *options, const df_observer *observer,
                           df_pipeline **out, df_error *err)
{
    DF_TRY(df_options_check_task(options, DF_TASK_PIPELINE, err));
    if (!out)
        return df_bad_input(err, "df_pipeline_open needs a place for its result");
    df_pipeline *p = malloc(sizeof *p);
    if (!p)
        return df_out_of_memory(err);
    df_pipeline_init(p);
    p->keeps_weights = true;
    p->options = df_options_default(DF_TASK_PIPELINE);
    df_status status = df_options_repeat(&p->options, options, err);
    if (status == DF_OK)
        status = df_pipeline_call(p, (df_call){&p->options, NULL, observer, err}, NULL, open,
                                  (void *)models);
    if (status == DF_OK)
        *out = p;
    else
        df_pipeline_close(p);
    return status;
}

df_status df_pipeline_open(const char *models, const df_options *options,
                           const df_observer *observer, df_pipeline **out, df_error *err)
{
    return open_with(open_all, models, options, observer, out, err);
}

df_status df_pipeline_open_planner(const char *models, const df_options *options,
                                   const df_observer *observer, df_pipeline **out, df_error *err)
{
    return open_with(open_planner, models, options, observer, out, err);
}

void df_pipeline_close(df_pipeline *p)
{
    if (p)
        df_pipeline_finish(p);
    free(p);
}

/* Through the option of that name, so that its limits hold. */
static df_status take_number(df_options *o, const char *name, bool is_given, df_text value,
                             df_error *err)
{
    if (is_given && df_options_given(o, name))
        return df_bad_input(err, "the clip has its %s both in its settings and in their options",
                            name);
    return is_given ? df_options_set(o, name, value.text, err) : DF_OK;
}

static df_status take_source(df_source *to, const df_source *from, const char *name, df_error *err)
{
    if (df_source_is_given(from) && df_source_is_given(to))
        return df_bad_input(err, "the clip has its %s both in its settings and in their options",
                            name);
    if (df_source_is_given(from))
        *to = *from;
    return DF_OK;
}

static df_text real_text(double value)
{
    df_text text = {"nan"};
    json_t *number = json_real(value);
    if (number)
        text.text[json_dumpb(number, text.text, sizeof text.text - 1, JSON_ENCODE_ANY)] = '\0';
    json_decref(number);
    return text;
}

/* The pipeline's options, then the clip's, then its typed settings. */
static df_status gather_options(const df_pipeline *p, const df_clip_settings *clip, df_options *o,
                                df_error *err)
{
    DF_TRY(df_options_repeat(o, &p->options, err));
    memset(o->given, 0, sizeof o->given); /* defaults are never refused as not applying */
    DF_TRY(df_options_repeat(o, clip->options, err));
    DF_TRY(take_number(o, "seed", clip->seed, df_format("%" PRIu64, clip->seed), err));
    DF_TRY(take_number(o, "width", clip->width, df_format("%" PRId64, clip->width), err));
    DF_TRY(take_number(o, "height", clip->height, df_format("%" PRId64, clip->height), err));
    DF_TRY(take_number(o, "frames", clip->frames, df_format("%" PRId64, clip->frames), err));
    DF_TRY(take_number(o, "seconds", clip->seconds != 0, real_text(clip->seconds), err));
    DF_TRY(take_number(o, "steps", clip->steps, df_format("%d", clip->steps), err));
    /* Each of these pairs is two ways to say one thing, and the clip's way wins. */
    if (df_options_given(o, "frames") && !df_options_given(o, "seconds"))
        o->seconds = 0;
    if (df_options_given(o, "seconds") && !df_options_given(o, "frames"))
        o->frames = 0;
    if (df_options_given(o, "steps") && !df_options_given(o, "sigmas"))
        o->sigma_count = 0;

    o->dry_run |= df_pipeline_only_plans(p);
    o->on_preview = clip->preview;
    DF_TRY(take_source(&o->first_frame, &clip->first_frame, "first frame", err));
    DF_TRY(take_source(&o->last_frame, &clip->last_frame, "last frame", err));
    DF_TRY(take_source(&o->audio, &clip->audio, "audio", err));
    DF_TRY(take_source(&o->video, &clip->video, "video", err));
    DF_TRY(take_source(&o->mask, &clip->mask, "mask", err));
    DF_TRY(take_source(&o->extend, &clip->extend, "film to extend", err));
    if (clip->window_prompt_count < 0 || (clip->window_prompt_count > 0 && !clip->window_prompts))
        return df_bad_input(err, "the clip's window prompts do not match their count");
    o->window_prompts = clip->window_prompts;
    o->window_prompt_count = clip->window_prompt_count;
    if (clip->reference_count < 0 || (clip->reference_count > 0 && !clip->references))
        return df_bad_input(err, "the clip's references do not match their count");
    for (int i = 0; i < clip->reference_count; i++)
        DF_TRY(df_options_add_reference(o, clip->references[i], err));
    if (clip->guide_count < 0 || (clip->guide_count > 0 && !clip->guides))
        return df_bad_input(err, "the clip's guides do not match their count");
    for (int i = 0; i < clip->guide_count; i++)
        DF_TRY(df_options_add_guide(o, clip->guides[i], err));
    return DF_OK;
}

typedef struct order {
    const char *prompt;
    df_sink sink;
} order;

static df_status generate(df_pipeline *p, void *user)
{
    const order *o = user;
    return df_clip_make(p, NULL, o->prompt, o->sink);
}

df_status df_pipeline_generate(df_pipeline *pipeline, const df_clip_settings *clip,
                               const df_sink *sink, const df_observer *observer, char **report,
                               df_error *err)
{
    if (!pipeline || !clip || clip->size != sizeof *clip)
        return df_bad_input(err, "df_pipeline_generate needs a pipeline, and settings whose size "
                                 "is sizeof(df_clip_settings)");
    DF_TRY(df_options_check_task(clip->options, DF_TASK_CLIP, err));
    order o = {clip->prompt, sink ? *sink : (df_sink){0}};
    df_options options = df_options_default(DF_TASK_CLIP);
    df_status status = gather_options(pipeline, clip, &options, err);
    if (status == DF_OK)
        status = df_pipeline_call(pipeline, (df_call){&options, o.sink.path, observer, err}, report,
                                  generate, &o);
    df_arena_free(&options.strings);
    return status;
}

df_status df_pipeline_release(df_pipeline *p, df_error *err)
{
    if (!p)
        return df_bad_input(err, "df_pipeline_release needs a pipeline");
    DF_TRY(df_pipeline_enter(p, (df_call){&p->options, .err = err}));
    const df_status status =
        p->device ? df_card_take_turn(&p->weights, NULL, &p->engine.card, err) : DF_OK;
    df_weight_store_evict_all(&p->weights);
    df_pipeline_leave(p);
    return status;
}
