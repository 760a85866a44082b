/* A prompt in, a clip out. */
#include <inttypes.h>
#include <string.h>

#include "ditfuse/tasks.h"
#include "formats/fingerprint.h"
#include "media/clip_writer.h"
#include "pipeline/plan/plan.h"

/* Generous, for the check that the disk has room. */
#define MP4_PIXELS_PER_BYTE 16

static json_t *digest_json(df_digest digest)
{
    return json_string(df_digest_text(&digest).text);
}

static json_t *fingerprint_json(const df_job *job, int input)
{
    return digest_json(df_checkpoint_fingerprint(&job->inputs[input]));
}

static json_t *file_name_json(const char *path)
{
    const char *slash = strrchr(path, '/');
    return df_json_text(slash && slash[1] ? slash + 1 : path);
}

static json_t *tokens_json(const df_sequence *sequence)
{
    return digest_json(
        df_digest_add((df_digest){{0}}, sequence->ids, sequence->count * (int64_t)sizeof(int32_t)));
}

static json_t *inputs_json(const df_scene *s)
{
    df_digest inputs = {{0}};
    for (int i = 0; i < s->count; i++) {
        inputs = df_digest_add_text(inputs, df_format("%d", s->kinds[i]).text);
        inputs = df_sound_digest(df_pictures_digest(inputs, s->shown[i].pictures), s->sounds[i]);
    }
    return digest_json(inputs);
}

static json_t *settings(const df_clip *p, const df_sigmas *sigmas)
{
    const df_job *job = p->job;
    const df_scene *s = &p->scene;
    json_t *all =
        json_pack("{s:o, s:s, s:I, s:I, s:I, s:o, s:o, s:{s:o, s:o}}", "prompt",
                  df_json_text(s->prompt), "seed", df_format("%" PRIu64, job->options.seed).text,
                  "width", (json_int_t)s->width, "height", (json_int_t)s->height, "frames",
                  (json_int_t)s->frames, "tokens", tokens_json(&p->sequence), "llm",
                  fingerprint_json(job, DF_INPUT_TEXT), DF_SETTINGS_NOTES, "diffusion_model",
                  file_name_json(p->paths.dit), "llm", file_name_json(p->paths.text_encoder));
    bool failed = json_object_update_new(all, df_sampling_settings(job, p->dit, sigmas)) != 0;
    /* A VAE matters only as far as it encodes, so a bad decoder can be replaced. */
    for (int i = 0; i < s->count; i++)
        if (s->sounds[i].samples && !json_object_get(all, "audio_vae"))
            failed |= json_object_set_new(all, "audio_vae", fingerprint_json(job, DF_INPUT_AUDIO));
    if (s->count)
        failed |= json_object_set_new(all, "keyframes_or_references", inputs_json(s)) ||
                  json_object_set_new(all, "vae", fingerprint_json(job, DF_INPUT_VIDEO));
    if (failed)
        json_decref(all);
    return failed ? NULL : all;
}

static df_status open_state(df_clip *p)
{
    const df_latents *resumed = &p->state.resumed;
    df_sigmas sigmas;
    DF_TRY(df_options_sigmas(&p->job->options, &sigmas, p->job->err));
    DF_TRY(df_state_open(p->job, settings(p, &sigmas), &p->state));
    p->settings = p->state.settings;
    if (resumed->step < sigmas.steps)
        return DF_OK;
    p->first_stage = DF_STAGE_AUDIO;
    if (!df_job_leads(p->job))
        return DF_OK;
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        if (df_media_values(&resumed->media, s) != df_media_values(&p->request.target, s))
            return df_bad_input(p->job->err, "cannot resume: %s does not match its own settings",
                                p->state.path);
    p->result = resumed->media;
    p->settings = resumed->settings;
    return DF_OK;
}

static df_status save_latents(const df_clip *p)
{
    df_job *job = p->job;
    const df_latents latents = {p->result, .settings = p->settings};
    df_latents_write(&latents, &job->writer);
    return df_writer_save_as(&job->writer, job->options.save_latents, NULL, job->err);
}

