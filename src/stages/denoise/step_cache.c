#include "stages/denoise/step_cache.h"

#include <math.h>
#include <string.h>

#include "graph/build.h"

static df_value rows_input(df_graph *g, const df_step_cache *c)
{
    return df_input(g, DF_F32, DF_SHAPE(c->rows, c->width));
}

static void build_copy(df_graph *g, const df_step_cache *c)
{
    df_graph_output(g, df_copy(g, rows_input(g, c), false));
}

static void build_add(df_graph *g, const df_step_cache *c)
{
    const df_value x = rows_input(g, c);
    df_graph_output(g, df_add(g, x, rows_input(g, c)));
}

static df_value difference(df_graph *g, const df_step_cache *c)
{
    const df_value after = rows_input(g, c);
    return df_subtract(g, after, rows_input(g, c));
}

static void build_subtract(df_graph *g, const df_step_cache *c)
{
    df_graph_output(g, difference(g, c));
}

/* A row's sums do not depend on which rank or chunk has it. */
static void build_measure(df_graph *g, const df_step_cache *c)
{
    const df_value change = difference(g, c), reference = rows_input(g, c);
    const df_value terms[] = {df_subtract(g, change, reference), reference};
    for (size_t i = 0; i < DF_COUNT(terms); i++)
        df_graph_output(g, df_reduce(g, DF_OP_SUM, df_unary(g, DF_OP_ABS, terms[i]), 1));
}

static df_status add_graph(df_step_cache *c, void (*build)(df_graph *, const df_step_cache *),
                           df_stack *out)
{
    if (c->rows == 0)
        return DF_OK;
    df_graph graph = df_graph_new(NULL, 0);
    graph.label.chunk = DF_CHUNK_ROWS;
    df_graph_stage(&graph, "step_cache");
    build(&graph, c);
    return df_stage_add_graph(c->stage, &graph, c->steps, out);
}

static df_range whole_target(const df_packing *packing)
{
    const int64_t first = df_packing_target(packing, DF_STREAM_AUDIO).first;
    return (df_range){first, packing->rows - first};
}

df_status df_step_cache_add(df_step_cache *c, df_stage *stage, const df_options *options,
                            const df_packing *packing, const df_row_share *share, int64_t width)
{
    if (options->step_cache == 0)
        return DF_OK;
    const df_range target = whole_target(packing);
    const int64_t rows =
        share->targets[DF_STREAM_VIDEO].count + share->targets[DF_STREAM_AUDIO].count;
    *c = (df_step_cache){stage,
                         options,
                         packing,
                         df_options_steps(options),
                         rows,
                         width,
                         share->rows.count - rows,
                         df_max(share->rows.first - target.first, 0)};
    DF_TRY(add_graph(c, build_copy, &c->copy));
    DF_TRY(add_graph(c, build_add, &c->add));
    DF_TRY(add_graph(c, build_subtract, &c->subtract));
    DF_TRY(add_graph(c, build_measure, &c->measure));
    df_stage_reserve(stage, DF_F32, rows * width, &c->scratch);
    df_stage_reserve(stage, DF_F32, rows * width, &c->reference);
    df_stage_reserve(stage, DF_F32, rows * width, &c->tail);
    for (int i = 0; i < 2; i++)
        df_stage_reserve(stage, DF_F32, rows, &c->device_sums[i]);
    df_stage_reserve_host(stage, 2 * target.count, &c->sums);
    df_stage_reserve_host(stage, c->steps, &c->decisions);
    return DF_OK;
}

static df_status run(df_step_cache *c, const df_stack *stack, df_device_array *inputs,
                     df_device_array *outputs)
{
    return c->rows
               ? df_stage_run(c->stage, (df_block_call){stack, inputs, outputs, &df_no_hooks}, 0)
               : DF_OK;
}

static df_device_array target_of(const df_step_cache *c, df_device_array x)
{
    return df_device_slice(x, c->first_own * c->width, c->rows * c->width);
}

bool df_step_cache_may_skip(const df_step_cache *c, int step)
{
    return c->is_filled && step >= c->options->step_cache_warmup && step < c->steps - 1 &&
           c->run < c->options->step_cache_run;
}

df_status df_step_cache_begin(df_step_cache *c, df_device_array x)
{
    return run(c, &c->copy, DF_ARRAYS(target_of(c, x)), &c->scratch);
}

static df_status gather_sums(df_step_cache *c, df_device_array x)
{
    const df_stage_context *context = &c->stage->context;
    const int64_t all = whole_target(c->packing).count;
    DF_TRY(run(c, &c->measure, DF_ARRAYS(x, c->scratch, c->reference), c->device_sums));
    memset(c->sums, 0, 2 * (size_t)all * sizeof *c->sums);
    for (int i = 0; i < 2 && c->rows; i++)
        DF_TRY(df_stage_download(c->stage, c->sums + i * all + c->first_shared, c->device_sums[i]));
    return df_team_merge(context->device->team, c->sums, 2 * all * (int64_t)sizeof *c->sums,
                         context->err);
}

