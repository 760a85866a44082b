#include <stdio.h>

#include "cli/failure.h"

static df_status run(const cli_call *c)
{
    return df_profile_attention(c->paths[0], c->paths[1], c->options, c->observer, c->report,
                                c->err);
}

static void print_phases(const json_t *report)
{
    json_t *timings = json_object_get(report, "timings"), *timing;
    const char *name;
    printf("%-26s %10s %15s %8s\n", "phase", "ms", "rate", "ceiling");
    json_object_foreach(timings, name, timing)
    {
        const double seconds = cli_number(timing, "p50_s");
        const double operations = cli_number(timing, "operations");
        printf("%-26s %10.3f %9.1f %-5s %7.0f%%\n", name, 1e3 * seconds,
               (operations > 0 ? operations : cli_number(timing, "bytes")) / seconds / 1e9,
               operations > 0 ? "Gop/s" : "GB/s", 100 * cli_number(timing, "ceiling_share"));
    }
}

static void print_schedule(const json_t *s)
{
    printf("\nkernel: %s", cli_text(s, "kernel"));
    if (cli_number(s, "query_tile") > 0)
        printf(", tile %.0f x %.0f, warp tile %.0f x %.0f, %.0f threads, %s shared, %.0f stages\n"
               "grid: %.0f tiles (%.0f a head), %.0f key iterations; tails of %.0f queries and "
               "%.0f keys",
               cli_number(s, "query_tile"), cli_number(s, "key_tile"),
               cli_number(s, "warp_queries"), cli_number(s, "warp_keys"), cli_number(s, "threads"),
               cli_bytes(cli_number(s, "shared_bytes")), cli_number(s, "pipeline_stages"),
               cli_number(s, "grid_size"), cli_number(s, "tiles_per_head"),
               cli_number(s, "key_iterations"), cli_number(s, "query_tail_rows"),
               cli_number(s, "key_tail_rows"));
    if (json_object_get(s, "density"))
        printf("\ndensity: %.3f", cli_number(s, "density"));
    printf("\n\n");
}

static void print_accuracy(const json_t *report)
{
    json_t *differences = json_object_get(report, "differences"), *difference;
    const char *name;
    json_object_foreach(differences, name, difference)
    {
        if (json_is_true(json_object_get(difference, "equal")))
            printf("%s: equal\n", name);
        else
            printf("%s: DIFFERENT, by at most %.3g and %.3g on average\n", name,
                   cli_number(difference, "max_abs"), cli_number(difference, "mean_abs"));
    }
    const json_t *error = json_object_get(report, "error");
    const json_t *prefix = json_object_get(error, "prefix");
    if (error)
        printf("relative L2 error on %.0f rows: %.3g", cli_number(error, "samples"),
               cli_number(error, "rel_l2"));
    if (prefix)
        printf("; in the prefix: %.3g", cli_number(prefix, "rel_l2"));
    printf("%soutput SHA-256: %s\n", error ? "\n" : "", cli_text(report, "output_sha256"));
}

static void print_tails(const json_t *rows)
{
    if (json_array_size(rows) > 0)
        printf("\n%-8s %8s %8s %6s %10s %11s %10s  %s\n", "varying", "queries", "keys", "tail",
               "scheduled", "efficiency", "ms", "checksum");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        printf("%-8s %8.0f %8.0f %6.0f %10.0f %10.2f%% %10.3f  %.12s\n", cli_text(row, "axis"),
               cli_number(row, "queries"), cli_number(row, "keys"), cli_number(row, "tail_rows"),
               cli_number(row, "scheduled_rows"), 100 * cli_number(row, "row_efficiency"),
               1e3 * cli_number(json_object_get(row, "timing"), "p50_s"),
               cli_text(row, "checksum"));
    }
}

static void print(const json_t *report, bool verbose)
{
    (void)verbose;
    const json_t *shape = json_object_get(report, "shape");
    cli_print_failure(report);
    printf("%s attention on %s inputs, %.0f queries by %.0f keys, %.0f heads, median of %.0f\n\n",
           cli_text(report, "attention"), cli_text(report, "source"),
           json_number_value(json_array_get(shape, 0)), cli_number(report, "keys"),
           json_number_value(json_array_get(shape, 1)), cli_number(report, "iterations"));
    print_phases(report);
    print_schedule(json_object_get(report, "schedule"));
    print_accuracy(report);
    print_tails(json_object_get(report, "tail_study"));
}

const cli_command cli_profile_attention = {
    .name = "profile",
    .subname = "attention",
    .summary = "Time attention phase by phase, and study its schedule and its error",
    .task = DF_TASK_PROFILE_ATTENTION,
    .paths = {{"diffusion-model", "PATH", "take q, k and v from a block of this model", true},
              {"input", "FILE", "take them from there, each [S, H, 128]", true}},
    .run = run,
    .print = print,
};
