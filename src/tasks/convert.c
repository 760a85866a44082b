/* A DiT in any layout and format to one file in ComfyUI's. */
#include <stdlib.h>
#include <string.h>

#include "backend/recode.h"
#include "ditfuse/tasks.h"
#include "models/dit/step_heads.h"
#include "tasks/job.h"

#define CONVERTED_VERSION 1

typedef struct conversion {
    df_job *job;
    df_recoded *layers;
    int count;
    df_weight bank; /* of step heads that came from their own file */
    df_output file;
    df_recoder recoder;
} conversion;

/* Only the main blocks' four linears are quantised, as in the published files. The rest keep their
 * types, or get the published ones if they were quantised. */
static const df_weight_format *target_of(const conversion *c, df_layer layer, const df_weight *w,
                                         bool main_block)
{
    const df_weight_format *wanted = c->job->options.format;
    if (layer.kind != DF_LAYER_LINEAR)
        return df_format_is_plain(w->format) ? w->format : df_plain_format(layer.dtype);
    const bool fits = w->rows % wanted->padding == 0 && w->cols % wanted->padding == 0;
    return main_block && fits ? wanted : &df_format_bf16;
}

static df_status add_layer(conversion *c, const char *block, df_layer layer, const df_weight *w,
                           bool main_block)
{
    if (!w->format)
        return DF_OK;
    const char *name = df_arena_printf(&c->job->arena, "%s%s", block, layer.native);
    if (!name)
        return df_out_of_memory(c->job->err);
    c->layers[c->count++] = (df_recoded){name, w, target_of(c, layer, w, main_block),
                                         layer.kind == DF_LAYER_NORM, layer.kind == DF_LAYER_TABLE};
    c->recoder.total += (double)(w->rows * w->cols);
    return DF_OK;
}

/* ComfyUI keeps the first head, and each other's difference from it. */
static df_status make_bank(conversion *c, const df_dit *dit)
{
    const int64_t rows = (int64_t)dit->heads.count * DF_PATCH_VALUES, cols = dit->size.width;
    float *values = df_arena_new(&c->job->arena, float, rows *(cols + 1));
    if (!values)
        return df_out_of_memory(c->job->err);
    float *biases = values + rows * cols;
    for (int64_t r = 0; r < rows; r++) {
        const df_weight *head = dit->heads.layers + r / DF_PATCH_VALUES * DF_DIT_LAYERS;
        const int64_t own = r % DF_PATCH_VALUES;
        const df_weight_row row = df_weight_locate(head + DF_DIT_VIDEO_OUT, own);
        df_format_f32.decode(row, 0, cols, values + r * cols);
        biases[r] = df_weight_row_bias(row) - (r == own ? 0 : biases[own]);
        for (int64_t k = 0; k < cols && r != own; k++)
            values[r * cols + k] -= values[own * cols + k];
    }
    const df_weight_part part = {rows, (const uint8_t *)values, 4 * cols,
                                 .bias = {biases, DF_F32, rows}};
    c->bank = (df_weight){&df_format_f32, rows, cols, {part}, 1};
    return DF_OK;
}

static df_status list_layers(conversion *c, const df_dit *dit)
{
    const df_dit_size *size = &dit->size;
    const int blocks = size->blocks + size->refiner_blocks;
    c->layers =
        df_arena_new(&c->job->arena, df_recoded, DF_DIT_LAYERS + (int64_t)blocks * DF_BLOCK_LAYERS);
    if (!c->layers)
        return df_out_of_memory(c->job->err);
    const bool needs_bank = df_step_heads_are_apart(dit);
    if (needs_bank)
        DF_TRY(make_bank(c, dit));
    for (int i = 0; i < DF_DIT_LAYERS; i++)
        DF_TRY(add_layer(c, "", df_outer_layer(size, i),
                         i == DF_DIT_VIDEO_OUT && needs_bank ? &c->bank : &dit->layers[i], false));
    for (int b = 0; b < blocks; b++) {
        const bool refiner = b < size->refiner_blocks;
        const int index = refiner ? b : b - size->refiner_blocks;
        const df_text stem = df_format("%s%d.", df_block_stem(refiner, false), index);
        for (int i = 0; i < df_block_layer_count(refiner); i++)
            DF_TRY(add_layer(c, stem.text, df_block_layer(size, i),
                             &(refiner ? dit->refiner : dit->blocks)[index].layers[i], !refiner));
    }
    return DF_OK;
}

static df_text descriptor_of(const df_recoded *layer)
{
    return df_recoded_descriptor(layer, df_ends_with(layer->name, "fc2"));
}

