/* The command line. It sees the library only through its public headers. */
#ifndef DF_CLI_CLI_H
#define DF_CLI_CLI_H

#include <jansson.h>
#include <stdio.h>

#include "ditfuse/ditfuse.h"

#define CLI_MAX_PATHS 16

/* Fills a df_error, and gives DF_BAD_INPUT. */
#define cli_refuse(err, ...)                                                                       \
    (snprintf((err)->message, sizeof(err)->message, __VA_ARGS__), (df_status)DF_BAD_INPUT)

/* A path or other value that a command takes itself: by `--name`, or as its one bare argument if
 * `name` is NULL. */
typedef struct cli_path {
    const char *name, *value, *help;
    bool optional;
    bool is_minor; /* left out of the usage line */
} cli_path;

typedef struct cli_call {
    const char *paths[CLI_MAX_PATHS]; /* in the command's order */
    char **words;                     /* all after the command's name */
    int word_count;
    df_options *options;
    const df_observer *observer;
    char **report;
    df_error *err;
} cli_call;

typedef struct cli_command {
    const char *name, *subname; /* `subname` may be NULL */
    const char *selector;       /* a flag that picks this form of the command, or NULL */
    const char *summary;
    df_task task;
    cli_path paths[CLI_MAX_PATHS];
    df_status (*run)(const cli_call *call);
    /* Prints the result for people, on standard output; NULL if there is only a file. */
    void (*print)(const json_t *report, bool verbose);
} cli_command;

extern const cli_command cli_generate, cli_decode, cli_denoise, cli_inspect, cli_synth_request,
    cli_synth_model, cli_op_linear, cli_op_attention, cli_op_adaln_layernorm, cli_op_adaln_rmsnorm,
    cli_op_gated_residual, cli_profile_block, cli_profile_attention, cli_profile_modulation,
    cli_doctor;
extern const cli_command cli_compare_block, cli_compare_step, cli_compare_attention,
    cli_compare_qk_rope, cli_compare_linear, cli_compare_finalists, cli_tune;

extern const cli_command cli_profile_step, cli_report, cli_convert, cli_serve;

#define CLI_OUTPUT                                                                                 \
    {                                                                                              \
        "output", "FILE", "also -o; the safetensors file to write", false                          \
    }

#define CLI_MODELS                                                                                 \
    {                                                                                              \
        "models", "DIR", "also -d; a ComfyUI models folder, or a downloaded snapshot", true        \
    }
#define CLI_CLIP_HELP                                                                              \
    "also -o; .mp4, .mov, .mkv, .webm, .gif, .wav, .png, NAME%04d.png or .safetensors"

/* The tables of a report's plan and its ranks, where it has them. */
void cli_print_plan(FILE *out, const json_t *report);
/* Those, if it is a dry run's. */
void cli_print_dry_run(const json_t *report, bool verbose);

typedef struct cli_arguments {
    const char *paths[CLI_MAX_PATHS];
    bool quiet, verbose, json_to_stdout;
} cli_arguments;

/* By its long name. A prompt is text, whatever it looks like. */
bool cli_has_option(int count, char **words, const char *name);
/* Reads the words after the command's name into `out` and `options`. */
df_status cli_parse(const cli_command *command, int count, char **words, df_options *options,
                    cli_arguments *out, df_error *err);
void cli_print_help(const cli_command *command);
/* `words` are all after the program's name. If they are for `generate`, or lack a command, and hold
 * options of another program, prints an error with ours for each, and returns true. */
bool cli_answer_foreign_options(int count, char **words);

/* Notes and a progress bar on standard error. Ctrl-C, SIGTERM and SIGHUP cancel through it. */
const df_observer *cli_console_open(bool quiet, bool verbose);
/* Whether one of them has come. Any thread may ask. */
bool cli_console_is_interrupted(void);
/* Takes the progress bar off the terminal, and passes on a call's status. A wait that a signal cut
 * short is an interruption, not the failure that the call saw. */
df_status cli_console_finish(df_status status, df_error *err);

/* Report fields, with "" or 0 for one that is missing. */
const char *cli_text(const json_t *object, const char *key);
double cli_number(const json_t *object, const char *key);
/* "1.5 GiB", in a buffer that lasts for a few more calls. */
const char *cli_bytes(double bytes);
/* Prints text from a file with its control characters replaced. */
void cli_print_safely(const char *text);

#endif
