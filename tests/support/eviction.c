#include "support/eviction.h"

#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define POLL_MICROSECONDS 10000
#define MOST_POLLS 500

int enter_on_disk(void **state)
{
    char program[] = DITFUSE_PROGRAM;
    return setenv("TMPDIR", dirname(program), 1) || scratch_enter(state);
}

static df_bytes whole_pages(df_bytes range)
{
    const int64_t page = sysconf(_SC_PAGESIZE), lead = (int64_t)(-(uintptr_t)range.data % page);
    return (df_bytes){(const char *)range.data + lead, df_max(range.size - lead, 0) / page * page};
}

int64_t cached_bytes(df_bytes range)
{
    const int64_t page = sysconf(_SC_PAGESIZE);
    range = whole_pages(range);
    unsigned char *flags = malloc((size_t)(range.size / page + 1));
    require(flags && mincore((void *)range.data, (size_t)range.size, flags) == 0, "mincore failed");
    int64_t bytes = 0;
    for (int64_t i = 0; i < range.size / page; i++)
        bytes += flags[i] & 1 ? page : 0;
    free(flags);
    return bytes;
}

bool becomes_cached(df_bytes range)
{
    for (int poll = 0; poll < MOST_POLLS; poll++) {
        if (cached_bytes(range) == whole_pages(range).size)
            return true;
        usleep(POLL_MICROSECONDS);
    }
    return false;
}

void evict(const char *path)
{
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    require(fd >= 0, "cannot open %s", path);
    assert_int_equal(fdatasync(fd), 0);
    assert_int_equal(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
    close(fd);
}

df_mapping map_evicted(const char *path, int64_t size)
{
    char *bytes = malloc((size_t)size);
    require(bytes, "out of memory");
    write_file(path, memset(bytes, 1, (size_t)size), size);
    free(bytes);
    evict(path);
    df_mapping file = {0};
    assert_ok(df_mapping_open(path, &file, &test_error));
    require(cached_bytes((df_bytes){file.data, file.size}) == 0,
            "%s stays in the page cache; build on a disk", path);
    return file;
}
