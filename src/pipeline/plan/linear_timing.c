#include "pipeline/plan/linear_timing.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/host.h"
#include "graph/build.h"
#include "graph/ops.h"
#include "graph/passes.h"
#include "runtime/stage.h"

/* Of an engine's linears. For less, timing them is not worth the wait. */
#define LEAST_SECONDS 0.1
#define LEAST_SHARE 0.005 /* of that, for a shape */
#define PIECE_SECONDS 0.025
/* A smaller piece would be slower than the whole. */
#define LEAST_THREAD_OUTPUTS 1024
#define LEAST_ROWS 576
#define FILL_BYTE 0x3c /* makes floats of about 0.01 */

/* A prompt's length changes the rows a little, and their rate hardly at all. */
static bool same_shape(const df_linear_shape *a, const df_linear_shape *b)
{
    return a->format == b->format && a->precision == b->precision && a->gathered == b->gathered &&
           8 * imaxabs(a->rows - b->rows) <= a->rows && a->outputs == b->outputs &&
           a->depth == b->depth && a->taps == b->taps;
}

static int taps_of(const df_graph *graph, const df_node *linear)
{
    if (linear->attrs.source != DF_OP_UNFOLD)
        return 1;
    return (int)df_window_on(&linear->attrs.window, &graph->nodes[linear->inputs[0]].layout).taps;
}

static df_precision precision_of(const df_node *linear)
{
    if (linear->attrs.operand != DF_OPERAND_FLOAT)
        return linear->attrs.requantise ? DF_PRECISION_INT8 : DF_PRECISION_NATIVE;
    return linear->attrs.bf16_products ? DF_PRECISION_BF16 : DF_PRECISION_F32;
}

bool df_linear_timing_add(df_linear_timing *timing, const df_engine *engine, const df_graph *graph,
                          const df_node *linear, double runs, double assumed_seconds)
{
    const df_weight *w = &graph->weights[linear->attrs.slot];
    const int64_t rows = linear->layout.shape.dims[0];
    const df_linear_shape wanted = {w->format,
                                    precision_of(linear),
                                    df_weight_is_gathered(w->parts),
                                    df_even_piece(rows, engine->chunk_limit, 1),
                                    w->rows,
                                    w->cols,
                                    taps_of(graph, linear)};
    df_linear_shape *shape = timing->shapes;
    while (shape < timing->shapes + timing->count && !same_shape(shape, &wanted))
        shape++;
    if (shape == timing->shapes + DF_MOST_LINEAR_SHAPES)
        return false;
    if (shape == timing->shapes + timing->count)
        timing->shapes[timing->count++] = wanted;
    /* Weights that a stage derives have no values while it is planned. */
    if (w->parts[0].codes || w->parts[0].patches)
        shape->example = w;
    shape->operations += runs * df_node_operations(graph, linear);
    shape->assumed_seconds += assumed_seconds;
    return true;
}

typedef struct stopwatch {
    double start, seconds; /* of the linear, without its quantisers */
} stopwatch;

static void before_launch(void *user)
{
    ((stopwatch *)user)->start = df_host_seconds();
}

static df_status after_launch(void *user, const df_program *program, const df_node *node,
                              double share, df_error *err)
{
    (void)program;
    (void)share;
    (void)err;
    stopwatch *watch = user;
    if (node->op == DF_OP_LINEAR)
        watch->seconds += df_host_seconds() - watch->start;
    return DF_OK;
}

