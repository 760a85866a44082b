#include "discovery/few_step.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "discovery/fastvideo_manifest.h"

#define UNKNOWN_FASTH3 "nothing tells which FastH3 it is"

/* In lower case, with _ between words. */
static df_text plain(const char *name)
{
    df_text text = df_format("%s", name);
    for (char *c = text.text; *c; c++)
        *c = (char)(*c == '-' || *c == ' ' ? '_' : tolower((unsigned char)*c));
    return text;
}

/* The names that every download of a layout has. */
static bool says_nothing(const char *name)
{
    static const char *const starts[] = {"transformer", "model.", "diffusion_pytorch_model",
                                         "adapter_model.", "pytorch_lora_weights."};
    for (size_t i = 0; i < DF_COUNT(starts); i++)
        if (df_starts_with(name, starts[i]))
            return true;
    return false;
}

/* The last name in the path that is the download's own. A folder above that may hold anything. */
static df_text own_name(const char *path)
{
    char rest[PATH_MAX];
    snprintf(rest, sizeof rest, "%s", path);
    for (;;) {
        const df_text name = df_path_pop(rest);
        /* Hugging Face's cache has REPOSITORY/snapshots/COMMIT. */
        if (df_ends_with(rest, "/snapshots/"))
            (void)df_path_pop(rest);
        else if (!says_nothing(name.text))
            return plain(name.text);
    }
}

/* The N of the first "_Nstep" or "_N_step"; 0 if there is none. */
static int steps_in(const char *name)
{
    for (const char *c = name; (c = strchr(c, '_')) != NULL; c++) {
        char *end = NULL;
        const long steps = isdigit((unsigned char)c[1]) ? strtol(c + 1, &end, 10) : 0;
        if (steps > 0 && steps <= DF_MAX_STEPS && df_starts_with(end + (*end == '_'), "step"))
            return (int)steps;
    }
    return 0;
}

int df_steps_in_name(const char *path)
{
    return steps_in(own_name(path).text);
}

static bool is_resized(const char *name)
{
    return strstr(name, "rank") || strstr(name, "resized");
}

bool df_name_says_scaled(const char *path, bool is_adapter)
{
    const df_text name = own_name(path);
    return is_adapter ? is_resized(name.text) : strstr(name.text, "turbo") != NULL;
}

static df_status read_fasth3_name(const char *name, df_few_step *out, df_error *err)
{
    const char *rest = strstr(name, "fasth3");
    if (!rest)
        return DF_OK;
    if (strstr(rest, "omni") || strstr(rest, "_trim"))
        return df_bad_input(err,
                            "by %s it is FastH3 %s, which is not supported; use FastH3 v1 or V2",
                            out->evidence.text, strstr(rest, "omni") ? "OmniRef" : "Trim");
    const bool first = strstr(rest, "_v1") || strstr(rest, "_preview") ||
                       strstr(rest, "_datafree") || steps_in(rest) == 4;
    const bool second = strstr(rest, "_v2") || steps_in(rest) == 8;
    out->doubt = first == second ? UNKNOWN_FASTH3 : NULL;
    if (!out->doubt)
        out->recipe = df_recipes[first ? DF_RECIPE_FASTH3_V1 : DF_RECIPE_FASTH3_V2];
    out->recipe.needs_gates |= !out->doubt && strstr(rest, "_vsa") && !strstr(rest, "dense");
    return DF_OK;
}

