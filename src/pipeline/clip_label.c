/* Which files a clip is made from, and what it will say of itself. */
#include <stdlib.h>
#include <string.h>

#include "options/identity.h"
#include "pipeline/clip.h"
#include "pipeline/recipe.h"

static const char *const reference_kinds[] = {
    [DF_REFERENCE_IMAGE] = "image", [DF_REFERENCE_VIDEO] = "video", [DF_REFERENCE_AUDIO] = "audio"};

/* Without its folders, which may tell who made the clip. NULL for what is no file. */
static json_t *name_of(const char *path)
{
    return path && !df_path_is_folder(path) ? df_json_text(df_path_name(path)) : NULL;
}

static json_t *names_json(const df_clip *c)
{
    const df_options *o = c->pipeline->call.options;
    const df_model_paths *paths = &c->pipeline->models.paths;
    const df_time_embedding *time = &c->dit->loras.time;
    return json_pack(
        "{s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*, s:o*}", "diffusion_model",
        name_of(c->dit->file.path), "llm", name_of(paths->text_encoder), "mmproj",
        name_of(paths->mmproj), "first_frame", name_of(o->first_frame.path), "last_frame",
        name_of(o->last_frame.path), "kernel_plugin", name_of(o->kernel_plugin), "time_embedding",
        name_of(time->is_named ? time->path : NULL), "video", name_of(o->video.path), "mask",
        name_of(o->mask.path), "audio", name_of(o->audio.path), "extend", name_of(o->extend.path));
}

static json_t *references_json(const df_options *o)
{
    json_t *list = json_array();
    for (const df_reference *r = o->references; r < o->references + o->reference_count; r++)
        json_array_append_new(list, json_pack("{s:s, s:o*}", "kind", reference_kinds[r->kind],
                                              "name", name_of(r->source.path)));
    return list;
}

static json_t *guides_json(const df_options *o)
{
    json_t *list = o->guide_count ? json_array() : NULL;
    for (const df_guide *g = o->guides; g < o->guides + o->guide_count; g++)
        json_array_append_new(list, json_pack("{s:I, s:o*}", "frame", (json_int_t)g->frame, "name",
                                              name_of(g->source.path)));
    return list;
}

/* A folder that is given as an adapter is named for that. */
static json_t *adapter_name(const char *path)
{
    char rest[PATH_MAX];
    snprintf(rest, sizeof rest, "%s", path);
    const df_text name = df_path_pop(rest);
    return name.text[strspn(name.text, ".")] ? df_json_text(name.text) : NULL;
}

static json_t *loras_json(const df_opened_dit *dit)
{
    json_t *list = json_array();
    for (int i = 0; i < dit->loras.count; i++) {
        const df_lora_choice *c = &dit->loras.each[i].lora.choice;
        json_array_append_new(
            list, json_pack("{s:o*, s:f, s:o*, s:s*}", "name", adapter_name(c->path), "strength",
                            c->strength, "alpha", c->alpha != 0 ? json_real(c->alpha) : NULL,
                            "qkv_layout",
                            c->qkv_layout ? df_qkv_order_name((df_qkv_order)c->qkv_layout) : NULL));
    }
    return list;
}

/* A pipeline has an audio VAE open for its clips. A still must not tell that. */
static bool is_unused(const df_clip *c, df_encoder which)
{
    return which == DF_AUDIO_VAE && c->scene.frames == 1 && !c->request.target.audio_length;
}

static df_status part_digest(const df_clip *c, df_encoder which, df_digest *out)
{
    const df_pipeline *p = c->pipeline;
    if (is_unused(c, which))
        return df_checkpoint_contents(&(df_checkpoint){0}, df_pipeline_reading(p), out,
                                      p->call.err);
    DF_TRY(
        df_checkpoint_contents(&p->models.files[which], df_pipeline_reading(p), out, p->call.err));
    *out = df_models_add_config(&p->models, which, *out);
    return DF_OK;
}

static df_status add_part(df_clip *c, df_encoder which, const char *key, json_t *digests)
{
    df_digest digest;
    DF_TRY(part_digest(c, which, &digest));
    return json_object_set_new(digests, key, df_json_digest(digest)) == 0
               ? DF_OK
               : df_out_of_memory(c->pipeline->call.err);
}

static df_status add_decoders(df_clip *c, json_t *sources)
{
    const df_model_paths *paths = &c->pipeline->models.paths;
    json_t *digests = json_object_get(sources, DF_SOURCES_OTHER_DIGESTS);
    json_t *names = json_object_get(sources, "files");
    if (!digests)
        return DF_OK;
    json_object_del(names, "vae");
    json_object_del(names, "audio_vae");
    json_object_update_new(
        names, json_pack("{s:o*, s:o*}", "vae", name_of(paths->video_vae), "audio_vae",
                         name_of(is_unused(c, DF_AUDIO_VAE) ? NULL : paths->audio_vae)));
    DF_TRY(add_part(c, DF_VIDEO_VAE, "vae", digests));
    return add_part(c, DF_AUDIO_VAE, "audio_vae", digests);
}

/* Of the files' own bytes, which do not depend on the clip's size. */
static df_status add_inputs(const df_clip *c, const char *key, const char *const *paths, int count,
                            json_t *digests)
{
    df_digest digest = {{0}};
    for (int i = 0; i < count; i++) {
        df_mapping file = {0};
        if (!paths[i])
            return DF_OK;
        DF_TRY(df_mapping_open(paths[i], &file, c->pipeline->call.err));
        digest = df_digest_add_passing(digest, file.data, file.size);
        df_mapping_close(&file);
    }
    if (count)
        json_object_set_new(digests, key, df_json_digest(digest));
    return DF_OK;
}

