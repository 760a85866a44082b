/* Which rows of a run are checked, and measuring a fast attention against exact attention. */
#ifndef DF_RUNTIME_SPOT_CHECK_H
#define DF_RUNTIME_SPOT_CHECK_H

#include "backend/backend.h"

/* For a program with one FAST_ATTENTION. */
typedef struct df_attention_probe {
    df_row_sample sample; /* of the queries */
    float *memory;        /* of df_attention_probe_bytes */
    /* By sampled row, over the device's heads: the squared error, and the exact row's square. */
    double off[DF_SAMPLE_ROWS], size[DF_SAMPLE_ROWS];
} df_attention_probe;

/* Zeroed, nothing is checked. No check changes a result. */
typedef struct df_run_checks {
    bool kernels; /* hold linears and attention against the plain kernels */
    /* Rows of the whole sequence that must be among the samples, since they are too few to be hit
     * by chance. A rank's linears start at `first_own_row` of that sequence. */
    df_range focus;
    int64_t first_own_row;
    df_attention_probe *probe; /* NULL, or it is filled in */
} df_run_checks;

static inline int64_t df_attention_probe_bytes(int64_t heads)
{
    return 4 * (DF_SAMPLE_ROWS + INT64_C(1)) * heads * DF_FAST_HEAD;
}

/* Adds up to `count` rows that lie at seeded places, one in each equal part of `range`. */
void df_row_sample_spread(df_row_sample *sample, df_range range, int count, uint64_t seed);
/* The rows to check of a launch: its first and last, some of the focus, and a seeded few. None if
 * the op has no check, or if the launch is one of very many alike. `chunk_rows` is the stretch's.
 */
df_row_sample df_rows_to_check(const df_run_checks *checks, const df_launch *launch,
                               int64_t chunk_rows);

/* The nodes whose first inputs are the q, k and v of the attention that `value` is a phase of, if
 * `value` is the phase during which all three are whole. In Sol they are inputs of its main loop.
 */
bool df_probe_sources(const df_graph *graph, df_value value, df_value sources[3]);
/* Holds the probe's rows within a launch of the main loop against the exact ones. */
df_status df_probe_compare(df_device *device, df_attention_probe *probe, const df_launch *launch,
                           df_error *err);

#endif
