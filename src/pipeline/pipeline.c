#include "pipeline/pipeline.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/host.h"
#include "options/files.h"
#include "options/identity.h"
#include "pipeline/fast.h"
#include "pipeline/ranks.h"
#include "pipeline/report.h"

#define POLL_SECONDS 0.1

static bool pass_on_progress(void *user, const df_progress *progress)
{
    const df_pipeline *p = user;
    df_progress own = *progress;
    own.rank = df_team_rank(p->team);
    own.window = p->window;
    own.windows = p->windows;
    return df_report_progress(p->call.observer, own, NULL) == DF_OK;
}

static void pass_on_note(void *user, df_note_level level, const char *text)
{
    const df_pipeline *p = user;
    if (df_pipeline_leads(p))
        df_note(p->call.observer, level, "%s", text);
}

void df_pipeline_init(df_pipeline *p)
{
    *p = (df_pipeline){.lock = DF_LOCK_INIT, .observer = {p, pass_on_progress, pass_on_note}};
}

static void close_device(df_pipeline *p)
{
    df_card *card = NULL;
    if (!p->device)
        return;
    if (p->keeps_weights)
        (void)df_card_take_turn(&p->weights, NULL, &card, NULL); /* only an observer can fail it */
    df_weight_store_evict_all(&p->weights);
    df_card_end_turn(card, &p->weights);
    df_read_ahead_free(p->reader);
    df_device_close(p->device);
    p->device = NULL;
}

void df_pipeline_finish(df_pipeline *p)
{
    close_device(p);
    df_chosen_close(&p->kernels);
    df_model_sets_close(&p->model_sets, &p->models);
    df_arena_free(&p->options.strings);
    free(p->rates.linears);
}

df_status df_pipeline_enter(df_pipeline *p, df_call call)
{
    df_status status = DF_OK;
    while (status == DF_OK && !df_lock_take_within(&p->lock, POLL_SECONDS))
        status =
            df_report_progress(call.observer, (df_progress){"waiting for another call"}, call.err);
    if (status == DF_OK && p->call.options) {
        df_lock_release(&p->lock);
        status = df_bad_input(
            call.err, "this call was made from within a callback of another; make it afterwards");
    }
    if (status != DF_OK) {
        json_decref(call.report);
        return status;
    }
    p->call = call;
    p->usage = (df_usage){0};
    p->summary = (df_stage_summary){0};
    return DF_OK;
}

void df_pipeline_leave(df_pipeline *p)
{
    df_stage_close(&p->stage);
    df_card_end_turn(p->engine.card, &p->weights);
    /* The ranks' devices lose their connection when a shared call fails. */
    if (p->team && p->team->verdict != DF_OK)
        close_device(p);
    df_earlier_close(&p->earlier);
    json_decref(p->call.report);
    p->call = (df_call){0};
    p->team = NULL;
    p->engine = (df_engine_options){0};
    df_lock_release(&p->lock);
}

static df_status check_files(const df_pipeline *p, df_error *err)
{
    for (int i = 0; i < p->input_count; i++)
        DF_TRY(df_checkpoint_check_unchanged(&p->inputs[i], err));
    return df_models_check_unchanged(&p->models, err);
}

df_status df_pipeline_check_files(const df_pipeline *p)
{
    return check_files(p, p->call.err);
}

df_status df_pipeline_explain(const df_pipeline *p, df_status status)
{
    df_error cause = {""};
    if (status == DF_OK || status == DF_CANCELLED || check_files(p, &cause) == DF_OK)
        return status;
    if (p->call.err && !strstr(p->call.err->message, cause.message))
        df_error_copy(p->call.err, &cause);
    return DF_FAILED;
}

static df_status begin(df_pipeline *p)
{
    const df_call *call = &p->call;
    df_mappings_guard();
    DF_TRY(df_ranks_join(p));
    DF_TRY(df_options_check_attention_early(call->options, call->err));
    return df_options_check_files(call->options, call->output, call->err);
}

df_status df_pipeline_call(df_pipeline *p, df_call call, char **report,
                           df_status (*work)(df_pipeline *pipeline, void *user), void *user)
{
    call.report = df_report_new(call.options->task);
    DF_TRY(df_pipeline_enter(p, call));
    char *text = NULL;
    df_status status = begin(p);
    if (status == DF_OK)
        status = df_pipeline_explain(p, work(p, user));
    /* A task with an output has checked before it saved that. Of the others, the report is the
     * result. */
    if (status == DF_OK && !call.output && (report || call.options->json))
        status = df_pipeline_check_files(p);
    if ((status == DF_OK || status == DF_CHECK_FAILED) && (report || call.options->json)) {
        const df_status delivery = df_report_deliver(p, &text);
        status = delivery == DF_OK ? status : delivery;
    }
    status = df_team_end(p->team, status, call.err);
    if (text && report && (status == DF_OK || status == DF_CHECK_FAILED))
        *report = text;
    else
        free(text);
    df_pipeline_leave(p);
    return status;
}

