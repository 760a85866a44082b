/* Cutting a long signal into overlapping windows of one size. */
#ifndef DF_STAGES_AUDIO_WINDOWS_H
#define DF_STAGES_AUDIO_WINDOWS_H

#include "base/common.h"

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

#endif
