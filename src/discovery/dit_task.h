/* Which kind of clip a DiT is for. The two have the same tensors, so only a name tells. */
#ifndef DF_DISCOVERY_DIT_TASK_H
#define DF_DISCOVERY_DIT_TASK_H

#include "base/error.h"

typedef enum df_weights_task {
    DF_WEIGHTS_UNKNOWN,
    DF_WEIGHTS_FL2VA,
    DF_WEIGHTS_REF2VA,
    DF_WEIGHTS_BOTH
} df_weights_task;

/* The first of these that has either word decides: the name, that of the file it links to, and the
 * nearest folder whose name is not a layout's own, such as `transformer`. Folders further up are
 * named for other things than the model. */
df_weights_task df_task_by_name(const char *path);
bool df_dit_suits(const char *path, df_weights_task task);

/* Refuses, naming --ignore-model-name, if `dit` is named for the other kind of clip. Keyframes and
 * a prompt alone are both FL2VA's tasks. */
df_status df_check_dit_task(const char *dit, bool references, df_error *err);

#endif
