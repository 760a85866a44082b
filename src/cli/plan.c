/* A report's plan and ranks, as tables. */
#include <math.h>

#include "cli/cli.h"

typedef struct cell {
    char text[32];
} cell;

static cell duration(double seconds)
{
    cell c;
    if (seconds < 100)
        snprintf(c.text, sizeof c.text, "%.*f s", seconds < 10, seconds);
    else if (seconds < 6000)
        snprintf(c.text, sizeof c.text, "%.0f min", seconds / 60);
    else
        snprintf(c.text, sizeof c.text, "%.1f h", seconds / 3600);
    return c;
}

static const char *bytes_at(const json_t *object, const char *key)
{
    return cli_bytes(cli_number(object, key));
}

static void print_memory(FILE *out, bool gpu, const char *name, const char *host,
                         const char *device)
{
    fprintf(out, "  %-16s %12s%*s", name, host, gpu ? 12 : 0, gpu ? device : "");
}

static void print_cost(FILE *out, bool gpu, const char *name, const json_t *cost)
{
    const double operations = cli_number(cost, "operations");
    print_memory(out, gpu, name, bytes_at(cost, "host_bytes"), bytes_at(cost, "device_bytes"));
    fprintf(out, " %10.*f %11s %9s\n", operations < 1e14 ? 3 : 0, operations / 1e12,
            bytes_at(cost, "disk_bytes"), duration(cli_number(cost, "estimated_s")).text);
}

static void print_heading(FILE *out, bool gpu, const json_t *report)
{
    const json_t *environment = json_object_get(report, "environment");
    const double frames = cli_number(report, "frames"),
                 threads = cli_number(environment, "threads");
    fprintf(out, "plan: %.0fx%.0f, ", cli_number(report, "width"), cli_number(report, "height"));
    if (frames == 1)
        fputs("a picture", out);
    else
        fprintf(out, "%.0f frames (%.2f s)", frames, frames / DF_FRAME_RATE);
    fprintf(out, ", on %s, ", cli_text(environment, "device"));
    if (gpu)
        fprintf(out, "%s, %s\n", cli_text(environment, "device_name"),
                cli_text(environment, "instruction_set"));
    else
        fprintf(out, "%s, %.0f thread%s\n", cli_text(environment, "instruction_set"), threads,
                threads == 1 ? "" : "s");
    print_memory(out, gpu, "stage", "host memory", "GPU memory");
    fprintf(out, " %10s %11s %9s\n", "TFLOP", "from disk", "time");
}

/* What --fast has chosen, or else what it would save. */
static void print_fast(FILE *out, const json_t *chosen, const json_t *plan)
{
    const json_t *offered = json_object_get(plan, "with_fast");
    if (chosen)
        fputs("  --fast is ", out);
    else if (offered)
        fprintf(out, "  With --fast, about %s in place of %s. It approximates, and is ",
                duration(cli_number(offered, "estimated_s")).text,
                duration(cli_number(plan, "estimated_s")).text);
    else
        return;
    chosen = chosen ? chosen : offered;
    fprintf(out, "--attention %s --precision %s here.\n", cli_text(chosen, "attention"),
            cli_text(chosen, "precision"));
}

static void print_references(FILE *out, const json_t *references)
{
    if (references)
        fprintf(
            out,
            "  The references dominate: with --ref-size match, a step has %.0f rows in place of "
            "%.0f, and about %.0f%% less arithmetic.\n",
            cli_number(references, "rows_with_match"), cli_number(references, "rows"),
            fmin(100 * cli_number(references, "saving"), 99));
}

static void print_stages(FILE *out, const json_t *report, const json_t *plan)
{
    const json_t *stages = json_object_get(plan, "stages"),
                 *memory = json_object_get(report, "memory");
    const json_t *device = json_object_get(memory, "device");
    const size_t clips = json_array_size(json_object_get(report, "clips"));
    print_heading(out, device, report);
    for (size_t i = 0; i < json_array_size(stages); i++)
        print_cost(out, device, cli_text(json_array_get(stages, i), "name"),
                   json_array_get(stages, i));
    print_cost(out, device, clips > 1 ? "one clip" : "whole job", plan);
    print_memory(out, device, "budget", bytes_at(memory, "budget_bytes"),
                 bytes_at(device, "budget_bytes"));
    fprintf(out, "\n  Times are estimates from this device's measured speed (at most %.3g TFLOP/s)",
            cli_number(plan, "peak_operations_per_s") / 1e12);
    if (cli_number(plan, "disk_s") > 0)
        fprintf(out, " and the disk's %.3g GB/s",
                cli_number(plan, "disk_bytes") / cli_number(plan, "disk_s") / 1e9);
    fputs(".\n", out);
    print_fast(out, json_object_get(report, "fast"), plan);
    print_references(out, json_object_get(plan, "references"));
    if (clips > 1)
        fprintf(out, "  All %zu clips take up to %s.\n", clips,
                duration((double)clips * cli_number(plan, "estimated_s")).text);
}

static void print_ranks(FILE *out, const json_t *ranks)
{
    fputs("  rank    rows heads  host memory   GPU memory  sent a step  device\n", out);
    for (size_t i = 0; i < json_array_size(ranks); i++) {
        const json_t *rank = json_array_get(ranks, i);
        fprintf(out, "  %4zu %7.0f %5.0f %12s %12s %12s  %s: %s\n", i, cli_number(rank, "rows"),
                cli_number(rank, "heads"), bytes_at(rank, "host_bytes"),
                bytes_at(rank, "device_bytes"), bytes_at(rank, "step_sent_bytes"),
                cli_text(rank, "host"), cli_text(rank, "device"));
    }
}

void cli_print_plan(FILE *out, const json_t *report)
{
    if (json_object_get(report, "plan"))
        print_stages(out, report, json_object_get(report, "plan"));
    if (json_object_get(report, "ranks"))
        print_ranks(out, json_object_get(report, "ranks"));
}

void cli_print_dry_run(const json_t *report, bool verbose)
{
    (void)verbose;
    if (json_is_true(json_object_get(report, "dry_run")))
        cli_print_plan(stdout, report);
}
