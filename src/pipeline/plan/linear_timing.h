/* How long a stage's linears take on the CPU, found by running a piece of each.
 *
 * No share of the peak rate fits them all. A few rows wait for the weights to be decoded, a narrow
 * layer leaves threads idle, and processors differ most in their 8-bit products.
 *
 * A machine can be slow for a second at a time. So the stages are gone through in several rounds,
 * each of which times every shape once, and the median counts. */
#ifndef DF_PIPELINE_PLAN_LINEAR_TIMING_H
#define DF_PIPELINE_PLAN_LINEAR_TIMING_H

#include "runtime/engine.h"

#define DF_MOST_LINEAR_SHAPES 256
#define DF_TIMING_ROUNDS 3

/* The linears that run at one rate. */
typedef struct df_linear_shape {
    const df_weight_format *format;
    df_precision precision; /* that gives a linear their kernel */
    bool gathered;
    int64_t rows, outputs, depth; /* of a launch */
    int taps;                     /* of a convolution, which share the depth; else 1 */
    const df_weight *example;
    double operations, assumed_seconds; /* of those that are added but not yet summed */
    double rates[DF_TIMING_ROUNDS];     /* operations a second */
    int timed;                          /* how many of them there are */
} df_linear_shape;

/* Zeroed, it is empty. Rates are kept from one engine, and one clip, to the next. */
typedef struct df_linear_timing {
    df_linear_shape shapes[DF_MOST_LINEAR_SHAPES];
    int count, round;
    bool has_timed; /* in this round */
} df_linear_timing;

/* Adds `runs` of a linear of the fitted `engine`, which take `assumed_seconds` unless they are
 * timed. False if there is no room. */
bool df_linear_timing_add(df_linear_timing *timing, const df_engine *engine, const df_graph *graph,
                          const df_node *linear, double runs, double assumed_seconds);
/* The seconds of all that was added since the last call. Times the shapes that matter, on their own
 * weights and within the engine's planned memory. The engine must not be allocated. */
double df_linear_timing_sum(df_linear_timing *timing, const df_engine *engine);
/* True if the same engines are to be added and summed once more. */
bool df_linear_timing_next_round(df_linear_timing *timing);

#endif
