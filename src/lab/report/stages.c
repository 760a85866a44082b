/* Where a block's or a step's time goes, and what to attack next. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lab/report/sections.h"

#define PART_PREFIX "linear."
#define TARGETS 5
#define AGREEMENT 0.05

/* A group's position is also its colour. */
static const struct {
    const char *name, *stages;
} groups[] = {
    {"Attention plus layout", "attn_qkv_split_view+attn_q_bshd_contiguous+attn_k_bshd_contiguous+"
                              "attn_v_bshd_contiguous+attention_kernel+attn_output_reshape"},
    {"Attention linears", "attn_qkv_proj+attn_gate_proj+attn_out_proj"},
    {"MLP linears", "mlp_fc1+mlp_fc2"},
    {"SwiGLU", "mlp_swiglu"},
    {"Norm, modulate and gate",
     "norm1+modulate_msa+attn_gate_norm+gate_msa+norm2+modulate_mlp+gate_mlp"},
    {"Q/K norm + RoPE", "attn_qk_rms_rope"},
    {"Other stages", ""},
};
enum { OTHER = DF_COUNT(groups) - 1 };
_Static_assert(DF_COUNT(groups) == DF_COLOURS, "each group has a colour");

typedef struct profile {
    df_page *page;
    json_t *timings;
    const json_t *total; /* may be NULL */
    const char *total_name;
    df_plotted_stage *stages; /* without the total and the linears' parts */
    int count;
    double sum, whole; /* of the stages; and the total's time, or else that sum */
    json_t *linears;   /* their parts' timings, by linear and then by part */
} profile;

/* Whether `name` is among the stages that are joined by '+' in `list`. */
static bool joins(const char *list, const char *name)
{
    return name[0] && strstr(df_format("+%.500s+", list).text, df_format("+%.500s+", name).text);
}

static int group_of_one(const char *name)
{
    int group = 0;
    while (group < OTHER && !joins(groups[group].stages, name))
        group++;
    return group;
}

static df_text first_of(const char *list)
{
    return df_format("%.*s", (int)df_min((int64_t)strcspn(list, "+"), 200), list);
}

/* -1 for a fused stage that spans two groups. */
static int group_of(const char *name)
{
    const int group = group_of_one(first_of(name).text);
    while ((name = strchr(name, '+')) != NULL)
        if (group_of_one(first_of(++name).text) != group)
            return -1;
    return group;
}

static double median(const json_t *timing)
{
    return df_figure_at(timing, "p50_s");
}

static void summary_row(const profile *p, const char *name, double seconds)
{
    df_page_cell(p->page, name);
    df_page_cell(p->page, df_format_ms(seconds).text);
    df_page_cell(p->page, df_format_share(seconds / p->whole).text);
}

static void show_summary(const profile *p)
{
    const char *whole = strcmp(p->total_name, "step_total") == 0 ? "Step" : "Block";
    df_page_section(p->page, "Summary", false);
    if (!p->total)
        df_page_paragraph(
            p->page,
            df_format("The file has no %s, so shares are of the stages' sum.", p->total_name).text);
    DF_PAGE_TABLE(p->page, {"Part"}, {"ms", true}, {"Share", true});
    summary_row(p, df_format("%s p50", whole).text, median(p->total));
    summary_row(p, df_format("%s p95", whole).text, df_figure_at(p->total, "p95_s"));
    for (int group = 0; group <= OTHER; group++) {
        double seconds = NAN;
        for (const df_plotted_stage *s = p->stages; s < p->stages + p->count; s++)
            if (group_of(s->name) == group)
                seconds = fmax(seconds, 0) + s->seconds;
        if (!isnan(seconds))
            summary_row(p, groups[group].name, seconds);
    }
    for (const df_plotted_stage *s = p->stages; s < p->stages + p->count; s++)
        if (group_of(s->name) < 0)
            summary_row(p, s->name, s->seconds);
    if (p->count)
        summary_row(p, "Sum of the stages", p->sum);
    df_page_table_end(p->page);
    if (p->count && fabs(p->sum - p->whole) > AGREEMENT * p->whole)
        df_page_paragraph(p->page, "The stages do not add up to the whole. Some may be missing, or "
                                   "the machine's speed changed between the runs.");
}

/* All the time of a stage without a ceiling. */
static double excess(const df_plotted_stage *stage)
{
    return stage->seconds * (1 - fmax(stage->ceiling_share, 0));
}

