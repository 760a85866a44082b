#include "pipeline/sampling.h"

#include <inttypes.h>

#include "base/host.h"
#include "formats/fingerprint.h"
#include "options/identity.h"
#include "pipeline/report.h"

static json_t *sigmas_json(const df_sigmas *sigmas, df_stream stream)
{
    json_t *list = json_array();
    for (int i = 0; i <= sigmas->steps; i++)
        json_array_append_new(list, json_real(sigmas->values[stream][i]));
    return list;
}

static df_status add_parts(df_denoiser *d, void *user)
{
    df_sampling *s = user;
    DF_TRY(df_trace_add(d, &s->trace));
    return df_previews_add(&s->previews, d);
}

static df_status between_blocks(void *user, int done, int next, df_block_call *call)
{
    return df_trace_between_blocks(&((df_sampling *)user)->trace, done, next, call);
}

df_status df_sampling_plan(df_pipeline *p, const df_dit *dit, const df_request *request,
                           df_sampling *s)
{
    s->trace = (df_trace){p};
    s->previews = (df_previews){p};
    const df_denoiser_setup setup = {p->call.options, &p->kernels,      dit,
                                     request,         .add = add_parts, .between = between_blocks,
                                     .user = s};
    return df_denoiser_plan(&p->stage, setup, &s->denoiser);
}

json_t *df_sampling_settings(const df_pipeline *p, const df_opened_dit *opened)
{
    const df_dit *dit = &opened->dit;
    const df_digest model = df_checkpoint_fingerprint(dit->checkpoint);
    json_t *settings = json_pack("{s:s, s:s}", "diffusion_model", df_digest_text(&model).text,
                                 "qkv_order", df_qkv_order_name(dit->qkv.order));
    if (json_object_update_new(settings,
                               df_options_identity(p->call.options, DF_CHANGES_RESULT, 0)) != 0) {
        json_decref(settings);
        return NULL;
    }
    if (opened->loras.count)
        json_object_set_new(settings, "lora", df_opened_loras_digest(&opened->loras));
    if (dit->heads.count)
        json_object_set_new(settings, "heads", df_json_digest(dit->heads.digest));
    df_chosen_describe(&p->kernels, p->device, true, settings);
    return settings;
}

df_status df_sampling_add_digests(const df_pipeline *p, const df_opened_dit *opened,
                                  json_t *digests)
{
    df_error *err = p->call.err;
    df_digest model, loras;
    DF_TRY(df_checkpoint_contents(&opened->file, df_pipeline_reading(p), &model, err));
    DF_TRY(df_opened_loras_contents(&opened->loras, df_pipeline_reading(p), &loras, err));
    json_t *both = json_pack("{s:s, s:s*}", "diffusion_model", df_digest_text(&model).text, "lora",
                             opened->loras.count ? df_digest_text(&loras).text : NULL);
    return json_object_update_new(digests, both) == 0 ? DF_OK : df_out_of_memory(err);
}

int64_t df_sampling_state_bytes(const df_media *target)
{
    const int64_t values =
        df_media_values(target, DF_STREAM_VIDEO) + df_media_values(target, DF_STREAM_AUDIO);
    return 3 * values * (int64_t)sizeof(float);
}

static int64_t target_values(const df_denoiser *d, df_stream stream)
{
    return d->packing.target_rows[stream] * df_stream_width(stream);
}

static bool keeps_history(const df_denoiser *d)
{
    return d->setup.options->sampler == DF_SAMPLER_RES_MULTISTEP;
}

static df_status restore(df_denoiser *d, df_request *request, const df_saved_state *state)
{
    const df_latents *saved = &state->resumed;
    const df_array values[DF_STREAM_COUNT] = {saved->media.video, saved->media.audio};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const int64_t count = target_values(d, s);
        if (values[s].count != count || saved->steps != d->sigmas.steps ||
            saved->history[s].count != (keeps_history(d) ? count : 0))
            return df_bad_input(d->stage->context.err,
                                "cannot resume: %s does not match its own settings", state->path);
        if (saved->history[s].count)
            df_array_read(saved->history[s], 0, saved->history[s].count, d->streams[s].previous);
    }
    request->source.video_noise = request->target.video;
    request->target.video = values[DF_STREAM_VIDEO];
    request->target.audio = values[DF_STREAM_AUDIO];
    return DF_OK;
}

