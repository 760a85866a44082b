#include "discovery/dit_task.h"

#include <string.h>

#include "base/file.h"
#include "base/text.h"

static bool holds(const char *folder, const char *name)
{
    char path[2 * PATH_MAX];
    snprintf(path, sizeof path, "%s%s", folder, name);
    return df_path_exists(path);
}

static df_weights_task task_of(const char *folder, const char *name)
{
    /* In the diffusers layout, the name that says nothing is FL2VA's. */
    if (strcmp(name, "transformer") == 0 && holds(folder, "transformer_ref"))
        return DF_WEIGHTS_FL2VA;
    const bool first_last = strcasestr(name, "fl2va");
    if (strcasestr(name, "ref2va") || strcasestr(name, "transformer_ref"))
        return first_last ? DF_WEIGHTS_BOTH : DF_WEIGHTS_REF2VA;
    return first_last ? DF_WEIGHTS_FL2VA : DF_WEIGHTS_UNKNOWN;
}

static bool is_layouts_own(const char *name)
{
    static const char *const names[] = {"transformer", "diffusion_models", "unet", "snapshots"};
    for (size_t i = 0; i < DF_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0)
            return true;
    return false;
}

static df_weights_task task_in(const char *path, bool with_folders)
{
    char rest[PATH_MAX];
    snprintf(rest, sizeof rest, "%s", path);
    bool in_diffusers = false;
    for (int level = 0;; level++) {
        const df_text name = df_path_pop(rest);
        const df_weights_task task = task_of(rest, name.text);
        if (task != DF_WEIGHTS_UNKNOWN || !with_folders)
            return task;
        in_diffusers |=
            strcmp(name.text, "transformer") == 0 && holds(rest, "modular_model_index.json");
        /* Hugging Face's cache has REPOSITORY/snapshots/COMMIT. */
        if (level > 0 && !is_layouts_own(name.text) && !df_ends_with(rest, "/snapshots/"))
            return in_diffusers ? DF_WEIGHTS_FL2VA : DF_WEIGHTS_UNKNOWN;
    }
}

df_weights_task df_task_by_name(const char *path)
{
    char real[PATH_MAX];
    const char *const readings[] = {path, df_path_resolve(path, real) ? real : path};
    df_weights_task task = DF_WEIGHTS_UNKNOWN;
    for (int i = 0; i < 4 && task == DF_WEIGHTS_UNKNOWN; i++)
        task = task_in(readings[i % 2], i >= 2);
    return task;
}

bool df_dit_suits(const char *path, df_weights_task task)
{
    return df_task_by_name(path) !=
           (task == DF_WEIGHTS_REF2VA ? DF_WEIGHTS_FL2VA : DF_WEIGHTS_REF2VA);
}

df_status df_check_dit_task(const char *dit, bool references, df_error *err)
{
    if (df_dit_suits(dit, references ? DF_WEIGHTS_REF2VA : DF_WEIGHTS_FL2VA))
        return DF_OK;
    return df_bad_input(err,
                        "%s: by its name it is %s. Use that model, or insist on this one with "
                        "--ignore-model-name",
                        dit,
                        references ? "the FL2VA model, but references need Ref2VA"
                                   : "the Ref2VA model, but a clip without references needs FL2VA");
}
