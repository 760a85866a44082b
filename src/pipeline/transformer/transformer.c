/* The calls of ditfuse/transformer.h.
 *
 * A preparation is a denoiser on a stage of its own. At most one, the active one, has its arrays on
 * the device. The weights are in the pipeline's store, where the next to become active finds them.
 */
#include <stdatomic.h>
#include <stdlib.h>

#include "pipeline/pipeline.h"
#include "pipeline/recipe.h"
#include "pipeline/transformer/arrays.h"
#include "pipeline/transformer/description.h"

/* The opened model, bound again with adapters from memory. Zeroed, there are none. */
typedef struct adapted {
    df_arena arena;
    df_dit *dit;
    df_opened_loras *loras;
} adapted;

struct df_preparation {
    df_preparation *next;
    df_transformer *owner;
    df_checkpoint inputs;
    df_request request;
    df_stage stage; /* closed while it is not compiled for the present adapters */
    df_denoiser denoiser;
    bool refined;
    atomic_bool discarded; /* the next call frees it */
};

struct df_transformer {
    df_pipeline pipeline;
    adapted adapted;
    df_preparation *preparations, *active;
    int64_t evictions; /* the store's, when `active` became so */
};

static void deactivate(df_transformer *t)
{
    if (t->active)
        df_engine_release(&t->active->stage.engine);
    t->active = NULL;
    df_weight_store_unclaim_all(&t->pipeline.weights);
}

static void free_discarded(df_transformer *t)
{
    for (df_preparation **link = &t->preparations; *link;) {
        df_preparation *p = *link;
        if (!p->discarded) {
            link = &p->next;
            continue;
        }
        if (t->active == p)
            deactivate(t);
        *link = p->next;
        df_stage_close(&p->stage);
        df_checkpoint_close(&p->inputs);
        free(p);
    }
}

/* Runs `work`, if there is any, as a call that has the device. */
typedef df_status work_fn(df_transformer *t, const void *argument, void *result);

typedef struct errand {
    df_transformer *transformer;
    work_fn *work;
    const void *argument;
    void *result;
} errand;

static df_status run_errand(df_pipeline *p, void *user)
{
    const errand *e = user;
    DF_TRY(df_pipeline_use_device(p, NULL));
    free_discarded(e->transformer);
    return e->work ? e->work(e->transformer, e->argument, e->result) : DF_OK;
}

static df_status call(errand e, const df_observer *observer, df_error *err)
{
    if (!e.transformer)
        return df_bad_input(err, "the transformer or preparation is NULL");
    df_pipeline *p = &e.transformer->pipeline;
    return df_pipeline_call(p, (df_call){&p->options, NULL, observer, err}, NULL, run_errand, &e);
}

static const df_dit *dit_of(const df_transformer *t)
{
    return t->adapted.dit ? t->adapted.dit : &t->pipeline.models.dit->dit;
}

/* Of the device's memory, beside the weights in the store. */
static int64_t active_bytes(const df_transformer *t)
{
    const df_engine *e = t->active ? &t->active->stage.engine : NULL;
    if (!e || !e->device->backend->own_memory)
        return 0;
    return df_engine_device_bytes(e) - e->residency.resident_bytes - e->memory.overhead;
}

/* With the memory that is free now, which includes what deactivating has freed. */
static df_stage_context fresh_context(df_transformer *t)
{
    df_stage_context context = df_pipeline_context(&t->pipeline, t->adapted.arena.bytes);
    context.engine.budget = t->pipeline.options.max_memory;
    context.engine.device_budget = t->pipeline.options.max_vram;
    return context;
}

static df_status plan(df_transformer *t, df_stage_context context, const df_request *request,
                      df_stage *stage, df_denoiser *denoiser)
{
    df_pipeline *p = &t->pipeline;
    df_stage_open(&context, "evaluating", stage);
    const df_status status = df_denoiser_plan(
        stage, (df_denoiser_setup){&p->options, &p->kernels, dit_of(t), request, .any_sigma = true},
        denoiser);
    if (status != DF_OK)
        df_stage_close(stage);
    return status;
}

static df_status open_model(df_pipeline *p, void *path)
{
    DF_TRY(df_models_open_dit(&p->models, path, &p->options, false, &p->observer, p->call.err));
    DF_TRY(df_recipe_follow(p->models.dit, &p->options, &p->observer, p->call.report, p->call.err));
    DF_TRY(df_chosen_open(&p->kernels, &p->options, p->call.err));
    df_check_qkv_order(&p->models.dit->dit, &p->observer);
    return df_pipeline_use_device(p, NULL);
}

