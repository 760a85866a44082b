/* Each target goes on to use what it read, since that is where a missed check shows. */
#include "fuzz/targets.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "backend/cpu/cpu.h"
#include "ditfuse/lab.h"
#include "lab/workload.h"
#include "models/audio/vae.h"
#include "models/text/encoder.h"
#include "models/tokenizer/tokenizer.h"
#include "models/video/vae.h"
#include "server/request/body.h"
#include "server/request/order.h"

#define INPUT "input"

void fuzz_write(const char *path, const void *data, size_t size)
{
    FILE *file = fopen(path, "wb");
    if (!file || (size && fwrite(data, size, 1, file) != 1) || fclose(file) != 0)
        abort();
}

df_options *fuzz_options(int task, const char *const *words)
{
    df_options *options = NULL;
    if (df_options_new((df_task)task, &options, NULL) != DF_OK)
        abort();
    for (; *words; words += 2)
        if (df_options_set(options, words[0], words[1], NULL) != DF_OK)
            abort();
    return options;
}

static void decode_ends(const df_weight *w)
{
    const df_cpu_kernels *kernels = NULL;
    float *values = malloc((size_t)w->cols * sizeof *values);
    if (!values || df_cpu_choose_kernels(&kernels, NULL) != DF_OK)
        abort();
    for (int end = 0; end < 2; end++) {
        const df_weight_row row = df_weight_locate(w, end * (w->rows - 1));
        w->format->decode(row, 0, w->cols, values);
        if (!df_weight_is_gathered(row.part))
            kernels->decode[w->format->id](row, 0, w->cols, values);
        values[0] = df_weight_row_scale(row) + df_weight_row_bias(row);
    }
    free(values);
}

static df_status use_as_lora(const df_checkpoint *file, df_arena *arena, df_error *err)
{
    df_checkpoint model;
    df_dit dit;
    df_lora_result result;
    if (df_checkpoint_open(FUZZ_MODEL, NULL, &model, err) != DF_OK ||
        df_dit_bind(&model, (df_dit_options){0}, NULL, arena, &dit, err) != DF_OK)
        abort();
    df_lora lora = {*file, .choice = {INPUT, 1}};
    df_status status = df_lora_config_read(file, arena, &lora.config, err);
    if (status == DF_OK)
        status = df_lora_attach(&dit, &lora, 1, arena, &result, err);
    df_lora_config_close(&lora.config);
    for (int i = 0; i < DF_BLOCK_LAYERS; i++)
        if (dit.blocks[0].layers[i].format)
            decode_ends(&dit.blocks[0].layers[i]);
    df_checkpoint_close(&model);
    return status;
}

static df_status use_checkpoint(const df_checkpoint *c, df_arena *arena, df_error *err)
{
    df_dit dit;
    df_weight layer;
    df_text_encoder *text = NULL;
    df_video_vae *video = NULL;
    df_audio_vae *audio = NULL;
    switch (df_identify(c).part) {
    case DF_PART_DIT:
        return df_dit_bind(c, (df_dit_options){0}, NULL, arena, &dit, err);
    case DF_PART_LORA:
        return use_as_lora(c, arena, err);
    case DF_PART_TEXT_ENCODER:
        return df_text_encoder_open(c, NULL, arena, &text, err);
    case DF_PART_VIDEO_VAE:
        return df_video_vae_open(c, NULL, arena, &video, err);
    case DF_PART_AUDIO_VAE:
        return df_audio_vae_open(c, NULL, arena, &audio, err);
    default:
        DF_TRY(df_weight_bind(c, "layer", &layer, err));
        decode_ends(&layer);
        return DF_OK;
    }
}

static df_status use_request(const df_checkpoint *c, df_arena *arena, df_error *err)
{
    df_request request;
    df_packing packing;
    DF_TRY(df_request_read(c, NULL, &request, err));
    DF_TRY(df_packing_make(&request, &packing, err));
    const int64_t rows = packing.rows;
    float *values = df_arena_new(arena, float, rows *DF_PATCH_VALUES);
    int32_t *indices = df_arena_new(arena, int32_t, 3 * rows);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        df_packing_read(&packing, s, values);
    df_packing_rope(&packing, values, values + rows * DF_ROPE_PAIRS);
    df_packing_indices(&packing, indices, indices + rows, indices + 2 * rows);
    return DF_OK;
}

static df_status with_checkpoint(const uint8_t *data, size_t size,
                                 df_status (*use)(const df_checkpoint *, df_arena *, df_error *),
                                 df_error *err)
{
    df_checkpoint c;
    df_arena arena = {0};
    fuzz_write(INPUT, data, size);
    df_status status = df_checkpoint_open(INPUT, NULL, &c, err);
    if (status == DF_OK)
        status = use(&c, &arena, err);
    df_arena_free(&arena);
    df_checkpoint_close(&c);
    return status;
}

static df_status read_weights(const uint8_t *data, size_t size, df_error *err)
{
    return with_checkpoint(data, size, use_checkpoint, err);
}

static df_status read_request(const uint8_t *data, size_t size, df_error *err)
{
    return with_checkpoint(data, size, use_request, err);
}

static df_status replay(df_job *job)
{
    df_workload *w = NULL;
    DF_TRY(df_workload_open(job, &w));
    DF_TRY(df_workload_start(w, NULL, NULL));
    DF_TRY(df_workload_reach_block(w));
    const int block = (int)job->options.block_index;
    return df_denoiser_run_blocks(&w->denoiser, (int)job->options.sampler_step, block, block + 1,
                                  NULL);
}

