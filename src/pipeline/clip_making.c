/* The order in which a clip is made, and what is said when it cannot be finished. */
#include <inttypes.h>
#include <string.h>

#include "graph/ops.h"
#include "media/clip_writer.h"
#include "pipeline/film/film.h"
#include "pipeline/idle_options.h"
#include "pipeline/plan/plan.h"
#include "pipeline/prompt_embeddings.h"
#include "pipeline/ranks.h"
#include "pipeline/recipe.h"
#include "pipeline/seed.h"
#include "pipeline/still.h"

df_status df_clip_check_output(const df_pipeline *p, bool has_callbacks)
{
    const df_call *call = &p->call;
    if (!df_pipeline_leads(p))
        return DF_OK;
    DF_TRY(df_previews_check_format(p));
    if (call->output) {
        DF_TRY(df_check_quality(call->options, call->output, call->err));
        return df_clip_file_check(call->output, (df_quality)call->options->quality, call->err);
    }
    if (!call->options->resume && (has_callbacks || call->options->dry_run))
        return DF_OK;
    if (call->options->task == DF_TASK_GENERATE)
        return df_bad_input(call->err, "generate needs -o FILE, such as an .mp4");
    return df_bad_input(call->err, call->options->resume
                                       ? "a clip can be resumed only if it has an output file"
                                       : "a clip needs a sink, with a path or a callback");
}

static df_status choose_dit(const df_pipeline *p, const df_opened_dit **out)
{
    *out = p->call.options->reference_count ? p->models.reference_dit : p->models.dit;
    if (*out)
        return DF_OK;
    df_error_copy(p->call.err, &p->models.reference_problem);
    return DF_BAD_INPUT;
}

df_status df_clip_set_up(df_pipeline *p, const char *folder, const char *prompt, df_arena *arena,
                         df_scene *out)
{
    const df_call *call = &p->call;
    bool still = false;
    DF_TRY(df_still_decide(p, &still));
    const unsigned wanted = (still ? DF_WANT_PARTS_OF_STILL : DF_WANT_ALL_PARTS) |
                            (call->options->reference_count ? DF_WANT_REFERENCES : 0);
    DF_TRY(df_model_sets_choose(&p->model_sets, &p->models, still, call->err));
    df_conventions_order_references(call->options, &p->observer);
    DF_TRY(df_earlier_open(call->options, &p->observer, &p->earlier, call->err));
    if (!still)
        DF_TRY(
            df_scene_load(call->options, prompt, &p->earlier, &p->observer, arena, out, call->err));
    if (!p->models.dit)
        DF_TRY(df_models_open(&p->models, folder, wanted, call->options, &p->observer, call->err));
    const df_opened_dit *dit = NULL;
    DF_TRY(choose_dit(p, &dit));
    if (still)
        DF_TRY(df_still_load_scene(p, &dit->dit, prompt, arena, out));
    DF_TRY(df_recipe_follow(dit, call->options, &p->observer, call->report, call->err));
    df_conventions_follow(call->options, dit->few_step.recipe.title || dit->dit.heads.count,
                          &p->observer);
    DF_TRY(df_drop_idle_options(out, call->options, call->err));
    df_recipe_check_task(dit, out->count, call->options->reference_count > 0, &p->observer);
    df_scene_size_references(out, (df_reference_size)call->options->reference_size);
    p->keeps_weights |= out->film.timeline.window > 0; /* from one window to the next */
    return df_pipeline_use_device(p, NULL);
}

