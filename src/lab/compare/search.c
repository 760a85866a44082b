#include "lab/compare/search.h"

#include <stdlib.h>
#include <string.h>

#include "lab/compare/paired.h"
#include "lab/compare/side.h"
#include "lab/timing.h"

#define MAX_CANDIDATES 33

typedef struct candidate {
    df_node node;
    df_difference error;
    double seconds[DF_MAX_SAMPLES];
} candidate;

typedef struct state {
    df_side side;
    df_search *search;
    int rounds, stages_done;
    df_device_array scratch; /* where plans need more than the default */
    uint8_t *results[2];     /* on the host: the default's, and a candidate's */
    candidate candidates[MAX_CANDIDATES];
    int count;
} state;

static bool is_wanted(const state *s, const df_node *node)
{
    const int stage = df_tuned_stage(node);
    return stage >= 0 && s->search->stages >> stage & 1;
}

static void reserve(state *s)
{
    df_stage *stage = s->side.job.stage;
    const df_engine *engine = &stage->engine;
    const df_device *device = engine->device;
    const df_graph *g = &s->side.program->graph;
    int64_t result_bytes = 0, scratch_bytes = 0;
    for (const df_node *node = g->nodes; node < g->nodes + g->count; node++) {
        if (!is_wanted(s, node))
            continue;
        const int64_t all = node->layout.shape.dims[0];
        const int64_t fixed = engine->options.fixed_chunks[node->label.chunk];
        const int64_t rows = df_min(all, fixed ? fixed : device->preferred_rows);
        const int64_t usual = device->backend->scratch_bytes(device, g, node, rows);
        result_bytes = df_max(result_bytes, df_layout_bytes(&node->layout) / all * rows);
        df_node planned = *node;
        for (int i = 0; (planned.plan = device->backend->plan_at(i)) != NULL; i++) {
            const int64_t bytes = device->backend->scratch_bytes(device, g, &planned, rows);
            if (bytes != usual)
                scratch_bytes = df_max(scratch_bytes, df_max(bytes, usual));
        }
    }
    df_stage_reserve(stage, DF_U8, scratch_bytes, &s->scratch);
    for (int i = 0; i < 2; i++)
        df_stage_reserve_host(stage, result_bytes, &s->results[i]);
    df_stage_count(stage, sizeof *s);
}

static df_status run(state *s, df_launch launch, const candidate *c, double *seconds, df_error *err)
{
    df_device *device = s->side.job.pipeline.device;
    launch.node = &c->node;
    if (s->scratch.count >= launch.scratch_bytes && s->scratch.count > 0) {
        launch.scratch = s->scratch.data;
        launch.scratch_bytes = s->scratch.count;
    }
    device->backend->record(device, 0);
    DF_TRY_IN(device->backend->launch(device, &launch, err), err, "the plan %s",
              c->node.plan ? c->node.plan->name : "default");
    device->backend->record(device, 1);
    *seconds = device->backend->seconds_between(device, 0, 1);
    return df_report_progress(s->side.job.observer, s->side.progress, err);
}

static void list_candidates(state *s, df_launch launch)
{
    df_device *device = s->side.job.pipeline.device;
    df_node node = *launch.node;
    launch.node = &node;
    s->candidates[0] = (candidate){node};
    s->count = 1;
    for (int i = 0; (node.plan = device->backend->plan_at(i)) != NULL; i++)
        if (device->backend->plan_differs(device, &s->side.program->graph, &launch))
            s->candidates[s->count++] = (candidate){node};
}

/* This run is also the candidate's warm-up. Its result starts as NaN, so that nothing is left of
 * the one before. */
static df_status check(state *s, const df_launch *launch, int index, df_error *err)
{
    df_stage *stage = s->side.job.stage;
    const df_layout *layout = &launch->out.layout;
    const int64_t bytes = df_layout_bytes(layout), count = df_shape_count(&layout->shape);
    const df_device_array out = {launch->out.data, layout->dtype, count};
    candidate *c = &s->candidates[index];
    void *result = s->results[index > 0];
    memset(result, 0xff, (size_t)bytes);
    DF_TRY(df_stage_upload(stage, out, result));
    DF_TRY(run(s, *launch, c, &c->seconds[0], err));
    DF_TRY(df_stage_download(stage, result, out));
    const int64_t rows = layout->shape.dims[0];
    df_difference_add(&c->error, (df_array){s->results[0], layout->dtype, count},
                      (df_array){result, layout->dtype, count}, count / rows, 0, rows, 0);
    if (index == 0 && c->error.non_finite)
        return df_failed(err, "the result has non-finite values (NaN or infinity), so no plan can "
                              "be checked against it");
    return DF_OK;
}

