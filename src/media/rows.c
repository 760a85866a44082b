#include "media/rows.h"

df_status df_rows_open(df_pixel_layout layout, const df_colour_profile *profile, df_scaling scaling,
                       df_arena *arena, df_rows *out, df_error *err)
{
    *out = (df_rows){layout,
                     profile,
                     scaling.from_width,
                     df_scaler_new(scaling, arena),
                     df_arena_new(arena, uint8_t, 3 * scaling.from_width),
                     scaling.keeps_alpha};
    return out->scaler && out->rgb ? DF_OK : df_out_of_memory(err);
}

int64_t df_rows_bytes(df_scaling scaling)
{
    return df_scaler_bytes(scaling) + 3 * scaling.from_width;
}

static uint8_t times(int a, int b)
{
    return (uint8_t)((a * b + 127) / 255);
}

/* As in Pillow, 16-bit samples keep their high byte. */
static const uint8_t *high_bytes(df_pixel_layout layout, const uint8_t *row)
{
    return row + (layout.sample_bytes == 2 && !layout.big_endian);
}

static void take_colours(df_pixel_layout layout, const uint8_t *row, int64_t width, uint8_t *to)
{
    const int64_t size = layout.sample_bytes, step = layout.colours == 1 ? 0 : size;
    const uint8_t *from = high_bytes(layout, row);
    for (int64_t x = 0; x < width; x++, from += df_pixel_bytes(layout))
        for (int64_t c = 0; c < 3; c++)
            *to++ = layout.colours == 4 ? times(255 - from[c * step], 255 - from[3 * size])
                                        : from[c * step];
}

static void lay_over_white(df_pixel_layout layout, const uint8_t *row, int64_t width, uint8_t *rgb)
{
    const uint8_t *alpha = high_bytes(layout, row) + (int64_t)layout.colours * layout.sample_bytes;
    for (int64_t x = 0; x < width; x++, alpha += df_pixel_bytes(layout))
        for (int c = 0; c < 3; c++, rgb++)
            *rgb = (uint8_t)(255 - times(255 - *rgb, *alpha));
}

static void keep_alpha(df_pixel_layout layout, const uint8_t *row, int64_t width, uint8_t *rgb)
{
    const uint8_t *alphas = high_bytes(layout, row) + (int64_t)layout.colours * layout.sample_bytes;
    for (int64_t x = 0; x < width; x++, rgb += 3) {
        const uint8_t alpha =
            layout.bands > layout.colours ? alphas[x * df_pixel_bytes(layout)] : 255;
        const int64_t low = df_min(df_min(rgb[0], rgb[1]), rgb[2]);
        rgb[0] = times((int)df_max(df_max(rgb[0], rgb[1]), rgb[2]), alpha);
        rgb[1] = alpha;
        rgb[2] = times((int)low, alpha);
    }
}

void df_rows_add(const df_rows *r, const uint8_t *row)
{
    const bool is_plain = !r->profile && r->layout.bands == 3 && r->layout.colours == 3 &&
                          r->layout.sample_bytes == 1 && !r->keeps_alpha;
    if (r->profile)
        df_colour_profile_apply(r->profile, row, r->width, r->rgb);
    else if (!is_plain)
        take_colours(r->layout, row, r->width, r->rgb);
    if (r->keeps_alpha)
        keep_alpha(r->layout, row, r->width, r->rgb);
    else if (r->layout.bands > r->layout.colours)
        lay_over_white(r->layout, row, r->width, r->rgb);
    df_scaler_add_row(r->scaler, is_plain ? row : r->rgb);
}
