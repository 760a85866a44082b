/* What tells one clip from another. Saved files hold this, so keys keep their names and order. */
#include <inttypes.h>
#include <string.h>

#include "formats/fingerprint.h"
#include "pipeline/clip.h"
#include "pipeline/still.h"

static json_t *fingerprint_json(const df_clip *c, df_encoder which)
{
    return df_json_digest(df_checkpoint_fingerprint(&c->pipeline->models.files[which]));
}

static json_t *file_name_json(const char *path)
{
    const char *slash = strrchr(path, '/');
    return df_json_text(slash && slash[1] ? slash + 1 : path);
}

static json_t *tokens_json(const df_clip *c)
{
    return df_json_digest(df_clip_is_film(c) ? c->window_tokens
                                             : df_sequence_digest((df_digest){{0}}, &c->sequence));
}

static json_t *inputs_json(const df_scene *s)
{
    df_digest inputs = {{0}};
    for (int i = 0; i < s->count; i++) {
        inputs = df_digest_add_text(inputs, df_format("%d", s->kinds[i]).text);
        if (s->kinds[i] == DF_CONDITION_GUIDE)
            inputs = df_digest_add_text(inputs, df_format("at %" PRId64, s->guide_frames[i]).text);
        inputs = df_sound_digest(df_pictures_digest(inputs, s->shown[i].pictures), s->sounds[i]);
        if (df_scene_is_for_image_model(s))
            inputs = df_pictures_digest(inputs, s->image_model.encoded[i]);
    }
    return df_json_digest(df_film_digest_inputs(df_edit_digest(inputs, &s->edit), &s->film));
}

json_t *df_clip_settings_json(const df_clip *c)
{
    const df_pipeline *p = c->pipeline;
    const df_scene *s = &c->scene;
    const df_pictures final = df_scene_final_size(s);
    json_t *all = json_pack(
        "{s:o, s:s, s:I, s:I, s:I, s:o, s:o, s:{s:o, s:o}}", "prompt", df_json_text(s->prompt),
        "seed", df_format("%" PRIu64, p->call.options->seed).text, "width",
        (json_int_t) final.width, "height", (json_int_t) final.height, "frames",
        (json_int_t)s->frames, "tokens", tokens_json(c), "llm",
        fingerprint_json(c, DF_TEXT_ENCODER), DF_SETTINGS_NOTES, "diffusion_model",
        file_name_json(c->dit->file.path), "llm", file_name_json(p->models.paths.text_encoder));
    bool failed = json_object_update_new(all, df_sampling_settings(p, c->dit)) != 0;
    if (df_scene_is_for_image_model(s))
        failed |=
            json_object_set_new(all, DF_SETTINGS_IMAGE_CANVAS,
                                json_pack("[I, I]", (json_int_t)s->width, (json_int_t)s->height));
    failed |= !df_film_describe(&s->film, p->call.options, s->frames, all);
    /* A VAE matters only as far as it encodes, so a bad decoder can be replaced. */
    if (df_scene_has_sound(s))
        failed |= json_object_set_new(all, "audio_vae", fingerprint_json(c, DF_AUDIO_VAE));
    if (s->edit.pictures.count && s->edit.strength < 1)
        failed |= json_object_set_new(all, "strength", json_real(p->call.options->strength));
    if (s->edit.pictures.count && s->edit.mask) /* by name, and beyond --same-inputs */
        failed |=
            json_object_set_new(all, "mask_cells", df_json_digest(df_edit_mask_digest(&s->edit)));
    if (df_scene_has_inputs(s))
        failed |= json_object_set_new(all, DF_SETTINGS_INPUTS, inputs_json(s)) ||
                  json_object_set_new(all, "vae", fingerprint_json(c, DF_VIDEO_VAE));
    if (failed)
        json_decref(all);
    return failed ? NULL : all;
}

df_status df_clip_check_expected(const df_clip *c)
{
    const df_call *call = &c->pipeline->call;
    json_t *own = json_object();
    df_origin_describe(c->origin, own);
    df_text others = {""};
    for (size_t i = 0; i < json_array_size(call->options->expected); i++) {
        const char *section = NULL, *key = NULL;
        json_t *wanted = NULL;
        (void)json_unpack(json_array_get(call->options->expected, i), "[s, s, o]", &section, &key,
                          &wanted);
        const json_t *found = json_object_get(df_origin_section(own, section), key);
        if ((!found || (json_is_string(wanted) && !json_equal(found, wanted))) &&
            !strstr(others.text, key))
            df_text_list_add(&others, key);
    }
    json_decref(own);
    if (!others.text[0])
        return DF_OK;
    return df_bad_input(call->err,
                        "--from %s: these are missing, or are not what it was made with: %s. Give "
                        "each with its own option, which is then taken as it is",
                        call->options->from, others.text);
}

json_t *df_clip_facts(const df_clip *c)
{
    const df_earlier *earlier = c->scene.film.earlier;
    return json_pack("{s:o, s:o*, s:o}", "its keyframes or references", inputs_json(&c->scene),
                     "the film that it extends",
                     earlier ? df_json_digest(earlier->identity.digest) : NULL,
                     "its prompt or tokenizer", tokens_json(c));
}
