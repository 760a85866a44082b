/* Running other programs, without a shell. */
#ifndef DF_BASE_PROCESS_H
#define DF_BASE_PROCESS_H

#include <limits.h>
#include <sys/types.h>

#include "base/buffer.h"

/* Finds an executable as a shell would, and resolves its links. */
bool df_find_program(const char *name, char path[PATH_MAX]);

/* Runs `words`, which ends in NULL, with `input` as its standard input, and waits for it. If it
 * fails, the error quotes the start of what it printed. */
df_status df_run_program(const char *const *words, const df_buffer *input, df_error *err);

/* A running program that we write to and read from. It has a process group of its own, so that
 * Ctrl-C reaches only us, and its death raises no SIGPIPE here. Zeroed, it is closed. */
typedef struct df_child {
    pid_t pid;               /* 0 once it is reaped */
    int stream;              /* to its standard input and from its standard output */
    df_output log;           /* its standard error */
    int signal, exit_status; /* once it is reaped; `signal` is 0 unless one ended it */
} df_child;

#define DF_CHILD_FIRST_FILE 3
/* The path by which a child opens the file that it was given as `number`, a literal. */
#define DF_CHILD_FILE_PATH(number) "/proc/self/fd/" #number

/* The child gets `files` under the numbers DF_CHILD_FIRST_FILE and up. Close `out` after a
 * failure too. */
df_status df_child_start(const char *const *words, FILE *const *files, int file_count,
                         df_child *out, df_error *err);
/* False if the child has stopped reading. */
bool df_child_write(df_child *child, const void *data, int64_t size);
/* Returns the bytes read, which are fewer than `size` only at the end of its output. */
int64_t df_child_read(df_child *child, void *data, int64_t size);
/* Collects its output until that ends, or has reached `most` bytes. */
df_status df_child_collect(df_child *child, int64_t most, df_buffer *out, df_error *err);
/* The start of what it has written to its standard error, as a string of under `room` bytes. */
void df_child_read_log(const df_child *child, char *text, size_t room);
/* Ends its input, drops the rest of its output and reaps it. Unless it exited with 0, the result
 * is DF_FAILED and the error says how it ended. */
df_status df_child_wait(df_child *child, df_error *err);
/* Kills and reaps a child that still runs. */
void df_child_close(df_child *child);

#endif
