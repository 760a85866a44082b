#include "pipeline/models.h"

#include <inttypes.h>
#include <string.h>

#include "discovery/mmproj_search.h"
#include "options/files.h"
#include "pipeline/admission.h"

static df_status open_dit(df_models *m, const char *path, const df_options *options,
                          bool refiner_optional, const df_observer *observer, df_opened_dit **out,
                          df_error *err)
{
    df_opened_dit *opened = df_arena_new(&m->arena, df_opened_dit, 1);
    if (!opened)
        return df_out_of_memory(err);
    opened->loras.folder = m->folder;
    const df_status status =
        df_opened_dit_open(path, options, refiner_optional, observer, opened, err);
    if (status == DF_OK)
        *out = opened;
    else
        df_opened_dit_close(opened);
    return status;
}

df_status df_models_open_dit(df_models *m, const char *path, const df_options *options,
                             bool refiner_optional, const df_observer *observer, df_error *err)
{
    DF_TRY(open_dit(m, path, options, refiner_optional, observer, &m->dit, err));
    m->reference_dit = m->dit;
    return DF_OK;
}

static df_status open_file(df_models *m, df_encoder which, const char *path,
                           const df_observer *observer, df_error *err)
{
    return df_checkpoint_open_needed(path, df_text_encoder_needs, observer, &m->files[which], err);
}

static df_status check_width(const df_models *m, const df_dit *dit, df_error *err)
{
    if (m->text_encoder->width == dit->size.text_dim)
        return DF_OK;
    return df_bad_input(err,
                        "the text encoder %s is %" PRId64 " wide, but the DiT %s takes %" PRId64
                        "; they are not of one model",
                        m->paths.text_encoder, m->text_encoder->width, dit->checkpoint->path,
                        dit->size.text_dim);
}

df_status df_models_open_text_encoder(df_models *m, const df_observer *observer, df_error *err)
{
    df_checkpoint *file = &m->files[DF_TEXT_ENCODER];
    const char *named = m->paths.mmproj;
    df_error unfound = {""};
    DF_TRY(open_file(m, DF_TEXT_ENCODER, m->paths.text_encoder, observer, err));
    if (named && df_text_has_tower(file))
        return df_bad_input(err, "%s has a vision tower of its own, so leave out --mmproj",
                            file->path);
    if (!named && df_language_spelling(file)->llama_cpp && !df_text_has_tower(file))
        DF_TRY(df_search_mmproj(file, m->folder, &m->arena, &m->paths.mmproj, &unfound, err));
    if (m->paths.mmproj && !named)
        df_note(observer, DF_NOTE_INFO, "vision tower: %s", m->paths.mmproj);
    if (m->paths.mmproj)
        DF_TRY(df_checkpoint_add_file(file, m->paths.mmproj, err));
    DF_TRY(df_text_encoder_open(file, observer, &m->arena, &m->text_encoder, err));
    df_error *blindness = &m->text_encoder->blindness;
    if (unfound.message[0])
        *blindness = unfound;
    if (named && blindness->message[0])
        return df_bad_input(err, "--mmproj does not go with %s: %s", file->path,
                            blindness->message);
    return DF_OK;
}

static df_status open_dit_and_text(df_models *m, const df_options *options,
                                   const df_observer *observer, df_error *err)
{
    DF_TRY(df_models_open_dit(m, m->paths.dit, options, false, observer, err));
    DF_TRY(df_models_open_text_encoder(m, observer, err));
    if (m->text_encoder->may_be_other && !options->text_only_llm)
        return df_bad_input(err,
                            "%s has no vision tower, so it may be the plain Qwen3, which gives a "
                            "wrong clip. If it is Qwen3-VL's language model, pass --text-only-llm",
                            m->paths.text_encoder);
    DF_TRY(df_tokenizer_open(m->paths.tokenizer, &m->tokenizer, err));
    return check_width(m, &m->dit->dit, err);
}

df_status df_models_open(df_models *m, const char *folder, unsigned wanted,
                         const df_options *options, const df_observer *observer, df_error *err)
{
    m->folder = folder ? df_arena_printf(&m->arena, "%s", folder) : NULL;
    if (folder && !m->folder)
        return df_out_of_memory(err);
    m->paths = options->models;
    df_options found = *options; /* with the LoRAs' paths in place of their names */
    DF_TRY(df_discover(m->folder, wanted, found.loras, found.lora_count, observer, &m->arena,
                       &m->paths, err));
    if (wanted & DF_WANT_DIT)
        DF_TRY(open_dit_and_text(m, &found, observer, err));
    DF_TRY(open_file(m, DF_VIDEO_VAE, m->paths.video_vae, observer, err));
    DF_TRY(df_video_vae_open(&m->files[DF_VIDEO_VAE], observer, &m->arena, &m->video_vae, err));
    if (df_purpose_of(&m->files[DF_VIDEO_VAE]) == DF_PURPOSE_STILLS && !(wanted & DF_WANT_STILL))
        df_note(observer, DF_NOTE_WARNING,
                "%s is tuned for single pictures (h3_t1_direct), and decodes films worse",
                m->paths.video_vae);
    if (wanted & DF_WANT_AUDIO && !(m->dit && m->dit->dit.size.silent)) {
        DF_TRY(open_file(m, DF_AUDIO_VAE, m->paths.audio_vae, observer, err));
        DF_TRY(df_audio_vae_open(&m->files[DF_AUDIO_VAE], observer, &m->arena, &m->audio_vae, err));
    }
    for (df_encoder i = 0; i < DF_ENCODER_COUNT; i++)
        DF_TRY(df_admit_weights(&m->files[i], options, err));

    bool synthetic = m->dit && df_checkpoint_metadata(&m->dit->file, "ditfuse.synthetic");
    for (df_encoder i = 0; i < DF_ENCODER_COUNT; i++)
        synthetic |= df_checkpoint_metadata(&m->files[i], "ditfuse.synthetic") != NULL;
    if (synthetic)
        df_note(observer, DF_NOTE_INFO, "the weights are random, so the clip will be noise");
    return DF_OK;
}

