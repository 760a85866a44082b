/* Requests made from a seed. */
#include "models/dit/request.h"

static int64_t video_values(const df_media *media)
{
    return DF_VIDEO_CHANNELS * media->size.frames * media->size.height * media->size.width;
}

int64_t df_media_values(const df_media *media, df_stream stream)
{
    return stream == DF_STREAM_VIDEO ? video_values(media)
                                     : media->audio_length * 2 * DF_AUDIO_CHANNELS;
}

static int64_t target_values(const df_request *request)
{
    return video_values(&request->target) + df_media_values(&request->target, DF_STREAM_AUDIO);
}

/* Of a stream's conditions, those that are mixed with noise. */
static int64_t noisy_values(const df_request *request, df_stream stream)
{
    int64_t values = 0;
    if (stream == DF_STREAM_AUDIO && df_request_strength(request, stream) == 1)
        return 0;
    for (int i = 0; i < request->condition_count; i++)
        values += df_media_values(&request->conditions[i].media, stream);
    return values;
}

int64_t df_request_noise_words(const df_request *request)
{
    return target_values(request) + noisy_values(request, DF_STREAM_VIDEO) +
           noisy_values(request, DF_STREAM_AUDIO);
}

int64_t df_request_words(const df_request *request)
{
    return request->text_tokens * (request->text_dim + 1) + df_request_noise_words(request);
}

static df_array take(float **memory, df_dtype dtype, int64_t count)
{
    const df_array array = {count ? *memory : NULL, dtype, count};
    *memory += count;
    return array;
}

typedef enum draw_form {
    AS_LATENTS,
    AS_ROWS,
    CHANNELS_FIRST /* of audio: [32, 2, L] */
} draw_form;

/* Draws a stream of `media` in that form, and keeps it as latents. */
static df_array draw(df_torch_random *random, const df_media *media, df_stream stream,
                     draw_form form, float **memory)
{
    enum { GROUP = 16 }; /* torch makes so many at a time */
    const int64_t count = df_media_values(media, stream), rows = 2 * media->audio_length;
    const int64_t width = stream == DF_STREAM_VIDEO ? DF_PATCH_VALUES : DF_AUDIO_CHANNELS;
    float values[GROUP];
    if (form == AS_LATENTS)
        df_torch_randn(random, *memory, count);
    for (int64_t i = 0; form != AS_LATENTS && i < count; i++) {
        if (i % GROUP == 0)
            df_torch_randn(random, values, GROUP);
        const int64_t at = form == AS_ROWS ? df_latent_index(media, stream, i / width, i % width)
                                           : df_latent_index(media, stream, i % rows, i / rows);
        (*memory)[at] = values[i % GROUP];
    }
    return take(memory, DF_F32, count);
}

/* ComfyUI starts a generator for each condition: at the seed for video, and the next for audio. */
static df_array draw_apart(uint64_t seed, const df_media *media, df_stream stream, float **memory)
{
    df_torch_random random;
    df_torch_seed(&random, stream == DF_STREAM_VIDEO ? seed : seed + 1);
    return draw(&random, media, stream, AS_ROWS, memory);
}

/* diffusers draws the visual conditions first, and never mixes noise into audio. */
float *df_request_draw_noise(df_request *request, uint64_t seed, float *memory)
{
    const bool comfyui = request->noise_order == DF_NOISE_COMFYUI;
    df_torch_random random;
    df_torch_seed(&random, seed);
    request->seed = seed;
    for (int place = 0; place < request->condition_count; place++) {
        df_media *m = &request->conditions[df_request_packed(request, place)].media;
        m->video_noise = comfyui ? draw_apart(seed, m, DF_STREAM_VIDEO, &memory)
                                 : draw(&random, m, DF_STREAM_VIDEO, AS_LATENTS, &memory);
        if (noisy_values(request, DF_STREAM_AUDIO))
            m->audio_noise = draw_apart(seed, m, DF_STREAM_AUDIO, &memory);
    }
    df_media *target = &request->target;
    target->video = draw(&random, target, DF_STREAM_VIDEO, AS_LATENTS, &memory);
    target->audio =
        draw(&random, target, DF_STREAM_AUDIO, comfyui ? CHANNELS_FIRST : AS_ROWS, &memory);
    return memory;
}

