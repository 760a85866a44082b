#include "base/cgroup.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/host.h"

typedef int64_t limit_fn(const char *group);

static df_text field(const char *group, const char *file, const char *key)
{
    char path[PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", group, file);
    return df_host_read_field(path, key);
}

/* 0 where it is absent or says "max". */
static int64_t number(const char *group, const char *file, const char *key)
{
    return strtoll(field(group, file, key).text, NULL, 10);
}

static int64_t room_under(const char *group, const char *file, const char *own, const char *shared)
{
    const int64_t limit = number(group, file, "");
    if (limit <= 0)
        return INT64_MAX;
    return df_max(limit - number(group, "memory.stat", own) - number(group, "memory.stat", shared),
                  0);
}

/* Beyond memory.high a group is throttled almost to a stop. */
static int64_t memory_v2(const char *group)
{
    return df_min(room_under(group, "memory.max", "anon ", "shmem "),
                  room_under(group, "memory.high", "anon ", "shmem "));
}

static int64_t memory_v1(const char *group)
{
    return room_under(group, "memory.limit_in_bytes", "total_rss ", "total_shmem ");
}

static int64_t cores_of(int64_t quota, int64_t period)
{
    return quota > 0 && period > 0 ? df_div_up(quota, period) : INT64_MAX;
}

static int64_t cores_v2(const char *group)
{
    const df_text line = field(group, "cpu.max", "");
    char *rest = NULL;
    const int64_t quota = strtoll(line.text, &rest, 10);
    return cores_of(quota, strtoll(rest, NULL, 10));
}

static int64_t cores_v1(const char *group)
{
    return cores_of(number(group, "cpu.cfs_quota_us", ""), number(group, "cpu.cfs_period_us", ""));
}

/* Lines are "ID:CONTROLLERS:PATH". v2's has no controllers. */
static void append_own_group(const char *root, const char *controller, char path[PATH_MAX])
{
    char line[PATH_MAX];
    snprintf(line, sizeof line, "%s/proc/self/cgroup", root);
    FILE *file = fopen(line, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file)) {
        const char *list = strchr(line, ':'), *group = list ? strchr(++list, ':') : NULL;
        if (group && strstr(df_format(",%.*s,", (int)(group - list), list).text,
                            df_format(",%s,", controller).text)) {
            snprintf(path + strlen(path), PATH_MAX - strlen(path), "%.*s",
                     (int)strcspn(group + 1, "\n"), group + 1);
            break;
        }
    }
    fclose(file);
}

/* A container may be told its path on the host, while its own group is the top of the mount. The
 * groups between are then absent, and have no limit. */
static int64_t tightest(const char *root, const char *controller, limit_fn *limit_of)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/sys/fs/cgroup/%s", root, controller);
    char *const below_mount = path + strlen(path);
    append_own_group(root, controller, path);
    int64_t least = limit_of(path);
    for (char *slash; (slash = strrchr(below_mount, '/')) != NULL;) {
        *slash = '\0';
        least = df_min(least, limit_of(path));
    }
    return least;
}

int64_t df_cgroup_memory_room(const char *root)
{
    return df_min(tightest(root, "", memory_v2), tightest(root, "memory", memory_v1));
}

int64_t df_cgroup_cores(const char *root)
{
    return df_min(tightest(root, "", cores_v2), tightest(root, "cpu", cores_v1));
}