static int by_excess(const void *a, const void *b)
{
    const df_plotted_stage *x = a, *y = b;
    return excess(x) == excess(y) ? strcmp(x->name, y->name) : excess(x) < excess(y) ? 1 : -1;
}

/* `ranked` has room for a copy of the stages. */
static void show_targets(const profile *p, df_plotted_stage *ranked)
{
    bool ceilings = false;
    for (int i = 0; i < p->count; i++) {
        ranked[i] = p->stages[i];
        ceilings |= ranked[i].ceiling_share >= 0;
    }
    qsort(ranked, (size_t)p->count, sizeof *ranked, by_excess);
    df_page_section(p->page, "Next targets", false);
    if (p->count == 0 || !(excess(&ranked[0]) > 0)) {
        df_page_paragraph(p->page, p->count ? "No stage takes longer than its ceiling allows."
                                            : "The file has no stages.");
        return;
    }
    df_page_paragraph(p->page, ceilings ? "Ranked by the time above each stage's ceiling: the most "
                                          "that a better kernel could save."
                                        : "The file has no ceilings, so these are ranked by time.");
    DF_PAGE_TABLE(p->page, {"Stage"}, {"Bound by"}, {"Of ceiling", true},
                  {ceilings ? "Above it, ms" : "p50, ms", true}, {"Share", true});
    for (int i = 0; i < df_min(p->count, TARGETS) && excess(&ranked[i]) > 0; i++) {
        const json_t *timing = json_object_get(p->timings, ranked[i].name);
        df_page_cell(p->page, ranked[i].name);
        df_page_cell(p->page, df_field_text("", json_object_get(timing, "bound")).text);
        df_page_cell(p->page, df_format_share(ranked[i].ceiling_share).text);
        df_page_cell(p->page, df_format_ms(excess(&ranked[i])).text);
        df_page_cell(p->page, df_format_share(excess(&ranked[i]) / p->whole).text);
    }
    df_page_table_end(p->page);
}

static void statistics_row(const profile *p, const char *name, const json_t *timing)
{
    df_page_cell(p->page, name);
    df_page_cell(p->page, df_format_ms(df_figure_at(timing, "mean_s")).text);
    df_page_cell(p->page, df_format_ms(median(timing)).text);
    df_page_cell(p->page, df_format_ms(df_figure_at(timing, "p95_s")).text);
}

static void stage_row(const profile *p, const char *name, const json_t *timing)
{
    const double operations = df_figure_at(timing, "operations"),
                 bytes = df_figure_at(timing, "bytes");
    statistics_row(p, name, timing);
    df_page_cell(p->page, json_is_true(json_object_get(timing, "view"))
                              ? "view"
                              : df_format_share(median(timing) / p->whole).text);
    df_page_cell(p->page, df_format_rate(operations > 0 ? operations : NAN, "op").text);
    df_page_cell(p->page, df_format_rate(bytes, "B").text);
    df_page_cell(p->page, df_format_share(df_figure_at(timing, "ceiling_share")).text);
}

static void show_stage_table(const profile *p)
{
    df_page_section(p->page, "Stages", true);
    DF_PAGE_TABLE(p->page, {"Stage"}, {"Mean, ms", true}, {"p50, ms", true}, {"p95, ms", true},
                  {"Share", true}, {"Operations", true}, {"Bytes", true}, {"Of ceiling", true});
    for (const df_plotted_stage *s = p->stages; s < p->stages + p->count; s++)
        stage_row(p, s->name, json_object_get(p->timings, s->name));
    if (p->total)
        stage_row(p, p->total_name, p->total);
    df_page_table_end(p->page);
}

/* A part that is fused with an earlier column's is shown there, once. */
static void linear_row(const profile *p, const char *name, json_t *parts)
{
    static const char *const columns[] = {"activation_scale", "activation_quant_pack", "gemm"};
    const df_plotted_stage *stage = p->stages, *end = p->stages + p->count;
    while (stage < end && !joins(stage->name, name))
        stage++;
    df_text cells[] = {{DF_ABSENT}, {DF_ABSENT}, {DF_ABSENT}};
    double sum = 0;
    const char *part;
    json_t *timing;
    json_object_foreach(parts, part, timing)
    {
        bool shown = false;
        for (size_t i = 0; i < DF_COUNT(columns); i++)
            if (joins(part, columns[i])) {
                cells[i] = shown ? df_format("fused") : df_format_ms(median(timing));
                shown = true;
            }
        sum += median(timing);
    }
    if (stage == end && json_object_size(parts) == 0)
        return;
    df_page_cell(p->page, stage < end ? stage->name : name);
    for (size_t i = 0; i < DF_COUNT(cells); i++)
        df_page_cell(p->page, cells[i].text);
    df_page_cell(p->page, df_format_ms(stage < end ? stage->seconds : sum).text);
}

