#include "stages/audio/windows.h"

df_windows df_windows_over(int64_t length, int64_t reach, int64_t most)
{
    most = df_max(most, 4 * reach);
    if (length <= most)
        return (df_windows){length, reach, 1, length};
    const int64_t inner = length - 2 * reach, count = df_div_up(inner, most - 2 * reach);
    return (df_windows){length, reach, count, df_div_up(inner, count) + 2 * reach};
}

df_excerpt df_windows_at(const df_windows *w, int64_t index)
{
    const int64_t step = w->size - 2 * w->reach;
    return (df_excerpt){df_min(index * step, w->length - w->size),
                        index == 0 ? 0 : index * step + w->reach,
                        index == w->count - 1 ? w->length : (index + 1) * step + w->reach};
}
