#include "base/host.h"

#include <errno.h>
#include <malloc.h>
#include <pwd.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/cgroup.h"

#define HUGE_PAGE (2 * DF_MIB)

df_text df_host_read_field(const char *path, const char *key)
{
    df_text line, value = {""};
    FILE *file = fopen(path, "re");
    if (!file)
        return value;
    while (fgets(line.text, sizeof line.text, file))
        if (df_starts_with(line.text, key)) {
            const char *rest = line.text + strlen(key);
            rest += strspn(rest, " \t:");
            value = df_format("%.*s", (int)strcspn(rest, "\n"), rest);
            break;
        }
    fclose(file);
    return value;
}

/* 0 where the field is absent. */
static int64_t read_number(const char *path, const char *key)
{
    return strtoll(df_host_read_field(path, key).text, NULL, 10);
}

const char *df_host_variable(const char *name)
{
    return getenv(name);
}

df_text df_host_home(const char *user)
{
    struct passwd entry, *found = NULL;
    char strings[4096];
    const char *home = user[0] ? NULL : getenv("HOME");
    if (user[0] && getpwnam_r(user, &entry, strings, sizeof strings, &found) == 0 && found)
        home = found->pw_dir;
    return df_format("%s", home ? home : "");
}

double df_host_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void df_host_sleep(double seconds)
{
    const time_t whole = (time_t)seconds;
    nanosleep(&(struct timespec){whole, (long)(1e9 * (seconds - (double)whole))}, NULL);
}

int df_host_cores(void)
{
    cpu_set_t set;
    const int64_t cores = sched_getaffinity(0, sizeof set, &set) == 0
                              ? CPU_COUNT(&set)
                              : sysconf(_SC_NPROCESSORS_ONLN);
    return (int)df_max(df_min(cores, df_cgroup_cores("")), 1);
}

int64_t df_host_l2_bytes(void)
{
#ifdef _SC_LEVEL2_CACHE_SIZE
    return df_max(sysconf(_SC_LEVEL2_CACHE_SIZE), 0);
#else
    return 0;
#endif
}

bool df_host_shares_cores(int threads)
{
    return read_number("/sys/devices/system/cpu/smt/active", "") == 1 &&
           threads > sysconf(_SC_NPROCESSORS_ONLN) / 2;
}

int64_t df_host_available_memory(void)
{
    int64_t bytes = read_number("/proc/meminfo", "MemAvailable") * DF_KIB;
    if (bytes <= 0)
        bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    return df_min(bytes, df_cgroup_memory_room(""));
}

int df_host_process(void)
{
    return getpid();
}

int64_t df_host_resident_memory(void)
{
    return read_number("/proc/self/status", "RssAnon") * DF_KIB;
}

int64_t df_host_cache_room(int64_t planned_bytes)
{
    const int64_t growth = df_max(planned_bytes - df_host_resident_memory(), 0);
    return df_max(df_host_available_memory() - growth, 0);
}

df_status df_host_allocate(int64_t bytes, int64_t alignment, void **out, df_error *err)
{
    const bool large = bytes >= 2 * HUGE_PAGE;
    const int failure = posix_memalign(out, (size_t)df_max(alignment, large ? HUGE_PAGE : 0),
                                       (size_t)df_max(bytes, 1));
    if (failure)
        return df_no_memory(err, "%s", strerror(failure));
    /* Rows of a large matrix lie a page or more apart, and would each cost a TLB miss. */
    if (large)
        df_host_prefer_huge_pages(*out, bytes);
    return DF_OK;
}

void df_host_release(void *memory)
{
    free(memory);
}

void df_host_prefer_huge_pages(void *data, int64_t bytes)
{
    const int64_t lead = (int64_t)(-(uintptr_t)data % HUGE_PAGE);
    if (bytes - lead >= HUGE_PAGE)
        (void)madvise((char *)data + lead, (size_t)((bytes - lead) / HUGE_PAGE * HUGE_PAGE),
                      MADV_HUGEPAGE);
}

void df_host_return_memory(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

bool df_host_allow_tiles(void)
{
#ifdef __x86_64__
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 }; /* older headers lack these */
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}

df_text df_host_name(void)
{
    df_text name = {""};
    (void)gethostname(name.text, sizeof name.text - 1);
    return name;
}

df_status df_host_random(void *out, size_t bytes, df_error *err)
{
    return getentropy(out, bytes) == 0
               ? DF_OK
               : df_failed(err, "the system gives no random numbers: %s", strerror(errno));
}

df_text df_host_cpu_name(void)
{
    const df_text name = df_host_read_field("/proc/cpuinfo", "model name");
    return name.text[0] ? name : df_format("unknown CPU");
}