static df_status read_trace(const uint8_t *data, size_t size, df_error *err)
{
    df_options *o = fuzz_options(
        DF_TASK_PROFILE_BLOCK,
        (const char *[]){"trace", INPUT, "fusion", "off", "threads", "1", "device", "cpu", NULL});
    fuzz_write(INPUT, data, size);
    const df_status status =
        df_job_run((df_task_call){o->task, {FUZZ_MODEL}, .options = o, .err = err}, replay);
    df_options_free(o);
    return status;
}

static df_status read_state(const uint8_t *data, size_t size, df_error *err)
{
    df_options *o = fuzz_options(
        DF_TASK_DENOISE, (const char *[]){FUZZ_SAMPLING, "device", "cpu", "resume", NULL, NULL});
    fuzz_write(FUZZ_STATE, data, size);
    const df_status status = df_denoise(FUZZ_MODEL, FUZZ_REQUEST, FUZZ_OUTPUT, o, NULL, NULL, err);
    df_options_free(o);
    return status;
}

/* NUL bytes part the files of a folder; without any, it is one tokenizer.json. */
static const char *write_tokenizer(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"tokenizer/vocab.json", "tokenizer/merges.txt",
                                        "tokenizer/tokenizer_config.json"};
    if (!size || !memchr(data, 0, size)) {
        fuzz_write("tokenizer.json", data, size);
        return "tokenizer.json";
    }
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        const size_t length = strnlen((const char *)data, size), taken = length + (length < size);
        fuzz_write(names[i], data, length);
        data += taken;
        size -= taken;
    }
    return "tokenizer";
}

static df_status read_tokenizer(const uint8_t *data, size_t size, df_error *err)
{
    static const char prompt[] = "<d>It's 12 naïve 狐狸\r\n\t🦊</d> e\u0301<|cutoff|>";
    df_tokenizer *tokenizer = NULL;
    df_tokens tokens = {0};
    DF_TRY(df_make_folder("tokenizer", err));
    DF_TRY(df_tokenizer_open(write_tokenizer(data, size), &tokenizer, err));
    const df_status status = df_tokenize(tokenizer, prompt, sizeof prompt - 1, &tokens, err);
    const int64_t tail = df_min((int64_t)size, 256);
    (void)df_tokenize(tokenizer, (const char *)data + size - tail, tail, &tokens, NULL);
    for (int i = 0; i < tokens.count; i++)
        if (tokens.ids[i] < 0 || tokens.ids[i] >= tokenizer->id_count)
            abort();
    free(tokens.ids);
    df_tokenizer_close(tokenizer);
    return status;
}

static df_status read_report(const uint8_t *data, size_t size, df_error *err)
{
    fuzz_write(INPUT, data, size);
    DF_TRY(df_report(INPUT, "page.html", NULL, NULL, NULL, err));
    return df_report(INPUT, "page.md", NULL, NULL, NULL, err);
}

/* JSON, or after "form" a form's parts: a name, a file's name if it starts with @, and the bytes,
 * each ended by a NUL. They come in two pieces, as a connection may give them. */
static bool take_body(const char *data, size_t size, server_body *body, server_refusal *refusal)
{
    const char *end = data + size, *words[2] = {0};
    if (size < 4 || memcmp(data, "form", 4) != 0)
        return server_body_add_json(body, data, size, refusal);
    for (const char *at = data + 4, *stop; (stop = memchr(at, 0, (size_t)(end - at)));
         at = stop + 1) {
        const size_t length = (size_t)(stop - at), half = length / 2;
        if (!words[0] || (!words[1] && at[0] == '@')) {
            words[words[0] != NULL] = at + (words[0] != NULL);
            continue;
        }
        if (!server_body_add_part(body, words[0], words[1], 0, at, half, refusal) ||
            !server_body_add_part(body, words[0], words[1], half, at + half, length - half,
                                  refusal))
            return false;
        words[0] = words[1] = NULL;
    }
    return true;
}

/* What the library would find in each input comes from its length. It must take every option. */
static bool settle_order(server_order *order, const server_limits *limits, server_refusal *refusal)
{
    for (int i = 0; i < order->inputs.count; i++) {
        const int64_t length = (int64_t)json_string_length(order->inputs.each[i].bytes);
        order->inputs.each[i].found =
            (df_media_file){(df_reference_kind)(length % 3), 1 + length * 7 % 900,
                            1 + length * 13 % 500, length % 2, length % 5 == 0};
    }
    if (!server_order_settle(order, limits, refusal))
        return false;
    const char *name;
    json_t *value;
    json_object_foreach(order->options, name, value)
    {
        df_options_free(
            fuzz_options(DF_TASK_CLIP, (const char *[]){name, json_string_value(value), NULL}));
    }
    return true;
}

static df_status read_video_request(const uint8_t *data, size_t size, df_error *err)
{
    const server_settings settings = {.limits = {.pixels = 4000000, .seconds = 15, .steps = 100}};
    server_body body = {0};
    server_order order = {0};
    server_refusal refusal = {0};
    const bool is_taken = take_body((const char *)data, size, &body, &refusal) &&
                          server_body_finish(&body, &refusal) &&
                          server_order_read(body.fields, &settings, &order, &refusal) &&
                          settle_order(&order, &settings.limits, &refusal);
    server_order_free(&order);
    server_body_free(&body);
    json_t *message = server_json_text(refusal.message);
    if (!message || refusal.status != (is_taken ? 0 : 400))
        abort();
    json_decref(message);
    return is_taken ? DF_OK : df_bad_input(err, "%.1000s", refusal.message);
}

/* The first two differ in their seeds. */
const fuzz_target fuzz_targets[] = {
    {"safetensors", read_weights}, {"gguf", read_weights},         {"request", read_request},
    {"trace", read_trace},         {"state", read_state},          {"tokenizer", read_tokenizer},
    {"report", read_report},       {"videos", read_video_request}, {NULL, NULL},
};
