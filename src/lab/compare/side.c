#include "lab/compare/side.h"

#include <assert.h>
#include <string.h>

#include "lab/compare/excerpt.h"

static bool on_progress(void *user, const df_progress *progress)
{
    (void)progress;
    const df_side *side = user;
    return df_report_progress(side->fixture->job->observer, side->progress, NULL) == DF_OK;
}

static void on_note(void *user, df_note_level level, const char *text)
{
    const df_side *side = user;
    df_note(side->fixture->job->observer, level, "%s: %s", side->name, text);
}

df_status df_side_open(const df_fixture *fixture, const char *name, const char *words,
                       const df_tuning *plans, int sharers, df_side *out)
{
    df_job *job = &out->job;
    *out = (df_side){.fixture = fixture, name, {out, on_progress, on_note}, {"preparing"}};
    job->observer = &out->observer;
    job->err = fixture->job->err;
    job->report = json_pack("{s:o}", "options", df_json_text(words));
    DF_TRY(df_side_options(&fixture->job->options, words, &job->options, job->err));
    DF_TRY(df_job_protect(fixture->job, job->options.kernel_plugin));
    if (plans)
        job->chosen = (df_chosen_kernels){.tuning = {json_incref(plans->entries)}, true};
    DF_TRY(df_job_open_engine(job));

    /* Or the first side's weights would stay on a GPU, and leave the second's to be streamed. */
    df_engine *e = &job->engine;
    if (!job->options.max_memory)
        e->options.budget = (e->options.budget - e->memory.host) / sharers + e->memory.host;
    if (!job->options.max_vram)
        e->options.device_budget /= sharers;
    return DF_OK;
}

static df_status bind_model(df_side *side, const df_dit **out)
{
    df_job *job = &side->job;
    const df_fixture *s = side->fixture;
    *out = s->dit;
    if (job->options.qkv_layout == s->job->options.qkv_layout)
        return DF_OK;
    df_dit *own = df_arena_new(&job->arena, df_dit, 1);
    *out = own;
    return own ? df_job_rebind_dit(s->job, job, own) : df_out_of_memory(job->err);
}

static void reserve(df_side *side)
{
    df_engine *engine = &side->job.engine;
    const df_fixture *s = side->fixture;
    const df_graph *g = &side->program->graph;
    for (int i = 0; i < g->input_count; i++)
        df_engine_reserve(engine, DF_ON_DEVICE, s->inputs[i].size, &side->inputs[i]);
    assert(g->output_count <= DF_MAX_RESULTS);
    for (int i = 0; i < g->output_count; i++) {
        const df_layout *layout = &g->nodes[g->outputs[i]].layout;
        const int64_t bytes = df_layout_bytes(layout), rows = s->packing->rows;
        if (i > 0 || !g->in_place)
            df_engine_reserve(engine, DF_ON_DEVICE, bytes, &side->outputs[i]);
        if (layout->dtype == DF_I32) {
            df_engine_reserve(engine, DF_ON_HOST, bytes, &side->exact_pairs);
            continue;
        }
        side->results[side->result_count++] = (df_result){NULL, 0, rows, bytes / 4 / rows};
        df_engine_reserve(engine, DF_ON_HOST, bytes, &side->results[i].values);
    }
}

df_status df_side_compile(df_side *side)
{
    df_job *job = &side->job;
    df_engine *engine = &job->engine;
    const df_fixture *s = side->fixture;
    const df_dit *dit = NULL;
    DF_TRY(bind_model(side, &dit));
    if (s->whole_step)
        return df_denoiser_plan(job, dit, s->packing->request, &side->denoiser);

    df_graph graph = df_fixture_graph(s, dit, &job->options);
    DF_TRY(df_engine_add(engine, &graph, &side->program, job->err));
    DF_TRY(df_chosen_apply(&job->chosen, &job->options, engine, job->err));
    DF_TRY(df_chosen_announce(&job->chosen, &job->options, engine, job->err));
    df_engine_expect(engine, side->program, side->program->graph.weights, 2);
    reserve(side);
    if (df_fixture_attention(s, &job->options).mode != (df_attention_mode)job->options.attention)
        df_note(job->observer, DF_NOTE_WARNING,
                "block %d is dense at step %d; choose a later one, or lower "
                "--dense-blocks and --dense-steps",
                s->block, s->step);
    return DF_OK;
}

