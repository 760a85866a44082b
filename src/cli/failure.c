#include "cli/failure.h"

#include <stdio.h>

void cli_print_failure(const json_t *report)
{
    if (!json_object_get(report, "failure"))
        return;
    fputs("FAILED: ", stdout);
    cli_print_safely(cli_text(report, "failure"));
    puts("\n");
}