df_status df_dit_open(const char *model, const df_options *options, const df_observer *observer,
                      df_transformer **out, df_error *err)
{
    DF_TRY(df_options_check_task(options, DF_TASK_TRANSFORMER, err));
    if (!model || !out)
        return df_bad_input(err, "df_dit_open needs a model and a place for its result");
    df_transformer *t = calloc(1, sizeof *t);
    if (!t)
        return df_out_of_memory(err);
    df_pipeline *p = &t->pipeline;
    df_pipeline_init(p);
    p->keeps_weights = true;
    p->options = df_options_default(DF_TASK_TRANSFORMER);
    df_status status = df_options_repeat(&p->options, options, err);
    if (status == DF_OK)
        status = df_pipeline_call(p, (df_call){&p->options, NULL, observer, err}, NULL, open_model,
                                  (void *)model);
    if (status == DF_OK)
        *out = t;
    else
        df_dit_close(t);
    return status;
}

static df_status describe(df_transformer *t, const void *unused, void *text)
{
    (void)unused;
    const df_pipeline *p = &t->pipeline;
    return df_description_write(dit_of(t), df_options_word(&p->options, "attention").text, text,
                                p->call.err);
}

df_status df_dit_describe(df_transformer *t, char **out, df_error *err)
{
    if (!out)
        return df_bad_input(err, "df_dit_describe needs a place for its result");
    return call((errand){t, describe, NULL, out}, NULL, err);
}

static void free_adapted(adapted *a)
{
    if (a->loras)
        df_opened_loras_close(a->loras);
    df_arena_free(&a->arena);
}

void df_dit_close(df_transformer *t)
{
    if (!t)
        return;
    for (df_preparation *p = t->preparations; p; p = p->next)
        p->discarded = true;
    if (t->preparations)
        (void)call((errand){t}, NULL, NULL); /* only an observer can fail it */
    df_pipeline_finish(&t->pipeline);
    free_adapted(&t->adapted);
    free(t);
}

typedef struct adapter_list {
    const df_adapter *adapters;
    int count;
} adapter_list;

static df_status adapt(df_pipeline *p, const adapter_list *list, adapted *out)
{
    const df_opened_dit *opened = p->models.dit;
    df_error *err = p->call.err;
    if (list->count < 0 || list->count > DF_MAX_LORAS - opened->loras.count ||
        (list->count > 0 && !list->adapters))
        return df_bad_input(
            err, "the adapters must match their count; the limit is %d LoRAs in all", DF_MAX_LORAS);
    out->loras = df_arena_new(&out->arena, df_opened_loras, 1);
    if (!out->loras)
        return df_out_of_memory(err);
    /* The order as it was settled. diffusers' layout has none, and refuses to be given one. */
    const df_qkv_order settled = opened->dit.qkv.order;
    DF_TRY(df_opened_dit_rebind(opened, settled == DF_QKV_SEPARATE ? DF_QKV_AUTO : settled, NULL,
                                &out->arena, &out->dit, err));
    for (int i = 0; i < list->count; i++) {
        const df_adapter *a = &list->adapters[i];
        const char *name = df_arena_printf(&out->arena, "adapter %d", i + 1);
        if (!name)
            return df_out_of_memory(err);
        const df_lora_choice choice = {name, a->strength, a->alpha};
        df_lora *lora = df_opened_loras_add(out->loras, choice, &p->options);
        DF_TRY(df_adapter_copy(a, name, &lora->file, err));
    }
    DF_TRY(
        df_opened_loras_attach(out->loras, out->dit, &p->options, &p->observer, &out->arena, err));
    if (out->dit->size.gated != opened->dit.size.gated)
        return df_bad_input(err, "an adapter with gates changes the attention, which is chosen on "
                                 "opening; give its file to the option \"lora\"");
    return DF_OK;
}

static df_status set_adapters(df_transformer *t, const void *list, void *unused)
{
    (void)unused;
    adapted other = {0};
    const df_status status = adapt(&t->pipeline, list, &other);
    if (status == DF_OK) {
        deactivate(t);
        for (df_preparation *p = t->preparations; p; p = p->next)
            df_stage_close(&p->stage);
        df_weight_store_evict_all(&t->pipeline.weights); /* it knows weights by their addresses */
        const adapted old = t->adapted;
        t->adapted = other;
        other = old;
    }
    free_adapted(&other);
    return status;
}

df_status df_dit_set_adapters(df_transformer *t, const df_adapter *adapters, int count,
                              const df_observer *observer, df_error *err)
{
    return call((errand){t, set_adapters, &(adapter_list){adapters, count}}, observer, err);
}

