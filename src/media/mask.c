#include "media/mask.h"

#include <math.h>

#include "models/geometry.h"

enum {
    SIDE = DF_PIXELS_PER_LATENT,
    HALF = 128,
    /* Video's black and white, 16 and 235, and the noise of a lossy codec lie beyond these. */
    DARKEST_GREY = 24,
    LIGHTEST_GREY = 231,
    SPREAD = 64, /* values closer than this are one shade, and neither an edge nor a colour */
    TINT = 8,    /* channels closer than this are a grey */
    /* Each level costs a table of modulation in every step. */
    SOFT_LEVELS = 16
};

/* The largest and the smallest of red, green and blue, over black. */
typedef struct pixel {
    int high, alpha, low;
} pixel;

static pixel pixel_at(const df_mask_pictures *m, int64_t index)
{
    const uint8_t *p = m->pictures.rgb + 3 * index;
    if (m->keeps_alpha)
        return (pixel){p[0], p[1], p[2]};
    return (pixel){(int)df_max(df_max(p[0], p[1]), p[2]), 255,
                   (int)df_min(df_min(p[0], p[1]), p[2])};
}

/* Of the pixels that are mostly opaque, but for the first two counts. */
typedef struct census {
    int64_t transparent, painted, visible, white, black, grey, coloured;
    int64_t opaque, opaque_white; /* of those that are wholly so */
    double sum, squares;          /* of their brightness */
} census;

static census count_pixels(const df_mask_pictures *m)
{
    census c = {0};
    for (int64_t i = 0; i < m->pictures.count * m->pictures.height * m->pictures.width; i++) {
        const pixel p = pixel_at(m, i);
        c.transparent += p.alpha <= LIGHTEST_GREY;
        c.painted += p.alpha >= DARKEST_GREY;
        if (p.alpha < HALF)
            continue;
        const int high = p.high * 255 / p.alpha, low = p.low * 255 / p.alpha;
        const double brightness = (high + low) / 2.0;
        c.visible++;
        c.white += low >= 255 - SPREAD;
        c.black += high < SPREAD;
        c.grey += high - low < TINT;
        c.coloured += high - low >= SPREAD;
        c.opaque += p.alpha > LIGHTEST_GREY;
        c.opaque_white += p.alpha > LIGHTEST_GREY && low >= 255 - SPREAD;
        c.sum += brightness;
        c.squares += brightness * brightness;
    }
    return c;
}

static bool is_nearly_all(int64_t part, const census *c)
{
    return 100 * part >= 98 * c->visible;
}

static df_status refuse_doubt(df_fitter f, const char *beside)
{
    return df_bad_input(f.err,
                        "%s: has transparent parts beside %s, so it is not clear what is to be "
                        "regenerated; save it without transparency, as white (regenerate) on "
                        "black (keep)",
                        f.name, beside);
}

/* White strokes on nothing are a mask over black. A picture with holes, or black with holes, is how
 * ComfyUI marks what to regenerate. Strokes of another shade could be either, and only its colours
 * tell a picture from strokes of several shades. */
static df_status read_transparency(df_fitter f, const census *c, df_mask_reading *out)
{
    if (c->painted && !c->visible)
        return refuse_doubt(f, "nothing that is even half opaque");
    out->is_blank = !c->painted;
    out->by_holes = is_nearly_all(c->black, c);
    if (out->by_holes)
        return DF_OK;
    const double mean = c->sum / (double)c->visible;
    const bool is_flat = c->squares / (double)c->visible - mean * mean < 8 * 8;
    if (is_flat)
        return mean > LIGHTEST_GREY ? DF_OK : refuse_doubt(f, "one flat colour");
    /* Edges fade to grey in a file whose alpha is premultiplied, or that was scaled. */
    if (is_nearly_all(c->grey, c) && c->opaque && 100 * c->opaque_white >= 98 * c->opaque)
        return DF_OK;
    if (c->black && is_nearly_all(c->white + c->black, c))
        return refuse_doubt(f, "both black and white");
    if (is_nearly_all(c->grey, c))
        return refuse_doubt(f, "shades of grey");
    out->by_holes = true;
    return DF_OK;
}

typedef struct cell {
    int least, most, mean;
} cell;

/* `index` counts the cells of all pictures. */
static cell cell_at(const df_mask_pictures *m, df_mask_reading reading, int64_t index)
{
    const int64_t width = m->pictures.width, across = width / SIDE;
    const int64_t corner = (index / across * width + index % across) * SIDE;
    cell c = {255};
    for (int i = 0; i < SIDE * SIDE; i++) {
        const pixel p = pixel_at(m, corner + i / SIDE * width + i % SIDE);
        const int value = reading.by_holes ? 255 - p.alpha : p.high;
        c = (cell){(int)df_min(c.least, value), (int)df_max(c.most, value), c.mean + value};
    }
    c.mean = (c.mean + SIDE * SIDE / 2) / (SIDE * SIDE);
    return c;
}

static int64_t cells_of_picture(const df_mask_pictures *m)
{
    return m->pictures.height / SIDE * (m->pictures.width / SIDE);
}

df_status df_mask_examine(df_fitter f, df_mask_pictures mask, df_mask_reading *out)
{
    const census c = count_pixels(&mask);
    *out = (df_mask_reading){0};
    if (c.transparent)
        DF_TRY(read_transparency(f, &c, out));
    else if (1000 * c.coloured > c.visible)
        return df_bad_input(f.err,
                            "%s: is in colour, but a mask is white where the film is regenerated "
                            "and black where it is kept",
                            f.name);
    for (int64_t i = 0; i < mask.pictures.count * cells_of_picture(&mask) && !out->is_soft; i++) {
        const cell one = cell_at(&mask, *out, i);
        out->is_soft =
            one.mean >= DARKEST_GREY && one.mean <= LIGHTEST_GREY && one.most - one.least < SPREAD;
    }
    return DF_OK;
}

static float value_of(cell c, df_mask_reading reading)
{
    if (!reading.is_soft)
        return c.most >= HALF ? 1.0f : 0.0f;
    if (c.mean < DARKEST_GREY || c.mean > LIGHTEST_GREY)
        return c.mean >= HALF ? 1.0f : 0.0f;
    return roundf((float)c.mean / 255 * SOFT_LEVELS) / SOFT_LEVELS;
}

void df_mask_cells(df_mask_pictures mask, df_mask_reading reading, int64_t latent_frames,
                   float *cells)
{
    const int64_t each = cells_of_picture(&mask), last = mask.pictures.count - 1;
    for (int64_t t = 0; t < latent_frames; t++) {
        const int64_t first = df_min(df_pixel_frames(t), last),
                      final = df_min(df_pixel_frames(t + 1) - 1, last);
        for (int64_t i = 0; i < each; i++, cells++) {
            *cells = 0;
            for (int64_t frame = first; frame <= final; frame++)
                *cells =
                    fmaxf(*cells, value_of(cell_at(&mask, reading, frame * each + i), reading));
        }
    }
}
