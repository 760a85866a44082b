#include "pipeline/preview.h"

#include "base/host.h"
#include "media/clip_writer.h"
#include "media/frame_files.h"
#include "options/files.h"
#include "pipeline/origin.h"

static bool are_wanted(const df_pipeline *p)
{
    const df_options *o = p->call.options;
    return df_pipeline_leads(p) && (o->preview || o->on_preview.show);
}

df_status df_previews_check_format(const df_pipeline *p)
{
    const df_options *o = p->call.options;
    const df_output_format *kind = NULL;
    df_error *err = p->call.err;
    if (!o->preview)
        return df_options_refuse(o, are_wanted(p) ? "" : "preview-vae", "without --preview", err);
    DF_TRY_IN(df_output_format_of(o->preview, &kind, err), err, "--preview");
    if (!kind->has_pictures || df_path_is_stream(o->preview))
        return df_bad_input(err, "--preview needs a file that holds pictures, and %s is none",
                            o->preview);
    DF_TRY_IN(df_clip_file_check(o->preview, DF_QUALITY_DRAFT, err), err, "--preview");
    return DF_OK;
}

static bool is_preview(const char *path)
{
    json_t *found = NULL;
    const bool is = df_file_kind_of(path) != DF_FILE_OTHER &&
                    df_origin_read(path, &found, NULL) == DF_OK &&
                    json_object_get(found, "preview") &&
                    json_integer_value(json_object_get(found, "frames")) > 0;
    json_decref(found);
    return is;
}

/* Numbered PNGs are taken one by one, since a kill may have left those of two steps. */
static bool holds_previews(const char *path)
{
    df_frame_files files;
    bool all = df_frame_files_find(path, &files, NULL) == DF_OK;
    for (int64_t i = 0; i < files.count && all; i++)
        all = is_preview(files.each[i].path);
    df_frame_files_free(&files);
    return all;
}

/* A preview is no work, so any other preview may replace it. */
static df_status check_place(const df_options *o, df_error *err)
{
    DF_TRY(df_spare_models(o->preview, err));
    if (o->overwrite || df_output_kind(o->preview) == DF_FILE_NONE || holds_previews(o->preview))
        return DF_OK;
    return df_bad_input(
        err, "%s exists, and is no preview; name another file, or replace it with --overwrite",
        o->preview);
}

df_status df_previews_prepare(df_pipeline *p, int64_t frames)
{
    const df_options *o = p->call.options;
    df_models *m = &p->models;
    df_error *err = p->call.err;
    if (!are_wanted(p))
        return DF_OK;
    if (o->preview) {
        DF_TRY_IN(df_clip_file_check_shape(o->preview, &(df_clip_format){2, 2, frames}, err), err,
                  "--preview");
        DF_TRY_IN(check_place(o, err), err, "--preview");
    }
    DF_TRY(df_preview_vae_open(&m->preview_vae, m->folder, o, &p->observer, &m->arena, err));
    if (m->preview_vae.model)
        df_json_set(json_object_get(p->call.report, "files"), "preview_vae",
                    df_json_text(m->preview_vae.file.path));
    return DF_OK;
}

df_status df_previews_add(df_previews *previews, const df_denoiser *d)
{
    if (!are_wanted(previews->pipeline))
        return DF_OK;
    previews->previewer = (df_previewer){previews->pipeline->models.preview_vae.model,
                                         d->packing.request->target.size};
    df_stage_count(d->stage, DF_WORKER_BYTES);
    return df_previewer_add(&previews->previewer, d->stage, d->sigmas.steps);
}

/* On the writer's thread. A failure is kept, so that it tries again after the next step. */
static df_status write_file(void *user, int64_t item, df_error *err)
{
    (void)item, (void)err;
    df_previews *previews = user;
    const df_options *o = previews->pipeline->call.options;
    const df_pictures *p = &previews->latest.pictures;
    const df_text label = df_format(
        "{\"ditfuse\":\"%s\",\"format_version\":%d,\"preview\":{\"step\":%d,\"steps\":%d}}",
        df_version(), DF_LABEL_VERSION, previews->latest.step, previews->latest.steps);
    const df_clip_format format = {p->width, p->height, p->count, .label = label.text,
                                   DF_QUALITY_DRAFT};
    if (check_place(o, &previews->problem) != DF_OK ||
        df_clip_file_write(o->preview, format, p->rgb, &previews->problem) != DF_OK)
        return DF_OK;
    previews->problem.message[0] = '\0';
    previews->written++;
    return DF_OK;
}

static void await_file(df_previews *previews)
{
    if (previews->writer)
        (void)df_worker_await(previews->writer, previews->offered, NULL);
    if (previews->problem.message[0] && !previews->warned)
        df_note(&previews->pipeline->observer, DF_NOTE_WARNING,
                "the preview of step %d was not written, and the run goes on: %s",
                previews->latest.step, previews->problem.message);
    previews->warned |= previews->problem.message[0] != '\0';
}

df_status df_previews_show(df_previews *previews, const df_denoiser *d, int step)
{
    const df_call *call = &previews->pipeline->call;
    const df_preview_callback callback = call->options->on_preview;
    if (!are_wanted(previews->pipeline))
        return DF_OK;
    const double start = df_host_seconds();
    await_file(previews);
    DF_TRY(df_previewer_run(&previews->previewer, df_denoiser_estimate(d, DF_STREAM_VIDEO)));
    previews->latest = (df_preview){step + 1, d->sigmas.steps, previews->previewer.shape};
    previews->latest.pictures.rgb = previews->previewer.pixels;
    previews->shown++;
    if (call->options->preview &&
        (previews->writer ||
         df_worker_new(write_file, previews, &previews->writer, &previews->problem) == DF_OK))
        df_worker_offer(previews->writer, ++previews->offered);
    const bool goes_on = !callback.show || callback.show(callback.user, &previews->latest);
    previews->seconds += df_host_seconds() - start;
    if (goes_on)
        return DF_OK;
    df_error_set(call->err, "interrupted");
    return DF_CANCELLED;
}

void df_previews_finish(df_previews *previews)
{
    if (!previews->shown)
        return;
    const double start = df_host_seconds();
    await_file(previews);
    df_worker_free(previews->writer);
    previews->writer = NULL;
    const df_pictures *p = &previews->latest.pictures;
    df_json_set(previews->pipeline->call.report, "preview",
                json_pack("{s:s, s:I, s:I, s:i, s:i, s:f}", "by",
                          previews->previewer.model ? "taeh3" : "projection", "width",
                          (json_int_t)p->width, "height", (json_int_t)p->height, "shown",
                          previews->shown, "written", previews->written, "seconds",
                          previews->seconds + df_host_seconds() - start));
}
