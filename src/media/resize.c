#include "media/resize.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#define WEIGHT_BITS 22
#define ROUNDING (1 << (WEIGHT_BITS - 1))

/* `size` pixels become `scaled`, of which the middle `kept` are computed. */
typedef struct axis {
    int64_t size, scaled, kept;
    int64_t margin; /* the stored pixels beyond `size`, at each end */
    bool reversed;  /* it is stored against its upright direction */
    int64_t step;   /* in bytes of the result, from one of its pixels to the next as stored */
    struct taps {
        int64_t first, count;
        int32_t *weights;
    } * taps; /* [kept], in stored order */
} axis;

/* Pillow's first pass is along the upright rows, which a turned picture stores as columns. */
struct df_scaler {
    axis x, y; /* along a stored row, and from row to row */
    bool turned;
    int64_t length, ring_rows; /* bytes of a row of the ring */
    uint8_t *ring;             /* the latest rows; unless turned, scaled along x */
    int32_t *sums;             /* [length] */
    uint8_t *blended;          /* [length] */
    uint8_t *corner;           /* of the result: where the first stored pixel goes */
    int64_t rows_in, rows_out;
};

static double sinc(double x)
{
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double lanczos(double x)
{
    return -3 <= x && x < 3 ? sinc(x) * sinc(x / 3) : 0;
}

static double bicubic(double x)
{
    x = fabs(x);
    if (x < 1)
        return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static double bilinear(double x)
{
    return fmax(1 - fabs(x), 0);
}

static const struct {
    double (*kernel)(double);
    double support;
} filters[] = {[DF_FILTER_LANCZOS] = {lanczos, 3},
               [DF_FILTER_BICUBIC] = {bicubic, 2},
               [DF_FILTER_BILINEAR] = {bilinear, 1}};

static double spread_of(const axis *a)
{
    return fmax((double)a->size / (double)a->scaled, 1);
}

static double support_of(const axis *a, df_filter filter)
{
    return filters[filter].support * spread_of(a);
}

static int64_t most_taps(const axis *a, df_filter filter)
{
    return df_min(2 * (int64_t)ceil(support_of(a, filter)) + 1, a->size);
}

/* For upright pixel `index`. The order of the floating-point operations is Pillow's. */
static void weigh(const axis *a, df_filter filter, int64_t index, double *exact, struct taps *t)
{
    if (a->size == a->scaled) {
        *t = (struct taps){index, 1, t->weights};
        t->weights[0] = 1 << WEIGHT_BITS;
        return;
    }
    double (*kernel)(double) = filters[filter].kernel;
    const double centre = ((double)index + 0.5) * ((double)a->size / (double)a->scaled);
    const double support = support_of(a, filter), spread = spread_of(a);
    t->first = df_max((int64_t)(centre - support + 0.5), 0);
    t->count = df_min((int64_t)(centre + support + 0.5), a->size) - t->first;
    double sum = 0;
    for (int64_t k = 0; k < t->count; k++) {
        exact[k] = kernel(((double)(t->first + k) - centre + 0.5) * (1 / spread));
        sum += exact[k];
    }
    for (int64_t k = 0; k < t->count; k++) {
        const double weight = exact[k] / sum;
        t->weights[a->reversed ? t->count - 1 - k : k] =
            (int32_t)(copysign(0.5, weight) + weight * (1 << WEIGHT_BITS));
    }
}

/* False if there is no memory. */
static bool make_taps(axis *a, df_filter filter, df_arena *arena)
{
    const int64_t most = most_taps(a, filter), offset = (a->scaled - a->kept) / 2;
    double *exact = df_arena_new(arena, double, most);
    int32_t *weights = df_arena_new(arena, int32_t, most * a->kept);
    a->taps = df_arena_new(arena, struct taps, a->kept);
    if (!exact || !weights || !a->taps)
        return false;
    for (int64_t i = 0; i < a->kept; i++) {
        struct taps *t = &a->taps[a->reversed ? a->kept - 1 - i : i];
        t->weights = weights + i * most;
        weigh(a, filter, offset + i, exact, t);
        if (a->reversed)
            t->first = a->size - t->first - t->count;
        t->first += a->margin;
    }
    return true;
}

/* Keeps about that share of the axis, in the middle. */
static void cut(axis *a, double share)
{
    const double size = (double)a->size;
    a->margin = df_min(llrint((size - size * share) / 2), (a->size - 1) / 2);
    a->size -= 2 * a->margin;
}

static void cover(const df_scaling *s, axis *across, axis *down)
{
    const double w = (double)across->size * (s->pixel_aspect > 0 ? s->pixel_aspect : 1),
                 h = (double)down->size;
    const double own = w / h, wanted = (double)s->width / (double)s->height;
    const double factor = fmax((double)s->width / w, (double)s->height / h);
    if (s->cuts_first) {
        cut(own > wanted ? across : down, own > wanted ? wanted / own : own / wanted);
        return;
    }
    across->scaled = df_max(s->width, llrint(w * factor));
    down->scaled = df_max(s->height, llrint(h * factor));
}

/* All but its arrays. */
static df_scaler lay_out(df_scaling s)
{
    assert(s.from_width > 0 && s.from_height > 0 && s.width > 0 && s.height > 0);
    const int o = s.orientation;
    const bool turned = o >= 5;
    axis across = {turned ? s.from_height : s.from_width, s.width, s.width, .step = 3};
    axis down = {turned ? s.from_width : s.from_height, s.height, s.height, .step = 3 * s.width};
    if (s.cover)
        cover(&s, &across, &down);
    df_scaler scaler = {turned ? down : across, turned ? across : down, turned};
    scaler.x.reversed = o == 2 || o == 3 || o == 7 || o == 8;
    scaler.y.reversed = o == 3 || o == 4 || o == 6 || o == 7;
    scaler.x.step *= scaler.x.reversed ? -1 : 1;
    scaler.y.step *= scaler.y.reversed ? -1 : 1;
    scaler.length = 3 * (turned ? scaler.x.size + 2 * scaler.x.margin : scaler.x.kept);
    scaler.ring_rows = most_taps(&scaler.y, s.filter);
    return scaler;
}

static int64_t axis_bytes(const axis *a, df_filter filter)
{
    return most_taps(a, filter) * (8 + 4 * a->kept) + a->kept * (int64_t)sizeof *a->taps;
}

int64_t df_scaler_bytes(df_scaling scaling)
{
    const df_scaler s = lay_out(scaling);
    return (s.ring_rows + 5) * s.length + axis_bytes(&s.x, scaling.filter) +
           axis_bytes(&s.y, scaling.filter) + DF_KIB;
}

df_scaler *df_scaler_new(df_scaling scaling, df_arena *arena)
{
    df_scaler *s = df_arena_new(arena, df_scaler, 1);
    if (!s)
        return NULL;
    *s = lay_out(scaling);
    s->ring = df_arena_new(arena, uint8_t, s->ring_rows * s->length);
    s->sums = df_arena_new(arena, int32_t, s->length);
    s->blended = df_arena_new(arena, uint8_t, s->length);
    const bool made = s->ring && s->sums && s->blended && make_taps(&s->x, scaling.filter, arena) &&
                      make_taps(&s->y, scaling.filter, arena);
    return made ? s : NULL;
}

void df_scaler_begin(df_scaler *s, uint8_t *to)
{
    s->corner =
        to - df_min(s->x.step, 0) * (s->x.kept - 1) - df_min(s->y.step, 0) * (s->y.kept - 1);
    s->rows_in = s->rows_out = 0;
}

static uint8_t to_byte(int32_t sum)
{
    return sum < 0 ? 0 : (uint8_t)df_min(sum >> WEIGHT_BITS, 255);
}

static void scale_row(const axis *x, const uint8_t *from, uint8_t *to, int64_t step)
{
    for (int64_t i = 0; i < x->kept; i++) {
        const struct taps *t = &x->taps[i];
        const uint8_t *pixel = from + 3 * t->first;
        int32_t red = ROUNDING, green = ROUNDING, blue = ROUNDING;
        for (int64_t k = 0; k < t->count; k++, pixel += 3) {
            red += t->weights[k] * pixel[0];
            green += t->weights[k] * pixel[1];
            blue += t->weights[k] * pixel[2];
        }
        to[i * step] = to_byte(red);
        to[i * step + 1] = to_byte(green);
        to[i * step + 2] = to_byte(blue);
    }
}

static uint8_t *ring_row(const df_scaler *s, int64_t row)
{
    return s->ring + row % s->ring_rows * s->length;
}

static void blend_rows(const df_scaler *s, const struct taps *t, int32_t *restrict sums,
                       uint8_t *restrict to)
{
    const int64_t length = s->length;
    for (int64_t i = 0; i < length; i++)
        sums[i] = ROUNDING;
    for (int64_t k = 0; k < t->count; k++) {
        const uint8_t *row = ring_row(s, t->first + k);
        for (int64_t i = 0; i < length; i++)
            sums[i] += t->weights[k] * row[i];
    }
    for (int64_t i = 0; i < length; i++)
        to[i] = to_byte(sums[i]);
}

void df_scaler_add_row(df_scaler *s, const uint8_t *rgb)
{
    uint8_t *slot = ring_row(s, s->rows_in++);
    if (s->turned)
        memcpy(slot, rgb, (size_t)s->length);
    else
        scale_row(&s->x, rgb, slot, 3);
    for (; s->rows_out < s->y.kept; s->rows_out++) {
        const struct taps *t = &s->y.taps[s->rows_out];
        if (t->first + t->count > s->rows_in)
            return;
        uint8_t *to = s->corner + s->rows_out * s->y.step;
        blend_rows(s, t, s->sums, s->blended);
        if (s->turned)
            scale_row(&s->x, s->blended, to, s->x.step);
        for (int64_t i = 0; !s->turned && i < s->x.kept; i++)
            memcpy(to + i * s->x.step, s->blended + 3 * i, 3);
    }
}

df_status df_resize_as(df_pictures from, df_scaling scaling, uint8_t *to, df_error *err)
{
    df_arena arena = {0};
    df_scaler *scaler = df_scaler_new(scaling, &arena);
    const bool made = scaler != NULL;
    for (int64_t i = 0; made && i < from.count; i++) {
        df_scaler_begin(scaler, to + i * scaling.height * scaling.width * 3);
        for (int64_t y = 0; y < from.height; y++)
            df_scaler_add_row(scaler, from.rgb + (i * from.height + y) * from.width * 3);
    }
    df_arena_free(&arena);
    return made ? DF_OK : df_out_of_memory(err);
}

df_status df_resize(df_pictures from, df_filter filter, int64_t width, int64_t height, uint8_t *to,
                    df_error *err)
{
    return df_resize_as(from, (df_scaling){from.width, from.height, width, height, false, filter},
                        to, err);
}

df_status df_resize_cover(df_pictures from, df_filter filter, int64_t width, int64_t height,
                          uint8_t *to, df_error *err)
{
    return df_resize_as(from, (df_scaling){from.width, from.height, width, height, true, filter},
                        to, err);
}
