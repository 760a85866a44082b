#include "stages/preview/previewer.h"

#include <string.h>

#include "graph/build.h"
#include "stages/preview/projection.h"

#define MEMORY_ALIGNMENT 64 /* values, as an array of its own would have */

/* The first of every five latent frames stands for one frame, which is the last of taeh3's four. */
static int64_t frames_of(int64_t latent_frame)
{
    return latent_frame % 5 ? DF_TAEH3_FRAMES : 1;
}

static int64_t frame_values(const df_previewer *p)
{
    return p->shape.height * p->shape.width * 3;
}

static int64_t frame_bytes(const df_previewer *p)
{
    return frame_values(p) * (p->raw ? (int64_t)sizeof(float) : 1);
}

static int shrink_for(const df_previewer *p)
{
    const int64_t side = df_max(p->size.height, p->size.width) * DF_PIXELS_PER_LATENT;
    int shrink = p->model ? 1 : DF_PIXELS_PER_LATENT;
    while (shrink < DF_PIXELS_PER_LATENT && side / shrink > DF_PREVIEW_SIDE)
        shrink *= 2;
    return shrink;
}

static int64_t memory_room(const df_previewer *p, int index)
{
    return df_round_up(df_taeh3_memory_count(p->model, &p->problem, index), MEMORY_ALIGNMENT);
}

static df_status add_memories(df_previewer *p, int64_t runs)
{
    int64_t count = 0;
    for (int i = 0; i < DF_TAEH3_MEMORIES; i++)
        count += memory_room(p, i);
    for (size_t i = 0; i < DF_COUNT(p->memories); i++)
        df_stage_reserve(p->stage, DF_F32, count, &p->memories[i]);
    df_graph g = df_graph_new(NULL, 0);
    df_graph_output(&g, df_copy(&g, df_broadcast(&g, df_constant(&g, 0), DF_SHAPE(count)), false));
    return df_stage_add_graph(p->stage, &g, runs, &p->forget);
}

static df_status add_taeh3(df_previewer *p, int64_t runs)
{
    df_stage *stage = p->stage;
    df_graph graph = df_graph_new(p->model->weights, DF_TAEH3_WEIGHTS);
    df_build_taeh3(&graph, &p->problem);
    DF_TRY(df_stage_add_graph(stage, &graph, runs * p->size.frames, &p->decode));
    df_stage_reserve(stage, DF_F32, p->size.height * p->size.width * DF_VIDEO_CHANNELS, &p->latent);
    df_stage_reserve_host(stage, p->latent.count, &p->staging);
    df_stage_reserve(stage, p->raw ? DF_F32 : DF_U8, p->problem.frames * frame_values(p),
                     &p->frames);
    return add_memories(p, runs);
}

df_status df_previewer_add(df_previewer *p, df_stage *stage, int64_t runs)
{
    const int shrink = shrink_for(p);
    p->stage = stage;
    p->problem = (df_taeh3_problem){p->size.height, p->size.width, shrink,
                                    p->size.frames > 1 ? DF_TAEH3_FRAMES : 1, p->raw};
    p->shape = (df_pictures){df_pixel_frames(p->size.frames),
                             p->size.height * DF_PIXELS_PER_LATENT / shrink,
                             p->size.width * DF_PIXELS_PER_LATENT / shrink};
    df_stage_reserve_host(stage, p->shape.count * frame_bytes(p), &p->pixels);
    return p->model ? add_taeh3(p, runs) : DF_OK;
}

static df_status decode_frame(df_previewer *p, const float *latents, int64_t frame, uint8_t *out)
{
    df_stage *stage = p->stage;
    const int64_t cells = p->size.height * p->size.width, kept = frames_of(frame) * frame_values(p);
    for (int64_t i = 0; i < cells; i++)
        for (int64_t c = 0; c < DF_VIDEO_CHANNELS; c++)
            p->staging[i * DF_VIDEO_CHANNELS + c] =
                latents[(c * p->size.frames + frame) * cells + i];
    DF_TRY(df_stage_upload(stage, p->latent, p->staging));
    if (frame == 0)
        DF_TRY(
            df_stage_run(stage, (df_block_call){&p->forget, NULL, p->memories, &df_no_hooks}, 0));

    df_device_array inputs[1 + DF_TAEH3_MEMORIES] = {p->latent};
    df_device_array outputs[1 + DF_TAEH3_MEMORIES] = {p->frames};
    for (int64_t i = 0, at = 0; i < DF_TAEH3_MEMORIES; i++) {
        const int64_t room = memory_room(p, (int)i);
        inputs[1 + i] = df_device_slice(p->memories[frame % 2], at, room);
        outputs[1 + i] = df_device_slice(p->memories[1 - frame % 2], at, room);
        at += room;
    }
    DF_TRY(df_stage_run(stage, (df_block_call){&p->decode, inputs, outputs, &df_no_hooks}, 0));
    DF_TRY(df_stage_download(stage, out, df_device_slice(p->frames, p->frames.count - kept, kept)));
    /* The stage's progress stands still, but its observer can cancel. */
    return df_report_progress(stage->context.observer, stage->progress, stage->context.err);
}

static void project_frame(const df_previewer *p, const float *latents, int64_t frame, uint8_t *out)
{
    const int64_t cells = p->size.height * p->size.width;
    df_project_latents(latents + frame * cells, p->size.frames * cells, cells, out);
    for (int64_t i = 1; i < frames_of(frame); i++)
        memcpy(out + i * frame_bytes(p), out, (size_t)frame_bytes(p));
}

df_status df_previewer_run(df_previewer *p, const float *latents)
{
    uint8_t *out = p->pixels;
    for (int64_t f = 0; f < p->size.frames; out += frames_of(f++) * frame_bytes(p)) {
        if (p->model)
            DF_TRY(decode_frame(p, latents, f, out));
        else
            project_frame(p, latents, f, out);
    }
    return DF_OK;
}