/* The new file has neither the name nor the folder that told a few-step model. */
static df_status keep_manifest(const conversion *c)
{
    const json_t *manifest = c->job->pipeline.models.dit->few_step.manifest;
    if (!manifest)
        return DF_OK;
    char *text = json_dumps(manifest, JSON_COMPACT);
    if (!text)
        return df_out_of_memory(c->job->err);
    df_writer_metadata(&c->job->writer, DF_MANIFEST_KEY, text);
    free(text);
    return DF_OK;
}

/* Descriptors come last, so that their odd lengths misalign nothing. */
static df_status declare(const conversion *c, const df_checkpoint *source)
{
    static const char *const kept[] = {"config", "license", "ditfuse.synthetic"};
    df_writer *writer = &c->job->writer;
    for (size_t i = 0; i < DF_COUNT(kept); i++)
        if (df_checkpoint_metadata(source, kept[i]))
            df_writer_metadata(writer, kept[i], df_checkpoint_metadata(source, kept[i]));
    DF_TRY(keep_manifest(c));
    df_writer_metadata(writer, "qkv_layout", "global-qkv-slabs");
    df_writer_metadata(writer, "ditfuse.format", "dit");
    df_writer_metadata(writer, "ditfuse.format_version", df_format("%d", CONVERTED_VERSION).text);
    df_writer_add(writer, "rope.inv_freq", DF_F32, DF_SHAPE(DF_ROPE_FREQUENCIES), NULL);
    for (int i = 0; i < c->count; i++)
        df_recoded_declare(&c->layers[i], writer);
    for (const df_recoded *l = c->layers; l < c->layers + c->count; l++)
        if (descriptor_of(l).text[0])
            df_writer_add_text(writer, df_format("%s.comfy_quant", l->name).text,
                               descriptor_of(l).text);
    return DF_OK;
}

static df_status write_file(conversion *c)
{
    df_job *job = c->job;
    float frequencies[DF_ROPE_FREQUENCIES];
    df_rope_frequencies(frequencies);
    DF_TRY(df_output_open(job->output, &c->file, job->err));
    DF_TRY(df_writer_write_header(&job->writer, &c->file, job->err));
    DF_TRY(df_output_write(&c->file, frequencies, sizeof frequencies, job->err));
    for (df_recoded *l = c->layers; l < c->layers + c->count; l++) {
        DF_TRY(df_recode(&c->recoder, l));
        if (l->from != &c->bank)
            df_weight_release(l->from);
    }
    for (int i = 0; i < c->count; i++) {
        const df_text text = descriptor_of(&c->layers[i]);
        DF_TRY(df_output_write(&c->file, text.text, (int64_t)strlen(text.text), job->err));
    }
    DF_TRY(df_job_check_before_saving(job));
    return df_output_commit(&c->file, job->err);
}

static void report(const conversion *c)
{
    json_t *layers = json_object();
    for (const df_recoded *l = c->layers; l < c->layers + c->count; l++) {
        const df_weight result = {l->to, .rotation = df_rotation_for(l->from->cols)};
        if (l->to != l->from->format || !df_format_is_plain(l->to))
            json_object_set_new(layers, l->name,
                                json_pack("{s:s, s:s, s:f}", "from",
                                          df_weight_format_text(l->from).text, "to",
                                          df_weight_format_text(&result).text, "rel_l2", l->error));
    }
    df_job_report(c->job, "layers", layers);
    df_job_report(c->job, "tensor_bytes", json_integer(c->job->writer.data_bytes));
    df_job_report(c->job, "output", df_json_text(c->job->output));
}

static df_status run(conversion *c)
{
    df_job *job = c->job;
    const df_options *o = &job->options;
    df_recoder *r = &c->recoder;
    const df_dit *dit = NULL;
    if (!df_options_given(o, "format") || o->format->id < DF_FORMAT_BF16 ||
        o->format->id > DF_FORMAT_FP8)
        return df_bad_input(job->err, "convert needs --format bf16, int8-convrot, nvfp4 or fp8");
    if (df_ends_with(job->output, ".gguf"))
        return df_bad_input(job->err, "convert writes safetensors, so %s cannot end in .gguf",
                            job->output);
    DF_TRY(df_job_open_dit(job, false, &dit));
    df_check_qkv_order(dit, job->observer);
    *r = (df_recoder){
        .threads = (int)o->threads, .output = &c->file, .observer = job->observer, .err = job->err};
    DF_TRY(df_recoder_open(r));
    DF_TRY(list_layers(c, dit));
    DF_TRY(declare(c, dit->checkpoint));
    DF_TRY(write_file(c));
    report(c);
    return DF_OK;
}

static df_status convert(df_job *job)
{
    conversion c = {job};
    const df_status status = run(&c);
    df_output_close(&c.file);
    df_recoder_close(&c.recoder);
    return status;
}

df_status df_convert(const char *model, const char *output, const df_options *options,
                     const df_observer *observer, char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){DF_TASK_CONVERT, {model}, output, 1, true, options, observer, report, err},
        convert);
}
