/* The sound of a long clip. It lies in a scratch file, and is read through a mapping, so that it is
 * one array to those who read it and yet takes none of the process's memory. */
#ifndef DF_PIPELINE_LONG_WAVEFORM_H
#define DF_PIPELINE_LONG_WAVEFORM_H

#include "base/output.h"
#include "stages/audio/loudness.h"

/* Zeroed, it is closed. */
typedef struct df_long_waveform {
    df_output file;
    df_mapping mapping;
    df_loudness loudness; /* of what was written */
} df_long_waveform;

/* With room for [2, samples], on the disk of the file `near` if that is not NULL. Close `out` after
 * a failure too. */
df_status df_long_waveform_open(const char *near, int64_t samples, df_long_waveform *out,
                                df_error *err);
/* A df_sample_sink. */
df_status df_long_waveform_write(void *waveform, int64_t first, const float *values, int64_t count,
                                 df_error *err);
/* df_loudness_limit, once all is written. */
df_status df_long_waveform_limit(df_long_waveform *waveform, double limit,
                                 const df_observer *observer, df_error *err);
/* Once all is written. `*out` may only be read, and lasts until it is closed. */
df_status df_long_waveform_finish(df_long_waveform *waveform, float **out, df_error *err);
void df_long_waveform_close(df_long_waveform *waveform);

#endif
