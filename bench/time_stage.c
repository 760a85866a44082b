/* Runs one stage of a clip on the CPU, for the benchmarks, and prints its seconds and its planned
 * memory as JSON. The seconds are of the whole call: planning, allocating and running. */
#include <inttypes.h>
#include <string.h>

#include "base/host.h"
#include "graph/ops.h"
#include "stages/audio/codec.h"
#include "stages/text/encode.h"
#include "stages/video/codec.h"

typedef struct bench {
    df_stage_context setting;
    df_checkpoint model, input;
    df_arena arena;
    df_writer results;
    double seconds;
} bench;

#define TIMED(b, call)                                                                             \
    do {                                                                                           \
        const double start = df_host_seconds();                                                    \
        DF_TRY(call);                                                                              \
        (b)->seconds = df_host_seconds() - start;                                                  \
    } while (0)

static df_status read_floats(bench *b, const char *name, int rank, df_shape *shape, float **out)
{
    const df_stored *t = NULL;
    DF_TRY(df_checkpoint_input(&b->input, name, rank, "the stage's input", &t, b->setting.err));
    *shape = t->shape;
    *out = df_arena_new(&b->arena, float, t->array.count);
    if (!*out)
        return df_out_of_memory(b->setting.err);
    df_array_read(t->array, 0, t->array.count, *out);
    return DF_OK;
}

static df_status add_result(bench *b, df_shape shape, float **out)
{
    *out = df_arena_new(&b->arena, float, df_shape_count(&shape));
    df_writer_add(&b->results, "out", DF_F32, shape, *out);
    return *out ? DF_OK : df_out_of_memory(b->setting.err);
}

/* From the ids of a prompt without pictures. */
static df_status encode_text(bench *b)
{
    df_text_encoder *encoder = NULL;
    float *embeddings = NULL;
    const df_stored *t = df_checkpoint_find(&b->input, "token_ids");
    if (!t || t->array.dtype != DF_I32)
        return df_bad_input(b->setting.err, "the input needs I32 token_ids");
    DF_TRY(df_text_encoder_open(&b->model, NULL, &b->arena, &encoder, b->setting.err));
    const int64_t count = t->array.count, vocabulary = encoder->size.vocabulary;
    int32_t *positions = df_arena_new(&b->arena, int32_t, 3 * count),
            *ids = df_arena_new(&b->arena, int32_t, count);
    if (!positions || !ids)
        return df_out_of_memory(b->setting.err);
    for (int64_t i = 0; i < count; i++) {
        positions[i] = positions[count + i] = positions[2 * count + i] = (int32_t)i;
        ids[i] = (int32_t)df_array_get_integer(t->array, i);
        if (ids[i] < 0 || ids[i] >= vocabulary)
            return df_bad_input(b->setting.err, "the id %d is not in the model's table", ids[i]);
    }
    const df_sequence sequence = {count, ids, .positions = positions,
                                  .id_count = (int32_t)vocabulary};
    DF_TRY(add_result(b, DF_SHAPE(count, encoder->width), &embeddings));
    TIMED(b, df_encode_text(&b->setting, encoder, &sequence, embeddings));
    return DF_OK;
}

static df_status decode_audio(bench *b)
{
    df_audio_vae *vae = NULL;
    float *latents = NULL, *waveform = NULL;
    df_shape shape;
    DF_TRY(df_audio_vae_open(&b->model, NULL, &b->arena, &vae, b->setting.err));
    DF_TRY(read_floats(b, "latents", 3, &shape, &latents));
    DF_TRY(add_result(b, DF_SHAPE(2, shape.dims[2] * DF_SAMPLES_PER_LATENT), &waveform));
    TIMED(b, df_decode_audio(&b->setting, vae, shape.dims[2], latents, waveform));
    return DF_OK;
}

static df_status encode_audio(bench *b)
{
    df_audio_vae *vae = NULL;
    float *waveform = NULL, *latents = NULL;
    df_shape shape;
    DF_TRY(df_audio_vae_open(&b->model, NULL, &b->arena, &vae, b->setting.err));
    DF_TRY(read_floats(b, "waveform", 2, &shape, &waveform));
    const int64_t length = df_div_up(shape.dims[1], DF_SAMPLES_PER_LATENT);
    DF_TRY(add_result(b, DF_SHAPE(2, DF_AUDIO_CHANNELS, length), &latents));
    TIMED(b, df_encode_audio(&b->setting, vae, (df_sound){shape.dims[1], waveform}, latents));
    return DF_OK;
}

typedef struct frames {
    float *next;
    int64_t values; /* of each */
} frames;

