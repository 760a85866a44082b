/* A document written as Markdown or as one self-contained HTML page. Every text is escaped. */
#ifndef DF_LAB_REPORT_PAGE_H
#define DF_LAB_REPORT_PAGE_H

#include <stdio.h>

#include "base/text.h"

#define DF_MAX_COLUMNS 14
/* Stands for a figure that the file does not have; NaN is formatted as this. */
#define DF_ABSENT "–"

typedef struct df_column {
    const char *name;
    bool numeric;
} df_column;

typedef struct df_page {
    FILE *out;
    bool html;
    bool in_section;
    /* Of the open table. */
    bool numeric[DF_MAX_COLUMNS];
    int columns, column;
} df_page;

/* A headline figure. */
typedef struct df_card {
    const char *label;
    df_text value;
} df_card;

void df_page_begin(df_page *page, const char *title, const char *subtitle);
void df_page_end(df_page *page, const char *source);

/* On a wide screen, HTML sections that are not `wide` stand in pairs. */
void df_page_section(df_page *page, const char *heading, bool wide);
void df_page_paragraph(df_page *page, const char *text);
/* Only HTML shows cards, which stand between sections. Absent ones are left out. */
void df_page_cards(df_page *page, const df_card *cards, int count);

void df_page_table(df_page *page, const df_column *columns, int count);
#define DF_PAGE_TABLE(page, ...)                                                                   \
    df_page_table(page, (const df_column[]){__VA_ARGS__},                                          \
                  (int)DF_COUNT(((const df_column[]){__VA_ARGS__})))
/* Cells fill the table row by row. */
void df_page_cell(df_page *page, const char *text);
void df_page_table_end(df_page *page);

/* Text within markup that the caller prints; in HTML it is safe in a quoted attribute too. */
void df_page_text(const df_page *page, const char *text);

/* "12.345", in milliseconds; "12.3 ms" in a unit that suits it; "12.3%"; "12.3 G" and `unit`. */
df_text df_format_ms(double seconds);
df_text df_format_duration(double seconds);
df_text df_format_share(double share);
df_text df_format_rate(double per_second, const char *unit);

#endif