/* Any convolution is timed as one along a line, and a plain linear is that with one tap. */
static df_status time_piece(df_stage *stage, const df_weight *weight, int64_t rows,
                            const df_linear_shape *s, double *rate)
{
    const int taps = s->taps;
    const df_shape in = DF_SHAPE(rows + taps - 1, weight->cols / taps);
    df_graph g = df_graph_new(weight, 1);
    df_stack stack;
    df_block_call call;
    df_graph_output(&g, df_convolve(&g, df_input(&g, DF_F32, in), 0, (df_window){{{taps}}}));
    DF_TRY(df_stage_add_graph(stage, &g, 1, &stack));
    DF_TRY(df_stage_reserve_call(stage, &stack, NULL, &call));
    DF_TRY(df_stage_start(stage));
    memset(call.inputs->data, FILL_BYTE, (size_t)(4 * call.inputs->count));
    memset(call.outputs->data, 0,
           (size_t)(4 * call.outputs->count)); /* which takes its page faults */
    if (s->timed == 0)                         /* the weights may still be on the disk */
        DF_TRY(df_stage_run(stage, call, 0));
    stopwatch watch = {0};
    call.hooks = &(df_hooks){&watch, before_launch, after_launch};
    DF_TRY(df_stage_run(stage, call, 0));
    *rate = stack.operations / watch.seconds;
    return DF_OK;
}

static df_weight first_rows(df_weight weight, int64_t rows)
{
    weight.rows = weight.parts[0].rows = df_min(rows, weight.parts[0].rows);
    weight.part_count = 1;
    weight.order = DF_ROWS_IN_ORDER;
    weight.adapted = false;
    return weight;
}

/* Returns its rate, or 0 if the piece does not fit. */
static double time_shape(const df_linear_shape *s, const df_engine *planned)
{
    const double assumed_rate = s->operations / s->assumed_seconds;
    const int64_t results = (int64_t)(PIECE_SECONDS * assumed_rate) / (2 * s->depth);
    const int64_t least_outputs = (int64_t)LEAST_THREAD_OUTPUTS * planned->device->threads;
    const df_weight weight = first_rows(*s->example, df_max(results / s->rows, least_outputs));
    const int64_t rows = df_min(s->rows, df_max(results / weight.rows, LEAST_ROWS));

    df_engine_options options = planned->options;
    options.budget = df_engine_planned_bytes(planned);
    options.compile =
        (df_compile_options){s->precision, options.compile.fusions & ~(unsigned)DF_FUSE_REGIONS};
    options.usage = NULL;
    df_stage stage;
    double rate = 0;
    df_stage_open(&(df_stage_context){planned->device, options, df_host_resident_memory()},
                  "timing", &stage);
    (void)time_piece(&stage, &weight, rows, s, &rate);
    df_stage_close(&stage);
    return rate;
}

/* 0 if it has not been timed. */
static double rate_of(const df_linear_shape *s)
{
    _Static_assert(DF_TIMING_ROUNDS == 3, "this is a median of three");
    const double *r = s->rates;
    return s->timed < DF_TIMING_ROUNDS ? r[0]
                                       : fmax(fmin(r[0], r[1]), fmin(fmax(r[0], r[1]), r[2]));
}

bool df_linear_timing_next_round(df_linear_timing *timing)
{
    const bool more = timing->has_timed && ++timing->round < DF_TIMING_ROUNDS;
    timing->has_timed = false;
    if (!more)
        timing->round = 0;
    if (!more && timing->count == DF_MOST_LINEAR_SHAPES)
        timing->count = 0;
    return more;
}

double df_linear_timing_sum(df_linear_timing *timing, const df_engine *engine)
{
    double assumed = 0, seconds = 0;
    for (int i = 0; i < timing->count; i++)
        assumed += timing->shapes[i].assumed_seconds;
    for (df_linear_shape *s = timing->shapes; s < timing->shapes + timing->count; s++) {
        if (s->timed <= timing->round && s->example && assumed >= LEAST_SECONDS &&
            s->assumed_seconds >= LEAST_SHARE * assumed) {
            s->rates[s->timed] = time_shape(s, engine);
            s->timed++;
            timing->has_timed = true;
        }
        seconds += rate_of(s) > 0 ? s->operations / rate_of(s) : s->assumed_seconds;
        s->example = NULL;
        s->operations = s->assumed_seconds = 0;
    }
    return seconds;
}