/* minimax_h3_{fl2v,ref2v}_turbo_{N}step_v{x.y}[_768p][_comfyui][_bf16], and what others add. */
static void read_lightx2v_name(const char *name, df_recipe *out)
{
    const char *keyframes = strstr(name, "fl2v_");
    const char *rest = keyframes ? keyframes : strstr(name, "ref2v_");
    if (!rest)
        return;
    const char *kind = rest + strcspn(rest, "_");
    const bool converted = df_starts_with(kind, "_lightx2v_turbo_");
    if (!(converted || df_starts_with(kind, "_turbo_")) || !steps_in(rest))
        return;
    *out = df_recipes[strstr(rest, "_768p") ? DF_RECIPE_TURBO_8_768P : DF_RECIPE_TURBO_8];
    out->steps = steps_in(rest);
    out->task = keyframes ? DF_FOR_KEYFRAMES : DF_FOR_REFERENCES;
    if (strstr(rest, "fl2v_turbo_4step_v1.0_768p") || strstr(rest, "fl2v_turbo_4step_v1.1_768p"))
        out->alpha = df_recipes[DF_RECIPE_TURBO_4_768P].alpha;
    /* Others' conversions are made for ComfyUI, which takes the rank where a file has no alpha. */
    if (converted || is_resized(rest))
        out->alpha = 0;
}

static df_status read_adapter_name(const char *name, df_few_step *out, df_error *err)
{
    read_lightx2v_name(name, &out->recipe);
    if (!out->recipe.title && strstr(name, "minimax_h3_turbo_"))
        out->recipe = df_recipes[DF_RECIPE_LARRYVRH];
    /* Further on in a name, the word is more likely the model that a style was trained on. */
    const bool leads = df_starts_with(name, "fast") || df_starts_with(name, "minimax_h3_fast") ||
                       df_starts_with(name, "minimax_h3_fl2va_fast");
    return out->recipe.title || !leads ? DF_OK : read_fasth3_name(name, out, err);
}

typedef df_status name_reader(const char *name, df_few_step *out, df_error *err);

/* Reads the file's name, then that of a file that it links to, then two keys of its metadata,
 * until one gives a recipe. Sets `*telling` to the last name that said anything. */
static df_status read_names(const df_checkpoint *c, name_reader *read, df_few_step *out,
                            df_text *telling, df_error *err)
{
    static const char *const keys[] = {"source", "model_id"};
    char real[PATH_MAX];
    const df_text names[] = {own_name(c->path),
                             own_name(df_path_resolve(c->path, real) ? real : c->path)};
    for (size_t i = 0; i < DF_COUNT(names) + DF_COUNT(keys) && !out->recipe.title; i++) {
        const char *key = i < DF_COUNT(names) ? NULL : keys[i - DF_COUNT(names)];
        const char *name = key ? df_checkpoint_metadata(c, key) : names[i].text;
        df_few_step found = {.evidence = key ? df_format("%s in the metadata of %s", key, c->path)
                                             : df_format("the name of %s", c->path)};
        DF_TRY(name ? read(plain(name).text, &found, err) : DF_OK);
        if (df_is_few_step(&found)) {
            *out = found;
            *telling = plain(name);
        }
    }
    return DF_OK;
}

/* FlashGen's form: the sigmas before the shift, with commas between them. */
static df_status read_stated_schedule(const df_checkpoint *c, df_few_step *out, df_error *err)
{
    const char *sigmas = df_checkpoint_metadata(c, "base_schedule");
    const char *tasks = df_checkpoint_metadata(c, "tasks");
    if (!sigmas)
        return DF_OK;
    const df_text text = df_format("[%s]", sigmas);
    json_t *list = json_loads(text.text, 0, NULL);
    out->evidence = df_format("base_schedule in the metadata of %s", c->path);
    out->recipe = (df_recipe){"distilled model", .shifts = {12, 3}};
    out->recipe.task = tasks && strcmp(tasks, "t2va") == 0 ? DF_FOR_PROMPTS : DF_FOR_ANY_CLIP;
    const bool sound = df_recipe_read_grid(list, 1, &out->recipe);
    json_decref(list);
    return sound ? DF_OK
                 : df_bad_input(err, "%s is no list of sigmas that fall from at most 1",
                                out->evidence.text);
}

