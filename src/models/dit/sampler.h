/* Noise schedules and samplers. Video and audio share each evaluation but have their own sigmas. */
#ifndef DF_MODELS_DIT_SAMPLER_H
#define DF_MODELS_DIT_SAMPLER_H

#include "base/common.h"

#define DF_MAX_STEPS 1000

typedef enum df_stream { DF_STREAM_VIDEO, DF_STREAM_AUDIO, DF_STREAM_COUNT } df_stream;
typedef enum df_sampler {
    DF_SAMPLER_EULER,
    DF_SAMPLER_RES_MULTISTEP,
    DF_SAMPLER_RENOISE
} df_sampler;

const char *df_stream_name(df_stream stream);

/* `steps` model evaluations need steps + 1 sigmas, of which the last is 0. */
typedef struct df_sigmas {
    int steps;
    double shifts[DF_STREAM_COUNT];
    float values[DF_STREAM_COUNT][DF_MAX_STEPS + 1];
} df_sigmas;

/* Shifting by 1/s undoes shifting by s. */
double df_shift_sigma(double base, double by);
/* Fills and returns the video's steps + 1 sigmas as ComfyUI's scheduler `simple` picks them from a
 * thousand even points. They are those of the even grid if `steps` divides 1000. */
const double *df_simple_sigmas(int steps, double video_shift, double *out);
/* Shifts an even grid from 1 to 0. If `video` is given, those steps + 1 sigmas are the video's,
 * and the audio's are those of the same points of the unshifted grid. Returns whether both
 * streams' sigmas fall at every step. */
bool df_sigmas_make(int steps, double video_shift, double audio_shift, const double *video,
                    df_sigmas *out);

/* Moves `x` from sigma `step` to the next, given the velocity there, which points to the data.
 * In `previous`, res_multistep keeps its history and renoise finds fresh noise. */
void df_sampler_step(df_sampler sampler, const df_sigmas *sigmas, int step, df_stream stream,
                     float *x, const float *velocity, float *previous, int64_t count);

#endif
