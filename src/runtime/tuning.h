/* The plans that `tune` chose for one device, and their file in the cache folder. */
#ifndef DF_RUNTIME_TUNING_H
#define DF_RUNTIME_TUNING_H

#include <limits.h>

#include "base/json.h"
#include "runtime/program.h"

#define DF_TUNING_VERSION 1

/* Zeroed, it is empty. */
typedef struct df_tuning {
    json_t *entries; /* each has `shape`, `rows` and `plan` */
} df_tuning;

/* Whether a node is a linear or attention. */
bool df_is_tunable(const df_node *node);
/* All but the rows that a node's plan is stored by: "linear 5376x14336 bf16 on F32". */
df_text df_tuning_shape(const df_graph *graph, const df_node *node);

/* The plan stored for this shape at the nearest number of rows, if that is within an eighth, since
 * a prompt's length changes it. NULL for the default. */
const df_tuned_plan *df_tuning_find(const df_tuning *tuning, const df_device *device,
                                    const df_graph *graph, const df_node *node);
/* Adds an entry. `plan` may be NULL. */
df_status df_tuning_set(df_tuning *tuning, const df_graph *graph, const df_node *node,
                        const df_tuned_plan *plan, df_error *err);
/* Drops each entry that one of `found` would stand in for, and if `keep`, adds those. */
df_status df_tuning_merge(df_tuning *tuning, const df_tuning *found, bool keep, df_error *err);

/* Makes its folder. */
df_status df_tuning_path(const df_device *device, char path[PATH_MAX], df_error *err);
/* Leaves `out` empty if there is no file, and with a warning if that is stale or damaged. */
void df_tuning_load(const df_device *device, const df_observer *observer, df_tuning *out);
/* Without entries, it removes the file. */
df_status df_tuning_save(const df_tuning *tuning, const df_device *device, df_error *err);
void df_tuning_free(df_tuning *tuning);

#endif
