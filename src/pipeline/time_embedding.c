#include "pipeline/time_embedding.h"

#include <string.h>

#include "discovery/model_scan.h"
#include "formats/fingerprint.h"
#include "pipeline/admission.h"

#define GRID_FILE "h3_silu_temb_grid.safetensors"
#define GRID_HOME "ComfyUI-MiniMax-H3-Turbo"

typedef struct finder {
    const df_time_search *search;
    df_time_embedding *out;
    df_weights_task task; /* the model's, by its name */
    df_arena scratch;
    df_error passed_over; /* the first file that did not do, and why */
    df_error *err;
} finder;

/* The two weight sets' embeddings may be too alike for the fit to tell, but their names do. */
static df_status check_set(const finder *f, const char *path, df_error *err)
{
    const df_weights_task other =
        f->task == DF_WEIGHTS_FL2VA ? DF_WEIGHTS_REF2VA : DF_WEIGHTS_FL2VA;
    if (f->task == DF_WEIGHTS_UNKNOWN || f->task == DF_WEIGHTS_BOTH ||
        df_task_by_name(path) != other || f->search->options->ignore_model_name)
        return DF_OK;
    return df_bad_input(err, "%s: by its name it is of the %s weights, but the model is not", path,
                        other == DF_WEIGHTS_FL2VA ? "FL2VA" : "Ref2VA");
}

static df_status read_from(const finder *f, const df_checkpoint *file, df_error *err)
{
    const df_time_search *s = f->search;
    df_time_embedding found = {.path = df_arena_printf(s->arena, "%s", file->path)};
    if (!found.path)
        return df_out_of_memory(err);
    DF_TRY(df_admit_weights(file, s->options, err));
    DF_TRY(df_time_curve_read(s->dit, file, s->width, s->threads, s->arena, &found.curve, err));
    DF_TRY(df_checkpoint_check_unchanged(file, err));
    *f->out = found;
    return DF_OK;
}

static df_status read_file(const finder *f, const char *path, df_error *err)
{
    df_checkpoint file;
    DF_TRY(check_set(f, path, err));
    df_status status = df_checkpoint_open(path, NULL, &file, err);
    if (status == DF_OK)
        status = read_from(f, &file, err);
    df_checkpoint_close(&file);
    return status;
}

static df_status take_named(finder *f, const char *name)
{
    const char *path = NULL;
    DF_TRY(df_look_up_one(f->search->folder, name, &f->scratch, &path, f->err));
    DF_TRY(read_file(f, path, f->err));
    f->out->is_named = true;
    return DF_OK;
}

static void pass_over(finder *f, const df_error *why)
{
    if (!f->passed_over.message[0])
        f->passed_over = *why;
}

/* Each of these does nothing once an embedding is found. */

static void try_file(finder *f, const char *path)
{
    df_error why;
    if (!f->out->path && path && df_path_exists(path) && read_file(f, path, &why) != DF_OK)
        pass_over(f, &why);
}

static void try_grid(finder *f, const char *path)
{
    df_error why;
    if (!path || !df_path_exists(path))
        return;
    if (f->task != DF_WEIGHTS_REF2VA || df_task_by_name(path) == DF_WEIGHTS_REF2VA) {
        try_file(f, path);
        return;
    }
    df_error_set(&why, "%s: nothing shows that it is of the Ref2VA weights", path);
    pass_over(f, &why);
}

static df_status try_grids(finder *f)
{
    /* Where ComfyUI installs it, seen from its root and from its models. No search goes there. */
    static const char *const homes[] = {"custom_nodes", "../custom_nodes"};
    df_found *found = NULL;
    DF_TRY(df_look_up(f->search->folder, GRID_FILE, &f->scratch, &found, f->err));
    for (; found; found = found->next)
        try_grid(f, found->path);
    for (size_t i = 0; i < DF_COUNT(homes); i++)
        try_grid(f, df_arena_printf(&f->scratch, "%s/%s/" GRID_HOME "/" GRID_FILE,
                                    f->search->folder, homes[i]));
    return DF_OK;
}

static df_curve_source source_in(const char *path)
{
    df_checkpoint file;
    const df_curve_source source = df_checkpoint_open(path, NULL, &file, NULL) == DF_OK
                                       ? df_time_curve_source(&file)
                                       : DF_CURVE_NONE;
    df_checkpoint_close(&file);
    return source;
}

/* A basis fits any table, so it is taken only where it can belong to no other model. A fine-tune
 * has an embedding of its own, so a whole DiT must be named as the model's weight set is. */
static df_status try_other_files(finder *f)
{
    df_found *all = NULL;
    df_error why;
    int dits = 0;
    DF_TRY(df_scan_models(f->search->folder, &f->scratch, &all, f->err));
    for (const df_found *c = all; c; c = c->next)
        dits +=
            c->part == DF_PART_DIT && !df_path_same_file(c->path, f->search->dit->checkpoint->path);
    for (const df_found *c = all; c && !f->out->path; c = c->next) {
        const bool is_dit = c->part == DF_PART_DIT;
        if (c->problem || c->is_tokenizer || (!is_dit && c->part != DF_PART_UNKNOWN))
            continue;
        const df_curve_source source = source_in(c->path);
        const bool is_kin = f->task != DF_WEIGHTS_UNKNOWN && df_task_by_name(c->path) == f->task &&
                            !strcasestr(c->path, "fasth3");
        if (source == DF_CURVE_GRID) {
            try_grid(f, c->path);
        } else if (source != DF_CURVE_NONE &&
                   (is_dit ? is_kin : source == DF_CURVE_EMBEDDER || dits == 0)) {
            try_file(f, c->path);
        } else if (source != DF_CURVE_NONE) {
            df_error_set(&why, "%s: nothing shows that it belongs to this model", c->path);
            pass_over(f, &why);
        }
    }
    return DF_OK;
}

static df_status find(finder *f)
{
    const df_time_search *s = f->search;
    const df_checkpoint *model = s->dit->checkpoint;
    if (s->options->time_embedding) {
        DF_TRY_IN(take_named(f, s->options->time_embedding), f->err, "--time-embedding");
        return DF_OK;
    }
    if (df_time_curve_source(model) != DF_CURVE_NONE)
        return read_from(f, model, f->err);
    if (model->folder)
        try_file(f, df_arena_printf(&f->scratch, "%s/" DF_AFFINE_FILE, model->folder));
    if (s->folder && !f->out->path)
        DF_TRY(try_grids(f));
    return s->folder && !f->out->path ? try_other_files(f) : DF_OK;
}

df_status df_time_embedding_find(const df_time_search *search, df_time_embedding *out,
                                 df_error *advice, df_error *err)
{
    finder f = {search, out, df_task_by_name(search->dit->checkpoint->path), .err = err};
    const df_status status = find(&f);
    df_arena_free(&f.scratch);
    if (f.task == DF_WEIGHTS_REF2VA)
        df_error_set(advice,
                     "name the unpruned Ref2VA model, or its shard with time_embedder, with "
                     "--time-embedding (`hf download MiniMaxAI/MiniMax-H3 --include "
                     "'Ref2VA/transformer/*'` has it)");
    else
        df_error_set(advice,
                     "download " GRID_FILE " (5.5 MB) from https://github.com/larryvrh/" GRID_HOME
                     ", and put it under the folder of -d or name it with --time-embedding");
    if (f.passed_over.message[0])
        df_error_append(advice, ". Passed over %.400s", f.passed_over.message);
    return status;
}