/* The last to run is read first, so that the page cache is left with what runs next. */
static df_status fill_digests(df_clip *c, json_t *sources)
{
    const df_options *o = c->pipeline->call.options;
    json_t *digests = json_object_get(sources, DF_SOURCES_DIGESTS);
    json_t *others = json_object_get(sources, DF_SOURCES_OTHER_DIGESTS);
    const char *references[DF_MAX_REFERENCES], *guides[DF_MAX_GUIDES];
    for (int i = 0; i < o->reference_count; i++)
        references[i] = o->references[i].source.path;
    for (int i = 0; i < o->guide_count; i++)
        guides[i] = o->guides[i].source.path;
    DF_TRY(add_inputs(c, "first_frame", &o->first_frame.path, 1, others));
    DF_TRY(add_inputs(c, "last_frame", &o->last_frame.path, 1, others));
    DF_TRY(add_inputs(c, "video", &o->video.path, 1, others));
    DF_TRY(add_inputs(c, "mask", &o->mask.path, 1, others));
    DF_TRY(add_inputs(c, "audio", &o->audio.path, 1, others));
    DF_TRY(add_inputs(c, "references", references, o->reference_count, others));
    DF_TRY(add_inputs(c, "guides", guides, o->guide_count, others));
    DF_TRY(add_decoders(c, sources));
    DF_TRY(df_sampling_add_digests(c->pipeline, c->dit, digests));
    if (df_scene_has_inputs(&c->scene))
        DF_TRY(add_part(c, DF_VIDEO_VAE, "vae", digests));
    if (df_scene_has_sound(&c->scene))
        DF_TRY(add_part(c, DF_AUDIO_VAE, "audio_vae", digests));
    return add_part(c, DF_TEXT_ENCODER, "llm", digests);
}

/* The settings have the sigmas as floats, but the audio's are worked out from what was typed. */
static json_t *options_json(const df_options *o)
{
    json_t *options = df_options_identity(o, DF_NEEDED_AGAIN, 0), *sigmas = json_array();
    for (int i = 0; i < o->sigma_count; i++)
        json_array_append_new(sigmas, json_real(o->sigmas[i]));
    if (o->sigma_count)
        json_object_set(options, "sigmas", sigmas);
    json_decref(sigmas);
    return options;
}

df_status df_clip_identify(df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    df_saved_state *state = &c->sampling.state;
    if (!c->dit || state->origin.sources)
        return DF_OK;
    json_t *sources = json_pack(
        "{s:{}, s:{}, s:o, s:o, s:o, s:o, s:o, s:o*}", DF_SOURCES_DIGESTS, DF_SOURCES_OTHER_DIGESTS,
        "files", names_json(c), "references", references_json(call->options), "loras",
        loras_json(c->dit), "options", options_json(call->options), "departures",
        df_recipe_departures(c->dit, call->options), "guides", guides_json(call->options));
    const df_status status = sources ? fill_digests(c, sources) : df_out_of_memory(call->err);
    if (status != DF_OK) {
        json_decref(sources);
        return status;
    }
    DF_TRY(df_state_set_sources(state, sources));
    c->origin.sources = state->origin.sources;
    return DF_OK;
}

df_status df_clip_digest(df_clip *c, df_text *out)
{
    df_digest asked;
    DF_TRY(df_clip_identify(c));
    DF_TRY(df_origin_digest(c->origin, &asked, c->pipeline->call.err));
    for (df_encoder which = DF_VIDEO_VAE; which <= DF_AUDIO_VAE; which++) {
        df_digest decoder;
        DF_TRY(part_digest(c, which, &decoder));
        asked = df_digest_add(asked, &decoder, sizeof decoder);
    }
    DF_TRY(df_clip_add_arithmetic(c, &asked));
    *out = df_format("%.*s", DF_LABEL_ASKED_DIGITS, df_digest_text(&asked).text);
    if (!c->result.video.data)
        return DF_OK;
    const df_digest latents = df_latents_digest(&c->result);
    *out = df_format("%.*s%.*s", DF_LABEL_ASKED_DIGITS, out->text,
                     DF_LABEL_DIGITS - DF_LABEL_ASKED_DIGITS, df_digest_text(&latents).text);
    return DF_OK;
}

df_status df_clip_make_label(df_clip *c)
{
    df_text digest;
    DF_TRY(df_clip_digest(c, &digest));
    json_t *label = json_pack("{s:s, s:i, s:s}", "ditfuse", df_version(), "format_version",
                              DF_LABEL_VERSION, "digest", digest.text);
    df_label_set_quality(label, c->pipeline->call.output,
                         (df_quality)c->pipeline->call.options->quality);
    if (c->pipeline->call.options->embed_settings)
        df_origin_describe(c->origin, label);
    /* Latents may be decoded with other VAEs than they name. */
    const df_status status = add_decoders(c, json_object_get(label, "sources"));
    c->label = json_object_get(label, "digest") ? json_dumps(label, JSON_COMPACT) : NULL;
    json_decref(label);
    DF_TRY(status);
    return c->label ? DF_OK : df_out_of_memory(c->pipeline->call.err);
}