df_status df_clip_begin(df_clip *c)
{
    df_pipeline *p = c->pipeline;
    const df_call *call = &p->call;
    const bool references = call->options->reference_count > 0;
    DF_TRY(choose_dit(p, &c->dit));
    if (!call->options->ignore_model_name && !c->dit->dit.size.silent)
        DF_TRY(df_check_dit_task(c->dit->file.path, references, call->err));
    DF_TRY(df_pipeline_check_files(p));
    DF_TRY(df_models_protect(&p->models, call->options, call->output, call->err));
    df_models_report(&p->models, c->dit, call->report);
    DF_TRY(df_previews_prepare(p, df_scene_sampled_frames(&c->scene)));

    /* What an earlier clip chose would show in this one's settings. */
    df_device_forget_attention(p->device);
    df_chosen_reset(&p->kernels);
    DF_TRY(df_chosen_open(&p->kernels, call->options, call->err));

    DF_TRY(df_clip_tokenize(c, &c->arena));
    df_prompt_announce(&c->sequence, call->observer);
    DF_TRY(df_film_tokenize(c));
    df_json_set(call->report, "text_tokens", json_integer(c->sequence.count));
    return p->team ? df_ranks_compare(p, df_clip_facts(c)) : DF_OK;
}

static bool fits_target(const df_clip *c, const df_media *media)
{
    return df_media_values(media, DF_STREAM_VIDEO) ==
               df_media_values(&c->request.target, DF_STREAM_VIDEO) &&
           df_media_values(media, DF_STREAM_AUDIO) ==
               df_media_values(&c->request.target, DF_STREAM_AUDIO);
}

/* Before the plan, which leaves out what a resumed run has done. */
static df_status open_state(df_clip *c)
{
    df_pipeline *p = c->pipeline;
    df_saved_state *state = &c->sampling.state;
    const df_latents *resumed = &state->resumed;
    DF_TRY(df_clip_claim_outputs(c));
    DF_TRY(df_state_open(p, state));
    c->drew_seed = p->call.options->random_seed;
    DF_TRY(df_choose_seed(p, df_state_seed(state)));
    df_json_set(p->call.report, "seed",
                json_string(df_format("%" PRIu64, p->call.options->seed).text));
    if (resumed->step > 0 && resumed->step == resumed->steps && !resumed->window &&
        !df_clip_is_film(c))
        c->first_stage = DF_STAGE_AUDIO;
    return DF_OK;
}

static df_status look_at_earlier_work(df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    df_saved_state *state = &c->sampling.state;
    DF_TRY(df_state_set_settings(state, df_clip_settings_json(c)));
    c->origin.settings = state->origin.settings;
    if (call->options->expected) {
        DF_TRY(df_clip_identify(c));
        DF_TRY(df_clip_check_expected(c));
    }
    DF_TRY(df_clip_judge_outputs(c));
    if (c->is_done) {
        /* A run may have died between saving its clip and removing its state. */
        if (!call->options->dry_run && df_state_check(state, NULL) == DF_OK)
            df_state_remove(state);
        return DF_OK;
    }
    if (!state->path)
        return DF_OK;
    DF_TRY(df_state_check(state, call->err)); /* what needs no reading of whole models, first */
    DF_TRY(df_clip_identify(c));
    DF_TRY(df_state_check(state, call->err));
    return df_trace_check_resume(c->pipeline, &state->resumed);
}

static df_status share_verdict(df_clip *c)
{
    return df_team_broadcast(c->pipeline->team, &c->is_done, sizeof c->is_done,
                             c->pipeline->call.err);
}

/* After the plan, which chooses the kernels that the settings name. */
static df_status settle(df_clip *c)
{
    const df_saved_state *state = &c->sampling.state;
    if (df_pipeline_leads(c->pipeline))
        DF_TRY(look_at_earlier_work(c));
    DF_TRY(share_verdict(c));
    if (!c->is_done && state->path && df_latents_are_done(&state->resumed))
        c->origin.settings = state->resumed.origin.settings; /* with the device that made them */
    if (c->is_done || c->first_stage <= DF_STAGE_DENOISE || !df_pipeline_leads(c->pipeline))
        return DF_OK;
    if (!fits_target(c, &state->resumed.media))
        return df_bad_input(c->pipeline->call.err,
                            "cannot resume: %s does not match its own settings", state->path);
    c->result = state->resumed.media;
    return DF_OK;
}

df_status df_clip_survey(df_clip *c)
{
    DF_TRY(open_state(c));
    if (c->sampling.state.path || df_clip_outputs_are_taken(c))
        DF_TRY(look_at_earlier_work(c));
    return share_verdict(c);
}

