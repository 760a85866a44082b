#include "tasks/synth.h"

#include <inttypes.h>

#include "base/host.h"
#include "ditfuse/tasks.h"
#include "models/audio/vae.h"
#include "models/dit/packing.h"
#include "models/text/encoder.h"
#include "models/tokenizer/tokenizer.h"
#include "models/video/vae.h"
#include "options/files.h"

#define SYNTH_VERSION 1
#define IMAGE_MODEL_STEPS INT64_C(6)

df_dit_size df_synth_size(const df_options *options)
{
    df_dit_size size = df_dit_preset((df_preset)options->preset, options->adaln == 0);
    if (options->blocks)
        size.blocks = (int)options->blocks;
    if (options->heads)
        size.heads = options->heads;
    size.gated = df_options_use_vsa(options);
    size.silent = options->still && options->task == DF_TASK_SYNTH_MODEL;
    size.head_rows = size.silent ? IMAGE_MODEL_STEPS * DF_PATCH_VALUES : 0;
    return size;
}

df_status df_synth_request_size(const df_job *job, int64_t text_dim, df_request *out)
{
    static const struct {
        int64_t width, height, frames, text_tokens;
    } defaults[] = {[DF_PRESET_TINY] = {256, 160, 22, 16}, [DF_PRESET_H3] = {864, 480, 124, 100}};
    const df_options *o = &job->options;
    if (o->still)
        DF_TRY(df_options_refuse(o, "frames", "with --still", job->err));
    if (o->frames > DF_MAX_WINDOW_FRAMES)
        return df_bad_input(job->err,
                            "--frames %" PRId64 ": a request has at most %d; only generate makes "
                            "longer clips, in windows",
                            o->frames, DF_MAX_WINDOW_FRAMES);
    const int64_t width = df_round_side(o->width ? o->width : defaults[o->preset].width);
    const int64_t height = df_round_side(o->height ? o->height : defaults[o->preset].height);
    const int64_t frames = df_round_frames(o->frames ? o->frames : defaults[o->preset].frames);
    *out = (df_request){
        .text_tokens = o->text_tokens ? o->text_tokens : defaults[o->preset].text_tokens,
        .text_dim = text_dim,
        .target.size = {o->still ? 1 : df_latent_frames(frames), height / DF_PIXELS_PER_LATENT,
                        width / DF_PIXELS_PER_LATENT},
        .target.audio_length = o->still ? 0 : df_audio_latents(frames),
    };
    df_note(job->observer, DF_NOTE_INFO, "size: %" PRId64 "x%" PRId64 ", %s", width, height,
            o->still ? "a still" : df_format("%" PRId64 " frames", frames).text);
    return DF_OK;
}

/* The parts that are one file, and their places in a set. */
static const struct {
    const char *folder, *name;
    const char *image_name; /* in MiniMax-H3-Image's set, which shares only the text encoder */
} files[] = {
    [DF_SYNTH_DIT] = {"diffusion_models", "dit", "image_dit"},
    [DF_SYNTH_LLM] = {"text_encoders", "text_encoder", "text_encoder"},
    [DF_SYNTH_VAE] = {"vae", "video_vae", "image_vae"},
    [DF_SYNTH_AUDIO] = {"vae", "audio_vae"},
};

static void add_part(df_job *job, int part)
{
    const df_options *o = &job->options;
    const df_preset preset = (df_preset)o->preset;
    const df_dit_size size = df_synth_size(o);
    const df_vae_size vae = o->still ? df_image_vae_preset(preset) : df_video_vae_preset(preset);
    if (part == DF_SYNTH_DIT)
        df_dit_synthesise(&job->writer, &size, o->format, o->seed);
    else if (part == DF_SYNTH_LLM)
        df_text_encoder_synthesise(&job->writer, preset, o->format, o->seed);
    else if (part == DF_SYNTH_VAE)
        df_video_vae_synthesise_sized(&job->writer, &vae, o->format, o->seed);
    else
        df_audio_vae_synthesise(&job->writer, preset, o->seed);
}

static df_status refuse_other_parts_options(const df_job *job)
{
    const df_options *o = &job->options;
    const df_text context = df_format("with --part %s", df_options_word(o, "part").text);
    if (o->part != DF_SYNTH_DIT)
        DF_TRY(df_options_refuse(o, "adaln attention blocks heads", context.text, job->err));
    if (o->part == DF_SYNTH_AUDIO || o->part == DF_SYNTH_TOKENIZER)
        DF_TRY(df_options_refuse(o, "format still", context.text, job->err));
    return DF_OK;
}

