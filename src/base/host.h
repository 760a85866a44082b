/* What the machine offers this process. */
#ifndef DF_BASE_HOST_H
#define DF_BASE_HOST_H

#include "base/error.h"
#include "base/text.h"

/* What follows `key` on the first line of a kernel file that starts with it; empty if none. */
df_text df_host_read_field(const char *path, const char *key);
/* An environment variable; NULL if it is not set. */
const char *df_host_variable(const char *name);
/* That user's home folder, or for "" this one's; empty if it is unknown. */
df_text df_host_home(const char *user);
/* Seconds on a monotonic clock. */
double df_host_seconds(void);
void df_host_sleep(double seconds);
/* The cores that the affinity mask and the control groups allow. */
int df_host_cores(void);
/* Of one core's L2 cache; 0 if unknown. */
int64_t df_host_l2_bytes(void);
/* Whether so many threads must run two to a core, as hyperthreads that share its caches. */
bool df_host_shares_cores(int threads);
/* Bytes that can be allocated without swapping, within the control groups' limits. */
int64_t df_host_available_memory(void);
/* The process's own resident memory (RssAnon), which leaves out mapped files; 0 if unknown. */
int64_t df_host_resident_memory(void);
/* A number that is never 0, and that a forked child does not share. */
int df_host_process(void);
/* What the page cache can have once that has grown to `planned_bytes`. */
int64_t df_host_cache_room(int64_t planned_bytes);
/* Memory on a multiple of `alignment`, a power of two; in huge pages, if it is large. The error
 * holds only the system's reason. */
df_status df_host_allocate(int64_t bytes, int64_t alignment, void **out, df_error *err);
void df_host_release(void *memory);
/* For untouched memory that will be written whole, which then takes far fewer page faults. */
void df_host_prefer_huge_pages(void *data, int64_t bytes);
/* Hands freed memory back to the system. The allocator would keep it, beyond the next plan. */
void df_host_return_memory(void);
/* Asks the system to let this process use AMX's registers, which it must then save for its threads.
 * An old kernel, a sandbox or too small a stack for signals says no. */
bool df_host_allow_tiles(void);
df_text df_host_cpu_name(void);
df_text df_host_name(void);
/* From the system's source of randomness. */
df_status df_host_random(void *out, size_t bytes, df_error *err);

#endif
