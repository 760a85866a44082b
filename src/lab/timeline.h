/* A timeline in Chrome's trace format, which Perfetto opens. It is written as it happens. */
#ifndef DF_LAB_TIMELINE_H
#define DF_LAB_TIMELINE_H

#include "base/file.h"
#include "graph/graph.h"

/* Zeroed, it is closed, and the calls below do nothing. */
typedef struct df_timeline {
    df_output file;
    double origin; /* on the host's clock, like every `start` */
} df_timeline;

df_status df_timeline_open(const char *path, df_timeline *out, df_error *err);
/* Spans nest: end the inner one first. `name` must need no escaping. */
void df_timeline_begin(df_timeline *timeline, const char *name);
void df_timeline_end(df_timeline *timeline);
/* `share` is the part of the node's rows that the launch did. */
void df_timeline_launch(df_timeline *timeline, const char *stage, const df_graph *graph,
                        const df_node *node, double share, double start, double seconds);
/* Commits the file if `status` is DF_OK or a failed check, else discards it; passes on any failure.
 */
df_status df_timeline_close(df_timeline *timeline, df_status status, df_error *err);

#endif
