/* What a file or folder is, from its headers. */
#include <string.h>

#include "discovery/model_scan.h"
#include "ditfuse/tasks.h"
#include "media/frame_files.h"
#include "pipeline/origin.h"
#include "tasks/job.h"

/* Small files, such as requests, are listed whole. */
#define MAX_LISTED_TENSORS 128

static void report_tensors(df_job *job, const df_checkpoint *c)
{
    int64_t bytes = 0;
    json_t *dtypes = json_object(), *tensors = json_object();
    for (const df_stored *t = c->tensors; t < c->tensors + c->count; t++) {
        bytes += df_stored_bytes(t);
        const char *type = df_stored_type(t);
        json_object_set_new(dtypes, type,
                            json_integer(json_integer_value(json_object_get(dtypes, type)) + 1));
        if (c->count <= MAX_LISTED_TENSORS)
            json_object_set_new(
                tensors, t->name,
                json_pack("{s:s, s:o}", "dtype", type, "shape", df_shape_json(t->shape)));
    }
    df_job_report(job, "files", json_integer(c->file_count));
    df_job_report(job, "file_bytes", json_integer(df_checkpoint_file_bytes(c)));
    df_job_report(job, "tensor_count", json_integer(c->count));
    df_job_report(job, "tensor_bytes", json_integer(bytes));
    df_job_report(job, "dtypes", dtypes);
    df_job_report(job, "tensors", tensors);
}

static json_t *found_json(const df_found *f)
{
    if (f->problem)
        return json_pack("{s:o, s:s, s:o}", "path", df_json_text(f->path), "part", "unusable",
                         "problem", df_json_text(f->problem));
    return json_pack("{s:o, s:s, s:b, s:I}", "path", df_json_text(f->path), "part",
                     f->is_tokenizer ? "tokenizer" : df_part_name(f->part), "h3", f->is_h3,
                     "file_bytes", (json_int_t)f->bytes);
}

/* Whether the scan of `folder` found more than the one checkpoint that it could be opened as. */
static bool is_collection(const char *folder, const df_found *found)
{
    int checkpoints = 0;
    for (; found; found = found->next) {
        const bool is_below =
            strlen(found->path) > strlen(folder) &&
            (df_path_is_folder(found->path) || strchr(found->path + strlen(folder) + 1, '/'));
        if (!found->is_tokenizer && ((is_below && !found->problem) || ++checkpoints > 1))
            return true;
    }
    return false;
}

static df_status report_collection(df_job *job, const df_found *found)
{
    json_t *contents = json_array();
    for (; found; found = found->next) {
        json_array_append_new(contents, found_json(found));
        if (df_job_protect(job, found->path) != DF_OK) {
            json_decref(contents);
            return DF_BAD_INPUT;
        }
    }
    df_job_report(job, "path", df_json_text(job->paths[0]));
    df_job_report(job, "part", json_string("folder"));
    df_job_report(job, "description", json_string("a folder of models"));
    df_job_report(job, "contents", contents);
    return df_options_refuse(&job->options, "qkv-layout", "to a folder of models", job->err);
}

/* Adds what a clip, latents or a state says of itself. */
static df_status report_origin(df_job *job)
{
    json_t *origin = NULL;
    DF_TRY(df_origin_read(job->paths[0], &origin, job->err));
    df_job_report(job, "origin", origin);
    return DF_OK;
}

static df_status inspect_media(df_job *job, df_file_kind kind)
{
    DF_TRY(df_job_protect(job, job->paths[0]));
    df_job_report(job, "path", df_json_text(job->paths[0]));
    df_job_report(job, "part", json_string("clip"));
    df_job_report(job, "description", json_string(df_file_kind_description(kind)));
    DF_TRY(report_origin(job));
    return df_options_refuse(&job->options, "qkv-layout", "to a clip", job->err);
}

static df_status report_text_encoder(df_job *job, df_error *err)
{
    df_models models = {.paths.text_encoder = job->paths[0]};
    const df_status status = df_models_open_text_encoder(&models, job->observer, err);
    if (status == DF_OK) {
        json_t *encoder = df_text_encoder_json(models.text_encoder);
        if (models.paths.mmproj)
            df_json_set(encoder, "mmproj", df_json_text(models.paths.mmproj));
        df_job_report(job, "encoder", encoder);
    }
    df_models_close(&models);
    return status;
}

/* Binds an encoder or a VAE as a clip would. It may well be another model's, so a refusal is only
 * reported. */
static df_status try_part(df_job *job, const df_checkpoint *c, df_part part)
{
    df_error problem = {""};
    df_status status = DF_OK;
    if (part == DF_PART_TEXT_ENCODER)
        status = report_text_encoder(job, &problem);
    else if (part == DF_PART_VIDEO_VAE)
        status =
            df_video_vae_open(c, job->observer, &job->arena, &(df_video_vae *){NULL}, &problem);
    else if (part == DF_PART_AUDIO_VAE)
        status =
            df_audio_vae_open(c, job->observer, &job->arena, &(df_audio_vae *){NULL}, &problem);
    if (status == DF_FAILED)
        return df_failed(job->err, "%s", problem.message);
    if (status != DF_OK) {
        df_note(job->observer, DF_NOTE_WARNING, "%s", problem.message);
        df_job_report(job, "problem", df_json_text(problem.message));
    }
    return DF_OK;
}

static df_status inspect(df_job *job)
{
    const df_file_kind kind = df_output_kind(job->paths[0]);
    if (df_file_is_media(kind))
        return inspect_media(job, kind);
    df_found *found = NULL;
    if (df_path_is_folder(job->paths[0]))
        DF_TRY(df_scan_models(job->paths[0], &job->arena, &found, job->err));
    if (is_collection(job->paths[0], found))
        return report_collection(job, found);

    const df_checkpoint *c = &job->inputs[0];
    DF_TRY(df_job_open(job, 0));
    DF_TRY_IN(df_checkpoint_check_whole(c, job->err), job->err, "%s", c->path);
    const df_part part = df_identify(c).part;
    df_job_report(job, "path", df_json_text(c->path));
    df_job_report(job, "part", json_string(df_part_name(part)));
    df_job_report(job, "description", json_string(df_part_description(part)));
    report_tensors(job, c);
    if (kind == DF_FILE_RAW_CLIP) {
        df_job_report(job, "part", json_string("clip"));
        df_job_report(job, "description", json_string("raw frames and samples"));
    }
    if (kind == DF_FILE_RAW_CLIP || df_checkpoint_metadata(c, "settings"))
        DF_TRY(report_origin(job));
    DF_TRY(try_part(job, c, part));
    if (part != DF_PART_DIT)
        return df_options_refuse(&job->options, "qkv-layout", "to a file that is not a DiT",
                                 job->err);

    df_dit dit;
    const df_dit_options options = {.qkv = (df_qkv_order)job->options.qkv_layout};
    DF_TRY(df_dit_bind(c, options, job->observer, &job->arena, &dit, job->err));
    df_error doubt;
    if (df_dit_settle_qkv(&dit, &doubt) != DF_OK)
        df_note(job->observer, DF_NOTE_WARNING, "%s", doubt.message);
    df_job_report(job, "model", df_dit_json(&dit));
    df_job_report(job, "layers", df_dit_list_formats(&dit));
    return DF_OK;
}

df_status df_inspect(const char *path, const df_options *options, const df_observer *observer,
                     char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){DF_TASK_INSPECT, {path}, NULL, 1, false, options, observer, report, err},
        inspect);
}