static df_status report_done(const df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    if (!call->output)
        return DF_OK;
    df_note(&c->pipeline->observer, DF_NOTE_INFO,
            "%s is this clip already; --restart makes it again", call->output);
    df_json_set(call->report, "output", df_json_text(call->output));
    df_json_set(call->report, "finished_before", json_true());
    df_origin_describe(c->origin, call->report);
    return DF_OK;
}

static df_status decode_and_save(df_clip *c)
{
    if (df_pipeline_leads(c->pipeline))
        DF_TRY(df_clip_make_label(c));
    DF_TRY(df_clip_run(c, DF_STAGE_AUDIO, DF_STAGE_COUNT));
    df_origin_describe(c->origin, c->pipeline->call.report);
    df_plan_report_outcome(c);
    return DF_OK;
}

static df_status save_latents(const df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    df_writer writer = {0};
    DF_TRY(df_pipeline_check_files(c->pipeline));
    DF_TRY(df_clip_check_output_again(c, DF_OUTPUT_LATENTS));
    df_latents_write(&(df_latents){c->result, .origin = c->origin, .sound = c->sampling.sound},
                     &writer);
    const df_status status =
        df_writer_save_as(&writer, call->options->save_latents, NULL, call->err);
    df_writer_free(&writer);
    return status;
}

static df_status make_latents(df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    const int64_t pixels = c->scene.width * c->scene.height * c->scene.frames;
    const bool is_film = df_clip_is_film(c);
    DF_TRY(df_state_check_room(
        &c->sampling.state,
        is_film ? df_film_state_bytes(c)
                : df_sampling_state_bytes(&c->request.target) + 4 * c->sampling.sound.count,
        df_clip_file_bytes(call->output, (df_quality)call->options->quality, pixels) +
            (is_film ? df_film_lasting_bytes(c) : 0)));
    if (df_pipeline_leads(c->pipeline))
        DF_TRY(df_clip_identify(c));
    if (!is_film)
        DF_TRY(df_clip_allocate(c));
    DF_TRY(is_film ? df_film_make(c) : df_clip_run(c, DF_STAGE_TEXT, DF_STAGE_AUDIO));
    return call->options->save_latents ? save_latents(c) : DF_OK;
}

static void add_option(df_error *command, const char *flag, const char *value)
{
    df_error_append(command, " %s %s", flag, df_shell_word(value).text);
}

/* A file that `decode` would make this clip of; NULL if there is none. */
static const char *finished_latents(const df_clip *c)
{
    const df_saved_state *state = &c->sampling.state;
    const char *saved = c->pipeline->call.options->save_latents;
    if (df_clip_is_film(c)) /* a reel has no given sound */
        return state->reel_path && !c->sampling.sound.count ? state->reel_path : saved;
    return state->path && state->step == state->steps ? state->path : saved;
}

/* Passes on `status`, with the command that finishes the job. */
static df_status advise_decode(const df_clip *c, df_status status)
{
    const df_call *call = &c->pipeline->call;
    const df_models *models = &c->pipeline->models;
    const df_options *o = call->options;
    const df_saved_state *state = &c->sampling.state;
    const char *latents = finished_latents(c);
    if (!latents || !call->output)
        return df_clip_is_film(c) ? df_state_advise(state, status) : status;
    df_error command = {"ditfuse decode"};
    const bool named = o->models.video_vae || o->models.audio_vae;
    add_option(&command, named ? "--vae" : "-d", named ? models->paths.video_vae : models->folder);
    if (named && c->request.target.audio_length)
        add_option(&command, "--audio-vae", models->paths.audio_vae);
    if (strcmp(o->device, "auto") != 0)
        add_option(&command, "--device", o->device);
    if (o->precision != DF_PRECISION_AUTO && !df_options_requantise(o))
        add_option(&command, "--precision", df_options_word(o, "precision").text);
    if (o->fusions != DF_FUSE_ALL)
        add_option(&command, "--fusion", df_fusions_text(o->fusions).text);
    if (df_output_quality(call->output, (df_quality)o->quality) != DF_QUALITY_HIGH)
        add_option(&command, "--quality", df_options_word(o, "quality").text);
    df_error_append(&command, "%s%s%s", o->embed_settings ? " --embed-settings" : "",
                    o->overwrite ? " --overwrite" : "", o->allow_zeros ? " --allow-zeros" : "");
    add_option(&command, "--latents", latents);
    add_option(&command, "-o", call->output);
    df_error_append(call->err, ". The latents are safe; %s, or finish with: %s",
                    df_state_way_on(state), command.message);
    return status == DF_BAD_INPUT ? DF_FAILED : status;
}

