#include "runtime/trial.h"

#include <assert.h>
#include <math.h>

#include "graph/ops.h"
#include "runtime/evaluate.h"

enum { TESTED, REFERENCE };

typedef struct state {
    const df_trial *trial;
    const df_trial *other; /* the reference, on `second`; NULL for the CPU */
    df_device *second;
    df_writer writer;
    df_output file;
    df_checkpoint checkpoint;
    df_weight weights[DF_TRIAL_WEIGHTS];
    df_device *cpu;
    df_arena arena;
    df_graph graph; /* for its layouts */
    void *inputs[DF_TRIAL_TENSORS], *outputs[2][DF_TRIAL_TENSORS];
} state;

static df_status make_weights(state *s, df_error *err)
{
    static const char *const names[DF_TRIAL_WEIGHTS] = {"up", "down"};
    const df_trial *t = s->trial;
    const int64_t shapes[DF_TRIAL_WEIGHTS][2] = {{t->inner, t->width}, {t->width, t->inner / 2}};
    for (int i = 0; i < DF_TRIAL_WEIGHTS; i++)
        t->format->synthesise(&s->writer, names[i], shapes[i][0], shapes[i][1],
                              1 / sqrtf((float)shapes[i][1]), (uint64_t)i + 1);
    DF_TRY(df_output_open_in_memory(&s->file, err));
    DF_TRY(df_writer_save(&s->writer, &s->file, NULL, err));
    DF_TRY(df_checkpoint_open(s->file.path, NULL, &s->checkpoint, err));
    for (int i = 0; i < DF_TRIAL_WEIGHTS; i++)
        DF_TRY(df_weight_bind(&s->checkpoint, names[i], &s->weights[i], err));
    return DF_OK;
}

static df_graph build(const state *s, const df_trial *trial)
{
    df_graph graph = df_graph_new(s->weights, s->trial->format ? DF_TRIAL_WEIGHTS : 0);
    graph.label.chunk = DF_CHUNK_MLP;
    trial->build(&graph, trial);
    return graph;
}

static df_status make_tensors(state *s, df_error *err)
{
    const df_graph *g = &s->graph;
    df_random random = {0};
    assert(g->input_count <= DF_TRIAL_TENSORS && g->output_count <= DF_TRIAL_TENSORS);
    for (const df_node *node = g->nodes; node < g->nodes + g->count; node++) {
        const int64_t count = df_shape_count(&node->layout.shape);
        if (node->op != DF_OP_INPUT)
            continue;
        void *values = s->inputs[node->attrs.slot] = df_arena_new(&s->arena, float, count);
        if (!values)
            return df_out_of_memory(err);
        if (node->layout.dtype == DF_F32)
            df_random_floats(&random, 0, 1, values, count);
        for (int64_t i = 0; i < count && node->layout.dtype == DF_I32; i++)
            ((int32_t *)values)[i] = (int32_t)(df_random_next(&random) % DF_TRIAL_TABLE_ROWS);
    }
    for (int i = 0; i < 2 * g->output_count; i++) {
        const int64_t count = df_shape_count(&g->nodes[g->outputs[i / 2]].layout.shape);
        s->outputs[i % 2][i / 2] = df_arena_new(&s->arena, float, count);
        if (!s->outputs[i % 2][i / 2])
            return df_out_of_memory(err);
    }
    return DF_OK;
}

static double worst_row(const float *got, const float *want, const df_shape *shape, double worst)
{
    const int64_t count = df_shape_count(shape), width = df_shape_last(shape);
    double usual = 0;
    for (int64_t i = 0; i < count; i++)
        usual += (double)want[i] * want[i] * (double)width / (double)count;
    for (int64_t first = 0; first < count; first += width) {
        double off = 0, size = 0;
        for (int64_t i = first; i < first + width; i++) {
            off += pow((double)got[i] - want[i], 2);
            size += pow(want[i], 2);
        }
        const double error = sqrt(off / (size > usual / 100 ? size : usual));
        worst = isnan(worst) || error <= worst ? worst : error;
    }
    return worst;
}

static df_status run_reference(state *s, df_engine_options options, df_error *err)
{
    if (s->other) {
        df_graph graph = build(s, s->other);
        options.compile.precision = s->other->precision;
        return df_evaluate(s->second, options, &graph, s->inputs, s->outputs[REFERENCE], err);
    }
    /* The CPU runs decompositions, and needs no compiler. */
    DF_TRY(df_device_open("cpu", 1, &s->cpu, err));
    const bool native = s->trial->precision == DF_PRECISION_NATIVE;
    const df_engine_options plain = {.compile = {native ? DF_PRECISION_NATIVE : DF_PRECISION_F32}};
    df_graph graph = build(s, s->trial);
    return df_evaluate(s->cpu, plain, &graph, s->inputs, s->outputs[REFERENCE], err);
}

static df_status run(state *s, df_device *device, df_engine_options options, double *error,
                     df_error *err)
{
    if (s->trial->format)
        DF_TRY(make_weights(s, err));
    s->graph = build(s, s->trial);
    DF_TRY(df_graph_verify(&s->graph, err));
    DF_TRY(make_tensors(s, err));
    DF_TRY(run_reference(s, options, err));
    options.compile.precision = s->trial->precision;
    df_graph graph = build(s, s->trial);
    DF_TRY(df_evaluate(device, options, &graph, s->inputs, s->outputs[TESTED], err));

    *error = 0;
    for (int i = 0; i < s->graph.output_count; i++)
        *error = worst_row(s->outputs[TESTED][i], s->outputs[REFERENCE][i],
                           &s->graph.nodes[s->graph.outputs[i]].layout.shape, *error);
    return DF_OK;
}

static df_status finish(state *s, df_status status)
{
    df_graph_free(&s->graph);
    df_arena_free(&s->arena);
    df_device_close(s->cpu);
    df_checkpoint_close(&s->checkpoint);
    df_output_close(&s->file);
    df_writer_free(&s->writer);
    return status;
}

df_status df_run_trial(df_device *device, const df_trial *trial, df_engine_options options,
                       double *error, df_error *err)
{
    state s = {.trial = trial};
    return finish(&s, run(&s, device, options, error, err));
}

df_status df_run_trials(df_device *device, const df_trial *trial, df_device *second,
                        const df_trial *other, df_engine_options options, double *error,
                        df_error *err)
{
    state s = {trial, other, second};
    return finish(&s, run(&s, device, options, error, err));
}

static df_status survey(state *s, df_engine *engine, df_error *err)
{
    df_program *program = NULL;
    if (s->trial->format)
        DF_TRY(make_weights(s, err));
    df_graph graph = build(s, s->trial);
    DF_TRY(df_engine_add(engine, &graph, &program, err));
    DF_TRY(df_engine_fit(engine, err));
    return df_engine_survey(engine, err);
}

df_status df_survey_trial(df_device *gpu, const df_trial *trial, df_engine_options options,
                          df_error *err)
{
    state s = {.trial = trial};
    df_engine engine;
    options.compile.precision = trial->precision;
    df_engine_open(options, gpu, &engine);
    const df_status status = survey(&s, &engine, err);
    df_engine_close(&engine);
    return finish(&s, status);
}
