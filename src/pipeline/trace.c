#include "pipeline/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ditfuse/ditfuse.h"
#include "stages/denoise/denoiser.h"

#define WRITER_BYTES DF_MIB

df_trace_tensor df_trace_tensor_of(const df_denoiser *d, int index)
{
    const int64_t rows = d->packing.rows, width = d->dit->size.width;
    const int64_t table_rows = (int64_t)d->packing.timestep_count * DF_TAG_COUNT;
    const df_trace_tensor all[DF_TRACE_TENSORS] = {
        {"trace.input", DF_F32, DF_SHAPE(rows, width)},
        {"trace.modulation", DF_F32, DF_SHAPE(table_rows, DF_BLOCK_VECTORS * width)},
        {"trace.tags", DF_I32, DF_SHAPE(rows)},
        {"trace.cosines", DF_F32, DF_SHAPE(rows, DF_ROPE_PAIRS)},
        {"trace.sines", DF_F32, DF_SHAPE(rows, DF_ROPE_PAIRS)},
        {"trace.positions", DF_F32, DF_SHAPE(rows, 3)},
        {"trace.output_rows", DF_F32, DF_SHAPE(df_div_up(rows, DF_TRACE_GROUP), width)},
    };
    df_trace_tensor tensor = all[index];
    tensor.bytes = 4 * df_shape_count(&tensor.shape);
    return tensor;
}

static df_digest add_array(df_digest digest, df_array array)
{
    return array.count ? df_digest_add(digest, array.data, array.count * df_dtype_size(array.dtype))
                       : digest;
}

static df_digest add_weight(df_digest digest, const df_weight *w)
{
    if (!w->format)
        return digest;
    const int64_t size[] = {w->rows, w->cols, w->rotation};
    digest = df_digest_add(df_digest_add_text(digest, w->format->name), size, sizeof size);
    for (int64_t r = 0; r < w->rows; r++) {
        const df_weight_row row = df_weight_locate(w, r);
        const float factors[] = {df_weight_row_scale(row), df_weight_row_bias(row)};
        const df_bytes parts[] = {{&digest, sizeof digest},
                                  {df_weight_row_codes(row), row.part->row_bytes},
                                  {factors, sizeof factors}};
        digest = df_sha256(parts, DF_COUNT(parts));
    }
    for (const df_weight_part *p = w->parts; p < w->parts + w->part_count; p++) {
        const df_weight_groups *g = &p->groups;
        const df_array arrays[] = {p->block_scales, g->biases, g->codebook, g->nested_scales};
        for (size_t i = 0; i < DF_COUNT(arrays); i++)
            digest = add_array(digest, arrays[i]);
        for (const df_weight_patch *patch = p->patches; patch; patch = patch->next)
            digest = add_array(digest, patch->values);
    }
    return add_array(add_array(digest, w->pre_quant_scale), w->input_scale);
}

df_text df_trace_weights_digest(const df_dit *dit, int block)
{
    df_digest digest = {{0}};
    for (int i = 0; i < df_dit_main_block.weight_count; i++)
        digest = add_weight(digest, &df_dit_main_block.weights(dit, block)[i]);
    return df_digest_text(&digest);
}

json_t *df_trace_settings(const df_denoiser *d)
{
    const df_job *job = d->job;
    const df_options *o = &job->options;
    json_t *settings =
        json_pack("{s:s, s:o, s:i, s:s, s:s, s:s, s:s}", "version", df_version(), "device",
                  df_json_text(df_job_arithmetic(job).text), "steps", d->sigmas.steps, "precision",
                  df_options_word(o, "precision").text, "fusion", df_fusions_text(o->fusions).text,
                  "attention", df_options_word(o, "attention").text, "qk_layout",
                  df_options_word(o, "qk-layout").text);
    if (o->mlp_chunk)
        json_object_set_new(settings, "mlp_chunk", json_integer(o->mlp_chunk));
    if (o->query_chunk)
        json_object_set_new(settings, "query_chunk", json_integer(o->query_chunk));
    df_policy_add_settings(&d->policy, settings);
    df_chosen_describe(&job->chosen, job->engine.device, true, settings);
    return settings;
}

df_text df_trace_checksum(const df_denoiser *d, const void *const *tensors, const json_t *metadata)
{
    static const char *const keys[] = {"step", "block", "settings", "output_sha256"};
    df_digest digest = {{0}};
    for (size_t i = 0; i < DF_COUNT(keys); i++) {
        const char *text = json_string_value(json_object_get(metadata, keys[i]));
        digest = df_digest_add_text(digest, text ? text : "");
    }
    for (int i = 0; i < DF_TRACE_TENSORS; i++)
        digest = df_digest_add(digest, tensors[i], df_trace_tensor_of(d, i).bytes);
    return df_digest_text(&digest);
}