static df_status make_latents(df_clip *p)
{
    const int64_t pixels = p->scene.width * p->scene.height * p->scene.frames;
    const bool raw = df_ends_with(p->job->output, ".safetensors");
    DF_TRY(df_state_begin(&p->state, df_sampling_state_bytes(&p->request.target),
                          raw ? 3 * pixels : pixels / MP4_PIXELS_PER_BYTE));
    DF_TRY(df_clip_allocate(p));
    DF_TRY(df_clip_run(p, DF_STAGE_TEXT, DF_STAGE_AUDIO));
    return p->job->options.save_latents ? save_latents(p) : DF_OK;
}

static void add_option(df_error *command, const char *flag, const char *value)
{
    const df_error start = *command;
    df_error_set(command, "%s %s %s", start.message, flag, df_shell_word(value).text);
}

/* Passes on `status`, with the command that finishes the job. */
static df_status advise_decode(const df_clip *p, df_status status)
{
    const df_job *job = p->job;
    const df_options *o = &job->options;
    const char *latents = p->state.step == p->state.steps ? p->state.path : o->save_latents;
    if (!latents || !job->err)
        return status;
    df_error command = {"ditfuse decode"};
    const bool named = o->models.video_vae || o->models.audio_vae;
    add_option(&command, named ? "--vae" : "-d", named ? p->paths.video_vae : p->folder);
    if (named)
        add_option(&command, "--audio-vae", p->paths.audio_vae);
    if (df_options_given(o, "device"))
        add_option(&command, "--device", o->device);
    if (df_options_given(o, "precision"))
        add_option(&command, "--precision", df_options_word(o, "precision").text);
    if (df_options_given(o, "fusion"))
        add_option(&command, "--fusion", df_fusions_text(o->fusions).text);
    add_option(&command, "--latents", latents);
    add_option(&command, "-o", job->output);
    const df_error cause = *job->err;
    const int room =
        (int)df_max(200, (int64_t)(sizeof cause.message - strlen(command.message)) - 80);
    df_error_set(job->err, "%.*s. The latents are safe; add --resume, or finish with: %s", room,
                 cause.message, command.message);
    return status == DF_BAD_INPUT ? DF_FAILED : status;
}

static df_status generate(df_clip *p, const char *prompt)
{
    df_job *job = p->job;
    const df_options *o = &job->options;
    if (!job->output && (!o->dry_run || o->resume))
        return df_bad_input(job->err, "generate needs -o FILE, an .mp4 or a .safetensors");
    if (job->output && df_job_leads(job))
        DF_TRY(df_clip_file_check(job->output, job->err));
    DF_TRY(df_scene_load(job, prompt, &p->scene));
    DF_TRY(df_clip_open(p, DF_WANT_DIT | DF_WANT_TEXT | DF_WANT_VIDEO | DF_WANT_AUDIO |
                               (o->reference_count ? DF_WANT_REFERENCES : 0)));
    DF_TRY(df_clip_prepare(p, &job->arena));
    df_job_report(job, "text_tokens", json_integer(p->sequence.count));
    DF_TRY(df_job_open_engine(job));
    if (job->team)
        DF_TRY(df_ranks_compare(job, json_pack("{s:o, s:o}", "its keyframes or references",
                                               inputs_json(&p->scene), "its prompt or tokenizer",
                                               tokens_json(&p->sequence))));
    /* The settings sample the weights, so they wait for the plan unless it depends on them. */
    if (o->resume)
        DF_TRY(open_state(p));
    DF_TRY(df_plan_fit(p));
    DF_TRY(df_plan_announce(p));
    if (o->dry_run)
        return DF_OK;
    if (!o->resume)
        DF_TRY(open_state(p));

    DF_TRY(df_sampling_advise(&p->state, make_latents(p)));
    const df_status status = df_clip_run(p, DF_STAGE_AUDIO, DF_STAGE_COUNT);
    if (status != DF_OK)
        return advise_decode(p, status);
    df_state_remove(&p->state);
    df_plan_report_outcome(p);
    return DF_OK;
}

static df_status run(df_job *job)
{
    df_clip *p = df_arena_new(&job->arena, df_clip, 1);
    if (!p)
        return df_out_of_memory(job->err);
    p->job = job;
    p->folder = job->paths[0];
    const df_status status = generate(p, job->paths[1]);
    df_clip_close(p);
    return status;
}

df_status df_generate(const char *models, const char *prompt, const char *output,
                      const df_options *options, const df_observer *observer, char **report,
                      df_error *err)
{
    return df_job_run(
        (df_call){
            DF_TASK_GENERATE, {models, prompt}, output, 0, false, options, observer, report, err},
        run);
}
