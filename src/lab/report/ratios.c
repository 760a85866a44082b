/* Finds the speed-ups in a report. */
#include <math.h>
#include <string.h>

#include "lab/report/sections.h"

#define MOST_RATIOS 256

typedef struct found {
    df_plotted_ratio *ratios;
    int count;
} found;

/* The samples of side "a" or "b", which is a timing or holds one. */
static const json_t *samples_of(const json_t *object, const char *side)
{
    const json_t *timings = json_object_get(object, "timings");
    const json_t *timing = json_object_get(timings ? timings : object, side);
    if (!df_is_timing(timing))
        timing = json_object_get(timing, "timing");
    return json_object_get(timing, "samples_s");
}

static df_text name_of(const json_t *object, const char *key)
{
    static const char *const fields[] = {"name", "op", "shape"};
    df_text name = {""};
    for (size_t i = 0; i < DF_COUNT(fields); i++)
        if (json_object_get(object, fields[i]))
            df_text_list_add(&name, df_field_text("", json_object_get(object, fields[i])).text);
    return name.text[0] ? name : df_format("%s", key);
}

static void find(json_t *value, const char *key, found *f)
{
    const double ratio = df_figure_at(value, "speedup");
    const bool wrong =
        json_object_get(value, "failure") || json_is_true(json_object_get(value, "rejected"));
    if (ratio > 0 && !wrong && f->count < MOST_RATIOS) {
        const json_t *interval = json_object_get(value, "speedup_ci95");
        const json_t *a = samples_of(value, "a"), *b = samples_of(value, "b");
        const bool paired = json_array_size(a) && json_array_size(a) == json_array_size(b);
        f->ratios[f->count++] =
            (df_plotted_ratio){name_of(value, key),
                               ratio,
                               interval ? json_number_value(json_array_get(interval, 0)) : NAN,
                               interval ? json_number_value(json_array_get(interval, 1)) : NAN,
                               paired ? a : NULL,
                               paired ? b : NULL};
    }
    for (size_t i = 0; i < json_array_size(value); i++)
        find(json_array_get(value, i), df_format("%.200s %zu", key, i + 1).text, f);
    const char *name;
    json_t *member;
    json_object_foreach(value, name, member)
    {
        find(member, name, f);
    }
}

df_status df_show_ratios(df_page *page, json_t *report, df_arena *arena, df_error *err)
{
    found f = {df_arena_new(arena, df_plotted_ratio, MOST_RATIOS)};
    if (!f.ratios)
        return df_out_of_memory(err);
    find(report, "B against A", &f);
    df_plot_ratios(page, f.ratios, f.count);
    return DF_OK;
}
