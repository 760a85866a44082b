#include "lab/timeline.h"

#include <inttypes.h>
#include <math.h>

#include "base/host.h"
#include "graph/ops.h"

/* Printed from integers, which no locale changes. */
static df_text microseconds(double seconds)
{
    const int64_t nanoseconds = llround(1e9 * fmax(seconds, 0));
    return df_format("%" PRId64 ".%03" PRId64, nanoseconds / 1000, nanoseconds % 1000);
}

df_status df_timeline_open(const char *path, df_timeline *out, df_error *err)
{
    DF_TRY(df_output_open(path, &out->file, err));
    out->origin = df_host_seconds();
    fputs("{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n"
          "{\"ph\": \"M\", \"pid\": 1, \"tid\": 1, \"name\": \"process_name\", "
          "\"args\": {\"name\": \"ditfuse\"}}",
          out->file.file);
    return DF_OK;
}

static void open_event(const df_timeline *t, char phase, double start)
{
    fprintf(t->file.file, ",\n{\"ph\": \"%c\", \"pid\": 1, \"tid\": 1, \"ts\": %s", phase,
            microseconds(start - t->origin).text);
}

void df_timeline_begin(df_timeline *t, const char *name)
{
    if (!t->file.file)
        return;
    open_event(t, 'B', df_host_seconds());
    fprintf(t->file.file, ", \"name\": \"%s\"}", name);
}

void df_timeline_end(df_timeline *t)
{
    if (!t->file.file)
        return;
    open_event(t, 'E', df_host_seconds());
    fputc('}', t->file.file);
}

void df_timeline_launch(df_timeline *t, const char *stage, const df_graph *graph,
                        const df_node *node, double share, double start, double seconds)
{
    if (!t->file.file)
        return;
    /* A device's clock may run ahead of the host's, and slices must not overlap. */
    seconds = fmin(seconds, df_host_seconds() - start);
    open_event(t, 'X', start);
    fprintf(t->file.file,
            ", \"dur\": %s, \"name\": \"%s\", \"cat\": \"%s\", "
            "\"args\": {\"operations\": %.0f, \"bytes\": %.0f}}",
            microseconds(seconds).text, stage, df_ops[node->op].name,
            share * df_node_operations(graph, node), share * df_node_bytes(graph, node));
}

df_status df_timeline_close(df_timeline *t, df_status status, df_error *err)
{
    if (t->file.file && (status == DF_OK || status == DF_CHECK_FAILED)) {
        fputs("\n]}\n", t->file.file);
        const df_status written =
            ferror(t->file.file)
                ? df_failed(err, "cannot write %s; is the disk full?", t->file.path)
                : df_output_commit(&t->file, err);
        status = written == DF_OK ? status : written;
    }
    df_output_close(&t->file);
    return status;
}
