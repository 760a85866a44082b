#include "cli/cli.h"

static df_status run_model(const cli_call *c)
{
    return df_synth_model(c->paths[0], c->options, c->observer, c->report, c->err);
}

static df_status run_request(const cli_call *c)
{
    return df_synth_request(c->paths[0], c->options, c->observer, c->report, c->err);
}

const cli_command cli_synth_model = {
    .name = "synth",
    .summary = "Write one part, or every part, with random weights (or, with --request, a request)",
    .task = DF_TASK_SYNTH_MODEL,
    .paths = {CLI_OUTPUT},
    .run = run_model,
};

const cli_command cli_synth_request = {
    .name = "synth",
    .selector = "--request",
    .summary = "Write a request with random conditioning and torch's noise for the seed",
    .task = DF_TASK_SYNTH_REQUEST,
    .paths = {CLI_OUTPUT},
    .run = run_request,
};
