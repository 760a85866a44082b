/* The one sequence that the DiT attends over: text | conditions | target audio | target video. */
#ifndef DF_MODELS_DIT_PACKING_H
#define DF_MODELS_DIT_PACKING_H

#include "base/team.h"
#include "graph/tiling.h"
#include "models/dit/request.h"
#include "models/dit/sampler.h"

typedef enum df_segment_kind {
    DF_SEGMENT_TEXT,
    DF_SEGMENT_CONDITION_VIDEO,
    DF_SEGMENT_CONDITION_AUDIO,
    DF_SEGMENT_AUDIO,
    DF_SEGMENT_VIDEO
} df_segment_kind;

typedef struct df_segment {
    df_segment_kind kind;
    int64_t first, rows;
    int64_t source; /* its first row among all rows of its own modality */
    const df_media *media;
    double origin;         /* on the time axis */
    df_latent_size canvas; /* whose grid gives the other two axes */
    int timestep;          /* which of a step's timesteps it runs at */
} df_segment;

/* Video, audio, visual conditions, audio conditions. */
#define DF_MAX_TIMESTEPS 4

typedef struct df_packing {
    const df_request *request;
    df_segment segments[3 + 2 * DF_MAX_CONDITIONS];
    int segment_count;
    int64_t rows;
    /* Rows of each stream, conditions included. The target's come last. */
    int64_t stream_rows[DF_STREAM_COUNT], target_rows[DF_STREAM_COUNT];
    df_segment_kind timestep_kinds[DF_MAX_TIMESTEPS];
    int timestep_count;
    /* Those are followed by a timestep for each level of the streams' masks, starting here. */
    int mask_timesteps[DF_STREAM_COUNT];
    df_tiling tiling; /* VSA's */
} df_packing;

/* Needs only the request's sizes. `request` must outlive the result. */
df_status df_packing_make(const df_request *request, df_packing *out, df_error *err);
/* The rows before the target's video. */
static inline int64_t df_packing_prefix_rows(const df_packing *packing)
{
    return packing->rows - packing->target_rows[DF_STREAM_VIDEO];
}

/* Where a stream of the target lies in the sequence. */
static inline df_range df_packing_target(const df_packing *packing, df_stream stream)
{
    const int64_t rows = packing->target_rows[stream], video = df_packing_prefix_rows(packing);
    return (df_range){stream == DF_STREAM_VIDEO ? video : video - rows, rows};
}

const char *df_segment_name(df_segment_kind kind);
/* The values in a row of a stream. */
int64_t df_stream_width(df_stream stream);

/* A segment's row's (time, height, width) position, and its tag. */
void df_segment_position(const df_segment *segment, int64_t row, float out[3]);
int df_segment_tag(const df_packing *packing, const df_segment *segment, int64_t row);

/* Each is [rows, DF_ROPE_PAIRS]. */
void df_packing_rope(const df_packing *packing, float *cosines, float *sines);
/* For each row: where it lies in text | video stream | audio stream; which of the step's
 * timesteps it has; and its row in a modulation table [timesteps * tags, ...]. */
void df_packing_indices(const df_packing *packing, int32_t *sources, int32_t *timesteps,
                        int32_t *modulation);
/* The `timestep_count` timesteps of a step: 0 is noise and 1 is clean. */
void df_packing_timesteps(const df_packing *packing, const df_sigmas *sigmas, int step, float *out);

/* Fills [stream_rows, width] from the request's latents. */
void df_packing_read(const df_packing *packing, df_stream stream, float *rows);
/* Turns latents of the target's size into [target_rows, width]. */
void df_packing_pack(const df_packing *packing, df_stream stream, df_array latents, float *rows);
/* Turns the target's [target_rows, width] back into latents. */
void df_packing_unpack(const df_packing *packing, df_stream stream, const float *rows,
                       float *latents);

#endif
