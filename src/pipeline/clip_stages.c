/* Each stage of a clip, between its buffers. Ranks share the DiT and the video decoder; the first
 * does the rest alone. */
#include <string.h>

#include "base/cache.h"
#include "base/host.h"
#include "media/clip_writer.h"
#include "models/image_model.h"
#include "pipeline/clip.h"
#include "stages/audio/codec.h"
#include "stages/audio/loudness.h"
#include "stages/text/encode.h"
#include "stages/video/codec.h"

/* All that decides an encoder's result, but for its input. */
static df_status encoder_key(const df_clip *c, df_encoder which, df_digest *out)
{
    const df_pipeline *p = c->pipeline;
    *out = df_models_add_config(&p->models, which, df_checkpoint_stamp(&p->models.files[which]));
    *out =
        df_digest_add_text(*out, df_format("%s %s", df_version(), p->fresh_arithmetic.text).text);
    return df_clip_add_arithmetic(c, out);
}

static bool find_encoding(const df_pipeline *p, const char *what, df_digest key, float *out,
                          int64_t count)
{
    const bool found = df_options_cache_encodings(p->call.options) &&
                       df_cache_read((df_cache_entry){DF_CACHE_ENCODING, key}, out, 4 * count);
    if (found)
        df_note(&p->observer, DF_NOTE_INFO, "%s: using the cached encoding", what);
    return found;
}

static df_status keep_encoding(const df_pipeline *p, df_digest key, const float *values,
                               int64_t count)
{
    df_error problem;
    DF_TRY(df_pipeline_check_files(p));
    if (df_options_cache_encodings(p->call.options) &&
        df_cache_write((df_cache_entry){DF_CACHE_ENCODING, key}, values, 4 * count, &problem) !=
            DF_OK)
        df_note(&p->observer, DF_NOTE_INFO, "the encoding is not cached: %s", problem.message);
    return DF_OK;
}

static df_status encode_prompt(df_clip *c, const df_stage_context *context)
{
    const df_sequence *sequence = &c->sequence;
    const int64_t count = sequence->count * c->pipeline->models.text_encoder->width;
    if (context->plan_only)
        return df_encode_text(context, c->pipeline->models.text_encoder, sequence, NULL);

    df_digest key;
    DF_TRY(encoder_key(c, DF_TEXT_ENCODER, &key));
    key = df_sequence_digest(key, sequence);
    for (int i = 0; i < df_scene_seen(&c->scene); i++)
        key = df_pictures_digest(key, c->scene.shown[i].pictures);
    const bool cached = find_encoding(c->pipeline, "prompt", key, c->conditioning, count);
    if (!cached) {
        DF_TRY(
            df_encode_text(context, c->pipeline->models.text_encoder, sequence, c->conditioning));
        DF_TRY(keep_encoding(c->pipeline, key, c->conditioning, count));
    }
    df_json_set(c->pipeline->call.report, "prompt_cached", json_boolean(cached));
    return DF_OK;
}

static df_status encode_text(df_clip *c, const df_stage_context *context)
{
    const int64_t count = c->sequence.count * c->pipeline->models.text_encoder->width;
    if (df_pipeline_leads(c->pipeline))
        DF_TRY(encode_prompt(c, context));
    if (context->plan_only)
        return DF_OK;
    c->request.conditioning = (df_array){c->conditioning, DF_F32, count};
    return df_team_broadcast(c->pipeline->team, c->conditioning, 4 * count, context->err);
}

/* Pictures and sound, and where their latents go. `media` has the sizes of those. */
typedef struct encoding {
    df_text name;
    df_pictures pictures;
    df_sound sound;
    df_media *media;
    float *const *latents;
} encoding;

static df_status run_encoder(df_clip *c, const df_stage_context *context, const encoding *e,
                             df_stream stream)
{
    float *out = e->latents[stream];
    return stream == DF_STREAM_VIDEO
               ? df_encode_pictures_as(context, c->pipeline->models.video_vae, e->pictures,
                                       df_conventions_of(c->scene.like)->takes_posterior_mean, out)
               : df_encode_audio(context, c->pipeline->models.audio_vae, e->sound, out);
}

