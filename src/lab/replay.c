#include "lab/replay.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lab/checks.h"
#include "options/identity.h"
#include "pipeline/trace.h"

/* The job's input that is the trace. */
enum { FILE_INDEX = DF_JOB_PATHS - 1 };

static const char *text_of(const df_job *job, const char *key)
{
    const char *text = df_checkpoint_metadata(&job->inputs[FILE_INDEX], key);
    return text ? text : "";
}

/* -1 if it is missing or no small whole number. */
static int number_of(const df_job *job, const char *key)
{
    const char *text = text_of(job, key);
    const size_t digits = strspn(text, "0123456789");
    return digits > 0 && digits < 9 && !text[digits] ? (int)strtol(text, NULL, 10) : -1;
}

static df_status damaged(const df_job *job, const char *how)
{
    return df_bad_input(job->err, "the trace %s is damaged: %s; copy or save it again",
                        job->options.trace, how);
}

static df_status read_settings(const df_job *job, json_t **out)
{
    const char *text = text_of(job, "settings");
    if (df_json_parse(text, (int64_t)strlen(text), out, job->err) != DF_OK)
        return damaged(job, "its settings cannot be read");
    return DF_OK;
}

static df_status check_kind(const df_job *job)
{
    const int version = number_of(job, "ditfuse.format_version");
    if (strcmp(text_of(job, "ditfuse.format"), "trace") != 0)
        return df_bad_input(job->err,
                            "%s is %s, not a trace; denoise and generate write one with "
                            "--save-trace",
                            job->options.trace,
                            df_part_description(df_identify(&job->inputs[FILE_INDEX]).part));
    if (version < 1 || version > DF_TRACE_VERSION)
        return df_bad_input(job->err,
                            "the trace %s has format version '%.20s', but this ditfuse reads up to "
                            "%d; use the version that wrote it, or a later one",
                            job->options.trace, text_of(job, "ditfuse.format_version"),
                            DF_TRACE_VERSION);
    return DF_OK;
}

static df_status check_model(const df_job *job, const df_dit *dit, int block)
{
    const char *wanted = text_of(job, "weights_sha256");
    if (block < dit->size.blocks && strcmp(df_trace_weights_digest(dit, block).text, wanted) == 0)
        return DF_OK;
    return df_bad_input(job->err,
                        "the trace %.200s is of block %d of %.200s, but %.200s %s; pass the traced "
                        "model, with any --qkv-layout that it had",
                        job->options.trace, block, text_of(job, "model"), dit->checkpoint->path,
                        block < dit->size.blocks ? "has other weights there" : "has no such block");
}

df_status df_replay_open(df_job *job, const df_dit *dit, df_request *request)
{
    df_options *o = &job->options;
    job->paths[FILE_INDEX] = o->trace;
    DF_TRY(df_job_open(job, FILE_INDEX));
    DF_TRY(check_kind(job));
    json_t *settings = NULL;
    DF_TRY(read_settings(job, &settings));
    const df_status status = df_options_adopt(o, settings, DF_CHANGES_BLOCK, job->err);
    json_decref(settings);
    DF_TRY_IN(status, job->err, "the settings of the trace %s", o->trace);

    o->sampler_step = number_of(job, "step");
    o->block_index = number_of(job, "block");
    if (o->block_index < 0 || o->sampler_step < 0 || o->sampler_step >= o->steps)
        return damaged(job, "its step or block is missing or out of range");
    DF_TRY(check_model(job, dit, (int)o->block_index));
    return df_request_read(&job->inputs[FILE_INDEX], job->observer, request, job->err);
}

static const df_stored *find(const df_job *job, const df_denoiser *d, int index)
{
    return df_checkpoint_find(&job->inputs[FILE_INDEX], "%s", df_trace_tensor_of(d, index).name);
}

/* The block uses the tags as row numbers without checking them. */
static bool has_valid_tags(const df_job *job, const df_denoiser *d)
{
    const df_array tags = find(job, d, DF_TRACE_TAGS)->array;
    const int64_t end = find(job, d, DF_TRACE_MODULATION)->shape.dims[0];
    for (int64_t row = 0; row < tags.count; row++)
        if (df_array_get_integer(tags, row) < 0 || df_array_get_integer(tags, row) >= end)
            return false;
    return true;
}

