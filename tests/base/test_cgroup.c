/* Limits on mock trees of /proc and /sys, nested as Slurm, systemd and Docker nest them. */
#include <string.h>
#include <sys/stat.h>

#include "base/cgroup.h"
#include "support/scratch.h"

static void put(const char *path, const char *text)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/'))
        mkdir(scratch_printf("%.*s", (int)(slash - path), path), 0700);
    write_text(path, text);
}

static void the_tightest_group_above_counts_in_v2(void **state)
{
    (void)state;
#define SLICE "two/sys/fs/cgroup/system.slice"
    put("two/proc/self/cgroup", "0::/system.slice/job:7/step_0/task_0\n");
    put(SLICE "/job:7/step_0/task_0/memory.max", "max\n");
    put(SLICE "/job:7/step_0/task_0/cpu.max", "max 100000\n");
    put(SLICE "/job:8/memory.max", "1\n");
    assert_int_equal(df_cgroup_memory_room("two"), INT64_MAX);
    assert_int_equal(df_cgroup_cores("two"), INT64_MAX);

    put(SLICE "/job:7/memory.max", "8000\n");
    put(SLICE "/job:7/memory.stat", "anon_thp 7\nanon 1000\nfile 5000\nshmem 200\n");
    put(SLICE "/job:7/cpu.max", "250000 100000\n");
    put(SLICE "/job:7/step_0/cpu.max", "800000 100000\n");
    assert_int_equal(df_cgroup_memory_room("two"), 6800);
    assert_int_equal(df_cgroup_cores("two"), 3);

    /* A larger limit leaves less when other jobs have used it up. */
    put(SLICE "/memory.max", "20000\n");
    put(SLICE "/memory.stat", "anon 15000\n");
    assert_int_equal(df_cgroup_memory_room("two"), 5000);
    put(SLICE "/memory.high", "14000\n");
    assert_int_equal(df_cgroup_memory_room("two"), 0);
}

static void each_controller_has_its_own_group_in_v1(void **state)
{
    (void)state;
#define MOUNTS "one/sys/fs/cgroup"
    put("one/proc/self/cgroup",
        "5:cpuset:/other\n4:memory:/slurm/job_7/step_0\n3:cpuacct,cpu:/user/a\n0::/\n");
    put(MOUNTS "/memory/slurm/job_7/step_0/memory.limit_in_bytes", "9223372036854771712\n");
    put(MOUNTS "/memory/slurm/job_7/memory.limit_in_bytes", "8000\n");
    put(MOUNTS "/memory/slurm/job_7/memory.stat", "rss 0\ntotal_cache 900\ntotal_rss 3000\n");
    put(MOUNTS "/cpu/user/a/cpu.cfs_quota_us", "-1\n");
    put(MOUNTS "/cpu/user/a/cpu.cfs_period_us", "100000\n");
    put(MOUNTS "/cpu/user/cpu.cfs_quota_us", "100000\n");
    put(MOUNTS "/cpu/user/cpu.cfs_period_us", "50000\n");
    assert_int_equal(df_cgroup_memory_room("one"), 5000);
    assert_int_equal(df_cgroup_cores("one"), 2);
}

static void a_container_has_its_limit_at_the_top(void **state)
{
    (void)state;
    assert_int_equal(df_cgroup_memory_room("box"), INT64_MAX);
    put("box/proc/self/cgroup", "4:memory:/docker/12ab\n");
    put("box/sys/fs/cgroup/memory/memory.limit_in_bytes", "4000\n");
    assert_int_equal(df_cgroup_memory_room("box"), 4000);
    put("box/proc/self/cgroup", "0::/\n");
    put("box/sys/fs/cgroup/memory.max", "3000\n");
    assert_int_equal(df_cgroup_memory_room("box"), 3000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_tightest_group_above_counts_in_v2),
        cmocka_unit_test(each_controller_has_its_own_group_in_v1),
        cmocka_unit_test(a_container_has_its_limit_at_the_top),
    };
    return cmocka_run_group_tests(tests, scratch_enter, scratch_leave);
}
