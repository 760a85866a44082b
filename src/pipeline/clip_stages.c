/* Each stage of a production, between its buffers. Ranks share the DiT and the video decoder; the
 * first does the rest alone. */
#include <malloc.h>

#include "base/cache.h"
#include "base/host.h"
#include "formats/fingerprint.h"
#include "media/clip_writer.h"
#include "pipeline/clip.h"
#include "stages/audio/codec.h"
#include "stages/text/encode.h"
#include "stages/video/codec.h"

/* All that decides an encoder's result, but for its input. */
static df_digest encoder_key(const df_clip *p, const df_stage_context *setting, int input)
{
    const df_compile_options *compile = &setting->engine.compile;
    return df_digest_add_text(df_checkpoint_stamp(&p->job->inputs[input]),
                              df_format("%s %d %u %s", df_version(), compile->precision,
                                        compile->fusions, df_job_arithmetic(p->job).text)
                                  .text);
}

static bool find_encoding(const df_stage_context *setting, const char *what, df_digest key,
                          float *out, int64_t count)
{
    const bool found = df_cache_read((df_cache_entry){DF_CACHE_ENCODING, key}, out, 4 * count);
    if (found)
        df_note(setting->observer, DF_NOTE_INFO, "%s: using the cached encoding", what);
    return found;
}

static void keep_encoding(const df_stage_context *setting, df_digest key, const float *values,
                          int64_t count)
{
    df_error problem;
    if (df_cache_write((df_cache_entry){DF_CACHE_ENCODING, key}, values, 4 * count, &problem) !=
        DF_OK)
        df_note(setting->observer, DF_NOTE_INFO, "the encoding is not cached: %s", problem.message);
}

static df_status encode_prompt(df_clip *p, const df_stage_context *setting)
{
    const df_sequence *sequence = &p->sequence;
    const int64_t count = sequence->count * p->text_encoder->width;
    if (setting->plan_only)
        return df_encode_text(setting, p->text_encoder, sequence, NULL);

    df_digest key = df_digest_add(encoder_key(p, setting, DF_INPUT_TEXT), sequence->ids,
                                  sequence->count * (int64_t)sizeof *sequence->ids);
    for (int i = 0; i < p->scene.count; i++)
        key = df_pictures_digest(key, p->scene.shown[i].pictures);
    const bool cached = find_encoding(setting, "prompt", key, p->conditioning, count);
    if (!cached) {
        DF_TRY(df_encode_text(setting, p->text_encoder, sequence, p->conditioning));
        keep_encoding(setting, key, p->conditioning, count);
    }
    df_job_report(p->job, "prompt_cached", json_boolean(cached));
    return DF_OK;
}

static df_status encode_text(df_clip *p, const df_stage_context *setting)
{
    const int64_t count = p->sequence.count * p->text_encoder->width;
    if (df_job_leads(p->job))
        DF_TRY(encode_prompt(p, setting));
    if (setting->plan_only)
        return DF_OK;
    p->request.conditioning = (df_array){p->conditioning, DF_F32, count};
    return df_team_broadcast(p->job->team, p->conditioning, 4 * count, setting->err);
}

static df_status run_encoder(df_clip *p, const df_stage_context *setting, int i, df_stream stream)
{
    float *out = p->conditions[i][stream];
    return stream == DF_STREAM_VIDEO
               ? df_encode_pictures(setting, p->video_vae, df_scene_encoded_pictures(&p->scene, i),
                                    out)
               : df_encode_audio(setting, p->audio_vae, p->scene.sounds[i], out);
}

static df_status encode_condition(df_clip *p, const df_stage_context *setting, int i,
                                  df_stream stream)
{
    df_media *media = &p->request.conditions[i].media;
    const int64_t count = df_media_values(media, stream);
    const bool video = stream == DF_STREAM_VIDEO;
    float *out = p->conditions[i][stream];
    if (count && !setting->plan_only)
        *(video ? &media->video : &media->audio) = (df_array){out, DF_F32, count};
    if (count == 0 || !df_job_leads(p->job))
        return DF_OK;
    if (setting->plan_only)
        return run_encoder(p, setting, i, stream);

    df_digest key = encoder_key(p, setting, video ? DF_INPUT_VIDEO : DF_INPUT_AUDIO);
    if (video) {
        /* The statistics may come from a config file, which the stamp does not cover. */
        key = df_digest_add(key, p->video_vae->means, sizeof p->video_vae->means);
        key = df_digest_add(key, p->video_vae->deviations, sizeof p->video_vae->deviations);
        key = df_pictures_digest(key, df_scene_encoded_pictures(&p->scene, i));
    } else {
        key = df_digest_add(key, p->audio_vae->mean, sizeof p->audio_vae->mean);
        key = df_digest_add(key, p->audio_vae->deviation, sizeof p->audio_vae->deviation);
        key = df_sound_digest(key, p->scene.sounds[i]);
    }
    if (!find_encoding(setting, df_format("%s of input %d", df_stream_name(stream), i + 1).text,
                       key, out, count)) {
        DF_TRY(run_encoder(p, setting, i, stream));
        keep_encoding(setting, key, out, count);
    }
    return DF_OK;
}