/* Rows that a mask keeps hardly change, and would hide the change in a small edit. */
static void measure_stream(const df_step_cache *c, df_stream stream, df_step_decision *out)
{
    const df_range all = whole_target(c->packing), own = df_packing_target(c->packing, stream);
    const float *sums = c->sums + own.first - all.first;
    double off = 0, size = 0;
    for (int64_t row = 0; row < own.count; row++) {
        if (df_mask_row_level(&c->packing->request->masks[stream], row) == 0)
            continue;
        off += sums[row];
        size += sums[all.count + row];
        out->is_measured[stream] = true;
    }
    out->distance[stream] = off == 0 ? 0 : off / size;
}

static double threshold(const df_options *o, df_stream stream)
{
    return stream == DF_STREAM_AUDIO && o->step_cache_audio > 0 ? o->step_cache_audio
                                                                : o->step_cache;
}

static void note_decision(const df_step_cache *c, int step)
{
    const df_step_decision *d = &c->decisions[step];
    df_text distances = {""};
    for (df_stream s = 0; s < DF_STREAM_COUNT; s++)
        if (d->is_measured[s])
            df_text_list_add(&distances,
                             df_format("%s %.4f", df_stream_name(s), d->distance[s]).text);
    df_note(c->stage->context.observer, DF_NOTE_INFO, "step cache: step %d is %s%s%s", step + 1,
            d->is_skipped ? "skipped" : "full", distances.text[0] ? "; distance: " : "",
            distances.text);
}

df_status df_step_cache_decide(df_step_cache *c, int step, df_device_array x)
{
    df_step_decision *d = &c->decisions[step];
    x = target_of(c, x);
    *d = (df_step_decision){true, df_step_cache_may_skip(c, step)};
    if (c->is_filled)
        DF_TRY(gather_sums(c, x));
    for (df_stream s = 0; s < DF_STREAM_COUNT && c->is_filled; s++) {
        measure_stream(c, s, d);
        d->is_skipped &= d->distance[s] < threshold(c->options, s);
    }
    note_decision(c, step);
    if (d->is_skipped)
        return run(c, &c->add, DF_ARRAYS(x, c->tail), &c->scratch);
    DF_TRY(run(c, &c->subtract, DF_ARRAYS(x, c->scratch), &c->reference));
    return run(c, &c->copy, &x, &c->scratch);
}

df_status df_step_cache_end(df_step_cache *c, int step, df_device_array x)
{
    const bool is_skipped = c->decisions[step].is_skipped;
    x = target_of(c, x);
    c->is_filled = true;
    c->run = is_skipped ? c->run + 1 : 0;
    return is_skipped ? run(c, &c->copy, &c->scratch, &x)
                      : run(c, &c->subtract, DF_ARRAYS(x, c->scratch), &c->tail);
}

/* NULL where there is none, or it is not finite. */
static json_t *distance_json(const df_step_decision *d, df_stream stream)
{
    return d->is_measured[stream] ? json_real(d->distance[stream]) : NULL;
}

void df_step_cache_report(const df_step_cache *c, json_t *report)
{
    if (!df_step_cache_is_on(c))
        return;
    const df_options *o = c->options;
    json_t *list = json_array();
    int taken = 0, skipped = 0;
    for (int step = 0; step < c->steps; step++) {
        const df_step_decision *d = &c->decisions[step];
        if (!d->is_taken)
            continue;
        taken++;
        skipped += d->is_skipped;
        json_array_append_new(list, json_pack("{s:i, s:o?, s:o?, s:b, s:f}", "step", step,
                                              "d_video", distance_json(d, DF_STREAM_VIDEO),
                                              "d_audio", distance_json(d, DF_STREAM_AUDIO),
                                              "skipped", d->is_skipped, "seconds", d->seconds));
    }
    df_json_set(report, "step_cache",
                json_pack("{s:f, s:f, s:I, s:I, s:i, s:o}", "threshold", o->step_cache,
                          "audio_threshold", threshold(o, DF_STREAM_AUDIO), "warmup",
                          (json_int_t)o->step_cache_warmup, "run", (json_int_t)o->step_cache_run,
                          "skipped", skipped, "steps", list));
    const df_observer *observer = c->stage->context.observer;
    if (skipped)
        df_note(observer, DF_NOTE_INFO, "step cache: skipped %d of this run's %d steps", skipped,
                taken);
    else if (taken)
        df_note(observer, DF_NOTE_WARNING,
                "step cache: nothing was skipped in this run. A step is skipped only after the "
                "first %d, before the last, and if both distances are under the threshold",
                (int)o->step_cache_warmup);
}