df_status df_replay_load(df_job *job, df_denoiser *d)
{
    const void *tensors[DF_TRACE_TENSORS];
    for (int i = 0; i < DF_TRACE_TENSORS; i++) {
        const df_trace_tensor wanted = df_trace_tensor_of(d, i);
        const df_stored *t = find(job, d, i);
        if (!t || t->array.dtype != wanted.dtype || !df_shape_equal(&t->shape, &wanted.shape))
            return damaged(job,
                           df_format("%s is %s, but must be %s %s", wanted.name,
                                     t ? df_stored_text(t).text : "missing",
                                     df_dtype_name(wanted.dtype), df_shape_text(&wanted.shape).text)
                               .text);
        tensors[i] = t->array.data;
    }
    if (!has_valid_tags(job, d))
        return damaged(job, "trace.tags names a row that trace.modulation lacks");
    const json_t *metadata = job->inputs[FILE_INDEX].files[0].metadata;
    if (strcmp(df_trace_checksum(d, tensors, metadata).text, text_of(job, "sha256")) != 0)
        return damaged(job, "it does not match its checksum");

    df_device_array inputs[DF_BLOCK_INPUTS];
    df_denoiser_block_inputs(d, (int)job->options.sampler_step, (int)job->options.block_index,
                             inputs);
    for (int i = 0; i < DF_BLOCK_INPUTS; i++)
        DF_TRY(df_stage_upload(job->stage, inputs[i], tensors[i]));
    df_job_report(job, "trace", json_pack("{s:o}", "path", df_json_text(job->options.trace)));
    return DF_OK;
}

/* The names of the settings in which the replay differs from the traced run. */
static df_status changed_settings(const df_job *job, const df_denoiser *d, df_text *out)
{
    json_t *then = NULL, *value;
    DF_TRY(read_settings(job, &then));
    json_t *now = df_trace_settings(d);
    const char *key;
    json_object_foreach(now, key, value)
    {
        if (!json_equal(value, json_object_get(then, key)))
            df_text_list_add(out, key);
    }
    json_object_foreach(then, key, value)
    {
        if (!json_object_get(now, key))
            df_text_list_add(out, key);
    }
    json_decref(now);
    json_decref(then);
    return DF_OK;
}

df_status df_replay_judge(df_job *job, const df_denoiser *d, const float *output)
{
    const int64_t rows = d->packing.rows, width = d->dit->size.width;
    const df_array kept = find(job, d, DF_TRACE_OUTPUT_ROWS)->array;
    df_digest digest = {{0}};
    double difference = 0, size = 0;
    for (int64_t first = 0; first < rows; first += DF_TRACE_GROUP) {
        const int64_t count = df_min(DF_TRACE_GROUP, rows - first);
        digest = df_digest_add(digest, output + first * width, 4 * count * width);
        for (int64_t i = 0; i < width; i++) {
            float wanted;
            df_array_read(kept, first / DF_TRACE_GROUP * width + i, 1, &wanted);
            const double off = (double)output[(first + count - 1) * width + i] - wanted;
            difference += off * off;
            size += (double)wanted * wanted;
        }
    }
    const bool matched = strcmp(df_digest_text(&digest).text, text_of(job, "output_sha256")) == 0;
    const double error = sqrt(difference / size);
    df_text changed = {""};
    DF_TRY(changed_settings(job, d, &changed));
    if (!matched && !changed.text[0] && error <= DF_ROUNDING_TOLERANCE)
        df_note(job->observer, DF_NOTE_WARNING,
                "the output differs from the traced one, though the device and settings are the "
                "same; a kernel has changed, or is at fault");
    df_job_report(job, "trace",
                  json_pack("{s:o, s:b, s:o, s:o}", "path", df_json_text(job->options.trace),
                            "matched", matched, "rel_l2",
                            isfinite(error) ? json_real(error) : json_null(), "changed",
                            df_json_text(changed.text)));
    return df_check_fields(job->report, job->err);
}