static df_status open_for_references(df_models *m, const df_options *options,
                                     const df_observer *observer, df_error *err)
{
    df_model_paths paths = options->models;
    df_options found = *options;
    if (m->dit->dit.size.silent) /* MiniMax-H3-Image has one DiT for all */
        return DF_OK;
    DF_TRY(df_discover(m->folder, DF_WANT_DIT | DF_WANT_REFERENCES, found.loras, found.lora_count,
                       NULL, &m->arena, &paths, err));
    if (df_path_same_file(paths.dit, m->paths.dit) || strcmp(paths.dit, m->paths.dit) == 0)
        return DF_OK;
    df_note(observer, DF_NOTE_INFO, "diffusion model for references: %s", paths.dit);
    DF_TRY(open_dit(m, paths.dit, &found, false, observer, &m->reference_dit, err));
    return check_width(m, &m->reference_dit->dit, err);
}

static void close_reference_dit(df_models *m)
{
    if (m->reference_dit && m->reference_dit != m->dit)
        df_opened_dit_close(m->reference_dit);
    m->reference_dit = NULL;
}

void df_models_open_for_references(df_models *m, const df_options *options,
                                   const df_observer *observer)
{
    if (open_for_references(m, options, observer, &m->reference_problem) != DF_OK)
        close_reference_dit(m);
}

void df_models_close(df_models *m)
{
    close_reference_dit(m);
    if (m->dit)
        df_opened_dit_close(m->dit);
    df_tokenizer_close(m->tokenizer);
    df_checkpoint_close(&m->preview_vae.file);
    for (df_encoder i = 0; i < DF_ENCODER_COUNT; i++)
        df_checkpoint_close(&m->files[i]);
    df_arena_free(&m->arena);
    *m = (df_models){0};
}

df_status df_models_protect(const df_models *m, const df_options *options, const char *output,
                            df_error *err)
{
    if (m->dit)
        DF_TRY(df_opened_dit_protect(m->dit, options, output, err));
    if (m->reference_dit && m->reference_dit != m->dit)
        DF_TRY(df_opened_dit_protect(m->reference_dit, options, output, err));
    for (df_encoder i = 0; i < DF_ENCODER_COUNT; i++)
        DF_TRY(df_options_protect_checkpoint(options, output, &m->files[i], err));
    return df_options_protect(options, output, m->paths.tokenizer, err);
}

df_status df_models_check_unchanged(const df_models *m, df_error *err)
{
    const df_opened_dit *const dits[] = {m->dit,
                                         m->reference_dit == m->dit ? NULL : m->reference_dit};
    for (size_t i = 0; i < DF_COUNT(dits); i++)
        if (dits[i])
            DF_TRY(df_opened_dit_check_unchanged(dits[i], err));
    for (df_encoder i = 0; i < DF_ENCODER_COUNT; i++)
        DF_TRY(df_checkpoint_check_unchanged(&m->files[i], err));
    return DF_OK;
}

df_digest df_models_add_config(const df_models *m, df_encoder which, df_digest digest)
{
    const df_video_vae *video = m->video_vae;
    const df_audio_vae *audio = m->audio_vae;
    if (which == DF_TEXT_ENCODER && m->text_encoder)
        return df_text_encoder_add_config(m->text_encoder, digest);
    if (which == DF_VIDEO_VAE && video)
        return df_digest_add(df_digest_add(digest, video->means, sizeof video->means),
                             video->deviations, sizeof video->deviations);
    if (which == DF_AUDIO_VAE && audio)
        return df_digest_add(df_digest_add(digest, audio->mean, sizeof audio->mean),
                             audio->deviation, sizeof audio->deviation);
    return digest;
}

void df_models_report(const df_models *m, const df_opened_dit *dit, json_t *report)
{
    const char *const files[][2] = {
        {"diffusion_model", dit ? dit->file.path : NULL},
        {"llm", m->paths.text_encoder},
        {"mmproj", m->paths.mmproj},
        {"tokenizer", m->paths.tokenizer},
        {"vae", m->paths.video_vae},
        {"audio_vae", m->paths.audio_vae},
    };
    json_t *chosen = json_object();
    for (size_t i = 0; i < DF_COUNT(files); i++)
        if (files[i][1])
            json_object_set_new(chosen, files[i][0], df_json_text(files[i][1]));
    if (dit)
        df_opened_dit_report(dit, report);
    df_json_set(report, "files", chosen);
}

int64_t df_models_heap_bytes(const df_models *m)
{
    int64_t bytes = m->arena.bytes + (m->tokenizer ? df_tokenizer_heap_bytes(m->tokenizer) : 0);
    for (df_encoder i = 0; i < DF_ENCODER_COUNT; i++)
        bytes += df_checkpoint_heap_bytes(&m->files[i]);
    if (m->reference_dit && m->reference_dit != m->dit)
        bytes += df_opened_dit_heap_bytes(m->reference_dit);
    bytes += df_checkpoint_heap_bytes(&m->preview_vae.file);
    return bytes + (m->dit ? df_opened_dit_heap_bytes(m->dit) : 0);
}
