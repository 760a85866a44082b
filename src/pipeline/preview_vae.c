#include "pipeline/preview_vae.h"

#include <string.h>

#include "discovery/model_scan.h"
#include "pipeline/admission.h"

#define USUAL_NAME "taeh3.safetensors"

static df_status bind_file(const df_checkpoint *file, const df_options *options, df_taeh3 *out,
                           df_error *err)
{
    const df_part part = df_identify(file).part;
    if (part != DF_PART_PREVIEW_VAE)
        return df_bad_input(err, "%s is %s, not taeh3", file->path, df_part_description(part));
    DF_TRY_IN(df_taeh3_bind(file, out, err), err, "%s", file->path);
    return df_admit_weights(file, options, err);
}

static df_status open_file(df_preview_vae *vae, const char *path, const df_options *options,
                           df_arena *arena, df_error *err)
{
    df_taeh3 *model = df_arena_new(arena, df_taeh3, 1);
    if (!model)
        return df_out_of_memory(err);
    df_status status = df_checkpoint_open(path, NULL, &vae->file, err);
    if (status == DF_OK)
        status = bind_file(&vae->file, options, model, err);
    if (status == DF_OK)
        vae->model = model;
    else
        df_checkpoint_close(&vae->file);
    return status;
}

static df_status open_named(df_preview_vae *vae, const char *folder, const df_options *options,
                            df_arena *arena, df_error *err)
{
    const char *path = NULL;
    DF_TRY(df_look_up_one(folder, options->preview_vae, arena, &path, err));
    return open_file(vae, path, options, arena, err);
}

static void open_usual(df_preview_vae *vae, const char *folder, const df_options *options,
                       const df_observer *observer, df_arena *arena)
{
    df_found *found = NULL;
    df_error problem;
    if (!folder || df_look_up(folder, USUAL_NAME, arena, &found, NULL) != DF_OK)
        return;
    for (; found && !vae->model; found = found->next)
        if (open_file(vae, found->path, options, arena, &problem) != DF_OK)
            df_note(observer, DF_NOTE_WARNING, "previews do without this file: %s",
                    problem.message);
}

df_status df_preview_vae_open(df_preview_vae *vae, const char *folder, const df_options *options,
                              const df_observer *observer, df_arena *arena, df_error *err)
{
    const char *name = options->preview_vae;
    if (vae->is_settled)
        return DF_OK;
    if (!name)
        open_usual(vae, folder, options, observer, arena);
    else if (strcmp(name, "none") != 0)
        DF_TRY_IN(open_named(vae, folder, options, arena, err), err, "--preview-vae");
    vae->is_settled = true;
    if (vae->model)
        df_note(observer, DF_NOTE_INFO, "previews: by %s", vae->file.path);
    else
        df_note(observer, DF_NOTE_INFO, "previews: by projection, a pixel for 16x16%s",
                name ? "" : "; vae_approx/" USUAL_NAME " among the models gives sharper ones");
    return DF_OK;
}
