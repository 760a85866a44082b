/* Finds the comparisons and the failed checks in a report, at any depth. */
#include "lab/checks.h"
#include "lab/report/sections.h"

typedef void visit_fn(void *user, const char *name, json_t *object);

static void each_object(json_t *value, const char *key, visit_fn *visit, void *user)
{
    const char *name = json_string_value(json_object_get(value, "name"));
    if (json_is_object(value))
        visit(user, name ? name : key, value);
    for (size_t i = 0; i < json_array_size(value); i++)
        each_object(json_array_get(value, i), key, visit, user);
    json_t *member;
    json_object_foreach(value, name, member)
    {
        each_object(member, name, visit, user);
    }
}

static void judge(void *any_failed, const char *name, json_t *object)
{
    (void)name;
    *(bool *)any_failed |= df_check_fields(object, NULL) != DF_OK;
}

bool df_mark_failures(json_t *report)
{
    bool any_failed = false;
    each_object(report, "", judge, &any_failed);
    return any_failed;
}

static void show_side(df_page *page, const json_t *object, const char *side)
{
    const json_t *own = json_object_get(json_object_get(object, "sides"), side);
    const char *options = json_string_value(json_object_get(own, "options"));
    df_page_cell(page, !options ? DF_ABSENT : options[0] ? options : "the shared options");
}

typedef struct table {
    df_page *page;
    bool failures; /* or the comparisons that passed */
    bool open;
} table;

static void add_row(void *user, const char *name, json_t *object)
{
    table *t = user;
    const char *failure = json_string_value(json_object_get(object, "failure"));
    /* A list's own failure repeats its first entry's. */
    if (t->failures ? !failure || json_object_get(object, "comparisons")
                    : failure || !json_object_get(object, "sides"))
        return;
    if (!t->open) {
        df_page_section(t->page, t->failures ? "Failed checks" : "What was compared", true);
        DF_PAGE_TABLE(t->page, {"Of"}, {"A"}, {"B"}, {"Verdict"});
    }
    t->open = true;
    df_page_cell(t->page, name);
    show_side(t->page, object, "a");
    show_side(t->page, object, "b");
    df_page_cell(t->page, failure ? df_format("failed: %s", failure).text
                                  : df_field_text("", json_object_get(object, "verdict")).text);
}

void df_show_verdicts(df_page *page, json_t *report, const char *command, bool failures)
{
    table t = {page, failures};
    each_object(report, command, add_row, &t);
    if (t.open)
        df_page_table_end(page);
}