/* A step's results are the velocities of the target's video, which is last, and of its audio. */
static df_status start_denoiser(df_side *side)
{
    df_denoiser *d = &side->denoiser;
    DF_TRY(df_denoiser_allocate(d));
    int64_t first = d->packing.rows;
    for (df_stream s = 0; s < DF_STREAM_COUNT && d->packing.target_rows[s]; s++) {
        first -= d->packing.target_rows[s];
        side->results[side->result_count++] = (df_result){
            d->streams[s].velocity, first, d->packing.target_rows[s], df_stream_width(s)};
    }
    return df_denoiser_start(d);
}

static df_status upload(df_side *side, int input)
{
    const df_bytes *from = &side->fixture->inputs[input];
    return df_engine_upload(&side->job.engine, side->inputs[input], from->data, from->size,
                            side->job.err);
}

df_status df_side_allocate(df_side *side)
{
    if (side->fixture->whole_step)
        return start_denoiser(side);
    DF_TRY(df_engine_fit(&side->job.engine, side->job.err));
    DF_TRY(df_job_allocate(&side->job));
    if (side->program->graph.in_place)
        side->outputs[0] = side->inputs[0];
    for (int i = 0; i < side->program->graph.input_count; i++)
        DF_TRY(upload(side, i));
    return DF_OK;
}

static void start_clock(void *user)
{
    df_device *device = ((df_side *)user)->job.engine.device;
    device->backend->record(device, 0);
}

static double read_clock(df_side *side)
{
    df_device *device = side->job.engine.device;
    device->backend->record(device, 1);
    return device->backend->seconds_between(device, 0, 1);
}

static df_status run_step(df_side *side)
{
    df_denoiser *d = &side->denoiser;
    const df_bytes *inputs = side->fixture->inputs;
    for (int s = 0; s < DF_STREAM_COUNT; s++) {
        memcpy(d->streams[s].rows, inputs[s].data, (size_t)inputs[s].size);
        memcpy(d->streams[s].previous, inputs[DF_STREAM_COUNT + s].data,
               (size_t)inputs[DF_STREAM_COUNT + s].size);
    }
    d->sparsity = (df_sparsity){0};
    start_clock(side);
    const df_status status = df_denoiser_step(d, side->fixture->step);
    side->seconds = read_clock(side);
    /* Values that are not finite are the comparison's to report. */
    for (int s = 0; s < side->result_count && status == DF_FAILED; s++) {
        const df_result *r = &side->results[s];
        if (df_array_find_non_finite((df_array){r->values, DF_F32, r->rows * r->width}) >= 0 &&
            df_array_find_non_finite((df_array){d->streams[s].rows, DF_F32, inputs[s].size / 4}) >=
                0)
            return DF_OK;
    }
    return status;
}

static df_status after_launch(void *user, const df_program *program, const df_node *node,
                              double share, df_error *err)
{
    (void)program;
    (void)share;
    df_side *side = user;
    if (side->fixture->stage && df_excerpt_counts(node))
        side->seconds += read_clock(side);
    return df_report_progress(side->job.observer, side->progress, err);
}

df_status df_side_run(df_side *side, const df_hooks *hooks)
{
    if (side->fixture->whole_step)
        return run_step(side);
    const df_graph *g = &side->program->graph;
    const bool by_launch = side->fixture->stage != NULL;
    const df_hooks own = {side, by_launch ? start_clock : NULL, after_launch};
    if (g->in_place)
        DF_TRY(upload(side, 0));
    side->seconds = 0;
    start_clock(side);
    DF_TRY(df_engine_run(&side->job.engine, side->program,
                         (df_bindings){side->inputs, side->outputs, g->weights},
                         hooks ? hooks : &own, side->job.err));
    if (!by_launch)
        side->seconds = read_clock(side);
    return DF_OK;
}

df_status df_side_collect(df_side *side)
{
    for (int i = 0; i < side->result_count && side->program; i++) {
        const df_result *r = &side->results[i];
        DF_TRY(df_engine_download(&side->job.engine, r->values, side->outputs[i],
                                  4 * r->rows * r->width, side->job.err));
    }
    if (!side->exact_pairs)
        return DF_OK;
    return df_engine_download(&side->job.engine, side->exact_pairs,
                              side->outputs[side->result_count], 4 * side->fixture->dit->size.heads,
                              side->job.err);
}

void df_side_report(df_side *side)
{
    const df_fixture *s = side->fixture;
    df_sparsity sparsity = side->denoiser.sparsity;
    if (side->exact_pairs)
        df_sparsity_add(&sparsity, side->exact_pairs, s->dit->size.heads, s->packing->rows,
                        s->packing->rows);
    df_sparsity_report(&side->job, &sparsity);
    df_job_report_engine(&side->job);
}

void df_side_close(df_side *side)
{
    df_job_close(&side->job);
    df_arena_free(&side->job.options.strings);
    *side = (df_side){0};
}
