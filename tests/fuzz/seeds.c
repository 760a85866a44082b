/* Valid inputs for the fuzzers, made by ditfuse itself. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/buffer.h"
#include "ditfuse/lab.h"
#include "formats/format_support.h"
#include "fuzz/targets.h"
#include "models/dit/synth.h"
#include "models/tokenizer/tokenizer.h"

static df_error problem;

static void must(df_status status)
{
    if (status == DF_OK)
        return;
    fprintf(stderr, "cannot make the seeds: %s\n", problem.message);
    abort();
}

static void save(df_writer *writer, const char *name)
{
    const df_text path = df_format("seeds/%s/%s", writer->is_gguf ? "gguf" : "safetensors", name);
    must(df_writer_save_as(writer, path.text, NULL, &problem));
    df_writer_free(writer);
}

static void write_weights(void)
{
    df_writer w = {0};
    for (int id = 0; id < DF_FORMAT_COUNT; id++) {
        const df_weight_format *format = df_weight_formats[id];
        const int64_t rows = df_max(format->padding, 4);
        format->synthesise(&w, "layer", rows, 64, 1, 0);
        df_synthesise_floats(&w, "layer.bias", DF_F16, DF_SHAPE(rows), 0, 1, 0);
        df_writer_metadata(&w, "note", "a seed");
        save(&w, format->name);
    }
    const df_dit_size size = {16, 1, 16, 8, 2, 0, 2, 1, 1};
    df_dit_synthesise(&w, &size, &df_format_q2_k, 0);
    save(&w, "dit");
    df_dit_synthesise(&w, &size, &df_format_nvfp4, 0);
    save(&w, "dit");
    df_writer_metadata(&w, "alpha", "2");
    df_synthesise_floats(&w, "lora_unet_blocks_0_mlp_fc2.lora_down.weight", DF_F16,
                         DF_SHAPE(1, 128), 0, 1, 0);
    df_synthesise_floats(&w, "lora_unet_blocks_0_mlp_fc2.lora_up.weight", DF_F32, DF_SHAPE(32, 1),
                         0, 1, 0);
    df_synthesise_floats(&w, "lora_unet_blocks_0_mlp_fc2.alpha", DF_F32, DF_SCALAR, 1, 0, 0);
    df_synthesise_floats(&w, "transformer_blocks.0.attn.to_k.lora_A.weight", DF_BF16,
                         DF_SHAPE(1, 32), 0, 1, 0);
    df_synthesise_floats(&w, "transformer_blocks.0.attn.to_k.lora_B.weight", DF_BF16,
                         DF_SHAPE(256, 1), 0, 1, 0);
    save(&w, "lora");
}

static void write_request(const char *path, const char *extent, const char *value)
{
    df_options *o = fuzz_options(
        DF_TASK_SYNTH_REQUEST,
        (const char *[]){"width", "32", "height", "32", "text-tokens", "2", extent, value, NULL});
    must(df_synth_request(path, o, NULL, NULL, &problem));
    df_options_free(o);
}

static bool before_step_two(void *user, const df_progress *progress)
{
    (void)user;
    return progress->step < 2;
}

static void write_trace_and_state(void)
{
    df_options *o =
        fuzz_options(DF_TASK_DENOISE, (const char *[]){FUZZ_SAMPLING, "device", "cpu", "save-trace",
                                                       "seeds/trace/still", NULL});
    const df_observer stopper = {.progress = before_step_two};
    if (df_denoise(FUZZ_MODEL, FUZZ_REQUEST, FUZZ_OUTPUT, o, &stopper, NULL, &problem) !=
            DF_CANCELLED ||
        rename(FUZZ_STATE, "seeds/state/still") != 0)
        must(DF_FAILED);
    df_options_free(o);
}

static void write_tokenizers(void)
{
    df_buffer vocabulary, merges, both;
    must(df_make_folder("made", &problem));
    must(df_tokenizer_synthesise("made", DF_PRESET_TINY, &problem));
    must(df_buffer_read("made/vocab.json", &vocabulary, &problem));
    must(df_buffer_read("made/merges.txt", &merges, &problem));
    must(df_buffer_open(&both, &problem));
    fprintf(both.stream, "%s%c%s%c{\"additional_special_tokens\": [\"<d>\"]}", vocabulary.data, 0,
            merges.data, 0);
    must(df_buffer_finish(&both, DF_OK, &problem));
    must(df_buffer_save(&both, "seeds/tokenizer/folder", &problem));
    df_buffer_free(&both);
    json_t *list = json_array();
    for (char *rest = merges.data, *line; (line = strtok_r(rest, "\n", &rest));)
        json_array_append_new(list, json_string(line));
    json_t *single = json_pack("{s:[{s:i, s:s}], s:{s:s, s:o, s:o}}", "added_tokens", "id", 900,
                               "content", "<x>", "model", "type", "BPE", "vocab",
                               json_loads(vocabulary.data, 0, NULL), "merges", list);
    must(json_dump_file(single, "seeds/tokenizer/single", 0) ? DF_FAILED : DF_OK);
    json_decref(single);
    df_buffer_free(&merges);
    df_buffer_free(&vocabulary);
}

static void write_report(df_task task, const char *path)
{
    df_options *o = fuzz_options(
        task, (const char *[]){"preset", "tiny", "rows", "8", "device", "cpu", "json", path, NULL});
    must(task == DF_TASK_PROFILE_BLOCK ? df_profile_block(NULL, o, NULL, NULL, &problem)
                                       : df_compare(task, NULL, o, NULL, NULL, &problem));
    df_options_free(o);
}

static void write_video_requests(void)
{
    static const char sglang[] =
        "{\"prompt\": \"fox\", \"task\": \"fl2va\", \"seed\": 42, \"flow_shift\": 6.5, \"target\": "
        "{\"short_edge\": 768, \"aspect_ratio\": \"auto\", \"duration_seconds\": 5}, "
        "\"conditions\": "
        "[{\"type\": \"image\", \"role\": \"keyframe\", \"frame_index\": -1, \"uri\": "
        "\"data:image/png;base64,YWJjZGVmZ2hpamtsbW5vcHFy\"}]}";
    static const char vllm[] =
        "formwidth\0"
        "1344\0height\0"
        "768\0aspect_ratio\0"
        "16:9\0num_frames\0"
        "124\0"
        "extra_params\0{\"task\": \"ref2va\"}\0input_references[]\0@a.png\0abc\0"
        "input_references\0@b.mp4\0abcd\0audio_reference[audio_url]\0data:;base64,YWI=\0"
        "prompt\0fox";
    fuzz_write("seeds/videos/json", sglang, sizeof sglang - 1);
    fuzz_write("seeds/videos/form", vllm, sizeof vllm);
}

void fuzz_write_seeds(void)
{
    must(df_make_folder("seeds", &problem));
    for (const fuzz_target *t = fuzz_targets; t->name; t++)
        must(df_make_folder(df_format("seeds/%s", t->name).text, &problem));
    write_weights();
    write_request(FUZZ_REQUEST, "still", NULL);
    write_request("seeds/request/clip", "frames", "5");
    write_trace_and_state();
    write_tokenizers();
    write_video_requests();
    write_report(DF_TASK_PROFILE_BLOCK, "seeds/report/profile");
    write_report(DF_TASK_COMPARE_BLOCK, "seeds/report/compare");
}
