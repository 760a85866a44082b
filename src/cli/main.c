#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

/* A form with a selector comes before the same command without it. */
static const cli_command *const commands[] = {
    &cli_generate,
    &cli_serve,
    &cli_decode,
    &cli_denoise,
    &cli_inspect,
    &cli_convert,
    &cli_synth_request,
    &cli_synth_model,
    &cli_op_linear,
    &cli_op_attention,
    &cli_op_adaln_layernorm,
    &cli_op_adaln_rmsnorm,
    &cli_op_gated_residual,
    &cli_profile_block,
    &cli_profile_attention,
    &cli_profile_step,
    &cli_profile_modulation,
    &cli_compare_block,
    &cli_compare_step,
    &cli_compare_attention,
    &cli_compare_qk_rope,
    &cli_compare_linear,
    &cli_compare_finalists,
    &cli_tune,
    &cli_report,
    &cli_doctor,
    NULL,
};

static void print_commands(FILE *out)
{
    fputs("ditfuse makes video with sound, with the MiniMax H3 model.\n\n"
          "Usage: ditfuse COMMAND [OPTIONS]\n\n",
          out);
    for (const cli_command *const *c = commands; *c; c++) {
        const char *second = (*c)->subname ? (*c)->subname : (*c)->selector;
        fprintf(out, "  %s %-*s %s\n", (*c)->name, 20 - (int)strlen((*c)->name),
                second ? second : "", (*c)->summary);
    }
    fputs("\n`ditfuse COMMAND --help` lists a command's options; `ditfuse --version` prints the "
          "version.\nExit status: 0 done, 1 failed while running, 2 bad usage or input,\n3 a check "
          "did not hold, 130 interrupted.\n",
          out);
}

static const cli_command *find_command(int count, char **words)
{
    for (const cli_command *const *c = commands; *c; c++)
        if (strcmp(words[0], (*c)->name) == 0 &&
            (!(*c)->subname || (count > 1 && strcmp(words[1], (*c)->subname) == 0)) &&
            (!(*c)->selector || cli_has_option(count, words, (*c)->selector + 2)))
            return *c;
    return NULL;
}

static void print_outputs(const json_t *clips)
{
    const char *first = NULL, *last = NULL;
    for (size_t i = 0; i < json_array_size(clips); i++) {
        const json_t *clip = json_array_get(clips, i);
        if (json_is_true(json_object_get(clip, "finished_before")))
            continue;
        last = cli_text(clip, "output");
        first = first ? first : last;
    }
    if (first)
        fprintf(stderr, "wrote %s%s%s\n", first, last == first ? "" : " to ",
                last == first ? "" : last);
}

static void print_result(const cli_command *command, const cli_arguments *arguments,
                         const char *text)
{
    json_t *report = json_loads(text, 0, NULL);
    if (json_object_get(report, "rank")) { /* rank 0 speaks for all */
        json_decref(report);
        return;
    }
    if (arguments->json_to_stdout)
        puts(text);
    else if (command->print)
        command->print(report, arguments->verbose);
    if (json_object_get(report, "output") && !json_object_get(report, "finished_before") &&
        !arguments->quiet)
        fprintf(stderr, "wrote %s\n", cli_text(report, "output"));
    const json_t *clips = json_object_get(report, "clips");
    if (clips && !json_is_true(json_object_get(report, "dry_run")) && !arguments->quiet)
        print_outputs(clips);
    json_decref(report);
}

static df_status run(const cli_command *command, int count, char **words, df_error *err)
{
    df_options *options = NULL;
    cli_arguments arguments = {0};
    char *report = NULL;
    df_status status = df_options_new(command->task, &options, err);
    if (status == DF_OK)
        status = cli_parse(command, count, words, options, &arguments, err);
    if (status == DF_OK) {
        cli_call call = {.words = words,
                         .word_count = count,
                         .options = options,
                         .observer = cli_console_open(arguments.quiet, arguments.verbose),
                         .report = &report,
                         .err = err};
        memcpy(call.paths, arguments.paths, sizeof call.paths);
        status = cli_console_finish(command->run(&call), err);
    }
    if (report)
        print_result(command, &arguments, report);
    df_report_free(report);
    df_options_free(options);
    return status;
}

static int dispatch(int count, char **words)
{
    if (cli_has_option(count, words, "version")) {
        printf("ditfuse %s\n", df_version());
        return DF_OK;
    }
    const cli_command *command = count > 0 ? find_command(count, words) : NULL;
    if (!command && count > 0 &&
        (cli_has_option(count, words, "help") || strcmp(words[0], "help") == 0)) {
        print_commands(stdout);
        return DF_OK;
    }
    if (!cli_has_option(count, words, "help") && cli_answer_foreign_options(count, words))
        return DF_BAD_INPUT;
    if (!command) {
        if (count > 0)
            fprintf(stderr, "ditfuse: error: unknown command: %s%s%s\n\n", words[0],
                    count > 1 && words[1][0] != '-' ? " " : "",
                    count > 1 && words[1][0] != '-' ? words[1] : "");
        print_commands(stderr);
        return DF_BAD_INPUT;
    }
    if (cli_has_option(count, words, "help")) {
        cli_print_help(command);
        return DF_OK;
    }
    const int skipped = command->subname ? 2 : 1;
    df_error err = {""};
    const df_status status = run(command, count - skipped, words + skipped, &err);
    if (status != DF_OK && err.message[0])
        fprintf(stderr, "ditfuse: %s%s\n", status == DF_CANCELLED ? "" : "error: ", err.message);
    return (int)status;
}

/* If one is closed, the next file to be opened takes its number, and with it all that is printed.
 * Opened the wrong way round, each fails as a closed one does. */
static void reserve_standard_descriptors(void)
{
    for (int descriptor = STDIN_FILENO; descriptor <= STDERR_FILENO; descriptor++)
        if (fcntl(descriptor, F_GETFD) < 0)
            (void)open("/dev/null", descriptor == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

int main(int argc, char **argv)
{
    reserve_standard_descriptors();
    /* These become failed writes, so that a closed log or a full quota cannot kill a long job. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    const int status = dispatch(argc - 1, argv + 1);
    if (status == DF_OK && (fflush(stdout) != 0 || ferror(stdout))) {
        perror("ditfuse: error: writing to standard output");
        return DF_FAILED;
    }
    return status;
}
