/* A failed check comes before any timing in what the lab's commands print. */
#ifndef DF_CLI_FAILURE_H
#define DF_CLI_FAILURE_H

#include "cli/cli.h"

/* Prints nothing unless the report has a `failure`. */
void cli_print_failure(const json_t *report);

#endif