static void show_linears(const profile *p)
{
    const char *name, *part;
    json_t *parts, *timing;
    df_page_section(p->page, "Linears", true);
    DF_PAGE_TABLE(p->page, {"Linear"}, {"Scale, ms", true}, {"Pack, ms", true}, {"GEMM, ms", true},
                  {"Total, ms", true});
    json_object_foreach(p->linears, name, parts)
    {
        linear_row(p, name, parts);
    }
    df_page_table_end(p->page);
    json_object_foreach(p->linears, name, parts)
    {
        if (json_object_size(parts) == 0)
            continue;
        df_page_section(p->page, df_format("Linear %s", name).text, false);
        DF_PAGE_TABLE(p->page, {"Sub-stage"}, {"Mean, ms", true}, {"p50, ms", true},
                      {"p95, ms", true});
        json_object_foreach(parts, part, timing)
        {
            statistics_row(p, part, timing);
        }
        df_page_table_end(p->page);
    }
}

/* False if there is no memory. */
static bool sort_timings(profile *p)
{
    const char *name;
    json_t *timing;
    json_object_foreach(p->timings, name, timing)
    {
        const char *linear = df_starts_with(name, PART_PREFIX) ? name + strlen(PART_PREFIX) : "";
        const char *dot = strrchr(linear, '.');
        if (dot) {
            const df_text key = df_format("%.*s", (int)(dot - linear), linear);
            if (!json_object_get(p->linears, key.text))
                json_object_set_new_nocheck(p->linears, key.text, json_object());
            if (json_object_set(json_object_get(p->linears, key.text), dot + 1, timing) != 0)
                return false;
        } else if (timing != p->total) {
            p->stages[p->count++] = (df_plotted_stage){name,
                                                       group_of_one(first_of(name).text),
                                                       median(timing),
                                                       df_figure_at(timing, "operations"),
                                                       df_figure_at(timing, "bytes"),
                                                       df_figure_at(timing, "ceiling_share")};
            p->sum += median(timing);
        }
    }
    p->whole = p->total ? median(p->total) : p->sum;
    return true;
}

static void show_cards(const profile *p, const json_t *report)
{
    const json_t *memory = json_object_get(report, "memory");
    const df_card cards[] = {
        {"median", df_format_duration(median(p->total))},
        {"95th percentile", df_format_duration(df_figure_at(p->total, "p95_s"))},
        {"achieved", df_format_rate(df_figure_at(p->total, "operations") / p->whole, "op/s")},
        {"of the measured ceiling", df_format_share(df_figure_at(p->total, "ceiling_share"))},
        {"host memory planned", df_field_text("bytes", json_object_get(memory, "planned_bytes"))},
        {"host memory observed", df_field_text("bytes", json_object_get(memory, "observed_bytes"))},
    };
    df_page_cards(p->page, cards, DF_COUNT(cards));
}

df_status df_show_stages(df_page *page, json_t *report, const char *total, df_arena *arena,
                         df_error *err)
{
    json_t *timings = json_object_get(report, "timings");
    const json_t *ceilings = json_object_get(report, "ceilings");
    const int64_t most = (int64_t)json_object_size(timings);
    profile p = {page,
                 timings,
                 json_object_get(timings, total),
                 total,
                 df_arena_new(arena, df_plotted_stage, 2 * most),
                 .linears = json_pack("{s:{}, s:{}, s:{}, s:{}}", "attn_qkv_proj", "attn_out_proj",
                                      "mlp_fc1", "mlp_fc2")};
    const bool ready = p.stages && p.linears && sort_timings(&p);
    if (ready) {
        show_cards(&p, report);
        df_plot_bars(page, p.stages, p.count, p.whole,
                     !df_has_roofline(p.stages, p.count, ceilings));
        df_plot_roofline(page, p.stages, p.count, ceilings);
        show_summary(&p);
        show_targets(&p, p.stages + most);
        show_stage_table(&p);
        if (p.count || most > 1)
            show_linears(&p);
    }
    json_decref(p.linears);
    return ready ? DF_OK : df_out_of_memory(err);
}
