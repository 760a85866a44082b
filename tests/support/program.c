#include "support/program.h"

#include "base/file.h"

#include <limits.h>
#include <spawn.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define EARLIER_OUTPUT "an earlier result"

/* A test program that has been copied to another machine has `ditfuse` beside it. */
static const char *program_path(void)
{
    char own[PATH_MAX] = "";
    require(readlink("/proc/self/exe", own, sizeof own - 1) > 0, "cannot find the test program");
    const char *beside = scratch_printf("%.*s/ditfuse", (int)(strrchr(own, '/') - own), own);
    return access(beside, X_OK) == 0 ? beside : DITFUSE_PROGRAM;
}

static int rank_count = 1;
static const char *variation[2];

void vary_last_rank(const char *old, const char *with)
{
    variation[0] = old;
    variation[1] = with;
}

void use_ranks(int ranks)
{
    if (ranks > 1 && access(DITFUSE_MPIRUN, X_OK) != 0)
        skip_because("the build found no MPI; run `make setup`, and configure it again");
    rank_count = ranks;
    vary_last_rank(NULL, NULL);
}

int use_one_rank(void **state)
{
    (void)state;
    rank_count = 1;
    return 0;
}

/* "@" stands for the program, whose path may have spaces. Open MPI does not free all that it takes.
 */
static char *command_line(const char *arguments)
{
    if (rank_count == 1)
        return scratch_printf("@ %s", arguments);
    return scratch_printf(
        "mpirun --allow-run-as-root --oversubscribe --bind-to none --timeout 600 --mca "
        "odls_base_sigkill_timeout 0 "
        "--mca btl_vader_single_copy_mechanism none "
        "-n %d env ASAN_OPTIONS=detect_leaks=0 @ %s : -n 1 env ASAN_OPTIONS=detect_leaks=0 @ %s",
        rank_count - 1, arguments,
        variation[0] ? scratch_replace(arguments, variation[0], variation[1]) : arguments);
}

pid_t start_program(const char *arguments, int out, int err)
{
    char *line = command_line(arguments), *rest = NULL;
    char **words = scratch_new(char *, (int64_t)strlen(line));
    for (int i = 0; (words[i] = strtok_r(i ? NULL : line, " ", &rest)) != NULL; i++)
        if (strcmp(words[i], "@") == 0)
            words[i] = scratch_printf("%s", program_path());
    const char *path = rank_count == 1 ? program_path() : DITFUSE_MPIRUN;

    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, err, STDERR_FILENO);
    pid_t child = 0;
    const int failure = posix_spawn(&child, path, &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    require(!failure, "%s: %s", path, strerror(failure));
    return child;
}

int wait_for_program(pid_t child)
{
    int status = 0;
    require(waitpid(child, &status, 0) == child, "cannot wait for the program");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

static const char *read_and_close(int fd)
{
    const char *text = read_file(df_format("/proc/self/fd/%d", fd).text).data;
    close(fd);
    return text;
}

static void expect(outcome result, bool condition, const char *wanted)
{
    if (condition)
        return;
    /* cmocka's own printing cuts long text short. */
    fprintf(stderr, "ditfuse %s\nexited %d and printed:\n%s", result.arguments, result.status,
            result.err);
    require(false, "wanted %s", wanted);
}

static outcome run_list(const char *suffix, const char *format, va_list args)
{
    char line[4096];
    require(vsnprintf(line, sizeof line, format, args) < (int)sizeof line, "arguments too long");
    const int out = memfd_create("out", MFD_CLOEXEC), err = memfd_create("err", MFD_CLOEXEC);
    outcome result = {.arguments = scratch_printf("%s%s", line, suffix)};
    result.status = wait_for_program(start_program(result.arguments, out, err));
    result.out = read_and_close(out);
    result.err = read_and_close(err);
    expect(result,
           result.status >= 0 && !strstr(result.err, "Sanitizer") &&
               !strstr(result.err, "runtime error:"),
           "no crash");
    return result;
}

outcome run(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const outcome result = run_list("", format, args);
    va_end(args);
    return result;
}

outcome run_ok(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const outcome result = run_list("", format, args);
    va_end(args);
    expect(result, result.status == 0, "exit status 0");
    return result;
}

json_t *run_report(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    const outcome result = run_list(" --json -", format, args);
    va_end(args);
    expect(result, result.status == 0, "exit status 0");
    json_t *report = json_loads(result.out, JSON_REJECT_DUPLICATES, NULL);
    expect(result, report != NULL, "JSON, and nothing else, on standard output");
    return scratch_keep(report);
}

outcome run_failing(int status, const char *cause, const char *format, ...)
{
    write_text("out", EARLIER_OUTPUT);
    (void)df_output_check("out", NULL); /* which takes away the lock of a run that a test killed */
    const char *before = list_folder(".");
    va_list args;
    va_start(args, format);
    const outcome result = run_list("", format, args);
    va_end(args);
    const char *error = strstr(result.err, "ditfuse: error: ");
    expect(result, result.status == status && error && strstr(error, cause),
           df_format("exit status %d and an error with \"%s\"", status, cause).text);
    expect(result, !result.out[0], "nothing on standard output");
    expect(result, strcmp(read_file("out").data, EARLIER_OUTPUT) == 0, "the output left intact");
    expect(result, strcmp(list_folder("."), before) == 0, "no new files");
    return result;
}

int64_t least_budget(const char *arguments)
{
    const char *lead = "the minimum for this job is ";
    const outcome result = run_refused(lead, "%s --max-memory 1K", arguments);
    char *unit = NULL;
    const int64_t number = strtoll(strstr(result.err, lead) + strlen(lead), &unit, 10);
    expect(result, number > 0 && *unit == 'M', "a minimum such as 12M");
    return number * DF_MIB;
}

void check_holds(const char *text, const char *fragment, bool wanted, const char *file, int line)
{
    if ((strstr(text, fragment) != NULL) == wanted)
        return;
    fprintf(stderr, "\"%s\" %s be in:\n%s\n", fragment, wanted ? "should" : "should not", text);
    _fail(file, line);
}

json_t *report_at(const json_t *report, const char *path)
{
    json_t *value = (json_t *)report;
    char *rest = NULL;
    for (char *key = strtok_r(scratch_printf("%s", path), "/", &rest); key;
         key = strtok_r(NULL, "/", &rest))
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    require(value, "the report has no %s", path);
    return value;
}

double report_number(const json_t *report, const char *path)
{
    require(json_is_number(report_at(report, path)), "%s is not a number", path);
    return json_number_value(report_at(report, path));
}

int64_t report_integer(const json_t *report, const char *path)
{
    require(json_is_integer(report_at(report, path)), "%s is not an integer", path);
    return json_integer_value(report_at(report, path));
}

const char *report_text(const json_t *report, const char *path)
{
    const char *text = json_string_value(report_at(report, path));
    require(text, "%s is not a string", path);
    return text;
}

const char *report_dump(const json_t *report, const char *path)
{
    char *json = json_dumps(report_at(report, path), JSON_ENCODE_ANY | JSON_SORT_KEYS);
    require(json, "out of memory");
    char *text = scratch_printf("%s", json);
    free(json);
    for (char *quote = text; (quote = strchr(quote, '"')) != NULL;)
        *quote = '\'';
    return text;
}