static df_status keep_frame(void *user, const uint8_t *rgb, df_error *err)
{
    (void)err;
    frames *f = user;
    memcpy(f->next, rgb, (size_t)f->values * sizeof *f->next);
    f->next += f->values;
    return DF_OK;
}

/* To frames as the network gives them. The latents are not a still's. */
static df_status decode_video(bench *b)
{
    df_video_vae *vae = NULL;
    float *latents = NULL;
    df_shape shape;
    DF_TRY(df_video_vae_open(&b->model, NULL, &b->arena, &vae, b->setting.err));
    DF_TRY(read_floats(b, "latents", 4, &shape, &latents));
    const df_latent_size size = {shape.dims[1], shape.dims[2], shape.dims[3]};
    frames f = {NULL, size.height * size.width * DF_VAE_PATCH_VALUES};
    DF_TRY(add_result(b, DF_SHAPE(size.frames / 5 * 17 + 5, 16 * size.height, 16 * size.width, 3),
                      &f.next));
    TIMED(b, df_decode_video_raw(&b->setting, vae, size, latents, keep_frame, &f));
    return DF_OK;
}

/* To moments. */
static df_status encode_video(bench *b)
{
    df_video_vae *vae = NULL;
    float *moments = NULL;
    const df_stored *t = df_checkpoint_find(&b->input, "frames");
    if (!t || t->array.dtype != DF_U8 || t->shape.rank != 4 || t->shape.dims[3] != 3)
        return df_bad_input(b->setting.err, "the input needs U8 frames [F, H, W, 3]");
    const df_pictures pictures = {t->shape.dims[0], t->shape.dims[1], t->shape.dims[2],
                                  t->array.data};
    const df_latent_size size = df_encoded_size(pictures);
    DF_TRY(df_video_vae_open(&b->model, NULL, &b->arena, &vae, b->setting.err));
    DF_TRY(add_result(b, DF_SHAPE(DF_VAE_MOMENTS, size.frames, size.height, size.width), &moments));
    TIMED(b, df_encode_moments(&b->setting, vae, pictures, moments));
    return DF_OK;
}

static const struct {
    const char *name;
    df_status (*run)(bench *b);
} stages[] = {
    {"encode-text", encode_text},   {"decode-audio", decode_audio}, {"encode-audio", encode_audio},
    {"decode-video", decode_video}, {"encode-video", encode_video},
};

static df_status set_precision(bench *b, const char *name)
{
    static const char *const names[] = {[DF_PRECISION_AUTO] = "auto",
                                        [DF_PRECISION_F32] = "f32",
                                        [DF_PRECISION_NATIVE] = "native",
                                        [DF_PRECISION_BF16] = "bf16"};
    for (size_t i = 0; i < DF_COUNT(names); i++) {
        if (strcmp(name, names[i]) != 0)
            continue;
        b->setting.engine.compile.precision = (df_precision)i;
        return DF_OK;
    }
    return df_bad_input(b->setting.err, "the precision is auto, f32, native or bf16, not %s", name);
}

static df_status run(bench *b, int argc, char **argv)
{
    df_error *err = b->setting.err;
    for (size_t i = 0; argc == 6 && i < DF_COUNT(stages); i++) {
        if (strcmp(argv[1], stages[i].name) != 0)
            continue;
        DF_TRY(set_precision(b, argv[5]));
        DF_TRY(df_device_open("cpu", 0, &b->setting.device, err));
        DF_TRY(df_checkpoint_open(argv[2], NULL, &b->model, err));
        DF_TRY(df_checkpoint_open(argv[3], NULL, &b->input, err));
        DF_TRY(stages[i].run(b));
        return df_writer_save_as(&b->results, argv[4], NULL, err);
    }
    return df_bad_input(err, "usage: time_stage STAGE MODEL INPUT OUTPUT PRECISION");
}

int main(int argc, char **argv)
{
    df_error err;
    df_cost cost = {0};
    bench b = {{.engine.compile.fusions = DF_FUSE_ALL, .cost = &cost, .err = &err}};
    const df_status status = run(&b, argc, argv);
    if (status == DF_OK)
        printf("{\"seconds\": %g, \"planned_bytes\": %" PRId64 ", \"operations\": %g}\n", b.seconds,
               cost.host_bytes, cost.operations);
    else
        fprintf(stderr, "%s\n", err.message);
    df_writer_free(&b.results);
    df_arena_free(&b.arena);
    df_checkpoint_close(&b.input);
    df_checkpoint_close(&b.model);
    df_device_close(b.setting.device);
    return (int)status;
}
