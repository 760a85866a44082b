#include <stdio.h>
#include <string.h>

#include "cli/cli.h"

typedef struct parser {
    const cli_command *command;

    df_options *options;
    cli_arguments *out;
    df_error *err;
} parser;

/* The command's path called `name`, or its bare one for NULL; -1 if it has none such. */
static int find_path(const cli_command *command, const char *name)
{
    for (int i = 0; i < CLI_MAX_PATHS && command->paths[i].value; i++) {
        const char *own = command->paths[i].name;
        if (own && name ? strcmp(own, name) == 0 : own == name)
            return i;
    }
    return -1;
}

static df_status set_value(const parser *p, const char *name, const char *value)
{
    const int path = find_path(p->command, name);
    if (path >= 0) {
        if (!value || (!value[0] && strcmp(name, "prompt") != 0))
            return cli_refuse(p->err, "--%s needs a value: %s", name,
                              p->command->paths[path].value);
        if (p->out->paths[path])
            return cli_refuse(p->err, "--%s is given twice", name);
        p->out->paths[path] = value;
        return DF_OK;
    }
    if (strcmp(name, "json") == 0 && value && strcmp(value, "-") == 0) {
        p->out->json_to_stdout = true;
        return DF_OK;
    }
    return df_options_set(p->options, name, value, p->err);
}

static df_status parse_option(const parser *p, const df_argument *argument)
{
    const char *name = argument->name, *selector = p->command->selector;
    const bool quiet = strcmp(name, "quiet") == 0, verbose = strcmp(name, "verbose") == 0;
    if (!quiet && !verbose && !(selector && strcmp(name, selector + 2) == 0))
        return set_value(p, name, argument->value);
    p->out->quiet |= quiet;
    p->out->verbose |= verbose;
    return argument->value ? cli_refuse(p->err, "--%s takes no value", name) : DF_OK;
}

static df_status parse_bare(const parser *p, const char *word)
{
    const int path = find_path(p->command, NULL);
    if (path < 0 || p->out->paths[path])
        return cli_refuse(p->err, "unexpected argument '%.200s'", word);
    p->out->paths[path] = word;
    return DF_OK;
}

bool cli_has_option(int count, char **words, const char *name)
{
    df_argument argument = {0};
    for (int at = 0; at < count && strcmp(words[at], "--") != 0; at += argument.words)
        if (df_argument_read((const char *const *)words + at, count - at, &argument, NULL) ==
                DF_OK &&
            strcmp(argument.name, name) == 0)
            return true;
    return false;
}

df_status cli_parse(const cli_command *command, int count, char **words, df_options *options,
                    cli_arguments *out, df_error *err)
{
    const parser p = {command, options, out, err};
    df_status status = DF_OK;
    df_argument argument = {0};
    int at = 0;
    for (; status == DF_OK && at < count && strcmp(words[at], "--") != 0; at += argument.words) {
        status = df_argument_read((const char *const *)words + at, count - at, &argument, err);
        if (status == DF_OK)
            status =
                argument.name[0] ? parse_option(&p, &argument) : parse_bare(&p, argument.value);
    }
    while (status == DF_OK && ++at < count)
        status = parse_bare(&p, words[at]);
    if (status != DF_OK)
        return status;
    for (int i = 0; i < CLI_MAX_PATHS && command->paths[i].value; i++) {
        const cli_path *path = &command->paths[i];
        if (!out->paths[i] && !path->optional)
            return cli_refuse(err, "%s needs %s%s%s%s (%s)", command->name, path->name ? "--" : "",
                              path->name ? path->name : "", path->name ? " " : "", path->value,
                              path->help);
    }
    return DF_OK;
}

static void print_option(const char *name, const char *value, const char *help)
{
    const int used = name ? printf("  --%s %s", name, value ? value : "") : printf("  %s", value);
    printf("%s%*s%s\n", used > 28 ? "\n" : "", used > 28 ? 30 : 30 - used, "", help);
}

void cli_print_help(const cli_command *command)
{
    const char *second = command->subname ? command->subname : command->selector;
    printf("Usage: ditfuse %s%s%s", command->name, second ? " " : "", second ? second : "");
    const cli_path *end = command->paths;
    for (; end < command->paths + CLI_MAX_PATHS && end->value; end++) {
        if (end->is_minor)
            continue;
        if (end->name)
            printf(end->optional ? " [--%s %s]" : " --%s %s", end->name, end->value);
        else
            printf(" %s", end->value);
    }
    printf(" [OPTIONS]\n\n%s.\n\n", command->summary);
    for (const cli_path *path = command->paths; path < end; path++)
        print_option(path->name, path->value, path->help);
    const df_option_info *info;
    for (size_t i = 0; (info = df_option_at(command->task, i)) != NULL; i++)
        print_option(info->name, info->value, info->help);
    print_option(NULL, "-q, -v", "print only warnings and errors; print details too");
}