df_status df_clip_generate(df_clip *c)
{
    const df_options *o = c->pipeline->call.options;
    DF_TRY(open_state(c));
    DF_TRY(df_plan_fit(c));
    DF_TRY(df_plan_read_inputs(c));
    DF_TRY(settle(c));
    if (c->is_done && !o->dry_run)
        return report_done(c);
    if (!c->is_done)
        df_state_announce(&c->sampling.state);
    DF_TRY(df_plan_announce(c));
    if (o->dry_run) {
        df_origin_describe((df_origin){.settings = c->origin.settings}, c->pipeline->call.report);
        return DF_OK;
    }

    DF_TRY(df_state_advise(&c->sampling.state, make_latents(c)));
    const df_status status = df_pipeline_explain(c->pipeline, decode_and_save(c));
    if (status != DF_OK)
        return advise_decode(c, status);
    df_state_remove(&c->sampling.state);
    return DF_OK;
}

static df_status make_one(df_pipeline *p, const char *folder, const char *prompt, df_sink sink,
                          df_arena *arena, df_clip **out)
{
    const df_call *call = &p->call;
    df_scene scene;
    DF_TRY(df_clip_check_output(p, sink.begin || sink.frame));
    DF_TRY(df_scene_load_prompt(call->options, prompt, &p->observer, arena, &prompt, call->err));
    DF_TRY(df_clip_set_up(p, folder, prompt, arena, &scene));
    df_clip *c = *out = df_clip_new(p, &scene, arena->bytes);
    if (!c)
        return df_out_of_memory(call->err);
    c->sink = sink;
    DF_TRY(df_clip_begin(c));
    return df_clip_generate(c);
}

df_status df_clip_make(df_pipeline *p, const char *folder, const char *prompt, df_sink sink)
{
    df_arena arena = {0};
    df_clip *clip = NULL;
    const df_status status = make_one(p, folder, prompt, sink, &arena, &clip);
    df_clip_free(clip);
    df_arena_free(&arena);
    return status;
}

df_status df_clip_decode(df_clip *c, const df_latents *latents)
{
    const df_latent_size size = latents->media.size;
    c->first_stage = DF_STAGE_AUDIO;
    c->request.target = c->result = latents->media;
    c->origin = latents->origin;
    c->sampling.sound = latents->sound;
    DF_TRY(df_conventions_recall(c->pipeline->call.options, c->origin.settings,
                                 c->pipeline->call.err));
    c->scene.width = size.width * DF_PIXELS_PER_LATENT;
    c->scene.height = size.height * DF_PIXELS_PER_LATENT;
    c->scene.frames = size.frames == 1 ? 1 : size.frames / 5 * 17 + 5;
    df_models_report(&c->pipeline->models, NULL, c->pipeline->call.report);
    DF_TRY(df_clip_claim_outputs(c));
    DF_TRY(df_plan_fit(c));
    DF_TRY(df_clip_judge_outputs(c));
    DF_TRY(share_verdict(c));
    if (c->is_done && !c->pipeline->call.options->dry_run)
        return report_done(c);
    DF_TRY(df_plan_announce(c));
    if (c->pipeline->call.options->dry_run)
        return DF_OK;
    DF_TRY(df_clip_allocate(c));
    return decode_and_save(c);
}
