/* A clip's life, and its buffers. */
#include "pipeline/clip.h"

#include <stdlib.h>

#include "base/cache.h"
#include "models/image_model.h"
#include "options/identity.h"
#include "pipeline/prompt_embeddings.h"

df_clip *df_clip_new(df_pipeline *pipeline, const df_scene *scene, int64_t held_bytes)
{
    df_clip *c = calloc(1, sizeof *c);
    if (!c)
        return NULL;
    c->pipeline = pipeline;
    c->scene = *scene;
    c->held_bytes = held_bytes + (int64_t)sizeof *c;
    return c;
}

void df_clip_free(df_clip *c)
{
    if (!c)
        return;
    df_state_close(&c->sampling.state);
    for (size_t i = 0; i < DF_COUNT(c->outputs); i++)
        df_output_lock_release(&c->outputs[i].lock);
    df_long_waveform_close(&c->long_waveform);
    df_arena_free(&c->excerpts);
    df_arena_free(&c->arena);
    free(c->label);
    free(c);
}

/* Requantising and chunk sizes are choices about the DiT. */
df_options df_clip_options_beside_dit(const df_clip *c)
{
    df_options options = *c->pipeline->call.options;
    if (df_options_requantise(&options))
        options.precision = DF_PRECISION_AUTO;
    options.mlp_chunk = options.query_chunk = 0;
    return options;
}

df_status df_clip_add_arithmetic(const df_clip *c, df_digest *digest)
{
    const df_options options = df_clip_options_beside_dit(c);
    json_t *identity = df_options_identity(&options, DF_CHANGES_ENCODING, 0);
    char *text = json_dumps(identity, JSON_COMPACT);
    json_decref(identity);
    if (!text)
        return df_out_of_memory(c->pipeline->call.err);
    *digest = df_digest_add_text(*digest, text);
    free(text);
    return DF_OK;
}

df_status df_clip_room_to_encode_ahead(const df_pipeline *p, int64_t *out)
{
    char folder[PATH_MAX];
    const bool has_cache = df_options_cache_encodings(p->call.options) &&
                           df_cache_folder(DF_CACHE_ENCODING, folder, NULL) == DF_OK;
    *out = has_cache ? df_cache_limit(DF_CACHE_ENCODING) / 2 : 0;
    return df_team_broadcast(p->team, out, sizeof *out, p->call.err);
}

df_status df_clip_tokenize(df_clip *c, df_arena *arena)
{
    const df_models *models = &c->pipeline->models;
    const df_scene *s = &c->scene;
    DF_TRY(df_prompt_sequence(models, c->pipeline->call.options, s, arena, &c->sequence,
                              c->pipeline->call.err));
    df_scene_request(s, &c->sequence, models->text_encoder->width, &c->request);
    c->sampling.sound = (df_array){s->edit.sound.values, DF_F32, 2 * s->edit.sound.samples};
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

static int64_t lay_out(df_clip *c, layout l)
{
    const df_request *r = &c->request;
    const df_array given[] = {c->result.video, c->result.audio};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        place(&l, &c->latents[s], is_ready(given[s]) ? 0 : df_media_values(&r->target, s));
    if (!df_clip_is_long(c))
        place(&l, &c->waveform, 2 * r->target.audio_length * DF_SAMPLES_PER_LATENT);
    if (c->first_stage > DF_STAGE_DENOISE)
        return l.words;
    place(&l, &c->conditioning, r->text_tokens * r->text_dim);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        place(&l, &c->sources[s], r->masks[s].is_set ? df_media_values(&r->target, s) : 0);
    place(&l, &c->noise, df_request_noise_words(r));
    for (int i = 0; i < r->condition_count; i++)
        place_media(&l, c->conditions[i], &r->conditions[i].media);
    int64_t most = 0;
    for (int i = 0; i < DF_MAX_REFERENCES; i++)
        most = df_max(most, df_latent_pixels(c->scene.image_model.encoded[i]));
    place(&l, &c->moments, most * (DF_VAE_MOMENTS + DF_VIDEO_CHANNELS));
    return l.words;
}

int64_t df_clip_bytes(df_clip *c)
{
    return df_clip_is_film(c) ? 0 : lay_out(c, (layout){0}) * (int64_t)sizeof(float);
}

df_status df_clip_allocate(df_clip *c)
{
    const int64_t before = c->arena.bytes;
    float *memory = df_arena_new(&c->arena, float, lay_out(c, (layout){0}));
    if (!memory)
        return df_out_of_memory(c->pipeline->call.err);
    lay_out(c, (layout){memory});
    c->promised_bytes -= c->arena.bytes - before;
    df_clip_take_latents(c, c->result);
    return DF_OK;
}

void df_clip_take_latents(df_clip *c, df_media media)
{
    df_array *const arrays[DF_STREAM_COUNT] = {&media.video, &media.audio};
    const df_array given[DF_STREAM_COUNT] = {c->result.video, c->result.audio};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        if (arrays[s]->count == 0 || is_ready(given[s]))
            continue;
        df_array_read(*arrays[s], 0, arrays[s]->count, c->latents[s]);
        *arrays[s] = (df_array){c->latents[s], DF_F32, arrays[s]->count};
    }
    c->result = media;
}