static df_status encode_stream(df_clip *c, const df_stage_context *context, const encoding *e,
                               df_stream stream)
{
    df_media *media = e->media;
    const int64_t count = df_media_values(media, stream);
    const bool video = stream == DF_STREAM_VIDEO;
    float *out = e->latents[stream];
    if (count && !context->plan_only)
        *(video ? &media->video : &media->audio) = (df_array){out, DF_F32, count};
    if (count == 0 || !df_pipeline_leads(c->pipeline))
        return DF_OK;
    if (context->plan_only)
        return run_encoder(c, context, e, stream);

    df_digest key;
    DF_TRY(encoder_key(c, video ? DF_VIDEO_VAE : DF_AUDIO_VAE, &key));
    key = video ? df_pictures_digest(key, e->pictures) : df_sound_digest(key, e->sound);
    if (find_encoding(c->pipeline, df_format("%s of %s", df_stream_name(stream), e->name.text).text,
                      key, out, count))
        return DF_OK;
    DF_TRY(run_encoder(c, context, e, stream));
    return keep_encoding(c->pipeline, key, out, count);
}

/* Its latents depend on the seed, so it is the moments that are cached. */
static df_status encode_picture_to_edit(df_clip *c, const df_stage_context *context, int i)
{
    const df_pipeline *p = c->pipeline;
    const df_pictures *all = c->scene.image_model.encoded;
    const int64_t pixels = df_latent_pixels(all[i]), count = DF_VAE_MOMENTS * pixels;
    if (context->plan_only)
        return df_pipeline_leads(p) ? df_encode_moments(context, p->models.video_vae, all[i], NULL)
                                    : DF_OK;
    df_media *media = &c->request.conditions[i].media;
    float *out = c->conditions[i][DF_STREAM_VIDEO];
    media->video = (df_array){out, DF_F32, df_media_values(media, DF_STREAM_VIDEO)};
    if (!df_pipeline_leads(p))
        return DF_OK;
    df_digest key;
    DF_TRY(encoder_key(c, DF_VIDEO_VAE, &key));
    key = df_pictures_digest(df_digest_add_text(key, "moments"), all[i]);
    const bool cached =
        find_encoding(p, df_format("picture %d", i + 1).text, key, c->moments, count);
    if (!cached)
        DF_TRY(df_encode_moments(context, p->models.video_vae, all[i], c->moments));

    df_torch_random random;
    float *drawn = c->moments + count;
    df_image_generator(p->call.options->seed, all, i, &random);
    DF_TRY(df_draw_encoded(p->models.video_vae, c->moments, pixels, &random, drawn, context->err));
    const df_latent_size from = df_encoded_size(all[i]), kept = media->size;
    df_crop_planes(drawn, DF_VIDEO_CHANNELS, (int64_t[]){from.height, 4 * from.width},
                   (int64_t[]){kept.height, 4 * kept.width}, out);
    return cached ? DF_OK : keep_encoding(p, key, c->moments, count);
}

static df_status encode_conditions(df_clip *c, const df_stage_context *context)
{
    if (df_scene_is_for_image_model(&c->scene)) {
        for (int i = 0; i < c->scene.count; i++)
            DF_TRY(encode_picture_to_edit(c, context, i));
        return DF_OK;
    }
    const df_scene *s = &c->scene;
    for (int i = 0; i < s->count; i++) {
        const encoding input = {df_format("input %d", i + 1), df_scene_encoded_pictures(s, i),
                                s->sounds[i], &c->request.conditions[i].media, c->conditions[i]};
        for (df_stream stream = 0; stream < DF_STREAM_COUNT; stream++)
            DF_TRY(encode_stream(c, context, &input, stream));
    }
    const encoding source = {
        {"the source"}, s->edit.pictures, s->edit.sound, &c->request.source, c->sources};
    c->request.source = (df_media){c->request.target.size, c->request.target.audio_length};
    for (df_stream stream = 0; stream < DF_STREAM_COUNT; stream++)
        if (c->request.masks[stream].is_set)
            DF_TRY(encode_stream(c, context, &source, stream));
    return DF_OK;
}

static df_status sample(df_clip *c)
{
    df_pipeline *p = c->pipeline;
    df_media result;
    DF_TRY(df_pipeline_allocate_denoiser(p, &c->sampling.denoiser));
    if (df_scene_is_for_image_model(&c->scene))
        df_image_draw_noise(&c->request, c->scene.image_model.encoded, p->call.options->seed,
                            c->noise);
    else
        df_request_draw_noise(&c->request, df_window_seed(p->call.options->seed, c->scene.window),
                              c->noise);
    DF_TRY(df_sample(p, &c->sampling, &c->request, &result));
    df_clip_take_latents(c, result);
    return DF_OK;
}

