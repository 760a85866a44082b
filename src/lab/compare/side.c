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
    DF_TRY(df_job_enter(job, &out->observer, json_pack("{s:o}", "options", df_json_text(words)),
                        fixture->job->err));
    DF_TRY(df_side_options(&fixture->job->options, words, &job->options, job->err));
    DF_TRY(df_job_protect(fixture->job, job->options.kernel_plugin));
    if (plans)
        job->pipeline.kernels = (df_chosen_kernels){.tuning = {json_incref(plans->entries)}, true};
    job->pipeline.own_dit = fixture->dit;
    DF_TRY(df_job_use_device(job));

    /* Or the first side's weights would stay on a GPU, and leave the second's to be streamed. */
    df_engine_options *e = &job->pipeline.engine;
    if (!job->options.max_memory)
        e->budget = (e->budget - e->driver_bytes) / sharers + e->driver_bytes;
    if (!job->options.max_vram)
        e->device_budget /= sharers;
    df_engine_rebudget(&job->stage->engine, *e);
    return DF_OK;
}

static df_status bind_model(df_side *side)
{
    df_job *job = &side->job;
    const df_fixture *s = side->fixture;
    df_dit *own = NULL;
    if (job->options.qkv_layout != s->job->options.qkv_layout)
        DF_TRY(df_opened_dit_rebind(s->job->pipeline.models.dit,
                                    (df_qkv_order)job->options.qkv_layout, job->observer,
                                    &job->arena, &own, job->err));
    side->dit = own ? own : s->dit;
    return DF_OK;
}

static void build(df_graph *graph, void *user, int block)
{
    (void)block;
    const df_side *side = user;
    df_fixture_build(side->fixture, side->dit, &side->job.options, graph);
}

static df_status choose_kernels(void *user, df_program *program)
{
    df_job *job = &((df_side *)user)->job;
    return df_chosen_apply(&job->pipeline.kernels, &job->options, program, &job->stage->context);
}

static void reserve_results(df_side *side)
{
    df_stage *stage = side->job.stage;
    const df_graph *g = &side->program->graph;
    assert(g->output_count <= DF_MAX_RESULTS);
    for (int i = 0; i < g->output_count; i++) {
        const df_layout *layout = &g->nodes[g->outputs[i]].layout;
        const int64_t count = df_shape_count(&layout->shape), rows = side->fixture->packing->rows;
        if (layout->dtype == DF_I32) {
            df_stage_reserve_host(stage, count, &side->exact_pairs);
            continue;
        }
        side->results[side->result_count++] = (df_result){NULL, 0, rows, count / rows};
        df_stage_reserve_host(stage, count, &side->results[i].values);
    }
}

df_status df_side_compile(df_side *side)
{
    df_job *job = &side->job;
    df_chosen_kernels *kernels = &job->pipeline.kernels;
    const df_fixture *s = side->fixture;
    if (job->options.task == DF_TASK_COMPARE_ATTENTION &&
        df_options_use_vsa(&job->options) != df_options_use_vsa(&s->job->options))
        return df_bad_input(job->err,
                            "VSA takes other operands than the rest; give --attention vsa outside "
                            "--a and --b to compare two kinds of it, or use `compare block`");
    DF_TRY(bind_model(side));
    if (s->whole_step)
        return df_denoiser_plan(
            job->stage, (df_denoiser_setup){&job->options, kernels, side->dit, s->packing->request},
            &side->denoiser);

    const df_stack_spec spec = {df_dit_main_block.weights(side->dit, s->block),
                                df_dit_main_block.weight_count,
                                1,
                                .runs = 2,
                                build,
                                side,
                                .compiled = choose_kernels};
    DF_TRY(df_stage_add(job->stage, spec, &side->stack));
    DF_TRY(df_chosen_announce(kernels, &job->options, &job->stage->context));
    DF_TRY(df_stage_reserve_call(job->stage, &side->stack, NULL, &side->call));
    side->program = side->stack.programs[0];
    reserve_results(side);
    if (df_fixture_attention(s, &job->options).mode == (df_attention_mode)job->options.attention)
        return DF_OK;
    const df_text dense = df_format("block %d is dense at step %d; choose a later one, or lower "
                                    "--dense-blocks and --dense-steps",
                                    s->block, s->step);
    /* The verdict would be taken for that of a mode that never ran. */
    if (job->options.attention != s->job->options.attention)
        return df_bad_input(job->err, "%s", dense.text);
    df_note(job->observer, DF_NOTE_WARNING, "%s", dense.text);
    return DF_OK;
}

/* A step's results are the velocities of the target's video, which is last, and of its audio. */
static df_status start_denoiser(df_side *side)
{
    df_denoiser *d = &side->denoiser;
    DF_TRY(df_pipeline_allocate_denoiser(&side->job.pipeline, d));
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
    return df_stage_upload(side->job.stage, side->call.inputs[input],
                           side->fixture->inputs[input].data);
}

df_status df_side_allocate(df_side *side)
{
    if (side->fixture->whole_step)
        return start_denoiser(side);
    DF_TRY(df_job_fit(&side->job));
    DF_TRY(df_pipeline_allocate(&side->job.pipeline));
    for (int i = 0; i < side->program->graph.input_count; i++)
        DF_TRY(upload(side, i));
    return DF_OK;
}

static void start_clock(void *user)
{
    df_device *device = ((df_side *)user)->job.pipeline.device;
    device->backend->record(device, 0);
}

static double read_clock(df_side *side)
{
    df_device *device = side->job.pipeline.device;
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
    df_block_call call = side->call;
    const bool by_launch = side->fixture->stage != NULL;
    const df_hooks own = {side, by_launch ? start_clock : NULL, after_launch};
    call.hooks = hooks ? hooks : &own;
    if (side->program->graph.in_place)
        DF_TRY(upload(side, 0));
    side->seconds = 0;
    start_clock(side);
    DF_TRY(df_stage_run(side->job.stage, call, 0));
    if (!by_launch)
        side->seconds = read_clock(side);
    return DF_OK;
}

df_status df_side_collect(df_side *side)
{
    for (int i = 0; side->program && i < side->program->graph.output_count; i++)
        DF_TRY(df_stage_download(side->job.stage,
                                 i < side->result_count ? (void *)side->results[i].values
                                                        : side->exact_pairs,
                                 df_call_result(&side->call, i)));
    return DF_OK;
}

void df_side_report(df_side *side)
{
    const df_fixture *s = side->fixture;
    df_sparsity sparsity = side->denoiser.sparsity;
    if (side->exact_pairs)
        df_sparsity_add(&sparsity, side->exact_pairs, s->dit->size.heads, s->packing->rows,
                        s->packing->rows);
    df_sparsity_report(&sparsity, &side->job.options, side->job.observer, side->job.report);
    df_report_add_environment(&side->job.pipeline);
}

void df_side_close(df_side *side)
{
    df_job_close(&side->job);
    df_arena_free(&side->job.options.strings);
    *side = (df_side){0};
}