static df_status load_manifest(const df_checkpoint *c, json_t **out, df_text *source, df_error *err)
{
    const char *kept = df_checkpoint_metadata(c, DF_MANIFEST_KEY);
    *source = df_format("the metadata of %s", c->path);
    if (!kept)
        return df_fastvideo_manifest_find(c, out, source, err);
    DF_TRY_IN(df_json_parse(kept, (int64_t)strlen(kept), out, err), err, "%s", source->text);
    return DF_OK;
}

/* A name gives the version, and a manifest may then change its settings. */
static df_status recognise_model(const df_checkpoint *c, json_t **manifest, df_few_step *out,
                                 df_error *err)
{
    df_text source, name = {""};
    DF_TRY(load_manifest(c, manifest, &source, err));
    const char *id = json_string_value(json_object_get(*manifest, "model_id"));
    out->evidence = source;
    DF_TRY(id ? read_fasth3_name(plain(id).text, out, err) : DF_OK);
    DF_TRY(read_names(c, read_fasth3_name, out, &name, err));
    if (*manifest) {
        DF_TRY_IN(df_fastvideo_manifest_apply(*manifest, &out->recipe, err), err, "%s",
                  source.text);
        out->doubt = out->recipe.title ? NULL : UNKNOWN_FASTH3;
        out->evidence = source;
    }
    if (!name.text[0])
        return DF_OK;
    *manifest = *manifest ? *manifest : json_object();
    return json_object_set_new(*manifest, "model_id", df_json_text(name.text)) == 0
               ? DF_OK
               : df_out_of_memory(err);
}

df_status df_few_step_of_model(const df_dit *dit, df_few_step *out, df_error *err)
{
    const df_checkpoint *c = dit->checkpoint;
    json_t *manifest = NULL;
    *out = (df_few_step){0};
    const df_status status = recognise_model(c, &manifest, out, err);
    out->manifest = manifest;
    if (!df_is_few_step(out) && dit->size.gated &&
        !df_checkpoint_metadata(c, "ditfuse.synthetic")) {
        out->doubt = UNKNOWN_FASTH3;
        out->evidence = df_format("the gates of %s", c->path);
    }
    return status;
}

/* Bare native names, no alphas, and a pair for every block's linears and for every AdaLN. */
static bool has_larryvrh_tensors(const df_checkpoint *c, const df_dit_size *size)
{
    const int64_t pairs = 4 * (size->blocks + size->refiner_blocks) + size->blocks + 1;
    return c->count == 2 * pairs && df_checkpoint_find(c, "blocks.0.attn.qkv_proj.lora_A.weight") &&
           df_checkpoint_find(c, "blocks.0.adaln_proj.linear.lora_A.weight") &&
           df_checkpoint_find(c, "final_layer.adaln_proj.linear.lora_A.weight");
}

df_status df_few_step_of_adapter(const df_checkpoint *file, const df_dit_size *size,
                                 df_few_step *out, df_error *err)
{
    const char *tuned = df_checkpoint_metadata(file, "finetuned_model");
    df_text name;
    *out = (df_few_step){.evidence = df_format("the metadata of %s", file->path)};
    if (df_checkpoint_metadata(file, "pdd_num_steps"))
        out->recipe = df_recipes[DF_RECIPE_PDD];
    else if (tuned && df_starts_with(plain(tuned).text, "fastvideo/"))
        DF_TRY(read_fasth3_name(plain(tuned).text, out, err));
    /* Only v1 is published in this format. */
    if (out->doubt)
        *out = (df_few_step){df_recipes[DF_RECIPE_FASTH3_V1], .evidence = out->evidence};
    DF_TRY(read_stated_schedule(file, out, err));
    DF_TRY(read_names(file, read_adapter_name, out, &name, err));
    if (df_is_few_step(out))
        return DF_OK;
    out->evidence = df_format("the tensors of %s", file->path);
    if (df_checkpoint_search(file, "to_gate_compress.set_weight"))
        out->doubt = UNKNOWN_FASTH3;
    else if (has_larryvrh_tensors(file, size))
        out->recipe = df_recipes[DF_RECIPE_LARRYVRH];
    return DF_OK;
}
