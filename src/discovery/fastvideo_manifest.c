#include "discovery/fastvideo_manifest.h"

#include <string.h>

#define TIMESTEPS_PER_SIGMA 1000

df_status df_fastvideo_manifest_find(const df_checkpoint *c, json_t **out, df_text *path,
                                     df_error *err)
{
    char folder[PATH_MAX], real[PATH_MAX], file[2 * PATH_MAX];
    snprintf(folder, sizeof folder, "%s", c->folder ? c->folder : c->path);
    if (!c->folder)
        (void)df_path_pop(folder);
    if (!df_path_resolve(folder[0] ? folder : ".", real))
        return DF_OK;
    const bool is_part = strcmp(df_path_name(real), "transformer") == 0;
    /* Any other folder of single files may hold several models. */
    for (int above = 0; (c->folder || is_part) && above <= is_part; above++) {
        snprintf(file, sizeof file, "%s%sfastvideo_inference.json", real, above ? "" : "/");
        if (df_path_exists(file)) {
            *path = df_format("%s", file);
            return df_json_load(file, out, err);
        }
        (void)df_path_pop(real);
    }
    return DF_OK;
}

/* Leaves `*out` as it is if the key is absent or null. */
static df_status read_number(const json_t *manifest, const char *key, double least, double most,
                             double *out, df_error *err)
{
    const json_t *value = json_object_get(manifest, key);
    if (!value || json_is_null(value))
        return DF_OK;
    *out = json_number_value(value);
    if (json_is_number(value) && *out >= least && *out <= most)
        return DF_OK;
    return least == most ? df_bad_input(err, "its %s is not %g, the only one supported", key, most)
                         : df_bad_input(err, "its %s is no number from %g to %g", key, least, most);
}

df_status df_fastvideo_manifest_apply(const json_t *manifest, df_recipe *recipe, df_error *err)
{
    const json_t *grid = json_object_get(manifest, "dmd_denoising_steps");
    const char *backend = json_string_value(json_object_get(manifest, "attention_backend"));
    df_recipe r = *recipe;
    if (!r.title)
        r = (df_recipe){"FastH3", .shifts = {12, 3}, .task = DF_FOR_PROMPTS};
    if (grid && !df_recipe_read_grid(grid, TIMESTEPS_PER_SIGMA, &r))
        return df_bad_input(err,
                            "its dmd_denoising_steps is no list of up to %d numbers that fall from "
                            "at most 1000",
                            DF_MAX_GRID_STEPS);
    double fixed = 0;
    DF_TRY(read_number(manifest, "video_scheduler_shift", 0.01, 100, &r.shifts[0], err));
    DF_TRY(read_number(manifest, "audio_scheduler_shift", 0.01, 100, &r.shifts[1], err));
    DF_TRY(read_number(manifest, "vsa_sparsity", 0, 0.999, &r.sparsity, err));
    DF_TRY(read_number(manifest, "guidance_scale", 1, 1, &fixed, err));
    if (r.sparsity > 0)
        DF_TRY(read_number(manifest, "vsa_tile_size", 64, 64, &fixed, err));
    if (backend)
        r.needs_gates = strstr(backend, "SPARSE") != NULL;
    if (r.steps)
        *recipe = r;
    return DF_OK;
}