static df_status open_device(df_pipeline *p)
{
    const df_options *o = p->call.options;
    const df_device_options options = {o->device, (int)o->threads, o->paths_off, &p->observer,
                                       p->team ? p->team->local_rank : 0};
    DF_TRY(df_device_open_with(&options, &p->device, p->call.err));
    p->reader = df_read_ahead_new();
    p->weights = (df_weight_store){p->device};
    p->fresh_arithmetic = df_device_arithmetic(p->device);
    return DF_OK;
}

static const df_dit *dit_of_call(const df_pipeline *p)
{
    const df_models *m = &p->models;
    if (p->own_dit)
        return p->own_dit;
    return &(p->call.options->reference_count && m->reference_dit ? m->reference_dit : m->dit)->dit;
}

/* `generate` shows the choices in its plan. */
static df_status resolve_fast(df_pipeline *p)
{
    df_options *o = p->call.options;
    DF_TRY(df_fast_resolve(p->device, dit_of_call(p), o, &p->observer, p->call.err));
    df_json_set(p->call.report, "fast", df_fast_json(o));
    if (o->task != DF_TASK_GENERATE)
        df_note(&p->observer, DF_NOTE_INFO, "--fast is --attention %s --precision %s here",
                df_options_word(o, "attention").text, df_options_word(o, "precision").text);
    return DF_OK;
}

df_status df_pipeline_use_device(df_pipeline *p, const df_checkpoint *input)
{
    if (!p->device)
        DF_TRY(open_device(p));
    /* A pipeline only hands these options on to its clips, which may take either of its DiTs. */
    if (p->call.options->task != DF_TASK_PIPELINE) {
        if (p->call.options->fast)
            DF_TRY(resolve_fast(p));
        DF_TRY(df_options_check_attention(p->call.options, p->call.err));
    }
    df_engine_options engine = df_options_engine(p->call.options);
    if (p->team)
        DF_TRY(df_ranks_connect(p, input));
    if (df_pipeline_only_plans(p)) {
        engine.budget = p->planner.budget;
        engine.device_budget = p->planner.device_budget;
        engine.driver_bytes = p->planner.driver_bytes;
        engine.hypothetical_budget = true;
    } else {
        DF_TRY(df_card_take_turn(&p->weights, &p->observer, &p->engine.card, p->call.err));
    }
    p->device->spot_checks = (df_spot_counts){0};
    p->device->observed_bytes = 0;

    engine.compile.observer = &p->observer;
    engine.reader = p->reader;
    engine.kept = p->keeps_weights ? &p->weights : NULL;
    engine.card = p->engine.card;
    engine.usage = &p->usage;
    p->engine = df_engine_budgets(engine, p->device);
    /* Ranks on one machine all see the same free memory. */
    if (p->team && !engine.budget)
        p->engine.budget =
            p->engine.driver_bytes + df_host_available_memory() / p->team->local_size;
    const df_stage_context context = df_pipeline_context(p, 0);
    df_stage_open(&context, "running", &p->stage);
    return DF_OK;
}

df_stage_context df_pipeline_context(df_pipeline *p, int64_t held_bytes)
{
    held_bytes += df_models_heap_bytes(&p->model_sets.waiting);
    return (df_stage_context){p->device, p->engine, held_bytes + df_models_heap_bytes(&p->models),
                              .observer = &p->observer, .err = p->call.err};
}

static void note_device_memory(const df_engine *e, const df_observer *observer)
{
    df_note(observer, DF_NOTE_INFO, "kernels: %s",
            e->device->kernels.text[0] ? e->device->kernels.text : "plain");
    df_note(observer, DF_NOTE_INFO,
            "GPU memory: %s planned, of a budget of %s; weights: %s resident, %s streamed",
            df_format_bytes(df_engine_device_bytes(e)).text,
            df_format_bytes(e->options.device_budget).text,
            df_format_bytes(e->residency.resident_bytes).text,
            df_format_bytes(e->residency.streamed_bytes).text);
}

df_status df_pipeline_allocate(df_pipeline *p)
{
    df_engine *engine = &p->stage.engine;
    const df_text activations = df_engine_activations(engine);
    df_note(&p->observer, DF_NOTE_INFO, "device: %s%s%s", df_device_text(p->device).text,
            activations.text[0] ? "; activations: " : "", activations.text);
    if (p->device->backend->own_memory)
        note_device_memory(engine, &p->observer);
    df_note(&p->observer, DF_NOTE_INFO, "memory: %s planned, of a budget of %s",
            df_format_bytes(df_engine_planned_bytes(engine)).text,
            df_format_bytes(engine->options.budget).text);
    df_note(&p->observer, DF_NOTE_DETAIL, "workspace: %s, in chunks of at most %" PRId64 " rows",
            df_format_bytes(engine->workspace_bytes).text, engine->chunk_limit);
    return df_engine_allocate(engine, p->call.err);
}

df_status df_pipeline_allocate_denoiser(df_pipeline *p, const df_denoiser *denoiser)
{
    df_denoiser_announce(denoiser);
    DF_TRY(df_pipeline_allocate(p));
    if (!p->call.options->trace) /* a replay reads no other block */
        df_check_qkv_order(denoiser->dit, &p->observer);
    return DF_OK;
}
