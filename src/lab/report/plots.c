#include "lab/report/plots.h"

#include <math.h>

#define MOST_LABELS 8

/* Maps the logarithms from `low` to `high` onto the pixels from `start` to `end`. */
typedef struct axis {
    double low, high, start, end;
} axis;

static double place(const axis *a, double value)
{
    const double along = (log10(value) - a->low) / (a->high - a->low);
    return a->start + fmin(fmax(along, 0), 1) * (a->end - a->start);
}

/* Whether a logarithmic axis can show it. */
static bool is_plottable(double value)
{
    return value > 1e-30 && value < 1e30;
}

static void include(axis *a, double value)
{
    if (!is_plottable(value))
        return;
    a->low = fmin(a->low, log10(value));
    a->high = fmax(a->high, log10(value));
}

double df_figure_at(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

static void line(const df_page *page, const char *style, double x0, double y0, double x1, double y1)
{
    fprintf(page->out, "<path class=\"%s\" d=\"M%.1f %.1fL%.1f %.1f\"/>", style, x0, y0, x1, y1);
}

static void label(const df_page *page, const char *style, const char *anchor, double x, double y,
                  const char *text)
{
    fprintf(page->out, "<text class=\"%s\" text-anchor=\"%s\" x=\"%.1f\" y=\"%.1f\">", style,
            anchor, x, y);
    df_page_text(page, text);
    fputs("</text>\n", page->out);
}

static void dot(const df_page *page, const char *style, double x, double y, double radius,
                const char *tip)
{
    fprintf(page->out, "<circle class=\"%s\" cx=\"%.1f\" cy=\"%.1f\" r=\"%.1f\"><title>", style, x,
            y, radius);
    df_page_text(page, tip);
    fputs("</title></circle>\n", page->out);
}

static void open_plot(const df_page *page, const char *name, double width, double height)
{
    fprintf(page->out, "<svg role=\"img\" aria-label=\"%s\" viewBox=\"0 0 %.0f %.0f\">\n", name,
            width, height);
}

/* At most `most` bytes, cut between characters. */
static df_text shortened(const char *text, int most)
{
    int length = 0;
    while (length < most && text[length])
        length++;
    while (length > 0 && (text[length] & 0xc0) == 0x80)
        length--;
    return df_format("%.*s%s", length, text, text[length] ? "…" : "");
}

void df_plot_bars(df_page *page, const df_plotted_stage *stages, int count, double whole, bool wide)
{
    double longest = 0;
    bool ceilings = false;
    for (int i = 0; i < count; i++) {
        longest = fmax(longest, stages[i].seconds);
        ceilings |= stages[i].ceiling_share >= 0;
    }
    if (!page->html || longest == 0)
        return;
    df_page_section(page, "Where the time goes", wide);
    df_page_paragraph(page, ceilings ? "Median times. The pale end of a bar is the time above the "
                                       "stage's ceiling."
                                     : "Median times.");
    fputs("<div class=\"bars\">\n", page->out);
    for (const df_plotted_stage *s = stages; s < stages + count; s++) {
        if (s->seconds == 0)
            continue;
        fputs("<span>", page->out);
        df_page_text(page, s->name);
        fprintf(page->out,
                "</span><div class=\"bar c%d\" style=\"width:%.2f%%\"><i style=\"width:%.1f%%\">"
                "</i></div><span class=\"n\">%s</span><span class=\"n\">%s</span>\n",
                s->colour, 100 * s->seconds / longest, 100 * fmax(fmin(s->ceiling_share, 1), 0),
                df_format_duration(s->seconds).text, df_format_share(s->seconds / whole).text);
    }
    fputs("</div>\n", page->out);
}

static double intensity(const df_plotted_stage *s)
{
    return s->operations / s->bytes;
}

static double rate(const df_plotted_stage *s)
{
    return s->operations / s->seconds;
}

static bool is_on_roofline(const df_plotted_stage *s)
{
    return is_plottable(intensity(s)) && is_plottable(rate(s));
}

bool df_has_roofline(const df_plotted_stage *stages, int count, const json_t *ceilings)
{
    bool any = false;
    for (int i = 0; i < count; i++)
        any |= is_on_roofline(&stages[i]);
    return any && is_plottable(df_figure_at(ceilings, "float_operations_per_s")) &&
           is_plottable(df_figure_at(ceilings, "copy_bytes_per_s"));
}

static void draw_grid(const df_page *page, const axis *x, const axis *y)
{
    for (int power = (int)ceil(x->low); power <= x->high;
         power += 1 + (int)(x->high - x->low) / 9) {
        const double at = place(x, pow(10, power));
        line(page, "grid", at, y->start, at, y->end);
        label(page, "", "middle", at, y->start + 16, df_format("%g", pow(10, power)).text);
    }
    static const double steps[] = {1, 2, 5};
    for (int power = (int)floor(y->low); power <= y->high; power += 1 + (int)(y->high - y->low) / 9)
        for (int i = 0; i < (y->high - y->low < 2.5 ? 3 : 1); i++) {
            const double tick = steps[i] * pow(10, power), at = place(y, tick);
            if (log10(tick) < y->low || log10(tick) > y->high)
                continue;
            line(page, "grid", x->start, at, x->end, at);
            label(page, "", "end", x->start - 6, at + 4, df_format_rate(tick, "op/s").text);
        }
    label(page, "", "middle", (x->start + x->end) / 2, y->start + 34, "operations per byte");
}

static void draw_roof(const df_page *page, const axis *x, const axis *y, const char *style,
                      const char *name, double peak, double bandwidth, bool label_below)
{
    const double from = fmax(pow(10, x->low), pow(10, y->low) / bandwidth);
    const double ridge = place(x, peak / bandwidth), top = place(y, peak);
    line(page, style, place(x, from), place(y, from * bandwidth), ridge, top);
    line(page, style, ridge, top, x->end, top);
    label(page, "", "start", ridge + (label_below ? 4 : 0), top + (label_below ? 15 : -8),
          df_format("%s %s", name, df_format_rate(peak, "op/s").text).text);
}

/* Heavy stages crowd together under the roof, so their names hang below them in steps, the
 * leftmost point's highest. No line then crosses a name. */
static void draw_points(const df_page *page, const axis *x, const axis *y,
                        const df_plotted_stage *stages, int count)
{
    double lowest = y->end;
    for (const df_plotted_stage *s = stages; s < stages + count; s++)
        if (is_on_roofline(s))
            lowest = fmax(lowest, place(y, rate(s)));
    for (const df_plotted_stage *s = stages; s < stages + count; s++) {
        if (!is_on_roofline(s))
            continue;
        int rank = 0;
        for (const df_plotted_stage *t = stages; t < stages + count; t++)
            rank += is_on_roofline(t) &&
                    (intensity(t) < intensity(s) || (intensity(t) == intensity(s) && t < s));
        const df_text colour = df_format("c%d", s->colour), speed = df_format_rate(rate(s), "op/s");
        const double px = place(x, intensity(s)), py = place(y, rate(s));
        const double below = lowest + 24 + 17 * rank;
        if (rank < MOST_LABELS && below < y->start - 4) {
            line(page, df_format("leader %s", colour.text).text, px, py, px, below + 2);
            label(page, "name", px > 250 ? "end" : "start", px > 250 ? px - 5 : px + 5, below,
                  df_format("%s, %s", shortened(s->name, 28).text, speed.text).text);
        }
        dot(page, colour.text, px, py, 5.5, df_format("%.200s, %s", s->name, speed.text).text);
    }
}

void df_plot_roofline(df_page *page, const df_plotted_stage *stages, int count,
                      const json_t *ceilings)
{
    if (!page->html || !df_has_roofline(stages, count, ceilings))
        return;
    /* A CPU's heavy stages run under its BF16 roof, if it has one. */
    const double bf16 = df_figure_at(ceilings, "bf16_operations_per_s");
    const double peak =
                     is_plottable(bf16) ? bf16 : df_figure_at(ceilings, "float_operations_per_s"),
                 int8 = df_figure_at(ceilings, "int8_operations_per_s"),
                 bandwidth = df_figure_at(ceilings, "copy_bytes_per_s");
    axis x = {log10(peak / bandwidth), log10(peak / bandwidth), 78, 556};
    axis y = {log10(peak), log10(peak), 236, 6};
    include(&x, int8 / bandwidth);
    include(&y, int8);
    for (const df_plotted_stage *s = stages; s < stages + count; s++)
        if (is_on_roofline(s)) {
            include(&x, intensity(s));
            include(&y, rate(s));
        }
    x.low -= 1;
    x.high += 0.3;
    y.low -= fmax(1, y.high - y.low);
    y.high += 0.12 * (y.high - y.low);

    df_page_section(page, "Roofline", false);
    df_page_paragraph(page, df_format("Ceilings measured in the same run; copying gave %s.",
                                      df_format_rate(bandwidth, "B/s").text)
                                .text);
    open_plot(page, "Roofline", 560, 274);
    draw_grid(page, &x, &y);
    const bool two_roofs = is_plottable(int8) && int8 > 1.2 * peak;
    if (two_roofs)
        draw_roof(page, &x, &y, "other", "INT8", int8, bandwidth, false);
    draw_roof(page, &x, &y, "roof", is_plottable(bf16) ? "BF16" : "float", peak, bandwidth,
              two_roofs && place(&y, peak) - place(&y, int8) < 24);
    draw_points(page, &x, &y, stages, count);
    fputs("</svg>\n", page->out);
}

static double pair_ratio(const df_plotted_ratio *r, size_t i)
{
    return json_number_value(json_array_get(r->a, i)) / json_number_value(json_array_get(r->b, i));
}

static void draw_ratio(const df_page *page, const axis *x, double y, const df_plotted_ratio *r)
{
    const bool bounded = is_plottable(r->low) && is_plottable(r->high);
    const char *style = !bounded ? "c2" : r->low > 1 ? "good" : r->high < 1 ? "bad" : "c6";
    const size_t pairs = json_array_size(r->a);
    fprintf(page->out, "<g class=\"%s\">", style);
    for (size_t i = 0; i < pairs; i++)
        if (is_plottable(pair_ratio(r, i)))
            dot(page, "pair", place(x, pair_ratio(r, i)),
                y + 22 * (((double)i + 0.5) / (double)pairs - 0.5), 3,
                df_format("pair %zu: %.3f×", i + 1, pair_ratio(r, i)).text);
    if (bounded)
        line(page, "interval", place(x, r->low), y, place(x, r->high), y);
    if (is_plottable(r->ratio))
        dot(page, "", place(x, r->ratio), y, 6, r->name.text);
    fputs("</g>", page->out);
    label(page, "name", "start", 0, y + 4, shortened(r->name.text, 44).text);
    label(page, "name", "end", 1180, y + 4,
          bounded ? df_format("%.3f× (%.3f to %.3f)", r->ratio, r->low, r->high).text
                  : df_format("%.3f×", r->ratio).text);
}

/* Round ratios, evenly spaced over a narrow range and doubling over a wide one. */
static void draw_ratio_grid(const df_page *page, const axis *x, double bottom)
{
    const double least = pow(10, x->low), most = pow(10, x->high);
    const double decade = pow(10, floor(log10((most - least) / 4)));
    const double times = (most - least) / 4 / decade;
    const double step = decade * (times >= 5 ? 5 : times >= 2 ? 2 : 1);
    const double factor = pow(2, ceil((x->high - x->low) / 2.5));
    for (int i = -12; i <= 12; i++) {
        const double tick = most > 4 * least ? pow(factor, i) : 1 + i * step;
        if (tick < least || tick > most)
            continue;
        line(page, i ? "grid" : "roof", place(x, tick), 0, place(x, tick), bottom);
        label(page, "", "middle", place(x, tick), bottom + 16, df_format("%g×", tick).text);
    }
}

void df_plot_ratios(df_page *page, const df_plotted_ratio *ratios, int count)
{
    if (!page->html || count == 0)
        return;
    axis x = {log10(0.98), log10(1.02), 320, 1000};
    bool paired = false;
    for (const df_plotted_ratio *r = ratios; r < ratios + count; r++) {
        include(&x, r->ratio);
        include(&x, r->low);
        include(&x, r->high);
        for (size_t i = 0; i < json_array_size(r->a); i++)
            include(&x, pair_ratio(r, i));
        paired |= r->a != NULL;
    }
    const double margin = 0.05 * (x.high - x.low), pitch = paired ? 40 : 26;
    x.low -= margin;
    x.high += margin;

    df_page_section(page, "Speed-up", true);
    df_page_paragraph(page, paired ? "A's time over B's: each pair, their median and its 95% "
                                     "interval. B is faster to the right of 1×."
                                   : "Faster to the right of 1×.");
    open_plot(page, "Speed-up", 1180, pitch * count + 24);
    draw_ratio_grid(page, &x, pitch * count);
    for (int i = 0; i < count; i++)
        draw_ratio(page, &x, pitch * (i + 0.5), &ratios[i]);
    fputs("</svg>\n", page->out);
}
