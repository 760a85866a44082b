#include "models/dit/packing.h"

#include <inttypes.h>
#include <math.h>

#include "graph/attention.h"

/* The time axis counts audio latents, 40 a second; a video frame lasts this long on it. */
#define FRAME_TIME (5.0 / 3)

_Static_assert(DF_COUNT(((df_packing *)0)->segments) < DF_MAX_TILED_PARTS, "a part a segment");

const char *df_segment_name(df_segment_kind kind)
{
    static const char *const names[] = {"text", "condition_video", "condition_audio", "audio",
                                        "video"};
    return names[kind];
}

int64_t df_stream_width(df_stream stream)
{
    return stream == DF_STREAM_VIDEO ? DF_PATCH_VALUES : DF_AUDIO_CHANNELS;
}

static df_stream stream_of(df_segment_kind kind)
{
    return kind == DF_SEGMENT_AUDIO || kind == DF_SEGMENT_CONDITION_AUDIO ? DF_STREAM_AUDIO
                                                                          : DF_STREAM_VIDEO;
}

static bool is_condition(df_segment_kind kind)
{
    return kind == DF_SEGMENT_CONDITION_VIDEO || kind == DF_SEGMENT_CONDITION_AUDIO;
}

static double latent_time(int64_t frame)
{
    return FRAME_TIME * (double)df_pixel_frames(frame);
}

static int timestep_for(df_packing *p, df_segment_kind kind)
{
    if (kind == DF_SEGMENT_TEXT)
        kind = DF_SEGMENT_VIDEO;
    for (int i = 0; i < p->timestep_count; i++)
        if (p->timestep_kinds[i] == kind)
            return i;
    p->timestep_kinds[p->timestep_count] = kind;
    return p->timestep_count++;
}

static void add_segment(df_packing *p, df_segment_kind kind, const df_media *media, double origin)
{
    const df_stream stream = stream_of(kind);
    df_segment segment = {kind, p->rows, p->request->text_tokens, 0, media, origin, media->size, 0};
    if (kind != DF_SEGMENT_TEXT) {
        segment.rows =
            stream == DF_STREAM_VIDEO ? df_latent_rows(media->size) : 2 * media->audio_length;
        segment.source = p->stream_rows[stream];
        p->stream_rows[stream] += segment.rows;
    }
    if (segment.rows == 0)
        return;
    /* A soundtrack lies on its own video's grid, and audio without one on the target's. */
    if (media->size.frames == 0)
        segment.canvas = p->request->target.size;
    segment.timestep = timestep_for(p, kind);
    p->rows += segment.rows;
    p->segments[p->segment_count++] = segment;
}

/* The text, each sound and each picture are tiled on their own, but neighbouring keyframes
 * and guides' videos together. A reference's video is a region, as the target's is. */
static void add_tiles(df_packing *p)
{
    const df_request *request = p->request;
    int64_t keyframe_rows = 0;
    p->tiling = df_tiling_new(DF_VSA_BOX, DF_VSA_BOX, DF_VSA_BOX);
    for (const df_segment *s = p->segments; s < p->segments + p->segment_count; s++) {
        df_condition_kind kind =
            s->kind == DF_SEGMENT_VIDEO ? DF_CONDITION_CLIP : DF_CONDITION_IMAGE;
        for (int i = 0; i < request->condition_count; i++)
            if (s->kind == DF_SEGMENT_CONDITION_VIDEO && s->media == &request->conditions[i].media)
                kind = request->conditions[i].kind;
        if (!df_is_reference(kind)) {
            keyframe_rows += s->rows;
            continue;
        }
        df_tiling_add_prefix(&p->tiling, keyframe_rows);
        keyframe_rows = 0;
        if (kind == DF_CONDITION_CLIP)
            df_tiling_add_region(&p->tiling, s->canvas.frames, s->canvas.height / 2,
                                 s->canvas.width / 2);
        else
            df_tiling_add_prefix(&p->tiling, s->rows);
    }
}

/* How far a condition moves the clock. */
static double duration_of(const df_condition *c)
{
    if (c->kind == DF_CONDITION_CLIP)
        return fmax((double)c->media.audio_length, latent_time(c->media.size.frames));
    return c->kind == DF_CONDITION_IMAGE ? 1 : 0;
}

