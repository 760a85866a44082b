/* `compare` and `tune`. */
#include <stdio.h>

#include "cli/failure.h"

#define MODEL                                                                                      \
    {                                                                                              \
        "diffusion-model", "PATH", "use this model's weights, not random ones", true               \
    }

static void print_speedup(const json_t *comparison)
{
    if (json_object_get(comparison, "failure")) {
        fputs("FAILED, so its time does not count", stdout);
        return;
    }
    const json_t *interval = json_object_get(comparison, "speedup_ci95");
    printf("%.3fx (95%%: %.3f to %.3f), %s", cli_number(comparison, "speedup"),
           json_number_value(json_array_get(interval, 0)),
           json_number_value(json_array_get(interval, 1)), cli_text(comparison, "verdict"));
}

static void print_error(const char *name, const json_t *error)
{
    if (!error)
        return;
    printf("%-8s ", name);
    if (json_is_true(json_object_get(error, "equal")))
        puts("equal");
    else if (!json_is_number(json_object_get(error, "rel_l2")))
        printf("not finite, in row %.0f\n", cli_number(error, "worst_row"));
    else
        printf("%-10.3g %-10.3g %-10.3g %-12.9f %.0f (%.3g)\n", cli_number(error, "rel_l2"),
               cli_number(error, "max_abs"), cli_number(error, "mean_abs"),
               cli_number(error, "cosine"), cli_number(error, "worst_row"),
               cli_number(error, "worst_row_rel_l2"));
}

static void print_comparison(const json_t *comparison, bool verbose)
{
    static const char *const sides[] = {"a", "b"}, *const kinds[] = {"text", "audio", "video"};
    for (int i = 0; i < 2; i++) {
        const char *options =
            cli_text(json_object_get(json_object_get(comparison, "sides"), sides[i]), "options");
        const json_t *timing = json_object_get(json_object_get(comparison, "timings"), sides[i]);
        printf("%c %12.3f ms  ", 'A' + i, 1e3 * cli_number(timing, "p50_s"));
        cli_print_safely(options[0] ? options : "(the shared options)");
        putchar('\n');
    }
    const json_t *pairs = json_object_get(comparison, "pairs");
    for (size_t i = 0; verbose && i < json_array_size(pairs); i++) {
        const json_t *pair = json_array_get(pairs, i);
        printf("  %s first: %.3f / %.3f ms = %.3f\n", cli_text(pair, "first"),
               1e3 * cli_number(pair, "a_s"), 1e3 * cli_number(pair, "b_s"),
               cli_number(pair, "ratio"));
    }
    printf("\nB over %zu pairs: ", json_array_size(pairs));
    print_speedup(comparison);
    const json_t *error = json_object_get(comparison, "error");
    printf("\n\n%-8s %-10s %-10s %-10s %-12s %s\n", "error", "rel_l2", "max_abs", "mean_abs",
           "cosine", "worst row");
    print_error("all", error);
    for (int i = 0; i < 3; i++)
        print_error(kinds[i], json_object_get(error, kinds[i]));
}

static void print_title(const json_t *report)
{
    const json_t *shape = json_object_get(report, "hidden_shape");
    const json_t *synthetic = json_object_get(json_object_get(report, "model"), "synthetic");
    const char *stage = cli_text(report, "stage");
    cli_print_failure(report);
    printf("%s%s%s, %.0f rows of %.0f%s\n\n", cli_text(report, "command"), stage[0] ? ", " : "",
           stage, json_number_value(json_array_get(shape, 0)),
           json_number_value(json_array_get(shape, 1)),
           json_is_true(synthetic) ? " (random weights)" : "");
}

static void print_one(const json_t *report, bool verbose)
{
    print_title(report);
    print_comparison(report, verbose);
}

