#include "media/resize.h"

#include <assert.h>
#include <math.h>

#include "base/arena.h"

#define WEIGHT_BITS 22
#define ROUNDING (1 << (WEIGHT_BITS - 1))

/* `size` pixels become `scaled`, of which the middle `kept` are computed. */
typedef struct axis {
    int64_t size, scaled, kept;
    struct taps {
        int64_t first, count;
        const int32_t *weights;
    } * taps; /* [kept] */
} axis;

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

/* The order of the floating-point operations is Pillow's. False if there is no memory. */
static bool make_taps(axis *a, df_filter filter, df_arena *arena)
{
    static const int32_t copy = 1 << WEIGHT_BITS;
    double (*kernel)(double) = filter == DF_FILTER_LANCZOS ? lanczos : bicubic;
    const double scale = (double)a->size / (double)a->scaled, spread = fmax(scale, 1);
    const double support = (filter == DF_FILTER_LANCZOS ? 3 : 2) * spread;
    const int64_t most = 2 * (int64_t)ceil(support) + 1, offset = (a->scaled - a->kept) / 2;
    double *exact = df_arena_new(arena, double, most);
    int32_t *weights = df_arena_new(arena, int32_t, most * a->kept);
    a->taps = df_arena_new(arena, struct taps, a->kept);
    if (!exact || !weights || !a->taps)
        return false;
    for (int64_t i = 0; i < a->kept; i++, weights += most) {
        if (a->size == a->scaled) {
            a->taps[i] = (struct taps){offset + i, 1, &copy};
            continue;
        }
        const double centre = ((double)(offset + i) + 0.5) * scale;
        const int64_t first = df_max((int64_t)(centre - support + 0.5), 0);
        const int64_t count = df_min((int64_t)(centre + support + 0.5), a->size) - first;
        double sum = 0;
        for (int64_t k = 0; k < count; k++) {
            exact[k] = kernel(((double)(first + k) - centre + 0.5) * (1 / spread));
            sum += exact[k];
        }
        for (int64_t k = 0; k < count; k++) {
            const double weight = exact[k] / sum;
            weights[k] = (int32_t)(copysign(0.5, weight) + weight * (1 << WEIGHT_BITS));
        }
        a->taps[i] = (struct taps){first, count, weights};
    }
    return true;
}

static uint8_t to_byte(int32_t sum)
{
    return sum < 0 ? 0 : (uint8_t)df_min(sum >> WEIGHT_BITS, 255);
}

static void scale_across(const axis *x, const uint8_t *from, int64_t rows, uint8_t *to)
{
    for (int64_t row = 0; row < rows; row++, from += 3 * x->size) {
        for (const struct taps *t = x->taps; t < x->taps + x->kept; t++) {
            const uint8_t *pixel = from + 3 * t->first;
            int32_t red = ROUNDING, green = ROUNDING, blue = ROUNDING;
            for (int64_t k = 0; k < t->count; k++, pixel += 3) {
                red += t->weights[k] * pixel[0];
                green += t->weights[k] * pixel[1];
                blue += t->weights[k] * pixel[2];
            }
            *to++ = to_byte(red);
            *to++ = to_byte(green);
            *to++ = to_byte(blue);
        }
    }
}

/* Rows are `length` bytes, and `from` starts at row `top`. */
static void scale_down(const axis *y, const uint8_t *from, int64_t top, int64_t length,
                       int32_t *restrict sums, uint8_t *restrict to)
{
    for (const struct taps *t = y->taps; t < y->taps + y->kept; t++, to += length) {
        for (int64_t i = 0; i < length; i++)
            sums[i] = ROUNDING;
        for (int64_t k = 0; k < t->count; k++) {
            const uint8_t *row = from + (t->first - top + k) * length;
            for (int64_t i = 0; i < length; i++)
                sums[i] += t->weights[k] * row[i];
        }
        for (int64_t i = 0; i < length; i++)
            to[i] = to_byte(sums[i]);
    }
}

static bool scale_all(df_pictures from, df_filter filter, axis x, axis y, df_arena *arena,
                      uint8_t *to)
{
    if (!make_taps(&x, filter, arena) || !make_taps(&y, filter, arena))
        return false;
    const struct taps *last = &y.taps[y.kept - 1];
    const int64_t top = y.taps[0].first, rows = last->first + last->count - top;
    const int64_t length = 3 * x.kept;
    uint8_t *between = df_arena_new(arena, uint8_t, rows * length);
    int32_t *sums = df_arena_new(arena, int32_t, length);
    if (!between || !sums)
        return false;
    for (int64_t i = 0; i < from.count; i++) {
        scale_across(&x, from.rgb + (i * y.size + top) * 3 * x.size, rows, between);
        scale_down(&y, between, top, length, sums, to + i * y.kept * length);
    }
    return true;
}

static df_status scale(df_pictures from, df_filter filter, axis x, axis y, uint8_t *to,
                       df_error *err)
{
    assert(x.size > 0 && y.size > 0 && x.kept > 0 && y.kept > 0);
    df_arena arena = {0};
    const bool done = scale_all(from, filter, x, y, &arena, to);
    df_arena_free(&arena);
    return done ? DF_OK : df_out_of_memory(err);
}

df_status df_resize(df_pictures from, df_filter filter, int64_t width, int64_t height, uint8_t *to,
                    df_error *err)
{
    return scale(from, filter, (axis){from.width, width, width},
                 (axis){from.height, height, height}, to, err);
}

df_status df_resize_cover(df_pictures from, df_filter filter, int64_t width, int64_t height,
                          uint8_t *to, df_error *err)
{
    const double w = (double)from.width, h = (double)from.height;
    const double factor = fmax((double)width / w, (double)height / h);
    return scale(from, filter, (axis){from.width, df_max(width, llrint(w * factor)), width},
                 (axis){from.height, df_max(height, llrint(h * factor)), height}, to, err);
}

int64_t df_resize_bytes(int64_t from_width, int64_t from_height, int64_t width, int64_t height)
{
    return 3 * from_height * width + 128 * (from_width + from_height + width + height);
}
