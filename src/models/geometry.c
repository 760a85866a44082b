#include "models/geometry.h"

#include <math.h>

void df_rope_frequencies(float out[DF_ROPE_FREQUENCIES])
{
    for (int k = 0; k < DF_ROPE_FREQUENCIES; k++)
        out[k] = (float)pow(10000, -(double)k / DF_ROPE_FREQUENCIES);
}

int64_t df_round_side(int64_t pixels)
{
    return 32 * df_max(1, llrint((double)pixels / 32));
}

void df_default_canvas(double ratio, int64_t *width, int64_t *height)
{
    const double short_side = 768, largest_area = DF_LARGEST_CANVAS_AREA;
    ratio = fmin(fmax(ratio, 0.25), 4);
    const double w = ratio >= 1 ? short_side * ratio : short_side;
    const double h = ratio >= 1 ? short_side : short_side / ratio;
    const double factor = w * h > largest_area ? sqrt(largest_area / (w * h)) : 1;
    *width = 32 * llrint(w * factor / 32);
    *height = 32 * llrint(h * factor / 32);
}

int64_t df_round_frames(int64_t frames)
{
    return df_round_up(df_max(frames - 5, 0), 17) + 5;
}

int64_t df_latent_frames(int64_t frames)
{
    return (frames - 5) / 17 * 5 + 2;
}

int64_t df_pixel_frames(int64_t latent_frames)
{
    static const int starts[] = {0, 1, 5, 9, 13};
    return 17 * (latent_frames / 5) + starts[latent_frames % 5];
}

int64_t df_audio_latents(int64_t frames)
{
    return (5 * frames + 1) / 3; /* 40 a second at 24 frames a second, rounded */
}