df_status df_trace_plan(df_denoiser *d)
{
    df_job *job = d->job;
    const df_options *o = &job->options;
    if (!o->save_trace)
        return df_options_refuse(o, "trace-step trace-block", "without --save-trace", job->err);
    if (o->trace_block >= d->dit->size.blocks)
        return df_bad_input(job->err, "--trace-block is %" PRId64 ", but the blocks are 0 to %d",
                            o->trace_block, d->dit->size.blocks - 1);
    if (o->trace_step >= d->sigmas.steps)
        return df_bad_input(job->err, "--trace-step is %" PRId64 ", but the steps are 0 to %d",
                            o->trace_step, d->sigmas.steps - 1);
    for (int i = 0; i < DF_TRACE_TENSORS; i++)
        df_engine_reserve(&job->engine, DF_ON_HOST, df_trace_tensor_of(d, i).bytes,
                          &d->trace.tensors[i]);
    df_engine_reserve(&job->engine, DF_ON_HOST, DF_TRACE_GROUP * d->dit->size.width * 4,
                      &d->trace.group);
    df_engine_count(&job->engine, WRITER_BYTES);
    return DF_OK;
}

df_status df_trace_check_resume(const df_job *job, int first)
{
    const df_options *o = &job->options;
    if (!o->save_trace || o->trace_step >= first)
        return DF_OK;
    if (!df_path_exists(o->save_trace))
        return df_bad_input(job->err,
                            "--trace-step is %" PRId64 ", but the run resumes at step %d; trace a "
                            "later step, or start again without --resume",
                            o->trace_step, first);
    df_note(job->observer, DF_NOTE_WARNING,
            "the step to trace was taken before the run resumed, so %s is left as it is",
            o->save_trace);
    return DF_OK;
}

static df_status take_inputs(df_denoiser *d, int step, int block)
{
    void *inputs[DF_BLOCK_INPUTS];
    df_denoiser_block_inputs(d, step, block, inputs);
    for (int i = 0; i < DF_BLOCK_INPUTS; i++)
        DF_TRY(df_engine_download(&d->job->engine, d->trace.tensors[i], inputs[i],
                                  df_trace_tensor_of(d, i).bytes, d->job->err));
    float *positions = d->trace.tensors[DF_TRACE_POSITIONS];
    for (int s = 0; s < d->packing.segment_count; s++) {
        const df_segment *segment = &d->packing.segments[s];
        for (int64_t row = 0; row < segment->rows; row++)
            df_segment_position(segment, row, positions + 3 * (segment->first + row));
    }
    return DF_OK;
}

static df_status take_output(df_denoiser *d, df_digest *digest)
{
    const int64_t rows = d->packing.rows, width = d->dit->size.width;
    float *kept = d->trace.tensors[DF_TRACE_OUTPUT_ROWS];
    for (int64_t first = 0; first < rows; first += DF_TRACE_GROUP, kept += width) {
        const int64_t values = df_min(DF_TRACE_GROUP, rows - first) * width;
        DF_TRY(df_engine_download(&d->job->engine, d->trace.group, (float *)d->x + first * width,
                                  4 * values, d->job->err));
        *digest = df_digest_add(*digest, d->trace.group, 4 * values);
        memcpy(kept, d->trace.group + values - width, 4 * (size_t)width);
    }
    return DF_OK;
}

/* NULL without memory. */
static json_t *metadata_of(const df_denoiser *d, int step, int block, const df_digest *output)
{
    json_t *settings = df_trace_settings(d);
    char *text = json_dumps(settings, JSON_COMPACT);
    json_t *metadata =
        json_pack("{s:s, s:s, s:s, s:s, s:o, s:s, s:s, s:s}", "ditfuse.format", "trace",
                  "ditfuse.format_version", df_format("%d", DF_TRACE_VERSION).text, "step",
                  df_format("%d", step).text, "block", df_format("%d", block).text, "model",
                  df_json_text(d->dit->checkpoint->path), "weights_sha256",
                  df_trace_weights_digest(d->dit, block).text, "settings", text, "output_sha256",
                  df_digest_text(output).text);
    free(text);
    json_decref(settings);
    return metadata;
}

static df_status save(const df_denoiser *d, json_t *metadata)
{
    df_job *job = d->job;
    df_writer writer = {0};
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value)
    {
        df_writer_metadata(&writer, key, json_string_value(value));
    }
    df_writer_metadata(&writer, "sha256",
                       df_trace_checksum(d, (const void *const *)d->trace.tensors, metadata).text);
    df_request_write(d->packing.request, &writer);
    for (int i = 0; i < DF_TRACE_TENSORS; i++) {
        const df_trace_tensor tensor = df_trace_tensor_of(d, i);
        df_writer_add(&writer, tensor.name, tensor.dtype, tensor.shape, d->trace.tensors[i]);
    }
    const df_status status = df_writer_save_as(&writer, job->options.save_trace, NULL, job->err);
    df_writer_free(&writer);
    return status;
}

df_status df_trace_run_block(df_denoiser *d, int step, int block, const df_hooks *hooks)
{
    df_job *job = d->job;
    const df_options *o = &job->options;
    if (!o->save_trace || step != o->trace_step || block != o->trace_block)
        return df_denoiser_run_block(d, step, block, hooks);

    df_digest output = {{0}};
    DF_TRY(take_inputs(d, step, block));
    DF_TRY(df_denoiser_run_block(d, step, block, hooks));
    DF_TRY(take_output(d, &output));
    json_t *metadata = metadata_of(d, step, block, &output);
    const df_status status = metadata ? save(d, metadata) : df_out_of_memory(job->err);
    json_decref(metadata);
    DF_TRY(status);
    df_note(job->observer, DF_NOTE_INFO, "trace: wrote block %d at step %d to %s", block, step,
            o->save_trace);
    df_job_report(job, "trace", df_json_text(o->save_trace));
    return DF_OK;
}
