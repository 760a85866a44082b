#include "options/files.h"

#include "media/frame_files.h"
#include "options/table.h"

#define TABLE_END (df_option_table + df_option_count)

static const char *path_of(const df_option *option, const df_options *options, unsigned flag)
{
    return option->flags & flag ? *(const char *const *)df_option_field(option, options) : NULL;
}

df_status df_options_protect(const df_options *options, const char *output, const char *input,
                             df_error *err)
{
    const char *clash = input && output && df_output_covers(output, input) ? output : NULL;
    for (const df_option *o = df_option_table; o < TABLE_END; o++) {
        const char *path = path_of(o, options, DF_WRITES_FILE);
        if (input && path && df_output_covers(path, input))
            clash = path;
    }
    return clash
               ? df_bad_input(err, "the output %s would replace an input; name another file", clash)
               : DF_OK;
}

df_status df_options_protect_checkpoint(const df_options *options, const char *output,
                                        const df_checkpoint *input, df_error *err)
{
    char config[PATH_MAX];
    for (int i = 0; i < input->file_count; i++)
        DF_TRY(df_options_protect(options, output, input->files[i].path, err));
    if (input->folder) {
        snprintf(config, sizeof config, "%s/config.json", input->folder);
        DF_TRY(df_options_protect(options, output, config, err));
    }
    return df_options_protect(options, output, input->index_path, err);
}

static bool is_work(df_file_kind kind)
{
    return df_file_is_media(kind) || kind == DF_FILE_RAW_CLIP || kind == DF_FILE_LATENTS;
}

static df_status spare_model(const char *path, df_file_kind kind, df_error *err)
{
    if (kind == DF_FILE_NONE || kind == DF_FILE_OTHER || is_work(kind))
        return DF_OK;
    return df_bad_input(err, "%s exists, and is %s, which is never replaced; name another output",
                        path, df_file_kind_description(kind));
}

df_status df_spare_models(const char *path, df_error *err)
{
    return spare_model(path, df_output_kind(path), err);
}

df_status df_options_spare(const df_options *options, const char *path, bool is_result,
                           df_error *err)
{
    const df_file_kind kind = df_file_kind_of(path);
    const bool synthesises =
        options->task == DF_TASK_SYNTH_MODEL || options->task == DF_TASK_SYNTH_REQUEST;
    if (kind == DF_FILE_RANDOM_WEIGHTS && synthesises && is_result)
        return DF_OK;
    if (!is_work(kind) || options->overwrite)
        return spare_model(path, kind, err);
    return df_bad_input(
        err, "%s exists, and is %s; name another output%s", path, df_file_kind_description(kind),
        df_option_applies("overwrite", options->task) ? ", or replace it with --overwrite" : "");
}

/* A clip decides later about these, since what is there may be the clip itself, or a preview. */
static bool belongs_to_clip(const df_options *options, const char *path, const char *output)
{
    return df_option_applies("embed-settings", options->task) &&
           (path == output || path == options->save_latents || path == options->preview);
}

static df_status spare_outputs(const df_options *options, const char *output, df_error *err)
{
    for (const df_option *o = df_option_table; o <= TABLE_END; o++) {
        const char *path = o < TABLE_END ? path_of(o, options, DF_WRITES_FILE) : output;
        if (path)
            DF_TRY(belongs_to_clip(options, path, output)
                       ? df_spare_models(path, err)
                       : df_options_spare(options, path, path == output, err));
    }
    return DF_OK;
}

/* Against the outputs of the rows from `first` on. */
static df_status check_output(const df_options *options, const char *flag, const char *path,
                              const df_option *first, df_error *err)
{
    DF_TRY(df_output_check(path, err));
    for (const df_option *o = first; o < TABLE_END; o++) {
        const char *other = path_of(o, options, DF_WRITES_FILE);
        if (other && (df_output_covers(path, other) || df_output_covers(other, path)))
            return df_bad_input(err, "--%s and %s both name %s", o->info.name, flag, path);
    }
    return DF_OK;
}

df_status df_options_check_files(const df_options *options, const char *output, df_error *err)
{
    for (const df_option *o = df_option_table; o < TABLE_END; o++) {
        const char *path = path_of(o, options, DF_WRITES_FILE);
        if (path)
            DF_TRY(check_output(options, df_format("--%s", o->info.name).text, path, o + 1, err));
        DF_TRY(df_options_protect(options, output, path_of(o, options, DF_READS_FILE), err));
    }
    for (int i = 0; i < options->reference_count; i++)
        DF_TRY(df_options_protect(options, output, options->references[i].source.path, err));
    for (int i = 0; i < options->guide_count; i++)
        DF_TRY(df_options_protect(options, output, options->guides[i].source.path, err));
    if (output)
        DF_TRY(check_output(options, "-o", output, df_option_table, err));
    return spare_outputs(options, output, err);
}

void df_options_change_outputs(df_options *options,
                               const char *(*change)(void *user, const char *path), void *user)
{
    for (const df_option *o = df_option_table; o < TABLE_END; o++) {
        const char *path = path_of(o, options, DF_WRITES_FILE);
        if (path)
            *(const char **)((char *)options + o->offset) = change(user, path);
    }
}