static bool is_accepted(const candidate *c)
{
    const bool rounds = c->node.plan && c->node.plan->rounds;
    return rounds ? c->error.worst_rel_l2 <= DF_PLAN_TOLERANCE : !c->error.differs;
}

static double speedup_of(const state *s, const candidate *c)
{
    double ratios[DF_MAX_SAMPLES];
    for (int i = 0; i < s->rounds; i++)
        ratios[i] = df_time_ratio(s->candidates[0].seconds[i], c->seconds[i]);
    return df_quantile(ratios, s->rounds, 0.5);
}

static df_status choose(state *s, const df_node *node, df_error *err)
{
    const df_graph *graph = &s->side.program->graph;
    const df_tuned_plan *chosen = NULL;
    double best = s->search->margin;
    json_t *list = json_array();
    for (const candidate *c = s->candidates; c < s->candidates + s->count; c++) {
        const double speedup = speedup_of(s, c);
        if (c->node.plan && is_accepted(c) && speedup > best) {
            best = speedup;
            chosen = c->node.plan;
        }
        json_array_append_new(list,
                              json_pack("{s:s, s:o, s:f, s:o, s:b, s:b}", "plan",
                                        c->node.plan ? c->node.plan->name : "default", "timing",
                                        df_timing_json(c->seconds, s->rounds), "speedup", speedup,
                                        "rel_l2", df_json_figure(df_difference_rel_l2(&c->error)),
                                        "equal", !c->error.differs, "rejected", !is_accepted(c)));
    }
    s->search->chosen += chosen != NULL;
    if (json_array_append_new(
            s->search->kernels,
            json_pack("{s:s, s:s, s:s, s:o}", "stage", df_tuned_stage_name(df_tuned_stage(node)),
                      "shape", df_tuning_shape(graph, node).text, "chosen",
                      chosen ? chosen->name : "default", "candidates", list)) != 0)
        return df_out_of_memory(err);
    return df_tuning_set(s->search->tuning, graph, node, chosen, err);
}

/* A kernel's result never overlaps its inputs, so a launch can be repeated. */
static df_status try_plans(state *s, const df_launch *launch, df_error *err)
{
    const double stages = __builtin_popcount(s->search->stages);
    list_candidates(s, *launch);
    for (int i = 0; i < s->count; i++)
        DF_TRY(check(s, launch, i, err));
    for (int round = 0; round < s->rounds; round++) {
        s->side.progress.fraction = (s->stages_done + (round + 1.0) / (s->rounds + 1)) / stages;
        for (int i = 0; i < s->count; i++) {
            candidate *c = &s->candidates[round % 2 ? s->count - 1 - i : i];
            DF_TRY(run(s, *launch, c, &c->seconds[round], err));
        }
    }
    s->side.progress.fraction = ++s->stages_done / stages;
    return choose(s, launch->node, err);
}

static df_status on_launch(void *user, const df_launch *launch, df_error *err)
{
    state *s = user;
    df_device *device = s->side.job.pipeline.device;
    if (is_wanted(s, launch->node) && launch->first_row == 0 &&
        df_layout_is_dense(&launch->out.layout))
        DF_TRY(try_plans(s, launch, err));
    return device->backend->launch(device, launch, err);
}

static df_status search_block(state *s, const df_fixture *block)
{
    const df_options *o = &block->job->options;
    DF_TRY(df_side_open(block, "search", "--tuned off", NULL, 1, &s->side));
    DF_TRY(df_side_compile(&s->side));
    reserve(s);
    DF_TRY(df_side_allocate(&s->side));
    const bool gpu = s->side.job.pipeline.device->backend->own_memory;
    s->rounds = df_options_given(o, "iterations") ? (int)o->iterations : gpu ? 10 : 3;
    s->side.progress = (df_progress){"trying plans"};
    return df_side_run(&s->side, &(df_hooks){s, .launch = on_launch});
}

df_status df_search_plans(const df_fixture *block, df_search *search)
{
    state *s = calloc(1, sizeof *s);
    if (!s)
        return df_out_of_memory(block->job->err);
    s->search = search;
    const df_status status = search_block(s, block);
    df_side_close(&s->side);
    free(s);
    return status;
}
