/* What the audio VAE's two stages share: a pair of its parts on an engine, and windows. */
#ifndef DF_STAGES_AUDIO_WINDOWS_H
#define DF_STAGES_AUDIO_WINDOWS_H

#include "stages/audio/codec.h"

#define DF_STEREO 2

/* Windows of one size that cover `length` latents. Each is right but for `reach` latents at those
 * of its ends that are not the signal's. */
typedef struct df_windows {
    int64_t length, reach;
    int64_t count, size;
} df_windows;

/* The fewest of at most `most`, unless the reach would leave too little of that. */
df_windows df_windows_over(int64_t length, int64_t reach, int64_t most);

/* A window starts at `start`, and is the one that gives latents [first, end). */
typedef struct df_excerpt {
    int64_t start, first, end;
} df_excerpt;

df_excerpt df_windows_at(const df_windows *windows, int64_t index);

typedef struct df_audio_runner {
    const df_stage_context *setting;
    const df_audio_vae *vae;
    df_engine engine;
    df_meter meter;
    struct df_audio_program {
        const df_program *program; /* NULL for a part that the stage does not use */
        df_weight *weights;
        float *derived;
    } parts[DF_AUDIO_PARTS];
} df_audio_runner;

/* Close it with df_engine_close. */
void df_audio_runner_open(const df_stage_context *setting, const df_audio_vae *vae,
                          const char *stage, df_audio_runner *out);
/* Compiles a part for `length` latents, to be run `runs` times. */
df_status df_audio_runner_add(df_audio_runner *runner, df_audio_part part, int64_t length,
                              int64_t runs);
/* df_stage_fit, and then the derived weights unless only planning. */
df_status df_audio_runner_fit(df_audio_runner *runner);
df_status df_audio_runner_run(df_audio_runner *runner, df_audio_part part, void *in, void *out);

/* The index of the first NaN or infinity, or -1. */
static inline int64_t df_audio_non_finite(const float *values, int64_t count)
{
    return df_array_find_non_finite((df_array){values, DF_F32, count});
}

#endif
