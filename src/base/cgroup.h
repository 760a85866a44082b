/* The limits of this process's control groups, v2 and v1. Slurm and systemd set them on a group
 * above the process's own, so the tightest on the way up counts.
 *
 * `root` goes before /proc and /sys: "" for this machine. Without a limit they give INT64_MAX. */
#ifndef DF_BASE_CGROUP_H
#define DF_BASE_CGROUP_H

#include "base/common.h"

/* The bytes left beside what each group's processes hold. Cached files give way, and do not count.
 */
int64_t df_cgroup_memory_room(const char *root);
/* The CPU quota, rounded up to whole cores. */
int64_t df_cgroup_cores(const char *root);

#endif
