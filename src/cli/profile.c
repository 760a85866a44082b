#include <stdio.h>
#include <string.h>

#include "cli/failure.h"

static df_status run_block(const cli_call *c)
{
    return df_profile_block(c->paths[0], c->options, c->observer, c->report, c->err);
}

static void print_stage(const char *name, const json_t *timing, double total)
{
    const double seconds = cli_number(timing, "p50_s"),
                 operations = cli_number(timing, "operations");
    if (json_is_true(json_object_get(timing, "view"))) {
        printf("%-44s %10s\n", name, "view");
        return;
    }
    printf("%-44s %10.2f %6.1f%% %8.1f %-5s %6.0f%%\n", name, 1e3 * seconds, 100 * seconds / total,
           (operations > 0 ? operations : cli_number(timing, "bytes")) / seconds / 1e9,
           operations > 0 ? "Gop/s" : "GB/s", 100 * cli_number(timing, "ceiling_share"));
}

static void print_memory(const char *where, const json_t *memory)
{
    if (memory)
        printf("%s: %s planned, %s observed\n", where,
               cli_bytes(cli_number(memory, "planned_bytes")),
               cli_bytes(cli_number(memory, "observed_bytes")));
}

static void print_replay(const json_t *trace)
{
    if (json_is_true(json_object_get(trace, "matched"))) {
        puts("replay: the output matches the traced run's bit for bit");
        return;
    }
    printf(
        "replay: the output differs from the traced run's, by %.2g (relative L2 of sampled rows)",
        cli_number(trace, "rel_l2"));
    fputs(cli_text(trace, "changed")[0] ? "; changed: " : "", stdout);
    cli_print_safely(cli_text(trace, "changed"));
    putchar('\n');
}

static void print_profile(const json_t *report, bool verbose)
{
    json_t *timings = json_object_get(report, "timings"), *timing;
    const json_t *shape = json_object_get(report, "hidden_shape");
    const json_t *ceilings = json_object_get(report, "ceilings"),
                 *memory = json_object_get(report, "memory");
    const bool synthetic =
        json_is_true(json_object_get(json_object_get(report, "model"), "synthetic"));
    const json_t *step = json_object_get(timings, "step_total");
    cli_print_failure(report);
    if (step)
        printf("a step of %.0f blocks", cli_number(json_object_get(report, "model"), "blocks"));
    else
        printf("block %.0f", cli_number(report, "block_index"));
    printf("%s, %.0f rows of %.0f, median of %.0f\n\n", synthetic ? " (random weights)" : "",
           json_number_value(json_array_get(shape, 0)), json_number_value(json_array_get(shape, 1)),
           cli_number(report, "iterations"));
    printf("%-44s %10s %7s %14s %7s\n", "stage", "ms", "share", "rate", "ceiling");
    const double total = cli_number(step ? step : json_object_get(timings, "block_total"), "p50_s");
    const char *name;
    json_object_foreach(timings, name, timing)
    {
        if (verbose || strncmp(name, "linear.", strlen("linear.")) != 0)
            print_stage(name, timing, total);
    }
    printf("\nceilings: %.0f Gop/s float, %.0f Gop/s INT8, %.1f GB/s copy\n",
           cli_number(ceilings, "float_operations_per_s") / 1e9,
           cli_number(ceilings, "int8_operations_per_s") / 1e9,
           cli_number(ceilings, "copy_bytes_per_s") / 1e9);
    if (cli_number(ceilings, "bf16_operations_per_s") > 0)
        printf("for kernels in BF16: %.0f Gop/s\n",
               cli_number(ceilings, "bf16_operations_per_s") / 1e9);
    const double mma = cli_number(ceilings, "mma_sync_float_operations_per_s");
    if (mma > 0 && mma < cli_number(ceilings, "float_operations_per_s"))
        printf("for kernels on mma.sync: %.0f Gop/s float, %.0f Gop/s INT8\n", mma / 1e9,
               cli_number(ceilings, "mma_sync_int8_operations_per_s") / 1e9);
    print_memory("memory", memory);
    print_memory("GPU memory", json_object_get(memory, "device"));
    if (json_object_get(report, "trace"))
        print_replay(json_object_get(report, "trace"));
}

const cli_command cli_profile_block = {
    .name = "profile",
    .subname = "block",
    .summary = "Time one DiT block, stage by stage",
    .task = DF_TASK_PROFILE_BLOCK,
    .paths = {{"diffusion-model", "PATH", "time a block of this model, not a random one", true}},
    .run = run_block,
    .print = print_profile,
};

static df_status run_step(const cli_call *c)
{
    return df_profile_step(c->paths[0], c->options, c->observer, c->report, c->err);
}

const cli_command cli_profile_step = {
    .name = "profile",
    .subname = "step",
    .summary = "Time one evaluation of the DiT, by stage and by block",
    .task = DF_TASK_PROFILE_STEP,
    .paths = {{"diffusion-model", "PATH", "time this model, not a random one", true}},
    .run = run_step,
    .print = print_profile,
};

static df_status run_modulation(const cli_call *c)
{
    return df_profile_modulation(c->options, c->observer, c->report, c->err);
}

static void print_modulation(const json_t *report, bool verbose)
{
    (void)verbose;
    const json_t *rows = json_object_get(report, "rows");
    printf("forward plus backward, median of %.0f\n\n%-16s %-16s %11s %11s %9s %7s\n",
           cli_number(report, "iterations"), "op", "shape", "fused ms", "unfused ms", "speed-up",
           "GB/s");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        char shape[64] = "";
        json_dumpb(json_object_get(row, "shape"), shape, sizeof shape - 1, JSON_COMPACT);
        printf("%-16s %-16s %11.3f %11.3f %8.2fx %7.1f\n", cli_text(row, "op"), shape,
               1e3 * cli_number(row, "fused_s"), 1e3 * cli_number(row, "unfused_s"),
               cli_number(row, "speedup"),
               cli_number(row, "bytes") / cli_number(row, "fused_s") / 1e9);
    }
    printf("\nceiling: %.1f GB/s copy\n",
           cli_number(json_object_get(report, "ceilings"), "copy_bytes_per_s") / 1e9);
}

const cli_command cli_profile_modulation = {
    .name = "profile",
    .subname = "modulation",
    .summary = "Time the modulation ops and their gradients, packed against unfused",
    .task = DF_TASK_PROFILE_MODULATION,
    .run = run_modulation,
    .print = print_modulation,
};
