#include "cli/cli.h"

static df_status run(const cli_call *c)
{
    return df_decode(c->paths[0], c->paths[1], c->paths[2], c->options, c->observer, c->report,
                     c->err);
}

const cli_command cli_decode = {
    .name = "decode",
    .summary = "Make a clip from saved latents",
    .task = DF_TASK_DECODE,
    .paths = {CLI_MODELS,
              {"latents", "FILE", "from generate or denoise", false},
              {"output", "FILE", CLI_CLIP_HELP, false}},
    .run = run,
    .print = cli_print_dry_run,
};
