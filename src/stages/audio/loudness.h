/* Lowering a sound whose standard deviation, over both channels together, is above a limit. */
#ifndef DF_STAGES_AUDIO_LOUDNESS_H
#define DF_STAGES_AUDIO_LOUDNESS_H

#include "base/error.h"

/* Zeroed, it has heard nothing. */
typedef struct df_loudness {
    int64_t count;
    double sum, squares;
} df_loudness;

/* The samples may come in any pieces. */
void df_loudness_add(df_loudness *loudness, const float *values, int64_t count);
/* What brings them to a deviation of at most `limit`: 1 if they have that, or the limit is 0.
 * Says so if it is more. */
float df_loudness_divisor(const df_loudness *loudness, double limit, const df_observer *observer);
/* Divides a whole sound by that. */
void df_loudness_limit(float *values, int64_t count, double limit, const df_observer *observer);

#endif
