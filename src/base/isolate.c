#include "base/isolate.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define MOST_SECONDS 60

/* The application's crash handlers must not take the child's end for its own. */
static void detach_from_parent(void)
{
    static const int fatal[] = {SIGALRM, SIGABRT, SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    for (size_t i = 0; i < DF_COUNT(fatal); i++)
        (void)signal(fatal[i], SIG_DFL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    const int nowhere = open("/dev/null", O_WRONLY);
    dup2(nowhere, STDOUT_FILENO);
    dup2(nowhere, STDERR_FILENO);
    alarm(MOST_SECONDS);
}

bool df_run_isolated(void (*fn)(const void *context, void *result), const void *context,
                     void *result, size_t bytes)
{
    /* The byte after the result says that it is whole. An exit status would not do, since the
     * application may ignore SIGCHLD. */
    char *shared = mmap(NULL, bytes + 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return false;
    const pid_t child = fork();
    if (child == 0) {
        detach_from_parent();
        fn(context, result);
        memcpy(shared, result, bytes);
        shared[bytes] = 1;
        _exit(0);
    }
    while (child > 0 && waitpid(child, NULL, 0) < 0 && errno == EINTR)
        continue;
    const bool returned = shared[bytes];
    if (returned)
        memcpy(result, shared, bytes);
    munmap(shared, bytes + 1);
    return returned;
}
