#include <stdio.h>

#include "cli/cli.h"

static df_status run(const cli_call *c)
{
    return df_doctor(c->options, c->observer, c->report, c->err);
}

static void print_device(const json_t *device)
{
    json_t *tests = json_object_get(device, "self_tests"), *test;
    const char *name;
    printf("\n%s:", cli_text(device, "device"));
    if (cli_text(device, "name")[0]) /* a GPU that did not open has none */
        printf(" %s, %s, %s free", cli_text(device, "name"), cli_text(device, "instruction_set"),
               cli_bytes(cli_number(device, "free_bytes")));
    printf("\n");
    json_object_foreach(tests, name, test)
    {
        const char *detail = cli_text(test, "detail");
        printf("  %-20s%s%s%s\n", name, cli_text(test, "outcome"), detail[0] ? ": " : "", detail);
    }
}

static void print(const json_t *report, bool verbose)
{
    (void)verbose;
    json_t *libraries = json_object_get(report, "libraries"), *library;
    const json_t *devices = json_object_get(report, "devices");
    const json_t *cache = json_object_get(report, "cache");
    const char *name;
    printf("%-10s%s\n%-10s%s%s\n", "ditfuse", cli_text(report, "version"), "cache",
           cli_text(cache, "path"), cli_text(cache, "advice"));
    json_object_foreach(libraries, name, library)
    {
        if (json_is_true(json_object_get(library, "found")))
            printf("%-10s%s, %s\n", name, cli_text(library, "version"), cli_text(library, "path"));
        else
            printf("%-10smissing: %s\n", name, cli_text(library, "advice"));
    }
    for (size_t i = 0; i < json_array_size(devices); i++)
        print_device(json_array_get(devices, i));
}

const cli_command cli_doctor = {
    .name = "doctor",
    .summary = "Say which devices and libraries are found or missing, and test the kernels",
    .task = DF_TASK_DOCTOR,
    .run = run,
    .print = print,
};
