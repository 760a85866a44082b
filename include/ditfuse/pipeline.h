/* A pipeline that stays loaded: open the models once, and make any number of clips.
 *
 * It owns the device, the opened models and their weights on a GPU. Any thread may call it, and
 * calls run one after another. Pipelines on one GPU take turns too, and each gives up as much of
 * its weights as another needs. A callback must not call a pipeline. `observer`, `report` and ranks
 * are as in ditfuse/tasks.h. */
#ifndef DITFUSE_PIPELINE_H
#define DITFUSE_PIPELINE_H

#include "ditfuse/media.h"
#include "ditfuse/observer.h"
#include "ditfuse/options.h"

typedef struct df_pipeline df_pipeline;

/* Fields that are 0 or NULL are left to `options`, then to the pipeline's, then to the defaults. */
typedef struct df_clip_settings {
    size_t size;        /* sizeof(df_clip_settings); later versions may add fields at the end */
    const char *prompt; /* UTF-8 */
    uint64_t seed;
    int64_t width, height, frames;
    double seconds; /* in place of `frames` */
    int steps;
    df_source first_frame, last_frame;
    const df_reference *references;
    int reference_count;
    const df_options *options; /* made for DF_TASK_CLIP */
    df_source extend;          /* the film to go on from: a file, or its frames and any sound */
    const char *const *window_prompts; /* one for each window, in place of `prompt` */
    int window_prompt_count;
    df_preview_callback preview;
    /* As the options of these names. A mask is one picture, or one for each frame. */
    df_source audio, video, mask;
    const df_guide *guides;
    int guide_count;
} df_clip_settings;

/* Made by the library; later versions may add fields at the end. */
typedef struct df_clip_info {
    int64_t width, height, frames;
    int64_t samples;       /* at DF_SAMPLE_RATE */
    const float *waveform; /* [2, samples], left first, within [-1, 1] */
    /* JSON text. A media file carries only the label, which without "embed-settings" is a version
     * and a digest. A .safetensors carries both. */
    const char *settings, *label;
} df_clip_info;

/* Where a clip goes: to a file, to callbacks, or to both. What a callback is given lasts until it
 * returns, and returning false stops the clip with DF_CANCELLED. Frames come while later ones are
 * still decoded, so they are a whole clip only once the call has returned DF_OK. */
typedef struct df_sink {
    /* As df_generate's output. Only with a path is the sampler's state saved. With callbacks, a
     * clip that is there already is made again. */
    const char *path;
    void *user;
    bool (*begin)(void *user, const df_clip_info *info);
    bool (*frame)(void *user, int64_t index, const uint8_t *rgb); /* [height, width, 3] */
} df_sink;

/* Finds H3's parts in the folder `models`, which may be NULL if options name them all, checks their
 * headers and opens the device. `options` are made for DF_TASK_PIPELINE, or NULL, and are copied.
 * Weights are read when a clip first needs them. */
DF_API df_status df_pipeline_open(const char *models, const df_options *options,
                                  const df_observer *observer, df_pipeline **out, df_error *err);

/* The same, for a pipeline whose clips are all dry runs, so that a server can check requests while
 * another pipeline works. It does not wait for the GPU, and it plans with the memory that was free
 * when it was opened. Its first plan measures the device, so make that one before the work starts.
 */
DF_API df_status df_pipeline_open_planner(const char *models, const df_options *options,
                                          const df_observer *observer, df_pipeline **out,
                                          df_error *err);

/* The clip has the bytes that df_generate gives for the same settings. After a failure or a
 * cancellation the pipeline can go on to other clips. `sink` may be NULL with "dry-run". */
DF_API df_status df_pipeline_generate(df_pipeline *pipeline, const df_clip_settings *clip,
                                      const df_sink *sink, const df_observer *observer,
                                      char **report, df_error *err);

/* Gives the weights' GPU memory back. The next clip loads them again. */
DF_API df_status df_pipeline_release(df_pipeline *pipeline, df_error *err);

/* No other call on it may be running. Accepts NULL. */
DF_API void df_pipeline_close(df_pipeline *pipeline);

/* Writes a clip that a sink has collected, as a sink's `path` would have. `rgb` is
 * [frames, height, width, 3]. A file with another label is replaced only with `overwrite`. */
DF_API df_status df_clip_save(const char *path, const df_clip_info *info, const uint8_t *rgb,
                              bool overwrite, df_error *err);
/* The same at `quality`, a word of the option of that name. NULL is the quality in its label. */
DF_API df_status df_clip_save_at(const char *path, const df_clip_info *info, const uint8_t *rgb,
                                 const char *quality, bool overwrite, df_error *err);

#endif