static df_status prepare(df_transformer *t, const void *inputs, void *result)
{
    df_error *err = t->pipeline.call.err;
    df_preparation *p = calloc(1, sizeof *p);
    if (!p)
        return df_out_of_memory(err);
    df_status status = df_inputs_copy(inputs, &p->inputs, &p->request, err);
    if (status == DF_OK) {
        deactivate(t);
        status = plan(t, fresh_context(t), &p->request, &p->stage, &p->denoiser);
    }
    if (status != DF_OK) {
        df_checkpoint_close(&p->inputs);
        free(p);
        return status;
    }
    p->owner = t;
    p->next = t->preparations;
    *(df_preparation **)result = t->preparations = p;
    return DF_OK;
}

df_status df_dit_prepare(df_transformer *t, const df_dit_inputs *inputs,
                         const df_observer *observer, df_preparation **out, df_error *err)
{
    if (!inputs || !out)
        return df_bad_input(err, "df_dit_prepare needs inputs and a place for its result");
    return call((errand){t, prepare, inputs, out}, observer, err);
}

static bool never_wait(void *user, const df_progress *progress)
{
    (void)user;
    (void)progress;
    return false;
}

/* A garbage collector may call this from another call's callback, where waiting could deadlock. */
void df_dit_discard(df_preparation *p)
{
    if (!p)
        return;
    df_transformer *owner = p->owner;
    p->discarded = true;
    (void)call((errand){owner}, &(df_observer){.progress = never_wait}, NULL);
}

static df_status activate(df_transformer *t, df_preparation *p)
{
    df_stage *stage = &p->stage;
    stage->context.err = t->pipeline.call.err;
    if (t->active == p && t->evictions == t->pipeline.weights.evictions)
        return DF_OK;
    deactivate(t);
    const df_stage_context context = fresh_context(t);
    if (stage->engine.device) {
        df_engine_rebudget(&stage->engine, context.engine);
    } else {
        DF_TRY(plan(t, context, &p->request, stage, &p->denoiser));
        p->refined = false;
    }
    t->active = p;
    DF_TRY(df_stage_start(stage));
    t->evictions = t->pipeline.weights.evictions;
    DF_TRY(p->refined ? df_denoiser_restore(&p->denoiser) : df_denoiser_start(&p->denoiser));
    p->refined = true;
    return DF_OK;
}

static df_status check_place(const df_transformer *t, const df_dit_evaluation *e, df_error *err)
{
    const int heads = dit_of(t)->heads.count;
    if (heads && e->steps != heads)
        return df_bad_input(err, "%s has a head for each of its %d steps, so steps must be %d",
                            dit_of(t)->heads.owner, heads, heads);
    if (e->steps == 0 && df_attention_is_sparse((df_attention_mode)t->pipeline.options.attention))
        return df_bad_input(err,
                            "sparse attention needs step and steps, to keep the first steps dense");
    if (e->step < 0 || e->step >= df_max(e->steps, 1) || e->steps < 0 || e->steps > DF_MAX_STEPS)
        return df_bad_input(
            err, "step is %d of %d, but counts from 0 and must be below steps, which is at most %d",
            e->step, e->steps, DF_MAX_STEPS);
    return DF_OK;
}

static df_status take_stream(df_stream stream, const float *values, float sigma,
                             const float *velocity, df_media *target, df_error *err)
{
    df_array *array = stream == DF_STREAM_VIDEO ? &target->video : &target->audio;
    *array = (df_array){values, DF_F32, df_media_values(target, stream)};
    if (array->count == 0)
        return DF_OK;
    if (!values || !velocity)
        return df_bad_input(err, "the evaluation needs the %s, and a place for its velocity",
                            df_stream_name(stream));
    if (!(sigma >= 0 && sigma <= 1))
        return df_bad_input(err, "the %s's sigma is %g, but must be from 0 to 1",
                            df_stream_name(stream), (double)sigma);
    if (df_array_find_non_finite(*array) >= 0)
        return df_bad_input(err, "the %s holds non-finite values (NaN or infinity)",
                            df_stream_name(stream));
    return DF_OK;
}

static df_status run_model(df_transformer *t, df_preparation *p, const df_dit_evaluation *e)
{
    const df_denoiser *d = &p->denoiser;
    const float sigmas[DF_STREAM_COUNT] = {
        e->video_sigma, p->request.target.audio_length ? e->audio_sigma : e->video_sigma};
    float *const results[DF_STREAM_COUNT] = {e->video_velocity, e->audio_velocity};
    DF_TRY(activate(t, p));
    DF_TRY(df_denoiser_evaluate_at(&p->denoiser, sigmas, e->step, (int)df_max(e->steps, 1)));
    DF_TRY(df_pipeline_check_files(&t->pipeline));
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        if (df_array_find_non_finite((df_array){d->streams[s].velocity, DF_F32,
                                                df_media_values(&p->request.target, s)}) >= 0)
            return df_failed(t->pipeline.call.err,
                             "non-finite values (NaN or infinity) in the %s's velocity; the "
                             "weights may be damaged, or the inputs too large",
                             df_stream_name(s));
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        df_packing_unpack(&d->packing, s, d->streams[s].velocity, results[s]);
    return DF_OK;
}

