#include "lab/report/page.h"

#include <assert.h>
#include <ctype.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <utf8proc.h>

extern const char df_report_style[];

static bool is_alphanumeric(char c)
{
    return (unsigned char)c < 0x80 && isalnum((unsigned char)c);
}

/* An underscore inside a word is no markup, and stays bare so that stage names can be searched. */
static bool is_markdown_markup(const char *text, const char *at)
{
    switch (*at) {
    case '_':
        return at == text || !is_alphanumeric(at[-1]) || !is_alphanumeric(at[1]);
    case ':': /* these two would start a link */
        return at[1] == '/';
    case '.':
        return at - text >= 3 && strncasecmp(at - 3, "www", 3) == 0;
    default:
        return strchr("\\`*[]|#~$@", *at) != NULL;
    }
}

static const char *entity(char c, bool html)
{
    switch (c) {
    case '&':
        return "&amp;";
    case '<':
        return "&lt;";
    case '>':
        return "&gt;";
    case '"':
        return html ? "&quot;" : NULL;
    default:
        return NULL;
    }
}

/* Controls, line breaks, and marks that reorder the text around them. */
static bool is_unprintable(int32_t c)
{
    const utf8proc_category_t kind = utf8proc_category(c);
    return kind == UTF8PROC_CATEGORY_CC || kind == UTF8PROC_CATEGORY_CF ||
           kind == UTF8PROC_CATEGORY_ZL || kind == UTF8PROC_CATEGORY_ZP;
}

void df_page_text(const df_page *page, const char *text)
{
    for (const char *at = text, *end = text + strlen(text); at < end;) {
        int32_t c = -1;
        const int64_t length = df_max(1, utf8proc_iterate((const uint8_t *)at, end - at, &c));
        if (c < 0 || is_unprintable(c))
            fputs("\xef\xbf\xbd", page->out);
        else if (entity(*at, page->html))
            fputs(entity(*at, page->html), page->out);
        else if (!page->html && is_markdown_markup(text, at))
            fprintf(page->out, "\\%c", *at);
        else
            fwrite(at, 1, (size_t)length, page->out);
        at += length;
    }
}

static void wrap(const df_page *page, const char *before, const char *text, const char *after)
{
    fputs(before, page->out);
    df_page_text(page, text);
    fputs(after, page->out);
}

void df_page_begin(df_page *page, const char *title, const char *subtitle)
{
    if (!page->html) {
        wrap(page, "# ", title, "\n");
        if (subtitle[0])
            wrap(page, "\nRun: ", subtitle, "\n");
        return;
    }
    fputs("<!doctype html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
          "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
          "<meta http-equiv=\"Content-Security-Policy\" "
          "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
          page->out);
    wrap(page, "<title>", title, "</title>\n");
    fprintf(page->out, "<style>\n%s</style>\n</head>\n<body>\n<main>\n", df_report_style);
    wrap(page, "<header><h1>", title, "</h1>");
    wrap(page, "<p>", subtitle, "</p></header>\n");
}

static void end_section(df_page *page)
{
    if (page->html && page->in_section)
        fputs("</section>\n", page->out);
    page->in_section = false;
}

void df_page_end(df_page *page, const char *source)
{
    end_section(page);
    if (page->html)
        wrap(page, "<footer>Source: ", source, "</footer>\n</main>\n</body>\n</html>\n");
    else
        wrap(page, "\nSource: ", source, "\n");
}

void df_page_section(df_page *page, const char *heading, bool wide)
{
    end_section(page);
    page->in_section = true;
    if (page->html)
        wrap(page, wide ? "<section class=\"wide\"><h2>" : "<section><h2>", heading, "</h2>\n");
    else
        wrap(page, "\n## ", heading, "\n");
}

void df_page_paragraph(df_page *page, const char *text)
{
    wrap(page, page->html ? "<p>" : "\n", text, page->html ? "</p>\n" : "\n");
}

void df_page_cards(df_page *page, const df_card *cards, int count)
{
    if (!page->html)
        return;
    end_section(page);
    fputs("<div class=\"cards\">", page->out);
    for (const df_card *card = cards; card < cards + count; card++) {
        if (strcmp(card->value.text, DF_ABSENT) == 0)
            continue;
        wrap(page, "<div><b>", card->value.text, "</b>");
        wrap(page, "<span>", card->label, "</span></div>");
    }
    fputs("</div>\n", page->out);
}

static void put_cell(df_page *page, const char *tag, const char *text)
{
    const bool first = page->column == 0, last = page->column == page->columns - 1;
    if (page->html) {
        fprintf(page->out, "%s<%s%s>", first ? "<tr>" : "", tag,
                page->numeric[page->column] ? " class=\"n\"" : "");
        df_page_text(page, text);
        fprintf(page->out, "</%s>%s", tag, last ? "</tr>\n" : "");
    } else {
        wrap(page, first ? "| " : " ", text, last ? " |\n" : " |");
    }
    page->column = last ? 0 : page->column + 1;
}

void df_page_table(df_page *page, const df_column *columns, int count)
{
    assert(count >= 1 && count <= DF_MAX_COLUMNS);
    page->columns = count;
    fputs(page->html ? "<div class=\"scroll\"><table>\n" : "\n", page->out);
    for (int i = 0; i < count; i++) {
        page->numeric[i] = columns[i].numeric;
        put_cell(page, "th", columns[i].name);
    }
    for (int i = 0; i < count && !page->html; i++)
        fprintf(page->out, "|%s%s", columns[i].numeric ? "--:" : "---",
                i == count - 1 ? "|\n" : "");
}

void df_page_cell(df_page *page, const char *text)
{
    put_cell(page, "td", text);
}

void df_page_table_end(df_page *page)
{
    assert(page->column == 0);
    if (page->html)
        fputs("</table></div>\n", page->out);
}

df_text df_format_ms(double seconds)
{
    return isfinite(seconds) ? df_format("%.3f", 1e3 * seconds) : df_format(DF_ABSENT);
}

/* Three figures, or all that are before the point. */
static df_text with_unit(double value, const char *prefix, const char *unit)
{
    if (!isfinite(value))
        return df_format(DF_ABSENT);
    const int decimals = value >= 99.95 || value == 0 ? 0 : value >= 9.995 ? 1 : 2;
    return df_format("%.*f %s%s", decimals, value, prefix, unit);
}

df_text df_format_duration(double seconds)
{
    if (seconds > 0 && seconds < 1e-3)
        return with_unit(1e6 * seconds, "µ", "s");
    return seconds > 0 && seconds < 1 ? with_unit(1e3 * seconds, "m", "s")
                                      : with_unit(seconds, "", "s");
}

df_text df_format_share(double share)
{
    return isfinite(share) ? df_format("%.1f%%", 100 * share) : df_format(DF_ABSENT);
}

df_text df_format_rate(double per_second, const char *unit)
{
    static const char *const prefixes[] = {"", "k", "M", "G", "T", "P"};
    size_t i = 0;
    for (; per_second >= 1000 && i + 1 < DF_COUNT(prefixes); i++)
        per_second /= 1000;
    return with_unit(per_second, prefixes[i], unit);
}
