#include "support/audio.h"

#include <math.h>
#include <string.h>

#include "runtime/evaluate.h"
#include "support/evaluate.h"

static bool on_progress(void *user, const df_progress *progress)
{
    audio_rig *rig = user;
    rig->fraction = progress->fraction;
    return ++rig->reports != rig->cancel_at;
}

static void on_note(void *user, df_note_level level, const char *text)
{
    audio_rig *rig = user;
    df_text_list_add(level == DF_NOTE_WARNING ? &rig->warnings : &rig->notes, text);
}

df_status audio_open(const char *path, df_device *device, audio_rig **out)
{
    audio_rig *rig = *out = scratch_new(audio_rig, 1);
    rig->observer = (df_observer){rig, on_progress, on_note};
    rig->setting = (df_stage_context){.device = device,
                                      .engine.compile.fusions = DF_FUSE_ALL,
                                      .cost = &rig->cost,
                                      .observer = &rig->observer,
                                      .err = &test_error};
    assert_ok(df_checkpoint_open(path, NULL, &rig->checkpoint, &test_error));
    return df_audio_vae_open(&rig->checkpoint, &rig->observer, &rig->arena, &rig->vae, &test_error);
}

void audio_close(audio_rig *rig)
{
    df_arena_free(&rig->arena);
    df_checkpoint_close(&rig->checkpoint);
}

double audio_case_error(audio_rig *rig, const char *path)
{
    const tensor_file *file = tensors_load(path);
    const tensor *latents = tensors_get(file, "latents"), *waveform = tensors_get(file, "waveform");
    const bool decodes = strstr(path, "audio_decode");
    const tensor *want = decodes ? waveform : latents;
    float *got = scratch_new(float, want->count);
    if (decodes)
        assert_ok(
            df_decode_audio(&rig->setting, rig->vae, latents->shape.dims[2], latents->data, got));
    else
        assert_ok(df_encode_audio(&rig->setting, rig->vae,
                                  (df_sound){waveform->shape.dims[1], waveform->data}, got));
    return relative_error(got, want->data, want->count);
}

static void fold(tensor *v, const tensor *g)
{
    const float *lengths = tensor_floats(g);
    const int64_t width = v->count / g->count;
    tensor_convert(v, DF_F32);
    for (int64_t row = 0; row < g->count; row++) {
        float *values = (float *)v->data + row * width;
        double sum = 0;
        for (int64_t i = 0; i < width; i++)
            sum += (double)values[i] * values[i];
        for (int64_t i = 0; i < width; i++)
            values[i] = (float)(values[i] / sqrt(sum) * lengths[row]);
    }
}

void audio_write_comfy(const char *folder, const char *path)
{
    static const char *const statistics[] = {"latents_mean", "latents_std"};
    tensor_file *file = tensors_load(folder);
    for (tensor *t = file->first; t; t = t->next)
        if (df_ends_with(t->name, ".weight_v")) {
            t->name = scratch_printf("%.*s", (int)strlen(t->name) - 2, t->name);
            fold(t, tensors_get(file, scratch_printf("%s_g", t->name)));
        }
    tensors_drop(file, "*.weight_g");
    json_t *config = NULL;
    assert_ok(df_json_load(scratch_printf("%s/config.json", folder), &config, &test_error));
    for (size_t i = 0; i < DF_COUNT(statistics); i++) {
        tensor *t = tensors_put(file, statistics[i], DF_F32, DF_SHAPE(DF_AUDIO_CHANNELS));
        const json_t *list = json_object_get(config, statistics[i]);
        for (int c = 0; c < DF_AUDIO_CHANNELS; c++)
            tensor_set(t, c, (float)json_number_value(json_array_get(list, (size_t)c)));
    }
    char *text = json_dumps(scratch_keep(config), 0);
    json_object_set_new(file->metadata, "minimax_h3_audio_vae", json_string(text));
    free(text);
    tensors_save(file, path);
}

static double doubled(const float *x, const float *table, int64_t length, int64_t channels,
                      int64_t m)
{
    double u = 0;
    m = df_max(0, df_min(m, 2 * length - 1));
    for (int64_t k = (m + 5) % 2; k < DF_SNAKE_TAPS; k += 2)
        u += 2.0 * x[df_max(0, df_min((m + 5 - k) / 2, length - 1)) * channels] * table[k];
    return u;
}

double snake_error(df_device *device, int64_t length, int64_t channels, float deviation,
                   bool filtered)
{
    const int64_t count = length * channels,
                  entries = 2 * (channels + (filtered ? DF_SNAKE_TAPS : 0));
    float *x = scratch_new(float, count), *table = scratch_new(float, entries);
    float *got = scratch_new(float, count), *want = scratch_new(float, count);
    const float *up = table + 2 * channels;
    df_random random = {(uint64_t)count};
    df_random_floats(&random, 0, deviation, x, count);
    df_random_floats(&random, 0, 1, table, entries);
    df_graph g = df_graph_new(NULL, 0);
    const df_value rows = df_input(&g, DF_F32, DF_SHAPE(length, channels));
    const df_value numbers = df_input(&g, DF_F32, DF_SHAPE(entries));
    df_graph_output(&g, df_graph_add(&g, (df_node){DF_OP_SNAKE, DF_INPUTS(rows, numbers)}));
    assert_ok(df_evaluate(device, (df_engine_options){0}, &g, BUFFERS(x, table), BUFFERS(got),
                          &test_error));
    for (int64_t i = 0; i < count; i++) {
        const int64_t c = i % channels;
        double sum =
            filtered ? 0 : x[i] + table[channels + c] * pow(sin((double)table[c] * x[i]), 2);
        for (int k = 0; filtered && k < DF_SNAKE_TAPS; k++) {
            const double u = doubled(x + c, up, length, channels, 2 * (i / channels) + k - 5);
            sum += up[DF_SNAKE_TAPS + k] * (u + table[channels + c] * pow(sin(table[c] * u), 2));
        }
        want[i] = (float)sum;
    }
    return relative_error(got, want, count);
}