static df_status synth_file(df_job *job)
{
    DF_TRY(refuse_other_parts_options(job));
    add_part(job, job->options.part);
    df_job_report(job, "tensor_bytes", json_integer(job->writer.data_bytes));
    return df_job_save(job, files[job->options.part].name, SYNTH_VERSION, true);
}

static df_status synth_tokenizer(df_job *job)
{
    const char *folder = job->paths[0];
    DF_TRY(refuse_other_parts_options(job));
    if (df_path_exists(folder))
        return df_bad_input(job->err, "%s exists; name a new folder", folder);
    DF_TRY(df_make_folder(folder, job->err));
    df_job_report(job, "output", df_json_text(folder));
    return df_tokenizer_synthesise(folder, (df_preset)job->options.preset, job->err);
}

/* Saves a part in its place within the set, and adds its size to `bytes`. */
static df_status save_part(df_job *job, int part, int64_t *bytes)
{
    const char *folder = files[part].folder,
               *name = job->options.still ? files[part].image_name : files[part].name;
    if (!name)
        return DF_OK;
    add_part(job, part);
    const char *parent = df_arena_printf(&job->arena, "%s/%s", job->paths[0], folder);
    job->output = df_arena_printf(&job->arena, "%s/%s/synthetic_%s.%s", job->paths[0], folder, name,
                                  job->writer.is_gguf ? "gguf" : "safetensors");
    if (!parent || !job->output)
        return df_out_of_memory(job->err);
    DF_TRY(df_make_folder(parent, job->err));
    DF_TRY(df_options_check_files(&job->options, job->output, job->err));
    *bytes += job->writer.data_bytes;
    DF_TRY(df_job_save(job, files[part].name, SYNTH_VERSION, true));
    df_writer_free(&job->writer);
    return DF_OK;
}

static df_status synth_all(df_job *job)
{
    int64_t bytes = 0;
    const char *tokenizer = df_arena_printf(&job->arena, "%s/tokenizer", job->paths[0]);
    if (!tokenizer)
        return df_out_of_memory(job->err);
    if (df_path_exists(tokenizer) && !df_tokenizer_is_synthetic(tokenizer))
        return df_bad_input(job->err, "%s exists and is not a synthetic one; name a new folder",
                            tokenizer);
    DF_TRY(df_make_folder(job->paths[0], job->err));
    for (int part = 0; part < (int)DF_COUNT(files); part++)
        DF_TRY(save_part(job, part, &bytes));
    DF_TRY(df_make_folder(tokenizer, job->err));
    DF_TRY(df_tokenizer_synthesise(tokenizer, (df_preset)job->options.preset, job->err));
    df_job_report(job, "tensor_bytes", json_integer(bytes));
    df_job_report(job, "output", df_json_text(job->paths[0]));
    return DF_OK;
}

static df_status synth_request(df_job *job)
{
    df_request request;
    df_packing packing;
    DF_TRY(df_synth_request_size(job, df_synth_size(&job->options).text_dim, &request));
    DF_TRY(df_packing_make(&request, &packing, job->err));
    const int64_t words = df_request_words(&request);
    if (4 * words > df_host_available_memory())
        return df_over_budget(job->err, "the request would take %s, more than the free memory",
                              df_format_bytes(4 * words).text);
    float *memory = df_arena_new(&job->arena, float, words);
    if (!memory)
        return df_out_of_memory(job->err);
    df_request_randomise(&request, job->options.seed, memory);
    df_request_write(&request, &job->writer);
    df_writer_metadata(&job->writer, "noise_seed", df_format("%" PRIu64, job->options.seed).text);
    df_job_report(job, "rows", json_integer(packing.rows));
    df_job_report(job, "tensor_bytes", json_integer(job->writer.data_bytes));
    return df_job_save(job, "request", SYNTH_VERSION, true);
}

df_status df_synth_model(const char *output, const df_options *options, const df_observer *observer,
                         char **report, df_error *err)
{
    if (options && options->part >= DF_SYNTH_TOKENIZER)
        return df_job_run(
            (df_task_call){
                DF_TASK_SYNTH_MODEL, {output}, NULL, 1, false, options, observer, report, err},
            options->part == DF_SYNTH_ALL ? synth_all : synth_tokenizer);
    return df_job_run(
        (df_task_call){
            DF_TASK_SYNTH_MODEL, {NULL}, output, 0, true, options, observer, report, err},
        synth_file);
}

df_status df_synth_request(const char *output, const df_options *options,
                           const df_observer *observer, char **report, df_error *err)
{
    return df_job_run(
        (df_task_call){
            DF_TASK_SYNTH_REQUEST, {NULL}, output, 0, true, options, observer, report, err},
        synth_request);
}
