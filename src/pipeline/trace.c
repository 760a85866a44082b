#include "pipeline/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "options/identity.h"
#include "pipeline/pipeline.h"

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
    const df_device *device = d->stage->context.device;
    json_t *settings =
        json_pack("{s:s, s:o, s:i}", "version", df_version(), "device",
                  df_json_text(df_device_arithmetic(device).text), "steps", d->sigmas.steps);
    if (json_object_update_new(settings,
                               df_options_identity(d->setup.options, DF_CHANGES_BLOCK, 0)) != 0) {
        json_decref(settings);
        return NULL;
    }
    df_chosen_describe(d->setup.kernels, device, true, settings);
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

df_status df_trace_add(df_denoiser *d, void *trace)
{
    df_trace *t = trace;
    const df_options *o = d->setup.options;
    df_error *err = d->stage->context.err;
    t->denoiser = d;
    if (!o->save_trace)
        return df_options_refuse(o, "trace-step trace-block", "without --save-trace", err);
    if (o->trace_block >= d->dit->size.blocks)
        return df_bad_input(err, "--trace-block is %" PRId64 ", but the blocks are 0 to %d",
                            o->trace_block, d->dit->size.blocks - 1);
    if (o->trace_step >= d->sigmas.steps)
        return df_bad_input(err, "--trace-step is %" PRId64 ", but the steps are 0 to %d",
                            o->trace_step, d->sigmas.steps - 1);
    for (int i = 0; i < DF_TRACE_TENSORS; i++)
        df_engine_reserve(&d->stage->engine, DF_ON_HOST, df_trace_tensor_of(d, i).bytes,
                          &t->tensors[i]);
    df_stage_reserve_host(d->stage, DF_TRACE_GROUP * d->dit->size.width, &t->group);
    df_stage_count(d->stage, WRITER_BYTES);
    return DF_OK;
}

static bool says(const df_checkpoint *file, const char *key, const char *wanted)
{
    const char *value = df_checkpoint_metadata(file, key);
    return value && wanted && strcmp(value, wanted) == 0;
}

df_status df_trace_check_resume(const df_pipeline *p, const df_latents *resumed)
{
    const df_options *o = p->call.options;
    if (!o->save_trace || o->trace_step >= resumed->step)
        return DF_OK;
    df_checkpoint file;
    const bool is_own = df_checkpoint_open(o->save_trace, NULL, &file, NULL) == DF_OK &&
                        says(&file, "sha256", resumed->trace) &&
                        says(&file, "step", df_format("%" PRId64, o->trace_step).text) &&
                        says(&file, "block", df_format("%" PRId64, o->trace_block).text);
    df_checkpoint_close(&file);
    if (!is_own)
        return df_bad_input(p->call.err,
                            "--trace-step is %" PRId64 ", but the run resumes at step %d; trace a "
                            "later step, or start again with --restart",
                            o->trace_step, resumed->step);
    df_note(&p->observer, DF_NOTE_INFO, "trace: %s was written before the run stopped",
            o->save_trace);
    return DF_OK;
}

static df_status take_inputs(df_trace *t, const df_device_array *inputs)
{
    const df_denoiser *d = t->denoiser;
    for (int i = 0; i < DF_BLOCK_INPUTS; i++)
        DF_TRY(df_stage_download(d->stage, t->tensors[i], inputs[i]));
    float *positions = t->tensors[DF_TRACE_POSITIONS];
    for (int s = 0; s < d->packing.segment_count; s++) {
        const df_segment *segment = &d->packing.segments[s];
        for (int64_t row = 0; row < segment->rows; row++)
            df_segment_position(segment, row, positions + 3 * (segment->first + row));
    }
    return DF_OK;
}

static df_status take_output(df_trace *t, df_digest *digest)
{
    const df_denoiser *d = t->denoiser;
    const int64_t rows = d->packing.rows, width = d->dit->size.width;
    float *kept = t->tensors[DF_TRACE_OUTPUT_ROWS];
    for (int64_t first = 0; first < rows; first += DF_TRACE_GROUP, kept += width) {
        const int64_t values = df_min(DF_TRACE_GROUP, rows - first) * width;
        DF_TRY(df_stage_download(d->stage, t->group, df_device_slice(d->x, first * width, values)));
        *digest = df_digest_add(*digest, t->group, 4 * values);
        memcpy(kept, t->group + values - width, 4 * (size_t)width);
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

static df_status save(df_trace *t, json_t *metadata)
{
    const df_denoiser *d = t->denoiser;
    df_writer writer = {0};
    DF_TRY(df_pipeline_check_files(t->pipeline));
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value)
    {
        df_writer_metadata(&writer, key, json_string_value(value));
    }
    t->written = df_trace_checksum(d, (const void *const *)t->tensors, metadata);
    df_writer_metadata(&writer, "sha256", t->written.text);
    df_request_write(d->packing.request, &writer);
    for (int i = 0; i < DF_TRACE_TENSORS; i++) {
        const df_trace_tensor tensor = df_trace_tensor_of(d, i);
        df_writer_add(&writer, tensor.name, tensor.dtype, tensor.shape, t->tensors[i]);
    }
    const df_status status =
        df_writer_save_as(&writer, d->setup.options->save_trace, NULL, d->stage->context.err);
    df_writer_free(&writer);
    return status;
}

static df_status finish(df_trace *t, int block)
{
    const df_denoiser *d = t->denoiser;
    const df_stage_context *context = &d->stage->context;
    const char *path = d->setup.options->save_trace;
    df_digest output = {{0}};
    DF_TRY(take_output(t, &output));
    json_t *metadata = metadata_of(d, d->step, block, &output);
    const df_status status = metadata ? save(t, metadata) : df_out_of_memory(context->err);
    json_decref(metadata);
    DF_TRY(status);
    df_note(context->observer, DF_NOTE_INFO, "trace: wrote block %d at step %d to %s", block,
            d->step, path);
    df_json_set(t->pipeline->call.report, "trace", df_json_text(path));
    return DF_OK;
}

df_status df_trace_between_blocks(void *trace, int done, int next, df_block_call *call)
{
    df_trace *t = trace;
    const df_options *o = t->denoiser->setup.options;
    if (!o->save_trace || t->denoiser->step != o->trace_step)
        return DF_OK;
    if (next == o->trace_block)
        return take_inputs(t, call->inputs);
    return done == o->trace_block ? finish(t, done) : DF_OK;
}
