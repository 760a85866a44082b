#include "cli/cli.h"

static df_status run(const cli_call *c)
{
    return df_generate(c->paths[0], c->paths[1], c->paths[2], c->options, c->observer, c->report,
                       c->err);
}

const cli_command cli_generate = {
    .name = "generate",
    .summary = "Make a clip with sound from a prompt",
    .task = DF_TASK_GENERATE,
    .paths = {CLI_MODELS,
              {"prompt", "TEXT", "also -p; what the clip shows and how it sounds", true},
              {"output", "FILE", CLI_CLIP_HELP, true}},
    .run = run,
    .print = cli_print_dry_run,
};