static df_status denoise(df_clip *c, const df_stage_context *context)
{
    df_pipeline *p = c->pipeline;
    df_stage_close(&p->stage);
    df_stage_open(context, "denoising", &p->stage);
    df_status status = df_sampling_plan(p, &c->dit->dit, &c->request, &c->sampling);
    if (status == DF_OK && !context->plan_only)
        status = sample(c);
    df_stage_close(&p->stage);
    return status;
}

typedef struct destination {
    const df_sink *sink;
    df_clip_file *file;
    bool encodes; /* in the background */
    int64_t frames;
} destination;

static df_status stopped_by_sink(df_error *err)
{
    df_error_set(err, "interrupted");
    return DF_CANCELLED;
}

static df_status open_destination(const df_clip *c, destination *to)
{
    const df_call *call = &c->pipeline->call;
    const df_pictures final = df_scene_final_size(&c->scene);
    const df_clip_info info = {
        final.width,     final.height,
        c->scene.frames, c->request.target.audio_length * DF_SAMPLES_PER_LATENT,
        c->waveform,     c->origin.settings,
        c->label};
    df_clip_format format = df_clip_format_of(&info);
    format.quality = (df_quality)call->options->quality;
    if (call->output)
        DF_TRY(df_clip_file_open(call->output, format, &to->file, call->err));
    to->encodes = to->file && df_clip_file_is_encoded(to->file);
    return !c->sink.begin || c->sink.begin(c->sink.user, &info) ? DF_OK
                                                                : stopped_by_sink(call->err);
}

static df_status write_frame(void *user, const uint8_t *rgb, df_error *err)
{
    const destination *to = user;
    return df_clip_file_add_frame(to->file, rgb, err);
}

static df_status give_frame(void *user, const uint8_t *rgb, df_error *err)
{
    destination *to = user;
    const df_sink *sink = to->sink;
    if (to->file && !to->encodes)
        DF_TRY(write_frame(to, rgb, err));
    return !sink->frame || sink->frame(sink->user, to->frames++, rgb) ? DF_OK
                                                                      : stopped_by_sink(err);
}

/* Delivers the clip, with its video decoded on the way unless it is a sound. */
static df_status decode_and_deliver(df_clip *c, const df_stage_context *context)
{
    const df_pipeline *p = c->pipeline;
    const df_media *target = &c->request.target;
    destination to = {&c->sink};
    /* After a resume, only the first rank may have the latents. Its own are only read. */
    float *latents =
        c->result.video.data ? (float *)c->result.video.data : c->latents[DF_STREAM_VIDEO];
    if (!context->plan_only && !df_clip_is_long(c) && c->sampling.state.resumed.step)
        DF_TRY(df_team_broadcast(p->team, latents, 4 * df_media_values(target, DF_STREAM_VIDEO),
                                 context->err));
    df_status status =
        !context->plan_only && df_pipeline_leads(p) ? open_destination(c, &to) : DF_OK;
    const df_frame_sinks sinks = {give_frame, &to, to.encodes ? write_frame : NULL};
    if (status == DF_OK && df_scene_is_for_image_model(&c->scene))
        status = df_decode_picture(context, p->models.video_vae, target->size, latents,
                                   df_scene_final_size(&c->scene), sinks);
    else if (status == DF_OK && !c->is_sound_only)
        status = (df_clip_is_long(c) ? df_decode_long_video : df_decode_video)(
            context, p->models.video_vae, target->size, latents, sinks);
    if (status == DF_OK && !context->plan_only)
        status = df_state_check_files(&c->sampling.state, p);
    if (status == DF_OK && to.file)
        status = df_clip_check_output_again(c, DF_OUTPUT_CLIP);
    if (status == DF_OK && to.file)
        status = df_clip_file_finish(to.file, context->err);
    df_clip_file_close(to.file);
    return status;
}