/* Of a keyframe or a guide, from the target's start. */
static double offset_of(const df_condition *c, const df_media *target)
{
    if (c->kind == DF_CONDITION_LAST_FRAME)
        return latent_time(target->size.frames) - FRAME_TIME;
    return c->kind == DF_CONDITION_GUIDE ? FRAME_TIME * (double)c->frame : 0;
}

df_status df_packing_make(const df_request *request, df_packing *out, df_error *err)
{
    const df_media *target = &request->target;
    *out = (df_packing){.request = request,
                        .target_rows = {df_latent_rows(target->size), 2 * target->audio_length}};
    DF_TRY(df_request_check_guides(request, err));
    add_segment(out, DF_SEGMENT_TEXT, target, 0);
    double clock = (double)request->text_tokens, start = clock;
    for (int i = 0; i < request->condition_count; i++)
        start += duration_of(&request->conditions[i]);
    for (int place = 0; place < request->condition_count; place++) {
        const df_condition *c = &request->conditions[df_request_packed(request, place)];
        if (df_is_reference(c->kind)) {
            add_segment(out, DF_SEGMENT_CONDITION_AUDIO, &c->media, clock);
            add_segment(out, DF_SEGMENT_CONDITION_VIDEO, &c->media, clock);
            clock += duration_of(c);
        } else {
            add_segment(out, DF_SEGMENT_CONDITION_VIDEO, &c->media, start + offset_of(c, target));
            add_segment(out, DF_SEGMENT_CONDITION_AUDIO, &c->media, start + offset_of(c, target));
        }
    }
    add_segment(out, DF_SEGMENT_AUDIO, target, clock);
    add_segment(out, DF_SEGMENT_VIDEO, target, clock);
    if (out->rows > DF_MAX_ROWS)
        return df_bad_input(err, "the request packs to %" PRId64 " rows; the limit is %" PRId64,
                            out->rows, DF_MAX_ROWS);
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++) {
        out->mask_timesteps[s] = out->timestep_count;
        out->timestep_count += df_mask_levels_below(&request->masks[s], DF_MASK_LEVELS);
    }
    add_tiles(out);
    return DF_OK;
}

/* The canvas is scaled to an area of 32 x 32 and centred on 16. */
static float grid_position(df_latent_size canvas, int64_t side, int64_t patch)
{
    const double root = sqrt((double)(canvas.height * canvas.width));
    return (float)(16 * (1 - (double)side / root) + 64 * (double)patch / root);
}

void df_segment_position(const df_segment *segment, int64_t row, float out[3])
{
    const df_latent_size canvas = segment->canvas;
    const int64_t across = canvas.width / 2, down = canvas.height / 2;
    out[1] = out[2] = 0;
    if (segment->kind == DF_SEGMENT_TEXT) {
        out[0] = (float)row;
    } else if (stream_of(segment->kind) == DF_STREAM_AUDIO) {
        const int64_t length = segment->rows / 2;
        out[0] = (float)(segment->origin + (double)(row % length));
        out[2] = grid_position(canvas, canvas.width, row < length ? 0 : across - 1);
    } else {
        out[0] = (float)(segment->origin + latent_time(row / (across * down)));
        out[1] = grid_position(canvas, canvas.height, row / across % down);
        out[2] = grid_position(canvas, canvas.width, row % across);
    }
}

int df_segment_tag(const df_packing *packing, const df_segment *segment, int64_t row)
{
    if (segment->kind == DF_SEGMENT_TEXT)
        return (int)df_request_tag(packing->request, row);
    return stream_of(segment->kind) == DF_STREAM_AUDIO ? DF_TAG_AUDIO : DF_TAG_VIDEO;
}

