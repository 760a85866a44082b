/* A production's parts and buffers. */
#include "pipeline/clip.h"

#include <inttypes.h>

static df_status open_input(df_clip *p, int index, const char *path)
{
    p->job->paths[index] = path;
    return df_job_open(p->job, index);
}

static df_status open_text(df_clip *p)
{
    df_job *job = p->job;
    DF_TRY(open_input(p, DF_INPUT_TEXT, p->paths.text_encoder));
    DF_TRY(df_text_encoder_open(&job->inputs[DF_INPUT_TEXT], job->observer, &job->arena,
                                &p->text_encoder, job->err));
    DF_TRY(df_job_protect(job, p->paths.tokenizer));
    DF_TRY(df_tokenizer_open(p->paths.tokenizer, &p->tokenizer, job->err));
    if (p->text_encoder->width == p->dit->size.text_dim)
        return DF_OK;
    return df_bad_input(job->err,
                        "the text encoder %s is %" PRId64 " wide, but the DiT %s takes %" PRId64
                        "; they are not of one model",
                        p->paths.text_encoder, p->text_encoder->width, p->paths.dit,
                        p->dit->size.text_dim);
}

static void describe(const df_clip *p)
{
    df_job *job = p->job;
    const char *const files[][2] = {
        {"diffusion_model", p->paths.dit}, {"llm", p->paths.text_encoder},
        {"tokenizer", p->paths.tokenizer}, {"vae", p->paths.video_vae},
        {"audio_vae", p->paths.audio_vae},
    };
    json_t *chosen = json_object();
    for (size_t i = 0; i < DF_COUNT(files); i++)
        if (files[i][1])
            json_object_set_new(chosen, files[i][0], df_json_text(files[i][1]));
    df_job_report(job, "files", chosen);
    bool synthetic = false;
    for (int i = 0; i < DF_JOB_INPUTS; i++)
        synthetic |= df_checkpoint_metadata(&job->inputs[i], "ditfuse.synthetic") != NULL;
    if (synthetic)
        df_note(job->observer, DF_NOTE_INFO, "the weights are random, so the clip will be noise");
}

df_status df_clip_open(df_clip *p, unsigned wanted)
{
    df_job *job = p->job;
    p->paths = job->options.models;
    DF_TRY(df_discover(p->folder, wanted, job->observer, &job->arena, &p->paths, job->err));
    if (wanted & DF_WANT_DIT) {
        job->paths[DF_INPUT_DIT] = p->paths.dit;
        DF_TRY(df_job_open_dit(job, false, &p->dit));
        DF_TRY(open_text(p));
    }
    DF_TRY(open_input(p, DF_INPUT_VIDEO, p->paths.video_vae));
    DF_TRY(df_video_vae_open(&job->inputs[DF_INPUT_VIDEO], job->observer, &job->arena,
                             &p->video_vae, job->err));
    if (wanted & DF_WANT_AUDIO) {
        DF_TRY(open_input(p, DF_INPUT_AUDIO, p->paths.audio_vae));
        DF_TRY(df_audio_vae_open(&job->inputs[DF_INPUT_AUDIO], job->observer, &job->arena,
                                 &p->audio_vae, job->err));
    }
    describe(p);
    return DF_OK;
}

void df_clip_close(df_clip *p)
{
    df_state_close(&p->state);
    df_tokenizer_close(p->tokenizer);
    p->tokenizer = NULL;
}

df_status df_clip_prepare(df_clip *p, df_arena *arena)
{
    const df_scene *s = &p->scene;
    DF_TRY(df_sequence_make(p->tokenizer, s->prompt, s->shown, s->count, arena, &p->sequence,
                            p->job->err));
    df_scene_request(s, &p->sequence, p->text_encoder->width, &p->request);
    return DF_OK;
}

typedef struct layout {
    float *memory; /* NULL while only counting */
    int64_t words;
} layout;

static void place(layout *l, float **pointer, int64_t words)
{
    if (l->memory)
        *pointer = l->memory + l->words;
    l->words += words;
}

static void place_media(layout *l, float *pointers[DF_STREAM_COUNT], const df_media *media)
{
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        place(l, &pointers[s], df_media_values(media, s));
}

static bool is_ready(df_array array)
{
    return array.data && array.dtype == DF_F32 && (uintptr_t)array.data % sizeof(float) == 0;
}

static int64_t lay_out(df_clip *p, layout l)
{
    const df_request *r = &p->request;
    const df_array given[] = {p->result.video, p->result.audio};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        place(&l, &p->latents[s], is_ready(given[s]) ? 0 : df_media_values(&r->target, s));
    place(&l, &p->waveform, 2 * r->target.audio_length * DF_SAMPLES_PER_LATENT);
    if (p->first_stage > DF_STAGE_DENOISE)
        return l.words;
    place(&l, &p->conditioning, r->text_tokens * r->text_dim);
    place(&l, &p->noise, df_request_noise_words(r));
    for (int i = 0; i < r->condition_count; i++)
        place_media(&l, p->conditions[i], &r->conditions[i].media);
    return l.words;
}

int64_t df_clip_bytes(df_clip *p)
{
    return lay_out(p, (layout){0}) * (int64_t)sizeof(float);
}

df_status df_clip_allocate(df_clip *p)
{
    df_job *job = p->job;
    const int64_t before = job->arena.bytes;
    float *memory = df_arena_new(&job->arena, float, lay_out(p, (layout){0}));
    if (!memory)
        return df_out_of_memory(job->err);
    lay_out(p, (layout){memory});
    job->promised_bytes -= job->arena.bytes - before;
    df_clip_take_latents(p, p->result);
    return DF_OK;
}

void df_clip_take_latents(df_clip *p, df_media media)
{
    df_array *const arrays[DF_STREAM_COUNT] = {&media.video, &media.audio};
    const df_array given[DF_STREAM_COUNT] = {p->result.video, p->result.audio};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        if (arrays[s]->count == 0 || is_ready(given[s]))
            continue;
        df_array_read(*arrays[s], 0, arrays[s]->count, p->latents[s]);
        *arrays[s] = (df_array){p->latents[s], DF_F32, arrays[s]->count};
    }
    p->result = media;
}