static df_status make_waveform(df_clip *c, const df_stage_context *context)
{
    const df_audio_vae *vae = c->pipeline->models.audio_vae;
    const int64_t length = c->request.target.audio_length, samples = length * DF_SAMPLES_PER_LATENT;
    const double limit =
        df_conventions_of((df_likeness)c->pipeline->call.options->like)->most_deviation;
    if (c->sampling.sound.count) { /* a given sound is passed on as it is, and only read */
        c->waveform = (float *)c->sampling.sound.data;
        return DF_OK;
    }
    if (!df_clip_is_long(c)) {
        DF_TRY(df_decode_audio(context, vae, length, c->result.audio.data, c->waveform));
        if (!context->plan_only)
            df_loudness_limit(c->waveform, 2 * samples, limit, context->observer);
        return DF_OK;
    }
    if (!context->plan_only)
        DF_TRY(df_long_waveform_open(c->pipeline->call.output, samples, &c->long_waveform,
                                     context->err));
    DF_TRY(df_decode_long_audio(context, vae, length, c->result.audio.data, df_long_waveform_write,
                                &c->long_waveform));
    if (context->plan_only)
        return DF_OK;
    DF_TRY(df_long_waveform_limit(&c->long_waveform, limit, context->observer, context->err));
    return df_long_waveform_finish(&c->long_waveform, &c->waveform, context->err);
}

static df_status decode_audio(df_clip *c, const df_stage_context *context)
{
    if (df_pipeline_leads(c->pipeline))
        DF_TRY(make_waveform(c, context));
    return c->is_sound_only ? decode_and_deliver(c, context) : DF_OK;
}

static const struct {
    const char *name;
    df_status (*run)(df_clip *c, const df_stage_context *context);
} stages[DF_STAGE_COUNT] = {
    [DF_STAGE_TEXT] = {"encoding text", encode_text},
    [DF_STAGE_CONDITIONS] = {"encoding inputs", encode_conditions},
    [DF_STAGE_DENOISE] = {"denoising", denoise},
    [DF_STAGE_AUDIO] = {"decoding audio", decode_audio},
    [DF_STAGE_VIDEO] = {"decoding video", decode_and_deliver},
};

const char *df_clip_stage_name(df_clip_stage stage)
{
    return stages[stage].name;
}

bool df_clip_has(const df_clip *c, df_clip_stage stage)
{
    return stage >= c->first_stage &&
           (stage != DF_STAGE_CONDITIONS || df_scene_has_inputs(&c->scene)) &&
           (stage != DF_STAGE_VIDEO || !c->is_sound_only) &&
           (stage != DF_STAGE_AUDIO || c->request.target.audio_length > 0);
}

static df_status call_stage(df_clip *c, df_clip_stage stage, bool plan_only, df_estimate *estimate)
{
    df_ranges following = {0};
    for (df_clip_stage later = stage + 1; later < DF_STAGE_COUNT; later++)
        for (int i = 0; i < c->openings[later].count; i++)
            df_ranges_add(&following, c->openings[later].of[i]);
    df_stage_context context =
        df_pipeline_context(c->pipeline, c->held_bytes + c->arena.bytes + c->promised_bytes +
                                             df_scene_bytes(&c->scene));
    context.plan_only = plan_only;
    context.cost = &c->costs[stage];
    context.following = &following;
    context.fitted = estimate ? df_estimate_add : NULL;
    context.user = estimate;
    if (stage != DF_STAGE_DENOISE) {
        const df_options options = df_clip_options_beside_dit(c);
        const df_engine_options beside = df_options_engine(&options);
        context.engine.compile.precision = beside.compile.precision;
        memcpy(context.engine.fixed_chunks, beside.fixed_chunks, sizeof beside.fixed_chunks);
    }

    const double start = df_host_seconds();
    c->costs[stage] = (df_cost){0};
    const df_status status = stages[stage].run(c, &context);
    df_host_return_memory();
    c->seconds[stage] = df_host_seconds() - start;
    return status;
}

df_status df_clip_plan_stage(df_clip *c, df_clip_stage stage, df_estimate *estimate)
{
    return call_stage(c, stage, true, estimate);
}

df_status df_clip_run(df_clip *c, df_clip_stage first, df_clip_stage end)
{
    for (df_clip_stage stage = first; stage < end; stage++)
        if (df_clip_has(c, stage))
            DF_TRY(call_stage(c, stage, false, NULL));
    return DF_OK;
}
