/* The parts of a report's page. They take JSON that df_report_read has accepted. */
#ifndef DF_LAB_REPORT_SECTIONS_H
#define DF_LAB_REPORT_SECTIONS_H

#include "base/arena.h"
#include "lab/report/plots.h"

/* Loads and checks a report. Afterwards every entry of `timings` has a `p50_s`. */
df_status df_report_read(const char *path, json_t **out, df_error *err);

/* Whether `value` is an object with a `p50_s`. */
bool df_is_timing(const json_t *value);

/* Gives each failed check its `failure` and the verdict "failed". Returns whether there is one. */
bool df_mark_failures(json_t *report);
/* Then lists those, or else the comparisons that passed, each beside what A and B were. */
void df_show_verdicts(df_page *page, json_t *report, const char *command, bool failures);

/* A block's or a step's `timings`, whose sum is the one named `total`. */
df_status df_show_stages(df_page *page, json_t *report, const char *total, df_arena *arena,
                         df_error *err);
/* Plots every `speedup`, wherever in the report it is, unless its result was wrong. */
df_status df_show_ratios(df_page *page, json_t *report, df_arena *arena, df_error *err);

/* These two show any field without knowing it, so that nothing in a file is lost. First the
 * settings and the other single values, as one table; then timings, lists and larger objects. */
void df_show_settings(df_page *page, const char *heading, json_t *report);
void df_show_details(df_page *page, json_t *report, const char *except);
/* A value in the unit that the end of its key implies, such as `_s` or `_bytes`. */
df_text df_field_text(const char *key, const json_t *value);

#endif