static void print_finalists(const json_t *report, bool verbose)
{
    const json_t *list = json_object_get(report, "comparisons");
    print_title(report);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i), *error = json_object_get(entry, "error");
        printf("%-8s %-24s ", cli_text(entry, "subject"), cli_text(entry, "name"));
        if (!error) {
            printf("skipped: %s\n", cli_text(entry, "skipped"));
        } else if (verbose || json_object_get(entry, "failure")) {
            puts("\n");
            print_comparison(entry, false);
            putchar('\n');
        } else {
            print_speedup(entry);
            if (json_is_true(json_object_get(error, "equal")))
                puts("; equal");
            else
                printf("; rel_l2 %.3g\n", cli_number(error, "rel_l2"));
        }
    }
    printf("\nfc2's plan: %s. An operator's win counts only if the block shows it.\n",
           cli_text(json_array_get(json_object_get(report, "kernels"), 0), "chosen"));
}

static void print_candidates(const json_t *kernel)
{
    const json_t *list = json_object_get(kernel, "candidates");
    printf("%s (%s): %s\n", cli_text(kernel, "stage"), cli_text(kernel, "shape"),
           cli_text(kernel, "chosen"));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *c = json_array_get(list, i);
        printf("  %-20s %10.3f ms %7.3fx  ", cli_text(c, "plan"),
               1e3 * cli_number(json_object_get(c, "timing"), "p50_s"), cli_number(c, "speedup"));
        if (json_is_true(json_object_get(c, "rejected")))
            puts("rejected: its result is off");
        else if (json_is_true(json_object_get(c, "equal")))
            puts("equal");
        else
            printf("rel_l2 %.3g\n", cli_number(c, "rel_l2"));
    }
    putchar('\n');
}

static void print_tune(const json_t *report, bool verbose)
{
    const json_t *kernels = json_object_get(report, "kernels");
    const json_t *confirmation = json_object_get(report, "confirmation");
    cli_print_failure(confirmation);
    print_title(report);
    for (size_t i = 0; i < json_array_size(kernels); i++)
        print_candidates(json_array_get(kernels, i));
    if (!json_is_object(confirmation)) {
        puts("No plan beats the default.");
        return;
    }
    print_comparison(confirmation, verbose);
    if (json_is_true(json_object_get(report, "stored")))
        printf("\nStored in %s\n", cli_text(report, "file"));
    else
        puts("\nThe whole block does not confirm these plans, so the defaults stay.");
}

#define COMPARE(id, word, TASK, what, printer)                                                     \
    static df_status run_##id(const cli_call *c)                                                   \
    {                                                                                              \
        return df_compare(TASK, c->paths[0], c->options, c->observer, c->report, c->err);          \
    }                                                                                              \
    const cli_command cli_compare_##id = {.name = "compare",                                       \
                                          .subname = (word),                                       \
                                          .summary = (what),                                       \
                                          .task = (TASK),                                          \
                                          .paths = {MODEL},                                        \
                                          .run = run_##id,                                         \
                                          .print = (printer)}

COMPARE(block, "block", DF_TASK_COMPARE_BLOCK,
        "Time two sets of options on a block, in pairs, and give the error", print_one);
COMPARE(step, "step", DF_TASK_COMPARE_STEP, "Compare them on a whole step", print_one);
COMPARE(attention, "attention", DF_TASK_COMPARE_ATTENTION, "Compare them on a block's attention",
        print_one);
COMPARE(qk_rope, "qk-rope", DF_TASK_COMPARE_QK_ROPE, "Compare them on a block's Q/K norm and RoPE",
        print_one);
COMPARE(linear, "linear", DF_TASK_COMPARE_LINEAR, "Compare them on one of a block's linears",
        print_one);
COMPARE(finalists, "finalists", DF_TASK_COMPARE_FINALISTS,
        "Compare the fused Q/K and a tuned fc2 with one control", print_finalists);

static df_status run_tune(const cli_call *c)
{
    return df_tune(c->paths[0], c->options, c->observer, c->report, c->err);
}

const cli_command cli_tune = {
    .name = "tune",
    .summary = "Find and store faster plans for a block's linears and attention",
    .task = DF_TASK_TUNE,
    .paths = {MODEL},
    .run = run_tune,
    .print = print_tune,
};