void df_request_resume_noise(const df_request *request, int steps, df_torch_random *out)
{
    const int64_t conditions =
        request->noise_order == DF_NOISE_COMFYUI ? 0 : noisy_values(request, DF_STREAM_VIDEO);
    df_torch_seed(out, request->seed);
    df_torch_skip(out, conditions + (1 + steps) * target_values(request));
}

void df_request_randomise(df_request *request, uint64_t seed, float *memory)
{
    const int64_t tokens = request->text_tokens;
    df_random random = {seed};
    memory = df_request_draw_noise(request, seed, memory);
    df_random_floats(&random, 0, 1, memory, tokens * request->text_dim);
    request->conditioning = take(&memory, DF_F32, tokens * request->text_dim);
    for (int64_t i = 0; i < tokens; i++)
        ((int32_t *)memory)[i] = DF_TAG_TEXT;
    request->text_tags = take(&memory, DF_I32, tokens);
}

static void add(df_writer *writer, const char *name, df_shape shape, df_array array)
{
    if (array.count)
        df_writer_add(writer, name, array.dtype, shape, array.data);
}

static void add_latents(df_writer *writer, df_text name, df_shape shape, df_array clean,
                        df_array noise)
{
    add(writer, name.text, shape, clean);
    add(writer, df_format("%s_noise", name.text).text, shape, noise);
}

/* `number` counts the guides, or the references, before it. */
static void add_condition(df_writer *writer, const df_condition *c, int number)
{
    static const char *const visuals[] = {[DF_CONDITION_FIRST_FRAME] = "first_frame",
                                          [DF_CONDITION_LAST_FRAME] = "last_frame",
                                          [DF_CONDITION_IMAGE] = "image",
                                          [DF_CONDITION_CLIP] = "video",
                                          [DF_CONDITION_GUIDE] = "video"};
    const df_media *m = &c->media;
    const df_text stem =
        c->kind <= DF_CONDITION_LAST_FRAME
            ? (df_text){""}
            : df_format("%s.%d.", df_is_reference(c->kind) ? "ref" : "guide", number);
    add_latents(writer, df_format("%s%s", stem.text, visuals[c->kind]), df_video_shape(m->size),
                m->video, m->video_noise);
    add_latents(writer, df_format("%saudio", stem.text), df_audio_shape(m->audio_length), m->audio,
                m->audio_noise);
    if (c->kind == DF_CONDITION_GUIDE)
        df_writer_add(writer, df_format("%sframe", stem.text).text, DF_I64, DF_SHAPE(1), &c->frame);
}

void df_request_write(const df_request *request, df_writer *writer)
{
    const df_media *target = &request->target;
    add(writer, "conditioning", DF_SHAPE(request->text_tokens, request->text_dim),
        request->conditioning);
    add(writer, "text_tags", DF_SHAPE(request->text_tokens), request->text_tags);
    add(writer, "video_noise", df_video_shape(target->size), target->video);
    add(writer, "audio_noise", df_audio_shape(target->audio_length), target->audio);
    add(writer, "source_video", df_video_shape(target->size), request->source.video);
    add(writer, "source_audio", df_audio_shape(target->audio_length), request->source.audio);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        add(writer, df_format("%s_mask", df_stream_name(s)).text,
            df_mask_shape(s, target->size, target->audio_length), request->masks[s].values);
    for (int i = 0, guides = 0, references = 0; i < request->condition_count; i++) {
        const df_condition *c = &request->conditions[i];
        add_condition(writer, c, df_is_reference(c->kind) ? references : guides);
        references += df_is_reference(c->kind);
        guides += c->kind == DF_CONDITION_GUIDE;
    }
    if (request->strengths[DF_STREAM_VIDEO] > 0)
        df_writer_add(writer, "condition_strengths", DF_F32, DF_SHAPE(DF_STREAM_COUNT),
                      request->strengths);
}