void df_packing_rope(const df_packing *packing, float *cosines, float *sines)
{
    enum { FREQUENCIES = DF_ROPE_FREQUENCIES };
    float frequencies[FREQUENCIES];
    for (int k = 0; k < FREQUENCIES; k++)
        frequencies[k] = 1.0f / (float)pow(10000, (double)k / FREQUENCIES);
    for (const df_segment *s = packing->segments; s < packing->segments + packing->segment_count;
         s++)
        for (int64_t row = 0; row < s->rows; row++) {
            float position[3];
            df_segment_position(s, row, position);
            for (int pair = 0; pair < DF_ROPE_PAIRS; pair++) {
                /* The product is rounded to float32, as it was in training. */
                const double angle = position[pair / FREQUENCIES] * frequencies[pair % FREQUENCIES];
                *cosines++ = (float)cos(angle);
                *sines++ = (float)sin(angle);
            }
        }
}

static int row_timestep(const df_packing *packing, const df_segment *segment, int64_t row)
{
    const df_stream stream = stream_of(segment->kind);
    const df_mask *mask = &packing->request->masks[stream];
    const bool is_target = segment->kind == DF_SEGMENT_VIDEO || segment->kind == DF_SEGMENT_AUDIO;
    const int level = is_target ? df_mask_row_level(mask, row) : DF_MASK_LEVELS;
    return level == DF_MASK_LEVELS
               ? segment->timestep
               : packing->mask_timesteps[stream] + df_mask_levels_below(mask, level);
}

void df_packing_indices(const df_packing *packing, int32_t *sources, int32_t *timesteps,
                        int32_t *modulation)
{
    const int64_t text = packing->request->text_tokens;
    const int64_t starts[DF_STREAM_COUNT] = {text, text + packing->stream_rows[DF_STREAM_VIDEO]};
    for (const df_segment *s = packing->segments; s < packing->segments + packing->segment_count;
         s++) {
        const int64_t source =
            s->kind == DF_SEGMENT_TEXT ? 0 : starts[stream_of(s->kind)] + s->source;
        for (int64_t row = 0; row < s->rows; row++) {
            const int timestep = row_timestep(packing, s, row);
            *sources++ = (int32_t)(source + row);
            *timesteps++ = timestep;
            *modulation++ = timestep * DF_TAG_COUNT + df_segment_tag(packing, s, row);
        }
    }
}

void df_packing_timesteps(const df_packing *packing, const df_sigmas *sigmas, int step, float *out)
{
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        df_mask_timesteps(&packing->request->masks[s], s, sigmas->values[s][step],
                          out + packing->mask_timesteps[s]);
    for (int i = 0; i < packing->mask_timesteps[0]; i++) {
        const df_segment_kind kind = packing->timestep_kinds[i];
        out[i] = 1 - sigmas->values[stream_of(kind)][step];
        if (is_condition(kind))
            out[i] = fmaxf(out[i], df_request_strength(packing->request, stream_of(kind)));
    }
}

void df_packing_read(const df_packing *packing, df_stream stream, float *rows)
{
    const int64_t width = df_stream_width(stream);
    for (const df_segment *s = packing->segments; s < packing->segments + packing->segment_count;
         s++) {
        if (s->kind == DF_SEGMENT_TEXT || stream_of(s->kind) != stream)
            continue;
        const bool is_video = stream == DF_STREAM_VIDEO;
        const df_array clean = is_video ? s->media->video : s->media->audio;
        const df_array noise = is_video ? s->media->video_noise : s->media->audio_noise;
        const float strength =
            is_condition(s->kind) ? df_request_strength(packing->request, stream) : 1;
        for (int64_t i = 0; i < s->rows * width; i++) {
            const int64_t at = df_latent_index(s->media, stream, i / width, i % width);
            float value = df_array_get(clean, at);
            if (strength < 1)
                value = strength * value + (1 - strength) * df_array_get(noise, at);
            *rows++ = value;
        }
    }
}

void df_packing_pack(const df_packing *packing, df_stream stream, df_array latents, float *rows)
{
    const int64_t width = df_stream_width(stream);
    for (int64_t i = 0; i < packing->target_rows[stream] * width; i++)
        rows[i] = df_array_get(
            latents, df_latent_index(&packing->request->target, stream, i / width, i % width));
}

void df_packing_unpack(const df_packing *packing, df_stream stream, const float *rows,
                       float *latents)
{
    const int64_t width = df_stream_width(stream);
    for (int64_t i = 0; i < packing->target_rows[stream] * width; i++)
        latents[df_latent_index(&packing->request->target, stream, i / width, i % width)] = rows[i];
}