static df_status encode_conditions(df_clip *p, const df_stage_context *setting)
{
    for (int i = 0; i < p->scene.count; i++)
        for (df_stream stream = 0; stream < DF_STREAM_COUNT; stream++)
            DF_TRY(encode_condition(p, setting, i, stream));
    return DF_OK;
}

static df_status sample(df_clip *p)
{
    df_media result;
    DF_TRY(df_denoiser_allocate(&p->denoiser));
    df_request_draw_noise(&p->request, p->job->options.seed, p->noise);
    DF_TRY(df_sample(&p->denoiser, &p->request, &p->state, &result));
    df_clip_take_latents(p, result);
    df_job_report_engine(p->job);
    return DF_OK;
}

static df_status denoise(df_clip *p, const df_stage_context *setting)
{
    df_status status = df_denoiser_plan(p->job, p->dit, &p->request, &p->denoiser);
    *setting->cost = p->denoiser.cost;
    p->job->engine.reads.following = setting->following;
    if (status == DF_OK && setting->estimate)
        df_estimate_add(setting->estimate, &p->job->engine);
    if (status == DF_OK && !setting->plan_only)
        status = sample(p);
    df_engine_reset(&p->job->engine);
    return status;
}

static df_status decode_audio(df_clip *p, const df_stage_context *setting)
{
    if (!df_job_leads(p->job))
        return DF_OK;
    return df_decode_audio(setting, p->audio_vae, p->request.target.audio_length,
                           p->result.audio.data, p->waveform);
}

static df_status decode_video(df_clip *p, const df_stage_context *setting)
{
    const df_media *target = &p->request.target;
    const df_clip_format format = {p->scene.width,
                                   p->scene.height,
                                   p->scene.frames,
                                   {target->audio_length * DF_SAMPLES_PER_LATENT, p->waveform},
                                   p->settings};
    df_clip_file *clip = NULL;
    /* After a resume, only the first rank may have the latents. Its own are only read. */
    float *latents =
        p->result.video.data ? (float *)p->result.video.data : p->latents[DF_STREAM_VIDEO];
    if (!setting->plan_only && p->state.resumed.step)
        DF_TRY(df_team_broadcast(p->job->team, latents,
                                 4 * df_media_values(target, DF_STREAM_VIDEO), setting->err));
    if (!setting->plan_only && df_job_leads(p->job))
        DF_TRY(df_clip_file_open(p->job->output, format, &clip, setting->err));
    df_status status =
        df_decode_video(setting, p->video_vae, target->size, latents, df_clip_file_add_frame, clip);
    if (status == DF_OK && clip)
        status = df_clip_file_finish(clip, setting->err);
    df_clip_file_close(clip);
    return status;
}

static const struct {
    const char *name;
    df_status (*run)(df_clip *p, const df_stage_context *setting);
} stages[DF_STAGE_COUNT] = {
    [DF_STAGE_TEXT] = {"encoding text", encode_text},
    [DF_STAGE_CONDITIONS] = {"encoding inputs", encode_conditions},
    [DF_STAGE_DENOISE] = {"denoising", denoise},
    [DF_STAGE_AUDIO] = {"decoding audio", decode_audio},
    [DF_STAGE_VIDEO] = {"decoding video", decode_video},
};

const char *df_clip_stage_name(df_clip_stage stage)
{
    return stages[stage].name;
}

bool df_clip_has(const df_clip *p, df_clip_stage stage)
{
    return stage >= p->first_stage && (stage != DF_STAGE_CONDITIONS || p->scene.count > 0) &&
           (stage != DF_STAGE_AUDIO || p->request.target.audio_length > 0);
}

static df_status call_stage(df_clip *p, df_clip_stage stage, bool plan_only, df_estimate *estimate)
{
    df_job *job = p->job;
    df_ranges following = {0};
    for (df_clip_stage later = stage + 1; later < DF_STAGE_COUNT; later++)
        for (int i = 0; i < p->openings[later].count; i++)
            df_ranges_add(&following, p->openings[later].of[i]);
    df_stage_context setting = {job->engine.device,
                                job->engine.options,
                                df_job_host_bytes(job),
                                plan_only,
                                &p->costs[stage],
                                job->observer,
                                job->err,
                                estimate,
                                &following};
    /* Requantising and chunk sizes are choices about the DiT. */
    df_precision *precision = &setting.engine.compile.precision;
    if (*precision == DF_PRECISION_INT8 || *precision == DF_PRECISION_FP8)
        *precision = DF_PRECISION_AUTO;
    setting.engine.fixed_chunks[DF_CHUNK_MLP] = setting.engine.fixed_chunks[DF_CHUNK_QUERIES] = 0;

    const double start = df_host_seconds();
    p->costs[stage] = (df_cost){0};
    const df_status status = stages[stage].run(p, &setting);
#ifdef __GLIBC__
    malloc_trim(0); /* or the next stage's budget would carry this one's freed heap */
#endif
    p->seconds[stage] = df_host_seconds() - start;
    return status;
}

df_status df_clip_plan(df_clip *p, df_clip_stage stage, df_estimate *estimate)
{
    return call_stage(p, stage, true, estimate);
}

df_status df_clip_run(df_clip *p, df_clip_stage first, df_clip_stage end)
{
    for (df_clip_stage stage = first; stage < end; stage++)
        if (df_clip_has(p, stage))
            DF_TRY(call_stage(p, stage, false, NULL));
    return DF_OK;
}