static df_status evaluate(df_transformer *t, const void *evaluation, void *preparation)
{
    const df_dit_evaluation *e = evaluation;
    df_preparation *p = preparation;
    df_error *err = t->pipeline.call.err;
    DF_TRY(check_place(t, e, err));
    DF_TRY(take_stream(DF_STREAM_VIDEO, e->video, e->video_sigma, e->video_velocity,
                       &p->request.target, err));
    DF_TRY(take_stream(DF_STREAM_AUDIO, e->audio, e->audio_sigma, e->audio_velocity,
                       &p->request.target, err));
    const df_status status = run_model(t, p, e);
    if (status != DF_OK) /* which also waits for the work that was under way */
        deactivate(t);
    return status;
}

df_status df_dit_evaluate(df_preparation *p, const df_dit_evaluation *evaluation,
                          const df_observer *observer, df_error *err)
{
    if (!evaluation || evaluation->size != sizeof *evaluation)
        return df_bad_input(
            err, "df_dit_evaluate needs an evaluation whose size is sizeof(df_dit_evaluation)");
    return call((errand){p ? p->owner : NULL, evaluate, evaluation, p}, observer, err);
}

static df_status measure_needs(df_transformer *t, df_preparation *trial, df_dit_memory *out)
{
    df_stage_context context = fresh_context(t);
    df_engine *engine = &trial->stage.engine;
    context.engine.budget = context.engine.device_budget = INT64_MAX / 2;
    context.engine.hypothetical_budget = true;
    DF_TRY(plan(t, context, &trial->request, &trial->stage, &trial->denoiser));
    out->host_bytes = trial->stage.work.host_bytes;
    out->full_bytes = trial->stage.work.device_bytes;
    engine->options.device_budget = 1;
    out->least_bytes = df_stage_fits(&trial->stage) ? 0 : engine->least_bytes[DF_ON_DEVICE];
    df_stage_close(&trial->stage);
    return DF_OK;
}

static df_status measure(df_transformer *t, const void *inputs, void *result)
{
    df_pipeline *p = &t->pipeline;
    df_dit_memory memory = {df_checkpoint_file_bytes(&p->models.dit->file),
                            p->weights.bytes + active_bytes(t)};
    df_preparation *trial = inputs ? calloc(1, sizeof *trial) : NULL;
    df_status status = DF_OK;
    if (inputs)
        status = trial ? df_inputs_sizes(inputs, &trial->request, p->call.err)
                       : df_out_of_memory(p->call.err);
    if (inputs && status == DF_OK)
        status = measure_needs(t, trial, &memory);
    free(trial);
    if (status == DF_OK)
        *(df_dit_memory *)result = memory;
    return status;
}

df_status df_dit_measure(df_transformer *t, const df_dit_inputs *inputs, df_dit_memory *out,
                         df_error *err)
{
    if (!out)
        return df_bad_input(err, "df_dit_measure needs a place for its result");
    return call((errand){t, measure, inputs, out}, NULL, err);
}

static df_status release(df_transformer *t, const void *bytes, void *freed)
{
    int64_t total = active_bytes(t);
    deactivate(t);
    total +=
        df_weight_store_evict(&t->pipeline.weights, df_max(*(const int64_t *)bytes, 0) - total);
    if (freed)
        *(int64_t *)freed = total;
    return DF_OK;
}

df_status df_dit_release(df_transformer *t, int64_t bytes, int64_t *freed, df_error *err)
{
    return call((errand){t, release, &bytes, freed}, NULL, err);
}

static df_status set_budget(df_transformer *t, const void *argument, void *unused)
{
    (void)unused;
    df_pipeline *p = &t->pipeline;
    const int64_t bytes = *(const int64_t *)argument;
    if (bytes < 0)
        return df_bad_input(p->call.err, "a budget cannot be negative");
    if (bytes != p->options.max_vram)
        deactivate(t);
    p->options.max_vram = bytes;
    if (bytes > 0)
        df_weight_store_evict(&p->weights, p->weights.bytes - bytes);
    return DF_OK;
}

df_status df_dit_set_budget(df_transformer *t, int64_t bytes, df_error *err)
{
    return call((errand){t, set_budget, &bytes}, NULL, err);
}
