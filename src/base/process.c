#include "base/process.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_DESCRIPTORS 8

static bool is_program(const char *candidate, char path[PATH_MAX])
{
    return access(candidate, X_OK) == 0 && !df_path_is_folder(candidate) &&
           realpath(candidate, path);
}

bool df_find_program(const char *name, char path[PATH_MAX])
{
    if (strchr(name, '/'))
        return is_program(name, path);
    const char *list = getenv("PATH");
    for (list = list ? list : "/bin:/usr/bin"; *list; list += strspn(list, ":")) {
        char candidate[PATH_MAX];
        const int length = (int)strcspn(list, ":");
        snprintf(candidate, sizeof candidate, "%.*s/%s", length, list, name);
        if (length > 0 && is_program(candidate, path))
            return true;
        list += length;
    }
    return false;
}

/* The program gets descriptors[i] as its descriptor i. */
static df_status spawn(const char *const *words, const int *descriptors, int count,
                       const posix_spawnattr_t *attributes, pid_t *out, df_error *err)
{
    assert(count <= MAX_DESCRIPTORS);
    posix_spawn_file_actions_t actions;
    int copies[MAX_DESCRIPTORS], made = 0, failure = 0;
    posix_spawn_file_actions_init(&actions);
    /* Copies above the targets, or placing one descriptor could replace the next. */
    for (; made < count && !failure; made++) {
        copies[made] = fcntl(descriptors[made], F_DUPFD_CLOEXEC, count);
        failure = copies[made] < 0 ? errno
                                   : posix_spawn_file_actions_adddup2(&actions, copies[made], made);
    }
    pid_t pid = 0;
    if (!failure)
        failure = posix_spawnp(&pid, words[0], &actions, attributes, (char *const *)words, environ);
    posix_spawn_file_actions_destroy(&actions);
    for (int i = 0; i < made; i++)
        if (copies[i] >= 0)
            close(copies[i]);
    if (failure)
        return df_failed(err, "cannot run %s: %s", words[0], strerror(failure));
    *out = pid;
    return DF_OK;
}

static bool reap(pid_t pid, int *result)
{
    while (waitpid(pid, result, 0) < 0)
        if (errno != EINTR)
            return false;
    return true;
}

static df_status spawn_and_wait(const char *const *words, int input, int log, df_error *err)
{
    pid_t child = 0;
    int result = 0;
    DF_TRY(spawn(words, (const int[]){input, log, log}, 3, NULL, &child, err));
    if (!reap(child, &result))
        return df_failed(err, "cannot wait for %s: %s", words[0], strerror(errno));
    if (result == 0)
        return DF_OK;
    char printed[512] = "";
    const bool spoke = pread(log, printed, sizeof printed - 1, 0) > 0;
    return df_failed(err, "%s failed%s%s", words[0], spoke ? ": " : "", printed);
}

df_status df_run_program(const char *const *words, const df_buffer *input, df_error *err)
{
    df_output source = {0}, log = {0};
    df_status status = df_buffer_as_file(input, &source, err);
    if (status == DF_OK)
        status = df_output_open_in_memory(&log, err);
    if (status == DF_OK)
        status = spawn_and_wait(words, fileno(source.file), fileno(log.file), err);
    df_output_close(&source);
    df_output_close(&log);
    return status;
}

df_status df_child_start(const char *const *words, FILE *const *files, int file_count,
                         df_child *out, df_error *err)
{
    assert(DF_CHILD_FIRST_FILE + file_count <= MAX_DESCRIPTORS);
    *out = (df_child){.stream = -1};
    DF_TRY(df_output_open_in_memory(&out->log, err));
    /* A socket, because only there can a write ask for no SIGPIPE. */
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return df_failed(err, "cannot run %s: %s", words[0], strerror(errno));
    out->stream = df_descriptor_guard(ends[0]);
    ends[1] = df_descriptor_guard(ends[1]);
    int descriptors[MAX_DESCRIPTORS] = {ends[1], ends[1], fileno(out->log.file)};
    for (int i = 0; i < file_count; i++)
        descriptors[DF_CHILD_FIRST_FILE + i] = fileno(files[i]);

    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const df_status status =
        spawn(words, descriptors, DF_CHILD_FIRST_FILE + file_count, &attributes, &out->pid, err);
    posix_spawnattr_destroy(&attributes);
    close(ends[1]);
    return status;
}

bool df_child_write(df_child *child, const void *data, int64_t size)
{
    for (int64_t done = 0; done < size;) {
        const ssize_t sent =
            send(child->stream, (const char *)data + done, (size_t)(size - done), MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return false;
        done += df_max(sent, 0);
    }
    return true;
}

int64_t df_child_read(df_child *child, void *data, int64_t size)
{
    int64_t done = 0;
    while (done < size) {
        const ssize_t got = read(child->stream, (char *)data + done, (size_t)(size - done));
        if (got == 0 || (got < 0 && errno != EINTR))
            break;
        done += df_max(got, 0);
    }
    return done;
}

df_status df_child_collect(df_child *child, int64_t most, df_buffer *out, df_error *err)
{
    char piece[4096];
    DF_TRY(df_buffer_open(out, err));
    for (int64_t total = 0, size = 0;
         total < most && (size = df_child_read(child, piece, sizeof piece)) > 0; total += size)
        fwrite(piece, 1, (size_t)size, out->stream);
    return df_buffer_finish(out, DF_OK, err);
}

void df_child_read_log(const df_child *child, char *text, size_t room)
{
    text[df_max(pread(fileno(child->log.file), text, room - 1, 0), 0)] = '\0';
}

df_status df_child_wait(df_child *child, df_error *err)
{
    assert(child->pid > 0);
    char unwanted[4096];
    shutdown(child->stream, SHUT_WR);
    while (df_child_read(child, unwanted, sizeof unwanted) > 0)
        continue;
    int result = 0;
    const bool reaped = reap(child->pid, &result);
    child->pid = 0;
    if (!reaped)
        return df_failed(err, "cannot wait for it: %s", strerror(errno));
    child->signal = WIFSIGNALED(result) ? WTERMSIG(result) : 0;
    child->exit_status = WIFEXITED(result) ? WEXITSTATUS(result) : 0;
    if (child->signal)
        return df_failed(err, "signal %d (%s)", child->signal, strsignal(child->signal));
    return result == 0 ? DF_OK : df_failed(err, "exit status %d", WEXITSTATUS(result));
}

void df_child_close(df_child *child)
{
    if (child->pid > 0) {
        kill(-child->pid, SIGKILL); /* the group, in case the program is a wrapper */
        reap(child->pid, NULL);
    }
    if (child->log.file && child->stream >= 0)
        close(child->stream);
    df_output_close(&child->log);
    *child = (df_child){0};
}