/* Only the first rank has encoded the conditions and read the saved state. */
static df_status follow_first_rank(df_denoiser *d)
{
    df_error *err = d->stage->context.err;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        const int64_t values = d->packing.stream_rows[s] * df_stream_width(s);
        DF_TRY(df_team_broadcast(d->team, d->streams[s].rows, 4 * values, err));
        DF_TRY(df_team_broadcast(d->team, d->streams[s].previous, 4 * target_values(d, s), err));
    }
    return DF_OK;
}

static df_latents current(df_denoiser *d, int step)
{
    df_latents now = {d->packing.request->target, step, d->sigmas.steps};
    df_array *const values[DF_STREAM_COUNT] = {&now.media.video, &now.media.audio};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        *values[s] = (df_array){df_denoiser_latents(d, s), DF_F32, target_values(d, s)};
        if (step < d->sigmas.steps)
            now.estimate[s] = (df_array){df_denoiser_estimate(d, s), DF_F32, target_values(d, s)};
        if (keeps_history(d))
            now.history[s] = (df_array){d->streams[s].previous, DF_F32, target_values(d, s)};
    }
    return now;
}

static void report(const df_denoiser *d, int first_step, double seconds, json_t *out)
{
    const df_options *o = d->setup.options;
    df_json_set(out, "rows", json_integer(d->packing.rows));
    df_json_set(out, "segments", df_segments_json(&d->packing));
    df_json_set(out, "sampler", json_string(df_options_word(o, "sampler").text));
    df_json_set(out, "steps", json_integer(d->evaluations));
    df_json_set(out, "resumed_steps", json_integer(first_step));
    df_json_set(out, "sigmas_video", sigmas_json(&d->sigmas, DF_STREAM_VIDEO));
    df_json_set(out, "sigmas_audio", sigmas_json(&d->sigmas, DF_STREAM_AUDIO));
    df_json_set(out, "sampling_s", json_real(seconds));
    json_object_update_new(out, df_options_identity(o, DF_ONLY_SPARSE, 0));
    df_sparsity_report(&d->sparsity, o, d->stage->context.observer, out);
    df_attention_errors_report(&d->attention_errors, out);
    df_step_cache_report(&d->cache, out);
}

/* `step` is the next to be taken. */
static df_status save_state(df_sampling *s, int step)
{
    df_latents now = current(&s->denoiser, step);
    now.sound = s->sound;
    now.trace = s->trace.written.text[0] ? s->trace.written.text : s->state.resumed.trace;
    return df_state_save(&s->state, now);
}

/* A resumed run starts with a full step, which fills the step cache. So a state is saved only
 * before a step that is known to be full, and then needs nothing of the cache. */
static df_status take_step(df_sampling *s, int step)
{
    df_denoiser *d = &s->denoiser;
    const double start = df_host_seconds();
    if (df_step_cache_may_skip(&d->cache, step)) {
        bool is_skipped = false;
        DF_TRY(df_denoiser_open_step(d, step, &is_skipped));
        if (!is_skipped)
            DF_TRY(save_state(s, step));
    }
    DF_TRY(df_denoiser_step(d, step));
    if (df_step_cache_is_on(&d->cache))
        d->cache.decisions[step].seconds = df_host_seconds() - start;
    if (!df_step_cache_may_skip(&d->cache, step + 1))
        DF_TRY(save_state(s, step + 1));
    return df_previews_show(&s->previews, d, step);
}

df_status df_sample(df_pipeline *p, df_sampling *s, df_request *request, df_media *out)
{
    df_denoiser *d = &s->denoiser;
    const int first = s->state.resumed.step, steps = d->sigmas.steps;
    df_note(&p->observer, DF_NOTE_INFO,
            "request: %" PRId64 " rows (%" PRId64 " text, %" PRId64 " audio, %" PRId64
            " video); %d step%s of %s",
            d->packing.rows, request->text_tokens, d->packing.stream_rows[DF_STREAM_AUDIO],
            d->packing.stream_rows[DF_STREAM_VIDEO], steps, steps == 1 ? "" : "s",
            df_options_word(p->call.options, "sampler").text);
    if (first > 0 && df_pipeline_leads(p))
        DF_TRY(restore(d, request, &s->state));
    DF_TRY(df_denoiser_start(d));
    DF_TRY(follow_first_rank(d));
    const double start = df_host_seconds();
    df_status status = DF_OK;
    for (int step = first; step < steps && status == DF_OK; step++)
        status = take_step(s, step);
    df_previews_finish(&s->previews);
    DF_TRY(status);
    report(d, first, df_host_seconds() - start, p->call.report);
    df_report_summarise_stage(p);
    *out = current(d, steps).media;
    return DF_OK;
}
