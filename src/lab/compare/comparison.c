#include "lab/compare/comparison.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "lab/checks.h"
#include "lab/timing.h"

typedef struct state {
    df_side sides[2];
    double seconds[2][DF_MAX_SAMPLES];
    df_digest first_results[2];
    int warmup, repeats, runs_done;
} state;

/* Returns from the calling function unless `call` gives DF_OK, and names the side. */
#define TRY_SIDE(side, call) DF_TRY_IN(call, (side)->job.err, "side %s", (side)->name)

double df_comparison_limit(const df_job *job, double otherwise)
{
    return df_options_given(&job->options, "max-rel-l2") ? job->options.max_rel_l2 : otherwise;
}

static df_status prepare(state *s, const df_fixture *fixture, const df_comparison *c)
{
    df_side *const end = s->sides + 2;
    for (int i = 0; i < 2; i++)
        TRY_SIDE(&s->sides[i],
                 df_side_open(fixture, i ? "B" : "A", c->words[i], c->plans, 2, &s->sides[i]));
    for (df_side *side = s->sides; side < end; side++)
        TRY_SIDE(side, df_side_compile(side));
    for (df_side *side = s->sides; side < end; side++)
        TRY_SIDE(side, df_side_allocate(side));

    /* The first run also loads the weights, and is never timed. */
    const df_options *o = &fixture->job->options;
    const bool gpu = s->sides[0].job.pipeline.device->backend->own_memory ||
                     s->sides[1].job.pipeline.device->backend->own_memory;
    s->warmup = df_options_given(o, "warmup") ? (int)df_max(o->warmup, 1) : gpu ? 3 : 1;
    s->repeats = (int)o->repeats;
    return DF_OK;
}

static df_status run(state *s, df_side *side)
{
    side->progress =
        (df_progress){"comparing", 0, 0, 0.5 * s->runs_done++ / (s->warmup + s->repeats)};
    TRY_SIDE(side, df_side_run(side, NULL));
    return DF_OK;
}

static df_status collect(df_side *side, df_digest *out)
{
    TRY_SIDE(side, df_side_collect(side));
    *out = (df_digest){{0}};
    for (const df_result *r = side->results; r < side->results + side->result_count; r++)
        *out = df_digest_add(*out, r->values, 4 * r->rows * r->width);
    return DF_OK;
}

static df_status time_pairs(state *s)
{
    for (int i = 0; i < 2 * s->warmup; i++) {
        DF_TRY(run(s, &s->sides[i % 2]));
        if (i < 2)
            DF_TRY(collect(&s->sides[i], &s->first_results[i]));
    }
    for (int pair = 0; pair < s->repeats; pair++)
        for (int turn = 0; turn < 2; turn++) {
            const int which = df_first_side(pair) ^ turn;
            DF_TRY(run(s, &s->sides[which]));
            s->seconds[which][pair] = s->sides[which].seconds;
        }
    return DF_OK;
}

static json_t *timings_json(const state *s)
{
    const double *a = s->seconds[0], *b = s->seconds[1];
    const df_speedup speedup = df_paired_speedup(a, b, s->repeats);
    json_t *pairs = json_array();
    for (int i = 0; i < s->repeats; i++)
        json_array_append_new(pairs, json_pack("{s:s, s:f, s:f, s:f}", "first",
                                               df_first_side(i) ? "b" : "a", "a_s", a[i], "b_s",
                                               b[i], "ratio", df_time_ratio(a[i], b[i])));
    return json_pack("{s:i, s:i, s:{s:O, s:O}, s:{s:o, s:o}, s:o, s:f, s:[f, f], s:s}", "warmup",
                     s->warmup, "repeats", s->repeats, "sides", "a", s->sides[0].job.report, "b",
                     s->sides[1].job.report, "timings", "a", df_timing_json(a, s->repeats), "b",
                     df_timing_json(b, s->repeats), "pairs", pairs, "speedup", speedup.median,
                     "speedup_ci95", speedup.low, speedup.high, "verdict",
                     df_speedup_verdict(speedup));
}

static df_status judge(state *s, const df_fixture *fixture, double limit, json_t *report)
{
    df_error failure, *err = fixture->job->err;
    const df_side *unsteady = NULL;
    for (int i = 0; i < 2; i++) {
        df_digest last;
        DF_TRY(collect(&s->sides[i], &last));
        const bool repeatable = memcmp(&last, &s->first_results[i], sizeof last) == 0;
        unsteady = repeatable ? unsteady : &s->sides[i];
        df_job_report(&s->sides[i].job, "repeatable", json_boolean(repeatable));
        df_side_report(&s->sides[i]);
    }
    df_difference errors[DF_ROW_KINDS] = {0};
    for (int i = 0; i < s->sides[0].result_count; i++)
        df_differences_add(errors, fixture->packing, &s->sides[0].results[i],
                           &s->sides[1].results[i]);
    if (isinf(limit))
        limit =
            df_default_limit(s->sides[0].job.report, s->sides[1].job.report, fixture->whole_step);
    df_status status = df_differences_check(errors, limit, &failure);
    if (status == DF_OK && unsteady) {
        df_error_set(&failure,
                     "side %s gave different results in its first and last runs, from the "
                     "same inputs; its kernel may have a race, or read memory that nothing wrote",
                     unsteady->name);
        status = DF_CHECK_FAILED;
    }
    if (json_object_update_new(report, timings_json(s)) != 0)
        return df_out_of_memory(err);
    df_json_set(report, "error", df_differences_json(errors));
    df_json_set(report, "max_rel_l2", df_json_figure(limit));
    df_check_record(report, status == DF_OK ? NULL : failure.message);
    if (!json_object_get(report, "speedup"))
        return df_out_of_memory(err);
    if (status != DF_OK)
        df_error_copy(err, &failure);
    return status;
}

df_status df_comparison_run(const df_fixture *fixture, df_comparison comparison, json_t *report)
{
    const df_job *job = fixture->job;
    state *s = calloc(1, sizeof *s);
    if (!s)
        return df_out_of_memory(job->err);
    df_status status = prepare(s, fixture, &comparison);
    if (status == DF_OK)
        status = time_pairs(s);
    if (status == DF_OK)
        status = df_report_progress(job->observer, (df_progress){"comparing", 0, 0, 1}, job->err);
    if (status == DF_OK)
        status = judge(s, fixture, comparison.limit, report);
    for (int i = 0; i < 2; i++)
        df_side_close(&s->sides[i]);
    free(s);
    return status;
}
